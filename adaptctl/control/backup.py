"""One stage of the exact DP for any number of states, by incremental pruning.

For each control, W_{n-1} is projected through each G[u, y] and pruned, and the projections are
summed across, one output at a time. W_n is the pruned union of these sums.
"""

import math
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.control.lanes import (
    WIDTH,
    count_from,
    greater,
    if_less,
    least,
    lesser,
    load,
    new_table,
    spread,
    store,
)
from adaptctl.control.problem import Problem, pruning_tolerance
from adaptctl.control.sieve import ACTIVE, OWN, UNIT, Sieve, Task, irregular, new_sieve, sift
from adaptctl.jit import inner, kernel

NO_ROOM, OVER_BUDGET = -1, -2
# The sets of vectors. Set s + POINTS holds a belief for each vector of set s, where it is best.
VALUE, PROJECTION, TERM, SUMS, UNION, POINTS = 0, 1, 2, 3, 5, 6
# Rows of `Backup.by_state`. GAP + s is how far the vectors of set s differ.
FLOOR, BASE, UNITS, GAP = 0, 1, 2, 3


class Backup(NamedTuple):
    """Scratch space: nothing in it carries over between replans."""

    weight: Floats  # (entries,)
    offset: Floats  # (P, N)
    sets: Floats  # (12, N, capacity)
    by_state: Floats  # (9, N)
    control: Ints  # (capacity,) of each vector of the union
    sieve: Sieve


def new_backup(problem: Problem, capacity: int) -> Backup:
    controls, states, _ = problem.emission.shape
    return Backup(
        np.empty(problem.source.size),
        np.empty((controls, states)),
        new_table(2 * POINTS * states, capacity + WIDTH).reshape(2 * POINTS, states, -1),
        np.empty((GAP + POINTS, states)),
        np.empty(capacity, np.int64),
        new_sieve(states, capacity),
    )


@inner
def _survey(work: Backup, which: int, count: int) -> None:
    """Pad a set, and note its least value and its range in each state."""
    table = work.sets[which]
    for i in range(table.shape[0]):
        low, high = spread(math.inf), spread(-math.inf)
        for k in range(0, count, WIDTH):
            values = if_less(count_from(k), spread(count), load(table, i, k), spread(math.inf))
            store(table, i, k, values)
            low = lesser(values, low)
            high = greater(if_less(values, spread(math.inf), values, high), high)
        work.by_state[GAP + which, i] = -least(spread(0.0) - high) - least(low)
        if which == UNION:
            work.by_state[FLOOR, i] = least(low)


@kernel
def _cross(
    work: Backup,
    left: int,
    lefts: int,
    right: int,
    rights: int,
    result: int,
    tolerance: float,
    relative: float,
    budget: int,
) -> tuple[int, int]:
    """Write the pruned cross sum of two sets, or the pruned right set if `lefts` is 0.

    Gives the size of the result, or NO_ROOM, and the work done.
    """
    sieve, sets, by_state = work.sieve, work.sets, work.by_state
    states, capacity = sets.shape[1], work.control.size
    rivals, candidates, sums = sets[left], sets[right], sets[result]
    anchors, points, witnesses = sets[left + POINTS], sets[right + POINTS], sets[result + POINTS]
    _survey(work, right, rights)
    if lefts:
        _survey(work, left, lefts)
    spent = 100 + (lefts + rights + 100) * states // 4

    width, shared, hinge, reach = 0, 0, 0, 0.0
    for i in range(states):
        unit = by_state[UNITS, i]
        if right == UNION and relative >= 0:
            unit = by_state[UNITS, i] = abs(by_state[FLOOR, i])
        gap = by_state[GAP + right, i]
        in_right = gap > 0.1 * tolerance * unit
        in_left = lefts > 0 and by_state[GAP + left, i] > 0
        if not in_right:
            by_state[GAP + right, i] = 0.0
        if in_left and in_right:
            shared, hinge = shared + 1, i
        if in_left or in_right:
            sieve.states[ACTIVE, width] = i
            width += 1
            reach = max(reach, gap / unit, by_state[GAP + left, i] / unit if lefts else 0.0)
    if relative > 0:
        reach = min(reach, 1.0)
    task = Task(width, rights, lefts, tolerance, max(relative, 0.0), reach)

    count = 0
    for a in range(max(lefts, 1)):
        if count + rights > capacity:
            return NO_ROOM, spent
        if lefts and shared <= 1:
            # Regions are cones, so any two meet when they constrain at most one state in common.
            kept = rights
            for b in range(rights):
                sieve.chosen[b] = b
                ratio = anchors[hinge, a] / points[hinge, b] if shared else 1.0
                ratio = ratio if 0 < ratio < math.inf else 1.0
                for i in range(states):
                    mine = by_state[GAP + right, i] > 0
                    witnesses[i, count + b] = ratio * points[i, b] if mine else anchors[i, a]
        else:
            for c in range(width):
                i = sieve.states[ACTIVE, c]
                own = sieve.axes[OWN, c] = rivals[i, a] if lefts else 0.0
                sieve.axes[UNIT, c] = by_state[UNITS, i] + task.relative * own
                if lefts:
                    rivals[i, a] = math.inf
            hints, first, end = anchors, a, a + 1
            if not lefts:
                hints, first, end = points, 0, rights if right == UNION else 1
            before = sieve.stats[0], sieve.stats[1]
            kept, more = sift(
                sieve,
                task,
                candidates,
                points,
                rivals,
                hints,
                first,
                end,
                witnesses,
                count,
                budget - spent,
            )
            kind = 8 + 8 * (2 if right == UNION else 1 if lefts else 0)
            sieve.stats[kind] += rights
            sieve.stats[kind + 1] += kept
            sieve.stats[kind + 2] += sieve.stats[0] - before[0]
            sieve.stats[kind + 3] += sieve.stats[1] - before[1]
            sieve.stats[kind + 4] += more
            spent += more
            c = 0
            for i in range(states):
                if c < width and sieve.states[ACTIVE, c] == i:
                    if lefts:
                        rivals[i, a] = sieve.axes[OWN, c]
                    c += 1
                else:
                    for k in range(kept):
                        witnesses[i, count + k] = irregular(i) / (by_state[UNITS, i] * states)
        for i in range(states):
            own = rivals[i, a] if lefts else 0.0
            for k in range(kept):
                sums[i, count + k] = own + candidates[i, sieve.chosen[k]]
        count += kept
        spent += 4 * states * (kept + 2)
        if spent > budget:
            break
    return count, spent


