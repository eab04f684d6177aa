import json
import shutil
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nsai.cli import main
from nsai.lit_models import Prover
from nsai.proofs.formats.entailmentbank import Bank
from nsai.proofs.scoring.official import SCORES
from tests.proofs.samples import ROLES, problems, tiny_flags, write_trees
from tests.small_data import write_entailmentbank

QUIET = "--trainer.enable_progress_bar=false"
TWO = "--trainer.devices=2", "--trainer.strategy=ddp", "--trainer.accelerator=cpu"


def fit(config, tiny, folder, *flags):
    where = f"--data.train={folder}/trees.jsonl", f"--trainer.default_root_dir={folder}/runs"
    return ["fit", f"--config=proofs/{config}", *tiny_flags(config, tiny), *where, "--trainer.max_epochs=2", *flags]


@pytest.fixture(scope="module")
def project(tiny, shared):
    """The four runs of the template, from a copy of the models that is gone afterwards."""

    def train(folder):
        write_trees(folder / "trees.jsonl", 60)
        write_trees(folder / "test.jsonl", 7, seed=1)
        shutil.copytree(tiny, folder / "models")
        for config in (*(f"custom_{role}" for role in ROLES), "custom"):
            main(fit(config, folder / "models", folder, QUIET, "--trainer.precision=32"))
        shutil.rmtree(folder / "models")
        return folder

    return shared.once("proof template", train)


@pytest.fixture
def moved(project):
    """The prover's checkpoint, away from its helpers' runs."""
    Path("elsewhere").mkdir()
    shutil.copy(project / "test.jsonl", "test.jsonl")
    return f"--ckpt_path={shutil.copy(project / 'runs/custom-1/checkpoints/best.ckpt', 'elsewhere')}"


def test_the_checkpoint_predicts_by_itself(nsai, moved):
    outcome = nsai("predict", moved, "--input=test.jsonl", "--trainer.precision=32")
    assert [record["id"] for record in outcome.records] == [f"q{n}" for n in range(7)]
    for record, problem in zip(outcome.records, problems(7, seed=1), strict=True):
        assert record["prediction"]["sentences"].items() <= problem.facts.by_id.items()
        assert record["prediction"]["steps"][-1]["conclusion"] == problem.hypothesis
        assert all(0 < step[key] <= 1 for step in record["prediction"]["steps"] for key in "vr")
    Path("out.jsonl").write_text(outcome.out)
    drawing = nsai("proofs", "tree", "out.jsonl").out
    assert drawing.count("confidence") == 7
    assert drawing.split("\n\n")[0] in outcome.err

    proofs = Prover.load_from_checkpoint("elsewhere/best.ckpt").prove(problems(7, seed=1))
    assert [round(proof.confidence, 4) for proof in proofs] == [record["confidence"] for record in outcome.records]


def test_hypotheses_are_proved_from_a_file_of_facts(nsai, moved):
    facts = [f"{text}; sent3 -> int1: x" for problem in problems(40) for text in problem.facts.texts]
    Path("facts.txt").write_text("\n".join(facts))
    Path("asked.txt").write_text(problems(1)[0].hypothesis)
    [record] = nsai("predict", moved, "--input=asked.txt", "--data.facts=facts.txt").records
    used = record["prediction"]["sentences"]
    assert len(used) > 1
    assert all(text == facts[int(name.removeprefix("line")) - 1] for name, text in used.items())


def test_scores_and_helpers_can_be_taken_out_or_changed_without_retraining(nsai, moved, project):
    flags = "--model.search.v=0", "--model.navigator=null"
    for record in nsai("predict", moved, "--input=test.jsonl", *flags).records:
        assert {(step["v"], step["r"]) for step in record["prediction"]["steps"]} == {(None, None)}
    other = f"--model.verifier={project}/runs/custom_navigator-1/checkpoints/best.ckpt"
    assert "not the checkpoint of a verifier" in nsai("predict", moved, "--input=test.jsonl", other, status=1).err


