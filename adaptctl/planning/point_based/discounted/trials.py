"""Trials: paths of beliefs from the start, which are then backed up from their far end.

A *walk* follows the plan, with detours, and improves only the plan. A *proving* trial follows the
most hopeful control to the widest gap, as in Smith and Simmons's HSVI, and improves both bounds.
"""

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
    spread,
    trim,
    widened,
)
from adaptctl.planning.point_based.discounted.nodes import GraphNodes, Table, back_up, best_node
from adaptctl.planning.point_based.discounted.points import (
    SawtoothPoints,
    informed_q,
    interpolate,
    least_at,
    look_ahead,
    most_hopeful,
    store,
)
from adaptctl.planning.tables import reserve, scratch

MAX_DEPTH = 1000
MAX_ENTRIES = 2_000_000  # of a path's beliefs
RANDOM = 0.03  # the chance of a random control at each step of a walk


class Path(NamedTuple):
    block: Ints  # (capacity,)
    start: Ints  # (capacity + 1,)
    slot: Slots
    mass: Floats
    q: Floats  # (capacity, P) bounds from below
    random: Ints  # (1,) the state of a linear congruential generator
    visits: Floats  # (blocks,) backups


class Aims(NamedTuple):
    """How finely trials work, which follows the present gap."""

    gap: float  # a trial ends where the discounted gap is below this
    cutoff: float  # masses below this may be ignored in choosing successors
    least_gain: float  # of a new node
    until: int  # the work at which no new trial starts


def new_path(blocks: Blocks, capacity: int = MAX_DEPTH) -> Path:
    controls, _, slots = blocks.shows.shape
    return Path(
        scratch(capacity, np.int64),
        scratch(capacity + 1, np.int64),
        reserve(MAX_ENTRIES + slots, dtype=np.uint32),
        reserve(MAX_ENTRIES + slots),
        reserve(capacity, controls),
        np.ones(1, np.int64),
        scratch(len(blocks.after)),
    )


@inner
def _uniform(path: Path) -> float:
    path.random[0] = path.random[0] * 6364136223846793005 + 1442695040888963407
    return (path.random[0] >> 11 & (1 << 53) - 1) / (1 << 53)


@inner
def _draw(path: Path, weights: Floats) -> int:
    total, chosen = 0.0, 0
    for k in range(weights.size):
        total += weights[k]
    left = total * _uniform(path)
    for k in range(weights.size):
        if weights[k] > 0 and left >= 0:
            chosen, left = k, left - weights[k]
    return chosen


@inner
def belief_at(path: Path, depth: int) -> Belief:
    first, last = path.start[depth], path.start[depth + 1]
    return Belief(path.block[depth], path.slot[first:last], path.mass[first:last])


@inner
def put(path: Path, depth: int, belief: Belief, total: float) -> bool:
    """Normalised; False if there is no room."""
    first = path.start[depth]
    if depth == path.block.size or first + belief.slot.size > path.slot.size or total < 1e-200:
        return False
    path.block[depth], path.start[depth + 1] = belief.block, first + belief.slot.size
    for k in range(belief.slot.size):
        path.slot[first + k], path.mass[first + k] = belief.slot[k], belief.mass[k] / total
    return True


@subroutine
def _walk(
    blocks: Blocks,
    nodes: GraphNodes,
    table: Table,
    points: SawtoothPoints,
    images: BlockImages,
    path: Path,
    aims: Aims,
) -> int:
    """Return the path's length. A detour takes the control that the informed bound favours: at
    the belief, or in a state drawn from it (as in Shani, Brafman and Shimony's FSVI).
    """
    detours, in_state = _uniform(path) ** 2, _uniform(path) < 0.5
    depth, fading = 0, 1.0
    while True:
        belief, q = belief_at(path, depth), path.q[depth]
        informed_q(points, images, belief, q)
        node, cost = best_node(blocks, table, images, belief)
        u, chance = least_at(q), _uniform(path)
        if depth and fading * (cost - q[u]) <= aims.gap:
            return depth + 1
        if chance > 1 - RANDOM:
            u = int(_uniform(path) * q.size)
        elif chance > detours:
            u = widened(nodes.control[node])
        elif in_state:
            u = least_at(points.informed[belief.slot[_draw(path, belief.mass)]])
        spread(blocks, images, belief, u)
        y = _draw(path, images.total)
        trim(images, y, 0.1 * aims.cutoff * images.total[y])
        depth, fading = depth + 1, fading * blocks.discount
        if not put(path, depth, image(blocks, images, belief.block, u, y), images.total[y]):
            return depth


@subroutine
def descend(
    blocks: Blocks,
    table: Table,
    points: SawtoothPoints,
    images: BlockImages,
    path: Path,
    depth: int,
    aim: float,
) -> bool:
    """Go one step on, if some belief ahead has a gap that keeps the first one's above `aim`."""
    belief = belief_at(path, depth)
    if depth == 0:
        interpolate(points, images, belief, path.q[0])
    u = most_hopeful(blocks, points, images, belief, path.q[depth])
    if points.fresh[u] == 1:
        look_ahead(blocks, points, images, belief, u)
    depth, aim, widest, most = depth + 1, aim / blocks.discount ** (depth + 1), NONE, 0.0
    for y in range(images.size.size):
        if images.size[y]:
            after = image(blocks, images, belief.block, u, y)
            cost = best_node(blocks, table, images, after)[1]
            excess = cost - points.levels[y, least_at(points.levels[y])] - aim * images.total[y]
            if excess > most:
                widest, most = y, excess
    if widest == NONE:
        return False
    total = images.total[widest]
    if not put(path, depth, image(blocks, images, belief.block, u, widest), total):
        return False
    for u in range(path.q.shape[1]):
        path.q[depth, u] = points.levels[widest, u] / total
    return True


@kernel
def run_trials(
    blocks: Blocks,
    nodes: GraphNodes,
    table: Table,
    points: SawtoothPoints,
    images: BlockImages,
    path: Path,
    root: Belief,
    aims: Aims,
    proving: bool,
) -> None:
    put(path, 0, root, 1.0)
    while images.work[0] < aims.until:
        if proving:
            length = 1
            while descend(blocks, table, points, images, path, length - 1, aims.gap):
                length += 1
        else:
            length = _walk(blocks, nodes, table, points, images, path, aims)
        for depth in range(length - 1, -1, -1):
            belief, q, weight = belief_at(path, depth), path.q[depth], blocks.discount**depth
            if proving:
                most_hopeful(blocks, points, images, belief, q)
                store(points, images, belief, q)
            back_up(blocks, nodes, table, images, belief, q, weight, aims.cutoff, aims.least_gain)
            path.visits[belief.block] += 1
        if proving and length == 1:  # the aim is reached
            return
