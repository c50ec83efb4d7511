"""Convex interpolation: each image sigma @ G[u, y] as a positive sum of points and corners.

    maximise  sum_k lam[k] * profit[k]   subject to   sum_k lam[k] * point[k] <= image,  lam >= 0

The corners take the rest, and a point's profit is what its value exceeds theirs by. The simplex
method's first pivot gives the sawtooth bound. Any feasible lam is valid, so it may stop early,
and feasibility is checked afterwards in every coordinate, however small. A pivot changes the
tableau by an outer product. Only those are kept, and only the pivot's row and column are formed.
"""

import math
from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import inner, kernel
from adaptctl._numba.simd import (
    aligned_zeros,
    filled,
    greater,
    lesser,
    load,
    smallest,
    store,
    where_above,
)
from adaptctl.arrays import Floats, Ints
from adaptctl.planning.long_run.point_based import FLOOR, Tilt, new_tilt, predict, tilt_moves
from adaptctl.planning.long_run.problem import StepTables
from adaptctl.planning.long_run.sweeps import LANES, first_up_to, padded
from adaptctl.planning.long_run.work import WorkCounter

GRAIN = 1e-12  # a rest below this share of its coordinate is round-off
MAX_PIVOTS = 16
LEAST_PIVOT = 1e-9


class SplitRows(NamedTuple):
    """Of a process on the N corners and then the points."""

    first: Ints
    target: Ints
    law: Floats
    cost: Floats  # by row
    told: Floats  # (rows, M): the sum of `worth` over what each output's image is split into
    main: Ints  # (rows, M): the largest part of each image, or -1


class Simplex(NamedTuple):
    image: Floats  # (N,)
    held: Ints  # the states in the image
    inverse: Floats  # by row: of the image
    scale: Floats  # by point: what brings its column's entries into [0, 1]
    prices: Floats  # by place in the tableau: the reduced profit, negated
    limits: Floats  # by row
    down: Floats  # (pivots, N): each pivot takes outer(down, across) from the tableau
    across: Floats  # (pivots, points)
    basic: Ints  # by row: its point, or -1 for a slack
    free: Ints  # by place in the tableau: likewise
    used: Floats  # (N,)
    shares: Floats  # by corner and point, summed over the outputs
    corner: Floats  # (N,)
    size: Floats  # by point: the number of its states


def interpolate(
    steps: StepTables, points: Floats, profit: Floats, worth: Floats, work: WorkCounter
) -> SplitRows:
    """`worth` has a number for each corner and point, and `profit` one for each point."""
    (count, states), (controls, outputs) = points.shape, _shape(steps)
    size = states + count
    rows = controls * size
    # An image has no more parts than states. Untouched pages of these arrays take no memory.
    room = size * int(np.minimum(size, _shown(steps)).sum())
    found = SplitRows(
        np.zeros(rows + 1, np.int64),
        np.empty(room, np.int64),
        np.empty(room),
        np.empty(rows),
        np.zeros((rows, outputs)),
        np.full((rows, outputs), -1),
    )
    width = padded(count, LANES)
    by_state, profits = aligned_zeros(states, width), np.zeros(width)
    by_state[:, :count], profits[:count] = points.T, profit
    simplex = Simplex(
        image=np.zeros(states),
        held=np.empty(states, np.int64),
        inverse=np.empty(states),
        scale=aligned_zeros(width),
        prices=aligned_zeros(width),
        limits=np.empty(states),
        down=np.empty((MAX_PIVOTS, states)),
        across=aligned_zeros(MAX_PIVOTS, width),
        basic=np.empty(states, np.int64),
        free=np.empty(count, np.int64),
        used=np.empty(states),
        shares=np.zeros(size),
        corner=np.zeros(states),
        size=np.count_nonzero(by_state, axis=0).astype(float),
    )
    # Rounding a weight down is safe for the risk-averse, and rounding it up for the others.
    floor = 0.0 if 0 < steps.gamma < math.inf else FLOOR
    tilt = new_tilt(steps, states)
    work.add(_split(steps, tilt, simplex, points, by_state, profits, worth, floor, found))
    end = found.first[-1]
    return found._replace(target=found.target[:end], law=found.law[:end])


def _shape(steps: StepTables) -> tuple[int, int]:
    return len(steps.begin) - 1, steps.emission.shape[1] - 1


def _shown(steps: StepTables) -> Ints:
    """By control: twice its pairs of an arrival and an output, for the points and the corners."""
    return 2 * np.add.reduceat(np.count_nonzero(steps.emission[:, :-1], axis=1), steps.begin[:-1])


@inner
def _set_up(s: Simplex, by_state: Floats, profit: Floats, rows: int) -> None:
    """Points that do not fit in the image get an empty column."""
    for r in range(rows):
        s.inverse[r], s.limits[r], s.basic[r] = 1.0 / max(s.image[s.held[r]], 1e-300), 1.0, -1
    for k in range(s.free.size):
        s.free[k] = k
    for first in range(0, s.free.size, LANES):
        most, lacking = filled(0.0, LANES), load(s.size, (first,), LANES)
        for r in range(rows):
            shares = load(by_state, (s.held[r], first), LANES)
            most = greater(shares * s.inverse[r], most)
            lacking = lacking - where_above(shares, 0.0, 1.0, 0.0)
        profits = load(profit, (first,), LANES)
        scale = where_above(profits, 0.0, where_above(lacking, 0.0, 0.0, 1.0 / most), 0.0)
        store(s.scale, (first,), scale)
        store(s.prices, (first,), 0.0 - scale * profits)


