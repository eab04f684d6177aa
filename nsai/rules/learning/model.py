"""Perception, rules and decisions as one torch module."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from nsai.errors import UserError, require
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
        """The number of logits: one for each perceived fact and, with a residual, one for each conclusion."""
        return len(self.perceived) + (len(self.conclusions) if self.residual else 0)


class NetworkLogits(NamedTuple):
    """What the network gives for a batch of cases."""

    perceived: Tensor  # [cases, perceived facts]
    residuals: Tensor  # [cases, conclusions], 0 where there is no residual


class RuleModel(Indices):
    """Decides on cases in three steps: the network perceives facts, the engine derives more, and `Decision` decides.

    `nsai.rules.learning.building.build_model` makes one from a spec.

    Args:
        engine: Applies the rules.
        layout: Names the network's outputs.
        perception: The network, or ``None`` if every fact comes from the table or from rules.
        leak: With a residual, the confidence that a conclusion starts with where no rule supports it.
    """

    perceived_outputs: Tensor  # for each perceived fact, in the rule file's order, its column of the network's output

    def __init__(self, engine: RuleEngine, layout: Layout, perception: Perception | None, leak: float) -> None:
        super().__init__()
        rules = engine.rules
        self.engine, self.layout, self.perception = engine, layout, perception
        self.binding = Binding(rules, layout.perceived)
        new = [name for name in self.binding.perceived if name not in layout.perceived]
        require(
            not new, f"The network was not trained to perceive {new}. Give them a column or a `when:`, or train again."
        )
        gone = [name for name in layout.conclusions if rules.index.get(name) not in rules.supports]
        require(not gone, f"The model was trained to conclude {gone}, which the rules no longer derive. Train again.")
        _require_whole_groups(rules, layout.conclusions)
        self.perceived = Choices(rules, self.binding.perceived)
        self.decision = Decision(rules, layout.conclusions, layout.residual, leak)
        self.hold(perceived_outputs=[layout.perceived.index(name) for name in self.binding.perceived])

    def forward(self, cases: Cases) -> Verdict:
        """Return the decisions on a batch of cases, with the confidences behind them."""
        logits = self.read(cases, self.features(cases))
        return self.decision.verdict(self.infer(cases, logits), logits.residuals)

    def features(self, cases: Cases) -> Tensor | None:
        """Return the encoder's ``[cases, width]`` features, or ``None`` if there is no network."""
        if self.perception is None:
            return None
        if cases.inputs is None:
            raise UserError("The model has a network, so name its inputs: --data.features, text or image.")
        return self.perception.features(cases.inputs)

    def read(self, cases: Cases, features: Tensor | None, noisy: bool = False) -> NetworkLogits:
        """Turn the result of `features` into logits, with dropout if ``noisy``."""
        residuals = cases.observed.new_zeros(len(cases.ids), len(self.layout.conclusions))
        perceived = residuals[:, :0]
        if self.perception is not None and features is not None:
            logits = self.perception.logits(features, noisy)
            if self.layout.residual:
                residuals = logits[:, len(self.layout.perceived) :]
            if self.perceived.ids:
                perceived = logits.index_select(1, self.perceived_outputs)
        return NetworkLogits(perceived, residuals)

    def infer(self, cases: Cases, logits: NetworkLogits, engine: RuleEngine | None = None) -> Inference:
        """Derive all facts from the observed and the perceived ones, by the model's own engine unless one is given."""
        engine = engine or self.engine
        if not self.perceived.ids:
            return engine(cases.observed, cases.unknowns, cases.graded)
        log_perceived = self.perceived.log_probs(logits.perceived)
        inputs = cases.observed.log().to(log_perceived.dtype).index_copy(1, self.perceived.facts, log_perceived)
        return engine.from_logs(inputs, cases.unknowns, cases.graded)


def _require_whole_groups(rules: RuleBase, conclusions: Sequence[str]) -> None:
    for group in rules.exclusive:
        known = [name in conclusions for name in group.facts]
        require(all(known) or not any(known), f"The group {group.id!r} has a class that the model was not trained on.")
