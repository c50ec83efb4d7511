"""The model, cut into blocks of states such that every belief after the start lies in one block.

What the controller always knows, such as a robot's own position, picks the block (Ong, Png, Hsu
and Lee's mixed observability). Here the blocks are found from the zeros of the model. Vectors and
beliefs then cover one block only. States are renumbered as *slots*, block by block; a start that
spans several blocks gets one more, with slots of its own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from adaptctl._numba.jit import inner, kernel, subroutine
from adaptctl.arrays import Floats, Int32s, Ints
from adaptctl.model.moves import Moves, spans
from adaptctl.planning.tables import reserve, scratch

Slots = NDArray[np.uint32]  # indexing with an unsigned number needs no test of its sign
widened = cast(Callable[[Any], int], np.int64)  # in a kernel, `int` would keep a narrow type
NONE = -1
FEW_STATES = 64  # one block holds so few, and its vectors then serve every belief


class Blocks(NamedTuple):
    start: Ints  # (blocks + 1,) of each one's slots
    state: Ints  # (slots,)
    after: Int32s  # (blocks, P, M) the next block, or NONE if the output cannot occur
    move_start: Slots  # (P, slots + 1)
    move_target: Slots
    move_probability: Floats
    shows: Floats  # (P, M, slots)
    cost: Floats  # (P, slots) centred
    discount: float


class Belief(NamedTuple):
    """Without its zeros, in no particular order."""

    block: int
    slot: Slots
    mass: Floats


class BlockImages(NamedTuple):
    """A belief after one control, for each output. They are not normalised."""

    slot: Slots  # (M, widest block + 1)
    mass: Floats
    size: Ints  # (M,)
    total: Floats  # (M,) the output's probability
    reached: Slots  # (slots + 1,) scratch
    predicted: Floats  # (slots,) scratch, all zero between calls
    work: Ints  # (1,) all that the search has done, in about nanoseconds


def part_of(blocks: Blocks, belief: Floats, block: int) -> Belief:
    """What a block holds of a belief over all states."""
    first, last = blocks.start[block : block + 2]
    mass = belief[blocks.state[first:last]]
    inside = np.flatnonzero(mass > 1e-300)
    return Belief(block, (first + inside).astype(np.uint32), mass[inside])


def new_images(blocks: Blocks) -> BlockImages:
    _, outputs, slots = blocks.shows.shape
    shape = outputs, int(np.diff(blocks.start).max()) + 1
    return BlockImages(
        reserve(*shape, dtype=np.uint32),
        reserve(*shape),
        scratch(outputs, np.int64),
        scratch(outputs),
        scratch(slots + 1, np.uint32),
        scratch(slots),
        scratch(1, np.int64),
    )


def new_blocks(
    moves: Moves, emission: Floats, cost: Floats, discount: float, root: Floats
) -> tuple[Blocks, int]:
    """With the block of `root`."""
    controls, states, outputs = emission.shape
    support, label = np.flatnonzero(root), np.zeros(states, np.int64)
    if states > FEW_STATES:
        label = _labels(moves, emission, support)
    if 2 * np.bincount(label[label != NONE]).max() > states:
        label = np.zeros(states, np.int64)
    state = np.argsort(label, kind="stable")[np.count_nonzero(label == NONE) :]
    slot, block = np.zeros(states, np.uint32), label[state]
    slot[state], home = np.arange(state.size), int(label[support[0]])
    if home == NONE or (label[support] != home).any():
        home = int(block[-1]) + 1
        state, block = np.append(state, support), np.append(block, np.full(support.size, home))

    own = (np.arange(controls)[:, None] * states + state).ravel()
    start, move = spans(moves.start[own], np.diff(moves.start)[own])
    rows = np.arange(controls)[:, None] * state.size + np.arange(state.size + 1)
    blocks = Blocks(
        block.searchsorted(np.arange(block[-1] + 2)),
        state,
        np.full((block[-1] + 1, controls, outputs), NONE, np.int32),
        start[rows].astype(np.uint32),
        slot[moves.target[move]],
        moves.probability[move],
        np.ascontiguousarray(emission.transpose(0, 2, 1)[:, :, state]),
        np.ascontiguousarray(cost[:, state]),
        float(discount),
    )
    _link(blocks, block)
    return blocks, home


def _labels(moves: Moves, emission: Floats, support: Ints) -> Ints:
    """Each state's block, or NONE if it is never reached."""
    controls, states, outputs = emission.shape
    parent, queue = np.arange(states + 1), np.append(support, np.full(states, NONE))
    shown = np.full((states + 1, controls * outputs), NONE, np.int32)
    pending = reserve(shown.size + 1, 2, dtype=np.int32)
    _merge_images(moves, emission, queue, support.size, parent, shown, pending)
    label, reached = np.full(states, NONE), queue[support.size :]
    reached = reached[reached != NONE]
    label[reached] = np.unique(parent[reached], return_inverse=True)[1]
    return label


