"""Fixed-lag smoothing through the filter's backward kernels, which need no rescaling."""

from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.errors import InputError
from adaptctl.estimation.contract import MAX_NUMBERS
from adaptctl.jit import inner
from adaptctl.model.filter import Filter
from adaptctl.model.model import Model

SKIPPED = -1  # in place of the control of a pair that teaches nothing


class LagRing(NamedTuple):
    """The last lag + 1 pairs, and what is known of the oldest."""

    back: Floats  # (lag + 1, N, N): back[t, j, i] = P(i before pair t | j after it, earlier pairs)
    controls: Ints  # (lag + 1,)
    outputs: Floats  # (lag + 1,)
    ends: Bools  # (lag + 1,): the pair was the last of its sequence
    closing: Floats  # (lag + 1, N): the filter at such an end
    newest: Ints  # (1,)
    occupancy: Floats  # (N,): the smoothed law of the state after the oldest pair
    scratch: Floats


def check_lag(lag: int, guess: Model) -> None:
    states = len(guess.states)
    if (lag + 1) * states**2 > MAX_NUMBERS:
        raise InputError(
            f"estimator.lag: {lag:,} is too long for {states:,} states; "
            f"the most that fits is {MAX_NUMBERS // states**2 - 1:,}"
        )


def new_ring(lag: int, states: int) -> LagRing:
    return LagRing(
        np.zeros((lag + 1, states, states)),
        np.full(lag + 1, SKIPPED, np.int64),
        np.zeros(lag + 1),
        np.zeros(lag + 1, bool),
        np.zeros((lag + 1, states)),
        np.zeros(1, np.int64),
        np.zeros(states),
        np.zeros(states),
    )


def end_sequence(ring: LagRing, belief: Floats) -> None:
    """Keep later outputs from smoothing the pairs so far."""
    if not ring.ends[ring.newest[0]]:
        ring.ends[ring.newest[0]] = True
        ring.closing[ring.newest[0]] = belief


@inner
def push(ring: LagRing, bayes: Filter, transition: Floats, control: int, output: float) -> int:
    """Take in the pair that the filter has just seen, and smooth the oldest. Gives its slot."""
    slots, n = ring.closing.shape
    slot = ring.newest[0] + 1 if ring.newest[0] + 1 < slots else 0
    ring.newest[0], ring.controls[slot], ring.outputs[slot] = slot, control, output
    ring.ends[slot] = False
    back, law, earlier = ring.back, ring.occupancy, ring.scratch
    for j in range(n):
        law[j] = bayes.belief[j]
        scale = 1.0 / bayes.predicted[j] if bayes.predicted[j] > 1e-300 else 0.0
        for i in range(n):
            back[slot, j, i] = bayes.previous[i] * transition[i, j] * scale
    for _ in range(slots - 1):
        for i in range(n):
            earlier[i] = law[0] * back[slot, 0, i]
        for j in range(1, n):
            for i in range(n):
                earlier[i] += law[j] * back[slot, j, i]
        slot = slot - 1 if slot else slots - 1
        for i in range(n):
            law[i] = ring.closing[slot, i] if ring.ends[slot] else earlier[i]
    return slot
