"""What `validate`, `test` and `predict` print and write, and where."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path

from nsai.errors import require
from nsai.io.atomic import replacing
from nsai.io.outline import printable
from nsai.io.paths import as_path


def run_folder_of(checkpoint: str) -> Path:
    """Return a checkpoint's run folder, or the folder that it was moved to. For a web address, the working folder."""
    folder = Path() if checkpoint.startswith(("http://", "https://")) else as_path(checkpoint).parent
    return folder.parent if folder.name == "checkpoints" else folder


def checked_output(output: Path | None, source: Path | None) -> Path | None:
    """Return ``--output``, unless it looks like a slip of the keyboard that would cost the user a file."""
    if output:
        require(not output.is_dir(), f"--output {output} is a folder. Name a .jsonl file.")
        require(
            output.suffix.lower() not in {".csv", ".tsv", ".xlsx"},
            f"--output {output} would hold JSON Lines, not a table. Name a .jsonl file.",
        )
        require(source is None or output.resolve() != source.resolve(), "--output would overwrite --input.")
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
    """Write ``test_metrics.json``, and say where it is."""
    path = folder / "test_metrics.json"
    with replacing(path) as file:
        file.write(json.dumps(dict(scores), indent=2).encode() + b"\n")
    print(printable(f"Scores are in {path}"), file=sys.stderr)


def score_lines(scores: Mapping[str, float]) -> str:
    """Lay the scores out, one per line."""
    width = max(map(len, scores), default=0)
    return "\n".join(printable(f"{name:<{width}}  {score:.4f}") for name, score in scores.items())
