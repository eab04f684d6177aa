import functools
import http.server
import json
import shutil
import sys
import threading
from pathlib import Path

import pytest
import torch

from nsai import datamodules, lit_models
from nsai.errors import UserError
from tests.product.projects import make_project

CLASSES = {
    "abduction": (lit_models.AbductiveLearner, datamodules.AbductionFiles),
    "rules": (lit_models.RuleLearner, datamodules.RuleTables),
    "fewshot": (lit_models.PrototypeLearner, datamodules.ImageFolders),
    "proofs": (lit_models.Prover, datamodules.ProofFiles),
    "logic": (lit_models.ProgramLearner, datamodules.ProgramFiles),
}


def own_objects(project):
    sys.path.insert(0, str(project.folder))
    return {"knowledge": __import__("knowledge").OrderSlip()} if project.method == "abduction" else {}


@pytest.fixture
def served():
    """The working folder's URL."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=Path.cwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_moved_checkpoint_needs_nothing_that_trained_it(nsai, project, monkeypatch):
    monkeypatch.setenv("NSAI_CACHE", "home/cache")
    doomed = make_project(project.method, Path("home").absolute())
    nsai(*doomed.fit("--trainer.max_epochs=1", "--trainer.default_root_dir=home/runs"))
    [best] = Path("home/runs").glob("*/checkpoints/best.ckpt")
    before = nsai("predict", *doomed.opening(best), f"--input={project.input}").records
    best.rename("moved.ckpt")
    shutil.rmtree("home")

    assert nsai("predict", *project.opening("moved.ckpt"), f"--input={project.input}").records == before
    learner, data = CLASSES[project.method]
    model = learner.load_from_checkpoint("moved.ckpt", **own_objects(project))
    assert json.loads(json.dumps(model.predict(project.input, data.load_from_checkpoint("moved.ckpt")))) == before


def test_a_checkpoint_opens_from_a_url(nsai, project, unbroken, trained, served):
    shutil.copy(unbroken / "checkpoints/best.ckpt", ".")
    fetched, local = (
        nsai("predict", *flags, f"--input={project.input}").records
        for flags in (project.opening(f"{served}/best.ckpt"), trained)
    )
    assert fetched == local


class Planted:
    def __reduce__(self):
        return open, ("ran", "w")


def test_a_pickle_is_never_run(nsai, project, unbroken, served):
    torch.save(torch.load(unbroken / "checkpoints/best.ckpt") | {"planted": Planted()}, "bad.ckpt")
    for place in ("bad.ckpt", f"{served}/bad.ckpt"):
        for command in ("fit", "test"):
            assert "more than tensors" in nsai(command, *project.opening(place), status=1).err
        for kind in CLASSES[project.method]:
            with pytest.raises(UserError, match="more than tensors"):
                kind.load_from_checkpoint(place)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "named",
    [
        "planted.Thing",
        {"class_path": "planted.Thing"},
        {"class_path": "nsai.io.atomic.os.system", "init_args": {"command": "touch ran"}},
        {"class_path": "lightning.pytorch.callbacks.LambdaCallback", "init_args": {"setup": "planted.thing"}},
    ],
    ids=["name", "class", "through nsai", "through Lightning"],
)
def test_code_that_only_the_checkpoint_names_is_not_imported(nsai, project, unbroken, named):
    Path("planted.py").write_text("open('ran', 'w')")
    checkpoint = torch.load(unbroken / "checkpoints/best.ckpt")
    checkpoint["nsai"]["config"]["trainer"]["callbacks"] = [named]
    torch.save(checkpoint, "bad.ckpt")
    nsai("validate", *project.opening("bad.ckpt"), status=1)
    assert not Path("ran").exists()


def test_a_later_format_is_refused(nsai, project, unbroken):
    checkpoint = torch.load(unbroken / "checkpoints/best.ckpt")
    assert checkpoint["nsai"]["format"] == 2
    checkpoint["nsai"]["format"] += 1
    torch.save(checkpoint, "later.ckpt")
    assert "Upgrade nsai" in nsai("test", *project.opening("later.ckpt"), status=1).err


@pytest.mark.parametrize("command", ["validate", "test", "predict"])
def test_untrained_weights_are_not_evaluated(nsai, project, command):
    more = [f"--input={project.input}"] * (command == "predict")
    assert "needs trained weights" in nsai(command, f"--config={project.config}", *more, status=1).err


def test_another_methods_classes_refuse_the_checkpoint(nsai, project, unbroken):
    learner, data = CLASSES["rules" if project.method != "rules" else "fewshot"]
    for kind in (learner, data):
        with pytest.raises(UserError, match=f"not {kind.__name__}"):
            kind.load_from_checkpoint(unbroken / "checkpoints/best.ckpt")
    if project.method == "rules":
        flags = "--config=fewshot/folder", *project.opening(unbroken / "checkpoints/best.ckpt")
        assert "is of the class RuleLearner" in nsai("predict", *flags, "--input=.", status=1).err
    other = f"--data={data.__name__}"
    assert "needs a DataModule of the kind" in nsai("fit", f"--config={project.config}", other, status=1).err
