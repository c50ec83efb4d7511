"""A finished run as a result: its fields, its tables and what its folder holds."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from adaptctl.analysis.regret.cost_check import cost_check
from adaptctl.analysis.regret.parts import CostCheck
from adaptctl.arrays import Ints, ModelArrays, Table
from adaptctl.errors import InputError
from adaptctl.estimation import assessment
from adaptctl.estimation.online import newton
from adaptctl.estimation.online.stochastic_approximation import SCALE_FLOOR
from adaptctl.formats.record import UNLISTED, intact
from adaptctl.formats.spool import Spool
from adaptctl.loop.links import FATES
from adaptctl.loop.parts import BuiltInEstimator
from adaptctl.loop.simulation import Simulation
from adaptctl.markov.long_run import SHORTEST_RUN
from adaptctl.model import checks
from adaptctl.model.large import held_parameters, is_large, is_sparse_guess
from adaptctl.model.model import Model
from adaptctl.model.parameter_map import entry_names, flatten
from adaptctl.model.parametric import ParametricModel
from adaptctl.model.posterior import Posterior
from adaptctl.model.tied_map import TiedMap
from adaptctl.results.run.result import (
    Baseline,
    ChangeTimes,
    ControllerUse,
    EpisodeMeans,
    LastRow,
    NamedEstimate,
    StoredRun,
    VisitedRows,
)
from adaptctl.results.run.verdicts import last_plan, late_errors, too_short
from adaptctl.results.typed import typed
from adaptctl.runs.folder import parts_file
from adaptctl.runs.runner import Runner
from adaptctl.scenario.scenario import Scenario

USES_PER_STATE = 100  # with fewer, even observed states leave errors of 0.05 in a row
OFTEN = 30  # visits, after which a row owes as much to them as to the guess
FEW_EPISODES = 20  # with fewer, their mean gets no interval
MANY_USES = 1000  # past this, only a control that is used far less than the others is named
_NOT_NUMBERS = ("reason", "skipped", "primitive", "ergodic")


@dataclass(kw_only=True, eq=False, repr=False)
class RunResult(StoredRun):
    """Its tables are `trace` (the main one), `diagnostics`, `costs`, `estimates` and `messages`."""

    scenario: Scenario = field(metadata=UNLISTED)
    _spools: dict[str, Spool] = field(default_factory=dict, metadata=UNLISTED)
    _own_parts: dict[str, str] = field(default_factory=dict, metadata=UNLISTED)

    @property
    def estimate(self) -> Model:
        """The model that the estimator ended with."""
        with intact(self._stored_in):
            return estimate_in(self, self.scenario.first_model)

    def _long_tables(self) -> dict[str, Any]:
        return self._spools or super()._long_tables()

    def _files(self) -> dict[str, str | bytes]:
        return self.scenario.files() | parts_file(self._own_parts)

    def finish_folder(self, folder: Path, report: bool) -> Path:
        for spool in self._spools.values():
            spool.write(folder)
        return super().finish_folder(folder, report)


def run_result(runner: Runner, own_parts: dict[str, str]) -> RunResult:
    scenario, loop, last = runner.scenario, runner.main, runner.logbook.rows[-1]
    model, curve = scenario.model, runner.curves["main"]
    error, settling = late_errors(runner)
    informed = scenario.controller.method == "informed"
    method = "none" if informed else "own" if "estimator" in loop.own else scenario.estimator.method
    guess = scenario.first_model
    estimate, truth = guess.with_parameters(loop.estimated_parameters()), loop.truth()
    comparison = assessment.compare(held_parameters(estimate), truth, estimate)
    reference, own_plant = None if is_large(truth) else _arrays(truth), "plant" in loop.own
    first = assessment.parameter_rmse(held_parameters(guess), model, guess)
    posterior, estimator = None, loop.parts.estimator
    if isinstance(estimator, BuiltInEstimator):
        posterior = estimator.posterior()
    (controller, gap), optimum = _controller(loop), runner.referee.optimum
    return RunResult(
        title=scenario.title,
        steps=loop.step,
        seed=scenario.run.seed,
        replicate=scenario.run.replicate,
        engine=loop.engine,
        seconds=runner.seconds,
        logging_seconds=runner.logging_seconds,
        trace_every=runner.trace_every,
        states=model.states,
        controls=model.controls,
        outputs=model.outputs,
        family=model.family,
        emission_columns=tuple(column.name for column in model.sensor.columns if model.sensors),
        own={role: type(part).__name__ for role, part in loop.own.items()},
        has_costs=scenario.costs is not None or own_plant,
        costs_are_negated_rewards=scenario.costs is not None and scenario.costs.rewards,
        average_cost=loop.total_cost / loop.step,
        forbidden=scenario.costs is not None and scenario.costs.is_forbidden(loop.total_cost),
        second_half_cost=curve.average(0.5, 1),
        second_half_error=error,
        settling_steps=settling,
        optimum=optimum.cost if optimum else math.nan,
        optimum_bound=optimum.bound if optimum else math.nan,
        optimum_criterion=optimum.criterion if optimum else "",
        regret=runner.referee.regret,
        approximate_regret=runner.referee.approximate,
        regret_causes=runner.causes.split(),
        too_short=too_short(runner),
        episodes=_episodes(loop),
        no_regret=runner.referee.why_not,
        cost_check=_cost_check(loop, estimate) if own_plant else None,
        baseline=_baseline(runner, settled=math.isfinite(error)),
        reach_steps=max(loop.step, SHORTEST_RUN),
        last_plan=last_plan(runner),
        controller=controller,
        estimator=method,
        sees_costs=method != "none" and scenario.estimator.sees_costs,
        from_nothing=bool(scenario.estimator.states),
        given_truth=informed or not scenario.has_guess,
        estimate_arrays=_arrays(estimate),
        truth=None if own_plant else reference,
        scenario_model=reference if own_plant else None,
        parameter_rmse=comparison.rmse,
        first_rmse=first,
        visited=None if method == "none" or own_plant else _visited(loop, estimate),
        aligned_rmse=comparison.aligned_rmse,
        labels_swapped=comparison.swapped,
        label_order=comparison.order,
        seldom_used=[] if method == "none" else _seldom_used(scenario, estimate, controller.uses),
        variances_at_floor=_floored(estimate, scenario.guess, method),
        impossible_outputs=estimator.impossible_outputs,
        set_aside=loop.parts.screen.set_aside,
        parameters=_named(scenario, estimate, posterior, own_plant) if method != "none" else None,
        ruled_out=_ruled_out(scenario, controller.uses) if method != "none" else [],
        standard_errors=posterior.standard_errors if posterior else None,
        unidentified=posterior.unidentified if posterior else None,
        on_boundary=posterior.boundary if posterior else None,
        primitive=last["primitive"],
        ergodic=last["ergodic"],
        chain=typed(LastRow, last),
        departures=scenario.departures(loop.own),
        changes=[ChangeTimes(change.at, change.over) for change in scenario.changes],
        messages=_messages(loop),
        exact=not controller.inexact_plans,
        gap=gap,
        tables=_tables(runner, estimate),
        scenario=scenario,
        _spools=runner.spools,
        _own_parts=own_parts,
    )


def _arrays(model: Model) -> ModelArrays:
    """A large model's are on its moves, with one emission table if its controls share it."""
    if is_large(model):
        return ModelArrays(*held_parameters(model)[:2])
    return ModelArrays(model.transition, model.emission)


