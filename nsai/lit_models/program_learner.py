"""Learning through a logic program: the answers to a query train its networks and its probabilities."""

import itertools
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import nn

from nsai.callbacks.ranks import in_input_order
from nsai.errors import UserError, require
from nsai.io.checkpoints import KEY
from nsai.io.items import Items
from nsai.lit_models.base import Learner
from nsai.lit_models.optimization import ParameterGroup
from nsai.lit_models.sampling import Sample
from nsai.logic.learning import Batch, Budgets, Knowledge, ProgramModel, ProgramSpec
from nsai.logic.learning.decisions import Calibration, Decision, Evaluation, decide
from nsai.logic.learning.items import examples_of_items, range_of_items
from nsai.logic.learning.model import Group, TrainingOutput, module_name, negative_log_likelihood
from nsai.logic.learning.predictions import ProgramPrediction, predictions
from nsai.networks.pretrained import normalizes_images
from nsai.ratios import RatioMetric

_LEAST_SCORE = -20.0  # in nats, so that one impossible result does not decide which checkpoint is best


class ProgramLearner(Learner):
    """Trains the neural predicates and the learnable probabilities of a program, by the likelihood of the results.

    Args:
        program: A file in ProbLog's syntax. By default the checkpoint's program, or else the benchmark's own.
        networks: A module for each network that the program names, from its inputs to ``[inputs, width]``. Unless the
            width is the number of values, a linear layer is put on top. By default, a ConvNet reads images and an
            MLP reads features.
        sparsity: The weight of the sum of the learnable probabilities in the loss. It drives to 0 the rules that no
            example needs.
        min_probability: Outside training, a learnable head whose probability is below this is dropped. That keeps
            large examples small where most candidate rules are learned to be false.
        calibrate: Whether validation data may rescale and shift the log-odds of a query that has no variables.
        budgets: The limits of grounding and compiling.
        lr: The networks' peak learning rate.
        probability_lr: That of the learnable probabilities, which are logits.
        weight_decay: The networks', as in AdamW.
        warmup: The share of the steps over which the learning rates rise, before their cosine decay.
    """

    monitor = "val/score"
    file_arguments = ("program",)
    spec_type = ProgramSpec
    spec: ProgramSpec
    model: ProgramModel

    def __init__(
        self,
        program: Path | None = None,
        networks: dict[str, nn.Module] | None = None,
        sparsity: float = 0.0,
        min_probability: float = 0.0,
        calibrate: bool = False,
        budgets: Budgets = Budgets(),
        lr: float = 3e-3,
        probability_lr: float = 0.1,
        weight_decay: float = 0.01,
        warmup: float = 0.05,
    ) -> None:
        networks = networks or {}
        paths = {f"model.predicates.{module_name(name)}.network": network for name, network in networks.items()}
        super().__init__(lr, weight_decay, warmup, networks=paths)
        self._networks = networks
        self.save_hyperparameters(ignore=["program", "networks"], logger=False)
        self.hparams.update(budgets=asdict(budgets))
        require(
            min(sparsity, probability_lr) >= 0 and 0 <= min_probability < 1,
            "sparsity and probability_lr must be at least 0, and min_probability from 0 to below 1.",
        )
        self.program = None if program is None else Knowledge.read(program, budgets)
        self.sparsity, self.min_probability, self.calibrate = sparsity, min_probability, calibrate
        self.budgets, self.probability_lr = budgets, probability_lr
        self.calibration = Calibration()
        self.metrics = RatioMetric(dict.fromkeys(["accuracy", "score", "exact"], "examples"))
        self._uncalibrated: list[Decision] = []

    # Building, and a user's own Dataset.

    @property
    def knowledge(self) -> tuple[Knowledge | None, Budgets]:
        """The program, which says what a user's files mean, and the budgets under which a benchmark's own is read."""
        return self.program, self.budgets

    def build(self, spec: Any) -> None:
        """Take the spec's program if none was given, and refuse to run any other than that which was trained."""
        self.program = self.program or spec.knowledge or Knowledge(spec.program, spec.file, self.budgets)
        require(
            self.program.text == spec.program,
            f"{self.program.file} is not the program that the checkpoint was trained with. To use that one, leave "
            "out --model.program. To use this one, start a new run.",
        )
        super().build(spec)

    def build_layers(self, spec: ProgramSpec) -> None:
        """Build the networks and the learnable probabilities that the training examples use."""
        assert self.program
        self.model = ProgramModel(self.program, spec, self._networks, self.min_probability)

    def describe_sample(self, sample: Sample) -> ProgramSpec:
        """Describe a Dataset. Its sample must use every network and every learnable probability that is to train."""
        if self.program is None:
            raise UserError("Name your program with --model.program, or pass it as `ProgramLearner(program)`.")
        needs_unit_range = any(map(normalizes_images, self._networks.values()))
        pixel_range = self.spec.pixel_range if self.spec else range_of_items(sample.items, needs_unit_range)
        examples = examples_of_items(sample.items, self.program, 0, pixel_range)
        return ProgramSpec.of(examples, self.program, pixel_range=pixel_range)

    def is_typed(self, batch: Any) -> bool:
        """Say whether a batch is a `Batch`."""
        return isinstance(batch, Batch)

    def batch_of(self, batch: Items, first: int) -> Batch:
        """Read a batch of items with any of ``inputs``, ``facts``, ``query``, ``result`` and ``id``."""
        self.require_built()
        return Batch.of(examples_of_items(batch, self.model.knowledge, first, self.spec.pixel_range))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Store the calibration, and how the networks' outputs are read."""
        super().on_save_checkpoint(checkpoint)
        activations = {name: predicate.activation for name, predicate in self.model.predicates.items()}
        checkpoint[KEY].update(calibration=list(self.calibration), activations=activations)

    def build_from(self, checkpoint: dict[str, Any]) -> None:
        """Build the layers, and restore what `on_save_checkpoint` stored."""
        super().build_from(checkpoint)
        self.calibration = Calibration(*checkpoint[KEY]["calibration"]) if self.calibrate else Calibration()
        for name, activation in checkpoint[KEY]["activations"].items():
            self.model.predicates[name].activation = activation

    # Training.

    def parameter_groups(self, trained: list[nn.Parameter]) -> list[ParameterGroup]:
        """Return the networks' group, and then that of the probabilities, which has no weight decay."""
        logits = [parameter for parameter in trained if parameter is self.model.logits]
        networks = super().parameter_groups([parameter for parameter in trained if parameter is not self.model.logits])
        return [*networks, {"params": logits, "lr": self.probability_lr, "weight_decay": 0.0}]

    def forward(self, batch: Batch) -> list[Group]:
        """Give the probabilities of the answers, for each group of examples that share a structure."""
        self.require_built()
        return self.model(batch)

    def training_step(self, batch: Batch) -> TrainingOutput:
        """Compute the negative log-likelihood of the results, and the penalty on the learnable probabilities."""
        groups = self(batch)
        loss = negative_log_likelihood(groups) + self.sparsity * self.model.expected_rules()
        if not loss.requires_grad:  # no example of this batch depends on anything that is learned
            loss = loss + 0 * self.trained_parameters()[0].sum()
        return TrainingOutput(loss=self.with_unused_parameters(loss), groups=[group.detached() for group in groups])

    # Evaluation.

    @property
    def _is_calibrating(self) -> bool:
        return self.calibrate and self.trainer.state.fn == "fit" and not self.trainer.sanity_checking

    def validation_step(self, batch: Batch) -> Evaluation:
        """Score a batch. During ``fit``, that waits until the whole split has given the calibration."""
        if not self._is_calibrating:
            return self.test_step(batch)
        self._uncalibrated += (decisions := self._decisions(batch))
        return Evaluation(decisions=decisions)

    def test_step(self, batch: Batch) -> Evaluation:
        """Score a batch."""
        self._count(decisions := self._decisions(batch))
        return Evaluation(decisions=decisions)

    def predict_step(self, batch: Batch) -> list[ProgramPrediction]:
        """Return one record for each example."""
        records: dict[int, ProgramPrediction] = {}
        for group in self(batch) if batch else ():  # a rank may have nothing to predict
            decisions = list(map(self.calibration.applied, decide(batch, group, self.spec.always_answered)))
            records.update(zip(group.rows, predictions(group, decisions, self.explains), strict=True))
        return [records[row] for row in sorted(records)]

    def _decisions(self, batch: Batch) -> list[Decision]:
        """Decide the examples that have a result, with no calibration."""
        groups = self(batch) if batch else ()
        decisions = (decision for group in groups for decision in decide(batch, group, self.spec.always_answered))
        return [decision for decision in decisions if decision.example.result is not None]

    def _count(self, uncalibrated: list[Decision]) -> None:
        decisions = list(map(self.calibration.applied, uncalibrated))
        totals = {
            "accuracy": sum(decision.is_right for decision in decisions),
            "score": sum(max(decision.log_likelihood, _LEAST_SCORE) for decision in decisions),
            "exact": sum(decision.is_exact for decision in decisions),
        }
        self.metrics.update({name: (total, len(decisions)) for name, total in totals.items()})

    def on_validation_epoch_end(self) -> None:
        """Calibrate, if that is due, and log the validation scores."""
        if self._is_calibrating:
            decisions, self._uncalibrated = self._uncalibrated, []
            cases = [(one.log_odds, one.example.result is not False) for one in decisions if one.log_odds is not None]
            self.calibration = Calibration.fitted(sorted(itertools.chain(*in_input_order(self.trainer, [cases]))))
            self._count(decisions)
        self.report("val", self.metrics)

    def on_test_epoch_end(self) -> None:
        """Log the test scores, but for ``score``, which is in nats and only picks checkpoints."""
        self.report("test", self.metrics, leave_out={"score"})

    def concerns(self, scores: Mapping[str, float]) -> list[str]:
        """Report a split in which nothing could be scored."""
        return [] if scores else ["Nothing was scored, since no example has a `result`."]
