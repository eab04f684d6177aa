"""Data whose validation and test classes are new to the model."""

from collections.abc import Sequence
from typing import Any

from nsai.datamodules.base import Split
from nsai.datamodules.fewshot.base import FewShotData
from nsai.errors import require
from nsai.fewshot import EpisodeSampler, EpisodeShape, Trials

_QUERIES = 16
_SEED = 0  # of evaluation episodes, so that all runs are scored on the same ones


class Benchmark(FewShotData):
    """Scored on random episodes of classes that training never sees.

    Args:
        way: Classes in an evaluation episode.
        shot: Support images for each of them.
        queries: Queries for each of them. By default 16, or as many as the smallest class has left.
        also: Further ``[way, shot]`` pairs to test, from the same embeddings.
        val_episodes: Episodes in a validation.
        test_episodes: Episodes in a test.
        train_way: Classes in a training episode; by default ``way``.
        train_shot: By default ``shot``.
        train_queries: By default ``queries``.
    """

    def __init__(
        self,
        way: int = 5,
        shot: int = 1,
        queries: int | None = None,
        also: Sequence[tuple[int, int]] = (),
        val_episodes: int = 2000,
        test_episodes: int = 10_000,
        train_way: int | None = None,
        train_shot: int | None = None,
        train_queries: int | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        require(min(val_episodes, test_episodes) > 0, "val_episodes and test_episodes must be at least 1.")
        self.way, self.shot, self.queries, self.also = way, shot, queries, also
        self.val_episodes, self.test_episodes = val_episodes, test_episodes
        self.train_way, self.train_shot, self.train_queries = train_way, train_shot, train_queries

    def training_sampler(self) -> EpisodeSampler:
        """Return what draws training episodes of the configured shape."""
        shape = (self.train_way or self.way, self.train_shot or self.shot, self.train_queries or self.queries)
        return self._sampler("train", *shape, "Lower --data.train_way, --data.train_shot or --data.train_queries.")

    def clean_trials(self, split: Split) -> dict[str, Trials]:
        """Draw the evaluation episodes, and in the test also those of each further shape."""
        shapes, episodes = {"": (self.way, self.shot)}, self.val_episodes
        if split == "test":
            shapes |= {f"_{way}way_{shot}shot": (way, shot) for way, shot in self.also}
            episodes = self.test_episodes
        remedy = "Lower --data.way, --data.shot or --data.queries."
        return {
            name: self._sampler(split, *shape, self.queries, remedy).trials(episodes, [_SEED])
            for name, shape in shapes.items()
        }

    def _sampler(self, split: Split, way: int, shot: int, queries: int | None, remedy: str) -> EpisodeSampler:
        images = self.images(split)
        if queries is None:
            queries = max(min(_QUERIES, int(images.labels.bincount().min()) - shot), 1)
        return EpisodeSampler(images.labels, images.classes, EpisodeShape(way, shot, queries), remedy)
