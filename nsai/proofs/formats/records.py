"""Turning proofs into JSON records, and drawing those records as text."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from nsai.io.outline import outline
from nsai.prediction import Prediction
from nsai.proofs.scoring.official import HYPOTHESIS, as_prediction, named_steps
from nsai.proofs.trees import Facts, Proof, ScoredStep, Step, leaves_of


class Explanation(TypedDict):
    """The ``explanation`` of a predicted proof. Its fields are those of `Proof`."""

    cut_off: bool
    weak: bool
    rejections: dict[str, int]


def tree_record(steps: Sequence[Step | ScoredStep], facts: Facts) -> dict[str, Any]:
    """Describe a tree in the format that `read_problems` reads, with the scores of any `ScoredStep`."""
    return {
        "hypothesis": steps[-1].conclusion,
        "sentences": {facts.id_of[leaf]: leaf for leaf in leaves_of(steps)},
        "steps": [
            {"premises": premises, "id": name, "conclusion": step.conclusion} | _scores(step)
            for step, (premises, name) in zip(steps, named_steps(steps, facts.id_of), strict=True)
        ],
    }


def prediction_record(proof: Proof) -> Prediction[Explanation]:
    """Build the record that ``nsai predict`` writes for a proof."""
    tree = tree_record(proof.steps, proof.problem.facts)
    return {
        "id": proof.problem.id,
        "prediction": tree,
        "confidence": round(proof.confidence, 4),
        "explanation": {"cut_off": proof.cut_off, "weak": proof.weak, "rejections": proof.rejections},
    }


def scoring_record(proof: Proof) -> dict[str, Any]:
    """Build the record that ``nsai test`` writes, and that ``nsai proofs score`` reads.

    It has the proof in the official notation and the id of the fact behind each leaf, but none of the facts' text.
    """
    line, sentences = as_prediction(proof.steps, proof.problem.facts)
    leaves = {name: proof.problem.facts.id_of[text] for name, text in sentences.items()}
    return {
        "id": proof.problem.id,
        "proof": line,
        "leaves": leaves,
        "cut_off": proof.cut_off,
        "weak": proof.weak,
        "facts": proof.problem.facts.checksum,
    }


def drawn_prediction(record: Mapping[str, Any]) -> str:
    """Draw a `prediction_record`: a line with its id, its confidence and any warnings, and then its tree."""
    warnings = [flag.replace("_", " ") for flag in ("cut_off", "weak") if record["explanation"][flag]]
    title = ", ".join([f"{record['id']!r}: confidence {record['confidence']:.2f}", *warnings])
    return f"{title}\n{drawn(record['prediction'])}"


def drawn(tree: Mapping[str, Any]) -> str:
    """Draw a `tree_record` as an outline. A conclusion that several steps use is unfolded only the first time."""
    steps = {step["id"]: step for step in tree["steps"]}
    unfolded = set()

    def expand(name: str) -> tuple[str, Sequence[str]]:
        """Return a node's line of text, and the ids of its children."""
        if name not in steps:
            return f"{name}: {tree['sentences'][name]}", []
        step = steps[name]
        line = step["conclusion"] if name == HYPOTHESIS else f"{name}: {step['conclusion']}"
        if name in unfolded:
            return f"{line}  (as above)", []
        unfolded.add(name)
        scores = "  ".join(f"{key.upper()} {step[key]:.2f}" for key in "pvr" if step.get(key) is not None)
        if scores:
            line += f"  [{scores}]"
        return line, step["premises"]

    return "\n".join(outline(tree["steps"][-1]["id"], expand))


def _scores(step: Step | ScoredStep) -> dict[str, float | None]:
    if not isinstance(step, ScoredStep):
        return {}
    scores = {"p": step.p, "v": step.v, "r": step.r}
    return {key: None if score is None else round(score, 4) for key, score in scores.items()}
