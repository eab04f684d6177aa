"""What a training table settles, and how a trained model then reads other tables."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nsai.datamodules import RuleTables
from nsai.errors import UserError
from nsai.io.column_types import settle_types
from nsai.io.columns import Table
from nsai.io.items import Items
from nsai.rules import load_rules
from nsai.rules.tables import stored
from nsai.rules.tables.binding import Binding
from nsai.rules.tables.items import cases_of_items, describe_items
from nsai.rules.tables.reading import CaseReader, InputColumns

CONTENT = {
    "facts": [{"id": "seen", "source": "perception"}, "good"],
    "rules": [{"id": "r", "premises": ["seen"], "conclusion": "good"}],
}
AMOUNTS = [1000.25 * n for n in range(40)]


def encoded(cells):
    Path("train.csv").write_text("x\tgood\n" + "".join(f"{cell}\t{n % 2}\n" for n, cell in enumerate(cells)), "utf-8")
    data = RuleTables(train=Path("train.csv"), features=["x"], val_fraction=0)
    data.use(load_rules(CONTENT))
    return data.cases("train").inputs


@pytest.mark.parametrize(
    "write", ["${:,.2f}".format, "{}%".format, lambda n: str(np.datetime64("2020-01-01") + round(n / 1000.25))]
)
@pytest.mark.parametrize("gap", ["", "-", "None"])
def test_money_percentages_and_dates_are_numeric_features(write, gap):
    standardised = (np.array(AMOUNTS) - np.mean(AMOUNTS)) / np.std(AMOUNTS)
    expected = [[value, 0] for value in standardised] + [[0, 1]] * 10
    np.testing.assert_allclose(encoded([*map(write, AMOUNTS), *[gap] * 10]), expected, atol=1e-6)


@pytest.mark.parametrize(
    "write", ["${}.5k".format, lambda n: f"{n // 4}:{n % 4 * 15:02}", lambda n: f"{n // 4} days {n % 4 * 6:02}:00:00"]
)
def test_abbreviated_amounts_times_and_durations_are_numeric_features(write):
    np.testing.assert_allclose(encoded(map(write, range(40))), encoded(range(40)), atol=1e-6)


def test_months_are_in_order_and_seasons_are_categories():
    assert (encoded([f"{2020 + n // 12}-{n % 12 + 1:02}" for n in range(40)])[:, 0].diff() > 0).all()
    assert encoded(["2011-12", "2012-13"]).tolist() == [[0.5, -0.5], [-0.5, 0.5]]


def read_by_trained(training, cells):
    expected = encoded(training * 10)[: len(cells)]
    rules, table = load_rules(CONTENT), Table.of({"x": training * 10})
    table = table.with_types(settle_types([table], ["x"]))
    reader = CaseReader.fitted(table, rules, InputColumns(features=("x",)))
    new = Table.of({"x": cells})
    return reader.cases(new.with_types(settle_types([new], ["x"], trained=table.types))).inputs, expected


@pytest.mark.parametrize(
    ("training", "cells"),
    [
        *((["yes", "no"], cells) for cells in (["TRUE", "FALSE"], ["Y", "N"], [1, 0], [True, False])),
        (["1", "0"], ["yes", "FALSE"]),
        (["yes", "no", "maybe"], ["true", "false"]),
        (["01", "07"], ["1", "7.0"]),
    ],
)
def test_a_trained_model_knows_other_spellings_of_a_category(training, cells, caplog):
    torch.testing.assert_close(*read_by_trained(training, cells))
    assert "note" not in caplog.text


def test_a_trained_model_does_not_misread_other_values(caplog):
    inputs, _ = read_by_trained(["F", "M"], ["no", "male"])
    assert inputs.tolist() == [[-0.5, -0.5]] * 2
    assert "most values of the feature 'x'" in caplog.text
    with pytest.raises(UserError, match="'10' stands in a column of percentages"):
        read_by_trained(["5%", "80%"], ["10"])


def test_a_bound_that_no_percentage_reaches_gets_a_note(caplog):
    facts = [{"id": "seen", "when": "x > 50 or x > 1.2"}, "good"]
    describe_items(Items({"x": ["45%", "130%"], "good": [1, 0]}), 2, load_rules(CONTENT | {"facts": facts}))
    assert re.findall(r"Did you mean (.*)\?", caplog.text) == ["50%"]


def test_words_among_many_numbers_are_categories_beside_them():
    inputs = encoded([*AMOUNTS, *["unknown"] * 10])
    np.testing.assert_allclose(inputs[:40, :2], encoded(AMOUNTS))
    np.testing.assert_allclose(inputs[:, 2], [-0.2] * 40 + [0.8] * 10)


def test_none_and_repeated_codes_are_categories():
    assert encoded(["none", "", "none", "?"]).flatten().tolist() == [0.5, -0.5, 0.5, -0.5]
    assert encoded(["01234", "99999"] * 10)[0].tolist() == [0.5, -0.5]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*AMOUNTS, "1O"], "line 42.*'1O' is not a number"),
        ([f"{n} kg" for n in AMOUNTS], "unit 'kg'"),
        ([f"lot {n}" for n in range(40)], "hardly ever repeat"),
    ],
)
def test_a_feature_that_would_lose_its_order_is_refused(cells, message):
    with pytest.raises(UserError, match=message):
        encoded(cells)


def test_a_trained_model_reads_one_row_as_it_read_its_table(nsai):
    facts = [{"id": "late", "when": "due > 2024-01-31"}, {"id": "same", "when": "sent == back"}, *CONTENT["facts"]]
    rules = [{"id": "r", "premises": ["seen", "late", "not same"], "conclusion": "good"}]
    Path("rules.json").write_text(json.dumps({"facts": facts, "rules": rules}))
    header, first = "x;y;due;sent;back;good\n", "1.234;1;01/02/2024;1.10;1.1;1\n"
    Path("train.csv").write_text(header + first + "0,5;2;13/01/2024;1.2.3;1.2.3;0\n" * 3)
    Path("one.csv").write_text(header + first)
    flags = "--model=RuleLearner", "--model.rules=rules.json", "--data=RuleTables", "--data.train=train.csv"
    nsai("fit", *flags, "--data.features=[x,y]", "--trainer.max_epochs=1")
    predict = "predict", "--ckpt_path=runs/run-1/checkpoints/last.ckpt"
    [alone] = nsai(*predict, "--input=one.csv", "--data.features=[Y,x]").records
    among_others = nsai(*predict, "--input=train.csv").records[0]
    assert alone["confidence"] == pytest.approx(among_others["confidence"], abs=1e-5)
    assert [alone["explanation"]["evidence"][fact]["confidence"] for fact in ("late", "same")] == [1, 0]
    refusal = nsai(*predict, "--input=one.csv", "--data.features=[x]", status=1).err
    assert "trained on the features ['x', 'y']" in refusal


def test_a_batch_of_a_dataset_is_read_by_the_types_of_the_training_items():
    rules = load_rules(CONTENT | {"facts": [{"id": "seen", "when": "x > 100"}, "good"]})
    spec = describe_items(Items({"x": ["1.234", "0,5"], "good": [1, 0]}), 2, rules)
    assert cases_of_items(Items({"x": ["1.234", 1.234]}), Binding(rules), spec.columns).observed[:, 0].tolist() == [
        1,
        0,
    ]


@given(st.lists(st.lists(st.sampled_from([0, 1, np.nan, 0.25, 0.5]), min_size=6, max_size=6), max_size=9))
def test_packed_confidences_unpack_to_what_they_were(columns):
    expected = np.full((6, 20), np.nan)
    expected[:, 1 : 2 * len(columns) : 2] = np.array(columns).reshape(-1, 6).T
    packed = stored.PackedConfidences(((2 * n + 1, np.float64(c)) for n, c in enumerate(columns)), (6, 20), np.nan)
    np.testing.assert_equal(packed.select(np.array([5, 0, 0, 3])).numpy(), expected[[5, 0, 0, 3]])
    assert packed.any_known.tolist() == (~np.isnan(expected)).any(axis=1).tolist()


def test_a_large_split_gives_the_batches_of_a_small_one(monkeypatch):
    def batches():
        data = RuleTables(train=Path("train.csv"), features=["x"], batch_size=16)
        data.use(load_rules(CONTENT))
        return [(cases.ids, cases.observed, cases.labels, cases.inputs) for cases in data.train_dataloader()]

    encoded(AMOUNTS)
    dense = batches()
    monkeypatch.setattr(stored, "DENSE_VALUES", 0)
    torch.testing.assert_close(batches(), dense, equal_nan=True)


def test_a_run_keeps_the_encoding_of_its_files(nsai):
    rules = "{facts: [{id: here, when: city == 'Genève'}, good], rules: [{id: r, premises: [here], conclusion: good}]}"
    Path("rules.yaml").write_text(f"```yaml\n{rules}\n```\n", "cp1252")
    Path("train.csv").write_text("city,good\nGenève,1\nParis,0\n", "cp1252")
    Path("new.csv").write_text("city\nGenève\n", "utf-8")
    flags = "--model=RuleLearner", "--model.rules=rules.yaml", "--data=RuleTables", "--data.train=train.csv"
    assert "--encoding cp1252" in nsai("fit", *flags, status=1).err
    nsai("fit", *flags, "--trainer.max_epochs=1", "--encoding=cp1252")
    for table in "train.csv", "new.csv":
        records = nsai("predict", "--ckpt_path=runs/run-1/checkpoints/last.ckpt", f"--input={table}").records
        assert records[0]["prediction"] == ["good"]


def test_percentages_are_refused_where_training_had_them_as_plain_numbers():
    def settled(cells, trained=None):
        return settle_types([Table.of({"x": cells})], ["x"], trained=trained)

    assert settled(["10%"], trained=settled(["0.1", "0.95"]))["x"].unit == "%"
    with pytest.raises(UserError, match="plain numbers of 10 and more"):
        settled(["10%"], trained=settled(["5", "95"]))
