"""Pruning: which candidate vectors are needed, at every belief or within one region of beliefs.

This is Lark's filter. A small game against the vectors kept so far gives each candidate either a
witness, a belief where it beats them, or a cover, a mixture of them that is nowhere worse. At a
witness the best of all candidates is kept. A cover is checked against all candidates, and only
that check ever drops one, so an error in the simplex method can cost time but not accuracy.

Vectors are the columns of tables with a row per state, padded with infinity to whole lanes.
"""

import math
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.control.lanes import (
    WIDTH,
    at_most,
    count_from,
    first_bit,
    greater,
    if_less,
    least,
    lesser,
    load,
    new_table,
    spread,
    store,
)
from adaptctl.control.simplex import (
    ENTERING,
    INVERSE,
    NOISE,
    ROW,
    SHRINK,
    SLACK,
    SOLUTION,
    Game,
    express_row,
    new_game,
    open_game,
    pivot,
)
from adaptctl.jit import inner

# Rows of `Sieve.axes`, which has a column for each active state.
UNIT, OWN, SCALE, RECIPROCAL, TARGET, COVER, TILT, MASS = range(8)
# Rows of `Sieve.states`.
ACTIVE, SUPPORT = 0, 1
HUGE = 1e300


class Sieve(NamedTuple):
    kept: Floats  # (N, capacity)
    axes: Floats  # (8, N)
    states: Ints  # (2, N) the states in which vectors differ; those where the belief has mass
    alive: Ints  # (capacity / 8,) a bit for each candidate that is neither kept nor dropped
    chosen: Ints  # (capacity,) the candidate that each kept vector is
    game: Game
    stats: Ints


class Task(NamedTuple):
    """One pruning. Vector w may be exceeded by tolerance * (UNIT + relative * w) in each state."""

    width: int  # of the active states
    candidates: int
    rivals: int  # the region is where OWN is below this many others; none for all beliefs
    tolerance: float
    relative: float  # 1 or 0
    reach: float  # no vector is further below another, in units of UNIT + relative * w


