"""The maximum-likelihood fit to a whole log: the best of several starts."""

from dataclasses import dataclass

import numpy as np

from adaptctl.arrays import Bools
from adaptctl.fitting.em import Ascent, ascend
from adaptctl.fitting.inference import Inference
from adaptctl.fitting.log import Log
from adaptctl.fitting.settings import FitSettings
from adaptctl.fitting.starts import default_variance_floor, random_start
from adaptctl.fitting.updates import Point, Updates
from adaptctl.model.emission import GAUSSIAN, VARIANCE
from adaptctl.model.model import Model
from adaptctl.progress import Progress, silent

SCREENING = 1e4  # starts are compared at this many times the tolerance; only the best is finished
FEW_ROWS = 5.0  # a state that shrinks onto fewer rows than this has found an accident


@dataclass(frozen=True, eq=False)
class BatchFit:
    """`model.initial` is the law of the state behind each sequence's first output."""

    model: Model
    ascent: Ascent
    reached: list[float]  # the log-likelihood from each start
    updates: Updates
    inference: Inference

    @property
    def log_likelihood(self) -> float:
        return self.ascent.log_likelihood

    @property
    def converged(self) -> bool:
        return self.ascent.converged


def at_variance_floor(point: Point, updates: Updates) -> Bools:
    """By state."""
    parameters = point.parameters
    if parameters.family != GAUSSIAN or not updates.settings.learns("variances"):
        return np.zeros(len(point.initial), bool)
    return parameters.emission[0, :, VARIANCE] <= updates.variance_floor * (1 + 1e-6)


def _merit(ascent: Ascent, updates: Updates) -> tuple[bool, float]:
    visits = ascent.expected.transitions.sum(axis=(0, 1)) + ascent.expected.first
    accident = (at_variance_floor(ascent.point, updates) & (visits < FEW_ROWS)).any()
    return not accident, ascent.log_likelihood


def fit_from(
    start: Model, log: Log, settings: FitSettings | None = None, progress: Progress = silent
) -> BatchFit:
    """Fit from `start`, and from `settings.restarts - 1` random models with its structure."""
    settings = settings or FitSettings.read({})
    floor = 0.0
    if start.parameters.family == GAUSSIAN:
        floor = settings.variance_floor or default_variance_floor(log)
    updates, inference = Updates(start, settings, floor), Inference(log, start.parameters)
    tolerance = settings.tolerance or 1e-11 * max(len(log), 100)
    rng = np.random.default_rng(settings.seed)

    def climb(point: Point, tolerance: float, sweeps: int, done: int) -> Ascent:
        total = settings.restarts + 1 if settings.restarts > 1 else None
        return ascend(
            inference, updates, point, tolerance, sweeps, lambda: progress("Fitting", done, total)
        )

    first = updates.point(start.parameters, start.initial)
    screening = SCREENING if settings.restarts > 1 else 1.0
    best = climb(first, screening * tolerance, settings.max_iterations, 0)
    reached = [best.log_likelihood]
    for done in range(1, settings.restarts):
        point = random_start(updates, log, rng)
        ascent = climb(point, screening * tolerance, settings.max_iterations, done)
        reached.append(ascent.log_likelihood)
        # Of starts that agree the earliest is kept, so round-off does not choose the labels.
        (sound, value), held = _merit(ascent, updates), _merit(best, updates)
        if (sound, value - screening * tolerance) > held:
            best = ascent
    if settings.restarts > 1:
        left = settings.max_iterations + 1 - len(best.history)
        finish = climb(best.point, tolerance, left, settings.restarts)
        best = finish._replace(history=best.history + finish.history[1:])
    return BatchFit(start.with_parameters(*best.point), best, reached, updates, inference)
