"""The Markov chain of (node, state) under a policy graph:

T[(n, i), (successor[n, y], j)] = A[u][i, j] * B[u][j, y],    u = control[n]
"""

import math

import numpy as np

from adaptctl.arrays import Bools, Ints
from adaptctl.markov.chain import totals
from adaptctl.model.moves import spans
from adaptctl.planning.long_run.graph import MISSING, PolicyGraph
from adaptctl.planning.long_run.problem import LongRunProblem
from adaptctl.planning.long_run.process import Process
from adaptctl.planning.long_run.work import WorkCounter

TINY = 2.0**-1022
MAX_ENTRIES = 3_000_000


def footprints(problem: LongRunProblem, control: Ints, successors: Ints) -> Ints:
    """The memory of each node's part of a chain, in entries, given its distinct successors."""
    moves, pairs = (count[control] for count in problem.branches)
    entries = pairs if problem.surcharge is not None else np.minimum(pairs, moves * successors)
    return entries + np.diff(problem.begin)[control] * problem.outputs // 16 + 8 * problem.states


def footprint(problem: LongRunProblem, graph: PolicyGraph) -> int:
    ordered = np.sort(graph.successor[:, :MISSING], axis=1)
    successors = 1 + np.count_nonzero(np.diff(ordered, axis=1), axis=1)
    return int(footprints(problem, graph.control, successors).sum())


def fits(problem: LongRunProblem, graph: PolicyGraph, most: float = MAX_ENTRIES) -> bool:
    """One node always fits, and so does the policy of a fully observed model."""
    if graph.nodes <= problem.controls and (graph.nodes == 1 or problem.revealed is not None):
        return True
    return footprint(problem, graph) <= most


def chain_of(
    problem: LongRunProblem, graph: PolicyGraph, work: WorkCounter, apart: bool = False
) -> Process:
    """Its state n * N + i is node n with the plant in state i. `apart` averages no costs."""
    states, nodes, control = problem.states, np.arange(graph.nodes), graph.control
    begin, counts = problem.begin[control], np.diff(problem.begin)[control]
    base, arrival = spans(begin, counts)  # every pair of a node and one of its arrivals
    pair, output = np.nonzero(problem.emission[arrival])
    after = graph.successor[nodes.repeat(counts)[pair], output]
    chance = problem.emission[arrival[pair], output]
    extra = None if problem.surcharge is None else problem.surcharge[arrival[pair], output]
    if extra is None or (math.isinf(problem.gamma) and not apart):
        keys, merged = np.unique(pair * graph.nodes + after, return_inverse=True)
        pair, after = np.divmod(keys, graph.nodes)  # outputs with one successor are one entry
        total = totals(merged, chance, len(keys))
        extra = None if extra is None else totals(merged, chance * extra, len(keys)) / total
        chance = total
    edges = np.searchsorted(pair, np.arange(len(arrival) + 1))

    rows = (control[:, None] * states + np.arange(states)).ravel()
    lengths = np.diff(problem.first)[rows]
    first, move = spans(problem.first[rows], lengths)
    own = problem.arrival[move] + (base[:-1] - begin).repeat(states).repeat(lengths)
    degree = np.diff(edges)[own]
    runs, edge = spans(edges[own], degree)
    move = move.repeat(degree)
    target = (after * states + problem.state[arrival[pair]])[edge]
    law = np.maximum(problem.law[move] * chance[edge], TINY)
    cost = problem.cost[move] if extra is None else problem.cost[move] + extra[edge]
    start = np.outer(nodes == graph.start, problem.start).ravel()
    work.add(2 * len(arrival) * problem.outputs, 2 * len(law) + 4 * len(output))
    return problem.process(
        runs[first], target, law, cost, start, np.tile(problem.ended, len(nodes))
    )


def reached_chain(
    problem: LongRunProblem, graph: PolicyGraph, work: WorkCounter, apart: bool = False
) -> Process:
    """The part that the start leads to."""
    chain = chain_of(problem, graph, work, apart)
    return chain.among(chain.reached())


def used_edges(problem: LongRunProblem, graph: PolicyGraph, reached: Bools) -> Bools:
    """(nodes, M + 1): the edges that the model can take."""
    node, state = np.nonzero(reached)
    rows = graph.control[node] * problem.states + state
    lengths = np.diff(problem.first)[rows]
    arrives = np.zeros((graph.nodes, len(problem.state)))
    arrives[node.repeat(lengths), problem.arrival[spans(problem.first[rows], lengths)[1]]] = 1
    used = np.zeros(graph.successor.shape, bool)
    used[:, :MISSING] = arrives @ (problem.emission > 0) > 0
    return used
