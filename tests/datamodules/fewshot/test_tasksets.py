import pytest
import torch
from lightning.pytorch import Trainer
from torch.utils.data import TensorDataset

from nsai.datamodules import Tasksets
from nsai.errors import UserError
from nsai.lit_models import PrototypeLearner
from nsai.networks import Conv4
from tests.fewshot.samples import digit_set

l2l = pytest.importorskip("learn2learn", reason="needs learn2learn: make test-learn2learn")


def taskset(digits, each=5):
    images = digit_set(digits)
    dataset, steps = l2l.data.MetaDataset(TensorDataset(images.images / 255, images.labels)), l2l.data.transforms
    transforms = [steps.NWays(dataset, 3), steps.KShots(dataset, each), steps.LoadData(dataset)]
    return l2l.data.Taskset(dataset, [*transforms, steps.RemapLabels(dataset)])


def test_each_row_of_an_episode_is_one_class_and_episodes_repeat():
    twins = [Tasksets(taskset(range(5)), taskset(range(5, 10)), shot=2, episodes=4) for _ in range(2)]
    digits = digit_set()
    digit_of = {
        image.numpy().tobytes(): int(label) for image, label in zip(digits.images / 255, digits.labels, strict=True)
    }
    first, again = (torch.stack([episode.images for episode in data.train_dataloader()]) for data in twins)
    assert first.shape == (4, 3, 5, 1, 8, 8)
    assert all(len({digit_of[image.numpy().tobytes()] for image in row}) == 1 for row in first.flatten(0, 1))
    assert torch.equal(first, again)
    assert len(first.unique(dim=0)) == 4


def test_a_task_with_no_queries_is_refused():
    with pytest.raises(UserError, match="KShots"):
        next(iter(Tasksets(taskset(range(5), each=2), taskset(range(5, 10)), shot=2).train_dataloader()))


def test_a_prototype_network_learns_from_task_sets():
    data = Tasksets(taskset(range(7)), taskset(range(7, 10)), taskset(range(7)), way=3, episodes=150, test_episodes=200)
    trainer = Trainer(max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
    model = PrototypeLearner(Conv4([16, 16], pools=1), rules=8, lr=0.01)
    trainer.fit(model, data)
    assert trainer.callback_metrics["val/accuracy"] > 0.55
    assert trainer.test(model, data)[0]["test/accuracy"] > 0.95
