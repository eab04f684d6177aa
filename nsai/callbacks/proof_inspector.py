"""Predicted trees beside gold ones, in TensorBoard."""

import textwrap
from collections import Counter
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer

from nsai.callbacks.board import Inspector
from nsai.proofs.formats.records import drawn, drawn_prediction, prediction_record, tree_record
from nsai.proofs.search.proof_search import REASONS
from nsai.proofs.trees import Facts, Proof, leaves_of

_TREES = 8


class ProofInspector(Inspector):
    """The first validation problems' predicted and gold trees, and how many steps were dropped for each reason."""

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._proofs: list[Proof] = []
        self._rejections: Counter[str] = Counter()

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        for proof in outputs["proofs"]:
            self._rejections.update(proof.rejections)
            self._proofs += [proof] * (len(self._proofs) < _TREES)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        counts = torch.tensor([self._rejections[reason] for reason in REASONS], device=pl_module.device)
        counts = trainer.strategy.reduce(counts, reduce_op="sum")
        if not (board := self.board_if_due(trainer)):
            return
        for reason, count in zip(REASONS, counts.tolist(), strict=True):
            board.add_scalar(f"rejections/{reason}", count, trainer.global_step)
        for number, proof in enumerate(self._proofs, start=1):
            text = f"predicted for {drawn_prediction(prediction_record(proof))}\n\ngold\n{_gold(proof)}"
            board.add_text(f"trees/{number}", textwrap.indent(text, "    "), trainer.global_step)  # as code


def _gold(proof: Proof) -> str:
    """A leaf may be missing from the facts."""
    steps, ids = proof.problem.steps, proof.problem.facts.id_of
    leaves = {ids.get(leaf, f"missing{number}"): leaf for number, leaf in enumerate(leaves_of(steps), start=1)}
    return drawn(tree_record(steps, Facts(leaves)))
