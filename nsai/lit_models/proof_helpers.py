"""The models that guide a `Prover`, each trained by a run of its own."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import Any, Literal, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor

from nsai.callbacks.loss import is_logged_step
from nsai.errors import UserError, require
from nsai.io.items import Items
from nsai.lit_models.base import Learner
from nsai.lit_models.sampling import Sample
from nsai.networks import PairScorer
from nsai.proofs.batches import Batch, RetrieverOutput, ScorerOutput, TrainingOutput
from nsai.proofs.examples import ExampleGenerator, NavigatorExamples, Pair, RetrieverExamples, VerifierExamples
from nsai.proofs.formats.files import problems_of_items
from nsai.proofs.metrics import leaf_recall
from nsai.proofs.models.chooser import Chooser
from nsai.proofs.models.set_losses import Choice
from nsai.proofs.models.set_scorer import Question
from nsai.proofs.spec import ProofSpec
from nsai.proofs.trees import Problem, leaves_of
from nsai.ratios import RatioMetric


class ProofLearner(Learner):
    """What the prover and its helpers share.

    Attributes:
        roles: The models that it can be trained as.
        default_examples: What it draws from the trees of a user's own loader. nsai's DataModules draw their own.
        means: Its scores, in validation and in test.
    """

    prefers_bf16 = True
    spec_type = ProofSpec
    spec: ProofSpec
    roles: Sequence[str]
    default_examples: ExampleGenerator
    means: RatioMetric

    def build(self, spec: Any) -> None:
        """Build the layers, unless the data's examples are for another kind of model."""
        require(
            spec.role in self.roles,
            f"{type(self).__name__} takes the examples of the {' or the '.join(self.roles)}, not those of the "
            f"{spec.role}. Set --data.examples.",
        )
        super().build(spec)

    def describe_sample(self, sample: Sample) -> ProofSpec:
        """Describe a Dataset of trees, and check those of the sample."""
        problems_of_items(sample.items, proved=True)
        return ProofSpec(role=self.default_examples.role)

    def is_typed(self, batch: Any) -> bool:
        """Say whether a batch is a `Batch`."""
        return isinstance(batch, Batch)

    def batch_of(self, batch: Items, first: int) -> Batch[Any]:
        """Read a batch of trees, and for training draw all of their examples."""
        problems = problems_of_items(batch, proved=not self.trainer.predicting, first=first)
        if self.trainer.training:
            return Batch(list(self.default_examples.draw(problems, Random(torch.rand(()).item()))))
        return Batch(problems if self.trainer.predicting else self.default_examples.for_evaluation(problems))

    def embed_training_texts(self, chooser: Chooser) -> None:
        """Have a frozen encoder embed all training sentences together, so that a resumed run has the same values."""
        with self.trainer.precision_plugin.forward_context():
            chooser.encoder.memo.keep(self.spec.texts)

    def training_output(self, losses: Mapping[str, Tensor]) -> TrainingOutput:
        """Add up the named parts of the loss, and log them where there are several."""
        if len(losses) > 1 and is_logged_step(self.trainer):
            self.log_dict({f"train/{name}": part for name, part in losses.items()}, batch_size=1)
        total = sum(losses.values(), torch.zeros((), device=self.device, requires_grad=True))
        return {"loss": self.with_unused_parameters(total)}

    def test_step(self, batch: Batch[Any]) -> Any:
        """Do as ``validation_step`` does."""
        return self.validation_step(batch)

    def on_validation_epoch_end(self) -> None:
        """Log the validation scores."""
        self.report("val", self.means)

    def on_test_epoch_end(self) -> None:
        """Log the test scores."""
        self.report("test", self.means)


class HelperLearner(ProofLearner):
    """Trains a ``network``, which a `Prover` takes from the checkpoint."""

    predicts = False
    network: PairScorer | Chooser

    def build_layers(self, spec: ProofSpec) -> None:
        """Fetch the pretrained weights, unless a checkpoint has supplied them."""
        self.network.loaded()

    def predict_step(self, batch: Batch[Problem]) -> NoReturn:
        """Refuse, since a helper proves nothing by itself."""
        raise UserError("This model only guides a prover. Predict with the checkpoint of the prover's run.")


