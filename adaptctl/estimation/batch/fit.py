"""The maximum-likelihood fit to a whole log: the best of several starts."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, cast

import numpy as np

from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.estimation.assessment import compare, relabelled
from adaptctl.estimation.batch.baum_welch import Ascent
from adaptctl.estimation.batch.cores import Sweepers
from adaptctl.estimation.batch.m_step import Point, Updates
from adaptctl.estimation.batch.race import Merit, Race
from adaptctl.estimation.batch.settings import FitSettings
from adaptctl.estimation.batch.split_merge import GAIN, has_free_states, improved
from adaptctl.estimation.batch.starts import default_variance_floor, random_start, variance_floors
from adaptctl.estimation.batch.tied_m_step import TiedUpdates
from adaptctl.inference.log import Log
from adaptctl.inference.smoothing import Inference
from adaptctl.model.families import CATEGORICAL
from adaptctl.model.families.contract import LEVEL, POSITIVE, PROBABILITY, UNVISITED
from adaptctl.model.known import known_entries
from adaptctl.model.model import Model, Parameters
from adaptctl.model.parametric import ParametricModel
from adaptctl.model.sensors.family import Sensors
from adaptctl.model.stages import Stages
from adaptctl.progress import Progress, silent

RESTARTS = 10
HELD = 1_500_000  # coordinates of the starts in one heat, each of which takes about 40 numbers
FAR = 3.0  # a start from which each reading gains this much log-likelihood did not describe the log
FEW_ROWS = 5.0  # a state that shrinks onto fewer rows than this has found an accident


@dataclass(frozen=True, eq=False)
class BatchFit:
    """`model.initial` is the distribution of the state behind each sequence's first output."""

    model: Model
    log_likelihood: float
    converged: bool
    history: list[float]  # the log-likelihood after each sweep from the winning start
    reached: list[float]  # the log-likelihood at which each start ended or was dropped
    updates: Updates
    inference: Inference
    stages: Stages | None = None  # then the model's transitions are those of one stage

    @property
    def smoothed(self) -> Floats:
        return self.inference.smoothed(self.model.parameters, self.model.initial)


def default_tolerance(rows: int) -> float:
    """1e-4 leaves a hundredth of a standard error. A short log costs little to finish further."""
    return min(max((rows / 2e6) ** 2, 1e-9), 1e-4)


def held_spreads(point: Point, updates: Updates) -> Bools:
    """By state and column: whether a learned spread is held at one of its limits."""
    spreads = [c.shareable and c.kind == POSITIVE for c in updates.start.sensor.columns]
    if not any(spreads):
        return np.zeros((len(point.initial), 1), bool)
    rows, (least, most) = point.parameters.emission[0], updates.limits
    held = (rows <= least * (1 + 1e-6)) | (rows >= most * (1 - 1e-6))
    return held & updates.learned & spreads


def at_variance_floor(point: Point, updates: Updates) -> Bools:
    return np.logical_or.reduce(held_spreads(point, updates), axis=1)


def _merit(ascent: Ascent) -> Merit:
    updates = ascent.updates
    if isinstance(updates.start.sensor, Sensors):
        # One sensor's repeated value must not buy a state, which the others would have to bear.
        return -held_spreads(ascent.point, updates).any(axis=0).sum(), ascent.log_likelihood
    visits = ascent.expected.transitions.sum(axis=(0, 1)) + ascent.expected.first
    accident = (at_variance_floor(ascent.point, updates) & (visits < FEW_ROWS)).any()
    return not accident, ascent.log_likelihood


