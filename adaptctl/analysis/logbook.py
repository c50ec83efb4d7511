"""The run's log: the estimate and the joint chain's diagnostics, at log-spaced steps."""

import math
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from adaptctl.analysis.closed_loop import ClosedLoop
from adaptctl.analysis.cost_curve import log_spaced
from adaptctl.analysis.ergodicity.snapshot import (
    Snapshot,
    snapshot,
    snapshot_seconds,
)
from adaptctl.arrays import Floats, Ints
from adaptctl.estimation.assessment import parameter_rmse
from adaptctl.loop.plant import MAX_RING
from adaptctl.loop.simulation import Simulation
from adaptctl.model.cells import discretised, possible_cells
from adaptctl.model.costs import Costs
from adaptctl.model.large import is_large
from adaptctl.model.model import Model
from adaptctl.model.parameter_map import flatten
from adaptctl.planning.moving_horizon import SIDE_BUDGET

EVEN_ROWS = 50
MAX_LOGGED_ENTRIES = 1000  # a larger estimate is kept only at the end
# What to skip follows from these rough costs and not from a clock, so that runs repeat.
STEP_SECONDS = {"simpy": 7e-6, "compiled": 1e-7}
LOGGING_SHARE, LEAST_ALLOWANCE = 0.15, 0.002  # the least serves one row of a small chain
GRAPH_ALLOWANCE = 0.2  # the most that the last row of a policy graph may take in any run
NO_TIME = "they are worked out at fewer steps, to keep logging short"


