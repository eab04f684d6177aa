"""Programs, from their text to their answers, against ProbLog."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from problog import get_evaluatable
from problog.errors import InconsistentEvidenceError
from problog.program import PrologString

from nsai.errors import UserError
from nsai.logic.choices import Input, Learned, Neural
from nsai.logic.grounding import ground
from nsai.logic.program import Program
from nsai.logic.queries import answer_queries
from nsai.logic.syntax import parse_term
from nsai.logic.terms import Struct
from tests.logic.generators import random_program

pytestmark = pytest.mark.filterwarnings("ignore:The use of '=='")


def answers(text, **options):
    return answer_queries(Program(text), **options).probabilities


def assert_agrees_with_problog(text):
    try:
        expected = get_evaluatable().create_from(PrologString(text)).evaluate()
    except InconsistentEvidenceError:
        with pytest.raises(UserError, match="the evidence is impossible"):
            answers(text)
        return
    possible = {name: value for name, value in answers(text).items() if value > 1e-9}
    assert possible == pytest.approx({str(name): value for name, value in expected.items() if value > 1e-9}, abs=1e-7)


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_agree_with_problog(seed):
    assert_agrees_with_problog(random_program(seed))


EXPRESSIONS = (
    "-7//2 7//(-2) -7/2 6/3 (-7)mod(3) 2**100 2**(-1) (2^70)//3 0.1+0.2 2147483647+1 -2147483648-1 1-2-3 2^3^2 -2^2 "
    "-2**2 exp(-0.5**2) "
    "-(2)*3 round(2.5) integer(2.7) max(1,2.5) sqrt(2) 1<<40 5/\\3 1.5e3 0xff abs(-3)*sign(-2.0) ceiling(pi)"
)
PROGRAMS = {
    "arithmetic": " ".join(f"v({n},X) :- X is {e.replace('mod', ' mod ')}." for n, e in enumerate(EXPRESSIONS.split()))
    + " query(v(_,_)).",
    "integers and floats differ": "0.3::p(1). 0.4::p(1.0). q :- p(X), X =:= 1. r :- p(X), X = 1. query(q). query(r).",
    "terms": """0.5::p('New York', "it", f(g(1), [a, b|c]), (x, -1), 1-2*3, 12345678901234567890).
        query(p(_,_,_,_,_,_)).""",
    "counting down": """0.5::s(0). 0.9::s(T) :- T > 0, S is T - 1, s(S).
        0.2::s(T) :- T > 0, S is T-1, \\+s(S). query(s(6)).""",
    "negation at each step": "0.4::e(0). e(N) :- N > 0, M is N - 1, \\+ e(M). query(e(5)).",
    "a negation ends the recursion": """:- use_module(library(lists)).
        0.5::e(a,b). 0.6::e(b,a). 0.7::e(b,c). 0.8::e(a,c).
        walk(X,X,_). walk(X,Y,Seen) :- e(X,Z), \\+ member(Z,Seen), walk(Z,Y,[Z|Seen]). query(walk(a,c,[a])).""",
    "a guarded division": "n(0). n(2). zero(X) :- X =:= 0. P::p(X) :- n(X), \\+zero(X), P is 1/X. query(p(_)).",
    "negations in several strata": """n(1). n(2). n(3). a(X) :- n(X), X > 2. b(X) :- n(X), \\+a(X).
        c(X) :- n(X), \\+b(X). 0.5::d(X) :- n(X), \\+c(X). query(d(_)).""",
    "only the query binds": "0.3::heads(_). same(X,X). q(A) :- heads(A), heads(b), same(A,B), heads(B). query(q(a)).",
    "one choice per instance": "b(1). b(2). 0.5::h :- b(_). 0.5::g :- b(1); b(2). query(h). query(g).",
    "repeated facts": "0.3::a. 0.6::a. 0.2::b; 0.3::b. query(a). query(b).",
    "negated heads": "0.5::x. 0.8::a. 0.4::\\+a :- x. \\+b :- x. 0.5::b. query(a). query(b).",
    "aliases": "0.5::p(1,f(2)). q(X,Y) :- A = B, Y = g(A), p(B,Z), Z = f(X). query(q(_,_)).",
    "shared variables": "0.5::p(1,1). 0.5::p(1,2). query(p(X,X)). query(\\+p(1,_)).",
    "recursion on both sides": """0.5::e(1,2). 0.6::e(2,1). 0.7::e(2,3).
        t(X,Y) :- e(X,Y). t(X,Y) :- t(X,Z), t(Z,Y). query(t(_,_)).""",
    "evidence rule": "0.3::c(X). n(1). n(2). any :- n(X), c(X). evidence(c(X), false) :- n(X), X < 2. query(any).",
    "a query whose body fails": "0.3::a. 0.4::b. n(1). query(a) :- n(2). query(b) :- n(1).",
    "certain answers": "a. b :- fail. query(a). query(b). query(true). query(\\+b).",
    "lists": """:- use_module(library(lists)).
        q(a,X) :- append(X,[_],[1,2,3]). q(b,X) :- reverse([1,2,3],X). q(c,X) :- nth1(2,[a,b],X).
        q(d,X) :- permutation([1,2],X). q(e,X) :- sum_list([1,2.5],X). q(f,X) :- max_list([1,3,2],X).
        q(g,X) :- last([1,2],X). q(h,X) :- min_list([2,1],X). q(i,X) :- nth0(X,[a,b],b). query(q(_,_)).""",
    "built-ins": """q(a,X) :- length([a,b],X). q(b,X) :- sort([c,a,c],X). q(c,X) :- f(1,2) =.. X. q(d,X) :- succ(X,4).
        q(e,X) :- plus(1,X,4). q(f,X) :- functor(g(1),X,_). q(g,X) :- arg(2,f(a,b),X). q(h,X) :- call(between(1,2),X).
        q(i,X) :- X = 1, integer(X), atomic(X), \\+atom(X), a @< b, X \\= f(_). query(q(_,_)).""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_feature_agrees_with_problog(name):
    assert_agrees_with_problog(PROGRAMS[name])


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("q :- a b.", "expected a full stop"),
        ("q :- a('x).", "' is never closed"),
        ("#script (python)", "the character '#'"),
        (":- consult('other.pl').", "the directive `consult"),
        (":- use_module('library.py').", "the directive `use_module"),
        ("q :- a, !.", "!/0 is not supported"),
        ("q :- findall(X, n(X), _).", "findall/3 is not supported"),
        ("q :- (a -> a ; a).", "->/2 is not supported"),
        ("q :- X.", "`X` cannot be a goal"),
        ("q :- nn(1).", "nn/1 has no clauses. Did you mean 'n/1'"),
        ("q :- X == 1, n(X).", "X has no value yet in `X==1`"),
        ("q :- X \\= 2, n(X).", "X has no value yet"),
        ("q :- \\+ n(X), n(X).", "X has no value yet"),
        ("q :- r(_). r(X) :- a.", "nothing gives X a value"),
        ("q :- X is 1 / 0.", "division by zero"),
        ("q :- X is a + 1.", "a is not a number"),
        ("q :- X is 9 ** (9 ** 9).", "an integer of over"),
        ("1.5::q.", "not between 0 and 1"),
        ("0.6::q; 0.6::r.", "add up to 1.2"),
        ("0.6::q; r.", "`r` needs a probability"),
        ("length(a, 1).", "length/2 is built in"),
        ("q:0.5.", "cannot be a head"),
        ("t(_)::q.", "the probability of `q` is not known yet"),
        ("nn(net, x, Y)::q.", "write a neural predicate as"),
        ("q :- a, \\+ r. r :- q.", "`q` depends on its own negation"),
        ("q. evidence(a, maybe).", "evidence is `true` or `false`"),
        ("q :- a(" + "f(" * 20_000, "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_what_is_outside_the_language_is_refused_with_line_and_cause(statement, cause):
    with pytest.raises(UserError) as refusal:
        answers(f"0.5::a. n(1). /* two\nlines */\n{statement}\nquery(q).")
    assert str(refusal.value).startswith("program, line 3: ")
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    "rules",
    ["q :- s(0). s(T) :- U is T - 1, s(U).", "q :- n(_). n(0). n(s(X)) :- n(X).", "q :- between(1, 10000000000, _)."],
)
def test_grounding_stops_at_its_budget(rules):
    with pytest.raises(UserError, match="more than 500 atoms"):
        answers(f"{rules} query(q).", max_atoms=500)


