"""The time that nsai and ABLkit take to reach an accuracy with the same network, compiling the knowledge included."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from ablkit.bridge import SimpleBridge
from ablkit.learning import ABLModel
from ablkit.reasoning import Reasoner as PeerReasoner
from lightning.pytorch import Callback, Trainer
from torch import nn

from nsai.abduction import Examples, KnowledgeBase, Reasoner
from nsai.abduction.teacher import Teacher
from nsai.datamodules import AbductionTensors
from nsai.lit_models import AbductiveLearner
from nsai.networks.modes import evaluating
from nsai.networks.standardize import Standardize, channel_statistics


class Course(NamedTuple):
    knowledge: KnowledgeBase
    encoder: Callable[[], nn.Module]
    train: Examples
    judged: Examples
    target: float
    check_every: int  # training examples between two looks at the accuracy, which neither side is charged for

    def network(self, seed: int) -> nn.Module:
        torch.manual_seed(seed)
        network = nn.Sequential(self.encoder(), nn.LazyLinear(len(self.knowledge.symbols)))
        with evaluating(network):
            network(torch.zeros(2, *self.train.inputs.shape[1:]))
        return network


class Reached(Exception):  # noqa: N818
    pass


class Stopwatch:
    def __init__(self, course: Course) -> None:
        self.course, self.judge = course, Reasoner(course.knowledge)
        self.batch = course.judged.batch(torch.arange(len(course.judged)))
        self.start, self.paused, self.seen = time.perf_counter(), 0.0, 0

    def advance(self, examples: int, read: Callable[[torch.Tensor], torch.Tensor]) -> None:
        before, self.seen = self.seen, self.seen + examples
        if self.seen // self.course.check_every > before // self.course.check_every:
            now = time.perf_counter()
            readings = torch.cat([read(part) for part in self.batch.inputs.split(512)]).split(self.batch.lengths)
            right = sum(map(self.judge.explains, (reading.tolist() for reading in readings), self.batch.results))
            if right >= self.course.target * len(readings):
                raise Reached(now - self.start - self.paused)
            self.paused += time.perf_counter() - now


def until_reached(train: Callable[[], object]) -> float:
    try:
        train()
    except Reached as reached:
        return reached.args[0]
    return math.inf


def run_nsai(course: Course, seed: int, batch_size: int, steps: int, told: bool = False, **settings: float) -> float:
    """If ``told``, every symbol has its true label and nothing is abduced, which shows what training alone costs."""

    class Watch(Callback):
        def on_train_batch_end(self, trainer, model, outputs, batch, index):
            stopwatch.advance(len(batch.ids), read)

    def read(images):
        with evaluating(network):
            return network(model.reader.standardize(images)).argmax(-1)

    train = dataclasses.replace(course.train, labels=course.train.truth) if told else course.train
    teacher = Teacher(mode="none") if told else Teacher(annealing=0)
    network, stopwatch = course.network(seed), Stopwatch(course)
    model = AbductiveLearner(course.knowledge, network, teacher, warmup=0.02, label_smoothing=0.1, **settings)
    extras = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = Trainer(accelerator="cpu", max_steps=steps, limit_val_batches=0, callbacks=[Watch()], **extras)
    data = AbductionTensors(train, val=train, batch_size=batch_size, rehearsal=0)
    return until_reached(lambda: trainer.fit(model, datamodule=data))


def run_peer(course: Course, seed: int, knowledge: Callable, learner: Callable, loops: int, segments: int) -> float:
    """The shortest examples come first, as in HWF's own files, which spares ABLkit's search its worst cases."""

    class Watched(ABLModel):
        def train(self, examples):
            super().train(examples)
            stopwatch.advance(len(train) // segments, read)

    def read(images):
        with evaluating(network):
            return network(standardize(images)).argmax(-1)

    network, train = course.network(seed), course.train
    standardize = Standardize(train.inputs.shape[1:], channel_statistics(train.inputs))
    images, order = (
        standardize(train.inputs),
        sorted(torch.randperm(len(train)).tolist(), key=train.lengths.__getitem__),
    )
    inputs = [list(images[train.slots[n, : train.lengths[n]]]) for n in order]
    results = [train.results[n] for n in order]
    stopwatch = Stopwatch(course)
    bridge = SimpleBridge(Watched(learner(network, loops, segments)), PeerReasoner(knowledge()), metric_list=[])
    one_example = (inputs[:1], None, results[:1])  # or it would validate on all of the training data
    return until_reached(
        lambda: bridge.train((inputs, None, results), val_data=one_example, loops=loops, segment_size=1 / segments)
    )
