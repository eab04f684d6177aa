"""DataModules for a user's own ``Dataset`` objects."""

import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from nsai.datamodules.batching import Batches, Shard, ShardedData
from nsai.errors import UserError, require
from nsai.fewshot import EpisodeSampler, EpisodeShape, Queries
from nsai.fewshot.items import image_set_of, images_of, labels_of
from nsai.io.items import Items, as_python, collate

_NO_ITEMS = Items({})  # what a rank evaluates when there is nothing left for it


class Datasets(ShardedData):
    """Your own ``Dataset`` or ``IterableDataset`` objects, for any learner.

    A plain ``DataLoader`` works too. This class also collates items that differ in length, shuffles so that a resumed
    run repeats an unbroken one, and scores each item exactly once on any number of devices.

    Args:
        train: The items to train on.
        val: The items to validate on. Without them there is no validation.
        test: The items to test on.
        predict: The items to predict.
        batch_size: Items per step, on each device.
        num_workers: The processes that load items. As always in torch, a stream must share itself among them.
        split_streams: Whether each device reads a whole stream and keeps its own part. Set it to false for a stream
            that already gives each device other items, in as many batches.
    """

    def __init__(
        self,
        train: Dataset | None = None,  # type: ignore[type-arg]
        val: Dataset | None = None,  # type: ignore[type-arg]
        test: Dataset | None = None,  # type: ignore[type-arg]
        predict: Dataset | None = None,  # type: ignore[type-arg]
        batch_size: int = 64,
        num_workers: int = 0,
        split_streams: bool = True,
    ) -> None:
        super().__init__()
        require(batch_size > 0 and num_workers >= 0, "batch_size must be at least 1, and num_workers at least 0.")
        self.datasets = {"train": train, "val": val, "test": test, "predict": predict}
        self.batch_size, self.num_workers, self.split_streams = batch_size, num_workers, split_streams

    def train_dataloader(self) -> Batches[Items]:
        """Return this rank's training batches. A stream keeps its own order."""
        dataset = self._dataset("train")
        if isinstance(dataset, IterableDataset):
            return Batches(lambda: self._training_stream(dataset), length=None)
        return self.shuffled(_size(dataset), self.batch_size, lambda ids: self._indexed(dataset, ids))

    def val_dataloader(self) -> Iterable[Items]:
        """Return this rank's validation batches."""
        fitting = self.trainer is not None and self.trainer.state.fn == "fit"
        if fitting and self.datasets["val"] is None:
            warnings.filterwarnings("ignore", "Total length of `list` across ranks is zero")
            return []
        return self._in_order("val")

    def test_dataloader(self) -> Batches[Items]:
        """Return this rank's test batches."""
        return self._in_order("test")

    def predict_dataloader(self) -> Batches[Items]:
        """Return this rank's batches to predict."""
        return self._in_order("predict")

    def _dataset(self, split: str) -> Dataset[Any]:
        if (dataset := self.datasets[split]) is None:
            raise UserError(f"There is no {split} Dataset. Pass one as `{split}=`, or with --data.{split}.")
        return dataset

    def _in_order(self, split: str) -> Batches[Items]:
        """Every rank takes as many steps, if need be with an empty batch, so that they can meet after each."""
        dataset = self._dataset(split)
        if isinstance(dataset, IterableDataset):
            return Batches(lambda: self._stream_shard.of_stream(self._streamed(dataset), _NO_ITEMS), length=None)
        all_ids = torch.arange(_size(dataset)).split(self.batch_size)
        own_ids, steps = self.shard.of(all_ids), math.ceil(len(all_ids) / self.shard.ranks)
        padding = [_NO_ITEMS] * (steps - len(own_ids))
        return Batches(lambda: itertools.chain(self._indexed(dataset, own_ids), padding), steps)

    @property
    def _stream_shard(self) -> Shard:
        return self.shard if self.split_streams else Shard()

    def _training_stream(self, dataset: IterableDataset[Any]) -> Iterator[Items]:
        _, epoch = self.begin_epoch()
        if hasattr(dataset, "set_epoch"):  # a Hugging Face stream shuffles anew only when it is told
            dataset.set_epoch(epoch)
        return self._stream_shard.of_stream(self._streamed(dataset))

    def _streamed(self, dataset: IterableDataset[Any]) -> Iterator[Items]:
        count = 0
        for items in DataLoader(dataset, self.batch_size, num_workers=self.num_workers, collate_fn=collate):
            yield _with_ids(items, range(count, count + len(items)))
            count += len(items)

    def _indexed(self, dataset: Dataset[Any], ids: Iterable[Tensor]) -> Iterator[Items]:
        batches = [batch.flatten().tolist() for batch in ids]
        loader = DataLoader(dataset, batch_sampler=batches, num_workers=self.num_workers, collate_fn=collate)
        return map(_with_ids, loader, batches)


