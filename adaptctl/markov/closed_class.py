"""One closed class: its stationary distribution, average cost, Poisson solution and variance.

Small classes are eliminated. Larger ones are iterated, and the result comes with a proven bound;
where that is loose and the band allows, they are eliminated after all.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.markov.chain import Chain, totals
from adaptctl.markov.gth_elimination import (
    LEAST_PIVOT,
    MAX_OPERATIONS,
    Band,
    Elimination,
    find_band,
)
from adaptctl.markov.krylov import EPS, Enclosure, Step, settle, spectral_radius

ALWAYS_ELIMINATE = 150  # states
EXACT = 1e-10  # a bound above this is worth an elimination
CONVERGED = 1e-6  # a bound above this, as a share of the figure's scale, is reported as unmet
FIRST_TRY = 400  # steps
ORDINARY_STEPS = 800
SLOW = 1e12  # steps; the round-off of an elimination matters only to chains slower than this
LEAST_FLOAT = 5e-324
MAX_STEPS = 50_000


class Effort(NamedTuple):
    """The operations that one figure may take. Counting them keeps results repeatable."""

    iteration: float = 2e10
    elimination: float = MAX_OPERATIONS
    stretch: float = 4.0  # how far a huge chain may overspend to get its ORDINARY_STEPS

    def steps(self, chain: Chain) -> float:
        paid = self.iteration / (chain.work + 5000)
        return min(MAX_STEPS, max(100, paid, min(self.stretch * paid, ORDINARY_STEPS)))


USUAL_EFFORT = Effort()


class _Law(NamedTuple):
    law: Floats
    error: float  # in total variation
    hitting_time: float = 0.0  # bounds the mean time to reach a likely state, if iterated
    factors: Elimination | None = None
    mean_return: float = 0.0  # the mean time to reach a likely state, if eliminated and SLOW
    lost_variance: float = 0.0  # likewise: what underflow may hide, for costs of span 1


class ClosedClass:
    """An irreducible chain. Each figure is computed when it is first asked for."""

    def __init__(self, chain: Chain, period: int, effort: Effort = USUAL_EFFORT) -> None:
        self.chain, self.period, self.effort = chain.as_paid(), period, effort
        self.steps = effort.steps(chain)
        self.work_done = 0.0  # operations spent in `law_change`

    @property
    def law(self) -> Floats:
        return self._solution.law

    @property
    def law_error(self) -> float:
        """A bound on the total-variation distance from the true distribution."""
        return self._solution.error

    @property
    def eliminated(self) -> bool:
        return self._solution.factors is not None

    @cached_property
    def band(self) -> Band | None:
        return find_band(self.chain, max(self.effort.elimination, ALWAYS_ELIMINATE**3))

    @cached_property
    def _solution(self) -> _Law:
        size = self.chain.size
        found = _Law(np.full(size, 1 / size), 1.0)
        if size > ALWAYS_ELIMINATE and self.period < 10:
            found = self._iterate(found.law, min(FIRST_TRY, self.steps))
        if (found.error > EXACT or self._blurs_cost(found)) and self.band is not None:
            found = _eliminate(self.band, int(found.law.argmax())) or found
        if found.factors is not None:
            return found
        if found.error > CONVERGED / 100 and (self.steps > FIRST_TRY or self.period >= 10):
            found = self._iterate(found.law, self.steps)
        return found

    def _blurs_cost(self, found: _Law) -> bool:
        """Whether the distribution is too rough for the cost of some rare state."""
        by_state = self.chain.expected(self.chain.cost - self.chain.cost.min())
        typical = found.law @ np.abs(by_state - found.law @ by_state)
        return bool(found.error * np.ptp(by_state) > CONVERGED / 100 * typical)

    def _iterate(self, law: Floats, steps: float) -> _Law:
        """The distance to the truth is at most half the residual times any hitting time."""
        residual = self._iterate_law(law, steps, 2e-12)
        hitting_time = self._hitting_time(int(law.argmax()), float(law.max()), steps)
        if EXACT / 4 < residual * hitting_time < math.inf and residual < 1e-9:
            residual = self._iterate_law(law, steps, 8 * EPS)
        return _Law(law, min(1.0, residual * hitting_time), hitting_time)

    def _iterate_law(self, law: Floats, steps: float, precision: float) -> float:
        """Improve `law` in place, and return its total-variation distance from `law @ T`."""
        step, deflate = self.chain.forward, _remove_mass(law)
        settle(step, law, None, steps, deflate=deflate, period=self.period, precision=precision)
        np.maximum(law, 0.0, out=law)
        law /= law.sum()
        residual = step(law.copy())
        residual -= law
        return float(np.abs(residual, out=residual).sum()) / 2 + EPS

    def _hitting_time(self, state: int, probability: float, steps: float) -> float:
        """If T h - h >= drift > 0 outside a state, it is reached within ptp(h) / drift on average.

        A rough solution of the Poisson equation for the visits to that state is such an h.
        """
        visit, values = np.zeros(self.chain.size), np.zeros(self.chain.size)
        visit[state] = 1.0
        for roughness in (4.0, 0.1, 1e-8):
            self._iterate_poisson(visit, values, steps / 3, roughness * probability)
            drift = self._gains(visit, values).min() - EPS * np.ptp(values)
            if drift > probability / 10:
                break
        return float(np.ptp(values) / drift) if drift > 0 else math.inf

    def _iterate_poisson(self, costs: Floats, values: Floats, steps: float, enough: float) -> None:
        step, period = self.chain.backward, self.period
        settle(step, values, costs, steps, deflate=remove_mean, period=period, enough=enough)

    def _gains(self, costs: Floats, values: Floats) -> Floats:
        """f + T h - h, whose least and greatest entries enclose the average of f, for any h."""
        gains = self.chain.backward(values.copy())
        gains -= values
        gains += costs
        return gains

    @cached_property
    def _flows(self) -> Floats:
        return self.chain.flows(self.law)

    @cached_property
    def _level(self) -> tuple[float, float]:
        """The commonest cost, and the average's distance from it: their sum would lose digits."""
        flows, cost = self._flows, self.chain.cost
        commonest = float(cost[flows.argmax()])
        return commonest, float(flows @ (cost - commonest))

    def above_average(self, costs: Floats) -> Floats:
        return costs - self._level[0] - self._level[1]

    @cached_property
    def _excess(self) -> Floats:
        """f - g, by state."""
        excess = self.chain.expected(self.above_average(self.chain.cost))
        return excess - self.law @ excess

    @cached_property
    def deviation(self) -> float:
        """The mean distance of a step's cost from the average: the scale of what is paid."""
        return float(self._flows @ np.abs(self.above_average(self.chain.cost)))

    @cached_property
    def step_variance(self) -> float:
        return float(self._flows @ self.above_average(self.chain.cost) ** 2)

    @cached_property
    def average_cost(self) -> Enclosure:
        error = self.law_error and self.law_error * float(np.ptp(self._excess))
        return Enclosure(sum(self._level), error)

    @cached_property
    def _poisson(self) -> tuple[Floats, float]:
        """h, and a bound on the range of its error."""
        return self._solve_poisson(1e-13)

    def _solve_poisson(self, roughness: float) -> tuple[Floats, float]:
        excess = self._excess
        if self._solution.factors is not None:
            values, error = self._solution.factors.solve(excess), 0.0
        else:
            values = np.zeros(self.chain.size)
            self._iterate_poisson(excess, values, self.steps, roughness * float(np.ptp(excess)))
            spread = float(np.ptp(self._gains(excess, values)))
            error = spread * self._solution.hitting_time if spread else 0.0
        values -= self.law @ values
        return values, error

    @property
    def poisson_solution(self) -> Floats:
        """h with (I - T) h = f - g and mean 0: what starting in each state adds to the total."""
        return self._poisson[0]

    @cached_property
    def asymptotic_variance(self) -> Enclosure:
        """E (c - g)^2 + 2 E (c - g) h(next), a form that takes no differences of a huge h."""
        chain, (values, error) = self.chain, self._poisson
        excess = self.above_average(chain.cost)
        span = min(float(np.ptp(chain.cost)), 2 * math.sqrt(chain.expected(excess**2).max()))
        variance = self.step_variance
        variance += 2 * float(self.law @ chain.weighted(excess).backward(values.copy()))
        error += self.law_error * (span + 3 * float(np.ptp(values)))
        variance, error = max(variance, 0.0), 2 * span * error if span else 0.0
        # Costs are known to round-off, and a slow chain adds that up over each long stay.
        blur = 4 * EPS * span * math.sqrt(self._solution.mean_return)
        error += blur * (blur + 2 * math.sqrt(variance))
        error += 6 * span**2 * self._solution.lost_variance
        return Enclosure(variance, error if math.isfinite(variance + error) else math.inf)

    def settling_steps(self, arrival: Floats) -> float:
        """About how long the cost remembers its start, or a typical state of the long run.

        h adds up the expected cost's distance from the average, so over that distance it is a time.
        """
        reach = float(np.ptp(self._excess))
        if reach <= 8 * EPS * self.deviation:
            return 0.0
        solved = self.eliminated or "_poisson" in vars(self)
        values = (self._poisson if solved else self._solve_poisson(1e-3))[0]
        typical = float(self.law @ np.abs(values)) / (self.deviation or math.inf)
        steps = float(np.maximum(typical, abs(arrival @ values) / reach))
        return steps if math.isfinite(steps) else math.inf

    def law_change(self, push: Floats, tolerance: float) -> tuple[Floats, float]:
        """The d with d (I - T) = push and sum 0, and a bound on its total-variation error."""
        if self._solution.factors is not None:
            assert self.band is not None
            self.work_done += self.chain.size * self.band.stride
            change = self._solution.factors.solve(push, left=True)
            return change - change.sum() * self.law, 0.0

        def step(law: Floats) -> Floats:
            self.work_done += self.chain.work + 5000
            return self.chain.forward(law)

        change = np.zeros(len(push))
        enough, deflate = tolerance * float(np.abs(push).max()), _remove_mass(self.law)
        settle(step, change, push, self.steps, deflate=deflate, period=self.period, enough=enough)
        residual = float(np.abs(step(change.copy()) + push - change).sum()) / 2
        return change, residual * self._solution.hitting_time if residual else 0.0

    def second_eigenvalue(self, tolerance: float = 1e-12) -> Enclosure:
        """Its modulus. The error is an estimate: no cheap bound exists for a non-normal matrix."""
        chain = self.chain
        if self.period > 1:
            return Enclosure(1.0)
        found = Enclosure(0.0, 1.0)
        if chain.size > 24:
            deflate = _remove_mass(self.law)
            found = spectral_radius(chain.forward, deflate, chain.size, self.steps, tolerance)
        if found.error > max(tolerance, EXACT) and chain.size <= max(
            24, (self.effort.elimination / 10) ** (1 / 3)
        ):
            modulus = np.abs(np.linalg.eigvals(chain.dense() - self.law)).max()
            return Enclosure(min(float(modulus), 1.0))
        return found


