"""The frozen description of training data from which a learner builds its layers."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class Spec(BaseModel):
    """What a model needs to know about its training data: shapes, names and encodings.

    Each method has a subclass. The data makes it, the learner builds its layers from it once, and a checkpoint
    stores it. A field declared with ``Field(exclude=True)`` holds a part of the data itself, such as a sample. It is
    there during training, and is left out of checkpoints.
    """

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    def require_same_layers(self, other: Self) -> None:
        """Raise `UserError` unless a model that was built from this spec can also serve ``other``."""

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        # A spec never changes, so the copy of a model can share it, and with it any data that it holds.
        return self
