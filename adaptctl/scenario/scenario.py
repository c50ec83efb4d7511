"""A scenario: the plant, its costs, the first guess and every setting, all checked together."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from adaptctl.errors import InputError, within
from adaptctl.estimation.methods import resolve
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.loop.design import Design, PlantChange
from adaptctl.model.checks import index_of
from adaptctl.model.costs import Costs
from adaptctl.model.matching import matched
from adaptctl.model.model import Model
from adaptctl.model.names import are_numbered
from adaptctl.model.parametric import ParametricModel
from adaptctl.model.posterior import Posterior
from adaptctl.model.staged_posterior import StagedPosterior
from adaptctl.model.stages import StagedModel, by_state
from adaptctl.model.tied_posterior import stored_posterior
from adaptctl.policies.rules import check_rule
from adaptctl.policies.settings import ControllerSettings
from adaptctl.policies.temperature import default_temperatures
from adaptctl.scenario import schema
from adaptctl.scenario.exploration import episodic, exploration_of
from adaptctl.scenario.guess import first_guess, flat_guess, seeing_costs, unknown_model
from adaptctl.scenario.matrices import Table, model_table, read_costs, read_model, step_table
from adaptctl.scenario.overrides import as_settings, overridden, split_key
from adaptctl.scenario.parameters import read_tied_model
from adaptctl.scenario.shorthand import expanded_costs
from adaptctl.scenario.source import Source
from adaptctl.scenario.staging import stage_keys, staged
from adaptctl.scenario.writing import scenario_files
from adaptctl.settings import Settings

if TYPE_CHECKING:
    from adaptctl.formats.kept_log import KeptLog

FADING = 2000  # steps in which a learner's default temperature halves
_METHOD_KEYS = (("fixed", "control"), ("rule", "rule"))
_NOT_OF_THE_MODEL = {"file", "initial_is", "missing", "uncertainty", "failed_checks"}


class Scenario(Design):
    """Anything a scenario file can say. Each keyword is the file's table of that name, as a dict.

    Without a stated horizon and window, it gets the long-run controller.
    """

    def __init__(
        self,
        model: Model,
        costs: Costs | None = None,
        *,
        guess: Model | None = None,
        missing: float = 0.0,
        **tables: Any,
    ) -> None:
        if not isinstance(model, Model) or not isinstance(costs, Costs | None):
            raise InputError("a scenario needs an adaptctl.Model, and costs from adaptctl.Costs.of")
        if not isinstance(guess, Model | None):
            raise InputError("guess: should be an adaptctl.Model")
        document = {
            "model": {"missing": missing},
            **{k: v for k, v in tables.items() if v is not None},
        }
        if isinstance(guess, ParametricModel):
            if guess.function is not getattr(model, "function", None):
                raise InputError("guess: should be the model at other values, as from model.at")
            own = {"parameters": guess.values}
            document["estimator"] = {**document.get("estimator", {}), "guess": own}
        elif guess is not None:
            table = model_table(matched(guess, model, "guess"))
            matrices = {k: v for k, v in table.items() if k in schema.Matrices.model_fields}
            document["estimator"] = {**document.get("estimator", {}), "guess": matrices}
        self._read(document, Source(model=model, costs=costs))

    @classmethod
    def from_document(
        cls, document: Table, source: Source, settings: Mapping[str, Any] | None = None
    ) -> Self:
        """From a scenario file's tables, with dotted keys that override them."""
        scenario = cls.__new__(cls)
        if settings := as_settings(settings):
            for key in settings:
                _check_table_is_named(key)
            settings = _implied_method(settings) | settings
            document = overridden(document, settings, lambda draft: _implied(draft, source))
        scenario._read(document, source)
        return scenario

    @property
    def posterior(self) -> Posterior | None:
        """How sure the fit that gave this model was; None without `model.uncertainty`."""
        if self.uncertainty and isinstance(model := self.model, StagedModel):
            return StagedPosterior(stored_posterior(model.per_stage, self.uncertainty), model)
        return stored_posterior(self.model, self.uncertainty) if self.uncertainty else None

    @property
    def kept_log(self) -> "KeptLog | None":
        """The log that this model was fitted to, if its units ended and it is still at hand."""
        from adaptctl.formats.kept_log import KeptLog

        folder = self._source.folder
        return self._source.log or (KeptLog.read(folder) if folder else None)

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """A copy with dotted keys overridden, such as {"controller.gamma": 5}."""
        return self.from_document(self._document, self._source, settings) if settings else self

    def _read(self, document: Table, source: Source) -> None:
        file = schema.ScenarioFile.read(document)
        source = source.with_file(file.model.file)
        self._document, self._source, self._file = document, source, file
        self.title = file.title or source.name
        plant, costs, stages = _plant(file, source)
        self.model, self.costs = staged(plant, costs, stages)
        self.missing, self.uncertainty = file.model.missing, file.model.uncertainty
        self.initial_is, self.failed_checks = file.model.initial_is, file.model.failed_checks
        self.changes = tuple(
            PlantChange(change.at, change.over, staged(change.model, None, stages)[0])
            for change in _changes(file.changes, plant)
        )
        self.run, self.timing, self.rules = file.run, file.timing, file.rules
        self.study, self.compare = file.study, file.compare
        self.code_folder = source.folder
        self.components = {}
        for role in ("plant", "estimator", "controller"):
            keys: schema.ComponentKeys = getattr(file, role)
            if keys.component is not None:
                self.components[role] = (keys.component, keys.options)
            elif keys.options:
                raise InputError(f"{role}.options: needs {role}.component")

        self.has_plant = source.model is not None or file.model.transition is not None
        self._read_estimator(file.estimator, episodic(file.controller, self.model))
        self._read_controller(file.controller)
        for name, rule in self.rules.items():
            check_rule(name, rule, self.model)
        if self.timing.first_control is not None:
            index_of(self.timing.first_control, self.model.controls, "timing.first_control")
        if self.run.engine == "compiled" and self.why_simpy():
            raise InputError(f'run.engine: {self.why_simpy()} needs "simpy" or "auto"')

    def _read_estimator(self, table: schema.EstimatorTable, explores: bool) -> None:
        values = _stated(table, EstimatorSettings)
        learning = values.keys() - {"screen"}
        self.has_guess = table.guess is not None or table.blur is not None or bool(table.states)
        if self.has_guess and not table.states and isinstance(self.model, StagedModel):
            raise InputError(
                "estimator: cannot learn a model with stages online. Fit a log with --stages, and "
                "control with that model; or start from nothing with estimator.states"
            )
        if table.states:
            self.guess = flat_guess(table, self.model)
        elif self.has_guess:
            self.guess = first_guess(_stated(table.guess or schema.Matrices()), table, self.model)
        elif table.component is None and (values.get("method") == "none" or not learning):
            self.guess, values = self.model, values | {"method": "none"}
        else:
            raise InputError(
                "estimator: learning needs a first guess. Give estimator.guess; or estimator.blur "
                "= 0.5 for the true model mixed with the uniform one; or estimator.states to "
                "start from nothing"
            )
        if table.states or table.sees_costs or table.learns_costs:
            alike = self.guess.states == self.model.states
            values = seeing_costs(values, alike and self.costs is not None)
        if table.component is not None:
            values = {"method": "none", "screen": table.screen}
        paid = self.costs is not None or values.get("learns_costs", False)
        settings = EstimatorSettings.read(values, "estimator")
        self.estimator = resolve(settings, self.guess, explores and paid)

    def _read_controller(self, table: schema.ControllerTable) -> None:
        values = _stated(table, ControllerSettings)
        for method, key in _METHOD_KEYS:
            if key in values:
                values.setdefault("method", method)
            elif values.get("method") == method:
                raise InputError(f'controller.{key}: is missing; method "{method}" needs it')
        if table.control is not None:
            index_of(table.control, self.model.controls, "controller.control")
        if table.rule is not None:
            index_of(table.rule, list(self.rules), "controller.rule")

        if (self.model.outputs or self.model.sensors) and table.thresholds is not None:
            raise InputError(
                "controller.thresholds: apply only to readings and counts of one sensor"
            )
        if len(self.model.controls) == 1 or not (self.costs or self.estimator.learns_costs):
            values = {"horizon": 1, "window": 1, "cells": "midway"} | values
        else:
            values |= exploration_of(
                table, self.model, self.estimator, "estimator" in self.components
            )
        learning = self.estimator.method != "none" or "estimator" in self.components
        moving = learning and not self.model.outputs and self.estimator.learns("levels")
        if moving or values.keys() >= {"horizon", "window", "temperature"}:
            values.setdefault("cells", "midway")
        if "temperature" not in values:
            values = (
                self._default_heat(values.get("horizon", math.inf), values.get("window"), learning)
                | values
            )
        self.controller = ControllerSettings.read(values, "controller")

    def _default_heat(self, horizon: float, window: int | str | None, learning: bool) -> Table:
        """A stated window keeps a positive temperature, so that Lemma 2 applies to it."""
        if window is None or (window == "full" and horizon == math.inf):
            table = self._file.controller
            fades = (
                learning and table.method != "informed" and "cooling" not in table.model_fields_set
            )
            return {"temperature": 0.0} | ({"cooling": {"steps": FADING}} if fades else {})
        costs = self.costs or Costs.zero(len(self.model.controls), len(self.model.states))
        return {"temperature": default_temperatures(self.guess, costs, horizon, learning)[0]}

    def files(self) -> dict[str, str | bytes]:
        """scenario.toml with every default written out, and any .POMDP file that it refers to."""
        return scenario_files(self, self._file, self._source)

    def to_toml(self) -> str:
        """The resolved scenario as one self-contained file."""
        return str(scenario_files(self, self._file, Source())["scenario.toml"])

    def __repr__(self) -> str:
        return f"<Scenario {self.title!r}: {repr(self.model)[8:-1]}>"