@inner
def back_up(problem: Problem, work: Backup, size: int, budget: int) -> tuple[int, int]:
    """Replace the set VALUE by the next stage's, under `work.weight`.

    Gives its size, or NO_ROOM or OVER_BUDGET, and the work done. Vector k then starts with control
    `work.control[work.sieve.chosen[k]]`.
    """
    controls, states, outputs = problem.emission.shape
    sets, by_state, scale = work.sets, work.by_state, problem.scale
    value, projection, union = sets[VALUE], sets[PROJECTION], sets[UNION]
    tolerance = pruning_tolerance(scale)
    relative = -1.0 if scale.additive else 1.0 if scale.gamma > 0 else 0.0
    for j in range(states):
        low = math.inf
        for k in range(size):
            low = min(low, value[j, k])
        by_state[FLOOR, j] = low

    united = spent = 0
    for u in range(controls):
        for i in range(states):
            by_state[BASE, i] = work.offset[u, i]
            by_state[UNITS, i] = 1.0 if scale.additive else 0.0
        if not scale.additive:
            for e in range(problem.start[u * outputs], problem.start[(u + 1) * outputs]):
                floor = abs(by_state[FLOOR, problem.target[e]])
                by_state[UNITS, problem.source[e]] += work.weight[e] * floor
        total, summed = SUMS, 0
        for pair in range(u * outputs, (u + 1) * outputs):
            first, end = problem.start[pair], problem.start[pair + 1]
            if first == end:
                continue
            for i in range(states):
                point = spread(irregular(i) / (by_state[UNITS, i] * states))
                for k in range(0, size, WIDTH):
                    store(projection, i, k, spread(0.0))
                    store(sets[PROJECTION + POINTS], i, k, point)
            for e in range(first, end):
                i, j, weight = problem.source[e], problem.target[e], spread(work.weight[e])
                for k in range(0, size, WIDTH):
                    store(projection, i, k, load(projection, i, k) + weight * load(value, j, k))
            spent += (end - first + states) * (4 + size // WIDTH)

            term, terms = PROJECTION, size
            if size > 1:
                term = TERM if summed else total
                terms, more = _cross(
                    work, total, 0, PROJECTION, size, term, tolerance, relative, budget - spent
                )
                spent += more
            if terms == 1:
                for i in range(states):
                    by_state[BASE, i] += sets[term, i, 0]
            elif summed and spent <= budget:
                other = 2 * SUMS + 1 - total
                summed, more = _cross(
                    work, total, summed, TERM, terms, other, tolerance, relative, budget - spent
                )
                total, spent = other, spent + more
            else:
                summed = terms
            if spent > budget:
                return OVER_BUDGET, spent
            if summed < 0:
                return NO_ROOM, spent

        if united + max(summed, 1) > work.control.size:
            return NO_ROOM, spent
        for i in range(states):
            union[i, united] = by_state[BASE, i]
            sets[UNION + POINTS, i, united] = irregular(i) / (by_state[UNITS, i] * states)
            for k in range(summed):
                union[i, united + k] = by_state[BASE, i] + sets[total, i, k]
                sets[UNION + POINTS, i, united + k] = sets[total + POINTS, i, k]
        for k in range(max(summed, 1)):
            work.control[united + k] = u
        united += max(summed, 1)

    size, more = _cross(work, SUMS, 0, UNION, united, VALUE, tolerance, relative, budget - spent)
    return (OVER_BUDGET if spent + more > budget else size), spent + more
