"""The options of the search for proofs."""

from dataclasses import dataclass
from typing import Literal

from nsai.errors import require


@dataclass(frozen=True)
class SearchSettings:
    """The options of a `ProofSearch`. All of them can be changed without training again.

    Args:
        p: The weight of the Entailer's probability in a step's score.
        v: The weight of the Verifier's score.
        r: The weight of the Navigator's score.
        blend: Whether a step's score is the weighted ``sum`` of the three, or their weighted geometric mean.
        last_r: R for the step that reaches the hypothesis: ``one``, or the mean R of its ``premises``.
        beams: How many steps the Entailer proposes for each partial tree.
        wordings: How many conclusions a `PointingEntailer` writes for each set of premises.
        trees: How many partial trees are kept, which is the width of the search. With 1, it is greedy.
        plans: How many of the retriever's leaf sets are tried, each to be used in full. With 0, it instead shows
            the Entailer the likeliest facts before each step.
        shown: How many facts the Entailer is shown when ``plans`` is 0.
        use_all: Whether a proof must use every sentence, where there is no retriever.
        keep_used: Whether a premise stays available after its use. Match the Entailer's training.
        exhaustive: Whether steps that cannot enter the kept trees are written and scored too. It finds the same
            proofs more slowly, and lists every candidate.
        max_steps: The number of steps after which a proof is cut off.
        weak_below: A proof is marked weak if a step's V is below this, or its P where there is no V.
    """

    p: float = 0.4
    v: float = 0.3
    r: float = 0.3
    blend: Literal["sum", "product"] = "product"
    last_r: Literal["one", "premises"] = "one"
    beams: int = 3
    wordings: int = 3
    trees: int = 3
    plans: int = 1
    shown: int = 25
    use_all: bool = False
    keep_used: bool = False
    exhaustive: bool = False
    max_steps: int = 20
    weak_below: float = 0.5

    def __post_init__(self) -> None:
        weights = (self.p, self.v, self.r)
        require(min(weights) >= 0 and sum(weights) > 0, "p, v and r must be 0 or more, not all 0.")
        for name in ("beams", "wordings", "trees", "shown", "max_steps"):
            require(getattr(self, name) > 0, f"{name} must be at least 1, not {getattr(self, name)}.")
        require(self.plans >= 0, f"plans must be at least 0, not {self.plans}.")
