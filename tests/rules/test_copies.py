"""A rule model is an ordinary module: it can be averaged, copied, pickled and moved."""

import copy
import pickle
import random

import pytest
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_avg_fn

from nsai.rules import load_rules
from nsai.rules.cases import Cases
from nsai.rules.engine import RuleEngine
from nsai.rules.learning.model import Layout, RuleModel
from nsai.rules.learning.perception import Perception
from nsai.rules.settings import Learning, Semantics
from tests.rules.generators import random_rules

KINDS = ["product", "minmax", "sigmoid"]


def rule_base():
    content = random_rules(random.Random(0), layers=3)
    for rule in content["rules"][::3]:
        rule.update(hard=True, weight=0.7)
    return load_rules(content | {"exclusive": [{"id": "class", "facts": ["f2_0", "f2_1"]}]})


def rule_model(kind):
    layout = Layout(perceived=["x0", "x1"], conclusions=["f2_0", "f2_1", "f2_2"], residual=True)
    engine = RuleEngine(rule_base(), Semantics(kind, max_steps=10), Learning())
    return RuleModel(engine, layout, Perception(torch.nn.Identity(), 4, layout.outputs, dropout=0), leak=0.05)


def batch(model):
    observed = torch.rand(5, len(model.engine.rules.facts))
    return Cases(torch.arange(5), observed, torch.full_like(observed, torch.nan), torch.randn(5, 4), list(range(5)), {})


def constants(model):
    """Every tensor that the model holds outside its state dict, whether as a buffer or as a plain attribute."""
    attributes = {
        f"{path}.{name}": value
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, torch.Tensor)
    }
    return attributes | {name: value for name, value in model.named_buffers() if name not in model.state_dict()}


@pytest.mark.parametrize("kind", KINDS)
def test_weight_averaging_averages_the_parameters_and_leaves_the_constants_alone(kind):
    model = rule_model(kind)
    cases = batch(model)
    model(cases)
    # At this decay, averaging 3 with itself in float32 gives a little less than 3.
    averaged = AveragedModel(model, avg_fn=get_ema_avg_fn(0.9), use_buffers=True)
    for _ in range(10):
        averaged.update_parameters(model)
    model.engine.weights.logits.data += 1
    averaged.update_parameters(model)
    model.engine.weights.logits.data -= 0.9

    torch.testing.assert_close(constants(averaged.module), constants(model), atol=0, rtol=0)
    torch.testing.assert_close(averaged.module.state_dict(), model.state_dict())
    torch.testing.assert_close(averaged(cases)["confidences"], model(cases)["confidences"])


def test_the_only_buffer_is_the_calibrated_offsets_and_no_constant_is_saved():
    model = rule_model("sigmoid")
    assert [name for name, _ in model.named_buffers()] == ["decision.offsets"]
    assert list(model.state_dict()) == [
        "engine.weights.logits",
        "perception.head.weight",
        "perception.head.bias",
        "decision.log_leaks",
        "decision.priors",
        "decision.offsets",
    ]


def test_constants_follow_the_model_to_another_dtype_and_device():
    model = rule_model("sigmoid")
    before = {name: value.dtype for name, value in constants(model).items()}
    assert set(before.values()) == {torch.float32, torch.int64, torch.bool}
    after = {name: value.dtype for name, value in constants(model.double()).items()}
    assert after == {name: torch.float64 if dtype == torch.float32 else dtype for name, dtype in before.items()}
    assert {value.device.type for value in constants(model.to("meta")).values()} == {"meta"}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))], ids=["copy", "pickle"])
def test_an_engine_that_has_been_called_can_be_cloned(kind, clone):
    engine = RuleEngine(rule_base(), Semantics(kind, max_steps=10), Learning())
    inputs = torch.rand(3, len(engine.rules.facts))
    expected = engine(inputs).confidences
    expected.sum().backward()

    other = clone(engine)
    other.zero_grad()
    found = other(inputs).confidences
    found.sum().backward()
    assert torch.equal(found, expected)
    assert torch.equal(other.weights.logits.grad, engine.weights.logits.grad)

    other.weights.logits.data -= 1
    assert not torch.equal(other(inputs).confidences, expected)
    assert torch.equal(engine(inputs).confidences, expected)
