"""EM from one start, accelerated by limited-memory BFGS.

The EM step, times the complete-data information, is the gradient to first order. So EM serves as
the quasi-Newton method's first guess at the inverse Hessian, and as the step to fall back on. Only
steps that raise the likelihood are taken.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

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


def _direction(here: _Visit, pairs: deque[tuple[Floats, Floats]]) -> Floats:
    """The two-loop recursion, in the inner product of the information."""
    direction, used = here.step.copy(), []
    for move, change in reversed(pairs):
        weighted = here.information * move
        if (curvature := weighted.dot(change)) > 0:
            share = weighted.dot(direction) / curvature
            direction -= share * change
            used.append((move, change, share, curvature))
    if used:  # EM's step is too short by about the factor that the last step showed
        _, change, _, curvature = used[0]
        direction *= min(max(float(curvature / (here.information @ change**2)), 1.0), MOST_STRETCH)
    for move, change, share, curvature in reversed(used):
        direction += (share - (here.information * change).dot(direction) / curvature) * move
    return direction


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
    pairs: deque[tuple[Floats, Floats]] = deque(maxlen=MEMORY)
    reach, gain, converged = 0.0, np.inf, False
    while len(history) < max_sweeps:
        gradient = here.information * here.step
        direction = _direction(here, pairs) if len(history) > PLAIN_STEPS else here.step
        promise = float(gradient @ direction)
        if promise < tolerance and gain < 10 * tolerance:
            there = released(here) if len(history) + 1 < max_sweeps else here
            if there.expected.log_likelihood <= here.expected.log_likelihood + tolerance:
                converged = True
                break
            here, gain = there, np.inf
            pairs.clear()
            continue
        length = math.sqrt(here.information @ direction**2)
        longest = LONGEST_STRIDE * max(reach, math.sqrt(gradient @ here.step))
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
            pairs.clear()
            continue
        move, change = there.coordinates - here.coordinates, here.step - there.step
        if (there.information * move) @ change > 1e-8 * (there.information @ move**2):
            pairs.append((move, change))
        else:  # not concave here: go on in the same direction, and further
            pairs.append((move, move / LONGEST_STRIDE))
        here, reach = there, stride * length
    return Ascent(here.point, here.expected, converged, history)
