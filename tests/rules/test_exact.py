"""The exact semantics, against a sum over all worlds and against ProbLog."""

import copy
import itertools
import json
import math
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer

from nsai.datamodules import RuleTables
from nsai.errors import UserError
from nsai.lit_models import RuleLearner
from nsai.rules import load_rules
from nsai.rules.engine import RuleEngine
from nsai.rules.language.files import check_rules
from nsai.rules.settings import Learning, Semantics
from tests.product.operations import Operations
from tests.rules.test_engine import derive, inputs_for, rule_base
from tests.rules.worlds import INPUTS, by_problog, by_worlds, random_inputs, uncertain_rules, written_chances

SAMPLING = Semantics(max_nodes=0)
DIAMOND = (["x"], "m", {"weight": 0.3}), (["m", "a"], "g"), (["m", "b"], "g"), (["m", "c"], "g")


def problem(seed, **settings):
    """A rule file that its seed gives a group, constraints, both or neither."""
    rng, group = random.Random(seed), seed % 2 == 1
    content = uncertain_rules(rng, group=group, constraints=[0, 0, 2][seed % 3], **settings)
    return rng, group, content, load_rules(content)


def values_of(base, inference, row=0, bound=0):
    facts = (inference.log_lower, inference.log_upper)[bound][row].exp().tolist()
    names = [*base.index, *(rule.id for rule in base.rules)]
    return dict(zip(names, facts + inference.firing[bound][row].tolist(), strict=True))


@pytest.fixture
def no_compiling(monkeypatch):
    monkeypatch.delattr("nsai.rules.engine.plan.compile_diagram")


@pytest.mark.parametrize("seed", range(24))
def test_facts_and_rules_have_the_probability_of_their_worlds(seed):
    rng, group, content, base = problem(seed, layers=3)
    rows = [random_inputs(rng, group, crisp) for crisp in (0, 0.5, 1)]
    engine = RuleEngine(base)
    together = engine(inputs_for(base, rows))
    assert together.exact
    for number, row in enumerate(rows):
        expected = {name: value.item() for name, value in by_worlds(content, row).items()}
        alone = engine(inputs_for(base, [row]))
        assert (number in together.violated) == bool(alone.violated) == math.isnan(expected["x0"])
        assert values_of(base, alone) == pytest.approx(values_of(base, together, number), abs=1e-5)
        if not alone.violated:
            assert values_of(base, alone) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", range(100, 109))
def test_it_is_problog(seed):
    rng, group, content, base = problem(seed, chances=12)
    row = random_inputs(rng, group)
    assert derive(base, **row) == pytest.approx(by_problog(content, row), abs=1e-5)


@pytest.mark.parametrize("seed", range(200, 212))
def test_gradients_are_those_of_the_sum_over_worlds(seed):
    rng, group, content, _ = problem(seed, chances=3)
    soft = rng.sample(content["rules"], 2)  # each learned value doubles the worlds
    for rule in content["rules"]:
        rule["hard"] = rule not in soft
    base, row = load_rules(content), random_inputs(rng, group)
    engine = RuleEngine(base, learning=Learning(slack=0.2))
    weights = engine.weights
    keys = [(base.rules[rule].id, None) for rule in weights.rules]
    keys += [(base.rules[rule].id, premise) for rule, premise in weights.edges]
    values, mix = inputs_for(base, [row]).requires_grad_(), torch.randn(len(base.facts))
    learned = {keys[place]: logit.sigmoid() for place, logit in zip(weights.learned, weights.logits, strict=True)}
    inputs = {name: values[0, base.index[name]] for name in INPUTS}
    by_name = by_worlds(content, inputs, written_chances(content) | learned)
    expected = torch.stack([by_name[name] for name in base.index]).float()
    found = engine(values).confidences[0]
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    gradients = (torch.autograd.grad(each @ mix, [values, weights.logits]) for each in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=0)


