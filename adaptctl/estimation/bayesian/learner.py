"""`bayesian`: the peak of the posterior and draws from it, found anew after each episode.

Compiled steps only record. Episodes grow by an eighth, or end once a control has given an output
as often as in all the run before. After each one Python refits the kept steps. When the buffer is
full, its first quarter stays, since early steps explored the most, and the next half is folded into
expected counts. So memory is constant.
"""

import math
import zlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Bools, Floats
from adaptctl.estimation.bayesian.climbing import Rivals, climbed
from adaptctl.estimation.bayesian.draws import gibbs_draw, suspects
from adaptctl.estimation.bayesian.history import (
    BREAK,
    RESTART,
    History,
    KeptSteps,
    ModelTables,
    Priors,
)
from adaptctl.estimation.bayesian.pooling import Pooled, pooled
from adaptctl.estimation.bayesian.priors import FLAT, DirichletPrior, Prior, ReadingPrior
from adaptctl.estimation.bayesian.ridges import Ridges, along_ridges, carried
from adaptctl.estimation.bayesian.rivals import challenger, pick
from adaptctl.estimation.bayesian.sensors import SensorsPrior
from adaptctl.estimation.bayesian.smoother import RIVALS
from adaptctl.estimation.bayesian.uncertainty import laplace_posterior
from adaptctl.estimation.online.contract import COUNTERS, closes, steps
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.model.costs import Costs
from adaptctl.model.families.contract import LEVEL, Family
from adaptctl.model.families.gaussian import VARIANCE, Gaussian
from adaptctl.model.model import Model, Parameters
from adaptctl.model.outputs import as_index, is_missing, keep
from adaptctl.model.parameter_map import ParameterMap, flatten
from adaptctl.model.parameter_map import tables as by_table
from adaptctl.model.posterior import Posterior
from adaptctl.model.sensors.family import Sensors
from adaptctl.model.stakes import mean_costs
from adaptctl.model.tied_map import TiedMap, map_of

GROWTH = 1 / 8
SHORTEST_EPISODE, ENTRIES_A_STEP = 4, 40  # a few steps say nothing of a large model
LEAST_ALLOWED = 16
BUFFER, BUFFER_NUMBERS = 1 << 15, 1 << 18  # steps, and steps times states
# Of a guess. Where no costs are seen, only the guess keeps each state's meaning.
STRENGTH = {True: 1.0, False: 20.0}
# Of Baum-Welch in a refit. The search is thorough (True) after a rival has won, and otherwise
# whenever the run has grown by SEARCH_GROWTH.
SWEEPS, SWEEP_WORK, SEARCH_GROWTH = (3, 80), {True: 4e7, False: 2e6}, 0.3
EARLY = 4096  # steps, up to which every search is thorough
DRAWS = 3
TEMPERING = 3.0  # of the choice of the peak from which a draw starts
SUSPICION = 6.0  # likewise, of the odds that a draw from another peak is a suspect
COST_BLUR = 10.0  # see ReadingPrior.blur; exact costs would otherwise have no variance at all
# The first two count places in the buffer, and the next two steps of the run.
CLOCK = np.dtype(
    [(name, np.int64) for name in ("kept", "due", "next_fit", "next_search", "suspects", "ridges")]
    + [("lead", np.float64)]  # the log odds for the estimate's twins, if it has any
)


class BayesianState(NamedTuple):
    estimate: Parameters
    counters: np.ndarray
    clock: np.ndarray  # one of CLOCK
    kept: KeptSteps
    cost: Floats  # (P, N, 2) the level and variance of costs that no known table explains
    drawn: ModelTables  # a plain draw from the posterior, and room for DRAWS suspects
    folded: ModelTables  # the statistics of steps that are no longer kept
    visits: Floats  # (P, N) how often each control was applied in each state, as far as is known
    moments: Floats  # (2, P, N, N) of the beliefs behind each control: in all, and those folded
    theta: Floats  # any named parameters, at which their function is taken to be linear
    sees_costs: bool
    allowed: Floats  # (P, M) how many more of each output end the episode; (P, 1) for readings


