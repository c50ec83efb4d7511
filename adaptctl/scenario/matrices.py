"""Between a scenario's tables of numbers and Model and Costs objects."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from adaptctl.errors import InputError
from adaptctl.model import checks
from adaptctl.model.continuous import checked_intensity, with_intensity
from adaptctl.model.costs import FORBIDDING, Costs
from adaptctl.model.families import FAMILIES
from adaptctl.model.model import Model
from adaptctl.model.moves import is_sparse
from adaptctl.model.names import arranged, first_named, labels_of
from adaptctl.model.offsets import checked_offsets
from adaptctl.model.sensors.family import Sensors
from adaptctl.model.terminal import for_all_or_living, terminal_mask, with_terminal_rows
from adaptctl.scenario.sensors import SensorTable, family_in, read_sensors, revised_sensors
from adaptctl.scenario.sparse_matrices import matrices_of, unlisted
from adaptctl.wording import toml_key

Table = dict[str, Any]
ONLY_CONTROL = "none"
_OF_LOGS = ("time_step", "usual_control")


def model_table(model: Model) -> Table:
    """The `[model]` table of a model, with arrays for its matrices."""
    table: Table = {"states": list(model.states), "controls": list(model.controls)}
    if model.outputs and not model.is_observed:
        table["outputs"] = list(model.outputs)
    if model.terminal:
        table["terminal"] = list(model.terminal)
    if model.renewed:
        table["renewed"] = True
    table |= {key: getattr(model, key) for key in _OF_LOGS if getattr(model, key) is not None}
    table["initial"] = model.initial
    if model.offsets is not None:
        table["offsets"] = model.offsets
    table["transition"] = matrices_of(model)
    if model.is_observed:
        return table
    return table | model.sensor.written(model.controls)


def stated_table(model: Model) -> Table:
    """`model_table`, with intensities in place of the matrices that follow from them."""
    table = model_table(model)
    if model.intensity is None:
        return table
    table["intensity"] = {
        name: rates.clip(0.0) + 0.0
        for name, rates in zip(model.controls, model.intensity, strict=True)
        if not np.isnan(rates).any()
    }
    at_once = {u: rows for u, rows in table["transition"].items() if u not in table["intensity"]}
    return {
        key: own
        for key, own in (table | {"transition": at_once}).items()
        if key != "transition" or own
    }


def read_model(given: Table, base: Model | None = None) -> Model:
    """The model of a table. What the table leaves out comes from `base`."""
    if base is not None and not given:
        return base
    if (
        base is not None
        and base.intensity is not None
        and not {"transition", "intensity"} & given.keys()
    ):
        model = _with_matrices(given, base)
        model = with_intensity(model, base.intensity, model.time_step or 1.0)
    elif "intensity" in given:
        model = _with_intensities(given, base)
    else:
        model = _with_matrices(given, base)
    if model.usual_control is not None:
        checks.index_of(model.usual_control, model.controls, "usual_control")
    return model


def _is_matrix(given: Any) -> bool:
    rows = given.values() if isinstance(given, Mapping) else given
    return np.iterable(rows) and any(map(np.iterable, rows))


def _with_intensities(given: Table, base: Model | None) -> Model:
    """A control that has a `transition` instead acts at once. A renewal starts from `initial`."""
    rates, at_once = given["intensity"], given.get("transition", {})
    states = given.get("states") or (base and base.states)
    # A control may be named like a state, as a fit's "0" is; but a state's row holds only numbers.
    by_control = isinstance(rates, Mapping) and (
        not set(rates) <= set(map(str, states or ())) or all(map(_is_matrix, rates.values()))
    )
    if not isinstance(at_once, Mapping) or (by_control and at_once.keys() & rates.keys()):
        raise InputError("intensity: takes the place of `transition`; give a control only one")
    named = [*(rates if by_control else [] if at_once else [ONLY_CONTROL]), *at_once]
    controls = list(map(str, given.get("controls") or (base and base.controls) or named))
    timed = [name for name in controls if name not in at_once]
    if not timed:
        raise InputError(
            "intensity: every control has a `transition`. Name the others in `controls`"
        )
    matrices = checks.by_control(rates, timed, "intensity") if by_control else [rates] * len(timed)
    count = len(states or np.atleast_1d(checks.numbers(matrices[0], "intensity")))
    checks.check_size(count, len(controls), 1)
    still = dict.fromkeys(timed, np.eye(count)) | dict(at_once)
    model = _with_matrices(given | {"controls": controls, "transition": still}, base)
    intensity, parameters = np.full(model.transition.shape, np.nan), model.parameters.copy()
    for name, matrix in zip(timed, matrices, strict=True):
        u, place = controls.index(name), f"intensity.{name}" if by_control else "intensity"
        matrix = with_terminal_rows(matrix, model.states, model.is_terminal, 0.0)
        intensity[u] = checked_intensity(matrix, place, model.states)
        parameters.transition[u, model.is_terminal] = model.initial
    return with_intensity(model.with_parameters(parameters), intensity, model.time_step or 1.0)


def _with_matrices(given: Table, base: Model | None) -> Model:
    table = dict(given)
    if base is not None:
        for key in given.keys() & {"states", "controls", "outputs"}:
            names, own = tuple(map(str, given[key])), getattr(base, key)
            if names != own and set(names) == set(own):
                raise InputError(
                    f"{key}: would swap the names that the model has. Keep their order: "
                    f"{', '.join(own[:20])}"
                )
        table = model_table(base) | given
        if isinstance(base.sensor, Sensors) and "sensors" in given:
            table["sensors"] = revised_sensors(model_table(base)["sensors"], given["sensors"])
        elif isinstance(base.sensor, Sensors) and (own := given.keys() & SensorTable.model_fields):
            if len(base.sensor.names) > 1:
                raise InputError(f"{min(own)}: say whose it is, as in sensors.NAME.{min(own)}")
            stated = {base.sensor.names[0]: {key: table.pop(key) for key in own}}
            table["sensors"] = revised_sensors(table["sensors"], stated)
        for key in ("transition", "emission"):
            if isinstance(given.get(key), Mapping) and (key == "transition" or base.outputs):
                shown = dict(zip(base.controls, base.emission, strict=True))
                inherited = matrices_of(base) if key == "transition" else shown
                table[key] = inherited | dict(given[key])
    if "transition" not in table:
        raise InputError("transition: is missing; give it, or a .POMDP file as `file`")
    transition = table["transition"]
    controls = table.get("controls")
    if controls is None:
        controls = list(transition) if isinstance(transition, Mapping) else [ONLY_CONTROL]
    controls = checks.names(controls, len(controls), "controls")
    if not isinstance(transition, Mapping):
        if len(controls) > 1:
            raise InputError(
                f"transition: give one matrix for each control, as "
                f"transition.{toml_key(controls[0])}"
            )
        transition = {controls[0]: transition}
    matrices = checks.by_control(transition, controls, "transition")
    places = [f"transition.{name}" for name in controls]
    matrices = list(map(unlisted, matrices, places))
    sparse = next(filter(is_sparse, matrices), None)
    if sparse is None:
        named = table.get("states") or first_named(*labels_of(matrices[0]))
        count = len(named or np.atleast_1d(checks.numbers(matrices[0], places[0])))
    else:
        named, count = table.get("states"), sparse.shape[0]
    states = checks.names(named, count, "states")
    ends = terminal_mask(table.get("terminal", ()), states)
    checked = [
        matrix
        if is_sparse(matrix)
        else checks.stochastic(with_terminal_rows(matrix, states, ends), place, states, states)
        for place, matrix in zip(places, matrices, strict=True)
    ]
    emission, several = None, table.keys() & {"sensors", "correlations"}
    if several or any(key in table for family in FAMILIES for key in family.scenario_keys()):
        reader: Any = read_sensors if several else family_in(table).read
        emission = for_all_or_living(partial(reader, table, controls=controls), states, ends)[0]
    structure = {key: table[key] for key in ("terminal", "renewed") if key in table}
    model = Model(
        checked, emission, table.get("initial"), states=states, controls=controls, **structure
    )
    model.time_step, model.usual_control = (table.get(key) for key in _OF_LOGS)
    if "offsets" in table:
        model.offsets = checked_offsets(table["offsets"], model)
    return model


def step_table(costs: Costs, model: Model) -> Table:
    """`cost.step`, with only the axes that each control's cost depends on."""
    table = {}
    for name, rows in zip(model.controls, costs.row, strict=True):
        step = costs.table[rows]
        if np.ptp(step, axis=2).any():
            table[name] = np.broadcast_to(step, (len(step), len(step), step.shape[2]))
        else:
            table[name] = step[:, :, 0] if np.ptp(step, axis=1).any() else step[:, 0, 0]
    return {name: np.where(step == FORBIDDING, np.inf, step) for name, step in table.items()}


