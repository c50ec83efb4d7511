"""Graphs with their exact values, and policy iteration among graphs of one size:

    (control[n], successor[n])  <-  the backup of the graph's own vectors at the belief of node n

The beliefs then change too, so only the exact value decides whether a step is kept.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.planning.long_run.certainty import at_laws
from adaptctl.planning.long_run.evaluation import value_of
from adaptctl.planning.long_run.graph import PolicyGraph, best_start, blind
from adaptctl.planning.long_run.joint_chain import fits, used_edges
from adaptctl.planning.long_run.point_based import back_up
from adaptctl.planning.long_run.problem import LongRunProblem
from adaptctl.planning.long_run.process import in_any
from adaptctl.planning.long_run.survey import Survey, stake_of, survey
from adaptctl.planning.long_run.unstored_chain import UnstoredChain, unstored
from adaptctl.planning.long_run.work import WorkCounter

ROUND_OFF = 1e-11  # in units
HUGE = 1e200  # stands for +inf in differences
POLISHES = 8
SINGLES = 12  # nodes that a thorough polish changes one at a time


@dataclass(frozen=True, eq=False)
class Candidate:
    """A graph with its value, relative to the problem's origin: inf if it is too large to tell."""

    problem: LongRunProblem
    graph: PolicyGraph
    value: float
    exact: bool
    work: WorkCounter
    chain: UnstoredChain | None = None  # if it was solved so

    @classmethod
    def of(
        cls, problem: LongRunProblem, graph: PolicyGraph, work: WorkCounter, bar: float = math.inf
    ) -> "Candidate":
        """A value above `bar` need not be exact."""
        graph = graph.minimised()
        if not fits(problem, graph):
            return cls(problem, graph, math.inf, False, work)
        if problem.is_stationary and (
            chain := unstored(problem, graph, work, bar + ROUND_OFF * problem.unit)
        ):
            return cls(problem, graph, chain.value, chain.exact, work, chain)
        return cls(problem, graph, *value_of(problem, graph, work), work)

    @cached_property
    def survey(self) -> Survey:
        return survey(self.problem, self.graph, self.work, self.chain)

    @property
    def stake(self) -> float:
        return stake_of(self.problem, self.graph, self.value, self.work, self.chain)

    def beats(self, other: "Candidate") -> bool:
        """On a tie the smaller graph wins."""
        tie = ROUND_OFF * self.problem.unit
        if self.graph.nodes < other.graph.nodes and (self.exact or self.value < math.inf):
            return self.value <= other.value + tie
        return self.value < other.value - tie

    def backed_up(self, kept: Bools, control: Ints | None = None) -> tuple[PolicyGraph, Floats]:
        """The kept nodes, each with the best choices among them at its belief, and its Q."""
        problem, vectors = self.problem, self.survey.vectors[kept]
        beliefs = self.survey.beliefs[kept]
        nodes = back_up(problem, beliefs, vectors, self.work, control)
        graph = PolicyGraph(nodes.control, nodes.successor, best_start(problem, vectors), vectors)
        return graph, nodes.q.min(axis=1)

    def restricted(self, kept: Bools, bar: float) -> "Candidate":
        return Candidate.of(self.problem, self._among(kept), self.work, bar)

    def _among(self, kept: Bools) -> PolicyGraph:
        """Only the edges to lost nodes, and those that the model never takes, are chosen anew."""
        fresh, _ = self.backed_up(kept, self.graph.control[kept])
        used = used_edges(self.problem, self.graph, self.survey.reached)[kept]
        old = self.graph.among(kept, fresh.successor)
        start = old.start if kept[self.graph.start] else fresh.start
        return replace(fresh, successor=np.where(used, old.successor, fresh.successor), start=start)

    def trimmed(self) -> "Candidate":
        """Without the nodes that the model never reaches, and so at the same value."""
        graph = self._among(self.in_use).minimised()
        if not fits(self.problem, graph):
            return self
        chain = unstored(self.problem, graph, self.work)
        return replace(
            self, graph=graph, chain=chain if chain and (chain.exact or not self.exact) else None
        )

    @cached_property
    def values(self) -> Floats:
        """(nodes, nodes): of each node, at the belief of each."""
        entries = self.graph.nodes * int(np.count_nonzero(self.survey.beliefs))
        self.work.add(entries / 4, entries * math.isfinite(self.problem.gamma))
        values = at_laws(self.survey.beliefs, self.survey.vectors, self.problem.gamma)
        return np.minimum(values, HUGE)

    @property
    def in_use(self) -> Bools:
        return in_any(self.survey.reached.T)


def best_of(*candidates: Candidate) -> Candidate:
    best = candidates[0]
    for candidate in candidates[1:]:
        best = candidate if candidate.beats(best) else best
    return best


def best_blind(problem: LongRunProblem, work: WorkCounter) -> Candidate:
    graphs = (blind(u, problem.outputs) for u in range(problem.controls))
    return best_of(*(Candidate.of(problem, graph, work) for graph in graphs))


def polished(best: Candidate, limit: float, thorough: bool = False) -> Candidate:
    """A local optimum, as far as the work allows. `thorough` also changes one node at a time."""
    for _ in range(POLISHES * (1 + thorough)):
        if best.work.spent > limit or not fits(best.problem, best.graph):
            break
        graphs = _neighbours(best, thorough)
        tried = (Candidate.of(best.problem, graph, best.work, best.value) for graph in graphs)
        if (better := next((one for one in tried if one.beats(best)), None)) is None:
            break
        best = better
    return best


def _neighbours(held: Candidate, thorough: bool) -> Iterator[PolicyGraph]:
    """A backup of every node, and then of fewer, of those that promise most."""
    old, seen = held.graph, held.survey
    new, q = held.backed_up(np.ones(old.nodes, bool))
    used = used_edges(held.problem, old, seen.reached)
    changed = (old.control != new.control) | (used & (old.successor != new.successor)).any(axis=1)
    if changed.any() or old.start != new.start:
        yield new
    promise = seen.visits * (held.values.diagonal() + seen.level - np.minimum(q, HUGE))
    order = np.argsort(-promise, kind="stable")
    order = order[changed[order]]
    groups = [order[: len(order) // share] for share in (3, 9) if len(order) >= 2 * share]
    if len(order) > 1:
        groups += list(order[: SINGLES if thorough else 1, None])
    for group in groups:
        some = np.isin(np.arange(old.nodes), group)
        control = np.where(some, new.control, old.control)
        renewed = some[:, None] | (~used & (control == new.control)[:, None])
        successor = np.where(renewed, new.successor, old.successor)
        yield replace(new, control=control, successor=successor)
