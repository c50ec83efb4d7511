"""Frankpitt and Baras's Lemma 4: how the cost and stationary distribution move with parameters.

The policy stays fixed. A probability grows at the expense of the rest of its row, in proportion,
so zeros stay zero and the classes stay as they are.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from adaptctl.analysis.ergodicity.joint_chain import entry_origins
from adaptctl.arrays import Floats, Ints
from adaptctl.markov.chain import totals
from adaptctl.markov.long_run import LongRun
from adaptctl.model.cells import discretised
from adaptctl.model.families.contract import LOCATION
from adaptctl.model.model import Model
from adaptctl.model.parametric import ParametricModel
from adaptctl.model.tied_map import TiedMap
from adaptctl.policies.finite_state import FiniteStateController


class ParameterGroup(Protocol):
    """Some parameters, and how the logarithm of each of the chain's entries moves with them."""

    @property
    def ids(self) -> Ints: ...

    @property
    def value(self) -> Floats: ...

    def direction(self, k: int) -> Floats:
        """d log(entry) / d parameter k."""

    def slopes(self, by_entry: Floats) -> Floats:
        """`by_entry @ direction(k)` for every k; NaN for a parameter that cannot move."""


@dataclass(frozen=True, eq=False)
class Probabilities:
    """Positive entries of stochastic rows, in row order. Each entry of the chain has one of them
    as a factor.
    """

    ids: Ints
    value: Floats
    row: Ints
    of_entry: Ints

    @classmethod
    def of(cls, table: Floats, index: tuple[Ints, ...], first_id: int = 0) -> "Probabilities":
        ids = np.flatnonzero(table)
        of_entry = np.searchsorted(ids, np.ravel_multi_index(index, table.shape))
        return cls(ids + first_id, table.ravel()[ids], ids // table.shape[-1], of_entry)

    def _rest_of_row(self, values: Floats) -> Floats:
        """Summed afresh beside a probability near 1, where subtraction would leave nothing."""
        large = self.value > 0.75
        small_sum = totals(self.row, values * ~large, 0)[self.row]
        return np.where(large, small_sum, totals(self.row, values, 0)[self.row] - values)

    @cached_property
    def _rest(self) -> Floats:
        rest = self._rest_of_row(self.value)
        return np.where(rest > 0, rest, np.nan)

    def direction(self, k: int) -> Floats:
        change = np.where(self.row == self.row[k], -1 / self._rest[k], 0.0)
        change[k] = 1 / self.value[k]
        return change[self.of_entry]

    def slopes(self, by_entry: Floats) -> Floats:
        own = totals(self.of_entry, by_entry, len(self.value))
        return own / self.value - self._rest_of_row(own) / self._rest


@dataclass(frozen=True, eq=False)
class Shapes:
    """Levels, variances or rates: one for each state, or one for all. They move cell masses."""

    ids: Ints
    value: Floats
    owner: Ints  # by entry of the chain: the parameter that moves it
    change: Floats  # by entry of the chain

    def direction(self, k: int) -> Floats:
        return self.change * (self.owner == k)

    def slopes(self, by_entry: Floats) -> Floats:
        return totals(self.owner, by_entry * self.change, len(self.value))


@dataclass(frozen=True, eq=False)
class NamedParameters:
    """Those of a ParametricModel. One that holds an entry at zero has no slope in this chain."""

    theta: TiedMap
    log_chances: Callable[[Model], Floats]  # by entry of the chain

    @property
    def ids(self) -> Ints:
        return np.arange(self.theta.size)

    @property
    def value(self) -> Floats:
        return self.theta.pack()

    def direction(self, k: int) -> Floats:
        theta = self.theta
        step = 1e-5 * theta.units(np.minimum(theta.scales, theta.room))[k] * (self.ids == k)
        above, below = (
            self.log_chances(theta.model.with_parameters(theta.unpack(self.value + own)))
            for own in (step, -step)
        )
        with np.errstate(all="ignore"):
            return np.nan_to_num((above - below) / (2 * step[k]), posinf=0.0, neginf=0.0)

    def slopes(self, by_entry: Floats) -> Floats:
        stuck = self.theta.model.moving[self.theta.room <= 0].any(axis=0)
        return np.array([np.nan if stuck[k] else by_entry @ self.direction(k) for k in self.ids])


def plant_parameters(
    model: Model, thresholds: Floats, controller: FiniteStateController
) -> list[ParameterGroup]:
    """Their ids index the transition table and then the emission table, both flattened."""
    seen = discretised(model, thresholds)
    u, x, j, y = entry_origins(seen, controller)

    def log_chances(other: Model) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(
                other.transition[u, x, j] * discretised(other, thresholds).emission[u, j, y]
            )

    if isinstance(model, ParametricModel):
        return [NamedParameters(TiedMap(model), log_chances)]
    moves, emission, states = model.moves, model.sensing.emission, len(model.states)
    cells, size = moves.cells(), len(model.controls) * states**2
    of_entry = cells.searchsorted((u * states + x) * states + j)
    found: list[ParameterGroup] = [Probabilities(cells, moves.probability, moves.rows(), of_entry)]
    if model.outputs:
        index = (np.minimum(u, len(emission) - 1), j, y)
        return [*found, Probabilities.of(emission, index, size)]
    if model.sensors:  # their cells' probabilities are sampled, and have no accurate slopes
        return found
    table = emission[0]
    for column, shared in enumerate(model.sensor.shared):
        signed = model.sensor.columns[column].kind == LOCATION
        step = 1e-5 * (model.sensor.scales(table) if signed else table)[:, column]
        masses = []
        for sign in (1, -1):  # a central difference, good to about 1e-9
            moved = model.parameters.copy()
            moved.emission[0, :, column] += sign * step
            masses.append(discretised(model.with_parameters(moved), thresholds).emission[0, j, y])
        with np.errstate(all="ignore"):
            change = np.log(masses[0] / masses[1]) / (2 * step[j])
        count = 1 if shared else len(table)
        ids = size + np.arange(count) * table.shape[1] + column
        change[~np.isfinite(change)] = 0.0
        found.append(Shapes(ids, table[:count, column], np.minimum(j, count - 1), change))
    return found


class Sensitivity:
    """Of one closed class, to every parameter that can move."""

    def __init__(self, run: LongRun, label: int, parameters: Sequence[ParameterGroup]) -> None:
        self._chain, self._closed = run.chain, run.closed_class(label)
        self._members = run.classes.members(label)
        self._stationary = run.classes.spread(label, self._closed.law)
        # d g / d log(entry) = the entry's long-run frequency times its mean of c - g + h(next).
        values = run.classes.spread(label, self._closed.poisson_solution)
        flux = run.chain.flows(self._stationary) * self._closed.above_average(run.chain.cost)
        flux += run.chain.flows(self._stationary, values)
        slopes = np.concatenate([some.slopes(flux) for some in parameters])
        kept = np.flatnonzero(~np.isnan(slopes))
        kept = kept[np.argsort(-np.abs(slopes[kept]), kind="stable")]
        self._parameters, self._kept = parameters, kept
        # The most influential come first.
        self.ids = np.concatenate([some.ids for some in parameters])[kept]
        self.value = np.concatenate([some.value for some in parameters])[kept]
        self.cost = slopes[kept]

    def law(self, place: int, tolerance: float = 1e-13) -> tuple[Floats, float]:
        """d pi for the parameter at this place in `ids`, and a bound on its error."""
        k = int(self._kept[place])
        for some in self._parameters:
            if k < len(some.ids):
                break
            k -= len(some.ids)
        push = self._chain.weighted(some.direction(k)).forward(self._stationary.copy())
        return self._closed.law_change(push[self._members], tolerance)
