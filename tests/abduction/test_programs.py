"""A logic program as knowledge, against the same knowledge in Python."""

import copy

import pytest
import torch

from nsai.abduction import KnowledgeBase, ProgramKnowledge, Reasoner
from nsai.errors import UserError

DIGIT = "nn(net,[I],V,[0,1,2])::d(I,V). "


def total_and_first(reading):
    return None if reading[-1] == 2 else (sum(reading), reading[0])


CASES = {
    "any length, with evidence": (
        """s(0,0). s(I,S) :- input(I), J is I - 1, s(J,R), d(I,V), S is R + V.
        last(I) :- input(I), J is I + 1, \\+ input(J).  ends_in_two :- last(I), d(I,2).  evidence(ends_in_two,false).
        r(S,V) :- last(I), s(I,S), d(1,V).  query(r(S,V)).""",
        total_and_first,
        [(2, 1), (3, 0), None],
    ),
    "a test that skips a slot": ("ok :- d(3,A), d(1,B), A > B. query(ok).", lambda r: r[2] > r[0], [True, False, None]),
}


@pytest.mark.parametrize("case", CASES)
def test_abduction_equals_that_of_a_function(case):
    text, function, results = CASES[case]
    in_python = type("Function", (KnowledgeBase,), {"symbols": range(3), "deduce": staticmethod(function)})()
    weights = torch.randn(3, 4, 3).log_softmax(dim=2)
    reasoners = copy.deepcopy(Reasoner(ProgramKnowledge(DIGIT + text))), Reasoner(in_python)
    torch.testing.assert_close(*(reasoner.abduce(weights, results, [3, 4, 3]) for reasoner in reasoners))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.5::a. q :- a, d(1,0). query(q).", "`a` has a probability"),
        ("q(V) :- d(1,V) ; d(2,V). query(q(V)).", "one reading gives both"),
        ("q :- d(3,0). query(q).", "reads no slot"),
        ("q :- d(1,0).", "needs one `query"),
    ],
)
def test_a_program_that_is_no_function_of_the_reading_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        Reasoner(ProgramKnowledge(DIGIT + text)).some_result(2)
