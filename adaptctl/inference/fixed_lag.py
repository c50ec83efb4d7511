"""Fixed-lag smoothing: a backward pass over the last few pairs that the filter has seen."""

from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.jit import inner
from adaptctl._numba.variants import unless_given
from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.inference.filter import TINY, Filter
from adaptctl.model.outputs import keep
from adaptctl.model.pattern import AnyPattern, Pattern


class LagRing(NamedTuple):
    """After `smooth`, pair t has zeta[i, j] = alpha[t, i] * A[i, j] * ahead[t, j]."""

    controls: Ints  # (slots,)
    outputs: Floats
    valid: Bools  # false for an empty slot or an impossible output
    ends: Bools  # the pair was the last of its sequence
    alpha: Floats  # (slots, N): the filter before the pair
    likelihood: Floats  # (slots, N), up to a factor
    ahead: Floats  # (slots, N): the likelihood of this and later outputs, scaled
    beta: Floats  # (N,)
    newest: Ints  # (1,)


def new_ring(slots: int, states: int, output_shape: tuple[int, ...] = ()) -> LagRing:
    return LagRing(
        controls=np.zeros(slots, np.int64),
        outputs=np.zeros((slots, *output_shape)),
        valid=np.zeros(slots, bool),
        ends=np.zeros(slots, bool),
        alpha=np.zeros((slots, states)),
        likelihood=np.zeros((slots, states)),
        ahead=np.zeros((slots, states)),
        beta=np.zeros(states),
        newest=np.zeros(1, np.int64),
    )


def end_sequence(ring: LagRing) -> None:
    """Keep later outputs from smoothing the pairs so far."""
    ring.ends[ring.newest[0]] = True


@inner
def following(ring: LagRing, slot: int) -> int:
    """The next slot; the oldest follows the newest."""
    return slot + 1 if slot + 1 < ring.controls.size else 0


@inner
def record(ring: LagRing, bayes: Filter, control: int, output: float, possible: bool) -> None:
    """Keep the pair that the filter has just seen, in place of the oldest."""
    ring.newest[0] = t = following(ring, ring.newest[0])
    ring.controls[t] = control
    keep(ring.outputs, t, output)
    ring.valid[t], ring.ends[t] = possible, False
    for i in range(ring.beta.size):
        ring.alpha[t, i], ring.likelihood[t, i] = bayes.previous[i], bayes.ratio[i]


@inner
def _dot(a: Floats, b: Floats) -> float:
    """Four running sums, since one would wait on each addition."""
    s0 = s1 = s2 = s3 = 0.0
    whole = a.size & -4
    for j in range(0, whole, 4):
        s0 += a[j] * b[j]
        s1 += a[j + 1] * b[j + 1]
        s2 += a[j + 2] * b[j + 2]
        s3 += a[j + 3] * b[j + 3]
    for j in range(whole, a.size):
        s0 += a[j] * b[j]
    return s0 + s1 + (s2 + s3)


def _sparse_beta(ring: LagRing, pattern: Any, transition: Floats, t: int, i: int) -> float:
    """No count needs it in a state that the filter had dropped."""
    total, u = 0.0, ring.controls[t]
    if ring.alpha[t, i] > 0.0:
        for e in range(pattern.start[u, i], pattern.start[u, i + 1]):
            total += transition[0, 0, e] * ring.ahead[t, pattern.target[e]]
    return total


@unless_given(Pattern, _sparse_beta)
def _beta(ring: LagRing, pattern: AnyPattern, transition: Floats, t: int, i: int) -> float:
    return _dot(transition[ring.controls[t], i], ring.ahead[t])


@inner
def smooth(ring: LagRing, pattern: AnyPattern, transition: Floats) -> None:
    """From the newest pair back to the oldest.

    The filter scaled each likelihood, so beta stays near 1 and waits on no division. Its cap
    matters only in states that the past rules out.
    """
    (slots, n), beta, ahead = ring.alpha.shape, ring.beta, ring.ahead
    t, fresh = ring.newest[0], True
    for _ in range(slots):
        for j in range(n):
            ahead[t, j] = ring.likelihood[t, j] * (1.0 if fresh or ring.ends[t] else beta[j])
        total = 0.0
        for i in range(n):
            beta[i] = _beta(ring, pattern, transition, t, i)
            total += ring.alpha[t, i] * beta[i]
        fresh = not 1e-50 < total < 1e50  # past and future disagree beyond repair
        scale = 0.0 if fresh else 1.0 / total
        for j in range(n):
            ahead[t, j] *= scale
            beta[j] = min(beta[j], 1.0 / TINY)
        t = t - 1 if t else slots - 1
