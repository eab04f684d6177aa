"""What `validate`, `test` and `predict` print and write, and where."""

import hashlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nsai.errors import require
from nsai.io.atomic import replacing
from nsai.io.outline import printable
from nsai.io.paths import as_path
from nsai.io.run_files import next_test_file
from nsai.ratios import Count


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


def write_test_metrics(
    folder: Path, scores: Mapping[str, float | str], counts: Mapping[str, Count], setup: Mapping[str, Any]
) -> None:
    """Write ``test_metrics.json`` or, beside an earlier one, the next numbered file, and say where it is.

    The file is one flat object. After the scores come their counts, under ``count/``, and then under ``setup/`` each
    setting that they were made with.

    Args:
        folder: The run folder.
        scores: Each under its name, which starts with ``test/``.
        counts: What each score rests on.
        setup: Nested settings. One that names a file is written with the file's SHA-256, since it may be edited later.
    """
    record: dict[str, Any] = dict(scores)
    record |= {f"count/{name.removeprefix('test/')}": counts[name].number for name in scores if name in counts}
    for name, value in _flattened(setup):
        record[f"setup/{name}"] = value
        if isinstance(value, str) and os.path.isfile(value):  # noqa: PTH113 (`Path` raises on a long text)
            with Path(value).open("rb") as source:
                record[f"setup/{name}.sha256"] = hashlib.file_digest(source, "sha256").hexdigest()
    path = next_test_file(folder, "test_metrics.json")
    with replacing(path) as file:
        file.write(json.dumps(record, indent=2, default=str).encode() + b"\n")
    print(printable(f"Scores are in {path}"), file=sys.stderr)


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each setting that has a value, under the name of its flag. A list is given as text, as a flag takes it."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, prefix if name == "init_args" else f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", json.dumps(value, default=str) if isinstance(value, list | tuple) else value


def score_lines(scores: Mapping[str, float], counts: Mapping[str, Count]) -> str:
    """Lay the scores out, one per line, each with what it rests on. A user's callback may log one with no count."""
    width = max(map(len, scores), default=0)
    lines = (
        f"{name:<{width}}  {score:.4f}" + (f"  ({counts[name]})" if name in counts else "")
        for name, score in scores.items()
    )
    return "\n".join(map(printable, lines))