def _stated(table: Settings, keys_of: type[Settings] | None = None) -> Table:
    """What the user wrote in a table, or only the keys that belong to a base class."""
    keys = (keys_of or type(table)).model_fields
    stated = {key: getattr(table, key) for key in keys if key in table.model_fields_set}
    return {key: value for key, value in stated.items() if value is not None}


def _check_table_is_named(key: str) -> None:
    first, tables = split_key(key)[0], schema.ScenarioFile.model_fields
    homes = [
        f"{name}.{key}"
        for name, table in tables.items()
        if first in getattr(table.annotation, "model_fields", ())
    ]
    if homes and first not in tables:
        raise InputError(f"{key}: name its table too, as in {' or '.join(homes)}")


def _implied_method(settings: Mapping[str, Any]) -> Table:
    """Naming a control or a rule means using it, whatever method the file had."""
    named = [method for method, key in _METHOD_KEYS if settings.get(f"controller.{key}")]
    return {"controller.method": named[0]} if named else {}


def _plant(file: schema.ScenarioFile, source: Source) -> tuple[Model, Costs | None, Table]:
    """By state; and the keys of its stages, if it has any."""
    matrices = {k: v for k, v in _stated(file.model).items() if k not in _NOT_OF_THE_MODEL}
    stages, base = stage_keys(matrices, source.model), source.model and by_state(source.model)
    if file.sensors:
        stated = {name: _stated(table) for name, table in file.sensors.items()}
        matrices["sensors"] = matrices.get("sensors", {}) | stated
    with within("model", but="sensors."):
        if file.estimator.states and source.model is None and "transition" not in matrices:
            matrices = unknown_model(matrices, file.estimator.states)
    model = read_tied_model(matrices, file.parameters, base)
    fitted = file.model.uncertainty or file.model.initial_is == "behind-first-output"
    if fitted and model is not base:
        model.arbitrary_states = are_numbered(model.states)
    with within("cost"):
        costs = read_costs(expanded_costs(_stated(file.cost), model), model, source.costs)
    return model, costs, stages


