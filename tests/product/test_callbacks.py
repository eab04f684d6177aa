import shlex
import shutil
import sys
import typing
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nsai.prediction import Prediction


def tags(run):
    return {
        kind: set(names) for kind, names in EventAccumulator(str(run)).Reload().Tags().items() if type(names) is list
    }


def keys_of(hint):
    """Those that a TypedDict, perhaps optional, must and may have."""
    [kind] = (kind for kind in (hint, *typing.get_args(hint)) if typing.is_typeddict(kind))
    return kind.__required_keys__, kind.__required_keys__ | kind.__optional_keys__


def test_a_users_callback_joins_the_shipped_ones_and_gets_typed_outputs(nsai, project, unbroken):
    shutil.copy(Path(__file__).with_name("meddling.py"), "my_module.py")
    printed = nsai(*project.fit("--trainer.callbacks+=my_module.Outputs")).out
    assert tags(project.run) == tags(unbroken)
    command = next(line for line in printed.splitlines() if "nsai predict" in line)
    nsai(*shlex.split(command.replace("PATH", str(project.input)))[1:])

    seen = sys.modules["my_module"].Outputs.seen
    assert seen.keys() == {"training_step", "validation_step", "predict_step"}
    for step, (model, outputs) in seen.items():
        hint = typing.get_type_hints(getattr(model, step))["return"]
        if step == "predict_step":
            assert outputs[0].keys() - {"exact"} == Prediction.__required_keys__
            [record] = typing.get_args(hint)
            [record] = record.__orig_bases__ if typing.is_typeddict(record) else [record]  # a method may extend it
            hint, outputs = typing.get_args(record)[0], outputs[0]["explanation"]
        required, allowed = keys_of(hint)
        assert required <= outputs.keys() <= allowed


def test_gradients_are_clipped_in_bfloat16(nsai, project):
    shutil.copy(Path(__file__).with_name("meddling.py"), "my_module.py")
    flags = "--trainer.precision=bf16-mixed", "--trainer.gradient_clip_val=0.001", "--trainer.max_steps=2"
    nsai(*project.fit("--trainer.callbacks+=my_module.GradientNorms", *flags))
    assert 0 < max(sys.modules["my_module"].GradientNorms.seen) < 0.00101


def test_lightnings_own_callbacks_work_and_the_checkpoint_still_opens(nsai, project):
    added = "ModelCheckpoint", "LearningRateMonitor", "EarlyStopping"
    monitor = {"proofs": "val/overall_all_correct"}.get(project.method, "val/accuracy")
    flags = *(f"--trainer.callbacks+={name}" for name in added), f"--trainer.callbacks.monitor={monitor}"
    nsai(*project.fit(*flags, "--trainer.callbacks.min_delta=1", "--trainer.callbacks.patience=1"))
    [own] = project.run.rglob("epoch=*.ckpt")
    for checkpoint in (own, project.run / "checkpoints/best.ckpt"):
        assert "val/" in nsai("validate", *project.opening(checkpoint)).out


def test_a_test_that_is_cut_short_leaves_the_earlier_files(nsai, project, unbroken):
    shutil.copy(unbroken / "checkpoints/best.ckpt", ".")
    nsai("test", *project.opening("best.ckpt"), "--trainer.limit_test_batches=50")
    assert not list(Path().glob("test_*"))
