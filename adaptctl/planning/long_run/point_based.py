"""Point-based modified policy iteration. Each point sigma has a node, and a backup chooses

    its successor after y:   the node whose vector is best at sigma @ G[u, y]
    its control:             argmin over u of Q(sigma, u)

Between backups, cheaper sweeps evaluate the graph that these choices make. Vectors are kept in
cost units. Each sweep tilts the moves by the least of them in each state, so that what remains is
linear in utilities of non-negative regrets, and is accurate at any gamma.
"""

import math
from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import inner, kernel
from adaptctl._numba.simd import aligned_zeros, filled, lesser, load, smallest, store
from adaptctl.arrays import Floats, Ints
from adaptctl.markov.chain import Indices
from adaptctl.planning.long_run.certainty import equivalent, from_utility, utility
from adaptctl.planning.long_run.problem import LongRunProblem, StepTables
from adaptctl.planning.long_run.sweeps import (
    LANES,
    Sweep,
    first_up_to,
    new_sweep,
    padded,
    sweep_back,
    sweep_work,
)
from adaptctl.planning.long_run.work import WorkCounter

FLOOR = 1e-100  # keeps what is possible from underflowing
DAMPING = 0.75  # a full step would never settle on a periodic chain
SURPRISE = 1e-6  # the weight of a move that the model rules out
TIE = 1e-10  # in units
MAX_OPERATIONS = 2e9
MAX_SWEEPS = 64
FREE = -1
WIDE = 2 * LANES  # vectors scored at a time
SWEPT = 0.01  # of the spread of the gains: a sweep that changes less is the last


class NodeTable(NamedTuple):
    """One for each point. Twins choose alike, and only the first of them is ever a successor."""

    control: Ints  # (K,)
    successor: Ints  # (K, M + 1)
    vectors: Floats  # (K, N)
    twin: Ints  # (K,)
    q: Floats  # (K, P)


class Tilt(NamedTuple):
    """The moves, tilted by their costs and by the values that follow."""

    outcome: Floats  # by move
    law: Floats  # by move
    offset: Floats  # by row: CE of the outcomes
    weights: Floats  # (N,) one information state, tilted by the offsets of one control
    mass: Floats  # by arrival, from those weights


class Scratch(NamedTuple):
    uniform: Floats  # (N,)
    least: Floats  # (N,)
    regret: Floats  # (N, columns + WIDE): utilities of the distinct vectors, above `least`
    owner: Ints  # by column: its vector
    column: Ints  # by vector
    scores: Floats  # by column
    live: Ints  # the arrivals that have mass
    weights: Floats  # of those that can show one output
    states: Indices  # and theirs
    choice: Ints  # (P, M + 1) successors at one point
    default: Ints  # (P, M + 1) successors from the uniform belief, for outputs a point rules out
    digest: Ints  # (K,)
    order: Ints  # the distinct nodes, by control


def new_tilt(steps: StepTables, states: int) -> Tilt:
    moves, rows = len(steps.law), len(steps.first) - 1
    return Tilt(*map(np.empty, (moves, moves, rows, states, len(steps.state))))


def back_up(
    problem: LongRunProblem,
    points: Floats,
    vectors: Floats,
    work: WorkCounter,
    control: Ints | None = None,
    tie: float = 0.0,
) -> NodeTable:
    """One backup, whose successors index `vectors`. `control` fixes the controls.

    Of choices within `tie` of each other the first wins, which makes for more twins.
    """
    limits = (max(tie, TIE * problem.unit), 1, 0.0)
    return _run(problem.steps, points, vectors, control, work, *limits)[0]


def iterate(
    problem: LongRunProblem,
    points: Floats,
    vectors: Floats,
    backups: int,
    tolerance: float,
    work: WorkCounter,
) -> tuple[NodeTable, bool]:
    """A closed graph, and whether the gains at the points came within `tolerance` of each other."""
    limits = (tolerance / 4, backups + 1, tolerance)
    nodes, settled = _run(problem.steps, points, vectors, None, work, *limits)
    return nodes._replace(successor=nodes.twin[nodes.successor]), settled