def read_costs(table: Table, model: Model, base: Costs | None = None) -> Costs | None:
    """The costs of a table, or None if there are none. What it leaves out comes from `base`."""
    base = base and base.matched(model)
    costs, first = base, toml_key(model.controls[0])
    if "step" in table:
        given = table["step"]
        if not isinstance(given, Mapping):
            if len(model.controls) > 1:
                raise InputError(f"step: give costs for each control, as step.{first}")
            given = {model.controls[0]: given}
        inherited = {} if base is None else step_table(base, model)
        steps = checks.by_control(inherited | dict(given), model.controls, "step")
        costs = Costs.of(_stacked(steps, model))
        if base is not None:
            costs = replace(base, stored_row=costs.row, table=costs.table)
    if costs is None:
        if table:
            raise InputError(f"step: is missing; give step.{first} and so on")
        return None
    _check_fit(costs, model)
    if "terminal" in table:
        charged = Costs.of(_with_terminal_cost(table["terminal"], costs, model))
        costs = replace(charged, final=costs.final, discount=costs.discount, rewards=costs.rewards)
    costs = costs.ending_in(model.stops)
    costs.check_some_control_is_allowed(model)
    changes: Table = {key: table[key] for key in ("discount", "rewards") if key in table}
    if "final" in table:
        changes["final"] = checks.by_name(table["final"], "final", model.states)
    return replace(costs, **changes) if changes else costs


