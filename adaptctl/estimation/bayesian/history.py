"""The kept steps as the smoother reads them, and the E-step and M-step on them.

A realised cost that is in the table of known costs multiplies the likelihood by 1 for each
(i, j, y) that could have given it, and by 0 otherwise. Any other cost is a Gaussian reading, with a
level and a variance for each control and state.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.simd import aligned_zeros
from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.estimation.bayesian.priors import UNLIKELY, DirichletPrior, ReadingPrior, renumbered
from adaptctl.estimation.bayesian.smoother import RIVALS, Codes, Smoother, StepFactors
from adaptctl.model.costs import FORBIDDING, Costs
from adaptctl.model.model import Model
from adaptctl.model.tied_map import TiedMap

BREAK = -1  # in place of a control: the state after this step is unrelated to the one before
RESTART = -2  # likewise: the step before reached a terminal state, and a new episode begins
POWERS = np.array([1.0, 1.2, 1.45, 1.75, 2.1, 2.5, 3.0, 3.6])  # one for each rival
FURTHEST = 0.9  # of the way to its bound, that an entry goes in one step of tied parameters
SAME_COST = 1e-6  # relative; single precision passes


class KeptSteps(NamedTuple):
    control: Ints
    output: Floats  # NaN if missing
    cost: Floats  # NaN if not seen


class ModelTables(NamedTuple):
    """The rivals' tables, or their statistics. The first axis is the rival."""

    transition: Floats
    emission: Floats
    cost: Floats

    def at(self, rivals: int | slice | Ints | Bools) -> "ModelTables":
        return ModelTables._make(table[rivals] for table in self)

    @classmethod
    def of(cls, models: Iterable["ModelTables"]) -> "ModelTables":
        return cls._make(map(np.array, zip(*models, strict=True)))

    def write(self, other: "ModelTables") -> None:
        for held, new in zip(self, other, strict=True):
            held[...] = new

    def lanes(self) -> "ModelTables":
        """From one model's tables, the same for every rival."""
        return ModelTables._make(np.repeat(table[None], RIVALS, axis=0) for table in self)

    def entries(self) -> Floats:
        """(rivals, entries), in the order of a `ParameterMap`, and then the costs'."""
        return np.hstack([table.reshape(len(table), -1) for table in self])

    def moved(self, changes: Floats) -> "ModelTables":
        """By changes of the `entries`."""
        parts = np.split(changes, np.cumsum([table[0].size for table in self[:2]]), axis=1)
        return ModelTables._make(t + c.reshape(t.shape) for t, c in zip(self, parts, strict=True))


class Priors(NamedTuple):
    transition: DirichletPrior
    emission: Any  # a Prior, or a SensorsPrior
    cost: ReadingPrior

    @property
    def each(self) -> tuple[Any, ...]:
        """They have the same methods, though not for the same kinds of observation."""
        return tuple(self)

    def occam(self, tables: ModelTables, statistics: ModelTables) -> Any:
        each = zip(self.each, tables, statistics, strict=True)
        return sum(prior.occam(*own) for prior, *own in each)

    def beyond(self, start: ModelTables, end: ModelTables, further: Floats) -> ModelTables:
        each = zip(self.each, start, end, strict=True)
        return ModelTables._make(prior.beyond(first, last, further) for prior, first, last in each)

    def slopes(self, tables: ModelTables, statistics: ModelTables) -> Floats:
        each = zip(self.each, tables, statistics, strict=True)
        return ModelTables._make(prior.slopes(*own) for prior, *own in each).entries()

    def stiffness(self, tables: ModelTables, statistics: ModelTables) -> Floats:
        each = zip(self.each, tables, statistics, strict=True)
        return ModelTables._make(prior.stiffness(*own) for prior, *own in each).entries()


