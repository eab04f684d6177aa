"""A logic program, as plain clauses whose bodies are conjunctions of literals.

Reading a program rewrites everything else into that form, with helper predicates whose names begin with ``$``:

- A disjunction in a body, or a negated goal that is more than one atom, becomes a helper predicate.
- An annotated disjunction becomes one clause per head. The clauses share an `Annotation`.
- A predicate with negated heads holds where a clause speaks for it and none speaks against it.
"""

import copy
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from nsai.io.text import read_text
from nsai.logic.builtins import BUILTINS, LISTS
from nsai.logic.syntax import Place, parse_statements
from nsai.logic.terms import (
    INFIX,
    Predicate,
    Struct,
    Term,
    Variable,
    is_list,
    operands,
    split_list,
    substitute,
    variables,
    written,
)

INPUT = Struct("$input")
"""The label of a fact whose probability the caller supplies with each example."""

_DUMMY = Variable("$dummy")
_QUESTIONS = {("query", 1), ("evidence", 1), ("evidence", 2)}
_RESERVED = {*_QUESTIONS, ("\\+", 1), ("not", 1), (".", 2)} | {
    (name, 2) for name, operator in INFIX.items() if operator.priority >= 600
}


class Literal(NamedTuple):
    """A goal of a body, or its negation."""

    goal: Struct
    negated: bool = False


@dataclass(frozen=True, eq=False)
class Annotation:
    """The probabilistic part of a statement ``p1::h1; p2::h2 :- body``. A fact ``p::h`` is the simplest case.

    Each instance of the statement is an independent choice of at most one head.

    Attributes:
        heads: The heads. A neural predicate has one for each of its values.
        labels: What stands before each head's ``::``: an expression, ``t(...)``, ``nn(...)`` or `INPUT`.
        variables: The variables whose values tell one instance from another.
        place: Where the statement begins.
    """

    heads: tuple[Struct, ...]
    labels: tuple[Term, ...]
    variables: tuple[Variable, ...]
    place: Place


@dataclass(frozen=True, eq=False)
class Clause:
    """``head :- body``. With an ``annotation``, it holds only where the choice falls on the head number ``outcome``."""

    head: Struct
    body: tuple[Literal, ...]
    place: Place
    annotation: Annotation | None = None
    outcome: int = 0


class Question(NamedTuple):
    """A ``query`` or ``evidence`` statement. It applies to each solution of its ``condition``, if it has a body."""

    head: Struct
    condition: Struct | None
    place: Place


def is_helper(atom: Struct) -> bool:
    """Tell whether an atom is one that the user did not write, and that an explanation should look through."""
    return atom.name.startswith("$")


def without_negation(term: Term) -> tuple[Term, bool]:
    """Take a leading ``\\+`` or ``not`` off a term, and tell whether it had one."""
    match term:
        case Struct("\\+" | "not", (negated,)):
            return negated, True
    return term, False


def read_program(path: Path, encoding: str | None = None) -> "Program":
    """Read a program from a file."""
    return Program(read_text(path, encoding), str(path))