def estimate_in(run: StoredRun, like: Model) -> Model:
    """A run's final estimate, with the names of `like`."""
    stored, shaped = run.estimate_arrays, _arrays(like)
    transition = checks.numbers(stored.transition, "estimate.transition", shaped.transition.shape)
    emission = checks.numbers(stored.emission, "estimate.emission", shaped.emission.shape)
    if run.family != like.family:
        raise InputError(f"the run has {run.family} outputs, not {like.family} ones")
    if len(like.sensing.emission) == 1 and (emission == emission[0]).all():
        emission = emission[:1]
    return like.with_parameters(like.sensing._replace(transition=transition, emission=emission))


def _named(
    scenario: Scenario, estimate: Model, posterior: Posterior | None, own_plant: bool
) -> dict[str, NamedEstimate] | None:
    if not isinstance(guess := scenario.guess, ParametricModel):
        return None
    found = posterior.model if posterior else guess
    assert isinstance(found, ParametricModel) and isinstance(scenario.model, ParametricModel)
    theta = TiedMap(found, scenario.estimator.known).nearest(flatten(estimate.parameters))
    errors = posterior.parameter_errors if posterior else {}
    truth = {} if own_plant or scenario.changes else scenario.model.values
    return {
        name: NamedEstimate(value, errors.get(name, math.nan), truth.get(name, math.nan))
        for name, value in theta.named(theta.pack()).items()
    }


def _ruled_out(scenario: Scenario, uses: Ints) -> list[str]:
    if (costs := scenario.known_costs) is None or not costs.forbids:
        return []
    barred = ~costs.allowed(scenario.guess).all(axis=1)
    return [scenario.model.controls[u] for u in np.flatnonzero(barred & (uses <= 1))]


