import itertools
import math
import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from problog import get_evaluatable
from problog.program import PrologString

from nsai.rules import load_rules
from nsai.rules.engine import RuleEngine
from nsai.rules.settings import Learning, Semantics
from tests.rules.generators import clingo_models, random_rules

SEEDS = st.integers(0, 10**6)
PRODUCT = Semantics("product")
INPUTS = [f"x{n}" for n in range(5)]


def inputs_for(base, rows, dtype=torch.float32):
    return torch.tensor([[row.get(fact.id, 0.0) for fact in base.facts] for row in rows], dtype=dtype)


def rule_base(*rules):
    """Each rule is (premises, conclusion) and perhaps its other keys."""
    names = dict.fromkeys(name.removeprefix("not ") for premises, head, *_ in rules for name in [*premises, head])
    listed = [{"id": f"r{n}", "premises": p, "conclusion": c, **dict(*more)} for n, (p, c, *more) in enumerate(rules)]
    return load_rules({"facts": list(names), "rules": listed})


def derive(base, semantics=None, **given):
    values = RuleEngine(base, semantics or Semantics())(inputs_for(base, [given])).confidences[0]
    return dict(zip(base.index, values.tolist(), strict=True))


def assert_equals_clingo(seed, layers, kind):
    content = random_rules(random.Random(seed), layers)
    base = load_rules(content)
    models = clingo_models(content, INPUTS)
    worlds = [model.intersection(INPUTS) for model in models]
    found = RuleEngine(base, Semantics(kind))(inputs_for(base, [dict.fromkeys(world, 1.0) for world in worlds]))
    expected = inputs_for(base, [dict.fromkeys(model, 1.0) for model in models])
    assert found.converged
    assert torch.equal(found.confidences, expected)


@settings(max_examples=40)
@given(SEEDS, st.integers(1, 6), st.sampled_from(["exact", "product", "minmax"]))
def test_on_truth_values_it_is_classical_logic(seed, layers, kind):
    assert_equals_clingo(seed, layers, kind)


@pytest.mark.parametrize("seed", [0])
def test_it_is_still_logic_200_layers_deep(seed):
    assert_equals_clingo(seed, 200, "product")


@settings(max_examples=25)
@given(SEEDS)
def test_it_is_problog_where_no_fact_is_shared(seed):
    rng, rules, given, program = random.Random(seed), [], {}, []
    names = (f"n{number}" for number in itertools.count())

    def grow(depth):
        fact = next(names)
        if depth == 0 or rng.random() < 0.2 * (depth < 2):
            given[fact] = round(rng.uniform(0.05, 0.95), 2)
            program.append(f"{given[fact]}::{fact}.")
            return fact
        for _ in range(rng.randint(1, 2)):
            premises = [rng.choice(["", "not "]) + grow(depth - 1) for _ in range(rng.randint(1, 3))]
            strengths, needed = [rng.choice([1, 1, 0.6]) for _ in premises], rng.randint(1, len(premises))
            weight, body, met = rng.choice([1, 0.7]), next(names), [next(names) for _ in premises]
            rules.append((premises, fact, {"weight": weight, "strengths": strengths, "at_least": needed}))
            for name, premise, strength in zip(met, premises, strengths, strict=True):
                program.append(f"{name} :- {premise.replace('not ', chr(92) + '+')}. {1 - strength:.1f}::{name}.")
            program.extend(f"{body} :- {', '.join(chosen)}." for chosen in itertools.combinations(met, needed))
            program.append(f"{weight}::{fact} :- {body}.")
        return fact

    root = grow(2)
    (expected,) = (
        get_evaluatable().create_from(PrologString("\n".join([*program, f"query({root})."]))).evaluate().values()
    )
    assert derive(rule_base(*rules), **given)[root] == pytest.approx(expected, abs=1e-5)


@settings(max_examples=12)
@given(SEEDS, st.sampled_from(["product", "minmax", "sigmoid"]), st.booleans())
def test_gradients_are_right(seed, kind, unknown):
    base = load_rules(random_rules(random.Random(seed), layers=3, width=2, cycles=False))
    engine = RuleEngine(base, Semantics(kind, damping=0.1), Learning(slack=0.3)).double()
    values = torch.rand(1, len(base.facts), dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    logits = engine.weights.logits.detach() + torch.rand_like(engine.weights.logits)
    hidden = torch.tensor([unknown and fact.id == "x0" for fact in base.facts])

    def bounds(values, logits):
        found = torch.func.functional_call(engine, {"weights.logits": logits}, values.masked_fill(hidden, math.nan))
        return found.log_lower.exp() + 2 * found.log_upper.exp()

    assert torch.autograd.gradcheck(
        bounds, ((0.1 + 0.8 * values).requires_grad_(), logits.requires_grad_()), fast_mode=True
    )


@settings(max_examples=30)
@given(st.lists(st.sampled_from([1e-60, 0.2, 0.9, 1.0]), min_size=3, max_size=6), st.data())
def test_m_of_n_is_the_sum_over_worlds_also_at_certainty_and_where_it_is_tiny(chances, data):
    names, needed = [f"p{n}" for n in range(len(chances))], data.draw(st.integers(2, len(chances) - 1))
    base = rule_base((names, "enough", {"at_least": needed}), (names[1:] + names[:1] * 2, "other", {"at_least": 2}))
    values = inputs_for(base, [dict(zip(names, chances, strict=True))], torch.float64).requires_grad_()
    p = values[0, : len(names)]
    worlds = torch.tensor([w for w in itertools.product([False, True], repeat=len(names)) if sum(w) >= needed])
    expected, found = p.where(worlds, 1 - p).prod(dim=1).sum().log(), RuleEngine(base)(values).log_lower[0, len(names)]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(one, values)[0] * values for one in (found, expected)))


