"""What a graph's chain says about its nodes. With h its relative values, and its visits tilted:

vectors[n, i] = h[(n, i)]        beliefs[n, i]  ~  visits[(n, i)] * exp(-h[(n, i)] / gamma)
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Bools, Floats
from adaptctl.planning.long_run.evaluation import FOR_EVER, resolvent_of, visits_of
from adaptctl.planning.long_run.graph import PolicyGraph
from adaptctl.planning.long_run.joint_chain import TINY, chain_of, reached_chain
from adaptctl.planning.long_run.policy_iteration import LEAK, policy_iteration
from adaptctl.planning.long_run.problem import LongRunProblem
from adaptctl.planning.long_run.resolvent import Resolvent
from adaptctl.planning.long_run.unstored_chain import UnstoredChain
from adaptctl.planning.long_run.work import WorkCounter


class Survey(NamedTuple):
    vectors: Floats  # (nodes, N)
    level: float  # what a backup adds to them
    reached: Bools  # (nodes, N)
    beliefs: Floats  # (nodes, N): the information state, given only the node
    visits: Floats  # (nodes,): what a change of each node's value weighs


def survey(
    problem: LongRunProblem, graph: PolicyGraph, work: WorkCounter, chain: UnstoredChain | None
) -> Survey:
    """With a discount and a finite gamma, this takes the same gamma at every step."""
    if chain is None:
        vectors, level, reached, visits = _of_stored_chain(problem, graph, work)
    else:
        vectors, level, reached, visits = chain.vectors, chain.level, chain.reached(), chain.visits
    visits = visits * ~problem.inert
    beliefs = visits
    if math.isfinite(problem.gamma):  # the visits are tilted by the future too
        with np.errstate(divide="ignore"):
            logs = np.log(visits) - np.where(vectors < np.inf, vectors, 0.0) / problem.gamma
        beliefs = np.exp(logs - np.maximum(logs.max(axis=1, keepdims=True), -1e300))
    possible = reached | ~reached.any(axis=1, keepdims=True)
    beliefs = beliefs / np.maximum(beliefs.sum(axis=1, keepdims=True), TINY) + 1e-12 * possible
    beliefs /= beliefs.sum(axis=1, keepdims=True)
    shares = visits.sum(axis=1) / max(visits.sum(), TINY)
    return Survey(vectors, level, reached, beliefs, shares)


def _of_stored_chain(
    problem: LongRunProblem, graph: PolicyGraph, work: WorkCounter
) -> tuple[Floats, float, Bools, Floats]:
    chain, shape = chain_of(problem, graph, work), (graph.nodes, problem.states)
    guess = graph.vectors.ravel() if graph.vectors.size else None
    values, level, *_ = policy_iteration(chain, work, guess, accuracy=1e-9)
    reached, tilted = chain.reached(), chain.ahead(values)[1]
    leak = 1 - chain.discount or LEAK
    resolvent = Resolvent(chain.first, chain.target, tilted, chain.discount, leak, work)
    visits = resolvent.visits(chain.start).reshape(shape)
    return values.reshape(shape), float(level[0]), reached.reshape(shape), visits


def _paid(
    problem: LongRunProblem, graph: PolicyGraph, work: WorkCounter, chain: UnstoredChain | None
) -> tuple[Floats, Floats]:
    """The costs that a graph can pay, after how often it pays each."""
    if chain is None:
        stored = reached_chain(problem, graph, work, apart=True)
        return visits_of(stored, resolvent_of(stored, work))[stored.row] * stored.law, stored.cost
    if math.isfinite(problem.gamma):
        chain = UnstoredChain(replace(problem, gamma=math.inf), graph, work)
    used = np.unique(graph.control)  # a node for each has all the rows
    nowhere = np.zeros((len(used), problem.outputs + 1), np.int64)
    rows = chain_of(problem, PolicyGraph(used, nowhere), work, apart=True)
    visits = (used[:, None] == graph.control) @ chain.visits / (1 - problem.discount or 1)
    return visits.ravel()[rows.row] * rows.law, rows.cost


def stake_of(
    problem: LongRunProblem,
    graph: PolicyGraph,
    value: float,
    work: WorkCounter,
    chain: UnstoredChain | None,
) -> float:
    """What tolerances are shares of: how far the costs that a graph pays lie from their median.

    It is free of the origin of costs, and is the cost itself where most steps are free.
    """
    visits, costs = _paid(problem, graph, work, chain)
    if costs.max() == np.inf or (duration := visits.sum()) > FOR_EVER:
        return problem.unit
    if math.isfinite(value) and duration > 0:  # CE all but ignores outcomes far to one side
        reach = math.copysign(max(abs(problem.gamma), problem.unit), problem.gamma)
        costs = (np.maximum if reach > 0 else np.minimum)(costs, value / duration - reach)
    order = np.argsort(costs)
    halfway = np.searchsorted(visits[order].cumsum(), duration / 2)
    median = 0.0 if problem.ends else costs[order[min(halfway, len(order) - 1)]]
    premium = abs(value - median * duration) if math.isfinite(value) else 0.0
    # A policy that always pays the same has the next cost in line at stake.
    others = np.abs(problem.levels - median)
    nearest = others[others > 1e-9 * problem.unit].min(initial=problem.unit)
    return float(max(visits @ np.abs(costs - median), premium, 0.01 * nearest * duration))
