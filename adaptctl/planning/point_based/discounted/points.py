"""The bound from below: a sawtooth for each control, as in `sawtooth_bound`, for each block."""

import math
from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import inner, kernel, subroutine
from adaptctl.arrays import Floats, Ints
from adaptctl.planning.point_based.discounted.blocks import (
    NONE,
    Belief,
    BlockImages,
    Blocks,
    Slots,
    image,
    new_images,
    part_of,
    spread,
    widened,
)
from adaptctl.planning.scale import ROUNDING
from adaptctl.planning.tables import reserve, scratch

MAX_ENTRIES = 6_000_000  # of the stored beliefs
MAX_POINTS = 1 << 17
LEADING = 4  # of a stored belief's entries: the largest come first, as they rule out the most


class SawtoothPoints(NamedTuple):
    informed: Floats  # (slots, P)
    size: Ints  # (1,)
    last: Ints  # (blocks,) point
    previous: Ints  # of the same block
    start: Ints  # (capacity + 1,)
    slot: Slots
    inverse: Floats  # 1 / probability
    support: Ints  # a bit for each slot, modulo 63
    q: Floats  # (capacity, P)
    gain: Floats  # (capacity, P) over the informed bound
    digest: Ints  # of the belief, rounded
    buckets: Ints  # a hash table of points, each plus 1
    levels: Floats  # (M, P) the bounds on Q at each image
    base: Floats  # (P,) scratch
    fresh: Ints  # (P,) scratch
    dense: Floats  # (slots,) scratch, all zero between calls