@pytest.mark.parametrize("seed", range(300, 318))
def test_bounds_hold_whatever_the_empty_cells_are(seed):
    rng, group, content, base = problem(seed, chances=3)
    row, empty = random_inputs(rng, group, crisp=seed % 5 == 0), rng.sample(INPUTS, rng.randint(1, 2))
    rows = [row | dict.fromkeys(empty, math.nan), random_inputs(rng, group)]
    engine, values = RuleEngine(base), inputs_for(base, rows).requires_grad_()
    found, alone = engine(values), engine(values[:1].detach())
    lower, upper = values_of(base, found), values_of(base, found, bound=1)
    if not content["constraints"]:
        assert (lower, upper) == tuple(pytest.approx(values_of(base, alone, bound=n), abs=1e-5) for n in (0, 1))
    torch.testing.assert_close(found.confidences[1], engine(values[1:]).confidences[0])
    for filling in itertools.product([0, 0.1, 1], repeat=len(empty)):
        filled = row | dict(zip(empty, filling, strict=True))
        if not group or sum(filled[name] for name in INPUTS[:3]) <= 1:
            for name, value in by_worlds(content, filled).items():
                assert value.isnan() or lower[name] - 1e-5 <= value <= upper[name] + 1e-5
    (found.log_lower.exp() + found.log_upper.exp()).sum().backward()
    assert values.grad.isfinite().all()


def test_bounds_count_a_shared_premise_once():
    base = rule_base(*DIAMOND)
    found = RuleEngine(base)(inputs_for(base, [{"x": 1, "a": 0.5, "b": math.nan, "c": math.nan}]))
    assert [values_of(base, found, bound=n)["g"] for n in (0, 1)] == pytest.approx([0.15, 0.3])


def test_shared_premises_complements_and_cycles():
    assert derive(rule_base(*DIAMOND), x=1, a=1, b=1, c=1)["g"] == pytest.approx(0.3)
    assert derive(rule_base(*DIAMOND), Semantics("product"), x=1, a=1, b=1, c=1)["g"] == pytest.approx(0.657)
    assert derive(rule_base((["x"], "g"), (["not x"], "g")), x=0.5)["g"] == 1
    cycle = rule_base((["x"], "a"), (["y"], "a"), (["a"], "b"), (["b"], "a"))
    assert derive(cycle, x=0.4, y=0.4)["b"] == pytest.approx(0.64)


def test_a_tangled_fact_keeps_its_value_and_gradient_near_0_and_near_1():
    base = rule_base((["x", "y"], "g"), (["x", "not y"], "g"), (["not g"], "h"))
    logits = torch.tensor([[-300.0, 0, 0, 0], [30, 0, 0, 0]], requires_grad=True)
    found = RuleEngine(base).from_logs(torch.nn.functional.logsigmoid(logits)).log_lower
    log_odds = found[:, base.index["g"]] - found[:, base.index["h"]]
    log_odds.sum().backward()
    assert log_odds.tolist() == pytest.approx([-300, 30])
    assert logits.grad[:, 0].tolist() == pytest.approx([1, 1], abs=1e-4)


@pytest.mark.usefixtures("no_compiling")
def test_crisp_inputs_and_independent_parts_are_not_compiled():
    shared = rule_base((["x"], "m"), *DIAMOND[1:], (["g"], "m"))
    assert derive(shared, x=1, b=1, c=math.nan)["g"] == 1
    weighted = rule_base((["x", "a"], "g", {"weight": 0.5}), (["x", "b"], "g", {"weight": 0.5}))
    assert derive(weighted, x=1, a=1, b=1)["g"] == pytest.approx(0.75)
    fanning_out = rule_base((["x", "a"], "g"), (["x", "b"], "h"))
    assert derive(fanning_out, x=0.5, a=0.5, b=0.2)["h"] == pytest.approx(0.1)


def test_many_tangles_are_each_solved():
    count = 70
    rules = [([f"x{n}", f"{other}{n}"], f"g{n}") for n in range(count) for other in "ab"]
    base = rule_base(*rules, *(([f"y{n}", "z"], "wide") for n in range(20)))
    values = torch.rand(3, len(base.facts))
    found = RuleEngine(base)(values).confidences
    x, a, b, g = ([base.index[f"{name}{n}"] for n in range(count)] for name in "xabg")
    torch.testing.assert_close(found[:, g], values[:, x] * (1 - (1 - values[:, a]) * (1 - values[:, b])))
    none = (1 - values[:, [base.index[f"y{n}"] for n in range(20)]]).prod(dim=1)
    torch.testing.assert_close(found[:, base.index["wide"]], values[:, base.index["z"]] * (1 - none))


