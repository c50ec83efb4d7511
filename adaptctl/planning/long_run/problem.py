"""The long-run problem. With W = exp(alpha / gamma), or alpha itself at gamma = inf, a node that
applies u and goes to node n(y) after output y has the alpha vector

    level + alpha[i] = CE over (j, y) of  c[u][i, j, y] + discount * alpha_n(y)[j]

A step is kept in two halves, so that it costs N * N + N * M and not their product: a move from
(u, i) to an arrival, and the arrival's output. An arrival is a control and a next state, and also
a row of costs where those depend on the output.
"""

import math
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Bools, Floats, Int32s, Ints
from adaptctl.errors import InputError
from adaptctl.model import checks
from adaptctl.model.costs import FORBIDDING, Costs
from adaptctl.model.model import Model
from adaptctl.planning.long_run.absorption import can_end, costless_end, staying_rows
from adaptctl.planning.long_run.certainty import equivalents
from adaptctl.planning.long_run.penalties import forbidden_rows, paid_in_advance, prohibitive_cost
from adaptctl.planning.long_run.process import Process

LEAST = 1e-300


class LongRunCriterion(StrEnum):
    AVERAGE = "average cost"
    RATE = "risk-sensitive rate"
    TOTAL = "total cost"
    DISCOUNTED = "discounted cost"


class StepTables(NamedTuple):
    """A problem at one gamma, as kernels see it. Row u * N + i holds the moves from state i."""

    first: Ints  # (P * N + 1,) where each row's moves begin
    arrival: Ints  # by move
    law: Floats  # by move
    cost: Floats  # by move: CE over the output
    begin: Ints  # (P + 1,) where each control's arrivals begin
    state: Ints  # by arrival
    emission: Floats  # (arrivals, M + 1), tilted by the costs
    discount: float
    gamma: float


