"""The fast informed bound: a controller that also sees the previous state can only do better."""

import math
from collections.abc import Callable

import numpy as np

from adaptctl._numba.jit import kernel
from adaptctl.arrays import Floats
from adaptctl.model.moves import Moves
from adaptctl.planning.point_based.successors import Factors
from adaptctl.planning.problem import Problem, stage_weights
from adaptctl.planning.scale import FORBIDDEN, ROUNDING, Scale, certainty_equivalent

MAX_WORK, MAX_STEPS = 1_000_000_000, 20_000  # of an iteration for an endless horizon
FADED = 5  # in this many times 1 / (1 - discount) steps, an iteration forgets its start


@kernel
def _add_informed(problem: Problem, weight: Floats, ahead: Floats, sums: Floats, q: Floats) -> None:
    """q[u, i] += sum over y of min over k of (G[u, y] @ ahead)[i, k]."""
    outputs = problem.emission.shape[2]
    for pair in range(problem.start.size - 1):
        e, end = problem.start[pair], problem.start[pair + 1]
        while e < end:
            i = problem.source[e]
            for k in range(sums.size):
                sums[k] = 0.0
            while e < end and problem.source[e] == i:
                row, factor = ahead[problem.target[e]], weight[e]
                for k in range(sums.size):
                    sums[k] += factor * row[k]
                e += 1
            least = math.inf
            for k in range(sums.size):
                least = min(least, sums[k])
            q[pair // outputs, i] += least


def informed_step(problem: Problem, weights: tuple[Floats, Floats], ahead: Floats) -> Floats:
    """One vector (P, N) below each control's Q, from vectors whose envelope lies below W ahead."""
    weight, offset = weights
    q = offset.copy()
    _add_informed(problem, weight, ahead.T.copy(), np.empty(len(ahead)), q)
    return np.minimum(q, FORBIDDEN)


def _dense_step(problem: Problem, moves: Floats, offset: Floats, ahead: Floats) -> Floats:
    """`informed_step`, by one matrix product for each control."""
    controls, states, outputs = problem.emission.shape
    later = problem.emission.swapaxes(1, 2)[:, None] * ahead[:, None]
    with np.errstate(over="ignore"):  # such a sum is FORBIDDEN all the same
        sums = later.reshape(controls, -1, states) @ moves.swapaxes(1, 2)
        least = sums.reshape(controls, -1, outputs, states).min(axis=1)
        return np.minimum(offset + least.sum(axis=1), FORBIDDEN)


def informed_stages(
    problem: Problem, stages: range, ahead: Floats, factors: Factors
) -> list[Floats]:
    """The bound at each of `stages`, worked back from the vectors of the stage after them."""
    bounds, weights, offsets = [], None, factors.steps.offset
    for stage in reversed(stages):
        if (moves := factors.dense_moves(stage)) is not None:
            ahead = _dense_step(problem, moves, offsets[min(stage, len(offsets) - 1)], ahead)
        else:
            if weights is None or problem.discount < 1:
                weights = stage_weights(problem, stage)
            ahead = informed_step(problem, weights, ahead)
        bounds.append(ahead)
    return bounds[::-1]


def informed_limit(problem: Problem, moves: Moves, tolerance: float) -> Floats:
    """The bound for an endless, discounted, risk-neutral horizon. It holds wherever it stops."""
    weights, discount = stage_weights(problem, 0), problem.discount
    q = cost = weights[1]
    steps = 1 + MAX_WORK // (weights[0].size * (len(q) + 4))
    if steps * (1 - discount) < FADED:  # so begin from the cheaper bound of one who sees the state
        matrix, cheap = discount * moves.diagonal_blocks(), 1 + MAX_WORK // (2 * moves.target.size)

        def seeing(q: Floats) -> Floats:
            return cost + np.reshape(matrix @ np.tile(q.min(axis=0), len(q)), q.shape)

        q = _limit(seeing, q, discount, tolerance, cheap)
    return _limit(
        lambda q: informed_step(problem, weights, discount * q), q, discount, tolerance, steps
    )


def _limit(
    step: Callable[[Floats], Floats], q: Floats, discount: float, tolerance: float, steps: int
) -> Floats:
    """Value iteration, and then MacQueen's bound from below on its limit."""
    for _ in range(min(MAX_STEPS, steps)):
        previous, q = q, step(q)
        noise = ROUNDING * np.abs(q)  # a penalty's would drown the changes in ordinary values
        least, most = (q - previous + noise).min(), (q - previous - noise).max()
        if (most - least) * discount <= tolerance * (1 - discount):
            break
    return q + min(least, most) * discount / (1 - discount)


@kernel
def _to_costs(scale: Scale, values: Floats) -> None:
    for i in range(values.size):
        values[i] = certainty_equivalent(scale, values[i])


def centred_costs(scale: Scale, disutilities: Floats) -> Floats:
    """`certainty_equivalent` of each number in an array."""
    costs = np.array(disutilities, order="C")
    _to_costs(scale, costs.reshape(-1))
    return costs


def widest_gap(scale: Scale, above: Floats, below: Floats) -> float:
    """A bound, in cost units and at every belief, on how far one envelope lies above another.

    A vector that costs at most d more than another in each state does so at each belief too.
    """
    high = centred_costs(scale, above)
    gaps = [(high - low).max(axis=1).min() for low in centred_costs(scale, below)]
    return max(0.0, float(max(gaps)))
