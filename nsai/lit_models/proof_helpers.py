"""The models that guide a `Prover`, each trained by a run of its own."""

from collections.abc import Mapping
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor

from nsai.datamodules import ProofData
from nsai.errors import UserError, require
from nsai.io.checkpoints import KEY
from nsai.lit_models.base import Learner
from nsai.networks import PairScorer
from nsai.proofs.batches import Batch, RetrieverOutput, ScorerOutput, TrainingOutput
from nsai.proofs.examples import ExampleGenerator, Pair, PairExamples, RetrieverExamples
from nsai.proofs.metrics import Means, leaf_recall
from nsai.proofs.models.chooser import Chooser
from nsai.proofs.models.set_losses import Choice
from nsai.proofs.models.set_scorer import Question
from nsai.proofs.trees import Problem, leaves_of


class ProofLearner(Learner):
    """What the prover and its helpers share.

    Attributes:
        takes: The kind of example that it learns from.
        means: Its scores, in validation and in test.
    """

    prefers_bf16 = True
    takes: type[ExampleGenerator]
    means: Means

    def setup(self, stage: str) -> None:
        examples = self.data_of(ProofData).examples
        require(
            isinstance(examples, self.takes),
            f"{type(self).__name__} takes {self.takes.__name__}, not {type(examples).__name__}. Set --data.examples.",
        )

    def read_ahead(self, chooser: Chooser, with_facts: bool) -> None:
        """Encode the training trees' sentences once, and their other facts too if the chooser is shown those."""
        problems = self.data_of(ProofData).training_problems()
        pools = dict.fromkeys(problem.facts for problem in problems) if with_facts else ()
        nodes = (text for problem in problems for step in problem.steps for text in (*step.premises, step.conclusion))
        with self.trainer.precision_plugin.forward_context():
            chooser.encoder.memo.keep([*nodes, *(text for facts in pools for text in facts.texts)])

    def learned(self, losses: Mapping[str, Tensor]) -> TrainingOutput:
        loss = self.touching_all(sum(losses.values(), torch.zeros((), device=self.device, requires_grad=True)))
        self.log_sparsely(loss, **losses if len(losses) > 1 else {})
        return {"loss": loss}

    def test_step(self, batch: Batch[Any]) -> Any:
        return self.validation_step(batch)

    def on_validation_epoch_end(self) -> None:
        self.report("val", self.means)

    def on_test_epoch_end(self) -> None:
        self.report("test", self.means)


class Helper(ProofLearner):
    """Trains a ``network``, which a `Prover` takes from the checkpoint."""

    predicts = False
    network: PairScorer | Chooser

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            self.network.loaded()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[KEY]["role"] = self.data_of(ProofData).examples.role

    def predict_step(self, batch: Batch[Problem]) -> NoReturn:
        raise UserError("This model only guides a prover. Predict with the checkpoint of the prover's run.")


class ScorerLearner(Helper):
    """The Verifier or the Navigator, as its examples decide: a score from 0 to 1 for a pair of texts.

    Args:
        name: A text model on the Hugging Face hub, or a folder that ``save_pretrained`` wrote.
        lr: AdamW's peak learning rate.
        weight_decay: AdamW's weight decay.
        warmup: The share of the steps over which the learning rate rises, before its cosine decay.
    """

    monitor = "val/agreement"
    headlines = {"val/accuracy": "of the scores within 0.5 of their label"}
    takes = PairExamples

    def __init__(
        self,
        name: str = "cross-encoder/ms-marco-MiniLM-L6-v2",
        lr: float = 1e-4,
        weight_decay: float = 0.01,
        warmup: float = 0.1,
    ) -> None:
        super().__init__(lr, weight_decay, warmup)
        self.save_hyperparameters(logger=False)
        self.network, self.means = PairScorer(name), Means(["accuracy", "agreement"])

    def training_step(self, pairs: Batch[Pair]) -> TrainingOutput:
        return self.learned({"scoring": F.binary_cross_entropy_with_logits(*self._logits_and_labels(pairs))})

    def validation_step(self, pairs: Batch[Pair]) -> ScorerOutput:
        """The agreement is 1 less the mean squared error."""
        logits, labels = self._logits_and_labels(pairs)
        errors = (logits.sigmoid() - labels).abs()
        close, agreement = float((errors < 0.5).sum()), float((1 - errors.square()).sum())
        self.means.update(accuracy=(close, len(pairs)), agreement=(agreement, len(pairs)))
        return {"scores": logits.sigmoid()}

    def _logits_and_labels(self, pairs: Batch[Pair]) -> tuple[Tensor, Tensor]:
        logits = self.network([(pair.first, pair.second) for pair in pairs])
        return logits, logits.new_tensor([pair.label for pair in pairs])


class RetrieverLearner(Helper):
    """Learns which facts are the leaves of a hypothesis's proof.

    Args:
        encoder: A sentence encoder on the Hugging Face hub, or a folder. It stays frozen.
        lr: AdamW's peak learning rate.
        weight_decay: AdamW's weight decay.
        warmup: The share of the steps over which the learning rate rises, before its cosine decay.
    """

    monitor = "val/leaves_f1"
    headlines = {"val/leaves_all_correct": "of the leaf sets", "val/leaf_recall": "of the leaves among the first 25"}
    takes = RetrieverExamples
    network: Chooser

    def __init__(
        self,
        encoder: str = "sentence-transformers/all-MiniLM-L6-v2",
        lr: float = 3e-3,
        weight_decay: float = 0.1,
        warmup: float = 0.05,
    ) -> None:
        super().__init__(lr, weight_decay, warmup)
        self.save_hyperparameters(logger=False)
        self.network, self.means = Chooser(encoder), Means(["leaves_all_correct", "leaves_f1", "leaf_recall"])

    def on_train_start(self) -> None:
        super().on_train_start()
        self.read_ahead(self.network, with_facts=True)

    def training_step(self, choices: Batch[Choice]) -> TrainingOutput:
        return self.learned({"choosing": self.network.loss(choices.items)})

    def validation_step(self, problems: Batch[Problem]) -> RetrieverOutput:
        answers = self.network.choose([Question(problem.hypothesis, problem.facts.texts) for problem in problems])
        for problem, chosen in zip(problems, answers, strict=True):
            gold, found = set(leaves_of(problem.steps)), set(chosen.sets[0][0])
            self.means.update(
                leaves_all_correct=(gold == found, 1),
                leaves_f1=(2 * len(gold & found) / (len(gold) + len(found)), 1),
                leaf_recall=leaf_recall(problem, chosen.ranking),
            )
        return {"chosen": answers}
