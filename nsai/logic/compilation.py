"""Compiles a ground program into a decision diagram, with oxidd's binary decision diagrams (BDDs).

A choice among k outcomes is encoded in ⌈log₂ k⌉ neighbouring BDD variables, as a binary search for the outcome. Each
atom's BDD is built from those of its premises. At the end, the variables of each choice are folded back into one node.
`nsai.logic.cycles` solves the cycles.
"""

import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from oxidd.bdd import BDDFunction, BDDManager
from oxidd.util import DDMemoryError

from nsai.logic.boolean import Valuation
from nsai.logic.cycles import solve_cycle
from nsai.logic.diagram import FALSE, TRUE, Diagram
from nsai.logic.ground import Component, GroundProgram, atom_of
from nsai.logic.ordering import candidate_orders

MAX_NODES = 2_000_000

_TRIAL_BUDGET = 200_000
_FULL_ATTEMPTS = 3
_SMALL = 20  # nodes
_STACK_BYTES = 256 * 2**20

# Each manager starts a worker thread, which stays idle here, and which would reserve a gigabyte for its stack.
os.environ.setdefault("OXIDD_STACK_SIZE", str(8 * 2**20))


class _OverBudgetError(Exception):
    pass


def compile_diagram(program: GroundProgram, roots: Sequence[int], max_nodes: int = MAX_NODES) -> Diagram | None:
    """Compile some literals of a ground program into one diagram.

    Several orders of the choices are tried under a small budget, and the smallest diagram is kept. If none fits, the
    orders that got furthest are tried under the whole budget.

    Args:
        program: The ground program. Only the part that the roots depend on is read.
        roots: The literals to compile.
        max_nodes: The most BDD nodes that one attempt may create, with those of its intermediate results.

    Returns:
        The diagram, or ``None`` if no order fits the budget. That depends on the arguments alone.

    Raises:
        NegativeCycleError: If a root depends on a cycle through a negation.
    """
    # oxidd recurses once per variable, which would overflow an ordinary stack on a long chain.
    with ThreadPoolExecutor(1) as executor:
        usual_size = threading.stack_size(_STACK_BYTES)
        try:
            search = executor.submit(_search_orders, program, roots, max_nodes)
        finally:
            threading.stack_size(usual_size)
        return search.result()


def join_diagrams(diagrams: Sequence[Diagram]) -> Diagram:
    """Make one diagram of those of several programs. Its outcomes and its roots are theirs, in the same order."""
    shifted: list[Diagram] = []
    nodes = columns = choices = 0
    for diagram in diagrams:
        numbers = np.arange(len(diagram.heights))
        numbers[TRUE + 1 :] += nodes  # all share the two terminal nodes
        heights = diagram.heights[TRUE + 1 :] if shifted else diagram.heights
        edges = numbers[diagram.sources], numbers[diagram.targets], diagram.columns + columns
        shifted.append(Diagram(*edges, heights, numbers[diagram.roots], diagram.choices + choices))
        nodes += diagram.node_count - 1
        columns += len(diagram.choices)
        choices += int(diagram.choices.max(initial=-1)) + 1
    return Diagram(*map(np.concatenate, zip(*shifted, strict=True)))


def _search_orders(program: GroundProgram, roots: Sequence[int], max_nodes: int) -> Diagram | None:
    components = program.components(roots)
    orders = candidate_orders(program, components, roots)
    size = sum(len(rule.body) + 1 for atoms, _ in components for atom in atoms for rule in program.rules[atom])
    budget = min(_TRIAL_BUDGET + 4 * size, max_nodes)
    diagrams, progress = [], []
    for order in orders:
        compiler = _Compiler(program, order, budget)
        if (diagram := compiler.compile(components, roots)) is not None:
            diagrams.append(diagram)
            if diagram.node_count <= _SMALL + 2 * len(order) + len(roots):  # no other order could gain much
                break
        progress.append(compiler.steps)
    if diagrams or budget == max_nodes:
        return min(diagrams, key=lambda diagram: diagram.edge_count, default=None)

    for _, order in sorted(zip(progress, orders, strict=True), key=lambda trial: -trial[0])[:_FULL_ATTEMPTS]:
        if (diagram := _Compiler(program, order, max_nodes).compile(components, roots)) is not None:
            return diagram
    return None