def _run(
    steps: StepTables,
    points: Floats,
    vectors: Floats,
    control: Ints | None,
    work: WorkCounter,
    tie: float,
    backups: int,
    tolerance: float,
) -> tuple[NodeTable, bool]:
    (count, states), controls, width = points.shape, len(steps.begin) - 1, steps.emission.shape[1]
    columns = max(count, len(vectors))
    table = np.empty((columns, states))
    table[: len(vectors)] = vectors
    nodes = NodeTable(
        np.empty(count, np.int64) if control is None else control.copy(),
        np.empty((count, width), np.int64),
        table,
        np.empty(count, np.int64),
        np.empty((count, controls)),
    )
    scratch = Scratch(
        np.full(states, 1 / states),
        np.empty(states),
        aligned_zeros(states, padded(columns, WIDE)),
        np.arange(columns),
        np.arange(columns),
        aligned_zeros(padded(columns, WIDE)),
        np.empty(len(steps.state), np.int64),
        np.empty(len(steps.state)),
        np.empty(len(steps.state), np.uint32),
        np.empty((controls, width), np.int64),
        np.empty((controls, width), np.int64),
        np.empty(count, np.int64),
        np.empty(count, np.int64),
    )
    tilt, sweep = new_tilt(steps, states), new_sweep(steps, states, columns)
    state = (steps, tilt, scratch, sweep, nodes, np.array(points, float, order="C"))
    operations, settled = _iterate(
        *state, control is not None, len(vectors), float(tie), int(backups), float(tolerance)
    )
    work.add(operations)
    return nodes._replace(vectors=table[nodes.twin]), settled


@inner
def tilt_moves(steps: StepTables, later: Floats, floor: float, tilt: Tilt) -> None:
    for move in range(steps.law.size):
        value = later[steps.state[steps.arrival[move]]]
        tilt.outcome[move] = steps.cost[move] + value
    for row in range(tilt.offset.size):
        a, b = steps.first[row], steps.first[row + 1]
        tilt.offset[row] = equivalent(
            steps.law[a:b], tilt.outcome[a:b], steps.gamma, floor, tilt.law[a:b]
        )


@inner
def predict(steps: StepTables, tilt: Tilt, sigma: Floats, u: int, floor: float) -> float:
    """Write the mass of each arrival after control u, and return CE of the move."""
    states, arrivals = sigma.size, steps.begin[u + 1] - steps.begin[u]
    value = equivalent(sigma, tilt.offset[u * states :], steps.gamma, floor, tilt.weights)
    for a in range(steps.begin[u], steps.begin[u + 1]):
        tilt.mass[a] = 0.0
    for i in range(states):
        weight = tilt.weights[i]
        if weight > 0.0:
            row = u * states + i
            first, end = np.uint64(steps.first[row]), np.uint64(steps.first[row + 1])
            if steps.first[row + 1] - steps.first[row] == arrivals:  # all of them, in order
                mass, law = tilt.mass[steps.begin[u] :], tilt.law[first:]
                for a in range(arrivals):
                    mass[a] += weight * law[a]
            else:
                for move in range(first, end):
                    tilt.mass[np.uint64(steps.arrival[move])] += weight * tilt.law[move]
    return value


