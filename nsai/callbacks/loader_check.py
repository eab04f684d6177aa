"""The callback that refuses those of a user's loaders that a learner cannot use."""

from collections.abc import Sized

from lightning.pytorch import Callback, LightningModule, Trainer

from nsai.errors import require


class LoaderCheck(Callback):
    """Refuses several loaders for one split, and a stream that can be read only once."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Check the validation loaders now, so that no epoch is wasted."""
        _require_one(trainer.num_val_batches, "validation")

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Check the validation loaders."""
        _require_one(trainer.num_val_batches, "validation")

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Check the test loaders."""
        _require_one(trainer.num_test_batches, "test")

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Check the loaders to predict on."""
        _require_one(trainer.num_predict_batches, "prediction")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Check that the epoch had a batch."""
        require(
            trainer.fit_loop.epoch_loop.batch_progress.current.ready > 0,
            f"The training data gave no batch in epoch {trainer.current_epoch}. A stream must start again each time "
            "that it is iterated: open its source inside `__iter__`, and do not keep a generator.",
        )


def _require_one(batches_of_each_loader: Sized, split: str) -> None:
    require(
        len(batches_of_each_loader) <= 1,
        f"nsai's learners take one {split} loader, not {len(batches_of_each_loader)}. "
        "Join their Datasets with ConcatDataset, or evaluate them one after another.",
    )
