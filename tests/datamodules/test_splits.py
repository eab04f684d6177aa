import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from nsai.abduction import Examples
from nsai.datamodules import AbductionTensors, ImageFolders, RuleTables
from nsai.datamodules.base import held_out
from nsai.datamodules.splits import held_out_apart
from nsai.rules import load_rules

RULES = load_rules(
    {
        "facts": [{"id": "worn", "source": "perception"}, "fault"],
        "rules": [{"id": "wear", "premises": ["worn"], "conclusion": "fault"}],
    }
)


def unlabelled(count):
    return np.zeros((count, 0), dtype=bool)


def pairs_from(pool, count):
    return np.random.default_rng(0).integers(pool, size=(count, 2)).tolist()


def write_noise(path, seed):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(4, 4), dtype=np.uint8)).save(path)


@given(st.integers(2, 200), st.integers(1, 3), st.integers(1, 400), st.sampled_from([0.1, 0.2, 0.7]), st.integers(0, 9))
def test_the_sides_share_no_input_and_training_keeps_every_class(count, slots, pool, share, seed):
    rng = np.random.default_rng(seed)
    inputs = rng.integers(pool, size=(count, slots))
    labels = rng.random((count, 4)) < [0.01, 0.03, 0.2, 0.9]
    train, val = (side.numpy() for side in held_out_apart(inputs.tolist(), labels, share, seed))
    assert len(train) > 0
    assert not set(inputs[train].flat) & set(inputs[val].flat)
    assert (labels[train].sum(axis=0) >= labels.sum(axis=0).clip(max=3)).all()
    for example in set(range(count)) - {*train, *val}:  # nothing is left out without need
        assert set(inputs[example]) & set(inputs[val].flat)


def test_examples_that_share_nothing_are_split_plainly():
    division = held_out_apart([[number] for number in range(50)], unlabelled(50), 0.2, seed=3)
    assert all(map(torch.equal, division, held_out(50, 0.2, seed=3)))


def test_a_small_pool_of_inputs_still_gives_a_validation_split():
    train, val = held_out_apart(pairs_from(200, 2000), unlabelled(2000), 0.1, seed=0)
    assert len(val) >= 40
    assert len(train) >= 1400


@pytest.mark.parametrize("pool", [10, 45])
def test_all_examples_train_where_none_can_be_held_out(pool):
    train, val = held_out_apart(pairs_from(pool, 1000), unlabelled(1000), 0.1, seed=0)
    assert (len(train), len(val)) == (1000, 0)


def test_one_picture_of_an_operator_does_not_tie_all_examples_together():
    inputs = [[2 * number, "+-"[number % 2], 2 * number + 1] for number in range(100)]
    assert list(map(len, held_out_apart(inputs, unlabelled(100), 0.1, seed=0))) == [90, 10]


@pytest.mark.parametrize("seed", range(3))
def test_abduction_keeps_copies_together_and_its_one_labelled_example(seed):
    inputs = torch.randn(150, 5)[torch.randint(150, (100, 2))]
    first_drawn = int(held_out(100, 0.3, seed)[1][0])
    labels = [[1, 2] if number == first_drawn else [None, None] for number in range(100)]
    data = AbductionTensors(Examples.of(inputs, [3] * 100, labels), val_fraction=0.3, seed=seed)
    train, val = (list(data.examples(split).names) for split in ("train", "val"))
    assert first_drawn in train
    assert len(val) >= 15
    assert torch.cdist(inputs[train].flatten(0, 1), inputs[val].flatten(0, 1)).min() > 0.01


def test_rows_of_features_that_are_equal_by_chance_are_no_copies():
    digits = torch.randint(10, (200, 2))
    data = AbductionTensors(Examples.of(torch.eye(10)[digits], digits.sum(dim=1)))
    assert (len(data.examples("train")), len(data.examples("val"))) == (180, 20)


def test_a_users_own_validation_data_is_compared_with_training(caplog):
    inputs = torch.randn(20, 2, 5)
    AbductionTensors(Examples.of(inputs[:13], [3] * 13), Examples.of(inputs[10:], [3] * 10))
    assert "3 of the 10 examples" in caplog.text


@pytest.mark.parametrize("column", [{"features": ["x", "y", "z"]}, {"text": "note"}, {"image": "file"}], ids=str)
def test_a_table_keeps_copies_together_and_its_one_positive_row(column):
    rows = []
    for number in range(80):
        original = number % 40
        write_noise(f"{number}.png", original)
        cells = dict.fromkeys("xyz", original / 7) | {"note": f"note {original}", "file": f"{number}.png"}
        rows.append(cells | {"id": original, "fault": int(number == 0) if number < 60 else None})
    pd.DataFrame(rows).to_csv("train.csv", index=False)
    for seed in range(5):
        data = RuleTables("train.csv", val_fraction=0.4, seed=seed, image_size=4, **column)
        data.use(RULES)
        train, val = data.cases("train"), data.cases("val")
        assert "0" in train.names
        assert len(val.names) >= 20
        assert not set(train.names) & set(val.names)


def test_a_copy_of_a_support_image_is_never_its_query():
    for label in range(2):
        for number in range(6):
            write_noise(f"support/{label}/{number}.png", 10 * label + number)
            shutil.copy(f"support/{label}/{number}.png", f"support/{label}/{number} copy.png")
    data = ImageFolders(support="support", size=4, channels=1)
    images, trials = data.images("val").images.flatten(1).float(), data.trials("val")[""]
    assert set(trials.query_labels[0].tolist()) == {0, 1}
    assert torch.cdist(images[trials.support[0]], images[trials.query[0]]).min() > 1
