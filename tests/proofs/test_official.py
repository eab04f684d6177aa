import json
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nsai.proofs import Facts, Step
from nsai.proofs.formats.entailmentbank import Bank
from nsai.proofs.scoring.judges import NamedJudge
from nsai.proofs.scoring.official import PredictedProof, as_prediction, as_reference, one_step, score_trees
from nsai.proofs.trees import Reference

PROXY = NamedJudge("proxy")


def overall(predictions, problems):
    scores = score_trees(predictions, [problem.reference for problem in problems], PROXY)
    return round(100 * statistics.fmean(score.values()[-1] for score in scores), 2)


def test_every_case_scores_as_with_the_official_scorer(real_data):
    cases = list(map(json.loads, (real_data / "entailmentbank/evaluator_cases.jsonl").read_text().splitlines()))
    assert len(cases) == 258
    for case in cases:
        tables = case.get("gold_sentences", {}), case.get("gold_intermediates", {})
        reference = Reference(case["hypothesis"], case["gold_proof"], *tables, by_text=case["task"] == 3)
        [score] = score_trees([PredictedProof(case["prediction"], case.get("pred_sentences", {}))], [reference], PROXY)
        expected = case["expected"]
        for part in ("leaves", "steps", "intermediates"):
            ours = getattr(score, part)
            assert [*ours, ours.f1, ours.f1 == 1] == pytest.approx(expected[part], abs=1e-9), (case, part)
        assert score.values()[-1] == expected["overall"]
        assert score.alignment == expected["alignment"]


@pytest.mark.parametrize(("split", "floor", "gold"), [("dev", 27.27, 98.40), ("test", 25.59, 97.35)])
def test_the_floor_and_gold_against_itself_are_the_known_figures(real_data, split, floor, gold):
    problems = Bank().problems(1, split)
    assert overall(list(map(one_step, problems)), problems) == floor
    assert overall([PredictedProof(problem.reference.proof, {}) for problem in problems], problems) == gold


@pytest.mark.parametrize("task", [1, 2, 3])
def test_gold_steps_written_out_again_score_nearly_as_gold_does(real_data, task):
    problems = Bank().problems(task, "dev")
    facts = [Facts(problem.reference.sentences) for problem in problems]
    predictions = [as_prediction(problem.steps, own) for problem, own in zip(problems, facts, strict=True)]
    assert overall(predictions, problems) > 96


def test_the_rewritten_corpus_holds_the_known_share_of_the_dev_trees(real_data):
    bank = Bank()
    whole = [set(problem.facts.texts) <= bank.corpus.id_of.keys() for problem in bank.problems(1, "dev")]
    assert round(100 * statistics.fmean(whole), 1) == 77.5


AWKWARD = st.lists(st.sampled_from(["a", "b;", "c:", "->", "sent3", "&", "int1", "hypothesis"]), max_size=5)


@given(st.lists(AWKWARD, min_size=5, max_size=5))
def test_a_users_tree_is_right_against_itself_whatever_its_text(words):
    a, b, c, middle, goal = (" ".join([f"text{number}", *own]) for number, own in enumerate(words))
    facts, steps = Facts({"x": a, "sent9": b, "int1": c}), [Step((a, b), middle), Step((middle, c), goal)]
    right, wrong = as_prediction(steps, facts), as_prediction([Step((a, c), middle), Step((middle, b), goal)], facts)
    scores = score_trees([right, wrong], [as_reference(steps, facts)] * 2, PROXY)
    assert [score.values()[-1] for score in scores] == [1, 0]


@given(
    st.lists(st.sampled_from(["sent1", "int1", "hypothesis", " -> ", " & ", ";", "; ", ":", ",", " "])), st.booleans()
)
def test_any_text_gets_a_score(pieces, by_text):
    reference = Reference("h", "sent1 & sent2 -> hypothesis; ", {"sent1": "a", "sent2": "b"}, {}, by_text)
    [score] = score_trees([PredictedProof("".join(pieces), {"sent1": "a"})], [reference], PROXY)
    assert score.leaves.recall in {0, 0.5}
