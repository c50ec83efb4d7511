"""How soon a closed class forgets its start: its total-variation distance from stationarity."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.markov.closed_class import ClosedClass

MIXED = 0.25  # the distance that defines the mixing time
MAX_DENSE = 1000  # states
MAX_DOUBLINGS = 200
MAX_FOLLOWED = 2000  # steps


@dataclass(frozen=True, eq=False)
class Mixing:
    """`exact` is over every start. Otherwise a few extreme starts were followed, so the time is a
    `lower bound`; or they had not mixed when the work ran out, and the time is `extrapolated`.
    """

    steps: Floats
    distance: Floats
    time: float  # the first step with a distance of at most MIXED; inf for a periodic class
    kind: Literal["exact", "lower bound", "extrapolated"]


def mixing(closed: ClosedClass, second_eigenvalue: float) -> Mixing:
    if closed.period > 1:
        return Mixing(np.zeros(0), np.zeros(0), math.inf, "exact")
    if closed.chain.size <= MAX_DENSE:
        return _from_every_start(closed.chain.dense(), closed.law)
    values = closed.poisson_solution
    starts = {int(values.argmin()), int(values.argmax()), int(closed.law.argmin())}
    most = min(closed.steps / 8, MAX_FOLLOWED)
    if second_eigenvalue**most > MIXED:  # out of reach: follow only until the slow mode rules
        most = min(most, 60)
    curves = [_from_state(closed, start, most) for start in sorted(starts)]
    distance = np.array([max(at) for at in _padded(curves)])
    steps = np.arange(len(distance), dtype=float)
    if distance[-1] <= MIXED:
        return Mixing(steps, distance, float(np.argmax(distance <= MIXED)), "lower bound")
    more = math.nan
    if 0 < second_eigenvalue < 1:
        more = math.ceil(math.log(MIXED / distance[-1]) / math.log(second_eigenvalue))
    return Mixing(steps, distance, steps[-1] + more, "extrapolated")


def _padded(curves: list[list[float]]) -> Floats:
    longest = max(map(len, curves))
    return np.array([curve + [0.0] * (longest - len(curve)) for curve in curves]).T


def _from_state(closed: ClosedClass, start: int, most: float) -> list[float]:
    law, gap = np.zeros(closed.chain.size), np.empty(closed.chain.size)
    law[start] = 1.0
    curve = [1 - float(closed.law[start])]
    while curve[-1] > 1e-3 and len(curve) < most:
        np.subtract(closed.chain.forward(law), closed.law, out=gap)
        curve.append(float(np.abs(gap, out=gap).sum()) / 2)
    return curve


def _from_every_start(matrix: Floats, law: Floats) -> Mixing:
    """Step by step at first, then by squaring; the mixing time is found by bisection."""
    curve = {0.0: 1 - float(law.min())}

    def product(left: Floats, right: Floats) -> Floats:
        power = left @ right
        power[power < 1e-150] = 0.0  # products that underflow are very slow
        return power / power.sum(axis=1, keepdims=True)

    def distance(steps: int, power: Floats) -> float:
        curve[float(steps)] = float(np.abs(power - law).sum(axis=1).max()) / 2
        return curve[float(steps)]

    power = matrix
    for steps in range(1, 13):
        if distance(steps, power) < 1e-9:
            break
        power = product(power, matrix)
    squares, doublings = [matrix], 0  # T^(2^k), as far as the first that has mixed
    power = matrix
    while (last := distance(2**doublings, power)) > 1e-6 and doublings < MAX_DOUBLINGS:
        power, doublings = product(power, power), doublings + 1
        if last > MIXED:
            squares = [*squares[-24:], power]
            unmixed = doublings - 1
    if last <= MIXED < curve[1.0]:
        steps, power = 2**unmixed, squares[-2]
        for k, square in enumerate(reversed(squares[:-2]), 1):
            further = product(power, square)
            if distance(steps + 2 ** (unmixed - k), further) > MIXED:
                steps, power = steps + 2 ** (unmixed - k), further
    marks, distances = np.array(sorted(curve.items())).T
    if last > MIXED:
        return Mixing(marks, distances, float(marks[-1]), "lower bound")
    return Mixing(marks, distances, float(marks[np.argmax(distances <= MIXED)]), "exact")