class History:
    def __init__(
        self,
        steps: KeptSteps,
        priors: Priors,
        costs: Costs | None,
        guess: Model,
        ties: TiedMap | None = None,
    ) -> None:
        """`costs` are the known ones, if any. Tables keep to the tangent of any `ties`."""
        control, initial = np.maximum(steps.control, 0), guess.initial
        self._initial, self.ties = initial, ties
        move, self._control, self._masks, explained = _moves(steps, costs, guess.stops)
        output, self.outputs = priors.emission.coded(control, steps.output)
        cost, self.costs = priors.cost.coded(control, np.where(explained, np.nan, steps.cost))
        self.reads_costs = not np.isnan(self.costs.value).all()
        paid = replace(priors.cost, learned=priors.cost.learned & self.reads_costs)
        self.priors = priors._replace(
            emission=priors.emission.given(self.outputs), cost=paid.given(self.costs)
        )
        self.smoother = Smoother(Codes(cost, move.astype(np.int32), output), initial)
        self._uses = (self._control == np.arange(len(priors.transition.guess))[:, None]) * 1.0
        self._no_costs = np.ones((len(self.costs.value), RIVALS, len(initial))), np.zeros(RIVALS)
        self.steps, states = len(control), len(initial)
        self.work = self.steps * (states**2 + 16)  # of one sweep
        self.work += 20 * states * len(self.outputs.repeats) * len(guess.sensors)

    def calibrate(self) -> None:
        """Raise the guess's probabilities to the power that explains the steps best.

        A guess is often right in what is likely and too vague in how likely. The rows that the
        data do identify then say by how much, for those that they never will.
        """
        tried = [Priors._make(prior.sharpened(power) for prior in self.priors) for power in POWERS]
        tables = ModelTables._make(
            np.array([p.guess for p in part]) for part in zip(*tried, strict=True)
        )
        factors, offset = self._factors(tables)
        scores = self.smoother.log_likelihoods(factors) + offset - np.log(POWERS) ** 2
        self.priors = tried[scores.argmax()]

    def expected(
        self, tables: ModelTables, counted: slice = slice(None)
    ) -> tuple[Floats, ModelTables]:
        """Each rival's log posterior, up to a constant, and its statistics over some steps."""
        factors, offset = self._factors(tables)
        likelihood, counts = self.smoother.expected(factors, counted)
        parts = 3 if self.reads_costs else 2
        prior = sum(p.log_density(t) for p, t in zip(self.priors[:parts], tables, strict=False))
        return likelihood + offset + prior, self._statistics(tables, counts)

    def sampled(self, tables: ModelTables, rng: np.random.Generator) -> ModelTables:
        """For a few models' tables, the statistics along a path of states that each draws."""
        count = len(tables.transition)
        lanes = tables.at(np.arange(RIVALS) % count)
        counts = self.smoother.sampled(self._factors(lanes)[0], count, rng)
        return self._statistics(lanes, counts).at(slice(count))

    def filter(self, tables: ModelTables) -> None:
        self.smoother.log_likelihoods(self._factors(tables.lanes())[0])

    def moments(self, counted: slice = slice(None)) -> Floats:
        """(P, N, N): the sum of b b' over the last pass's beliefs b, for each control applied."""
        beliefs = self.smoother.beliefs[counted].copy()
        control = self._control[self.smoother.codes.move[counted]]
        each = (beliefs.compress(control == u, axis=0) for u in range(len(self._uses)))
        return np.array([own.T @ own for own in each])

    def maximised(self, statistics: ModelTables, tables: ModelTables) -> ModelTables:
        transition, emission, cost = self.priors
        free = ModelTables(
            transition.mode(statistics.transition),
            emission.mode(statistics.emission),
            cost.mode(statistics.cost) if self.reads_costs else tables.cost,
        )
        return self.tied(free, tables, statistics)

    def tied(self, free: ModelTables, start: ModelTables, statistics: ModelTables) -> ModelTables:
        """The tied tables nearest to `free` ones, each entry weighted by its information.

        From their mode that is a step of Fisher scoring, and from their draw a tied draw.
        """
        if (ties := self.ties) is None:
            return free
        own, before = np.flatnonzero(ties.learned), start.entries()
        slopes, changes = ties.jacobian * ties.units(ties.scales), free.entries() - before
        roots = np.sqrt(self.priors.stiffness(start, statistics)[:, own])
        inverse = np.linalg.pinv(roots[..., None] * slopes, 1e-12)
        step = (inverse @ (roots * changes[:, own])[..., None])[..., 0] @ slopes.T
        room = np.maximum(before[:, own] - ties.bounds[0][own], 1e-300)
        changes[:, : ties.values.size] = 0.0
        changes[:, own] = step / (-step / (FURTHEST * room)).max(1, keepdims=True, initial=1.0)
        return start.moved(changes)

    def _factors(self, tables: ModelTables) -> tuple[StepFactors, Floats]:
        moves = tables.transition.transpose(1, 2, 3, 0)[np.maximum(self._control, 0)]
        moves = moves * self._masks[..., None]
        moves[self._control == BREAK] = 1 / moves.shape[1]
        moves[self._control == RESTART] = self._initial[:, None]
        arriving, of_outputs = self.priors.emission.likelihoods(tables.emission, self.outputs)
        leaving, of_costs = self._no_costs
        if self.reads_costs:
            leaving, of_costs = self.priors.cost.likelihoods(tables.cost, self.costs)
        lanes = leaving.transpose(0, 2, 1), moves, arriving.transpose(0, 2, 1)
        return StepFactors._make(map(_aligned, lanes)), of_outputs + of_costs

    def _statistics(self, tables: ModelTables, counts: StepFactors) -> ModelTables:
        moves = self._uses @ counts.moves.reshape(len(self._control), -1)
        _, emission, cost = self.priors
        arriving, leaving = counts.arriving.transpose(0, 2, 1), counts.leaving.transpose(0, 2, 1)
        return ModelTables(
            moves.reshape(-1, *counts.moves.shape[1:]).transpose(3, 0, 1, 2),
            emission.statistics(tables.emission, self.outputs, arriving),
            cost.statistics(tables.cost, self.costs, leaving)
            if self.reads_costs
            else np.zeros((*tables.cost.shape[:-1], cost.width)),
        )


