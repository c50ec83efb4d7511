"""Q(sigma, u): one step of the DP from an information state, over the alpha vectors of W_{K-1}."""

import math
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.control.problem import Problem, certainty_equivalent, stage_weights
from adaptctl.jit import inner, kernel

TIE = 1e-10  # of the cost span: values of Q closer than this are a tie


class Lookahead(NamedTuple):
    """All that Q needs besides the problem."""

    weight: Floats  # (entries,) G at stage 0
    offset: Floats  # (P, N)
    vectors: Floats  # (capacity, N); the first `size[0]` rows are W_{K-1}, as disutilities
    size: Ints  # (1,)
    image: Floats  # (N,) scratch for sigma @ G[u, y]


def new_lookahead(problem: Problem, vectors: Floats) -> Lookahead:
    weight, offset = stage_weights(problem, 0)
    return Lookahead(weight, offset, vectors, np.array([len(vectors)]), np.empty(offset.shape[1]))


@inner
def write_q(problem: Problem, ahead: Lookahead, sigma: Floats, q: Floats) -> None:
    """Fill `q` (P,) for a sigma that sums to 1, in centred cost units."""
    controls, states, outputs = problem.emission.shape
    image, vectors = ahead.image, ahead.vectors
    for u in range(controls):
        total = 0.0
        for i in range(states):
            total += sigma[i] * ahead.offset[u, i]
        for pair in range(u * outputs, (u + 1) * outputs):
            for j in range(states):
                image[j] = 0.0
            for e in range(problem.start[pair], problem.start[pair + 1]):
                image[problem.target[e]] += sigma[problem.source[e]] * ahead.weight[e]
            best = math.inf
            for k in range(ahead.size[0]):
                value = 0.0
                for j in range(states):
                    value += image[j] * vectors[k, j]
                best = min(best, value)
            total += best
        q[u] = certainty_equivalent(problem.scale, total)


@inner
def greedy_control(q: Floats, span: float) -> int:
    """The first control whose Q ties with the least."""
    least = math.inf
    for u in range(q.size):
        least = min(least, q[u])
    for u in range(q.size):
        if q[u] <= least + TIE * span:
            return u
    return 0


@kernel
def _write_q_rows(problem: Problem, ahead: Lookahead, beliefs: Floats, q: Floats) -> None:
    for b in range(beliefs.shape[0]):
        write_q(problem, ahead, beliefs[b], q[b])


def q_values(problem: Problem, ahead: Lookahead, beliefs: Floats) -> Floats:
    """Q (beliefs, P) in the user's cost units, for rows that sum to 1."""
    q = np.empty((len(beliefs), len(problem.transition)))
    _write_q_rows(problem, ahead, np.array(beliefs, dtype=np.float64, order="C"), q)
    return q + problem.scale.shift
