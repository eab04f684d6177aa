import torch

from nsai.abduction import AllOf, FirstOf, KnowledgeBase, Reasoner, StepwiseKnowledgeBase
from nsai.abduction.tasks import DigitSum, Luhn
from tests.abduction.oracle import assert_matches_brute_force


class Check(KnowledgeBase):
    def __init__(self, test):
        self.test = test

    def deduce(self, reading):
        return self.test(*reading)


class StartsWithFour(StepwiseKnowledgeBase):
    def order(self, length):
        return range(length - 1, -1, -1)

    def step(self, state, symbol):
        return symbol == 4


def best(knowledge, result, length=2):
    weights = torch.arange(10.0).expand(1, length, 10) * torch.linspace(1, 0.5, length)[:, None]
    found = Reasoner(knowledge).abduce(weights, [result], hard=True)
    return found.posterior[0].argmax(-1).tolist() if found.explained else None


def test_all_rules_must_hold():
    knowledge = AllOf([DigitSum(), Check(lambda a, b: a < b)])
    weights = torch.randn(3, 2, 10, dtype=torch.float64)
    assert_matches_brute_force(
        Reasoner(knowledge), lambda r, y: sum(r) == y and r[0] < r[1], weights, [0, 7, 17], [2] * 3
    )


def test_a_preferred_rule_gives_way_only_where_it_conflicts():
    equal, ascending, low_first = Check(lambda a, b: a == b), Check(lambda a, b: a < b), Check(lambda a, b: a < 2)
    knowledge = AllOf([DigitSum()], preferred=[equal, ascending, low_first])
    assert best(knowledge, 8) == [4, 4]
    assert best(knowledge, 7) == [1, 6]  # `equal` is dropped, and both below it are kept
    assert best(knowledge, 17) == [8, 9]
    assert best(knowledge, 19) is None


def test_examples_in_one_batch_each_keep_their_own_rules():
    knowledge = AllOf([DigitSum()], preferred=[Check(lambda a, b: a == b)])
    weights = torch.randn(2, 2, 10, dtype=torch.float64)
    assert_matches_brute_force(
        Reasoner(knowledge), lambda r, y: sum(r) == y and (y % 2 or r[0] == r[1]), weights, [8, 9], [2, 2]
    )


def test_the_first_rule_that_applies_gives_the_result():
    knowledge = FirstOf([Check(lambda a, b: 100 if a == b else None), DigitSum()])
    weights = torch.randn(3, 2, 10, dtype=torch.float64)
    assert_matches_brute_force(
        Reasoner(knowledge), lambda r, y: y == (100 if r[0] == r[1] else sum(r)), weights, [100, 4, 18], [2] * 3
    )


def test_stepwise_rules_stay_stepwise_and_exact(caplog):
    knowledge = AllOf([Luhn(), StartsWithFour()])
    weights = torch.randn(1, 4, 10, dtype=torch.float64)
    assert_matches_brute_force(Reasoner(knowledge), lambda r, y: r[0] == 4 and Luhn().deduce(r), weights, [True], [4])
    reading = best(knowledge, True, length=16)
    assert reading[0] == 4
    assert Luhn().deduce(reading)
    assert not caplog.text
