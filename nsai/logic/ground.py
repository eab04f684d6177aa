"""A ground program: rules without variables, over atoms that independent random choices make true.

A *choice* picks exactly one of its *outcomes*. The outcomes of all choices are numbered in a row, and those numbers
are the columns of every ``[batch, outcomes]`` tensor of probabilities. So a program holds no probabilities, and one
compilation serves all of their values. A *world* is one outcome per choice. In each world, the atoms that hold are
the least fixed point of the rules.

A *literal* is an atom's number ``a``, or ``~a`` for its negation.
"""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import networkx as nx

from nsai.errors import UserError


class Rule(NamedTuple):
    """One way to derive an atom: from at least ``needed`` of the literals of ``body``. ``source`` is the caller's."""

    body: tuple[int, ...]
    needed: int
    source: object = None


class Component(NamedTuple):
    """A strongly connected component: one atom, or the atoms of a cycle."""

    atoms: list[int]
    cyclic: bool


class NegativeCycleError(UserError):
    """An atom depends on its own negation. ``head`` is an atom on the cycle, and ``rule`` is its negating rule."""

    def __init__(self, message: str, head: int, rule: Rule) -> None:
        super().__init__(message)
        self.head, self.rule = head, rule


def atom_of(literal: int) -> int:
    """Return the atom of a literal."""
    return max(literal, ~literal)


class GroundProgram:
    """A ground program, which starts empty. For ``0.3::rain. wet :- rain.``::

        program = GroundProgram()
        rain, _ = program.add_choice(2)  # the probabilities will be [0.3, 0.7]
        program.add_rule(program.atom("wet"), [rain])

    Attributes:
        names: The name of each atom, or ``None``.
        rules: The rules of each atom.
        choices: The outcomes of each choice, as a range of columns.
        outcomes: For each atom that stands for an outcome, its choice and its column.
    """

    def __init__(self) -> None:
        self.names: list[Hashable] = []
        self.rules: list[list[Rule]] = []
        self.choices: list[range] = []
        self.outcomes: dict[int, tuple[int, int]] = {}
        self._atoms: dict[Hashable, int] = {}

    def atom(self, name: Hashable = None) -> int:
        """Return the atom of this name, which is added if it is new. With no name, add a nameless atom."""
        if name in self._atoms:
            return self._atoms[name]
        if name is not None:
            self._atoms[name] = len(self.names)
        self.names.append(name)
        self.rules.append([])
        return len(self.names) - 1

    def add_choice(self, size: int) -> list[int]:
        """Add a choice among ``size`` outcomes, which take the next columns. A fact that may hold has two.

        Returns:
            A nameless atom for each outcome. These atoms take no rules.
        """
        start = len(self.outcomes)
        columns = range(start, start + size)
        atoms = [self.atom() for _ in columns]
        self.outcomes |= {atom: (len(self.choices), column) for atom, column in zip(atoms, columns, strict=True)}
        self.choices.append(columns)
        return atoms

    def add_rule(self, head: int, body: Iterable[int] = (), at_least: int | None = None, source: object = None) -> int:
        """Derive ``head`` from all of the literals of ``body``, or from ``at_least`` of them.

        Returns:
            ``head``, so that ``add_rule(program.atom(), literals)`` gives an atom for a conjunction.
        """
        if head in self.outcomes:
            raise ValueError(f"Atom {head} is an outcome of a choice, so no rule can derive it.")
        literals = tuple(body)
        self.rules[head].append(Rule(literals, len(literals) if at_least is None else at_least, source))
        return head

    def dependencies(self, atom: int) -> list[int]:
        """List the atoms in the bodies of an atom's rules, each once, in the order of the rules."""
        return list(dict.fromkeys(atom_of(literal) for rule in self.rules[atom] for literal in rule.body))

    def components(self, roots: Sequence[int]) -> list[Component]:
        """Split the atoms that some literals depend on into components, each after those that it depends on.

        Raises:
            NegativeCycleError: If a cycle passes through a negation.
        """
        graph: nx.DiGraph[int] = nx.DiGraph()
        pending = list(dict.fromkeys(map(atom_of, roots)))
        graph.add_nodes_from(pending)
        for atom in pending:
            dependencies = self.dependencies(atom)
            pending.extend(other for other in dependencies if other not in graph)
            graph.add_edges_from(zip(itertools.repeat(atom), dependencies))
        condensed = nx.condensation(graph)
        components = []
        for node in reversed(list(nx.topological_sort(condensed))):
            members = condensed.nodes[node]["members"]
            atoms = sorted(members)
            cyclic = len(atoms) > 1 or graph.has_edge(atoms[0], atoms[0])
            if cyclic:
                self._require_positive(members)
            components.append(Component(atoms, cyclic))
        return components

    def _require_positive(self, cycle: set[int]) -> None:
        for atom in sorted(cycle):
            for rule in self.rules[atom]:
                if any(~literal in cycle for literal in rule.body):
                    raise NegativeCycleError(f"{self.names[atom]} depends on its own negation.", atom, rule)
