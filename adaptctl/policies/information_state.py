"""The information state sigma' = sigma @ G[u, y], kept summing to 1.

A missing output is cell M, and its G is the sum over all outputs.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.jit import inner
from adaptctl._numba.variants import unless_given
from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.model.logarithms import log_add
from adaptctl.planning.dense_steps import DenseSteps, predict
from adaptctl.planning.problem import Problem
from adaptctl.planning.scale import OUT_OF_RANGE

FULL = 0  # the window of a running sigma
SAFE = 1e-280  # products above this have not underflowed
REMOTE = 1e4  # a penalty moves a log weight no further, so that it keeps its other digits


class Information(NamedTuple):
    sigma: Floats  # (N,)
    log_sigma: Floats  # (N,) kept only while `in_logs`, when some entry of sigma may underflow
    in_logs: Bools  # (1,)
    log_mass: Floats  # (1,) log of the paper's unnormalised sum; kept only if `keeps_mass`
    image: Floats  # (N,) scratch
    initial: Floats  # (N,)
    pairs: Ints  # (window, 2) control and cell, oldest first; the last rows are the ones held
    keeps_mass: bool
    dense: DenseSteps | tuple[()] = ()


def new_information(initial: Floats, window: int, keeps_mass: bool) -> Information:
    sigma, log_sigma, image, start = (initial.copy() for _ in range(4))
    pairs = np.zeros((max(window, 1), 2), np.int64)
    return Information(
        sigma, log_sigma, np.zeros(1, bool), np.zeros(1), image, start, pairs, keeps_mass
    )


@inner
def remember(information: Information, control: int, cell: int) -> None:
    pairs = information.pairs
    for t in range(pairs.shape[0] - 1):
        pairs[t, 0], pairs[t, 1] = pairs[t + 1, 0], pairs[t + 1, 1]
    pairs[-1, 0], pairs[-1, 1] = control, cell


@inner
def absorb(
    problem: Problem, weight: Floats, information: Information, count: int, running: bool
) -> None:
    """Apply the newest `count` pairs: to sigma as it is if `running`, or else to a fresh start.

    Where the pairs are impossible, start from uniform and drop the oldest until they are possible.
    """
    sigma, pairs = information.sigma, information.pairs
    window = pairs.shape[0]
    first = window - count
    uniform = count == window and not running
    while True:
        if not running:
            for i in range(sigma.size):
                sigma[i] = 1.0 / sigma.size if uniform else information.initial[i]
            information.in_logs[0], information.log_mass[0] = False, 0.0
        t = first
        while t < window and _advance(problem, weight, information, pairs[t, 0], pairs[t, 1]):
            t += 1
        if t == window:
            return
        first += uniform
        uniform, running = True, False


@inner
def condition(information: Information, log_likelihoods: Floats) -> None:
    """Weigh sigma by a reading, unless that is impossible in every state that sigma allows."""
    sigma, image, top = information.sigma, information.image, -math.inf
    for j in range(sigma.size):
        log_prior = information.log_sigma[j] if information.in_logs[0] else math.log(sigma[j])
        image[j] = log_prior + log_likelihoods[j]
        top = max(top, image[j])
    if top > -math.inf:
        _normalise_image(information)


def _write_dense_image(
    problem: Problem, weight: Floats, information: Any, pair: tuple[int, int], low: int, high: int
) -> tuple[float, float]:
    sigma, dense, (control, cell) = information.sigma, information.dense, pair
    predict(dense, control, sigma)
    total, least_mass, least_shown = 0.0, 1.0, 1.0
    for j in range(sigma.size):
        shown = problem.emission[control, j, cell] if cell < problem.emission.shape[2] else 1.0
        information.image[j] = dense.predicted[j] * shown
        total += information.image[j]
        least_mass = min(least_mass, sigma[j] if sigma[j] > 0.0 else 1.0)
        least_shown = min(least_shown, shown if shown > 0.0 else 1.0)
    return total, least_mass * dense.least[control] * least_shown


@unless_given(DenseSteps, _write_dense_image)
def _write_image(
    problem: Problem, weight: Floats, information: Any, pair: tuple[int, int], low: int, high: int
) -> tuple[float, float]:
    """Gives the image's sum, and at most the smallest of the positive terms in it."""
    sigma, image = information.sigma, information.image
    for j in range(sigma.size):
        image[j] = 0.0
    total, smallest = 0.0, math.inf
    for e in range(low, high):
        mass = sigma[problem.source[e]]
        product = mass * weight[e]
        image[problem.target[e]] += product
        total += product
        if product < smallest and mass > 0.0 and weight[e] > 0.0:
            smallest = product
    return total, smallest


@inner
def _advance(
    problem: Problem, weight: Floats, information: Information, control: int, cell: int
) -> bool:
    sigma, image, cells = information.sigma, information.image, problem.emission.shape[2]
    low = problem.start[control * cells + (0 if cell == cells else cell)]
    high = problem.start[control * cells + min(cell + 1, cells)]
    total, smallest = _write_image(problem, weight, information, (control, cell), low, high)
    if information.in_logs[0] or smallest < SAFE * max(total, 1.0) or total > OUT_OF_RANGE:
        log_total = _advance_in_logs(problem, weight, information, low, high)
        if log_total == -math.inf:
            return False
    elif total == 0.0:
        return False
    else:
        scale = 1.0 / total
        for j in range(sigma.size):
            sigma[j] = image[j] * scale
        log_total = math.log(total) if information.keeps_mass else 0.0
    if information.keeps_mass:  # the paper's sigma has uncentred costs, and a factor M a step
        centre = problem.scale.centre / problem.scale.gamma
        information.log_mass[0] += log_total + centre + math.log(cells)
    return True


@inner
def _advance_in_logs(
    problem: Problem, weight: Floats, information: Information, low: int, high: int
) -> float:
    sigma, log_sigma, image = information.sigma, information.log_sigma, information.image
    for j in range(sigma.size):
        image[j] = -math.inf
        if not information.in_logs[0]:
            log_sigma[j] = math.log(sigma[j])
    top = -math.inf  # the weights cap penalties, so take those from the costs
    for e in range(low, high):
        if weight[e] > 0.0 and log_sigma[problem.source[e]] > -math.inf:
            top = max(top, problem.cost[problem.level[e]] / problem.scale.gamma)
    for e in range(low, high if top > -math.inf else low):
        level = problem.level[e]
        term = log_sigma[problem.source[e]] + math.log(weight[e] / problem.growth[0, level])
        term += max(problem.cost[level] / problem.scale.gamma - top, -REMOTE)
        image[problem.target[e]] = log_add(image[problem.target[e]], term)
    return _normalise_image(information) + top


@inner
def _normalise_image(information: Information) -> float:
    """Make sigma of the logarithms in `image`, and return that of their sum."""
    sigma, log_sigma, image = information.sigma, information.log_sigma, information.image
    log_total = -math.inf
    for j in range(sigma.size):
        log_total = log_add(log_total, image[j])
    information.in_logs[0] = False
    for j in range(sigma.size):
        log_sigma[j] = image[j] - log_total
        sigma[j] = math.exp(log_sigma[j])
        information.in_logs[0] |= sigma[j] < SAFE and image[j] > -math.inf
    return log_total
