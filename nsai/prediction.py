"""What every method predicts."""

from typing import Any, Generic, TypedDict, TypeVar

Explanation = TypeVar("Explanation")


class Prediction(TypedDict, Generic[Explanation]):
    """A line of ``nsai predict``. ``predict_step`` returns a list of them."""

    id: str | int  # the user's own, or else the input's position from 1
    prediction: Any  # in the user's own names
    confidence: float  # from 0 to 1
    explanation: Explanation
