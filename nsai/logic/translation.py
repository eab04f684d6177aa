"""Translates a program into clingo's language, in such a way that clingo derives only what some goals need.

clingo works bottom-up, which never ends on a recursion such as ``state(T) :- S is T - 1, state(S)``. So the clauses
are rewritten with supplementary magic sets (Beeri and Ramakrishnan, 1991). A predicate is translated once for each
*mode*, which says which arguments are known when it is called. For ``path(X,Y) :- edge(X,Z), path(Z,Y)`` with X known::

    step1(X,Z)   :- called_path(X), edge(X,Z).
    called_path(Z) :- step1(X,Z).
    step2(X,Z,Y) :- step1(X,Z), path(Z,Y).
    path(X,Y)    :- step2(X,Z,Y).
    instance(X,Z,Y) :- step2(X,Z,Y).

The result is a Datalog program for the atoms that *may* hold: it takes every choice as possible, and every negation of
an uncertain goal as true. The steps follow the body from left to right, so that a goal sees only values that passed
the goals before it, as in Prolog. Built-in goals and mistakes call back into `nsai.logic.grounding`.

Every name and every constant of the user's is replaced by a numbered one, so clingo never reads the user's text.
"""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import networkx as nx

from nsai.errors import suggestion
from nsai.logic.builtins import BUILTINS, UNSUPPORTED
from nsai.logic.program import Clause, Literal, Program, is_helper
from nsai.logic.syntax import Place
from nsai.logic.terms import (
    Bindings,
    Predicate,
    Struct,
    Term,
    Variable,
    instance,
    substitute,
    unify,
    variables,
    written,
)

_CLINGO_INTEGERS = range(-(2**31) + 1, 2**31)

Mode = tuple[bool, ...]


class Constants:
    """Numbers the user's names, texts, floats and large integers. To clingo, number 7 is ``c7``."""

    def __init__(self) -> None:
        self._numbers: dict[Term, int] = {}
        self._terms: list[Term] = []

    def encode(self, term: Term) -> str | int:
        """Give clingo's name for a constant or for a `Struct`'s name. An integer that clingo can hold is kept."""
        if isinstance(term, int) and term in _CLINGO_INTEGERS:
            return term
        constant = Struct(term.name) if isinstance(term, Struct) else term
        if constant not in self._numbers:
            self._numbers[constant] = len(self._terms)
            self._terms.append(constant)
        return f"c{self._numbers[constant]}"

    def decode(self, name: str, arguments: tuple[Term, ...]) -> Term:
        """Rebuild the term that clingo calls ``name(arguments)``."""
        term = self._terms[int(name[1:])]
        return Struct(term.name, arguments) if isinstance(term, Struct) else term


class Call(NamedTuple):
    """A built-in literal. ``@solve`` takes the values of its ``known`` variables, and gives those of the others."""

    literal: Literal
    known: tuple[Variable, ...]
    unknown: tuple[Variable, ...]
    place: Place


