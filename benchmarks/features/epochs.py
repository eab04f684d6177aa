"""An epoch of `nsai fit` at shipped settings, beside a bare loop that makes the same network passes.

    python -m benchmarks.features.epochs [CONFIG ...]

The epoch runs from one epoch's start to the next: batches, reasoning, the progress bar, logging, validation, callbacks
and the checkpoint. The bare loop replays an earlier epoch's network calls on their kept inputs, with the same
optimiser and precision. Pictures for TensorBoard are drawn every 20 seconds, and so are timed in `features.commands`.
"""

import contextlib
import io
import statistics
import sys
import tempfile
import time

import torch
from lightning.pytorch import Callback

from benchmarks.features.networks import Tap
from benchmarks.harness import record, timed
from nsai.cli import main

# Where an epoch takes minutes, some of its steps stand for it. Its validation and checkpoint then weigh nothing.
STEPS_ONLY = ["--trainer.limit_val_batches=0", "--trainer.enable_checkpointing=false"]
CONFIGS = {
    **{name: [] for name in ("abduction/digits_sum", "abduction/mnist_add", "abduction/hwf")},
    **{name: [] for name in ("rules/maintenance", "rules/splice", "rules/trec")},
    "fewshot/omniglot": [*STEPS_ONLY, "--trainer.limit_train_batches=30"],
    "fewshot/miniimagenet": [*STEPS_ONLY, "--trainer.limit_train_batches=2"],
    "proofs/verifier_small": [*STEPS_ONLY, "--trainer.limit_train_batches=8"],
    "proofs/task1_small": [
        *STEPS_ONLY,
        "--trainer.limit_train_batches=3",
        "--model.verifier=null",
        "--model.navigator=null",
    ],
}
KEPT, TIMED = 1, (2, 3)  # epochs; the first compiles the knowledge and fills the caches


class Race(Callback):
    result: dict[str, float] = {}

    def on_train_start(self, trainer, model):
        self.steps, self.fit, self.bare = [], [], []

    def on_train_epoch_start(self, trainer, model):
        epoch = trainer.current_epoch
        if epoch - 1 in TIMED:
            self.fit.append(time.perf_counter() - self.start)
        if epoch == KEPT:
            self.tap = Tap(model)
        if epoch in TIMED:
            self.tap.remove()
            self.bare.append(self.replayed(trainer, model))
        if epoch > max(TIMED):
            fit, bare = (
                1000 * statistics.median(each) / trainer.num_training_batches for each in (self.fit, self.bare)
            )
            Race.result = {"fit_ms_a_step": round(fit, 2), "bare_ms_a_step": round(bare, 2)}
            raise SystemExit
        self.start = time.perf_counter()

    def on_train_batch_start(self, trainer, *_):
        if trainer.current_epoch == KEPT:
            self.tap.calls = []
            self.steps.append(self.tap.calls)

    def replayed(self, trainer, model):
        [optimizer], weights = trainer.optimizers, [parameter.detach().clone() for parameter in model.parameters()]

        def epoch():
            for calls in self.steps:
                losses = []
                with trainer.precision_plugin.forward_context():
                    for network, arguments, keywords, learning in calls:
                        with torch.set_grad_enabled(learning):
                            output = network(*arguments, **keywords)
                        output = output if isinstance(output, torch.Tensor) else output[0]
                        losses += [output.mean()] if output.requires_grad else []
                optimizer.zero_grad()
                if losses:
                    sum(losses).backward()
                optimizer.step()

        seconds = timed(epoch)
        with torch.no_grad():  # the made-up loss must not change what later epochs have to reason about
            for parameter, weight in zip(model.parameters(), weights, strict=True):
                parameter.copy_(weight)
        return seconds


def measure(config: str) -> None:
    with (
        tempfile.TemporaryDirectory() as root,
        contextlib.suppress(SystemExit),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        Race.result = {}
        flags = f"--trainer.default_root_dir={root}", "--trainer.max_epochs=8", f"--trainer.callbacks+={__name__}.Race"
        main(["fit", f"--config={config}", *CONFIGS[config], *flags])
    fit, bare = Race.result.values()
    record("epochs", config, Race.result | {"ratio": round(fit / bare, 2), "whole_epoch": not CONFIGS[config]})


if __name__ == "__main__":
    for name in sys.argv[1:] or CONFIGS:
        measure(name)
