import json
import shutil
from pathlib import Path

import pytest
import torch

from tests.product.projects import EXACT, TWO

MEDDLING = f"--import_from={Path(__file__).parent}"


def test_ranks_train_on_different_examples_and_stay_together(nsai, project, monkeypatch):
    monkeypatch.setenv("NSAI_CACHE", "cache")  # an empty one, which both ranks need at once
    fit = nsai(*project.fit(*TWO, MEDDLING, "--trainer.callbacks+=meddling.Spy"), ranks=2)
    assert fit.out.count("Validation accuracy") == 1
    assert "site-packages" not in fit.err  # where a warning would come from
    assert list(Path("runs").iterdir()) == [project.run]
    first, second = torch.load("rank0.pt"), torch.load("rank1.pt")
    assert all(mine != theirs for mine, theirs in zip(first["examples"], second["examples"], strict=True))
    assert first["stages"] == second["stages"]
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    if project.method == "abduction":
        assert torch.equal(first["table"], second["table"])
        torch.testing.assert_close(first["table"].sum(-1), torch.ones(len(first["table"]), 2))
    if project.method == "rules":
        assert list(dict.fromkeys(first["stages"])) == [True, False]


def test_two_devices_test_as_one_does(nsai, project, unbroken):
    shutil.copy(unbroken / "checkpoints/best.ckpt", ".")
    results = []
    for devices in ([], TWO):
        nsai(
            "test",
            *project.opening("best.ckpt"),
            f"--data.test={project.input}",
            EXACT,
            *devices,
            ranks=2 if devices else 1,
        )
        scores = json.loads(Path("test_metrics.json").read_text())
        results.append((scores, [path.read_text() for path in sorted(Path().glob("test_predictions.*"))]))
        Path("test_metrics.json").unlink()
    (scores, files), of_two = results
    assert any(0 < score < 1 for score in scores.values() if isinstance(score, float))
    assert of_two == (pytest.approx(scores), files)


def test_two_devices_validate_one_example_as_one_does(nsai, project, trained):
    if project.method == "fewshot":  # with one image a class to go by, it all makes one batch
        lone, support = Path("lone"), project.folder / "data/support"
        for target, source in [("lone/one", "one/1.png"), ("few/one", "one/0.png"), ("few/two", "two/0.png")]:
            Path(target).mkdir(parents=True)
            shutil.copy(support / source, target)
        trained = [*trained, "--data.support=few"]
    else:
        lone = project.input.with_stem("lone")
        lone.write_text("".join(project.input.read_text().splitlines(True)[: 1 if project.method == "proofs" else 2]))
    one, two = (
        nsai("validate", *trained, f"--data.val={lone}", EXACT, *devices, ranks=2 if devices else 1).out
        for devices in ([], TWO)
    )
    assert "val/" in one
    assert one.split() == two.split()


def test_two_devices_predict_each_input_once_and_in_order(nsai, project, trained):
    alone = nsai("predict", *trained, f"--input={project.input}").records
    assert len({record["id"] for record in alone}) == len(alone) > 8
    assert nsai("predict", *trained, f"--input={project.input}", *TWO, ranks=2).records == alone


@pytest.mark.parametrize("project", ["rules"], indirect=True)
@pytest.mark.parametrize("rank", [0, 1])
def test_a_mistake_on_one_rank_stops_both_with_its_message(nsai, project, rank):
    """The first rank must end a second one that Lightning started from it: the command returns when both have ended."""
    launch = {"process": True} if rank == 0 else {"ranks": 2}
    Path("accident").write_text(f"mistake on rank {rank}")
    outcome = nsai(*project.fit(*TWO, MEDDLING, "--trainer.callbacks+=meddling.Accident"), status=1, **launch)
    assert outcome.err.count("nsai: A row is wrong.") == 1


@pytest.mark.parametrize(
    "config",
    [
        "abduction/digits_sum",
        "abduction/formula --data.formulas=200",
        "abduction/checksum",
        "abduction/digits_sum --model.teacher.inference=hard",
        "rules/splice",
        "rules/maintenance",
    ],
)
def test_a_training_step_never_waits_for_a_value_from_its_device(nsai, real_data, config):
    brief = "--trainer.max_epochs=1", "--trainer.callbacks+=meddling.Valueless", EXACT
    assert nsai("fit", "--config", *config.split(), *brief, MEDDLING).out.split() == ["meta"]