class ScorerLearner(HelperLearner):
    """The Verifier or the Navigator, as its examples decide: a score from 0 to 1 for a pair of texts.

    Args:
        name: A text model on the Hugging Face hub, or a folder that ``save_pretrained`` wrote.
        lr: AdamW's peak learning rate.
        weight_decay: AdamW's weight decay.
        warmup: The share of the steps over which the learning rate rises, before its cosine decay.
        role: Which of the two to train from a Dataset of your own. With nsai's DataModules, their examples decide.
    """

    monitor = "val/agreement"
    headlines = {"val/accuracy": "of the scores within 0.5 of their label"}
    roles = ("verifier", "navigator")

    def __init__(
        self,
        name: str = "cross-encoder/ms-marco-MiniLM-L6-v2",
        lr: float = 1e-4,
        weight_decay: float = 0.01,
        warmup: float = 0.1,
        role: Literal["verifier", "navigator"] = "verifier",
    ) -> None:
        network = PairScorer(name)
        super().__init__(lr, weight_decay, warmup, networks={"network": network})
        self.save_hyperparameters(logger=False)
        self.network, self.means = network, RatioMetric({"accuracy": "pairs", "agreement": "pairs"})
        self.default_examples = VerifierExamples() if role == "verifier" else NavigatorExamples()

    def training_step(self, pairs: Batch[Pair]) -> TrainingOutput:
        """Compute the binary cross-entropy of each pair's score against its label."""
        return self.training_output({"scoring": F.binary_cross_entropy_with_logits(*self._logits_and_labels(pairs))})

    def validation_step(self, pairs: Batch[Pair]) -> ScorerOutput:
        """Score a batch of pairs. The agreement is 1 minus the mean squared error."""
        logits, labels = self._logits_and_labels(pairs)
        errors = (logits.sigmoid() - labels).abs()
        close, agreement = float((errors < 0.5).sum()), float((1 - errors.square()).sum())
        self.means.update({"accuracy": (close, len(pairs)), "agreement": (agreement, len(pairs))})
        return {"scores": logits.sigmoid()}

    def _logits_and_labels(self, pairs: Batch[Pair]) -> tuple[Tensor, Tensor]:
        logits = self.network([(pair.first, pair.second) for pair in pairs])
        return logits, logits.new_tensor([pair.label for pair in pairs])


class RetrieverLearner(HelperLearner):
    """Learns which facts are the leaves of a hypothesis's proof.

    Args:
        encoder: A sentence encoder on the Hugging Face hub, or a folder. It stays frozen.
        lr: AdamW's peak learning rate.
        weight_decay: AdamW's weight decay.
        warmup: The share of the steps over which the learning rate rises, before its cosine decay.
    """

    monitor = "val/leaves_f1"
    headlines = {"val/leaves_all_correct": "of the leaf sets", "val/leaf_recall": "of the leaves among the first 25"}
    roles = ("retriever",)
    default_examples = RetrieverExamples()
    network: Chooser

    def __init__(
        self,
        encoder: str = "sentence-transformers/all-MiniLM-L6-v2",
        lr: float = 3e-3,
        weight_decay: float = 0.1,
        warmup: float = 0.05,
    ) -> None:
        network = Chooser(encoder)
        super().__init__(lr, weight_decay, warmup, networks={"network": network})
        self.save_hyperparameters(logger=False)
        self.network = network
        self.means = RatioMetric(
            {"leaves_all_correct": "trees", "leaves_f1": "trees", "leaf_recall": "gold leaf sentences"}
        )

    def on_train_start(self) -> None:
        """Embed the training sentences."""
        super().on_train_start()
        self.embed_training_texts(self.network)

    def training_step(self, choices: Batch[Choice]) -> TrainingOutput:
        """Teach the network to rank each goal's gold leaves above the other sets that its search finds."""
        return self.training_output({"choosing": self.network.loss(choices.items)} if choices else {})

    def validation_step(self, problems: Batch[Problem]) -> RetrieverOutput:
        """Choose each problem's leaves, and compare them with the gold ones."""
        answers = self.network.choose([Question(problem.hypothesis, problem.facts.texts) for problem in problems])
        for problem, chosen in zip(problems, answers, strict=True):
            gold, found = set(leaves_of(problem.steps)), set(chosen.sets[0][0])
            f1 = 2 * len(gold & found) / (len(gold) + len(found))
            recall = leaf_recall(problem, chosen.ranking)
            self.means.update({"leaves_all_correct": (gold == found, 1), "leaves_f1": (f1, 1), "leaf_recall": recall})
        return {"chosen": answers}
