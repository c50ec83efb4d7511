"""A unit's own offsets (`model/offsets.py`), estimated from its readings so far and taken off them.

Given the path of states, a Kalman filter gives the unit's factors exactly. This filter keeps one
normal distribution of them for each present state, and merges those with the same next state:
the interacting multiple model filter of Blom and Bar-Shalom (1988).
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import inner, kernel
from adaptctl.arrays import Bools, Floats, Int32s, Ints
from adaptctl.inference.log import Log
from adaptctl.inference.modelled_log import begins_unit
from adaptctl.inference.smoothing import Inference
from adaptctl.model.families.gaussian import LOG_TWO_PI, VARIANCE
from adaptctl.model.model import Model
from adaptctl.model.offsets import shiftable
from adaptctl.model.stages import renewing

NOW, NEXT = 0, 1


class Readings(NamedTuple):
    """The sensors that have offsets, and their numbers by state."""

    sensors: Ints
    levels: Floats
    variances: Floats
    loadings: Floats  # (N, sensors, factors)

    @classmethod
    def of(cls, model: Model) -> "Readings":
        assert model.offsets is not None
        (sensors, columns), rows = shiftable(model), model.sensing.emission[0]
        loadings = np.moveaxis(model.offsets[..., sensors], 0, 2)
        levels, variances = rows.take(columns, axis=1), rows.take(columns + VARIANCE, axis=1)
        return cls(sensors.copy(), levels, variances, loadings.copy())


class UnitBelief(NamedTuple):
    """Of the state, and of the factors given each. The first axis is NOW or NEXT."""

    chances: Floats
    means: Floats
    covariances: Floats
    gain: Floats  # scratch

    @classmethod
    def of_new_unit(cls, initial: Floats, factors: int) -> "UnitBelief":
        means = np.zeros((2, len(initial), factors))
        covariances = np.tile(np.eye(factors), (2, len(initial), 1, 1))
        return cls(np.tile(initial, (2, 1)), means, covariances, np.zeros(factors))


@inner
def _arriving(unit: UnitBelief, matrix: Floats, j: int) -> float:
    chance = 0.0
    for i in range(len(matrix)):
        chance += unit.chances[NOW, i] * matrix[i, j]
    return chance


@inner
def _merge(unit: UnitBelief, matrix: Floats, j: int, chance: float, is_new: bool) -> None:
    """The factors' distribution given the next state j, which has this chance."""
    chances, means, covariances = unit.chances, unit.means, unit.covariances
    mean, covariance = means[NEXT, j], covariances[NEXT, j]
    for k in range(mean.size):
        mean[k] = 0.0
        for m in range(mean.size):
            covariance[k, m] = 1.0 if k == m and is_new else 0.0
    for i in range(0 if is_new else len(matrix)):
        share = chances[NOW, i] * matrix[i, j] / chance
        for k in range(mean.size if share > 0 else 0):
            mean[k] += share * means[NOW, i, k]
            for m in range(mean.size):
                second = covariances[NOW, i, k, m] + means[NOW, i, k] * means[NOW, i, m]
                covariance[k, m] += share * second
    for k in range(mean.size):
        for m in range(mean.size):
            covariance[k, m] -= mean[k] * mean[m]


@inner
def _condition(unit: UnitBelief, readings: Readings, row: Floats, j: int) -> float:
    """Kalman's update in state j, a sensor at a time. Gives the row's log density."""
    mean, covariance, gain, value = unit.means[NEXT, j], unit.covariances[NEXT, j], unit.gain, 0.0
    for s in range(readings.sensors.size):
        error = row[readings.sensors[s]] - readings.levels[j, s]
        if math.isnan(error):
            continue
        loading, explained = readings.loadings[j, s], 0.0
        for k in range(mean.size):
            gain[k] = 0.0
            for m in range(mean.size):
                gain[k] += covariance[k, m] * loading[m]
            explained += loading[k] * gain[k]
            error -= loading[k] * mean[k]
        variance = readings.variances[j, s] + max(explained, 0.0)
        value -= (error**2 / variance + math.log(variance) + LOG_TWO_PI) / 2
        for k in range(mean.size):
            mean[k] += gain[k] * error / variance
            for m in range(mean.size):
                covariance[k, m] -= gain[k] * gain[m] / variance
    return value


