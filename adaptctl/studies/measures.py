"""What is kept of a simulated run: one row of numbers, however long the run was."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter
from typing import Any, Self

import numpy as np

from adaptctl.analysis.cost_curve import CostCurve, log_spaced
from adaptctl.analysis.logbook import Logbook
from adaptctl.analysis.objective import DISCOUNTED, TOTAL
from adaptctl.analysis.regret.referee import Referee
from adaptctl.analysis.total_cost import FADED, DiscountedSum, end_of
from adaptctl.arrays import Floats, Ints
from adaptctl.estimation.assessment import compare, parameter_rmse, relabelled
from adaptctl.loop.design import Design
from adaptctl.loop.plant import Trace
from adaptctl.loop.simulation import Simulation, Sink
from adaptctl.model.stakes import cost_scale
from adaptctl.scenario.scenario import Scenario
from adaptctl.studies.cramer_rao import ErrorBound
from adaptctl.studies.tails import Tails

LATE_BATCHES = 10  # of a run's second half, for the error of its excess cost
MAX_BLOCKS = 1_000_000  # a longer run gives evenly spaced blocks
FITTED_DECADES = 2  # the error's rate is fitted over the last ones

COSTS = ("average_cost", "second_half_cost")
SUMS = (DISCOUNTED, TOTAL)  # from the start, where they apply and a run is long enough
REGRET = ("regret", "optimum", "approximate_regret")
TAILS = ("cvar", "certainty_equivalent", "effective_blocks")
LEARNING = ("parameter_rmse", "aligned_rmse", "labels_swapped", "error_rate", "cramer_rao_rmse")
CHAIN = (
    "primitive",
    "ergodic",
    "predicted_cost",
    "run_cost",
    "second_eigenvalue",
    "visit_distance",
    "smallest_probability",
)
CURVES = ("aligned_rmse", "regret")
EFFORT = ("inexact_plans", "plan_gap", "seconds")


@dataclass(frozen=True)
class Measures:
    """The study's settings that a stored row depends on."""

    exact: bool
    block: int
    burn_in: int
    quantiles: tuple[float, ...]
    tail: float
    gamma: float
    diagnostics: bool
    cramer_rao: bool
    regret: bool

    @classmethod
    def of(cls, scenario: Scenario) -> Self:
        study, gamma = scenario.study, scenario.controller.gamma
        if math.isinf(gamma):
            gamma = 2 * (cost_scale(scenario.model, scenario.costs) if scenario.costs else 1.0)
        return cls(
            study.mode == "exact",
            study.block,
            study.burn_in,
            tuple(sorted(set(study.quantiles))),
            study.tail,
            gamma if study.gamma is None else study.gamma,
            study.diagnostics,
            study.cramer_rao,
            study.diagnostics or study.objective == "regret",
        )

    @cached_property
    def quantile_names(self) -> tuple[str, ...]:
        return tuple(f"quantile_{100 * share:.12g}" for share in self.quantiles)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A row has these figures, then LATE_BATCHES mean costs, then CURVES at its marks."""
        return (*COSTS, *self.quantile_names, *TAILS, *SUMS, *REGRET, *LEARNING, *CHAIN, *EFFORT)


def learns(design: Design) -> bool:
    own = "estimator" in design.components
    return design.controller.method != "informed" and (own or design.estimator.method != "none")


def has_costs(design: Design) -> bool:
    return design.costs is not None or "plant" in design.components


def curve_marks(design: Design, measures: Measures) -> Ints:
    """The steps at which CURVES are kept."""
    wanted = not measures.exact and (learns(design) or measures.regret)
    return log_spaced(design.run.steps, per_decade=3) if wanted else np.zeros(0, np.int64)


class Experiment:
    """Runs one design's replicates, on one loop where its parts can be set back."""

    def __init__(self, design: Design, measures: Measures) -> None:
        self._design, self._measures, steps = design, measures, design.run.steps
        self._marks = curve_marks(design, measures)
        self._referee = Referee(design) if measures.regret else None
        self._end = None if "plant" in design.components else end_of(design)
        self._fit = _slope_weights(self._marks)
        self._reusable = design.engine("compiled") == "compiled"
        self._loop: Simulation | None = None

        self._block = block = min(measures.block, steps - measures.burn_in)
        count = (steps - measures.burn_in) // block
        starts = measures.burn_in + block * np.arange(0, count, math.ceil(count / MAX_BLOCKS))
        late = steps // 2 + np.arange(LATE_BATCHES + 1) * (steps - steps // 2) // LATE_BATCHES
        self._curve = CostCurve(steps)
        self._curve.mark_also(np.concatenate([starts, starts + block, late]))
        self._starts, self._ends, self._late = (
            np.searchsorted(self._curve.marks, edges) for edges in (starts, starts + block, late)
        )
        self._late_steps = np.where(np.diff(late), np.diff(late), np.nan)
        self._tails = Tails(starts.size, measures.quantiles, measures.tail, measures.gamma / block)

    def _fresh_loop(self, replicate: int) -> Simulation:
        if self._reusable and self._loop is not None:
            self._loop.restore(self._start, replicate)
            return self._loop
        design = self._design.replace(run={"replicate": replicate})
        self._loop = Simulation(design, engine="compiled", episodes=True)
        self._logbook = Logbook(self._loop, only_the_end=True)
        self._start: dict[str, Any] = self._loop.snapshot() if self._reusable else {}
        return self._loop

    def row(self, replicate: int) -> Floats:
        began, design = perf_counter(), self._design
        loop = self._fresh_loop(replicate)
        bound = ErrorBound(design) if self._has_bound else None

        referee, history, regrets = self._referee, [], []
        sinks: list[Sink] = [self._curve]
        discount = design.costs.discount if design.costs else 1.0
        paid = DiscountedSum(discount) if discount**design.run.steps <= FADED else None
        if paid:
            sinks.append(paid)
        if bound:
            sinks.append(lambda _, block: bound.add(block))
        if referee:
            sinks.append(referee)
            referee.rewind()

        def sink(first: int, block: Trace) -> None:
            for each in sinks:
                each(first, block)

        for mark in self._marks.tolist():
            loop.advance(mark, sink)
            regrets.append(referee.regret if referee else math.nan)
            if learns(design):
                history.append((loop.estimated_parameters().copy(), loop.truth()))
        loop.advance(design.run.steps, sink)

        estimate, guess = loop.estimated_parameters(), design.first_model
        found = compare(estimate, loop.truth(), guess)
        errors = [
            parameter_rmse(relabelled(then, found.order) if found.swapped else then, truth, guess)
            for then, truth in history
        ]
        rate = self._fit @ np.log(errors) if errors and min(errors) > 0 else math.nan
        least = math.nan if bound is None else bound.rmse(estimate)
        controller, late = (
            loop.parts.controller,
            self._curve.between(self._late[:-1], self._late[1:]),
        )
        return np.array(
            [
                *self._costs(loop.total_cost, late.sum()),
                *self._sums(loop, paid),
                referee.regret if referee else math.nan,
                referee.optimum.cost if referee and referee.optimum else math.nan,
                referee.approximate if referee and referee.state else math.nan,
                *(found.rmse, found.aligned_rmse, found.swapped, rate, least),
                *self._chain(loop),
                *controller.shortfall,
                perf_counter() - began,
                *(late / self._late_steps).tolist(),
                *(errors or [math.nan] * len(regrets)),
                *regrets,
            ],
            float,
        )

    def _sums(self, loop: Simulation, paid: DiscountedSum | None) -> list[float]:
        """The discounted and the total cost: from the start, or the mean of the episodes'."""
        costs, episodes = self._design.costs, loop.episodes
        if costs and episodes and episodes.count:
            return [episodes.mean, math.nan] if costs.discount < 1 else [math.nan, episodes.mean]
        ended = self._end is not None and self._end[loop.recent(1).state[0]]
        return [paid.total if paid else math.nan, loop.total_cost if ended else math.nan]

    @cached_property
    def _has_bound(self) -> bool:
        """The bound is for a fixed plant that follows the model for ever, with hidden states."""
        design = self._design
        applies = not (design.changes or "plant" in design.components or design.model.stops.any())
        hidden = design.estimator.method != "ls"
        return self._measures.cramer_rao and learns(design) and applies and hidden

    def _costs(self, total: float, late: float) -> list[float]:
        steps = self._design.run.steps
        if not has_costs(self._design):
            return [math.nan] * (len(COSTS) + len(self._measures.quantiles) + len(TAILS))
        blocks = self._curve.between(self._starts, self._ends) / self._block
        return [total / steps, late / (steps - steps // 2), *self._tails.of(blocks)]

    def _chain(self, loop: Simulation) -> Iterator[float | None]:
        if not self._measures.diagnostics:
            yield from [None] * len(CHAIN)
            return
        found = self._logbook.chain_figures(loop.truth())
        cost = found.average_cost if self._design.costs is not None else None
        yield from (cost if n == "predicted_cost" else getattr(found, n) for n in CHAIN)


def _slope_weights(marks: Ints) -> Floats:
    """Their product with values at the marks is the least-squares slope against log(step)."""
    fitted = marks * 10**FITTED_DECADES >= marks[-1:]
    if fitted.sum() < 3:
        return np.full(marks.size, np.nan)
    centred = np.where(fitted, np.log(marks) - np.log(marks[fitted]).mean(), 0.0)
    return centred / (centred @ centred)
