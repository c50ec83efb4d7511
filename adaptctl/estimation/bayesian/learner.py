"""`bayesian`: the peak of the posterior and a draw from it, found anew after each episode.

Compiled steps only record. Episodes grow by an eighth, and after each one Python refits the kept
steps. When the buffer is full, its first quarter stays, since early steps explored the most, and
the next half is folded into expected counts. So memory is constant.
"""

import math
import zlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Bools, Floats
from adaptctl.estimation.bayesian.history import (
    BREAK,
    RESTART,
    History,
    KeptSteps,
    ModelTables,
    Priors,
)
from adaptctl.estimation.bayesian.priors import FLAT, DirichletPrior, Prior, ReadingPrior
from adaptctl.estimation.bayesian.rivals import challenger, climbed
from adaptctl.estimation.bayesian.sensors import SensorsPrior
from adaptctl.estimation.bayesian.smoother import RIVALS
from adaptctl.estimation.bayesian.uncertainty import laplace_posterior
from adaptctl.estimation.online.contract import COUNTERS, closes, steps
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.model.costs import Costs
from adaptctl.model.families.contract import LEVEL, Family
from adaptctl.model.families.gaussian import VARIANCE, Gaussian
from adaptctl.model.model import Model, Parameters
from adaptctl.model.outputs import keep
from adaptctl.model.parameter_map import ParameterMap, flatten
from adaptctl.model.parameter_map import tables as by_table
from adaptctl.model.posterior import Posterior
from adaptctl.model.sensors.family import Sensors
from adaptctl.model.stakes import mean_costs
from adaptctl.model.tied_map import TiedMap, map_of

GROWTH, SHORTEST_EPISODE = 1 / 8, 4
BUFFER, BUFFER_NUMBERS = 1 << 15, 1 << 18  # steps, and steps times states
# Of a guess. Where no costs are seen, only the guess keeps each state's meaning.
STRENGTH = {True: 1.0, False: 20.0}
SWEEPS, SWEEP_WORK = (3, 25), 2e7  # of Baum-Welch in a refit
GIBBS_SWEEPS = 6
MARGIN = 1.0  # in log posterior, by which a rival must win
TEMPERING = 3.0  # of the choice of the peak from which a draw starts
COST_BLUR = 10.0  # see ReadingPrior.blur; exact costs would otherwise have no variance at all
CLOCK = np.dtype([("kept", np.int64), ("due", np.int64)])


class BayesianState(NamedTuple):
    estimate: Parameters
    counters: np.ndarray
    clock: np.ndarray  # one of CLOCK: the steps in the buffer, and their number at the next refit
    kept: KeptSteps
    cost: Floats  # (P, N, 2) the level and variance of costs that no known table explains
    drawn: ModelTables  # one model from the posterior
    folded: ModelTables  # the statistics of steps that are no longer kept
    visits: Floats  # (P, N) how often each control was applied in each state, as far as is known
    theta: Floats  # any named parameters, at which their function is taken to be linear
    sees_costs: bool


@steps(BayesianState)
def step(state: BayesianState, control: int, output: float, before: int, after: int) -> bool:
    place = state.clock[0]["kept"]
    state.kept.control[place] = control
    keep(state.kept.output, place, output)
    state.counters[0]["steps"] += 1
    return False


@closes(BayesianState)
def close(state: BayesianState, cost: float) -> bool:
    clock = state.clock[0]
    state.kept.cost[clock["kept"]] = cost if state.sees_costs else math.nan
    clock["kept"] += 1
    return clock["kept"] >= clock["due"]


