"""Whether a log's units have offsets of their own (`model/offsets.py`), and the fit of them.

The fit is a variational EM. Given the smoothed states, the readings follow a factor model with one
draw of the factors for each unit; given the offsets, what is left follows a plain model. That model
is then fitted once more, to readings less the offsets as they were known at the time.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.estimation.batch.fit import BatchFit, fit_from
from adaptctl.inference.log import ALIVE, UNSURE, Log
from adaptctl.inference.modelled_log import begins_unit
from adaptctl.inference.offsets import corrected, log_likelihood_as_read
from adaptctl.model.families.gaussian import VARIANCE
from adaptctl.model.model import Model
from adaptctl.model.offsets import MAX_FACTORS, offset_parameters, shiftable
from adaptctl.progress import Progress

UNITS_A_FACTOR = 4
AS_HIGH, SHUFFLES, TESTED_UNITS = 4, 999, 300  # so a test for offsets has the level 0.005
CLEAR = 2.0  # times the largest eigenvalue that noise would give
ROUNDS, SWEEPS, FACTOR_STEPS = 12, 3, 5
RIVAL_SWEEPS, STICKING = 40, 0.9
POOLING = 1.0  # readings that draw a state's loadings toward those of all states


class UnitSums(NamedTuple):
    """(units, N, sensors): the expected count of readings, their sum and their sum of squares."""

    counts: Floats
    sums: Floats
    squares: Floats


class Fleet:
    """The readings that can have offsets, about their overall means, and the unit of each row."""

    def __init__(self, plain: BatchFit) -> None:
        self.plain, self.log = plain, plain.inference.log
        self.sensors, self.columns = shiftable(plain.model)
        self.firsts: Ints = np.flatnonzero(begins_unit(plain.model, self.log))
        self.lengths = np.diff(self.firsts, append=len(self.log))
        self._units = [slice(*ends) for ends in pairwise([*self.firsts, len(self.log)])]
        readings = self.log.outputs.reshape(len(self.log), -1)[:, self.sensors]
        self.seen = 1.0 * ~np.isnan(readings)
        self.centre = np.nansum(readings, axis=0) / self.seen.sum(axis=0).clip(1)
        self.readings = np.nan_to_num(readings - self.centre)
        floors = np.resize(plain.updates.variance_floor, plain.model.emission.shape[2])
        self.floors = floors[self.columns + VARIANCE]

    def __len__(self) -> int:
        return len(self.firsts)

    def sums(self, states: Floats) -> UnitSums:
        terms = np.hstack([self.seen, self.readings, self.readings**2])
        by_unit = np.array([states[own].T @ terms[own] for own in self._units])
        return UnitSums(*np.split(by_unit, 3, axis=2))

    def less(self, offsets: Floats) -> Log:
        """The log, less these (rows, sensors)."""
        outputs = self.log.outputs.reshape(len(self.log), -1).copy()
        outputs[:, self.sensors] -= offsets
        return replace(self.log, outputs=outputs.reshape(self.log.outputs.shape))

    def offsets(self, states: Floats, loadings: Floats, factors: Floats) -> Floats:
        pairs = zip(self._units, factors, strict=True)
        return np.vstack([states[own] @ (loadings @ b) for own, b in pairs])

    def centred(self) -> Log:
        """With each unit's mean moved to that of all."""
        sums, counts = (np.add.reduceat(x, self.firsts) for x in (self.readings, self.seen))
        return self.less((sums / counts.clip(1)).repeat(self.lengths, axis=0))


def units_differ(fleet: Fleet) -> bool:
    """By the plain fit's errors; or by the readings, if that fit took offsets for states."""
    states, levels = fleet.plain.smoothed, fleet.plain.model.emission[0][:, fleet.columns]
    errors = (fleet.readings + fleet.centre - states @ levels) * fleet.seen
    return _persist(fleet, errors) or _persist(fleet, fleet.readings)


