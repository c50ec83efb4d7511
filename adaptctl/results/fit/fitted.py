"""What `fit` returns: the model at once, and the costlier parts when they are asked for."""

# Lazy properties stand in for fields, and can be set as fields can.
# mypy: disable-error-code="override"

import math
import re
import tomllib
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from adaptctl.analysis.model_check.outcome import ModelCheck
from adaptctl.arrays import Floats, Ints, ModelArrays, Table
from adaptctl.estimation.batch.fit import BatchFit, at_variance_floor, held_spreads
from adaptctl.estimation.batch.m_step import Point
from adaptctl.estimation.batch.model_choice import could_be_counts, poisson_gain
from adaptctl.estimation.batch.one_pass import OnlineFit
from adaptctl.estimation.batch.posterior import batch_posterior
from adaptctl.estimation.batch.stages import AUTO
from adaptctl.estimation.batch.structure import Structure, StructuredFit, would_gain_stages
from adaptctl.formats import kept_log
from adaptctl.formats.log import NamedLog
from adaptctl.inference.log import ALIVE, UNKNOWN, UNSURE
from adaptctl.model.model import Model
from adaptctl.model.offsets import offset_parameters
from adaptctl.model.outputs import missing_rows
from adaptctl.model.parameter_map import flatten
from adaptctl.model.parametric import ParametricModel
from adaptctl.model.posterior import Posterior
from adaptctl.model.sensors.family import Sensors
from adaptctl.model.staged_posterior import StagedPosterior
from adaptctl.model.stages import StagedModel, by_state
from adaptctl.model.tied_map import map_of
from adaptctl.progress import Progress, silent
from adaptctl.results.fit.result import FitResult
from adaptctl.results.fit.states import BEFORE, States

if TYPE_CHECKING:
    from adaptctl.scenario.scenario import Scenario

MAX_TRACED = 12  # parameters whose paths under an online estimator are kept


@dataclass(frozen=True)
class Origin:
    """What was asked for."""

    name: str | None
    columns: dict[str, str]
    timing: str | None
    guessed: bool
    scenario: "Scenario | None"
    known: tuple[str, ...]
    initial_is: str
    standard_errors: bool | None
    structure: Structure
    family_stated: bool
    arguments: dict[str, Any]  # of `fit`, but for the log


def _with_logged_gaps(sensors: Sensors, outputs: Floats) -> Sensors:
    """Each sensor is missing as often as it was in the rows that have any output."""
    gaps = np.bincount(
        np.flatnonzero(np.isnan(outputs)) % outputs.shape[1], minlength=outputs.shape[1]
    )
    silent = np.count_nonzero(missing_rows(outputs))
    return sensors.with_missing(((gaps - silent) / (len(outputs) - silent)).tolist())


def _sensor_facts(sensors: Sensors, controls: Sequence[str]) -> dict[str, dict[str, Any]]:
    tables = sensors.written(controls)["sensors"]
    return {
        name: {"family": block.family.name} | tables[name]
        for name, block in zip(tables, sensors.kinds, strict=True)
    }


