"""`online-em` (Cappe, 2011): running expected counts, and an M-step every few steps.

Each row keeps its own clock, so a row that feedback seldom visits does not forget what it has seen.
The counts are then stored already divided by the row's visits, which makes them the row itself.
Of a guess that is mostly zeros, only the moves are held and walked.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.jit import inner
from adaptctl._numba.variants import unless_given
from adaptctl.arrays import Floats
from adaptctl.errors import InputError
from adaptctl.estimation.online.contract import (
    COUNTERS,
    MAX_NUMBERS,
    steps,
)
from adaptctl.estimation.online.stochastic_approximation import (
    DEFAULTS,
    Iterate,
    commit,
    commit_sensors,
    gain_of,
    gather_output,
    new_iterate,
    raw_parameters,
    report,
)
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.inference.filter import Filter, filter_step, new_filter, open_filter
from adaptctl.inference.fixed_lag import LagRing, end_sequence, following, new_ring, record, smooth
from adaptctl.inference.sparse_filter import sparse_filter_step
from adaptctl.model.large import held_parameters, is_sparse_guess
from adaptctl.model.likelihood import emission_index
from adaptctl.model.model import Model, Parameters
from adaptctl.model.outputs import is_missing
from adaptctl.model.pattern import AnyPattern, Pattern, next_state, row_of
from adaptctl.model.sensors.layout import SensorLayout, write_targets

BLOCK, LARGE_BLOCK = 8, 32  # steps between M-steps, and for models of LARGE states or more
LARGE = 16
FORWARD_WORK = 2_000  # products in a step, past which the default is fixed-lag smoothing


class OnlineEmState(NamedTuple):
    estimate: Parameters
    counters: np.ndarray
    iterate: Iterate
    bayes: Filter
    ring: LagRing
    # (2, N, statistics), used in turn: each statistic's mean since the last M-step, given the
    # present state. They are the transition sums, the emission sums and the emission mass.
    given_state: Floats
    occupancy: Floats  # (N,)
    block: int
    forward: bool


def _statistics(guess: Model) -> int:
    emission = guess.sensing.emission
    return len(guess.controls) * len(guess.states) ** 2 + emission.size + emission[..., 0].size


def _is_forward(settings: EstimatorSettings, guess: Model) -> bool:
    if settings.smoothing is not None:
        return settings.smoothing == "forward"
    return settings.lag is None and _statistics(guess) * len(guess.states) ** 2 <= FORWARD_WORK


def check(settings: EstimatorSettings, guess: Model) -> None:
    if settings.smoothing != "forward":
        return
    if settings.lag is not None:
        raise InputError("estimator.lag: forward smoothing has no lag. Remove one of the two")
    if 2 * len(guess.states) * _statistics(guess) > MAX_NUMBERS:
        raise InputError("estimator.smoothing: this model is too large for it; use 'fixed-lag'")


def init(settings: EstimatorSettings, guess: Model) -> OnlineEmState:
    forward, states = _is_forward(settings, guess), len(guess.states)
    settings = settings.filled(DEFAULTS | {"gain_scale": 1.0, "floor": 1e-4, "lag": 8})
    block = BLOCK if forward or states < LARGE else LARGE_BLOCK
    gain = gain_of(settings, 300)
    return OnlineEmState(
        held_parameters(guess).copy(),
        np.zeros(1, COUNTERS),
        new_iterate(settings, guess, gain, gain, sparse=not forward and is_sparse_guess(guess)),
        new_filter(guess.initial),
        new_ring((settings.lag or 0) + block, states, guess.sensing.output_shape),
        np.zeros((2, states, _statistics(guess) * forward)),
        np.zeros(states),
        block,
        forward,
    )


def restart(state: OnlineEmState, initial: Floats) -> None:
    end_sequence(state.ring)
    state.given_state[:] = (state.bayes.belief @ state.given_state)[:, None]
    open_filter(state.bayes, initial)


def _gather_sensors(
    raw: Any, row: Floats, control: int, y: Any, weight: float, sums: Floats
) -> None:
    """As in EM, what is missing is taken to bear out the present value."""
    write_targets(row, raw.noise, control, y)
    for column in range(row.size if weight != 0.0 else 0):
        target = raw.noise.by_column[column]
        sums[column] += weight * (row[column] if math.isnan(target) else target)


@unless_given(SensorLayout, _gather_sensors)
def _gather(
    raw: Parameters, row: Floats, control: int, y: float, weight: float, sums: Floats
) -> None:
    gather_output(raw, row, y, weight, sums)


@unless_given(SensorLayout, lambda iterate, raw, steps: commit_sensors(iterate, raw.noise, steps))
def _commit(iterate: Iterate, raw: Parameters, steps: int) -> None:
    commit(iterate, raw.family, 0, len(iterate.transition.mass), steps)


@unless_given(Pattern, sparse_filter_step)
def _filter_step(
    state: Filter, pattern: AnyPattern, parameters: Parameters, control: int, output: float
) -> bool:
    return filter_step(state, parameters, control, output)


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
        elif k < pairs + sums:
            emission.sums.flat[k - pairs] += mean
        else:
            emission.mass.flat[k - pairs - sums] += mean


@inner
def _smooth_forward(
    raw: Parameters,
    bayes: Filter,
    earlier: Floats,
    given: Floats,
    control: int,
    output: float,
    possible: bool,
) -> None:
    """given[j] = sum_i P(i before the pair | j after it) (earlier[i] + this pair's statistics)."""
    (n, count), width = given.shape, raw.emission.shape[2]
    e = emission_index(raw, control)
    for j in range(n):
        for s in range(count):
            given[j, s] = 0.0
        if bayes.predicted[j] > 1e-300 and bayes.belief[j] > 0.0:
            for i in range(n):
                back = bayes.previous[i] * raw.transition[control, i, j] / bayes.predicted[j]
                for s in range(count):
                    given[j, s] += back * earlier[i, s]
                given[j, (control * n + i) * n + j] += back * possible
            if possible and not is_missing(output):
                sums = given[j][raw.transition.size + (e * n + j) * width :]
                _gather(raw, raw.emission[e, j], control, output, 1.0, sums)
                given[j, raw.transition.size + raw.emission.size + e * n + j] += 1.0


@inner
def _gather_oldest(
    iterate: Iterate, raw: Parameters, ring: LagRing, count: int, occupancy: Floats
) -> None:
    """The expected counts of the oldest pairs in a ring that has been smoothed."""
    pairs, emission, n, t = iterate.transition, iterate.emission, occupancy.size, ring.newest[0]
    pattern = iterate.pattern
    for _ in range(count):
        t = following(ring, t)
        if not ring.valid[t]:
            continue
        u, y, ahead = ring.controls[t], ring.outputs[t], ring.ahead[t]
        for j in range(n):
            occupancy[j] = 0.0
        for i in range(n):
            alpha = ring.alpha[t, i]
            if alpha > 0.0:
                row, sums = pairs.raw[row_of(pattern, u, i)], pairs.sums[row_of(pattern, u, i)]
                for k in range(row.size):
                    j = next_state(pattern, u, i, k)
                    zeta = alpha * row[k] * ahead[j]
                    sums[k] += zeta
                    occupancy[j] += zeta
        e = emission_index(raw, u)
        for j in range(0 if is_missing(y) else n):
            if occupancy[j] != 0.0:
                _gather(raw, emission.raw[e, j], u, y, occupancy[j], emission.sums[e, j])
                emission.mass[e, j] += occupancy[j]


@steps(OnlineEmState)
def step(state: OnlineEmState, control: int, output: float, before: int, after: int) -> bool:
    iterate, bayes, raw = state.iterate, state.bayes, raw_parameters(state.iterate, state.estimate)
    state.counters[0]["steps"] += 1
    k = state.counters[0]["steps"]
    possible = _filter_step(bayes, iterate.pattern, raw, control, output)
    state.counters[0]["impossible"] += not possible
    earlier, given = state.given_state[1 - (k & 1)], state.given_state[k & 1]
    if state.forward:
        _smooth_forward(raw, bayes, earlier, given, control, output, possible)
    else:
        record(state.ring, bayes, control, output, possible)
    if k & (state.block - 1):
        return False
    if state.forward:
        _hand_over(iterate, given, bayes.belief)
    else:
        smooth(state.ring, iterate.pattern, raw.transition)
        _gather_oldest(iterate, raw, state.ring, state.block, state.occupancy)
    pairs = iterate.transition
    for u in range(len(pairs.mass)):
        for i in range(bayes.belief.size):
            pairs.mass[u, i] = pairs.sums[row_of(iterate.pattern, u, i)].sum()
    _commit(iterate, raw, k)
    return report(iterate, state.estimate, k)
