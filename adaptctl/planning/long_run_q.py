"""Q(sigma, u) of the long run inside a running loop: `long_run.q_values`, one sigma at a time."""

import math
from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import inner, kernel
from adaptctl._numba.simd import filled, lesser, load, smallest
from adaptctl.arrays import Floats, Ints
from adaptctl.planning.long_run.certainty import MAX_EXPONENT, equivalents, from_utility
from adaptctl.planning.long_run.point_based import FLOOR, TIE, Tilt, new_tilt, predict
from adaptctl.planning.long_run.problem import LongRunProblem, StepTables

LANES = 16  # vectors at a time; some are repeated to fill the last group


class QFunction(NamedTuple):
    steps: StepTables
    tilt: Tilt  # by the costs, and the least of the vectors in each state
    regret: Floats  # (N, K): utilities of the discounted vectors, above that least
    forbids: Floats  # (P, N): 1 where the control's own cost is infinite
    weights: Floats  # scratch: of the arrivals that can show one output
    states: Ints  # and theirs
    tie: float


def new_q_function(problem: LongRunProblem, vectors: Floats) -> QFunction:
    steps, gamma = problem.steps, problem.gamma
    vectors = vectors[np.arange(-(-len(vectors) // LANES) * LANES) % len(vectors)]
    later = np.where(vectors < math.inf, problem.discount * np.nan_to_num(vectors), math.inf)
    least = later.min(axis=0)
    regret = np.where(least < math.inf, later - np.nan_to_num(least), 0.0)
    if math.isfinite(gamma):
        utilities = gamma * np.expm1(np.minimum(regret / gamma, MAX_EXPONENT))
        regret = np.where(regret < math.inf, utilities, math.inf)
    outcomes = steps.cost + least[steps.state[steps.arrival]]
    offset, law = equivalents(steps.first, steps.law, outcomes, gamma)
    tilt = new_tilt(steps, problem.states)._replace(offset=offset, law=np.fmax(law, FLOOR))
    forbids = np.maximum.reduceat(steps.cost, steps.first[:-1]) == math.inf
    by_control = forbids.reshape(problem.controls, -1).astype(float)
    scratch = np.zeros(len(steps.state)), np.zeros_like(steps.state)
    return QFunction(steps, tilt, regret.T.copy(), by_control, *scratch, TIE * problem.unit)


@inner
def write_long_run_q(ahead: QFunction, sigma: Floats, q: Floats) -> None:
    """Where every Q is infinite, the controls that are least likely to be forbidden get 0."""
    least = math.inf
    for u in range(q.size):
        q[u] = predict(ahead.steps, ahead.tilt, sigma, u, FLOOR)
        if q[u] < math.inf:
            q[u] += from_utility(_mean_regret(ahead, u), ahead.steps.gamma)
        least = min(least, q[u])
    if least < math.inf:
        return
    for u in range(q.size):
        q[u] = 0.0
        for i in range(sigma.size):
            q[u] += sigma[i] * ahead.forbids[u, i]
        least = min(least, q[u])
    for u in range(q.size):
        q[u] = 0.0 if q[u] == least else math.inf


_write_q = kernel(write_long_run_q)


def q_at(ahead: QFunction, sigma: Floats) -> Floats:
    q = np.empty(len(ahead.forbids))
    _write_q(ahead, sigma, q)
    return q


@inner
def _mean_regret(ahead: QFunction, u: int) -> float:
    """Of the best vector after each output, from the arrivals' masses that `predict` left."""
    steps, weights, states, mean = ahead.steps, ahead.weights, ahead.states, 0.0
    for y in range(steps.emission.shape[1] - 1):
        live, best = 0, filled(math.inf, LANES)
        for a in range(steps.begin[u], steps.begin[u + 1]):
            weights[live], states[live] = ahead.tilt.mass[a] * steps.emission[a, y], steps.state[a]
            live += weights[live] > 0.0
        for k in range(0, ahead.regret.shape[1], LANES):
            scores = filled(0.0, LANES)
            for a in range(live):
                scores = scores + weights[a] * load(ahead.regret, (states[a], k), LANES)
            best = lesser(scores, best)
        mean += smallest(best)
    return mean