class Fit(FitResult):
    """A fitted model. Its check, standard errors and states are computed when first used."""

    def __init__(
        self, fitted: StructuredFit | OnlineFit, named: NamedLog, origin: Origin, progress: Progress
    ) -> None:
        self.model: Model = fitted.model
        outcome = fitted.batch if isinstance(fitted, StructuredFit) else fitted
        self._outcome, self._named, self._origin, self._progress = outcome, named, origin, progress
        model, log = by_state(self.model), named.log
        self._theta = map_of(outcome.model, origin.known)

        self.log, self.columns, self.timing = origin.name, origin.columns, origin.timing
        added = np.zeros(len(log), bool) if named.order is None else named.order < 0
        ended = (
            np.zeros(len(log), bool) if log.ends is None else ~np.isin(log.ends, (ALIVE, UNSURE))
        )
        self.rows, self.sequences = len(log) - int((added & ended).sum()), len(log.starts)
        shown = np.asarray(named.certain and log.states != UNKNOWN)
        self.ended, self.skipped = int(ended.sum()), int((added & ~ended).sum())
        self.terminal, self.exact_ends = list(model.terminal), log.exact_ends
        self.time_step, self.dated, self.intensity = named.step, named.dated, model.intensity
        self.chain, self.resets = origin.structure.chain, list(origin.structure.resets)
        self.state_counts, self._rivals = [], [self]
        self.set_aside, self.first_set_aside = log.set_aside_facts().values()
        self.missing = int(np.count_nonzero(missing_rows(log.as_given()) & ~ended & ~shown))
        self.sensors, self.emission_columns, self.dropped = {}, [], list(named.dropped)
        if isinstance(sensors := model.sensor, Sensors):
            sensors = _with_logged_gaps(sensors, log.as_given())
            model = copy(model)
            model.sensor = sensors
            self.model = model = model.with_parameters(model.parameters)
            self.sensors, self.correlations = (
                _sensor_facts(sensors, model.controls),
                sensors.correlations,
            )
            self.emission_columns = [column.name for column in sensors.columns]
        self.stages, self.offsets = {}, model.offsets
        if isinstance(staged := fitted.model, StagedModel):
            self.model = StagedModel(model, staged.stages, initial=staged.initial)
            self.stages = dict(zip(model.states, staged.stages.counts.tolist(), strict=True))
        self.family, self.shared_variance = model.family, model.shared_variance
        self.states, self.controls = list(model.states), list(model.controls)
        self.outputs, self.known = list(model.outputs), list(origin.known)
        unobserved = "guess" if origin.guessed else "rising"
        self.labels = (
            unobserved if log.states is None and "state" not in origin.columns else "observed"
        )
        self.noise = model.parameters.noise if model.family == "gaussian" else None
        self.initial, self.initial_is = model.initial, origin.initial_is
        self.transition, self.emission = model.transition, model.emission
        self.parameters = dict(model.values) if isinstance(model, ParametricModel) else {}
        self.errors_declined = origin.standard_errors is False
        if isinstance(outcome, OnlineFit):
            self.method, self.converged = outcome.method, False
            self.impossible, self.unused = outcome.impossible, outcome.unused
            self.restarts, self.at_variance_floor, self.held_columns = [], [], []
            return
        updates = outcome.updates
        self.method, self.converged = "batch", outcome.converged
        self.iterations = len(outcome.history)
        if self.offsets is None:  # or else the fit's is that of the corrected readings
            self.log_likelihood = outcome.log_likelihood
        self.start, self.seed = updates.settings.initial, updates.settings.seed
        self.restarts, self.variance_floor = (
            list(outcome.reached),
            None if self.sensors else updates.variance_floor or None,
        )
        floored = at_variance_floor(Point(model.parameters, model.initial), updates)
        self.at_variance_floor = [model.states[j] for j in np.flatnonzero(floored)]
        held = held_spreads(Point(model.parameters, model.initial), updates).any(axis=0)
        self.held_columns = list(compress(self.emission_columns, np.ravel(held)))

    def __getstate__(self) -> dict[str, Any]:
        """A display of progress stays with the process that has it."""
        return vars(self) | {"_progress": silent}

    @cached_property
    def log_likelihood(self) -> float:
        """Of the log, at the estimate."""
        return self._states.log_likelihood

    @cached_property
    def free_parameters(self) -> int:
        """Those of a freely fitted initial distribution count too."""
        initial = np.count_nonzero(self.initial) - 1 if self.start == "free" else 0
        chosen = (
            isinstance(self._outcome, BatchFit) and self._outcome.updates.settings.stages == AUTO
        )
        stages = sum(count > 1 for count in self.stages.values()) * chosen
        return self._theta.size + int(initial) + stages + offset_parameters(by_state(self.model))

    @cached_property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * self.free_parameters - 2 * self.log_likelihood

    @cached_property
    def bic(self) -> float:
        """The Bayesian information criterion, by the outputs that were used."""
        used = np.count_nonzero(~missing_rows(self._named.log.outputs))
        return math.log(used) * self.free_parameters - 2 * self.log_likelihood

    @cached_property
    def posterior(self) -> Posterior | None:
        """None if standard errors were declined or are too costly, or the method has none."""
        own, tick = self._own_posterior, self._tick
        if isinstance(model := self.model, StagedModel):
            return own and StagedPosterior(own.restated(model.per_stage, None), model)
        return own and own.restated(self.model, None if self.intensity is None else tick)

    @cached_property
    def _own_posterior(self) -> Posterior | None:
        """Of the model as it was fitted: uniformised, in continuous time."""
        if self.errors_declined:
            return None
        if isinstance(self._outcome, OnlineFit):
            return self._outcome.posterior
        return batch_posterior(self._outcome, bool(self._origin.standard_errors), self._progress)

    @property
    def _tick(self) -> float:
        return self._outcome.inference.log.tick if isinstance(self._outcome, BatchFit) else 1.0

    @cached_property
    def intensity_errors(self) -> Floats | None:
        """The standard errors of `intensity`; NaN where fixed, on the boundary or left open."""
        if self.intensity is None or self._own_posterior is None:
            return None
        return self._own_posterior.standard_errors.transition / self._tick

    @cached_property
    def poisson_bic(self) -> float | None:
        """The lowest BIC as Poisson counts, of whole numbers that were taken for categories."""
        if self._origin.family_stated or self.stages or not could_be_counts(self.outputs):
            return None
        if self._named.log.states is not None and self.states == [*self.outputs, *self.terminal]:
            return None
        batches = [(f.bic, f._outcome) for f in self._rivals if isinstance(f._outcome, BatchFit)]
        return min((bic - poisson_gain(batch) for bic, batch in batches), default=None)

    @cached_property
    def standard_errors(self) -> ModelArrays | None:
        """The posterior's."""
        return self.posterior.standard_errors if self.posterior else None

    @cached_property
    def parameter_errors(self) -> dict[str, float]:
        """The posterior's."""
        return self.posterior.parameter_errors if self.parameters and self.posterior else {}

    @cached_property
    def boundary(self) -> list[str] | None:
        """The posterior's."""
        return self.posterior.boundary if self.posterior else None

    @cached_property
    def unidentified(self) -> list[str] | None:
        """The posterior's."""
        return self.posterior.unidentified if self.posterior else None

    @cached_property
    def model_check(self) -> ModelCheck:
        """Whether the log looks like one that the fitted model would make: see its `passed`."""
        return self._checked[0]

    @cached_property
    def stages_would_help(self) -> bool:
        """Whether the check failed, and stays more regular than geometric ones fit better."""
        fit = self._outcome
        if self.stages or self.model_check.passed is not False or not isinstance(fit, BatchFit):
            return False
        own_outputs = self.states == [*self.outputs, *self.terminal]
        return would_gain_stages(fit, self._origin.structure, own_outputs)

    @cached_property
    def _checked(self) -> tuple[ModelCheck, Table]:
        from adaptctl.analysis.model_check.check import check_model

        return check_model(self.model, self._named.log, self.initial_is == BEFORE)

    @property
    def filtered(self) -> Floats:
        """(rows, states): the belief in the state behind each output, given the rows up to it."""
        return self._states.filtered

    @property
    def smoothed(self) -> Floats:
        """(rows, states): the same, given the whole log."""
        return self._states.smoothed

    @property
    def most_likely(self) -> Ints:
        """The likeliest whole path (Viterbi), as indices into `states`."""
        return self._states.most_likely

    @property
    def uncertainty(self) -> dict[str, Any]:
        """The scenario's `model.uncertainty`; empty where there are no standard errors."""
        return self.posterior.table if self.posterior else {}

    def scenario(self, settings: dict[str, Any] | None = None) -> "Scenario":
        """The fitted plant as a scenario, with dotted keys such as "cost.step" filled in."""
        from adaptctl.scenario.scenario import Scenario
        from adaptctl.scenario.source import Source

        document = tomllib.loads(self.to_toml())
        return Scenario.from_document(document, Source(log=self._kept_log), settings)

    def to_toml(self) -> str:
        from adaptctl.scenario.fitted import fitted_toml

        origin, missing = self._origin, self.missing / self.rows
        extras: dict[str, Any] = {"initial_is": origin.initial_is, "missing": missing or None}
        extras["failed_checks"] = self.model_check.faults or None
        title = f"Fitted to {origin.name or 'a log'}"
        return fitted_toml(title, self.model, extras, self.uncertainty, origin.scenario)

    @cached_property
    def tables(self) -> dict[str, Table]:
        """`states`, `parameters`, `history` and `model_check`, each by column."""
        states = {"states": self._states.table()} if math.isfinite(self.log_likelihood) else {}
        tables = states | {"parameters": self._parameter_table(), "history": self._history_table()}
        return tables | ({"model_check": curves} if (curves := self._checked[1]) else {})

    def _files(self) -> dict[str, str | bytes]:
        kept = {kept_log.FILE: self._kept_log.to_parquet()} if self._kept_log else {}
        return {"scenario.toml": self.to_toml(), **kept}

    @cached_property
    def _kept_log(self) -> kept_log.KeptLog | None:
        """For `compare` to replay. Only the chosen states and stages are fitted again."""
        from adaptctl.scenario.fitted import repeatable

        asked = self._origin.arguments
        states = next((r.states for r in self.state_counts if r.bic == self.bic), asked["states"])
        found: dict[str, Any] = {
            "states": states,
            "offsets": asked["offsets"] if self.offsets is not None else False,
        }
        found["stages"] = list(self.stages.values()) or None
        arguments = repeatable(asked | found) if self.ended else None
        return kept_log.KeptLog.of(self._named, arguments, self.model) if arguments else None

    @cached_property
    def _states(self) -> States:
        return States(self.model, self._named, self.initial_is)

    def _learned(self) -> tuple[Ints, list[str]]:
        """The entries that were learned and their names; a shared variance counts once."""
        by_name = self._theta.shown
        return np.array(list(by_name.values()), np.int64), list(by_name)

    def _parameter_table(self) -> Table:
        if self.parameters:
            names = self._theta.names
            return {
                "parameter": np.array(names, object),
                "estimate": self._theta.pack(),
                "standard_error": np.array([self.parameter_errors.get(k, np.nan) for k in names]),
                "boundary": np.isin(names, self.boundary or []),
            }
        (entries, names), posterior = self._learned(), self._own_posterior
        boundary, estimates = set(self.boundary or ()), self._theta.values[entries]
        errors = posterior.errors[entries] if posterior else np.full(len(names), np.nan)
        at_bound = np.array([name in boundary for name in names], bool)
        if self.stages:
            estimates = flatten(by_state(self.model).parameters)[entries]
            errors = self.posterior.errors[entries] if self.posterior else errors
        if self.intensity is not None:
            rates = entries < self.intensity.size
            estimates[rates] = self.intensity.flat[entries[rates]]
            errors[rates] /= self._tick
            names = [re.sub("^transition", "intensity", name) for name in names]
        return {
            "parameter": np.array(names, object),
            "estimate": estimates,
            "standard_error": errors,
            "boundary": at_bound,
        }

    def _history_table(self) -> Table:
        if isinstance(self._outcome, BatchFit):
            history = np.array(self._outcome.history)
            return {"sweep": np.arange(1, len(history) + 1), "log_likelihood": history}
        path, (entries, names) = self._outcome.path, self._learned()
        values = np.hstack(
            [t.reshape(len(path.steps), -1) for t in (path.transition, path.emission)]
        )
        moved_most = np.sort(np.argsort(-np.ptp(values[:, entries], axis=0))[:MAX_TRACED])
        return {"step": path.steps} | {names[k]: values[:, entries[k]] for k in moved_most}
