import pytest
import torch

from nsai.abduction import Examples, Reasoner
from nsai.abduction.losses import consistency_loss, label_loss
from nsai.abduction.tasks import DigitSum
from nsai.abduction.teacher import Teacher

UNIFORM = torch.full((10,), 0.1)


def batch_of(results, labels=None):
    examples = Examples.of(torch.zeros(len(results), 2, 1), results, labels).in_terms_of(range(10))
    return examples.batch(torch.arange(len(results)))


def teach(batch, log_probs, frequencies=UNIFORM, progress=1.0, **settings):
    return Teacher(**settings).teach(Reasoner(DigitSum()), batch, log_probs, frequencies, progress)


@pytest.fixture
def log_probs():
    return torch.randn(1, 2, 10).log_softmax(-1).requires_grad_()


def test_targets_blend_the_posterior_and_the_prediction_without_gradient(log_probs):
    targets = teach(batch_of([7], [[3, None]]), log_probs, alpha=0.3).targets
    torch.testing.assert_close(targets[0, 1], 0.3 * torch.eye(10)[4] + 0.7 * log_probs[0, 1].exp())
    assert not targets.requires_grad


@pytest.mark.parametrize(("progress", "temperature"), [(0.0, 0.8), (0.5, 0.9), (1.0, 1.0)])
def test_the_temperature_follows_its_schedule(log_probs, progress, temperature):
    targets = teach(batch_of([1]), log_probs, progress=progress, alpha=1.0, annealing=0, frequency_correction=0).targets
    readings = torch.stack([log_probs[0, 0, 0] + log_probs[0, 1, 1], log_probs[0, 0, 1] + log_probs[0, 1, 0]])
    torch.testing.assert_close(targets[0, 0, :2], (readings / temperature).softmax(0))


def test_predicting_the_prior_is_no_evidence():
    prior = torch.tensor([0.91] + [0.01] * 9)
    targets = teach(batch_of([2]), prior.log().expand(1, 2, 10), prior, alpha=1.0).targets
    torch.testing.assert_close(targets[0, 0, :3], torch.full((3,), 1 / 3))


def test_training_starts_from_the_knowledge_alone(log_probs):
    targets = teach(batch_of([2]), log_probs, progress=0.0, alpha=1.0).targets
    torch.testing.assert_close(targets[0, 0, :3], torch.full((3,), 1 / 3))


def test_hard_targets_are_one_consistent_reading(log_probs):
    targets = teach(batch_of([9]), log_probs, inference="hard", alpha=1.0).targets
    assert targets.amax(-1).tolist() == [[1, 1]]
    assert targets.argmax(-1).sum() == 9


@pytest.mark.parametrize(("result", "mode"), [(40, "abduction"), (4, "self_training")])
def test_self_training_sharpens_and_so_has_a_gradient(result, mode):
    logits = torch.randn(1, 2, 10, requires_grad=True)
    batch, log_probs = batch_of([result]), logits.log_softmax(-1)
    pseudo_labels = teach(batch, log_probs, mode=mode)
    consistency_loss(batch, log_probs, pseudo_labels.targets).backward()
    assert not pseudo_labels.explained.any()
    assert (logits.grad.gather(-1, logits.argmax(-1, keepdim=True)) < -1e-3).all()


def test_each_loss_covers_only_its_own_slots(log_probs):
    batch, targets = batch_of([7], [[3, None]]), torch.eye(10)[[0, 4]][None]
    torch.testing.assert_close(consistency_loss(batch, log_probs, targets), -log_probs[0, 1, 4])
    torch.testing.assert_close(label_loss(batch, log_probs, log_probs[:0, 0]), -log_probs[0, 0, 3])
    assert consistency_loss(batch, log_probs, teach(batch, log_probs, mode="none").targets) == 0