class Translation:
    """The clingo program for some goals, and the tables that explain its callbacks and its results.

    Attributes:
        statements: The clingo program.
        constants: The meaning of its constants.
        certain: The predicates that depend on no choice, each with its stratum. Grounding decides their atoms.
        facts: The predicates that have only ground facts. They are given whole, whatever is called.
        calls: The built-in literals, by their number in ``@solve``.
        mistakes: The place and the cause of each ``@refuse``. A mistake counts only if grounding reaches it.
        instances: For each clause that depends on a choice, the clingo predicate that lists its instances, and the
            variables that are its arguments.
    """

    def __init__(self, program: Program, goals: Sequence[Struct]) -> None:
        self._program = program
        self._numbers: dict[Hashable, int] = {}
        self._steps = itertools.count()
        self._modes: list[tuple[Predicate, Mode]] = []
        self.statements = ["#show.", "start(0)."]
        self.constants = Constants()
        self.certain = _certain_strata(program)
        self.facts = {
            predicate
            for predicate, clauses in program.clauses.items()
            if not any(clause.body or _variables_of(clause) for clause in clauses)
        }
        self.calls: list[Call] = []
        self.mistakes: list[tuple[Place, str]] = []
        self.instances: dict[Clause, tuple[str, tuple[Variable, ...]]] = {}
        for goal in goals:
            self._call(goal, {}, "start(G)")
        for predicate, mode in self._modes:  # the list grows meanwhile
            for clause in program.clauses[predicate]:
                if predicate in self.facts:
                    self.statements.append(f"{self._text(clause.head)}.")
                else:
                    self._translate(clause, mode)

    def _translate(self, clause: Clause, mode: Mode) -> None:
        # Each step carries a dummy G from the call. A callback takes it, so that clingo cannot run the callback early.
        step = self._called(clause.head, mode)
        known = variables(*itertools.compress(clause.head.args, mode))
        aliases: dict[Variable, Term] = {}  # from `=` goals that are solved here, once and for all
        for literal in clause.body:
            goal = instance(literal.goal, aliases)
            if cause := self._mistake(Literal(goal, literal.negated), known):
                return self._refuse(step, clause.place, cause)
            if goal.predicate == ("=", 2) and not literal.negated:
                equations = unify(*goal.args)
                if equations is None:
                    return None
                conditions, aliases = self._equate(equations, aliases, known)
            else:
                conditions = [self._condition(Literal(goal, literal.negated), known, step, clause.place)]
                known |= variables(goal)
            following = self._atom(f"step{next(self._steps)}", known, "G")
            self.statements.append(f"{following} :- {', '.join([step, *conditions])}.")
            step = following

        head = instance(clause.head, aliases)
        is_certain = head.predicate in self.certain
        own = tuple(variables(head) if is_certain else _variables_of(clause))
        values = [substitute(variable, aliases) for variable in own]
        if unknown := [variable for variable in variables(*values) if variable not in known]:
            where = "this goal" if is_helper(head) else f"`{clause.head}`"
            cause = f"nothing gives {unknown[0].name} a value in {where}. Bind it in the body, or in every call."
            return self._refuse(step, clause.place, cause)
        self.statements.append(f"{self._text(head)} :- {step}.")
        if not is_certain:
            name, _ = self.instances.setdefault(clause, (f"instance{len(self.instances)}", own))
            self.statements.append(f"{self._atom(name, values)} :- {step}.")
        return None

    def _equate(
        self, equations: Bindings, aliases: Bindings, known: dict[Variable, None]
    ) -> tuple[list[str], dict[Variable, Term]]:
        """Apply the result of a unification. A known variable is matched by clingo, and any other is replaced.

        Returns:
            clingo's conditions, and the new aliases. The variables that the conditions bind are added to ``known``.
        """
        matched = {variable: value for variable, value in equations.items() if variable in known}
        replaced = {variable: value for variable, value in equations.items() if variable not in known}
        known |= variables(*matched.values())
        conditions = [f"{self._text(value)} = {self._text(variable)}" for variable, value in matched.items()]
        return conditions, {variable: substitute(value, replaced) for variable, value in aliases.items()} | replaced

    def _mistake(self, literal: Literal, known: dict[Variable, None]) -> str | None:
        """Say why a literal cannot be evaluated with these variables known, if it cannot."""
        goal = literal.goal
        if goal.predicate not in BUILTINS and goal.predicate not in self._program.clauses:
            return self._undefined(goal)
        needed: list[Iterable[Term]] = [[]]  # alternatives
        if literal.negated:
            needed = [goal.args]
        elif goal.predicate in BUILTINS and goal.name != "=":
            needed = [[goal.args[position] for position in mode] for mode in BUILTINS[goal.predicate].modes]
        missing = min(([v for v in variables(*terms) if v not in known] for terms in needed), key=len)
        if not missing:
            return None
        where = "a negation" if is_helper(goal) else f"`{written(Struct(_NOT, (goal,)) if literal.negated else goal)}`"
        return f"{missing[0].name} has no value yet in {where}. Put a goal that binds it before that one."

    def _undefined(self, goal: Struct) -> str:
        name = f"{written(Struct(goal.name))}/{len(goal.args)}"
        if goal.name in UNSUPPORTED:
            return f"{name} is not supported. Programs have no cuts, side effects or goals that are computed."
        known = [
            f"{name}/{arity}" for name, arity in [*self._program.clauses, *BUILTINS] if not is_helper(Struct(name))
        ]
        return f"{name} has no clauses.{suggestion(name, known, 0.75)}"

    def _refuse(self, step: str, place: Place, cause: str) -> None:
        self.statements.append(f"never :- {step}, 0 = @refuse({len(self.mistakes)},G).")
        self.mistakes.append((place, cause))

    def _condition(self, literal: Literal, known: dict[Variable, None], step: str, place: Place) -> str:
        """Translate a literal that follows ``step``."""
        goal = literal.goal
        if goal.predicate == ("=", 2):  # only a negated one comes here
            return " != ".join(map(self._text, goal.args))
        if goal.predicate in BUILTINS:
            inputs = tuple(variable for variable in variables(goal) if variable in known)
            outputs = tuple(variable for variable in variables(goal) if variable not in known)
            self.calls.append(Call(literal, inputs, outputs, place))
            return f"{self._atom('values', outputs)} = {self._atom('@solve', inputs, str(len(self.calls) - 1), 'G')}"
        self._call(goal, known, step)
        atom = self._text(goal)
        if not literal.negated:
            return atom
        if goal.predicate not in self.certain:
            return "#true"
        if goal.predicate in self.facts:
            return f"not {atom}"
        # The calls tie the strata into one recursion, so clingo's own `not` could be tested too early.
        self.statements.append(f"doubted({self.certain[goal.predicate]},{atom}) :- {step}.")
        return f"1 = @is_refuted({atom},G)"

    def _call(self, goal: Struct, known: dict[Variable, None], step: str) -> None:
        """Have a goal's predicate translated, and call it whenever ``step`` is reached."""
        is_table = goal.predicate in self.facts
        mode = () if is_table else tuple(variables(argument).keys() <= known.keys() for argument in goal.args)
        if (goal.predicate, mode) not in self._numbers:
            self._number((goal.predicate, mode))
            self._modes.append((goal.predicate, mode))
        if not is_table:
            self.statements.append(f"{self._called(goal, mode)} :- {step}.")

    def _called(self, goal: Struct, mode: Mode) -> str:
        return self._atom(f"called{self._number((goal.predicate, mode))}", itertools.compress(goal.args, mode), "G")

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _atom(self, name: str, arguments: Iterable[Term], *first: str) -> str:
        return f"{name}({','.join([*first, *map(self._text, arguments)])})"

    def _text(self, term: Term) -> str:
        if isinstance(term, Variable):
            return f"V{self._number(term)}"
        name = str(self.constants.encode(term))
        return self._atom(name, term.args) if isinstance(term, Struct) and term.args else name


