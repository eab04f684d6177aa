"""Three ways to get the probabilities of a query's answers from those of the outcomes. `solver_for` picks one.

Each gives a table of log-probabilities, conditioned on the evidence, with these columns for n answers:

- `NO_ANSWER`: no answer holds;
- the next n: this answer holds, and no other does;
- the last n: this answer holds.
"""

import functools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor

from nsai.logic.compilation import compile_diagram
from nsai.logic.evaluation import Evaluator
from nsai.logic.ground import GroundProgram, atom_of
from nsai.logic.sampling import Sampler
from nsai.transfer import to_device

NO_ANSWER = 0
Method = Literal["exact", "factored", "sampled"]

_DIAGRAMS_KEPT = 512


class Solver(ABC):
    """Computes the table of the module's docstring for one ground program."""

    method: ClassVar[Method]

    @abstractmethod
    def table(self, log_outcomes: Tensor, wanted: Sequence[int] = ()) -> Tensor:
        """Turn ``[batch, outcomes]`` log-probabilities into the ``[batch, 1 + 2 * answers]`` table.

        Training names a ``wanted`` column for each row, which alone is sure to have a gradient. The table is then joint
        with the evidence and not conditioned on it, or nothing could be learned about what is always observed.
        """

    @abstractmethod
    def worlds(self, log_weights: Tensor, columns: Sequence[int]) -> Tensor:
        """Find for each row the heaviest world in which the event of its column happens.

        Returns:
            ``[batch, outcomes]``, which is 1 for each outcome of that world. A choice with no such outcome takes its
            heaviest. Unless the method is exact, the event may fail to happen in the world.
        """


def solver_for(
    program: GroundProgram, answers: Sequence[int], evidence: Sequence[int], max_nodes: int, samples: int
) -> Solver:
    """Compile the answers whole if the budget allows, or else a single one's constraints apart, or else sample."""
    events = _events(program, answers)
    given = [_conjunction(program, evidence)] if evidence else []
    joint = [_conjunction(program, [event, *given]) for event in events]
    if whole := _compiled(program, [*joint, *given], max_nodes):
        return Exact(whole, has_evidence=bool(evidence))
    if len(answers) == 1 and not evidence and (factors := _factors(program, answers[0], max_nodes)):
        return Factored(factors)
    return Sampled(program, events, evidence, samples)


class Part(NamedTuple):
    """A diagram, and the column that each of its outcomes has in the whole ground program."""

    evaluator: Evaluator
    columns: Tensor  # [outcomes]


class Exact(Solver):
    """One diagram has a root for each column, so an example's label only selects a root."""

    method = "exact"

    def __init__(self, part: Part, has_evidence: bool) -> None:
        self.part, self._has_evidence = part, has_evidence

    def table(self, log_outcomes: Tensor, wanted: Sequence[int] = ()) -> Tensor:
        """Evaluate the diagram and, outside training, divide by the probability of the evidence."""
        evaluator, columns = self.part  # the columns ascend, so as many as there are means all
        is_whole = len(columns) == log_outcomes.shape[1]
        roots = evaluator.from_logs(log_outcomes if is_whole else _selected(log_outcomes, columns))
        if not self._has_evidence:
            return roots
        return roots[:, :-1] if wanted else roots[:, :-1] - roots[:, -1:].nan_to_num(neginf=0)

    def worlds(self, log_weights: Tensor, columns: Sequence[int]) -> Tensor:
        """Run the Viterbi algorithm from each row's root."""
        evaluator, own = self.part
        best = evaluator.most_probable(_selected(log_weights, own), torch.tensor(columns, device=log_weights.device))
        return torch.zeros_like(log_weights).index_copy_(1, own.to(log_weights.device), best.outcomes)


