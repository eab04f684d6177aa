"""Which rows of a user's table validate."""

import hashlib
from collections.abc import Hashable
from pathlib import Path

import numpy as np
import torch

from nsai.datamodules.splits import Inputs, content_keys, held_out_apart, report_division
from nsai.io.columns import Table
from nsai.io.image_files import listed_file
from nsai.rules import RuleBase
from nsai.rules.tables.binding import Binding
from nsai.rules.tables.reading import InputColumns

_FEWEST_TO_HOLD_OUT = 10


def held_out_rows(table: Table, rules: RuleBase, inputs: InputColumns, share: float, seed: int) -> tuple[Table, Table]:
    """Hold out a share of the labelled rows, with the guarantees of `held_out_apart`.

    Returns:
        The rows to train on, and those to validate on, of which there may be none.
    """
    columns = [side for _, labels in Binding(rules).label_columns(table) for side in (labels >= 0.5, labels < 0.5)]
    classes = np.array(columns, dtype=bool).reshape(len(columns), len(table)).T  # both are false for no label
    labelled = np.asarray(classes.any(axis=1))
    if not share or labelled.sum() < _FEWEST_TO_HOLD_OUT:
        return table, table.take(np.zeros(len(table), dtype=bool))
    division = held_out_apart(input_keys(table, inputs), classes, share, seed, eligible=labelled)
    report_division(division, len(table))
    train, val = (table.take(np.isin(np.arange(len(table)), side.numpy())) for side in division)
    return train, val


def input_keys(table: Table, inputs: InputColumns) -> Inputs:
    """Identify each row's input for the network. Rules alone cannot learn a row by heart, so those rows have none."""
    inputs.require_in(table)
    if inputs.features:
        hashed = [table.convert(name, lambda cell: hash(cell) % 2**53) for name in inputs.features]  # exact in float64
        return [[key] for key in content_keys(torch.from_numpy(np.stack(hashed, axis=1).astype(np.int64)))]
    if inputs.image:
        names, folder = table.text(inputs.image), table.path.parent
        keys = {name: _file_key(listed_file(folder, name)) for name in set(names)}
        return [[keys[name]] for name in names]
    if inputs.text:
        return [[" ".join(text.casefold().split())] for text in table.text(inputs.text)]
    return [()] * len(table)


def _file_key(path: Path) -> Hashable:
    try:
        return hashlib.blake2b(path.read_bytes()).digest()
    except OSError:  # decoding the images reports it, with its line
        return path
