"""Which rows of a user's table validate."""

import hashlib
from collections.abc import Hashable
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from nsai.datamodules.splits import Inputs, content_keys, held_out_apart, report_division
from nsai.io.image_files import listed_file
from nsai.rules import RuleBase
from nsai.rules.tables.binding import Binding
from nsai.rules.tables.columns import Columns
from nsai.rules.tables.reading import InputColumns

_FEWEST_TO_HOLD_OUT = 10


def held_out_rows(
    table: Columns, rules: RuleBase, inputs: InputColumns, share: float, seed: int
) -> tuple[Columns, Columns]:
    """Hold out a share of the labelled rows, with the guarantees of `held_out_apart`.

    Returns:
        The rows to train on, and those to validate on, of which there may be none.
    """
    labels = Binding(rules).labels(table)
    known = ~np.isnan(labels)
    labelled, labels = np.asarray(known.any(axis=1)), labels[:, known.any(axis=0)]
    if not share or labelled.sum() < _FEWEST_TO_HOLD_OUT:
        return table, table.rows(np.zeros(len(table), dtype=bool))
    classes = np.concatenate([labels >= 0.5, labels < 0.5], axis=1)
    division = held_out_apart(input_keys(table, inputs), classes, share, seed, eligible=labelled)
    report_division(division, len(table))
    train, val = (table.rows(np.isin(np.arange(len(table)), side.numpy())) for side in division)
    return train, val


def input_keys(table: Columns, inputs: InputColumns) -> Inputs:
    """Identify each row's input for the network. Rules alone cannot learn a row by heart, so those rows have none."""
    inputs.require_in(table)
    if inputs.features:
        hashed = [pd.util.hash_array(np.array(table.text(name), dtype=object)) for name in inputs.features]
        return [[key] for key in content_keys(torch.from_numpy(np.stack(hashed, axis=1).view(np.int64)))]
    if inputs.image:
        names, folder = table.text(inputs.image), Path(table.origin).parent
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
