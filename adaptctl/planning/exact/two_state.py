"""The exact DP for two states, which needs no linear program.

Seen as points of the plane, the alpha vectors that matter form a convex chain: the first
coordinate rises and the second falls, ever less steeply. A projection maps a chain to a chain, a
cross sum merges the edges of two chains by steepness, and a union merges their points.
"""

import math
from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import inner
from adaptctl.arrays import Floats, Ints
from adaptctl.planning.problem import Problem, weigh
from adaptctl.planning.scale import FORBIDDEN, pruning_tolerance, weighted
from adaptctl.planning.tables import reserve

CAPACITY = 2048  # points of a chain, unless the caller asks for more
# A chain's row holds a point's two coordinates, and then:
STEEPNESS, CONTROL = 2, 3


class EnvelopeWork(NamedTuple):
    """Scratch space: nothing in it carries over between replans."""

    weight: Floats  # (entries,)
    offset: Floats  # (P, 2)
    value: Floats  # (capacity, 4), a chain
    projection: Floats
    sums: Floats  # (2, capacity, 4): a merge reads one of the two chains and writes the other
    unions: Floats


def new_envelope_work(problem: Problem, capacity: int = CAPACITY) -> EnvelopeWork:
    controls, states, outputs = problem.emission.shape
    most = 1  # a bound on the chains, which keeps a short horizon's snapshots small
    for _ in range(problem.horizon if states == 2 else 0):
        if (most := min(controls * (outputs * (most - 1) + 1), capacity)) == capacity:
            break
    weight, chains = np.zeros(problem.source.size if states == 2 else 1), reserve(6, most, 4)
    return EnvelopeWork(
        weight, np.zeros((controls, 2)), chains[0], chains[1], chains[2:4], chains[4:]
    )


@inner
def _extend(chain: Floats, size: int, first: float, second: float, control: float) -> int:
    """Add a point that lies to the right of the chain or dominates its end; gives the new size."""
    steepness = math.inf
    while size > 0:
        run, fall = first - chain[size - 1, 0], chain[size - 1, 1] - second
        if fall < 0 or (fall == 0 and run >= 0):
            return size
        if run > 0:
            steepness = math.sqrt(fall) / math.sqrt(run)  # fall / run could overflow
            if steepness < chain[size - 1, STEEPNESS]:
                break
        size -= 1
        steepness = math.inf
    chain[size, 0], chain[size, 1] = first, second
    chain[size, STEEPNESS], chain[size, CONTROL] = steepness, control
    return size + 1


@inner
def _project(problem: Problem, work: EnvelopeWork, pair: int, size: int) -> int:
    """G[u, y] times each vector of the value function."""
    value, projection = work.value, work.projection
    g00 = g01 = g10 = g11 = 0.0
    for e in range(problem.start[pair], problem.start[pair + 1]):
        cell, weight = 2 * problem.source[e] + problem.target[e], work.weight[e]
        g00 = weight if cell == 0 else g00
        g01 = weight if cell == 1 else g01
        g10 = weight if cell == 2 else g10
        g11 = weight if cell == 3 else g11
    reverses = g00 / (g00 + g01) * g11 < g01 / (g00 + g01) * g10  # a negative determinant
    count = 0
    for step in range(size):
        k = size - 1 - step if reverses else step
        first, second = value[k, 0], value[k, 1]
        left, right = g00 * first + g01 * second, g10 * first + g11 * second
        if problem.scale.saturates:
            left = min(weighted(g00, first) + weighted(g01, second), FORBIDDEN)
            right = min(weighted(g10, first) + weighted(g11, second), FORBIDDEN)
        count = _extend(projection, count, left, right, 0.0)
    return count