@inner
def _successors(
    steps: StepTables, mass: Floats, s: Scratch, u: int, columns: int, tie: float, chosen: Ints
) -> tuple[float, int]:
    """Write the best vector after each output, or FREE. Return the mean regret, and the work."""
    live, mean, operations, scores = 0, 0.0, 0, s.scores
    for a in range(steps.begin[u], steps.begin[u + 1]):
        if mass[a] > 0.0:
            s.live[live] = a
            live += 1
    for y in range(chosen.size):
        total, shown = 0.0, 0
        for a in s.live[:live]:
            if steps.emission[a, y] > 0.0:
                s.weights[shown] = weight = max(mass[a] * steps.emission[a, y], 1e-300)
                s.states[shown] = steps.state[a]
                total, shown = total + weight, shown + 1
        chosen[y] = FREE
        if shown:
            lows = filled(math.inf, WIDE)
            for first in range(0, columns, WIDE):
                sums = filled(0.0, WIDE)
                for k in range(shown):
                    sums += s.weights[k] * load(s.regret, (s.states[k], np.uint64(first)), WIDE)
                store(scores, (np.uint64(first),), sums)
                lows = lesser(sums, lows)
            best = first_up_to(scores, smallest(lows) + tie * total)
            chosen[y] = s.owner[best]
            mean += scores[best] if y < chosen.size - 1 else 0.0
            operations += 60 + (shown + 2) * (columns + 2 * WIDE) // 8
    return mean, operations + 3 * live * chosen.size


@inner
def _choose(
    steps: StepTables,
    tilt: Tilt,
    s: Scratch,
    nodes: NodeTable,
    points: Floats,
    hold: bool,
    columns: int,
    tie: float,
) -> int:
    """Back up every point, after a pass that finds the successors for surprising outputs."""
    controls, width = s.choice.shape
    operations = 0
    for k in range(-1, len(points)):
        best, end = (nodes.control[k], nodes.control[k] + 1) if hold and k >= 0 else (0, controls)
        for u in range(best, end):
            value = predict(steps, tilt, s.uniform if k < 0 else points[k], u, FLOOR)
            for a in range(steps.begin[u], steps.begin[u + 1] if k < 0 else 0):
                tilt.mass[a] += SURPRISE
            chosen = s.default[u] if k < 0 else s.choice[u]
            mean, done = _successors(steps, tilt.mass, s, u, columns, tie, chosen)
            operations += done + 12 * points.shape[1] + steps.law.size // controls
            if k >= 0:
                nodes.q[k, u] = value + from_utility(mean, steps.gamma)
                best = u if nodes.q[k, u] < nodes.q[k, best] - tie else best
        if k < 0:
            continue
        nodes.control[k] = digest = best
        for y in range(width):
            successor = s.choice[best, y] if s.choice[best, y] != FREE else s.default[best, y]
            if y < width - 1:
                digest = digest * 6364136223846793005 + successor + 1
            nodes.successor[k, y] = successor if successor != FREE else s.choice[best, width - 1]
        s.digest[k], nodes.twin[k] = digest * controls + best, 0
        while s.digest[nodes.twin[k]] != s.digest[k]:
            nodes.twin[k] += 1
    return operations


@inner
def _measure(steps: StepTables, s: Scratch, vectors: Floats, columns: int, anchor: int) -> float:
    """Split the discounted vectors, less the shift that is returned, into `least` and `regret`."""
    shift = 0.0
    for j in range(s.least.size):
        least = math.inf
        for k in range(columns):
            least = min(least, vectors[s.owner[k], j])
        for k in range(columns):
            above = vectors[s.owner[k], j] - least if least < math.inf else 0.0
            s.regret[j, k] = utility(_discounted(above, steps.discount), steps.gamma)
        store(s.regret, (j, columns), filled(math.inf, WIDE))  # lanes that run over never win
        s.least[j] = least
        shift = least if j == anchor and least < math.inf else shift
    for j in range(s.least.size):
        s.least[j] = _discounted(s.least[j] - shift, steps.discount)
    return shift


@inner
def _discounted(value: float, discount: float) -> float:
    return value * discount if value < math.inf else value


@inner
def _line_up(s: Scratch, sweep: Sweep, nodes: NodeTable) -> int:
    """The distinct nodes in order of their controls, and how many they are."""
    count = 0
    for u in range(len(s.choice)):
        for k in range(nodes.twin.size):
            if nodes.twin[k] == k and nodes.control[k] == u:
                for y in range(sweep.successor.shape[1]):
                    sweep.successor[count, y] = s.column[nodes.successor[k, y]]
                s.order[count] = k
                count += 1
        sweep.begin[u + 1] = count
    return count


