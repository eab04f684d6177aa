"""Weight averaging deep-copies a model with its reasoner, and spawned processes receive it as a pickle."""

import copy
import pickle

import pytest
import torch

from nsai.abduction import AllOf, KnowledgeBase, Reasoner, SearchLimits, StepwiseKnowledgeBase
from tests.abduction.oracle import assert_matches_brute_force


class CountingSum(KnowledgeBase):
    symbols = range(3)
    calls = 0

    def deduce(self, reading):
        self.calls += 1
        return sum(reading)


class CountingStepwiseSum(StepwiseKnowledgeBase):
    symbols = range(3)
    calls = 0

    def step(self, state, symbol):
        self.calls += 1
        return state + symbol


REASONERS = {
    "enumerated": lambda: Reasoner(CountingSum()),
    "stepwise": lambda: Reasoner(CountingStepwiseSum()),
    "searched": lambda: Reasoner(CountingSum(), SearchLimits(max_readings=0)),
    "composed": lambda: Reasoner(AllOf([CountingStepwiseSum()], preferred=[CountingStepwiseSum()])),
}


@pytest.fixture(params=["deepcopy", "pickle"])
def duplicate(request):
    return copy.deepcopy if request.param == "deepcopy" else lambda value: pickle.loads(pickle.dumps(value))


def compiled(form):
    reasoner = REASONERS[form]()
    reasoner.abduce(torch.zeros(1, 2, 3), [1])
    return reasoner


@pytest.mark.parametrize("form", REASONERS)
def test_a_copy_is_right_on_old_and_new_results_and_leaves_the_original_alone(form, duplicate):
    original = compiled(form)
    before = pickle.dumps(original)
    weights = torch.randn(4, 3, 3, dtype=torch.float64)
    assert_matches_brute_force(duplicate(original), lambda r, y: sum(r) == y, weights, [1, 3, 9, 4], [2, 2, 2, 3])
    assert pickle.dumps(original) == before  # neither its caches nor its knowledge's count of calls have changed


@pytest.mark.parametrize("form", ["enumerated", "stepwise"])
def test_a_copy_compiles_only_new_lengths_and_asks_its_own_knowledge(form, duplicate):
    original = compiled(form)
    calls, clone = original.knowledge.calls, duplicate(original)
    clone.abduce(torch.zeros(2, 2, 3), [1, 3])
    assert clone.knowledge.calls == calls
    clone.abduce(torch.zeros(1, 3, 3), [1])
    assert clone.knowledge.calls > calls == original.knowledge.calls


def test_a_pickle_holds_no_iterator_which_python_3_14_refuses():
    assert b"itertools" not in pickle.dumps(compiled("enumerated"))
