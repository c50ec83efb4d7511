"""One-step forecasts of a log's rows, and the residuals of its outputs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.inference.log import ALIVE, UNKNOWN, Log
from adaptctl.inference.modelled_log import ModelledLog
from adaptctl.model.families.categorical import Categorical
from adaptctl.model.families.contract import Family
from adaptctl.model.intensity import Exponentials, generator
from adaptctl.model.model import Model
from adaptctl.model.sensors.family import Sensors
from adaptctl.model.sensors.layout import ANY_CONTROL

MAX_ROWS, MIN_ROWS, MAX_WORK = 20_000, 2_000, 1_000_000  # work is rows x states x sensors
STRETCHES = 20  # of a long log, evenly spaced
COMMONEST = 4  # named outputs whose own forecasts are followed


class Forecasts(NamedTuple):
    """Of the rows that are checked."""

    rows: Ints
    ages: Ints  # rows since the sequence began
    alive: Bools
    hazard: Floats  # the chance that the row ends its sequence
    predicted: Floats  # (rows, N): the state, given the rows before and that it goes on


class Residuals(NamedTuple):
    """Of one sensor; NaN where it is missing."""

    name: str
    transforms: Floats  # randomised probability transforms: independent and uniform
    errors: Floats  # (series, rows), each with mean 0 given the past. The first is of the level


def forecasts(read: ModelledLog) -> Forecasts:
    model, log, filtered = read.model, read.log, read.filtered
    most = int(np.clip(MAX_WORK // (len(model.states) * log.sensors), MIN_ROWS, MAX_ROWS))
    rows = np.arange(len(log))
    if len(log) > most:
        length = most // STRETCHES
        firsts = np.linspace(0, len(log) - length, STRETCHES).astype(int)
        rows = np.unique(firsts[:, None] + np.arange(length))
    ages = rows - log.starts[np.searchsorted(log.starts, rows, "right") - 1]
    predicted = np.where(ages[:, None] > 0, filtered[rows - 1], model.initial)
    controls = np.where((ages > 0) | read.moves_first, log.controls[rows], UNKNOWN)
    for u in np.unique(controls[controls != UNKNOWN]):
        own = controls == u
        if log.gaps is None:
            predicted[own] = predicted[own] @ model.transition[u]
        else:
            gaps, which = np.unique(log.gaps[rows[own]] / log.tick, return_inverse=True)
            matrices = Exponentials(generator(model.transition[u]), gaps).matrices()
            predicted[own] = (predicted[own, None] @ matrices[which])[:, 0]
    hazard = predicted @ model.is_terminal
    predicted *= ~model.is_terminal
    predicted /= predicted.sum(axis=1, keepdims=True).clip(1e-300)
    alive = np.full(len(rows), True) if log.ends is None else log.ends[rows] == ALIVE
    return Forecasts(rows, ages, alive, hazard, predicted)


def residuals(
    model: Model, log: Log, ahead: Forecasts, rng: np.random.Generator
) -> Iterator[Residuals]:
    """Each sensor's are of its own marginal forecast. Observed states count as a sensor."""
    outputs, controls = (
        log.outputs[ahead.rows].reshape(len(ahead.rows), -1),
        log.controls[ahead.rows],
    )
    sensor, table = model.sensor, model.parameters.emission
    laws: dict[str, list[tuple[int, Family, Floats]]] = {}
    if isinstance(sensor, Sensors):
        laws = {name: [] for name in sensor.names}
        for block in sensor.blocks:
            law = block.control, block.family, table[0, :, block.span]
            laws[sensor.names[block.sensor]].append(law)
    else:
        laws[""] = [(u if len(table) > 1 else ANY_CONTROL, sensor, t) for u, t in enumerate(table)]
    for (name, own), column in zip(laws.items(), outputs.T, strict=True):
        seen = ahead.alive & ~np.isnan(column)
        parts = [(seen & ((controls == u) | (u == ANY_CONTROL)), f, t) for u, f, t in own]
        if seen.any():
            yield _of_sensor(name, column, parts, ahead.predicted, rng)
    if log.fully_observed and log.states is not None and model.outputs[:1] != model.states[:1]:
        shown = [(ahead.alive, Categorical(()), np.eye(len(model.states)))]
        yield _of_sensor(
            "the state", log.states[ahead.rows].astype(float), shown, ahead.predicted, rng
        )


def _of_sensor(
    name: str,
    outputs: Floats,
    parts: Sequence[tuple[Bools, Family, Floats]],
    predicted: Floats,
    rng: np.random.Generator,
) -> Residuals:
    """A part is some rows, with the family and the table that give their outputs."""
    kind = parts[0][1]
    values, counts = np.unique(outputs[~np.isnan(outputs)], return_counts=True)
    # A rounded reading stands for an interval, as a count does.
    rounded = 1 < len(values) < 0.9 * counts.sum()
    half = 0.5 if kind.whole else np.diff(values).min() / 2 if rounded else 0.0
    followed = values[np.argsort(-counts)[: 0 if kind.columns or len(values) < 3 else COMMONEST]]
    below, above = np.full((2, len(outputs)), np.nan)
    surprises = np.full((len(followed), len(outputs)), np.nan)
    for own, family, table in parts:
        y, beliefs, noise = outputs[own], predicted[own], family.noise_table()
        below[own] = above[own] = (beliefs * family.cumulative(table, noise, y + half)).sum(axis=1)
        if half:
            below[own] = (beliefs * family.cumulative(table, noise, y - half)).sum(axis=1)
        surprises[:, own] = (y[:, None] == followed).T - table[
            :, followed.astype(int)
        ].T @ beliefs.T
    # The transform's mean, given the output, has its information without the added noise.
    level = (below + above) / 2 - 0.5
    spread = (below**2 + below * above + above**2) / 3 - level - 1 / 3
    transforms = below + rng.random(len(outputs)) * (above - below)
    errors = np.vstack([level, spread, surprises])
    return Residuals(name, transforms, errors if kind.columns else np.delete(errors, 1, axis=0))
