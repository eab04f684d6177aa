"""Abduction by trying every reading: slow, and plainly right."""

import itertools
import math

import torch


def brute_force(allowed, log_weights, length):
    """The marginals, the log of the total weight and that of the best reading, for one example."""
    marginals, best = torch.zeros_like(log_weights), 0.0
    weights = log_weights.exp().tolist()
    for reading in itertools.product(range(log_weights.shape[1]), repeat=length):
        if allowed(reading):
            weight = math.prod(weights[slot][symbol] for slot, symbol in enumerate(reading))
            marginals[range(length), reading] += weight
            best = max(best, weight)
    total = marginals[0].sum()
    return marginals / total if total else marginals, total.log(), torch.tensor(best, dtype=total.dtype).log()


def assert_matches_brute_force(reasoner, allowed, log_weights, results, lengths):
    """``allowed(reading, result)`` is the truth, on symbol indices."""
    soft = reasoner.abduce(log_weights, results, lengths)
    hard = reasoner.abduce(log_weights, results, lengths, hard=True)
    for row, (result, length) in enumerate(zip(results, lengths, strict=True)):
        marginals, total, best = brute_force(lambda r, y=result: allowed(r, y), log_weights[row], length)
        torch.testing.assert_close(soft.posterior[row], marginals)
        torch.testing.assert_close(soft.log_weight[row], total)
        torch.testing.assert_close(hard.log_weight[row], best)
        assert hard.posterior[row].sum(-1).tolist() == [
            slot < length and bool(total > -math.inf) for slot in range(len(marginals))
        ]
        if total > -math.inf:
            reading = hard.posterior[row, :length].argmax(-1)
            assert allowed(tuple(reading.tolist()), result)
            torch.testing.assert_close(log_weights[row, range(length), reading].sum(), best)
