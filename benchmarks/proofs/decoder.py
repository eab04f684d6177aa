"""nsai's beam search for T5, beside transformers' `generate`. nsai keeps its own only while it is the faster.

    python -m benchmarks.proofs.decoder [--prompts 16] [--cpu-time]

Both run flan-t5-small with three beams, on prompts made of the premises of EntailmentBank's first dev steps.
`generate` gets them sorted by length, in one batch and in two, and the ratio is to the faster of those.

With `fixed_length`, no answer ends early, so both do the same search and must find the same answers.
With `until_the_end`, `generate` refills a beam when an answer ends and nsai does not, so later answers may differ.
Those that both find must have the same probability.
"""

import argparse
import functools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from benchmarks.harness import DEVICE, KIND, NATIVE_BF16, in_turns, record, timed
from nsai.cli.console import set_up_console
from nsai.proofs.formats.entailmentbank import Bank
from nsai.proofs.models.decoding import beam_search
from nsai.proofs.models.writer import Writer

BEAMS = 3
ROUNDS = 3
MAX_TOKENS = {"until_the_end": 32, "fixed_length": 8}

Answers = list[list[tuple[list[int], float]]]
Search = Callable[[Any, Mapping[str, Tensor], int, int], Answers]


def generate(model: Any, inputs: Mapping[str, Tensor], beams: int, max_tokens: int) -> Answers:
    """Run transformers' beam search, with the arguments and the result of nsai's `beam_search`."""
    eos_token = model.config.eos_token_id
    output = model.generate(
        **inputs,
        num_beams=beams,
        num_return_sequences=beams,
        max_new_tokens=max_tokens,
        eos_token_id=eos_token,
        early_stopping=True,
        return_dict_in_generate=True,
        output_scores=True,
    )
    answers = []
    for tokens, p in zip(output.sequences[:, 1:].tolist(), output.sequences_scores.exp().tolist(), strict=True):
        length = tokens.index(eos_token) + 1 if eos_token in tokens else len(tokens)
        answers.append((tokens[:length], p))
    return [answers[start : start + beams] for start in range(0, len(answers), beams)]


def tokenized_prompts(writer: Writer, count: int) -> list[list[int]]:
    """Ask for each step's conclusion in words that flan-T5 follows without further training."""
    steps = [step for problem in Bank().problems(1, "dev") for step in problem.steps][:count]
    prompts = [(f"Write the sentence that follows from these facts: {'. '.join(step.premises)}.",) for step in steps]
    return sorted(writer.token_ids(prompts), key=len)


def answer(search: Search, writer: Writer, prompts: Sequence[list[int]], batches: int, max_tokens: int) -> Answers:
    size = math.ceil(len(prompts) / batches)
    answers = []
    for start in range(0, len(prompts), size):
        answers += search(writer.model, writer.inputs(prompts[start : start + size]), BEAMS, max_tokens)
    return answers


def agreement(ours: Answers, theirs: Answers, must_be_equal: bool) -> dict[str, float]:
    """Check that the searches agree. Return the share of the answers, and of the best answers, that both found."""
    shared = 0
    same_best = 0
    for our_answers, their_answers in zip(ours, theirs, strict=True):
        their_p = {tuple(tokens): p for tokens, p in their_answers}
        in_both = [(p, their_p[tuple(tokens)]) for tokens, p in our_answers if tuple(tokens) in their_p]
        needed = BEAMS if must_be_equal else 1
        if len(in_both) < needed or not all(math.isclose(*pair, rel_tol=1e-3) for pair in in_both):
            raise SystemExit(f"The searches disagree.\nnsai: {our_answers}\ngenerate: {their_answers}")
        shared += len(in_both)
        same_best += our_answers[0][0] == their_answers[0][0]
    return {"same_answers": round(shared / (BEAMS * len(ours)), 3), "same_best": round(same_best / len(ours), 3)}


def seconds(work: Callable[[], object], cpu_time: bool, _round: int) -> float:
    if not cpu_time:
        return timed(work)
    start = time.process_time()
    work()
    return time.process_time() - start


def race(writer: Writer, prompts: Sequence[list[int]], case: str, cpu_time: bool) -> dict[str, Any]:
    max_tokens = MAX_TOKENS[case]
    # The check is in float32, where rounding hardly ever reorders beams. It also warms both searches up.
    ours, theirs = (answer(search, writer, prompts[::2], 1, max_tokens) for search in (beam_search, generate))
    agreed = agreement(ours, theirs, must_be_equal=case == "fixed_length")

    entries = {"nsai": (beam_search, 1), "generate_in_one_batch": (generate, 1), "generate_in_two": (generate, 2)}
    contenders = {}
    for name, (search, batches) in entries.items():
        work = functools.partial(answer, search, writer, prompts, batches, max_tokens)
        contenders[name] = functools.partial(seconds, work, cpu_time)
    with torch.autocast(DEVICE, torch.bfloat16, enabled=NATIVE_BF16):
        times = in_turns(contenders, ROUNDS)
    fastest_generate = min(times[name]["median"] for name in times if name != "nsai")
    return {"seconds": times, "ratio": round(fastest_generate / times["nsai"]["median"], 2), **agreed}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--prompts", type=int, default=16)
    parser.add_argument("--cpu-time", action="store_true", help="count the process's CPU time, for a busy machine")
    options = parser.parse_args()
    set_up_console()
    writer = Writer("google/flan-t5-small", dropout=0).to(DEVICE).eval()
    model = writer.loaded()
    model.get_decoder().set_attn_implementation("eager")  # generate's fastest, a token at a time
    prompts = tokenized_prompts(writer, options.prompts)
    # The vocabulary is padded with tokens that the model never writes.
    eos_tokens = {"until_the_end": model.config.eos_token_id, "fixed_length": model.config.vocab_size - 1}
    for case, eos_token in eos_tokens.items():
        model.config.eos_token_id = eos_token
        row = race(writer, prompts, case, options.cpu_time) | {"clock": "cpu" if options.cpu_time else "wall"}
        record("proofs_decoder", f"{case}/{KIND}/{len(prompts)}_prompts", row)


if __name__ == "__main__":
    main()
