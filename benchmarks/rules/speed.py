"""The rule engine's speed beside LTNtorch and KLay, and that of ``nsai rules run`` as a table grows.

python -m benchmarks.rules.speed [engine] [table]
"""

import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from functools import partial, reduce
from pathlib import Path

import klay
import ltn
import torch

from benchmarks.harness import in_turns, peak_mib, record, timed
from nsai.rules import RuleBase, load_rules
from nsai.rules.engine import RuleEngine
from nsai.rules.settings import Learning, Semantics

BATCH = 256
LAYERS = 5
ROUNDS = 3
# The peak that a parent is told of includes its own.
WITH_STATUS = "import sys, nsai.cli; nsai.cli.main(); sys.stderr.write(open('/proc/self/status').read())"


def layered_rules(count: int) -> RuleBase:
    """Rules of 1 to 6 premises, about three a conclusion. Only inputs are negated, since KLay can negate no more."""
    rng, width = random.Random(count), count // (3 * LAYERS)
    levels = [[f"f{layer}_{n}" for n in range(width)] for layer in range(LAYERS + 1)]
    rules = []
    for number in range(count):
        layer, turn = number % LAYERS + 1, number // LAYERS
        others = [rng.choice(levels[rng.randrange(layer)]) for _ in range(rng.randrange(6))]
        names = dict.fromkeys([rng.choice(levels[layer - 1]), *others])
        premises = [f"not {name}" if name.startswith("f0_") and rng.random() < 0.2 else name for name in names]
        conclusion = levels[layer][turn] if turn < width else rng.choice(levels[layer])
        rules.append({"id": number, "premises": premises, "conclusion": conclusion})
    return load_rules({"facts": list(itertools.chain(*levels)), "rules": rules})


def ltn_engine(base: RuleBase):
    conjunction = ltn.Connective(ltn.fuzzy_ops.AndProd())
    disjunction = ltn.Connective(ltn.fuzzy_ops.OrProbSum())
    negation = ltn.Connective(ltn.fuzzy_ops.NotStandard())

    def forward(inputs):
        values = {fact: ltn.LTNObject(column, ["case"]) for fact, column in enumerate(inputs.unbind(1))}
        for fact in (fact for stratum in base.strata for fact in stratum.facts):
            bodies = (
                [negation(values[p]) if negated else values[p] for p, negated in base.premises[rule]]
                for rule in base.supports[fact]
            )
            values[fact] = reduce(disjunction, (reduce(conjunction, body) for body in bodies))
        return torch.stack([values[fact].value for fact in base.final], dim=1)

    return forward


def klay_engine(base: RuleBase, semiring: str, compiled: bool):
    """The same ANDs and ORs. KLay's OR is a plain sum, which is less work than a noisy-OR."""
    circuit, nodes = klay.Circuit(), {}

    def node(fact, negated):
        return nodes[fact] if fact in nodes else circuit.literal_node(-(fact + 1) if negated else fact + 1)

    for fact in (fact for stratum in base.strata for fact in stratum.facts):
        nodes[fact] = circuit.or_node(
            [circuit.and_node([node(*p) for p in base.premises[r]]) for r in base.supports[fact]]
        )
    for fact in base.final:
        circuit.set_root(nodes[fact])
    module = circuit.to_torch_module(semiring, compile=compiled)
    return (lambda inputs: module(inputs.log())) if semiring == "log" else module


def nsai_engine(base: RuleBase, learning: Learning | None):
    """The peers take premises as independent, so the same function is that of the product semantics."""
    engine, derived = RuleEngine(base, Semantics("product"), learning), len(base.supports)
    final = torch.tensor(base.final)
    return lambda inputs: engine(torch.nn.functional.pad(inputs, (0, derived))).log_lower[:, final]


def seconds_a_step(forward, inputs, _round: int) -> float:
    """As in a training loop: after a first step, which compiles and fills the caches, for a fifth of a second."""

    def step() -> float:
        return timed(lambda: forward(inputs.clone().requires_grad_()).sum().backward())

    step()
    steps = [step()]
    while sum(steps) < 0.2:
        steps.append(step())
    return sum(steps) / len(steps)


def engine() -> None:
    for count in (100, 1_000, 10_000, 100_000):
        torch.compiler.reset()  # or later sizes would get kernels for any shape
        base = layered_rules(count)
        inputs = torch.empty(BATCH, len(base.facts) - len(base.supports)).uniform_(0.3, 0.99)
        engines = {
            "nsai": nsai_engine(base, None),
            "nsai_learning_every_weight_and_strength": nsai_engine(base, Learning()),
            "klay_log": klay_engine(base, "log", compiled=False),
            "klay_real": klay_engine(base, "real", compiled=False),
            "klay_log_compiled": klay_engine(base, "log", compiled=True),
            "klay_real_compiled": klay_engine(base, "real", compiled=True),
        }
        if count <= 10_000:  # past that, one step of LTNtorch's takes most of a minute
            engines["ltn"] = ltn_engine(base)
            # It computes the same function, but for the 1e-4 by which it keeps values off 0 and 1.
            torch.testing.assert_close(engines["nsai"](inputs).exp(), engines["ltn"](inputs), atol=0.05, rtol=0)

        contenders = {name: partial(seconds_a_step, forward, inputs) for name, forward in engines.items()}
        seconds = in_turns(contenders, ROUNDS)
        ratios = {name: round(each["median"] / seconds["nsai"]["median"], 2) for name, each in seconds.items()}
        record("rules_speed", f"seconds_a_step_{count}_rules", {"ratios": ratios, **seconds})


def table() -> None:
    header, *rows = Path(os.environ["NSAI_DATA"], "ai4i2020/ai4i2020.csv").read_text("utf-8-sig").splitlines()
    with tempfile.TemporaryDirectory() as folder:
        for copies, flags in itertools.product([1, 10], [[], ["--no-evidence"]]):
            (path := Path(folder, "table.csv")).write_text("\n".join([header, *rows * copies]))
            start = time.perf_counter()
            command = [sys.executable, "-c", WITH_STATUS, "rules", "run", "maintenance", path, *flags]
            done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=True)
            measured = {"seconds": round(time.perf_counter() - start, 2), "peak_mib": peak_mib(done.stderr)}
            record("rules_speed", " ".join([f"rules run, {copies * len(rows)} rows", *flags]), measured)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["table", "engine"]:
        {"engine": engine, "table": table}[part]()