class _Compiler:
    """One attempt to compile, under one order of the choices. ``steps`` counts how far it got."""

    def __init__(self, program: GroundProgram, order: Sequence[int], budget: int) -> None:
        self._program = program
        self._budget = budget
        self.steps = 0
        self._manager = BDDManager(budget * 5 // 4 + 1024, min(budget, 2**20) + 1024, 1)
        self._valuation = Valuation(self._manager.false())
        self._first_variables = {}  # of each choice
        self._choices: list[int] = []  # of each variable
        for choice in order:
            self._first_variables[choice] = len(self._choices)
            self._choices += [choice] * (len(program.choices[choice]) - 1).bit_length()
        self._manager.add_vars(len(self._choices))

    def compile(self, components: Sequence[Component], roots: Sequence[int]) -> Diagram | None:
        """Build the diagram, or return ``None`` if the budget is spent first."""
        try:
            return self._fold(self._build(components, roots))
        except (_OverBudgetError, DDMemoryError):
            return None

    def _build(self, components: Sequence[Component], roots: Sequence[int]) -> list[BDDFunction]:
        program, valuation = self._program, self._valuation
        # A cycle need not be solved for the atoms that nothing outside of it reads.
        read_from_outside = set(map(atom_of, roots))
        for atoms, _ in components:
            read_from_outside |= {other for atom in atoms for other in program.dependencies(atom)}.difference(atoms)
        for atoms, cyclic in components:
            if cyclic:
                solve_cycle(program, atoms, read_from_outside, valuation, self._count_step)
            elif atoms[0] in program.outcomes:
                valuation.values[atoms[0]] = self._outcome(*program.outcomes[atoms[0]])
            else:
                valuation.values[atoms[0]] = valuation.derive(program.rules[atoms[0]])
            self._count_step()
        functions = list(map(valuation.literal, roots))
        self._count_step()
        return functions

    def _count_step(self) -> None:
        # oxidd collects garbage in the background once it is nearly full, which is only after the budget is spent.
        if self._manager.approx_num_inner_nodes() > self._budget or self._manager.gc_count():
            raise _OverBudgetError
        self.steps += 1

    def _outcome(self, choice: int, column: int) -> BDDFunction:
        columns, variable = self._program.choices[choice], self._first_variables[choice]
        function = self._valuation.true
        while len(columns) > 1:
            first, second = _halves(columns)
            function &= self._manager.var(variable) if column in first else self._manager.not_var(variable)
            columns, variable = first if column in first else second, variable + 1
        return function

    def _fold(self, functions: Sequence[BDDFunction]) -> Diagram:
        """Turn BDDs into a diagram whose nodes test whole choices."""
        choices = self._program.choices
        numbers = {self._valuation.false: FALSE, self._valuation.true: TRUE}
        roots = [numbers.setdefault(function, len(numbers)) for function in functions]
        queue = list(numbers)[TRUE + 1 :]
        edges = []
        levels = [0, 0]
        for source, function in enumerate(queue, start=TRUE + 1):  # the list grows meanwhile
            levels.append(function.node_var() or 0)
            choice = self._choices[levels[-1]]
            for columns, child in self._children(function, choices[choice], self._first_variables[choice]):
                if (target := numbers.get(child)) is None:
                    target = numbers[child] = len(numbers)
                    queue.append(child)
                if target != FALSE:
                    edges.extend([(source, target, column) for column in columns])

        heights = [0] * len(numbers)
        for source, target, _ in sorted(edges, key=lambda edge: -levels[edge[0]]):
            heights[source] = max(heights[source], heights[target] + 1)
        sources, targets, columns_of_edges = np.array(edges, dtype=np.int64).reshape(-1, 3).T
        owners = np.arange(len(choices)).repeat(list(map(len, choices)))
        return Diagram(sources, targets, columns_of_edges, np.array(heights), np.array(roots, dtype=np.int64), owners)

    def _children(self, function: BDDFunction, columns: range, variable: int) -> Iterator[tuple[range, BDDFunction]]:
        """Follow the binary search for one choice's outcome, from ``variable`` on, and yield where each ends."""
        top = function.node_var()
        if len(columns) == 1 or top is None or self._choices[top] != self._choices[variable]:
            yield columns, function
            return
        cofactors = function.cofactors() if top == variable else None
        for half, child in zip(_halves(columns), cofactors or (function, function), strict=True):
            yield from self._children(child, half, variable + 1)


def _halves(columns: range) -> tuple[range, range]:
    middle = len(columns) // 2
    return columns[:middle], columns[middle:]