def new_points(blocks: Blocks, informed: Floats) -> SawtoothPoints:
    controls, outputs, slots = blocks.shows.shape
    capacity, entries = min(MAX_POINTS, MAX_ENTRIES // (2 * controls)), MAX_ENTRIES + slots
    return SawtoothPoints(
        np.ascontiguousarray(informed.T[blocks.state]),
        scratch(1, np.int64),
        np.full(len(blocks.after), NONE),
        reserve(capacity, dtype=np.int64),
        reserve(capacity + 1, dtype=np.int64),
        reserve(entries, dtype=np.uint32),
        reserve(entries),
        reserve(capacity, dtype=np.int64),
        reserve(capacity, controls),
        reserve(capacity, controls),
        reserve(capacity, dtype=np.int64),
        reserve(2 * MAX_POINTS, dtype=np.int64),
        scratch((outputs, controls)),
        scratch(controls),
        scratch(controls, np.int64),
        scratch(slots),
    )


@inner
def least_at(values: Floats) -> int:
    low = 0
    for k in range(values.size):
        if values[k] < values[low]:
            low = k
    return low


@subroutine
def informed_q(points: SawtoothPoints, images: BlockImages, belief: Belief, q: Floats) -> None:
    for u in range(q.size):
        total = 0.0
        for k in range(belief.slot.size):
            total += belief.mass[k] * points.informed[belief.slot[k], u]
        q[u] = total
    images.work[0] += 10 + q.size * (2 + belief.slot.size)


@subroutine
def interpolate(
    points: SawtoothPoints, images: BlockImages, belief: Belief, level: Floats
) -> float:
    """Fill `level` with a bound on each control's Q, and return the least."""
    base, dense, gain, lacking = points.base, points.dense, points.gain, -1
    informed_q(points, images, belief, base)
    for k in range(belief.slot.size):
        dense[belief.slot[k]] = belief.mass[k]
        lacking &= ~(1 << belief.slot[k] % 63)
    for u in range(level.size):
        level[u] = base[u]
    p, low, needed, work = points.last[belief.block], least_at(level), 0.0, 3 * belief.slot.size
    while p != NONE:
        work += 2
        if not points.support[p] & lacking:
            # Leave a belief as soon as it cannot raise the lowest control's level.
            e, end, rise = np.uint64(points.start[p]), np.uint64(points.start[p + 1]), gain[p, low]
            share = 1e300
            while e < end and share * rise > needed:
                share = min(share, dense[points.slot[e]] * points.inverse[e])
                e += np.uint64(1)
            work += 4 + widened(e) - points.start[p]
            if share * rise > needed:
                for u in range(level.size):
                    level[u] = max(level[u], base[u] + share * gain[p, u])
                low = least_at(level)
                needed = level[low] - base[low]
        p = points.previous[p]
    for k in range(belief.slot.size):
        dense[belief.slot[k]] = 0.0
    images.work[0] += work
    return level[low]


@subroutine
def look_ahead(
    blocks: Blocks, points: SawtoothPoints, images: BlockImages, belief: Belief, u: int
) -> float:
    """A bound on one control's Q, from the bounds at its images, which are left in `levels`."""
    q = spread(blocks, images, belief, u)
    for y in range(images.size.size):
        if images.size[y]:
            after = image(blocks, images, belief.block, u, y)
            q += blocks.discount * interpolate(points, images, after, points.levels[y])
    return q


@subroutine
def most_hopeful(
    blocks: Blocks, points: SawtoothPoints, images: BlockImages, belief: Belief, q: Floats
) -> int:
    """Raise the least of the bounds `q` by lookahead, until one stays the least."""
    for u in range(q.size):
        points.fresh[u] = 0
    u = least_at(q)
    latest = u
    while not points.fresh[u]:
        q[u], points.fresh[u] = max(q[u], look_ahead(blocks, points, images, belief, u)), 1
        latest, u = u, least_at(q)
    points.fresh[u] = 1 + (latest == u)  # 2 if `levels` and the images are this control's
    return u


@inner
def _write_gain(points: SawtoothPoints, p: int) -> None:
    for u in range(points.base.size):
        informed = 0.0
        for e in range(points.start[p], points.start[p + 1]):
            informed += points.informed[points.slot[e], u] / points.inverse[e]
        points.gain[p, u] = points.q[p, u] - informed - ROUNDING * abs(informed)


@subroutine
def store(points: SawtoothPoints, images: BlockImages, belief: Belief, q: Floats) -> None:
    """Keep bounds on Q at a belief. A stored belief that is nearly the same takes them instead."""
    digest, support, size = 0, 0, belief.slot.size
    for k in range(size):
        mixed = (widened(np.float32(belief.mass[k]).view(np.int32)) >> 3 << 32) + belief.slot[k]
        mixed *= 0x2545F4914F6CDD1D
        digest += (mixed ^ mixed >> 29) * 0x2545F4914F6CDD1D
        support |= 1 << belief.slot[k] % 63
    place = (digest >> 32) % points.buckets.size
    while points.buckets[place] and points.digest[points.buckets[place] - 1] != digest:
        place = (place + 1) % points.buckets.size
    p = points.buckets[place] - 1
    images.work[0] += 50 + size * (10 + 2 * q.size)
    if p == NONE:
        p, first = points.size[0], points.start[points.size[0]]
        if p == len(points.q) or first + size > points.slot.size:
            return
        points.size[0], points.buckets[place], points.start[p + 1] = p + 1, p + 1, first + size
        points.previous[p], points.last[belief.block] = points.last[belief.block], p
        points.digest[p], points.support[p] = digest, support
        slot, inverse = points.slot[first : first + size], points.inverse[first : first + size]
        for k in range(size):
            slot[k], inverse[k] = belief.slot[k], 1 / belief.mass[k]
        for k in range(min(size, LEADING)):
            top = k + least_at(inverse[k:])
            slot[k], slot[top], inverse[k], inverse[top] = (
                slot[top],
                slot[k],
                inverse[top],
                inverse[k],
            )
        for u in range(q.size):
            points.q[p, u] = -math.inf
    # The stored belief holds `share` times this one, so the sawtooth carries the gain over.
    share = math.inf
    for e in range(points.start[p], points.start[p + 1]):
        points.dense[points.slot[e]] = 1 / points.inverse[e]
    for k in range(size):
        share = min(share, points.dense[belief.slot[k]] / belief.mass[k])
    for u in range(q.size):
        informed = here = 0.0
        for e in range(points.start[p], points.start[p + 1]):
            informed += points.informed[points.slot[e], u] * points.dense[points.slot[e]]
        for k in range(size):
            here += points.informed[belief.slot[k], u] * belief.mass[k]
        points.q[p, u] = max(points.q[p, u], informed + share * (q[u] - here))
        points.gain[p, u] = points.q[p, u] - informed - ROUNDING * abs(informed)
    for e in range(points.start[p], points.start[p + 1]):
        points.dense[points.slot[e]] = 0.0


@kernel
def _least_q(
    blocks: Blocks, points: SawtoothPoints, images: BlockImages, belief: Belief, q: Floats
) -> None:
    """Fill `q` with a bound on each control's Q."""
    informed_q(points, images, belief, q)
    for u in range(q.size):
        q[u] = max(q[u], look_ahead(blocks, points, images, belief, u))


@kernel
def _raise_corners(
    blocks: Blocks,
    points: SawtoothPoints,
    images: BlockImages,
    slots: Slots,
    homes: Ints,
    one: Floats,
    raised: Floats,
    until: int,
) -> int:
    """Back up the informed bound at certain states until the work is `until`; return how many."""
    count = 0
    while count < slots.size and images.work[0] < until:
        corner = Belief(homes[count], slots[count : count + 1], one)
        for u in range(raised.shape[1]):
            raised[count, u] = look_ahead(blocks, points, images, corner, u)
        count += 1
    changed = False
    for k in range(count):
        for u in range(raised.shape[1]):
            if raised[k, u] > points.informed[slots[k], u] + ROUNDING * abs(raised[k, u]):
                points.informed[slots[k], u], changed = raised[k, u], True
    for p in range(points.size[0] if changed else 0):
        _write_gain(points, p)
    images.work[0] += changed * points.start[points.size[0]] * raised.shape[1] * 2
    return count


class LowerBound:
    """In centred costs. `informed` (P, N) serves the states that no block holds."""

    def __init__(self, blocks: Blocks, informed: Floats) -> None:
        self._blocks, self._informed, self._corner = blocks, informed, 0
        self.points, self.images = new_points(blocks, informed), new_images(blocks)
        self._homes = np.repeat(np.arange(len(blocks.after)), np.diff(blocks.start))

    def least_q(self, belief: Belief) -> Floats:
        q = np.empty(len(self._informed))
        _least_q(self._blocks, self.points, self.images, belief, q)
        return q

    def lower_q(self, sigma: Floats) -> Floats:
        """At a belief over all states. To be told the block could only help."""
        told, rest = np.zeros(len(self._informed)), sigma.copy()
        homes = np.unique(self._homes[sigma[self._blocks.state] > 0]).tolist()
        # The last block may be the start's, which overlaps the others.
        whole = [block for block in homes[:1] + homes[-1:] if self._holds(block, sigma)]
        for block in whole[:1] or homes:
            part = part_of(self._blocks, rest, block)
            told += self.least_q(part)
            rest[self._blocks.state[part.slot]] = 0.0
        return np.maximum(told + self._informed @ rest, self._informed @ sigma)

    def _holds(self, block: int, sigma: Floats) -> bool:
        return part_of(self._blocks, sigma, block).slot.size == np.count_nonzero(sigma > 1e-300)

    def raise_corners(self, work: int) -> None:
        """Take the states in turn, for so much work."""
        slots = np.roll(np.arange(self._homes.size, dtype=np.uint32), -self._corner)
        raised = np.empty(self.points.informed.shape)
        self._corner += _raise_corners(
            self._blocks,
            self.points,
            self.images,
            slots,
            self._homes[slots],
            np.ones(1),
            raised,
            int(self.images.work[0]) + work,
        )
