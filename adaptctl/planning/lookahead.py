"""Q(sigma, u): one step of the DP from an information state, over the alpha vectors of W_{K-1}."""

import math
from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.jit import inner, kernel
from adaptctl._numba.simd import filled, lesser, load, store
from adaptctl._numba.variants import unless_given
from adaptctl.arrays import Floats, Ints
from adaptctl.planning.dense_steps import DenseSteps, dense_steps, predict
from adaptctl.planning.problem import Problem, move_probabilities, stage_weights
from adaptctl.planning.scale import FORBIDDEN, OUT_OF_RANGE, ROUNDING, certainty_equivalent
from adaptctl.planning.tables import WIDTH, new_table

_ONE = np.uint64(1)  # indexing with an unsigned number needs no test of its sign


class Lookahead(NamedTuple):
    """All that Q needs besides the problem."""

    weight: Floats  # (entries,) G at stage 0
    offset: Floats  # (P, N)
    vectors: Floats  # (capacity, N); the first `size[0]` rows are W_{K-1}, as disutilities
    size: Ints  # (1,)
    image: Floats  # (N + 1, 8) scratch: sigma @ G[u, y] for eight pairs (u, y), then their values
    dense: DenseSteps | tuple[()] = ()


def new_image(states: int) -> Floats:
    return new_table(states + 1, WIDTH)


def new_lookahead(problem: Problem, vectors: Floats) -> Lookahead:
    weight, offset = stage_weights(problem, 0)
    size, image = np.array([len(vectors)]), new_image(offset.shape[1])
    return Lookahead(weight, offset, vectors, size, image, dense_steps(problem))


@inner
def _value_images(ahead: Lookahead) -> None:
    """Write W_{K-1} at each of the eight images below them."""
    image, vectors, last = ahead.image, ahead.vectors, np.uint64(ahead.size[0] - 1)
    best, states = filled(math.inf, WIDTH), vectors.shape[1]
    for first in range(0, ahead.size[0], 4):
        k = np.uint64(first)
        k1 = min(k + _ONE, last)
        k2 = min(k1 + _ONE, last)
        k3 = min(k2 + _ONE, last)
        a = b = c = d = filled(0.0, WIDTH)
        for j in range(states):
            mass = load(image, (j, 0), WIDTH)
            a, b = a + mass * vectors[k, j], b + mass * vectors[k1, j]
            c, d = c + mass * vectors[k2, j], d + mass * vectors[k3, j]
        best = lesser(lesser(lesser(a, b), lesser(c, d)), best)
    store(image, (states, 0), best)


@inner
def _nothing_ahead(ahead: Lookahead) -> bool:
    """Whether W_{K-1} is 0, as it is at horizon 1 without a final cost."""
    if ahead.size[0] > 1:
        return False
    largest = 0.0
    for j in range(ahead.vectors.shape[1]):
        largest = max(largest, abs(ahead.vectors[0, j]))
    return largest == 0.0


def _add_dense_image(problem: Problem, ahead: Any, sigma: Floats, pair: int, lane: int) -> None:
    """Pairs come in order, so a control's first output predicts for all of them."""
    u, y = divmod(pair, problem.emission.shape[2])
    if y == 0:
        predict(ahead.dense, u, sigma)
    for j in range(sigma.size):
        ahead.image[j, lane] = ahead.dense.predicted[j] * problem.emission[u, j, y]


@unless_given(DenseSteps, _add_dense_image)
def _add_image(problem: Problem, ahead: Lookahead, sigma: Floats, pair: int, lane: int) -> None:
    for e in range(np.uint64(problem.start[pair]), np.uint64(problem.start[pair + 1])):
        source, target = np.uint32(problem.source[e]), np.uint32(problem.target[e])
        ahead.image[target, lane] += sigma[source] * ahead.weight[e]


