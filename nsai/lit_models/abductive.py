"""Abductive learning: a network reads symbols, and the knowledge's best explanations train it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from jsonargparse.typing import register_type
from torch import Tensor, nn

from nsai.abduction import (
    AbductionSpec,
    Batch,
    Evaluation,
    KnowledgeBase,
    ProgramKnowledge,
    Reasoner,
    SearchLimits,
    SymbolReader,
    Teacher,
    TrainingOutput,
)
from nsai.abduction.evaluation import evaluate
from nsai.abduction.explanation import Explanation, predictions
from nsai.abduction.inputs.items import examples_of_items, range_of_items
from nsai.abduction.knowledge import Symbol
from nsai.abduction.losses import consistency_loss, label_loss
from nsai.abduction.metrics import ReadingMetrics
from nsai.abduction.teacher import PseudoLabels, mean_reading
from nsai.callbacks import EmaPseudoLabels
from nsai.callbacks.trainer_state import callback_of
from nsai.errors import require
from nsai.io.checkpoints import KEY
from nsai.io.items import Items
from nsai.lit_models.base import Learner
from nsai.lit_models.muon import MuonAdamW
from nsai.lit_models.optimization import ParameterGroup
from nsai.lit_models.sampling import Sample
from nsai.networks.modes import evaluating
from nsai.prediction import Prediction

log = logging.getLogger(__name__)

_FREQUENCY_STEP = 0.05  # how far each batch moves the running mean of the readings
_NETWORK = "reader.networks.0.0"  # where the user's network stands in the state dict


class ProgramPath:
    """The absolute path of a logic program. Its suffix tells it from a class's name, whose errors stay as they are."""

    def __init__(self, path: str) -> None:
        self._path = Path(path).expanduser().absolute()
        if self._path.suffix.lower() not in {".pl", ".pro", ".problog"}:
            raise ValueError(f"{path} is not a logic program, whose name ends in .pl")

    def __str__(self) -> str:
        return str(self._path)


register_type(ProgramPath, deserializer_exceptions=(ValueError, TypeError))


