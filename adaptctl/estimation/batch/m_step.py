"""The M-step, and the coordinates in which EM is accelerated.

Every entry that cannot be negative enters by its square root. There a boundary is an ordinary
point, no step leaves the simplex, and the complete-data information is diagonal.
"""

from typing import Any, NamedTuple

import numpy as np

from adaptctl.arrays import Bools, Floats
from adaptctl.errors import InputError
from adaptctl.estimation.batch.emission_step import maximise
from adaptctl.estimation.batch.settings import FitSettings
from adaptctl.inference.smoothing import Expectation
from adaptctl.model.families import CATEGORICAL
from adaptctl.model.families.contract import (
    LOCATION,
    POSITIVE,
    PROBABILITY,
    RATE,
    UNVISITED,
    Column,
)
from adaptctl.model.known import known_entries
from adaptctl.model.model import Model, Parameters

FLOOR = 1e-12  # of free probabilities and rates: an exact zero would turn into structure


class Point(NamedTuple):
    parameters: Parameters
    initial: Floats


def _balance_system(matrix: Floats) -> Floats:
    """G with pi G = (0, ..., 0, 1): I - A, without cancellation, and ones in the last column."""
    system = np.diag(matrix.diagonal()) - matrix
    system -= np.diag(system.sum(axis=1))
    system[:, -1] = 1.0
    return system


def stationary_distribution(matrix: Floats) -> Floats:
    pi = np.linalg.solve(_balance_system(matrix).T, np.eye(len(matrix))[-1]).clip(0.0)
    return pi / pi.sum()


