"""Learning through a logic program: networks and learnable probabilities are trained by the answers to a query.

- `examples` has the data, `fields` reads one example from a dict, and `files` reads files of them.
- `knowledge` grounds the program once for each distinct `structure` of an example, and `solvers` compiles that.
- `model` has the parameters, which `spec` describes. `predictions` and `proofs` report its answers.
"""

from nsai.logic.learning.examples import Batch, Example
from nsai.logic.learning.knowledge import Budgets, Knowledge
from nsai.logic.learning.model import ProgramModel
from nsai.logic.learning.spec import ProgramSpec

__all__ = ["Batch", "Budgets", "Example", "Knowledge", "ProgramModel", "ProgramSpec"]
