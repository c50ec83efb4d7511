"""What a finished run can vouch for: the error of its average, and the worth of its last plan."""

import math
from dataclasses import replace

import numpy as np

from adaptctl.analysis.cost_curve import STUDENT
from adaptctl.loop.plant import MAX_RING
from adaptctl.loop.simulation import Simulation
from adaptctl.markov.closed_class import Effort
from adaptctl.markov.long_run import LongRun
from adaptctl.markov.matrix import matrix_chain
from adaptctl.model.stakes import cost_scale, mean_excess
from adaptctl.results.run.result import LastPlan
from adaptctl.runs.runner import Runner

SETTLINGS = 10  # that half a run must last, for its average to be near enough to normal
AS_GOOD = 0.07  # of the mean distance of the informed controller's costs from their average
LEAST_MARGIN = 0.002  # of the cost scale, for costs that hardly vary
MAX_PLANT_ENTRIES = 100_000


def late_errors(runner: Runner) -> tuple[float, float | None]:
    """The second half's standard error (NaN in too short a run), and steps to settle."""
    loop, last, curve = runner.main, runner.logbook.rows[-1], runner.curves["main"]
    settling, variance = last["settling_steps"], last["asymptotic_variance"]
    error = curve.late_error(variance=None if runner.scenario.departures() else variance)
    if settling is None and (rough := _plant_alone(loop)) is not None:
        settling = rough.settling_steps
        if settling > loop.step / 1000:  # the plant's slow moves are then what matters
            error = max(error, math.sqrt(rough.asymptotic_variance.value * 2 / loop.step))
    if settling is not None and SETTLINGS * settling > loop.step / 2:
        error = math.nan
    return error, settling


def _plant_alone(loop: Simulation) -> LongRun | None:
    """For want of the joint chain: the plant, under the controls that each state lately got."""
    model, costs = loop.truth(), loop.design.costs
    if (
        "plant" in loop.own
        or costs is None
        or len(model.controls) * len(model.states) ** 2 > MAX_PLANT_ENTRIES
    ):
        return None
    recent, (controls, states, _) = loop.recent(max(1, loop.step // 2)), model.transition.shape
    uses = np.bincount(recent.control * states + recent.state, minlength=controls * states)
    uses = uses.reshape(controls, states)
    shares = np.where(uses.any(axis=0), uses, uses.sum(axis=1, keepdims=True))
    shares = shares / shares.sum(axis=0)
    expected = mean_excess(model, costs) + costs.table.min()
    # In a state that was not seen, a forbidden control must not count.
    paid = np.where(uses.any(axis=0), (shares * expected).sum(axis=0), expected.min(axis=0))
    matrix = np.einsum("ux,uxj->xj", shares, model.transition)
    chain = matrix_chain(matrix, paid.clip(costs.table.min(), costs.table.max()))
    return LongRun(chain, np.eye(1, states, recent.state[-1])[0], Effort(1e8, 1e8))


def too_short(runner: Runner) -> list[str]:
    """The stated settings that lose much against the long-run controller."""
    loop, causes, costs = runner.main, runner.causes.split(), runner.scenario.costs
    if causes is None or costs is None:
        return []
    paid = loop.recent(max(1, loop.step // 2)).cost
    deviation = float(np.abs(paid - paid.mean()).mean())
    margin = max(AS_GOOD * deviation, LEAST_MARGIN * cost_scale(loop.design.model, costs))
    if causes.horizon + causes.window <= margin * loop.step:
        return []
    return [key for key in ("horizon", "window") if getattr(causes, key) > margin * loop.step / 2]


def last_plan(runner: Runner) -> LastPlan | None:
    """What the learned plan costs beside the informed one; None where that is not known."""
    loop, last, costs = runner.main, runner.logbook.rows[-1], runner.scenario.costs
    design = loop.design
    plans = design.optimises and design.controller.method != "informed"
    learns = design.estimator.method != "none" or "estimator" in loop.own
    if costs is None or not (plans and learns) or loop.own.keys() - {"estimator"}:
        return None

    def judged(method: str, cost: float, best: float, deviation: float, doubt: float) -> LastPlan:
        margin = max(AS_GOOD * deviation, LEAST_MARGIN * cost_scale(design.model, costs))
        excess = cost - best
        worse = True if excess - doubt > margin else False if excess <= margin else None
        return LastPlan(method, cost, best, margin, worse)

    own = last["predicted_cost"] if last["run_cost"] is None else last["run_cost"]
    if own is not None:
        # Thresholds that the scenario fixes badly would cripple the informed controller too.
        choices = (False, True) if design.controller.thresholds is not None else (False,)
        found = [runner.logbook.informed_figures(own_cells) for own_cells in choices]
        known = [
            (figures.reachable_cost, figures.cost_deviation or 0.0, place)
            for place, figures in enumerate(found)
            if figures.reachable_cost is not None
        ]
        if known:
            best, deviation, other_cells = min(known)
            return replace(
                judged("exact", own, best, deviation, 0.0), other_cells=bool(other_cells)
            )
    if "informed" not in runner.curves:
        return None
    curve, twin = runner.curves["main"], runner.curves["informed"]
    paid = runner.loops["informed"].recent(MAX_RING).cost
    deviation = float(np.abs(paid - paid.mean()).mean())
    doubt = STUDENT * curve.late_error(twin)
    return judged("baseline", curve.average(0.5, 1), twin.average(0.5, 1), deviation, doubt)