@dataclass(frozen=True, eq=False)
class LongRunProblem:
    """Costs are kept relative to `origin`. Build one with `problem_of`."""

    first: Ints
    arrival: Ints
    law: Floats
    cost: Floats
    begin: Ints
    state: Ints
    likelihood: Floats  # (arrivals, M + 1); that of a missing output is 1

    surcharge: Floats | None  # (arrivals, M): added to `cost`, where outputs matter to it
    discount: float
    gamma: float
    start: Floats
    origin: float
    unit: float  # an ordinary difference between two costs; for ties and round-off
    levels: Floats  # the distinct costs
    ended: Bools  # by state: whether nothing is ever paid again
    ends: bool  # whether the criterion is the undiscounted total
    prohibitive: float  # costs from this up were read as +inf

    @property
    def states(self) -> int:
        return len(self.start)

    @property
    def controls(self) -> int:
        return len(self.begin) - 1

    @property
    def emission(self) -> Floats:
        return self.likelihood[:, :-1]

    @property
    def outputs(self) -> int:
        return self.emission.shape[1]

    @property
    def criterion(self) -> LongRunCriterion:
        if self.discount < 1:
            return LongRunCriterion.DISCOUNTED
        if self.ends:
            return LongRunCriterion.TOTAL
        return LongRunCriterion.AVERAGE if math.isinf(self.gamma) else LongRunCriterion.RATE

    @property
    def is_stationary(self) -> bool:
        """With a discount, a finite gamma acts as gamma / discount^k at step k."""
        return self.discount == 1 or math.isinf(self.gamma)

    def absolute(self, value: float) -> float:
        """A value of the criterion, with the origin put back."""
        return value + self.origin / (1 - self.discount if self.discount < 1 else 1)

    @cached_property
    def steps(self) -> StepTables:
        return self.steps_at(self.gamma)

    @cached_property
    def tilted(self) -> tuple[Floats, Floats]:
        """CE of each row's cost, and the distribution of its moves, tilted by their costs."""
        return equivalents(self.first, self.law, self.steps.cost, self.gamma)

    def steps_at(self, gamma: float) -> StepTables:
        emission, cost = self.likelihood, self.cost
        if self.surcharge is not None:
            emission, shown = emission.copy(), np.nonzero(self.emission)
            runs = np.searchsorted(shown[0], np.arange(len(self.state) + 1))
            extra, tilted = equivalents(runs, self.emission[shown], self.surcharge[shown], gamma)
            emission[shown], cost = np.maximum(tilted, LEAST), cost + extra[self.arrival]
        layout = (self.begin, self.state, emission)
        return StepTables(self.first, self.arrival, self.law, cost, *layout, self.discount, gamma)

    def process(
        self, first: Ints, target: Ints, law: Floats, cost: Floats, start: Floats, ended: Bools
    ) -> Process:
        """A finite process under this problem's criterion."""
        total = ended if self.ends else None
        return Process(first, target, law, cost, start, self.discount, self.gamma, total, self.unit)

    @cached_property
    def observed(self) -> Process:
        """The Markov decision process of a controller that sees the state."""
        target = self.state[self.arrival]
        return self.process(self.first, target, self.law, self.steps.cost, self.start, self.ended)

    @cached_property
    def branches(self) -> tuple[Ints, Ints]:
        """By control: its moves, and its pairs of a move and an output."""
        ends = self.first[:: self.states]
        shown = np.count_nonzero(self.emission, axis=1)[self.arrival]
        return np.diff(ends), np.add.reduceat(shown, ends[:-1])

    @cached_property
    def reach(self) -> int:
        """The longest move, in the order of the states."""
        return int(np.abs(self.observed.row % self.states - self.observed.target).max())

    @cached_property
    def closed_classes(self) -> int:
        """Sets of states that no control leaves."""
        seen = self.observed
        label = seen.components(np.ones(len(seen.law), bool))
        before, after = label[seen.row % self.states], label[seen.target]
        return int(label.max()) + 1 - len(np.unique(before[before != after]))

    @cached_property
    def inert(self) -> Bools:
        """By state: whether no control makes any difference from there on."""
        heads, shape = self.first[:-1], (self.controls, self.states)
        stays = (self.law[heads] == 1) & (np.diff(self.first) == 1)
        stays = stays.reshape(shape) & (
            self.state[self.arrival[heads]].reshape(shape) == np.arange(self.states)
        )
        cost = self.steps.cost[heads].reshape(shape)
        alike = (stays & (cost == cost[0]) & np.isfinite(cost)).all(axis=0)
        if not self.ended.any() or not self.observed.allowed[:, self.ended].all():
            return alike
        return alike | self.ended

    @cached_property
    def revealed(self) -> Ints | None:
        """(P, M): the state behind each output, or -1. None unless outputs reveal the state."""
        occurs = np.bincount(self.arrival, minlength=len(self.state)) > 0
        arrival, output = np.nonzero((self.emission > 0) & occurs[:, None])
        control = np.searchsorted(self.begin, arrival, "right") - 1
        behind = np.full((self.controls, self.outputs), -1)
        behind[control, output] = self.state[arrival]
        return behind if (behind[control, output] == self.state[arrival]).all() else None


def problem_of(
    model: Model,
    costs: Costs,
    gamma: float = math.inf,
    start: Floats | None = None,
    *,
    literal: bool = False,
) -> LongRunProblem:
    """For a categorical model, from `start` or else from the model's `initial`.

    `literal` keeps huge penalties finite.
    """
    if model.family != "categorical":
        raise InputError(f"model: has {model.family} outputs; cut them into cells first")
    law = model.initial if start is None else checks.law(start, "start", model.states)
    problem = _new_problem(model, costs, gamma, law, literal)
    if problem.criterion == LongRunCriterion.AVERAGE and (shaped := paid_in_advance(model, costs)):
        other = _new_problem(model, shaped, gamma, law, literal)
        return problem if other.ends else other
    return problem


