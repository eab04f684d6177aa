"""What the benchmarks share: running nsai as a user does, timing in turns, and recording results."""

import contextlib
import io
import json
import platform
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from nsai.cli import main
from nsai.cli.training import TrainingCLI
from nsai.lit_models.precision import fastest_precision

RESULTS = Path(__file__).resolve().parent / "results"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
NATIVE_BF16 = fastest_precision(DEVICE) == "bf16-mixed"
KIND = "cpu_bf16" if DEVICE == "cpu" and NATIVE_BF16 else DEVICE
"""Where the default precision matters, each kind of machine keeps rows of its own."""


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cpu = f"{named[1] if named else platform.processor()}, {torch.get_num_threads()} thread(s)"
    cpu += ", native bfloat16" if NATIVE_BF16 else ", no native bfloat16"
    return f"{torch.cuda.get_device_name() if DEVICE == 'cuda' else cpu}, torch {torch.__version__}"


def fit_and_test(arguments: Sequence[str]) -> dict[str, float]:
    """The test scores of ``nsai fit``'s best checkpoint, with the seconds that it took after its imports."""
    with tempfile.TemporaryDirectory() as root:
        start = time.perf_counter()
        run_nsai("fit", *arguments, f"--trainer.default_root_dir={root}")
        seconds = time.perf_counter() - start
        (run,) = Path(root).iterdir()
        run_nsai("test", f"--ckpt_path={run / 'checkpoints/best.ckpt'}")
        scores = json.loads((run / "test_metrics.json").read_text())
    kept = {name.removeprefix("test/"): round(score, 5) for name, score in scores.items() if name.startswith("test/")}
    return kept | {"seconds": round(seconds, 1)}


def scored(command: str, *flags: str) -> dict[str, float]:
    """The scores of ``nsai validate`` or ``nsai test``."""
    quiet = "--trainer.enable_progress_bar=false", "--verbose=false"
    scores = TrainingCLI(command, [*flags, *quiet]).trainer.callback_metrics
    return {name.partition("/")[2]: round(float(score), 5) for name, score in scores.items() if "/count/" not in name}


def run_nsai(*arguments: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        main([*arguments, "--trainer.enable_progress_bar=false"])


def in_turns(contenders: Mapping[str, Callable[[int], float]], rounds: int) -> dict[str, dict[str, Any]]:
    """Each contender takes the round's number and returns its seconds. They alternate, so drift hits all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(rounds):
        for name, contender in contenders.items():
            seconds[name].append(contender(number))
    return {name: {"median": statistics.median(each), "each": each} for name, each in seconds.items()}


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_mib(status: str) -> int:
    """From a Linux process's ``status`` file."""
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) // 1024


def results(file: str) -> dict[str, Any]:
    path = RESULTS / f"{file}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def record(file: str, row: str, values: Mapping[str, Any]) -> None:
    """Replace one row of a results file, and print it."""
    path, rows = RESULTS / f"{file}.json", results(file)
    rows[row] = {**values, "hardware": hardware()}
    lines = (f" {json.dumps(name)}: {json.dumps(rows[name])}" for name in sorted(rows))
    path.write_text("{\n" + ",\n".join(lines).replace("Infinity", "null") + "\n}\n")  # a target never reached
    print(row, json.dumps(rows[row]), flush=True)