class Program:
    """The clauses and questions of a program in ProbLog's syntax.

    Args:
        text: The program.
        file: Its name in error messages.

    Attributes:
        clauses: The clauses of each predicate that is defined.
        questions: The queries and the evidence, in the order of the text.
    """

    def __init__(self, text: str, file: str = "program") -> None:
        self.file = file
        self.clauses: dict[Predicate, list[Clause]] = {}
        self.questions: list[Question] = []
        self._helper_count = 0
        self._contested: set[Predicate] = set()  # the predicates that have negated heads
        lists_place = None
        for statement, place in parse_statements(text, file):
            try:
                match statement:
                    case Struct(":-", (Struct("use_module", (Struct("library", (Struct("lists", ()),)),)),)):
                        lists_place = place
                    case Struct(":-", (directive,)):
                        raise place.error(
                            f"the directive `{written(directive)}` is not supported. "
                            "The only one is `:- use_module(library(lists)).`"
                        )
                    case Struct(":-" | "<-", (head, body)):
                        self._add_statement(head, body, place)
                    case _:
                        self._add_statement(statement, None, place)
            except RecursionError:
                raise place.error("a term is nested too deeply.") from None
        if lists_place:
            for predicate, clauses in Program(LISTS).clauses.items():
                self.clauses.setdefault(predicate, [replace(clause, place=lists_place) for clause in clauses])

    def extended(self, facts: Iterable[Struct] = (), inputs: Iterable[Sequence[Struct]] = ()) -> Self:
        """Return a copy with more ground facts, such as those of one example.

        Args:
            facts: Facts that are certain. They shape the ground program.
            inputs: Facts whose probabilities are given at evaluation, so that one diagram serves all of their values.
                They come in groups, of which at most one fact holds. An independent fact is a group of one.
        """
        program = copy.copy(self)
        program.clauses = {predicate: list(clauses) for predicate, clauses in self.clauses.items()}
        program._contested = set(self._contested)  # noqa: SLF001
        place = Place(f"the facts for {self.file}")
        for fact in facts:
            program._add_clauses([fact], None, None, place)  # noqa: SLF001
        for group in inputs:
            program._add_clauses(group, [INPUT] * len(group), None, place)  # noqa: SLF001
        return program

    def as_atom(self, goal: Term, place: Place) -> Struct:
        """Return an atom that holds where any goal does. Unless the goal is an atom itself, this defines a helper."""
        if isinstance(goal, Struct) and goal.predicate in self.clauses:
            return goal
        return self._helper([goal], _visible_variables(goal), place)

    def _add_statement(self, head: Term, body: Term | None, place: Place) -> None:
        if isinstance(head, Struct) and head.predicate in _QUESTIONS:
            condition = None
            if body is not None:
                # The dummy variable has grounding list the condition only if it may hold, even with no others.
                shared = [_DUMMY, *(variable for variable in _visible_variables(body) if variable in variables(head))]
                condition = self._helper([Struct(",", (Struct("=", (_DUMMY, 0)), body))], shared, place)
            self.questions.append(Question(head, condition, place))
            return
        match head:
            case Struct("::", (Struct("nn", arguments), atom)):
                self._add_clauses(*_neural_heads(arguments, atom, place), body, place)
            case Struct("::" | ";", (_, _)):
                labels, heads = zip(*(_labelled_head(part, place) for part in operands(head, ";")), strict=True)
                self._add_clauses(heads, labels, body, place)
            case _:
                self._add_clauses([head], None, body, place)

    def _add_clauses(
        self, heads: Sequence[Term], labels: Sequence[Term] | None, body: Term | None, place: Place
    ) -> None:
        atoms = tuple(self._head(head, place) for head in heads)
        shared = variables(*atoms)
        annotation = None
        if labels is not None:
            shared |= variables(*map(_without_start, labels)) | ({} if body is None else _visible_variables(body))
            annotation = Annotation(atoms, tuple(labels), tuple(shared), place)
        literals = () if body is None else self._literals(body, shared, place)
        for outcome, atom in enumerate(atoms):
            self._store(Clause(atom, literals, place, annotation, outcome))

    def _store(self, clause: Clause) -> None:
        if clause.head.predicate in self._contested:
            clause = replace(clause, head=_side("for", clause.head))
        self.clauses.setdefault(clause.head.predicate, []).append(clause)

    def _head(self, head: Term, place: Place) -> Struct:
        """Check a head, and return the atom that its clause defines."""
        atom, negated = without_negation(head)
        if isinstance(atom, Struct) and atom.predicate in BUILTINS:
            raise place.error(f"{atom.name}/{len(atom.args)} is built in. Give your predicate another name.")
        if not isinstance(atom, Struct) or atom.predicate in _RESERVED or is_helper(atom):
            raise place.error(
                f"`{written(atom)}` cannot be a head. A head is a predicate of your own, such as `edge(a,b)`."
            )
        if not negated:
            return atom
        if atom.predicate not in self._contested:
            general = Struct(atom.name, tuple(Variable(f"Argument{n + 1}") for n in range(len(atom.args))))
            in_favour, against = _side("for", general), _side("against", general)
            earlier = self.clauses.get(atom.predicate, [])
            self.clauses[in_favour.predicate] = [replace(clause, head=_side("for", clause.head)) for clause in earlier]
            self.clauses[atom.predicate] = [Clause(general, (Literal(in_favour), Literal(against, True)), place)]
            self._contested.add(atom.predicate)
        return _side("against", atom)

    def _literals(self, body: Term, outer: Collection[Variable], place: Place) -> tuple[Literal, ...]:
        """Turn a body into literals. ``outer`` has the variables that matter outside of it."""
        goals = list(_conjuncts(body, place))
        bindable = {*outer, *_visible_variables(body)}
        occurrences = Counter(variable for goal in goals for variable in variables(goal))
        literals = []
        for goal in goals:
            match goal:
                case Struct(";", (_, _)):
                    shared = [
                        variable for variable in variables(goal) if variable in outer or occurrences[variable] > 1
                    ]
                    literals.append(Literal(self._helper(operands(goal, ";"), shared, place)))
                case Struct("\\+", (negated,)):
                    # A variable that stands only under negations is local: `\+ edge(X,_)` means that X has no edge.
                    shared = [variable for variable in variables(goal) if variable in bindable]
                    literals.append(Literal(self._negated_atom(negated, shared, place), negated=True))
                case _:
                    literals.append(Literal(goal))
        return tuple(literals)

    def _negated_atom(self, goal: Term, shared: Sequence[Variable], place: Place) -> Struct:
        match list(_conjuncts(goal, place)):
            case [atom] if atom.predicate not in {(";", 2), ("\\+", 1)} and len(variables(atom)) == len(shared):
                return atom
        return self._helper([goal], shared, place)

    def _helper(self, bodies: Iterable[Term], arguments: Collection[Variable], place: Place) -> Struct:
        """Define a new predicate that holds where any of the bodies does."""
        self._helper_count += 1
        head = Struct(f"${self._helper_count}", tuple(arguments))
        for body in bodies:
            self._store(Clause(head, self._literals(body, arguments, place), place))
        return head


