"""A matrix game whose rows arrive one at a time, solved by the revised simplex method.

    minimise the value  subject to  sum over rows of weight * row[c] <= value for every column c,
                                    weights >= 0 that sum to 1

The multipliers of the constraints are the opponent's mixture of columns. Rows are scaled to
largest magnitude 1. Nothing here is trusted: the caller checks whatever it concludes.

Position c < `width` of the basis starts with the slack of column c, and position `width` with the
first row. A column of the basis inverse is a unit vector until its position is first pivoted on,
so only those that have been are stored.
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
from adaptctl.jit import inner

SLACK = -1  # in `label`
NOISE = 1e-14  # of a scaled row
# Rows of `table`. Those from INVERSE on are the stored columns of the basis inverse.
ROW, ENTERING, SHRINK, SOLUTION, INVERSE = 0, 1, 2, 3, 4


class Game(NamedTuple):
    table: Floats  # (INVERSE + N, N + 1)
    label: Ints  # (N + 1,) by position: the caller's number for the row there, or SLACK
    stored: Ints  # (N,) the column that each stored column of the inverse belongs to


def new_game(states: int) -> Game:
    return Game(
        new_table(INVERSE + states, states + 1),
        np.zeros(states + 1, np.int64),
        np.zeros(states, np.int64),
    )


@inner
def open_game(game: Game, width: int, label: int, shrink: float) -> None:
    """Start from the one row `table[ROW] * shrink`. The value then stays at position stored[0]."""
    table, top = game.table, 0
    for c in range(width):
        top = c if table[ROW, c] > table[ROW, top] else top
        game.label[c] = SLACK
    value, end = table[ROW, top] * shrink, spread(width)
    for c in range(0, width + 1, WIDTH):
        slack = spread(value) - load(table, ROW, c) * spread(shrink)
        store(table, SOLUTION, c, if_less(count_from(c), end, slack, spread(0.0)))
        store(table, INVERSE, c, if_less(count_from(c), end, spread(-1.0), spread(0.0)))
    table[SOLUTION, top], table[SOLUTION, width] = value, 1.0
    game.stored[0], game.label[width], table[SHRINK, width] = top, label, shrink


@inner
def express_row(game: Game, width: int, stored: int, shrink: float) -> None:
    """Write `table[ROW] * shrink` in terms of the basis, as the entering column."""
    table = game.table
    for c in range(0, width + 1, WIDTH):
        position = count_from(c)
        own = if_less(position, spread(width), load(table, ROW, c), spread(0.0))
        total = spread(0.0)
        for t in range(stored):
            column = game.stored[t]
            distance = position - spread(column)
            own = if_less(distance * distance, spread(0.5), spread(0.0), own)
            total = total + load(table, INVERSE + t, c) * spread(table[ROW, column])
        store(table, ENTERING, c, (total + own) * spread(shrink) + load(table, SOLUTION, c))


@inner
def pivot(game: Game, width: int, stored: int, label: int, shrink: float) -> int:
    """Bring the entering column in. Gives the number of stored columns, or -1 if it is no gain."""
    table, top = game.table, game.stored[0]
    if not table[ENTERING, top] > NOISE:
        return -1
    # Adding NOISE to the numerators breaks ties in favour of large pivots.
    ratios, where = spread(math.inf), spread(0.0)
    for c in range(0, width + 1, WIDTH):
        entering, distance = load(table, ENTERING, c), count_from(c) - spread(top)
        ratio = (greater(load(table, SOLUTION, c), spread(0.0)) + spread(NOISE)) / entering
        ratio = if_less(spread(0.0), entering * distance * distance, ratio, spread(math.inf))
        where = if_less(ratio, ratios, count_from(c), where)
        ratios = lesser(ratio, ratios)
    step = least(ratios)
    if not step < math.inf:
        return -1
    leaving = int(least(if_less(spread(step), ratios, spread(math.inf), where)))

    fresh = leaving < width
    for t in range(stored):
        fresh &= game.stored[t] != leaving
    reciprocal = 1.0 / table[ENTERING, leaving]
    for t in range(SOLUTION, INVERSE + stored + fresh):
        new = t == INVERSE + stored
        share = spread(reciprocal if new else table[t, leaving] * reciprocal)
        for c in range(0, width + 1, WIDTH):
            distance = count_from(c) - spread(leaving)
            updated = (spread(0.0) if new else load(table, t, c)) - share * load(table, ENTERING, c)
            store(table, t, c, if_less(distance * distance, spread(0.5), share, updated))
    if fresh:
        game.stored[stored] = leaving
    game.label[leaving], table[SHRINK, leaving] = label, shrink
    return stored + fresh
