"""Train and score the small proof models, through the command line.

    python -m benchmarks.proofs.accuracy 'task*' --runs runs/proofs
    python -m benchmarks.proofs.accuracy 'ablation/*' --runs runs/proofs --splits test

A model that is already in the folder of runs is not trained again. The three small configs train the same
Entailer, so task 1's serves them all.
"""

import argparse
import shutil
import time
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import RESULTS, record, run_nsai, scored


class Row(NamedTuple):
    task: int
    flags: tuple[str, ...] = ()
    entailer: str = "default"
    helpers: str = "default"
    navigator: str | None = None


SOURCE_SEARCH = tuple(f"--model.search.{flag}" for flag in ("p=0.4", "v=0.3", "r=0.3", "blend=sum", "trees=1"))
NO_DROPOUT = "--model.entailer.dropout=0"
SHORT = NO_DROPOUT, "--trainer.max_epochs=2", "--trainer.check_val_every_n_epoch=1"
TRAININGS = {
    "default": (),
    "short": SHORT,
    "t5": (*SHORT, "--model.entailer.name=google-t5/t5-small"),
    "tenth": (NO_DROPOUT, "--data.train_fraction=0.1", "--trainer.max_epochs=4", "--trainer.check_val_every_n_epoch=4"),
    "text": ("--model.entailer=TextEntailer", "--data.examples.subgoals=false", NO_DROPOUT, "--trainer.max_epochs=2"),
    "no_negatives": ("--data.examples.negatives=0",),
}
RETRIEVERS = {2: "retriever_small", 3: "corpus_retriever_small"}
ROWS = {
    **{f"task{task}": Row(task) for task in (1, 2, 3)},
    "task3/official_sentences": Row(2, ("--data.task=3",)),
    **{f"ablation/without_{score}": Row(1, (f"--model.search.{score}=0",)) for score in "pvr"},
    "ablation/short": Row(1, entailer="short"),
    "ablation/t5": Row(1, entailer="t5"),
    "ablation/tenth": Row(2, entailer="tenth", helpers="tenth"),
    "ablation/navigator_without_negatives": Row(1, navigator="no_negatives"),
    "source/search": Row(1, SOURCE_SEARCH),
    "source/entailer": Row(1, ("--model.entailer=TextEntailer",), entailer="text"),
}


def trained(runs: Path, training: str, config: str, *flags: str) -> Path:
    best = runs / training / f"{config}-1/checkpoints/best.ckpt"
    if not best.exists():
        root = f"--trainer.default_root_dir={runs / training}"
        own = (flag for flag in TRAININGS[training] if config.startswith("task") or "entailer" not in flag)
        run_nsai("fit", f"--config=proofs/{config}", *own, *flags, root)
    return best


def flags_of(row: Row, runs: Path) -> list[str]:
    helpers = [
        f"--model.verifier={trained(runs, row.helpers, 'verifier_small')}",
        f"--model.navigator={trained(runs, row.navigator or row.helpers, 'navigator_small')}",
    ]
    prover = trained(runs, row.entailer, "task1_small", *helpers)
    if row.task > 1:
        helpers.append(f"--model.retriever={trained(runs, row.helpers, RETRIEVERS[row.task])}")
    return [f"--ckpt_path={prover}", f"--config=proofs/task{row.task}_small", *helpers, *row.flags]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="+", help="among:\n" + "\n".join(ROWS))
    parser.add_argument("--runs", type=Path, required=True)
    parser.add_argument("--splits", nargs="+", choices=["dev", "test"], default=["dev", "test"])
    options = parser.parse_args()
    for name, row in ROWS.items():
        for split in options.splits if any(fnmatch(name, pattern) for pattern in options.patterns) else ():
            flags, start = flags_of(row, options.runs), time.perf_counter()
            scores = scored("test" if split == "test" else "validate", *flags)
            seconds = round(time.perf_counter() - start)
            record("proofs_accuracy", f"{name}/{split}", scores | {"judge": "proxy", "seconds": seconds})
            if split == "test" and row == Row(row.task):
                predictions = options.runs / "default/task1_small-1/test_predictions.jsonl"
                shutil.copyfile(predictions, RESULTS.parent / f"predictions/{name}_small.jsonl")


if __name__ == "__main__":
    main()
