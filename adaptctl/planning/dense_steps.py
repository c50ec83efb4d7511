"""G[u, y][i, j] = moves[u, i, j] * B[u][j, y], for a model with many states and few zeros.

One product with `moves` serves every output, and runs along rows of memory. Kernels hold this code
only where they are given a DenseSteps in place of an empty tuple.
"""

import math
from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import inner
from adaptctl.arrays import Floats
from adaptctl.planning.problem import Problem, move_cells

FEWEST_STATES = 16
SPEEDUP = 4  # of a product along a row, over one through the entries' indices


class DenseSteps(NamedTuple):
    growth: Floats  # (P, N, N) exp(cost / gamma) at stage 0
    moves: Floats  # (P, N, N) A times the growth
    least: Floats  # (P,) the least positive entry of `moves`
    predicted: Floats  # (N,) scratch


def dense_steps(problem: Problem) -> DenseSteps | tuple[()]:
    """Empty where the entries are quicker, or where costs under risk depend on the output."""
    controls, states, _ = problem.emission.shape
    shape, entries = (controls, states, states), problem.source.size
    quicker = states >= FEWEST_STATES and math.prod(shape) < SPEEDUP * entries
    if not quicker or problem.transition.shape != shape:
        return ()
    cells, growth = move_cells(problem, np.arange(entries)), np.zeros(shape)
    growth[cells] = by_entry = problem.growth[0, problem.level]
    if not np.array_equal(growth[cells], by_entry):
        return ()
    steps = DenseSteps(growth, np.zeros(shape), np.zeros(controls), np.zeros(states))
    refresh(steps, problem)
    return steps


def refresh(steps: DenseSteps | tuple[()], problem: Problem) -> None:
    """Take up the model that is now in the problem."""
    if steps:
        moves = np.multiply(problem.transition, steps.growth, out=steps.moves)
        steps.least[:] = moves.min(axis=(1, 2), where=problem.transition > 0, initial=math.inf)


@inner
def predict(steps: DenseSteps, control: int, sigma: Floats) -> None:
    """predicted = sigma @ moves[control], four rows at a time since stores set the pace."""
    moves, predicted, whole = steps.moves[control], steps.predicted, sigma.size & -4
    for j in range(sigma.size):
        predicted[j] = 0.0
    for i in range(0, whole, 4):
        a, b, c, d = sigma[i], sigma[i + 1], sigma[i + 2], sigma[i + 3]
        ra, rb, rc, rd = moves[i], moves[i + 1], moves[i + 2], moves[i + 3]
        for j in range(sigma.size):
            predicted[j] += (a * ra[j] + b * rb[j]) + (c * rc[j] + d * rd[j])
    for i in range(whole, sigma.size):
        for j in range(sigma.size):
            predicted[j] += sigma[i] * moves[i, j]
