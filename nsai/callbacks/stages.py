"""The rule learner's three stages."""

import json
import logging
from collections.abc import Iterable
from typing import NamedTuple, cast

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from nsai.callbacks.protocols import CaseSource, RuleFollower
from nsai.callbacks.trainer_state import training_source
from nsai.errors import require
from nsai.io.atomic import replacing
from nsai.io.paths import as_path
from nsai.networks.modes import evaluating
from nsai.rules.cases import Cases
from nsai.rules.engine import RuleEngine
from nsai.rules.learning.audit import report_table, rule_counts, rule_report

log = logging.getLogger(__name__)


class Stage(NamedTuple):
    """What one epoch of the rule learner trains."""

    pretraining: bool  # whether the network trains alone, without the rules
    pretrained: bool  # whether it has finished doing so
    network_rate: float  # the share of its learning rate that the network has


JOINT = Stage(pretraining=False, pretrained=False, network_rate=1.0)
"""The stage of a run with no pretraining."""


class TrainingStages(Callback):
    """Pretrains perception, reports how the rules then do as written, and fine-tunes both together.

    The stage follows from the epoch alone, so it is the same on every rank and after a resume. The learner asks for it
    through `stage_of`. The report goes to ``rule_report.json`` in the run folder.

    Args:
        pretrain_epochs: How many of the epochs train perception alone. None do if it has no labels.
        finetune_rate: After those, the share of its learning rate that the network keeps.
    """

    def __init__(self, pretrain_epochs: int = 5, finetune_rate: float = 0.3) -> None:
        require(min(pretrain_epochs, finetune_rate) >= 0, "pretrain_epochs and finetune_rate must be at least 0.")
        self.pretrain_epochs, self.finetune_rate = pretrain_epochs, finetune_rate
        self._first_joint_epoch = 0

    def stage_of(self, epoch: int) -> Stage:
        """Return the stage of an epoch of the present run."""
        if epoch < self._first_joint_epoch:
            return Stage(pretraining=True, pretrained=False, network_rate=1.0)
        if self._first_joint_epoch == 0:
            return JOINT
        return Stage(pretraining=False, pretrained=True, network_rate=self.finetune_rate)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Settle when the rules start to train, and keep early stopping from ending the run before they have."""
        first_joint = self.pretrain_epochs if cast(RuleFollower, pl_module).can_pretrain else 0
        if trainer.max_epochs and trainer.max_epochs > 0:  # however short the run, its rules are trained
            first_joint = min(first_joint, trainer.max_epochs - 1)
        self._first_joint_epoch = first_joint
        if first_joint and trainer.early_stopping_callbacks:
            patience = max(stopping.patience for stopping in trainer.early_stopping_callbacks)
            trainer.fit_loop.min_epochs = max(trainer.min_epochs or 0, first_joint + patience + 1)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Report on the rules, just before they start to train."""
        if self._first_joint_epoch:
            # An epoch that starts has outlived any request to stop. Lightning would hold it until min_epochs.
            trainer.should_stop = False
        if trainer.current_epoch == self._first_joint_epoch and not self._starts_unable_to_perceive(pl_module):
            self._audit(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Report only now if perception had no pretraining, since the rules would have been judged on its guesses."""
        if self._starts_unable_to_perceive(pl_module):
            self._audit(trainer, pl_module)

    def _starts_unable_to_perceive(self, pl_module: LightningModule) -> bool:
        return self._first_joint_epoch == 0 and bool(cast(RuleFollower, pl_module).spec.perceived)

    def _audit(self, trainer: Trainer, pl_module: LightningModule) -> None:
        learner, device = cast(RuleFollower, pl_module), pl_module.device
        model = learner.model
        rules = model.engine.rules
        as_written = RuleEngine(rules, model.engine.semantics, perceived=model.perceived.ids).to(device)
        counts = torch.zeros(5, len(rules.rules), dtype=torch.long, device=device)
        with evaluating(model), trainer.precision_plugin.forward_context():
            for cases in _training_cases(trainer, learner):
                cases = cases.to(device)
                inference = model.infer(cases, model.read(cases, model.features(cases)), as_written)
                counts += rule_counts(rules, inference, cases.labels)
        report = rule_report(rules, trainer.strategy.reduce(counts, reduce_op="sum"))
        if trainer.is_global_zero and not trainer.fast_dev_run:  # type: ignore[attr-defined]
            path = as_path(trainer.default_root_dir) / "rule_report.json"
            with replacing(path) as file:
                file.write(json.dumps(report, indent=1, ensure_ascii=False).encode())
            log.info(f"The rules as written, on the training cases (all of them in {path}):\n{report_table(report)}")


def _training_cases(trainer: Trainer, learner: RuleFollower) -> Iterable[Cases]:
    """Return this rank's part of the training cases. Of a user's own loader, the spec's sample stands for them."""
    if isinstance(source := training_source(trainer), CaseSource):
        return source.in_order("train")
    return [learner.spec.sample] if learner.spec.sample and trainer.is_global_zero else []
