"""The few figures of the joint chain that a run logs, within an allowance of work."""

from dataclasses import dataclass, replace

import numpy as np

from adaptctl.analysis.ergodicity.joint_chain import (
    chain_work,
    joint_chain,
)
from adaptctl.analysis.ergodicity.primitivity import plant_verdict
from adaptctl.arrays import Ints
from adaptctl.markov.chain import Chain
from adaptctl.markov.classes import Classes
from adaptctl.markov.closed_class import Effort
from adaptctl.markov.long_run import LongRun
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model
from adaptctl.policies.contract import Policy

TOLERANCE = 1e-4  # a figure less certain than this is left out
# Measured on one core of a 2020s server, for a chain that mixes at an ordinary pace.
SECONDS_PER_OPERATION = 1e-9
OVERHEAD_SECONDS = 1e-3
VERDICT_STEPS, FIGURE_STEPS = 15, 250
TOO_LARGE = "the joint chain is too large to analyse during the run"


@dataclass(frozen=True)
class Snapshot:
    """None stands for a figure that was skipped or cannot be had."""

    primitive: bool | None = None
    ergodic: bool | None = None  # one closed class, and that aperiodic
    reason: str = ""  # why the verdict is None or False
    smallest_probability: float | None = None  # among the transitions that are possible
    average_cost: float | None = None
    second_eigenvalue: float | None = None  # its modulus
    visit_distance: float | None = (
        None  # total variation between the visits and the stationary distribution
    )
    cost_deviation: float | None = None  # the mean distance of a step's cost from the average
    asymptotic_variance: float | None = None
    settling_steps: float | None = None  # from the present state
    run_cost: float | None = None  # only where the long run is out of a run's reach
    skipped: str = ""  # which figures are None, and why

    @property
    def reachable_cost(self) -> float | None:
        return self.average_cost if self.run_cost is None else self.run_cost

    @classmethod
    def nothing(cls, reason: str) -> "Snapshot":
        return cls(reason=reason, skipped=f"all figures: {reason}")


def snapshot_seconds(model: Model, policy: Policy, figures: bool = True) -> float:
    """What a snapshot costs besides the policy table, from the sizes alone; inf past the limits.

    Without `figures`, the cost of the verdict for a policy that does not explore.
    """
    steps, overhead = (FIGURE_STEPS, 1.0) if figures else (VERDICT_STEPS, 0.2)
    return overhead * OVERHEAD_SECONDS + steps * chain_work(model, policy) * SECONDS_PER_OPERATION


def snapshot(
    model: Model,
    costs: Costs,
    policy: Policy,
    visits: Ints | None = None,
    seconds: float = np.inf,
    support: Model | None = None,
    steps: int = 0,
    present: int | None = None,
) -> Snapshot:
    """Diagnose the true categorical `model` under the present policy. No clock is read.

    `visits` are recent joint states, `window_code * N + x`. Whatever `snapshot_seconds` puts above
    `seconds` is skipped. The verdict at a positive temperature is kept for each Model object;
    it is that of `support`, if some zeros of `model` are only underflow. A run has `steps`.
    Without visits, `present` is the joint state now, if that is known.
    """
    if policy.window == "full":
        return Snapshot.nothing("a full window has no finite joint chain")

    def affordable(figures: bool) -> bool:
        return seconds > 0 and snapshot_seconds(model, policy, figures) <= min(seconds, 1e9)

    # The plant's graph decides only for a window: other nodes need not all follow one another.
    greedy = (not policy.explores or policy.window is None) and len(model.controls) > 1
    if greedy:
        where = "on a policy graph" if policy.explores else "at temperature 0"
        known = Snapshot(reason=f"{where} only the whole graph decides, and {TOO_LARGE}")
    else:
        verdict = plant_verdict(support or model)
        known = Snapshot(verdict.primitive, verdict.ergodic, " ".join(verdict.obstacles))
    if not affordable(figures=not greedy):
        return replace(known, skipped=f"all figures: {TOO_LARGE}")

    controller = policy.finite_memory(opening=False)
    if policy.window is not None:
        controller = controller.as_window(len(model.controls) * len(model.outputs), policy.window)
    chain = joint_chain(model, costs, controller)
    present = int(visits[-1]) if visits is not None and len(visits) else present
    run = _long_run(chain, model, present, seconds)
    if greedy:
        known = _graph_verdict(run.classes)
    underflows = not greedy and chain.policy.min() == 0
    underflows |= support is not None and bool(support.emission[model.emission == 0].any())
    known = replace(known, smallest_probability=0.0 if underflows else chain.smallest_probability())
    if not affordable(figures=True):
        return replace(
            known, skipped=f"the stationary distribution and second eigenvalue: {TOO_LARGE}"
        )
    return _with_figures(known, run, visits, steps)


def _long_run(chain: Chain, model: Model, present: int | None, seconds: float) -> LongRun:
    """From the present joint state, or else from the plant's `initial` under any memory."""
    if present is None:
        memories = chain.size // len(model.states)
        start = np.tile(model.initial / memories, memories)
    else:
        start = np.eye(1, chain.size, present)[0]
    operations = min(seconds, 10.0) / SECONDS_PER_OPERATION
    return LongRun(chain, start, Effort(operations, elimination=10 * operations, stretch=1.0))


def _graph_verdict(classes: Classes) -> Snapshot:
    recurrent, periods = classes.recurrent, classes.period[classes.closed].tolist()
    reason = (
        f"{recurrent.sum():,} of {recurrent.size:,} joint states recur, with periods {periods[:8]}"
    )
    return Snapshot(classes.primitive, classes.ergodic, "" if classes.primitive else reason)


def _with_figures(known: Snapshot, run: LongRun, visits: Ints | None, steps: int) -> Snapshot:
    """The figures of the closed class that the run is in, or is bound for."""
    if len(run.ends) != 1:
        why = "there are several closed classes, and the run is not known to be in one"
        return replace(known, skipped=f"the stationary distribution and second eigenvalue: {why}")
    chain, closed = run.chain, run.closed_class(run.ends[0])
    members = run.classes.members(run.ends[0])
    slow = "the chain mixes too slowly to settle during the run"
    if closed.law_error > TOLERANCE:
        return replace(known, skipped=f"the stationary distribution and second eigenvalue: {slow}")
    if closed.average_cost.error > 100 * TOLERANCE * closed.deviation:
        return replace(known, skipped="the average cost: it rests on states too rare to resolve")
    variance, reach = closed.asymptotic_variance, run.reach(steps)
    known = replace(
        known,
        average_cost=closed.average_cost.value,
        cost_deviation=closed.deviation,
        asymptotic_variance=variance.value if variance.error <= variance.value / 10 else None,
        settling_steps=reach.settling_steps,
        run_cost=reach.run_cost,
    )
    if visits is not None and len(visits):
        shares = np.bincount(visits, minlength=chain.size)[members] / len(visits)
        known = replace(known, visit_distance=float(np.maximum(closed.law - shares, 0).sum()))
    second = closed.second_eigenvalue(TOLERANCE / 10)
    if second.error > TOLERANCE:
        return replace(known, skipped="the second eigenvalue: it did not settle during the run")
    return replace(known, second_eigenvalue=second.value)