def _remove_mass(law: Floats) -> Step:
    def deflate(change: Floats) -> None:
        change -= change.sum() * law

    return deflate


def remove_mean(change: Floats) -> None:
    change -= change.sum() / len(change)


def _eliminate(band: Band, pinned: int) -> _Law | None:
    """From the visits between returns to one state; None past the range of a float.

    That state must be a likely one, or the visits overflow and the Poisson solution cancels.
    """
    chain = band.chain
    for _ in range(6):
        returns = chain.target == pinned
        leak = totals(chain.rows, chain.weight * returns, chain.size)
        factors = Elimination(band, chain.weight * ~returns, leak)
        visits = factors.solve(1.0 * (np.arange(chain.size) == pinned), left=True)
        if visits.max() < 1e4:
            return _with_error(visits / visits.sum(), factors)
        pinned = int(factors.pivots.argmin() if factors.pivots.min() < 1e-290 else visits.argmax())
    return None


def _with_error(law: Floats, factors: Elimination) -> _Law:
    """Underflow drops a tiny flow, and the chain may hold that for as long as any hitting time."""
    times = factors.solve(np.ones(len(law)))
    if times.max() < SLOW:
        return _Law(law, 0.0, factors=factors)
    if not np.isfinite(times).all() or factors.pivots.min() <= LEAST_PIVOT:
        return _Law(law, 1.0, factors=factors, lost_variance=math.inf)
    longest = float(times.max())
    lost = min(1.0, 4 * len(law) ** 2 * LEAST_FLOAT * longest)
    return _Law(law, lost if lost > EPS else 0.0, 0.0, factors, float(law @ times), lost * longest)