@steps(BayesianState)
def step(state: BayesianState, control: int, output: float, before: int, after: int) -> bool:
    place = state.clock[0]["kept"]
    state.kept.control[place] = control
    keep(state.kept.output, place, output)
    state.counters[0]["steps"] += 1
    shown = as_index(output) if state.allowed.shape[1] > 1 and not is_missing(output) else 0
    state.allowed[control, shown] -= 1
    if state.allowed[control, shown] <= 0:
        state.clock[0]["due"] = state.clock[0]["next_fit"] = 0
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
        entries = start.transition.size + start.emission.size * len(guess.sensors)
        self._shortest = max(entries // ENTRIES_A_STEP, SHORTEST_EPISODE)
        named = start.emission.shape[2] if isinstance(priors.emission, DirichletPrior) else 1
        outputs = np.full((size, *start.output_shape), np.nan)
        self.state = BayesianState(
            start.copy(),
            np.zeros(1, COUNTERS),
            np.array([(0, SHORTEST_EPISODE, 0, 0, 1, 0, 0.0)], CLOCK),
            KeptSteps(np.zeros(size, np.int64), outputs, np.full(size, np.nan)),
            priors.cost.guess.copy(),
            ModelTables.of([ModelTables._make(prior.guess for prior in priors)] * (1 + DRAWS)),
            ModelTables._make(np.zeros((*prior.guess.shape[:2], prior.width)) for prior in priors),
            np.zeros(guess.transition.shape[:2]),
            np.zeros((2, *start.transition.shape)),
            theta.pack() if isinstance(theta, TiedMap) else np.zeros(0),
            sees,
            np.full((len(guess.controls), named), math.inf),
        )

    @property
    def best(self) -> ModelTables:
        return ModelTables(
            self.state.estimate.transition, self.state.estimate.emission, self.state.cost
        )

    @property
    def draws(self) -> ModelTables:
        """The first is a plain draw from the posterior, and the others are suspects."""
        return self.state.drawn.at(slice(1 + self.state.clock[0]["suspects"]))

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
        """Called when an episode is over, or the buffer is full."""
        state, clock = self.state, self.state.clock[0]
        steps, history = state.counters[0]["steps"], self._history(self._ties())
        if steps >= clock["next_fit"]:
            self._fit(history, bool(steps >= clock["next_search"] or steps < EARLY))
            clock["next_fit"] = steps + max(int(GROWTH * self._seen), self._shortest)
        room = len(state.kept.control) - 1  # the end of a sequence takes two places
        if history.steps >= room:
            self._make_room(history)
        clock["due"] = min(clock["kept"] + clock["next_fit"] - steps, room)

    def _fit(self, history: History, thorough: bool) -> None:
        state, clock, kept = self.state, self.state.clock[0], self._kept
        steps = int(state.counters[0]["steps"])
        # The data seed the search, so that it repeats on any driver and after any restart.
        digest = zlib.crc32(np.nan_to_num(kept.output).tobytes() + kept.control.tobytes())
        rng = np.random.default_rng([steps, digest])
        if not (state.sees_costs or self.stated_strength):
            history.calibrate()

        rivals = self._search(history, SWEEP_WORK[thorough], rng)
        winner = int(rivals.scores.argmax())
        peak, statistics = rivals.tables.at(winner), rivals.statistics.at(winner)
        if winner or thorough:
            clock["next_search"] = steps + (0 if winner else SEARCH_GROWTH * self._seen)
        for stale in (*state.folded, state.moments) if winner else ():  # of the loser's states
            stale[...] = 0.0
        ridges = Ridges.none(peak)
        if thorough or clock["ridges"]:
            ridges = along_ridges(history, peak, statistics, state.folded, rng)
        # On a ridge, folded counts only repeat the estimate that they were folded under.
        trusted = not ridges.directions or clock["lead"] > 0
        twins = pooled(history, ridges, statistics, state.folded, trusted)
        self._draw(history, rivals, ridges, twins, DRAWS if thorough else 1, rng)
        best = twins.tables if twins.log_odds > 0 else ridges.best
        state.folded.write(carried(history, state.folded, peak, best))
        self.best.write(best)
        clock["ridges"], clock["lead"] = ridges.directions, max(twins.log_odds, 0.0)

        if (ties := history.ties) is not None and not ties.model.is_affine:
            weights = history.priors.stiffness(*rivals[:2])[winner, : ties.values.size]
            state.theta[:] = ties.nearest(flatten(state.estimate), weights).pack()
            self.best.write(ModelTables(*ties.unpack(state.theta)[:2], state.cost))
        state.visits[...] = statistics.transition.sum(axis=2)
        history.filter(self.best)
        state.moments[0] = history.moments() + state.moments[1]
        shows = best.emission if state.allowed.shape[1] > 1 else np.ones((len(peak.cost[0]), 1))
        met = (statistics.transition @ shows).sum(axis=1)
        state.allowed[...] = np.maximum(met, max(LEAST_ALLOWED, self._shortest))

    def _draw(
        self,
        history: History,
        rivals: Rivals,
        ridges: Ridges,
        twins: Pooled,
        count: int,
        rng: np.random.Generator,
    ) -> None:
        """The first draw starts at any peak, the second at the highest, the third at another."""
        state, (tables, statistics, scores) = self.state, rivals
        winner, visits = int(scores.argmax()), statistics.transition.sum(axis=3)
        odds = np.exp((scores - scores[winner]) / TEMPERING)
        apart = np.abs(visits - visits[winner]).sum(axis=(1, 2)) + 1e-9
        plain, other = winner if rng.random() < 0.5 else pick(odds, rng), pick(odds * apart, rng)
        unlikely = rng.random() > np.exp((scores[other] - scores[winner]) / SUSPICION)
        origins = np.array([plain, winner, other][: min(count, DRAWS - unlikely)])
        own = origins == winner
        each = [ridges.sides[k % 2] if own[k] else tables.at(r) for k, r in enumerate(origins)]
        older = ModelTables.of(carried(history, state.folded, tables.at(winner), s) for s in each)
        for counts in older:
            counts[~own] = 0.0
        starts = ModelTables.of(each)
        drawn = gibbs_draw(history, starts, older, rng)

        # A new winner's states are not the old ones, so its late visits are unknown.
        late = (visits[winner] - state.visits).clip(0) / GROWTH * (not winner)
        about = ridges.best, starts.at(own), drawn.at(own), (visits[winner], late), twins
        found = list(suspects(history, *about, self._seen, rng))
        found += [drawn.at(k) for k, at_winner in enumerate(own) if not at_winner]
        state.clock[0]["suspects"] = len(found)
        self.draws.write(ModelTables.of([drawn.at(0), *found]))

    def _search(self, history: History, work: float, rng: np.random.Generator) -> Rivals:
        state, best, visits = self.state, self.best, self.state.visits.sum(axis=0)
        guess = ModelTables._make(prior.guess for prior in history.priors)
        best = best if visits.any() else guess  # priors may have only now found their scale
        starts = [best] * (1 + state.folded.transition.any()) + [guess] * (not state.sees_costs)
        while len(starts) < RIVALS:
            starts.append(challenger(history, best, visits, rng))
        nothing = ModelTables._make(map(np.zeros_like, state.folded)).lanes()
        rivals = history.tied(ModelTables.of(starts), self.best.lanes(), nothing)
        sweeps = int(np.clip(work / history.work, *SWEEPS))
        return climbed(history, rivals, state.folded, sweeps, state.clock[0]["lead"])

    def _make_room(self, history: History) -> None:
        state, size, forgets = self.state, history.steps, self.memory < math.inf
        first = 0 if forgets else size // 4
        last = first + size // (4 if forgets else 2)
        if not forgets:
            statistics = history.expected(self.best.lanes(), slice(first, last))[1].at(0)
            state.moments[1] += history.moments(slice(first, last))
            for prior, older, newer in zip(
                history.priors.each, state.folded, statistics, strict=True
            ):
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
