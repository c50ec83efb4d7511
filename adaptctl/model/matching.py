"""One model in the order of another's states, controls and outputs."""

from copy import copy

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.errors import InputError
from adaptctl.model.families.contract import LEVEL
from adaptctl.model.model import Model
from adaptctl.model.names import are_numbered, order_of
from adaptctl.model.sensors.family import Sensors


def matched(model: Model, like: Model, place: str) -> Model:
    """`model` with the names and the order of `like`.

    Names are matched, and without names the order counts. States that a fit made up have neither,
    so each is taken for the state of `like` whose outputs it resembles.
    """
    if model.family != like.family or len(model.states) != len(like.states):
        raise InputError(f"{place}: {model!r} does not have the sizes of the scenario's {like!r}")
    controls = order_of(model.controls, like.controls, f"{place}, controls")
    if isinstance(like.sensor, Sensors):
        model = _with_columns_of(like.sensor, model, place)
    outputs = order_of(model.outputs, like.outputs, f"{place}, outputs")
    if model.arbitrary_states:
        states = _alike_states(
            model.reordered(np.arange(len(like.states)), controls, outputs), like
        )
    else:
        states = order_of(model.states, like.states, f"{place}, states")
    in_order = all(are_numbered(order) for order in (states, controls, outputs))
    result = copy(model) if in_order else model.reordered(states, controls, outputs)
    result.arbitrary_states = like.arbitrary_states
    result.states, result.controls, result.outputs = like.states, like.controls, like.outputs
    if like.outputs:
        result.sensor = like.sensor.with_table(result.sensing.emission)
    return result


def _with_columns_of(sensors: Sensors, model: Model, place: str) -> Model:
    """Sensors and their outputs are matched by name. Correlated ones must be in the same order."""
    own, theirs = ([column.name for column in each.columns] for each in (model.sensor, sensors))
    if own == theirs:
        return model
    order = order_of(tuple(own), theirs, f"{place}, sensors")
    table, shared = model.parameters.emission[..., order], np.array(model.sensor.shared)[order]
    labels = [
        label.partition(f"{sensors.names[b.sensor]}.")[2]
        for b, label in zip(sensors.blocks, sensors.labels_of_blocks, strict=True)
    ]
    blocks = [
        b._replace(control=model.controls.index(u)) if u else b
        for b, u in zip(sensors.blocks, labels, strict=True)
    ]
    arranged = Sensors(
        sensors.names, model.controls, blocks, table, shared.tolist(), sensors.missing
    )
    result = Model(model.transition, arranged, model.initial, **model.structure)
    result.arbitrary_states = model.arbitrary_states
    return result


def _alike_states(model: Model, like: Model) -> Ints:
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    own, theirs = (_traits(each, like) for each in (model, like))
    return linear_sum_assignment(cdist(theirs, own, "sqeuclidean"))[1]


def _traits(model: Model, like: Model) -> Floats:
    """For each state, what it shows in units of the noise, and to break ties how long it lasts."""
    if model.outputs:
        shows = np.hstack(list(model.emission))
    elif isinstance(like.sensor, Sensors):
        shows = model.emission[0] / like.sensor.scales(like.emission[0].mean(axis=0)).clip(1e-150)
    else:
        sensor, table = model.sensor, model.emission[0]
        noises = [sensor.deviation(row, like.parameters.noise) for row in like.emission[0]]
        levels = sensor.steadied(table[:, LEVEL]) / np.sqrt(np.mean(np.square(noises)))
        shows = np.column_stack([levels, np.log(table[:, LEVEL + 1 :]) / 2])
    return np.hstack([shows, 0.1 * model.transition.diagonal(axis1=1, axis2=2).T])
