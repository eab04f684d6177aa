"""A custom callback."""

import csv

from lightning.pytorch import Callback

from nsai.callbacks import in_input_order


class Doubts(Callback):
    """Lists the test slips whose reading the knowledge had to correct, in ``doubts.csv`` in the run folder."""

    def on_test_start(self, trainer, model):
        self.batches = []

    def on_test_batch_end(self, trainer, model, outputs, batch, batch_idx):
        symbols, rows = model.reasoner.symbols, []
        for name, raw, corrected in zip(batch.names, outputs["raw"], outputs["corrected"], strict=True):
            if not raw.equal(corrected):
                rows.append([name, [symbols[n] for n in raw], [symbols[n] for n in corrected]])
        self.batches.append(rows)

    def on_test_end(self, trainer, model):
        batches = in_input_order(trainer, self.batches)  # each device has seen a share
        if trainer.is_global_zero:
            with (model.run_folder / "doubts.csv").open("w", newline="") as file:
                csv.writer(file).writerows([["id", "read", "corrected"], *(row for rows in batches for row in rows)])
