import itertools
import logging
import math
import random
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nsai.abduction import Emit, KnowledgeBase, Reasoner, SearchLimits, StepwiseKnowledgeBase, unrolling
from nsai.abduction.tasks import Addition, Arithmetic, DigitSum, Luhn
from nsai.errors import UserError
from tests.abduction.oracle import assert_matches_brute_force

SEEDS = st.integers(0, 10**6)
LENGTHS = st.lists(st.integers(1, 4), min_size=1, max_size=4)


class Function(KnowledgeBase):
    def __init__(self, symbols, function, alphabets=None):
        self.symbols, self.function, self.alphabets = symbols, function, alphabets

    def deduce(self, reading):
        return self.function(reading)

    def alphabet(self, slot, length):
        return self.alphabets[slot] if self.alphabets else self.symbols


class RandomMachine(StepwiseKnowledgeBase):
    """Takes the slots in a shuffled order, and emits on some transitions only."""

    def __init__(self, rng, symbols, emits):
        self.symbols = range(symbols)
        self.moves = {
            (state, symbol): (rng.choice([None, 0, 1, 2, 0, 1, 2]), rng.choice([None, "a", "b"]) if emits else None)
            for state in range(3)
            for symbol in self.symbols
        }
        self.endings = [rng.choice([None, "x", "y", "x"]) for _ in range(3)]
        self.orders = {length: rng.sample(range(length), length) for length in range(1, 5)}

    def step(self, state, symbol):
        after, output = self.moves[state, symbol]
        return after if output is None else Emit(after, output)

    def finish(self, state):
        return self.endings[state]

    def order(self, length):
        return self.orders[length]

    def run(self, reading):
        state, text = 0, ""
        for slot in self.orders[len(reading)]:
            state, output = self.moves[state, reading[slot]]
            if state is None:
                return None
            text += output or ""
        return self.endings[state] and text + self.endings[state]

    def join(self, outputs):
        return "".join(outputs)

    def split(self, result, length):
        return list(result)


def random_weights(seed, examples, symbols):
    """With ties, and with some symbols ruled out."""
    generator = torch.Generator().manual_seed(seed)
    weights = torch.randint(-6, 3, (examples, 4, symbols), generator=generator).double() / 2
    return weights.masked_fill(torch.rand(weights.shape, generator=generator) < 0.15, -math.inf)


@given(SEEDS, st.integers(1, 4), LENGTHS, st.booleans())
def test_a_function_matches_brute_force(seed, symbols, lengths, searched):
    rng = random.Random(seed)
    readings = [r for length in range(1, 5) for r in itertools.product(range(symbols), repeat=length)]
    table = {reading: rng.choice([None, 0, 1, 2]) for reading in readings}
    alphabets = [rng.sample(range(symbols), rng.randint(1, symbols)) for _ in range(4)]
    results = [rng.choice([None, 0, 1, 2, 3]) for _ in lengths]

    def allowed(reading, result):
        spelt = all(symbol in alphabet for symbol, alphabet in zip(reading, alphabets, strict=False))
        return spelt and table[reading] is not None and result in (None, table[reading])

    knowledge = Function(range(symbols), lambda reading: table[tuple(reading)], alphabets)
    reasoner = Reasoner(knowledge, SearchLimits(max_readings=0 if searched else 1000))
    assert_matches_brute_force(reasoner, allowed, random_weights(seed, len(lengths), symbols), results, lengths)


@given(SEEDS, st.integers(1, 4), LENGTHS, st.booleans())
def test_a_stepwise_function_matches_brute_force(seed, symbols, lengths, emits):
    rng = random.Random(seed)
    machine = RandomMachine(rng, symbols, emits)
    samples = [[rng.randrange(symbols) for _ in range(length)] for length in lengths]
    results = [rng.choice([machine.run(sample)] * 3 + [None, "ax"]) for sample in samples]

    def allowed(reading, result):
        return machine.run(reading) is not None and result in (None, machine.run(reading))

    assert [machine.deduce(sample) for sample in samples] == [machine.run(sample) for sample in samples]
    weights = random_weights(seed, len(lengths), symbols)
    assert_matches_brute_force(Reasoner(machine), allowed, weights, results, lengths)


