"""The search for proofs."""

from nsai.proofs.search.proof_search import ProofSearch

__all__ = ["ProofSearch"]
