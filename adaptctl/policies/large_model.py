"""The infinite horizon on a large sparse model, or for a learner with a sparse guess.

Each control is that of a search's best node at the belief, which does at least as well as its
policy graph. A learner searches again from its belief each time that its steps have doubled, and
explores by random controls, with a chance that fades like 1 / sqrt(steps).
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from adaptctl.arrays import Bools, Floats
from adaptctl.errors import InputError, within
from adaptctl.inference.filter import Filter, new_filter
from adaptctl.inference.sparse_filter import sparse_filter_step
from adaptctl.model import checks
from adaptctl.model.cells import discretised
from adaptctl.model.large import is_large, on_moves
from adaptctl.model.model import Parameters
from adaptctl.model.pattern import Pattern
from adaptctl.model.stakes import cost_scale
from adaptctl.planning.infinite_horizon import endless_problem, solve_discounted
from adaptctl.planning.problem import stage_weights
from adaptctl.planning.solved_graph import SolvedGraph
from adaptctl.policies.contract import UNPREPARED, Policy, Setup, register
from adaptctl.policies.finite_state import FiniteStateController
from adaptctl.policies.settings import missing_costs, thresholds_for
from adaptctl.state import restore, snapshot

TOLERANCE = 1e-4  # of the cost scale
LEARNING_EFFORT = 0.4  # of each search
LEAST_WAIT = 1000  # steps between two searches
CURIOSITY = 2.0  # the chance of a random control, times sqrt(steps + EARLY)
EARLY = 100
# `control` is UNPREPARED until Python has chosen one for the present belief.
CLOCK = np.dtype([(name, np.int64) for name in ("control", "pairs", "plans", "next_plan", "fresh")])


class LargeModelState(NamedTuple):
    pattern: Pattern
    latest: Parameters  # the newest estimate
    bayes: Filter
    ruinous: Bools  # (P, N) where a control meets a penalty, and so is never tried at random
    clock: np.ndarray  # (1,) of CLOCK
    curiosity: float


def _prepare(state: LargeModelState) -> bool:
    return bool(state.clock[0]["control"] != UNPREPARED)


def _act(state: LargeModelState, draw: float) -> int:
    clock, belief = state.clock[0], state.bayes.belief
    chance = state.curiosity / math.sqrt(clock["pairs"] + EARLY)
    if draw >= chance or clock["control"] == UNPREPARED:
        return clock["control"]
    u = int(draw / chance * len(state.ruinous)) % len(state.ruinous)
    for i in range(belief.size):
        if state.ruinous[u, i] and belief[i] > 0.0:
            return clock["control"]
    return u


def _observe(state: LargeModelState, control: int, output: float, cost: float) -> None:
    sparse_filter_step(state.bayes, state.pattern, state.latest, control, output)
    state.clock[0]["control"] = UNPREPARED
    state.clock[0]["pairs"] += 1


def _set_model(state: LargeModelState, estimate: Parameters) -> None:
    for e in range(state.pattern.cell.size):
        state.latest.transition[0, 0, e] = estimate.transition.flat[state.pattern.cell[e]]
    for e in range(estimate.emission.size):
        state.latest.emission.flat[e] = estimate.emission.flat[e]
    state.clock[0]["fresh"] = True


register(LargeModelState, prepare=_prepare, act=_act, observe=_observe, set_model=_set_model)


class LargeModelPolicy(Policy):
    """Its finite memory is the policy graph."""

    optimises = True
    state: LargeModelState

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        model, settings = setup.model, setup.settings
        if setup.costs is None:
            raise InputError(f'{missing_costs(model)}; or set controller.method = "random"')
        if model.terminal or model.sensors or setup.any_estimate:
            checks.check_dense(len(model.states), len(model.controls))
        plain = (
            settings.window == "full" and math.isinf(settings.gamma) and not settings.temperature
        )
        if not plain or settings.cooling is not None:
            raise InputError(
                "controller: on so large a model, an infinite horizon takes no window, "
                "temperature, cooling or finite gamma. Remove them"
            )
        self._costs, self.thresholds = setup.costs, thresholds_for(model, settings, False)
        self.shortfall = np.zeros(2)
        with within("controller"):
            problem = endless_problem(discretised(model, self.thresholds), self._costs)
        self.state = LargeModelState(
            Pattern.of(model.moves, shown_densely=not is_large(model)),
            on_moves(model).copy(),
            new_filter(model.initial),
            stage_weights(problem, 0)[1] > problem.scale.span,
            np.zeros(1, CLOCK),
            CURIOSITY * (setup.learns and settings.exploration != "none"),
        )
        self.state.clock["control"] = UNPREPARED
        self._planned, self._root = on_moves(model).copy(), model.initial.copy()  # of the search

    @classmethod
    def describe(cls, setup: Setup) -> str:
        return "the best discounted plan found"

    @cached_property
    def solved(self) -> SolvedGraph:
        seen = discretised(self.setup.model.with_parameters(self._planned), self.thresholds)
        self._tolerance = TOLERANCE * cost_scale(seen, self._costs)
        effort = LEARNING_EFFORT if self.setup.learns else 1.0
        return solve_discounted(seen, self._costs, self._root, self._tolerance, effort)

    def plan(self) -> None:
        clock, belief = self.state.clock[0], self.state.bayes.belief
        if not clock["plans"]:
            self._count_plan()
        elif clock["fresh"] and clock["pairs"] >= clock["next_plan"]:
            self._planned, self._root = self.state.latest.copy(), belief.copy()
            vars(self).pop("solved", None)
            self._count_plan()
        clock["control"] = self.solved.plan.control[self.solved.plan.best_at(belief)]

    def adopt_plan(self, other: Policy) -> None:
        if isinstance(other, LargeModelPolicy) and np.array_equal(other._root, self._root):
            vars(self).update(solved=other.solved, _tolerance=other._tolerance)

    def _count_plan(self) -> None:
        clock, gap = self.state.clock[0], float(np.ptp(self.solved.bounds(self._root)))
        if gap > self._tolerance:
            self.shortfall[:] = self.shortfall[0] + 1, max(self.shortfall[1], gap)
        wait = max(min(clock["pairs"], self.setup.recall), LEAST_WAIT)
        clock["next_plan"] = clock["pairs"] + max(int(wait), self.setup.settings.replan_every)
        clock["plans"] += 1
        clock["fresh"] = False

    def finite_memory(self, opening: bool = True) -> FiniteStateController:
        self.prepare()
        graph, controls = self.solved.graph(self._root), len(self.setup.model.controls)
        found = FiniteStateController.graph(graph.control, graph.successor, controls)
        return replace(found, thresholds=self.thresholds)

    def observe_first(self, output: float, belief: Floats | None) -> None:
        if belief is not None:
            self.state.bayes.belief[:] = belief
            self.state.clock["control"] = UNPREPARED

    @property
    def q(self) -> Floats:
        return self.solved.q(self.state.bayes.belief[None])[0]

    @property
    def temperature(self) -> float:
        return 0.0

    @property
    def plans(self) -> int:
        return int(self.state.clock[0]["plans"])

    def _lasting(self) -> tuple[Any, ...]:
        state = self.state
        learned = (state.latest, self._planned, self._root) if self.setup.learns else ()
        return state.bayes.belief, state.clock, self.shortfall, learned

    def snapshot(self) -> dict[str, np.ndarray]:
        """A restored policy repeats the search, which ends in the same plan."""
        return snapshot(self._lasting(), "controller")

    def restore(self, saved: Mapping[str, Any]) -> None:
        restore(self._lasting(), saved, "controller")
        if self.setup.learns:
            vars(self).pop("solved", None)
