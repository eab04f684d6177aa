import itertools
import shlex
import signal
from pathlib import Path

import pytest
import torch

from tests.product.projects import METHODS, learned

ACCIDENT = f"--import_from={Path(__file__).parent}", "--trainer.callbacks+=meddling.Accident"
STATUS = {
    "SIGKILL": -signal.SIGKILL,
    "SIGKILL while saving": -signal.SIGKILL,
    "SIGINT": 128 + signal.SIGINT,
    "SIGTERM": 128 + signal.SIGTERM,
    "full disk": 1,
    "NaN": 1,
}
MESSAGE = {"full disk": "nsai cannot write its files", "NaN": "Training diverged"}


ACCIDENTS = [
    *itertools.product(METHODS, ["SIGKILL while saving", "SIGINT", "full disk", "NaN"]),
    ("abduction", "SIGKILL"),
    ("rules", "SIGTERM"),
]


@pytest.mark.parametrize(("project", "accident"), ACCIDENTS, indirect=["project"], scope="session")
def test_a_stopped_run_goes_on_to_the_weights_of_an_unbroken_one(nsai, project, unbroken, accident):
    Path("accident").write_text(accident)
    stopped = nsai(*project.fit(*ACCIDENT), status=STATUS[accident], process=accident != "NaN")
    Path("accident").unlink()
    assert MESSAGE.get(accident, "") in stopped.err
    left = {path: path.read_bytes() for path in project.run.glob("checkpoints/*.ckpt")}
    assert [torch.load(path)["epoch"] for path in left] == [0, 0]

    resume = f"nsai fit --config {project.run}/config.yaml --ckpt_path {project.run}/checkpoints/last.ckpt"
    assert "SIGKILL" in accident or resume in stopped.err
    nsai(*shlex.split(resume)[1:])
    [resumed] = set(Path("runs").iterdir()) - {project.run}
    for name in ("checkpoints/last.ckpt", "checkpoints/best.ckpt"):
        torch.testing.assert_close(learned(resumed / name), learned(unbroken / name), rtol=0, atol=0)
    assert left == {path: path.read_bytes() for path in left}


def test_a_seed_repeats_and_another_differs(nsai, project, unbroken):
    for seed in (0, 1):
        nsai(*project.fit(f"--seed_everything={seed}"))
    first, again, other = (
        learned(run / "checkpoints/last.ckpt") for run in [unbroken, *sorted(Path("runs").iterdir())]
    )
    torch.testing.assert_close(again, first, rtol=0, atol=0)
    assert not all(map(torch.equal, first[0].values(), other[0].values()))


def test_a_prediction_that_is_terminated_leaves_no_file(nsai, project, trained):
    nsai("predict", *trained, f"--input={project.input}", "--output=out.jsonl", *ACCIDENT, status=128 + signal.SIGTERM)
    assert not list(Path().glob("*out.jsonl*"))
