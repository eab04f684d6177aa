"""Proof search in batches, beside a loop that runs `generate` and the scorers for one problem at a time.

    python -m benchmarks.proofs.speed [CHECKPOINT] [--problems 16 48]

Both have the same weights, beams and precision, and start each round with empty caches. The loop writes and
scores every step that is proposed, and still batches one problem's beams and candidates.
"""

import argparse
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks.harness import DEVICE, KIND, NATIVE_BF16, in_turns, record, timed
from benchmarks.proofs.decoder import generate
from benchmarks.proofs.weights import brief_run
from nsai.cli.console import set_up_console
from nsai.lit_models import Prover
from nsai.proofs import Problem
from nsai.proofs.formats.entailmentbank import Bank


def seconds(checkpoint: Path, problems: Sequence[Problem], batch_size: int, _round: int) -> float:
    """Time a freshly loaded prover. With a batch size of 1 it is the baseline, which uses `generate`."""
    prover = Prover.load_from_checkpoint(checkpoint, DEVICE)
    if batch_size == 1:
        prover.entailer.writer.decode = generate
        prover.entailer.writer.model.get_decoder().set_attn_implementation("eager")  # its fastest, a token at a time
        prover.search = dataclasses.replace(prover.search, exhaustive=True)
    batches = [problems[start : start + batch_size] for start in range(0, len(problems), batch_size)]
    with torch.autocast(DEVICE, torch.bfloat16, enabled=NATIVE_BF16):
        prover.prove(Bank().problems(1, "train")[:2])  # a warm-up, which also casts the weights once for both
        return timed(lambda: [prover.prove(batch) for batch in batches])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "checkpoint", type=Path, nargs="?", help="of a task 1 prover; by default, a briefly trained one"
    )
    parser.add_argument("--problems", type=int, nargs="+", default=[16, 48], help="the first of the dev split")
    options = parser.parse_args()
    set_up_console()
    checkpoint = options.checkpoint or brief_run("task1_small")
    for count in options.problems:
        race = functools.partial(seconds, checkpoint, Bank().problems(1, "dev")[:count])
        times = in_turns({name: functools.partial(race, n) for name, n in [("one_at_a_time", 1), ("nsai", 64)]}, 3)
        ratio = round(times["one_at_a_time"]["median"] / times["nsai"]["median"], 2)
        row = {"seconds": times, "ratio": ratio, "problems": count}
        record("proofs_speed", f"{'trained' if options.checkpoint else 'brief'}/{KIND}/{count}_problems", row)


if __name__ == "__main__":
    main()
