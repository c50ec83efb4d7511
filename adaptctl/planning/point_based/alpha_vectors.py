"""The bound from above: alpha vectors made by point-based backups, each the cost of a real plan.

Every vector is a *node*, with a control and a successor for each output. A layer searches only the
nodes of its *table*, where the one unused for longest makes room for a new one. A node that leaves
the table is kept while another needs it, so following the best vector does attain the bound.
"""

import math
from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import kernel
from adaptctl._numba.simd import (
    aligned_zeros,
    count_from,
    filled,
    if_less,
    lesser,
    load,
    smallest,
    where_smallest,
)
from adaptctl.arrays import Floats, Ints
from adaptctl.planning.point_based.successors import Images, SparseFactors
from adaptctl.planning.scale import FORBIDDEN, weighted

ROUND_OFF = 1e-13
LANES = 32  # vectors scored at a time


class Nodes(NamedTuple):
    vector: Floats  # (capacity, N)
    control: Ints
    layer: Ints
    successor: Ints  # (capacity, M)
    size: Ints  # (1,)


class AlphaTables(NamedTuple):
    vectors: Floats  # (layers, N, width): by column, so that a sparse belief reads only its rows
    node: Ints  # (layers, width)
    last_use: Ints  # (layers, width)
    filled: Ints  # (layers,)
    clock: Ints  # (1,)
    choice: Ints  # (layers, P * M + 1) the best column for each image, when it last had mass
    value: Floats  # (P * M + 1,) of each image
    q: Floats  # (P,)


def new_nodes(capacity: int, states: int, outputs: int) -> Nodes:
    control, layer = np.zeros((2, capacity), dtype=np.int64)
    successor = np.zeros((capacity, outputs), dtype=np.int64)
    return Nodes(np.empty((capacity, states)), control, layer, successor, np.zeros(1, np.int64))


def new_tables(layers: int, width: int, controls: int, states: int, outputs: int) -> AlphaTables:
    node, last_use = np.zeros((2, layers, width), dtype=np.int64)
    return AlphaTables(
        aligned_zeros(layers, states, width + -width % LANES + 8),  # rows in different cache sets
        node,
        last_use,
        np.zeros(layers, dtype=np.int64),
        np.zeros(1, dtype=np.int64),
        np.zeros((layers, controls * outputs + 1), dtype=np.int64),
        np.empty(controls * outputs + 1),
        np.empty(controls),
    )


def seed_layer(
    nodes: Nodes, tables: AlphaTables, layer: int, vectors: Floats, controls: Ints
) -> None:
    """Fill an empty layer with vectors that need no others."""
    count = len(vectors)
    new = nodes.size[0] + np.arange(count)
    nodes.vector[new], nodes.control[new], nodes.layer[new] = vectors, controls, layer
    nodes.successor[new] = new[:, None]
    nodes.size[0] += count
    tables.vectors[layer, :, :count], tables.node[layer, :count] = vectors.T, new
    tables.filled[layer] = count


@kernel
def score(tables: AlphaTables, images: Images, layer: int, first: int, last: int) -> int:
    """Find the best vector of a layer for images `first` up to `last`; return the work done."""
    table, count = tables.vectors[layer], tables.filled[layer]
    state, mass, work = images.state, images.mass, 0
    tables.clock[0] += 1
    for pair in range(first, last):
        e, end = images.start[pair], images.start[pair + 1]
        if e == end:
            tables.value[pair] = 0.0
            continue
        work += (end - e + 8) * (count + 8)
        lows, places = filled(math.inf, LANES), filled(0.0, LANES)
        for column in range(0, count, LANES):
            scores, here = filled(0.0, LANES), count_from(column, LANES)
            for entry in range(np.uint64(e), np.uint64(end)):
                scores += mass[entry] * load(table, (np.uint64(state[entry]), column), LANES)
            scores = if_less(here, count, scores, math.inf)
            lows, places = lesser(scores, lows), if_less(scores, lows, here, places)
        least, best = smallest(lows), where_smallest(lows, places)
        tables.value[pair], tables.choice[layer, pair] = least, best
        tables.last_use[layer, best] = tables.clock[0]
    return work // 6  # these operations run several at a time


