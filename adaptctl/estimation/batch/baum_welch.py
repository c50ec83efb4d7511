"""EM from one start, accelerated by limited-memory BFGS.

The EM step, times the complete-data information, is the gradient to first order. So EM serves as
the quasi-Newton method's first guess at the inverse Hessian, and as the step to fall back on. Only
steps that raise the likelihood are taken.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import kernel, subroutine
from adaptctl.arrays import Floats
from adaptctl.estimation.batch.m_step import Point, Updates
from adaptctl.inference.smoothing import Expectation, Inference

MEMORY = 12
MOST_STRETCH = 4.0
PLAIN_STEPS = 2  # EM alone finds the basin
PUSH = 0.01  # the square root of a probability that is released from the boundary
LONGEST_STRIDE = 4.0  # times the last step or the EM step, whichever is longer


class Ascent(NamedTuple):
    point: Point
    expected: Expectation
    converged: bool
    history: list[float]  # the best log-likelihood after each sweep of the log

    @property
    def log_likelihood(self) -> float:
        return self.expected.log_likelihood


class _Visit(NamedTuple):
    point: Point
    expected: Expectation
    coordinates: Floats
    step: Floats  # of EM
    information: Floats


@subroutine
def _inner_product(information: Floats, a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(a.size):
        total += information[i] * a[i] * b[i]
    return total


@kernel
def _two_loops(
    information: Floats, moves: Floats, changes: Floats, count: int, work: Floats, direction: Floats
) -> None:
    """From EM's step to L-BFGS's, in place. Pair k of `count` is in row k % MEMORY."""
    stretch, oldest = 0.0, max(0, count - MEMORY)
    for k in range(count - 1, oldest - 1, -1):
        move, change = moves[k % MEMORY], changes[k % MEMORY]
        work[0, k - oldest] = curvature = _inner_product(information, move, change)
        if curvature > 0:
            work[1, k - oldest] = share = _inner_product(information, move, direction) / curvature
            for i in range(direction.size):
                direction[i] -= share * change[i]
            if stretch == 0:  # EM's step is too short by about the factor that the last step showed
                stretch = curvature / _inner_product(information, change, change)
    for i in range(direction.size):
        direction[i] *= min(max(stretch, 1.0), MOST_STRETCH)
    for k in range(oldest, count):
        move, change, curvature = moves[k % MEMORY], changes[k % MEMORY], work[0, k - oldest]
        if curvature > 0:
            share = work[1, k - oldest] - _inner_product(information, change, direction) / curvature
            for i in range(direction.size):
                direction[i] += share * move[i]


def ascend(
    inference: Inference,
    updates: Updates,
    start: Point,
    tolerance: float,
    max_sweeps: int,
    swept: Callable[[], None] = lambda: None,
) -> Ascent:
    history: list[float] = []

    def visit(coordinates: Floats) -> _Visit:
        point = updates.point_at(coordinates)
        expected = inference.expect(*point)
        target, information = updates.step(point, expected)
        history.append(max([expected.log_likelihood, *history[-1:]]))
        swept()
        # Signs are kept, so that a path through a boundary stays smooth.
        signs = np.where(updates.signed & (coordinates < 0), -1.0, 1.0)
        settled = updates.coordinates(point)
        return _Visit(point, expected, signs * settled, signs * (target - settled), information)

    def released(here: _Visit) -> _Visit:
        """A probability near 0 that EM wants larger grows too slowly to show: give it a push."""
        size, growth = np.abs(here.coordinates), here.step * np.sign(here.coordinates)
        stuck = (size < PUSH / 2) & (growth > 1e-3 * size) & (here.information > 0)
        stuck &= updates.bounded
        return visit(np.where(stuck, PUSH, here.coordinates)) if stuck.any() else here

    here = visit(updates.coordinates(start))
    (moves, changes), work = np.empty((2, MEMORY, here.step.size)), np.empty((2, MEMORY))
    pairs, reach, gain, converged = 0, 0.0, np.inf, False
    while len(history) < max_sweeps:
        gradient, direction = here.information * here.step, here.step.copy()
        if len(history) > PLAIN_STEPS:
            _two_loops(here.information, moves, changes, pairs, work, direction)
        promise = float(gradient.dot(direction))
        if promise < tolerance and gain < 10 * tolerance:
            there = released(here) if len(history) + 1 < max_sweeps else here
            if there.expected.log_likelihood <= here.expected.log_likelihood + tolerance:
                converged = True
                break
            here, gain, pairs = there, np.inf, 0
            continue
        length = math.sqrt(here.information.dot(direction**2))
        longest = LONGEST_STRIDE * max(reach, math.sqrt(gradient.dot(here.step)))
        stride = min(1.0, longest / length) if length > 0 else 1.0
        there = visit(here.coordinates + stride * direction)
        noise = 1e-14 * abs(here.expected.log_likelihood)
        while (
            not (gain := there.expected.log_likelihood - here.expected.log_likelihood) >= -noise
            and stride * promise > tolerance
            and len(history) < max_sweeps
        ):
            stride *= max(0.1, 0.5 * stride * promise / (stride * promise - gain))
            there = visit(here.coordinates + stride * direction)
        if not gain >= -noise:
            if not pairs:
                converged = len(history) < max_sweeps
                break
            pairs = 0
            continue
        move, change = there.coordinates - here.coordinates, here.step - there.step
        weighted = there.information * move
        # Where it is not concave, go on in the same direction, and further.
        concave = weighted.dot(change) > 1e-8 * weighted.dot(move)
        moves[pairs % MEMORY] = move
        changes[pairs % MEMORY] = change if concave else move / LONGEST_STRIDE
        here, reach, pairs = there, stride * length, pairs + 1
    return Ascent(here.point, here.expected, converged, history)
