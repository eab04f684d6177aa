"""The tasks of the race, as programs that nsai and DeepLog both read. This module imports neither.

DeepLog's parser needs arithmetic in prefix form, so sums and peers are written out as facts where that is shorter.
"""

import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

import torch

BATCH = 64


class Task(NamedTuple):
    """A program in which `value(I,V)` is a network's value V for the input I, or `value(I)` its single fact."""

    rules: str
    query: str
    inputs: int
    values: list[str] | None
    peer_rules: str | None = None  # where DeepLog needs another program for the same probabilities
    units: list[list[int]] | None = None  # `peer_rules` is one constraint, which applies to each of these

    def logits(self) -> torch.Tensor:
        """``[batch, inputs, values]``, the same in every process."""
        shape = BATCH, self.inputs, len(self.values or "ab")
        return torch.randn(shape, generator=torch.Generator().manual_seed(0)).requires_grad_()


def cpu_seconds(step: Callable[[], object]) -> float:
    """The mean CPU time of a step, over at least a fifth of a second and after one step to warm up."""
    step()
    start, steps = time.process_time(), 0
    while (spent := time.process_time() - start) < 0.2:
        step()
        steps += 1
    return spent / steps


def addition(digits: int) -> Task:
    rules = "".join(f"n0({n},0).\n" for n in (0, 1))
    for place, n in itertools.product(range(digits), (0, 1)):
        slot = n * digits + place + 1
        rules += f"n{place + 1}({n},B) :- n{place}({n},A), value({slot},D), is(B,+(D,*(10,A))).\n"
    rules += f"sum(S) :- n{digits}(0,A), n{digits}(1,B), is(S,+(A,B)).\n"
    return Task(rules, "sum(S)", 2 * digits, list("0123456789"))


def _all_different(units: list[list[int]]) -> str:
    pairs = (
        f"pair({n},{a + 1},{b + 1}).\n" for n, unit in enumerate(units) for a, b in itertools.combinations(unit, 2)
    )
    rules = "repeats(U) :- pair(U,A,B), value(A,V), value(B,V).\nbroken :- repeats(U).\nvalid :- not(broken).\n"
    return "".join(pairs) + rules


def sudoku(box: int) -> Task:
    size = box * box
    cells = torch.arange(size * size).view(size, size)
    units = torch.cat([cells, cells.T, cells.view(box, box, box, box).transpose(1, 2).reshape(size, size)]).tolist()
    task = Task(_all_different(units), "valid", size * size, list(map(str, range(size))))
    return task if box == 2 else task._replace(peer_rules=_all_different([list(range(size))]), units=units)


def grid(side: int) -> Task:
    """DeepLog's own grounder has no tabling, so it gets the disjunction of the simple paths."""
    nodes = side * side
    edges = [(a, a + 1) for a in range(nodes) if a % side < side - 1] + [(a, a + side) for a in range(nodes - side)]
    steps = [(*ends, n) for n, edge in enumerate(edges, start=1) for ends in (edge, edge[::-1])]
    rules = "".join(f"step({a},{b}) :- value({n}).\n" for a, b, n in steps)
    walks = f"""walk({nodes - 1},Seen).
walk(A,Seen) :- \\==(A,{nodes - 1}), step(A,B), unseen(B,Seen), walk(B,seen(B,Seen)).
unseen(A,nobody).
unseen(A,seen(B,Seen)) :- \\==(A,B), unseen(A,Seen).
across :- walk(0,seen(0,nobody)).
"""
    reach = f"reached(0).\nreached(B) :- reached(A), step(A,B).\nacross :- reached({nodes - 1}).\n"
    return Task(rules + reach, "across", len(edges), None, rules + walks)


def kinship(links: int) -> Task:
    """Uncertain links, and fixed rules that compose them in any order."""
    kinds = {
        "p": ("father", "mother"),
        "c": ("son", "daughter"),
        "s": ("brother", "sister"),
        "gp": ("grandfather", "grandmother"),
        "gc": ("grandson", "granddaughter"),
        "u": ("uncle", "aunt"),
        "n": ("nephew", "niece"),
        "w": ("husband", "wife"),
    }
    table = "p p gp,c c gc,p s u,s c n,s s s,s p p,c s c,p c s,c p w,w c c,p w p,s gp gp,gc s gc,w gc gc,c u s,c gp p"
    rules = "".join(
        f"composes({first},{kinds[b][gender]},{kinds[c][gender]}).\n"
        for a, b, c in map(str.split, table.split(","))
        for first, gender in itertools.product(kinds[a], (0, 1))
    )
    for i, k in itertools.combinations(range(links + 1), 2):
        if k == i + 1:
            rules += f"r{i}_{k}(R) :- value({k},R).\n"
        rules += "".join(f"r{i}_{k}(C) :- r{i}_{j}(A), r{j}_{k}(B), composes(A,B,C).\n" for j in range(i + 1, k))
    return Task(rules, f"r0_{links}(R)", links, [name for pair in kinds.values() for name in pair])


TASKS = {
    "addition_1": addition(1),
    "addition_2": addition(2),
    "sudoku_4": sudoku(2),
    "sudoku_9": sudoku(3),
    "grid_4": grid(4),
    "grid_6": grid(6),
    "kinship_4": kinship(4),
    "kinship_10": kinship(10),
}
