"""Pruning: which candidate vectors are needed, at every belief or within one region of beliefs.

This is Lark's filter. A small game against the vectors kept so far gives each candidate either a
witness, a belief where it beats them, or a cover, a mixture of them that is nowhere worse. At a
witness the best of all candidates is kept. A cover is checked against all candidates, and only
that check ever drops one, so an error in the simplex method can cost time but not accuracy.

Vectors and beliefs are the columns of tables with a row per state. Beliefs are not normalised.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from adaptctl.arrays import Floats, Ints
from adaptctl.control.simplex import (
    INVERSE,
    NOISE,
    ROW,
    SHRINK,
    SLACK,
    SOLUTION,
    Game,
    add_row,
    new_game,
    open_game,
)
from adaptctl.control.tables import WIDTH, new_table, reserve
from adaptctl.jit import inner
from adaptctl.lanes import (
    any_below,
    count_from,
    filled,
    greater,
    if_less,
    lesser,
    load,
    smallest,
    store,
    where_smallest,
)

HUGE = 1e300
TINY = 1e-30  # of a scaled mass or row: too small to matter, too large to underflow
# Rows of `Sieve.axes`, which has a column for each active state.
UNIT, OWN, RECIPROCAL, TARGET, COVER, TILT, MASS = range(7)
# Rows of `Sieve.states`: those in which vectors differ, and those where the belief has mass.
ACTIVE, SUPPORT = 0, 1
# Columns of `Sieve.tally`.
KEPT, ROWS, BLOCKS, WORK = range(4)


class Sieve(NamedTuple):
    """Scratch space. The game's rows are kept vectors and walls of the region, rival - OWN."""

    rows: Floats  # (N + 1, 3 * capacity); the last row is 1 for a kept vector and 0 for a wall
    axes: Floats  # (7, N + 1)
    states: NDArray[np.uint32]  # (2, N + 1)
    score: Floats  # (1, capacity) the order of play; infinite once a candidate is kept or dropped
    chosen: NDArray[np.uint32]  # (capacity,) the candidates kept
    blocks: NDArray[np.uint32]  # (capacity / 8,) where the lanes with open candidates start
    tally: Ints  # (4,)
    game: Game


class Task(NamedTuple):
    """One pruning. A cover may exceed w by tolerance * (UNIT + relative * w) in each state."""

    width: int  # how many states are active
    candidates: int
    rivals: int  # the region is where OWN is below this many vectors; 0 for all beliefs
    tolerance: float
    relative: float  # 1 or 0
    reach: float  # no vector is further below another, in units of UNIT + relative * w