def test_names_that_mean_something_to_clingo_are_plain_text():
    name = "'#include \"x\". #script (python) @f'"
    assert answers(f"0.5::{name}. 0.25::größe('a''b'). query({name}). query(größe(_)).") == {
        name: 0.5,
        "größe('a\\'b')": 0.25,
    }


def test_choices_say_where_their_probabilities_come_from():
    text = "nn(net,[X],Y,[a,b])::is(X,Y,1). t(0.2,X)::fits(X). q :- seen(X), is(X,a,1), fits(X), lit."
    seen, lit = parse_term("seen(7)"), Struct("lit")
    program = Program(text)
    grounding = ground(program.extended(facts=[seen], inputs=[[lit]]), [Struct("q")])
    assert {choice.probabilities for choice in grounding.choices} == {
        (Neural("net", (7,)), Neural("net", (7,))),
        (Learned((7,), 0.2), None),
        (Input(lit), None),
    }
    assert seen.predicate not in program.clauses


def test_the_command_answers_exactly_or_by_sampling(nsai):
    Path("roof.pl").write_text("0.3::rain. 0.5::café. wet :- rain; café. evidence(wet). query(café).", "latin-1")
    arguments = ["logic", "run", "roof.pl", "--encoding", "latin-1"]
    assert json.loads(nsai(*arguments).out) == {"queries": {"café": pytest.approx(0.5 / 0.65)}, "exact": True}
    sampled = json.loads(nsai(*arguments, "--max_nodes", "0").out)
    assert sampled["exact"] is False
    assert abs(sampled["queries"]["café"] - 0.5 / 0.65) < 4 * sampled["standard_errors"]["café"] < 0.01


def test_a_program_is_read_and_compiled_without_torch():
    check = "import sys, nsai.cli.logic; assert not {'torch', 'lightning'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
