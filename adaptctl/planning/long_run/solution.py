"""The best long-run policy, proven:  bound <= the least cost of any policy <= value."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.errors import InputError
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model
from adaptctl.planning.long_run.candidate import Candidate
from adaptctl.planning.long_run.certainty import at_laws
from adaptctl.planning.long_run.certificates import EPSILON
from adaptctl.planning.long_run.evaluation import Value, value_of
from adaptctl.planning.long_run.finite_head import HeadSearch
from adaptctl.planning.long_run.graph import PolicyGraph
from adaptctl.planning.long_run.joint_chain import MAX_ENTRIES, fits
from adaptctl.planning.long_run.point_based import iterate
from adaptctl.planning.long_run.problem import LongRunCriterion, LongRunProblem, problem_of
from adaptctl.planning.long_run.reduction import frontier, pruned
from adaptctl.planning.long_run.replanning import PointPlan
from adaptctl.planning.long_run.search import BACKUPS, STALL, GapSearch, Tolerance, graph_of, room
from adaptctl.planning.long_run.survey import survey
from adaptctl.planning.long_run.unstored_chain import unstored
from adaptctl.planning.long_run.work import WorkCounter

TOLERANCE = 1e-3
WORK = 8e9  # at an effort of 1: a few seconds
TIE = 1e-3  # of the allowed gap: what a smaller graph may cost
PRUNING_WORK = 1e8
PRUNING_SHARE = 0.3  # of the search's work, besides
FRONTIER_WORK = 1.5e9
SPREAD_POINTS = 100


@dataclass(frozen=True, eq=False)
class LongRunSolution:
    """Costs, never rewards: for one step of the long run, or else in all."""

    graph: PolicyGraph
    value: float  # the graph's
    exact: bool  # if not, the graph was too large to evaluate exactly, and costs at most `value`
    bound: float  # no policy costs less
    stake: float  # the mean distance of the best graph's costs from their median
    allowed: float  # the gap that counts as closed
    plan: PointPlan  # the search's own vectors, which suit full memory better than a small graph's
    problem: LongRunProblem = field(repr=False)
    _graphs: "_Graphs" = field(repr=False)

    @property
    def criterion(self) -> LongRunCriterion:
        return self.problem.criterion

    @property
    def gap(self) -> float:
        return self.value - self.bound if self.value > self.bound else 0.0

    @property
    def converged(self) -> bool:
        return self.gap <= self.allowed

    def frontier(self) -> list["LongRunSolution"]:
        """Cost against size: the best graphs found, each larger and cheaper than the last."""
        return [self._with(found) for found in self._graphs.frontier]

    def sizes(self) -> list[tuple[int, float]]:
        """The nodes and the value of each graph of `frontier`, without the work of finishing it."""
        return [
            (one.graph.nodes, self.problem.absolute(one.value)) for one in self._graphs.frontier
        ]

    def with_at_most(self, nodes: int) -> "LongRunSolution":
        _check_nodes(nodes)
        if self._graphs.best.graph.nodes <= nodes:
            return self._with(self._graphs.best)
        return self._with([one for one in self._graphs.frontier if one.graph.nodes <= nodes][-1])

    def smallest(self, within: float = 0.01) -> "LongRunSolution":
        """The smallest graph found whose cost exceeds the best by at most this share of `stake`."""
        found = self._graphs.frontier
        ceiling = found[-1].value + max(within, 0.0) * self.stake
        return self._with(next(one for one in found if one.value <= ceiling))

    def wide_vectors(self) -> Floats:
        """For all beliefs, not only those that the start leads to. For a sum, whole costs."""
        problem, work, own = self.problem, WorkCounter(), self.graph.vectors
        spread = np.random.default_rng(0).dirichlet(np.full(problem.states, 0.5), SPREAD_POINTS)
        points = np.vstack([self.plan.points, np.eye(problem.states), spread])
        points = points[: max(room(problem), len(self.plan.points))]
        tolerance = STALL * self.allowed * (1 - problem.discount or 1)
        nodes, settled = iterate(problem, points, self.plan.vectors, BACKUPS, tolerance, work)
        graph = graph_of(problem, nodes)
        if problem.discount == 1 and not problem.ends:
            return graph.vectors if settled or self.converged else own
        if not fits(problem, graph):
            return own
        seen = survey(problem, graph, work, unstored(problem, graph, work))
        later = problem.absolute(seen.level / (1 - problem.discount)) if problem.discount < 1 else 0
        return np.vstack([own, seen.vectors + later])

    def _with(self, found: Candidate) -> "LongRunSolution":
        graph, value = self._graphs.finished(found), self.problem.absolute(found.value)
        return replace(self, graph=graph, value=value, exact=found.exact)


@dataclass(frozen=True, eq=False)
class _Graphs:
    best: Candidate
    stationary: Candidate  # the best, unless that has a head

    @cached_property
    def frontier(self) -> list[Candidate]:
        found = frontier(self.stationary, self.best.work.spent + FRONTIER_WORK)
        return [*found, self.best] if self.best.value < found[-1].value else found

    def finished(self, found: Candidate) -> PolicyGraph:
        """With its own vectors, which are whole costs where the criterion is a sum."""
        problem, graph = found.problem, found.graph
        if found is self.best and found is not self.stationary:
            return replace(graph, vectors=graph.vectors + problem.absolute(0.0))
        found = found.trimmed()
        shift = problem.absolute(found.value) if problem.discount < 1 else 0.0
        return replace(
            found.graph, vectors=found.survey.vectors + (shift if shift < math.inf else 0)
        )


def solve_long_run(
    model: Model,
    costs: Costs,
    gamma: float = math.inf,
    start: Floats | None = None,
    *,
    max_nodes: int | None = None,
    tolerance: float = TOLERANCE,
    within: float | None = None,
    effort: float = 1.0,
) -> LongRunSolution:
    """It stops at a gap of `tolerance` times the stake, or else of `within` in cost units; or
    when the work of `effort` is spent.
    """
    if max_nodes is not None:
        _check_nodes(max_nodes)
    for name, number in (("tolerance", tolerance), ("effort", effort)):
        if not 0 < number < math.inf:
            raise InputError(f"{name}: should be a positive number, not {number:g}")
    stop = Tolerance(tolerance, within)
    solution = _solve(problem_of(model, costs, gamma, start), stop, effort)
    if solution.value == math.inf and solution.problem.prohibitive < math.inf:
        # No policy was found that avoids the penalties, so their size matters after all.
        solution = _solve(problem_of(model, costs, gamma, start, literal=True), stop, effort)
    return solution if max_nodes is None else solution.with_at_most(max_nodes)


def _solve(problem: LongRunProblem, tolerance: Tolerance, effort: float) -> LongRunSolution:
    work = WorkCounter()
    search = (GapSearch if problem.is_stationary else HeadSearch)(problem, tolerance, work)
    search.run(effort * WORK)
    held = search.stationary if isinstance(search, HeadSearch) else search.best
    allowed = TIE * search.allowed if problem.revealed is None else 1e-11 * search.stake
    if held is search.best and search.gap <= search.allowed:
        allowed = min(allowed, search.allowed - search.gap)
    stationary = pruned(
        held, allowed, work.spent + PRUNING_WORK + PRUNING_SHARE * min(work.spent, effort * WORK)
    )
    graphs = _Graphs(stationary if held is search.best else search.best, stationary)
    bound = problem.absolute(search.bound)
    if math.isfinite(bound):
        bound -= 4 * EPSILON * (abs(bound) + abs(problem.absolute(0.0))) + 1e-12 * problem.unit
    node = at_laws(search.points, search.plan.vectors, problem.gamma).argmin(axis=1)
    plan = PointPlan(search.points, search.plan.vectors[node], search.plan.control[node])
    best = graphs.best
    figures = (problem.absolute(best.value), best.exact, bound, search.stake, search.allowed)
    return LongRunSolution(graphs.finished(best), *figures, plan, problem, graphs)


def evaluate_graph(
    model: Model,
    costs: Costs,
    graph: PolicyGraph,
    gamma: float = math.inf,
    start: Floats | None = None,
) -> Value:
    """The graph's cost on this model, under the criterion that `solve_long_run` would use."""
    problem = problem_of(model, costs, gamma, start)
    _check_graph(graph, problem)
    value, exact = value_of(problem, graph, WorkCounter())
    if value == math.inf and problem.prohibitive < math.inf:
        problem = problem_of(model, costs, gamma, start, literal=True)
        value, exact = value_of(problem, graph, WorkCounter())
    return Value(problem.absolute(value), exact)


def _check_nodes(nodes: int) -> None:
    if not isinstance(nodes, Integral) or nodes < 1:
        raise InputError(f"nodes: should be a whole number from 1 up, not {nodes}")


def _check_graph(graph: PolicyGraph, problem: LongRunProblem) -> None:
    if graph.successor.shape != (graph.nodes, problem.outputs + 1):
        raise InputError(
            f"graph: each node should have {problem.outputs + 1} successors: one for each "
            "output, and one for a missing output"
        )
    nodes = np.append(graph.successor, graph.start)
    for what, found, count in (
        ("nodes", nodes, graph.nodes),
        ("controls", graph.control, problem.controls),
    ):
        if not ((found >= 0) & (found < count)).all():
            raise InputError(f"graph: its {what} should be numbered from 0 to {count - 1}")
    if not fits(problem, graph, 10 * MAX_ENTRIES):
        raise InputError(f"graph: its chain would pass the limit of {10 * MAX_ENTRIES:,} entries")
