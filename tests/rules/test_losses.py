"""The losses against formulas that are written out here in plain probabilities, with no log space and no engine."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from nsai.errors import UserError
from nsai.rules import load_rules
from nsai.rules.cases import Cases
from nsai.rules.engine import RuleEngine
from nsai.rules.learning.losses import Penalties, Progress, joint_loss, pretraining_loss
from nsai.rules.learning.model import Layout, RuleModel
from nsai.rules.learning.perception import Perception
from nsai.rules.settings import Learning

NAN = math.nan
LEAK = 0.05
CASES = 3
START = Progress(labelled_cases=10, share_done=0.0, pretrained=False)

CHAIN = {
    "facts": ["smoke", "rain", "dry", "fire", "alarm"],
    "rules": [
        {"id": "fire", "premises": ["smoke", "dry"], "conclusion": "fire", "weight": 0.8},
        {"id": "alarm", "premises": ["fire", "not rain"], "conclusion": "alarm", "weight": 0.9},
    ],
}
DRY = torch.tensor([1.0, 0.5, 0.7])

CLASSES = {
    "facts": ["x", "y", "A", "B"],
    "rules": [
        {"id": "a", "premises": ["x"], "conclusion": "A", "weight": 0.8},
        {"id": "b", "premises": ["y"], "conclusion": "B", "weight": 0.6},
    ],
    "exclusive": [{"id": "class", "facts": ["A", "B"]}],
}
XY = torch.tensor([[1.0, 0.2], [0.3, 0.9], [0.6, 0.0]])


def build(rules, layout, observed, labels, dropout=0.0):
    """A model and a batch. The inputs are one-hot, so `network_logits` has each case's logits as free parameters."""
    base = load_rules(rules)
    network = Perception(nn.Identity(), CASES, layout.outputs, dropout)
    nn.init.normal_(network.head.weight)
    model = RuleModel(RuleEngine(base, learning=Learning(strengths=False)), layout, network, LEAK)

    def table(columns, default):
        values = [torch.as_tensor(columns.get(name, [default] * CASES), dtype=torch.float32) for name in base.index]
        return torch.stack(values, dim=1)

    inputs = torch.eye(CASES)
    return model, Cases(torch.arange(CASES), table(observed, 0), table(labels, NAN), inputs, list(range(CASES)), {})


def chain(residual=False, **labels):
    return build(CHAIN, Layout(["smoke", "rain"], ["alarm"], residual), {"dry": DRY}, labels)


def classes(dropout=0.0):
    """Only the first case has a label, which is A."""
    observed, labels = {"x": XY[:, 0], "y": XY[:, 1]}, {"A": [1, NAN, NAN], "B": [0, NAN, NAN]}
    return build(CLASSES, Layout([], ["A", "B"], residual=True), observed, labels, dropout)


def network_logits(model):
    return model.perception.head.weight.T


def chain_confidences(model):
    smoke, rain = network_logits(model)[:, :2].sigmoid().T
    fire_weight, alarm_weight = model.engine.weights.logits.sigmoid()
    fire = fire_weight * smoke * DRY
    return smoke, rain, fire, alarm_weight * fire * (1 - rain)


def class_scores(model):
    confidences = model.engine.weights.logits.sigmoid() * XY
    return (confidences + model.decision.log_leaks.exp()).log() + model.decision.priors


def gradients(loss, model):
    """By the network's ``[cases, outputs]`` logits, and by the logits of the rules' weights."""
    parameters = [model.perception.head.weight, model.engine.weights.logits]
    of_network, of_rules = torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
    return of_network.T, of_rules


def assert_same_value_and_gradients(found, expected, model):
    assert_close(found, expected)
    assert_close(gradients(found, model), gradients(expected, model))


def loss_of(model, cases, progress=START, **penalties):
    return joint_loss(model, cases, Penalties(**{"prior": 0.0} | penalties), progress)["loss"]


def test_each_cross_entropy_is_a_mean_over_its_own_labelled_cases():
    model, cases = chain(alarm=[1, 0, NAN], smoke=[NAN, NAN, 1], rain=[NAN, NAN, 0.25])
    smoke, rain, _, alarm = chain_confidences(model)
    of_conclusions = -(alarm[0].log() + (1 - alarm[1]).log()) / 2
    of_perception = -(smoke[2].log() + 0.25 * rain[2].log() + 0.75 * (1 - rain[2]).log())
    assert_same_value_and_gradients(loss_of(model, cases), of_conclusions + of_perception, model)


def test_a_residual_shifts_the_log_odds_after_the_leak():
    model, cases = chain(residual=True, alarm=[1, 0, 1])
    *_, alarm = chain_confidences(model)
    odds = (alarm + LEAK) / (1 - alarm + LEAK) * network_logits(model)[:, 2].exp()
    expected = F.binary_cross_entropy(odds / (1 + odds), torch.tensor([1.0, 0, 1]))
    assert_same_value_and_gradients(loss_of(model, cases), expected, model)


def test_the_classes_of_a_group_share_a_softmax_with_their_priors():
    model, cases = classes()
    nn.init.normal_(model.decision.priors)
    expected = F.cross_entropy((class_scores(model) + network_logits(model))[:1], torch.tensor([0]))
    assert_same_value_and_gradients(loss_of(model, cases), expected, model)


