"""Every method must run on Apple's GPUs, and on CUDA with ``deterministic: true``. Neither is needed to check that."""

import pytest
import torch
import torch.nn.functional as F

from tests.product.operations import REFUSED_IN_DETERMINISTIC_MODE, Operations, listed_as_nondeterministic

BRIEF = ["--trainer.max_epochs=2", "--trainer.limit_train_batches=1"]
OPTIONS = {
    "abduction": ["--trainer.callbacks+=nsai.callbacks.ShortcutCheck"],
    "rules": [],
    "fewshot": ["--model.backbone.grid=3"],
    "proofs": ["--trainer.limit_val_batches=0"],
    "logic": [],
}


def test_a_method_runs_only_what_every_device_has(nsai, project):
    with Operations() as operations:
        nsai(*project.fit(*BRIEF, *OPTIONS[project.method]))
        trained = project.opening(project.run / "checkpoints/best.ckpt")
        batches = 1.0 if project.method == "fewshot" else 1  # its episodes need every image
        nsai("test", *trained, f"--data.test={project.input}", f"--trainer.limit_test_batches={batches}")
        nsai("predict", *trained, f"--input={project.input}", "--trainer.limit_predict_batches=1")
    assert any("backward" in operation.name() for operation in operations.seen)
    assert not operations.faults, sorted(operations.faults)


@pytest.mark.parametrize("project", ["proofs"], indirect=True)
@pytest.mark.parametrize(("role", "option"), [("verifier", "name"), ("retriever", "encoder"), ("navigator", "name")])
def test_a_provers_helper_trains_by_what_every_device_has(nsai, project, role, option):
    files = f"--model.{option}={project.folder}/bert", f"--data.train={project.folder}/data/train.jsonl"
    with Operations() as operations:
        nsai("fit", f"--config=proofs/custom_{role}", *files, "--trainer.fast_dev_run=true")
    assert not operations.faults, sorted(operations.faults)


def test_every_entry_of_torchs_list_is_checked():
    assert {"AdaptiveAvgPool2d", "cumsum"} <= listed_as_nondeterministic() <= REFUSED_IN_DETERMINISTIC_MODE.keys()


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize(
    ("compute", "fault"),
    [
        (lambda x, index: x.take(index), "take has no MPS kernel"),
        (lambda x, index: x.double(), "MPS has no float64"),
        (lambda x, index: x.cumsum(0), "cumsum is not deterministic on CUDA"),
        (lambda x, index: x.index_reduce(0, index, x, "amax"), "index_reduce is not deterministic on CUDA"),
        (lambda x, index: x + index.scatter_reduce(0, index, index, "amin"), "MPS has no int64 amin"),
        (
            lambda x, index: F.embedding_bag(index[None], x, mode="max"),
            "_embedding_bag_backward is not deterministic on CUDA",
        ),
        (
            lambda x, index: F.adaptive_avg_pool2d(x[None], 2),
            "_adaptive_avg_pool2d_backward is not deterministic on CUDA",
        ),
    ],
)
def test_the_recorder_finds_known_faults(compute, fault):
    with Operations() as operations:
        compute(torch.rand(3, 3, requires_grad=True), torch.tensor([0, 0, 1])).sum().backward()
    assert (fault, "elsewhere") in operations.faults
