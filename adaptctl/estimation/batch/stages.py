"""Stages for the states of a fit: as many as were asked for, or as many as the log favours."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from adaptctl.estimation.batch.fit import BatchFit, fit_from
from adaptctl.inference.log import Log, commonest_control
from adaptctl.inference.staged import StagedInference
from adaptctl.model.model import Model
from adaptctl.model.stages import Stages, renewing
from adaptctl.progress import Progress

AUTO = "auto"
MOST, MOST_IN_ALL = 50, 200  # stages that a search gives to a state, and to a model
SURE = 0.98  # the most that a start's stage moves on with; 1 would be structure
HASTY = 0.5  # a control that leaves some state more often than this acts at once
ROUNDS, SEARCHED_ROWS = 6, 20_000


def stages_for(
    fit: BatchFit, counts: object, resets: Sequence[str], at_once: Sequence[str] = ()
) -> Stages:
    """Of the controls other than the commonest, the hasty ones act at once."""
    model, controls = fit.model, fit.inference.log.controls
    hasty = (1 - model.transition.diagonal(0, 1, 2)).max(axis=1) > HASTY
    hasty[commonest_control(controls)] = False
    renews = np.isin(model.controls, resets) | (renewing(model) & hasty)
    return replace(
        Stages.of(model, counts),
        at_once=hasty | renews | np.isin(model.controls, at_once),
        renews=renews,
    )


def _restaged(fit: BatchFit, stages: Stages) -> Model:
    moves = fit.stages.slowed(fit.model.transition) if fit.stages else fit.model.transition
    parameters = fit.model.parameters._replace(transition=stages.quickened(moves, SURE))
    return fit.model.with_parameters(parameters)


def fit_staged(fit: BatchFit, stages: Stages, from_new: bool, progress: Progress) -> BatchFit:
    """From a fit of the same states with other stages, or none."""
    start, updates = _restaged(fit, stages), fit.updates
    staged = fit_from(
        start,
        StagedInference(fit.inference.log, start.parameters, stages, from_new),
        updates.settings.model_copy(update={"restarts": 1}),
        progress,
        floor=updates.variance_floor,
    )
    return replace(staged, stages=stages)


def _rungs(count: int, step: int, most: int) -> Iterator[int]:
    """About a quarter more, or fewer, each time."""
    while count != (count := min(max(count + step * max(1, count // 4), 1), most)):
        yield count


def likelier_stages(fit: BatchFit, stages: Stages, from_new: bool) -> Stages:
    """Each state in turn gets the count that is likeliest at the fit's mean stays.

    To have several stages is a parameter, and costs what BIC charges for one.
    """
    log: Log = fit.inference.log
    log = log.part(np.arange(SEARCHED_ROWS)) if len(log) > SEARCHED_ROWS else log

    def merit(own: Stages) -> float:
        model = _restaged(fit, own)
        inference = StagedInference(log, model.parameters, own, from_new)
        charge = np.count_nonzero(own.counts > 1) * math.log(len(log)) / 2
        return inference.log_likelihood(model.parameters, model.initial) - float(charge)

    best = merit(stages)
    for j in np.flatnonzero(~fit.model.is_terminal):
        for step in (1, -1):
            most = min(MOST, stages.counts[j] + max(0, MOST_IN_ALL - stages.counts.sum()))
            missed = 0
            for count in _rungs(int(stages.counts[j]), step, most):
                counts = np.where(np.arange(len(stages.counts)) == j, count, stages.counts)
                if (value := merit(tried := replace(stages, counts=counts))) > best:
                    stages, best = tried, value
                elif (missed := missed + 1) > 1:  # one miss may be only the charge
                    break
    return stages


def with_best_stages(fit: BatchFit, single: Stages, from_new: bool, progress: Progress) -> BatchFit:
    """The counts and the other parameters by turns, from one stage for each state."""
    stages, plain = single, fit
    for _ in range(ROUNDS):
        progress("Choosing stages", 0, None)
        before, stages = stages, likelier_stages(fit, stages, from_new)
        if np.array_equal(before.counts, stages.counts):
            break
        fit = fit_staged(fit, stages, from_new, progress)
    return fit if stages.counts.max() > 1 else plain