def test_a_label_that_no_weight_could_reach_is_left_out():
    model, cases = chain(alarm=[1, 1, NAN])
    cases.observed[1, model.engine.rules.index["dry"]] = 0
    *_, alarm = chain_confidences(model)
    assert_same_value_and_gradients(loss_of(model, cases), -alarm[0].log(), model)


def test_sparsity_pushes_every_perceived_fact_down_and_leaves_the_rules_alone():
    model, cases = chain()
    smoke, rain, *_ = chain_confidences(model)
    loss = loss_of(model, cases, sparsity=0.3)
    assert_same_value_and_gradients(loss, 0.3 * (smoke + rain).sum() / (2 * CASES), model)
    of_network, of_rules = gradients(loss, model)
    assert (of_network > 0).all()
    assert (of_rules == 0).all()


def test_sparsity_adds_nothing_where_no_fact_is_perceived():
    model, cases = classes()
    assert loss_of(model, cases, sparsity=0.3) == loss_of(model, cases)


def test_amplification_pushes_every_derived_fact_down():
    model, cases = chain()
    *_, fire, alarm = chain_confidences(model)
    loss = loss_of(model, cases, amplification=0.2)
    assert_same_value_and_gradients(loss, 0.2 * (fire + alarm).sum() / CASES, model)
    of_network, of_rules = gradients(loss, model)
    assert (of_rules > 0).all()
    assert (of_network[:, 0] > 0).all()  # less smoke
    assert (of_network[:, 1] < 0).all()  # more rain, since that premise is negated


@pytest.mark.parametrize("labels", [1, 40])
def test_the_prior_pulls_weights_back_to_the_experts_and_fades_with_more_labels(labels):
    model, cases = chain()
    progress = START._replace(labelled_cases=labels)
    assert loss_of(model, cases, progress, prior=2.0) == 0
    model.engine.weights.logits.data += torch.tensor([0.5, -1.0])
    loss = loss_of(model, cases, progress, prior=2.0)
    assert loss.item() == pytest.approx(2 * (0.5**2 + 1) / labels)
    assert gradients(loss, model)[1].tolist() == pytest.approx([2 * 1 / labels, 2 * -2 / labels])


@pytest.mark.parametrize(("share", "ramp"), [(0, 0), (1 / 6, 0.5), (0.9, 1)])
def test_consistency_teaches_the_residual_the_sharpened_answer_of_unlabelled_cases(share, ramp):
    model, cases = classes()
    residuals = network_logits(model)
    scores = class_scores(model) + residuals
    targets = F.normalize(scores.detach().softmax(dim=1) ** 2, p=1)
    expected = F.cross_entropy(scores[:1], torch.tensor([0])) + 3 * ramp * F.cross_entropy(residuals[1:], targets[1:])
    found = loss_of(model, cases, START._replace(share_done=share), consistency=3.0)
    assert_same_value_and_gradients(found, expected, model)


def test_with_no_residual_consistency_sharpens_the_rules_own_answer():
    model, cases = chain()
    *_, alarm = chain_confidences(model)
    targets = (alarm**2 / (alarm**2 + (1 - alarm) ** 2)).detach()
    found = loss_of(model, cases, START._replace(share_done=1.0, pretrained=True), consistency=3.0)
    assert_same_value_and_gradients(found, 3 * F.binary_cross_entropy(alarm, targets), model)


def test_after_pretraining_network_and_rules_teach_each_other():
    model, cases = classes()
    by_rules, residuals, label = class_scores(model), network_logits(model), torch.tensor([0])
    rule_answers, network_answers = by_rules.detach().softmax(dim=1), residuals.detach().softmax(dim=1)
    targets = F.normalize((network_answers * rule_answers / rule_answers.mean(dim=0)) ** 2, p=1)
    expected = (
        F.cross_entropy((by_rules + residuals)[:1], label)
        + F.cross_entropy(residuals[:1], label)
        + F.cross_entropy(by_rules[1:], network_answers[1:])
        + 3 * F.cross_entropy(residuals[1:], targets[1:])
    )
    found = loss_of(model, cases, START._replace(share_done=1.0, pretrained=True), consistency=3.0)
    assert_same_value_and_gradients(found, expected, model)


def test_the_student_has_dropout_and_its_teacher_has_none():
    model, cases = classes(dropout=1 - 1e-6)  # every feature is dropped, which leaves the bias of 0
    cases.labels.fill_(NAN)
    loss = loss_of(model, cases, START._replace(share_done=1.0), consistency=1.0)
    targets = (2 * (class_scores(model) + network_logits(model))).softmax(dim=1)
    assert loss.item() == pytest.approx(math.log(2))
    assert_close(torch.autograd.grad(loss, model.perception.head.bias)[0], (0.5 - targets).mean(dim=0))


def test_pretraining_leaves_the_rules_out():
    model, cases = chain(residual=True, alarm=[1, 0, NAN], smoke=[NAN, NAN, 1])
    smoke, _, alarm = network_logits(model).sigmoid().T
    expected = -(alarm[0].log() + (1 - alarm[1]).log()) / 2 - smoke[2].log()
    assert_same_value_and_gradients(pretraining_loss(model, cases)["loss"], expected, model)


def test_a_negative_penalty_is_refused():
    with pytest.raises(UserError, match="below 0"):
        Penalties(sparsity=-0.1)
