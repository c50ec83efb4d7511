"""A planned window policy's decisions on given histories, whatever it has seen itself.

A history's code has a digit u * M + y for each pair, and the oldest is the most significant.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from adaptctl._numba.jit import kernel
from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.policies.finite_state import NEVER, FiniteStateController
from adaptctl.policies.information_state import Information, new_information
from adaptctl.policies.window_memory import write_policy


@kernel
def _write_rows(
    state: Any,
    information: Information,
    codes: Ints,
    length: int,
    policy: Floats,
    support: Bools,
) -> None:
    cells, window = state.memory.problem.emission.shape[2], state.memory.window
    for row in range(policy.shape[0]):
        rest = codes[row] if codes.size else row
        for t in range(window - 1, window - 1 - length, -1):
            rest, pair = divmod(rest, policy.shape[1] * cells)
            information.pairs[t, 0], information.pairs[t, 1] = divmod(pair, cells)
        write_policy(state, information, length, policy[row])
        for j in range(support.shape[1]):
            support[row, j] = information.sigma[j] > 0.0 or information.in_logs[0]


def _decisions(state: Any, codes: Ints, length: int) -> tuple[Floats, Bools]:
    """After the histories of this length: the control's distribution, and the possible states."""
    return _decide(state, codes, length, len(codes), state.memory.information.sigma.size)


def policy_of_length(state: Any, length: int) -> Floats:
    """The control's distribution after every history of this length, in the order of codes."""
    histories = (state.memory.policy.shape[1] * state.memory.problem.emission.shape[2]) ** length
    return _decide(state, np.zeros(0, np.int64), length, histories, 0)[0]


def _decide(state: Any, codes: Ints, length: int, rows: int, states: int) -> tuple[Floats, Bools]:
    own = state.memory.information
    policy, support = np.empty((rows, state.memory.policy.shape[1])), np.empty((rows, states), bool)
    information = new_information(own.initial, state.memory.window, own.keeps_mass)
    information = information._replace(dense=own.dense)
    _write_rows(state, information, codes, length, policy, support)
    return policy, support


@dataclass(frozen=True, eq=False)
class Histories:
    """Those that arise under a greedy controller, as the nodes of its graph."""

    graph: FiniteStateController
    code: Ints
    length: Ints  # pairs; the window's, except at the start


def histories_of(state: Any, most: float) -> Histories | None:
    """For a planned, greedy controller. None if there are more than `most`."""
    problem, window, windows = state.memory.problem, state.memory.window, state.memory.windows
    if not windows:
        return None
    controls, _, cells = problem.emission.shape
    moves, shows = (problem.transition > 0) * 1.0, (problem.emission > 0) * 1.0
    can_show = (moves @ shows).transpose(1, 0, 2).reshape(-1, controls * cells)
    # A history's key is its code after a leading digit 1, which tells the lengths apart.
    offsets = (controls * cells) ** np.arange(window + 1)
    codes, length, full, count = np.zeros(1, np.int64), 0, np.zeros(0, np.int64), 0
    found = []
    while codes.size:
        if (count := count + codes.size) > most:
            return None
        policy, support = _decisions(state, codes, length)
        control = policy.argmax(axis=1)
        pairs = control[:, None] * cells + np.arange(cells)
        possible = np.take_along_axis(support @ can_show, pairs, axis=1) > 0
        after = (codes[:, None] * (controls * cells) + pairs) % windows
        longer = min(length + 1, window)
        keys = np.where(possible, after + offsets[longer], NEVER)
        found.append((codes, np.full(codes.size, length), control, keys))
        codes, length = np.unique(after[possible]), longer
        if length == window:
            codes = codes[~np.isin(codes, full, assume_unique=True, kind="sort")]
            full = np.append(full, codes)
    code, lengths, control, keys = map(np.concatenate, zip(*found, strict=True))
    own = code + offsets[lengths]
    order = np.argsort(own)
    successor = np.where(keys == NEVER, NEVER, order[np.searchsorted(own[order], keys)])
    return Histories(FiniteStateController.graph(control, successor, controls), code, lengths)
