"""Abductive learning: a network reads symbols, and the knowledge's best explanations train it."""

import functools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from nsai.abduction import Batch, Evaluation, Examples, KnowledgeBase, Reasoner, SearchLimits, TrainingOutput
from nsai.abduction.evaluation import evaluate
from nsai.abduction.examples import ABSENT
from nsai.abduction.explanation import Explanation, predictions
from nsai.abduction.knowledge import Symbol
from nsai.abduction.losses import consistency_loss, label_loss
from nsai.abduction.metrics import ReadingMetrics
from nsai.abduction.reader import SymbolReader
from nsai.abduction.teacher import PseudoLabels, Teacher, mean_reading
from nsai.datamodules import AbductionData
from nsai.errors import UserError, require
from nsai.io.checkpoints import KEY
from nsai.lit_models.base import Learner
from nsai.lit_models.muon import MuonAdamW
from nsai.networks.modes import evaluating
from nsai.prediction import Prediction

log = logging.getLogger(__name__)

_FREQUENCY_STEP = 0.05


class AbductiveLearner(Learner):
    """Learns to read symbols from knowledge about whole examples, and from any labels.

    Args:
        knowledge: What a reading of an example must satisfy.
        network: Maps a batch of inputs to ``[inputs, width]``. Unless the width is the number of symbols,
            a linear layer is put on top.
        teacher: How the knowledge becomes targets.
        consistency_weight: The weight of the loss on those targets, beside 1 for labelled slots.
        label_smoothing: The share of each of those targets that is spread evenly over the symbols.
        separate_slots: Slots, counted from 1, that each get their own copy of the network.
        standardize: Whether to give inputs zero mean and unit variance. If not, images are in [0, 1].
        search: What happens to a function with too many readings to enumerate.
        lr: AdamW's peak learning rate.
        muon_lr: If set, the network's weight matrices train by Muon at this peak rate. About 0.03 suits a
            small network that starts from scratch, and would wreck a pretrained one.
        weight_decay: Decoupled, as in AdamW.
        warmup: The share of the steps over which the learning rate rises, before its cosine decay.
    """

    monitor = "val/score"
    headlines = {"val/accuracy": "of results", "val/symbol_accuracy": "of symbols"}

    reader: SymbolReader
    frequencies: Tensor  # [symbols], a running mean of the network's readings

    def __init__(
        self,
        knowledge: KnowledgeBase,
        network: nn.Module,
        teacher: Teacher = Teacher(),
        consistency_weight: float = 1.0,
        label_smoothing: float = 0.0,
        separate_slots: Sequence[int] = (),
        standardize: bool = True,
        search: SearchLimits = SearchLimits(),
        lr: float = 3e-3,
        muon_lr: float | None = None,
        weight_decay: float = 0.01,
        warmup: float = 0.1,
    ) -> None:
        super().__init__(lr, weight_decay, warmup)
        self.save_hyperparameters(ignore=["knowledge", "network"], logger=False)
        self.hparams.update(teacher=asdict(teacher), search=asdict(search), separate_slots=list(separate_slots))
        require(0 <= label_smoothing < 1, f"label_smoothing must be from 0 to below 1, not {label_smoothing}.")
        require(consistency_weight >= 0, f"consistency_weight must be at least 0, not {consistency_weight}.")
        self.teacher, self.consistency_weight, self.label_smoothing = teacher, consistency_weight, label_smoothing
        self.muon_lr = muon_lr
        self.reasoner = Reasoner(knowledge, search)
        self.fixed_targets: Tensor | None = None  # [examples, slots, symbols], while a callback supplies them
        self.checks_only = False  # whether the knowledge only says what is valid
        self._usual_result: bool | None = None  # what such knowledge must give
        self._has_labels = False
        self._search, self._standardize = search, standardize
        symbols = len(self.reasoner.symbols)
        slots = [slot - 1 for slot in separate_slots]
        self._make_reader = functools.partial(SymbolReader, network, symbols=symbols, separate_slots=slots)
        self.register_buffer("frequencies", torch.full((symbols,), 1 / symbols))
        self.metrics = ReadingMetrics(symbols)

    def setup(self, stage: str) -> None:
        self.reasoner = Reasoner(self.reasoner.knowledge, self._search)  # the knowledge may have been changed
        if stage == "fit":
            self._adapt_to(self.data_of(AbductionData).examples("train"))

    def make_optimizer(self, trained: Sequence[Tensor]) -> torch.optim.Optimizer:
        hidden = {id(matrix) for matrix in self.reader.hidden_matrices()}
        matrices, others = ([p for p in trained if (id(p) in hidden) == wanted] for wanted in (True, False))
        if self.muon_lr and matrices:
            return MuonAdamW(matrices, others, self.muon_lr, self.lr, self.weight_decay)
        return super().make_optimizer(trained)

    def forward(self, batch: Batch) -> Tensor:
        """``[batch, slots, symbols]`` log-probabilities."""
        return self._trained_reader(batch.inputs).read(batch)[0]

    def classify(self, inputs: Tensor) -> list[Symbol]:
        """The symbol of each of ``[inputs, ...]``, by the shared network alone."""
        inputs = torch.as_tensor(inputs)
        reader = self._trained_reader(inputs)
        with evaluating(reader):
            log_probs = reader(inputs.to(self.device), torch.full((len(inputs),), ABSENT, device=self.device))
        return [self.reasoner.symbols[index] for index in log_probs.argmax(-1).tolist()]

    def teach(self, batch: Batch, log_probs: Tensor) -> PseudoLabels:
        return self.teacher.teach(self.reasoner, self._completed(batch), log_probs, self.frequencies, self.progress)

    def training_step(self, batch: Batch) -> TrainingOutput:
        log_probs, rehearsed = self.reader.read(batch)
        reading = log_probs.detach()
        self.frequencies.lerp_(mean_reading(batch, reading), _FREQUENCY_STEP)
        if self.fixed_targets is None:
            targets, explained = self.teach(batch, reading)
            self.count_unexplained(batch, explained)
        else:
            targets = self.fixed_targets[batch.ids]
        loss = consistency_loss(batch, log_probs, targets, self.consistency_weight, self.label_smoothing)
        if self._has_labels:
            loss = loss + label_loss(batch, log_probs, rehearsed)
        self.log_sparsely(loss)
        return TrainingOutput(loss=loss, log_probs=reading, targets=targets)

    def count_unexplained(self, batch: Batch, explained: Tensor) -> None:
        self._unexplained += len(batch.lengths) - batch.lengths.count(0) - explained.sum()

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self._unexplained = torch.zeros((), device=self.device)

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        if self.teacher.mode != "abduction":
            return
        count = self.trainer.strategy.reduce(self._unexplained, reduce_op="sum")
        self.log_scores("train", {"unexplained": count})
        if count and self.current_epoch == 0 and self.trainer.is_global_zero:
            log.warning(
                f"No reading explains {count:.0f} of the training examples, so they train on the network's own guess. "
                "Check their results and labels, and the knowledge's `tolerance`; `nsai predict` on the "
                "training file shows them with `reading: null`."
            )

    def validation_step(self, batch: Batch) -> Evaluation:
        batch = self._completed(batch)
        evaluation = evaluate(self.reasoner, batch, self(batch))
        self.metrics.update(batch, evaluation)
        return evaluation

    def test_step(self, batch: Batch) -> Evaluation:
        return self.validation_step(batch)

    def predict_step(self, batch: Batch) -> list[Prediction[Explanation | None]]:
        if not batch:  # a rank with nothing to predict
            return []
        return list(predictions(self.reasoner, self._completed(batch), self(batch), self.checks_only, self.explains))

    def on_validation_epoch_end(self) -> None:
        self.report("val", self.metrics)

    def on_test_epoch_end(self) -> None:
        self.report("test", self.metrics, leave_out={"score"})  # it is in nats, and only picks checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[KEY].update(
            symbols=list(map(str, self.reasoner.symbols)),
            input_shape=self.reader.input_shape,
            checks_only=self.checks_only,
            usual_result=self._usual_result,
        )

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        saved, symbols = checkpoint[KEY], list(map(str, self.reasoner.symbols))
        require(
            saved["symbols"] == symbols,
            f"The checkpoint was trained on the symbols {saved['symbols']}, and the knowledge now lists "
            f"{symbols}. Restore that list, in that order, or train again.",
        )
        self.checks_only, self._usual_result = saved["checks_only"], saved["usual_result"]
        if not hasattr(self, "reader"):
            self.reader = self._make_reader(saved["input_shape"])

    def _adapt_to(self, examples: Examples) -> None:
        slots = examples.slots.shape[1]
        self._has_labels = bool((examples.labels != ABSENT).any())
        self.checks_only = all(result is None or result is True for result in examples.results)
        length = max(examples.lengths)
        if not self._has_labels:
            self._require_an_explanation(examples)
        truthful = self.checks_only and length > 0 and isinstance(self.reasoner.some_result(length), bool)
        self._usual_result = True if truthful else None
        if self.checks_only and not self._has_labels:
            uniform = torch.zeros(1, length, len(self.reasoner.symbols)).log_softmax(-1)
            require(
                float(self.reasoner.abduce(uniform, [self._usual_result]).log_weight) < -1e-4,
                "There is nothing to learn from: the training examples have no results and no labels, "
                "and the knowledge allows every reading. Results go in a column named `result`.",
            )
        if not hasattr(self, "reader"):
            self.reader = self._make_reader(tuple(examples.inputs.shape[1:]))
            if self._standardize:
                self.reader.standardize.measure(examples.inputs)
        require(
            all(0 <= slot < slots for slot in self.reader.separate_slots),
            f"separate_slots must be between 1 and {slots}, the length of the longest example.",
        )

    def _require_an_explanation(self, examples: Examples) -> None:
        sample = examples.batch(torch.linspace(0, len(examples) - 1, 64).long())
        weights = torch.zeros(*sample.seen.shape, len(self.reasoner.symbols))
        if self.reasoner.is_exact(sample.lengths):
            require(
                bool(self.reasoner.abduce(weights, sample.results, sample.lengths).explained.any()),
                f"The knowledge explains no training example. The first has the result {sample.results[0]!r}, and "
                f"one reading of that length gives {self.reasoner.some_result(sample.lengths[0])!r}. Check that "
                "`deduce` returns a value, of the same kind as the results.",
            )

    def _trained_reader(self, inputs: Tensor) -> SymbolReader:
        if not hasattr(self, "reader"):
            raise UserError("This model has no trained weights. Fit it, or give a checkpoint.")
        shape, trained = list(inputs.shape[1:]), list(self.reader.input_shape)
        require(shape == trained, f"The inputs have the shape {shape}, and the model was trained on {trained}.")
        return self.reader

    def _completed(self, batch: Batch) -> Batch:
        """With ``True`` for an unstated result, where the knowledge is a test that every example passes."""
        if self._usual_result is None:
            return batch
        return batch._replace(results=[True if result is None else result for result in batch.results])

    def concerns(self, scores: Mapping[str, float]) -> list[str]:
        used = scores["symbols_used"]
        if used > 0.5:
            return []
        symbols = len(self.reasoner.symbols)
        return [
            f"COLLAPSED: the network reads only {round(used * symbols)} of the {symbols} symbols. Unless the "
            "others do not occur in your inputs, it satisfies the knowledge without reading them, and its "
            "accuracy means nothing. Label a few inputs of each symbol, or add knowledge that rules this out."
        ]
