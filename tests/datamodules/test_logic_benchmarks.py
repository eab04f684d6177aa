"""The labels of the logic benchmarks, against their programs and plain Python."""

import numpy as np
import pytest

from nsai.abduction import ProgramKnowledge
from nsai.datamodules import Kinship, Reachability, Sudoku


@pytest.mark.parametrize("holds", [True, False])
def test_a_board_is_valid_or_has_one_cell_changed(holds):
    generator = np.random.default_rng(0)
    for _ in range(20):
        board = Sudoku(size=9).draw(holds, generator).reshape(9, 9)
        units = [*board, *board.T, *board.reshape(3, 3, 3, 3).swapaxes(1, 2).reshape(9, 9)]
        assert sum(sorted(unit) != list(range(1, 10)) for unit in units) == (0 if holds else 3)


@pytest.mark.parametrize(("data", "symbol"), [(Sudoku(size=4), int), (Reachability(), lambda digit: digit % 2 == 1)])
def test_a_program_gives_its_benchmarks_labels(data, symbol):
    knowledge, generator = ProgramKnowledge(data.program.text), np.random.default_rng(0)
    for holds in [True, False] * 20:
        assert knowledge.deduce(list(map(symbol, data.draw(holds, generator).tolist()))) is holds


def test_clutrr_trains_on_short_chains_and_tests_on_long_ones(real_data):
    data = Kinship()
    lengths = {split: {len(one.facts) - 1 for one in data.examples(split)} for split in ("train", "test")}
    assert lengths == {"train": {2, 3}, "test": set(range(2, 11))}
