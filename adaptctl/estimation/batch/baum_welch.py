"""EM from one start, accelerated by limited-memory BFGS.

The EM step, times the complete-data information, is the gradient to first order. So EM serves as
the quasi-Newton method's first guess at the inverse Hessian, and as the step to fall back on. Only
steps that raise the likelihood are taken.
"""

import math
from collections.abc import Callable
from copy import copy
from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import kernel, subroutine
from adaptctl._numba.simd import filled, load, total
from adaptctl.arrays import Floats
from adaptctl.estimation.batch.m_step import Point, Updates
from adaptctl.inference.smoothing import Expectation, Inference

MEMORY = 12
MOST_STRETCH = 4.0
PLAIN_STEPS = 2  # EM alone finds the basin
PUSH = 0.01  # the square root of a probability that is released from the boundary
LONGEST_STRIDE = 4.0  # times the last step or the EM step, whichever is longer


class _Visit(NamedTuple):
    point: Point
    expected: Expectation
    coordinates: Floats
    step: Floats  # of EM
    information: Floats


@subroutine
def _inner_product(information: Floats, a: Floats, b: Floats) -> float:
    sums, whole = filled(0.0, 8), a.size & -8
    for i in range(0, whole, 8):
        sums += load(information, (i,), 8) * load(a, (i,), 8) * load(b, (i,), 8)
    product = total(sums)
    for i in range(whole, a.size):
        product += information[i] * a[i] * b[i]
    return product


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


class Ascent:
    """From one start. It can pause between any two steps, and go on as if it had not."""

    def __init__(self, updates: Updates, start: Point) -> None:
        self.updates = copy(updates)  # tied ones remember the last point
        self._start = start
        self.history: list[float] = []  # the best log-likelihood after each sweep of the log
        self._moves, self._changes = np.empty((2, MEMORY, updates.entries.size))
        self._work = np.empty((2, MEMORY))

    def _begin(self) -> None:
        """Afresh, from the point last reached."""
        self._pairs, self._reach, self._gain = 0, 0.0, math.inf
        self._plain_until = len(self.history) + PLAIN_STEPS
        self._met = math.inf  # the tolerance to which it has converged

    @property
    def point(self) -> Point:
        return self._here.point

    @property
    def expected(self) -> Expectation:
        return self._here.expected

    @property
    def log_likelihood(self) -> float:
        return self._here.expected.log_likelihood

    def climb(
        self, inference: Inference, tolerance: float, pause: float, swept: Callable[[], None]
    ) -> None:
        """Until it converges, or has made `pause` sweeps in all, or all that it may."""
        updates, history = self.updates, self.history

        def visit(coordinates: Floats) -> _Visit:
            point = updates.point_at(coordinates)
            expected = inference.expect(*point)
            settled, target, information = updates.step(point, expected)
            history.append(max([expected.log_likelihood, *history[-1:]]))
            swept()
            # Signs are kept, so that a path through a boundary stays smooth.
            signs = np.where(updates.signed & (coordinates < 0), -1.0, 1.0)
            return _Visit(point, expected, signs * settled, signs * (target - settled), information)

        if not history:
            self._here = visit(updates.coordinates(self._start))
            self._begin()
        elif tolerance < self._met < math.inf:  # the memory is of a coarser scale
            self._begin()
        while not self.converged and len(history) < pause and self.sweeps_left:
            if self._step(visit, tolerance):
                self._met = tolerance

    @property
    def converged(self) -> bool:
        return self._met < math.inf

    @property
    def sweeps_left(self) -> int:
        return self.updates.settings.max_iterations - len(self.history)

    def _released(self, visit: Callable[[Floats], _Visit], tolerance: float) -> bool:
        """A probability near 0 that EM wants larger grows too slowly to show: give it a push."""
        here = there = self._here
        size, growth = np.abs(here.coordinates), here.step * np.sign(here.coordinates)
        stuck = (size < PUSH / 2) & (growth > 1e-3 * size) & (here.information > 0)
        stuck &= self.updates.bounded
        if stuck.any() and self.sweeps_left > 1:
            there = visit(np.where(stuck, PUSH, here.coordinates))
        if gains := there.expected.log_likelihood > self.log_likelihood + tolerance:
            self._here, self._gain, self._pairs = there, math.inf, 0
        return gains

    def _step(self, visit: Callable[[Floats], _Visit], tolerance: float) -> bool:
        """Whether it has converged."""
        here, moves, changes, pairs = self._here, self._moves, self._changes, self._pairs
        gradient, direction = here.information * here.step, here.step.copy()
        if len(self.history) >= self._plain_until:
            _two_loops(here.information, moves, changes, pairs, self._work, direction)
        promise, value = float(gradient.dot(direction)), self.log_likelihood
        if promise < tolerance and self._gain < 10 * tolerance:
            return not self._released(visit, tolerance)
        length = math.sqrt(here.information.dot(direction**2))
        longest = LONGEST_STRIDE * max(self._reach, math.sqrt(gradient.dot(here.step)))
        stride, noise = min(1.0, longest / length) if length > 0 else 1.0, 1e-14 * abs(value)
        there = visit(here.coordinates + stride * direction)
        while (
            not (gain := there.expected.log_likelihood - value) >= -noise
            and stride * promise > tolerance
            and self.sweeps_left
        ):
            stride *= max(0.1, 0.5 * stride * promise / (stride * promise - gain))
            there = visit(here.coordinates + stride * direction)
        self._gain = gain
        if not gain >= -noise:
            self._pairs = 0
            return not pairs and self.sweeps_left > 0
        move = np.subtract(there.coordinates, here.coordinates, out=moves[pairs % MEMORY])
        change = np.subtract(here.step, there.step, out=changes[pairs % MEMORY])
        weighted = there.information * move
        if not weighted.dot(change) > 1e-8 * weighted.dot(move):
            change[:] = move / LONGEST_STRIDE  # it is not concave: go on the same way, and further
        self._here, self._reach, self._pairs = there, stride * length, pairs + 1
        return False
