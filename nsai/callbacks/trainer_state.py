"""Questions about a Trainer's run that it has no one attribute for."""

from typing import Any, TypeVar

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging

C = TypeVar("C", bound=Callback)


def training_source(trainer: Trainer) -> Any:
    """Return what ``fit`` takes its training data from: a DataModule, a loader, or else the module itself."""
    # `trainer.train_dataloader` is set only after the optimiser, which needs the layers that this data decides.
    return trainer.fit_loop._data_source.instance  # noqa: SLF001


def callback_of(trainer: Trainer, kind: type[C]) -> C | None:
    """Return the Trainer's first callback of a kind, if it has one."""
    return next((one for one in trainer.callbacks if isinstance(one, kind)), None)  # type: ignore[attr-defined]


def averages_weights(trainer: Trainer) -> bool:
    """Say whether a callback keeps an average of the weights, which takes their place in some checkpoints."""
    return any(callback_of(trainer, kind) for kind in (WeightAveraging, StochasticWeightAveraging))


def seeding_epoch(trainer: Trainer) -> int:
    """Return the epoch that seeds the present one. With ``overfit_batches``, every epoch repeats the first."""
    return 0 if trainer.overfit_batches else trainer.current_epoch  # type: ignore[attr-defined]


def is_trial_run(trainer: Trainer) -> bool:
    """Say whether the present steps only check that the code runs, so that their scores mean nothing."""
    return bool(trainer.sanity_checking or trainer.fast_dev_run)  # type: ignore[attr-defined]


def is_last_epoch(trainer: Trainer) -> bool:
    """Say whether the run ends with the present epoch. An evaluation by itself always does."""
    if trainer.state.fn != "fit" or trainer.should_stop:
        return True
    return trainer.global_step == trainer.max_steps or trainer.current_epoch + 1 == trainer.max_epochs


def tests_everything(trainer: Trainer) -> bool:
    """Say whether no setting cuts the test short, so that its files may replace those of an earlier one."""
    return isinstance(trainer.limit_test_batches, float) and trainer.limit_test_batches == 1
