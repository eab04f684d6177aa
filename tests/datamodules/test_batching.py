import torch
from hypothesis import given
from hypothesis import strategies as st

from nsai.datamodules import Augmentation
from nsai.datamodules.batching import Shard, ShardedData

SIZES = (st.integers(1, 60), st.integers(1, 9), st.integers(1, 4))


def rank_of(rank, ranks, seed=0):
    data = type("OneRank", (ShardedData,), {"shard": Shard(rank, ranks)})()
    data.order_seed = seed
    return data


@given(*SIZES)
def test_evaluation_sees_each_example_once_and_every_rank_takes_a_step(examples, batch_size, ranks):
    shares = [list(rank_of(rank, ranks).ordered(examples, batch_size, iter)) for rank in range(ranks)]
    assert all(shares)
    assert sorted(torch.cat([ids for share in shares for ids in share]).tolist()) == list(range(examples))


@given(*SIZES)
def test_training_ranks_take_equal_steps_and_cover_the_examples(examples, batch_size, ranks):
    loaders = [rank_of(rank, ranks).shuffled(examples, batch_size, iter) for rank in range(ranks)]
    batches = [ids for loader in loaders for ids in loader]
    assert {len(list(loader)) for loader in loaders} == {len(loaders[0])}
    assert all(1 <= len(ids) <= batch_size for ids in batches)
    assert set(torch.cat(batches).tolist()) == set(range(examples))
    assert sum(map(len, batches)) == max(examples, len(batches))


@given(st.integers(0, 20), st.integers(1, 4))
def test_ranks_share_a_stream_in_equal_numbers_of_steps(batches, ranks):
    filled = [list(Shard(rank, ranks).of_stream(range(batches), filler=-1)) for rank in range(ranks)]
    assert len({len(share) for share in filled}) == 1
    assert sorted(batch for share in filled for batch in share if batch >= 0) == list(range(batches))
    cut = [list(Shard(rank, ranks).of_stream(range(batches))) for rank in range(ranks)]
    assert sorted(batch for share in cut for batch in share) == list(range(batches - batches % ranks))


def test_the_order_depends_on_seed_and_epoch():
    def two_epochs(seed):
        loader = rank_of(0, 1, seed).shuffled(50, 5, iter)
        return [torch.cat(list(loader)).tolist() for _ in range(2)]

    first, second = two_epochs(0)
    assert two_epochs(1)[0] != first != second
    assert two_epochs(0) == [first, second]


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