def _persist(fleet: Fleet, errors: Floats) -> bool:
    """Whether those early in a unit's rows foretell those late in them: a permutation test.

    Errors that only carry over from row to row do not reach across the middle third.
    """
    ages = np.arange(len(errors)) - fleet.firsts.repeat(fleet.lengths)
    thirds = (3 * (ages + 0.5) // fleet.lengths.repeat(fleet.lengths))[:, None]

    def mean_errors(third: int) -> Floats:
        sums, counts = (
            np.add.reduceat(x * (thirds == third), fleet.firsts) for x in (errors, fleet.seen)
        )
        means = (sums / counts.clip(1))[:: 1 + len(fleet) // TESTED_UNITS]
        means -= means.mean(axis=0)
        return np.asarray(means / means.std(axis=0).clip(1e-300))

    early, late, rng = mean_errors(0), mean_errors(2), np.random.default_rng(0)

    def agreement(order: Ints) -> float:
        products = early.T @ late[order]
        return float((np.linalg.eigvalsh(products + products.T).clip(0.0) ** 2).sum())

    own = agreement(np.arange(len(late)))
    as_high = (k for k in range(SHUFFLES) if agreement(rng.permutation(len(late))) >= own)
    return next(islice(as_high, AS_HIGH, None), None) is None


class FactorModel(NamedTuple):
    levels: Floats  # (N, sensors), about the fleet's centre
    variances: Floats
    loadings: Floats  # (N, sensors, factors)


def _first_factors(fleet: Fleet, sums: UnitSums) -> Floats:
    """(units, factors): the principal components of the units' errors that stand clear of noise,
    whose eigenvalues end at the edge of Marchenko and Pastur's law."""
    units = len(fleet)
    levels, variances, _ = _regression(fleet, sums, np.zeros((units, 0)), np.zeros((units, 0, 0)))
    errors = (sums.sums - sums.counts * levels) / np.sqrt(variances * (sums.counts + 1))
    components, sizes, _ = np.linalg.svd(errors.reshape(units, -1), full_matrices=False)
    clear = np.count_nonzero(sizes**2 > CLEAR * (units**0.5 + levels.size**0.5) ** 2)
    count = min(clear, len(fleet.sensors), units // UNITS_A_FACTOR, MAX_FACTORS)
    return components[:, : max(count, 1)] * units**0.5


def _regression(fleet: Fleet, sums: UnitSums, factors: Floats, doubts: Floats) -> FactorModel:
    """The M-step: of each state's readings on the factors, whose covariances are `doubts`."""
    terms = np.column_stack([np.ones(len(fleet)), factors])
    squares = terms[:, :, None] * terms[:, None]
    squares[:, 1:, 1:] += doubts
    gram, moments = (
        np.tensordot(sums.counts, squares, (0, 0)),
        np.tensordot(sums.sums, terms, (0, 0)),
    )
    pull = np.diag([1e-9, *[POOLING] * factors.shape[1]])
    alone = np.linalg.solve(gram + pull, moments[..., None])
    visits = gram[..., :1, :1].clip(1e-9)
    pooled = (alone * visits).sum(axis=0) / visits.sum(axis=0)
    fitted = np.linalg.solve(gram + pull, moments[..., None] + pull @ pooled)
    explained = (fitted * (2 * moments[..., None] - gram @ fitted)).sum(axis=(2, 3))
    left, counts = sums.squares.sum(axis=0) - explained, visits[..., 0, 0]
    overall = left.sum(axis=0) / counts.sum(axis=0)
    shared = np.array(fleet.plain.model.sensor.shared)[fleet.columns + VARIANCE]
    variances = np.where(shared, overall, (left + overall) / (counts + 1))
    return FactorModel(fitted[..., 0, 0], variances.clip(fleet.floors), fitted[..., 1:, 0])


def _factors(sums: UnitSums, given: FactorModel) -> tuple[Floats, Floats]:
    """The E-step: each unit's means and covariances, standardised over the fleet to speed EM."""
    levels, variances, loadings = given
    products = loadings[..., None] * loadings[..., None, :]
    precisions = np.eye(loadings.shape[2]) + np.tensordot(sums.counts / variances, products)
    doubts = np.linalg.inv(precisions)
    pulls = np.tensordot((sums.sums - sums.counts * levels) / variances, loadings)
    means = (doubts @ pulls[..., None])[..., 0]
    means -= means.mean(axis=0)
    scale = np.linalg.inv(np.linalg.cholesky(means.T @ means / len(means) + doubts.mean(axis=0)))
    return means @ scale.T, scale @ doubts @ scale.T


def _refit(fleet: Fleet, start: Model, log: Log, sweeps: int | None = None) -> BatchFit:
    updates = fleet.plain.updates
    changes = {"restarts": 1, "max_iterations": sweeps or updates.settings.max_iterations}
    settings = updates.settings.model_copy(update=changes)
    return fit_from(start, log, settings, floor=updates.variance_floor)


def _fitted_from(fleet: Fleet, model: Model, states: Floats) -> Model:
    sums = fleet.sums(states)
    factors = _first_factors(fleet, sums)
    found = _regression(fleet, sums, factors, np.zeros((*factors.shape, factors.shape[1])))
    for _ in range(ROUNDS):
        for _ in range(FACTOR_STEPS):
            factors, doubts = _factors(sums, found)
            found = _regression(fleet, sums, factors, doubts)
        table = model.parameters.emission.copy()
        table[0][:, fleet.columns] = found.levels + fleet.centre
        table[0][:, fleet.columns + VARIANCE] = found.variances
        model = model.with_parameters(model.parameters._replace(emission=table))
        model.offsets = np.zeros((factors.shape[1], len(model.states), fleet.log.sensors))
        model.offsets[..., fleet.sensors] = np.moveaxis(found.loadings, 2, 0)
        log = fleet.less(fleet.offsets(states, found.loadings, factors))
        fit = _refit(fleet, model, log, SWEEPS)
        model, states = fit.model, fit.smoothed
        sums = fleet.sums(states)
    return model


def _merit_of_more_states(fleet: Fleet, offsets: Floats) -> float:
    """Offsets can stand in for missing states. So their rival is the plain fit with each state
    split in two along the first factor, between which a unit may move."""
    plain, log = fleet.plain.model, fleet.log
    halves = 2 - plain.is_terminal
    owner = np.repeat(np.arange(len(halves)), halves)
    side = np.where(np.diff(owner, prepend=-1), -1.0, 1.0) * ~plain.is_terminal[owner]
    table = plain.parameters.emission[:, owner]
    table[0][:, fleet.columns] += side[:, None] * offsets[0][owner][:, fleet.sensors]
    shares = np.where(owner[:, None] == owner, 1 + STICKING * np.outer(side, side), 1.0)
    moves = plain.transition[:, owner][..., owner] * shares / halves[owner]
    terminal = np.flatnonzero(plain.is_terminal[owner]).tolist()
    initial = (plain.initial / halves)[owner]
    split = Model(moves, plain.sensor.with_table(table), initial, terminal=list(map(str, terminal)))
    fit = _refit(fleet, split, replace(log, terminal=tuple(terminal)), RIVAL_SWEEPS)
    more = np.count_nonzero(~plain.is_terminal) * (len(fleet.sensors) + 1)
    return fit.log_likelihood - float(more) * math.log(len(log)) / 2


def _with_near_misses(fit: BatchFit) -> BatchFit:
    """An offset can hide wear, so a new unit may end while it seems to be in a state in which none
    of the fitted ones did. Each end therefore also counts where the unit seemed to be just before,
    up to the root of the number of ends, so that this caution fades as the fleet grows."""
    model, log = fit.model, fit.inference.log
    if log.ends is None or log.gaps is not None:
        return fit
    beliefs, moves = (
        fit.inference.filtered(model.parameters, model.initial),
        model.transition.copy(),
    )
    for u, matrix in enumerate(moves):
        rows = np.setdiff1d(np.flatnonzero(log.controls == u), log.starts)
        seeming = beliefs[rows[~np.isin(log.ends[rows], (ALIVE, UNSURE))] - 1].sum(axis=0)
        least = seeming.clip(max=seeming.sum() ** 0.5) / (1 + beliefs[rows - 1].sum(axis=0))
        hazards = matrix @ model.is_terminal
        low = (hazards > 0) & (hazards < least)
        scales = least[low] / hazards[low], (1 - least[low]) / (1 - hazards[low])
        matrix[low] *= np.where(model.is_terminal, *np.array(scales)[..., None])
    return replace(fit, model=model.with_parameters(model.parameters._replace(transition=moves)))


def fit_with_offsets(
    fleet: Fleet, starts: Iterable[tuple[Model, Floats]], insist: bool, progress: Progress
) -> BatchFit:
    """The lowest BIC from starts that are each a model and its states by row; or the plain fit."""
    plain, best = fleet.plain, None
    highest = -math.inf if insist else plain.log_likelihood
    for start, states in starts:
        progress("Fitting each unit's offsets", 0, None)
        model = _fitted_from(fleet, start, states)
        found = corrected(model, fleet.log)
        value = log_likelihood_as_read(model, found)
        value -= offset_parameters(model) * math.log(len(fleet.log)) / 2
        if value > highest:
            best, highest = (model, found.log), value
    if best is None:
        return plain
    assert best[0].offsets is not None
    has_rival = not insist and fleet.log.states is None
    if has_rival and _merit_of_more_states(fleet, best[0].offsets) > highest:
        return plain
    return _with_near_misses(_refit(fleet, *best))
