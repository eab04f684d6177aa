"""A Conv4 ProtoNet on 5-way 5-shot miniImageNet with 15 queries: nsai beside learn2learn, in turns.

    .venv-learn2learn/bin/python -m benchmarks.fewshot.speed [--episodes 10] [--scored 10]
    .venv-learn2learn/bin/python -m benchmarks.fewshot.speed --accuracy nsai_scaled

It runs on a GPU if there is one, and in bfloat16 only where that is native.

learn2learn has its own Conv4, and the images decoded and in memory, as its MiniImagenet data set holds them.
Its documented pipeline draws a task in two steps and scales each image as it loads; the preloaded one has
its fused task transform and scaled tensors.
"""

import argparse
import functools
import tempfile
import time
from collections.abc import Callable

import learn2learn as l2l
import torch
import torch.nn.functional as F
from lightning.pytorch import Callback, Trainer, seed_everything
from torch import Tensor
from torch.utils.data import TensorDataset

from benchmarks.harness import DEVICE, KIND, NATIVE_BF16, in_turns, record, timed
from nsai.cli.console import set_up_console
from nsai.datamodules import MiniImageNet
from nsai.fewshot import EpisodeSampler, EpisodeShape, prototype_distances
from nsai.fewshot.evaluation import score
from nsai.lit_models import PrototypeLearner
from nsai.networks import Conv4
from nsai.networks.modes import evaluating

WAY, SHOT, QUERIES = SHAPE = EpisodeShape(5, 5, 15)
ROUNDS, TEST_EPISODES, LONG_RUN, LR = 3, 2000, 1260, 1e-3
UNTIMED = 20 if DEVICE == "cuda" else 2  # episodes at the start of a round


def now() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


class Scaled(TensorDataset):
    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        image, label = super().__getitem__(index)
        return image / 255, label


@functools.cache
def dataset(split: str, preloaded: bool) -> l2l.data.MetaDataset:
    images = MiniImageNet().images(split)
    held = TensorDataset(images.images / 255, images.labels) if preloaded else Scaled(images.images, images.labels)
    return l2l.data.MetaDataset(held)


@functools.cache
def taskset(split: str, preloaded: bool, each: int) -> l2l.data.Taskset:
    data, steps = dataset(split, preloaded), l2l.data.transforms
    drawn = (
        [steps.FusedNWaysKShots(data, WAY, each)] if preloaded else [steps.NWays(data, WAY), steps.KShots(data, each)]
    )
    return l2l.data.Taskset(data, [*drawn, steps.LoadData(data), steps.RemapLabels(data)])


class Peer:
    def __init__(self, bf16: bool, preloaded: bool = True, shot: int = SHOT) -> None:
        self.network, self.bf16 = l2l.vision.models.CNN4Backbone(hidden_size=64).to(DEVICE), bf16
        self.shot, self.tasks = shot, functools.partial(taskset, preloaded=preloaded, each=shot + QUERIES)

    def embed(self, images: Tensor) -> Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=self.bf16):
            return self.network(images).float()

    def episode(self, split: str) -> tuple[Tensor, Tensor]:
        images, labels = (part.to(DEVICE) for part in self.tasks(split).sample())
        embeddings = self.embed(images)[labels.argsort()].view(WAY, self.shot + QUERIES, -1)
        logits = -torch.cdist(embeddings[:, self.shot :].flatten(0, 1), embeddings[:, : self.shot].mean(dim=1)).square()
        return logits, torch.arange(WAY, device=DEVICE).repeat_interleave(QUERIES)

    def train(self, episodes: int) -> float:
        optimizer = torch.optim.Adam(self.network.parameters(), LR)
        for step in range(UNTIMED + episodes):
            if step == UNTIMED:
                start = now()
            optimizer.zero_grad()
            F.cross_entropy(*self.episode("train")).backward()
            optimizer.step()
        return (now() - start) / episodes

    def test(self, episodes: int) -> float:
        """Its cost is the same for each episode, so fewer are timed and scaled up."""
        self.tasks("test")
        start = now()
        with evaluating(self.network):
            for _ in range(episodes):
                logits, labels = self.episode("test")
                (logits.argmax(dim=1) == labels).float().mean()
        return (now() - start) * TEST_EPISODES / episodes


class Stopwatch(Callback):
    def on_train_batch_start(self, trainer: Trainer, *_: object) -> None:
        if trainer.global_step == UNTIMED:
            self.start = now()

    def on_train_epoch_end(self, *_: object) -> None:
        self.seconds = now() - self.start


