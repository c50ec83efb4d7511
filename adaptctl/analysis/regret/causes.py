"""What a run's regret is owed to, from samples of its steps.

At a sampled step, several controllers say what they would do. Each has one handicap more than the
last: the horizon, the window, the estimate in place of the truth, and at last the run's own
exploring. A cause is charged with the rise in Q* from one of their controls to the next.
"""

from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.jit import kernel
from adaptctl.analysis.closed_loop import ClosedLoop, greedy_form
from adaptctl.analysis.regret.parts import RegretCauses
from adaptctl.analysis.regret.referee import Referee
from adaptctl.analysis.regret.replay import FilterReplay
from adaptctl.arrays import Floats, Int32s, Ints
from adaptctl.errors import InputError
from adaptctl.loop.plant import Trace
from adaptctl.loop.simulation import Simulation
from adaptctl.planning.moving_horizon import SIDE_BUDGET
from adaptctl.policies.contract import Policy, act, observe

SETTLING = 100  # steps before a sample, in which the controllers forget their start
SHARE, SAMPLE = 1 / 16, (200, 3000)  # of a stretch's steps; the fewest and the most
GROWTH = 2.2  # of the run, from one sample to the next


class CauseSums(NamedTuple):
    losses: Floats  # in the order of `RegretCauses`; NaN if they cannot be told apart
    step: Ints  # (1,) of the last sample


class Causes:
    def __init__(self, loop: Simulation, referee: Referee) -> None:
        self._loop, self._referee, design = loop, referee, loop.design
        self._design = design.replace(
            controller={"budget": design.controller.budget or SIDE_BUDGET}
        )
        alike = len(design.guess.states) == len(design.model.states)
        apply = design.optimises and alike and not (design.departures(loop.own) or loop.own)
        apply = apply and not referee.approximate
        self.state = CauseSums(np.full(4, 0.0 if apply else np.nan), np.zeros(1, np.int64))

    def sample(self) -> None:
        """Call it now and then, and at the end. Each sample stands for the steps since the last."""
        step, (losses, sampled) = self._loop.step, self.state
        due = step >= max(GROWTH * sampled[0], SAMPLE[0]) or step == self._design.run.steps
        if due and self._referee.replay and np.isfinite(losses).all():
            try:
                losses += self._of_stretch(self._referee.replay, step - int(sampled[0]))
            except InputError:  # at an extreme gamma, say, such a controller cannot be planned
                losses[:] = np.nan
            sampled[0] = step

    def split(self) -> RegretCauses | None:
        """The samples give the shares, and the whole run the total."""
        regret, losses = self._referee.regret, self.state.losses
        if not (0 < losses.sum() < np.inf and 0 < regret < np.inf):
            return None
        return RegretCauses(*(losses * (regret / losses.sum()) + 0.0).tolist())

    @cached_property
    def _informed(self) -> list[ClosedLoop | None]:
        """With the horizon alone, and with the window too; None for a handicap that it lacks."""
        design, settings = self._design, self._design.controller
        windowed = greedy_form(design) if settings.window != "full" else None
        if settings.horizon == np.inf:
            return [None, windowed]
        return [greedy_form(design, windowed, window="full"), windowed]

    def _of_stretch(self, replay: FilterReplay, steps: int) -> Floats:
        loop, design = self._loop, self._design
        count = min(steps, int(np.clip(SHARE * steps, *SAMPLE)))
        recent = loop.recent(count + SETTLING)
        whole, states = len(recent.cost) == loop.step, len(design.model.states)
        start = replay.start(None if whole else np.full(states, 1 / states))
        q = replay.q(start, recent.control, recent.output)[-count:]
        rows, least = np.arange(len(q)), reduce(np.minimum, q.T)

        def loss(controls: Ints | Int32s) -> float:
            return float((q[rows, controls[-count:]] - least).mean()) * steps

        losses, compiled = [0.0], loop.engine == "compiled"
        informed = (each and each.fresh_policy() for each in self._informed)
        for handicapped in (*informed, self._on_the_estimate()):
            losses.append(
                loss(_choices(handicapped, recent, compiled)) if handicapped else losses[-1]
            )
        own = loss(recent.control)
        return np.diff([*losses[:-1], losses[-1] if self._explores else own, own])

    @property
    def _explores(self) -> bool:
        drawn = self._design.controller.exploration in ("auto", "posterior-sampling")
        return drawn or self._loop.parts.controller.explores

    def _on_the_estimate(self) -> Policy | None:
        design = self._design
        if not self._explores or design.controller.method == "informed" or not design.has_guess:
            return None
        estimate = design.guess.with_parameters(self._loop.estimated_parameters())
        greedy = greedy_form(design.replace(model=estimate)).design
        policy = greedy.new_policy(estimate, learns=True)  # a learner's plan is quick: no proof
        policy.prepare()
        return policy


@kernel
def _write_choices(state: Any, controls: Ints, outputs: Floats, chosen: Ints) -> None:
    for t in range(controls.size):
        chosen[t] = act(state, 0.0)
        observe(state, controls[t], outputs[t], np.nan)


def _choices(policy: Policy, steps: Trace, compiled: bool) -> Ints:
    """What a fresh, planned policy would have chosen at each of these steps.

    Under SimPy the steps are taken from Python, whose kernels that driver has already compiled.
    """
    chosen = np.empty(len(steps.control), np.int64)
    if compiled:
        _write_choices(policy.state, steps.control.astype(np.int64), steps.output, chosen)
        return chosen
    for t, control in enumerate(steps.control.tolist()):
        chosen[t] = policy.act(0.0)
        policy.observe(control, steps.output[t].tolist())
    return chosen
