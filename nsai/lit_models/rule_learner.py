"""The rule engine's learner: expert rules over learned perception."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nsai.callbacks import TrainingStages
from nsai.callbacks.stages import JOINT, Stage
from nsai.callbacks.trainer_state import callback_of
from nsai.errors import UserError, require
from nsai.io.checkpoints import KEY
from nsai.io.garbage import paused_garbage_collector
from nsai.io.items import Items
from nsai.lit_models.base import Learner
from nsai.lit_models.optimization import ParameterGroup
from nsai.lit_models.sampling import Sample
from nsai.networks import PretrainedTextEncoder
from nsai.prediction import Prediction
from nsai.rules import RuleBase, load_rules
from nsai.rules.cases import Cases, TrainingOutput, Verdict
from nsai.rules.explain.evidence import Explainer
from nsai.rules.explain.prediction import Explanation, predictions
from nsai.rules.learning.building import build_model
from nsai.rules.learning.calibration import Calibration, calibrated_offsets
from nsai.rules.learning.editing import carried_over
from nsai.rules.learning.losses import Penalties, Progress, joint_loss, pretraining_loss
from nsai.rules.learning.metrics import DecisionMetrics, Outcome
from nsai.rules.learning.model import RuleModel
from nsai.rules.learning.saved import LOGITS, learned_rules, written_rules
from nsai.rules.learning.scaling import with_scaled_inputs, with_scaling
from nsai.rules.settings import Learning, Semantics
from nsai.rules.spec import CANNOT_RESUME, RuleSpec
from nsai.rules.tables.binding import Binding
from nsai.rules.tables.items import cases_of_items, describe_items

_ENCODER = "model.perception.encoder"
_MOST_UNDETERMINED = 0.05  # the share of cases past which the user is told
_UNSTATED = Semantics()  # known by its identity, so that a checkpoint's own semantics can take its place


class RuleLearner(Learner):
    """Learns to perceive facts, and how far to trust each rule and premise, from few labels.

    Args:
        rules: A rule file, or its content. By default the checkpoint's, or else the benchmark's own.
        encoder: From the data's features, texts or images to ``[cases, width]``. By default none: a linear
            model on the features.
        residual: Whether the network may also shift the conclusions directly, to make up for missing rules.
        dropout: The share of the encoder's features to drop in training.
        semantics: How confidences combine. By default as in the checkpoint, or else exactly.
        learning: What training may change in the rules.
        penalties: The terms of the loss beside the labels.
        calibrate: Whether validation data may move the decision thresholds.
        lr: The network's peak learning rate.
        rule_lr: That of the rules' weights and strengths, which are logits.
        weight_decay: The network's, as in AdamW.
        warmup: The share of the steps over which the learning rates rise, before their cosine decay.

    Attributes:
        stage: What the present epoch trains. It is always joint training unless the run has `TrainingStages`.
    """

    monitor = "val/score"
    headlines = {"val/accuracy": "of cases", "val/perception_accuracy": "of perceived facts"}

    file_arguments = ("rules",)
    spec_type = RuleSpec
    spec: RuleSpec
    model: RuleModel
    metrics: DecisionMetrics

    def __init__(
        self,
        rules: Path | dict[str, Any] | None = None,
        encoder: nn.Module | None = None,
        residual: bool = False,
        dropout: float = 0.0,
        semantics: Semantics = _UNSTATED,
        learning: Learning = Learning(),
        penalties: Penalties = Penalties(),
        calibrate: bool = True,
        lr: float = 3e-3,
        rule_lr: float = 0.3,
        weight_decay: float = 0.01,
        warmup: float = 0.05,
    ) -> None:
        super().__init__(lr, weight_decay, warmup, networks={_ENCODER: encoder})
        self.save_hyperparameters(ignore=["rules", "encoder"], logger=False)
        self.hparams.update(semantics=asdict(semantics), learning=asdict(learning), penalties=asdict(penalties))
        require(0 <= dropout < 1 and rule_lr >= 0, "dropout must be from 0 to below 1, and rule_lr at least 0.")
        self.rules = None if rules is None else load_rules(rules)
        self.semantics, self.learning, self.penalties, self.calibrate = semantics, learning, penalties, calibrate
        self.residual, self.dropout, self.rule_lr = residual, dropout, rule_lr
        self._takes_saved_semantics = semantics is _UNSTATED
        self.stage: Stage = JOINT
        self.calibration = Calibration()
        self._unscored: list[Outcome] = []
        self._calibrated_offsets: Tensor | None = None
        self._explainer: Explainer | None = None

    # Building, and a user's own Dataset.

    @property
    def knowledge(self) -> RuleBase | None:
        """The rules, which say what the columns of a user's table are."""
        return self.rules

    @property
    def binding(self) -> Binding:
        """Where each fact's value comes from."""
        self.require_built()
        return self.model.binding

    @property
    def backbone(self) -> nn.Module | None:
        """The encoder, by the name under which Lightning's ``BackboneFinetuning`` looks for it."""
        return self.given_networks.get(_ENCODER)

    def build_layers(self, spec: RuleSpec) -> None:
        """Build the rule engine, and the network if the data leaves one anything to do."""
        self._build_model(spec, self.residual)

    def _build_model(self, spec: RuleSpec, residual: bool, width: int | None = None, fixed_rules: bool = False) -> None:
        settings = residual, self.dropout, self.semantics, self.learning
        self.model = build_model(spec, self.backbone, *settings, width=width, fixed_rules=fixed_rules)
        self.metrics = DecisionMetrics(list(spec.conclusions))

    def describe_sample(self, sample: Sample) -> RuleSpec:
        """Describe a Dataset whose items are rows of a table."""
        if (rules := self.spec.rules if self.spec else self.rules) is None:
            raise UserError("Name your rule file with --model.rules, or pass it as `RuleLearner(rules)`.")
        return with_scaling(describe_items(sample.items, sample.total, rules, self.spec), self.spec, self.backbone)

    def is_typed(self, batch: Any) -> bool:
        """Say whether a batch is `Cases`."""
        return isinstance(batch, Cases)

    def batch_of(self, batch: Items, first: int) -> Cases:
        """Read a batch of items, each with its cells by column and any ``inputs`` for the network."""
        return with_scaled_inputs(cases_of_items(batch, self.binding, self.spec.columns, first), self.spec)

    # Training.

    def parameter_groups(self, trained: list[nn.Parameter]) -> list[ParameterGroup]:
        """Return the network's group, and then that of the rules and the decision, which has no weight decay."""
        network = set(self.model.perception.parameters() if self.model.perception else ())
        others = [parameter for parameter in trained if parameter not in network]
        network_groups = super().parameter_groups([parameter for parameter in trained if parameter in network])
        return [*network_groups, {"params": others, "lr": self.rule_lr, "weight_decay": 0.0}]

    def lr_factors(self, step: int) -> Sequence[float]:
        """Return the factors of the network, which a stage may slow down, and of the rules."""
        [factor] = super().lr_factors(step)
        return [factor * self.stage.network_rate, factor]

    @property
    def can_pretrain(self) -> bool:
        """Whether the network has any labels to learn from by itself."""
        return self.model.layout.residual or self.spec.perceived_labelled

    def on_train_start(self) -> None:
        """Have a frozen text encoder embed all training texts together, so that a resumed run has the same values."""
        super().on_train_start()
        if isinstance(encoder := self.backbone, PretrainedTextEncoder) and encoder.frozen and encoder.is_loaded:
            with self.trainer.precision_plugin.forward_context():
                encoder.memo.keep(self.spec.texts)

    def on_train_epoch_start(self) -> None:
        """Enter the epoch's stage."""
        self._enter_stage_of(self.current_epoch)
        super().on_train_epoch_start()

    def on_train_epoch_end(self) -> None:
        """Set the next stage's rates already, since callbacks look at them before this module starts an epoch."""
        self._enter_stage_of(self.current_epoch + 1)
        self.update_rates()

    def _enter_stage_of(self, epoch: int) -> None:
        stages = callback_of(self.trainer, TrainingStages)
        self.stage = stages.stage_of(epoch) if stages else JOINT

    def forward(self, cases: Cases | Tensor, inputs: Tensor | list[str] | None = None) -> Verdict:
        """Decide on `Cases`, or on the ``[cases, facts]`` confidences of observed facts and the network's inputs."""
        self.require_built()
        if isinstance(cases, Cases):
            return self.model(cases)
        require(
            cases.shape[1:] == (len(self.spec.rules.facts),)
            and (torch.compiler.is_compiling() or not ((cases < 0) | (cases > 1)).any()),
            "Give one confidence from 0 to 1 for each fact of the rules, in their order, and not the raw cells.",
        )
        return self.model(with_scaled_inputs(Cases.of(cases, inputs), self.spec))

    def training_step(self, cases: Cases) -> TrainingOutput:
        """Compute the network's own loss in pretraining, and after that the loss through the rules."""
        if self.stage.pretraining:
            output = pretraining_loss(self.model, cases)
        else:
            progress = Progress(self.spec.labelled_cases, self.progress, self.stage.pretrained)
            output = joint_loss(self.model, cases, self.penalties, progress)
        output["loss"] = self.with_unused_parameters(output["loss"])
        return output

    # Evaluation.

    def on_validation_start(self) -> None:
        """Forget the batches of a validation that was interrupted."""
        super().on_validation_start()
        self._unscored = []
        self.calibration.reset()

    def validation_step(self, cases: Cases) -> Verdict | None:
        """Score a batch or, if the thresholds are about to be calibrated, keep it to be scored after that."""
        if not self._calibrating:
            return self.test_step(cases)
        if not cases:  # a rank with no items left, which must still take part when the collections are joined
            nothing = self.model.decision.offsets[None][:0]
            self.calibration.update(nothing, nothing)
            return None
        verdict = self(cases)
        self._unscored.append(outcome := Outcome.of(self.model, cases, verdict))
        self.calibration.update(verdict["scores"], outcome.labels)
        return verdict

    def test_step(self, cases: Cases) -> Verdict | None:
        """Score a batch."""
        if not cases:  # a rank with no items left
            return None
        verdict = self(cases)
        self.metrics.update(self.model.decision, Outcome.of(self.model, cases, verdict))
        return verdict

    def on_validation_epoch_end(self) -> None:
        """Move the thresholds, and only then score, so that the scores are those of the model that is saved."""
        decision = self.model.decision
        if self.calibration.update_called:
            self._calibrated_offsets = calibrated_offsets(decision, *self.calibration.compute())
            decision.offsets.copy_(self._calibrated_offsets)
            self.calibration.reset()
        for outcome in self._unscored:
            self.metrics.update(decision, outcome)
        self._unscored = []
        self.report("val", self.metrics)

    def on_train_end(self) -> None:
        """Restore the thresholds, which a callback that averages the weights has just blended with earlier ones."""
        if self._calibrated_offsets is not None:
            self.model.decision.offsets.copy_(self._calibrated_offsets)
            self._calibrated_offsets = None

    @property
    def _calibrating(self) -> bool:
        has_thresholds = self.calibrate and bool(self.model.decision.ids)
        return has_thresholds and self.trainer.state.fn == "fit" and not self.trainer.sanity_checking

    def on_test_epoch_end(self) -> None:
        """Log the scores."""
        self.report("test", self.metrics)

    def concerns(self, scores: Mapping[str, float]) -> list[str]:
        """Report a large share of cases that empty cells leave undetermined."""
        if (share := scores["undetermined"]) <= _MOST_UNDETERMINED:
            return []
        return [f"{share:.0%} of the cases are undetermined, and count as wrong: see their empty cells."]

    def on_predict_start(self) -> None:
        """Prepare to explain with the weights as they now are."""
        super().on_predict_start()
        engine = self.model.engine
        if self.explains:
            self._explainer = Explainer(self.binding, engine.weights.exported(), engine.is_constrained)

    def on_predict_end(self) -> None:
        """Drop the explainer, whose weights would go stale."""
        self._explainer = None

    def predict_step(self, cases: Cases) -> list[Prediction[Explanation | None]]:
        """Return one record for each case."""
        with paused_garbage_collector():
            return list(predictions(self.model, self._explainer, cases)) if cases else []

    # Checkpoints.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Store the rules, and the settings that decide the shapes of the weights."""
        super().on_save_checkpoint(checkpoint)
        model = self.model
        checkpoint[KEY].update(
            rules=model.engine.rules.as_json,  # one string loads many times faster than its dicts
            learning=model.engine.learning and asdict(model.engine.learning),
            semantics=asdict(model.engine.semantics),
            residual=model.layout.residual,
            width=model.perception.width if model.perception else 0,
        )
        # A callback that averages the weights would also have blended the thresholds with earlier ones.
        checkpoint["state_dict"]["model.decision.offsets"] = model.decision.offsets

    def build_from(self, checkpoint: dict[str, Any]) -> None:
        """Build the checkpoint's model. With edited rules, those that are unchanged keep what they learned."""
        saved = checkpoint[KEY]
        if self._takes_saved_semantics and (semantics := Semantics(**saved["semantics"])) != self.semantics:
            self.semantics = semantics
            self.hparams.update(semantics=asdict(semantics))
            if self._resuming:  # the model is built by now
                self.build_layers(self.spec)
        rules = self.rules or (self.spec.rules if self._resuming else written_rules(checkpoint))
        unchanged = rules.as_json == saved["rules"] and asdict(self.learning) == saved["learning"]
        if self._resuming:
            require(unchanged and self.model.layout.residual == saved["residual"] == self.residual, CANNOT_RESUME)
            self.build(RuleSpec(rules=self.spec.rules, **saved["spec"]))
            return
        if not unchanged:
            written = written_rules(checkpoint) if self.rules else rules
            rules = carried_over(rules, written, learned_rules(checkpoint, written))
            checkpoint["state_dict"][LOGITS] = checkpoint["state_dict"][LOGITS].new_empty(0)
        self.spec = RuleSpec(rules=rules, **saved["spec"])
        self._build_model(self.spec, saved["residual"], saved["width"], fixed_rules=not unchanged)

    @property
    def _resuming(self) -> bool:
        return self._stage == "fit"