class AbductiveLearner(Learner):
    """Learns to read symbols from knowledge about whole examples, and from any labels.

    Args:
        knowledge: What a reading of an example must satisfy: a `KnowledgeBase`, or the file of a logic program.
        network: Maps a batch of inputs to ``[inputs, width]``. Unless the width is the number of symbols,
            a linear layer is put on top. A softmax or a sigmoid at its end is undone.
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

    spec_type = AbductionSpec
    spec: AbductionSpec
    reader: SymbolReader
    frequencies: Tensor  # [symbols], a running mean of the network's readings

    def __init__(
        self,
        knowledge: KnowledgeBase | ProgramPath,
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
        super().__init__(lr, weight_decay, warmup, networks={_NETWORK: network})
        self.save_hyperparameters(ignore=["knowledge", "network"], logger=False)
        self.hparams.update(teacher=asdict(teacher), search=asdict(search), separate_slots=list(separate_slots))
        require(0 <= label_smoothing < 1, f"label_smoothing must be from 0 to below 1, not {label_smoothing}.")
        require(consistency_weight >= 0, f"consistency_weight must be at least 0, not {consistency_weight}.")
        self.teacher, self.consistency_weight, self.label_smoothing = teacher, consistency_weight, label_smoothing
        self.separate_slots, self.standardize, self.search, self.muon_lr = separate_slots, standardize, search, muon_lr
        if isinstance(knowledge, ProgramPath | str | Path):
            knowledge, self.file_arguments = ProgramKnowledge.read(str(knowledge)), ("knowledge",)
        self.reasoner = Reasoner(knowledge, search)
        symbols = len(self.reasoner.symbols)
        self.register_buffer("frequencies", torch.full((symbols,), 1 / symbols))
        self.metrics = ReadingMetrics(symbols)
        self._held_labels: PseudoLabels | None = None

    # Building, and a user's own Dataset.

    @property
    def knowledge(self) -> Reasoner:
        """The compiled knowledge, which says what the labels and results in a user's files stand for."""
        return self.reasoner

    @property
    def backbone(self) -> nn.Module:
        """The user's network, by the name under which Lightning's ``BackboneFinetuning`` looks for it."""
        return self.given_networks[_NETWORK]

    def configure_callbacks(self) -> Any:
        """Start a run, with the knowledge compiled anew since its Python may have changed."""
        self.reasoner = Reasoner(self.reasoner.knowledge, self.search)
        return super().configure_callbacks()

    def build_layers(self, spec: AbductionSpec) -> None:
        """Wrap the network in a `SymbolReader`."""
        slots = [slot - 1 for slot in self.separate_slots]
        self.reader = SymbolReader(spec, self.backbone, slots, self.standardize)

    def build(self, spec: Any) -> None:
        """Build the layers, unless the network's outputs would stand for other symbols than the knowledge's."""
        symbols = [str(symbol) for symbol in self.reasoner.symbols]
        require(
            list(spec.symbols) == symbols,
            f"The checkpoint was trained on the symbols {list(spec.symbols)}, and the knowledge now lists "
            f"{symbols}. Restore that list, in that order, or train again.",
        )
        super().build(spec)

    def build_from(self, checkpoint: dict[str, Any]) -> None:
        """Build the layers, and read the network's outputs as they were read when its weights were trained."""
        super().build_from(checkpoint)
        self.reader.activation = checkpoint[KEY].get("activation")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Store which final activation of the network is undone, and the text of a program."""
        super().on_save_checkpoint(checkpoint)
        if type(program := self.reasoner.knowledge) is ProgramKnowledge:
            stored = {"text": program.text, "file": program.file}
            setting = {"knowledge": {"class_path": "nsai.abduction.ProgramKnowledge", "init_args": stored}}
            if config := checkpoint[KEY]["config"]:
                config["model"]["init_args"].update(setting)
            checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = {**self.hparams, **setting}
        checkpoint[KEY]["activation"] = self.reader.activation

    def describe_sample(self, sample: Sample) -> AbductionSpec:
        """Describe a Dataset, which may have labels beyond the sample."""
        pixel_range = self.spec.pixel_range if self.spec else range_of_items(sample.items, self.backbone)
        examples = examples_of_items(sample.items, self.reasoner.symbols, pixel_range=pixel_range)
        spec = AbductionSpec.of(examples, self.reasoner, pixel_range=pixel_range)
        return spec.model_copy(update={"has_labels": True})

    def is_typed(self, batch: Any) -> bool:
        """Say whether a batch is a `Batch`."""
        return isinstance(batch, Batch)

    def batch_of(self, batch: Items, first: int) -> Batch:
        """Read a batch of items with ``inputs``, and any of ``result``, ``labels`` and ``id``."""
        self.require_built()
        examples = examples_of_items(batch, self.reasoner.symbols, first, self.spec.pixel_range)
        return examples.batch(torch.arange(len(batch)))

    def parameter_groups(self, trained: list[nn.Parameter]) -> list[ParameterGroup]:
        """With ``muon_lr``, put the hidden weight matrices in a first group, for Muon."""
        hidden = set(self.reader.hidden_matrices() if self.muon_lr else ())
        if not (matrices := [parameter for parameter in trained if parameter in hidden]):
            return super().parameter_groups(trained)
        others = super().parameter_groups([parameter for parameter in trained if parameter not in hidden])
        return [{"params": matrices, "lr": self.muon_lr, "weight_decay": self.weight_decay}, *others]

    def make_optimizer(self, groups: list[ParameterGroup]) -> torch.optim.Optimizer:
        """Make Muon beside AdamW if there is a group for it, and otherwise AdamW alone."""
        if len(groups) == 1:
            return super().make_optimizer(groups)
        matrices, others = groups
        return MuonAdamW(matrices["params"], others["params"], matrices["lr"], others["lr"], self.weight_decay)

    # Reading symbols.

    def forward(self, batch: Batch | Tensor) -> Tensor:
        """Read a `Batch`, or ``[examples, slots, ...]`` inputs, as ``[examples, slots, symbols]`` log-probabilities."""
        self.require_built()
        if isinstance(batch, Batch):
            self.spec.require_shape(batch.inputs.shape[1:])
            return self.reader.read(batch)[0]
        self.spec.require_shape(batch.shape[2:])
        slots = torch.arange(batch.shape[1], device=batch.device).repeat(batch.shape[0])
        return self.reader(self.spec.scaled(batch.flatten(0, 1)), slots).unflatten(0, batch.shape[:2])

    def classify(self, inputs: Tensor) -> list[Symbol]:
        """Return the symbol of each of ``[inputs, ...]``, by the shared network alone."""
        inputs = torch.as_tensor(inputs)
        self.require_built()
        self.spec.require_shape(inputs.shape[1:])
        with evaluating(self.reader):
            log_probs = self.reader(self.spec.scaled(inputs).to(self.device))
        return [self.reasoner.symbols[index] for index in log_probs.argmax(-1).tolist()]

    # Training.

    def teach(self, batch: Batch, log_probs: Tensor) -> PseudoLabels:
        """Abduce ``[batch, slots, symbols]`` targets from the network's reading, the results and the knowledge."""
        batch = self.spec.with_implied_results(batch)
        return self.teacher.teach(self.reasoner, batch, log_probs, self.frequencies, self.progress)

    def training_step(self, batch: Batch) -> TrainingOutput:
        """Read the inputs, abduce their targets, and train on those and on any labels by cross-entropy."""
        log_probs, rehearsed = self.reader.read(batch)
        reading = log_probs.detach()
        self.frequencies.lerp_(mean_reading(batch, reading), _FREQUENCY_STEP)
        if self._held_labels is None:
            targets, explained = self.teach(batch, reading)
        else:
            targets, explained = (table[batch.ids] for table in self._held_labels)
        with_knowledge = len(batch.lengths) - batch.lengths.count(0)  # a lone symbol has nothing to explain
        self._unexplained += with_knowledge - explained.sum()
        loss = consistency_loss(batch, log_probs, targets, self.consistency_weight, self.label_smoothing)
        if self.spec.has_labels:
            loss = loss + label_loss(batch, log_probs, rehearsed)
        return TrainingOutput(loss=self.with_unused_parameters(loss), log_probs=reading, targets=targets)

    def on_train_start(self) -> None:
        """Start the count of unexplained examples, since a run that resumes within an epoch does not start one."""
        super().on_train_start()
        self._unexplained = torch.zeros((), device=self.device)

    def on_train_epoch_start(self) -> None:
        """Take up the pseudo-labels that an `EmaPseudoLabels` callback holds for this epoch, if there is one."""
        super().on_train_epoch_start()
        self._unexplained = torch.zeros((), device=self.device)
        holder = callback_of(self.trainer, EmaPseudoLabels)
        self._held_labels = holder.held_labels(self.device) if holder else None

    def on_train_epoch_end(self) -> None:
        """Log how many examples no reading explained, and warn of them after the first epoch."""
        self._held_labels = None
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

    # Evaluation.

    def validation_step(self, batch: Batch) -> Evaluation | None:
        """Read a batch, correct the reading by the knowledge, and count both."""
        if not batch:  # a rank with no items left
            return None
        log_probs = self(batch)
        batch = self.spec.with_implied_results(batch)
        evaluation = evaluate(self.reasoner, batch, log_probs, self.spec.checks_only)
        self.metrics.update(batch, evaluation)
        return evaluation

    def test_step(self, batch: Batch) -> Evaluation | None:
        """Do as `validation_step` does."""
        return self.validation_step(batch)

    def predict_step(self, batch: Batch) -> list[Prediction[Explanation | None]]:
        """Return one record for each example."""
        if not batch:  # a rank with nothing to predict
            return []
        log_probs = self(batch)
        batch = self.spec.with_implied_results(batch)
        return list(predictions(self.reasoner, batch, log_probs, self.spec.checks_only, self.explains))

    def on_validation_epoch_end(self) -> None:
        """Log the validation scores."""
        self.report("val", self.metrics)

    def on_test_epoch_end(self) -> None:
        """Log the test scores, but for ``score``, which is in nats and only picks checkpoints."""
        self.report("test", self.metrics, leave_out={"score"})

    def concerns(self, scores: Mapping[str, float]) -> list[str]:
        """Report a network that has collapsed onto few symbols."""
        used = scores["symbols_used"]
        if used > 0.5:
            return []
        symbols = len(self.reasoner.symbols)
        return [
            f"COLLAPSED: the network reads only {round(used * symbols)} of the {symbols} symbols. Unless the "
            "others do not occur in your inputs, it satisfies the knowledge without reading them, and its "
            "accuracy means nothing. Label a few inputs of each symbol, or add knowledge that rules this out."
        ]
