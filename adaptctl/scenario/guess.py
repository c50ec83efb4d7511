"""The estimator's first guess: the only way by which any part of the true model reaches it."""

from collections.abc import Mapping

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.errors import InputError, within
from adaptctl.model import checks
from adaptctl.model.families import COLUMNS
from adaptctl.model.families.contract import Family
from adaptctl.model.known import known_rows
from adaptctl.model.large import held_parameters, is_large
from adaptctl.model.model import Model
from adaptctl.model.parametric import ParametricModel
from adaptctl.model.sensors.family import Sensors
from adaptctl.scenario.matrices import Table, model_table, read_model
from adaptctl.scenario.parameters import LAWS, tied_guess
from adaptctl.scenario.schema import EstimatorTable, Matrices
from adaptctl.scenario.sensors import SensorNumbers


def first_guess(given: Table, settings: EstimatorTable, truth: Model) -> Model:
    if isinstance(truth, ParametricModel):
        return tied_guess(given, settings.known, settings.blur, truth)
    if "parameters" in given:
        raise InputError("estimator.guess.parameters: the model has no [parameters]")
    if not settings.known:
        return _read_guess(given, settings, truth)
    with within("estimator"):
        known = known_rows(truth, settings.known)
    if settings.blur is not None:
        blurred, exact = held_parameters(truth.blurred(settings.blur)), held_parameters(truth)
        masks = known[0].ravel()[truth.moves.rows()] if is_large(truth) else known[0], known[1]
        transition, emission = (np.where(masks[k], exact[k], blurred[k]) for k in (0, 1))
        start = truth.with_parameters(blurred._replace(transition=transition, emission=emission))
        return _read_guess(given, settings.model_copy(update={"blur": 0.0}), start)
    given, true = dict(given), model_table(truth)
    for key, mask in zip(LAWS, known, strict=True):  # a matrix that is known needs no guess
        own = given.get(key, {})
        if key in true and mask.all():
            given.setdefault(key, true[key])
        elif isinstance(true.get(key), Mapping) and isinstance(own, Mapping):
            whole = [u for u, rows in zip(truth.controls, mask, strict=True) if rows.all()]
            given[key] = {u: true[key][u] for u in whole} | dict(own)
    return _read_guess(given, settings, truth)


def _read_guess(given: Table, settings: EstimatorTable, truth: Model) -> Model:
    """Each part is the guess's own; or else the truth's, if known; or else the blurred truth's."""
    table = model_table(truth)
    blurred = None if settings.blur is None else model_table(truth.blurred(settings.blur))
    for key in Matrices.model_fields:
        part = COLUMNS[key].part if key in COLUMNS else key
        part = "variances" if key == "correlations" else part
        if key == "sensors" and key in table:
            table[key] = _guessed_sensors(table[key], blurred, given, settings)
        if key not in table or key == "sensors" or not settings.learns(part):
            continue
        if blurred is not None:
            table[key] = blurred[key]
            continue
        lacking = [key] if key not in given else []
        if isinstance(given.get(key), Mapping) and set(given[key]) < set(truth.controls):
            lacking = [f"{key}.{name}" for name in truth.controls if name not in given[key]]
        if lacking:
            raise InputError(
                f"estimator.guess.{lacking[0]}: is missing. Guess it, list '{part}' in "
                "estimator.known, or set estimator.blur"
            )
    with within("estimator.guess"):
        return read_model(given, read_model(table))


def _guessed_sensors(
    true: Table, blurred: Table | None, given: Table, settings: EstimatorTable
) -> Table:
    for name, table in true.items():
        stated = given.get("sensors", {}).get(name, given if len(true) == 1 else {})
        for key in table.keys() & SensorNumbers.model_fields:
            part = COLUMNS[key].part if key in COLUMNS else key
            if settings.learns(part) and blurred is not None:
                table[key] = blurred["sensors"][name][key]
            elif settings.learns(part):
                own = stated.get(key) if isinstance(stated, Mapping) else None
                by_control = isinstance(own, Mapping) and isinstance(table[key], Mapping)
                if own is None or (by_control and set(own) < set(table[key])):
                    raise InputError(
                        f"estimator.guess.sensors.{name}.{key}: is missing, or lacks a control. "
                        f"Guess it, list '{part}' in estimator.known, or set estimator.blur"
                    )
    return true


def flat_guess(settings: EstimatorTable, truth: Model) -> Model:
    """For `estimator.states`. Of the truth it has names, and whether controls share a sensor."""
    states, (controls, _, width) = int(settings.states or 0), truth.emission.shape
    if truth.terminal and states != len(truth.states):
        raise InputError(
            f"estimator.states: should be {len(truth.states)}, the model's own number, since "
            "model.terminal names some of them"
        )
    for key in ("guess", "blur", "known"):
        if getattr(settings, key) not in (None, ()):
            raise InputError(
                f"estimator.states: starts from nothing, so remove it or estimator.{key}"
            )
    with within("estimator"):
        checks.check_size(states, controls, width)
    row = _flat_row(truth.sensor, width)
    sensor = truth.sensor.with_table(np.tile(row, (len(truth.parameters.emission), states, 1)))
    names = truth.states if states == len(truth.states) else None
    transition = np.full((controls, states, states), 1 / states)
    if not truth.terminal:
        return Model(transition, sensor, states=names, controls=truth.controls)
    transition[:, truth.is_terminal] = truth.transition[:, truth.is_terminal]
    return Model(transition, sensor, **truth.structure)


def _flat_row(sensor: Family, width: int) -> Floats:
    if isinstance(sensor, Sensors):
        rows = [_flat_row(block.family, len(block.outputs)) for block in sensor.blocks]
        return np.pad(row := np.concatenate(rows), (0, width - row.size))  # with no correlations
    return sensor.matching(*np.ones((2, 1)))[0] if sensor.columns else np.full(width, 1 / width)


def seeing_costs(values: Table, has_table: bool) -> Table:
    """With no guess, only costs can tell the states apart; and they may have to be learned."""
    if values.get("sees_costs") is False and (values.get("learns_costs") or not has_table):
        raise InputError("estimator.sees_costs: must be true, as these states' costs are not known")
    if values.get("method", "auto") not in ("auto", "bayesian"):
        return values
    return {"sees_costs": True} | values | ({} if has_table else {"learns_costs": True})


def unknown_model(given: Table, states: int) -> Table:
    """A `[model]` that has only names, filled with flat tables."""
    readings = given.keys() & COLUMNS.keys()
    for key in ("controls", *([] if readings or "emission" in given else ["outputs"])):
        if key not in given:
            raise InputError(f"{key}: is missing; name them, or give the model's matrices")
    width = len(given.get("outputs", ())) or 1
    checks.check_size(states, len(given["controls"]), width)

    def flat(columns: int) -> Table:
        return {str(name): np.full((states, columns), 1 / columns) for name in given["controls"]}

    return {"transition": flat(states)} | ({} if readings else {"emission": flat(width)}) | given