class Logbook:
    def __init__(self, loop: Simulation, only_the_end: bool = False) -> None:
        self._loop, self._design, self._policy = loop, loop.design, loop.parts.controller
        steps = loop.design.run.steps
        # A plant that changes is watched evenly too, or late changes would fall between two rows.
        even = range(1, EVEN_ROWS + 1) if loop.design.changes else ()
        marks = {*log_spaced(steps).tolist(), *(row * steps // EVEN_ROWS for row in even)}
        self._steps: list[int] = [steps] if only_the_end else sorted(marks - {0})
        self.rows: list[dict[str, Any]] = []
        self._support: Model | None = None

    @property
    def next_step(self) -> int:
        return self._steps[len(self.rows)]

    def write_row(self) -> None:
        loop, truth = self._loop, self._loop.truth()
        last = self.rows[-1] if self.rows else {"step": 0, "average_cost": 0.0}
        since = loop.total_cost - last["average_cost"] * last["step"]
        estimate = loop.estimated_parameters()
        figures = asdict(self.chain_figures(truth))
        entries = estimate.transition.size + estimate.emission.size
        self.rows.append(
            {
                "step": loop.step,
                "average_cost": loop.total_cost / loop.step,
                "recent_cost": since / (loop.step - last["step"]),
                "predicted_cost": figures.pop("average_cost"),
                "parameter_rmse": parameter_rmse(estimate, truth, loop.design.first_model),
                "temperature": self._policy.temperature,
                **figures,
                "estimate": flatten(estimate).tolist() if entries <= MAX_LOGGED_ENTRIES else [],
                "truth": _like(truth, estimate) if entries <= MAX_LOGGED_ENTRIES else [],
            }
        )

    def chain_figures(self, truth: Model) -> Snapshot:
        design, policy = self._design, self._policy
        if design.run.diagnostics == "off":
            return Snapshot.nothing("run.diagnostics is off")
        if is_large(truth):
            return Snapshot.nothing("the model is too large for a run to follow its joint chain")
        if self._loop.episodes is not None:
            return Snapshot.nothing("the joint chain does not describe episodes that start again")
        if self._loop.own.keys() - {"estimator"}:
            return Snapshot.nothing(
                "the joint chain does not describe your own plant or controller"
            )
        thresholds = policy.thresholds
        seen, support = discretised(truth, thresholds), possible_cells(truth, thresholds)
        if self._support is None or not _same_zeros(support, self._support):
            self._support = support  # the verdict is kept for as long as this object serves
        costs = design.costs or Costs.zero(len(truth.controls), len(truth.states))
        seconds, steps = self._seconds_now(), design.run.steps
        visits = self._visits() if seconds > 0 else None
        found = snapshot(
            seen, costs, policy, visits, seconds, self._support, steps, self._present()
        )
        if seconds == 0 and self._seconds_now(last=True) > 0:
            reason = found.reason if found.primitive is not None else NO_TIME
            return Snapshot(
                found.primitive, found.ergodic, reason, skipped=f"all figures: {NO_TIME}"
            )
        return found

    def informed_figures(self, own_cells: bool = False) -> Snapshot:
        """Of the controller given the true model, with as much work as the last row had.

        With `own_cells` it sets its thresholds by that model, whatever the scenario says.
        """
        design, truth = self._design.informed(), self._loop.truth()
        if own_cells:
            design = design.replace(controller={"thresholds": None})
        if design.controller.planner == "auto" and design.controller.budget is None:
            design = design.replace(controller={"budget": SIDE_BUDGET})
        loop = ClosedLoop(design.replace(model=truth), design.new_policy(truth))
        seconds = self._seconds_now(last=True)
        assert design.costs is not None
        return snapshot(loop.seen, design.costs, loop.policy, None, seconds, None, design.run.steps)

    def _present(self) -> int | None:
        """The joint state, for a policy with nodes of its own."""
        if self._policy.window is not None:
            return None
        last = self._loop.recent(1)  # under SimPy, it reads this pair when the next step opens
        unread = (last.control[0], last.output[0]) if self._loop.processes else None
        node = self._policy.node(unread)
        states = len(self._design.model.states)
        return None if node is None else node * states + self._loop.parts.plant.state.state

    @cached_property
    def _seen(self) -> Model:
        """Only its sizes count: the cells may have moved since."""
        return discretised(self._design.model, self._policy.thresholds)

    @cached_property
    def _snapshot_seconds(self) -> list[float]:
        """With the figures, and for the verdict alone."""
        return [snapshot_seconds(self._seen, self._policy, figures) for figures in (True, False)]

    def _seconds_now(self, last: bool = False) -> float:
        """This row's share of the time for logging. The last row is served first."""
        run = self._design.run
        if run.diagnostics == "full":
            return math.inf
        allowance = max(
            LEAST_ALLOWANCE, LOGGING_SHARE * run.steps * STEP_SECONDS[self._loop.engine]
        )
        tabling = self._policy.table_seconds
        whole, verdict = (seconds + tabling for seconds in self._snapshot_seconds)
        if self._policy.window is None and self._policy.optimises:  # its graph is always small
            allowance = max(allowance, min(1.01 * whole, GRAPH_ALLOWANCE))
        cost = whole if whole <= allowance or self._policy.explores else verdict
        affordable = min(int(allowance / cost), len(self._steps))
        if not affordable:
            return 0.0
        from_the_end = 0 if last else len(self._steps) - 1 - len(self.rows)
        served = from_the_end * affordable % len(self._steps) < affordable
        return allowance / affordable - tabling if served else 0.0

    def _visits(self) -> Ints | None:
        """Joint states of the latest half of the run so far, as window code * N + state."""
        loop, window = self._loop, self._policy.window
        if not isinstance(window, int) or self._design.model.sensors:
            return None
        recent = loop.recent(min(loop.step // 2, MAX_RING) + window)
        if len(recent.state) <= window or np.isnan(recent.output).any():
            return None
        cells = (
            recent.output.astype(np.int64)
            if self._design.model.outputs
            else np.searchsorted(self._policy.thresholds, recent.output)
        )
        pairs = recent.control * len(self._seen.outputs) + cells
        codes = np.zeros(len(pairs) - window, np.int64)
        for age in range(window):
            codes = (
                codes * len(self._seen.controls) * len(self._seen.outputs)
                + pairs[age : age - window]
            )
        return codes * len(self._seen.states) + recent.state[window:]


def _same_zeros(one: Model, other: Model) -> bool:
    pairs = zip(one.parameters[:2], other.parameters[:2], strict=True)
    return one is other or all(np.array_equal(np.sign(a), np.sign(b)) for a, b in pairs)


def _like(truth: Model, estimate: Any) -> list[float]:
    """The truth's entries in the estimate's layout; one shared table stands for their mean."""
    if estimate.transition.shape != truth.transition.shape:
        return [math.nan] * (estimate.transition.size + estimate.emission.size)
    emission: Floats = truth.emission
    if len(estimate.emission) == 1:
        emission = truth.parameters.emission.mean(axis=0)
    return [*truth.transition.ravel().tolist(), *emission.ravel().tolist()]
