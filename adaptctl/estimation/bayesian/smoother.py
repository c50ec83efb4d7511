"""Forward-backward for several rival models at once, one in each lane of a vector register.

A step's likelihood has three factors, and each is looked up in a small table by the step's code:

    weight[i, j] = leaving[cost][i] * moves[move][i, j] * arriving[output][j]

The last axis of every table is the rival. No factor exceeds 1, and the callers' floors keep the
likelihood of a step above 1e-37.
"""

from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import inner, kernel
from adaptctl._numba.simd import aligned_zeros, filled, load, store
from adaptctl.arrays import Floats, Int32s
from adaptctl.model.sampling import sample_index

RIVALS = 8
STRETCH = 8  # steps whose likelihoods are multiplied before a logarithm is taken


class Codes(NamedTuple):
    """For each step, its row in each of the three tables."""

    cost: Int32s
    move: Int32s
    output: Int32s


class StepFactors(NamedTuple):
    """The factors, or else the expected number of times that each was used."""

    leaving: Floats  # (costs, N, RIVALS)
    moves: Floats  # (moves, N, N, RIVALS)
    arriving: Floats  # (outputs, N, RIVALS)


class Smoother:
    def __init__(self, codes: Codes, initial: Floats) -> None:
        steps, states = len(codes.move), len(initial)
        self.codes = codes
        self._filtered = aligned_zeros(steps + 1, states, RIVALS)
        self._filtered[0] = initial[:, None]
        self._scales = aligned_zeros(steps, RIVALS)
        self._stretches = np.ones((steps // STRETCH + 1, RIVALS))
        self._scratch = aligned_zeros(2, states, RIVALS)

    def log_likelihoods(self, factors: StepFactors) -> Floats:
        _forward(self.codes, factors, self._filtered, self._scales, self._stretches, self._scratch)
        return np.log(self._stretches).sum(axis=0)

    @property
    def beliefs(self) -> Floats:
        """(steps, N): the first rival's filter before each step, in the last pass."""
        return self._filtered[:-1, :, 0]

    def expected(
        self, factors: StepFactors, counted: slice = slice(None)
    ) -> tuple[Floats, StepFactors]:
        """Each rival's log-likelihood, and its expected counts over the steps `counted`."""
        likelihoods = self.log_likelihoods(factors)
        counts = StepFactors._make(aligned_zeros(*table.shape) for table in factors)
        first, last, _ = counted.indices(len(self._scales))
        state = (self._filtered, self._scales, self._scratch)
        _backward(self.codes, factors, *state, counts, first, last)
        counts.moves[...] *= factors.moves
        return likelihoods, counts

    def sampled(self, factors: StepFactors, rivals: int, rng: np.random.Generator) -> StepFactors:
        """For each of the first rivals, the counts along a path of states from its posterior."""
        self.log_likelihoods(factors)
        counts = StepFactors._make(np.zeros(table.shape) for table in factors)
        draws, weights = (
            rng.random((len(self._filtered), rivals)),
            np.empty(self._filtered.shape[1]),
        )
        _sample_backward(self.codes, factors, self._filtered, draws, weights, counts)
        return counts


@kernel
def _forward(
    codes: Codes,
    factors: StepFactors,
    filtered: Floats,
    scales: Floats,
    stretches: Floats,
    scratch: Floats,
) -> None:
    leaving, moves, arriving = factors
    states, product = filtered.shape[1], filled(1.0, RIVALS)
    for t in range(len(scales)):
        cost, move, output = codes.cost[t], codes.move[t], codes.output[t]
        for i in range(states):
            left = load(filtered, (t, i, 0), RIVALS) * load(leaving, (cost, i, 0), RIVALS)
            store(scratch, (0, i, 0), left)
        likelihood = filled(0.0, RIVALS)
        for j in range(states):
            mass = filled(0.0, RIVALS)
            for i in range(states):
                mass += load(scratch, (0, i, 0), RIVALS) * load(moves, (move, i, j, 0), RIVALS)
            mass = mass * load(arriving, (output, j, 0), RIVALS)
            store(scratch, (1, j, 0), mass)
            likelihood += mass
        scale = 1.0 / likelihood
        store(scales, (t, 0), scale)
        for j in range(states):
            store(filtered, (t + 1, j, 0), load(scratch, (1, j, 0), RIVALS) * scale)
        product = product * likelihood if t % STRETCH else likelihood
        store(stretches, (t // STRETCH, 0), product)


@inner
def _add(table: Floats, index: tuple[int, ...], lanes: Floats) -> None:
    store(table, index, load(table, index, RIVALS) + lanes)


@kernel
def _backward(
    codes: Codes,
    factors: StepFactors,
    filtered: Floats,
    scales: Floats,
    scratch: Floats,
    counts: StepFactors,
    first: int,
    last: int,
) -> None:
    """The counts of moves still lack their own factor. scratch[0] is the backward variable."""
    leaving, moves, arriving = factors
    states = filtered.shape[1]
    for j in range(states):
        store(scratch, (0, j, 0), filled(1.0, RIVALS))
    for t in range(len(scales) - 1, first - 1, -1):
        cost, move, output = codes.cost[t], codes.move[t], codes.output[t]
        scale, counted = load(scales, (t, 0), RIVALS), 1.0 if t < last else 0.0
        for j in range(states):
            later = load(scratch, (0, j, 0), RIVALS)
            arrived = load(filtered, (t + 1, j, 0), RIVALS) * later
            _add(counts.arriving, (output, j, 0), arrived * counted)
            store(scratch, (1, j, 0), later * (load(arriving, (output, j, 0), RIVALS) * scale))
        for i in range(states):
            factor, later = load(leaving, (cost, i, 0), RIVALS), filled(0.0, RIVALS)
            left = load(filtered, (t, i, 0), RIVALS) * factor * counted
            for j in range(states):
                ahead = load(scratch, (1, j, 0), RIVALS)
                later += load(moves, (move, i, j, 0), RIVALS) * ahead
                _add(counts.moves, (move, i, j, 0), left * ahead)
            _add(counts.leaving, (cost, i, 0), left * later)
            store(scratch, (0, i, 0), later * factor)


@kernel
def _sample_backward(
    codes: Codes,
    factors: StepFactors,
    filtered: Floats,
    draws: Floats,
    weights: Floats,
    counts: StepFactors,
) -> None:
    for r in range(draws.shape[1]):
        for j in range(weights.size):
            weights[j] = filtered[-1, j, r]
        after = sample_index(weights, draws[-1, r])
        for t in range(len(filtered) - 2, -1, -1):
            cost, move, total = codes.cost[t], codes.move[t], 0.0
            for i in range(weights.size):
                left = filtered[t, i, r] * factors.leaving[cost, i, r]
                total += left * factors.moves[move, i, after, r]
                weights[i] = total
            before, chosen = 0, draws[t, r] * total
            for i in range(weights.size - 1):
                before += weights[i] <= chosen
            counts.leaving[cost, before, r] += 1.0
            counts.moves[move, before, after, r] += 1.0
            counts.arriving[codes.output[t], after, r] += 1.0
            after = before
