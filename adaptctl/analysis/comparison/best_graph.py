"""The best policy as a graph, the smallest that is nearly as good, and what no policy can beat."""

import math
from dataclasses import replace
from functools import cached_property

from adaptctl.analysis.closed_loop import ClosedLoop, greedy_form
from adaptctl.analysis.comparison.parts import WITHIN
from adaptctl.analysis.objective import RATE, Objective
from adaptctl.analysis.solving.choice import with_ends_shown
from adaptctl.arrays import Floats
from adaptctl.loop.design import Design
from adaptctl.loop.settings import TimingSettings
from adaptctl.model.cells import discretised, with_missing_cell
from adaptctl.model.model import Model
from adaptctl.planning.bounds.readings import at_least_as_telling
from adaptctl.planning.long_run import LongRunSolution, problem_of, solve_long_run
from adaptctl.policies.finite_state import FiniteStateController
from adaptctl.policies.long_run import EFFORT, LongRunPolicy
from adaptctl.policies.model_free import GraphPolicy

SIDE_EFFORT = 0.05  # for a bound under another criterion than the scenario's
REPLAN_EFFORT, REPLAN_TOLERANCE = 0.005, 0.02


def is_untuned(design: Design) -> bool:
    return design.controller.horizon == math.inf and design.controller.window == "full"


def full_memory_form(design: Design) -> ClosedLoop:
    cells = {} if is_untuned(design) else {"thresholds": None}
    return greedy_form(design, horizon=math.inf, window="full", energy="q", **cells)


class BestGraph:
    """Under the scenario's own criterion, whatever horizon and window it states."""

    def __init__(self, design: Design) -> None:
        assert design.costs is not None
        self._design, self._costs = design, design.costs
        self.full_memory = full_memory_form(design)
        self.objective, self._bounds = self.full_memory.objective, dict[Objective, float]()

    @property
    def missing(self) -> float:
        """The chance of a missing output that plans allow for."""
        assert isinstance(self.full_memory.policy, LongRunPolicy)
        return self.full_memory.policy.missing

    def _solved(self, missing: float) -> LongRunSolution:
        policy = self.full_memory.planned if missing == self.missing else None
        seen = with_missing_cell(self.full_memory.seen, missing)
        return getattr(policy, "solution", None) or solve_long_run(
            seen, self._costs, self.objective.gamma, effort=EFFORT
        )

    @cached_property
    def solution(self) -> LongRunSolution:
        """Where no output is missing."""
        return self._solved(0.0)

    @cached_property
    def smallest(self) -> LongRunSolution:
        return self.solution.smallest(WITHIN)

    @cached_property
    def solved_in_use(self) -> LongRunSolution:
        """For the plant as it is, whose last output may be a `missing` one."""
        return self._solved(self.missing) if self.missing else self.solution

    @cached_property
    def in_use(self) -> LongRunSolution:
        return self.solved_in_use.smallest(WITHIN) if self.missing else self.smallest

    def loop(self, ideal: bool = False) -> ClosedLoop:
        """The plant under the smallest graph. An `ideal` loop loses and delays nothing."""
        return self._following(self.smallest if ideal else self.in_use, ideal)

    def loop_from(self, belief: Floats) -> ClosedLoop:
        """`loop`, begun at the node that suits another start, unless its nodes tell the time."""
        if not self.full_memory.problem.is_stationary:
            return self.loop()
        graph = self.in_use.graph
        node = int(graph.best_nodes(belief[None], self.objective.gamma)[0])
        return self._following(replace(self.in_use, graph=replace(graph, start=node)), False)

    def _following(self, solution: LongRunSolution, ideal: bool) -> ClosedLoop:
        design, policy = self.full_memory.design, self.full_memory.policy
        controls = len(design.model.controls)
        columns = len(self.full_memory.seen.outputs) + 1  # the last is for a missing output
        found = replace(solution.graph, successor=solution.graph.successor[:, :columns])
        graph = FiniteStateController.of_graph(found, controls, policy.thresholds)
        design = design.replace(missing=0.0, timing=TimingSettings()) if ideal else design
        return ClosedLoop(design, GraphPolicy(policy.setup._replace(graph=graph)))

    def advising(self) -> tuple[ClosedLoop, int | None]:
        """For a log with any controls: full memory, looking one step ahead to the smallest graph.

        With the graph's nodes; or None where the best policy changes with time, and has no node
        for a belief alone.
        """
        if not self.full_memory.problem.is_stationary:
            return self.full_memory, None
        loop = greedy_form(self.full_memory.design, self.full_memory)
        assert isinstance(loop.policy, LongRunPolicy)
        loop.policy.look_ahead_to(self.in_use)
        return loop, self.in_use.graph.nodes

    def planned_on(self, plant: Model) -> ClosedLoop | None:
        """Roughly, the best graph for another plant; None if that takes much work."""
        seen = discretised(plant, self.full_memory.policy.thresholds)
        found = solve_long_run(
            seen,
            self._costs,
            self.objective.gamma,
            tolerance=REPLAN_TOLERANCE,
            effort=REPLAN_EFFORT,
        )
        return self._following(found, ideal=True) if found.converged else None

    def bound(self, objective: Objective) -> float:
        """No policy costs less, even one that reads raw numbers and not their cells."""
        if objective not in self._bounds:
            self._bounds[objective] = self._bound(objective)
        return self._bounds[objective]

    def _bound(self, objective: Objective) -> float:
        own = objective == self.objective
        if own and self._design.model.outputs and not self._design.model.renewed:
            return self.solution.bound
        model, costs, least = at_least_as_telling(self._design.model), self._costs, -math.inf
        model = model if costs.depend_on_output else with_ends_shown(model)
        if not objective.is_sum:
            costs, least = replace(costs, discount=1.0), float(costs.table.min())
            if objective.name == RATE and objective.gamma > 0:  # Jensen's inequality
                least = self.bound(objective.neutral)
            if problem_of(model, costs).ends:
                return least if objective.name == RATE else 0.0
        effort = EFFORT if own else SIDE_EFFORT
        return max(least, solve_long_run(model, costs, objective.gamma, effort=effort).bound)
