import math
import random
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nsai.errors import UserError
from nsai.proofs import Facts, Problem, SearchSettings, Step
from nsai.proofs.entailer import Draft, Entailer, Malformed, Proposal
from nsai.proofs.models.chooser import Chosen
from nsai.proofs.search.proof_search import ProofSearch
from nsai.proofs.trees import leaves_of, needed_steps

PROBLEM = Problem(1, "h", Facts.numbered(list("abc")))


class Scripted:
    """Proposes each listed step whose premises are in the pool."""

    def __init__(self, *steps):
        self.steps, self.pools = steps, []

    def draft(self, questions, beams):
        self.pools.append([question.pool for question in questions])
        usable = ([step for step in self.steps if set(step[0]) <= set(question.pool)] for question in questions)
        return [[Draft(step, p=step[2]) for step in steps] for steps in usable]

    def propose(self, drafts, beams, wordings, cache):
        return [[Proposal(Step(tuple(premises), text), p)] for (premises, text, p), *_ in drafts]


def scorer(scores, side, asked=None):
    def score(pairs):
        if asked is not None:
            asked.extend(pairs)
        return torch.tensor([scores.get(pair[side], 0.5) for pair in pairs]).logit()

    return score


def conclusions(proof):
    return "".join(step.conclusion for step in proof.steps)


TWO_WAYS = Scripted(("ab", "x", 0.9), ("bc", "y", 0.6), ("xc", "h", 0.1), ("ay", "h", 0.9))


def test_a_step_scores_as_in_the_source():
    verifier, navigator = scorer({"x": 0.2, "y": 0.7, "h": 0.8}, 1), scorer({"x": 0.5, "y": 0.6}, 0)
    [proof] = ProofSearch(TWO_WAYS, verifier, navigator, settings=SearchSettings(blend="sum", trees=1))([PROBLEM])
    assert [step[2:] for step in proof.steps] == [pytest.approx((0.6, 0.7, 0.6)), pytest.approx((0.9, 0.8, 1.0))]
    assert proof.confidence == pytest.approx((0.24 + 0.21 + 0.18) * (0.36 + 0.24 + 0.3))
    assert not proof.weak
    assert not proof.cut_off


@pytest.mark.parametrize(
    ("weights", "best"), [({"v": 0, "r": 0}, "x"), ({"p": 0, "r": 0}, "y"), ({"p": 0, "v": 0}, "x")]
)
def test_a_weight_of_zero_takes_a_score_out(weights, best):
    verifier, navigator = scorer({"x": 0.2, "y": 0.7}, 1), scorer({"x": 0.9, "y": 0.6}, 0)
    [proof] = ProofSearch(TWO_WAYS, verifier, navigator, settings=SearchSettings(trees=1, **weights))([PROBLEM])
    assert conclusions(proof) == f"{best}h"


def test_the_last_step_can_take_its_premises_r():
    navigator = scorer({"a": 0.2, "y": 0.6}, 0)
    [proof] = ProofSearch(TWO_WAYS, None, navigator, settings=SearchSettings(last_r="premises"))([PROBLEM])
    assert proof.steps[-1].r == pytest.approx(0.4)


def test_several_trees_get_past_a_tempting_first_step():
    greedy, wide = (ProofSearch(TWO_WAYS, settings=SearchSettings(trees=trees))([PROBLEM])[0] for trees in (1, 2))
    assert (conclusions(greedy), greedy.weak) == ("xh", True)
    assert (conclusions(wide), wide.confidence) == ("yh", pytest.approx(0.54))


def test_bad_steps_are_dropped_and_counted():
    entailer = Scripted(("a", "x", 1), ("ab", "A.", 1), ("ab", "h", 1), ("ab", "x", 0.5), ("xc", "other words", 0.5))
    [proof] = ProofSearch(entailer, settings=SearchSettings(use_all=True))([PROBLEM])
    assert proof.rejections == {"too_few_premises": 1, "copied_premise": 1, "unused_leaves": 1}
    assert conclusions(proof) == "xh"


def test_the_hypothesis_in_other_case_ends_a_proof():
    [proof] = ProofSearch(Scripted(("ab", "H.", 0.9)))([PROBLEM])
    assert (conclusions(proof), proof.cut_off) == ("h", False)


def test_a_search_that_finds_no_end_gives_a_marked_tree():
    [proof] = ProofSearch(Scripted(("ab", "x", 0.9)))([PROBLEM])
    assert [step[:2] for step in proof.steps] == [(("a", "b"), "x"), (("x",), "h")]
    assert (proof.cut_off, proof.confidence) == (True, 0)


