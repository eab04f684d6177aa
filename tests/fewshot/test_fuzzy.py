import numpy as np
import pytest
import torch

from nsai.fewshot import FuzzyRules


@pytest.mark.parametrize("literal", [True, False])
def test_firing_is_the_product_of_gaussian_memberships(literal):
    rules, values = FuzzyRules(6, 5, literal), torch.randn(4, 6)
    centres, widths = rules.centres.detach().numpy(), rules.log_widths.detach().exp().numpy()
    degrees = np.exp(-((values.numpy()[:, None] - centres) ** 2) / widths**2)
    product = degrees.prod(axis=-1)
    np.testing.assert_allclose(rules.memberships(values).detach(), degrees, rtol=1e-4)
    expected = product if literal else product / product.sum(axis=-1, keepdims=True)
    np.testing.assert_allclose(rules(values).detach(), expected, rtol=1e-4)


def test_literal_rules_start_as_in_the_source_and_do_not_fire():
    rules = FuzzyRules(120, 200, literal=True)
    for drawn, mean in [(rules.centres, 0.15), (rules.log_widths.exp(), 1)]:
        assert (drawn.mean().item(), drawn.var().item()) == pytest.approx((mean, 0.05), abs=0.005)
    assert rules(torch.randn(100, 120)).max() < 1e-20


@pytest.mark.parametrize("features", [16, 120, 2048])
def test_at_any_width_rules_tell_inputs_apart_and_none_is_dead(features):
    firing = FuzzyRules(features, 32)(torch.randn(1000, features))
    assert 0.2 < firing.amax(dim=1).mean() < 0.6
    assert firing.mean(dim=0).min() > 0.3 / 32
