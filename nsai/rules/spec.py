"""The description of the rule learner's training data."""

from collections.abc import Sequence
from typing import Self

import torch
from pydantic import Field, InstanceOf
from torch import Tensor

from nsai.errors import require
from nsai.io.columns import ColumnType
from nsai.io.pixel_range import UNRECORDED, PixelRange
from nsai.rules.cases import Cases
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.one_class import require_both_classes
from nsai.rules.tables.features import Encoding
from nsai.rules.tables.stored import StoredCases
from nsai.spec import Spec

CANNOT_RESUME = (
    "A run cannot be resumed with other rules, labels or `learning`. To carry the learned weights over, "
    "edit the file from `nsai rules export`, and start a new run."
)
_SAMPLE_CASES = 512
_LABELS_TO_JUDGE_BY = 200  # a sample with fewer labelled cases may have missed a class


class RuleSpec(Spec):
    """What the training cases settle about a rule model.

    Attributes:
        rules: The rules by which the cases were read. A checkpoint keeps them beside the spec.
        perceived: The ids of the facts that a network gives, in the order of its outputs.
        conclusions: The ids of the derived facts to decide on.
        columns: The type of each column of the training table that was read, by its folded name.
        encoding: How each feature column becomes numbers, if the network reads features.
        input_shape: The shape of the network's input for one case. It is ``None`` for text, and with no input.
        pixel_range: How the values of images are scaled, if that input is an image.
        feature_statistics: Each feature's mean and standard deviation, if that input is a row of a user's Dataset.
        reads_text: Whether that input is a text.
        labelled_cases: How many training cases have a label.
        perceived_labelled: Whether any perceived fact has a label.
        sample: Training cases from all over the data, for callbacks to inspect.
        texts: The training texts, which a frozen encoder embeds once before training.
    """

    rules: RuleBase = Field(exclude=True)
    perceived: tuple[str, ...]
    conclusions: tuple[str, ...]
    columns: dict[str, ColumnType] = Field(default_factory=dict)
    encoding: Encoding | None = None
    input_shape: tuple[int, ...] | None = None
    pixel_range: PixelRange | None = UNRECORDED
    feature_statistics: tuple[list[float], list[float]] | None = None
    reads_text: bool = False
    labelled_cases: int = 1
    perceived_labelled: bool = False
    sample: InstanceOf[Cases] | None = Field(default=None, exclude=True)
    texts: Sequence[str] = Field(default=(), exclude=True)

    @classmethod
    def of(
        cls,
        cases: Cases | StoredCases,
        rules: RuleBase,
        perceived: Sequence[str],
        encoding: Encoding | None = None,
        trained: "RuleSpec | None" = None,
        has_label: Tensor | None = None,
        scale: float = 1.0,
    ) -> Self:
        """Describe training cases.

        Args:
            cases: All of them, or a sample.
            rules: The rules by which they were read.
            perceived: The facts that were left to perception.
            encoding: How their features were encoded.
            trained: The spec of a model that is trained further. Its outputs stay as they were.
            has_label: ``[facts]``, which facts have labels. By default, those that have one among the cases.
            scale: How many training cases each of these stands for.
        """
        count = len(cases.names)
        sample = cases.select(torch.linspace(0, count - 1, min(count, _SAMPLE_CASES)).long())
        labels = cases.labels if isinstance(cases, Cases) else cases.labels.extremes()
        if has_label is None:
            has_label = (~labels.isnan()).any(dim=0)
        require(
            bool(has_label.any()),
            "No training case has a label. A label column is named after a derived or perceived fact, or after an "
            "exclusive group. To apply rules with no training, use `nsai rules run`.",
        )
        if scale == 1 or cases.labelled.sum() >= _LABELS_TO_JUDGE_BY:
            require_both_classes(rules, labels)
        conclusions = conclusions_of(rules, has_label)
        require(trained is None or set(conclusions) <= set(trained.conclusions), CANNOT_RESUME)
        return cls(
            rules=rules,
            perceived=trained.perceived if trained else tuple(perceived),
            conclusions=trained.conclusions if trained else conclusions,
            encoding=encoding,
            input_shape=tuple(sample.inputs.shape[1:]) if isinstance(sample.inputs, Tensor) else None,
            reads_text=isinstance(cases.inputs, list),
            labelled_cases=max(round(scale * int(cases.labelled.sum())), 1),
            perceived_labelled=any(has_label[rules.index[name]] for name in perceived),
            sample=sample,
            texts=cases.inputs if isinstance(cases.inputs, list) else (),
        )

    @property
    def has_inputs(self) -> bool:
        """Whether the cases have an input for a network."""
        return self.reads_text or self.input_shape is not None

    def require_same_layers(self, other: Self) -> None:
        """Refuse other perceived facts or conclusions."""
        require((self.perceived, self.conclusions) == (other.perceived, other.conclusions), CANNOT_RESUME)


def conclusions_of(rules: RuleBase, has_label: Tensor) -> tuple[str, ...]:
    """Return the derived facts to decide on: the final ones, the classes, and those that ``[facts]`` marks labelled."""
    classes = {rules.index[name] for group in rules.exclusive for name in group.facts}
    labelled = set(has_label.nonzero().view(-1).tolist())
    decided = (classes | labelled | set(rules.final)) & rules.supports.keys()
    return tuple(rules.facts[fact].id for fact in sorted(decided))
