"""A plant under a frozen policy, and what that costs: exactly, or else by simulation."""

import math
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from threading import get_ident
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from adaptctl.analysis.ergodicity.joint_chain import (
    chain_work,
    entries_by_control,
    evaluate,
    long_run,
)
from adaptctl.analysis.objective import AVERAGE, Measure, Objective
from adaptctl.arrays import Floats
from adaptctl.errors import InputError
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.loop.design import Design
from adaptctl.loop.plant import MAX_RING
from adaptctl.loop.settings import LinkSettings, RunSettings, TimingSettings
from adaptctl.markov.chain import MAX_EDGES
from adaptctl.markov.closed_class import Effort
from adaptctl.markov.long_run import LongRun
from adaptctl.markov.reach import Reach
from adaptctl.model.cells import discretised
from adaptctl.model.model import Model
from adaptctl.model.stakes import cost_scale
from adaptctl.policies.contract import Policy
from adaptctl.policies.finite_state import FiniteStateController
from adaptctl.state import arrays_of
from adaptctl.threads import one_thread, ordered_map

if TYPE_CHECKING:
    from adaptctl.loop.simulation import Simulation
    from adaptctl.planning.long_run import LongRunProblem, Value

TABLE_WORK = 3e9  # operations, to list the decisions of a random policy
EXACT_WORK = 2e7  # in one step of a chain that is solved exactly
EFFORT = Effort(iteration=5e9, elimination=5e8)
RUNS = 20
EPISODE_STEPS = 1000  # of a simulation's steps, for each episode that it plays
SETTLING = 0.1  # the share of each simulated run that is not counted
DRIFT = 3.5  # standard errors between the halves of the runs, past which they have not settled
SIMULATION_WORK = 3e9
FEWEST_STEPS, MOST_STEPS, SIMPY_STEPS = 20_000, 2_000_000, 100_000


@dataclass(frozen=True, eq=False)
class Figures:
    average_cost: float
    rate: float | None  # None where simulated at a finite gamma: rare paths decide it
    error: float = 0.0  # proven, of both exact figures
    converged: bool = True  # or, if simulated, no longer drifting
    closed_classes: int = 1
    runs: Floats | None = None  # the average of each simulated run
    deviation: float = 0.0  # the mean distance of a step's cost from the average
    step_variance: float = 0.0  # of one step's cost, where it is known exactly
    reach: Reach | None = None  # only where the long run is out of reach
    totals: dict[float, Measure] = field(default_factory=dict)  # by gamma, of a sum from the start

    @property
    def cost(self) -> float:
        """The average cost, unless no run would last to see it."""
        if self.reach is None or self.reach.run_cost is None:
            return self.average_cost
        return self.reach.run_cost

    @property
    def method(self) -> str:
        return "exact" if self.runs is None else "simulated"

    def under(self, objective: Objective) -> Measure | None:
        """None for what simulation cannot give, and for a rate that is out of reach."""
        if objective.is_sum:
            return self.totals.get(objective.gamma)
        if objective.name == AVERAGE:
            return Measure(self.cost, self.error, self.runs)
        return None if self.rate is None or self.reach else Measure(self.rate, self.error)

    def measure(self, objective: Objective) -> Measure:
        """Under an objective that `known_for` has passed."""
        found = self.under(objective)
        assert found is not None
        return found


def known_for(objective: Objective, *figures: Figures) -> Objective:
    """The objective if all these policies have a figure under it, or else its expectation."""
    return objective if all(one.under(objective) for one in figures) else objective.neutral


class SimulatedRun(NamedTuple):
    halves: Floats  # the average cost in each, once it has settled
    deviation: float  # the mean distance of the last costs from their average


# With the arrays of its state, each beside a copy. A frozen policy changes only those.
Runner = tuple[Policy, list[tuple[np.ndarray, np.ndarray]]]


def own_scratch(model: Model) -> Model:
    """For one thread. Models that come from one with several sensors share its working arrays."""
    return deepcopy(model) if model.sensors else model


