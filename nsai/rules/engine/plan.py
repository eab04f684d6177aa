"""Compiles the tangles of a rule base into a decision diagram, and samples those that do not fit the budget."""

import functools
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from nsai.logic.compilation import compile_diagram, join_diagrams
from nsai.logic.diagram import Diagram
from nsai.logic.evaluation import Evaluator
from nsai.logic.sampling import Sampler
from nsai.rules.engine.queries import Answers, Queries
from nsai.rules.engine.tangles import Tangle
from nsai.rules.engine.translation import Positions, Translation
from nsai.rules.engine.weights import Weights
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.settings import Semantics

_SMALL = 32  # premises. Such tangles are compiled many at once, since each compilation costs milliseconds.
_PACK = 64  # tangles
_MOST_FAILURES = 3  # each costs the whole budget, so after these the larger tangles are not tried
_NODES_PER_PREMISE = 20  # a tangle with more premises than the budget has room for at this rate is not tried
_VALUES_AT_ONCE = 2**23


class Solver:
    """Computes the values of some tangles.

    Args:
        translation: The tangles as a ground program.
        evaluate: Maps the ``[batch, outcomes]`` log-probabilities of that program to those of its roots.
        width: How many values ``evaluate`` holds in memory for each row.
    """

    def __init__(self, translation: Translation, evaluate: Callable[[Tensor], Tensor], width: int) -> None:
        self._translation, self._evaluate = translation, evaluate
        self._rows_at_once = max(_VALUES_AT_ONCE // (width + 1), 16)
        self._queries: dict[torch.device, Queries] = {}

    def __call__(self, log_sources: Tensor, log_weights: Tensor, strengths: Tensor) -> Answers:
        """Solve a batch. The arguments are those of `Queries.log_outcomes`."""
        device = log_sources.device
        if device not in self._queries:
            self._queries[device] = Queries(self._translation, device)
        queries = self._queries[device]
        log_outcomes = queries.log_outcomes(log_sources, log_weights, strengths)
        if len(log_outcomes) <= self._rows_at_once:
            return queries.answers(self._evaluate(log_outcomes))
        evaluate = self._evaluate
        if log_outcomes.requires_grad:  # or the backward pass would keep the values of all rows after all
            evaluate = functools.partial(checkpoint, evaluate, use_reentrant=False, preserve_rng_state=False)
        return queries.answers(torch.cat([evaluate(rows) for rows in log_outcomes.split(self._rows_at_once)]))


class Plan:
    """Says how the tangles are computed. That depends on the arguments alone, and never on the machine.

    Args:
        base: The rules.
        weights: Their weights, whose values are not read.
        tangles: The tangles, smallest first.
        bounded: Whether inputs can be unknown.
        semantics: Gives the budget, and the number and the seed of the samples.

    Attributes:
        compiled: Solves the tangles that fit the budget, if there are any.
        compiled_facts: The facts that it gives.
        tangled_facts: The facts of all tangles.
        exact: Whether all tangles fit.
        node_count: The size of the diagram.
    """

    def __init__(
        self, base: RuleBase, weights: Weights, tangles: list[Tangle], bounded: bool, semantics: Semantics
    ) -> None:
        self._base, self._weights, self._bounded, self._semantics = base, weights, bounded, semantics
        self._too_large: list[Tangle] = []
        self.compiled: Solver | None = None
        fitting, diagrams = self._compile(tangles)
        if fitting:
            diagram = join_diagrams(diagrams)
            self.compiled = Solver(self._translate(fitting), Evaluator(diagram).from_logs, diagram.edge_count)
        self.compiled_facts = frozenset(fact for tangle in fitting for fact in tangle.facts)
        self.tangled_facts = frozenset(fact for tangle in tangles for fact in tangle.facts)
        self.node_count = sum(diagram.node_count for diagram in diagrams)
        self.exact = not self._too_large

    @functools.cached_property
    def sampled(self) -> Solver:
        """Estimates the tangles that do not fit. It passes no gradient, and works on the host."""
        translation, semantics = self._translate(self._too_large), self._semantics
        sampler = Sampler(translation.program, translation.roots, samples=semantics.samples, seed=semantics.seed)

        def estimate(log_outcomes: Tensor) -> Tensor:
            logs = log_outcomes.detach().cpu().numpy()
            shares = sampler.estimate(np.exp(logs, dtype=np.float64)).probabilities
            return torch.from_numpy(shares.astype(logs.dtype)).to(log_outcomes.device).log()

        return Solver(translation, estimate, len(translation.outcomes))

    def _compile(self, tangles: list[Tangle]) -> tuple[list[Tangle], list[Diagram]]:
        """Compile as many tangles as fit the budget together, and set the others aside."""
        fitting, diagrams = [], []
        budget, failures = self._semantics.max_nodes, 0
        pending = deque(_packs(tangles))
        while pending:
            pack, diagram = pending.popleft(), None
            if failures < _MOST_FAILURES and _NODES_PER_PREMISE * pack[-1].size <= budget:
                translation = self._translate(pack)
                diagram = compile_diagram(translation.program, translation.roots, budget)
                if diagram is None and len(pack) > 1:
                    pending.extendleft([tangle] for tangle in reversed(pack))
                    continue
                failures += diagram is None
            if diagram is None:
                self._too_large += pack
            else:
                fitting += pack
                diagrams.append(diagram)
                budget -= diagram.node_count
        return fitting, diagrams

    def _translate(self, tangles: list[Tangle]) -> Translation:
        return Translation(self._base, self._positions, tangles, self._bounded)

    @functools.cached_property
    def _positions(self) -> Positions:
        return Positions(self._base, self._weights)


def _packs(tangles: list[Tangle]) -> Iterator[list[Tangle]]:
    small = [tangle for tangle in tangles if tangle.size <= _SMALL]
    yield from (small[start : start + _PACK] for start in range(0, len(small), _PACK))
    yield from ([tangle] for tangle in tangles if tangle.size > _SMALL)