def _changes(tables: Sequence[schema.Change], model: Model) -> tuple[PlantChange, ...]:
    changes: list[PlantChange] = []
    for number, table in enumerate(tables):
        with within(f"changes[{number}]"):
            settled = changes[-1].at + changes[-1].over if changes else 0
            if table.at < settled:
                raise InputError(
                    f"at: should be {settled} or later, when the change before it ends"
                )
            matrices = _stated(table, schema.Matrices)
            if not matrices:
                raise InputError("transition: is missing; a change needs at least one new matrix")
            model = read_model(matrices, model)
        changes.append(PlantChange(table.at, table.over, model))
    return tuple(changes)


def _implied(document: Table, source: Source) -> tuple[Model, Table]:
    """A document's model, and every array that it states or inherits."""
    # What is added to the step costs must not be written into them, to be added again.
    cost = document.get("cost")
    if isinstance(cost, Mapping):
        document = document | {"cost": {k: v for k, v in cost.items() if k != "terminal"}}
    file = schema.ScenarioFile.read(document)
    model, costs, stages = _plant(file, source.with_file(file.model.file))
    tables: Table = {"model": model_table(model) | stages}
    tables["sensors"] = tables["model"].pop("sensors", {})
    tables["changes"] = [model_table(change.model) for change in _changes(file.changes, model)]
    if costs is not None:
        tables["cost"] = {"step": step_table(costs, model), "final": costs.final}
    if file.estimator.guess is not None or file.estimator.blur is not None:
        guess = first_guess(
            _stated(file.estimator.guess or schema.Matrices()), file.estimator, model
        )
        tables["estimator"] = {"guess": model_table(guess)}
    return model, tables