def test_proofs_advance_together_and_no_pair_is_scored_twice():
    asked, entailer = [], Scripted(*TWO_WAYS.steps)
    ProofSearch(entailer, scorer({}, 1, asked), settings=SearchSettings(exhaustive=True))([PROBLEM] * 5)
    assert [len(pools) for pools in entailer.pools] == [5, 10]
    assert len(asked) == len(set(asked)) == 4


@pytest.mark.parametrize("blend", ["sum", "product"])
@pytest.mark.parametrize("trees", [1, 3])
def test_branch_and_bound_finds_the_same_proofs_as_the_exhaustive_search(blend, trees):
    problem, scored = Problem(1, "h", Facts.numbered(list("abcde"))), Counter()
    for rng in map(random.Random, range(30)):
        steps = [(rng.sample("abcdewxyz", 2), rng.choice("wxyzwxyzh"), rng.random()) for _ in range(60)]
        scorers = [scorer({text: rng.random() for text in "wxyzh"}, side) for side in (1, 0)]
        [lazy], [full] = (
            ProofSearch(Scripted(*steps), *scorers, settings=SearchSettings(blend=blend, trees=trees, exhaustive=all_))(
                [problem]
            )
            for all_ in (False, True)
        )
        assert [step[:3] for step in lazy.steps] == [step[:3] for step in full.steps]
        scored.update(lazy=len(lazy.candidates), full=len(full.candidates))
    assert scored["lazy"] < 0.8 * scored["full"]


class Retriever:
    def choose(self, questions, given=None):
        ranking = tuple("dcab" if given else "abcd")
        return [Chosen([(("a", "b"), 0.6), (("a", "b", "d"), 0.4)], ranking) for _ in questions]


def test_a_less_likely_leaf_set_wins_with_a_better_proof():
    entailer, problem = Scripted(("ab", "x", 0.3), ("abd", "h", 0.9)), Problem(1, "h", Facts.numbered(list("abcd")))
    one, two = (
        ProofSearch(entailer, retriever=Retriever(), settings=SearchSettings(plans=n))([problem])[0] for n in (1, 2)
    )
    assert leaves_of(one.steps) == ("a", "b")
    assert (leaves_of(two.steps), two.confidence) == (("a", "b", "d"), pytest.approx(0.36))


def test_without_plans_facts_are_retrieved_before_each_step():
    entailer, problem = Scripted(("ab", "x", 0.9), ("xd", "h", 0.9)), Problem(1, "h", Facts.numbered(list("abcd")))
    [proof] = ProofSearch(entailer, retriever=Retriever(), settings=SearchSettings(plans=0, shown=2))([problem])
    assert entailer.pools == [[("a", "b")], [("d", "c", "x")]]
    assert conclusions(proof) == "xh"


def test_a_corpus_without_a_retriever_is_refused():
    with pytest.raises(UserError, match=r"500 sentences.*retriever"):
        ProofSearch(TWO_WAYS)([Problem(1, "h", Facts.numbered(map(str, range(500))))])


class Erratic:
    def __init__(self, seed):
        self.rng = random.Random(seed)

    draft = Entailer.draft

    def propose(self, drafts, beams, wordings, cache):
        return [[self.step(draft.question.pool) for _ in range(beams)] for draft in drafts]

    def step(self, pool):
        premises = tuple(self.rng.sample(pool, min(self.rng.randrange(4), len(pool))))
        step = Proposal(Step(premises, self.rng.choice("abhuvwxyz")), self.rng.random())
        return Malformed("bad_syntax") if self.rng.random() < 0.2 else step


@given(st.integers(0, 10**6), st.integers(1, 8), st.booleans(), st.booleans(), st.integers(1, 4))
def test_whatever_is_proposed_the_result_is_a_tree(seed, count, use_all, keep_used, max_steps):
    facts = Facts.numbered(list("abcdefgh"[:count]))
    settings = SearchSettings(use_all=use_all, keep_used=keep_used, max_steps=max_steps)
    [proof] = ProofSearch(Erratic(seed), settings=settings)([Problem(1, "h", facts)])
    assert proof.steps[-1].conclusion == "h"
    assert all(step.premises for step in proof.steps)
    assert needed_steps(proof.steps) == list(range(len(proof.steps)))
    assert set(leaves_of(proof.steps)) <= set(facts.texts)
    assert not use_all or set(leaves_of(proof.steps)) == set(facts.texts)
    assert proof.cut_off or proof.confidence <= math.prod(step.p for step in proof.steps) + 1e-9
