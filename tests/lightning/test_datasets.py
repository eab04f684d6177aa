"""Every method on a user's own Dataset, and a built learner as an ordinary module."""

import copy
import pickle
import resource
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from nsai.datamodules import Datasets, DigitsSum, EpisodeDatasets
from nsai.errors import UserError
from nsai.fewshot import ImageSet
from tests.processes import run_forked
from tests.tiny_tasks import make_item, make_learner, make_trainer, weights_of


class Indexed(Dataset):
    def __init__(self, method, count, first=0, width=4):
        self.method, self.count, self.first, self.width = method, count, first, width

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return make_item(self.method, self.first + index, self.width)


class Stream(IterableDataset):
    def __init__(self, *arguments, **options):
        self.items = Indexed(*arguments, **options)

    def __iter__(self):
        worker = get_worker_info()
        places = range(len(self.items))
        return map(self.items.__getitem__, places[worker.id :: worker.num_workers] if worker else places)


@pytest.mark.parametrize(("kind", "workers"), [(Indexed, 0), (Stream, 2)])
@pytest.mark.parametrize("method", ["abduction", "rules", "fewshot"])
def test_a_plain_dataloader_teaches_the_task(method, model, kind, workers):
    trainer = make_trainer(max_epochs=2)
    trainer.fit(model, DataLoader(kind(method, 320), batch_size=16, num_workers=workers))
    assert trainer.global_step == 40
    [scores] = trainer.test(model, DataLoader(kind(method, 50, first=1000), batch_size=16), verbose=False)
    assert scores["test/accuracy"] > 0.95


@pytest.mark.parametrize(("kind", "workers"), [(Indexed, 0), (Stream, 2)])
def test_a_plain_dataloader_of_trees_trains_a_prover(tiny, kind, workers):
    model, losses = make_learner("proofs", tiny, lr=0.005), []
    model.on_train_batch_end = lambda outputs, *_: losses.append(outputs["loss"])
    trainer = make_trainer(max_epochs=1)
    trainer.fit(model, DataLoader(kind("proofs", 24), batch_size=2, num_workers=workers, collate_fn=list))
    assert sum(losses[-3:]) < 0.8 * sum(losses[:3])
    [records] = trainer.predict(model, DataLoader(kind("proofs", 2), batch_size=2, collate_fn=list))
    assert [record["id"] for record in records] == [1, 2]


def test_a_stream_and_an_indexed_dataset_give_the_same_predictions(method, model, data):
    trainer = make_trainer(max_epochs=1, limit_val_batches=0)
    trainer.fit(model, data)
    if method == "fewshot":
        model.enrol(Indexed(method, 4))
    indexed, streamed = (
        trainer.predict(model, Datasets(predict=kind(method, 5), batch_size=2, num_workers=workers))
        for kind, workers in [(Indexed, 2), (Stream, 0)]
    )
    assert indexed == streamed
    assert [record["id"] for batch in indexed for record in batch] == [1, 2, 3, 4, 5]


def test_a_learner_trains_on_after_it_was_tested(model, data):
    make_trainer(max_epochs=1).fit(model, data)
    make_trainer().test(model, data, verbose=False)
    before = weights_of(model)
    make_trainer(max_epochs=1).fit(model, data)
    assert any(not torch.equal(value, before[name]) for name, value in weights_of(model).items())


def test_episode_datasets_evaluate_with_their_shape_and_predict_among_their_support():
    model, trainer = make_learner("fewshot"), make_trainer(max_epochs=1)
    splits = {split: Indexed("fewshot", 24) for split in ("train", "val", "predict", "support")}
    data = EpisodeDatasets(way=3, shot=2, queries=2, episodes=10, **splits)
    trainer.fit(model, data)
    assert model.evaluation.scored.trials.support.shape == (2000, 3 * 2)
    [records] = trainer.predict(model, data)
    assert [record["prediction"] for record in records] == list("0123" * 6)
    assert model.classify(splits["val"][2]["image"][None])[0]["prediction"] == "2"
    with pytest.raises(UserError, match="Each of the 3 classes needs an image"):
        model.enrol(ImageSet(torch.rand(2, 1, 2, 2), torch.arange(2), list("abc")))


def test_features_mean_the_same_as_bytes_and_as_floats():
    model = make_learner("abduction")
    make_trainer(max_epochs=1).fit(model, DataLoader(Indexed("abduction", 32), batch_size=16))
    features = torch.eye(4)[None]
    assert torch.equal(model(features.byte()), model(features))


@pytest.mark.parametrize("method", ["abduction", "rules"])
def test_the_units_of_features_make_no_difference(method):
    def score(change):
        torch.manual_seed(0)
        items = [item | {"inputs": change(item["inputs"])} for item in Stream(method, 64)]
        model, trainer, loader = make_learner(method), make_trainer(), DataLoader(items, batch_size=16)
        trainer.fit(model, loader)
        return trainer.validate(model, loader, verbose=False)[0]["val/score"]

    assert score(lambda features: 50 * features + 1000) == pytest.approx(score(lambda features: features), abs=1e-3)


