import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.neighbors import NearestCentroid

from nsai.fewshot import EpisodeSampler, EpisodeShape, Trials, prototype_distances
from nsai.fewshot.evaluation import Scored, score
from tests.fewshot.samples import digit_set


@pytest.mark.filterwarnings("ignore:self.within_class_std_dev_")
def test_scores_are_those_of_one_classifier_per_episode(monkeypatch):
    monkeypatch.setattr("nsai.fewshot.evaluation._VALUES_PER_CHUNK", 20_000)  # several chunks, the last one short
    digits = digit_set()
    pixels = digits.images.flatten(1) / 255 + 0.01 * torch.rand(len(digits), 64)
    trials = EpisodeSampler(digits.labels, digits.classes, EpisodeShape(5, 2, 6)).trials(60, [0])
    scored = score(pixels, trials, lambda *episode: -prototype_distances(*episode))
    expected = [
        NearestCentroid().fit(pixels[support], labels).score(pixels[query], truth)
        for support, labels, query, truth in zip(*trials[:4], strict=True)
    ]
    assert scored.accuracy.item() == pytest.approx(np.mean(expected))
    assert scored.interval.item() == pytest.approx(1.96 * stats.sem(expected))


@pytest.mark.parametrize("right", [7, 10])
def test_a_lone_episode_has_wilsons_interval(right):
    truth = torch.zeros(1, 10)
    scored = Scored(Trials(truth, truth, truth, truth, 2), (torch.arange(10) >= right)[None])
    low, high = stats.binomtest(right, 10).proportion_ci(method="wilson")
    assert scored.interval.item() == pytest.approx((high - low) / 2, abs=1e-4)
