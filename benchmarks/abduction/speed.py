"""Abduction's speed beside ABLkit 1.0, in one process, taking turns.

python -m benchmarks.abduction.speed [training] [reasoning]

ABLkit runs with the settings of its own MNIST addition and HWF examples, once with each of its two kinds of
knowledge base. nsai's settings were chosen on held-out training digits; the clock stops on the test digits.
"""

import contextlib
import logging
import math
import sys
import tempfile
import time
from functools import partial

import torch
from ablkit.bridge import SimpleBridge
from ablkit.data.structures import ListData
from ablkit.learning import ABLModel, BasicNN
from ablkit.reasoning import GroundKB, KBBase
from ablkit.reasoning import Reasoner as PeerReasoner
from ablkit.utils import ABLLogger
from lightning.pytorch import Callback, Trainer
from torch import nn

from benchmarks.harness import in_turns, record, timed
from nsai.abduction import Reasoner
from nsai.abduction.tasks import Arithmetic, DigitSum
from nsai.abduction.teacher import Teacher
from nsai.cli.console import set_up_console
from nsai.datamodules import HWF, AbductionTensors, MnistAddition
from nsai.lit_models import AbductiveLearner
from nsai.networks import LeNet
from nsai.networks.modes import evaluating

TARGET = 0.97
CHECK_EVERY = 1500  # training sums between two looks at the accuracy, which neither side is charged for
ROUNDS = 5
ARITHMETIC = Arithmetic()


class PeerSum(KBBase):
    def logic_forward(self, digits):
        return sum(digits)


class PeerGroundSum(GroundKB):
    logic_forward = PeerSum.logic_forward


class PeerArithmetic(KBBase):
    def logic_forward(self, formula):
        well_formed = all(isinstance(symbol, str) == slot % 2 for slot, symbol in enumerate(formula))
        return ARITHMETIC.deduce(formula) if well_formed else math.inf


class PeerGroundArithmetic(GroundKB):
    def logic_forward(self, formula):
        value = PeerArithmetic.logic_forward(self, formula)
        return None if value == math.inf else value  # leaves the 62 million ill-formed ones out of its table


class Reached(Exception):  # noqa: N818
    pass


class Stopwatch:
    """Raises `Reached` once the network reads 97% of the held-out sums right."""

    def __init__(self, images, sums):
        self.images, self.sums = images, sums
        self.start, self.paused, self.seen = time.perf_counter(), 0.0, 0

    def advance(self, sums_seen, read):
        before, self.seen = self.seen, self.seen + sums_seen
        if self.seen // CHECK_EVERY > before // CHECK_EVERY:
            now = time.perf_counter()
            if (read(self.images).view(-1, 2).sum(dim=1) == self.sums).float().mean() >= TARGET:
                raise Reached(now - self.start - self.paused)
            self.paused += time.perf_counter() - now


def until_reached(train):
    try:
        train()
    except Reached as reached:
        return reached.args[0]
    return math.inf


def lenet():
    network = nn.Sequential(LeNet(), nn.Linear(84, 10))
    network(torch.zeros(1, 1, 28, 28))
    return network


def train_nsai(train, watch, seed, batch_size, steps, **settings):
    class Watch(Callback):
        def on_train_batch_end(self, trainer, model, outputs, batch, index):
            stopwatch.advance(len(batch.ids), lambda images: torch.tensor(model.classify(images)))

    torch.manual_seed(seed)
    network, stopwatch = lenet(), watch()
    model = AbductiveLearner(DigitSum(), network, Teacher(annealing=0), warmup=0.02, label_smoothing=0.1, **settings)
    extras = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = Trainer(accelerator="cpu", max_steps=steps, limit_val_batches=0, callbacks=[Watch()], **extras)
    return until_reached(
        lambda: trainer.fit(model, datamodule=AbductionTensors(train, val=train, batch_size=batch_size))
    )