def _with_terminal_cost(given: Any, costs: Costs, model: Model) -> Any:
    """The step costs, by control, state, next state and output."""
    if not model.terminal:
        raise InputError('terminal: needs terminal states, such as model.terminal = ["failed"]')
    given = [given] * len(model.terminal) if np.isscalar(given) else given
    entering = np.zeros(model.transition.shape[1:])
    entering[np.ix_(~model.is_terminal, model.is_terminal)] = checks.by_name(
        given, "terminal", model.terminal
    )
    return np.where(costs.table == FORBIDDING, np.inf, costs.table)[costs.row] + entering[..., None]


def _stacked(steps: list[Any], model: Model) -> Any:
    n, axes = len(model.states), [model.states, model.states, model.outputs]
    steps = [
        checks.numbers(arranged(step, axes, f"step.{name}"), f"step.{name}", or_inf=True)
        for name, step in zip(model.controls, steps, strict=True)
    ]
    shapes = [(n,), (n, n)] + [(n, n, len(model.outputs))] * bool(model.outputs)
    for name, step in zip(model.controls, steps, strict=True):
        if step.ndim and step.shape not in shapes:
            wanted = ", or ".join(map(checks.shape_words, shapes))
            raise InputError(
                f"step.{name}: should be {wanted}, not {checks.shape_words(step.shape)}"
            )
    shape = shapes[max(1, *(step.ndim for step in steps)) - 1]
    padded = [np.expand_dims(step, tuple(range(step.ndim, len(shape)))) for step in steps]
    return [np.broadcast_to(step, shape) for step in padded]


def _check_fit(costs: Costs, model: Model) -> None:
    controls, states = len(model.controls), len(model.states)
    shape = (*costs.stored_row.shape, costs.table.shape[1])
    allowed = ((controls,), (states,), (1, states), (1, len(model.outputs)))
    if not all(size in sizes for size, sizes in zip(shape, allowed, strict=True)):
        raise InputError(f"step: costs of shape {checks.shape_words(shape)} do not fit {model!r}")
