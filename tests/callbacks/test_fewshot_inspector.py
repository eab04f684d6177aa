from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.fewshot.samples import SMALL_FPN, config_file, digit_folders


def test_a_run_leaves_pictures_lambda_and_a_projector(nsai):
    digit_folders("support", {1: 1, 3: 20, 8: 20})
    Path("support/eight").rename("support/$8\t^$")  # no mathematics to matplotlib, and no column to the projector
    inspector = "--trainer.callbacks+=nsai.callbacks.FewShotInspector"
    nsai("fit", "--config", config_file(SMALL_FPN), "--data.support=support", inspector)

    events = EventAccumulator("runs/small-1").Reload()
    assert set(events.Tags()["images"]) == {"fewshot/episode", "fewshot/rule_firing", "fewshot/memberships"}
    assert {"train/lambda", "val/accuracy_branch_off", "fewshot/top_firing"} <= set(events.Tags()["scalars"])
    [projected] = Path("runs/small-1").rglob("tensors.tsv")
    assert np.loadtxt(projected).shape == (41, 256)
    assert set(projected.with_name("metadata.tsv").read_text().splitlines()) == {"$8 ^$", "one", "three"}
