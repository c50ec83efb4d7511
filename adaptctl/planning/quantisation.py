"""Cells for a reading, chosen by what they lose.

Two states are told apart by the Hellinger distance  1 - sum over cells of sqrt(p * q),  which
merging cells can only lower. The loss is the largest share of it that any two neighbouring states
give up. Edges are spaced by the cube root of the local loss, as in high-resolution quantisation.
"""

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.model.cells import discretised, midway_thresholds
from adaptctl.model.families.contract import LEVEL
from adaptctl.model.model import Model
from adaptctl.model.sensors.cells import FEW_STATES, TOLERABLE, chosen_cells
from adaptctl.model.sensors.layout import SEVERAL

FINE, COARSE = 0.005, 0.15  # losses: where cells are cheap, and where work is exponential in them
MOST_CELLS, ENOUGH_CELLS = 48, 16  # among few states, and among many
REACH = 5.0  # standard deviations
GRID = 400  # about how many edges there are to choose from
ALIKE = 1e-9  # a distance that is only round-off


def chosen_thresholds(model: Model, loss: float = FINE, most: float = MOST_CELLS) -> Floats:
    """The edges of the fewest cells that lose at most this share; none for categorical outputs.

    The edges midway between the levels are among them, even if that passes `most` cells; unless
    the states are many, and fewer cells lose little.
    """
    many = len(model.states) > FEW_STATES
    most = min(most, ENOUGH_CELLS if many else MOST_CELLS)
    if model.sensing.family == SEVERAL:
        return chosen_cells(model.sensing, len(model.controls), loss, most)
    midway = midway_thresholds(model)
    if model.outputs or (midway.size + 1 >= most and not many):
        return midway
    rows, noise = model.sensing.emission[0], model.sensing.noise
    deviates = np.linspace(-REACH, REACH, max(GRID // (len(rows) * len(noise)), 9))
    grid = np.union1d(model.sensor.landmarks(rows, noise, deviates), midway)
    grid = np.unique(np.floor(grid)) if many and model.sensor.whole else grid
    stride = 1 + len(grid) // (2 * GRID) if many else 1
    grid = grid[::stride]
    masses = discretised(model, grid).emission[0][rows[:, LEVEL].argsort()]
    distance = _distances(masses).sum(axis=1)
    apart = distance > ALIKE
    merged = _distances(masses[:, :-1] + masses[:, 1:])
    by_edge = _distances(masses)[:, :-1] + _distances(masses)[:, 1:] - merged
    density = np.cbrt((by_edge[apart] / distance[apart, None]).sum(axis=0).clip(0)).cumsum()

    def spread(count: int) -> Ints:
        return np.searchsorted(density, density[-1] * np.arange(1, count + 1) / (count + 1))

    def loses_at_most(share: float, edges: Ints) -> bool:
        coarse = _distances(np.add.reduceat(masses, np.append(0, edges + 1), axis=1)).sum(axis=1)
        return bool((coarse >= (1 - share) * distance)[apart].all())

    if many:
        # A thinned grid shows only what far fewer edges lose.
        limit = min(max(midway.size, most) - 1, GRID // 4 if stride > 1 else GRID)
        for count in np.unique(np.geomspace(1, max(limit, 1), 30).round().astype(int)):
            edges = np.unique(spread(count))
            if loses_at_most(loss if count + 1 < most else max(loss, TOLERABLE), edges):
                return grid[edges]
        return midway
    kept = needed = np.searchsorted(grid, midway)
    for more in np.unique(np.geomspace(1, most, 20).astype(int)):
        if loses_at_most(loss, kept) or len(edges := np.union1d(needed, spread(more))) >= most:
            break
        kept = edges
    return grid[kept]


def _distances(masses: Floats) -> Floats:
    """(N - 1, cells): each cell's part of the distance between neighbouring states."""
    return np.square(np.diff(np.sqrt(masses), axis=0)) / 2
