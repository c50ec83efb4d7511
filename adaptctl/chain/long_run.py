"""A chain's long run from a given start: where it ends up, and what it costs there."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.chain.chain import Chain, totals
from adaptctl.chain.classes import UNSEEN, Classes, find_classes
from adaptctl.chain.elimination import Elimination, find_band
from adaptctl.chain.ergodic import (
    ALWAYS_ELIMINATE,
    CONVERGED,
    EXACT,
    USUAL_EFFORT,
    ClosedClass,
    Effort,
)
from adaptctl.chain.krylov import Estimate, settle
from adaptctl.chain.memory import FiniteMemoryController, joint_chain, start_law
from adaptctl.chain.risk import risk_rate
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model


class Absorption(NamedTuple):
    chances: Floats  # by class, of ending in it
    error: float  # bounds their total error
    steps: float  # the mean number spent among transient states


class LongRun:
    """Without `everywhere`, only what the start can reach is looked at."""

    def __init__(
        self, chain: Chain, start: Floats, effort: Effort = USUAL_EFFORT, everywhere: bool = True
    ) -> None:
        self.chain, self.start, self.effort = chain, start, effort
        self.classes: Classes = find_classes(chain, start, everywhere)
        self._closed: dict[int, ClosedClass] = {}
        self._rates: dict[tuple[int, float], Estimate] = {}

    @cached_property
    def span(self) -> float:
        return float(np.ptp(self.chain.cost))

    def closed_class(self, label: int) -> ClosedClass:
        if label not in self._closed:
            chain = self.chain.among(self.classes.members(label))
            self._closed[label] = ClosedClass(chain, int(self.classes.period[label]), self.effort)
        return self._closed[label]

    @cached_property
    def ends(self) -> list[int]:
        """The closed classes that the start can reach."""
        return np.flatnonzero(self.classes.closed & self.classes.reached).tolist()

    @cached_property
    def absorption(self) -> Absorption:
        classes, arrivals, error, steps = self.classes, self.start, 0.0, 0.0
        recurrent = classes.recurrent
        if self.start[~recurrent].any():
            passing = np.flatnonzero(~recurrent & (classes.label != UNSEEN))
            visits, error = _visits(self.chain.among(passing), self.start[passing], self.effort)
            arrivals = np.zeros(self.chain.size)
            arrivals[passing], steps = visits, float(visits.sum())
            self.chain.forward(arrivals)
            arrivals += self.start
        chances = totals(classes.label[recurrent], arrivals[recurrent], len(classes.period))
        if not 0 < chances.sum() < math.inf:
            chances, error = (classes.closed & classes.reached).astype(float), 1.0
        return Absorption(chances / chances.sum(), min(2 * error, 1.0), steps)

    @cached_property
    def chances(self) -> dict[int, float]:
        """Of ending in each class that the start can reach."""
        ends = self.ends
        return {k: 1.0 if len(ends) == 1 else float(self.absorption.chances[k]) for k in ends}

    def _mixed(self, figures: Iterable[Estimate]) -> Estimate:
        values, errors = np.array(list(figures)).T
        chances = np.array(list(self.chances.values()))
        doubt = self.absorption.error * np.ptp(values) if len(values) > 1 else 0.0
        return Estimate(float(chances @ values), float(errors.max() + doubt))

    @property
    def average_cost(self) -> Estimate:
        """Its expectation from the start."""
        return self._mixed(self.closed_class(k).average_cost for k in self.ends)

    @property
    def asymptotic_variance(self) -> Estimate:
        """About the average of the class in which a run ends; its expectation from the start."""
        return self._mixed(self.closed_class(k).asymptotic_variance for k in self.ends)

    def class_rate(self, label: int, gamma: float) -> Estimate:
        """The risk-sensitive rate within one closed class."""
        closed = self.closed_class(label)
        if math.isinf(gamma) or closed.span == 0:
            return closed.average_cost
        if (label, gamma) not in self._rates:
            self._rates[label, gamma] = risk_rate(closed.chain, gamma, self.effort)
        return self._rates[label, gamma]

    def risk_sensitive_rate(self, gamma: float) -> Estimate:
        """The rate of the class with the largest radius that the start reaches, closed or not."""
        if math.isinf(gamma) or self.span == 0:
            return self.average_cost
        sign = math.copysign(1.0, gamma)
        rates = [self.class_rate(label, gamma) for label in self.ends]
        low = max(sign * rate.value - rate.error for rate in rates)
        high = max(sign * rate.value + rate.error for rate in rates)
        for label in np.flatnonzero(self.classes.reached & ~self.classes.closed).tolist():
            passing = self.chain.among(self.classes.members(label))
            rate = risk_rate(passing, gamma, self.effort, rival=sign * low)
            low = max(low, sign * rate.value - rate.error)
            high = max(high, sign * rate.value + rate.error)
        return Estimate(sign * (low + high) / 2, (high - low) / 2)


def _visits(passing: Chain, start: Floats, effort: Effort) -> tuple[Floats, float]:
    """start @ (I - Q)^-1, and the probability that it leaves unaccounted for."""
    visits, error = start.copy(), math.inf
    if passing.size > ALWAYS_ELIMINATE:
        settle(passing.forward, visits, start, min(effort.steps(passing), 3000))
        np.maximum(visits, 0.0, out=visits)
        error = float(np.abs(passing.forward(visits.copy()) + start - visits).sum())
        error += 1e-16 * float(visits.sum())
    allowance = max(effort.elimination, ALWAYS_ELIMINATE**3)
    if error > EXACT and (band := find_band(passing, allowance)) is not None:
        return Elimination(band, band.chain.weight, band.chain.leak).solve(start, left=True), 0.0
    return visits, error


def is_converged(figure: Estimate, scale: float) -> bool:
    return figure.error <= CONVERGED * scale


def variance_is_converged(variance: Estimate, span: float) -> bool:
    return is_converged(variance, max(variance.value, span**2))


@dataclass(frozen=True)
class Evaluation:
    """A controller's long run on a plant, from the start. Errors are proven bounds."""

    average_cost: float
    asymptotic_variance: float | None  # within a closed class; None if not asked for
    risk_sensitive_rate: float
    cost_error: float
    rate_error: float
    converged: bool  # every bound is within a millionth of its figure's scale
    class_chances: tuple[float, ...]  # of each closed class that the start can reach
    periods: tuple[int, ...]


def evaluate(
    model: Model,
    costs: Costs,
    controller: FiniteMemoryController,
    gamma: float = math.inf,
    *,
    variance: bool = True,
    effort: Effort = USUAL_EFFORT,
) -> Evaluation:
    """Exact figures for a model with categorical outputs. At gamma = inf the rate is free."""
    chain = joint_chain(model, costs, controller)
    run = LongRun(chain, start_law(model, controller, chain), effort, everywhere=False)
    cost, rate = run.average_cost, run.risk_sensitive_rate(gamma)
    spread = run.asymptotic_variance if variance else Estimate(0.0)
    return Evaluation(
        cost.value,
        spread.value if variance else None,
        rate.value,
        cost.error,
        rate.error,
        is_converged(cost, run.span)
        and is_converged(rate, run.span)
        and variance_is_converged(spread, run.span),
        tuple(run.chances.values()),
        tuple(run.classes.period[run.ends].tolist()),
    )