@pytest.mark.parametrize("seed", range(400, 406))
def test_past_the_budget_it_samples_each_row_by_itself(seed, caplog):
    rng, group, content, base = problem(seed)
    rows = [random_inputs(rng, group), random_inputs(rng, group) | {"x3": math.nan}, random_inputs(rng, group, 1)]
    engine = RuleEngine(base, SAMPLING)
    found = engine(inputs_for(base, rows))
    assert 0 in found.approximate
    assert '"exact": false' in caplog.text
    expected = torch.stack([by_worlds(content, rows[0])[name] for name in base.index])
    assert ((found.confidences[0] - expected).abs() <= 4.5 * found.standard_errors[0] + 1e-6).all()
    for number, row in enumerate(rows):
        alone = copy.deepcopy(engine)(inputs_for(base, [row]))
        assert alone.exact == (number not in found.approximate)
        assert values_of(base, alone) == pytest.approx(values_of(base, found, number), abs=1e-6)


def test_the_standard_error_is_the_spread_over_seeds():
    base = rule_base(*DIAMOND)
    values, g = inputs_for(base, [dict.fromkeys("xabc", 1)]), base.index["g"]
    runs = [RuleEngine(base, Semantics(max_nodes=0, samples=400, seed=seed))(values) for seed in range(60)]
    estimates = torch.stack([run.confidences[0, g] for run in runs])
    assert estimates.mean().item() == pytest.approx(0.3, abs=0.01)
    assert estimates.std().item() == pytest.approx(runs[0].standard_errors[0, g].item(), rel=0.3)


def test_only_what_does_not_fit_is_sampled_and_trained_on_the_product(caplog):
    base = rule_base(*DIAMOND, *(([f"y{n}", "z"], "wide") for n in range(20)))
    engine, product = RuleEngine(base, Semantics(max_nodes=500)), RuleEngine(base, Semantics("product"))
    values, g, wide = torch.full((1, len(base.facts)), 0.5, requires_grad=True), base.index["g"], base.index["wide"]
    assert engine(values.detach()).standard_errors[0].nonzero().view(-1).tolist() == [wide]
    assert "product" not in caplog.text

    found = engine(values)
    assert not found.exact
    assert "training takes their gradients from the `product` semantics" in caplog.text
    assert found.confidences[0, g].item() == pytest.approx(0.15 * 0.875)
    gradients = (torch.autograd.grad(each.confidences[0, wide], values) for each in (found, product(values)))
    torch.testing.assert_close(*gradients)


def constrained_step(device):
    """A training step through a group, a cycle, a constraint and unknowns."""
    content = uncertain_rules(random.Random(1), group=True, constraints=1)
    engine = RuleEngine(load_rules(content), learning=Learning(strengths=False)).to(device)
    values = torch.rand(3, len(content["facts"]), device=device, requires_grad=True)
    found = engine(values, unknowns=True, graded=np.ones(len(content["facts"]), dtype=bool))
    found.log_lower.exp().sum().backward()
    return found


def test_a_training_step_asks_its_device_for_no_value():
    assert constrained_step("meta").exact


def test_it_runs_only_what_every_device_has():
    base = rule_base(*DIAMOND)
    with Operations() as operations:
        assert constrained_step("cpu").firing
        assert RuleEngine(base, SAMPLING)(torch.rand(2, len(base.facts))).firing
    assert not operations.faults


def test_a_large_batch_in_parts_has_the_same_gradients(monkeypatch):
    base, found = rule_base(*DIAMOND), []
    values = torch.rand(40, len(base.facts), requires_grad=True)
    for at_once in (10**6, 1):
        monkeypatch.setattr("nsai.rules.engine.plan._VALUES_AT_ONCE", at_once)
        found.append(torch.autograd.grad(RuleEngine(base)(values).log_lower.sum(), values))
    torch.testing.assert_close(*found)


