"""The bound from below: the fast informed bound, raised around the beliefs that were backed up.

Each control's Q is concave and homogeneous in sigma. So if sigma holds c times a stored belief b,

    Q(sigma) >= c * Q(b) + informed . (sigma - c * b) = informed . sigma + c * gain(b)

This is the sawtooth bound, kept for each control and resting on the informed bound.
"""

import math
from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import bind, kernel
from adaptctl.arrays import Floats, Ints
from adaptctl.planning.point_based.alpha_vectors import ROUND_OFF
from adaptctl.planning.point_based.successors import Images
from adaptctl.planning.scale import FORBIDDEN

MAX_ENTRIES = 4_000_000  # of the stored beliefs, over all layers
MAX_POINTS = 200_000
FIRST_POINTS = 64  # in a layer; memory that is spread thinly is slow to touch
BITS = 63


class Points(NamedTuple):
    informed: Floats  # (layers, N, P)
    filled: Ints  # (layers,)
    start: Ints  # (layers, capacity + 1)
    state: Ints  # (layers, entries) a belief's states, the likeliest first
    inverse: Floats  # (layers, entries) at most 1 / probability
    support: Ints  # (layers, capacity) a bit for each state, modulo BITS
    gain: Floats  # (layers, capacity, P)
    value: Floats  # (P * M,) of each image
    q: Floats  # (P,)
    base: Floats  # (M, P) scratch
    level: Floats  # (P,) scratch
    dense: Floats  # (N,) scratch, all zero between calls


