"""`rml`: recursive maximum likelihood."""

import math
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.errors import InputError
from adaptctl.estimation.contract import IMPOSSIBLE, STEPS, restart_filter, steps
from adaptctl.estimation.layout import Layout, fill_tables, flatten, layout_of, parameter_count
from adaptctl.estimation.newton import NewtonWork, Prior, new_newton_work, new_prior, newton_step, open_share
from adaptctl.estimation.refit import LATER_OPENING, OPENINGS, Buffer, new_buffer, refit
from adaptctl.estimation.scores import (
    BATCH,
    Scorer,
    add_recent,
    clear,
    new_scorer,
    open_filter,
    score_step,
    symmetric_information,
)
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.model.model import Model, Parameters

MAX_PARAMETERS = 4000
FAST_WORK = 600_000  # twice the multiplications of a step
BLOCK_START, BLOCK_END, NEXT_REFIT = range(3)
TUNE = np.array([32768, .3, 30, .1, 1400, 6, 0.03, 0.5, 0.02, 4, 0.5, 1, 2, 2, .5, 0, 12, 1.5, 3, 4, 2, 0, 1, 2])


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


def check(settings: EstimatorSettings, guess: Model) -> None:
    if (size := parameter_count(guess, settings)) > MAX_PARAMETERS:
        raise InputError(
            f"estimator.method: rml learns at most {MAX_PARAMETERS:,} parameters, and this first "
            f"guess has {size:,}. Use 'online-em', put zeros in the guess, or list "
            "parts of it under estimator.known."
        )


def init(settings: EstimatorSettings, guess: Model) -> RmlState:
    layout = layout_of(guess, settings)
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


def restart(state: RmlState, initial: Floats) -> None:
    restart_filter(state.scorer.filter, initial)
    state.scorer.sensitivity[...] = 0.0
    state.buffer.beliefs[LATER_OPENING] = initial
    state.buffer.sources[state.tally[STEPS] :][:1] = LATER_OPENING


@steps(RmlState)
def step(state: RmlState, control: int, output: float, before: int, after: int) -> bool:
    scorer, buffer, clock, tune = state.scorer, state.buffer, state.clock, state.tune
    now = first = state.tally[STEPS]
    state.tally[STEPS] = seen = now + 1
    size, rounds = state.layout.entry.size, 0
    if now < buffer.outputs.size:
        buffer.controls[now], buffer.outputs[now] = control, output
        if seen == clock[NEXT_REFIT]:
            clock[NEXT_REFIT] *= 2
            clock[BLOCK_END] = seen
            n = buffer.beliefs.shape[1]
            work = int(min(tune[4] * size ** tune[17], 3e7 / (10 + n * n))) // seen
            starts = max(1, min(int(tune[5]) if seen >= 256 else 2, work // int(tune[16])))
            passes = min(work // starts, 100)
            strength = tune[1] + tune[2] * tune[22] ** tune[23]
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
            rounds = int(tune[19])
    while True:
        if rounds:
            first = clock[BLOCK_START] = 0
            state.weights[0] = state.weights[1] = 0.0
            clear(scorer.gradient)
            clear(scorer.information)
            tune[21] += seen
        for t in range(first, seen):
            u, y = (control, output) if t == now else (buffer.controls[t], buffer.outputs[t])
            if rounds and buffer.sources[t] < OPENINGS:
                open_filter(scorer.filter, buffer.beliefs[buffer.sources[t]])
                clear(scorer.sensitivity)
            possible = score_step(scorer, state.layout, state.estimate, u, y, t)
            if t & (BATCH - 1) == BATCH - 1:
                add_recent(scorer, BATCH)
        state.tally[IMPOSSIBLE] += not possible and rounds in (0, int(tune[19]))
        if seen < clock[BLOCK_END]:
            return False
        start = clock[BLOCK_START]
        block = max(16, size // 8, int(tune[8] * min(seen, state.memory))) & -BATCH
        fade = math.exp(-block * max(tune[3] / (seen + 100), 1 / state.memory))
        strength = tune[1] + tune[2] * tune[22] ** tune[23]
        length = newton_step(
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
        tune[22] = open_share(state.newton, state.layout, state.prior, state.entries)
        rounds -= 1
        if rounds <= 0 or length < tune[20]:
            clock[BLOCK_START], clock[BLOCK_END] = seen, seen + block
            return True
