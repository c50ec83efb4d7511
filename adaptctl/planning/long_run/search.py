"""The search closes in on the best stationary policy from both sides:

    least cost of the relaxation  <=  optimum  <=  exact cost of a policy graph

Each round plans at a set of points, evaluates the plan's graph, solves the relaxation on the same
points, and adds points. Rounds do not depend on the effort, which only says when to stop.
"""

import math
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.planning.long_run.candidate import Candidate, best_blind, polished
from adaptctl.planning.long_run.certificates import lower_bound
from adaptctl.planning.long_run.graph import PolicyGraph, best_start
from adaptctl.planning.long_run.growth import grown
from adaptctl.planning.long_run.joint_chain import MAX_ENTRIES, footprints
from adaptctl.planning.long_run.observed import hidden_start_bound, seeing
from adaptctl.planning.long_run.point_based import NodeTable, iterate
from adaptctl.planning.long_run.policy_iteration import policy_iteration, unbiased
from adaptctl.planning.long_run.problem import LongRunProblem
from adaptctl.planning.long_run.relaxation import (
    costly_images,
    envelope,
    relax,
    rounded,
    with_corners,
    worth_of,
)
from adaptctl.planning.long_run.unrolling import FEW_OUTPUTS, unrolled
from adaptctl.planning.long_run.walks import digests, first_points, walked
from adaptctl.planning.long_run.work import WorkCounter

FIRST_POINTS = (24, 200)  # the least and the most, at three for each state
SKETCHES = (8, 16, 32, 64)  # points of the plans that come before a first round of twice as many
GROWTH = 0.6  # of the points, in a round
MAX_POINTS = 1000
BRANCHES = 8  # about how many successors one node's outputs have
BACKUPS = 30  # in a round
STALL = 0.01  # of the allowed gap: what is not worth any work
WIDE = 0.1  # of the stake: a gap that casts doubt even on a settled plan
CHEAP_WORK, SPARE_WORK = 8e7, 1e9
STUNTED = 16  # nodes: among more states, so small a best graph means that the plans' failed
MAX_UNROLLED = 2000  # states of an unrolled graph's chain


def graph_of(problem: LongRunProblem, nodes: NodeTable) -> PolicyGraph:
    """Its nodes are the points that are not another's twin."""
    start = int(nodes.twin[best_start(problem, nodes.vectors)])
    whole = PolicyGraph(nodes.control, nodes.successor, start, nodes.vectors)
    distinct = nodes.twin == np.arange(len(nodes.twin))
    return whole.among(distinct, nodes.successor[distinct])


