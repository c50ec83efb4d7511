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
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from adaptctl._numba.jit import kernel
from adaptctl._numba.simd import WIDEST, filled, load, store, times, total, where_above
from adaptctl.arrays import Floats, Int32s

LEAST_MOVE = 1e-60
LEAST_PREDICTION = 1e-80
LEAST_MASS = 1e-50
FAINT = 1e-90
CHECK, RAISE, DROP = range(3)  # what `forward` does about faint probabilities
RESCALE_BELOW = 1e-20
NARROW = 8  # rows up to this length pass from step to step in registers


class Sweeps(NamedTuple):
    forward: Callable[..., float]
    backward: Callable[..., None]


@cache
def sweeps(width: int, length: int) -> Sweeps:
    @kernel
    def forward(
        a: Floats,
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
        n = length if length < WIDEST else x.shape[1]
        log_scale, mass, endangered = 0.0, 1.0, filled(0.0, width)
        joint = load(x, (0, 0), width)
        for t in range(moves.size):
            u, y, old, new = moves[t], symbols[t], t & keep, (t + 1) & keep
            masses = filled(0.0, width)
            for j in range(0, n, width):
                if length <= NARROW:
                    p = times(joint, a, (u, 0, 0), width)
                else:
                    p = times(x[old], a, (u, 0, j), width)
                    for i in range(width, n, width):
                        p += times(x[old, i:], a, (u, i, j), width)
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
        moves: Int32s,
        b: Floats,
        symbols: Int32s,
        x: Floats,
        scales: Floats,
        work: Floats,
        slopes: Floats,
        weights: Floats,
        targets: Int32s,
    ) -> None:
        """Add d log-likelihood / dA to `slopes`, and row t's belief to weights[targets[t]].

        work[0] is beta, and starts as 1 / sum(x[-1]) so that x . beta = 1 throughout. Four wide
        rows that move alike are added to `slopes` at once, which spares most of the stores.
        """
        n = length if length < WIDEST else x.shape[1]
        beta = ahead = load(work, (0, 0), width)
        for t in range(moves.size - 1, -1, -1):
            u, y, k = moves[t], symbols[t], targets[t]
            first, own, alike = t & -4, 1, False
            if length > NARROW:
                own, alike = 1 + t - first, first + 3 < moves.size
                for other in range(first, first + 4 * alike):
                    alike &= moves[other] == u
            for j in range(0, n, width):
                beta = beta if length <= NARROW else load(work, (0, j), width)
                after = load(x, (t + 1, j), width)
                store(weights, (k, j), load(weights, (k, j), width) + after * beta)
                # Left alone, the beta of a state that cannot be reached may overflow.
                ahead = where_above(after, 0.0, load(b, (y, j), width) * scales[t], 0.0) * beta
                store(work, (own, j), ahead)
                if not alike:
                    for i in range(n):
                        store(slopes, (u, i, j), load(slopes, (u, i, j), width) + x[t, i] * ahead)
                elif t == first:
                    second, third = load(work, (2, j), width), load(work, (3, j), width)
                    fourth = load(work, (4, j), width)
                    for i in range(n):
                        slope = load(slopes, (u, i, j), width) + x[t, i] * ahead
                        slope = slope + x[t + 1, i] * second + x[t + 2, i] * third
                        store(slopes, (u, i, j), slope + x[t + 3, i] * fourth)
            for i in range(0, n, width):
                if length <= NARROW:
                    beta = times(ahead, transposed, (u, 0, 0), width)
                else:
                    beta = times(work[own], transposed, (u, 0, i), width)
                    for j in range(width, n, width):
                        beta += times(work[own, j:], transposed, (u, j, i), width)
                store(work, (0, i), beta)

    return Sweeps(forward, backward)
