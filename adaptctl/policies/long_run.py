"""The long-run controller: one step of lookahead over the alpha vectors of an infinite horizon.

    Q(sigma, u) = CE of  cost + discount * min over k of  vectors[k]  at the next state

With nothing to learn the vectors are those of the proven policy graph, so that it does at least as
well as that graph. A learner replans from its last plan whenever the estimate has moved enough.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.jit import inner
from adaptctl.arrays import Floats
from adaptctl.errors import InputError, within
from adaptctl.model.cells import (
    discretised,
    fill_cell_probabilities,
    with_missing_cell,
    write_cell_probabilities,
)
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model
from adaptctl.planning import long_run
from adaptctl.planning.long_run import LongRunSolution, PointPlan, PolicyGraph
from adaptctl.planning.long_run.point_based import FLOOR
from adaptctl.planning.long_run_q import QFunction, new_q_function, write_long_run_q
from adaptctl.policies import window_memory
from adaptctl.policies.belief_graph import randomised_graph
from adaptctl.policies.contract import Policy, Setup, register
from adaptctl.policies.cooling import Schedule
from adaptctl.policies.finite_state import FiniteStateController
from adaptctl.policies.gibbs import (
    CLOCK,
    TemperedPolicy,
    act_on_schedule,
    plan_is_due,
    write_gibbs,
)
from adaptctl.policies.information_state import Information
from adaptctl.policies.settings import thresholds_for
from adaptctl.policies.window_memory import CURRENT, DELIVERED, WindowMemory, chooses
from adaptctl.state import restore, snapshot

MOVE = 0.003  # in the square root of any probability: a smaller move is not worth a plan
GROWTH = 8  # early plans are this many times closer than the run is long
WORK_PER_STEP = 1000  # operations that later plans may take, for each step between them
LOOKS = 8  # at the estimate, in the least time between two plans
EFFORT = 0.25  # of the solver, for a known model
POINTS = (32, 128)  # of a learner's plan: the least and the most, at four for each state
GRAPH_NODES = 100  # about, for a graph that is not yet made
GRAPH_SECONDS = 0.02
_SAVED = "controller.plan."


class Watch(NamedTuple):
    """To tell how far the estimate has moved since the plan."""

    thresholds: Floats  # of the plan's cells
    planned: Floats  # (P, N, M) their probabilities under the plan's model
    latest: Floats  # scratch, for the same under the estimate
    spacing: int  # the fewest decisions until the next plan


class LongRunState(NamedTuple):
    memory: WindowMemory
    ahead: QFunction  # each plan replaces this and `watch`
    watch: Watch
    schedule: Schedule
    temperature: Floats  # (1,)
    q: Floats  # (P,)
    sigma: Floats  # (N,) scratch
    clock: np.ndarray  # (1,) of CLOCK


@chooses(LongRunState)
def _choose(state: LongRunState, information: Information, mu: Floats) -> None:
    for i in range(state.sigma.size):  # a state that has underflowed still forbids its controls
        possible = information.in_logs[0] and information.log_sigma[i] > -math.inf
        state.sigma[i] = max(information.sigma[i], FLOOR * possible)
    write_long_run_q(state.ahead, state.sigma, state.q)
    write_gibbs(state.q, state.temperature[0], state.ahead.tie, mu)


@inner
def _distance(one: Floats, other: Floats) -> float:
    farthest = 0.0
    for entry in range(one.size):
        farthest = max(farthest, abs(math.sqrt(one.flat[entry]) - math.sqrt(other.flat[entry])))
    return farthest


@inner
def _has_moved(memory: WindowMemory, watch: Watch) -> bool:
    if _distance(memory.latest.transition, memory.planned.transition) > MOVE:
        return True
    write_cell_probabilities(memory.latest, watch.thresholds, watch.latest)
    return _distance(watch.latest, watch.planned) > MOVE


def _prepare(state: LongRunState) -> bool:
    memory, clock = state.memory, state.clock[0]
    if not plan_is_due(state):
        return True
    if memory.clock[0]["stage"] == DELIVERED:
        window_memory.make_current(memory)
        clock["next_plan"] = clock["decisions"] + state.watch.spacing
    elif memory.clock[0]["plans"] and not _has_moved(memory, state.watch):
        memory.clock[0]["stage"] = CURRENT
        clock["next_plan"] = clock["decisions"] + state.watch.spacing // LOOKS
    else:
        window_memory.take_up_estimate(memory)
        return False
    return True


register(
    LongRunState,
    prepare=_prepare,
    act=act_on_schedule,
    observe=window_memory.observe,
    set_model=window_memory.set_model,
)


class Planned(NamedTuple):
    """All that is saved of a plan, besides the model that it was made for."""

    plan: PointPlan
    vectors: Floats  # those that Q looks ahead to
    thresholds: Floats
    spacing: np.ndarray  # ()
    literal: np.ndarray  # () whether huge penalties are taken at their word
    graph: tuple[np.ndarray, ...]  # the proven one's controls and successors; or else empty


class LongRunPolicy(TemperedPolicy):
    """With full memory, its finite memory is a policy graph over the cells of its plan."""

    state: LongRunState

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        model, settings, costs = setup.model, setup.settings, self.costs
        if settings.energy == "as-printed":
            raise InputError("controller.energy: the printed form needs a finite horizon")
        self._full = settings.window == "full"
        filtering = {"horizon": 1, "thresholds": ()} if self._full else {"horizon": 1}
        memory = self.new_memory(
            _filter_costs(costs, settings.gamma), settings.model_copy(update=filtering), math.inf
        )
        if self._full:
            self.thresholds = thresholds_for(model, settings, False)
            self.window, self.nodes = None, GRAPH_NODES
            self.table_seconds = GRAPH_SECONDS if setup.learns else 0.0
        self.shortfall = np.zeros(2)
        self.missing = 0.0 if costs.depend_on_output else setup.missing  # that it plans for
        # Of a known model, if it was solved here. A missing output is one more of its outputs.
        self.solution: LongRunSolution | None = None
        self._planned: Planned | None = None
        schedule, states = self.new_schedule(), len(model.states)
        self.state = LongRunState(
            memory,
            *self._unplanned(),
            schedule=schedule,
            temperature=np.array([schedule.end]),
            q=np.zeros(len(model.controls)),
            sigma=np.zeros(states),
            clock=np.zeros(1, CLOCK),
        )

    def _unplanned(self) -> tuple[QFunction, Watch]:
        """Of the right types, and never read."""
        one = Model(np.ones((1, 1)), np.ones((1, 1)))
        ahead = new_q_function(long_run.problem_of(one, Costs.zero(1, 1)), np.zeros((1, 1)))
        return ahead, Watch(self.thresholds.copy(), np.zeros((1, 1, 1)), np.zeros((1, 1, 1)), 1)

    @property
    def planned_model(self) -> Model:
        return self.setup.model.with_parameters(self.memory.planned)

    def plan(self) -> None:
        model, settings = self.planned_model, self.setup.settings
        thresholds = self.thresholds
        if self._full and self.plans:
            thresholds = thresholds_for(model, settings, False)
        seen = discretised(model, thresholds)
        lossy = with_missing_cell(seen, self.missing)
        with within("controller"):
            problem = long_run.problem_of(lossy, self.costs, settings.gamma)
            if self.setup.learns or not problem.is_stationary:
                self._deliver(self._replanned(problem, thresholds), seen, problem)
            else:
                found = long_run.solve_long_run(lossy, self.costs, settings.gamma, effort=EFFORT)
                self.solution = found
                self.shortfall[:] = (0, 0.0) if found.converged else (1, found.gap)
                planned = self._proven(found, thresholds)
                may_see_start = model.is_observed and np.count_nonzero(model.initial) > 1
                if self.explores or not self._full or may_see_start:  # beliefs off the graph
                    planned = planned._replace(vectors=found.wide_vectors())
                self._deliver(planned, seen, found.problem)
        self.memory.clock["stage"] = DELIVERED

    def _replanned(self, problem: long_run.LongRunProblem, thresholds: Floats) -> Planned:
        points = int(np.clip(4 * problem.states, *POINTS))
        plan = long_run.replan(problem, self._planned and self._planned.plan, points=points)
        work = 2e6 + 10 * points * (problem.law.size + problem.emission.size * points / 4)
        spacing = min(self.state.clock[0]["decisions"] / GROWTH, work / WORK_PER_STEP)
        spacing = max(self.setup.settings.replan_every, int(spacing))
        vectors = np.unique(plan.vectors, axis=0)
        return Planned(plan, vectors, thresholds, np.array(spacing), np.array(False), ())

    def _proven(self, found: LongRunSolution, thresholds: Floats) -> Planned:
        graph, spacing = found.graph.reachable(), np.array(self.setup.settings.replan_every)
        literal = np.array(found.problem.prohibitive == math.inf)
        tables = (graph.control, graph.successor)
        return Planned(found.plan, graph.vectors, thresholds, spacing, literal, tables)

    def _deliver(self, planned: Planned, seen: Model, problem: long_run.LongRunProblem) -> None:
        self._planned, self._problem = planned, problem
        if self._full:
            self.thresholds = planned.thresholds
            self.nodes = len(planned.graph[0]) if planned.graph else GRAPH_NODES
        shown = seen.emission.copy()
        watch = Watch(planned.thresholds.copy(), shown, shown.copy(), int(planned.spacing))
        if self.setup.model.sensors and self.setup.learns:  # by the same draws as later looks
            fill_cell_probabilities(self.memory.planned, watch.thresholds, watch.planned)
        ahead = new_q_function(problem, planned.vectors)
        self.set_state(self.state._replace(ahead=ahead, watch=watch))

    def _take_up(self, planned: Planned) -> None:
        seen, gamma = discretised(self.planned_model, planned.thresholds), self.setup.settings.gamma
        lossy = with_missing_cell(seen, self.missing)
        problem = long_run.problem_of(lossy, self.costs, gamma, literal=bool(planned.literal))
        self._deliver(planned, seen, problem)

    def look_ahead_to(self, found: LongRunSolution) -> None:
        """Another graph of its own `solution`, such as a smaller one."""
        self._take_up(self._proven(found, self.thresholds))

    def adopt_plan(self, other: Policy) -> None:
        if not isinstance(other, LongRunPolicy) or other.missing != self.missing:
            return
        if np.array_equal(other.thresholds, self.thresholds):
            other.prepare()
            assert other._planned is not None
            self._take_up(other._planned)
            self.solution, self.shortfall[:] = other.solution, other.shortfall
            window_memory.take_up_estimate(self.memory)
            self.memory.clock["stage"] = DELIVERED

    @property
    def q(self) -> Floats:
        """Whole costs for a known model, unless they are an average; or else up to a constant."""
        return self.state.q + (self._problem.origin if self._planned else 0.0)

    @property
    def decision_work(self) -> int:
        ahead = self.state.ahead
        return super().decision_work + ahead.steps.emission.size * ahead.regret.shape[1] // 2

    def finite_memory(self, opening: bool = True) -> FiniteStateController:
        if not self._full:
            return super().finite_memory(opening)
        if not self.plans:
            self.prepare()
        assert self._planned is not None
        plan, vectors, thresholds, _, _, tables = self._planned
        if self.explores:
            found = randomised_graph(self._problem, vectors, self.temperature)
        else:
            graph = (
                PolicyGraph(tables[0], tables[1])
                if tables
                else long_run.plan_graph(self._problem, plan)
            )
            found = FiniteStateController.of_graph(graph, self._problem.controls)
        cells = self._problem.outputs - bool(self.missing)
        assert found.successor is not None
        if found.successor.shape[2] > cells:
            shown, missing = found.successor[..., :cells], found.successor[..., cells]
            found = replace(found, successor=shown, after_missing=missing)
        return replace(found, thresholds=thresholds)

    def policy_graph(self) -> FiniteStateController | None:
        if not self._full:
            return super().policy_graph()
        return None if self.explores else self.finite_memory()

    def _lasting(self) -> LongRunState:
        return self.state._replace(ahead=None, watch=None)  # type: ignore[arg-type]

    def snapshot(self) -> dict[str, np.ndarray]:
        saved = snapshot(self._lasting(), "controller") | snapshot(self._planned, _SAVED[:-1])
        return saved | snapshot(self.shortfall, "controller.shortfall")

    def restore(self, saved: Mapping[str, Any]) -> None:
        restore(self._lasting(), saved, "controller")
        restore(self.shortfall, saved, "controller.shortfall")
        own = {key.removeprefix(_SAVED): saved[key] for key in saved if key.startswith(_SAVED)}
        if not own:
            self._planned = None
            if self._full:
                self.thresholds = thresholds_for(self.setup.model, self.setup.settings, False)
            return
        plan = PointPlan(*(own[f"plan.{name}"] for name in PointPlan._fields))
        graph = tuple(own[key] for key in ("graph.0", "graph.1") if key in own)
        arrays = {name: own[name] for name in Planned._fields[1:-1]}
        self._take_up(Planned(plan, graph=graph, **arrays))


def _filter_costs(costs: Costs, gamma: float) -> Costs:
    """The information state feels costs only at a finite gamma, and then undiscounted."""
    if math.isinf(gamma):
        return Costs.zero(*costs.row.shape[:2])
    return replace(costs, final=np.zeros_like(costs.final), discount=1.0)
