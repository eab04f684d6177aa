"""Show predicted proof trees beside the gold ones in TensorBoard."""

import textwrap
from collections import Counter
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer

from nsai.callbacks.board import Inspector
from nsai.proofs.formats.records import drawn, drawn_prediction, prediction_record, tree_record
from nsai.proofs.search.proof_search import REASONS
from nsai.proofs.trees import Facts, Proof, leaves_of

_TREES_SHOWN = 8


class ProofInspector(Inspector):
    """Logs the first validation problems' predicted and gold trees, and the count of rejected steps per reason."""

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Forget the previous validation run."""
        self._proofs: list[Proof] = []
        self._rejections: Counter[str] = Counter()

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        """Count the batch's rejected steps, and keep the first few proofs."""
        for proof in outputs["proofs"]:
            self._rejections.update(proof.rejections)
            if len(self._proofs) < _TREES_SHOWN:
                self._proofs.append(proof)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Sum the counts over the ranks, and log them with the trees of rank 0."""
        counts = torch.tensor([self._rejections[reason] for reason in REASONS], device=pl_module.device)
        counts = trainer.strategy.reduce(counts, reduce_op="sum")
        if not (board := self.board_if_due(trainer)):
            return
        for reason, count in zip(REASONS, counts.tolist(), strict=True):
            board.add_scalar(f"rejections/{reason}", count, trainer.global_step)
        for number, proof in enumerate(self._proofs, start=1):
            text = f"predicted for {drawn_prediction(prediction_record(proof))}\n\ngold\n{_gold_tree(proof)}"
            # The indentation makes Markdown show it as code.
            board.add_text(f"trees/{number}", textwrap.indent(text, "    "), trainer.global_step)


def _gold_tree(proof: Proof) -> str:
    """Draw the problem's gold tree. A leaf that is not among the given facts gets the id ``missingN``."""
    steps = proof.problem.steps
    ids = proof.problem.facts.id_of
    leaves = {ids.get(leaf, f"missing{number}"): leaf for number, leaf in enumerate(leaves_of(steps), start=1)}
    return drawn(tree_record(steps, Facts(leaves)))