def _visited(loop: Simulation, estimate: Model) -> VisitedRows | None:
    truth, guess, states = loop.truth(), loop.design.first_model, len(estimate.states)
    if not is_sparse_guess(guess) or states != len(truth.states):
        return None
    recent = loop.recent(loop.step)
    visits = np.bincount(recent.control.astype(np.int64) * states + recent.state)
    if not (rows := np.flatnonzero(visits >= OFTEN)).size:
        return None
    errors = (assessment.transition_rmse(model, truth, rows) for model in (guess, estimate))
    return VisitedRows(rows.size, *errors)


def _episodes(loop: Simulation) -> EpisodeMeans | None:
    if (episodes := loop.episodes) is None:
        return None
    if not (count := episodes.count):
        return EpisodeMeans(0, math.nan, math.nan, math.nan)
    error = math.sqrt(episodes.scatter / count / (count - 1)) if count >= FEW_EPISODES else math.nan
    return EpisodeMeans(count, episodes.steps / count, episodes.mean, error)


def _cost_check(loop: Simulation, estimate: Model) -> CostCheck | None:
    if loop.design.costs is None or len(estimate.states) != len(loop.design.model.states):
        return None
    recent = loop.recent(loop.step // 2)
    return cost_check(estimate, loop.design.costs, recent.control, recent.output, recent.cost)


def _baseline(runner: Runner, settled: bool) -> Baseline | None:
    if "informed" not in runner.curves:
        return None
    own, informed = runner.curves["main"], runner.curves["informed"]
    controller, gap = _controller(runner.loops["informed"])
    return Baseline(
        exact=not controller.inexact_plans,
        gap=gap,
        average_cost=informed.average(0, 1),
        excess=own.average(0, 1, informed),
        second_half_excess=own.average(0.5, 1, informed),
        second_half_error=own.late_error(informed) if settled else math.nan,
    )


def _controller(loop: Simulation) -> tuple[ControllerUse, float]:
    """With the proven gap of its plans."""
    settings, controller = loop.design.controller, loop.parts.controller
    inexact, gap = controller.shortfall
    found = ControllerUse.of(
        settings,
        plans=controller.plans,
        uses=loop.parts.plant.state.uses,
        inexact_plans=int(inexact),
        cooled=controller.cooled,
    )
    return found, gap


def _seldom_used(scenario: Scenario, estimate: Model, uses: Ints) -> list[str]:
    by_control = scenario.estimator.learns("transition") or len(estimate.sensing.emission) > 1
    scarce = (uses < MANY_USES) | (uses < uses.mean() / 4)
    seldom = scarce & (uses < USES_PER_STATE * len(estimate.states)) & by_control
    return [estimate.controls[u] for u in np.flatnonzero(seldom)]


def _floored(estimate: Model, guess: Model, method: str) -> list[str]:
    """The states whose variance is held up by the estimator's floor, and not set by the data."""
    variances = [c for c, column in enumerate(guess.sensor.columns) if column.key == "variances"]
    if method in ("own", "bayesian"):
        return []
    floor = (newton.FLOOR if method == "rml" else SCALE_FLOOR) * guess.emission[0][:, variances]
    low = (estimate.emission[0][:, variances] < 2 * floor).any(axis=1)
    return [estimate.states[i] for i in np.flatnonzero(low)]


def _messages(loop: Simulation) -> dict[str, dict[str, int]] | None:
    if loop.processes is None or loop.design.timing.instant:
        return None
    links = loop.processes.links
    return {name: dict(zip(FATES, link.counts, strict=True)) for name, link in links.items()}


def _tables(runner: Runner, names: Model) -> dict[str, Table]:
    rows, curve = runner.logbook.rows, runner.curves["main"]
    kinds = {"step": np.int64} | dict.fromkeys(_NOT_NUMBERS, object)
    keys = [key for key in rows[-1] if key not in ("estimate", "truth")]
    log = {key: np.array([row.get(key) for row in rows], kinds.get(key, float)) for key in keys}
    tables = {"diagnostics": log, "costs": {"step": curve.marks, "total": curve.totals}}
    if "informed" in runner.curves:
        tables["costs"]["informed_total"] = runner.curves["informed"].totals
    if rows[-1]["estimate"]:
        entries = np.arange(len(rows[0]["estimate"]))
        reference = "scenario_model" if "plant" in runner.main.own else "truth"
        tables["estimates"] = {
            "step": np.repeat(log["step"], entries.size),
            "parameter": np.tile(np.array(entry_names(entries, names), object), len(rows)),
            "estimate": np.ravel([row["estimate"] for row in rows]),
            reference: np.ravel([row["truth"] for row in rows]),
        }
    return tables
