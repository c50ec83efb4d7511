"""`rml`: recursive maximum likelihood."""

import math
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.errors import InputError
from adaptctl.estimation.contract import IMPOSSIBLE, STEPS, steps
from adaptctl.estimation.layout import Layout, fill_tables, flatten, layout_of, parameter_count
from adaptctl.estimation.newton import NewtonWork, Prior, new_newton_work, new_prior, newton_step
from adaptctl.estimation.refit import Buffer, new_buffer, refit
from adaptctl.estimation.scores import (
    BATCH,
    Scorer,
    add_recent,
    new_scorer,
    restart_filter,
    score_step,
    symmetric_information,
)
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.jit import inner
from adaptctl.model.model import Model, Parameters

MAX_PARAMETERS = 4000
FAST_WORK = 600_000  # twice the multiplications of a step
BLOCK_START, BLOCK_END, NEXT_REFIT = range(3)
TUNE = np.array([32768, 2.0, 0.0, 0.1, 1400, 6, 0.01, 1.0, 0.02, 4, 0.5, 1, 2, 2, .5, 0, 20, 1.5, 3])


class RmlState(NamedTuple):
    estimate: Parameters
    tally: Ints
    entries: Floats
    layout: Layout
    prior: Prior
    scorer: Scorer
    newton: NewtonWork
    buffer: Buffer
    clock: Ints
    weights: Floats  # the sum of the weights that the steps have in R, and of their squares
    memory: float
    tune: Floats


def is_fast(settings: EstimatorSettings, guess: Model) -> bool:
    """Whether this method suits a scenario that names none; if not, a cheaper one should serve."""
    size, states = parameter_count(guess, settings), len(guess.states)
    return size * (size + 2 * states**2) <= FAST_WORK


def init(settings: EstimatorSettings, guess: Model) -> RmlState:
    layout = layout_of(guess, settings)
    if layout.entry.size > MAX_PARAMETERS:
        raise InputError(
            f"estimator.method: rml learns at most {MAX_PARAMETERS:,} parameters, and this first "
            f"guess has {layout.entry.size:,}. Use 'online-em', put zeros in the guess, or list "
            "parts of it under estimator.known."
        )
    return RmlState(
        guess.parameters.copy(),
        np.zeros(2, np.int64),
        flatten(guess.parameters),
        layout,
        new_prior(guess.parameters),
        new_scorer(layout, guess.initial),
        new_newton_work(layout),
        new_buffer(int(min(TUNE[0], settings.memory)), layout, guess.initial),
        np.array([0, 16, 32]),
        np.zeros(2),
        settings.memory,
        TUNE.copy(),
    )


def information(state: RmlState) -> Floats:
    """The inverse of the estimate's covariance: R, allowing for the weights that fading gave."""
    total, squares = state.weights + state.tally[STEPS] - state.clock[BLOCK_START]
    return symmetric_information(state.scorer) * (total / squares if squares else 0.0)


@steps(RmlState)
def step(state: RmlState, control: int, output: float, before: int, after: int) -> bool:
    scorer, buffer, clock, tune = state.scorer, state.buffer, state.clock, state.tune
    now = first = state.tally[STEPS]
    state.tally[STEPS] = seen = now + 1
    if now < buffer.outputs.size:
        buffer.controls[now], buffer.outputs[now] = control, output
    size = state.layout.entry.size
    strength = tune[1] + tune[2] / math.sqrt(seen)
    if seen == clock[NEXT_REFIT] and seen <= buffer.outputs.size:
        clock[NEXT_REFIT] *= 2
        clock[BLOCK_END] = seen
        work = int(min(tune[4] * size ** tune[17], 3e7 / (10 + buffer.initial.size**2))) // seen
        starts = max(1, min(int(tune[5]) if seen >= 256 else 2, work // int(tune[16])))
        passes = min(work // starts, 100)
        if passes >= tune[9]:
            refit(
                buffer,
                scorer.filter,
                state.layout,
                state.prior,
                strength,
                state.estimate,
                state.entries,
                seen,
                starts,
                passes,
                tune,
            )
            fill_tables(state.estimate, state.entries)
        _forget(scorer, buffer.initial)
        first = 0
        state.weights[0] = state.weights[1] = clock[BLOCK_START]
    for t in range(first, seen):
        u, y = (control, output) if t == now else (buffer.controls[t], buffer.outputs[t])
        possible = score_step(scorer, state.layout, state.estimate, u, y, t)
        state.tally[IMPOSSIBLE] += t == now and not possible
        if t & (BATCH - 1) == BATCH - 1:
            add_recent(scorer, BATCH)
    if seen < clock[BLOCK_END]:
        return False
    start = clock[BLOCK_START]
    fade = min(((start + 100) / (seen + 100)) ** tune[3], math.exp((start - seen) / state.memory))
    newton_step(
        state.newton,
        scorer,
        state.layout,
        state.prior,
        strength,
        state.estimate.family,
        state.entries,
        fade,
    )
    fill_tables(state.estimate, state.entries)
    state.weights[0] = fade * (state.weights[0] + seen - start)
    state.weights[1] = fade * fade * (state.weights[1] + seen - start)
    block = max(16, size // 8, int(tune[8] * min(seen, state.memory))) & -BATCH
    clock[BLOCK_START], clock[BLOCK_END] = seen, seen + block
    return True


@inner
def _forget(scorer: Scorer, initial: Floats) -> None:
    restart_filter(scorer.filter, initial)
    for matrix in (scorer.sensitivity, scorer.gradient, scorer.information):
        for i in range(matrix.shape[0]):
            for j in range(matrix.shape[1]):
                matrix[i, j] = 0.0