def new_sieve(states: int, capacity: int) -> Sieve:
    return Sieve(
        new_table(states + 1, 3 * capacity + WIDTH),
        new_table(7, states + 1),
        np.zeros((2, states + 1), np.uint32),
        new_table(1, capacity),
        reserve(capacity, dtype=np.uint32),
        reserve(capacity // WIDTH + 1, dtype=np.uint32),
        np.zeros(4, np.int64),
        new_game(states),
    )


@inner
def irregular(i: int) -> float:
    """Weights near 1 that no symmetry of a model is likely to share."""
    return 0.6 + ((i + 1) * (i + 7) * 40503 & 0xFFFF) * 1e-5


@inner
def lowest(sieve: Sieve, terms: int, table: Floats, k: int, end: int) -> tuple[float, int]:
    """The least value at the present belief of columns k up to `end`, and the first that has it."""
    axes, states = sieve.axes, sieve.states
    values, where = filled(math.inf, WIDTH), filled(0.0, WIDTH)
    while k + 4 * WIDTH <= end:
        a = b = c = d = filled(0.0, WIDTH)
        for t in range(terms):
            i, mass = states[SUPPORT, t], axes[MASS, t]
            a = a + mass * load(table, (i, k), WIDTH)
            b = b + mass * load(table, (i, k + WIDTH), WIDTH)
            c = c + mass * load(table, (i, k + 2 * WIDTH), WIDTH)
            d = d + mass * load(table, (i, k + 3 * WIDTH), WIDTH)
        front = if_less(b, a, WIDTH, 0.0)
        back = if_less(d, c, 3 * WIDTH, 2 * WIDTH)
        a, c = lesser(b, a), lesser(d, c)
        front, a = if_less(c, a, back, front), lesser(c, a)
        where, values = if_less(a, values, count_from(k, WIDTH) + front, where), lesser(a, values)
        k += 4 * WIDTH
    while k < end:
        a = if_less(count_from(k, WIDTH), end, 0.0, math.inf)
        for t in range(terms):  # what lies past the end gives infinity or NaN, and is never less
            a = a + axes[MASS, t] * load(table, (states[SUPPORT, t], k), WIDTH)
        where, values = if_less(a, values, count_from(k, WIDTH), where), lesser(a, values)
        k += WIDTH
    return smallest(values), where_smallest(values, where)


@inner
def believe(sieve: Sieve, task: Task, points: Floats, k: int) -> None:
    """Make column k of `points` the present belief."""
    for c in range(task.width):
        i = sieve.states[SUPPORT, c] = sieve.states[ACTIVE, c]
        sieve.axes[MASS, c] = points[i, k]


@inner
def keep(sieve: Sieve, task: Task, candidates: Floats, w: int, witnesses: Floats, at: int) -> None:
    """Keep candidate w. The present belief goes to `witnesses`, whose columns start at `at`."""
    kept, row = sieve.tally[KEPT], sieve.tally[ROWS]
    for c in range(task.width):
        i = sieve.states[ACTIVE, c]
        sieve.rows[i, row] = sieve.axes[COVER, c] = candidates[i, w]
        sieve.axes[TILT, c] = 0.0
        witnesses[i, at + kept] = sieve.axes[MASS, c]
    sieve.rows[-1, row], sieve.score[0, w], sieve.chosen[kept] = 1.0, math.inf, w
    sieve.tally[KEPT], sieve.tally[ROWS] = kept + 1, row + 1
    sieve.tally[WORK] += 10 * task.width


@inner
def _strike(sieve: Sieve, task: Task, candidates: Floats) -> int:
    """Drop each candidate that COVER + t * TILT covers for some t > 0. Gives the next, or -1."""
    axes, blocks, live = sieve.axes, sieve.tally[BLOCKS], 0
    shrink = 1 / (1 + task.tolerance * task.relative)
    for c in range(task.width):
        axes[COVER, c] = (axes[COVER, c] - task.tolerance * axes[UNIT, c]) * shrink
        axes[TILT, c] = 1 / axes[TILT, c]
    scores, where = filled(math.inf, WIDTH), filled(0.0, WIDTH)
    for block in range(blocks):
        k, low, high = sieve.blocks[block], filled(1 / HUGE, WIDTH), filled(HUGE, WIDTH)
        for c in range(task.width):
            values, slope = load(candidates, (sieve.states[ACTIVE, c], k), WIDTH), axes[TILT, c]
            bound = (values - axes[COVER, c]) * slope
            high = if_less(0.0, slope, lesser(bound, high), high)
            low = if_less(0.0, slope, low, greater(bound, low))
        score = if_less(high, low, load(sieve.score, (0, k), WIDTH), math.inf)
        store(sieve.score, (0, k), score)
        where, scores = if_less(score, scores, count_from(k, WIDTH), where), lesser(score, scores)
        sieve.blocks[live] = k
        live += any_below(score, math.inf)
    sieve.tally[BLOCKS] = live
    sieve.tally[WORK] += 50 + 3 * (blocks + 2) * task.width
    return where_smallest(scores, where) if smallest(scores) < math.inf else -1


@inner
def _write_cover(sieve: Sieve, task: Task) -> None:
    """Mix the game's rows: kept vectors into COVER, and walls into TILT."""
    axes, game, total = sieve.axes, sieve.game, 0.0
    for c in range(task.width):
        axes[COVER, c] = axes[TILT, c] = 0.0
    for position in range(task.width + 1):
        k, share = game.label[position], game.table[SOLUTION, position]
        weight = share * game.table[SHRINK, position]
        # These limits keep the sums finite. What they leave out helps by less than rounding error.
        if k != SLACK and 0 < share < 2 and weight > 1e-18:
            total += weight * sieve.rows[-1, k]
            mixture = COVER if sieve.rows[-1, k] else TILT
            for c in range(task.width):
                axes[mixture, c] += weight * sieve.rows[sieve.states[ACTIVE, c], k]
    for c in range(task.width):
        first = sieve.rows[sieve.states[ACTIVE, c], 0]
        axes[COVER, c] = axes[COVER, c] / total if total > 0 else first


@inner
def _worst_row(
    sieve: Sieve, task: Task, rivals: Floats, terms: int, target: float, own: float
) -> tuple[float, int]:
    """The row that the present belief satisfies least, and by how much.

    Few rivals are neighbours, so they are searched only when the known walls are satisfied.
    """
    rows, count = sieve.rows, sieve.tally[ROWS]
    sieve.states[SUPPORT, terms], sieve.axes[MASS, terms] = rows.shape[0] - 1, -target
    margin, k = lowest(sieve, terms + 1, rows, 0, count)
    sieve.tally[WORK] += count * terms // WIDTH
    # Rounding can bring a wall in twice, so the walls' number needs a limit of its own.
    if margin > 0 and count - sieve.tally[KEPT] < 2 * task.rivals:
        value, rival = lowest(sieve, terms, rivals, 0, task.rivals)
        sieve.tally[WORK] += 50 + task.rivals * terms // WIDTH
        margin = min(margin, value - own)
        if margin <= 0:
            for c in range(task.width):
                i = sieve.states[ACTIVE, c]
                rows[i, count] = rivals[i, rival] - sieve.axes[OWN, c]
            rows[-1, count], sieve.tally[ROWS], k = 0.0, count + 1, count
    return margin, k


@inner
def _play(
    sieve: Sieve, task: Task, candidates: Floats, points: Floats, rivals: Floats, w: int
) -> bool:
    """Seek a witness for candidate w, from its point, and make that the present belief.

    The game's value is positive exactly when there is a witness.
    """
    axes, states, game, width = sieve.axes, sieve.states, sieve.game, task.width
    table, total = game.table, 0.0
    for c in range(width):
        value = candidates[states[ACTIVE, c], w]
        unit = axes[UNIT, c] + task.relative * value
        axes[RECIPROCAL, c] = 1 / unit
        axes[TARGET, c] = value + 0.75 * task.tolerance * unit  # the rest is for rounding
        axes[MASS, c] = points[states[ACTIVE, c], w] * unit
        total += axes[MASS, c]
    target = own = 0.0
    for c in range(width):
        share = axes[MASS, c] / total  # a guessed point may have overflowed
        mass = (share if share > TINY else TINY) * axes[RECIPROCAL, c]
        states[SUPPORT, c], axes[MASS, c] = states[ACTIVE, c], mass
        target, own = target + mass * axes[TARGET, c], own + mass * axes[OWN, c]

    terms, stored, margin = width, 0, 0.0
    for _ in range(50 + 20 * width):
        margin, k = _worst_row(sieve, task, rivals, terms, target, own)
        sieve.tally[WORK] += 200 + 6 * width + stored * width // 2
        if margin > 0:
            break
        size, is_kept = TINY, sieve.rows[-1, k]
        for c in range(width):
            difference = sieve.rows[states[ACTIVE, c], k] - is_kept * axes[TARGET, c]
            entry = table[ROW, c] = min(difference * axes[RECIPROCAL, c], HUGE)
            size = max(size, abs(entry))
        if stored:
            stored, gained = add_row(game, width, stored, k, 1 / size)
        else:
            stored, gained = 1, True
            open_game(game, width, k, 1 / size)
        top = game.stored[0]
        if table[SOLUTION, top] <= (-NOISE if gained else 0.0):
            return False
        if not gained:
            break
        terms, target, own = stored, 0.0, 0.0
        for t in range(stored):
            c = game.stored[t]
            mass = max(-table[INVERSE + t, top], TINY) * axes[RECIPROCAL, c]
            states[SUPPORT, t], axes[MASS, t] = states[ACTIVE, c], mass
            target, own = target + mass * axes[TARGET, c], own + mass * axes[OWN, c]

    if stored:  # move off the faces of the simplex, where candidates tie, but keep the margin
        nudge = min(max(margin, 0.1 * task.tolerance) / task.reach, 1.0) / (4 * width)
        for c in range(width):
            states[SUPPORT, c] = states[ACTIVE, c]
            axes[MASS, c] = nudge * irregular(c) * axes[RECIPROCAL, c]
        for t in range(stored):
            c = game.stored[t]
            axes[MASS, c] += max(-table[INVERSE + t, game.stored[0]], 0.0) * axes[RECIPROCAL, c]
    return True


@inner
def start_sifting(sieve: Sieve, task: Task, candidates: Floats) -> int:
    """Rank the candidates by their values at the present belief, and give the best.

    Near misses are played first, since their covers drop the most.
    """
    sieve.tally[KEPT] = sieve.tally[ROWS] = 0
    sieve.tally[WORK] += 100 + (task.candidates + 80) * task.width // 4
    scores, where = filled(math.inf, WIDTH), filled(0.0, WIDTH)
    for k in range(0, task.candidates, WIDTH):
        score = filled(0.0, WIDTH)
        for c in range(task.width):
            score = score + sieve.axes[MASS, c] * load(
                candidates, (sieve.states[ACTIVE, c], k), WIDTH
            )
        score = if_less(count_from(k, WIDTH), task.candidates, lesser(score, HUGE), math.inf)
        store(sieve.score, (0, k), score)
        sieve.blocks[k // WIDTH] = k
        where, scores = if_less(score, scores, count_from(k, WIDTH), where), lesser(score, scores)
    sieve.tally[BLOCKS] = (task.candidates + WIDTH - 1) // WIDTH
    return where_smallest(scores, where)


@inner
def sift(
    sieve: Sieve,
    task: Task,
    candidates: Floats,
    points: Floats,
    rivals: Floats,
    witnesses: Floats,
    at: int,
    budget: int,
) -> None:
    """Decide every open candidate, unless the budget runs out. Call `keep` at least once first.

    The search for a candidate's witness starts at its column of `points`.
    """
    covered = -1  # the candidate that the cover was made for
    while sieve.tally[WORK] <= budget:
        w = _strike(sieve, task, candidates)
        if covered >= 0 and sieve.score[0, covered] < math.inf:
            w = covered  # neither proof holds, and keeping is always safe
            believe(sieve, task, points, w)
        elif w < 0:
            return
        elif _play(sieve, task, candidates, points, rivals, w):
            best = lowest(sieve, task.width, candidates, 0, task.candidates)[1]
            sieve.tally[WORK] += 50 + task.candidates * task.width // WIDTH
            w = best if sieve.score[0, best] < math.inf else w
        else:
            _write_cover(sieve, task)
            covered = w
            continue
        keep(sieve, task, candidates, w, witnesses, at)
        covered = -1
