"""Abduction's speed beside ABLkit 1.0, in one process, taking turns.

python -m benchmarks.abduction.speed [sums] [formulas] [reasoning]

ABLkit runs with the settings of its own MNIST addition and HWF examples, once with each of its two kinds of
knowledge base, and with its cache on. nsai's settings were chosen on validation data; the clock stops on the test data.
"""

import contextlib
import logging
import sys
import tempfile
import time
from functools import partial

import torch
from ablkit.data.structures import ListData
from ablkit.reasoning import Reasoner as PeerReasoner
from ablkit.utils import ABLLogger
from torch import nn

from benchmarks.abduction import peer
from benchmarks.abduction.race import Course, run_nsai, run_peer
from benchmarks.harness import in_turns, record, timed
from nsai.abduction import Reasoner
from nsai.abduction.tasks import DigitSum
from nsai.cli.console import set_up_console
from nsai.datamodules import HWF, MnistAddition
from nsai.networks import ConvNet, LeNet


def sums():
    data, digits = MnistAddition(), list(range(10))
    course = Course(DigitSum(), LeNet, data.examples("train"), data.examples("test"), 0.97, check_every=1500)
    theirs = partial(run_peer, course, learner=peer.sum_learner, loops=2, segments=100)
    ours = partial(run_nsai, course, batch_size=128, steps=130, muon_lr=0.09)
    contenders = {
        "nsai": ours,
        "nsai_true_labels": partial(ours, told=True),
        "nsai_adamw": partial(run_nsai, course, batch_size=64, steps=700, lr=6e-3),
        "ablkit_search": partial(theirs, knowledge=lambda: peer.Sum(digits)),
        "ablkit_ground": partial(theirs, knowledge=lambda: peer.GroundSum(digits, [2])),
    }
    report("seconds_to_97_percent_of_sums", in_turns(contenders, 5))


def formulas():
    data, symbols = HWF(), list(peer.ARITHMETIC.symbols)
    course = Course(peer.ARITHMETIC, ConvNet, data.examples("train"), data.examples("test"), 0.98, check_every=950)
    theirs = partial(run_peer, course, learner=peer.formula_learner, loops=3, segments=10)
    ours = partial(run_nsai, course, batch_size=32, steps=260, muon_lr=0.04)
    contenders = {
        "nsai": ours,
        "nsai_true_labels": partial(ours, told=True),
        "ablkit_search": partial(theirs, knowledge=lambda: peer.Formula(symbols)),
        "ablkit_ground": partial(theirs, knowledge=lambda: peer.GroundFormula(symbols, [1, 3, 5, 7])),
    }
    report("seconds_to_98_percent_of_formulas", in_turns(contenders, 3))


def reasoning():
    """Seconds a formula to find the best consistent reading, from classifiers that are 99% and 20% right."""
    examples = HWF().examples("train")
    long = examples.select((torch.tensor(examples.lengths) == 7).nonzero().view(-1))
    symbols, ours = list(peer.ARITHMETIC.symbols), Reasoner(peer.ARITHMETIC)
    compiling = {"nsai": timed(lambda: ours.abduce(torch.zeros(len(long), 7, 13), long.results))}
    start = time.perf_counter()
    ground = peer.GroundFormula(symbols, [7])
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
            "ablkit_search": partial(time_peer, peer.Formula(symbols), accuracy, searched),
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
        for part in sys.argv[1:] or ["sums", "formulas", "reasoning"]:
            {"sums": sums, "formulas": formulas, "reasoning": reasoning}[part]()
