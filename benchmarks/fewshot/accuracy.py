"""Train and test the few-shot configs beside their controls, through the command line.

    python -m benchmarks.fewshot.accuracy 'miniimagenet/*' --seeds 0 1 2
    python -m benchmarks.fewshot.accuracy 'miniimagenet_paper/5way*' --trainer.max_epochs=60

Options that this script does not know go to `nsai fit`, and are recorded.
"""

import argparse
import contextlib
import io
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.harness import record, scored
from nsai.cli.training import TrainingCLI

QUIET = ["--trainer.enable_progress_bar=false"]
ONE_BRANCH = ["--model.encoder=null", "--model.rules=0"]
CONTROLS = {
    "fpn": [],
    "branch_without_rules": ["--model.rules=0"],
    "scaled_protonet": ONE_BRANCH,
    "protonet": [*ONE_BRANCH, "--model.normalize=false", "--model.scale=null"],
}
PAPER_SETTINGS = {
    **{
        f"omniglot_paper/{way}way_{shot}shot": [f"--data.way={way}", f"--data.shot={shot}"]
        for way in (5, 20)
        for shot in (1, 5)
    },
    "miniimagenet_paper/5way_1shot": ["--data.shot=1"],
    "miniimagenet_paper/5way_5shot": ["--data.shot=5"],
    "miniimagenet_paper/30way_1shot": ["--data.shot=1", "--data.train_way=30", "--data.queries=15"],
    "miniimagenet_paper/20way_5shot": ["--data.shot=5", "--data.train_way=20", "--data.queries=15"],
}
RUNS = {
    **{f"{config}/{name}": flags for config in ("omniglot", "miniimagenet") for name, flags in CONTROLS.items()},
    **{f"{setting}/fpn": flags for setting, flags in PAPER_SETTINGS.items()},
    **{f"{setting}/protonet": [*flags, *ONE_BRANCH] for setting, flags in PAPER_SETTINGS.items()},
    "miniimagenet_dinov2/frozen": [],
    "omniglot_maml/maml": [],
}
DAMAGE = {"blur": 1.0, "noise": 0.1, "wrong_labels": 0.4}
DAMAGED_EPISODES = ["--data.shot=5", "--data.also=[]", "--data.test_episodes=2000"]


def measured(name: str, seed: int, extra: list[str]) -> dict[str, Any]:
    config = name.partition("/")[0]
    flags = [f"--config=fewshot/{config}", *RUNS[name], f"--seed_everything={seed}", *extra]
    if config == "miniimagenet_dinov2":  # nothing to train
        return {"flags": flags, "test": scored("test", *flags)}
    with tempfile.TemporaryDirectory() as root, contextlib.redirect_stdout(io.StringIO()):
        wall, cpu = time.perf_counter(), time.process_time()
        TrainingCLI("fit", [*flags, *QUIET, f"--trainer.default_root_dir={root}"])
        seconds = {"wall": round(time.perf_counter() - wall), "cpu": round(time.process_time() - cpu)}
        [run] = Path(root).iterdir()
        best = f"--ckpt_path={run}/checkpoints/best.ckpt"
        row = {"flags": flags, "fit_seconds": seconds, "test": scored("test", best)}
        if config == "miniimagenet":
            for kind, amount in DAMAGE.items():
                row[f"{kind}={amount}"] = scored("test", best, *DAMAGED_EPISODES, f"--data.corruption.{kind}={amount}")
        return row | history(run)


def history(run: Path) -> dict[str, Any]:
    events = EventAccumulator(str(run)).Reload()
    logged = {tag: events.Scalars(tag) for tag in events.Tags()["scalars"]}
    last = [tag for tag in ("train/lambda", "train/scale", "fewshot/mean_firing") if tag in logged]
    return {
        "final": {tag.partition("/")[2]: float(f"{logged[tag][-1].value:.3g}") for tag in last},
        "val_accuracy": {event.step + 1: round(event.value, 4) for event in logged.get("val/accuracy", [])},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="+", help="among:\n" + "\n".join(RUNS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--jobs", type=int, default=1, help="runs at once")
    options, extra = parser.parse_known_args()
    names = [name for name in RUNS if any(fnmatch(name, pattern) for pattern in options.patterns)]
    with ProcessPoolExecutor(options.jobs, max_tasks_per_child=1) as pool:
        runs = {pool.submit(measured, name, seed, extra): (name, seed) for seed in options.seeds for name in names}
        for run in as_completed(runs):
            name, seed = runs[run]
            table, _, model = name.partition("/")
            device = "gpu" if torch.cuda.is_available() else "cpu"
            record(f"fewshot_{table}", f"{model}/{device}/seed{seed}", run.result() | {"jobs": options.jobs})


if __name__ == "__main__":
    main()
