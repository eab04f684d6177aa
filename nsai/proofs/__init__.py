"""ProofsNavigator in plain torch: it builds an entailment tree from some facts to a hypothesis, a step at a time.

Four models take part. The retriever picks the facts that a proof needs. The Entailer proposes steps, each with a
probability P. The Verifier scores whether a step's premises entail its conclusion (V), and the Navigator how near
the conclusion is to the hypothesis (R).

- `trees` defines problems, steps and proofs, and `settings` the options of the search.
- `search` is the beam search over partial proofs, which combines P, V and R.
- `entailer` proposes the steps, with the networks in `models`. The retriever is a `models.chooser.Chooser`, and the
  Verifier and the Navigator are each a `nsai.networks.PairScorer`.
- `examples` draws each model's training examples from gold trees, and `batches` has the types of a training step.
- `formats` reads and writes files. `scoring` and `metrics` compare predicted trees with gold ones.

The names that are exported here can be imported without torch.
"""

from nsai.proofs.settings import SearchSettings
from nsai.proofs.trees import Facts, Problem, Proof, ScoredStep, Step

__all__ = ["Facts", "Problem", "Proof", "ScoredStep", "SearchSettings", "Step"]
