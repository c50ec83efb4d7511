"""`frankpitt-baras`: the smoothed score, scaled by running frequencies (their (5) to (11))."""

import math
from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import inner
from adaptctl.arrays import Bools, Floats
from adaptctl.estimation.online.contract import COUNTERS, steps
from adaptctl.estimation.online.stochastic_approximation import (
    AS_PRINTED,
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
from adaptctl.inference.filter import Filter, filter_step, new_filter, open_filter
from adaptctl.inference.fixed_lag import LagRing, end_sequence, following, new_ring, record, smooth
from adaptctl.model.families import CATEGORICAL
from adaptctl.model.likelihood import emission_index
from adaptctl.model.model import Model, Parameters

LEAST_FREQUENCY = 1e-12


class FrankpittBarasState(NamedTuple):
    estimate: Parameters
    counters: np.ndarray
    iterate: Iterate
    bayes: Filter
    ring: LagRing
    pair_frequency: Floats  # Z: (P, N, N)
    state_frequency: Floats  # Gamma: (1 or P, N, M)
    control_counts: Floats  # (P,)
    output_counts: Floats  # (1 or P, M)
    work: Floats  # (2, N): a row of zeta, and the smoothed belief in the state behind the output
    seen: Floats  # (M,), zero between steps
    frequency_gain: float  # q, or 0 for 1 / (count + 10)


def init(settings: EstimatorSettings, guess: Model) -> FrankpittBarasState:
    settings = settings.filled(
        DEFAULTS | {"gain_scale": 1.0, "lag": 4, "frequency_gain": "decreasing"},
        AS_PRINTED | {"frequency_gain": 0.01},
    )
    transition, emission, family, _ = guess.parameters
    gain = gain_of(settings, 0 if settings.as_printed else 100, by_steps=True)
    emission_gain = gain if family == CATEGORICAL else gain_of(settings, max(gain.offset, 1))
    columns = np.maximum(emission.sum(axis=1, keepdims=True), LEAST_FREQUENCY)
    return FrankpittBarasState(
        guess.parameters.copy(),
        np.zeros(1, COUNTERS),
        new_iterate(settings, guess, gain, emission_gain),
        new_filter(guess.initial),
        new_ring((settings.lag or 0) + 1, len(guess.states)),
        np.maximum(transition / len(guess.states), LEAST_FREQUENCY),
        np.maximum(emission / columns, LEAST_FREQUENCY),
        np.zeros(len(transition)),
        np.zeros((len(emission), emission.shape[2])),
        np.zeros((2, len(guess.states))),
        np.zeros(emission.shape[2]),
        settings.frequency_gain if isinstance(settings.frequency_gain, float) else 0.0,
    )


def restart(state: FrankpittBarasState, initial: Floats) -> None:
    end_sequence(state.ring)
    open_filter(state.bayes, initial)


@inner
def _gather_score(row: Floats, free: Bools, frequency: Floats, seen: Floats, sums: Floats) -> None:
    """(10) and (11): w * (s - sum(w s) / sum(w)), with w = row^2 / frequency and s = seen / row."""
    weights = scores = 0.0
    for j in range(row.size):
        if free[j]:
            scale = row[j] / frequency[j]
            weights += scale * row[j]
            scores += scale * seen[j]
    for j in range(row.size):
        if free[j]:
            sums[j] += row[j] / frequency[j] * (seen[j] - row[j] * (scores / weights))


@steps(FrankpittBarasState)
def step(state: FrankpittBarasState, control: int, output: float, before: int, after: int) -> bool:
    iterate, ring, raw = state.iterate, state.ring, raw_parameters(state.iterate, state.estimate)
    state.counters[0]["steps"] += 1
    possible = filter_step(state.bayes, raw, control, output)
    state.counters[0]["impossible"] += not possible
    record(ring, state.bayes, control, output, possible)
    smooth(ring, (), raw.transition)
    t, n = following(ring, ring.newest[0]), ring.beta.size
    u, y, zeta, occupancy = ring.controls[t], ring.outputs[t], state.work[0], state.work[1]
    if ring.valid[t]:
        rows, pairs = iterate.transition, state.pair_frequency[u]
        for j in range(n):
            occupancy[j] = 0.0
        state.control_counts[u] = min(state.control_counts[u] + 1, iterate.memory)
        q = state.frequency_gain or 1.0 / (state.control_counts[u] + 10)
        for i in range(n):
            for j in range(n):
                zeta[j] = ring.alpha[t, i] * rows.raw[u, i, j] * ring.ahead[t, j]
                occupancy[j] += zeta[j]
            _gather_score(rows.raw[u, i], rows.free[u, i], pairs[i], zeta, rows.sums[u, i])
            for j in range(n):
                pairs[i, j] = max(pairs[i, j] + q * (zeta[j] - pairs[i, j]), LEAST_FREQUENCY)

        rows, e = iterate.emission, emission_index(raw, u)
        if raw.family == CATEGORICAL and not math.isnan(y):
            m, gamma, seen = int(y), state.state_frequency[e], state.seen
            state.output_counts[e, m] = min(state.output_counts[e, m] + 1, iterate.memory)
            q = state.frequency_gain or 1.0 / (state.output_counts[e, m] + 10)
            for i in range(n):
                seen[m] = occupancy[i]
                _gather_score(rows.raw[e, i], rows.free[e, i], gamma[i], seen, rows.sums[e, i])
                gamma[i, m] = max(gamma[i, m] + q * (occupancy[i] - gamma[i, m]), LEAST_FREQUENCY)
            seen[m] = 0.0
        elif not math.isnan(y):
            for i in range(n):
                gather_output(raw, rows.raw[0, i], y, occupancy[i], rows.sums[0, i])
                rows.mass[0, i] += occupancy[i]
        commit(iterate, raw.family, u, u + 1, state.counters[0]["steps"])
    return report(iterate, state.estimate, state.counters[0]["steps"])