def room(problem: LongRunProblem, most: float = MAX_POINTS) -> int:
    """The most points for which the chain of a graph fits in memory."""
    controls = np.arange(problem.controls)
    each = footprints(problem, controls, np.full_like(controls, BRANCHES)).mean()
    return int(min(most, MAX_ENTRIES // each))


class Tolerance(NamedTuple):
    """The gap at which to stop."""

    share: float  # of the stake
    amount: float | None = None  # in cost units, in its place

    def at(self, stake: float) -> float:
        return self.amount or self.share * stake

    def times(self, factor: float) -> "Tolerance":
        return Tolerance(factor * self.share, self.amount and factor * self.amount)


class Bracket:
    """The best graph and the best bound so far. Values are relative to the problem's origin."""

    def __init__(
        self, problem: LongRunProblem, tolerance: Tolerance, work: WorkCounter, first: Candidate
    ) -> None:
        self.problem, self.tolerance, self.work = problem, tolerance, work
        self.best, self.bound = first, -math.inf
        self.stake = first.stake

    @property
    def gap(self) -> float:
        return self.best.value - self.bound if self.best.value > self.bound else 0.0

    @property
    def allowed(self) -> float:
        return self.tolerance.at(self.stake)

    def offer(self, found: Candidate) -> None:
        if found is not self.best and found.beats(self.best):
            self.best, self.stake = found, found.stake


class GapSearch(Bracket):
    def __init__(self, problem: LongRunProblem, tolerance: Tolerance, work: WorkCounter) -> None:
        super().__init__(problem, tolerance, work, best_blind(problem, work))
        self.points, self.settled = first_points(problem), True
        self._on_points = 0.0  # the work spent on plans and relaxations
        self._seed = self.best  # the last graph whose exact vectors a plan started from
        seen = unbiased(problem.observed, work).values
        self.bound = hidden_start_bound(problem, seen, work)
        self.plan = self._seeing = seeing(problem, problem.observed.ahead(seen)[0], work)

    def run(self, limit: float) -> None:
        if self.problem.revealed is not None:
            self._offer(self.plan)
            if self.gap <= self.allowed:
                return
        more, fresh = int(np.clip(3 * self.problem.states, *FIRST_POINTS)), self.points[:0]
        self._sketch(min(more, self._room()) // 2)
        while True:
            spent, count = self.work.spent, len(self.points)
            self._add_points(fresh, more)
            self._plan()
            more = min(math.ceil(GROWTH * max(len(self.points), more)), self._room())
            fresh = self.points[:0] if self._is_done() else self._bound(more // 2)
            exhausted = more <= count // 8 or (len(self.points) == count and not len(fresh))
            if self._is_done() or exhausted or 3 * self.work.spent - 2 * spent > limit:
                break
        if self.gap > self.allowed:
            self.offer(polished(self.best, limit))
        stunted = self.best.graph.nodes <= STUNTED < self.problem.states
        if stunted and not self.settled and self.gap > self.allowed:
            self.offer(grown(self.best, self.work.spent + min(limit, SPARE_WORK), self._stall))

    def _sketch(self, most: int) -> None:
        """Graphs from a few points. Among many, beliefs creep, and a graph may get stuck."""
        problem, policy = self.problem, (self.plan.vectors, self.plan.control)
        for count in SKETCHES if most >= SKETCHES[-1] else ():
            if self.gap <= self.allowed:
                return
            points = walked(problem, self.points, self.points[:1], *policy, count, self.work)
            nodes, _ = iterate(problem, points, 0 * points[:1], BACKUPS, self._stall, self.work)
            self._offer(graph_of(problem, nodes))

    @property
    def _stall(self) -> float:
        """The spread of a backup's gains at which a plan has settled."""
        return STALL * self.allowed * (1 - self.problem.discount or 1)

    def _is_done(self) -> bool:
        """More digits than were asked for are taken while they are cheap."""
        return self.gap <= self.allowed * (STALL if self.work.spent < CHEAP_WORK else 1)

    def _room(self) -> int:
        return room(self.problem) - len(self.points)

    def _is_stuck(self) -> bool:
        """Whether to try other ways to a graph than the plan's."""
        wide = WIDE * self.stake if self.settled else self.allowed
        return self.gap > wide and self._spare() > 0

    def _spare(self) -> float:
        """Work on graphs may match the work on points, which alone narrows the gap for sure."""
        share = min(self._on_points, 2 * SPARE_WORK)
        return SPARE_WORK + share + self._on_points - self.work.spent

    def _offer(self, graph: PolicyGraph, polish: bool = False) -> None:
        found = Candidate.of(self.problem, graph, self.work)
        self.offer(polished(found, self.work.spent + self._spare()) if polish else found)

    def _add_points(self, fresh: Floats, more: int) -> None:
        problem, points = self.problem, np.vstack([self.points, fresh])
        count = len(self.points) + min(more, self._room())
        most = min(count, MAX_UNROLLED // problem.states)
        if self._is_stuck() and problem.outputs <= FEW_OUTPUTS and most:
            graph, sigmas = unrolled(problem, self.plan, points[0], most, self.work)
            self._offer(graph, polish=True)
            new = sigmas[~np.isin(digests(sigmas), digests(points))]
            points = np.vstack([points, new[: (count - len(points)) // 2]])
        roots, policy = np.vstack([points[:1], fresh]), (self.plan.vectors, self.plan.control)
        self.points = walked(problem, points, roots, *policy, count - len(points), self.work, count)

    def _plan(self) -> None:
        problem, vectors = self.problem, self.plan.vectors
        # The first vectors are too good to be true, and a backup cannot undo an infinite value.
        if not self._on_points or self.best.value == math.inf:
            vectors = np.zeros_like(vectors[:1])
        elif not self.settled and self.best is not self._seed and self._spare() > 0:
            vectors, self._seed = self.best.survey.vectors, self.best
        before, limits = self.work.spent, (BACKUPS, self._stall)
        nodes, self.settled = iterate(problem, self.points, vectors, *limits, self.work)
        self._on_points += self.work.spent - before
        self.plan = graph_of(problem, nodes)
        self._offer(self.plan, polish=not self.settled)

    def _bound(self, wanted: int) -> Floats:
        """Raise the bound, and return points that would raise it further."""
        problem, vectors = self.problem, self.plan.vectors
        values = envelope(problem, self.points, vectors)
        worth = worth_of(problem, with_corners(self.points), vectors)
        # One node may be as good everywhere, and a first policy chosen by round-off never ends.
        guess = (
            values if self.plan.nodes > 1 else envelope(problem, self.points, self._seeing.vectors)
        )
        for _ in range(2):
            before = self.work.spent
            relaxed = relax(problem, self.points, values, self.work, worth)
            solved = policy_iteration(relaxed.process, self.work, guess, accuracy=1e-9)
            self._on_points += self.work.spent - before
            values = guess = solved.values
            self.bound = max(self.bound, lower_bound(relaxed.process, values, self.work))
            if self._is_done():
                return self.points[:0]
        if self._is_stuck():
            self._offer(rounded(problem, relaxed, solved.policy), polish=True)
        return costly_images(problem, relaxed, values, solved.policy, vectors, wanted, self.work)