@kernel
def take_offsets(
    unit: UnitBelief,
    readings: Readings,
    matrices: Floats,
    moves: Int32s,
    is_new: Bools,
    outputs: Floats,
    factors: Floats,
) -> float:
    """Takes the offsets off `outputs`, fills `factors` with their means by row, and gives the
    log-likelihood of these sensors. `is_new` marks the first row of each unit."""
    chances, means, covariances = unit.chances, unit.means, unit.covariances
    states, count, value = chances.shape[1], means.shape[2], 0.0
    for t in range(moves.size):
        peak, total = -math.inf, 0.0
        for j in range(states):
            chances[NEXT, j] = -math.inf
            arriving = _arriving(unit, matrices[moves[t]], j)
            if arriving > 0:
                _merge(unit, matrices[moves[t]], j, arriving, is_new[t])
                chances[NEXT, j] = math.log(arriving) + _condition(unit, readings, outputs[t], j)
                peak = max(peak, chances[NEXT, j])
        value += peak
        if peak == -math.inf:  # an impossible row teaches nothing
            continue
        for j in range(states):
            total += math.exp(chances[NEXT, j] - peak)
        value += math.log(total)
        for j in range(states):
            chances[NOW, j] = math.exp(chances[NEXT, j] - peak) / total
            for k in range(count):
                means[NOW, j, k] = means[NEXT, j, k]
                part = chances[NOW, j] * means[NOW, j, k]
                factors[t, k] += part
                for m in range(count):
                    covariances[NOW, j, k, m] = covariances[NEXT, j, k, m]
                for s in range(readings.sensors.size):
                    outputs[t, readings.sensors[s]] -= part * readings.loadings[j, s, k]
    return value


class Corrected(NamedTuple):
    log: Log  # less the offsets
    factors: Floats  # (rows, factors): their means, given the unit's rows up to each
    log_likelihood: float  # of the sensors that have offsets, as they were read


def corrected(model: Model, log: Log, moves_first: bool = False) -> Corrected:
    """In continuous time, `model` is uniformised."""
    return _filtered(model, Readings.of(model), log, moves_first)


def _filtered(model: Model, readings: Readings, log: Log, moves_first: bool) -> Corrected:
    steps = Inference(log, model.parameters, moves_first).steps(model.parameters, model.initial)
    outputs, count = log.outputs.reshape(len(log), -1).copy(), readings.loadings.shape[2]
    unit, factors = UnitBelief.of_new_unit(model.initial, count), np.zeros((len(log), count))
    value = take_offsets(unit, readings, *steps, begins_unit(model, log), outputs, factors)
    return Corrected(replace(log, outputs=outputs.reshape(log.outputs.shape)), factors, value)


def log_likelihood_as_read(model: Model, found: Corrected, moves_first: bool = False) -> float:
    """Of the whole log. Other sensors add what they say, given the corrected readings."""
    readings, inference = Readings.of(model), Inference(found.log, model.parameters, moves_first)
    if (whole := inference.log_likelihood(model.parameters, model.initial)) == -math.inf:
        return whole
    alike = readings._replace(loadings=np.zeros((*readings.levels.shape, 1)))
    return found.log_likelihood + whole - _filtered(model, alike, found.log, moves_first)[2]


class OffsetFilter:
    """The same, for the readings of a living unit as they come."""

    def __init__(self, model: Model) -> None:
        self._readings, self._initial = Readings.of(model), model.initial
        self._matrices, self._renews = model.transition * ~model.is_terminal, renewing(model)
        self.restart()

    def restart(self) -> None:
        self.unit = UnitBelief.of_new_unit(self._initial, self._readings.loadings.shape[2])

    def corrected(self, control: int, output: float | Floats) -> float | Floats:
        row, move = np.array(output, float).reshape(1, -1), np.array([control], np.int32)
        factors = np.zeros((1, len(self.unit.gain)))
        take_offsets(
            self.unit, self._readings, self._matrices, move, self._renews[move], row, factors
        )
        return row[0] if np.ndim(output) else row.item()
