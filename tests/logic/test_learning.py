"""A program's model, against brute force and ProbLog."""

import itertools
import math

import pytest
import torch
from problog import get_evaluatable
from problog.program import PrologString
from torch import nn

from nsai.errors import UserError
from nsai.logic.learning import Batch, Budgets, Knowledge, ProgramModel, ProgramSpec
from nsai.logic.learning.decisions import Calibration, decide
from nsai.logic.learning.fields import example_of
from nsai.logic.learning.model import negative_log_likelihood
from nsai.logic.learning.predictions import predictions
from nsai.logic.syntax import Place


def model_of(text, lines, min_probability=0.0, **budgets):
    """Its networks pass their inputs on as logits."""
    knowledge = Knowledge(text, budgets=Budgets(**budgets))
    spec = ProgramSpec.of(batch_of(knowledge, lines).examples, knowledge).model_copy(update={"statistics": {}})
    return ProgramModel(knowledge, spec, dict.fromkeys(knowledge.networks, nn.Identity()), min_probability)


def batch_of(knowledge, lines):
    inputs = (dict(enumerate(line.get("inputs", ()), start=1)) for line in lines)
    return Batch.of(
        [example_of(*pair, knowledge, n, Place("line", n)) for n, pair in enumerate(zip(lines, inputs, strict=True))]
    )


def records(model, lines):
    batch = batch_of(model.knowledge, lines)
    groups = model.eval()(batch)
    found = [one for group in groups for one in predictions(group, list(decide(batch, group, False)), explain=True)]
    return sorted(found, key=lambda record: record["id"])


def test_likelihoods_and_gradients_equal_brute_force():
    """The lengths differ, so that the batch has several structures, and both answers can hold at once."""
    text = """nn(net,[I],V,[0,1,2])::d(I,V). t(0.3)::noise.
        seen(V) :- input(I), d(I,V), V > 0.  seen(1) :- noise, extra.  query(seen(V))."""
    logits = torch.randn(4, 3, 3, requires_grad=True)
    cases = [(2, 1, 0.5), (3, 2, 1.0), (2, False, 0.25), (1, 2, 0.0)]
    lines = [
        {"inputs": row[:n], "result": r, "facts": {"extra": p}} for row, (n, r, p) in zip(logits, cases, strict=True)
    ]
    model = model_of(text, lines)
    loss = negative_log_likelihood(model(batch_of(model.knowledge, lines)))

    expected, noise = 0, model.logits.softmax(dim=1)[0, 0]
    assert noise.item() == pytest.approx(0.3)
    for row, (length, result, extra) in zip(logits.softmax(dim=2), cases, strict=True):
        total = 0
        for reading, noisy in itertools.product(itertools.product(range(3), repeat=length), (0, 1)):
            if {*reading, noisy} - {0} == ({result} if result else set()):
                total = total + row[range(length), reading].prod() * (noise * extra if noisy else 1 - noise * extra)
        expected = expected - total.log() / len(cases)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(one, [logits, model.logits]) for one in (loss, expected)))