class Learner:
    def __init__(self, settings: EstimatorSettings, guess: Model, costs: Costs | None) -> None:
        """`costs` are the known ones, or None."""
        sees = settings.sees_costs or settings.learns_costs
        self._costs, self._guess, self.memory = costs, guess, settings.memory
        self._map = theta = map_of(guess, settings.known)
        self.stated_strength = settings.strength or 0.0
        self._priors = priors = priors_of(settings, guess, costs, STRENGTH[sees])
        size = settings.buffer or min(BUFFER, BUFFER_NUMBERS // len(guess.states))
        size = int(min(size, max(2 * settings.memory, 64)))
        start = guess.parameters._replace(
            transition=priors.transition.guess, emission=priors.emission.guess
        )
        outputs = np.full((size, *start.output_shape), np.nan)
        self.state = BayesianState(
            start.copy(),
            np.zeros(1, COUNTERS),
            np.array([(0, SHORTEST_EPISODE)], CLOCK),
            KeptSteps(np.zeros(size, np.int64), outputs, np.full(size, np.nan)),
            priors.cost.guess.copy(),
            ModelTables._make(prior.guess.copy() for prior in priors),
            ModelTables._make(np.zeros((*prior.guess.shape[:2], prior.width)) for prior in priors),
            np.zeros(guess.transition.shape[:2]),
            theta.pack() if isinstance(theta, TiedMap) else np.zeros(0),
            sees,
        )

    @property
    def best(self) -> ModelTables:
        return ModelTables(
            self.state.estimate.transition, self.state.estimate.emission, self.state.cost
        )

    @property
    def _kept(self) -> KeptSteps:
        return KeptSteps._make(column[: self.state.clock[0]["kept"]] for column in self.state.kept)

    @property
    def _seen(self) -> float:
        return min(int(self.state.counters[0]["steps"]), self.memory)

    def _ties(self) -> TiedMap | None:
        """At the estimate, unless their tangent is the same everywhere."""
        if not isinstance(theta := self._map, TiedMap):
            return None
        if theta.model.is_affine:
            return theta
        return TiedMap(theta.model_at(self.state.theta), theta.known)

    def _history(self, ties: TiedMap | None) -> History:
        cost = replace(self._priors.cost, blur=COST_BLUR / (self._seen + 10 * COST_BLUR))
        return History(self._kept, self._priors._replace(cost=cost), self._costs, self._guess, ties)

    def end_episode(self, control: int, cost: float) -> bool:
        """Take in a step that reached a terminal state. True if the estimate changed."""
        state, clock = self.state, self.state.clock[0]
        paid = cost if state.sees_costs else math.nan
        both = slice(clock["kept"], clock["kept"] + 2)
        state.kept.control[both], state.kept.cost[both] = (control, RESTART), (paid, math.nan)
        state.kept.output[both] = math.nan
        clock["kept"] += 2
        state.counters[0]["steps"] += 1
        if due := bool(clock["kept"] >= clock["due"]):
            self.refit()
        return due

    def posterior(self) -> Posterior | None:
        """None before the first refit, and where it would take too long."""
        if not self.state.visits.any():
            return None
        estimate, theta = self.state.estimate, self._ties()
        own = (
            ParameterMap(self._guess.with_parameters(estimate), self._map.known)
            if theta is None
            else theta.nearest(flatten(estimate))
        )
        return laplace_posterior(self._history(None), self.best, own, self._costs is None)

    def refit(self) -> None:
        state, clock, kept, ties = self.state, self.state.clock[0], self._kept, self._ties()
        # The data seed the search, so that it repeats on any driver and after any restart.
        digest = zlib.crc32(np.nan_to_num(kept.output).tobytes() + kept.control.tobytes())
        rng = np.random.default_rng([int(state.counters[0]["steps"]), digest])
        history = self._history(ties)
        if not (state.sees_costs or self.stated_strength):
            history.calibrate()

        best, visits = self.best, state.visits.sum(axis=0)
        guess = ModelTables._make(prior.guess for prior in history.priors)
        best = best if visits.any() else guess  # priors may have only now found their scale
        starts = [best] if state.sees_costs else [best, guess]
        while len(starts) < RIVALS:
            starts.append(challenger(history, best, visits, rng))
        # Rivals fit only the kept steps, and so may gain by chance about a nat for each entry.
        margin = MARGIN + state.folded.transition.any() * sum(table.size for table in best)
        sweeps = int(np.clip(SWEEP_WORK / history.work, *SWEEPS))
        rivals = ModelTables._make(map(np.array, zip(*starts, strict=True)))
        if ties is not None:
            nothing = ModelTables._make(map(np.zeros_like, state.folded)).lanes()
            rivals = history.tied(rivals, self.best.lanes(), nothing)
        rivals, statistics, scores = climbed(history, rivals, state.folded, sweeps, margin)

        winner = int(scores.argmax())
        odds = np.exp((scores - scores[winner]) / TEMPERING)
        start = int(rng.choice(RIVALS, p=odds / odds.sum()))
        drawn = gibbs_draw(history, rivals.at(start), state.folded if start == 0 else None, rng)
        for held, new in zip((*self.best, *state.drawn), (*rivals.at(winner), *drawn), strict=True):
            held[...] = new
        if ties is not None and not ties.model.is_affine:
            weights = history.priors.stiffness(rivals, statistics)[winner, : ties.values.size]
            state.theta[:] = theta = ties.nearest(flatten(state.estimate), weights).pack()
            for held, new in zip(self.best[:2], ties.unpack(theta), strict=False):
                held[...] = new
        state.visits[...] = statistics.transition[winner].sum(axis=2)
        for older in state.folded if winner else ():  # they speak of the loser's states
            older[...] = 0.0
        room = len(state.kept.control) - 1  # the end of an episode takes two places
        if history.steps >= room:
            self._make_room(history, rivals, winner)
        episode = max(int(GROWTH * self._seen), SHORTEST_EPISODE)
        clock["due"] = min(clock["kept"] + episode, room)

    def _make_room(self, history: History, rivals: ModelTables, winner: int) -> None:
        state, size, forgets = self.state, history.steps, self.memory < math.inf
        first = 0 if forgets else size // 4
        last = first + size // (4 if forgets else 2)
        if not forgets:
            statistics = history.expected(rivals, slice(first, last))[1].at(winner)
            for prior, older, newer in zip(history.priors, state.folded, statistics, strict=True):
                # Old counts came from a worse estimate, so they fade where new ones replace them.
                before = prior.visits(older)
                older *= np.sqrt(before / (before + prior.visits(newer) + 1e-300))
                older += newer
        for column, gap in zip(state.kept, (BREAK, np.nan, np.nan), strict=True):
            column[first + 1 : first + 1 + size - last] = column[last:size].copy()
            column[first] = gap
        state.clock[0]["kept"] = first + 1 + size - last

    def costs_of(self, cost: Floats, gamma: float) -> Costs:
        """The certainty equivalents of learned costs."""
        equivalents = cost[..., LEVEL] + cost[..., VARIANCE] / (2 * gamma)
        return Costs.of(equivalents).ending_in(self._guess.stops)


def gibbs_draw(
    history: History,
    start: ModelTables,
    folded: ModelTables | None,
    rng: np.random.Generator,
    sweeps: int = GIBBS_SWEEPS,
) -> ModelTables:
    """Blocked Gibbs sampling: a path of states given the tables, then the tables given the path."""
    drawn, first = start, slice(1)
    for _ in range(sweeps):
        lanes = drawn.lanes()
        counts, free = history.sampled(lanes, rng).at(first), list(lanes.at(first))
        for part, prior in enumerate(history.priors[: 2 + history.reads_costs]):
            counts[part][...] += folded[part] if folded else 0.0
            free[part] = prior.draw(counts[part], rng)
        drawn = history.tied(ModelTables._make(free), lanes.at(first), counts).at(0)
    return drawn


def priors_of(
    settings: EstimatorSettings, guess: Model, costs: Costs | None, usual: float
) -> Priors:
    """A table in which all states are alike is no guess. `usual` is the strength of any other."""
    theta = map_of(guess, settings.known)
    start = theta.unpack(theta.pack()) if isinstance(theta, TiedMap) else guess.parameters
    (transition, emission), (moves, shown) = start[:2], by_table(theta.learned, start)

    def strength(table: Floats, flat: float) -> float:
        return settings.strength or (usual if np.ptp(table[:, living], axis=1).any() else flat)

    def of_sensor(sensor: Family, table: Floats, learned: Bools) -> Prior:
        if sensor.columns:
            return ReadingPrior(table, learned, strength(table[..., LEVEL], 0), sensor)
        return DirichletPrior(table, learned.max(axis=2, keepdims=True), strength(table, 0))

    outputs: Prior | SensorsPrior
    living = ~guess.is_terminal
    if isinstance(sensor := guess.sensor, Sensors):
        blocks = sensor.blocks
        parts = [
            of_sensor(sensor.part(b), emission[..., b.span], shown[..., b.span]) for b in blocks
        ]
        outputs = SensorsPrior(tuple(parts), blocks)
    else:
        outputs = of_sensor(sensor, emission, shown)
    readings = np.zeros((*transition.shape[:2], 2))
    readings[..., VARIANCE] = 1.0
    if costs is not None:
        readings[..., LEVEL] = mean_costs(guess.parameters, costs)
    learned = np.broadcast_to([costs is None, True], readings.shape)
    return Priors(
        DirichletPrior(transition, moves.max(axis=2, keepdims=True), strength(transition, FLAT)),
        outputs,
        ReadingPrior(readings, learned, 0.0, Gaussian(*readings[0].T)),
    )


def kept_readings(state: BayesianState) -> Floats:
    return state.kept.output
