"""The bound from above: the nodes of a policy graph, each with the alpha vector of its cost.

A node never changes, and outlives every node that leads to it, so its vector stays true. Backups
search only the nodes in the *table*. Each of those has a *witness*: the sum of the beliefs for
which it was chosen, by which it earns its place there.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from adaptctl._numba.jit import inner, kernel, subroutine
from adaptctl._numba.simd import count_from, filled, if_less, lesser, load, smallest, where_smallest
from adaptctl.arrays import Bools, Floats, Int32s, Ints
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
from adaptctl.planning.scale import FORBIDDEN, ROUNDING
from adaptctl.planning.tables import reserve, scratch

PAGE = 32  # vectors that are scored at a time
ENTRIES, MAX_ENTRIES = 12_000_000, 32_000_000  # of all vectors; a table takes half as many
FEWEST = 400  # vectors of the widest block, for which that grows


class GraphNodes(NamedTuple):
    size: Ints  # (1,)
    block: Int32s
    control: Int32s
    successor: Int32s  # (capacity, M); NONE after an output that cannot occur
    place: Ints  # (capacity + 1,) in `vectors` and `witnesses`
    vectors: Floats
    witnesses: NDArray[np.float32]
    use: Floats  # the mass of the witness
    listed: Bools  # whether it is in the table
    usual: Int32s  # (blocks, P, M) the successor last chosen, for beliefs that rule the output out
    choice: Int32s  # (P, M) the successors chosen at the last belief
    q: Floats  # (P,) at the last belief
    ahead: Floats  # (slots,) scratch
    slot: Slots  # (slots + 1,) scratch, for a witness
    mass: Floats


class Table(NamedTuple):
    """Pages of vectors by column, so that a sparse belief reads only its own rows."""

    size: Ints  # (1,) pages
    rows: Floats  # (capacity, PAGE)
    first_row: Ints  # (pages + 1,)
    node: Int32s  # (pages * PAGE,)
    previous: Ints  # (pages,) of the same block
    last: Ints  # (blocks,) page
    filled: Ints  # (blocks,) nodes
    room: int  # the entries that a pruning may leave


def new_nodes(blocks: Blocks) -> tuple[GraphNodes, Table]:
    controls, outputs, slots = blocks.shows.shape
    count = len(blocks.after)
    most = int(np.clip(FEWEST * np.diff(blocks.start).max(), ENTRIES, MAX_ENTRIES))
    room = most + 2 * controls * slots
    capacity = ENTRIES // (outputs + 8) + 2 * controls * count
    nodes = GraphNodes(
        scratch(1, np.int64),
        reserve(capacity, dtype=np.int32),
        reserve(capacity, dtype=np.int32),
        reserve(capacity, outputs, dtype=np.int32),
        reserve(capacity + 1, dtype=np.int64),
        reserve(room),
        reserve(room, dtype=np.float32),
        reserve(capacity),
        reserve(capacity, dtype=np.bool_),
        np.zeros_like(blocks.after),
        scratch((controls, outputs), np.int32),
        scratch(controls),
        scratch(slots),
        scratch(slots + 1, np.uint32),
        scratch(slots + 1),
    )
    rows = most // 2 // PAGE + slots * (2 + controls * (1 + outputs) // PAGE)
    table = Table(
        scratch(1, np.int64),
        reserve(rows, PAGE),
        reserve(rows + 1, dtype=np.int64),
        reserve(rows * PAGE, dtype=np.int32),
        reserve(rows, dtype=np.int64),
        np.full(count, NONE),
        scratch(count, np.int64),
        most // 4,
    )
    return nodes, table


@inner
def entries(nodes: GraphNodes, node: int) -> slice:
    """Of a node's vector, and of its witness."""
    return slice(nodes.place[node], nodes.place[node + 1])