class EpisodeDatasets(Datasets):
    """Your own ``Dataset`` of images and labels, from which few-shot episodes are drawn.

    The labels are read from the data set's ``targets`` if it has them, and otherwise by going through it once.

    Args:
        way: The classes of an episode, in training and in evaluation.
        shot: The support images of each.
        queries: The query images of each.
        episodes: Training episodes per epoch, shared among the devices.
        support: The images and labels of the classes to predict. By default, those that the model holds.
    """

    def __init__(
        self,
        way: int = 5,
        shot: int = 1,
        queries: int = 5,
        episodes: int = 100,
        support: Dataset | None = None,  # type: ignore[type-arg]
        **datasets: Any,
    ) -> None:
        super().__init__(**datasets)
        require(episodes > 0, f"episodes must be at least 1, not {episodes}.")
        self.shape, self.episodes = EpisodeShape(way, shot, queries), episodes
        self.support = support
        self._sampler: EpisodeSampler | None = None

    def train_dataloader(self) -> Batches[Items]:
        """Return this rank's episodes, each as a batch that holds its images class by class."""
        dataset = self._dataset("train")
        require(not isinstance(dataset, IterableDataset), "Episodes are drawn by index. For a stream, use Datasets.")
        self._sampler = self._sampler or self._sampler_of(dataset)

        def load(episodes: Tensor) -> Iterator[Items]:
            return map(self._with_shape, self._indexed(dataset, episodes))

        return self.training_batches(self.episodes, self._sampler.draw, load)

    def predict_dataloader(self) -> Batches[Any]:
        """Return this rank's batches to predict, each with the support if there is one."""
        batches = super().predict_dataloader()
        if self.support is None:
            return batches
        support = image_set_of(self.support)
        return batches.map(lambda items: Queries(items.names(0), images_of(items), support) if len(items) else items)

    def _in_order(self, split: str) -> Batches[Items]:
        return super()._in_order(split).map(self._with_shape)

    def _with_shape(self, items: Items) -> Items:
        return Items(items.columns | {"way": [self.shape.way] * len(items), "shot": [self.shape.shot] * len(items)})

    def _sampler_of(self, dataset: Dataset[Any]) -> EpisodeSampler:
        labels = as_python(getattr(dataset, "targets", None))
        if labels is None:
            batches = self._indexed(dataset, torch.arange(_size(dataset)).split(self.batch_size))
            labels = [label for items in batches for label in labels_of(items)]
        classes, indices = np.unique(list(map(str, labels)), return_inverse=True)
        return EpisodeSampler(torch.from_numpy(indices), classes.tolist(), self.shape, "Lower way, shot or queries.")


def _size(dataset: Dataset[Any]) -> int:
    size = len(cast(Sized, dataset))
    require(size > 0, f"The {type(dataset).__name__} has no items.")
    return size


def _with_ids(items: Items, positions: Sequence[int]) -> Items:
    """Give items that have no ``id`` their position, counted from 1."""
    return Items({"id": [position + 1 for position in positions]} | items.columns)
