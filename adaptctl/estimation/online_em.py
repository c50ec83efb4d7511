"""`online-em` (Cappe, 2011): running expected counts, and an M-step every few steps.

Each row keeps its own clock, so a row that feedback seldom visits does not forget what it has seen.
The counts are then stored already divided by the row's visits, which makes them the row itself.
"""

import math
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.errors import InputError
from adaptctl.estimation.contract import IMPOSSIBLE, MAX_NUMBERS, STEPS, restart_filter, steps
from adaptctl.estimation.iterate import (
    DEFAULTS,
    Iterate,
    commit,
    gain_of,
    gather_output,
    new_iterate,
    raw_parameters,
    report,
)
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.estimation.smoother import SKIPPED, LagRing, check_lag, end_sequence, new_ring, push
from adaptctl.jit import inner
from adaptctl.model.filter import Filter, filter_step, new_filter
from adaptctl.model.likelihood import emission_index
from adaptctl.model.model import Model, Parameters

BLOCK = 8  # steps between M-steps
LAG = 8
FORWARD_WORK = 2_000  # products in a step, past which the default is fixed-lag smoothing


class OnlineEmState(NamedTuple):
    estimate: Parameters
    tally: Ints
    iterate: Iterate
    bayes: Filter
    ring: LagRing
    # (2, N, statistics), used in turn: each statistic's mean since the last M-step, given the
    # present state. They are the transition sums, the emission sums and the emission mass.
    given_state: Floats
    forward: bool


def _statistics(guess: Model) -> int:
    transition, emission = guess.parameters[:2]
    return transition.size + emission.size + emission[..., 0].size


def _is_forward(settings: EstimatorSettings, guess: Model) -> bool:
    if settings.smoothing is not None:
        return settings.smoothing == "forward"
    return settings.lag is None and _statistics(guess) * len(guess.states) ** 2 <= FORWARD_WORK


def check(settings: EstimatorSettings, guess: Model) -> None:
    if not _is_forward(settings, guess):
        check_lag(LAG if settings.lag is None else settings.lag, guess)
    elif settings.lag is not None:
        raise InputError("estimator.lag: forward smoothing has no lag. Remove one of the two")
    elif 2 * len(guess.states) * _statistics(guess) > MAX_NUMBERS:
        raise InputError("estimator.smoothing: this model is too large for it; use 'fixed-lag'")


def init(settings: EstimatorSettings, guess: Model) -> OnlineEmState:
    forward, states = _is_forward(settings, guess), len(guess.states)
    settings = settings.filled(
        DEFAULTS | {"gain_scale": 1.0, "floor": 1e-4, "lag": 0 if forward else LAG}
    )
    gain = gain_of(settings, 100)
    return OnlineEmState(
        guess.parameters.copy(),
        np.zeros(2, np.int64),
        new_iterate(settings, guess, gain, gain),
        new_filter(guess.initial),
        new_ring(settings.lag or 0, states),
        np.zeros((2, states, _statistics(guess) * forward)),
        forward,
    )


def restart(state: OnlineEmState, initial: Floats) -> None:
    end_sequence(state.ring, state.bayes.belief)
    state.given_state[:] = (state.bayes.belief @ state.given_state)[:, None]
    restart_filter(state.bayes, initial)


@inner
def _hand_over(iterate: Iterate, given: Floats, belief: Floats) -> None:
    """Move the statistics' means to the iterate. What is left lets later outputs revise them."""
    transition, emission = iterate.transition, iterate.emission
    n, pairs, sums = belief.size, transition.sums.size, emission.sums.size
    for k in range(given.shape[1]):
        mean = 0.0
        for j in range(n):
            mean += belief[j] * given[j, k]
        for j in range(n):
            given[j, k] -= mean
        if k < pairs:
            transition.sums.flat[k] += mean
            transition.mass.flat[k // n] += mean
        elif k < pairs + sums:
            emission.sums.flat[k - pairs] += mean
        else:
            emission.mass.flat[k - pairs - sums] += mean


@steps(OnlineEmState)
def step(state: OnlineEmState, control: int, output: float, before: int, after: int) -> bool:
    iterate, ring, raw = state.iterate, state.ring, raw_parameters(state.iterate, state.estimate)
    state.tally[STEPS] += 1
    k = state.tally[STEPS]
    possible = filter_step(state.bayes, raw, control, output)
    state.tally[IMPOSSIBLE] += not possible
    slot = push(
        ring, state.bayes, raw.transition[control], control if possible else SKIPPED, output
    )
    u, y, back, occupancy = ring.controls[slot], ring.outputs[slot], ring.back[slot], ring.occupancy
    pairs, emission = iterate.transition, iterate.emission
    e, (_, n, width) = emission_index(raw, u), emission.raw.shape
    given, earlier = state.given_state[k & 1], state.given_state[1 - (k & 1)]

    for j in range(n):
        if state.forward:
            for s in range(given.shape[1]):
                given[j, s] = 0.0
            for i in range(n):
                for s in range(given.shape[1]):
                    given[j, s] += back[j, i] * earlier[i, s]
        if u == SKIPPED:
            continue
        for i in range(n):
            if state.forward:
                given[j, (u * n + i) * n + j] += back[j, i]
            else:
                pairs.sums[u, i, j] += back[j, i] * occupancy[j]
                pairs.mass[u, i] += back[j, i] * occupancy[j]
        if not math.isnan(y):
            if state.forward:
                # A state that is ruled out takes no share, however far its level lies.
                weight, row = 1.0 if occupancy[j] > 0.0 else 0.0, e * n + j
                sums = given[j][pairs.sums.size + row * width :]
                given[j, pairs.sums.size + emission.sums.size + row] += weight
            else:
                weight, sums = occupancy[j], emission.sums[e, j]
                emission.mass[e, j] += weight
            gather_output(iterate, raw.family, emission.raw[e, j], y, weight, sums)

    if k % BLOCK == 0:
        _hand_over(iterate, given, state.bayes.belief)
        commit(iterate, raw.family, 0, len(raw.transition), k)
    return report(iterate, state.estimate, k)