@inner
def write_q(problem: Problem, ahead: Lookahead, sigma: Floats, q: Floats) -> None:
    """Fill `q` (P,) for a sigma that sums to 1, in centred cost units."""
    controls, states, outputs = problem.emission.shape
    image, pairs = ahead.image, controls * outputs
    for u in range(controls):
        total = 0.0
        for i in range(states):
            total += sigma[i] * ahead.offset[u, i]
        q[u] = total
    u = y = 0
    for first in range(0, 0 if _nothing_ahead(ahead) else pairs, WIDTH):
        lanes = min(WIDTH, pairs - first)
        for j in range(states):
            store(image, (j, 0), filled(0.0, WIDTH))
        for lane in range(lanes):
            _add_image(problem, ahead, sigma, first + lane, lane)
        _value_images(ahead)
        for lane in range(lanes):
            q[u] += image[states, lane] if q[u] <= OUT_OF_RANGE else 0.0
            u, y = (u + 1, 0) if y + 1 == outputs else (u, y + 1)
    for u in range(controls):
        q[u] = certainty_equivalent(problem.scale, q[u])


@inner
def greedy_control(q: Floats, resolution: float) -> int:
    """The first control whose Q is within `resolution`, and rounding, of the least."""
    least = math.inf
    for u in range(q.size):
        least = min(least, q[u])
    for u in range(q.size):
        if q[u] <= least + resolution + ROUNDING * abs(least):
            return u
    return 0


@kernel
def _write_q_rows(problem: Problem, ahead: Lookahead, beliefs: Floats, q: Floats) -> None:
    for b in range(beliefs.shape[0]):
        write_q(problem, ahead, beliefs[b], q[b])


def centred_q(problem: Problem, ahead: Lookahead, beliefs: Floats) -> Floats:
    """Q (beliefs, P) for rows that sum to 1, before the shift can round its differences."""
    q = np.empty((len(beliefs), len(problem.emission)))
    _write_q_rows(problem, ahead, np.array(beliefs, dtype=np.float64, order="C"), q)
    return q


def q_values(problem: Problem, ahead: Lookahead, beliefs: Floats) -> Floats:
    """Q in the user's cost units; inf where a later penalty takes it out of range."""
    q = centred_q(problem, ahead, beliefs)
    barred = (q > OUT_OF_RANGE * 1e-100) & (problem.scale.gamma < 0)  # only by a cost of inf
    doubtful, q[barred] = (q > problem.scale.trusted) & ~barred, math.inf
    for u in np.flatnonzero(doubtful.any(axis=0)).tolist():
        rows = doubtful[:, u]
        q[rows, u] = _penalised_q(problem, ahead, np.asarray(beliefs)[rows], u)
    return q + problem.scale.shift


def _penalised_q(problem: Problem, ahead: Lookahead, beliefs: Floats, u: int) -> Floats:
    """One control's centred Q, with the first step taken in logarithms."""
    scale, outputs, add = problem.scale, problem.emission.shape[2], np.logaddexp.reduce
    gamma, vectors = scale.gamma, ahead.vectors[: ahead.size[0]]
    factors = 1 + vectors / gamma if scale.additive else np.abs(vectors)
    lost = (vectors >= FORBIDDEN) | (factors < (1e-6 if scale.additive else 1 / FORBIDDEN))
    far, totals = 1e300, np.full(len(beliefs), -np.inf)
    with np.errstate(divide="ignore", invalid="ignore"):
        later = np.where(lost, math.copysign(far, gamma), np.log(factors))
        for y in range(outputs):
            e = slice(problem.start[u * outputs + y], problem.start[u * outputs + y + 1])
            i, j = problem.source[e], problem.target[e]
            now = np.log(
                move_probabilities(problem, np.arange(e.start, e.stop)) * problem.emission[u, j, y]
            )
            now += problem.cost[problem.level[e]] / gamma
            images = np.full(beliefs.shape, -np.inf)
            np.logaddexp.at(images.T, j, (np.log(beliefs[:, i]) + now).T)
            for row, image in enumerate(images):
                by_vector = add(image + later, axis=1)
                best = by_vector.min() if gamma > 0 else by_vector.max()
                totals[row] = np.logaddexp(totals[row], best)
    return gamma * np.where(np.abs(totals) < far / 2, totals, math.copysign(math.inf, gamma))
