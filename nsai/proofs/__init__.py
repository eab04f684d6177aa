"""ProofsNavigator in plain torch. The names here need no torch; the search is in `nsai.proofs.search`."""

from nsai.proofs.settings import SearchSettings
from nsai.proofs.trees import Facts, Problem, Proof, ScoredStep, Step

__all__ = ["Facts", "Problem", "Proof", "ScoredStep", "SearchSettings", "Step"]
