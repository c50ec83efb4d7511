"""The forward-backward algorithm on rescaled probabilities, compiled for each lane width.

Row t of a log moves by the matrix A[moves[t]] and has the likelihoods b[symbols[t]], which are
scaled to a maximum of 1. Rows of every array are padded to whole lanes.

Nothing is lost to underflow unnoticed. Positive entries of A are at least LEAST_MOVE and those of b
are raised to 1e-150, so no product vanishes. While each positive prediction stays above
LEAST_PREDICTION and each step keeps LEAST_MASS, the raising changes a prediction by under 1e-20 of
itself. Otherwise `forward` answers NaN.

Structural zeros often fail that test harmlessly. So `forward` can also raise every faint
probability to FAINT, or drop it, which bounds the weight of each path from above or from below.
Where the two likelihoods agree, the dropped paths do not matter. If not, logarithms are needed.

Wide matrices are walked by *tiles* of a few rows and one lane width, and tiles of zeros are passed
over. tiles[u, j // width] holds the number of the others, and then the first row of each.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.jit import inner, kernel
from adaptctl._numba.simd import (
    WIDEST,
    filled,
    largest,
    load,
    row_width,
    store,
    times,
    total,
    where_above,
)
from adaptctl.arrays import Floats, Int32s

LEAST_MOVE = 1e-60
LEAST_PREDICTION = 1e-80
LEAST_MASS = 1e-50
FAINT = 1e-90
CHECK, RAISE, DROP = range(3)  # what `forward` does about faint probabilities
RESCALE_BELOW = 1e-20
NARROW = 8  # rows up to this length pass from step to step in registers
STRETCH = 64  # wider rows are added to the slopes so many at a time, which spares most stores


class Sweeps(NamedTuple):
    forward: Callable[..., float]
    backward: Callable[..., None]


def tile_for(states: int) -> tuple[int, int]:
    """Its height and width. Below WIDEST, one tile holds a whole matrix."""
    width = row_width(states)
    return (states + -states % 4 if NARROW < width < WIDEST else min(width, 8)), width


@cache
def sweeps(height: int, width: int) -> Sweeps:
    @inner
    def find_tiles(a: Floats, tiles: Int32s) -> None:
        for u in range(len(a)):
            for j in range(0, a.shape[2], width):
                own, count = tiles[u, j // width], 0
                for first in range(0, a.shape[1] + 1 - height, height):
                    mass = filled(0.0, width)
                    for i in range(first, first + height):
                        mass += load(a, (u, i, j), width)
                    own[count + 1] = first
                    count += largest(mass) > 0.0
                own[0] = count

    @inner
    def product(row: Floats, a: Floats, tiles: Int32s, u: int, j: int) -> Any:
        """Lanes of row @ a[u], from column j."""
        if width < WIDEST:
            return times(row, a, (u, 0, 0), height, width)
        own, p = tiles[u, j // width], filled(0.0, width)
        for k in range(own[0]):
            i = own[np.uint64(k + 1)]
            p += times(row[np.uint64(i) :], a, (u, i, j), height, width)
        return p

    @inner
    def add_slopes(
        x: Floats, aheads: Floats, rows: Int32s, tiles: Int32s, u: int, slopes: Floats
    ) -> None:
        """Add the outer product of x[t] and aheads[t % STRETCH], for each t of `rows`."""
        for j in range(0, x.shape[1], width):
            own = tiles[u, j // width]
            for k in range(own[0] * (height // 4)):
                i = own[1 + k // (height // 4)] + k % (height // 4) * 4
                s0 = s1 = s2 = s3 = filled(0.0, width)
                before = x[:, i:]
                for r in range(rows.size):
                    t = np.uint32(rows[r])
                    ahead = load(aheads, (t & (STRETCH - 1), j), width)
                    s0, s1 = s0 + before[t, 0] * ahead, s1 + before[t, 1] * ahead
                    s2, s3 = s2 + before[t, 2] * ahead, s3 + before[t, 3] * ahead
                store(slopes, (u, i, j), load(slopes, (u, i, j), width) + s0)
                store(slopes, (u, i + 1, j), load(slopes, (u, i + 1, j), width) + s1)
                store(slopes, (u, i + 2, j), load(slopes, (u, i + 2, j), width) + s2)
                store(slopes, (u, i + 3, j), load(slopes, (u, i + 3, j), width) + s3)

    @kernel
    def forward(
        a: Floats,
        tiles: Int32s,
        moves: Int32s,
        b: Floats,
        symbols: Int32s,
        x: Floats,
        scales: Floats,
        keep: int,
        faint: int,
    ) -> float:
        """The log-likelihood. x[t + 1] is proportional to the filter after row t, from x[0].

        Times are masked by `keep`: -1 stores them all, and 1 only the last two.
        """
        n = width if width < WIDEST else x.shape[1]
        log_scale, mass, endangered = 0.0, 1.0, filled(0.0, width)
        joint = load(x, (0, 0), width)
        for u in range(len(a)):
            for i in range(n):
                for j in range(0, n, width):
                    move = load(a, (u, i, j), width)
                    endangered += where_above(move, LEAST_MOVE, 0.0, move)
        if width > NARROW:
            find_tiles(a, tiles)
        for t in range(moves.size):
            u, y, old, new = moves[t], symbols[t], t & keep, (t + 1) & keep
            masses = filled(0.0, width)
            for j in range(0, n, width):
                if width <= NARROW:
                    p = times(joint, a, (u, 0, 0), height, width)
                else:
                    p = product(x[old], a, tiles, u, j)
                joint = p * load(b, (y, j), width)
                if faint == CHECK:
                    endangered += where_above(p, LEAST_PREDICTION, 0.0, p)
                else:
                    bound = where_above(joint, 0.0, FAINT if faint == RAISE else 0.0, 0.0)
                    joint = where_above(joint, FAINT, joint, bound)
                store(x, (new, j), joint)
                masses += joint
            mass, scale = total(masses), 1.0
            if not mass > RESCALE_BELOW:
                if not mass > LEAST_MASS or total(endangered) > 0.0:
                    return math.nan
                log_scale += math.log(mass)
                mass, scale = 1.0, 1.0 / mass
                joint = joint * scale
                for j in range(0, n, width):
                    store(x, (new, j), load(x, (new, j), width) * scale)
            scales[old] = scale
        return math.nan if total(endangered) > 0.0 else log_scale + math.log(mass)

    @kernel
    def backward(
        transposed: Floats,
        tiles: Int32s,
        moves: Int32s,
        order: Int32s,
        b: Floats,
        symbols: Int32s,
        x: Floats,
        scales: Floats,
        work: Floats,
        slopes: Floats,
        weights: Floats,
        targets: Int32s,
        kept: float,
    ) -> None:
        """Add d log-likelihood / dA to `slopes`, and row t's belief to weights[targets[t]].

        work[0] is beta, and starts as 1 / sum(x[-1]) so that x . beta = 1 throughout. tiles[0] is
        as `forward` left it, and `order` sorts the rows of each stretch by their moves. With
        `kept` 0 and not 1, a belief replaces what was there, so `weights` may be `b` itself.
        """
        n = width if width < WIDEST else x.shape[1]
        beta = ahead = load(work, (0, 0), width)
        aheads, turned = work[1:], tiles[1]
        if width > NARROW:
            find_tiles(transposed, turned)
        for t in range(moves.size - 1, -1, -1):
            u, y, k, own = moves[t], symbols[t], targets[t], t & (STRETCH - 1)
            for j in range(0, n, width):
                beta = beta if width <= NARROW else load(work, (0, j), width)
                after = load(x, (t + 1, j), width)
                # Left alone, the beta of a state that cannot be reached may overflow.
                ahead = where_above(after, 0.0, load(b, (y, j), width) * scales[t], 0.0) * beta
                store(weights, (k, j), load(weights, (k, j), width) * kept + after * beta)
                if width > NARROW:
                    store(aheads, (own, j), ahead)
            if width <= NARROW:
                for i in range(height):
                    store(slopes, (u, i, 0), load(slopes, (u, i, 0), width) + x[t, i] * ahead)
                beta = times(ahead, transposed, (u, 0, 0), height, width)
            else:
                for i in range(0, n, width):
                    store(work, (0, i), product(aheads[own], transposed, turned, u, i))
                first, end = t, min(t + STRETCH, moves.size) if own == 0 else t
                for last in range(t + 1, end + 1):
                    u = moves[order[first]]
                    if last == end or moves[order[last]] != u:
                        add_slopes(x, aheads, order[first:last], tiles[0], u, slopes)
                        first = last

    return Sweeps(forward, backward)