@kernel
def back_up(
    steps: SparseFactors,
    images: Images,
    nodes: Nodes,
    tables: AlphaTables,
    stage: int,
    layer: int,
    ahead: int,
    width: int,
) -> int:
    """Add sigma's best vector to `layer`, if that gains; return the work done.

    The images must have been scored on layer `ahead`, and sigma itself on `layer`.
    """
    controls, states, outputs = tables.q.size, nodes.vector.shape[1], nodes.successor.shape[1]
    best = 0
    for u in range(controls):
        tables.q[u] = images.immediate[u]
        for pair in range(u * outputs, (u + 1) * outputs):
            tables.q[u] += tables.value[pair]
        if tables.q[u] < tables.q[best]:
            best = u
    new = nodes.size[0]
    needed = tables.q[best] + ROUND_OFF * abs(tables.q[best]) < tables.value[controls * outputs]
    if not (needed or tables.filled[layer] == 0) or new == len(nodes.vector):
        return 0

    move_weight = steps.move_weight[min(stage, len(steps.move_weight) - 1)]
    link_weight = steps.link_weight[min(stage, len(steps.link_weight) - 1)]
    offset, middle = steps.offset[min(stage, len(steps.offset) - 1)], steps.middle
    for m in range(middle.size):
        middle[m] = 0.0
    for y in range(outputs):
        pair = best * outputs + y
        successor = nodes.successor[new, y] = tables.node[ahead, tables.choice[ahead, pair]]
        after = nodes.vector[successor]
        for e in range(steps.link_start[pair], steps.link_start[pair + 1]):
            middle[steps.link_middle[e]] += weighted(link_weight[e], after[steps.link_state[e]])

    column = tables.filled[layer]
    if column < width:
        tables.filled[layer] += 1
    else:
        column = 0
        for k in range(tables.filled[layer]):
            if tables.last_use[layer, k] < tables.last_use[layer, column]:
                column = k
    for i in range(states):
        value, row = offset[best, i], i * controls + best
        for e in range(steps.move_start[row], steps.move_start[row + 1]):
            value += weighted(move_weight[e], middle[steps.move_middle[e]])
        nodes.vector[new, i] = tables.vectors[layer, i, column] = min(value, FORBIDDEN)
    nodes.control[new], nodes.layer[new], nodes.size[0] = best, layer, new + 1
    tables.node[layer, column], tables.last_use[layer, column] = new, tables.clock[0]
    return (move_weight.size + link_weight.size) // controls + 20 * states + width


@kernel
def _find_betters(nodes: Nodes, tables: AlphaTables, which: Ints, better: Ints) -> None:
    """For each node in `which`, a node of its layer's table that is nowhere worse, or itself."""
    for node in which:
        vector, layer, best, i = nodes.vector[node], nodes.layer[node], node, 0
        for k in range(tables.filled[layer]):
            rival = nodes.vector[tables.node[layer, k]]
            if rival[i] <= vector[i]:  # the state that beat the last rival mostly beats this one
                i = 0
                while i < vector.size and rival[i] <= vector[i]:
                    i += 1
                if i == vector.size:
                    vector, best, i = rival, tables.node[layer, k], 0
        better[node] = best


def collect(nodes: Nodes, tables: AlphaTables) -> None:
    """Drop the nodes that no plan in the tables needs, and close up the rest."""
    size = nodes.size[0]
    in_use = np.arange(tables.node.shape[1]) < tables.filled[:, None]
    better, kept = np.full(size, -1), np.zeros(size, dtype=bool)
    reached = tables.node[in_use]
    while reached.size:
        _find_betters(nodes, tables, reached[better[reached] < 0], better)
        fresh = np.unique(better[reached])
        fresh = fresh[~kept[fresh]]
        kept[fresh] = True
        reached = np.unique(nodes.successor[fresh])
    renumbered = (np.cumsum(kept) - 1)[better]
    old = np.flatnonzero(kept)
    for first in range(0, old.size, 1024):  # in blocks, so that the vectors are never held twice
        block = old[first : first + 1024]
        nodes.vector[first : first + block.size] = nodes.vector[block]
    nodes.successor[: old.size] = renumbered[nodes.successor[old]]
    nodes.control[: old.size], nodes.layer[: old.size] = nodes.control[old], nodes.layer[old]
    nodes.size[0] = old.size
    for layer, count in enumerate(tables.filled):
        columns, first_use = np.unique(renumbered[tables.node[layer, :count]], return_index=True)
        tables.filled[layer] = count = columns.size
        tables.node[layer, :count] = columns
        tables.last_use[layer, :count] = tables.last_use[layer, first_use]
        tables.vectors[layer, :, :count] = nodes.vector[columns].T
        tables.choice[layer] = 0