@pytest.mark.parametrize("kind", ["exact", "product"])
def test_learned_gradients_are_right_through_a_cycle_with_m_of_n(kind):
    base = rule_base((["x"], "a"), (["a", "y", "c"], "b", {"at_least": 2}), (["b", "z"], "c"), (["c", "y"], "a"))
    engine = RuleEngine(base, Semantics(kind), Learning(slack=0.3)).double()
    values = inputs_for(base, [{"x": 0.1, "y": 0.7, "z": 0.8}], torch.float64).requires_grad_()

    def found(values, logits):
        return torch.func.functional_call(engine, {"weights.logits": logits}, values).confidences

    assert torch.autograd.gradcheck(found, (values, engine.weights.logits), eps=1e-3, atol=2e-3)


@pytest.mark.parametrize("kind", ["exact", "product", "minmax", "sigmoid"])
def test_an_empty_batch_has_empty_answers_and_gradients(kind):
    base = load_rules(random_rules(random.Random(0), layers=2))
    values = torch.zeros(0, len(base.facts), requires_grad=True)
    found = RuleEngine(base, Semantics(kind), Learning())(values)
    found.confidences.sum().backward()
    assert found.confidences.shape == values.grad.shape == values.shape


@pytest.mark.parametrize("kind", ["exact", "product"])
def test_gradients_are_right_through_a_cycle(kind):
    base = rule_base(
        (["x"], "a", {"weight": 0.9}), (["a", "y"], "b"), (["b", "z"], "c"), (["c"], "a"), (["not c"], "d")
    )
    values = inputs_for(base, [{"x": 0.6, "y": 0.7, "z": 0.8}], torch.float64).requires_grad_()
    engine = RuleEngine(base, Semantics(kind))
    assert torch.autograd.gradcheck(lambda values: engine(values).confidences, values)


def test_a_fact_that_its_own_echo_ties_with_keeps_its_whole_gradient():
    base = rule_base((["x"], "a"), (["a"], "b"), (["b"], "a"))
    values = inputs_for(base, [{"x": 0.6}], torch.float64).requires_grad_()
    RuleEngine(base, PRODUCT)(values).confidences[0, base.index["b"]].backward()
    assert values.grad[0, base.index["x"]] == pytest.approx(1, abs=1e-6)


@settings(max_examples=25)
@given(SEEDS)
def test_values_stay_in_range_rows_stay_apart_and_gradients_stay_finite(seed):
    rng = random.Random(seed)
    base = load_rules(random_rules(rng, layers=4))
    rows = [{name: rng.choice([0, 1, 1e-30, 1 - 1e-7, rng.random()]) for name in INPUTS} for _ in range(6)]
    semantics, learning = rng.choice([(Semantics(), None), (PRODUCT, None), (PRODUCT, Learning())])
    values, engine = inputs_for(base, rows).requires_grad_(), RuleEngine(base, semantics, learning)
    found = engine(values).confidences
    assert ((found >= 0) & (found <= 1)).all()
    torch.testing.assert_close(found[2], engine(values[2:3]).confidences[0], atol=1e-4, rtol=0)
    observed = [base.index[name] for name in INPUTS]
    torch.testing.assert_close(found[:, observed], values[:, observed])
    found.sum().backward()
    assert values.grad.isfinite().all()
    assert engine.weights.logits.grad is None or engine.weights.logits.grad.isfinite().all()


@settings(max_examples=30)
@given(SEEDS)
def test_a_fact_that_is_not_undetermined_is_so_whatever_the_unknowns_are(seed):
    rng = random.Random(seed)
    content = random_rules(rng, layers=3)
    base, known = load_rules(content), [name for name in INPUTS[2:] if rng.random() < 0.5]
    found = derive(base, x0=math.nan, x1=math.nan, **dict.fromkeys(known, 1.0))
    models = clingo_models(content, ["x0", "x1"], true_inputs=known)
    for name, value in found.items():
        assert math.isnan(value) or {name in model for model in models} == {value == 1}