class SawtoothBound:
    """The stored beliefs of all layers. A full layer takes no new ones."""

    def __init__(self, informed: Floats, images: Images, outputs: int) -> None:
        layers, controls, states = informed.shape
        self._images = images
        self._most_points = max(1, min(MAX_POINTS, MAX_ENTRIES // controls) // layers)
        self._most_entries = max(states, MAX_ENTRIES // layers)
        self.points = Points(
            informed.transpose(0, 2, 1).copy(),
            np.zeros(layers, dtype=np.int64),
            np.zeros((layers, 1), dtype=np.int64),
            np.empty((layers, 0), dtype=np.int64),
            np.empty((layers, 0)),
            np.empty((layers, 0), dtype=np.int64),
            np.empty((layers, 0, controls)),
            np.empty(controls * outputs),
            np.empty(controls),
            np.empty((outputs, controls)),
            np.empty(controls),
            np.zeros(states),
        )
        self._mass, self._q = np.empty((layers, 0)), np.empty((layers, 0, controls))
        self._known: dict[tuple[int, bytes, bytes], int] = {}
        self._make_room(FIRST_POINTS, FIRST_POINTS * states)

    def _make_room(self, count: int, entries: int) -> None:
        def widened(table: np.ndarray, width: int) -> np.ndarray:
            wider = np.zeros(
                (len(table), max(width, table.shape[1]), *table.shape[2:]), table.dtype
            )
            wider[:, : table.shape[1]] = table
            return wider

        count, entries = min(count, self._most_points), min(entries, self._most_entries)
        old = self.points
        self.points = old._replace(
            start=widened(old.start, count + 1),
            state=widened(old.state, entries),
            inverse=widened(old.inverse, entries),
            support=widened(old.support, count),
            gain=widened(old.gain, count),
        )
        self._mass, self._q = widened(self._mass, entries), widened(self._q, count)
        self.bound = bind(_bound, (self.points, self._images), 0, 0.0)

    def store(self, layer: int, sigma: Floats, q: Floats) -> None:
        """Keep bounds `q` on each control's Q at sigma, in place of those at its near twin."""
        points, states = self.points, np.flatnonzero(sigma)
        key = (layer, states.tobytes(), sigma[states].astype(np.float32).tobytes())
        p = self._known.get(key, points.filled[layer])
        first = points.start[layer, p]
        last = first + states.size
        if p == points.filled[layer]:
            if p == self._most_points or last > self._most_entries:
                return
            if p == points.support.shape[1] or last > points.state.shape[1]:
                self._make_room(2 * int(p) + 1, 2 * int(last))
                points = self.points
            self._known[key], points.start[layer, p + 1] = p, last
            points.support[layer, p] = np.bitwise_or.reduce(1 << states % BITS)
            points.filled[layer] += 1
        states = states[np.argsort(-sigma[states], kind="stable")]
        points.state[layer, first:last] = states
        self._mass[layer, first:last] = mass = sigma[states]
        points.inverse[layer, first:last] = 1 / np.maximum(mass, 1e-308)
        self._q[layer, p] = np.minimum(q, FORBIDDEN)
        self._write_gains(layer, p, p + 1)

    def raise_corners(self, layer: int, states: Ints, q: Floats) -> None:
        """Take bounds (states, P) on Q where the state is certain into the informed bound."""
        informed = self.points.informed[layer]
        informed[states] = np.maximum(informed[states], np.minimum(q, FORBIDDEN))
        count = self.points.filled[layer]
        for first in range(0, count, 256):
            self._write_gains(layer, first, min(first + 256, count))

    def _write_gains(self, layer: int, first: int, last: int) -> None:
        points = self.points
        starts = points.start[layer, first : last + 1]
        entries = (layer, slice(starts[0], starts[-1]))
        shares = self._mass[entries][:, None] * points.informed[layer, points.state[entries]]
        informed = np.add.reduceat(shares, starts[:-1] - starts[0])
        # Under strong risk-seeking, the gain cancels nearly all of the informed bound.
        margin = ROUND_OFF * np.abs(informed)
        points.gain[layer, first:last] = self._q[layer, first:last] - informed - margin


@kernel
def _bound(points: Points, images: Images, layer: int, ceiling: float) -> int:
    """Bound each image on `layer`, and so each Q; return the work done.

    A control that is already known to cost `ceiling` or more gets only the informed bound.
    """
    outputs, controls = points.base.shape
    informed, level, dense = points.informed[layer], points.level, points.dense
    start, state, inverse = points.start[layer], points.state[layer], points.inverse[layer]
    supports, gain = points.support[layer], points.gain[layer]
    work = images.start[controls * outputs] * controls
    for u in range(controls):
        q = images.immediate[u]
        for y in range(outputs):
            pair, base, least = u * outputs + y, points.base[y], math.inf
            for a in range(controls):
                total = 0.0
                for e in range(images.start[pair], images.start[pair + 1]):
                    total += images.mass[e] * informed[images.state[e], a]
                base[a], least = total, min(least, total)
            points.value[pair] = least
            q += least

        for y in range(outputs if q < ceiling else 0):
            pair, base, lacking, low = u * outputs + y, points.base[y], -1, 0
            if images.total[pair] == 0:
                continue
            for e in range(images.start[pair], images.start[pair + 1]):
                dense[images.state[e]] = images.mass[e]
                lacking &= ~(1 << images.state[e] % BITS)
            for a in range(controls):
                level[a] = base[a]
                if level[a] < level[low]:
                    low = a
            work += points.filled[layer]
            for p in range(points.filled[layer] - 1, -1, -1):
                if supports[p] & lacking:
                    continue
                # Leave a belief as soon as it cannot raise the lowest control's level.
                share, e, needed = math.inf, start[p], level[low] - base[low]
                while e < start[p + 1] and share * gain[p, low] > needed:
                    share = min(share, dense[state[e]] * inverse[e])
                    e += 1
                work += 6 + 2 * (e - start[p])
                if share * gain[p, low] > needed:
                    for a in range(controls):
                        level[a] = max(level[a], base[a] + share * gain[p, a])
                    for a in range(controls):
                        if level[a] < level[low]:
                            low = a
            points.value[pair] = level[low]
            for e in range(images.start[pair], images.start[pair + 1]):
                dense[images.state[e]] = 0.0

        points.q[u] = images.immediate[u]
        for pair in range(u * outputs, (u + 1) * outputs):
            points.q[u] += points.value[pair]
    return work
