"""The rule engine's learner: expert rules over learned perception."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn

from nsai.datamodules import RuleData
from nsai.errors import UserError, require
from nsai.io.checkpoints import KEY
from nsai.io.garbage import paused_garbage_collector
from nsai.lit_models.base import Learner
from nsai.networks import PretrainedTextEncoder
from nsai.prediction import Prediction
from nsai.rules import RuleBase, load_rules
from nsai.rules.cases import Cases, TrainingOutput, Verdict
from nsai.rules.engine import RuleEngine
from nsai.rules.explain.evidence import Explainer
from nsai.rules.explain.prediction import Explanation, predictions
from nsai.rules.learning.calibration import Calibration, calibrated_offsets
from nsai.rules.learning.editing import carried_over
from nsai.rules.learning.losses import Penalties, Progress, joint_loss, pretraining_loss
from nsai.rules.learning.metrics import DecisionMetrics
from nsai.rules.learning.model import Layout, RuleModel, conclusions_of
from nsai.rules.learning.perception import Perception, width_of
from nsai.rules.learning.saved import LOGITS, learned_rules, written_rules
from nsai.rules.settings import Learning, Semantics
from nsai.rules.tables.binding import Binding


class RuleLearner(Learner):
    """Learns to perceive facts, and how far to trust each rule and premise, from few labels.

    Args:
        rules: A rule file, or its content. By default the checkpoint's, or else the benchmark's own.
        encoder: From the data's features, texts or images to ``[cases, width]``. By default none: a linear
            model on the features.
        residual: Whether the network may also shift the conclusions directly, to make up for missing rules.
        dropout: The share of the encoder's features to drop in training.
        semantics: How confidences combine.
        learning: What training may change in the rules.
        penalties: The terms of the loss beside the labels.
        calibrate: Whether validation data may move the decision thresholds.
        lr: The network's peak learning rate.
        rule_lr: That of the rules' weights and strengths, which are logits.
        weight_decay: The network's, as in AdamW.
        warmup: The share of the steps over which the learning rates rise, before their cosine decay.
    """

    monitor = "val/score"
    headlines = {"val/accuracy": "of cases", "val/perception_accuracy": "of perceived facts"}

    file_arguments = ("rules",)
    model: RuleModel
    metrics: DecisionMetrics

    def __init__(
        self,
        rules: Path | dict[str, Any] | None = None,
        encoder: nn.Module | None = None,
        residual: bool = False,
        dropout: float = 0.0,
        semantics: Semantics = Semantics(),
        learning: Learning = Learning(),
        penalties: Penalties = Penalties(),
        calibrate: bool = True,
        lr: float = 3e-3,
        rule_lr: float = 0.3,
        weight_decay: float = 0.01,
        warmup: float = 0.05,
    ) -> None:
        super().__init__(lr, weight_decay, warmup)
        self.save_hyperparameters(ignore=["rules", "encoder"], logger=False)
        self.hparams.update(semantics=asdict(semantics), learning=asdict(learning), penalties=asdict(penalties))
        require(0 <= dropout < 1 and rule_lr >= 0, "dropout must be from 0 to below 1, and rule_lr at least 0.")
        self.rules = None if rules is None else load_rules(rules)
        self.semantics, self.learning, self.penalties, self.calibrate = semantics, learning, penalties, calibrate
        self.residual, self.dropout, self.rule_lr = residual, dropout, rule_lr
        self.stage: Literal["pretrain", "joint"] = "joint"  # TrainingStages sets these three
        self.pretrained = False
        self.network_rate = 1.0
        self.can_pretrain = False
        self.calibration = Calibration()
        self._encoder = [encoder or nn.Identity()]  # in a list until it is part of the model, to register it once
        self._labelled, self._fitting = 0, False

    @property
    def binding(self) -> Binding:
        if not hasattr(self, "model"):
            raise UserError("This model has no trained weights. Fit it, or give a checkpoint.")
        return self.model.binding

    def setup(self, stage: str) -> None:
        self._fitting = stage == "fit"
        if not self._fitting:
            return
        data = self.data_of(RuleData)
        rules = self.rules = self.rules or data.default_rules()
        binding = self.binding if hasattr(self, "model") else data.bind(rules)
        cases = data.cases("train", binding)
        self._labelled = int(cases.labelled.sum())
        require(
            self._labelled > 0,
            "No training case has a label. A label column is named after a derived or perceived fact, or after an "
            "exclusive group. To apply rules with no training, use `nsai rules run`.",
        )
        if not hasattr(self, "model"):
            layout = Layout(binding.perceived, conclusions_of(rules, cases.labels), self.residual)
            require(
                not layout.outputs or cases.inputs is not None,
                "A residual needs inputs for the network: set --data.features, --data.text or --data.image.",
            )
            require(
                bool(layout.outputs) or cases.inputs is None,
                "The network has inputs and nothing to do: every fact has a column or a rule, and there is no "
                "residual. Give a fact `source: perception` if its column holds labels, or set --model.residual true.",
            )
            sample = cases.select(torch.arange(min(len(cases.ids), 2))).inputs
            self._build(
                rules, layout, width_of(self._encoder[0], sample) if layout.outputs and sample is not None else 0
            )
        self.can_pretrain = self.residual or not self.model.perceived.of(cases.labels).isnan().all()

    def teardown(self, stage: str) -> None:
        super().teardown(stage)
        self._fitting = False

    def make_optimizer(self, trained: Sequence[Tensor]) -> torch.optim.Optimizer:
        network = set(self.model.perception.parameters() if self.model.perception else ())
        groups: list[dict[str, Any]] = [
            {"params": [p for p in trained if p in network]},
            {"params": [p for p in trained if p not in network], "lr": self.rule_lr, "weight_decay": 0.0},
        ]
        return self.adamw(groups)

    def on_train_start(self) -> None:
        super().on_train_start()
        if isinstance(encoder := self._encoder[0], PretrainedTextEncoder) and encoder.frozen and encoder.is_loaded:
            with self.trainer.precision_plugin.forward_context():
                encoder.memo.keep(cast(list[str], self.data_of(RuleData).cases("train").inputs))

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        optimizer.param_groups[0]["lr"] = self.lr * self.lr_factor(self.global_step) * self.network_rate

    def forward(self, cases: Cases) -> Verdict:
        return self.model(cases)

    def training_step(self, cases: Cases) -> TrainingOutput:
        if self.stage == "pretrain":
            output = pretraining_loss(self.model, cases)
        else:
            progress = Progress(self._labelled, self.progress, self.pretrained)
            output = joint_loss(self.model, cases, self.penalties, progress)
        output["loss"] = self.touching_all(output["loss"])
        self.log_sparsely(output["loss"])
        return output

    def validation_step(self, cases: Cases) -> Verdict:
        verdict = self.test_step(cases)
        if self.calibrate and self._fitting:
            self.calibration.update(verdict["scores"], self.model.decision.of(cases.labels))
        return verdict

    def test_step(self, cases: Cases) -> Verdict:
        verdict = self(cases)
        self.metrics.update(self.model, cases, verdict)
        return verdict

    def on_validation_epoch_end(self) -> None:
        self.report("val", self.metrics)
        if self.calibration.update_called:
            self.model.decision.offsets.copy_(calibrated_offsets(self.model.decision, *self.calibration.compute()))
            self.calibration.reset()

    def on_test_epoch_end(self) -> None:
        self.report("test", self.metrics)

    def concerns(self, scores: Mapping[str, float]) -> list[str]:
        share = scores["undetermined"]
        return [f"{share:.0%} of the cases are undetermined, and count as wrong: see their empty cells."] * (
            share > 0.05
        )

    def on_predict_start(self) -> None:
        self._explainer = Explainer(self.binding, self.model.engine.weights.exported()) if self.explains else None

    def predict_step(self, cases: Cases) -> list[Prediction[Explanation | None]]:
        with paused_garbage_collector():
            return list(predictions(self.model, self._explainer, cases)) if cases else []

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        saved, model = checkpoint[KEY], self.model
        saved.update(
            rules=model.engine.rules.as_json,  # one string loads many times faster than its dicts
            learning=model.engine.learning and asdict(model.engine.learning),
            layout=model.layout._asdict(),
            width=model.perception.width if model.perception else 0,
        )

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        saved = checkpoint[KEY]
        rules, layout = self.rules or written_rules(checkpoint), Layout(**saved["layout"])
        unchanged = rules.as_json == saved["rules"] and asdict(self.learning) == saved["learning"]
        if self._fitting:
            require(
                unchanged and layout == self.model.layout,
                "A run cannot be resumed with other rules, labels or `learning`. To carry the learned weights over, "
                "edit the file from `nsai rules export`, and start a new run.",
            )
        elif unchanged:
            self._build(rules, layout, saved["width"])
        else:
            written = written_rules(checkpoint) if self.rules else rules
            kept = carried_over(rules, written, learned_rules(checkpoint, written))
            self._build(kept, layout, saved["width"], fixed=True)
            checkpoint["state_dict"][LOGITS] = torch.empty(0)

    def _build(self, rules: RuleBase, layout: Layout, width: int, fixed: bool = False) -> None:
        perception = Perception(self._encoder[0], width, layout.outputs, self.dropout) if layout.outputs else None
        engine = RuleEngine(rules, self.semantics, None if fixed else self.learning)
        self.model, self.metrics = (
            RuleModel(engine, layout, perception, self.learning.leak),
            DecisionMetrics(layout.conclusions),
        )
