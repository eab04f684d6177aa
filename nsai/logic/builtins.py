"""The built-in predicates. None has a side effect, so a program can neither run code nor touch a file."""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from nsai.logic.arithmetic import EvaluationError, evaluate, number_term
from nsai.logic.terms import (
    EMPTY_LIST,
    Predicate,
    Real,
    Struct,
    Term,
    Variable,
    as_list,
    is_list,
    split_list,
    standard_order,
    written,
)

Solutions = Iterable[tuple[Term, ...]]


class Builtin(NamedTuple):
    """A predicate that Python computes.

    Attributes:
        solve: Takes the goal's arguments, and gives ground candidates for them. Those that unify are the solutions.
        modes: The ways to call it. Each lists the positions of the arguments that must be ground.
    """

    solve: Callable[..., Solutions]
    modes: tuple[tuple[int, ...], ...]


def _test(holds: Callable[..., bool], arity: int) -> Builtin:
    return Builtin(lambda *arguments: [arguments] if holds(*arguments) else [], (tuple(range(arity)),))


def _comparison(compare: Callable[[Any, Any], bool], key: Callable[[Term], object]) -> Builtin:
    return _test(lambda left, right: compare(key(left), key(right)), 2)


def _number_or_text(term: Term) -> object:
    return (1, term) if isinstance(term, str) else (0, evaluate(term))


def _integer(term: Term) -> int:
    if not isinstance(term, int):
        raise EvaluationError(f"{written(term)} is not an integer")
    return term


def _items(term: Term) -> list[Term]:
    items, tail = split_list(term)
    if tail != EMPTY_LIST:
        raise EvaluationError(f"{written(term)} is not a list")
    return items


def _between(low: Term, high: Term, value: Term) -> Iterator[tuple[Term, ...]]:
    numbers = range(_integer(low), _integer(high) + 1)
    if isinstance(value, Variable):
        yield from ((low, high, number) for number in numbers)
    elif _integer(value) in numbers:
        yield low, high, value


def _plus(left: Term, right: Term, total: Term) -> Solutions:
    if isinstance(total, Variable):
        return [(left, right, _integer(left) + _integer(right))]
    if isinstance(left, Variable):
        return [(_integer(total) - _integer(right), right, total)]
    return [(left, _integer(total) - _integer(left), total)]


def _name_and_arguments(term: Term) -> list[Term]:
    return [Struct(term.name), *term.args] if isinstance(term, Struct) else [term]


def _functor(term: Term, _name: Term, _arity: Term) -> Solutions:
    name, *arguments = _name_and_arguments(term)
    return [(term, name, len(arguments))]


def _argument(_position: Term, term: Term, _value: Term) -> Solutions:
    return [(position, term, value) for position, value in enumerate(_name_and_arguments(term)[1:], start=1)]


def _is_name(term: Term) -> bool:
    return isinstance(term, Struct) and not term.args


def _is_compound(term: Term) -> bool:
    return isinstance(term, Struct) and bool(term.args)


_ORDERINGS = {"<": operator.lt, ">": operator.gt, "=<": operator.le, ">=": operator.ge}

BUILTINS: dict[Predicate, Builtin] = {
    ("true", 0): _test(lambda: True, 0),
    ("fail", 0): _test(lambda: False, 0),
    ("false", 0): _test(lambda: False, 0),
    ("=", 2): Builtin(lambda left, right: [(left, left), (right, right)], ((0,), (1,))),
    ("==", 2): _test(operator.eq, 2),
    ("\\==", 2): _test(operator.ne, 2),
    ("is", 2): Builtin(lambda _, expression: [(number_term(evaluate(expression)), expression)], ((1,),)),
    ("=:=", 2): _comparison(operator.eq, _number_or_text),
    ("=\\=", 2): _comparison(operator.ne, _number_or_text),
    **{(name, 2): _comparison(compare, _number_or_text) for name, compare in _ORDERINGS.items()},
    **{(f"@{name}", 2): _comparison(compare, standard_order) for name, compare in _ORDERINGS.items()},
    ("between", 3): Builtin(_between, ((0, 1),)),
    ("plus", 3): Builtin(_plus, ((0, 1), (0, 2), (1, 2))),
    ("succ", 2): Builtin(lambda low, high: [(a, c) for a, _, c in _plus(low, 1, high)], ((0,), (1,))),
    ("length", 2): Builtin(lambda items, _: [(items, len(_items(items)))], ((0,),)),
    ("sort", 2): Builtin(lambda items, _: [(items, as_list(sorted(set(_items(items)), key=standard_order)))], ((0,),)),
    ("=..", 2): Builtin(lambda term, _: [(term, as_list(_name_and_arguments(term)))], ((0,),)),
    ("functor", 3): Builtin(_functor, ((0,),)),
    ("arg", 3): Builtin(_argument, ((1,),)),
    ("atom", 1): _test(_is_name, 1),
    ("atomic", 1): _test(lambda term: not _is_compound(term), 1),
    ("compound", 1): _test(_is_compound, 1),
    ("number", 1): _test(lambda term: isinstance(term, int | Real), 1),
    ("integer", 1): _test(lambda term: isinstance(term, int), 1),
    ("float", 1): _test(lambda term: isinstance(term, Real), 1),
    ("is_list", 1): _test(is_list, 1),
    ("ground", 1): _test(lambda _: True, 1),
    ("nonvar", 1): _test(lambda _: True, 1),
    ("var", 1): _test(lambda _: False, 1),
}

_UNSUPPORTED = (
    "! -> *-> : findall all all_or_none bagof setof once call subquery assert asserta assertz retract retractall "
    "clause consult use_module load_external write writeln writenl nl debugprint possible sample_uniform1"
)
UNSUPPORTED = frozenset(_UNSUPPORTED.split())
"""Names from Prolog and ProbLog that are outside the language, so that an error can say so."""

LISTS = """
member(X, [X|_]).
member(X, [_|Rest]) :- member(X, Rest).
memberchk(X, List) :- ground(X), member(X, List).
append([], List, List).
append([X|Front], Back, [X|Whole]) :- append(Front, Back, Whole).
append([], []).
append([First|Rest], Whole) :- append(Rest, Back), append(First, Back, Whole).
select(X, [X|Rest], Rest).
select(X, [Y|Rest], [Y|Others]) :- select(X, Rest, Others).
permutation([], []).
permutation(List, [X|Others]) :- select(X, List, Rest), permutation(Rest, Others).
reverse([], []).
reverse([X|Rest], Reversed) :- reverse(Rest, Front), append(Front, [X], Reversed).
last(List, X) :- append(_, [X], List).
nth0(N, List, X) :- append(Front, [X|_], List), length(Front, N).
nth1(N, List, X) :- nth0(M, List, X), N is M + 1.
sum_list([], 0).
sum_list([X|Rest], Sum) :- sum_list(Rest, Others), Sum is X + Others.
max_list([X], X).
max_list([X|Rest], Max) :- max_list(Rest, Other), Max is max(X, Other).
min_list([X], X).
min_list([X|Rest], Min) :- min_list(Rest, Other), Min is min(X, Other).
"""
"""What ``:- use_module(library(lists)).`` defines."""
