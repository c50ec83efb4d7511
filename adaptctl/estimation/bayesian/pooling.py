"""Twins: controls that move the state alike, as running a machine does, watched or not.

Where the steps bear that out, the estimate pools their counts. A much used control then teaches of
a seldom used one, and a ridge is crossed that no good policy would resolve. Each lane of the
smoother fits more twins than the lane before. Tables that the guess tells apart are never twins.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.estimation.bayesian.history import History, ModelTables
from adaptctl.estimation.bayesian.priors import DirichletPrior
from adaptctl.estimation.bayesian.ridges import Ridges
from adaptctl.estimation.bayesian.smoother import RIVALS

AGAINST = 1.5  # the prior log odds against two controls being twins
# Expected counts overstate a Bayes factor. So a share of it counts, and twins must also pass a
# likelihood-ratio test: they may lose this much for each parameter saved, and for each pair.
TRUSTED, BY_PARAMETER, BY_PAIR = 0.8, 0.8, 5.0
# A log Bayes factor that is not worth a fit. On a ridge the counts may be off by so much a step.
HOPELESS, OFF_BY = -8.0, 0.3
SWEEPS, MAX_CONTROLS = 3, 32


class Pooled(NamedTuple):
    """The likeliest model that has twins."""

    tables: ModelTables
    twins: Floats  # (P, P) 1 for a pair of twins, and for a control with itself
    log_odds: float  # against the model that has none

    def averaged(self, transition: Floats, visits: Floats) -> Floats:
        """Another model's table, in which twins share the mean of their rows."""
        weights = visits[..., None] + 1e-3
        return _summed(self.twins, transition * weights) / _summed(self.twins, weights)


def pooled(
    history: History, ridges: Ridges, counts: ModelTables, folded: ModelTables, trusted: bool
) -> Pooled:
    """`counts` are the estimate's, with the folded ones. These are left out unless `trusted`."""
    prior, best = history.priors.transition, ridges.best
    if not trusted:
        counts = counts._replace(transition=(counts.transition - folded.transition).clip(0))
        folded = folded._replace(transition=0 * folded.transition)
    nested = [np.arange(len(prior.guess))]  # each control's first twin
    may_pool = history.ties is None and len(prior.guess) <= MAX_CONTROLS
    off_by = OFF_BY if ridges.directions else 0.0
    for pair in _likely_pairs(prior, counts.transition, off_by) if may_pool else ():
        first, second = np.sort(nested[-1][pair])
        if first != second:
            nested.append(np.where(nested[-1] == second, first, nested[-1]))
    if len(nested) == 1:
        return Pooled(best, np.eye(len(prior.guess)), -np.inf)
    pairs = np.ceil(np.linspace(0, len(nested) - 1, RIVALS)).astype(int)
    groups = np.array(nested)[pairs]
    twins = (groups[:, :, None] == groups[:, None]) * 1.0
    lanes, counts = best.lanes(), counts.lanes()
    for _ in range(SWEEPS):
        shared = counts._replace(transition=_summed(twins, counts.transition))
        lanes = history.maximised(shared, lanes)
        scores, kept = history.expected(lanes)
        counts = ModelTables._make(map(np.add, kept, folded))
    scores += (folded.transition * np.log(lanes.transition + 1e-300)).sum(axis=(1, 2, 3))
    scores += _allowance(prior, counts.transition, twins, pairs)
    scores -= prior.log_density(lanes.transition)
    lane = 1 + int(scores[1:].argmax())
    return Pooled(lanes.at(lane), twins[lane], scores[lane] - scores[0])


def _allowance(prior: DirichletPrior, counts: Floats, twins: Floats, pairs: Ints) -> Floats:
    """The log-likelihood that each lane may lose by pooling."""
    sizes = twins.sum(axis=2)
    factors = prior.log_evidence(_summed(twins, counts)) / sizes - prior.log_evidence(counts)
    free = ((counts[0] > 1).sum(axis=2) - 1).clip(0)
    left = (twins[..., None] * free).max(axis=2).sum(axis=2) / sizes
    tested = BY_PARAMETER * (free.sum() - left.sum(axis=1)) + BY_PAIR * pairs
    return np.minimum(TRUSTED * factors.sum(axis=1) - AGAINST * pairs, tested)


def _summed(twins: Floats, counts: Floats) -> Floats:
    return np.einsum("...uv,...vij->...uij", twins, counts)


def _likely_pairs(prior: DirichletPrior, counts: Floats, off_by: float) -> Ints:
    """The likeliest first."""
    alike = [
        (u, v)
        for u, v in combinations(np.flatnonzero(prior.learned.any(axis=(1, 2))), 2)
        if all(np.array_equal(table[u], table[v]) for table in (prior.guess, prior.learned))
    ]
    pairs = np.array(alike, int).reshape(-1, 2)
    together = prior.log_evidence(counts[pairs].sum(axis=1), pairs[:, 0])
    factors = together - prior.log_evidence(counts)[pairs].sum(axis=1)
    rarer = counts.sum(axis=(1, 2))[pairs].min(axis=1)
    order = np.argsort(-factors, kind="stable")
    return pairs[order[((factors + off_by * rarer > HOPELESS) & (rarer > 0.5))[order]]]
