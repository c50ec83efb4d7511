"""The M-step, and the coordinates in which EM is accelerated.

Every entry that cannot be negative enters by its square root. There a boundary is an ordinary
point, no step leaves the simplex, and the complete-data information is diagonal. Structural
zeros and known probabilities have no coordinates.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.jit import kernel
from adaptctl.arrays import Floats, Ints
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

    def flat(self) -> Floats:
        return np.concatenate((*self.parameters[:2], self.initial), axis=None)


def _balance_system(matrix: Floats) -> Floats:
    """G with pi G = (0, ..., 0, 1): I - A, without cancellation, and ones in the last column."""
    system = np.diag(matrix.diagonal()) - matrix
    system -= np.diag(system.sum(axis=1))
    system[:, -1] = 1.0
    return system


def stationary_distribution(matrix: Floats) -> Floats:
    pi = np.linalg.solve(_balance_system(matrix).T, np.eye(len(matrix))[-1]).clip(0.0)
    return pi / pi.sum()


@kernel
def _roots(counts: Floats, laws: Ints, entries: Ints, roots: Floats, information: Floats) -> None:
    """Those of the updated probabilities. A law that was never visited keeps its `roots`."""
    for law in range(len(laws)):
        own, visits = range(laws[law, 0], laws[law, 1]), 0.0
        for k in own:
            visits += counts[entries[k]]
        for k in own:
            information[k] = 4 * visits
            if visits > UNVISITED and roots[k] > 0:
                roots[k] = math.sqrt(max(counts[entries[k]] / visits, FLOOR))


@kernel
def _squares(roots: Floats, laws: Ints, entries: Ints, chances: Floats) -> None:
    for law in range(len(laws)):
        own, mass = range(laws[law, 0], laws[law, 1]), 0.0
        for k in own:
            mass += max(roots[k] * roots[k], FLOOR)
        for k in own:
            chances[entries[k]] = max(roots[k] * roots[k], FLOOR) / mass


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
        self._parameters = parameters = start.parameters
        self._first = Point(parameters, start.initial).flat()
        self._ends = start.transition.size, start.transition.size + parameters.emission.size
        columns, table = start.sensor.columns, parameters.emission
        kinds = np.array([column.kind for column in columns])
        self.known_moves, self.known_emission = known_entries(start, settings.known)
        self.learned = ~self.known_emission[0, :, : len(columns)]  # by state and column
        self._rooted = kinds != LOCATION
        self.limits = np.array(list(map(_limits, columns, np.full(len(columns), variance_floor)))).T
        moves = (start.transition > 0) & ~self.known_moves
        outputs = ((table > 0) & ~self.known_emission) | bool(columns)
        free = moves, outputs, start.initial > 0
        self.entries = np.flatnonzero(np.concatenate(free, axis=None))  # places in `Point.flat`
        self._readings = slice(*self.entries.searchsorted(self._ends))
        lengths = np.concatenate([own.sum(axis=-1) for own in free], axis=None)
        self._laws = np.column_stack([lengths.cumsum() - lengths, lengths.cumsum()])
        # Among the coordinates: square roots, and those of them that a boundary can trap.
        self.signed, self.bounded = np.ones((2, self.entries.size), bool)
        if columns:
            self._laws = np.delete(self._laws, slice(-1 - len(start.states), -1), axis=0)
            movable = self.learned & ((table > 0) | (kinds != PROBABILITY))
            self._least, self._most = (np.where(movable, limit, table) for limit in self.limits)
            trapped = (kinds == RATE) | (kinds == PROBABILITY)
            self.signed[self._readings].reshape(table.shape)[...] = self._rooted
            self.bounded[self._readings].reshape(table.shape)[...] = trapped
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
        values = point.flat().take(self.entries)
        return np.sqrt(values, out=values, where=self.signed)

    def _allowed(self, readings: Floats) -> Floats:
        """A known entry has its first value as both limits."""
        return np.minimum(np.maximum(readings, self._least), self._most)

    def point_at(self, coordinates: Floats) -> Point:
        """Known parts and structural zeros come from the start."""
        transition, emission, family, noise = self._parameters
        (a, b), flat = self._ends, self._first.copy()
        _squares(coordinates, self._laws, self.entries, flat)
        if family == CATEGORICAL:
            emission = flat[a:b].reshape(emission.shape)
        else:
            given = coordinates[self._readings].reshape(emission.shape)
            emission = self._allowed(np.where(self._rooted, given * given, given))
            emission = self.start.sensor.normalised(emission)
        parameters = Parameters(flat[:a].reshape(transition.shape), emission, family, noise)
        return self.point(parameters, flat[b:])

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

    def step(self, point: Point, expected: Expectation) -> tuple[Floats, Floats, Floats]:
        """The coordinates before and after one EM step, and their complete-data information."""
        before, first = self.coordinates(point), expected.first * (not self.stationary)
        counts = np.concatenate(
            (self.moves(point, expected), expected.emission.totals, first), None
        )
        after, information = before.copy(), np.empty(before.size)
        _roots(counts, self._laws, self.entries, after, information)
        if point.parameters.family != CATEGORICAL:
            rows = point.parameters.emission[0]
            best, weights = maximise(self.start.sensor, rows, expected.emission, self.learned)
            best = self._allowed(best)
            after[self._readings] = np.sqrt(best, out=best, where=self._rooted).ravel()
            information[self._readings] = (weights * np.where(self._rooted, 4 * rows, 1.0)).ravel()
        return before, after, information

    def by_entry(self, values: Floats) -> Floats:
        """From coordinates to the places of `Point.flat`, with 0 in the others."""
        return np.bincount(self.entries, values, self._first.size).astype(float)
