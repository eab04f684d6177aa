"""``fit``, ``validate``, ``test`` and ``predict``, on LightningCLI."""

import argparse
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import yaml
from lightning.pytorch import Callback, LightningDataModule, Trainer
from lightning.pytorch import callbacks as lightning_callbacks
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI, LRSchedulerTypeTuple
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only
from torch.optim import Optimizer

from nsai.callbacks import PredictionWriter, RunCheckpoints, SafeCheckpointIO
from nsai.callbacks.counts import logged_counts
from nsai.callbacks.trainer_state import tests_everything
from nsai.cli.console import set_up_console
from nsai.cli.layers import Layers
from nsai.cli.new_run import NewRun
from nsai.cli.optimizers import SECTIONS, RestartChangedOptimizer, use_optimizer_of
from nsai.cli.outputs import checked_output, run_folder_of, score_lines, write_test_metrics
from nsai.cli.parser import Parser
from nsai.cli.reports import reporting_callbacks
from nsai.cli.settings import as_parsed
from nsai.cli.stopping import as_reported, leave_other_ranks, stop_other_ranks, stoppable
from nsai.datamodules import Data
from nsai.errors import UserError, require, sentence
from nsai.io.checkpoints import read_checkpoint
from nsai.io.outline import printable_lines
from nsai.io.paths import as_path
from nsai.io.text import ENCODING_HELP, assume_encoding
from nsai.io.trust import foreign_classes, only_trusted_imports
from nsai.lit_models import Learner
from nsai.lit_models.precision import fastest_precision

log = logging.getLogger(__name__)

# A run's callbacks also take part when its checkpoint is evaluated, but these would change the model or fail there.
_ONLY_FOR_FIT = (
    lightning_callbacks.BaseFinetuning,
    lightning_callbacks.BatchSizeFinder,
    lightning_callbacks.Checkpoint,
    lightning_callbacks.DeviceStatsMonitor,
    lightning_callbacks.ModelPruning,
    lightning_callbacks.StochasticWeightAveraging,
    lightning_callbacks.ThroughputMonitor,
    lightning_callbacks.WeightAveraging,
)


def _try_counts_before_shares() -> None:
    """Make sure that ``--trainer.limit_train_batches 1`` is one batch, and not the share 1.0 that means all.

    jsonargparse tries a union's types in order. But `typing` reuses equal unions, so the Trainer's
    ``Optional[Union[int, float]]`` has float first if any library that was imported earlier wrote it that way.
    """
    annotations = Trainer.__init__.__annotations__
    for name, hint in annotations.items():
        if hint == int | float | None:
            annotations[name] = int | float | None