def new_sieve(states: int, capacity: int) -> Sieve:
    return Sieve(
        new_table(states, capacity),
        new_table(8, states),
        np.zeros((2, states), np.int64),
        np.empty(capacity // WIDTH + 1, np.int64),
        np.empty(capacity, np.int64),
        new_game(states),
        np.zeros(64, np.int64),
    )


@inner
def lowest(table: Floats, count: int, axes: Floats, states: Ints, terms: int) -> tuple[float, int]:
    """The least value of a column at the present belief, and the first column that has it."""
    values, where, k = spread(math.inf), spread(0.0), 0
    while k + 3 * WIDTH < count:
        a = b = c = d = spread(0.0)
        for t in range(terms):
            i, mass = states[SUPPORT, t], spread(axes[MASS, t])
            a = a + mass * load(table, i, k)
            b = b + mass * load(table, i, k + WIDTH)
            c = c + mass * load(table, i, k + 2 * WIDTH)
            d = d + mass * load(table, i, k + 3 * WIDTH)
        front = if_less(b, a, spread(WIDTH), spread(0.0))
        back = if_less(d, c, spread(3 * WIDTH), spread(2 * WIDTH))
        a, c = lesser(b, a), lesser(d, c)
        front, a = if_less(c, a, back, front), lesser(c, a)
        where, values = if_less(a, values, count_from(k) + front, where), lesser(a, values)
        k += 4 * WIDTH
    while k < count:
        a = spread(0.0)
        for t in range(terms):
            a = a + spread(axes[MASS, t]) * load(table, states[SUPPORT, t], k)
        where, values = if_less(a, values, count_from(k), where), lesser(a, values)
        k += WIDTH
    value = least(values)
    return value, int(least(if_less(spread(value), values, spread(math.inf), where)))


@inner
def _strike(sieve: Sieve, task: Task, candidates: Floats) -> int:
    """Drop each candidate that COVER + t * TILT covers for some t > 0. Gives the work done."""
    axes, work = sieve.axes, 0
    for c in range(task.width):
        slack = task.tolerance * axes[UNIT, c]
        axes[COVER, c] = (axes[COVER, c] - slack) / (1 + task.tolerance * task.relative)
        axes[TILT, c] = 1 / axes[TILT, c]
    for block in range((task.candidates + WIDTH - 1) // WIDTH):
        if sieve.alive[block]:
            low, high = spread(1 / HUGE), spread(HUGE)
            for c in range(task.width):
                values = load(candidates, sieve.states[ACTIVE, c], block * WIDTH)
                bound = (values - spread(axes[COVER, c])) * spread(axes[TILT, c])
                if axes[TILT, c] > 0:
                    high = lesser(bound, high)
                else:
                    low = greater(bound, low)
            sieve.alive[block] &= ~at_most(low, high)
            work += 2 * task.width
    return work


@inner
def _write_cover(sieve: Sieve, task: Task, rivals: Floats) -> None:
    """Mix the game's rows: kept vectors into COVER, and the region's walls into TILT."""
    axes, game, total = sieve.axes, sieve.game, 0.0
    for c in range(task.width):
        axes[COVER, c] = axes[TILT, c] = 0.0
    for position in range(task.width + 1):
        label, shrink = game.label[position], game.table[SHRINK, position]
        weight = game.table[SOLUTION, position] * shrink
        # A row that had to shrink this much helps by less than rounding error.
        if label == SLACK or not weight > 0 or shrink * task.reach < 1e-18:
            continue
        if label % 2:
            for c in range(task.width):
                wall = rivals[sieve.states[ACTIVE, c], label // 2] - axes[OWN, c]
                axes[TILT, c] += weight * wall
        else:
            total += weight
            for c in range(task.width):
                axes[COVER, c] += weight * sieve.kept[sieve.states[ACTIVE, c], label // 2]
    for c in range(task.width):
        first = sieve.kept[sieve.states[ACTIVE, c], 0]
        axes[COVER, c] = axes[COVER, c] / total if total > 0 else first


@inner
def _play(
    sieve: Sieve, task: Task, candidates: Floats, rivals: Floats, points: Floats, w: int, kept: int
) -> tuple[bool, int]:
    """Seek a witness for candidate w, and leave it in MASS. Gives success, and the work done.

    The game has a row for each kept vector (label 2k) and each wall of the region (label 2k + 1).
    Its value is positive exactly when there is a witness.
    """
    axes, states, game, width = sieve.axes, sieve.states, sieve.game, task.width
    table = game.table
    mine = own = 0.0
    for c in range(width):
        i = states[ACTIVE, c]
        scale = axes[UNIT, c] + task.relative * candidates[i, w]
        axes[RECIPROCAL, c] = 1 / scale
        axes[TARGET, c] = candidates[i, w] + 0.75 * task.tolerance * scale
        states[SUPPORT, c], axes[MASS, c] = i, points[i, w]
        mine += points[i, w] * axes[TARGET, c]
        own += points[i, w] * axes[OWN, c]
    terms, stored, work = width, 0, 100 + 8 * width
    for _ in range(50 + 20 * width):
        sieve.stats[1] += 1
        value, k = lowest(sieve.kept, kept, axes, states, terms)
        margin, label = value - mine, 2 * k
        if task.rivals:
            value, k = lowest(rivals, task.rivals, axes, states, terms)
            if value - own < margin:
                margin, label = value - own, 2 * k + 1
        work += 150 + (kept + task.rivals + 4 * width) * terms // WIDTH + 4 * width
        if stored and margin > 0:
            break

        largest, source, origin = 1 / HUGE, sieve.kept, TARGET
        if label % 2:
            source, origin = rivals, OWN
        for c in range(width):
            difference = source[states[ACTIVE, c], label // 2] - axes[origin, c]
            table[ROW, c] = entry = min(difference * axes[RECIPROCAL, c], HUGE)
            largest = max(largest, abs(entry))
        if stored:
            express_row(game, width, stored, 1 / largest)
        else:
            open_game(game, width, label, 1 / largest)

        # Pivot on the row, then on slacks until the opponent's mixture is a belief again.
        top, grown, improving = game.stored[0], max(stored, 1), stored > 0
        for _ in range(20 + 2 * width):
            if not improving:
                break
            stored, grown = grown, pivot(game, width, grown, label, 1 / largest)
            if grown < 0:
                break
            worst, excess = 0, 0.0
            for t in range(grown):
                if table[INVERSE + t, top] > excess:
                    worst, excess = t, table[INVERSE + t, top]
            improving = excess > 10 * NOISE and table[SOLUTION, top] > -NOISE
            if improving:
                label = SLACK
                for c in range(0, width + 1, WIDTH):
                    store(table, ENTERING, c, load(table, INVERSE + worst, c))
        if table[SOLUTION, top] <= (0.0 if grown < 0 else -NOISE):
            return False, work
        if grown < 0:
            margin = 0.0
            sieve.stats[2] += 1
            break

        stored, terms, mine, own = grown, 0, 0.0, 0.0
        for t in range(stored):
            c = game.stored[t]
            mass = -table[INVERSE + t, top] * axes[RECIPROCAL, c]
            if mass > 0:
                states[SUPPORT, terms], axes[MASS, terms] = states[ACTIVE, c], mass
                mine, own = mine + mass * axes[TARGET, c], own + mass * axes[OWN, c]
                terms += 1
    else:
        sieve.stats[3] += 1
        return False, work

    # Move off the faces of the simplex, where candidates tie, by less than the margin allows.
    nudge = min(max(margin, 0.1 * task.tolerance) / task.reach, 1.0) / (4 * width)
    for c in range(width):
        states[SUPPORT, c] = states[ACTIVE, c]
        axes[MASS, c] = nudge * irregular(c) * axes[RECIPROCAL, c]
    for t in range(stored):
        c = game.stored[t]
        axes[MASS, c] += max(-table[INVERSE + t, game.stored[0]], 0.0) * axes[RECIPROCAL, c]
    return True, work


@inner
def irregular(i: int) -> float:
    """Weights near 1 that no symmetry of a model is likely to share."""
    return 0.6 + ((i + 1) * (i + 7) * 40503 & 0xFFFF) / 100_000


@inner
def sift(
    sieve: Sieve,
    task: Task,
    candidates: Floats,
    points: Floats,
    rivals: Floats,
    hints: Floats,
    first_hint: int,
    end_hint: int,
    witnesses: Floats,
    first_witness: int,
    budget: int,
) -> tuple[int, int]:
    """Fill `chosen`, and `witnesses` from its first column on. Gives their number and the work.

    The search for a candidate's witness starts at its column of `points`. Before any search, the
    best candidate is tried at each hint; there is at least one, and all lie in the region. The
    result is incomplete if the work is over the budget.
    """
    axes, states, alive, width = sieve.axes, sieve.states, sieve.alive, task.width
    blocks = (task.candidates + WIDTH - 1) // WIDTH
    for block in range(blocks):
        alive[block] = (1 << min(task.candidates - block * WIDTH, WIDTH)) - 1
    kept, work, block, hint = 0, 50, 0, first_hint
    while work <= budget:
        while block < blocks and not alive[block]:
            block += 1
        if block == blocks:
            break
        w = block * WIDTH + first_bit(alive[block])
        hinted = hint < end_hint
        if hinted:
            for c in range(width):
                states[SUPPORT, c], axes[MASS, c] = (
                    states[ACTIVE, c],
                    hints[states[ACTIVE, c], hint],
                )
            hint += 1
            found = True
            sieve.stats[5] += 1
        else:
            sieve.stats[0] += 1
            found, spent = _play(sieve, task, candidates, rivals, points, w, kept)
            work += spent
            sieve.stats[6] += found

        if found:
            value, best = lowest(candidates, task.candidates, axes, states, width)
            work += 50 + (blocks + 4) * width
            if alive[best // WIDTH] >> best % WIDTH & 1:
                w = best
            elif hinted:
                continue
            if hinted and kept:
                slack = task.relative * value
                for c in range(width):
                    slack += axes[MASS, c] * axes[UNIT, c]
                work += kept * width // WIDTH
                if (
                    not lowest(sieve.kept, kept, axes, states, width)[0]
                    > value + task.tolerance * slack
                ):
                    continue
        else:
            _write_cover(sieve, task, rivals)
            work += _strike(sieve, task, candidates)
            if not alive[w // WIDTH] >> w % WIDTH & 1:
                continue
            sieve.stats[4] += 1
            for c in range(width):  # neither proof holds, and keeping is always safe
                axes[MASS, c] = points[states[ACTIVE, c], w]

        alive[w // WIDTH] &= ~(1 << w % WIDTH)
        sieve.chosen[kept] = w
        for c in range(width):
            i = states[ACTIVE, c]
            if kept % WIDTH == 0:
                store(sieve.kept, i, kept, spread(math.inf))
            sieve.kept[i, kept] = axes[COVER, c] = candidates[i, w]
            witnesses[i, first_witness + kept], axes[TILT, c] = axes[MASS, c], 0.0
        kept += 1
        work += _strike(sieve, task, candidates) + 10 * width
    return kept, work
