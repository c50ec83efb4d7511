"""Raising the bound from below on a core of its own, while another improves the plan.

For a round, each side reads only a copy of what the other writes. So neither waits, and the result
does not depend on their speeds, or on whether they run at the same time.
"""

from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import kernel
from adaptctl.arrays import Floats, Ints
from adaptctl.planning.point_based.discounted.blocks import Belief, BlockImages, Blocks
from adaptctl.planning.point_based.discounted.nodes import GraphNodes, Table, back_up
from adaptctl.planning.point_based.discounted.points import (
    LowerBound,
    SawtoothPoints,
    most_hopeful,
    store,
)
from adaptctl.planning.point_based.discounted.trials import (
    Aims,
    Path,
    belief_at,
    descend,
    new_path,
    put,
)
from adaptctl.planning.tables import reserve, scratch

MAX_NOTED = 20_000  # beliefs
CORNERS = 0.08  # their share of this side's work


class Notes(NamedTuple):
    """The beliefs that the prover backed up, in that order, for the plan to back up too."""

    size: Ints  # (1,)
    beliefs: Path
    weight: Floats


def _new_notes(blocks: Blocks) -> Notes:
    return Notes(scratch(1, np.int64), new_path(blocks, MAX_NOTED), reserve(MAX_NOTED))


@kernel
def _prove(
    blocks: Blocks,
    table: Table,
    points: SawtoothPoints,
    images: BlockImages,
    path: Path,
    notes: Notes,
    root: Belief,
    aims: Aims,
    length: int,
    descending: bool,
) -> tuple[int, bool]:
    """Proving trials, from where the last was left. One may be far longer than a round."""
    while images.work[0] < aims.until:
        if length == 0:
            length, descending = 1, put(path, 0, root, 1.0)
        if descending:
            descending = descend(blocks, table, points, images, path, length - 1, aims.gap)
            length += descending
            continue
        length, k = length - 1, notes.size[0]
        belief, q = belief_at(path, length), path.q[length]
        most_hopeful(blocks, points, images, belief, q)
        store(points, images, belief, q)
        if put(notes.beliefs, k, belief, 1.0):
            notes.size[0], notes.weight[k] = k + 1, blocks.discount**length
            for u in range(q.size):
                notes.beliefs.q[k, u] = q[u]
    return length, descending


@kernel
def replay(
    blocks: Blocks,
    nodes: GraphNodes,
    table: Table,
    images: BlockImages,
    notes: Notes,
    visits: Floats,
    aims: Aims,
) -> None:
    for k in range(notes.size[0]):
        if images.work[0] >= aims.until:
            return
        belief, q, weight = belief_at(notes.beliefs, k), notes.beliefs.q[k], notes.weight[k]
        back_up(blocks, nodes, table, images, belief, q, weight, aims.cutoff, aims.least_gain)
        visits[belief.block] += 1


class Prover:
    def __init__(self, blocks: Blocks, below: LowerBound, table: Table) -> None:
        self._blocks, self._below, self._table = blocks, below, table
        self._rows, self._path = reserve(*table.rows.shape), new_path(blocks)
        self.notes, self._writing = _new_notes(blocks), _new_notes(blocks)
        self._on_corners, self._paused = 0, (0, False)

    @property
    def work(self) -> int:
        return int(self._below.images.work[0])

    def exchange(self) -> None:
        """Between rounds: copy the plan's table, and give `points` and `notes` to the plan."""
        table, points = self._table, self._below.points
        first_row = table.first_row[: table.size[0] + 1].copy()
        self._rows[: first_row[-1]] = table.rows[: first_row[-1]]
        self._frozen = table._replace(  # its trials want the best node's cost, but not its name
            rows=self._rows,
            first_row=first_row,
            previous=table.previous[: table.size[0]].copy(),
            last=table.last.copy(),
            filled=table.filled.copy(),
        )
        self.points = points._replace(informed=points.informed.copy())  # all that walks read
        self.notes, self._writing = self._writing, self.notes
        self._writing.size[0] = 0

    def run(self, root: Belief, aims: Aims, work: int) -> None:
        below, began = self._below, self.work
        if self._on_corners < CORNERS * began:
            below.raise_corners(work // 2)
            self._on_corners += self.work - began
        state = self._blocks, self._frozen, below.points, below.images, self._path, self._writing
        self._paused = _prove(*state, root, aims._replace(until=began + work), *self._paused)