class TrainingCLI(LightningCLI):
    """Runs one command, with nsai's order of settings, run folders and messages.

    Args:
        command: ``fit``, ``validate``, ``test`` or ``predict``.
        arguments: The words that follow it.
    """

    model: Learner
    datamodule: LightningDataModule
    _run: NewRun | None = None

    def __init__(self, command: str, arguments: Sequence[str]) -> None:
        set_up_console()
        _try_counts_before_shares()
        self._command = command
        self._layers = Layers(command, arguments)
        require(
            len(self._layers.arguments()) > 1,
            f"`nsai {command}` needs "
            + ("--config; `nsai configs` lists some." if command == "fit" else "--ckpt_path."),
        )
        try:
            super().__init__(
                Learner,
                LightningDataModule,
                args=self._layers.arguments(),
                parser_class=Parser,
                parser_kwargs={"prog": "nsai"},
                subclass_mode_model=True,
                subclass_mode_data=True,
                seed_everything_default=0,
                trainer_defaults={"devices": 1, "num_sanity_val_steps": 0, "enable_model_summary": False},
                save_config_callback=None,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )
        except BaseException as error:
            if hasattr(self, "trainer"):
                stop_other_ranks(self.trainer)
            if self._run and (advice := self._run.abandon()):
                log.warning(advice)
            if (reported := as_reported(error)) is error:
                raise
            raise reported from None
        leave_other_ranks()

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        skipped = super().subcommands()[self._command] | {"weights_only", "return_predictions"}
        return {self._command: skipped}  # each parser takes a tenth of a second to build

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        self._command_parser = parser
        cast(Parser, parser).replaced = self._layers.replaced
        parser.add_argument(
            "--import_from", type=list[str], default=[], help="A further folder of your Python modules."
        )
        parser.add_argument("--encoding", type=str | None, help=f"The encoding: {ENCODING_HELP}.")
        if self._command == "fit":
            parser.add_optimizer_args((Optimizer,))
            parser.add_lr_scheduler_args(LRSchedulerTypeTuple)
        else:  # a run's config.yaml has them
            for section in SECTIONS:
                parser.add_argument(f"--{section}", type=dict | None, help=argparse.SUPPRESS)
        if self._command == "predict":
            parser.add_argument("--input", type=Path, help="The file or folder to predict on.")
            parser.add_argument("--output", type=Path | None, help="Where to write; by default, standard output.")
            parser.add_argument("--explain", type=bool, default=True, help="If false, each explanation is null.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        if self._layers.checkpoint is None:
            super().parse_arguments(parser, args)
            return
        with only_trusted_imports(self._layers.asked_for):
            super().parse_arguments(parser, args)
        # Seeing it, Lightning would let the checkpoint override the flags. `Layers` has put it beneath them.
        self.config[self._command].ckpt_path = None

    def before_instantiate_classes(self) -> None:
        """Keep the settings as plain values, for the run folder and the checkpoints."""
        settings = self.config[self._command]
        assume_encoding(settings.encoding)
        require(settings.get("data") is not None, "The config has no `data:` section. See `nsai configs`.")
        self._settings = as_parsed(yaml.safe_load(self._command_parser.dump(settings, skip_unset=False)), settings)
        self._settings.pop("ckpt_path", None)
        settings.ckpt_path = self._layers.checkpoint
        self._settings["import_from"] = self._layers.import_folders if foreign_classes(self._settings) else []

    def after_instantiate_classes(self) -> None:
        """Refuse to evaluate a model that has no weights. A resumed run takes its layers from the checkpoint."""
        if self._command == "fit":
            use_optimizer_of(self._settings, self.model)
            if self._layers.checkpoint:
                self.model.restore(read_checkpoint(self._layers.checkpoint))
        require(
            self._command == "fit" or self._layers.checkpoint is not None or not self.model.needs_training,
            f"`nsai {self._command}` needs trained weights. Add --ckpt_path, as `nsai fit` prints it.",
        )

    def instantiate_trainer(self, **overrides: Any) -> Trainer:
        """Make the Trainer, with nsai's callbacks, precision and checkpoint files beside the user's settings."""
        given = self.config_init[self._command].trainer
        _check_trainer(given)
        callbacks: list[Callback] = _listed(given.callbacks)
        callbacks += reporting_callbacks(self._settings, callbacks, given.enable_progress_bar is not False)
        overrides |= {"callbacks": callbacks, "plugins": [*_listed(given.plugins), SafeCheckpointIO()]}
        if given.precision is None and self.model.prefers_bf16:
            overrides["precision"] = fastest_precision(given.accelerator)
        if self._command == "fit":
            overrides |= self._start_run(given, callbacks)
        else:
            callbacks[:] = [callback for callback in callbacks if not isinstance(callback, _ONLY_FOR_FIT)]
            overrides |= {"logger": given.logger or False, "enable_checkpointing": False}
            self.model.run_folder = run_folder_of(self._layers.checkpoint) if self._layers.checkpoint else None
        if self._command == "predict":
            callbacks.append(self._start_prediction(self.config.predict))
        try:
            return super().instantiate_trainer(**overrides)
        except (ValueError, ImportError, RuntimeError) as error:
            raise UserError(f"trainer: {sentence(error)}") from None

    def _start_run(self, given: Any, callbacks: list[Callback]) -> dict[str, Any]:
        """Make the run folder, add the callbacks that fill it, and return the Trainer's arguments for it."""
        writes = getattr(rank_zero_only, "rank", 0) == 0 and not given.fast_dev_run
        run = self._run = NewRun(as_path(given.default_root_dir or "runs"), self._layers.name, self._settings, writes)
        run.write_config(self.model)
        self.model.run_folder, self.model.run_config = run.folder, run.stored_config(self.model)
        callbacks += [run, RestartChangedOptimizer(self._settings)]
        if given.enable_checkpointing is not False and not given.fast_dev_run:
            callbacks.append(RunCheckpoints(run.checkpoints, self.model.monitor))
        board = TensorBoardLogger(str(run.folder), name="", version="", default_hp_metric=False)
        logger = given.logger is not False and [board, *_listed(None if given.logger is True else given.logger)]
        return {"default_root_dir": str(run.folder), "logger": logger}

    def _start_prediction(self, given: Any) -> Callback:
        """Tell the data what to read, and return the callback that writes the predictions."""
        self.model.explains = given.explain
        if isinstance(self.datamodule, Data):
            require(given.input is not None, "`nsai predict` needs --input.")
            self.datamodule.predict_input, self.datamodule.predict_explanations = given.input, given.explain
        else:
            require(
                given.input is None,
                f"{type(self.datamodule).__name__} reads no --input: it predicts on its own predict_dataloader.",
            )
        return PredictionWriter(checked_output(given.output, given.input))

    def after_fit(self) -> None:
        """Print the run's scores and the next commands."""
        if self._run and self.trainer.is_global_zero and not self.config.fit.trainer.fast_dev_run:
            print(printable_lines(self._run.closing_lines(self.trainer, self.model)))

    @stoppable()
    def validate(self, verbose: bool, **arguments: Any) -> None:
        self._shown(self.trainer.validate(**arguments, verbose=False), verbose)

    @stoppable()
    def test(self, verbose: bool, **arguments: Any) -> None:
        scores = self._shown(self.trainer.test(**arguments, verbose=False), verbose)
        if self.trainer.is_global_zero and self.model.run_folder and tests_everything(self.trainer):
            conditions = {f"test/{name}": value for name, value in self.model.conditions().items()}
            setup = {"ckpt_path": self._layers.checkpoint, "trainer.precision": self.trainer.precision}
            setup |= {section: self._settings[section] for section in ("model", "data")}
            counts = logged_counts(self.trainer.callback_metrics)
            write_test_metrics(self.model.run_folder, {**scores, **conditions}, counts, setup)

    @stoppable()
    def predict(self, **arguments: Any) -> None:
        self.trainer.predict(**arguments, return_predictions=False)

    def _shown(self, results: Sequence[Mapping[str, float]], verbose: bool) -> Mapping[str, float]:
        """Print the scores here, since Lightning's own table would follow the progress bar to standard error."""
        require(any(results), "Nothing was scored. Check --trainer.limit_val_batches and limit_test_batches.")
        if verbose and self.trainer.is_global_zero:
            print(score_lines(results[0], logged_counts(self.trainer.callback_metrics)))
        return results[0]


def _check_trainer(given: Any) -> None:
    """Refuse the settings that Lightning accepts and later fails on."""
    for name in ("accumulate_grad_batches", "check_val_every_n_epoch"):
        require(given[name] is None or given[name] > 0, f"--trainer.{name} must be at least 1, not {given[name]}.")
    require(
        str(given.precision) not in {"16-true", "bf16-true", "64", "64-true"},
        f"nsai keeps weights in float32, so --trainer.precision cannot be {given.precision}. Use bf16-mixed or 32.",
    )


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list) else [value]