def _side(side: str, atom: Struct) -> Struct:
    return Struct(f"${side} {atom.name}", atom.args)


def _labelled_head(term: Term, place: Place) -> tuple[Term, Term]:
    match term:
        case Struct("::", (Struct("nn"), _)):
            raise place.error("a neural predicate must be the only head of its statement.")
        case Struct("::", (label, head)):
            return label, head
        case _:
            raise place.error(
                f"`{written(term)}` needs a probability, like every head of a disjunction: `0.3::a; 0.5::b`."
            )


def _neural_heads(arguments: tuple[Term, ...], atom: Term, place: Place) -> tuple[list[Term], list[Term]]:
    """Expand ``nn(network, inputs, Output, values)::atom`` into a head and a label for each value."""
    match arguments:
        case (Struct(_, ()), inputs) if is_list(inputs):
            return [atom], [Struct("nn", arguments)]
        case (Struct(_, ()), inputs, Variable() as output, Struct(".") as domain) if (
            is_list(inputs) and is_list(domain) and output in variables(atom)
        ):
            values, _ = split_list(domain)
            labels: list[Term] = [Struct("nn", (*arguments[:2], value)) for value in values]
            return [substitute(atom, {output: value}) for value in values], labels
        case _:
            raise place.error(
                "write a neural predicate as `nn(net,[X],Y,[0,1,2])::digit(X,Y)` or `nn(net,[X])::on(X)`."
            )


def _without_start(label: Term) -> Term:
    """Leave out the first argument of ``t(_, Key)``, which is not a variable of the statement."""
    match label:
        case Struct("t", (Variable("_"), *keys)):
            return Struct("t", tuple(keys))
    return label


def _conjuncts(body: Term, place: Place) -> Iterator[Struct]:
    """Yield the goals of a conjunction, with every form of negation written as ``\\+``."""
    for goal in operands(body, ","):
        match goal:
            case Struct("not", (negated,)):
                yield Struct("\\+", (negated,))
            case Struct("\\=", (left, right)):
                yield Struct("\\+", (Struct("=", (left, right)),))
            case Struct("forall", (condition, consequence)):
                yield Struct("\\+", (Struct(",", (condition, Struct("\\+", (consequence,)))),))
            case Struct("call", (Struct(name, arguments), *more)):
                yield from _conjuncts(Struct(name, (*arguments, *more)), place)
            case Struct() if not is_helper(goal):
                yield goal
            case _:
                raise place.error(f"`{written(goal)}` cannot be a goal. Name a predicate, such as `edge(X,Y)`.")


def _visible_variables(body: Term) -> dict[Variable, None]:
    """List the variables that a body can bind, which are those outside of its negations."""
    found: dict[Variable, None] = {}
    for goal in operands(body, ","):
        match goal:
            case Struct(";", (_, _)):
                for branch in operands(goal, ";"):
                    found |= _visible_variables(branch)
            case Struct("\\+" | "not", (_,)) | Struct("\\=" | "forall", (_, _)):
                pass
            case Struct("call", (called,)):
                found |= _visible_variables(called)
            case _:
                found |= variables(goal)
    return found
