"""The M-step in a model's named parameters: one step of scoring on the complete-data likelihood."""

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.estimation.batch.m_step import Point, Updates
from adaptctl.estimation.batch.settings import FitSettings
from adaptctl.inference.smoothing import Expectation
from adaptctl.model.families.contract import PROBABILITY
from adaptctl.model.model import Model
from adaptctl.model.parameter_map import flatten
from adaptctl.model.parametric import ParametricModel
from adaptctl.model.tied_map import TiedMap

IDLE = 1e-9  # visits, that keep a parameter where it is if the log never shows it


class TiedUpdates(Updates):
    """The coordinates are still the entries, and any others go to the nearest tied ones."""

    stateless = False

    def __init__(
        self, start: ParametricModel, settings: FitSettings, variance_floor: float = 0.0
    ) -> None:
        self._theta = TiedMap(start, settings.known)
        floored = start.with_parameters(self._theta.unpack(self._theta.pack()))
        super().__init__(floored, settings.model_copy(update={"known": ()}), variance_floor)
        self.settings, self._visits = settings, np.ones(self._theta.values.size)
        self.learned = self.learned & False  # no variance is held at a floor on its own

    def point_at(self, coordinates: Floats) -> Point:
        parameters, initial = super().point_at(coordinates)
        entries, theta = flatten(parameters), self._theta
        weights = self._visits * np.minimum(
            theta.information, 1e4 * theta.scales.clip(1e-150) ** -2.0
        )
        self._theta = theta = theta.nearest(entries, weights)
        return self.point(theta.unpack(theta.pack()), initial)

    def step(self, point: Point, expected: Expectation) -> tuple[Floats, Floats, Floats]:
        """From the point that `point_at` gave last."""
        before, targets, information = super().step(point, expected)
        theta, moves = self._theta, self.moves(point, expected)
        self._visits = np.append(moves.sum(axis=2), expected.emission.visits)[theta.rows] + IDLE
        slopes, entries = self.slopes(point, expected), flatten(point.parameters)
        # In a row of probabilities a constant slope moves nothing, but would drown the rest.
        chances = theta.learned & (theta.kinds == PROBABILITY)
        total, mass = (
            np.bincount(theta.laws, own * chances) for own in (slopes * entries, entries)
        )
        slopes = slopes - chances * (total / mass.clip(1e-300))[theta.laws]
        moved = theta.newton_step(slopes, self._visits * theta.information)
        there = self.coordinates(Point(moved.unpack(moved.pack()), point.initial))
        tied = self.entries < entries.size  # all but the first state's
        targets[tied] = there[tied]
        information[tied] *= theta.learned[self.entries[tied]]
        return before, targets, information

    def fitted(self, point: Point) -> Model:
        model = self._theta.nearest(flatten(point.parameters)).model
        return model.with_parameters(model.parameters, point.initial)
