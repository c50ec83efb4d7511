"""The controller's view of a model: categorical, with continuous outputs cut into cells."""

import math
from itertools import pairwise

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.jit import inner, kernel
from adaptctl.model.emission import CATEGORICAL, LEVEL, Categorical
from adaptctl.model.likelihood import cell_mass, emission_index
from adaptctl.model.model import Model, Parameters


@inner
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


_cell_probabilities = kernel(write_cell_probabilities)


def midway_thresholds(model: Model) -> Floats:
    """Midway between the distinct levels; none for categorical outputs."""
    if model.parameters.family == CATEGORICAL:
        return np.zeros(0)
    levels = np.unique(model.parameters.emission[0, :, LEVEL])
    return (levels[1:] + levels[:-1]) / 2


def cell_names(thresholds: Floats) -> list[str]:
    edges = [f"{threshold:.12g}" for threshold in thresholds]
    if not edges:
        return ["any"]
    return [f"up to {edges[0]}", *(f"{a} to {b}" for a, b in pairwise(edges)), f"over {edges[-1]}"]


def discretised(model: Model, thresholds: Floats) -> Model:
    """The model of the output's cell. A categorical model is its own."""
    if model.parameters.family == CATEGORICAL:
        return model
    table = np.empty((1, len(model.states), len(thresholds) + 1))
    _cell_probabilities(model.parameters, thresholds, table)
    emission = Categorical(table, cell_names(thresholds))
    return Model(
        model.transition, emission, model.initial, states=model.states, controls=model.controls
    )


def possible_cells(model: Model, thresholds: Floats) -> Model:
    """`discretised`, in which a cell that can occur is positive even if its mass underflows."""
    seen = discretised(model, thresholds)
    if seen is model:
        return seen
    possible = np.ones(seen.parameters.emission.shape, bool)
    if model.family == "poisson":
        counts_up_to = np.floor(np.maximum([-1, *thresholds, np.inf], -1)) + 1
        holds_zero = (counts_up_to[:-1] == 0) & (counts_up_to[1:] > 0)
        possible[0] = np.where(model.emission[0] > 0, np.diff(counts_up_to) > 0, holds_zero)
    emission = np.maximum(seen.parameters.emission, 1e-300 * possible)
    return seen.with_parameters(seen.parameters._replace(emission=emission))
