"""Policies that choose by the information state of a window, as Python sees them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.errors import InputError, within
from adaptctl.model.cells import discretised
from adaptctl.model.costs import Costs
from adaptctl.model.large import held_parameters, is_large
from adaptctl.model.model import Parameters
from adaptctl.model.moves import Moves
from adaptctl.model.sensors.cells import one_cell
from adaptctl.planning.problem import Problem, flat_cells, new_problem
from adaptctl.policies.contract import Policy
from adaptctl.policies.finite_state import FiniteStateController
from adaptctl.policies.histories import Histories, histories_of, policy_of_length
from adaptctl.policies.information_state import FULL, new_information
from adaptctl.policies.settings import ControllerSettings, thresholds_for
from adaptctl.policies.window_memory import CLOCK, OUTDATED, ByEntry, WindowMemory
from adaptctl.state import arrays_of, restore

POLICY_SLOTS = 8191  # a prime, so that window codes spread over the slots
MAX_POLICY_TABLE = 200_000_000
MAX_HISTORIES = 150_000
GRAPH_WORK = 4e8  # operations, to list a greedy policy's decisions
# Past this, an entry of sigma that underflows could still weigh in Q.
MAX_RUNNING_EXPONENT = 660.0

_OF_THE_COSTS = ("level", "cost", "growth", "gain", "final")  # of a Problem; they never change


class WindowPolicy(Policy):
    """Its state has a field `memory`. Default cells follow the levels of the estimates."""

    memory: WindowMemory
    problem: Problem

    def new_memory(
        self, costs: Costs, settings: ControllerSettings, exponent: float = MAX_RUNNING_EXPONENT
    ) -> WindowMemory:
        model, anything = self.setup.model, self.setup.any_estimate
        thresholds = thresholds_for(model, settings, self.setup.moving_levels)
        if model.sensors and not thresholds.size:
            thresholds = one_cell(model.sensing)
        moving = self.setup.moving_levels and settings.thresholds is None and thresholds.size > 0
        moving &= not model.sensors  # their cells follow the estimate, but past outputs keep theirs
        with within("controller"):
            seen = discretised(model, thresholds)
            moves = Moves.of(np.ones_like(seen.transition, bool)) if anything else seen.moves
            underflows = seen is not model and (self.setup.learns or not is_large(model))
            support, fixed = (moves, (seen.emission > 0) | anything | underflows), is_large(model)
            horizon, gamma = int(settings.horizon), settings.gamma
            problem = new_problem(seen, costs, horizon, gamma, support, exponent, fixed=fixed)
        controls, states, cells = problem.emission.shape
        window = FULL if settings.window == "full" else settings.window
        codes_fit = window != FULL and (controls * cells) ** (window + 1) < 2**62
        windows = (controls * cells) ** window if codes_fit else 0
        rows = min(windows, POLICY_SLOTS) + 1
        keeps_mass = settings.energy == "as-printed"  # the paper's sum is over a finite alphabet
        self.memory = WindowMemory(
            latest=held_parameters(model).copy(),
            planned=held_parameters(model).copy(),
            thresholds=thresholds,
            readings=np.zeros(max(window, 1) if moving else 0),
            whole_readings=np.array([window == FULL and seen is not model and not keeps_mass]),
            survival=np.where(model.stops, -np.inf, 0.0) if model.stops.any() else np.zeros(0),
            problem=problem,
            weight=np.zeros(problem.source.size),
            offset=np.zeros((controls, states)),
            information=new_information(model.initial, window, keeps_mass),
            policy=np.zeros((rows, controls)),
            labels=np.zeros((rows, 2), np.int64),
            clock=np.zeros(1, CLOCK),
            window=window,
            windows=windows,
            by_entry=ByEntry(moves.cells().searchsorted(flat_cells(problem))) if fixed else (),
        )
        self.memory.clock["stage"] = OUTDATED
        self.problem, self.thresholds = problem, thresholds
        self.window, self.nodes = settings.window, windows or math.inf
        self.table_seconds = windows * (1e-7 + 3e-9 * problem.source.size)
        return self.memory

    def set_model(self, estimate: Parameters) -> None:
        latest = self.memory.latest
        shapes = estimate.transition.shape, estimate.emission.shape
        if shapes != (latest.transition.shape, latest.emission.shape):
            raise ValueError("an estimate must be shaped like the controller's first model")
        super().set_model(estimate)

    def restart(self) -> None:
        """Forget every step, and keep the plan."""
        information, clock = self.memory.information, self.memory.clock[0]
        information.sigma[:] = information.initial
        information.in_logs[0], information.log_mass[0] = False, 0.0
        clock["pairs"] = clock["whole_pairs"] = clock["code"] = 0

    def observe_first(self, output: float, belief: Floats | None) -> None:
        if belief is not None:
            self.memory.information.initial[:] = self.memory.information.sigma[:] = belief

    @property
    def plans(self) -> int:
        return int(self.memory.clock[0]["plans"])

    @property
    def decision_work(self) -> int:
        controls, states, cells = self.problem.emission.shape
        entries = self.problem.source.size
        absorbing = max(self.memory.window, 1) * (entries // (controls * cells) + 2 * states + 20)
        return entries + controls * cells * states + absorbing

    def finite_memory(self, opening: bool = True) -> FiniteStateController:
        """The first steps can decide the class that a run falls into."""
        if not self.plans:
            self.prepare()
        controls, _, cells = self.problem.emission.shape
        if self.nodes * controls > MAX_POLICY_TABLE:
            raise InputError(
                f"controller.window: the policy of window {self.window} has too many rows "
                f"to list (the limit is {MAX_POLICY_TABLE:,} entries); shorten the window"
            )
        shorter = range(self.memory.window if opening and controls * cells > 1 else 0)
        *first, full = (policy_of_length(self.state, n) for n in (*shorter, self.memory.window))
        return FiniteStateController(full, opening=first, thresholds=self.thresholds.copy())

    def histories(self) -> Histories | None:
        """None unless the policy is greedy, and they are few enough to list."""
        if not self.plans:
            self.prepare()
        most = min(MAX_HISTORIES, GRAPH_WORK / self.decision_work)
        return None if self.explores else histories_of(self.state, most)

    def policy_graph(self) -> FiniteStateController | None:
        histories = self.histories()
        return histories.graph.minimised() if histories else None

    def own_costs(self) -> dict[str, np.ndarray]:
        """Saved state never replaces these, as another release may have centred them otherwise."""
        own = arrays_of(self.problem, "controller.memory.problem")
        return {name: array for name, array in own if name.endswith(_OF_THE_COSTS)}

    def restore(self, saved: Mapping[str, Any]) -> None:
        restore(self.state, {**saved, **self.own_costs()}, "controller")