@inner
def _update(
    steps: StepTables,
    tilt: Tilt,
    s: Scratch,
    sweep: Sweep,
    nodes: NodeTable,
    columns: int,
    step: float,
    shift: float,
) -> float:
    """Move each vector toward the backup of its successors'. Return the spread of the changes."""
    states, low, high = s.least.size, math.inf, -math.inf
    sweep_back(steps, tilt.law, sweep, s.regret, columns)
    for n in range(sweep.begin[-1]):
        vector, offset = (
            nodes.vectors[s.order[n]],
            tilt.offset[nodes.control[s.order[n]] * states :],
        )
        for i in range(states):
            new, old = offset[i] + from_utility(sweep.moved[i, n], steps.gamma), vector[i] - shift
            if step < 1.0 and max(new, old) < math.inf:
                low, high = min(low, new - old), max(high, new - old)
                new = old + step * (new - old)
            vector[i] = new
    return high - low


@inner
def _spread_of_gains(
    steps: StepTables, tilt: Tilt, s: Scratch, nodes: NodeTable, points: Floats
) -> float:
    """Of T h - h over the points. Each point is also given the vector of its old twin."""
    low, high = math.inf, -math.inf
    for k in range(len(points)):
        vector = nodes.vectors[k]
        for j in range(vector.size):
            vector[j] = nodes.vectors[s.owner[s.column[k]], j]
        held = equivalent(points[k], vector, steps.gamma, 0.0, tilt.weights)
        gain = nodes.q[k, nodes.control[k]] - held
        if abs(gain) < math.inf:
            low, high = min(low, gain), max(high, gain)
    return high - low


@inner
def _number_columns(s: Scratch, twin: Ints) -> int:
    columns = 0
    for k in range(twin.size):
        if twin[k] == k:
            s.owner[columns], s.column[k] = k, columns
            columns += 1
        s.column[k] = s.column[twin[k]]
    return columns


@kernel
def _iterate(
    steps: StepTables,
    tilt: Tilt,
    s: Scratch,
    lined: Sweep,
    nodes: NodeTable,
    points: Floats,
    hold: bool,
    columns: int,
    tie: float,
    backups: int,
    tolerance: float,
) -> tuple[int, bool]:
    """The first backup is from vectors that belong to no point, so no sweep follows it.

    After any other, the first sweep chooses the successors again, among the new vectors. More
    sweeps follow only while the gains draw together: on a poor graph they would undo the backups.
    """
    states = points.shape[1]
    anchor, operations, narrowest, sweeps, distinct = -1, 0, math.inf, 0, 0
    exponential = 1 if math.isinf(steps.gamma) else 10
    for backup in range(backups):
        sweep, settled = 0, False
        while sweep <= sweeps:
            shift = _measure(steps, s, nodes.vectors, columns, anchor)
            tilt_moves(steps, s.least, FLOOR, tilt)
            operations += 3 * exponential * (steps.law.size + columns * states)
            if sweep < 2:
                held = hold or sweep > 0
                operations += _choose(steps, tilt, s, nodes, points, held, columns, tie)
            if backup and not sweep:
                spread = _spread_of_gains(steps, tilt, s, nodes, points)
                settled = spread <= tolerance
                more = spread < narrowest and not settled and backup < backups - 1
                sweeps = min(3 * sweeps + 1, MAX_SWEEPS) if more else 1
                narrowest = min(spread, narrowest)
            step = DAMPING if backup and sweep != 1 else 1.0
            distinct = _line_up(s, lined, nodes) if sweep < 3 else distinct
            change = _update(steps, tilt, s, lined, nodes, columns, step, shift)
            operations += sweep_work(steps, distinct) + 6 * distinct * states
            columns = _number_columns(s, nodes.twin)
            sweep = sweeps + 1 if sweep > 1 and change < SWEPT * narrowest else sweep + 1
        if settled or operations > MAX_OPERATIONS:
            return operations, settled
        anchor = 0
        for j in range(states):
            anchor = j if points[0, j] > points[0, anchor] else anchor
    return operations, False
