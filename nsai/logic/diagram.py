"""A compiled program: a multi-valued decision diagram, as plain arrays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FALSE, TRUE = 0, 1  # the two terminal nodes of every diagram


class Diagram(NamedTuple):
    """A decision diagram with any number of roots, which share their nodes.

    A node tests one choice, and has an edge for each outcome, except that edges into ``FALSE`` are left out. A world
    makes a root true if its outcomes lead from that root to ``TRUE``. A path skips the choices that do not matter to
    it. So the root's probability is the sum, over its paths, of the product of the outcomes' probabilities.

    Attributes:
        sources: ``[edges]``, the node that each edge leaves.
        targets: ``[edges]``, the node that it enters.
        columns: ``[edges]``, its outcome.
        heights: ``[nodes]``, the length of each node's longest path. Nodes of one height are evaluated together.
        roots: ``[roots]``, the node of each literal that was compiled.
        choices: ``[outcomes]``, the choice that each outcome of the program belongs to.
    """

    sources: NDArray[np.int64]
    targets: NDArray[np.int64]
    columns: NDArray[np.int64]
    heights: NDArray[np.int64]
    roots: NDArray[np.int64]
    choices: NDArray[np.int64]

    @property
    def node_count(self) -> int:
        """The number of nodes, with ``TRUE`` and without ``FALSE``."""
        return len(self.heights) - 1

    @property
    def edge_count(self) -> int:
        """The number of edges. Evaluation takes time and memory in proportion to it, for each row of a batch."""
        return len(self.sources)