def test_an_unknown_matters_only_where_a_conclusion_hangs_on_it():
    base = rule_base(
        (["u", "no"], "stopped"), (["not u"], "open"), (["u"], "anyway"), (["yes"], "anyway"), (["not open"], "also")
    )
    found = derive(base, u=math.nan, yes=1.0)
    assert (found["stopped"], found["anyway"]) == (0, 1)
    assert all(math.isnan(found[name]) for name in ("u", "open", "also"))


def test_a_deep_product_keeps_its_value_and_its_gradient():
    layers = [[f"f{depth}_{n}" for n in range(3)] for depth in range(9)]
    base = rule_base(
        *((below, fact) for below, level in itertools.pairwise(layers) for fact in level for _ in range(2))
    )
    values = inputs_for(base, [dict.fromkeys(layers[0], 0.5)]).requires_grad_()
    top = RuleEngine(base, PRODUCT)(values).log_lower[0, base.index["f8_0"]]
    expected = math.log(0.5)
    for _ in range(8):
        expected = 3 * expected + math.log(2 - math.exp(3 * expected))
    top.backward()
    assert top.item() == pytest.approx(expected, rel=1e-5)
    assert expected < -2000
    assert values.grad[0, 0] > 1000


def test_a_cycle_does_not_inflate_and_a_cut_off_one_is_reported(caplog):
    base = rule_base((["x"], "a"), (["a"], "b"), (["b"], "c"), (["c"], "a"))
    assert derive(base, x=0.1) == pytest.approx(dict.fromkeys("xabc", 0.1))
    assert not caplog.text
    assert not RuleEngine(base, Semantics("product", max_steps=2))(inputs_for(base, [{"x": 1}])).converged
    assert "max_steps" in caplog.text


def test_a_second_derivative_is_refused():
    base = rule_base((["x", "y"], "a"))
    engine = RuleEngine(base)
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.autograd.functional.hessian(lambda x: engine(x).log_lower.sum(), inputs_for(base, [{"x": 0.5, "y": 0.5}]))


def test_an_observed_fact_stays_as_observed():
    base = load_rules(
        {"facts": ["a", {"id": "b", "source": "column"}], "rules": [{"id": "r", "premises": ["a"], "conclusion": "b"}]}
    )
    assert derive(base, a=1.0, b=0.25)["b"] == pytest.approx(0.25)


def test_minmax():
    base = rule_base((["a", "b"], "c"), (["not b"], "c"), (["a", "b", "d"], "e", {"at_least": 2}))
    found = derive(base, Semantics("minmax"), a=0.9, b=0.6, d=0.7)
    assert (found["c"], found["e"]) == pytest.approx((0.6, 0.7))


def test_the_sigmoid_option_gives_the_source_articles_figures():
    found = derive(
        rule_base((["fever", "wbc"], "infection", {"weight": 0.8})), Semantics("sigmoid"), fever=1.0, wbc=1.0
    )
    assert (found["fever"], found["infection"]) == pytest.approx((0.17, 0.23), abs=0.005)


def test_hard_rules_are_not_learned_and_exported_weights_give_the_same_values():
    base = rule_base((["a", "b"], "c"), (["c", "a"], "d", {"hard": True, "weight": 0.9}), (["b"], "d"))
    engine, values = RuleEngine(base, learning=Learning()), torch.rand(4, 4)
    engine.weights.logits.data.normal_()
    exported = load_rules(engine.weights.exported().as_dict())
    assert len(engine.weights.logits) == 4
    assert exported.rules[1] == base.rules[1]
    torch.testing.assert_close(RuleEngine(exported)(values).confidences, engine(values).confidences)


def test_a_stratum_in_parts_gives_the_same_values_and_gradients(monkeypatch):
    base, found = load_rules(random_rules(random.Random(0), layers=4)), []
    for rules_per_layer in (1000, 1):
        monkeypatch.setattr("nsai.rules.engine.circuit._RULES_PER_LAYER", rules_per_layer)
        values, engine = inputs_for(base, [dict.fromkeys(INPUTS, 0.7)]).requires_grad_(), RuleEngine(base, PRODUCT)
        (confidences := engine(values).confidences).sum().backward()
        found.append((len(next(iter(engine._circuits.values())).layers), confidences, values.grad))
    assert found[0][0] < found[1][0]
    torch.testing.assert_close(found[0][1:], found[1][1:])


@pytest.mark.parametrize(
    ("kind", "value", "gradient"), [("product", 1 - 0.625 * 0.75, [0.75**2, 0.25]), ("exact", 0.625, [0.75, 0.5])]
)
def test_the_engine_can_be_part_of_a_compiled_model(kind, value, gradient):
    engine = RuleEngine(rule_base((["a", "not b"], "c"), (["b"], "c")), Semantics(kind))
    inputs = torch.tensor([[0.5, 0.25, 0.0]], requires_grad=True)
    found = torch.compile(lambda values: engine(values).confidences[0, 2], backend="aot_eager")(inputs)
    found.backward()
    assert found.item() == pytest.approx(value)
    assert inputs.grad[0, :2].tolist() == pytest.approx(gradient)