@pytest.mark.parametrize("config", ["custom_verifier", "custom_retriever"])
def test_each_kind_of_helper_trains_on_two_devices(nsai, tiny, project, config):
    shutil.copytree(project, "copy")
    assert "Validation accuracy" in nsai(*fit(config, tiny, "copy", *TWO, "--trainer.max_epochs=1"), ranks=2).out


def test_tensorboard_shows_trees_and_rejections(project):
    events = EventAccumulator(str(project / "runs/custom-1")).Reload()
    text = events.Tensors("trees/1/text_summary")[-1].tensor_proto.string_val[0].decode()
    assert all(part in text for part in ("predicted", "gold", "V 0."))
    assert {"rejections/bad_syntax", "val/overall_all_correct"} <= set(events.Tags()["scalars"])


def test_a_missing_helper_names_its_command(nsai, tiny):
    write_trees("trees.jsonl", 5)
    assert "nsai fit --config proofs/custom_verifier" in nsai(*fit("custom", tiny, "."), status=1).err


def test_a_judge_that_cannot_be_loaded_stops_the_test(nsai, moved):
    Path("empty").mkdir()
    assert "cannot be loaded" in nsai("test", moved, "--data.test=test.jsonl", "--model.judge=./empty", status=1).err
    assert not Path("elsewhere/test_metrics.json").exists()


@pytest.mark.parametrize("task", [2, 3])
def test_the_files_of_a_test_score_as_the_test_did(nsai, moved, real_data, monkeypatch, task):
    monkeypatch.setenv("NSAI_DATA", str(write_entailmentbank(Path("data"), real_data, rows=40)))
    bank = "--data=EntailmentBank", f"--data.task={task}", f"--data.corpus={task == 3}"
    nsai("test", moved, *bank, "--model.search.plans=1", "--model.search.max_steps=1", "--model.search.beams=1")
    scores = json.loads(Path("elsewhere/test_metrics.json").read_text())
    assert scores["test/leaves_f1"] > 0.02
    command = "proofs", "score", f"--task={task}", "--split=test", "--judge=proxy"
    tested = {name: scores[f"test/{name}"] for name in (*SCORES, "judge")}
    expected = pytest.approx(tested | {"trees": scores["count/overall_all_correct"]}, abs=1e-6)
    assert nsai(*command, "elsewhere/test_predictions.jsonl").records == [expected]
    official = nsai(*command, "elsewhere/test_predictions.tsv", status=task == 3)
    assert "own retrieval" in official.err if task == 3 else official.records == [expected]


def test_a_file_for_another_split_is_refused(nsai, real_data):
    Path("dev.tsv").write_text("".join(f"$proof$ = {one.reference.proof}\n" for one in Bank().problems(1, "dev")))
    command = "proofs", "score", "dev.tsv", "--task=1", "--judge=proxy"
    outcome = nsai(*command, "--split=dev")
    assert round(outcome.records[0]["overall_all_correct"], 4) == 0.9840
    assert "27.3%" in outcome.err
    assert "187 lines" in nsai(*command, "--split=test", status=1).err


@pytest.mark.parametrize("task", [1, 2, 3])
def test_the_committed_predictions_give_the_recorded_scores_and_fit_no_other_task(nsai, real_data, task):
    benchmarks = Path(__file__).parents[2] / "benchmarks"
    recorded = json.loads((benchmarks / "results/proofs_accuracy.json").read_text())[f"task{task}/test"]
    command = "proofs", "score", benchmarks / f"predictions/task{task}_small.jsonl", "--split=test", "--judge=proxy"
    [scores] = nsai(*command, f"--task={task}").records
    assert scores.pop("trees") == 340
    assert scores == pytest.approx({name: recorded[name] for name in scores}, abs=1e-5)
    assert "Check --task" in nsai(*command, f"--task={task % 3 + 1}", status=1).err