def train_peer(knowledge, train, watch, seed, loops=2, segments=100):
    def standardized(images):
        return (images / 255 - 0.1307) / 0.3081

    def read(images):
        with evaluating(network):
            return network(standardized(images)).argmax(-1)

    class Watched(ABLModel):
        def train(self, examples):
            super().train(examples)
            stopwatch.advance(len(train) // segments, read)

    torch.manual_seed(seed)
    order = torch.randperm(len(train))
    data = (
        [list(pair) for pair in standardized(train.inputs)[train.slots[order]]],
        None,
        [train.results[i] for i in order],
    )
    network, stopwatch = lenet(), watch()
    optimizer = torch.optim.RMSprop(network.parameters(), lr=3e-4, alpha=0.9)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 3e-4, pct_start=0.15, epochs=loops, steps_per_epoch=segments
    )
    learner = BasicNN(
        network, nn.CrossEntropyLoss(label_smoothing=0.2), optimizer, schedule, batch_size=32, num_epochs=1
    )
    bridge = SimpleBridge(Watched(learner), PeerReasoner(knowledge()), metric_list=[])
    one_example = (data[0][:1], None, data[2][:1])  # or it would validate on all of the training data
    return until_reached(lambda: bridge.train(data, val_data=one_example, loops=loops, segment_size=1 / segments))


def training():
    data = MnistAddition()
    train, test = data.examples("train"), data.examples("test")
    watch = partial(Stopwatch, test.inputs[test.slots.flatten()], torch.tensor(test.results))
    digits = list(range(10))
    contenders = {
        "nsai": partial(train_nsai, train, watch, batch_size=128, steps=130, muon_lr=0.09),
        "nsai_adamw": partial(train_nsai, train, watch, batch_size=64, steps=700, lr=6e-3),
        "ablkit_search": partial(train_peer, lambda: PeerSum(digits), train, watch),
        "ablkit_ground": partial(train_peer, lambda: PeerGroundSum(digits, [2]), train, watch),
    }
    report("seconds_to_97_percent_of_sums", in_turns(contenders, ROUNDS))


def reasoning():
    """Seconds a formula to find the best consistent reading, from classifiers that are 99% and 20% right."""
    examples = HWF().examples("train")
    long = examples.select((torch.tensor(examples.lengths) == 7).nonzero().view(-1))
    symbols, ours = list(ARITHMETIC.symbols), Reasoner(ARITHMETIC)
    compiling = {"nsai": timed(lambda: ours.abduce(torch.zeros(len(long), 7, 13), long.results))}
    start = time.perf_counter()
    ground = PeerGroundArithmetic(symbols, [7])
    compiling["ablkit_ground"] = time.perf_counter() - start
    record("abduction_speed", "seconds_to_compile_hwf_7", compiling)

    def readings(accuracy, count, seed):
        generator = torch.Generator().manual_seed(seed)
        ids = torch.randperm(len(long), generator=generator)[:count]
        truth = long.truth[ids]
        wrong = (truth + torch.randint(1, 13, truth.shape, generator=generator)) % 13
        read = truth.where(torch.rand(truth.shape, generator=generator) < accuracy, wrong)
        logits = torch.rand(count, 7, 13, generator=generator) + 3 * nn.functional.one_hot(read, 13)
        return logits.log_softmax(-1), [long.results[i] for i in ids]

    def time_nsai(accuracy, hard, seed, count=4096, batch=128):
        log_probs, results = readings(accuracy, count, seed)
        batches = [(log_probs[i : i + batch], results[i : i + batch]) for i in range(0, count, batch)]
        return timed(lambda: [ours.abduce(*each, hard=hard) for each in batches]) / count

    def time_peer(knowledge, accuracy, count, seed):
        log_probs, results = readings(accuracy, count, seed)
        read = [[symbols[index] for index in row] for row in log_probs.argmax(-1).tolist()]
        batch = ListData(
            X=[[None] * 7] * count, Y=results, pred_pseudo_label=read, pred_prob=list(log_probs.exp().numpy())
        )
        return timed(partial(PeerReasoner(knowledge).batch_abduce, batch)) / count

    for name, accuracy, searched in [("good", 0.99, 4096), ("poor", 0.2, 2)]:
        contenders = {
            "nsai": partial(time_nsai, accuracy, True),
            "nsai_soft": partial(time_nsai, accuracy, False),
            "ablkit_search": partial(time_peer, PeerArithmetic(symbols), accuracy, searched),
            "ablkit_ground": partial(time_peer, ground, accuracy, 256),
        }
        report(f"seconds_a_formula_{name}_classifier", in_turns(contenders, 3))


def report(row, seconds):
    ratios = {
        name: round(each["median"] / seconds["nsai"]["median"], 1) for name, each in seconds.items() if "ablkit" in name
    }
    record("abduction_speed", row, {"ratios": ratios, **seconds})


if __name__ == "__main__":
    set_up_console()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # ABLkit writes a log folder
        ABLLogger.get_instance("abl", log_level=logging.ERROR)
        for part in sys.argv[1:] or ["training", "reasoning"]:
            {"training": training, "reasoning": reasoning}[part]()
