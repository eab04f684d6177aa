import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from nsai.errors import UserError
from nsai.fewshot import Corruption, EpisodeSampler, EpisodeShape
from tests.fewshot.samples import digit_set


def trials_of(shot):
    digits = digit_set()
    return EpisodeSampler(digits.labels, digits.classes, EpisodeShape(5, shot, 1)).trials(50, [0])


def test_blur_is_gaussian():
    images = torch.rand(2, 3, 12, 12)
    expected = gaussian_filter(images.numpy(), 1.5, mode="nearest", radius=5, axes=(2, 3))
    np.testing.assert_allclose(Corruption(blur=1.5).of_images(images, seed=0), expected, atol=1e-5)


def test_noise_has_its_size_and_repeats():
    grey, noise = torch.full((4, 3, 32, 32), 0.5), Corruption(noise=0.1)
    assert noise.of_images(grey, seed=3).std().item() == pytest.approx(0.1, rel=0.03)
    assert torch.equal(noise.of_images(grey, seed=3), noise.of_images(grey, seed=3))


@pytest.mark.parametrize("wrong", [2, 5, 7, 10, 25])
def test_exactly_that_share_of_labels_is_wrong_and_classes_keep_their_sizes(wrong):
    trials = trials_of(shot=5)
    labels = Corruption(wrong_labels=wrong / 25).of_trials(trials).support_labels
    assert ((labels != trials.support_labels).sum(dim=1) == wrong).all()
    assert torch.equal(labels.sort().values, trials.support_labels)


def test_a_share_too_small_to_show_is_refused():
    with pytest.raises(UserError, match="at least 2 of an episode's 5"):
        Corruption(wrong_labels=0.1).of_trials(trials_of(shot=1))
