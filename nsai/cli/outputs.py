"""What `validate`, `test` and `predict` print and write, and where."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path

from nsai.errors import require
from nsai.io.atomic import replacing
from nsai.io.outline import printable


def run_folder_of(checkpoint: str) -> Path:
    """For a checkpoint that was moved out of its run, the folder that it lies in; for a URL, the working one."""
    folder = Path() if "://" in checkpoint else Path(checkpoint).parent
    return folder.parent if folder.name == "checkpoints" else folder


def checked_output(output: Path | None, source: Path) -> Path | None:
    """Refuses a slip of the keyboard that would cost the user a file."""
    if output:
        require(not output.is_dir(), f"--output {output} is a folder. Name a .jsonl file.")
        require(
            output.suffix.lower() not in {".csv", ".tsv", ".xlsx"},
            f"--output {output} would hold JSON Lines, not a table. Name a .jsonl file.",
        )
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
