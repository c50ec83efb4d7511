"""An estimator's increments with theta frozen, read from the estimator's own compiled step."""

import math
from typing import Any, NamedTuple

import numpy as np

from adaptctl.analysis.convergence.streams import Stream
from adaptctl.arrays import Floats
from adaptctl.estimation.methods import new_estimator
from adaptctl.estimation.online.stochastic_approximation import (
    SCALE_FLOOR,
    VARIANCE_OFFSET,
    Gain,
    dense_transition,
)
from adaptctl.estimation.replay import replay
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.inference.score import ScoreSums
from adaptctl.model.families.contract import LEVEL, LOCATION, PROBABILITY
from adaptctl.model.model import Model
from adaptctl.model.parameter_map import ParameterMap, by_column
from adaptctl.model.tied_map import map_of


class Increments(NamedTuple):
    """By batch and entry. `total / clock` is the mean increment per unit gain."""

    total: Floats
    clock: Floats  # how far the count that the gain depends on has advanced

    def mean(self) -> Floats:
        return _ratio(self.total.sum(axis=0), self.clock.sum(axis=0))

    def leaving_out_each_batch(self) -> Floats:
        return _ratio(self.total.sum(axis=0) - self.total, self.clock.sum(axis=0) - self.clock)


class EntryGains(NamedTuple):
    """The estimator's gains and floors, for each entry."""

    scale: Floats
    decay: Floats
    offset: Floats
    floor: Floats
    averaging: bool

    def gains(self, counts: Floats) -> Floats:
        return self.scale * np.maximum(counts + self.offset, 1.0) ** -self.decay


def _ratio(total: Floats, clock: Floats) -> Floats:
    return np.divide(total, clock, out=np.zeros_like(total), where=clock > 0)


def frozen(state: Any) -> Any:
    """A state that gathers and never moves. Its type is the same, and so is its compiled code."""
    return state._replace(iterate=state.iterate._replace(frozen=True, memory=math.inf))


def gathered(state: Any) -> Floats:
    """(2, entries): a frozen state's total increment so far, and the advance of its clocks."""
    parts = []
    for rows in (dense_transition(state.iterate), state.iterate.emission):
        mass = rows.mass[..., None] + np.zeros(rows.raw.shape)
        clock = np.full(mass.shape, state.counters[0]["steps"]) if rows.gain.by_steps else mass
        parts.append(np.stack([(rows.sums - mass * rows.raw) * rows.free, clock]))
    if state.iterate.shared_variance:
        parts[1][..., -1] = parts[1][..., -1].sum(axis=2, keepdims=True)
    return np.hstack([part.reshape(2, -1) for part in parts])


def increments(
    settings: EstimatorSettings, theta: Model, batches: list[Stream], damping: float = 0.0
) -> Increments:
    """Along one stream. Its first batch only lets the filter and the like forget their start.

    rml holds back entries near zero; `damping` is that hold's weight beside one step's information.
    """
    if settings.method == "rml":
        return _newton_increments(map_of(theta, settings.known), batches, damping)
    state, sums = frozen(new_estimator(settings, theta)), []
    for controls, outputs, before, after in batches:
        seen = {"before": before, "after": after} if settings.method == "ls" else {}
        replay(state, controls, outputs, **seen)  # type: ignore[arg-type]
        sums.append(gathered(state))
    return Increments(*np.diff(sums, axis=0).swapaxes(0, 1))


def _newton_increments(theta: ParameterMap, batches: list[Stream], damping: float) -> Increments:
    scores = ScoreSums(theta.layout, theta.model.parameters, theta.model.initial)
    gradients = np.diff([scores.add(*batch[:2]).gradient for batch in batches], axis=0)
    gradients, products = theta.gradient_of(gradients), theta.information_of(scores.information)
    unit, moving, slopes = theta.units(theta.scales), theta.learned, theta.jacobian
    scaled = slopes * (unit / theta.scales[moving, None])
    damping *= min(theta.size / max(theta.layout.entry.size, 1), 1.0)
    room = (theta.values - theta.bounds[0])[moving] / theta.scales[moving]
    room = room.clip(1e-100)
    hold = damping * (10 / np.minimum(room, 1) + 3 / room**2) + 1 / scores.steps
    ridge = scaled.T * hold @ scaled  # over all entries, so it matters not which are dependent
    information = products * np.outer(unit, unit) / scores.steps + ridge
    moves = np.linalg.solve(information, (gradients * unit).T).T * unit
    total = np.zeros((len(moves), moving.size))
    total[:, moving] = moves @ slopes.T
    lengths = np.array([[len(batch.outputs)] for batch in batches[1:]])
    return Increments(total, lengths + np.zeros_like(total))


def schedule_of(settings: EstimatorSettings, guess: Model) -> EntryGains:
    first, own = guess.parameters, ParameterMap(guess)
    state: Any = new_estimator(settings, guess)
    floor = SCALE_FLOOR * own.values
    if settings.method == "rml":  # on average a Gauss-Newton step, whose damping serves as offset
        state = getattr(state, "tangent", state)
        gains = [Gain(state.forgetting.scale, state.forgetting.decay, 1.0, by_steps=True)] * 2
    else:
        both = state.iterate.transition, state.iterate.emission
        gains, by_row = [rows.gain for rows in both], np.append(*(rows.floor for rows in both))
        floor = np.where(own.kinds == PROBABILITY, np.minimum(by_row[own.rows], own.values), floor)
    scale, decay, offset = (by_column(first, gains[0][k], gains[1][k]) for k in range(3))
    spreads = [c > LEVEL for c in range(len(guess.sensor.columns))] or False
    offset = offset + VARIANCE_OFFSET * by_column(first, False, spreads)
    floor = np.maximum(np.where(own.kinds == LOCATION, -np.inf, floor), own.bounds[0])
    return EntryGains(
        scale, decay, offset, floor, settings.method != "rml" and state.iterate.averaging
    )