class Factored(Solver):
    """The answer is a conjunction of constraints, whose exact probabilities are multiplied as if independent.

    The product is 1 just where the conjunction is certain, so it trains towards the same networks. Constraints of one
    form, such as Sudoku's rows, columns and boxes, share a diagram and are evaluated together.
    """

    method = "factored"

    def __init__(self, factors: Sequence[Part]) -> None:
        by_diagram = defaultdict(list)
        for evaluator, columns in factors:
            by_diagram[evaluator].append(columns)
        self._groups = [(evaluator, torch.stack(columns)) for evaluator, columns in by_diagram.items()]

    def table(self, log_outcomes: Tensor, wanted: Sequence[int] = ()) -> Tensor:
        """Add up the constraints' log-probabilities."""
        holds = log_outcomes.new_zeros(len(log_outcomes))
        for evaluator, columns in self._groups:  # [constraints, outcomes]
            rows = _selected(log_outcomes, columns.flatten()).view(len(holds) * len(columns), -1)
            holds = holds + evaluator.from_logs(rows).view(len(holds), -1).sum(dim=1)
        fails = holds.clamp_max(-torch.finfo(holds.dtype).eps).expm1().neg().log()
        return torch.stack([fails, holds, holds], dim=1)

    def worlds(self, log_weights: Tensor, columns: Sequence[int]) -> Tensor:
        """Where the answer is to hold, satisfy the constraints greedily, each given the outcomes fixed before it."""
        roots = torch.zeros(len(log_weights), dtype=torch.long, device=log_weights.device)
        narrowed, fixed = log_weights.clone(), torch.zeros_like(log_weights)
        for evaluator, constraints in self._groups:
            for own in constraints.to(log_weights.device):
                best = evaluator.most_probable(narrowed.index_select(1, own), roots)
                is_possible = best.log_probability[:, None] > -torch.inf
                narrowed.index_copy_(1, own, best.outcomes.log().where(is_possible, narrowed.index_select(1, own)))
                fixed.index_copy_(1, own, best.outcomes.maximum(fixed.index_select(1, own)))
        return fixed * fixed.new_tensor([column != NO_ANSWER for column in columns])[:, None]


class Sampled(Solver):
    """Estimates from sampled worlds, with the score-function estimator for the gradient."""

    method = "sampled"

    def __init__(self, program: GroundProgram, events: Sequence[int], evidence: Sequence[int], samples: int) -> None:
        self._program, self._events, self._evidence, self.samples = program, events, evidence, samples

    def table(self, log_outcomes: Tensor, wanted: Sequence[int] = ()) -> Tensor:
        """Count worlds. Training draws new ones at each step, and evaluation always draws the same.

        The derivative of log P(event, evidence) by an outcome's log-probability is
        P(outcome | event, evidence) − P(outcome).
        """
        seed = int(torch.randint(2**31, ())) if wanted else 0
        shares, accepted = self._estimate(log_outcomes, self._events, [], seed)
        table = shares.nan_to_num().log()
        if not wanted:
            return table
        outcomes = list(self._program.outcomes)
        table = table + (accepted[:, None] / self.samples).log()  # the probability of the evidence
        derivatives = -log_outcomes.detach().exp()
        for column in set(wanted):
            rows = [row for row, own in enumerate(wanted) if own == column]
            derivatives[rows] += self._estimate(log_outcomes[rows], outcomes, [self._events[column]], seed)[0]
        surrogate = (derivatives.nan_to_num() * log_outcomes.nan_to_num(neginf=0)).sum(dim=1, keepdim=True)
        return table + (surrogate - surrogate.detach())

    def worlds(self, log_weights: Tensor, columns: Sequence[int]) -> Tensor:
        """Leave every choice at its heaviest outcome."""
        return torch.zeros_like(log_weights)

    def _estimate(
        self, log_outcomes: Tensor, roots: Sequence[int], given: Sequence[int], seed: int
    ) -> tuple[Tensor, Tensor]:
        """Return each root's share of the worlds that agree with ``given`` and the evidence, and how many do."""
        sampler = Sampler(self._program, roots, [*given, *self._evidence], self.samples, seed)
        estimate = sampler.estimate(log_outcomes.detach().exp().numpy(force=True))
        shares, accepted = (torch.from_numpy(part).float() for part in (estimate.probabilities, estimate.accepted))
        return shares.to(log_outcomes.device), accepted.to(log_outcomes.device)

    def standard_errors(self, log_outcomes: Tensor, columns: Sequence[int]) -> list[float]:
        """Return the standard error of the probability in one column of each row's table."""
        sampler = Sampler(self._program, self._events, self._evidence, self.samples)
        errors = sampler.estimate(log_outcomes.exp().numpy(force=True)).standard_errors
        return [float(row[column]) for row, column in zip(errors, columns, strict=True)]


def _selected(table: Tensor, columns: Tensor) -> Tensor:
    return table.index_select(1, to_device(columns, table.device))


def _conjunction(program: GroundProgram, literals: Sequence[int]) -> int:
    return literals[0] if len(literals) == 1 else program.add_rule(program.atom(), literals)


