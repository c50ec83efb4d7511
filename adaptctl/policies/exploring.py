"""The long-run controller of a learner, which explores with nothing to tune.

Posterior sampling follows the plan of a drawn model for a whole episode. The default follows it
only if it promises more than the estimate, for a part that grows with the promise, and then acts on
the estimate. Draws seldom try what the estimate wrongly rules out, so two kinds of exploration are
also forced:

    random controls, held for random times, up to a regret that grows like n^power;
    u = argmin  Q(sigma, u) - bonus * n^power * sum over i of sigma[i] / (1 + visits[u, i]).
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.jit import inner, kernel
from adaptctl.arrays import Floats, Ints
from adaptctl.errors import within
from adaptctl.model.cells import discretised
from adaptctl.model.costs import Costs
from adaptctl.model.likelihood import write_likelihoods
from adaptctl.model.model import Parameters
from adaptctl.model.outputs import as_index, keep
from adaptctl.model.stakes import mean_costs
from adaptctl.planning import long_run
from adaptctl.planning.long_run import LongRunProblem, PointPlan
from adaptctl.planning.long_run.certainty import at_laws
from adaptctl.planning.long_run.point_based import FLOOR, Tilt, new_tilt, predict
from adaptctl.planning.long_run_q import QFunction, new_q_function, write_long_run_q
from adaptctl.policies.belief_graph import greedy_graph
from adaptctl.policies.contract import UNPREPARED, Policy, Setup, register
from adaptctl.policies.finite_state import FiniteStateController
from adaptctl.policies.long_run import GRAPH_NODES, GRAPH_SECONDS
from adaptctl.policies.settings import thresholds_for
from adaptctl.state import restore, snapshot

# Exploration grows like an allowance, which is sqrt(n) at n = EARLY. Its regret is measured in
# stakes: the most that one step could gain. Less is needed where known costs are seen (True).
EARLY = 200
POWER = {True: 0.3, False: 0.5}
RANDOM_STEPS = {True: 0.15, False: 2.5}
DRAWN_STEPS = (1.0, 12.0)  # the least and the most, times sqrt(P * N)
HOLD = 2.0  # a random control, held k times, is dropped with probability HOLD / (k + HOLD)
BONUS = 0.15
RECALLED = 256  # pairs, from which sigma is rebuilt under a new model
POINTS, BACKUPS = (32, 128), 40  # of a plan; the most points come after many steps
LONGEST_WAIT = 2000  # steps between plans, for an estimator that has no episodes of its own
CLOCK = np.dtype(
    [(name, np.int64) for name in ("pairs", "plans", "next_plan", "drawn_until", "held", "last")]
    + [("began", np.int64)]  # the pairs before the plant last started, as after a terminal state
    + [(name, np.float64) for name in ("credit", "stake", "bonus", "explored_to")]
    + [(name, np.bool_) for name in ("outdated", "drawing")],
    align=True,
)


class Guide(NamedTuple):
    """The model that is being followed, and its plan."""

    model: Parameters
    ahead: QFunction
    moves: Tilt  # by the costs alone, as the information state is


class ExploringState(NamedTuple):
    guide: Guide  # each plan replaces it
    latest: Parameters  # the newest estimate
    sigma: Floats
    living: Floats  # (N,) 0 for a terminal state, which gives no output; else 1
    controls: Ints  # (RECALLED,) a ring
    outputs: Floats
    visits: Floats  # (P, N)
    q: Floats
    likelihoods: Floats  # (N,) scratch
    clock: np.ndarray  # one of CLOCK


def _prepare(state: ExploringState) -> bool:
    clock = state.clock[0]
    if clock["drawing"] and clock["pairs"] >= clock["drawn_until"]:
        return False
    return not (clock["outdated"] and clock["pairs"] >= clock["next_plan"])


_is_prepared = inner(_prepare)


def _act(state: ExploringState, draw: float) -> int:
    if not _is_prepared(state):
        return UNPREPARED
    clock, q = state.clock[0], state.q
    write_long_run_q(state.guide.ahead, state.sigma, q)
    least, lowest, chosen = math.inf, math.inf, 0
    for u in range(q.size):
        novelty = 0.0
        for i in range(state.sigma.size):
            novelty += state.sigma[i] / (1.0 + state.visits[u, i])
        score = q[u] - (0.0 if clock["drawing"] else clock["bonus"] * novelty)
        least = min(least, q[u])
        if score < lowest - state.guide.ahead.tie:
            lowest, chosen = score, u
    held, clock["held"] = clock["held"], 0
    stays = held / (held + HOLD) if held * held < clock["pairs"] else 0.0
    if draw < stays or (clock["credit"] > 0.0 and not clock["drawing"]):
        u = clock["last"] if draw < stays else int((draw - stays) / (1.0 - stays) * q.size) % q.size
        price = max((q[u] - least) / clock["stake"], 1.0)
        if price * price <= clock["pairs"] + RECALLED:  # never a control that is ruinous
            clock["held"], clock["last"], chosen = held + 1 if draw < stays else 1, u, u
            clock["credit"] -= price
    return chosen


def _observe(state: ExploringState, control: int, output: float, cost: float) -> None:
    clock = state.clock[0]
    place = clock["pairs"] % RECALLED
    state.controls[place] = control
    keep(state.outputs, place, output)
    clock["pairs"] += 1
    for i in range(state.sigma.size):
        state.visits[control, i] += state.sigma[i]
    _advance(state, control, output)


@inner
def _advance(state: ExploringState, control: int, output: float) -> None:
    """sigma' = sigma @ G[u, y]. An output that no state explains counts as missing."""
    (model, ahead, moves), sigma, likelihoods = state.guide, state.sigma, state.likelihoods
    steps, named = ahead.steps, not write_likelihoods(model, control, output, likelihoods)
    predict(steps, moves, sigma, control, FLOOR)
    peak, total = -1e300, 0.0
    for j in range(sigma.size):
        peak, sigma[j] = max(peak, likelihoods[j]), 0.0
    for a in range(steps.begin[control], steps.begin[control + 1]):
        j = steps.state[a]
        shows = steps.emission[a, as_index(output)] if named else math.exp(likelihoods[j] - peak)
        possible = shows > 0.0 if named else likelihoods[j] > -math.inf
        mass = moves.mass[a] * max(shows, FLOOR) * state.living[j] if possible else 0.0
        sigma[j] += mass
        total += mass
    if total == 0.0:
        for a in range(steps.begin[control], steps.begin[control + 1]):
            sigma[steps.state[a]] += moves.mass[a] * state.living[steps.state[a]]
            total += moves.mass[a] * state.living[steps.state[a]]
    for j in range(sigma.size):
        sigma[j] = sigma[j] / total if total > 0.0 else 1.0 / sigma.size


