import itertools
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from nsai.errors import UserError
from nsai.fewshot import Episode, EpisodeSampler, EpisodeShape


def sampler_of(counts, shape):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    labels = labels[torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))]
    return labels, EpisodeSampler(labels, [f"class{n}" for n in range(len(counts))], EpisodeShape(*shape))


@given(st.lists(st.integers(4, 30), min_size=3, max_size=12), st.integers(2, 3), st.integers(1, 2), st.integers(0, 99))
def test_an_episode_is_distinct_images_of_distinct_classes(counts, way, shot, seed):
    labels, sampler = sampler_of(counts, (way, shot, 2))
    for ids in sampler.draw(5, [seed]):
        assert len(ids.unique()) == way * (shot + 2)
        assert (labels[ids] == labels[ids[:, :1]]).all()
        assert len(labels[ids].unique()) == way


def test_every_ordered_choice_is_as_likely():
    labels, sampler = sampler_of([3, 4, 5, 6], (2, 1, 2))
    ids = sampler.draw(24_000, [0])
    pairs = Counter(map(tuple, labels[ids[..., 0]].tolist()))
    triples = Counter(map(tuple, ids[labels[ids[..., 0]] == 2].tolist()))
    assert set(pairs) == set(itertools.permutations(range(4), 2))
    assert len(triples) == 5 * 4 * 3
    assert min(chisquare(list(counts.values())).pvalue for counts in (pairs, triples)) > 0.01


def test_an_episode_depends_on_its_seed_and_index_alone():
    _, sampler = sampler_of([20] * 9, (5, 1, 3))
    assert torch.equal(sampler.draw(3, [1, 0]), sampler.draw(50, [1, 0])[:3])
    assert not torch.equal(sampler.draw(3, [1, 0]), sampler.draw(3, [1, 1]))


def test_trials_label_queries_as_their_support():
    labels, sampler = sampler_of([9] * 6, (3, 2, 4))
    trials = sampler.trials(20, [0])
    same_class = labels[trials.query][:, :, None] == labels[trials.support][:, None]
    assert same_class.shape == (20, 12, 6)
    assert torch.equal(same_class, trials.query_labels[:, :, None] == trials.support_labels[:, None])


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((2, 5, 16), "21 images a class .* 'class1' has 20"),
        ((4, 1, 1), "needs 4 classes, and there are 3"),
        ((2, 0, 1), "at least 2 classes, 1 shot"),
    ],
)
def test_an_impossible_episode_is_refused(shape, message):
    with pytest.raises(UserError, match=message):
        sampler_of([30, 20, 25], shape)


def test_turned_rows_become_new_classes():
    episode = Episode(torch.tensor([[1, 2], [3, 4]]).expand(5, 2, 1, 2, 2), torch.arange(5), shot=1)
    turned = episode.turned(1, classes=10)
    assert turned.classes.tolist() == [0, 1, 12, 23, 34]
    assert turned.images[:, 1, 0, 0].tolist() == [[1, 2], [1, 2], [2, 4], [4, 3], [3, 1]]
    with pytest.raises(UserError, match="a third of an episode's 5 classes"):
        episode.turned(2, classes=10)


def test_an_episode_splits_into_support_and_queries():
    episode = Episode(torch.arange(6).view(2, 3, 1, 1, 1), torch.tensor([7, 4]), shot=1)
    assert [part.flatten().tolist() for part in episode.split(episode.images)] == [[0, 3], [1, 2, 4, 5]]
    assert [part.tolist() for part in episode.labels] == [[0, 1], [0, 0, 1, 1]]