@given(SEEDS, st.integers(1, 3))
def test_search_is_exact_within_each_slots_top_symbols(seed, top_k):
    weights = torch.randn(1, 3, 10, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    top = weights[0].topk(top_k).indices.tolist()
    result = sum(symbols[-1] for symbols in top)

    def allowed(reading, result):
        return sum(reading) == result and all(symbol in best for symbol, best in zip(reading, top, strict=True))

    reasoner = Reasoner(DigitSum(), SearchLimits(max_readings=10, top_k=top_k))
    assert_matches_brute_force(reasoner, allowed, weights, [result], [3])


def test_search_says_so_and_is_refused_among_too_many_readings(caplog):
    truth = torch.randint(10, (30,))
    weights = torch.nn.functional.one_hot(truth, 10) * 9.0
    weights[4, (truth[4] + 1) % 10] = 9.5
    with pytest.raises(UserError, match=r"10\^30 readings.*StepwiseKnowledgeBase"):
        Reasoner(DigitSum()).abduce(weights[None], [int(truth.sum())])
    with caplog.at_level(logging.WARNING):
        best = Reasoner(DigitSum(), SearchLimits(max_searched=1e31)).abduce(
            weights[None], [int(truth.sum())], hard=True
        )
    assert best.posterior[0].argmax(-1).tolist() == truth.tolist()
    assert "10^30 readings" in caplog.text
    assert "top 4 symbols" in caplog.text


def test_two_digit_addition_matches_brute_force():
    def allowed(reading, result):
        return int("".join(map(str, reading[:2]))) + int("".join(map(str, reading[2:]))) == result

    weights = torch.randn(6, 4, 10, dtype=torch.float64)
    assert_matches_brute_force(Reasoner(Addition()), allowed, weights, [0, 57, 100, 198, 199, -1], [4] * 6)


def test_a_sum_of_hundreds_of_digits_is_exact_and_does_not_underflow():
    digits = 400
    total = 10**digits + 123
    found = Reasoner(Addition()).abduce(torch.full((2, 2 * digits, 10), -math.log(10)), [total, total + 1])
    ways = 2 * 10**digits - 1 - total
    assert found.log_weight[0].item() == pytest.approx(math.log(ways) - 2 * digits * math.log(10), rel=1e-4)
    torch.testing.assert_close(found.posterior.sum(-1), torch.ones(2, 2 * digits), atol=1e-3, rtol=0)
    best = Reasoner(Addition()).abduce(torch.randn(2, 2 * digits, 10), [total, total + 1], hard=True)
    for text, expected in zip(best.posterior.argmax(-1).tolist(), [total, total + 1], strict=True):
        assert int("".join(map(str, text[:digits]))) + int("".join(map(str, text[digits:]))) == expected


def test_stepwise_cost_is_linear_in_length():
    def edges(digits):
        [graph] = unrolling.Unrolling(Addition(), range(10), [range(10)] * 2 * digits).graphs([None])
        return graph.edges.shape[1]

    assert edges(200) - edges(100) == 10 * (edges(20) - edges(10))


@pytest.mark.parametrize(
    ("number", "valid"), [("79927398713", True), ("79927398710", False), ("4111111111111111", True)]
)
def test_luhn_on_well_known_numbers(number, valid):
    assert Luhn().deduce(list(map(int, number))) is valid


@given(st.lists(st.tuples(st.sampled_from("+-*/"), st.integers(1, 9)), max_size=3), st.integers(1, 9))
def test_arithmetic_agrees_with_python(rest, first):
    reading = [first, *itertools.chain.from_iterable(rest)]
    assert Arithmetic().deduce(reading) == pytest.approx(eval("".join(map(str, reading))), abs=1e-12)


@pytest.mark.parametrize(
    ("deduced", "stated", "explained"),
    [
        (0.1 + 0.2, 0.3, True),
        (1 / 3, 0.3333333, True),
        (1 / 3, 0.333, False),
        (3, 3.0000001, True),
        (2.9999999999, 3, True),
        (10**30, 10**30 + 1, False),
        (10**400, 1.5, False),
        (Fraction(1, 4), Decimal("0.25"), True),
        (np.int64(4), 4, True),
        ([1, 0.1 + 0.2], (1, 0.3), True),
        ((1, 2), (1, 2, 3), False),
        ("7", 7, False),
        (math.inf, None, False),
    ],
)
def test_how_results_compare(deduced, stated, explained):
    reasoner = Reasoner(Function([0], lambda reading: deduced))
    assert reasoner.abduce(torch.zeros(1, 1, 1), [stated]).explained.item() is explained
    assert reasoner.explains([0], stated) is explained


def test_a_function_is_enumerated_once():
    asked = []
    reasoner = Reasoner(Function(range(3), lambda reading: asked.append(reading) or sum(reading)))
    for result in range(5):
        reasoner.abduce(torch.zeros(1, 2, 3), [result])
    assert len(asked) == 9


@pytest.mark.parametrize(
    ("knowledge", "message"),
    [
        (Function(range(3), lambda r: r[0] / r[1]), r"test_reasoner.py, line \d+.*\[0, 0\].*ZeroDivisionError"),
        (Function([], sum), "has no symbols"),
        (Function([1, 1], sum), "repeats a symbol"),
        (Function(range(3), sum, [[0], [7]]), r"alphabet\(1, 2\) gives \[7\]"),
        (Function(range(3), lambda r: {"sum": sum(r)}), "returns a dict"),
        (Function(range(3), lambda r: r[0] > 0 and sum(r)), "None, not False"),
    ],
)
def test_faults_in_the_knowledge_are_named(knowledge, message):
    with pytest.raises(UserError, match=message):
        Reasoner(knowledge).abduce(torch.zeros(1, 2, 3), [1])


def test_an_order_that_leaves_out_a_slot_is_refused():
    with pytest.raises(UserError, match=r"order\(3\) must name each slot"):
        Reasoner(Addition()).abduce(torch.zeros(1, 3, 10), [1])


@pytest.mark.parametrize(("start", "message"), [((), "limit of 5,000 transitions"), ([], "cannot be hashed")])
def test_a_state_that_keeps_everything_is_refused(start, message, monkeypatch):
    class Hoarder(StepwiseKnowledgeBase):
        symbols = range(10)

        def step(self, state, symbol):
            return (*state, symbol)

    Hoarder.start = start
    monkeypatch.setattr(unrolling, "MAX_TRANSITIONS", 5000)
    with pytest.raises(UserError, match=message):
        Reasoner(Hoarder()).abduce(torch.zeros(1, 30, 10), [None])