@kernel
def _recall(state: ExploringState) -> None:
    clock = state.clock[0]
    for t in range(max(clock["pairs"] - RECALLED, clock["began"]), clock["pairs"]):
        _advance(state, state.controls[t % RECALLED], state.outputs[t % RECALLED])


def _set_model(state: ExploringState, estimate: Parameters) -> None:
    for entry in range(estimate.transition.size):
        state.latest.transition.flat[entry] = estimate.transition.flat[entry]
    for entry in range(estimate.emission.size):
        state.latest.emission.flat[entry] = estimate.emission.flat[entry]
    state.clock[0]["outdated"] = True


register(ExploringState, prepare=_prepare, act=_act, observe=_observe, set_model=_set_model)


class Hypothesis(NamedTuple):
    transition: Floats
    emission: Floats
    cost: Floats  # the learner's own table, which only it can read


class Course(NamedTuple):
    """A model, with any learned costs, and its plan: all that a guide is made from."""

    tables: Hypothesis
    plan: PointPlan


class ExploringPolicy(Policy):
    """Its finite memory is the policy graph of the estimate's plan, without exploration."""

    optimises = True
    state: ExploringState
    nodes, table_seconds = GRAPH_NODES, GRAPH_SECONDS

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        model, self._learner = setup.model, setup.learner
        shape, self._courses = model.transition.shape[:2], dict[str, Course]()
        self._posed: list[tuple[Hypothesis, LongRunProblem, Floats]] = []
        self._initial = model.initial.copy()
        self.thresholds = thresholds_for(model, setup.settings, False)
        first = Hypothesis(model.transition, model.parameters.emission, np.zeros((*shape, 2)))
        idle = PointPlan(model.initial[None], np.zeros((1, shape[1])), np.zeros(1, np.int64))
        self.state = ExploringState(
            self._guide(Course(first, idle)),
            model.parameters.copy(),
            model.initial.copy(),
            1.0 - model.stops,
            np.zeros(RECALLED, np.int64),
            np.zeros((RECALLED, *model.parameters.output_shape)),
            np.zeros(shape),
            np.zeros(shape[0]),
            np.zeros(shape[1]),
            np.zeros(1, CLOCK),
        )
        self.state.clock["outdated"], self.state.clock["stake"] = True, 1.0

    @classmethod
    def describe(cls, setup: Setup) -> str:
        return f"exploration {setup.settings.exploration}"

    @property
    def q(self) -> Floats:
        return self.state.q.copy()

    @property
    def plans(self) -> int:
        return int(self.state.clock[0]["plans"])

    def plan(self) -> None:
        clock = self.state.clock[0]
        if clock["outdated"] and clock["pairs"] >= clock["next_plan"]:
            with within("controller"):
                self._begin_episode()
        clock["drawing"] = clock["pairs"] < clock["drawn_until"]
        self._follow()
        self.state.sigma[:] = self._initial
        if clock["pairs"] - clock["began"] > RECALLED:
            self.state.sigma[:] = 1 / self._initial.size
        _recall(self.state)

    def restart(self) -> None:
        """The plant starts again. What was learned stays."""
        self.state.clock["began"], self.state.clock["held"] = self.state.clock["pairs"], 0
        self.state.sigma[:] = self._initial

    def _begin_episode(self) -> None:
        state, learner, settings = self.state, self._learner, self.setup.settings
        clock, latest = state.clock[0], state.latest.copy()
        costs = np.zeros(0) if learner is None else learner.state.cost.copy()
        estimate = self._replanned(
            "estimate", Hypothesis(latest.transition, latest.emission, costs)
        )
        steps = int(clock["pairs"])
        length = max(steps // 8, 4)  # of an episode
        clock["plans"] += 1
        clock["outdated"], clock["drawn_until"] = False, 0
        clock["next_plan"] = steps + settings.replan_every
        if learner is None:
            clock["next_plan"] = steps + max(min(length, LONGEST_WAIT), settings.replan_every)
        else:
            state.visits[...] = learner.state.visits
        if settings.exploration == "none":
            return
        if learner is not None:
            drawn = self._replanned("draw", Hypothesis._make(map(np.copy, learner.state.drawn)))
            if settings.exploration == "posterior-sampling":
                clock["drawn_until"] = np.iinfo(np.int64).max
                return
        stake, gap = self._stakes(estimate)
        taught = learner is not None and learner.state.sees_costs and self.setup.costs is not None
        allowance, growth = self._allowance(steps, POWER[taught])
        clock["stake"], clock["bonus"] = stake, BONUS * min(stake, gap + 0.01 * stake) * allowance
        clock["credit"] = min(clock["credit"], 0.0) + RANDOM_STEPS[taught] * growth
        if learner is not None:
            least, most = np.multiply(DRAWN_STEPS, math.sqrt(state.visits.size) * growth)
            promise = (self._gain(estimate) - self._gain(drawn)) / stake
            if promise > 0:
                clock["drawn_until"] = steps + round(min(least + promise * length, most))

    def _allowance(self, steps: int, power: float) -> tuple[float, float]:
        """With how much it has grown. A strong guess counts as steps already taken."""
        clock, learner = self.state.clock[0], self._learner
        head_start = 0.0 if learner is None else learner.stated_strength
        self.state.visits[...] += head_start
        memory = math.inf if learner is None else learner.memory
        grown, clock["explored_to"] = steps - clock["explored_to"], steps
        experience = min(steps, memory) + head_start * self.state.visits.size + 1
        allowance = math.sqrt(EARLY) * (experience / EARLY) ** power
        return allowance, grown * power * allowance / experience

    def _stakes(self, course: Course) -> tuple[float, float]:
        """The most that a step could gain, and the usual loss in Q of a random control."""
        problem, (points, vectors, _) = self._problem(course.tables)[0], course.plan
        costs, visits = self._costs(course.tables), self.state.visits + 1e-9
        means = mean_costs(self._parameters(course.tables), costs)
        usual = max(np.median(means), np.average(means, weights=visits))
        stake = usual - costs.table.min() if self.setup.costs else np.ptp(means)
        stake = stake if stake > 1e-9 * problem.unit else problem.unit
        q = long_run.q_values(problem, vectors, points)
        with np.errstate(invalid="ignore"):
            gaps = np.nan_to_num(q - q.min(axis=1, keepdims=True), posinf=stake)
        return float(stake), float(np.median(gaps.mean(axis=1)))

    def _gain(self, course: Course) -> float:
        """The plan's cost a step: what one more backup adds."""
        problem, (points, vectors, _) = self._problem(course.tables)[0], course.plan
        backed_up = float(long_run.q_values(problem, vectors, points[:1]).min())
        held = float(at_laws(points[:1], vectors, problem.gamma).min())
        return problem.origin + backed_up - problem.discount * held

    def _replanned(self, name: str, tables: Hypothesis) -> Course:
        problem, last = self._problem(tables)[0], self._courses.get("estimate")
        wanted = max(4 * problem.states, math.sqrt(self.state.clock[0]["pairs"]) / 4)
        points = int(np.clip(wanted, *POINTS))
        plan = long_run.replan(problem, last and last.plan, points=points, backups=BACKUPS)
        self._courses[name] = Course(tables, plan)
        return self._courses[name]

    def _parameters(self, tables: Hypothesis) -> Parameters:
        transition, emission, _ = tables
        return self.setup.model.parameters._replace(transition=transition, emission=emission).copy()

    def _costs(self, tables: Hypothesis) -> Costs:
        return self.setup.costs or self._learner.costs_of(tables.cost, self.setup.settings.gamma)

    def _problem(self, tables: Hypothesis) -> tuple[LongRunProblem, Floats]:
        """With the edges of its cells. The last two are kept."""
        for known, problem, thresholds in self._posed:
            if known is tables:
                return problem, thresholds
        model = self.setup.model.with_parameters(self._parameters(tables))
        thresholds = thresholds_for(model, self.setup.settings, False)
        seen, gamma = discretised(model, thresholds), self.setup.settings.gamma
        problem = long_run.problem_of(seen, self._costs(tables), gamma)
        self._posed = [*self._posed[-1:], (tables, problem, thresholds)]
        return problem, thresholds

    def _guide(self, course: Course) -> Guide:
        problem = self._problem(course.tables)[0]
        offset, law = problem.tilted
        # A forbidden control that was applied anyway says nothing of the state.
        finite = np.where(offset < math.inf, offset, 0.0)
        moves = new_tilt(problem.steps, problem.states)._replace(
            offset=finite, law=np.where(np.isnan(law), problem.law, np.fmax(law, FLOOR))
        )
        ahead = new_q_function(problem, np.unique(course.plan.vectors, axis=0))
        return Guide(self._parameters(course.tables), ahead, moves)

    def _follow(self) -> None:
        self.thresholds = self._problem(self._courses["estimate"].tables)[1]
        course = self._courses["draw" if self.state.clock[0]["drawing"] else "estimate"]
        self.set_state(self.state._replace(guide=self._guide(course)))

    def observe_first(self, output: float, belief: Floats | None) -> None:
        if belief is not None:
            self._initial[:] = self.state.sigma[:] = belief

    def planned_graph(self) -> long_run.PolicyGraph:
        """That of the estimate's plan, over the cells of `thresholds`."""
        if not self._courses:
            self.prepare()
        tables, plan = self._courses["estimate"]
        return long_run.plan_graph(self._problem(tables)[0], plan)

    def finite_memory(self, opening: bool = True) -> FiniteStateController:
        graph = greedy_graph(self.planned_graph(), self.state.q.size)
        return replace(graph, thresholds=self.thresholds)

    def _lasting(self) -> ExploringState:
        return self.state._replace(guide=None)  # type: ignore[arg-type]

    def snapshot(self) -> dict[str, np.ndarray]:
        saved = snapshot(self._lasting(), "controller")
        for name, course in self._courses.items():
            saved |= snapshot(course, f"controller.{name}")
        return saved

    def restore(self, saved: Mapping[str, Any]) -> None:
        restore(self._lasting(), saved, "controller")
        self._courses = {}
        for name in ("estimate", "draw"):
            if f"controller.{name}.plan.points" in saved:
                tables = (saved[f"controller.{name}.tables.{key}"] for key in Hypothesis._fields)
                plan = (saved[f"controller.{name}.plan.{key}"] for key in PointPlan._fields)
                self._courses[name] = Course(Hypothesis._make(tables), PointPlan._make(plan))
        if self._courses:
            self._follow()
