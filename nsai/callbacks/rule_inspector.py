"""What the rules are doing, in TensorBoard."""

import textwrap
from typing import TYPE_CHECKING, cast

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from nsai.callbacks.board import Inspector, add_figure, new_figure
from nsai.callbacks.protocols import RuleFollower
from nsai.callbacks.trainer_state import is_last_epoch
from nsai.networks.modes import evaluating
from nsai.rules.explain.evidence import Explainer
from nsai.rules.explain.prediction import predictions
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.trees import evidence_tree

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FACTS_SHOWN = 30
_FACTS_DRAWN = 150
_RULES_SHOWN = 40
_CHAINS = 3
_CHAIN_LINES = 60


class RuleInspector(Inspector):
    """Draws histograms of the facts, firing rates, weights and evidence chains, on a sample of the training cases.

    The last epoch also draws the graph, if that is small enough to read.
    """

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Draw, if it is time to."""
        learner, step = cast(RuleFollower, pl_module), trainer.global_step
        model, cases = learner.model, learner.spec.sample
        if cases is None or not (board := self.board_if_due(trainer)):
            return
        from nsai.rules.explain.drawing import draw_rules, fits_a_picture  # imports matplotlib

        rules = model.engine.weights.exported()
        with evaluating(model), trainer.precision_plugin.forward_context():
            inference = model(cases.to(pl_module.device))["inference"]
            few = cases.select(torch.arange(min(_CHAINS, len(cases.ids)))).to(pl_module.device)
            chains = list(predictions(model, Explainer(model.binding, rules), few))
        for name in list(dict.fromkeys([*model.decision.ids, *model.perceived.ids]))[:_FACTS_SHOWN]:
            board.add_histogram(f"confidence/{name}", inference.log_lower[:, rules.index[name]].exp(), step)
        add_figure(board, "rules/firing_and_weights", _rules_figure(rules, inference.firing[0].cpu()), step)
        if len(rules.facts) <= _FACTS_DRAWN and fits_a_picture(rules) and is_last_epoch(trainer):
            add_figure(board, "rules/graph", draw_rules(rules), step)
        for number, record in enumerate(chains, start=1):
            assert record["explanation"]
            tree = evidence_tree(record["explanation"]["evidence"], _CHAIN_LINES)
            text = f"{record['id']!r}: {record['prediction']!r:.200}\n{tree}"
            board.add_text(f"chains/{number}", textwrap.indent(text, "    "), step)  # as code, so it stays text


def _rules_figure(rules: RuleBase, firing: Tensor) -> "Figure":
    weights = torch.tensor([rule.weight for rule in rules.rules])
    rates = (firing > weights / 2).float().mean(dim=0)
    shown = rates.argsort(descending=True, stable=True)[:_RULES_SHOWN]
    figure = new_figure(8, 1 + 0.2 * len(shown))
    left, right = figure.subplots(1, 2, sharey=True)
    for axes, values, title in [(left, rates, "share of cases where it fires"), (right, weights, "weight")]:
        axes.barh(range(len(shown)), values[shown].numpy())
        axes.set(title=title, xlim=(0, 1), ylim=(len(shown), -1))
    names = [f"{rules.rules[n].id:.24} → {rules.rules[n].conclusion:.20}" for n in shown.tolist()]
    left.set_yticks(range(len(shown)), names, parse_math=False, fontsize=8)
    return figure
