"""Perception, rules and decisions as one torch module."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from nsai.errors import require
from nsai.rules.cases import Cases, Verdict
from nsai.rules.engine import RuleEngine
from nsai.rules.engine.indices import Indices
from nsai.rules.engine.inference import Inference
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.learning.choices import Choices
from nsai.rules.learning.decision import Decision
from nsai.rules.learning.perception import Perception
from nsai.rules.tables.binding import Binding


class Layout(NamedTuple):
    """The network's outputs, by id. It is fixed at the first fit, so no later edit of the rules can shift them."""

    perceived: list[str]
    conclusions: list[str]
    residual: bool

    @property
    def outputs(self) -> int:
        return len(self.perceived) + len(self.conclusions) * self.residual


class NetworkLogits(NamedTuple):
    """The network's logits."""

    perceived: Tensor  # [cases, perceived facts]
    residuals: Tensor  # [cases, conclusions], 0 where there is no residual


class RuleModel(Indices):
    perceived_outputs: Tensor

    def __init__(self, engine: RuleEngine, layout: Layout, perception: Perception | None, leak: float) -> None:
        super().__init__()
        base = engine.rules
        self.engine, self.layout, self.perception = engine, layout, perception
        self.binding = Binding(base, layout.perceived)
        new = [name for name in self.binding.perceived if name not in layout.perceived]
        require(
            not new, f"The network was not trained to perceive {new}. Give them a column or a `when:`, or train again."
        )
        gone = [name for name in layout.conclusions if base.index.get(name) not in base.supports]
        require(not gone, f"The model was trained to conclude {gone}, which the rules no longer derive. Train again.")
        _require_whole_groups(base, layout.conclusions)
        self.perceived = Choices(base, self.binding.perceived)
        self.decision = Decision(base, layout.conclusions, layout.residual, leak)
        self.hold(perceived_outputs=[layout.perceived.index(name) for name in self.binding.perceived])

    def features(self, cases: Cases) -> Tensor | None:
        if self.perception is None:
            return None
        require(
            cases.inputs is not None, "The model has a network, so name its inputs: --data.features, text or image."
        )
        return self.perception.features(cases.inputs)  # type: ignore[arg-type]

    def read(self, cases: Cases, features: Tensor | None, noisy: bool = False) -> NetworkLogits:
        nothing = cases.observed.new_zeros(len(cases.ids), len(self.layout.conclusions))
        if self.perception is None or features is None:
            return NetworkLogits(nothing[:, :0], nothing)
        logits = self.perception.logits(features, noisy)
        residuals = logits[:, len(self.layout.perceived) :] if self.layout.residual else nothing
        return NetworkLogits(
            logits.index_select(1, self.perceived_outputs) if self.perceived.ids else nothing[:, :0], residuals
        )

    def infer(self, cases: Cases, reading: NetworkLogits, engine: RuleEngine | None = None) -> Inference:
        """With the model's own engine, or with another over the same facts."""
        engine = engine or self.engine
        if not self.perceived.ids:
            return engine(cases.observed, cases.unknowns)
        log_perceived = self.perceived.log_probs(reading.perceived)
        inputs = cases.observed.log().to(log_perceived.dtype).index_copy(1, self.perceived.facts, log_perceived)
        return engine.from_logs(inputs, cases.unknowns)

    def forward(self, cases: Cases) -> Verdict:
        reading = self.read(cases, self.features(cases))
        return self.decision.verdict(self.infer(cases, reading), reading.residuals)


def conclusions_of(base: RuleBase, labels: Tensor) -> list[str]:
    """The derived facts to decide on: the final ones, those with ``[cases, facts]`` labels, and all classes."""
    grouped = {base.index[name] for group in base.exclusive for name in group.facts}
    labelled = set((~labels.isnan()).any(dim=0).nonzero().view(-1).tolist())
    return [base.facts[fact].id for fact in sorted((grouped | labelled | set(base.final)) & base.supports.keys())]


def _require_whole_groups(base: RuleBase, conclusions: Sequence[str]) -> None:
    for group in base.exclusive:
        known = [name in conclusions for name in group.facts]
        require(all(known) or not any(known), f"The group {group.id!r} has a class that the model was not trained on.")