def test_a_hierarchy_of_many_facts_compiles():
    count = 60
    constraints = [{"id": n, "never": [f"c{n}", f"not c{(n - 1) // 4}"]} for n in range(1, count)]
    base = load_rules({"facts": [f"c{n}" for n in range(count)], "rules": [], "constraints": constraints})
    found = RuleEngine(base, Semantics(max_nodes=100_000))(torch.rand(2, count))
    assert found.exact
    assert (found.confidences[:, 1:] <= found.confidences[:, torch.arange(count - 1) // 4] + 1e-6).all()


@pytest.mark.parametrize(
    ("premises", "conclusion", "noted"),
    [
        (["parent(X,Y)"], "ancestor(X,Y)", True),
        (["parent(X", "Z)", "parent(Z", "Y)"], "grandparent(X,Y)", True),  # as YAML cuts them without quotes
        (["Man(x)"], "Mortal(x)", True),
        (["not flies(Bird)"], "penguin(Bird)", True),
        (["parent(ann,bob)"], "ancestor(ann,bob)", False),
        (["Temp(C)", "Weight (KG)"], "ill", False),
    ],
)
def test_a_name_that_looks_like_a_variable_is_noted(premises, conclusion, noted):
    facts = [name.removeprefix("not ") for name in [*premises, conclusion]]
    base, _, notes = check_rules(
        {"facts": facts, "rules": [{"id": "r", "premises": premises, "conclusion": conclusion}]}
    )
    assert base is not None
    assert any("has no variables" in note for note in notes) == noted


def test_an_exclusive_group_of_inputs_is_one_choice():
    rules = [{"id": "r", "premises": ["red", "green"], "at_least": 1, "conclusion": "lit"}]
    group = {"id": "light", "facts": ["red", "green", "off"]}
    base = load_rules({"facts": [*group["facts"], "lit"], "rules": rules, "exclusive": [group]})
    rows = [[0.3, 0.5, 0.2, 0], [1, 0, 1, 0], [0.6, math.nan, 0.3, 0], [0, math.nan, 1, 0]]
    found = RuleEngine(base)(torch.tensor(rows))
    assert found.log_lower[:, 3].exp().tolist() == pytest.approx([0.8, 0.5, 0.6, 0])
    assert found.log_upper[:, 3].exp().tolist() == pytest.approx([0.8, 0.5, 0.7, 0])
    assert found.violated == {1: ["light"]}


def hierarchy(**content):
    return {"facts": [{"id": name, "source": "perception"} for name in ("dog", "animal")], "rules": []} | content


@pytest.mark.parametrize(
    "content",
    [
        hierarchy(constraints=[{"id": "isa", "never": ["dog", "not animal"]}]),
        hierarchy(rules=[{"id": "isa", "premises": ["dog"], "conclusion": "animal", "hard": True}]),
    ],
)
def test_a_hierarchy_binds_perceived_facts(content):
    base, _, notes = check_rules(content)
    found = RuleEngine(base)(torch.tensor([[0.9, 0.2], [1, 0]]))
    assert not notes
    assert found.confidences[0].tolist() == pytest.approx([0.18 / 0.28, 0.2 / 0.28])
    assert found.confidences[1].tolist() == [1, 0]
    assert found.violated == {1: ["isa"]}
    assert load_rules(base.as_dict()).prohibitions == base.prohibitions


def test_a_model_of_perceived_facts_never_predicts_a_dog_that_is_no_animal(own_state):
    rules = hierarchy(constraints=[{"id": "isa", "never": ["dog", "not animal"]}])
    Path("rules.json").write_text(json.dumps(rules))
    rows = [f"{size},{int(size > 6)},{int(size > 2)}" for size in range(10)]
    Path("train.csv").write_text("\n".join(["size,dog,animal", *rows]))
    learner = RuleLearner(Path("rules.json"), lr=0.3)
    data = RuleTables(Path("train.csv"), features=["size"], val_fraction=0)
    Trainer(max_epochs=25, barebones=True).fit(learner, datamodule=data)
    found = [record["prediction"] for record in learner.predict("train.csv", data)]
    assert (found[0], found[4], found[9]) == ([], ["animal"], ["dog", "animal"])
    assert ["dog"] not in found


def test_constraints_that_only_conflict_together_are_all_named():
    constraints = [{"id": "a", "never": ["dog"]}, {"id": "b", "never": ["not dog", "not animal"]}]
    found = RuleEngine(load_rules(hierarchy(constraints=constraints)))(torch.tensor([[0.5, 0], [1, 0], [0.5, 0.5]]))
    assert found.violated == {0: ["a", "b"], 1: ["a"]}


def test_faulty_constraints_are_refused():
    constraints = [{"id": "a", "never": ["dgo"]}, {"id": "a", "never": ["dog"], "at_least": 2}]
    errors = "\n".join(check_rules(hierarchy(constraints=constraints)).errors)
    assert all(cause in errors for cause in ("constraint 'a': unknown fact 'dgo'", "already taken", "forbids nothing"))
    with pytest.raises(UserError, match="product semantics cannot keep"):
        RuleEngine(load_rules(hierarchy(constraints=[{"id": "a", "never": ["dog"]}])), Semantics("product"))
