"""The rule learner's three stages."""

import json
import logging
from pathlib import Path
from typing import Any, cast

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from nsai.callbacks.protocols import RuleFollower, case_source
from nsai.errors import require
from nsai.io.atomic import replacing
from nsai.networks.modes import evaluating
from nsai.rules.engine import RuleEngine
from nsai.rules.learning.audit import rule_counts, rule_report

log = logging.getLogger(__name__)

_RULES_PRINTED = 12


class TrainingStages(Callback):
    """Pretrain perception; freeze it and report how the rules do as written; then fine-tune both together.

    The stage follows from the epoch alone, so it is the same on every rank and after a resume. The report
    goes to ``rule_report.json`` in the run folder.

    Args:
        pretrain_epochs: How many of the epochs train perception alone. None do if it has no labels.
        finetune_rate: After those, the share of its learning rate that the network keeps.
    """

    def __init__(self, pretrain_epochs: int = 5, finetune_rate: float = 0.3) -> None:
        require(min(pretrain_epochs, finetune_rate) >= 0, "pretrain_epochs and finetune_rate must be at least 0.")
        self.pretrain_epochs, self.finetune_rate = pretrain_epochs, finetune_rate

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        learner = cast(RuleFollower, pl_module)
        first_joint = self.pretrain_epochs * learner.can_pretrain
        if trainer.max_epochs and trainer.max_epochs > 0:  # however short the run, its rules are trained
            first_joint = min(first_joint, trainer.max_epochs - 1)
        learner.stage = "pretrain" if trainer.current_epoch < first_joint else "joint"
        learner.pretrained = 0 < first_joint <= trainer.current_epoch
        learner.network_rate = self.finetune_rate if learner.pretrained else 1.0
        for stopping in trainer.early_stopping_callbacks if trainer.current_epoch <= first_joint else ():
            # Its patience counts from the last stage, or the rules might never be trained.
            stopping.wait_count = 0
            stopping.best_score = torch.tensor(torch.inf if stopping.mode == "min" else -torch.inf)
        if trainer.current_epoch == first_joint:
            self._audit(trainer, pl_module)

    def _audit(self, trainer: Trainer, pl_module: LightningModule) -> None:
        model, device = cast(RuleFollower, pl_module).model, pl_module.device
        rules = model.engine.rules
        as_written = RuleEngine(rules, model.engine.semantics).to(device)
        counts = torch.zeros(5, len(rules.rules), dtype=torch.long, device=device)
        with evaluating(model), trainer.precision_plugin.forward_context():
            for cases in case_source(trainer).in_order("train"):
                cases = cases.to(device)
                inference = model.infer(cases, model.read(cases, model.features(cases)), as_written)
                counts += rule_counts(rules, inference, cases.labels)
        report = rule_report(rules, trainer.strategy.reduce(counts, reduce_op="sum"))
        if trainer.is_global_zero and not trainer.fast_dev_run:  # type: ignore[attr-defined]
            path = Path(trainer.default_root_dir, "rule_report.json")
            with replacing(path) as file:
                file.write(json.dumps(report, indent=1, ensure_ascii=False).encode())
            log.info(f"The rules as written, on the training cases (all of them in {path}):\n{_table(report)}")


def _table(report: list[dict[str, Any]]) -> str:
    """The rules that fire most."""
    shown = sorted(report, key=lambda row: -row["coverage"])[:_RULES_PRINTED]
    lines = [f"  {'rule':<24}{'coverage':>10}{'precision':>11}{'conflicts':>11}  labelled firings"]
    for row in shown:
        shares = ["-" if row[key] is None else f"{row[key]:.1%}" for key in ("coverage", "precision", "conflicts")]
        lines.append(f"  {row['rule']:<24.24}{shares[0]:>10}{shares[1]:>11}{shares[2]:>11}  {row['labelled_firings']}")
    return "\n".join(lines)
