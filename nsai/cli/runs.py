"""Run folders, and what a finished command leaves in them and says."""

import itertools
import json
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nsai.errors import require
from nsai.io.atomic import replacing
from nsai.io.outline import printable
from nsai.lit_models import Learner


def new_run_folder(root: Path, name: str) -> Path:
    """``root/name-N``, past the highest N there. Creating it is the claim, so two runs never share one."""
    root.mkdir(parents=True, exist_ok=True)
    taken = (path.name.removeprefix(f"{name}-") for path in root.iterdir())
    for number in itertools.count(max((int(n) for n in taken if n.isdecimal()), default=0) + 1):
        try:
            (folder := root / f"{name}-{number}").mkdir()
        except FileExistsError:
            continue
        break
    return folder


def run_folder_of(checkpoint: str) -> Path:
    """For a checkpoint that was moved out of its run, the folder that it lies in; for a URL, the working one."""
    folder = Path() if "://" in checkpoint else Path(checkpoint).parent
    return folder.parent if folder.name == "checkpoints" else folder


def checked_output(output: Path | None, source: Path) -> Path | None:
    """Refuses a slip of the keyboard that would cost the user a file."""
    if output:
        require(not output.is_dir(), f"--output {output} is a folder. Name a .jsonl file.")
        require(output.resolve() != source.resolve(), "--output would overwrite --input.")
        require(
            not output.exists() or _holds_predictions(output),
            f"--output would overwrite {output}, which does not hold predictions. Name a new .jsonl file.",
        )
    return output


def _holds_predictions(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.readline(10_000)
    return not start or (start.startswith(b'{"id": ') and b'"prediction": ' in start)


def write_test_metrics(folder: Path, scores: Mapping[str, float | str]) -> None:
    path = folder / "test_metrics.json"
    with replacing(path) as file:
        file.write(json.dumps(dict(scores), indent=2).encode() + b"\n")
    print(f"Scores are in {path}", file=sys.stderr)


def score_lines(scores: Mapping[str, float]) -> str:
    width = max(map(len, scores), default=0)
    return "\n".join(printable(f"{name:<{width}}  {score:.4f}") for name, score in scores.items())


def closing_lines(folder: Path, scores: Mapping[str, float], learner: Learner, settings: Mapping[str, Any]) -> str:
    best = folder / "checkpoints" / "best.ckpt"
    lines = [f"Run folder: {folder}"]
    if said := [f"{scores[name]:.1%} {words}" for name, words in learner.headlines.items() if name in scores]:
        lines.insert(0, f"Validation accuracy: {', '.join(said)}")
    elif not scores:
        lines.insert(0, "There was no validation, so best.ckpt is the last epoch.")
    if best.exists():
        model = _naming(best, settings)
        data = settings["data"].get("init_args", {})
        test_data = " --data.test PATH" if "test" in data and data["test"] is None else ""
        board = shlex.quote(str(folder.parent))
        lines += [
            "Next:",
            f"  nsai test {model}{test_data}",
            *[f"  nsai predict {model} --input PATH"] * learner.predicts,
            f"  tensorboard --logdir {board}",
        ]
    return "\n".join(["", *lines])


def stopping_lines(folder: Path, settings: Mapping[str, Any]) -> str:
    model = _naming(folder / "checkpoints" / "last.ckpt", settings)
    return f"The run stopped early. To go on from its last whole epoch:\n  nsai fit {model}"


def _naming(checkpoint: Path, settings: Mapping[str, Any]) -> str:
    """The flags that open a checkpoint, with the config that vouches for any Python of the user's."""
    config = ["--config", str(run_folder_of(str(checkpoint)) / "config.yaml")] * bool(settings["import_from"])
    return shlex.join([*config, "--ckpt_path", str(checkpoint)])
