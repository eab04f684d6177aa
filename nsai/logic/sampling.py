"""Estimates probabilities by sampling worlds, for a program that is too tangled to compile.

An atom's truth in many worlds is the bits of one Python integer, so that each rule is applied to all of them at once.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nsai.logic.boolean import Valuation
from nsai.logic.ground import Component, GroundProgram

SAMPLES = 100_000

_BITS_IN_MEMORY = 2**30
_MOST_WORLDS_AT_ONCE = 2**21


class Estimate(NamedTuple):
    """Sampled probabilities.

    Attributes:
        probabilities: ``[batch, roots]``, the share of the accepted worlds in which each root holds, or NaN if none.
        standard_errors: ``[batch, roots]``. They are never 0, since a sample cannot show that something is certain.
        accepted: ``[batch]``, how many worlds agreed with the evidence.
    """

    probabilities: NDArray[np.float64]
    standard_errors: NDArray[np.float64]
    accepted: NDArray[np.int64]


class Sampler:
    """Estimates the probabilities of some literals without bias.

    Every row of every batch uses the same random numbers, so a row's estimate depends on that row and the seed alone.

    Args:
        program: The ground program.
        roots: The literals to estimate.
        given: Literals to condition on. The worlds in which one of them is false are rejected.
        samples: The number of worlds per row.
        seed: The seed of the random numbers.
    """

    def __init__(
        self,
        program: GroundProgram,
        roots: Sequence[int],
        given: Sequence[int] = (),
        samples: int = SAMPLES,
        seed: int = 0,
    ) -> None:
        self._program, self._roots, self._given = program, roots, given
        self._samples, self._seed = samples, seed
        self._components = program.components([*roots, *given])
        self._outcomes = defaultdict(list)  # of each choice, those that matter
        for atoms, _ in self._components:
            if atoms[0] in program.outcomes:
                choice, column = program.outcomes[atoms[0]]
                self._outcomes[choice].append((atoms[0], column - program.choices[choice].start))
        atom_count = sum(len(atoms) for atoms, _ in self._components)
        self._worlds_at_once = min(max(_BITS_IN_MEMORY // (atom_count + 1), 1024), _MOST_WORLDS_AT_ONCE)

    def estimate(self, probabilities: NDArray[np.floating]) -> Estimate:
        """Estimate the roots from the ``[batch, outcomes]`` probabilities of the outcomes."""
        counts = np.zeros((len(probabilities), len(self._roots) + 1), dtype=np.int64)  # the evidence comes last
        rows_at_once = max(self._worlds_at_once // self._samples, 1)
        for row in range(0, len(probabilities), rows_at_once):
            rows = slice(row, row + rows_at_once)
            generator = np.random.default_rng(self._seed)
            for done in range(0, self._samples, self._worlds_at_once):
                samples = min(self._worlds_at_once, self._samples - done)
                counts[rows] += self._count(probabilities[rows], samples, generator)
        hits, accepted = counts[:, :-1], counts[:, -1:]
        with np.errstate(divide="ignore", invalid="ignore"):
            return Estimate(hits / accepted, standard_error(hits, accepted), accepted[:, 0])

    def _count(
        self, probabilities: NDArray[np.floating], samples: int, generator: np.random.Generator
    ) -> NDArray[np.int64]:
        """Count, for each row, the accepted worlds in which each root holds, and then all accepted worlds."""
        valuation = Valuation(0)
        for choice, outcomes in self._outcomes.items():
            columns = self._program.choices[choice]
            bounds = probabilities[:, columns.start : columns.stop].cumsum(axis=1, dtype=np.float64)
            bounds /= bounds[:, -1:]
            uniform = generator.random(samples)
            for atom, outcome in outcomes:
                valuation.values[atom] = _packed(uniform < bounds[:, outcome, None])
                if outcome:
                    valuation.values[atom] &= _packed(uniform >= bounds[:, outcome - 1, None])
        derive_all(self._program, self._components, valuation)

        accepted = _packed(np.ones((len(probabilities), samples), dtype=np.bool_))
        for literal in self._given:
            accepted &= valuation.literal(literal)
        byte_count = len(probabilities) * -(-samples // 8)
        counts = []
        for worlds in (*map(valuation.literal, self._roots), accepted):
            packed = np.frombuffer((worlds & accepted).to_bytes(byte_count, "little"), dtype=np.uint8)
            counts.append(np.bitwise_count(packed).reshape(len(probabilities), -1).sum(axis=1, dtype=np.int64))
        return np.stack(counts, axis=1)


def standard_error(hits: Any, trials: Any) -> Any:
    """Give the standard error of ``hits / trials``, for arrays or tensors. Laplace's smoothing keeps it above 0."""
    smoothed = (hits + 1) / (trials + 2)
    return (smoothed * (1 - smoothed) / trials) ** 0.5


def derive_all(program: GroundProgram, components: Sequence[Component], valuation: Valuation[int]) -> None:
    """Give every atom of some components its truth in each world, from that of the outcomes in ``valuation``."""
    values = valuation.values
    for atoms, cyclic in components:
        if cyclic:
            _iterate_cycle(program, atoms, valuation)
        elif atoms[0] not in program.outcomes:
            values[atoms[0]] = valuation.derive(program.rules[atoms[0]])


def _iterate_cycle(program: GroundProgram, atoms: Sequence[int], valuation: Valuation[int]) -> None:
    """Find the least fixed point: start from false, and derive an atom again whenever one of its premises has grown."""
    values = valuation.values
    values.update(dict.fromkeys(atoms, 0))
    users = defaultdict(list)
    for atom in atoms:
        for premise in program.dependencies(atom):
            users[premise].append(atom)
    pending = dict.fromkeys(atoms)
    while pending:
        current, pending = pending, {}
        for atom in current:
            worlds = valuation.derive(program.rules[atom])
            if worlds != values[atom]:
                values[atom] = worlds
                pending.update(dict.fromkeys(users[atom]))


def _packed(holds: NDArray[np.bool_]) -> int:
    """Turn ``[rows, samples]`` truth values into the bits of an integer. Each row starts at a whole byte."""
    return int.from_bytes(np.packbits(holds, axis=1, bitorder="little").tobytes(), "little")
