"""What a frozen policy would do next, after a stretch of a real log."""

from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Int32s
from adaptctl.control.rules import rule_controls
from adaptctl.decision.policy import Policy


class Advice(NamedTuple):
    control: int
    q: Floats  # (P,) for a policy that plans


def advise(policy: Policy, controls: Int32s, outputs: Floats, first_law: Floats | None) -> Advice:
    """For a deterministic policy. If no control came before the first output, `controls[0]` is
    negative, and `first_law` is that of the state behind it.
    """
    controller = policy.new_controller(policy.guess)
    state = controller.state
    if controls[0] < 0 and state.successor.size:
        idle = rule_controls(policy.rules[str(policy.controller.rule)], policy.guess)[1]
        controls = np.append(idle, controls[1:])
    elif controls[0] < 0:
        controls, outputs = controls[1:], outputs[1:]
        if first_law is not None:
            state.information.initial[:] = state.information.sigma[:] = first_law
    first = -state.window if state.window and not state.successor.size else 0
    observe = controller.observe
    for control, output in zip(controls[first:].tolist(), outputs[first:].tolist(), strict=True):
        observe(control, output)
    return Advice(controller.decide(0.0), state.q + state.problem.scale.shift)
