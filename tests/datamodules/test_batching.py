import torch
from hypothesis import given
from hypothesis import strategies as st

from nsai.datamodules import Augmentation
from nsai.datamodules.batching import InOrder, Shard, Shuffled

SIZES = (st.integers(1, 60), st.integers(1, 9), st.integers(1, 4))


@given(*SIZES)
def test_evaluation_sees_each_example_once_and_every_rank_takes_a_step(examples, batch_size, ranks):
    shares = [list(InOrder(examples, batch_size, Shard(rank, ranks))) for rank in range(ranks)]
    assert all(shares)
    assert sorted(torch.cat([ids for share in shares for ids in share]).tolist()) == list(range(examples))


@given(*SIZES)
def test_training_ranks_take_equal_steps_and_cover_the_examples(examples, batch_size, ranks):
    samplers = [Shuffled(examples, batch_size, Shard(rank, ranks), 0, lambda: 0) for rank in range(ranks)]
    batches = [ids for sampler in samplers for ids in sampler]
    assert {len(list(sampler)) for sampler in samplers} == {len(samplers[0])}
    assert all(1 <= len(ids) <= batch_size for ids in batches)
    assert set(torch.cat(batches).tolist()) == set(range(examples))
    assert sum(map(len, batches)) == max(examples, len(batches))


def test_the_order_depends_on_seed_and_epoch():
    def order(seed, epoch):
        return torch.cat(list(Shuffled(50, 5, Shard(), seed, lambda: epoch))).tolist()

    assert order(1, 0) != order(0, 0) == order(0, 0) != order(0, 1)


def test_a_shift_moves_each_image_its_own_way_within_the_limit():
    images = torch.zeros(200, 1, 20, 20, dtype=torch.uint8)
    images[..., 10, 10] = 255
    moved = Augmentation(shift=0.1)(images)
    columns = (moved.sum(dim=(1, 2)) * torch.arange(20)).sum(dim=1)
    assert 8 <= columns.min() < 8.5
    assert 11.5 < columns.max() <= 12


def test_occlusion_blanks_part_of_some_images():
    kept = Augmentation(occlude=0.5)(torch.ones(400, 1, 18, 18)).mean(dim=(1, 2, 3))
    assert 0.4 < (kept < 1).float().mean() < 0.6
    assert kept.min() > 0.8
