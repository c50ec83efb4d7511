"""A cell's figures from its joint chain, with the policy planned on the true model."""

import math
from time import perf_counter

import numpy as np

from adaptctl.analysis.closed_loop import ClosedLoop
from adaptctl.analysis.ergodicity.joint_chain import (
    chain_work,
    largest_window,
)
from adaptctl.analysis.objective import DISCOUNTED, RISKY_SUM, TOTAL
from adaptctl.arrays import Floats
from adaptctl.errors import InputError
from adaptctl.loop.design import Design
from adaptctl.markov.long_run import are_converged
from adaptctl.studies.measures import EFFORT, Measures

NAMES = (
    "average_cost",
    "asymptotic_variance",
    "risk_sensitive_rate",
    "certainty_equivalent",
    DISCOUNTED,
    TOTAL,
    RISKY_SUM,
    "second_eigenvalue",
    "primitive",
    "ergodic",
    "joint_states",
    "error_bound",
    "converged",
    "settling_steps",
    "run_cost",
    *EFFORT,
)
EIGENVALUE_ERROR = 1e-6


def check_exact(design: Design) -> None:
    """Refuse a loop that the joint chain does not describe, or whose chain is too large."""
    if departures := design.departures():
        raise InputError(
            f'study.mode: "exact" does not describe this loop. {departures[0]} Simulate it'
        )
    if design.costs is None:
        raise InputError('study.mode: "exact" needs costs; give cost.step')
    loop = ClosedLoop(design, design.new_policy(design.model))
    seen, window = loop.seen, loop.policy.window
    if window is not None and chain_work(seen, loop.policy) == math.inf:
        raise InputError(
            f'controller.window: is {window}, and "exact" can take a window of at most '
            f"{largest_window(seen) or 0} here. Shorten it, or simulate"
        )


def _sums(loop: ClosedLoop) -> list[float]:
    """The expected discounted and total costs, and the certainty equivalent of the one that is."""
    objective = loop.objective

    def total(gamma: float, wanted: bool) -> float:
        found = loop.exact_total(loop.design.model, gamma) if wanted else None
        return found.value if found and found.exact else math.nan

    risky = total(objective.gamma, objective.is_sum and objective != objective.neutral)
    return [*(total(math.inf, objective.name == name) for name in (DISCOUNTED, TOTAL)), risky]


class Analysis:
    def __init__(self, design: Design, measures: Measures) -> None:
        self._design, self._gamma = design, measures.gamma

    def row(self, replicate: int) -> Floats:
        began, design = perf_counter(), self._design
        loop = ClosedLoop(design, design.new_policy(design.model))
        run = loop.long_run()
        cost, variance = run.average_cost, run.asymptotic_variance
        own, common = (run.risk_sensitive_rate(g) for g in (design.controller.gamma, self._gamma))
        seconds = [run.closed_class(k).second_eigenvalue(EIGENVALUE_ERROR / 100) for k in run.ends]
        settled = all(second.error <= EIGENVALUE_ERROR for second in seconds)
        met = [are_converged(cost, variance, rate, run.deviation) for rate in (own, common)]
        reach = run.reach(design.run.steps)
        ends = design.model.stops.any() and loop.objective.is_sum  # then no long run is paid for
        return np.array(
            [
                *(math.nan if ends else figure.value for figure in (cost, variance, own, common)),
                *_sums(loop),
                max(second.value for second in seconds) if settled else math.nan,
                *(run.classes.primitive, run.classes.ergodic, run.chain.size),
                max(figure.error for figure in (cost, own, common)),
                np.all(met),
                *(reach.settling_steps, None if ends else reach.run_cost),
                *loop.policy.shortfall,
                perf_counter() - began,
            ],
            float,
        )
