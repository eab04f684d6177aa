"""Save the proofs of a test run, in EntailmentBank's official format and as JSON Lines."""

import logging
from typing import Any, cast

from lightning.pytorch import Callback, LightningModule, Trainer

from nsai.callbacks.protocols import InRun
from nsai.callbacks.ranks import in_input_order
from nsai.callbacks.trainer_state import tests_everything
from nsai.io.atomic import replacing
from nsai.io.run_files import next_test_file
from nsai.io.text import json_line
from nsai.proofs.formats.records import scoring_record
from nsai.proofs.scoring.official import PREFIX

log = logging.getLogger(__name__)


class ProofWriter(Callback):
    """Writes ``test_predictions.jsonl`` and ``test_predictions.tsv`` into the checkpoint's run folder."""

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Start with no batches for either format."""
        self._batches: dict[str, list[bytes]] = {"jsonl": [], "tsv": []}

    def on_test_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any) -> None:
        """Encode the batch's proofs in both formats."""
        records = list(map(scoring_record, outputs["proofs"]))
        self._batches["jsonl"].append(b"".join(map(json_line, records)))
        self._batches["tsv"].append("".join(f"{PREFIX}{record['proof']}\n" for record in records).encode())

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Gather the batches of all ranks and write them, unless only a part of the test split was run."""
        files = {suffix: in_input_order(trainer, batches) for suffix, batches in self._batches.items()}
        if (folder := cast(InRun, pl_module).run_folder) and trainer.is_global_zero and tests_everything(trainer):
            for suffix, batches in files.items():
                with replacing(next_test_file(folder, f"test_predictions.{suffix}")) as file:
                    file.writelines(batches)
            path = next_test_file(folder, "test_predictions.jsonl")
            log.info(f"The proofs are in {path}, and in the official format beside it.")
