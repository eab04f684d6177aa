"""Grounds a program with clingo, as far as some goals need it. `nsai.logic.translation` writes what clingo reads."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import clingo

from nsai.errors import UserError
from nsai.logic.arithmetic import EvaluationError
from nsai.logic.builtins import BUILTINS
from nsai.logic.choices import Choice, ground_choice
from nsai.logic.ground import GroundProgram
from nsai.logic.program import Annotation, Clause, Program
from nsai.logic.syntax import Place
from nsai.logic.terms import Bindings, Predicate, Struct, Term, instance, standard_order, unify, variables
from nsai.logic.translation import Translation

MAX_ATOMS = 1_000_000


class Grounding(NamedTuple):
    """The part of a program that some goals depend on.

    Attributes:
        program: The ground program. Its atoms are named by `Struct` terms, and each rule's ``source`` is its `Clause`.
            An atom that depends on no choice has one rule with no body and no source, or no rule if it is false.
        choices: What each of ``program.choices`` stands for, and where its probabilities come from.
        answers: For each goal, its instances that may hold, and their atoms. A goal with no variables is always listed.
    """

    program: GroundProgram
    choices: list[Choice]
    answers: list[dict[Struct, int]]


def ground(
    program: Program, goals: Sequence[Term], max_atoms: int = MAX_ATOMS, places: Sequence[Place] | None = None
) -> Grounding:
    """Ground a program for some goals, which may have variables.

    Args:
        program: The program. Its own queries and evidence play no part here.
        goals: Atoms, or anything else that can stand in a body.
        max_atoms: The most atoms that clingo may derive, which include one for each partial match of a body.
        places: Where each goal stands, for error messages.

    Raises:
        UserError: If the budget is spent, or grounding reaches a goal that is outside the language.
    """
    program = program.extended()
    try:
        atoms = list(map(program.as_atom, goals, places or itertools.repeat(Place(program.file))))
        translation = Translation(program, atoms)
        grounder = _Grounder(translation, max_atoms, program.file)
        builder = _Builder(program, translation, grounder)
        answers = [builder.answers(goal, atom) for goal, atom in zip(goals, atoms, strict=True)]
        builder.add_rules()
    except RecursionError:
        raise UserError(f"{program.file}: a term is nested too deeply, or a list is too long.") from None
    return Grounding(builder.ground_program, builder.choices, answers)


class _Grounder:
    """Runs clingo on a translation, and serves as its callbacks and as its observer."""

    def __init__(self, translation: Translation, max_atoms: int, file: str) -> None:
        self._translation = translation
        self._file = file
        self._max_atoms = self._atoms_left = max_atoms
        self._terms: dict[clingo.Symbol, Term] = {}
        self._refuted: set[clingo.Symbol] = set()
        control = clingo.Control(["--warn=none"])
        control.register_observer(self, replace=True)  # type: ignore[arg-type]
        control.add("\n".join(translation.statements))
        self._atoms = control.symbolic_atoms
        self._control = control
        self._ground_by_strata()

    def _ground_by_strata(self) -> None:
        """Ground, decide the negated goals of the lowest stratum that is waiting, and go on from there."""
        decided: set[clingo.Symbol] = set()
        while True:
            try:
                self._control.ground(context=self)
            except RuntimeError:  # clingo replaces what an observer raises
                self._require_budget()
                raise
            waiting = defaultdict(list)
            for doubt in self._atoms.by_signature("doubted", 2):
                if (symbol := doubt.symbol) not in decided:
                    waiting[symbol.arguments[0].number].append(symbol)
            if not waiting:
                return
            doubts = waiting[min(waiting)]
            decided.update(doubts)
            self._refuted.update(goal for doubt in doubts if self._atoms[goal := doubt.arguments[1]] is None)

    def _require_budget(self) -> None:
        if self._atoms_left < 0:
            raise UserError(
                f"{self._file}: grounding needs more than {self._max_atoms:,} atoms. Give each recursion an end, "
                "such as `T > 0`, or raise max_atoms."
            ) from None

    def rule(self, _choice: bool, _head: Sequence[int], _body: Sequence[int]) -> None:
        """Count an atom that clingo has derived."""
        self._atoms_left -= 1
        self._require_budget()

    def refuse(self, number: clingo.Symbol, _dummy: clingo.Symbol) -> None:
        """``@refuse``: report the mistake that grounding has reached."""
        place, cause = self._translation.mistakes[number.number]
        raise place.error(cause)

    def is_refuted(self, goal: clingo.Symbol, _dummy: clingo.Symbol) -> clingo.Symbol:
        """``@is_refuted``: give 1 if a certain goal is known to be false."""
        return clingo.Number(goal in self._refuted)

    def solve(self, number: clingo.Symbol, _dummy: clingo.Symbol, *values: clingo.Symbol) -> list[clingo.Symbol]:
        """``@solve``: give the values of the unknown variables in each solution of a built-in literal."""
        literal, known, unknown, place = self._translation.calls[number.number]
        goal = instance(literal.goal, dict(zip(known, map(self._term, values), strict=True)))
        try:
            candidates = list(itertools.islice(BUILTINS[goal.predicate].solve(*goal.args), self._max_atoms + 1))
        except EvaluationError as error:
            raise place.error(f"{error}, in `{literal.goal}`.") from None
        if len(candidates) > self._max_atoms:
            self._atoms_left = -1
            self._require_budget()
        solutions = [found for args in candidates if (found := unify(goal, Struct(goal.name, args))) is not None]
        if literal.negated:
            solutions = [] if solutions else [{}]
        return [clingo.Function("values", [self._symbol(found[name]) for name in unknown]) for found in solutions]

    def rows(self, name: str, arity: int) -> list[tuple[Term, ...]]:
        """List the arguments of each atom of one of clingo's predicates, in Prolog's standard order."""
        rows = [tuple(map(self._term, atom.symbol.arguments)) for atom in self._atoms.by_signature(name, arity)]
        return sorted(rows, key=lambda row: tuple(map(standard_order, row)))

    def may_hold(self, atom: Struct) -> bool:
        """Tell whether clingo has derived a ground atom."""
        return self._atoms[self._symbol(atom)] is not None

    def _term(self, symbol: clingo.Symbol) -> Term:
        term = self._terms.get(symbol)
        if term is None:
            if symbol.type == clingo.SymbolType.Number:
                term = symbol.number
            else:
                term = self._translation.constants.decode(symbol.name, tuple(map(self._term, symbol.arguments)))
            self._terms[symbol] = term
        return term

    def _symbol(self, term: Term) -> clingo.Symbol:
        name = self._translation.constants.encode(term)
        if isinstance(name, int):
            return clingo.Number(name)
        return clingo.Function(name, list(map(self._symbol, term.args)) if isinstance(term, Struct) else [])


class _Builder:
    """Builds the ground program from the clause instances that clingo found, backwards from the goals."""

    def __init__(self, program: Program, translation: Translation, grounder: _Grounder) -> None:
        self._program = program
        self._translation = translation
        self._grounder = grounder
        self._instances: dict[Predicate, dict[Struct, list[tuple[Clause, Bindings]]]] = {}
        self.ground_program = GroundProgram()
        self.choices: list[Choice] = []

    def answers(self, goal: Term, atom: Struct) -> dict[Struct, int]:
        """Find the instances of a goal, for which ``atom`` stands."""
        assert isinstance(goal, Struct)  # anything else has been refused
        if not variables(atom):
            return {goal: self.ground_program.atom(atom)}
        rows = self._grounder.rows(str(self._translation.constants.encode(atom)), len(atom.args))
        matches = (unify(atom, Struct(atom.name, row)) for row in rows)
        return {instance(goal, match): self.ground_program.atom(instance(atom, match)) for match in matches if match}

    def add_rules(self) -> None:
        """Add the rules of every atom, and so of the atoms that those rules bring in. Then add their choices."""
        ground_program = self.ground_program
        rules = []
        choices: dict[tuple[Annotation, tuple[Term, ...]], Choice] = {}
        for head, name in enumerate(ground_program.names):  # the list grows meanwhile
            assert isinstance(name, Struct)
            if name.predicate in self._translation.certain:
                if self._grounder.may_hold(name):
                    ground_program.add_rule(head)
                continue
            for clause, bindings in self._instances_of(name.predicate).get(name, []):
                key = None
                if annotation := clause.annotation:
                    key = annotation, tuple(bindings[variable] for variable in annotation.variables)
                    if key not in choices:
                        choices[key] = ground_choice(annotation, bindings)
                rules.append((head, self._body(clause, bindings), clause, key))

        # Choices about the same things become neighbours, which is often a good order for the diagram.
        keys = sorted(choices, key=lambda key: tuple(map(standard_order, choices[key].heads[0].args)))
        self.choices = [choices[key] for key in keys]
        outcomes = {key: ground_program.add_choice(len(choices[key].probabilities)) for key in keys}
        for head, body, clause, key in rules:
            ground_program.add_rule(
                head, body if key is None else [*body, outcomes[key][clause.outcome]], source=clause
            )

    def _body(self, clause: Clause, bindings: Bindings) -> list[int]:
        literals = []
        for goal, negated in clause.body:
            if goal.predicate not in BUILTINS:
                atom = self.ground_program.atom(instance(goal, bindings))
                literals.append(~atom if negated else atom)
        return literals

    def _instances_of(self, predicate: Predicate) -> dict[Struct, list[tuple[Clause, Bindings]]]:
        if predicate not in self._instances:
            by_head = self._instances[predicate] = defaultdict(list)
            for clause in self._program.clauses[predicate]:
                if predicate in self._translation.facts:
                    by_head[clause.head].append((clause, {}))
                elif clause in self._translation.instances:
                    name, own = self._translation.instances[clause]
                    for row in self._grounder.rows(name, len(own)):
                        bindings = dict(zip(own, row, strict=True))
                        by_head[instance(clause.head, bindings)].append((clause, bindings))
        return self._instances[predicate]