def _events(program: GroundProgram, answers: Sequence[int]) -> list[int]:
    """Add a literal for each column of the table, with rules whose total size is linear in the number of answers."""
    if len(answers) == 1:
        return [~answers[0], answers[0], answers[0]]
    none = _conjunction(program, [~answer for answer in answers])
    several = program.add_rule(program.atom(), answers, at_least=2) if answers else program.atom()
    return [none, *(_conjunction(program, [answer, ~several]) for answer in answers), *answers]


def _factors(program: GroundProgram, literal: int, max_nodes: int) -> list[Part] | None:
    """Split a literal that does not compile into conjuncts that do, or return ``None`` if it has no such form."""
    conjuncts, followed = [literal], set()
    while len(conjuncts) == 1 and conjuncts[0] not in followed:
        followed.add(conjuncts[0])
        conjuncts = _conjuncts(program, conjuncts[0])
    if len(conjuncts) < 2:
        return None
    factors = []
    for conjunct in conjuncts:
        part = _compiled(program, [conjunct], max_nodes)
        is_cyclic = part is None and program.components([conjunct])[-1].cyclic  # splitting it would never end
        parts = [part] if part else None if is_cyclic else _factors(program, conjunct, max_nodes)
        if parts is None:
            return None
        factors += parts
    return factors


def _conjuncts(program: GroundProgram, literal: int) -> list[int]:
    """Unfold a literal by one step: an atom into its only rule's body, and a negation into those of its rules."""
    atom = atom_of(literal)
    rules = program.rules[atom]
    bodies = [[premise for premise in rule.body if not _is_certain(program, premise)] for rule in rules]
    if atom in program.outcomes or (literal >= 0 and len(rules) != 1):
        return [literal]
    return bodies[0] if literal >= 0 else [~_conjunction(program, body) for body in bodies]


def _is_certain(program: GroundProgram, literal: int) -> bool:
    atom = atom_of(literal)
    rules = program.rules[atom]
    return any(not rule.body for rule in rules) if literal >= 0 else not (rules or atom in program.outcomes)


class _Form(NamedTuple):
    """A ground program and its roots with no names. Its first atoms are the outcomes, in order."""

    choice_sizes: tuple[int, ...]
    rules: tuple[tuple[tuple[tuple[int, ...], int], ...], ...]  # of each further atom, the bodies and their `needed`
    roots: tuple[int, ...]


def _compiled(program: GroundProgram, roots: Sequence[int], max_nodes: int) -> Part | None:
    """Compile what some literals depend on. Parts that differ only in their names are compiled once."""
    atoms = list(dict.fromkeys(map(atom_of, roots)))
    reached = set(atoms)
    for atom in atoms:  # the list grows meanwhile
        atoms += [other for other in program.dependencies(atom) if other not in reached]
        reached.update(program.dependencies(atom))
    choices = sorted({program.outcomes[atom][0] for atom in atoms if atom in program.outcomes})
    columns = [column for choice in choices for column in program.choices[choice]]
    derived = [atom for atom in atoms if atom not in program.outcomes]
    positions = {column: position for position, column in enumerate(columns)}
    numbers = {atom: positions[program.outcomes[atom][1]] for atom in atoms if atom in program.outcomes}
    numbers |= {atom: number for number, atom in enumerate(derived, start=len(columns))}

    def renumbered(literals: Sequence[int]) -> tuple[int, ...]:
        return tuple(numbers[literal] if literal >= 0 else ~numbers[~literal] for literal in literals)

    rules = tuple(tuple((renumbered(rule.body), rule.needed) for rule in program.rules[atom]) for atom in derived)
    form = _Form(tuple(len(program.choices[choice]) for choice in choices), rules, renumbered(roots))
    evaluator = _evaluator(form, max_nodes)
    return Part(evaluator, torch.tensor(columns, dtype=torch.long)) if evaluator else None


@functools.lru_cache(_DIAGRAMS_KEPT)
def _evaluator(form: _Form, max_nodes: int) -> Evaluator | None:
    program = GroundProgram()
    for size in form.choice_sizes:
        program.add_choice(size)
    for atom, rules in [(program.atom(), rules) for rules in form.rules]:
        for body, needed in rules:
            program.add_rule(atom, body, needed)
    diagram = compile_diagram(program, form.roots, max_nodes)
    return None if diagram is None else Evaluator(diagram)
