"""Scores of a split, exact on any number of devices."""

from collections.abc import Sequence

from nsai.proofs.scoring.judges import NamedJudge
from nsai.proofs.scoring.official import SCORES, as_prediction, one_step, score_trees
from nsai.proofs.search.proof_search import REASONS, RETRIEVED
from nsai.proofs.trees import Problem, Proof, leaves_of
from nsai.ratios import RatioMetric


class ProofScores(RatioMetric):
    """EntailmentBank's official scores as fractions, and these beside them:

    - ``one_step_floor``: Overall for one step from all sentences.
    - ``leaf_recall``: the share of the gold leaves among the retriever's first 25 facts.
    - ``cut_off``, ``weak``: the shares of the proofs that are marked so.
    - ``rejected/…``: the share of the proposed steps that were dropped for each reason.
    """

    def __init__(self, judge: NamedJudge) -> None:
        of_trees = dict.fromkeys([*SCORES, "one_step_floor", "cut_off", "weak"], "trees")
        rejected = {f"rejected/{reason}": "proposed steps" for reason in REASONS}
        super().__init__(of_trees | {"leaf_recall": "gold leaf sentences"} | rejected)
        self.judge = judge

    def update(self, proofs: Sequence[Proof]) -> None:  # type: ignore[override]
        """Score a batch of proofs against the gold trees of their problems."""
        problems = [proof.problem for proof in proofs]
        references = [problem.reference for problem in problems if problem.reference]
        self.judge.move_to(self.sums.device)
        scores = score_trees([as_prediction(one.steps, one.problem.facts) for one in proofs], references, self.judge)
        floors = score_trees([one_step(problem) for problem in problems], references, self.judge)
        for proof, score, floor in zip(proofs, scores, floors, strict=True):
            proposed = len(proof.candidates) + sum(proof.rejections.values())
            terms: dict[str, tuple[float, float]] = {
                **{name: (value, 1) for name, value in zip(SCORES, score.values(), strict=True)},
                **{f"rejected/{reason}": (proof.rejections.get(reason, 0), proposed) for reason in REASONS},
                "one_step_floor": (floor.values()[-1], 1),
                "leaf_recall": leaf_recall(proof.problem, proof.retrieved) if proof.retrieved else (0, 0),
                "cut_off": (proof.cut_off, 1),
                "weak": (proof.weak, 1),
            }
            self.add_numbers(terms)


def leaf_recall(problem: Problem, ranking: Sequence[str]) -> tuple[int, int]:
    """Return how many gold leaves are among the first 25 facts of a ranking, and how many there are in all."""
    gold = set(leaves_of(problem.steps))
    return len(gold.intersection(ranking[:RETRIEVED])), len(gold)