@inner
def _thin(chain: Floats, size: int, value: Floats, absolute: float, relative: float) -> int:
    """Copy the chain to `value`, without points that lie within the tolerance of what is left."""
    low, high = 0, size - 1
    limit = chain[low, 0] + absolute + relative * abs(chain[low, 0])
    while low < high and chain[low + 1, 0] <= limit:
        low += 1
    limit = chain[high, 1] + absolute + relative * abs(chain[high, 1])
    while low < high and chain[high - 1, 1] <= limit:
        high -= 1
    count, left = 0, low
    for k in range(low, high + 1):
        # Point k can go if the chord from the last point kept to k + 1 covers all between them.
        between = k
        while left < between < high:
            first = chain[between, 0] + absolute + relative * abs(chain[between, 0])
            second = chain[between, 1] + absolute + relative * abs(chain[between, 1])
            first, run = min(first, chain[k + 1, 0]), chain[k + 1, 0] - chain[left, 0]
            near, far = (chain[k + 1, 0] - first) / run, (first - chain[left, 0]) / run
            if near * chain[left, 1] + far * chain[k + 1, 1] > second:
                break
            between -= 1
        if k == low or between > left:
            value[count, 0], value[count, 1] = chain[k, 0], chain[k, 1]
            value[count, CONTROL] = chain[k, CONTROL]
            count, left = count + 1, k
    return count


@inner
def back_up_chain(
    problem: Problem, work: EnvelopeWork, n: int, size: int, budget: float
) -> tuple[int, int]:
    """Replace W_{n-1} by W_n. Gives its size, or -1 without room or budget, and the work done."""
    controls, _, outputs = problem.emission.shape
    value, projection, sums, unions = work.value, work.projection, work.sums, work.unions
    capacity, united = len(value), 0
    spent = 10 * controls * outputs * (outputs + 5) * size
    if spent > budget:
        return -1, 0
    if n == 1:
        value[0, 0], value[0, 1] = problem.final[0], problem.final[1]
    if n == 1 or problem.discount < 1:
        weigh(problem, problem.horizon - n, work.weight, work.offset)
    for u in range(controls):
        total, summed = sums[0], 1
        total[0, 0], total[0, 1] = work.offset[u, 0], work.offset[u, 1]
        for y in range(outputs):
            projected = _project(problem, work, u * outputs + y, size)
            if summed + projected - 1 > capacity:
                return -1, 0
            merged, count, a, b = sums[(y + 1) % 2], 0, 0, 0
            while a < summed and b < projected:
                first, second = total[a, 0] + projection[b, 0], total[a, 1] + projection[b, 1]
                count = _extend(merged, count, first, second, 0.0)
                if b + 1 == projected or (
                    a + 1 < summed and total[a + 1, STEEPNESS] > projection[b + 1, STEEPNESS]
                ):
                    a += 1
                else:
                    b += 1
            total, summed = merged, count

        if united + summed > capacity:
            return -1, 0
        union, merged = unions[u % 2], unions[(u + 1) % 2]
        count = a = b = 0
        while a < united or b < summed:
            if b == summed or (a < united and union[a, 0] <= total[b, 0]):
                first, second, control = union[a, 0], union[a, 1], union[a, CONTROL]
                a += 1
            else:
                first, second, control = total[b, 0], total[b, 1], float(u)
                b += 1
            count = _extend(merged, count, min(first, FORBIDDEN), min(second, FORBIDDEN), control)
        united = count

    absolute, relative = pruning_tolerance(problem.scale)
    return _thin(unions[controls % 2], united, value, absolute, relative), spent


@inner
def write_chain(work: EnvelopeWork, vectors: Floats, controls: Ints) -> None:
    value = work.value
    for k in range(controls.size):
        vectors[k, 0], vectors[k, 1], controls[k] = value[k, 0], value[k, 1], value[k, CONTROL]


@inner
def plan_two_states(problem: Problem, work: EnvelopeWork, vectors: Floats) -> int:
    """Write W_{K-1} into the first rows of `vectors`. Gives their number, or -1 without room."""
    if problem.final.size != 2:
        return -1
    value, size = work.value, 1
    value[0, 0], value[0, 1] = problem.final[0], problem.final[1]
    for n in range(1, problem.horizon):
        size = back_up_chain(problem, work, n, size, math.inf)[0]
        if size < 0:
            return -1
    if size > vectors.shape[0]:
        return -1
    for k in range(size):
        vectors[k, 0], vectors[k, 1] = value[k, 0], value[k, 1]
    return size
