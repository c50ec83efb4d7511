"""A graph's chain that is never stored: Newton's method on  level + h = T h,  by sweeps and GMRES.

The least and the largest of the gains T h - h enclose the graph's cost (Odoni; at a finite gamma,
Collatz and Wielandt). Where they do not meet within the work of elimination, the stored chain
takes over; or, if that is dear too, the largest gain stands as an upper bound.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from adaptctl._numba.jit import bind, kernel
from adaptctl.arrays import Bools, Floats
from adaptctl.markov.krylov import Step, settle
from adaptctl.planning.long_run.certainty import at_law
from adaptctl.planning.long_run.certificates import EPSILON
from adaptctl.planning.long_run.graph import MISSING, PolicyGraph
from adaptctl.planning.long_run.joint_chain import footprint
from adaptctl.planning.long_run.problem import LongRunProblem, StepTables
from adaptctl.planning.long_run.sweeps import (
    Sweep,
    new_sweep,
    sweep_back,
    sweep_forward,
    sweep_work,
)
from adaptctl.planning.long_run.work import CALL, ENTRY, WorkCounter

FEWEST_STEPS, MOST_STEPS = 300, 6000  # that are worth a try
FEWEST_STATES = 5  # with fewer, chains are small, and these kernels not worth compiling
STRETCH = 500  # steps in which the gains should draw together
AFFORDABLE = 3e7  # work on a stored chain
HORIZON = 1000  # steps, over which a graph with a trap is judged
NEWTON_STEPS = 16
AIM, ACCURACY, ROUGH = 1e-13, 1e-9, 1e-5  # in units, between the gains
MAX_RANGE = 500.0  # of h / gamma
LEAK = 1e-7  # back to the start, which gives transient nodes their beliefs
TAIL_STEPS = 100  # plain ones, after which even tiny visits are accurate


@kernel
def _back(steps: StepTables, law: Floats, s: Sweep, x: Floats, factor: float) -> None:
    sweep_back(steps, law, s, x, x.shape[1])
    for i in range(len(x)):
        for n in range(x.shape[1]):
            x[i, n] = factor * s.moved[i, n]


@kernel
def _forward(steps: StepTables, law: Floats, s: Sweep, x: Floats, factor: float) -> None:
    for i in range(len(x)):
        for n in range(x.shape[1]):
            s.moved[i, n], x[i, n] = factor * x[i, n], 0.0
    sweep_forward(steps, law, s, x)


class UnstoredChain:
    """Within it, vectors are (N, nodes) and flat, with the nodes in order of their controls."""

    def __init__(self, problem: LongRunProblem, graph: PolicyGraph, work: WorkCounter) -> None:
        self.problem, self._work = problem, work
        order = np.argsort(graph.control, kind="stable")
        self._place, control = np.argsort(order), graph.control[order]
        self._sweep = new_sweep(problem.steps, problem.states, graph.nodes)
        self._sweep.begin[:] = np.searchsorted(control, np.arange(problem.controls + 1))
        self._sweep.successor[:] = self._place[graph.successor[order, :MISSING]]
        self._cost = problem.tilted[0].reshape(problem.controls, -1)[control].T.ravel()
        self._start = np.outer(problem.start, order == graph.start).ravel()
        self._step_work = _step_work(problem, graph)
        known = graph.vectors.size and np.abs(graph.vectors).max() < problem.unit / ROUGH
        self._guess = graph.vectors[order].T.ravel() if known else np.zeros(len(self._cost))
        self._values, self.level = self._guess, 0.0
        self.exact, self.floor = False, -math.inf  # if not exact, its value is an upper bound
        self._discount = problem.discount
        self._tilt: tuple[Floats, Floats] | None = None  # exp(h / gamma), and its mean a step on

    @property
    def value(self) -> float:
        return self.level / (1 - self.problem.discount or 1)

    @property
    def vectors(self) -> Floats:
        """(nodes, N): h, which is 0 at the start."""
        return self._by_node(self._values)

    def _by_node(self, x: Floats) -> Floats:
        return x.reshape(self.problem.states, -1).T[self._place]

    def _stepper(self, step: Callable[..., None], law: Floats, factor: float) -> Step:
        shape = self.problem.states, -1
        bound = bind(step, (self.problem.steps, law, self._sweep), self._start.reshape(shape), 1.0)

        def apply(x: Floats) -> None:
            self._work.spent += self._step_work
            bound(x.reshape(shape), factor)

        return apply

    def _tilted(self, step: Callable[..., None], factor: float) -> Step:
        """A step of the chain that h tilts, which is the Jacobian of T."""
        apply = self._stepper(step, self.problem.tilted[1], factor)
        if self._tilt is None:
            return apply
        scales = self._tilt[0], 1 / self._tilt[1]
        before, after = scales if step is _back else scales[::-1]

        def scaled(x: Floats) -> None:
            x *= before
            apply(x)
            x *= after

        return scaled

    def _gains(self, discount: float) -> Floats | None:
        """T h - h; None if its utilities would overflow."""
        problem, later = self.problem, discount * self._values
        mean = self._stepper(_back, problem.tilted[1], 1.0)
        if math.isinf(gamma := problem.gamma):
            mean(later)
            return self._cost + later - self._values
        if not np.ptp(later) <= MAX_RANGE * abs(gamma):
            return None
        middle = (later.max() + later.min()) / 2
        utilities = np.exp((later - middle) / gamma)
        mean(means := utilities.copy())
        self._tilt = utilities, means
        return self._cost + middle + gamma * np.log(means) - self._values

    def solve(self, steps: float, bar: float = math.inf, horizon: float = math.inf) -> bool:
        """In about so many steps, or until it surely costs more than `bar`. False on overflow.

        A `horizon` discounts h, but not the value.
        """
        problem, unit, work = self.problem, self.problem.unit, self._work
        self._discount = discount = min(problem.discount, 1 - 1 / horizon)
        self._values, curved = self._guess, math.isfinite(problem.gamma)
        aim, last, used = unit * (AIM if horizon == math.inf else ROUGH), math.inf, 0.0
        for turn in range(1, NEWTON_STEPS):
            work.add(CALL, 2 * len(self._cost))
            self._values = self._values - at_law(self._start, self._values, problem.gamma)
            if (gains := self._gains(discount)) is None:
                return False
            gap, noise = float(np.ptp(gains)), self._noise()
            stalled = gap > last / 4 and (used >= STRETCH or gap < ACCURACY * unit or not curved)
            if not gap > max(10 * aim, noise) or stalled or steps <= 0:
                break
            if gains.min() - noise > bar * (1 - discount or 1):
                break
            share = min(1e-3, gap / unit) if curved else 1e-4 * (bar < math.inf and turn < 3)
            enough = max(aim, noise / 4, share * gap)
            step, change, spent = self._tilted(_back, discount), np.zeros(len(gains)), work.spent
            most = min(steps, min(turn, 4) * STRETCH)
            settle(step, change, gains - gains.mean(), most, deflate=_centre, enough=enough)
            used = (work.spent - spent) / self._step_work
            self._values, last, steps = self._values + change, gap, steps - used
        else:
            return False
        if discount < problem.discount and (gains := self._gains(problem.discount)) is None:
            return False
        low, high = float(gains.min()) - self._noise(), float(gains.max()) + self._noise()
        self.exact = high - low <= ACCURACY * unit
        self.floor = low / (1 - problem.discount or 1)
        self.level = (low + high) / 2 if self.exact else high
        return math.isfinite(high)

    def _noise(self) -> float:
        gamma = abs(self.problem.gamma) if self._tilt else 0.0
        return 16 * EPSILON * float(np.abs(self._values).max() + np.abs(self._cost).max() + gamma)

    @cached_property
    def visits(self) -> Floats:
        """(nodes, N): shares of the long run, or of the discounted steps, in the tilted chain."""
        leak, visits = 1 - self._discount or LEAK, self._start.copy()
        step, fresh = self._tilted(_forward, 1 - leak), leak * self._start
        if self._discount < self.problem.discount:  # a trap counts however rarely it is entered
            fresh += 1e-3 * leak / len(fresh)
        settle(step, visits, fresh, MOST_STEPS / 4, precision=1e-3 * LEAK)
        visits *= visits > 1e-4 * LEAK * visits.max()
        for _ in range(TAIL_STEPS if self._tilt else TAIL_STEPS // 10):
            step(visits)
            visits += fresh
        return self._by_node(visits / visits.sum())

    def reached(self) -> Bools:
        """(nodes, N): the pairs that the start leads to."""
        step, reached, count = self._stepper(_forward, self.problem.law, 1.0), self._start > 0, 0
        while count < (count := int(np.count_nonzero(reached))) < len(reached):
            step(after := np.where(reached, 1e150, 0.0))
            reached |= after > 0
        return self._by_node(reached.astype(float)) > 0


def _centre(x: Floats) -> None:
    x -= x.sum() / len(x)


def _step_work(problem: LongRunProblem, graph: PolicyGraph) -> float:
    return sweep_work(problem.steps, graph.nodes) + 8 * graph.nodes * problem.states + CALL / 5


def unstored(
    problem: LongRunProblem, graph: PolicyGraph, work: WorkCounter, bar: float = math.inf
) -> UnstoredChain | None:
    """Solved; or None where the stored chain is quicker, or is needed."""
    if problem.ends or problem.revealed is not None or problem.states < FEWEST_STATES:
        return None
    size = graph.nodes * problem.states
    width = min(size, graph.nodes * problem.reach)
    stored = 20 * CALL + 6 * ENTRY * footprint(problem, graph) + size * width**2 / 6
    if (steps := min(3 * stored / _step_work(problem, graph), MOST_STEPS)) < FEWEST_STEPS:
        return None
    if problem.tilted[0].reshape(problem.controls, -1)[graph.control].max() == math.inf:
        return None
    if problem.discount == 1 and problem.closed_classes > 1:
        return None
    chain = UnstoredChain(problem, graph, work)
    if chain.solve(steps, bar):
        work.sweeps_serve |= chain.value - chain.floor < ROUGH * problem.unit
        if chain.exact or chain.floor > bar:
            return chain
    # If they serve for others, the graph is at fault: it has a trap, which a discount shows too.
    trapped = work.sweeps_serve and stored > AFFORDABLE and not problem.inert.any()
    return chain if trapped and chain.solve(steps, horizon=HORIZON) else None