def _aligned(table: Floats) -> Floats:
    copy = aligned_zeros(*table.shape)
    copy[...] = table
    return copy


def _moves(
    steps: KeptSteps, costs: Costs | None, stops: Bools
) -> tuple[Ints, Ints, Floats, np.ndarray]:
    """Each step's code; each code's control and mask; and whether known costs explain a step's."""
    level = shown = np.zeros(len(steps.control), np.int64)  # 0 for no cost, and for any output
    levels, width = np.zeros(0), 1
    if costs is not None:
        levels, width = np.unique(costs.table[costs.table < FORBIDDING]), costs.table.shape[1] + 1
        nearest = np.searchsorted(levels[1:] / 2 + levels[:-1] / 2, steps.cost)
        near = np.abs(steps.cost - levels[nearest]) <= SAME_COST * np.abs(levels[nearest])
        level = (nearest + 1) * near
        if costs.depend_on_output:
            shown = np.nan_to_num(steps.output + 1).astype(np.int64) * (level > 0)
    following = np.append(steps.control[1:], 0).clip(max=0) * stops.any()
    level, used = renumbered(level)
    columns = steps.control - RESTART, level, shown, following - RESTART
    sizes = (columns[0].max() + 1, len(used), width, 1 - RESTART)
    code, keys = renumbered(np.ravel_multi_index(columns, sizes))
    control, level, shown, following = np.unravel_index(keys, sizes)
    level = used[level]
    control, following, states = control + RESTART, following + RESTART, len(stops)
    masks, explained = np.ones((len(keys), states, states)), np.zeros(len(keys), bool)
    for k in np.flatnonzero(level):
        assert costs is not None
        table = costs.table[:, shown[k] - 1, None] if shown[k] else costs.table
        paid = np.isclose(table, levels[level[k] - 1], SAME_COST, 0.0).any(axis=1)
        possible = paid[costs.row[control[k]]]
        if possible.any():
            masks[k], explained[k] = np.maximum(possible, UNLIKELY), True
    arrives = (stops == (following == RESTART)[:, None]) | (following == BREAK)[:, None]
    masks = np.where(arrives[:, None], masks, UNLIKELY)
    return code, control, masks, explained[code]
