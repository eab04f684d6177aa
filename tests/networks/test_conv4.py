import pytest
import torch
from torch import nn

from nsai.errors import UserError
from nsai.networks import Conv4, MiniImageNetEncoder, OmniglotEncoder
from nsai.networks.conv4 import GridAverage


@pytest.mark.parametrize("pool_first", [True, False])
def test_conv4_computes_what_the_published_order_does(pool_first):
    images, ours, published = torch.rand(20, 3, 84, 84), Conv4(pool_first=pool_first).eval(), nn.Sequential()
    features = ours(images)  # more images than a CPU takes at once
    for convolution in (module for module in ours.modules() if isinstance(module, nn.Conv2d)):
        published.extend([convolution, nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2)])
    assert features.shape == (20, 64, 5, 5)
    torch.testing.assert_close(features, published.eval()(images))


@pytest.mark.parametrize(
    ("encoder", "shape", "flat"), [(OmniglotEncoder, (1, 28, 28), 576), (MiniImageNetEncoder, (3, 84, 84), 6400)]
)
def test_the_second_branches_have_the_published_sizes(encoder, shape, flat):
    network = encoder()
    assert network(torch.rand(2, *shape)).shape == (2, 120)
    assert [tuple(layer.weight.shape) for layer in network if isinstance(layer, nn.Linear)] == [(120, flat)]


def test_images_too_small_are_refused():
    with pytest.raises(UserError, match="at least 16 pixels"):
        Conv4()(torch.rand(2, 1, 8, 8))


@pytest.mark.parametrize(("height", "width", "side"), [(5, 5, 3), (6, 9, 3), (7, 4, 1), (2, 3, 5), (21, 10, 4)])
def test_the_grid_average_is_torchs_adaptive_pooling(height, width, side):
    maps = torch.randn(2, 3, height, width, requires_grad=True)
    ours, theirs = GridAverage(side)(maps), torch.nn.AdaptiveAvgPool2d(side)(maps)
    torch.testing.assert_close(ours, theirs)
    weights = torch.randn_like(theirs)
    torch.testing.assert_close(*(torch.autograd.grad(means, maps, weights) for means in (ours, theirs)))
