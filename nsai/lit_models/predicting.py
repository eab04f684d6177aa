"""Predicting from Python, with no Trainer of the user's."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from typing import Any

from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import LambdaCallback

from nsai.prediction import Prediction


def predictions_of(model: LightningModule, data: LightningDataModule, precision: Any) -> list[Prediction[Any]]:
    """Run a quiet Trainer on the model's device, and return the records of all batches."""
    device = model.device
    records: list[Prediction[Any]] = []
    # If Lightning returned the predictions, it would search every value for tensors, at thrice the cost of making it.
    keeper = LambdaCallback(on_predict_batch_end=lambda _trainer, _model, outputs, *_, **__: records.extend(outputs))
    with _without_greetings():
        trainer = Trainer(
            accelerator=device.type,
            devices=[device.index] if device.index else 1,
            precision=precision,
            callbacks=keeper,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
        )
        trainer.predict(model, datamodule=data, return_predictions=False)
    model.to(device)  # Lightning leaves a model on the CPU
    return records


@contextlib.contextmanager
def _without_greetings() -> Iterator[None]:
    logger = logging.getLogger("lightning.pytorch")
    level = logger.level
    logger.setLevel(max(level, logging.WARNING))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*LeafSpec")
            yield
    finally:
        logger.setLevel(level)