_NOT = "\\+"


def _variables_of(clause: Clause) -> dict[Variable, None]:
    shared = clause.annotation.variables if clause.annotation else ()
    return variables(clause.head, *shared, *(literal.goal for literal in clause.body))


def _certain_strata(program: Program) -> dict[Predicate, int]:
    """Find the predicates that depend on no choice and on no recursion through a negation.

    Returns:
        A number for each, which is higher than that of any predicate that it negates, directly or not.
    """
    graph: nx.DiGraph[Predicate] = nx.DiGraph()
    graph.add_nodes_from(program.clauses)
    for predicate, clauses in program.clauses.items():
        graph.add_edges_from((literal.goal.predicate, predicate) for clause in clauses for literal in clause.body)
    condensed = nx.condensation(graph)
    strata: dict[Predicate, int] = {}
    for node in nx.topological_sort(condensed):
        members = condensed.nodes[node]["members"]
        clauses = [clause for predicate in members for clause in program.clauses.get(predicate, [])]
        literals = [literal for clause in clauses for literal in clause.body]
        outer = [(goal.predicate, negated) for goal, negated in literals if negated or goal.predicate not in members]
        if not any(clause.annotation for clause in clauses) and all(other in strata for other, _ in outer):
            strata |= dict.fromkeys(members, max((strata[other] + negated for other, negated in outer), default=0))
    return strata