def test_items_with_a_misspelt_key_are_refused_before_training():
    items = [{"inputs": torch.rand(2, 4), "reslt": 1}] * 4
    with pytest.raises(UserError, match=r"'reslt'.*result"):
        make_trainer().fit(make_learner("abduction"), DataLoader(items, batch_size=2))


def test_a_stream_that_can_be_read_only_once_is_refused():
    class Once(IterableDataset):
        items = iter(Stream("abduction", 32))

        def __iter__(self):
            return self.items

    with pytest.raises(UserError, match="must start again"):
        make_trainer().fit(make_learner("abduction"), DataLoader(Once(), batch_size=16))


def test_several_validation_loaders_are_refused_before_training():
    loader, trainer = DataLoader(Indexed("rules", 16), batch_size=16), make_trainer()
    with pytest.raises(UserError, match="one validation loader, not 2"):
        trainer.fit(make_learner("rules"), loader, [loader, loader])
    assert trainer.global_step == 0


CAP = 96 * 2**20  # bytes
WIDTH = 2**15


def train_under_a_cap(method):
    """Train on ten times the cap, in a process that may grow by no more than the cap."""
    make_trainer(max_epochs=1).fit(make_learner(method), DataLoader(Stream(method, 16), batch_size=16))  # for imports
    [held] = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmData"))
    limit = int(held.split()[1]) * 1024 + CAP
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    with pytest.raises(RuntimeError, match="allocate"):
        torch.empty(2 * CAP, dtype=torch.uint8)

    count = 10 * CAP // make_item(method, 0, WIDTH)["inputs"].nbytes
    model, trainer = make_learner(method, width=WIDTH, lr=1e-4), make_trainer(max_epochs=1)
    trainer.fit(model, DataLoader(Stream(method, count, width=WIDTH), batch_size=32))
    assert trainer.global_step == count // 32
    [scores] = trainer.test(model, DataLoader(Stream(method, 64, first=count, width=WIDTH), batch_size=32))
    assert scores["test/accuracy"] > 0.95


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="only Linux enforces the cap")
@pytest.mark.parametrize("method", ["abduction", "rules"])
def test_training_on_ten_times_more_data_than_fits_in_memory(method):
    [outcome] = run_forked(train_under_a_cap, method)
    assert outcome.status == 0, outcome.err


def test_a_datamodule_needs_no_trainer_and_no_learner():
    data = DigitsSum()
    batches = data.train_dataloader()
    first, second = (next(iter(batches)) for _ in range(2))
    assert first.inputs.shape[1:] == (1, 8, 8)
    assert not torch.equal(first.ids, second.ids)
    assert sum(len(batch.ids) for batch in data.test_dataloader()) > 100


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_trained_learner_can_be_copied(model, data, duplicate):
    trainer = make_trainer(max_epochs=1)
    trainer.fit(model, data)
    twin = duplicate(model)
    torch.testing.assert_close(weights_of(twin), weights_of(model))
    assert not set(twin.parameters()) & set(model.parameters())
    assert make_trainer().validate(twin, data, verbose=False) == trainer.validate(model, data, verbose=False)


@pytest.mark.parametrize("method", ["abduction", "rules", "fewshot"])
def test_a_trained_learner_is_called_on_tensors(method, model, data):
    make_trainer(max_epochs=8, limit_val_batches=0).fit(model, data)
    kinds = torch.eye(4, requires_grad=True)
    if method == "abduction":
        output = model.eval()(kinds[None, :3])
        assert output.argmax(-1).tolist() == [[0, 1, 2]]
    elif method == "rules":
        output = model.eval()(torch.tensor([[1.0, 0, 0]] * 2), kinds[:2])["confidences"]
        assert output[0, -1] < 0.5 < output[1, -1]
    else:
        output = model.eval()(kinds.view(4, 1, 2, 2))
        assert output.shape == (4, 8)
    output.square().sum().backward()
    assert kinds.grad is not None


def test_a_checkpoint_opens_without_strictness():
    model, trainer = make_learner("fewshot"), make_trainer(max_steps=1)
    trainer.fit(model, DataLoader(Indexed("fewshot", 16), batch_size=16))
    trainer.save_checkpoint("model.ckpt")
    longer = torch.nn.Sequential(*make_learner("fewshot").backbone, torch.nn.PReLU())
    with pytest.raises(UserError, match="does not fit"):
        type(model).load_from_checkpoint("model.ckpt", backbone=longer)
    opened = type(model).load_from_checkpoint("model.ckpt", backbone=longer, strict=False)
    assert torch.equal(opened.backbone[1].weight, model.backbone[1].weight)
