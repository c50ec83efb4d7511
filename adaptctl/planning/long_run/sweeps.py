"""One step of a policy graph's chain, in its two halves and for many nodes at once:

    later'[i, n] = sum over j of  A[u][i, j] * sum over y of  B[u][j, y] * later[j, successor[n, y]]

A node costs N * M + N * N and not their product. The inner sum has the arrivals in its vector
lanes, and the outer one the nodes of one control.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import inner
from adaptctl._numba.simd import aligned_zeros, any_below, filled, if_less, load, store, where_above
from adaptctl.arrays import Floats, Ints
from adaptctl.markov.chain import Indices
from adaptctl.planning.long_run.problem import StepTables

LANES = 16  # nodes at a time
SPAN = 8  # arrivals at a time


class Sweep(NamedTuple):
    """Nodes in order of their controls. The lanes of one control run over into the next."""

    begin: Ints  # (P + 1,) where each control's nodes begin
    successor: Indices  # (nodes, M)
    emission: Floats  # (P, M, a control's arrivals)
    state: Ints  # by column of `table`
    column: Ints  # (P,) where each control's arrivals begin there; as a rule they share the states
    table: Floats  # (nodes, columns)
    line: Floats  # by arrival of one control
    arrived: Floats  # (arrivals of one control, nodes)
    moved: Floats  # (N, nodes)


def padded(count: int, spare: int) -> int:
    """Room for lanes that run over, in an odd number of cache lines."""
    return 8 * ((count + spare + 7) // 8 | 1)


@inner
def first_up_to(values: Floats, bar: float) -> int:
    """The place of the first value that is at most `bar`. There must be one."""
    first = 0
    while not any_below(if_less(bar, load(values, (first,), SPAN), 1.0, 0.0), 1.0):
        first += SPAN
    while values[first] > bar:
        first += 1
    return first


def new_sweep(steps: StepTables, states: int, nodes: int) -> Sweep:
    begin, outputs = steps.begin.tolist(), steps.emission.shape[1] - 1
    most = max(end - first for first, end in pairwise(begin))
    emission = np.zeros((len(begin) - 1, outputs, most + -most % SPAN))
    for u, (first, end) in enumerate(pairwise(begin)):
        emission[u, :, : end - first] = steps.emission[first:end, :-1].T
    state = steps.state if most > states else steps.state[:states]
    return Sweep(
        np.zeros_like(steps.begin),
        np.zeros((nodes, outputs), np.uint32),
        emission,
        state,
        steps.begin[:-1] * (most > states),
        aligned_zeros(nodes, padded(len(state), SPAN)),
        np.zeros(most + SPAN),
        np.zeros((most, padded(nodes, LANES))),
        np.zeros((states, padded(nodes, LANES))),
    )


@inner
def sweep_work(steps: StepTables, nodes: int) -> int:
    by_node = 3 * steps.state.size + steps.emission.size // 6
    return (nodes * by_node + (nodes + 2 * LANES) * steps.law.size // 6) // (steps.begin.size - 1)


@inner
def sweep_back(steps: StepTables, law: Floats, s: Sweep, later: Floats, columns: int) -> None:
    """Write the mean of `later` (N, columns) after one step to `s.moved`. `law` is by move."""
    states = len(later)
    for c in range(s.state.size):
        values = later[s.state[c]]
        for n in range(columns):
            s.table[n, c] = values[n]
    for u in range(s.column.size):
        base, column = steps.begin[u], s.column[u]
        arrivals = steps.begin[u + 1] - base
        for n in range(np.uint64(s.begin[u]), np.uint64(s.begin[u + 1])):
            for a in range(0, arrivals, SPAN):
                mean = filled(0.0, SPAN)
                for y in range(s.successor.shape[1]):
                    chance = load(s.emission, (u, y, a), SPAN)
                    after = load(s.table, (s.successor[n, y], column + a), SPAN)
                    mean += chance * where_above(chance, 0.0, after, 0.0)  # which may be infinite
                store(s.line, (a,), mean)
            for b in range(arrivals):
                s.arrived[b, n] = s.line[b]
        for first in range(s.begin[u], s.begin[u + 1], LANES):
            for i in range(states):
                total, row = filled(0.0, LANES), u * states + i
                for move in range(np.uint64(steps.first[row]), np.uint64(steps.first[row + 1])):
                    total += law[move] * load(s.arrived, (steps.arrival[move] - base, first), LANES)
                store(s.moved, (i, first), total)


@inner
def sweep_forward(steps: StepTables, law: Floats, s: Sweep, mass: Floats) -> None:
    """The transpose: from the mass in `s.moved`, add that of one step later to `mass`."""
    states, nodes = mass.shape
    for n in range(nodes):
        for c in range(s.table.shape[1]):
            s.table[n, c] = 0.0
    for u in range(s.column.size):
        base, column = steps.begin[u], s.column[u]
        arrivals = steps.begin[u + 1] - base
        for first in range(s.begin[u], s.begin[u + 1], LANES):
            for a in range(arrivals):
                store(s.arrived, (a, first), filled(0.0, LANES))
            for i in range(states):
                held, row = load(s.moved, (i, first), LANES), u * states + i
                for move in range(np.uint64(steps.first[row]), np.uint64(steps.first[row + 1])):
                    place = steps.arrival[move] - base, first
                    store(s.arrived, place, load(s.arrived, place, LANES) + law[move] * held)
        for k in range(np.uint64(s.begin[u]), np.uint64(s.begin[u + 1])):
            for a in range(arrivals):
                s.line[a] = s.arrived[a, k]
            for y in range(s.successor.shape[1]):
                for a in range(0, arrivals, SPAN):
                    shown = load(s.emission, (u, y, a), SPAN) * load(s.line, (a,), SPAN)
                    spot = s.successor[k, y], column + a
                    store(s.table, spot, load(s.table, spot, SPAN) + shown)
    for c in range(s.state.size):
        into = mass[s.state[c]]
        for n in range(nodes):
            into[n] += s.table[n, c]
