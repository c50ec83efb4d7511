"""The number of steps tau until a chain first enters a set of states.

With Q the chain among the other states,  P(tau > t) = Q^t 1  and  E tau = (I - Q)^-1 1.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from adaptctl.arrays import Bools, Floats
from adaptctl.errors import InputError
from adaptctl.markov.chain import MAX_EDGES, Chain
from adaptctl.markov.gth_elimination import Elimination, find_band
from adaptctl.markov.krylov import settle

ITERATIONS, RESIDUAL = 3000, 1e-8  # where elimination is too much work
ALWAYS_SQUARE, MAX_SQUARED = 64, 1500  # states
DOUBLINGS = 40  # past 2^40 steps, round-off would decide
FIRST_STEPS, MAX_STEPS, STEPPING_WORK = 2000, 100_000, 2e9
TIE = 1e-12


class FirstPassage:
    """A state in the `target` takes 0 steps. `laws` are sparse, with one start in each row."""

    def __init__(self, chain: Chain, target: Bools) -> None:
        if chain.edges > MAX_EDGES:
            raise InputError(
                f"the chain has {chain.edges:,} transitions, and first-passage times are found "
                f"for at most {MAX_EDGES:,}"
            )
        self._chain = stored = chain.as_stored()
        self._target = target
        # The graph searches of older SciPy take only 32-bit indices.
        places = stored.target.astype(np.int32), stored.first.astype(np.int32)
        weights = stored.weight * ~target[stored.rows]
        self._stopped = csr_array((weights, *places), shape=(chain.size, chain.size))
        self._stopped.eliminate_zeros()

    def _leading_to(self, goal: Bools) -> Bools:
        if not goal.any():
            return goal
        sources = np.flatnonzero(goal)
        hops = dijkstra(self._stopped.T, indices=sources, unweighted=True, min_only=True)
        return np.asarray(np.isfinite(hops))

    @cached_property
    def mean(self) -> Floats:
        """By state; inf where the target may never be reached."""
        unsure = self._leading_to(~self._leading_to(self._target))
        times = np.where(unsure, math.inf, 0.0)
        if (members := np.flatnonzero(~unsure & ~self._target)).size:
            times[members] = _steps_within(self._chain.among(members))
        return times

    def chances(self, laws: csr_array, steps: int) -> Floats:
        """(laws, steps): P(tau <= t), from t = 1."""
        arrived, found = self._target.astype(float), np.empty((laws.shape[0], steps))
        for t in range(steps):
            arrived = self._stopped @ arrived + self._target
            found[:, t] = laws @ arrived
        return found.clip(max=1.0)

    def quantiles(self, laws: csr_array, levels: Sequence[float]) -> Floats:
        """(laws, levels): the least t with P(tau <= t) >= level; NaN if that is out of reach."""
        tails, size = 1 - np.array(levels) + TIE, int(np.count_nonzero(~self._target))
        most = min(MAX_STEPS, int(STEPPING_WORK / (self._stopped.nnz + laws.nnz)))
        if size <= MAX_SQUARED:
            most = min(most, FIRST_STEPS) * (size > ALWAYS_SQUARE)
        found = self._by_steps(laws, tails, most)
        late = np.flatnonzero(np.isnan(found).any(axis=1))
        if late.size and size <= MAX_SQUARED:
            found[late] = self._by_squaring(laws[late], tails)
            found[np.isnan(found) & np.isinf(laws @ self.mean)[:, None]] = math.inf
        return found

    def _by_steps(self, laws: csr_array, tails: Floats, most: int) -> Floats:
        waiting, found = 1.0 - self._target, np.zeros((len(tails), laws.shape[0]))
        later = np.ones(found.shape, bool)
        for _ in range(most):
            if not (later := laws @ waiting > tails[:, None]).any():
                break
            found += later
            waiting = self._stopped @ waiting
        return np.where(later, math.nan, found).T

    def _by_squaring(self, laws: csr_array, tails: Floats) -> Floats:
        """The binary digits of the last t at which P(tau > t) is above the tail, highest first."""
        others = np.flatnonzero(~self._target)
        starts, powers = laws[:, others].toarray(), [self._stopped[others][:, others].toarray()]
        while (left := starts @ powers[-1].sum(axis=1)).max() > tails.min():
            if len(powers) > DOUBLINGS:
                break
            powers.append(powers[-1] @ powers[-1])
        found = np.zeros((len(starts), len(tails)))
        for column, tail in zip(found.T, tails, strict=True):
            law = starts.copy()
            for digit in reversed(range(len(powers) - 1)):
                later = law @ powers[digit].sum(axis=1) > tail
                law[later] = law[later] @ powers[digit]
                column += later * 2.0**digit
            column += starts.sum(axis=1) > tail
            column[left > tail] = math.nan
        return found


def _steps_within(passing: Chain) -> Floats:
    ones = np.ones(passing.size)
    if (band := find_band(passing)) is not None:
        return Elimination(band, band.chain.weight, band.chain.leak).solve(ones)
    times = ones.copy()
    settle(passing.backward, times, ones, ITERATIONS)
    # The residual bounds the relative error of every entry.
    if not np.abs(passing.backward(times.copy()) + 1 - times).max() <= RESIDUAL:
        raise InputError(
            f"first-passage times among {passing.size:,} states are out of reach: the chain is too "
            "wide to eliminate, and arrives too slowly to iterate"
        )
    return times
