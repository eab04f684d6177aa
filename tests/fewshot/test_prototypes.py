import torch
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestCentroid

from nsai.fewshot import prototype_distances


def test_even_classes_give_the_softmax_of_squared_distances_to_their_means():
    support, labels, query = torch.randn(12, 7), torch.arange(4).repeat(3), torch.randn(9, 7)
    expected = cdist(query, NearestCentroid().fit(support, labels).centroids_, "sqeuclidean")
    chances = (-prototype_distances(support, labels, query, 4)).softmax(-1)
    torch.testing.assert_close(chances, torch.from_numpy(-expected).softmax(-1).float())


def test_a_small_class_is_as_near_as_a_large_one_with_the_same_centre():
    labels = torch.tensor([0] + [1] * 20).expand(2000, -1)
    distances = prototype_distances(torch.randn(2000, 21, 50), labels, torch.randn(2000, 1, 50), 2)
    # Both centres are the origin, 50 away on average. The bare means are 100 and 52.5 away.
    torch.testing.assert_close(distances.mean(dim=(0, 1)), torch.tensor([50.0, 50.0]), atol=1.5, rtol=0)


def test_mixed_precision_changes_nothing():
    support, query = 10 + torch.randn(3, 64), 10 + torch.randn(5, 64)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = prototype_distances(support, torch.arange(3), query, 3)
    assert torch.equal(mixed, prototype_distances(support, torch.arange(3), query, 3))
