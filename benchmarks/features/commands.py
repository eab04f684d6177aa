"""Time and peak memory of each feature, through the command line and through Python, at three sizes.

    python -m benchmarks.features.commands [PATTERN ...]

Each command runs in a process of its own, forked after the imports, whose time is the row `start-up`. The parts of a
two-epoch `fit` are from Lightning's profiler hooks, which a `Trainer` in Python goes through as well. The floors are
`network`, the time inside the networks' own calls, and `reading`, that for the input files' bytes.
"""

import contextlib
import functools
import importlib
import logging
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

from lightning.pytorch.profilers import Profiler

from benchmarks.features import inputs
from benchmarks.features.networks import Tap
from benchmarks.harness import peak_mib, record, timed
from nsai.cli import main
from nsai.cli.console import set_up_console
from nsai.io.checkpoints import KEY, read_checkpoint

JOBS: dict[str, Callable[[], inputs.Job]] = {
    **{f"abduction/{n}_rows": functools.partial(inputs.invoices, n) for n in (100, 1_500, 15_000)},
    **{
        f"rules/{shape}/{n}_rules": functools.partial(inputs.rule_base, shape, n)
        for shape in ("deep", "wide", "cyclic", "skewed")
        for n in (30, 300, 3_000)
    },
    **{f"fewshot/{n}_photographs": functools.partial(inputs.photographs, n) for n in (12, 40, 400)},
    **{f"proofs/{n}_sentences": functools.partial(inputs.corpus, n) for n in (500, 10_000, 100_000)},
}
PARTS = {
    "loading and compiling": r"\.(setup|train_dataloader|val_dataloader|on_fit_start|on_train_start)$",
    "training steps": r"^run_training_batch|train_dataloader_next",
    "validation": r"Strategy.*\.validation_step|LightningModule.*on_validation_epoch_end",
    "pseudo-label rescan": r"EmaPseudoLabels.*epoch_end",
    "TensorBoard": r"Inspector",
    "saving": r"RunCheckpoints.*on_train_epoch_end",
}


class Parts(Profiler):
    seconds: Counter[str] = Counter()
    _starts: dict[str, float] = {}

    def start(self, action_name: str) -> None:
        self._starts[action_name] = time.perf_counter()

    def stop(self, action_name: str) -> None:
        self.seconds[action_name] += time.perf_counter() - self._starts[action_name]


def command(*words: object) -> dict[str, float]:
    with (
        Path(os.devnull).open("w") as nowhere,
        contextlib.redirect_stdout(nowhere),
        contextlib.redirect_stderr(nowhere),
    ):
        return {"seconds": timed(lambda: main(list(map(str, words))))}


def fit(job: inputs.Job, epochs: int) -> dict[str, float]:
    whole = command("fit", *job.fit, f"--trainer.max_epochs={epochs}", f"--trainer.profiler={__name__}.Parts")
    parts: Counter[str] = Counter()
    for action, seconds in Parts.seconds.items():
        parts[next((part for part, pattern in PARTS.items() if re.search(pattern, action)), "")] += seconds
    return whole | {part: parts[part] for part in PARTS if parts[part]}


def from_python(job: inputs.Job, checkpoint: Path) -> dict[str, float]:
    set_up_console()
    logging.getLogger("nsai").setLevel(logging.WARNING)
    config = read_checkpoint(checkpoint)[KEY]["config"]
    learner, kind = (
        getattr(importlib.import_module(module), name)
        for module, _, name in (config[part]["class_path"].rpartition(".") for part in ("model", "data"))
    )
    start = time.perf_counter()
    model = learner.load_from_checkpoint(checkpoint, **{"knowledge": inputs.Invoice()} if job.opening else {})
    data, seconds = kind.load_from_checkpoint(checkpoint), {"loading": time.perf_counter() - start}
    tap = Tap(model)
    for name, path in [("first", job.one), ("one", job.one), ("many", job.many)]:
        tap.seconds = 0.0
        seconds[name] = timed(lambda path=path: model.predict(path, data))
    return seconds | {"network": tap.seconds}


def _with_peak(work: Callable[..., dict[str, float]], *arguments: object) -> dict[str, float]:
    return {name: round(value, 3) for name, value in work(*arguments).items()} | {
        "peak_mib": peak_mib(Path("/proc/self/status").read_text())
    }


def forked(work: Callable[..., object], *arguments: object):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(work, *arguments).result()


def measure(name: str) -> None:
    apart = functools.partial(forked, _with_peak)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        job = forked(JOBS[name])  # this process must not start torch's threads, which a fork would lose
        files = [path for path in Path().rglob("*") if path.is_file()]
        row = {"reading": {"seconds": round(timed(lambda: [len(path.read_bytes()) for path in files]), 3)}}
        with contextlib.ExitStack() as stack:
            stack.callback(os.environ.update, dict(os.environ))
            os.environ["NSAI_CACHE"] = f"{folder}/cache"
            row["fit"] = apart(fit, job, 2)
            [best] = Path("runs").glob("*/checkpoints/best.ckpt")
            opening = f"--ckpt_path={best}", *job.opening
            row["predict one"] = apart(command, "predict", *opening, f"--input={job.one}")
            row["predict many"] = apart(command, "predict", *opening, f"--input={job.many}")
            row["predict many, bare"] = apart(command, "predict", *opening, f"--input={job.many}", "--explain=false")
            row["test"] = apart(command, "test", *opening, f"--data.test={job.test}")
            row["fit again"] = apart(fit, job._replace(fit=[*job.fit, "--trainer.fast_dev_run=true"]), 1)
            row["python"] = apart(from_python, job, best)
    record("features", name, row)


def start_up() -> None:
    commands = ["--help", "configs", "rules check splice", "fit --config abduction/digits_sum --print_config"]
    runs = {words: [sys.executable, "-m", "nsai", *words.split()] for words in commands}
    runs["import nsai.lit_models"] = [sys.executable, "-c", "import nsai.lit_models"]
    runs["import lightning"] = [sys.executable, "-c", "import lightning"]
    launch = functools.partial(subprocess.run, check=True, capture_output=True)
    seconds = {name: min(timed(functools.partial(launch, run)) for _ in range(2)) for name, run in runs.items()}
    record("features", "start-up", {name: round(value, 2) for name, value in seconds.items()})


if __name__ == "__main__":
    for row in ["start-up", *JOBS]:
        if any(fnmatch(row, pattern) for pattern in sys.argv[1:] or ["*"]):
            start_up() if row == "start-up" else measure(row)