def _best_of(
    first: Ascent, starts: int, race: Race, named: bool
) -> tuple[Ascent, int, list[float]]:
    """The best ascent, the start that led to it, and where each start ended.

    If the first start has `named` states and wins, they are not split or merged.
    """
    updates, best, winner, reached, spent = first.updates, first, 0, list[float](), 0
    log, rng = race.sweepers.inference.log, np.random.default_rng(updates.settings.seed)
    drawn = (Ascent(updates, random_start(updates, log, rng)) for _ in range(starts - 1))
    entrants, heat = chain([first], drawn), min(max(HELD // updates.entries.size, 2), RESTARTS)
    while count := min(heat, starts - len(reached)):
        for ascent in race.heat(islice(entrants, count), count):
            # Of starts that agree the first is kept, so round-off does not choose the labels.
            sound, value = _merit(ascent)
            if (sound, value - race.screening) > _merit(best):
                best, winner = ascent, len(reached)
            reached.append(ascent.log_likelihood)
            spent += len(ascent.history)
    alone = sum(abs(value - best.log_likelihood) < GAIN for value in reached) == 1
    tops, free = [best], has_free_states(updates) and not isinstance(updates, TiedUpdates)
    if alone and free and best.sweeps_left and (winner or not named):
        # The work that the starts left goes to better ones.
        tops.append(improved(best, race, min(spent, starts * race.allowance - spent), rng))
    return race.finish(list(dict.fromkeys(tops))), winner, reached


def fit_from(
    start: Model,
    log: Log | Inference,
    settings: FitSettings | None = None,
    progress: Progress = silent,
    in_order: bool = False,
    rescue: bool = False,
    floor: Any = None,
) -> BatchFit:
    """Fit from `start`, and from `settings.restarts - 1` random models with its structure.

    Hidden states get the labels that match the start best, or with `in_order` rising ones.
    With `rescue`, a single start that proves far from the log is followed by random ones.
    To continue an earlier fit, give its variance `floor`; the labels then stay as they are.
    """
    settings = settings or FitSettings.read({})
    inference = log if isinstance(log, Inference) else Inference(log, start.parameters)
    log, relabel = inference.log, floor is None
    floor = _variance_floor(start, log, settings) if floor is None else floor
    updates = (
        TiedUpdates(start, settings, floor)
        if isinstance(start, ParametricModel)
        else Updates(start, settings, floor)
    )
    tolerance = settings.tolerance or default_tolerance(len(log))

    starts, reached, winner = settings.restarts, list[float](), 0
    best = Ascent(updates, updates.point(updates.start.parameters, start.initial))
    pause = math.inf if starts == 1 else 1  # one sweep makes the kernels, before any threads
    best.climb(inference, tolerance, pause, partial(progress, "Fitting", 0, None))
    if starts == 1 and rescue and best.log_likelihood - best.history[0] > FAR * log.outputs.size:
        starts = RESTARTS  # from the wrong units or place, one state takes the whole log
    if starts > 1:
        race = Race(Sweepers(inference, progress, updates.stateless), tolerance, _merit)
        best, winner, reached = _best_of(best, starts, race, named=not in_order)
    reached[winner : winner + 1] = [best.log_likelihood]
    if isinstance(updates, TiedUpdates):  # the ties fix the labels, and fill rows never reached
        model = cast(TiedUpdates, best.updates).fitted(best.point)
    else:
        relabel &= log.states is None
        model = start.with_parameters(*_tidied(best, start, settings, relabel, in_order))
    return BatchFit(
        model, best.log_likelihood, best.converged, best.history, reached, updates, inference
    )


def _variance_floor(start: Model, log: Log, settings: FitSettings) -> Any:
    if isinstance(start.sensor, Sensors):
        return settings.variance_floor or variance_floors(start.sensor, log)
    if any(column.part == "variances" for column in start.sensor.columns):
        return settings.variance_floor or default_variance_floor(log)
    return 0.0


def _tidied(
    best: Ascent, start: Model, settings: FitSettings, relabel: bool, in_order: bool
) -> Point:
    """With the labels settled, and rows that the log never reached back at their first values."""
    parameters, initial = best.point
    order, living = np.arange(len(initial)), ~start.is_terminal
    if relabel:
        wanted = (
            _rising(parameters, start) if in_order else np.array(compare(parameters, start).order)
        )
        wanted[living], wanted[~living] = wanted[living[wanted]], order[~living]
        if (wanted != order).any() and _keeps_structure(start, settings, wanted):
            order = wanted
    parameters = relabelled(parameters, order)
    unreached = best.expected.transitions.sum(axis=2)[:, order] <= UNVISITED
    if settings.initial == "free":
        parameters.transition[unreached] = start.transition[unreached]
    if parameters.family == CATEGORICAL:
        unreached = best.expected.emission.visits[:, order] <= UNVISITED
        parameters.emission[unreached] = start.parameters.emission[unreached]
    else:  # to a plan that knows no better, a renewed unit's end then looks like its start
        parameters.emission[:, ~living] = parameters.emission[:, [initial[order].argmax()]]
    return Point(parameters, initial[order])


def _rising(parameters: Parameters, like: Model) -> Ints:
    """By the first sensor's level or rate, or the mean position of its output among the names."""
    table, categorical = parameters.emission.mean(axis=0), bool(like.outputs)
    if isinstance(like.sensor, Sensors):
        first = like.sensor.blocks[0]
        table, categorical = table[:, first.span], bool(first.outputs)
    means = table @ np.arange(table.shape[1]) if categorical else table[:, LEVEL]
    return np.argsort(means, kind="stable")


def _keeps_structure(start: Model, settings: FitSettings, order: Ints) -> bool:
    """Whether the start's zeros and known parts are the same under these labels."""
    known = known_entries(start, settings.known)

    def structure(parameters: Parameters, initial: Floats) -> list[Any]:
        transition, emission = parameters[:2]
        named = [column.kind == PROBABILITY for column in start.sensor.columns] or True
        zeros = [initial > 0, transition > 0, (emission > 0) & named]
        return [*zeros, transition[known[0]], emission[known[1]]]

    moved = structure(relabelled(start.parameters, order), start.initial[order])
    return all(map(np.array_equal, structure(start.parameters, start.initial), moved))
