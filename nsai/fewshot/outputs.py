"""What the few-shot learners' steps return, and so what callbacks receive."""

from typing import NamedTuple, NotRequired, TypedDict

from torch import Tensor

from nsai.fewshot.evaluation import Scored
from nsai.fewshot.images import ImageSet


class EpisodeOutput(TypedDict):
    """One training step, whose batch is an `Episode`."""

    loss: Tensor
    logits: Tensor  # [way * queries, way]


class Representation(TypedDict):
    """One step of validation or test, whose batch is an `ImageBatch`."""

    embeddings: Tensor  # [images, ...]
    branch_off: NotRequired[Tensor]  # the same with the second branch off
    firing: NotRequired[Tensor]  # [images, rules]


class Evaluation(NamedTuple):
    """A whole split, as the learner holds it once validation or test has ended."""

    images: ImageSet | None  # those of a user's DataLoader are not kept
    representation: Representation  # of every image
    scored: Scored
    corrupted: bool = False  # whether the embeddings are those of damaged copies of the images
