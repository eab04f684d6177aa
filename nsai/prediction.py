"""The record in which every method reports a prediction."""

from typing import Any, Generic, TypedDict, TypeVar

Explanation = TypeVar("Explanation")


class Prediction(TypedDict, Generic[Explanation]):
    """The prediction for one input, which is one line of ``nsai predict``. ``predict_step`` returns a list of them."""

    id: str | int  # the user's own id, or else the input's position from 1
    prediction: Any  # in the user's own symbols or class names
    confidence: float  # from 0 to 1
    explanation: Explanation  # its form depends on the method