def _new_problem(
    model: Model, costs: Costs, gamma: float, start: Floats, literal: bool
) -> LongRunProblem:
    moves, emission, table, discount = model.moves, model.emission, costs.table, costs.discount
    controls, states, outputs = emission.shape
    if gamma == 0 or math.isnan(gamma):
        raise InputError(f"gamma: should be a number other than 0, or inf, not {gamma:g}")
    if costs.stored_row.shape[:2] != (controls, states) or table.shape[1] not in (1, outputs):
        raise InputError(f"costs: should be for {controls} controls and {states} states")
    table = np.where(table == FORBIDDING, np.inf, table)
    first, law, rows = (
        moves.start.astype(np.int64),
        moves.probability,
        moves.rows().astype(np.int64),
    )
    (u, i), j = np.divmod(rows, states), moves.target.astype(np.int64)
    line = costs.row_at(u, i, j)
    arrivals = _arrivals(emission, table, u * states + j, line)
    arrival, surcharge = arrivals.of_move, arrivals.surcharge

    if surcharge is None:
        mean = most = least = cost = table[line, 0]
        levels = np.unique(cost)
    else:
        cost, shown = np.zeros(len(law)), arrivals.likelihood[:, :-1]
        mean = (shown * surcharge).sum(axis=1)[arrival]
        most, least = surcharge.max(axis=1)[arrival], surcharge.min(axis=1)[arrival]
        occurs = np.unique(arrival)
        levels = np.unique(surcharge[occurs][shown[occurs] > 0])
    mean = np.add.reduceat(law * mean, first[:-1]).reshape(controls, states)
    prohibitive = math.inf if literal else prohibitive_cost(levels)
    allowed = ~forbidden_rows(mean, prohibitive)[rows]
    ordinary = levels[levels < prohibitive]
    if not (most[allowed] >= prohibitive).any():  # penalties that only ever forbid are no costs
        levels = ordinary

    ended = costless_end(states, i[allowed], j[allowed], ((most == 0) & (least == 0))[allowed])
    ends = False
    if discount == 1 and ended.any():
        stays = staying_rows(ended, start, rows, i, j, allowed)
        ends = not stays.any() or bool(
            model.stops.any()
            and (mean.ravel()[stays] >= 0).all()
            and can_end(ended, rows, i, j, allowed)[start > 0].all()
        )
    cheapest = mean.min(axis=0)
    origin = float(cheapest[np.abs(cheapest).argmin()])
    origin = 0.0 if ends or origin >= prohibitive else origin
    gaps = np.sort(np.diff(ordinary))
    return LongRunProblem(
        first=first,
        arrival=arrival,
        law=law,
        cost=np.where(allowed, cost - origin if surcharge is None else cost, np.inf),
        begin=arrivals.begin,
        state=arrivals.state,
        likelihood=arrivals.likelihood,
        surcharge=None if surcharge is None else surcharge - origin,
        discount=float(discount),
        gamma=math.inf if math.isinf(gamma) else float(gamma),
        start=start,
        origin=origin,
        unit=float(gaps[(len(gaps) - 1) // 2] * len(gaps)) if len(gaps) else 1.0,
        levels=levels - origin,
        ended=ended,
        ends=ends,
        prohibitive=prohibitive,
    )


class _Arrivals(NamedTuple):
    of_move: Ints
    begin: Ints
    state: Ints
    likelihood: Floats
    surcharge: Floats | None


def _arrivals(emission: Floats, table: Floats, place: Ints, line: Int32s) -> _Arrivals:
    """For moves to u * N + j with these lines of costs. Every place has one, reached or not."""
    controls, states, outputs = emission.shape
    places, of_move, lines = np.arange(controls * states), place, None
    if table.shape[1] > 1:
        keys = np.append(place * len(table) + line, np.setdiff1d(places, place) * len(table))
        keys, of_key = np.unique(keys, return_inverse=True)
        (places, lines), of_move = np.divmod(keys, len(table)), of_key[: len(place)]
    control, state = np.divmod(places, states)
    likelihood = np.ones((len(places), outputs + 1))
    likelihood[:, :-1] = emission[control, state]
    surcharge = None if lines is None else np.where(likelihood[:, :-1] > 0, table[lines], 0.0)
    begin = np.searchsorted(control, np.arange(controls + 1))
    return _Arrivals(of_move, begin, state, likelihood, surcharge)
