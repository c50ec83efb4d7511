"""Howard's policy iteration, as Newton's method on

    level + h = T h - leak * (h - centre)

At a finite gamma the Jacobian is the tilted chain, so one method serves every criterion. Without
a discount, a tiny leak keeps every system regular whatever the closed classes: a class whose gain
is higher by d gets values higher by d / leak. Moving the centre to h then removes the leak's bias.
"""

import math
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.planning.long_run.certainty import at_law
from adaptctl.planning.long_run.process import Process
from adaptctl.planning.long_run.resolvent import Resolvent
from adaptctl.planning.long_run.work import WorkCounter

LEAK = 1e-9
ROUND_OFF = 2.0**-47
EAGER_STEPS = 12  # later, a policy is evaluated in full before it changes, which cannot cycle
REFINEMENTS = 6  # steps that reuse the factors, and so are taken even past the limit on work
MAX_STEPS = 1000
MAX_WORK = 1.5e9


class ProcessSolution(NamedTuple):
    values: Floats  # 0 at the start, unless they are totals; +inf where a state is doomed
    level: Floats  # by state: that of the start, or of its group
    policy: Ints
    converged: bool
    resolvent: Resolvent | None  # of that policy


def policy_iteration(
    process: Process,
    work: WorkCounter,
    guess: Floats | None = None,
    *,
    accuracy: float = 1e-13,
    centred_on: ProcessSolution | None = None,
    groups: Ints | None = None,
) -> ProcessSolution:
    """`accuracy` is in units. `centred_on` an earlier solution carries on from it; else the centre
    is 0.

    `groups` labels sets of states that never meet, and gives each a level of its own.
    """
    size, live = process.size, ~process.doomed
    states, leak = np.arange(size), LEAK if process.discount == 1 else 0.0
    guess = centred_on.values if centred_on else guess
    values = np.zeros(size) if guess is None else np.where(np.isfinite(guess) & live, guess, 0.0)
    centre, barrier = values if centred_on else 0.0, np.where(live, 0.0, np.inf)
    start = process.start * live if process.start @ live else live * 1.0
    anchor = start / start.sum() if process.ended is None and live.any() else None
    policy, resolvent, level, limit = (
        np.zeros(size, np.int64),
        None,
        np.zeros(size),
        work.spent + MAX_WORK,
    )
    failures = 0
    for step in range(MAX_STEPS):
        q, tilted = process.ahead(values + barrier)
        work.add(0, len(tilted) * (1 if math.isinf(process.gamma) else 3))
        target = values + level + leak * (values - centre)
        q = np.where(live, q, target)
        best = q.argmin(axis=0)
        policy = policy if step else best
        if centred_on and not step and np.array_equal(policy, centred_on.policy):
            resolvent = centred_on.resolvent
        held = q[policy, states]
        slack = accuracy * process.unit + ROUND_OFF * (np.abs(held) + np.abs(values))
        evaluated = bool((np.abs(held - target) <= 4 * slack).all())
        better = q[best, states] < held - slack
        refines = math.isinf(process.gamma) and not better.any() and step < REFINEMENTS
        if (evaluated and not better.any()) or (work.spent > limit and not refines) or failures > 1:
            break
        if better.any() and (evaluated or step < EAGER_STEPS or math.isinf(process.gamma)):
            policy, resolvent = np.where(better, best, policy), None
        if resolvent is None or math.isfinite(process.gamma):
            first, entries = process.entries_of(policy * size + states)
            chain = (first, process.target[entries], tilted[entries])
            resolvent = Resolvent(*chain, process.discount, 1 - process.discount + leak, work)
        values = values + resolvent.solve(q[policy, states] - target, anchor)
        failures += resolvent.failed
        if anchor is not None:
            shift = _shift(process, values, anchor, groups)
            values, level = values - shift, level + (1 - process.discount + leak) * shift
    converged = evaluated and not better.any()
    return ProcessSolution(values + barrier, level, policy, converged, resolvent)


def _shift(process: Process, values: Floats, anchor: Floats, groups: Ints | None) -> Floats | float:
    if groups is None:
        return at_law(anchor, values, process.gamma)
    return (np.bincount(groups, values) / np.bincount(groups))[groups]


def unbiased(
    process: Process, work: WorkCounter, guess: Floats | None = None, groups: Ints | None = None
) -> ProcessSolution:
    """Policy iteration to round-off, without the leak's bias."""
    solved = policy_iteration(process, work, guess, groups=groups)
    if process.discount < 1 or not solved.converged:
        return solved
    return policy_iteration(process, work, centred_on=solved, groups=groups)
