"""The Bayes filter, which keeps a state alive in logarithms when its probability underflows."""

import math
from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import inner
from adaptctl.arrays import Bools, Floats
from adaptctl.model.likelihood import write_likelihoods
from adaptctl.model.logarithms import log_add
from adaptctl.model.model import Parameters

# A product of three numbers above this cannot underflow.
TINY = 1e-100


class Filter(NamedTuple):
    """After a step with likelihoods b: p = x @ A, z = p . b and x' = p * b / z."""

    belief: Floats  # x'
    previous: Floats  # x
    predicted: Floats  # p
    ratio: Floats  # b / z, capped at 1 / TINY
    log_belief: Floats  # log x', kept only while `in_logs`
    scratch: Floats
    in_logs: Bools  # (1,)


def new_filter(initial: Floats) -> Filter:
    belief, previous, predicted, ratio, scratch = (initial.copy() for _ in range(5))
    with np.errstate(divide="ignore"):
        log_belief = np.log(initial)
    in_logs = np.array([((initial > 0) & (initial < TINY)).any()])
    return Filter(belief, previous, predicted, ratio, log_belief, scratch, in_logs)


@inner
def open_filter(state: Filter, initial: Floats) -> None:
    """Begin a sequence."""
    state.in_logs[0] = True  # always safe; the first step leaves logarithms if it can
    for j in range(initial.size):
        state.belief[j] = initial[j]
        state.log_belief[j] = math.log(initial[j]) if initial[j] > 0.0 else -math.inf


@inner
def filter_step(state: Filter, parameters: Parameters, control: int, output: float) -> bool:
    """Advance by one pair. After an impossible output, x' = p and the answer is False."""
    logarithms = write_likelihoods(parameters, control, output, state.ratio)
    return bayes_update(state, parameters.transition[control], logarithms)


@inner
def bayes_update(state: Filter, transition: Floats, logarithms: bool) -> bool:
    """Predict, and correct by the likelihoods b (or their logarithms) that `state.ratio` holds."""
    x, p, b = state.previous, state.predicted, state.ratio
    n = x.size
    for i in range(n):
        x[i] = state.belief[i]
        p[i] = 0.0
    for i in range(n):
        for j in range(n):
            p[j] += x[i] * transition[i, j]

    if not (logarithms or state.in_logs[0]):
        z, safe = 0.0, True
        for j in range(n):
            joint = p[j] * b[j]
            z += joint
            if joint < TINY and b[j] > 0.0:
                for i in range(n):  # only a structural zero may be dropped
                    safe &= x[i] == 0.0 or transition[i, j] == 0.0
        if safe and z > 0.0:
            scale = 1.0 / z
            for j in range(n):
                b[j] *= scale
                state.belief[j] = p[j] * b[j]
            return True
    for j in range(0 if logarithms else n):
        b[j] = math.log(b[j])
    return _correct_in_logs(state, transition)


@inner
def _correct_in_logs(state: Filter, transition: Floats) -> bool:
    p, log_p, log_b = state.predicted, state.scratch, state.ratio
    n, peak = p.size, -math.inf
    for j in range(n):
        if p[j] >= TINY:
            log_p[j] = math.log(p[j])
        else:
            log_p[j] = -math.inf
            for i in range(n):
                if transition[i, j] == 0.0:
                    continue
                log_x = state.log_belief[i] if state.in_logs[0] else math.log(state.previous[i])
                log_p[j] = log_add(log_p[j], log_x + math.log(transition[i, j]))
        peak = max(peak, log_p[j] + log_b[j])

    possible = peak > -math.inf
    if not possible:
        peak = 0.0
        for j in range(n):
            log_b[j] = 0.0
    total = 0.0
    for j in range(n):
        state.belief[j] = math.exp(log_p[j] + log_b[j] - peak)
        total += state.belief[j]
    log_total = math.log(total)
    state.in_logs[0] = False
    for j in range(n):
        state.belief[j] /= total
        state.log_belief[j] = log_p[j] + log_b[j] - peak - log_total
        state.in_logs[0] |= state.belief[j] < TINY and state.log_belief[j] > -math.inf
        if p[j] >= TINY:
            state.ratio[j] = state.belief[j] / p[j]
        else:
            state.ratio[j] = min(math.exp(log_b[j] - peak - log_total), 1.0 / TINY)
    return possible
