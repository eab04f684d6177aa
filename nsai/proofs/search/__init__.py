"""The beam search that builds proofs.

`proof_search` calls the models and extends the partial proofs of a whole batch of problems together. `state` holds
one problem's beam, and decides which partial proofs stay in it.
"""

from nsai.proofs.search.proof_search import ProofSearch

__all__ = ["ProofSearch"]