def _roots(rows: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """The square roots of the updated rows, and the information in each."""
    visits = np.add.reduce(counts, -1, keepdims=True)
    updated = np.where(visits > UNVISITED, counts / np.maximum(visits, UNVISITED), rows)
    return np.sqrt(np.maximum(updated, FLOOR) * (rows > 0)), (4 * visits).repeat(rows.shape[-1])


def _squares(roots: Floats, support: Bools) -> Floats:
    rows = np.maximum(roots.reshape(support.shape) ** 2, FLOOR) * support
    return rows / np.add.reduce(rows, -1, keepdims=True)


def _limits(column: Column, variance_floor: float) -> tuple[float, float]:
    least = {RATE: FLOOR, PROBABILITY: FLOOR, POSITIVE: 1e-280}.get(column.kind, -np.inf)
    least = variance_floor if variance_floor and column.key == "variances" else least
    return max(least, column.limits[0]), column.limits[1]


class Updates:
    """What a fit may change in its start, and how one EM step changes it."""

    stateless = True  # so several starts may climb at once

    def __init__(self, start: Model, settings: FitSettings, variance_floor: Any = 0.0) -> None:
        """`variance_floor` is one number, or one for each column."""
        self.start, self.settings, self.variance_floor = start, settings, variance_floor
        self.stationary = settings.initial == "stationary"
        self._parameters = start.parameters
        self._first_support = start.initial > 0
        self._ends = start.transition.size, start.transition.size + start.parameters.emission.size
        columns = start.sensor.columns
        kinds = np.array([column.kind for column in columns])
        self.known_moves, self.known_emission = known_entries(start, settings.known)
        self.learned = ~self.known_emission[0, :, : len(columns)]  # by state and column
        self._rooted = kinds != LOCATION
        self.limits = np.array(list(map(_limits, columns, np.full(len(columns), variance_floor)))).T
        # Among the coordinates: square roots, and those of them that a boundary can trap.
        self.signed = np.ones(self._ends[1] + len(start.states), bool)
        self.bounded = self.signed.copy()
        if columns:
            table = start.parameters.emission
            free = self.learned & ((table > 0) | (kinds != PROBABILITY))
            self._least, self._most = (np.where(free, limit, table) for limit in self.limits)
            own, trapped = slice(*self._ends), (kinds == RATE) | (kinds == PROBABILITY)
            self.signed[own].reshape(table.shape)[...] = self._rooted
            self.bounded[own].reshape(table.shape)[...] = trapped
        if self.stationary:
            self._check_stationary()

    def _check_stationary(self) -> None:
        transition = self.start.transition
        if len(transition) > 1:
            raise InputError(
                "initial: a stationary start has no meaning with controls, since it depends "
                "on how they were chosen. Use a free start"
            )
        if np.linalg.matrix_rank(_balance_system(1.0 * (transition[0] > 0))) < transition.shape[1]:
            raise InputError(
                "initial: the guess's zeros split the chain, so it has no single stationary "
                "distribution. Use a free start"
            )

    def point(self, parameters: Parameters, initial: Floats) -> Point:
        """With the initial distribution that these parameters imply, if they imply one."""
        first = stationary_distribution(parameters.transition[0]) if self.stationary else initial
        return Point(parameters, first)

    def coordinates(self, point: Point) -> Floats:
        parameters, initial = point
        parts = (
            np.sqrt(parameters.transition),
            self._roots_of(parameters.emission),
            np.sqrt(initial),
        )
        return np.concatenate(parts, axis=None)

    def _allowed(self, readings: Floats) -> Floats:
        """A known entry has its first value as both limits."""
        return np.minimum(np.maximum(readings, self._least), self._most)

    def _roots_of(self, emission: Floats) -> Floats:
        roots = np.sqrt(np.abs(emission))
        return roots if self.start.outputs else np.where(self._rooted, roots, emission)

    def point_at(self, coordinates: Floats) -> Point:
        """Known parts and structural zeros come from the start, whatever the coordinates say."""
        transition, emission, family, noise = self._parameters
        a, b = self._ends
        transition = np.where(
            self.known_moves, transition, _squares(coordinates[:a], transition > 0)
        )
        if family == CATEGORICAL:
            fitted = _squares(coordinates[a:b], emission > 0)
            emission = np.where(self.known_emission, emission, fitted)
        else:
            given = coordinates[a:b].reshape(emission.shape)
            emission = self._allowed(np.where(self._rooted, given * given, given))
            emission = self.start.sensor.normalised(emission)
        initial = _squares(coordinates[b:], self._first_support)
        return self.point(Parameters(transition, emission, family, noise), initial)

    def moves(self, point: Point, expected: Expectation) -> Floats:
        """A * d log-likelihood / dA, up to a multiple of each row of A, and never negative."""
        if not self.stationary:
            return expected.transitions
        # The first states speak of A too, through its stationary distribution.
        matrix, pi = point.parameters.transition[0], point.initial
        worth = np.linalg.solve(_balance_system(matrix), expected.first / np.maximum(pi, 1e-300))
        worth[-1] = 0.0
        least = np.where(matrix > 0, worth, np.inf).min(axis=1, keepdims=True)
        return expected.transitions + pi[:, None] * matrix * (worth - least)

    def slopes(self, point: Point, expected: Expectation) -> Floats:
        """d log-likelihood / d entry; in a row of probabilities, up to a constant."""
        transition, emission, family, _ = point.parameters
        slopes = expected.emission.totals
        if family == CATEGORICAL:
            slopes = slopes / np.maximum(emission, FLOOR / 2)
        moves = self.moves(point, expected) / np.maximum(transition, FLOOR / 2)
        return np.concatenate([moves.ravel(), slopes.ravel()])

    def step(self, point: Point, expected: Expectation) -> tuple[Floats, Floats]:
        """The coordinates after one EM step, and the complete-data information in each."""
        parameters, initial = point
        if parameters.family == CATEGORICAL:
            counts = expected.emission.totals * ~self.known_emission
            emission = _roots(parameters.emission, counts)
        else:
            rows = parameters.emission[0]
            best, information = maximise(self.start.sensor, rows, expected.emission, self.learned)
            information *= np.where(self._rooted, 4 * rows, 1.0)
            emission = self._roots_of(self._allowed(best)), information
        moves = self.moves(point, expected) * ~self.known_moves
        first = expected.first * (not self.stationary)
        parts = _roots(parameters.transition, moves), emission, _roots(initial, first)
        targets, weights = zip(*parts, strict=True)
        return np.concatenate(targets, axis=None), np.concatenate(weights, axis=None)
