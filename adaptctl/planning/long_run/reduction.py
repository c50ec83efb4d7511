"""Smaller graphs. To first order, sending node n's visitors to node m instead costs

    visits[n] * (CE(vectors[m]) - CE(vectors[n])),    both at the belief of node n

The cheapest nodes go, in several ways, and only the exact value decides which way is kept.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.planning.long_run.candidate import HUGE, Candidate, best_blind, best_of, polished
from adaptctl.planning.long_run.graph import MISSING
from adaptctl.planning.long_run.joint_chain import fits
from adaptctl.planning.long_run.unrolling import FEW_OUTPUTS
from adaptctl.planning.long_run.walks import images_of
from adaptctl.planning.long_run.work import CALL

SMALL = 12  # nodes; up to here they go one at a time, and more choices are tried


class _Removals:
    """The ways to take nodes out of one graph."""

    def __init__(self, held: Candidate) -> None:
        self._held, control = held, held.graph.control
        rises = held.values - held.values.diagonal()[:, None]
        # There and back, so that a bias which all nodes share cancels.
        self._distances = np.abs(rises + rises.T) + HUGE * (control[:, None] != control)
        self._losses = held.survey.visits[:, None] * rises
        self._by_loss = _order_of_removal(self._losses.copy())
        self._by_distance = _order_of_removal(held.survey.visits[:, None] * self._distances)
        held.work.add(len(control) * CALL, 10 * rises.size)

    def less(self, count: int, bar: float = math.inf) -> Candidate:
        """With at least so many nodes fewer. Skipping nodes shortens a graph that counts."""
        ways = (False, True) if self._held.problem.outputs <= FEW_OUTPUTS else (False,)
        best = self._without(self._by_loss[:count], bar)
        for onward in ways:
            merged = self._merged(self._by_distance[:count], onward, min(bar, best.value))
            best = best_of(best, merged)
        return best

    def each_less_one(self, tries: int) -> list[Candidate]:
        others = self._losses + np.diag(np.full(len(self._losses), np.inf))
        cheapest = np.argsort(others.min(axis=1), kind="stable")
        return [self._without(lost) for lost in cheapest[:tries, None]] + [self.less(1)]

    def _without(self, nodes: Ints, bar: float = math.inf) -> Candidate:
        kept = self._held.in_use
        kept[nodes] = False
        return self._held.restricted(kept, bar) if kept.any() else self._held

    def _merged(self, nodes: Ints, onward: bool, bar: float) -> Candidate:
        """Each of these nodes is replaced by the nearest other, or by its likeliest successor."""
        graph, heir = self._held.graph, np.arange(self._held.graph.nodes)
        lost = np.isin(heir, nodes)
        for _ in range(len(nodes) if onward else 0):
            heir = np.where(lost[heir], self._likeliest[heir], heir)
        heir = np.where(lost[heir], np.where(lost, np.inf, self._distances).argmin(axis=1), heir)
        graph = replace(graph, successor=heir[graph.successor], start=int(heir[graph.start]))
        return Candidate.of(self._held.problem, graph.reachable(), self._held.work, bar)

    @cached_property
    def _likeliest(self) -> Ints:
        held, graph, own = self._held, self._held.graph, np.arange(self._held.graph.nodes)
        chance = images_of(held.problem, held.survey.beliefs, graph.control).sum(axis=1)
        chance = chance.reshape(graph.nodes, -1) * (graph.successor[:, :MISSING] != own[:, None])
        return graph.successor[own, chance.argmax(axis=1)]


def _order_of_removal(losses: Floats) -> Ints:
    """Backward elimination, so that two nodes that cover for each other do not both go."""
    count = len(losses)
    nodes, gone, order = np.arange(count), np.zeros(count), np.zeros(count - 1, np.int64)
    nearest, stale = np.zeros((count, 2), np.int64), nodes
    for turn in range(count - 1):
        nearest[stale] = np.argpartition(losses[stale], 1, axis=1)[:, :2]
        first, second = losses[nodes, nearest[:, 0]], losses[nodes, nearest[:, 1]]
        order[turn] = node = (np.bincount(nearest[:, 0], second - first, count) + gone).argmin()
        losses[:, node] = gone[node] = np.inf
        stale = np.flatnonzero((nearest == node).any(axis=1))
    return order


def pruned(best: Candidate, allowed: float, limit: float) -> Candidate:
    """As few nodes as a bisection finds, at a value that is at most `allowed` higher."""
    ceiling = best.value + allowed
    while best.graph.nodes > 1 and best.work.spent < limit and math.isfinite(ceiling):
        smaller, removals, low, high = best, _Removals(best), 0, best.graph.nodes
        while high - low > 1 and best.work.spent < limit:
            middle = (low + high) // 2
            if (tried := removals.less(middle, ceiling)).value <= ceiling:
                low, smaller, ceiling = middle, tried, min(ceiling, tried.value + allowed)
            else:
                high = middle
        if smaller.graph.nodes > 0.7 * best.graph.nodes:
            return smaller
        best = smaller
    return best


def frontier(best: Candidate, limit: float) -> list[Candidate]:
    """Ever larger and better graphs, from one node to `best`."""
    found, held = [best, best_blind(best.problem, best.work)], best
    while held.graph.nodes > 2 and (smaller := _shrunk(held, limit)):
        found += smaller
        held = min(smaller, key=lambda one: one.value)
    kept: list[Candidate] = []
    for one in sorted(found, key=lambda one: (one.graph.nodes, one.value)):
        if not kept or one.beats(kept[-1]):
            kept.append(one)
    return kept


def _shrunk(held: Candidate, limit: float) -> list[Candidate]:
    """Some graphs with fewer nodes. Past the limit on work, one with half as many."""
    nodes, hurried, removals = held.graph.nodes, held.work.spent > limit, _Removals(held)
    if nodes <= SMALL and not hurried:
        tries = removals.each_less_one(6)
    else:
        count = nodes // 2 if hurried else (nodes - SMALL + 2) // 3
        tries = [removals.less(count)]
        # A removal can cut off a whole branch, and the sizes in between still deserve a try.
        while count > 1 and tries[-1].graph.nodes < 0.8 * (nodes - count) and not hurried:
            count //= 2
            tries.append(removals.less(count))
    tries = [one for one in tries if one.graph.nodes < nodes and fits(one.problem, one.graph)]
    tries.sort(key=lambda one: one.value)
    if nodes > 4 * SMALL:
        return tries
    return [polished(one, limit, nodes <= SMALL) for one in tries[:3]]