class Ours:
    def __init__(
        self, bf16: bool = NATIVE_BF16, pool_first: bool = True, scaled: bool = False, shot: int = SHOT
    ) -> None:
        self.shot = shot
        self.network, self.precision = Conv4(pool_first=pool_first), "bf16-mixed" if bf16 else "32-true"
        distances = {} if scaled else {"normalize": False, "scale": None}
        self.model = PrototypeLearner(self.network, **distances, compile=True, lr=LR, weight_decay=0, drop_every=1)

    def embed(self, images: Tensor) -> Tensor:
        return self.model.to(DEVICE).eval().represent(images)["embeddings"]

    def train(self, episodes: int) -> float:
        self.model.train()
        watch, data = Stopwatch(), MiniImageNet(shot=self.shot, queries=QUERIES, episodes=UNTIMED + episodes)
        with tempfile.TemporaryDirectory() as folder:
            self._trainer(default_root_dir=folder, max_epochs=1, limit_val_batches=0, callbacks=watch).fit(
                self.model, data
            )
        return watch.seconds / episodes

    def test(self, episodes: int) -> float:
        data = MiniImageNet(shot=SHOT, queries=QUERIES, test_episodes=TEST_EPISODES)
        return timed(lambda: self._trainer(logger=False).test(self.model, data, verbose=False))

    def _trainer(self, **options: object) -> Trainer:
        seed_everything(int(torch.randint(2**31, ())), verbose=False)
        quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
        return Trainer(devices=1, precision=self.precision, **quiet, **options)


def accuracy(contender: Peer | Ours) -> float:
    """On the same episodes for all."""
    test = MiniImageNet().images("test")
    with evaluating(contender.network):
        embeddings = torch.cat([contender.embed(part.to(DEVICE) / 255) for part in test.images.split(100)])
    trials = EpisodeSampler(test.labels, test.classes, SHAPE).trials(TEST_EPISODES, [0])
    return round(float(score(embeddings, trials, lambda *episode: -prototype_distances(*episode)).accuracy), 4)


def compare(row: str, contenders: dict[str, Callable[[int], float]], **notes: object) -> None:
    seconds = in_turns(contenders, ROUNDS)
    ratios = {name: round(seconds["learn2learn"]["median"] / each["median"], 2) for name, each in seconds.items()}
    record("fewshot_speed", f"{row}/{KIND}", {"seconds": seconds, "ratios": ratios, **notes})


def entrants(shot: int) -> dict[str, Peer | Ours]:
    entered = {
        "learn2learn_documented": Peer(bf16=False, preloaded=False, shot=shot),
        "learn2learn": Peer(bf16=False, shot=shot),
        "nsai": Ours(shot=shot),
    }
    if NATIVE_BF16:
        entered["learn2learn_bf16"] = Peer(bf16=True, shot=shot)
    if shot == SHOT:
        entered |= {"nsai_scaled": Ours(scaled=True), "nsai_published_order_fp32": Ours(bf16=False, pool_first=False)}
    if shot == SHOT and NATIVE_BF16:
        entered |= {"nsai_fp32": Ours(bf16=False), "nsai_published_order": Ours(pool_first=False)}
    return entered


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=10, help="training episodes a round")
    parser.add_argument("--scored", type=int, default=10, help="test episodes a round for learn2learn")
    parser.add_argument("--accuracy", nargs="+", help=f"only train these contenders for {LONG_RUN} episodes, and test")
    options = parser.parse_args()
    set_up_console()
    seed_everything(0, verbose=False)
    torch.backends.cudnn.benchmark = True
    everyone = entrants(SHOT)
    if options.accuracy:
        for name in options.accuracy:
            everyone[name].train(LONG_RUN - UNTIMED)
            row = {"accuracy": accuracy(everyone[name]), "episodes": LONG_RUN}
            record("fewshot_speed", f"accuracy/{DEVICE}/{name}", row)
        return
    for row, contenders in [("training_episode", everyone), ("training_episode_1shot", entrants(1))]:
        training = {name: lambda _, each=each: each.train(options.episodes) for name, each in contenders.items()}
        compare(row, training, episodes_a_round=options.episodes)
    scoring = {name: lambda _, name=name: everyone[name].test(options.scored) for name in ("learn2learn", "nsai")}
    compare("scoring_2000_episodes", scoring, learn2learn_episodes_timed=options.scored)


if __name__ == "__main__":
    main()