@inner
def _find(parent: Ints, state: int) -> int:
    while parent[state] != state:
        parent[state] = parent[parent[state]]
        state = parent[state]
    return state


@inner
def _unite(parent: Ints, shown: Int32s, pending: Int32s, one: int, other: int) -> None:
    """Two blocks become one, and so must the blocks that follow them."""
    pending[0, 0], pending[0, 1], count = one, other, 1
    while count:
        count -= 1
        kept, lost = _find(parent, pending[count, 0]), _find(parent, pending[count, 1])
        parent[lost] = kept
        for pair in range(shown.shape[1] if kept != lost else 0):
            if shown[kept, pair] == NONE:
                shown[kept, pair] = shown[lost, pair]
            elif shown[lost, pair] != NONE:
                pending[count, 0], pending[count, 1] = shown[kept, pair], shown[lost, pair]
                count += 1


@kernel
def _merge_images(
    moves: Moves,
    emission: Floats,
    queue: Ints,
    starts: int,
    parent: Ints,
    shown: Int32s,
    pending: Int32s,
) -> None:
    """Congruence closure by union-find. `shown[block, pair]` is a state that can follow.

    The queue begins with the start's states, which count as block N, and gains those reached.
    """
    controls, states, outputs = emission.shape
    for j in range(states):
        parent[j] = NONE
    head, tail = 0, starts
    while head < tail:
        i = queue[head]
        for u in range(controls):
            for e in range(moves.start[u * states + i], moves.start[u * states + i + 1]):
                j = moves.target[e]
                if parent[j] == NONE:
                    parent[j] = queue[tail] = j
                    tail += 1
                for y in range(outputs):
                    if emission[u, j, y] > 0:
                        block, pair = states if head < starts else _find(parent, i), u * outputs + y
                        if shown[block, pair] == NONE:
                            shown[block, pair] = j
                        _unite(parent, shown, pending, shown[block, pair], j)
        head += 1
    for head in range(starts, tail):
        parent[queue[head]] = _find(parent, queue[head])


@kernel
def _link(blocks: Blocks, block: Ints) -> None:
    controls, outputs, slots = blocks.shows.shape
    for u in range(controls):
        for i in range(slots):
            for e in range(blocks.move_start[u, i], blocks.move_start[u, i + 1]):
                j = blocks.move_target[e]
                for y in range(outputs):
                    if blocks.shows[u, y, j] > 0:
                        blocks.after[block[i], u, y] = block[j]


@subroutine
def spread(blocks: Blocks, images: BlockImages, belief: Belief, u: int) -> float:
    """Fill `images` for one control, and return the step's mean cost."""
    start, reached, predicted = blocks.move_start[u], images.reached, images.predicted
    count, cost, work = np.uint64(0), 0.0, 30
    for k in range(belief.slot.size):
        i, mass = belief.slot[k], belief.mass[k]
        cost += mass * blocks.cost[u, i]
        for e in range(start[i], start[i + np.uint32(1)]):
            j, moved = blocks.move_target[e], mass * blocks.move_probability[e]
            reached[count] = j
            count += np.uint64((predicted[j] == 0) & (moved > 0))
            predicted[j] += moved
            work += 2
    for y in range(images.size.size):
        size, total = np.uint64(0), 0.0
        if blocks.after[belief.block, u, y] != NONE:
            slot, masses, shows = images.slot[y], images.mass[y], blocks.shows[u, y]
            for r in range(count):
                j = reached[r]
                slot[size], masses[size] = j, predicted[j] * shows[j]
                total += masses[size]
                size += np.uint64(masses[size] > 1e-300)
            work += 5 + widened(count)
        images.size[y], images.total[y] = size, total
    for r in range(count):
        predicted[reached[r]] = 0.0
    images.work[0] += work + 2 * belief.slot.size + images.size.size
    return cost


@inner
def image(blocks: Blocks, images: BlockImages, block: int, u: int, y: int) -> Belief:
    """Of the belief in `block` that was last spread, under control u."""
    size = images.size[y]
    return Belief(widened(blocks.after[block, u, y]), images.slot[y, :size], images.mass[y, :size])


@inner
def trim(images: BlockImages, y: int, cutoff: float) -> None:
    """Drop the masses of an image that are below `cutoff` and far below its largest."""
    slot, mass, peak = images.slot[y], images.mass[y], 0.0
    for k in range(images.size[y]):
        peak = max(peak, mass[k])
    least, size, kept = min(cutoff, 0.02 * peak), np.uint64(0), 0.0
    for k in range(images.size[y]):
        value = mass[k]
        slot[size], mass[size] = slot[k], value
        kept += value if value >= least else 0.0
        size += np.uint64(value >= least)
    factor = images.total[y] / kept
    for k in range(size):
        mass[k] *= factor
    images.work[0] += 2 * images.size[y]
    images.size[y] = size