@inner
def _maximise(s: Simplex, by_state: Floats, rows: int) -> int:
    """Dantzig's rule on the condensed tableau. Returns the number of pivots."""
    gained = 0.0
    for pivots in range(MAX_PIVOTS):
        lows = filled(0.0, LANES)
        for first in range(0, s.free.size, LANES):
            lows = lesser(load(s.prices, (first,), LANES), lows)
        price = smallest(lows)
        if not price < -1e-11 * gained:
            return pivots
        enters, down = first_up_to(s.prices, price), s.down[pivots]
        for r in range(rows):
            down[r] = by_state[s.held[r], enters] * s.inverse[r] * s.scale[enters]
        for k in range(pivots):
            earlier, share = s.down[k], s.across[k, enters]
            for r in range(rows):
                down[r] -= earlier[r] * share
        leaves, step = -1, math.inf
        for r in range(rows):
            if down[r] > LEAST_PIVOT and s.limits[r] < step * down[r]:
                leaves, step = r, s.limits[r] / down[r]
        if leaves < 0:
            return pivots
        inverse = 1.0 / down[leaves]
        for first in range(0, s.free.size, LANES):
            line = load(by_state, (s.held[leaves], first), LANES) * s.inverse[leaves]
            line = line * load(s.scale, (first,), LANES)
            for k in range(pivots):
                line = line - s.down[k, leaves] * load(s.across, (k, first), LANES)
            store(s.across, (pivots, first), line * inverse)
            store(s.prices, (first,), load(s.prices, (first,), LANES) - line * (price * inverse))
        for r in range(rows):
            s.limits[r] -= down[r] * step
        s.limits[leaves], s.prices[enters] = step, -price * inverse
        s.across[pivots, enters], down[leaves] = 1.0 + inverse, down[leaves] - 1.0
        s.basic[leaves], s.free[enters] = s.free[enters], s.basic[leaves]
        gained -= price * step
    return MAX_PIVOTS


@inner
def _share_out(s: Simplex, points: Floats, worth: Floats, rows: int) -> tuple[float, int]:
    """Add the solution to `shares`, shrunk until it fits, and empty the image."""
    states, shrink, told = s.image.size, 1.0, 0.0
    for r in range(rows):
        s.used[r] = 0.0
    for b in range(rows):
        k, amount = s.basic[b], s.limits[b]
        s.limits[b] = amount = amount * s.scale[k] if k >= 0 and amount > GRAIN / 16 else 0.0
        for r in range(rows if amount > 0.0 else 0):
            s.used[r] += amount * points[k, s.held[r]]
    for r in range(rows):
        if s.used[r] * shrink > s.image[s.held[r]]:
            shrink = s.image[s.held[r]] / s.used[r]
    main, largest = -1, 0.0
    for turn in range(2 * rows):
        r = turn // 2
        if turn % 2:
            part, amount = s.held[r], s.image[s.held[r]] - shrink * s.used[r]
            amount, s.image[part] = amount if amount > GRAIN * s.image[part] else 0.0, 0.0
        else:
            part, amount = states + s.basic[r], shrink * s.limits[r]
        if amount > 0.0:
            s.shares[part] += amount
            told += amount * worth[part]
            main, largest = (part, amount) if amount > largest else (main, largest)
    return told, main


@kernel
def _split(
    steps: StepTables,
    tilt: Tilt,
    s: Simplex,
    points: Floats,
    by_state: Floats,
    profit: Floats,
    worth: Floats,
    floor: float,
    found: SplitRows,
) -> int:
    states, size, end, operations = s.image.size, s.shares.size, 0, 0
    tilt_moves(steps, s.corner, floor, tilt)
    for row in range(found.cost.size):
        u, k = divmod(row, size)
        for j in range(states):
            s.corner[j] = j == k if k < states else points[k - states, j]
        found.cost[row] = predict(steps, tilt, s.corner, u, floor)
        for y in range(found.told.shape[1]):
            rows = 0
            for a in range(steps.begin[u], steps.begin[u + 1]):
                if tilt.mass[a] > 0.0 and steps.emission[a, y] > 0.0:
                    j, mass = steps.state[a], max(tilt.mass[a] * steps.emission[a, y], floor**3)
                    if s.image[j] == 0.0 and mass > 0.0:
                        s.held[rows] = j
                        rows += 1
                    s.image[j] += mass
            operations += steps.begin[u + 1] - steps.begin[u]
            if rows:
                _set_up(s, by_state, profit, rows)
                pivots = _maximise(s, by_state, rows)
                found.told[row, y], found.main[row, y] = _share_out(s, points, worth, rows)
                operations += (rows + (pivots + 4) ** 2 // 4) * profit.size // 3
                operations += (pivots + 2) * (8 * rows + 100)
        total = 0.0
        for k in range(size):
            total += s.shares[k]
        for k in range(size):
            if s.shares[k] > 0.0:
                found.target[end], found.law[end], s.shares[k] = k, s.shares[k] / total, 0.0
                end += 1
        found.first[row + 1] = end
        operations += 2 * size + 6 * states
    return operations
