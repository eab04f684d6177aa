"""How much of its work a Trainer has done, or will do."""

from lightning.pytorch import Trainer


def is_last_epoch(trainer: Trainer) -> bool:
    return trainer.state.fn != "fit" or trainer.should_stop or trainer.global_step >= trainer.estimated_stepping_batches


def tests_everything(trainer: Trainer) -> bool:
    """Whether no setting cuts the test short, so that its files may replace those of an earlier one."""
    return isinstance(trainer.limit_test_batches, float) and trainer.limit_test_batches == 1
