import pytest
import torch
import torch.nn.functional as F

from nsai.fewshot import FuzzyEmbedding, prototype_distances
from nsai.networks import MLP, Conv4, MiniImageNetEncoder


def gradients(literal, dtype):
    """The size of each parameter's gradient after one episode."""
    embedding, labels = FuzzyEmbedding(Conv4(), MiniImageNetEncoder(), 16, (3, 84, 84), literal), torch.arange(4)
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        support, query = F.normalize(embedding(torch.rand(8, 3, 84, 84)).fused).split(4)
        F.cross_entropy(-10 * prototype_distances(support, labels, query, 4), labels).backward()
    return {name: parameter.grad.norm() for name, parameter in embedding.named_parameters()}


FUZZY = ["rules.centres", "rules.log_widths", "linear.weight", "encoder.0.weight"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_gradients_reach_the_fuzzy_layer_and_pass_through_it(dtype):
    sizes = gradients(literal=False, dtype=dtype)
    assert all(1e-3 < sizes[name] < 1e3 for name in [*FUZZY, "raw_share"]), sizes


def test_no_gradient_reaches_the_literal_layer():
    sizes = gradients(literal=True, dtype=torch.float32)
    assert all(sizes[name] < 1e-12 for name in FUZZY), sizes


def test_the_branches_are_mixed_by_lambda():
    backbone, encoder, images = MLP([5]), MLP([3]), torch.rand(4, 1, 6, 6)
    embedding = FuzzyEmbedding(backbone, encoder, 7, (1, 6, 6), literal=True)
    assert embedding.share == 0.5
    embedding.raw_share.data.fill_(0.2)
    fused, alone, _ = embedding(images)
    torch.testing.assert_close(fused, 0.2 * embedding.linear(embedding.rules(encoder(images))) + 0.8 * backbone(images))
    torch.testing.assert_close(alone, 0.8 * backbone(images))


def test_lambda_starts_at_a_half_and_stays_a_share():
    embedding = FuzzyEmbedding(MLP([5]), None, 7, (1, 6, 6))
    assert embedding.share == 0.5
    embedding.raw_share.data.fill_(9)
    assert 0.5 < embedding.share < 1


@pytest.mark.parametrize("rules", [0, 6])
@pytest.mark.parametrize("encoder", [lambda: None, lambda: MLP([9]), lambda: Conv4([4])])
@pytest.mark.parametrize(("backbone", "features"), [(lambda: MLP([5]), 5), (lambda: Conv4([3]), 48)])
def test_any_backbone_takes_any_branch(backbone, features, encoder, rules):
    embedding = FuzzyEmbedding(backbone(), encoder(), rules, (1, 8, 8))
    fused, alone, firing = embedding(torch.rand(2, 1, 8, 8))
    assert fused.shape == (2, features)
    assert torch.equal(fused, alone) == (encoder() is None and not rules)
    assert firing.shape == (2, 6) if rules else firing is None
