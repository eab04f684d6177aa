from collections import Counter
from random import Random

import pytest

from nsai.errors import UserError
from nsai.proofs import Facts, Problem, Step
from nsai.proofs.examples import EntailerExamples, NavigatorExamples, RetrieverExamples, VerifierExamples
from tests.proofs.samples import problems

# The source's figure 1, with a distractor.
TREE = Problem(
    1, "H", Facts.numbered(list("abcdz")), (Step(("a", "b"), "i"), Step(("c", "d"), "j"), Step(("i", "j"), "H"))
)


def many(generator):
    return list(generator.draw([TREE] * 200, Random(0)))


def spelled(premises, conclusion):
    return f"{''.join(sorted(premises))}>{conclusion}"


def test_each_step_is_taught_in_both_orders_with_shuffled_sentences():
    examples = many(EntailerExamples(subgoals=False))
    assert Counter(example.step for example in examples) == dict.fromkeys(TREE.steps, 200)
    states = {(spelled(question.pool, question.goal), answers) for (question, answers), _ in examples}
    assert states == {
        ("abcd>H", (("a", "b"), ("c", "d"))),
        ("cdi>H", (("c", "d"),)),
        ("abj>H", (("a", "b"),)),
        ("ij>H", (("i", "j"),)),
    }
    assert len({example.choice.question.pool for example in examples[::3]}) == 24


def test_the_sources_form_keeps_used_premises_and_expands_steps():
    examples = many(EntailerExamples(subgoals=False, distractors=True, keep_used=True, expand=0.5))
    assert all(set("abcdz") <= set(example.choice.question.pool) >= set(example.step.premises) for example in examples)
    assert {spelled(*example.step) for example in examples} == {"ab>i", "cd>j", "ij>H", "abj>H", "cdi>H"}


def test_subtrees_are_goals():
    choices = many(RetrieverExamples())
    assert {(spelled(*answers, one.goal), one.subgoal) for one, answers in choices} == {
        ("ab>i", True),
        ("cd>j", True),
        ("abcd>H", False),
    }


def test_the_verifier_gets_expansions_and_each_kind_of_broken_step():
    said = {1.0: set(), 0.0: set()}
    for premises, conclusion, label in many(VerifierExamples()):
        said[label].add(spelled(premises.replace(".", "").split(), conclusion))
    assert said[1] == {"ab>i", "cd>j", "ij>H", "abj>H", "cdi>H", "abcd>H"}
    assert said[0] >= {"az>i", "a>i", "ab>a"}
    assert not said[0] & said[1]


def test_the_navigators_labels_are_the_inverse_of_the_depth():
    labels = {(first + second): label for first, second, label in many(NavigatorExamples())}
    near = dict.fromkeys(["ai", "bi", "cj", "dj", "iH", "jH"], 1)
    assert {pair: label for pair, label in labels.items() if label} == near | {f"{leaf}H": 0.5 for leaf in "abcd"}
    assert labels["zH"] == labels["ji"] == 0
    assert all(pair.label for pair in many(NavigatorExamples(negatives=0)))


def test_a_retriever_is_refused_trees_that_need_all_of_their_sentences():
    with pytest.raises(UserError, match="leaves unused"):
        list(RetrieverExamples().draw(problems(3, distractors=0), Random(0)))
