import json

import numpy as np
import pytest
import torch
from torch import nn

from nsai.abduction import AbductionSpec, AllOf, Examples, KnowledgeBase, Reasoner, SymbolReader
from nsai.abduction.evaluation import evaluate
from nsai.abduction.metrics import ReadingMetrics
from nsai.abduction.tasks import DigitSum


class Parity(KnowledgeBase):
    symbols = range(10)

    def deduce(self, reading):
        return sum(reading) % 2


class Distinct(KnowledgeBase):
    symbols = range(10)

    def deduce(self, reading):
        return "valid" if reading[0] != reading[1] else None


def scored(knowledge, read, results, labels=None, checks_only=False):
    examples = Examples.of(torch.zeros(len(read), 2, 1), results, labels).in_terms_of(range(10))
    batch, metrics = examples.batch(torch.arange(len(read))), ReadingMetrics(10)
    log_probs = (5 * torch.eye(10)[torch.tensor(read)]).log_softmax(-1)
    metrics.update(batch, evaluate(Reasoner(knowledge), batch, log_probs, checks_only))
    return {name: (float(score), metrics.counts()[name].number) for name, score in metrics.compute().items()}


def test_a_correction_does_not_see_the_labels():
    scores = scored(Parity(), read=[[0, 1], [3, 5]], results=[1, 0], labels=[[2, 1], [3, 5]])
    assert scores["corrected_symbol_accuracy"] == (0.75, 4)
    assert scores["corrected_accuracy"] == (0.5, 2)


def test_labels_that_contradict_the_result_are_unexplained():
    assert scored(Parity(), [[0, 1], [0, 1]], [1, 1], labels=[[0, 1], [1, 1]])["unexplained"] == (0.5, 2)


def test_an_example_with_no_result_is_neither_right_nor_wrong():
    assert scored(DigitSum(), [[1, 1]] * 4, [2, 3, None, None])["accuracy"] == (0.5, 2)
    assert "accuracy" not in scored(DigitSum(), [[1, 1]], [None], checks_only=True)
    assert scored(Distinct(), [[1, 1], [1, 2]], [None, None], checks_only=True)["accuracy"] == (0.5, 2)


class Ending(nn.Module):
    def __init__(self, body, function):
        super().__init__()
        self.body, self.function = body, function

    def forward(self, inputs):
        return self.function(self.body(inputs))


@pytest.mark.parametrize(
    ("ending", "width"),
    [
        (nn.Softmax(1), 3),
        (nn.LogSoftmax(1), 3),
        (nn.Sigmoid(), 3),
        (lambda logits: logits.softmax(-1), 3),
        (lambda logits: logits.log_softmax(-1).exp(), 3),
        (lambda logits: torch.sigmoid(logits).view(-1, 3), 3),
        (nn.Sigmoid(), 1),
    ],
)
def test_a_final_activation_changes_neither_confidences_nor_gradients(ending, width):
    spec, inputs, outcomes = AbductionSpec(input_shape=(4,), symbols=tuple("abc")), 3 * torch.randn(8, 4), []
    for function in (nn.Identity(), ending):
        torch.manual_seed(1)
        body = nn.Linear(4, width)
        log_probs = SymbolReader(spec, Ending(body, function))(inputs)
        outcomes.append((log_probs, *torch.autograd.grad(log_probs[:, 0].sum(), body.weight)))
    torch.testing.assert_close(*outcomes, atol=1e-3, rtol=1e-3)


def test_logits_that_happen_to_lie_between_0_and_1_are_left_alone():
    network = nn.Linear(4, 3)
    nn.init.constant_(network.bias, 0.5)
    nn.init.normal_(network.weight, std=0.01)
    inputs = torch.randn(8, 4)
    reader = SymbolReader(AbductionSpec(input_shape=(4,), symbols=tuple("abc")), network)
    torch.testing.assert_close(reader(inputs), network(inputs).log_softmax(-1))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (np.arange(3), [0, 1, 2]),
        (torch.arange(3), [0, 1, 2]),
        (np.array([100, 200], dtype=np.uint8), [100, 200]),
        (np.array([0.1, 0.5], dtype=np.float32), [0.1, 0.5]),
        (np.array([False, True]), [False, True]),
    ],
)
@pytest.mark.parametrize("composed", [False, True])
def test_numpy_symbols_and_results_become_built_in_values(given, expected, composed):
    class Total(KnowledgeBase):
        symbols = given

        def deduce(self, reading):
            return np.float64(sum(reading))

    reasoner = Reasoner(AllOf([Total()]) if composed else Total())
    assert json.dumps(reasoner.symbols) == json.dumps(expected)
    assert json.dumps(reasoner.deduce([1, 1])) == json.dumps(2.0 * expected[1])