def test_answers_under_facts_and_evidence_equal_problogs():
    text = """0.2::colour(red); t(0.5)::colour(blue) :- lit.  t(0.4)::lit.  0.7::glow :- colour(_).  0.1::glow.
        shown(C) :- colour(C), near(X), on(X).  shown(dark) :- \\+ lit.  evidence(glow).  query(shown(C))."""
    facts = ["near(a)", "near(b). 0.6::on(a)", "0.3::on(b)", "0.5::on(b)"]
    lines = [{"facts": facts, "result": "red"}, {"facts": facts[:2], "evidence": "not colour(red)"}]
    plain = text.replace("t(0.5)", "0.5").replace("t(0.4)", "0.4")
    programs = [f"{plain} {'. '.join(facts)}.", f"{plain} {'. '.join(facts[:2])}. evidence(colour(red),false)."]
    for record, program in zip(records(model_of(text, lines), lines), programs, strict=True):
        expected = {str(atom): p for atom, p in get_evaluatable().create_from(PrologString(program)).evaluate().items()}
        assert record["explanation"]["answers"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("max_nodes", [1000, 0])
def test_a_fact_that_is_always_observed_is_learned_from_its_observations(max_nodes):
    lines = [{"evidence": [seen], "result": seen == "rain"} for seen in ["rain", "not rain", "not rain", "not rain"]]
    model = model_of("t(0.5)::rain. wet :- rain. query(wet).", lines, max_nodes=max_nodes)
    loss = negative_log_likelihood(model(batch_of(model.knowledge, lines)))
    loss.backward()
    assert loss.item() == pytest.approx(math.log(2), abs=0.03)
    assert model.logits.grad[0, 0].item() == pytest.approx(0.5 - 0.25, abs=0.02)


def test_the_proof_is_the_likeliest_and_not_that_of_the_likeliest_world():
    text = """0.45::e(a,c). 0.6::e(a,b). 0.6::e(b,c). 0.9::e(b,a).
        path(X,Y) :- (e(X,Y) ; e(X,Z), path(Z,Y)).
        query(path(a,c))."""
    [record] = records(model_of(text, [{"result": True}]), [{}])
    assert (record["prediction"], record["confidence"]) == (True, pytest.approx(1 - 0.55 * 0.64))
    assert record["explanation"]["proof"] == [
        {"goal": "path(a,c)", "line": 2, "premises": ["e(a,c)"]},
        {"goal": "e(a,c)", "line": 1, "probability": 0.45},
    ]


LATIN = """nn(net,[I],V,[0,1,2,3])::d(I,V).  cell(I) :- between(1,16,I).
    in(row(R),I) :- cell(I), R is (I-1)//4.  in(column(C),I) :- cell(I), C is I mod 4.
    repeats(U) :- in(U,A), in(U,B), A < B, d(A,V), d(B,V).  valid :- \\+ repeats(_).  query(valid)."""


def test_a_constraint_past_the_budget_is_factored_and_says_so(caplog):
    square = (torch.arange(4)[:, None] + torch.arange(4)).flatten() % 4
    logits = 6 * nn.functional.one_hot(square) + torch.randn(2, 16, 4)
    logits[1, 0] = logits[1, 1]
    lines = [{"inputs": row, "result": True} for row in logits]
    valid, broken = records(model_of(LATIN, lines, max_nodes=1000), lines)

    board = logits[0].softmax(dim=1).view(4, 4, 4)
    orders = list(itertools.permutations(range(4)))
    product = math.prod(sum(unit[range(4), order].prod() for order in orders) for unit in [*board, *board.unbind(1)])
    assert valid["explanation"]["answers"]["valid"] == pytest.approx(float(product), rel=1e-4)
    assert (valid["exact"], valid["method"], broken["prediction"]) == (False, "factored", False)
    assert list(valid["explanation"]["readings"]) == [f"d({n},{v})" for n, v in enumerate(square.tolist(), start=1)]
    assert "d(1,1)" in [step["goal"] for step in broken["explanation"]["proof"]]
    assert "compiled apart" in caplog.text


def test_sampling_estimates_the_loss_and_its_gradient():
    text = "nn(net,[I],V,[0,1,2])::d(I,V). s(S) :- d(1,A), d(2,B), S is A + B. query(s(S))."
    logits = torch.randn(2, 2, 3, requires_grad=True)
    lines = [{"inputs": row, "result": result} for row, result in zip(logits, (1, 2), strict=True)]
    exact, sampled = model_of(text, lines), model_of(text, lines, max_nodes=0, samples=100_000)
    losses = [negative_log_likelihood(model(batch_of(model.knowledge, lines))) for model in (exact, sampled)]
    torch.testing.assert_close(*losses, atol=0.03, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in losses), atol=0.02, rtol=0)

    truth, estimate = records(exact, lines)[1], records(sampled, lines)[1]
    assert (estimate["exact"], estimate["method"]) == (False, "sampled")
    assert abs(estimate["confidence"] - truth["confidence"]) < 4 * estimate["standard_error"]
    assert records(sampled, lines[1:])[0]["confidence"] == estimate["confidence"]


@pytest.mark.parametrize(
    ("start", "min_probability", "expected"),
    [("_", 0, [0.01, 0.9, 0]), ("_", 0.05, [0, 0.9, 0]), ("0.3", 0, [0.01, 0.9, 0.3]), ("0.3", 0.05, [0, 0.9, 0.3])],
)
def test_weak_and_unmet_keys(start, min_probability, expected):
    lines = [{"facts": f"kind({kind})", "result": True} for kind in "abc"]
    model = model_of(f"t({start},K)::fails(K). alarm :- kind(K), fails(K). query(alarm).", lines[:2], min_probability)
    model.logits.data = torch.tensor([[0.01, 0.99], [0.9, 0.1]]).log()
    assert [record["explanation"]["answers"]["alarm"] for record in records(model, lines)] == pytest.approx(expected)
    assert [(head, round(p, 4)) for head, _, p in model.learned_probabilities()] == [
        ("fails(a)", 0.01),
        ("fails(b)", 0.9),
    ]


def test_calibration_finds_the_threshold():
    scale, shift = Calibration.fitted([(-10 + offset / 4, offset > 0) for offset in range(-30, 31) if offset])
    assert -shift / scale == pytest.approx(-10, abs=0.2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"facts": "rian"}, "does not use rian/0.*Did you mean 'rain/0'"),
        ({"facts": "near(Ann)"}, "has the variable Ann"),
        ({"facts": "1.5::rain"}, "from 0 to 1"),
        ({"facts": "wet :- rain"}, "is not a fact"),
        ({"result": 7}, "true or false"),
        ({"query": "wet(X)", "result": 1}, "wet/1 has no clauses"),
        ({"facts": "near(a)", "result": True}, "rain/0 has no clauses"),
        ({"facts": "rain. near(a)", "query": "near(X)", "result": "b"}, "cannot derive `near\\(b\\)`"),
        ({"facts": "rain. near(a)"}, "no training example has a `result`"),
    ],
)
def test_mistakes_in_examples_are_refused(line, message):
    with pytest.raises(UserError, match=message):
        model_of("t(_)::wet :- rain, near(_). query(wet).", [line])