@dataclass(frozen=True, eq=False)
class ClosedLoop:
    """A plant, with its costs and links, under a policy that never learns.

    The policy's model needs the plant's controls and outputs, but may have other states.
    Where a method takes a `plant`, that model stands in for the design's.
    """

    design: Design
    policy: Policy
    _runners: dict[int, Runner] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        models = self.design.model, self.policy.setup.model
        if len({(len(model.controls), len(model.outputs), model.family) for model in models}) > 1:
            raise InputError("the policy's model should have the plant's controls and outputs")

    @property
    def planned(self) -> Policy:
        """The policy, with its plan made. It is never run."""
        if not self.policy.plans:
            self.policy.prepare()
        return self.policy

    @property
    def optimises(self) -> bool:
        return self.policy.optimises and "controller" not in self.design.components

    @property
    def description(self) -> str:
        own = self.design.components.get("controller")
        return own[0] if own else self.policy.describe(self.policy.setup)

    def _new_runner(self) -> Runner:
        setup = self.policy.setup
        policy = type(self.policy)(setup._replace(model=own_scratch(setup.model)))
        policy.adopt_plan(self.planned)  # a large model's plan is in no snapshot
        policy.restore(self.planned.snapshot())
        return policy, [
            (array, array.copy()) for _, array in arrays_of(policy.state) if array.flags.writeable
        ]

    def fresh_policy(self) -> Policy:
        """A planned copy that has seen nothing. The thread's next call rewinds the same copy."""
        if (thread := get_ident()) not in self._runners:
            self._runners[thread] = self._new_runner()
        policy, unused = self._runners[thread]
        for array, before in unused:
            array[...] = before
        return policy

    @cached_property
    def seen(self) -> Model:
        """The plant with the outputs that the policy tells apart."""
        return discretised(self.design.model, self.policy.thresholds)

    @cached_property
    def graph(self) -> FiniteStateController | None:
        return self.planned.policy_graph()

    @cached_property
    def controller(self) -> FiniteStateController:
        """The policy's whole finite memory, with what the plant never leads it to."""
        return self.planned.finite_memory()

    @cached_property
    def problem(self) -> "LongRunProblem":
        from adaptctl.planning.long_run import problem_of

        assert self.design.costs is not None
        return problem_of(self.seen, self.design.costs, self.design.controller.gamma)

    @cached_property
    def objective(self) -> Objective:
        from adaptctl.analysis.total_cost import objective_of

        return objective_of(self.design)

    def long_run(self) -> LongRun:
        return long_run(self.seen, self.design.costs, self.controller)

    @cached_property
    def chain_work(self) -> float:
        """The operations in one step of its joint chain; inf where there is none to solve."""
        if self.design.departures():
            return math.inf
        if self.graph is not None:
            edges = float(entries_by_control(self.seen)[self.graph.control].sum())
            return edges if edges <= MAX_EDGES / 4 else math.inf
        policy = self.planned
        has_table = policy.explores or policy.window is None
        listable = has_table and policy.nodes * policy.decision_work <= TABLE_WORK
        return chain_work(self.seen, policy) if listable else math.inf

    def exact(self, plant: Model, gamma: float = math.inf, steps: int | None = None) -> Figures:
        """For a loop whose `chain_work` is finite. With `steps`, its reach is checked too."""
        assert self.design.costs is not None
        seen = discretised(plant, self.policy.thresholds)
        loop = (seen, self.design.costs, self.graph or self.controller)
        found = evaluate(*loop, gamma, variance=False, steps=steps, effort=EFFORT)
        if self._is_forbidden(found.average_cost):
            return Figures(math.inf, math.inf)
        far = found.reach if found.reach and found.reach.run_cost is not None else None
        return Figures(
            found.average_cost,
            found.risk_sensitive_rate,
            max(found.cost_error, found.rate_error, far.error if far else 0.0),
            found.converged,
            len(found.class_chances),
            deviation=found.deviation,
            step_variance=found.step_variance,
            reach=far,
        )

    def _is_forbidden(self, cost: float) -> bool:
        assert self.design.costs is not None
        return self.design.costs.is_forbidden(cost)

    def exact_total(self, plant: Model, gamma: float) -> "Value | None":
        """Where the objective is a sum. None if there is no chain, or it is too large."""
        from adaptctl.analysis.total_cost import exact_total

        if self.chain_work > EXACT_WORK:
            return None
        assert self.design.costs is not None
        seen, problem = (
            discretised(plant, self.policy.thresholds),
            replace(self.problem, gamma=gamma),
        )
        return exact_total(problem, seen, self.design.costs, self.graph or self.controller)

    @cached_property
    def _exact_figures(self) -> Figures:
        steps = None if self.objective.is_sum else self.design.run.steps
        return self.exact(self.design.model, self.design.controller.gamma, steps)

    @property
    def steps_if_unsettled(self) -> int | None:
        """A run's length, if on the design's plant that is too short for the long run."""
        return None if self._exact_figures.reach is None else self.design.run.steps

    def _simulation(self, steps: int, replicate: int, plant: Model | None) -> "Simulation":
        """Every policy gets the same random numbers."""
        from adaptctl.loop.simulation import Simulation

        policy = self.fresh_policy()
        design = self.design.replace(
            model=own_scratch(plant or self.design.model),
            guess=policy.setup.model,
            estimator=EstimatorSettings(method="none"),
            controller={"method": self.design.controller.method.replace("informed", "gibbs")},
            run=RunSettings(steps=steps, seed=self.design.run.seed, replicate=replicate),
        )
        return Simulation(design, engine="compiled", policy=policy)

    def simulate(self, steps: int, replicate: int = 0, plant: Model | None = None) -> SimulatedRun:
        loop = self._simulation(steps, replicate, plant)
        marks, totals = np.linspace(SETTLING * steps, steps, 3).astype(int), []
        for mark in marks.tolist():
            loop.advance(mark)
            totals.append(loop.total_cost)
        paid = loop.recent(min(steps // 2, MAX_RING)).cost
        deviation = float(np.abs(paid - paid.mean()).mean())
        return SimulatedRun(np.diff(totals) / np.diff(marks), deviation)

    def simulate_totals(
        self, steps: int, first: int = 0, plant: Model | None = None
    ) -> tuple[Floats, bool]:
        """Of episodes with about so many steps in all, and whether none of them was cut short."""
        from adaptctl.analysis.total_cost import episode_total, faded_after

        length = faded_after(self.problem.discount)
        count = max(RUNS, int(steps // max(EPISODE_STEPS, length if length < math.inf else 0)))
        most = max(steps // RUNS, EPISODE_STEPS)
        loop = self._simulation(most, 0, plant)
        start, found = loop.snapshot() if loop.engine == "compiled" else None, []
        for episode in range(first * count, (first + 1) * count):
            if start is None:
                loop = self._simulation(most, episode, plant)
            else:
                loop.restore(start, episode)
            found.append(episode_total(loop, self.problem, most))
        totals, over = np.array(found).T
        return totals, bool(over.all())

    def affordable_steps(self) -> int:
        model = self.design.model
        sensing = 100 * model.sensing.emission.size if model.sensors else 0
        steps = SIMULATION_WORK // (self.planned.decision_work + 200 + sensing)
        most = SIMPY_STEPS if self.design.why_simpy() else MOST_STEPS
        return int(np.clip(steps, FEWEST_STEPS, most))

    def evaluate(self, steps: int = MOST_STEPS) -> Figures:
        """Exactly if that can be done, or else from this many simulated steps in all."""
        found = self._exact_figures if self.chain_work <= EXACT_WORK else self._simulated(steps)
        if not self.objective.is_sum:
            return found
        totals = {
            gamma: Measure(total.value)
            for gamma in {math.inf, self.objective.gamma}
            if (total := self.exact_total(self.design.model, gamma)) and total.exact
        }
        if math.inf in totals:
            return replace(found, totals=totals, converged=True)
        runs, over = self.simulate_totals(steps)
        mean = float(runs.mean())
        totals[math.inf] = (
            Measure(math.inf) if self._is_forbidden(mean) else Measure(mean, runs=runs)
        )
        return replace(found, totals=totals, converged=over)

    def _simulated(self, steps: int) -> Figures:
        self.fresh_policy()  # so that it is planned before the threads begin
        with one_thread() if self.design.why_simpy() else nullcontext():
            runs = ordered_map(partial(self.simulate, steps // RUNS), range(RUNS))
        halves, deviations = map(np.array, zip(*runs, strict=True))
        mean, drift = float(halves.mean()), np.diff(halves).ravel()
        if self._is_forbidden(mean):
            return Figures(math.inf, math.inf)
        noise = DRIFT * drift.std(ddof=1) / math.sqrt(RUNS)
        deviation, rounding = float(deviations.mean()), 1e-16 * steps * abs(mean)
        settled = bool(abs(drift.mean()) <= max(noise, 1e-3 * deviation, rounding))
        rate = mean if math.isinf(self.design.controller.gamma) else None
        return Figures(mean, rate, 0.0, settled, runs=halves.mean(1), deviation=deviation)


def least_difference(design: Design, figures: Figures) -> float:
    """Costs near these figures that are closer than this count as equal."""
    assert design.costs is not None
    return 1e-10 * cost_scale(design.model, design.costs) + 1e-15 * abs(figures.cost)


def frozen_loop(
    design: Design, plan: ClosedLoop | None = None, ideal: bool = False, **settings: Any
) -> ClosedLoop:
    """The design's policy, planned on its true model, which never changes; nothing cools.

    `settings` replace the controller's, and `plan` is a loop with the same costs, horizon and
    gamma, whose plan this one shares. An `ideal` loop loses and delays nothing.
    """
    method = design.controller.method.replace("informed", "gibbs")
    own = design.components.keys() & {"controller"} if not settings else ()
    links = design.timing.model_dump(include={"output", "control", "patience", "first_control"})
    design = design.replace(
        controller={"method": method, "cooling": None} | settings,
        components={role: design.components[role] for role in own},
        guess=design.model,
        estimator=EstimatorSettings(method="none"),
        changes=(),
        initial_is="before-first-control",
        timing=TimingSettings() if ideal else TimingSettings(**links),
        missing=0.0 if ideal else design.missing,
    )
    policy = design.new_policy(design.model)
    if plan is not None:
        policy.adopt_plan(plan.policy)
    return ClosedLoop(design, policy)


def greedy_form(design: Design, plan: ClosedLoop | None = None, **settings: Any) -> ClosedLoop:
    return frozen_loop(design, plan, method="gibbs", temperature=0.0, **settings)


def rule_policy(design: Design, name: str) -> ClosedLoop:
    if design.rules[name].is_calendar:  # it waits for no output
        design = design.replace(missing=0.0, timing={"output": LinkSettings()})
    return frozen_loop(design, method="rule", rule=name)
