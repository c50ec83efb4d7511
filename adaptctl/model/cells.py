"""The controller's view of a model: categorical, with continuous outputs cut into cells.

For several sensors, `thresholds` is the matrix of sensors/cells.py; or is empty, for one cell.
"""

import math
from itertools import pairwise

import numpy as np

from adaptctl._numba.jit import inner, kernel
from adaptctl._numba.variants import unless_given
from adaptctl.arrays import Floats
from adaptctl.errors import InputError
from adaptctl.model.checks import MAX_ENTRIES
from adaptctl.model.families import CATEGORICAL
from adaptctl.model.families.categorical import Categorical
from adaptctl.model.families.contract import LEVEL
from adaptctl.model.likelihood import cell_mass, emission_index
from adaptctl.model.model import Model, Parameters
from adaptctl.model.sensors import cells as sensor_cells
from adaptctl.model.sensors.layout import SEVERAL, SensorLayout


def _write_sensor_cells(parameters: Parameters, thresholds: Floats, out: Floats) -> None:
    sensor_cells.write_masses(parameters, thresholds, out, sensor_cells.QUICK)


@unless_given(SensorLayout, _write_sensor_cells)
def write_cell_probabilities(parameters: Parameters, thresholds: Floats, out: Floats) -> None:
    """Fill `out` (P, N, M) with P(cell | control, state)."""
    controls, states, cells = out.shape
    for u in range(controls):
        for j in range(states):
            for y in range(cells):
                if parameters.family == CATEGORICAL:
                    out[u, j, y] = parameters.emission[emission_index(parameters, u), j, y]
                elif u > 0:
                    out[u, j, y] = out[0, j, y]
                else:
                    low = thresholds[y - 1] if y > 0 else -math.inf
                    high = thresholds[y] if y < cells - 1 else math.inf
                    out[u, j, y] = cell_mass(parameters, j, low, high)


@kernel
def fill_cell_probabilities(parameters: Parameters, thresholds: Floats, out: Floats) -> None:
    write_cell_probabilities(parameters, thresholds, out)


@inner
def write_midway(parameters: Parameters, thresholds: Floats) -> None:
    """Fill `thresholds` (N - 1,) with the points midway between the sorted levels."""
    levels = parameters.emission[0, :, LEVEL]
    for k in range(thresholds.size):
        thresholds[k] = 0.0
    for i in range(levels.size):
        rank = 0
        for j in range(levels.size):
            rank += levels[j] < levels[i] or (levels[j] == levels[i] and j < i)
        for k in range(max(rank - 1, 0), min(rank + 1, thresholds.size)):
            thresholds[k] += levels[i] / 2


def midway_thresholds(model: Model, ties_may_part: bool = False) -> Floats:
    """Midway between the levels; none for categorical outputs."""
    if model.sensing.family == CATEGORICAL:
        return np.zeros(0)
    if model.sensing.family == SEVERAL:
        return sensor_cells.likeliest_state_cells(model.sensing)
    levels = model.sensing.emission[0, :, LEVEL]
    levels = np.sort(levels) if ties_may_part else np.unique(levels)
    return levels[1:] / 2 + levels[:-1] / 2


def cell_names(thresholds: Floats, levels: Floats) -> list[str]:
    """Edges of many digits, such as a fit's, are shown to four digits of the levels' distance."""
    if not thresholds.size:
        return ["any"]
    gap = np.diff(np.unique([*levels, *thresholds])).max(initial=0.0)
    places = 3 - math.floor(math.log10(gap or 1.0))
    shown = [x if f"{x:.9g}" == f"{x:.13g}" else round(x, places) for x in thresholds.tolist()]
    edges = [f"{x:.12g}" for x in shown]
    names = [f"up to {edges[0]}", *(f"{a} to {b}" for a, b in pairwise(edges)), f"over {edges[-1]}"]
    if len(set(names)) < len(names):  # tied levels leave cells empty
        return [f"{name} (cell {number})" for number, name in enumerate(names, 1)]
    return names


def discretised(model: Model, thresholds: Floats, quickly: bool = False) -> Model:
    """The model of the output's cell. A categorical model is its own.

    The cells of several sensors are sampled, and for a running loop `quickly`.
    """
    if model.sensing.family == CATEGORICAL:
        return model
    if model.sensing.family == SEVERAL:
        work = sensor_cells.QUICK if quickly else sensor_cells.CAREFUL
        masses = sensor_cells.cell_masses(model.sensing, len(model.controls), thresholds, work)
        return model.with_sensor(
            Categorical(masses, sensor_cells.names(thresholds, model.sensing, model.states))
        )
    if (entries := len(model.controls) * len(model.states) * (len(thresholds) + 1)) > MAX_ENTRIES:
        raise InputError(
            f"thresholds: {len(thresholds) + 1:,} cells of the readings need {entries:,} matrix "
            f"entries; the limit is {MAX_ENTRIES:,}. State fewer as controller.thresholds"
        )
    table = np.empty((1, len(model.states), len(thresholds) + 1))
    fill_cell_probabilities(model.sensing, thresholds, table)
    emission = Categorical(table, cell_names(thresholds, model.emission[0, :, LEVEL]))
    return model.with_sensor(emission)


def with_missing_cell(seen: Model, missing: float) -> Model:
    """A categorical model with one more output, which stands for a missing one, if any is."""
    if not missing:
        return seen
    emission = np.pad((1 - missing) * seen.emission, ((0, 0), (0, 0), (0, 1)))
    emission[..., -1] = missing
    return seen.with_sensor(Categorical(emission))


def possible_cells(model: Model, thresholds: Floats) -> Model:
    """`discretised`, in which a cell that can occur is positive even if its mass underflows."""
    seen = discretised(model, thresholds)
    if seen is model or model.sensing.family == SEVERAL:
        return seen
    edges, sensor = np.array([-np.inf, *thresholds, np.inf]), model.sensor
    low, high = edges[:-1], edges[1:]
    possible = high >= sensor.least
    if sensor.whole:  # the cell must hold a count, which at a rate of zero must be 0
        reached = (model.emission[0, :, LEVEL, None] > 0) | (low < 0)
        possible = possible & (np.floor(low) < np.floor(high)) & reached
    emission = np.maximum(seen.parameters.emission, 1e-300 * possible)
    return seen.with_parameters(seen.parameters._replace(emission=emission))