@subroutine
def best_node(
    blocks: Blocks, table: Table, images: BlockImages, belief: Belief
) -> tuple[int, float]:
    """In the table, with its cost."""
    least, where = filled(math.inf, PAGE), filled(0.0, PAGE)
    page = table.last[belief.block]
    while page != NONE:
        shift, costs = table.first_row[page] - blocks.start[belief.block], filled(0.0, PAGE)
        for k in range(belief.slot.size):
            costs = costs + belief.mass[k] * load(table.rows, (shift + belief.slot[k], 0), PAGE)
        where = if_less(costs, least, count_from(float(page * PAGE), PAGE), where)
        least, page = lesser(costs, least), table.previous[page]
    images.work[0] += 25 + (4 + 2 * belief.slot.size) * (1 + table.filled[belief.block] // PAGE)
    return widened(table.node[where_smallest(least, where)]), smallest(least)


@subroutine
def enter(nodes: GraphNodes, table: Table, node: int) -> None:
    """Put a node in the table, if there is room."""
    block, vector = nodes.block[node], nodes.vectors[entries(nodes, node)]
    column = table.filled[block] % PAGE
    if column == 0:
        page = table.size[0]
        first = table.first_row[page]
        if first + vector.size > len(table.rows):
            return
        table.size[0], table.first_row[page + 1] = page + 1, first + vector.size
        table.previous[page], table.last[block] = table.last[block], page
        for row in range(first, first + vector.size):
            for k in range(PAGE):
                table.rows[row, k] = FORBIDDEN
    page = table.last[block]
    for i in range(vector.size):
        table.rows[table.first_row[page] + i, column] = vector[i]
    table.node[page * PAGE + column], nodes.listed[node] = node, True
    table.filled[block] += 1


@subroutine
def write_vector(blocks: Blocks, nodes: GraphNodes, images: BlockImages, node: int) -> None:
    """alpha = c[u] + discount * A[u] @ (sum over y of B[u][:, y] * alpha of successor y)."""
    block, u = nodes.block[node], nodes.control[node]
    after, cleared, work = blocks.after[block, u], NONE, 20
    for y in range(after.size):
        if after[y] != NONE and after[y] != cleared:
            cleared = after[y]
            ahead = nodes.ahead[blocks.start[cleared] : blocks.start[cleared + 1]]
            for j in range(ahead.size):
                ahead[j] = 0.0
    for y in range(after.size):
        if after[y] != NONE:
            first, later = (
                blocks.start[after[y]],
                nodes.vectors[entries(nodes, nodes.successor[node, y])],
            )
            ahead, shows = nodes.ahead[first:], blocks.shows[u, y, first:]
            for j in range(later.size):
                ahead[j] += shows[j] * later[j]
            work += 10 + later.size // 4
    vector, first = nodes.vectors[entries(nodes, node)], blocks.start[block]
    start, cost = blocks.move_start[u, first:], blocks.cost[u, first:]
    for i in range(vector.size):
        total = 0.0
        for e in range(start[i], start[i + 1]):
            total += blocks.move_probability[e] * nodes.ahead[blocks.move_target[e]]
        vector[i] = cost[i] + blocks.discount * total
    images.work[0] += work + vector.size + widened(start[vector.size] - start[0])


@inner
def credit(blocks: Blocks, nodes: GraphNodes, node: int, belief: Belief, weight: float) -> None:
    """Add a belief to a node's witness."""
    shift, total = nodes.place[node] - blocks.start[belief.block], 0.0
    for k in range(belief.slot.size):
        nodes.witnesses[np.uint64(shift + belief.slot[k])] += weight * belief.mass[k]
        total += belief.mass[k]
    nodes.use[node] += weight * total


@subroutine
def try_control(
    blocks: Blocks,
    nodes: GraphNodes,
    table: Table,
    images: BlockImages,
    belief: Belief,
    u: int,
    cutoff: float,
) -> float:
    """Choose a successor for each output, and return Q. Masses below `cutoff` may be ignored."""
    q = spread(blocks, images, belief, u)
    for y in range(images.size.size):
        if images.size[y]:
            if cutoff > 0:
                trim(images, y, cutoff)
            node, cost = best_node(blocks, table, images, image(blocks, images, belief.block, u, y))
            nodes.usual[belief.block, u, y] = node
            q += blocks.discount * cost
        nodes.choice[u, y] = nodes.usual[belief.block, u, y]
    nodes.q[u] = q
    return q


@inner
def draft(blocks: Blocks, nodes: GraphNodes, block: int, u: int) -> int:
    """Lay out the next node, with the successors last chosen; NONE if there is no room."""
    new = nodes.size[0]
    end = nodes.place[new] + blocks.start[block + 1] - blocks.start[block]
    if new == nodes.block.size or end > nodes.vectors.size:
        return NONE
    nodes.block[new], nodes.control[new], nodes.place[new + 1] = block, u, end
    nodes.use[new], nodes.listed[new] = 0.0, False
    for y in range(nodes.choice.shape[1]):
        nodes.successor[new, y] = nodes.choice[u, y]
    witness = nodes.witnesses[nodes.place[new] : end]
    for i in range(witness.size):
        witness[i] = 0.0
    return new


@subroutine
def back_up(
    blocks: Blocks,
    nodes: GraphNodes,
    table: Table,
    images: BlockImages,
    belief: Belief,
    hope: Floats,
    weight: float,
    cutoff: float,
    least_gain: float,
) -> None:
    """Add the best node for a belief, if it gains. No control costs less than its `hope`."""
    node, present = best_node(blocks, table, images, belief)
    best, least, tried = widened(nodes.control[node]), math.inf, NONE
    first = best
    for k in range(hope.size):
        u = (first + k) % hope.size
        if k == 0 or hope[u] < min(least, present):
            q, tried = try_control(blocks, nodes, table, images, belief, u, cutoff), u
            if q < least:
                best, least = u, q
    if tried != best:
        spread(blocks, images, belief, best)
    for y in range(images.size.size):
        if images.size[y]:
            after = image(blocks, images, belief.block, best, y)
            credit(blocks, nodes, nodes.choice[best, y], after, weight)
    needed = present - least_gain - ROUNDING * abs(present)
    new = draft(blocks, nodes, belief.block, best) if least < needed else NONE
    if new != NONE:
        write_vector(blocks, nodes, images, new)
        shift, cost = nodes.place[new] - blocks.start[belief.block], 0.0
        for k in range(belief.slot.size):
            cost += belief.mass[k] * nodes.vectors[shift + belief.slot[k]]
        if cost < needed:
            node, nodes.size[0] = new, new + 1
            enter(nodes, table, new)
            images.work[0] += 4 * nodes.vectors[entries(nodes, new)].size
    credit(blocks, nodes, node, belief, weight)


@kernel
def plan_q(
    blocks: Blocks, nodes: GraphNodes, table: Table, images: BlockImages, belief: Belief
) -> None:
    """Fill `nodes.q` and `nodes.choice` for every control, with no mass ignored."""
    for u in range(nodes.q.size):
        try_control(blocks, nodes, table, images, belief, u, 0.0)
