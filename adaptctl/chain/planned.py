"""A planning controller, frozen as it stands, as a finite-memory controller."""

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.chain.memory import FiniteMemoryController
from adaptctl.control.controller import Controller
from adaptctl.control.information import Information, new_information
from adaptctl.control.steps import ControllerState, write_policy
from adaptctl.jit import kernel


def frozen(controller: Controller) -> FiniteMemoryController:
    """With the policies of the first steps, which can decide the class that a run falls into."""
    policy, state = controller.policy_table(), controller.state
    if state.successor.size:
        return FiniteMemoryController(policy, state.successor[..., :-1])  # no missing outputs
    controls, _, cells = state.problem.emission.shape
    lengths = range(state.window if controls * cells > 1 else 0)
    opening = [np.empty(((controls * cells) ** length, controls)) for length in lengths]
    information = new_information(
        state.information.initial, state.window, state.information.keeps_mass
    )
    for length, table in enumerate(opening):
        _write_opening(state, information, length, table)
    return FiniteMemoryController(policy, opening=opening)


@kernel
def _write_opening(
    state: ControllerState, information: Information, length: int, table: Floats
) -> None:
    cells = state.problem.emission.shape[2]
    for code in range(table.shape[0]):
        rest = code
        for t in range(state.window - 1, state.window - 1 - length, -1):
            rest, pair = divmod(rest, table.shape[1] * cells)
            information.pairs[t, 0], information.pairs[t, 1] = divmod(pair, cells)
        write_policy(state, information, length, table[code])
