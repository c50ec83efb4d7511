"""The long-run controller of a learner, which explores with nothing to tune.

Posterior sampling follows the plan of a drawn model for a whole episode. The default acts on the
estimate, and departs from it in three ways, each paid for by the estimate's gap in Q:

    it follows a suspect draw that promises more, until it has spent a share of its *doubt*: the
        regret that the estimate's plan would have in this episode, if the draw were true;
    u = argmin  Q(sigma, u) - optimism * novelty(sigma, u) * (how much lower that Q might be)
                            - width * sqrt(novelty(sigma, u) * (the variance of its outcome));
    it holds a few random controls for random times.

The last two grow like a small power of the steps. They try what no draw thinks worth trying.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.jit import inner, kernel, subroutine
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
from adaptctl.policies.contract import UNPREPARED, Policy, Setup, register
from adaptctl.policies.finite_state import FiniteStateController
from adaptctl.policies.long_run import GRAPH_NODES, GRAPH_SECONDS
from adaptctl.policies.settings import thresholds_for
from adaptctl.state import restore, snapshot

# Forced exploration grows like an allowance, which is sqrt(n) at n = EARLY. Regret is measured in
# stakes: the most that one step could gain. Less is needed where known costs are seen, or where
# named parameters let one row teach of another (True).
EARLY = 200
POWER = {True: 0.2, False: 0.5}
# Lest bad luck last for most of a long run, it is at least this much of sqrt(n), up to ENOUGH.
LATE, ENOUGH = 0.18, 120.0
RANDOM_STEPS = {True: 0.12, False: 2.0}
OPTIMISM = 0.055
HOPE, SURPRISE = 3.0, 0.25  # a Q might be lower by at most this many gaps, plus this many stakes
# Draws cover a curved ridge poorly. The width is this, with as many ridges as rows, at WIDE steps.
WIDTH, WIDE, WIDTH_POWER = 1.2, 1e5, 0.25
WORTH = 0.45  # the share of the doubt that is spent
DRAWN_MOST = {True: 0.25, False: 0.1}  # times sqrt(P * N * episode): some doubts never end
HOLD = 2.0  # a random control, held k times, is dropped with probability HOLD / (k + HOLD)
RECALLED = 256  # pairs, from which sigma is rebuilt under a new model
POINTS, BACKUPS = (32, 128), 40  # of a plan; the most points come after many steps
EARLY_POINTS = 48  # the most, while episodes are short and the estimate is rough
LONGEST_WAIT = 2000  # steps between plans, for an estimator that has no episodes of its own
LONGEST_DOUBT = 8192  # steps that count toward it, since a draw is not tested until the next refit
CLOCK = np.dtype(
    [(name, np.int64) for name in ("pairs", "plans", "next_plan", "held", "last")]
    + [("episode", np.int64)]  # the learner's that is planned for, by the step at which it ends
    + [("began", np.int64)]  # the pairs before the plant last started, as after a terminal state
    + [
        (name, np.float64)
        for name in ("credit", "drawn_credit", "stake", "optimism", "explored_to")
    ]
    + [("outdated", np.bool_), ("width", np.float64)],
    align=True,
)


class Guide(NamedTuple):
    """The model that is being followed, and its plan."""

    model: Parameters
    ahead: QFunction
    moves: Tilt  # by the costs alone, as the information state is


class View(NamedTuple):
    """The plant as one model has it."""

    guide: Guide  # each plan replaces it
    sigma: Floats
    q: Floats


class ExploringState(NamedTuple):
    main: View  # of the estimate; or of the draw, in plain posterior sampling
    rival: View  # of the draw, kept up only while it is followed
    latest: Parameters  # the newest estimate
    living: Floats  # (N,) 0 for a terminal state, which gives no output; else 1
    controls: Ints  # (RECALLED,) a ring
    outputs: Floats
    visits: Floats  # (P, N)
    unknown: Floats  # (P, N, N) the inverse of I + the sum of sigma sigma' where a control was used
    hoped: Floats  # (P,)
    outcomes: Floats  # (P, N, 2) the mean and variance of a cost plus the next state's least value
    likelihoods: Floats  # (N,) scratch
    clock: np.ndarray  # one of CLOCK


def _prepare(state: ExploringState) -> bool:
    clock = state.clock[0]
    return not (clock["outdated"] and clock["pairs"] >= clock["next_plan"])


_is_prepared = inner(_prepare)


@subroutine
def _greedy(view: View) -> int:
    """It leaves Q in the view."""
    write_long_run_q(view.guide.ahead, view.sigma, view.q)
    best = 0
    for u in range(view.q.size):
        best = u if view.q[u] < view.q[best] - view.guide.ahead.tie else best
    return best


@inner
def _novelty(state: ExploringState, u: int) -> float:
    """About 1 / (1 + the times that u was applied): in these states, or at a belief like this."""
    sigma, by_state, by_belief = state.main.sigma, 0.0, 0.0
    for i in range(sigma.size):
        by_state += sigma[i] / (1.0 + state.visits[u, i])
        for j in range(sigma.size):
            by_belief += sigma[i] * state.unknown[u, i, j] * sigma[j]
    return max(by_state, by_belief)


@inner
def _variance(outcomes: Floats, sigma: Floats) -> float:
    mean, variance = 0.0, 0.0
    for i in range(sigma.size):
        mean += sigma[i] * outcomes[i, 0]
    for i in range(sigma.size):
        variance += sigma[i] * (outcomes[i, 1] + (outcomes[i, 0] - mean) ** 2)
    return variance


@inner
def _count_belief(inverse: Floats, sigma: Floats, image: Floats) -> None:
    """Add sigma sigma' to the matrix whose inverse this is, as Sherman and Morrison do."""
    scale = 1.0
    for i in range(sigma.size):
        image[i] = 0.0
        for j in range(sigma.size):
            image[i] += inverse[i, j] * sigma[j]
        scale += sigma[i] * image[i]
    for i in range(sigma.size):
        for j in range(sigma.size):
            inverse[i, j] -= image[i] * image[j] / scale


def _act(state: ExploringState, draw: float) -> int:
    if not _is_prepared(state):
        return UNPREPARED
    clock, sigma, q = state.clock[0], state.main.sigma, state.main.q
    chosen = _greedy(state.main)
    least, ruinous = q[chosen], math.sqrt(clock["pairs"] + RECALLED) * clock["stake"]
    if clock["drawn_credit"] > 0.0:
        u = _greedy(state.rival)
        if q[u] - least <= ruinous:
            clock["drawn_credit"] -= q[u] - least
            return u
    lowest, greedy = math.inf, chosen
    for u in range(q.size if clock["optimism"] else 0):
        if q[u] - least <= ruinous:
            hope = min(q[u] - state.hoped[u], HOPE * (q[u] - least)) + SURPRISE * clock["stake"]
            novelty = _novelty(state, u)
            score = q[u] - clock["optimism"] * novelty * hope
            if clock["width"]:
                score -= clock["width"] * math.sqrt(novelty * _variance(state.outcomes[u], sigma))
            if score < lowest - state.main.guide.ahead.tie:
                lowest, chosen = score, u
    if chosen != greedy:
        _count_belief(state.unknown[chosen], sigma, state.likelihoods)
    held, clock["held"] = clock["held"], 0
    stays = held / (held + HOLD) if held * held < clock["pairs"] else 0.0
    if draw < stays or clock["credit"] > 0.0:
        u = clock["last"] if draw < stays else int((draw - stays) / (1.0 - stays) * q.size) % q.size
        if q[u] - least <= ruinous:
            clock["held"], clock["last"], chosen = held + 1 if draw < stays else 1, u, u
            clock["credit"] -= max((q[u] - least) / clock["stake"], 1.0)
    return chosen


def _observe(state: ExploringState, control: int, output: float, cost: float) -> None:
    clock = state.clock[0]
    place = clock["pairs"] % RECALLED
    state.controls[place] = control
    keep(state.outputs, place, output)
    clock["pairs"] += 1
    for i in range(state.living.size):
        state.visits[control, i] += state.main.sigma[i]
    _advance(state.main, control, output, state.living, state.likelihoods)
    if clock["drawn_credit"] > 0.0:
        _advance(state.rival, control, output, state.living, state.likelihoods)


@subroutine
def _advance(view: View, control: int, output: float, living: Floats, likelihoods: Floats) -> None:
    """sigma' = sigma @ G[u, y]. An output that no state explains counts as missing."""
    (model, ahead, moves), sigma, _ = view
    steps, named = ahead.steps, not write_likelihoods(model, control, output, likelihoods)
    predict(steps, moves, sigma, control, FLOOR)
    peak, total = -1e300, 0.0
    for j in range(sigma.size):
        peak, sigma[j] = max(peak, likelihoods[j]), 0.0
    for a in range(steps.begin[control], steps.begin[control + 1]):
        j = steps.state[a]
        shows = steps.emission[a, as_index(output)] if named else math.exp(likelihoods[j] - peak)
        possible = shows > 0.0 if named else likelihoods[j] > -math.inf
        mass = moves.mass[a] * max(shows, FLOOR) * living[j] if possible else 0.0
        sigma[j] += mass
        total += mass
    for a in range(steps.begin[control], steps.begin[control + 1] if total == 0.0 else 0):
        sigma[steps.state[a]] += moves.mass[a] * living[steps.state[a]]
        total += moves.mass[a] * living[steps.state[a]]
    for j in range(sigma.size):
        sigma[j] = sigma[j] / total if total > 0.0 else 1.0 / sigma.size


@kernel
def _recall(state: ExploringState, initial: Floats) -> float:
    """Rebuild both sigmas. Gives the regret a step of the estimate's plan, if the draw is true."""
    clock, main, rival = state.clock[0], state.main, state.rival
    first, regret = max(clock["pairs"] - RECALLED, 0), 0.0
    for t in range(first, clock["pairs"] + 1):
        for j in range(initial.size if t in (first, clock["began"]) else 0):
            known = t in (0, clock["began"])
            main.sigma[j] = rival.sigma[j] = initial[j] if known else 1.0 / initial.size
        if t == clock["pairs"]:
            break
        least = rival.q[_greedy(rival)]
        loss = rival.q[_greedy(main)] - least
        regret += loss if loss < math.inf else 0.0
        control, output = state.controls[t % RECALLED], state.outputs[t % RECALLED]
        _advance(main, control, output, state.living, state.likelihoods)
        _advance(rival, control, output, state.living, state.likelihoods)
    return regret / max(clock["pairs"] - first, 1)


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
        guide = self._guide(Course(first, idle))
        self.state = ExploringState(
            View(guide, model.initial.copy(), np.zeros(shape[0])),
            View(guide, model.initial.copy(), np.zeros(shape[0])),
            model.parameters.copy(),
            np.where(model.stops, 0.0, 1.0),
            np.zeros(RECALLED, np.int64),
            np.zeros((RECALLED, *model.parameters.output_shape)),
            np.zeros(shape),
            np.zeros(model.transition.shape),
            np.zeros(shape[0]),
            np.zeros((*shape, 2)),
            np.zeros(shape[1]),
            np.zeros(1, CLOCK),
        )
        self.state.clock[["outdated", "stake", "episode"]] = True, 1.0, -1

    @classmethod
    def describe(cls, setup: Setup) -> str:
        return f"exploration {setup.settings.exploration}"

    @property
    def q(self) -> Floats:
        return self.state.main.q.copy()

    @property
    def plans(self) -> int:
        return int(self.state.clock[0]["plans"])

    def plan(self) -> None:
        state, learner, settings = self.state, self._learner, self.setup.settings
        clock, latest = state.clock[0], state.latest.copy()
        steps = int(clock["pairs"])
        length = max(steps // 8, 4)  # of an episode
        clock["outdated"], clock["next_plan"] = False, steps + settings.replan_every
        if learner is None:
            clock["next_plan"] = steps + max(min(length, LONGEST_WAIT), settings.replan_every)
        elif clock["episode"] == learner.state.clock[0]["next_fit"]:
            return  # it only made room in its buffer
        else:
            clock["episode"] = learner.state.clock[0]["next_fit"]
            state.visits[...] = learner.state.visits
            length = int(min(length, learner.memory / 8 + 4, LONGEST_DOUBT))
        clock["plans"] += 1
        costs = np.zeros(0) if learner is None else learner.state.cost.copy()
        with within("controller"):
            estimate = self._planned(Hypothesis(latest.transition, latest.emission, costs))
            self._courses = {"estimate": estimate, "draw": estimate}
            if settings.exploration == "auto":
                self._set_budgets(estimate, length)
            elif settings.exploration == "posterior-sampling":
                self._courses["draw"] = next(self._draws(slice(1)))
        self._follow()
        _recall(self.state, self._initial)

    def _draws(self, which: slice) -> Iterator[Course]:
        for tables in zip(*self._learner.draws.at(which), strict=True) if self._learner else ():
            yield self._planned(Hypothesis._make(map(np.copy, tables)))

    def _set_budgets(self, estimate: Course, length: int) -> None:
        clock, learner = self.state.clock[0], self._learner
        stake, steps = self._stake(estimate), int(clock["pairs"])
        taught = learner is not None and learner.state.sees_costs and self.setup.costs is not None
        taught |= learner is not None and learner.state.theta.size > 0
        allowance, growth = self._allowance(steps, POWER[taught])
        clock["stake"], clock["optimism"] = stake, OPTIMISM * allowance
        self.state.hoped[:] = self._hoped(estimate)
        if learner is not None:
            prior = (1 + learner.stated_strength) * np.eye(self.state.living.size)
            self.state.unknown[...] = np.linalg.inv(learner.state.moments[0] + prior)
            ridges = min(learner.state.clock[0]["ridges"] / self.state.visits.size, 1.0)
            age = min(steps, learner.memory) / WIDE
            clock["width"] = WIDTH * math.sqrt(ridges) * age**WIDTH_POWER
            self.state.outcomes[...] = self._outcomes(estimate)
        clock["credit"] = min(clock["credit"], 0.0) + RANDOM_STEPS[taught] * growth

        doubt, gain, guide = 0.0, self._gain(estimate), self._guide(estimate)
        for draw in self._draws(slice(1, None)):
            if self._gain(draw) < gain:
                found = _recall(self._guided(guide, self._guide(draw)), self._initial)
                if found > doubt:
                    doubt, self._courses["draw"] = found, draw
        most = DRAWN_MOST[taught] * stake * math.sqrt(self.state.visits.size * length)
        clock["drawn_credit"] = min(clock["drawn_credit"], 0.0) + min(WORTH * doubt * length, most)

    def restart(self) -> None:
        """The plant starts again. What was learned stays."""
        self.state.clock["began"], self.state.clock["held"] = self.state.clock["pairs"], 0
        self.state.main.sigma[:] = self.state.rival.sigma[:] = self._initial

    def _allowance(self, steps: int, power: float) -> tuple[float, float]:
        """With how much it has grown. A strong guess counts as steps already taken."""
        clock, learner = self.state.clock[0], self._learner
        head_start = 0.0 if learner is None else learner.stated_strength
        self.state.visits[...] += head_start
        memory = math.inf if learner is None else learner.memory
        grown, clock["explored_to"] = steps - clock["explored_to"], steps
        experience = min(steps, memory) + head_start * self.state.visits.size + 1
        allowance = math.sqrt(EARLY) * (experience / EARLY) ** power
        least = min((LATE * math.sqrt(experience), 0.5), (ENOUGH, 0.0))
        allowance, power = max((allowance, power), least)
        return allowance, grown * power * allowance / experience

    def _stake(self, course: Course) -> float:
        """The most that a step could gain."""
        costs, unit = self._costs(course.tables), self._problem(course.tables)[0].unit
        means = mean_costs(self._parameters(course.tables), costs)
        usual = max(np.median(means), np.average(means, weights=self.state.visits + 1e-9))
        stake = usual - costs.table.min() if self.setup.costs else np.ptp(means)
        return float(stake) if stake > 1e-9 * unit else unit

    def _hoped(self, course: Course) -> Floats:
        """The least that each control's Q could be: its least cost, and then the best state."""
        problem = self._problem(course.tables)[0]
        costs = np.minimum.reduceat(problem.steps.cost, problem.first[: -1 : problem.states])
        costs = costs if self.setup.costs else np.full(costs.size, costs.min())
        return costs + problem.discount * course.plan.vectors.min()

    def _outcomes(self, course: Course) -> Floats:
        problem = self._problem(course.tables)[0]
        steps, first = problem.steps, problem.first[:-1]
        later = problem.discount * course.plan.vectors.min(axis=0)
        outcomes = np.nan_to_num(steps.cost + later[steps.state[steps.arrival]], posinf=0.0)
        mean = np.add.reduceat(steps.law * outcomes, first)
        misses = outcomes - mean.repeat(np.diff(problem.first))
        variance = np.add.reduceat(steps.law * misses**2, first)
        return np.stack([mean, variance], axis=1).reshape(self.state.outcomes.shape)

    def _gain(self, course: Course) -> float:
        """The plan's cost a step: what one more backup adds. Or its total, if there is an end."""
        problem, (points, vectors, _) = self._problem(course.tables)[0], course.plan
        backed_up = float(long_run.q_values(problem, vectors, points[:1]).min())
        if problem.ends:
            return backed_up - float(vectors[:, problem.ended].min())
        held = float(at_laws(points[:1], vectors, problem.gamma).min())
        return problem.origin + backed_up - problem.discount * held

    def _planned(self, tables: Hypothesis) -> Course:
        problem, last = self._problem(tables)[0], self._courses.get("estimate")
        root = math.sqrt(self.state.clock[0]["pairs"])
        wanted = max(min(4 * problem.states, max(EARLY_POINTS, root)), root / 4)
        points = int(np.clip(wanted, *POINTS))
        plan = long_run.replan(problem, last and last.plan, points=points, backups=BACKUPS)
        return Course(tables, plan)

    def _parameters(self, tables: Hypothesis) -> Parameters:
        transition, emission, _ = tables
        return self.setup.model.parameters._replace(transition=transition, emission=emission).copy()

    def _costs(self, tables: Hypothesis) -> Costs:
        return self.setup.costs or self._learner.costs_of(tables.cost, self.setup.settings.gamma)

    def _problem(self, tables: Hypothesis) -> tuple[LongRunProblem, Floats]:
        """With the edges of its cells. The last few are kept."""
        for known, problem, thresholds in self._posed:
            if known is tables:
                return problem, thresholds
        model = self.setup.model.with_parameters(self._parameters(tables))
        thresholds = thresholds_for(model, self.setup.settings, False)
        seen, gamma = discretised(model, thresholds, quickly=True), self.setup.settings.gamma
        problem = long_run.problem_of(seen, self._costs(tables), gamma)
        self._posed = [*self._posed[-3:], (tables, problem, thresholds)]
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
        estimate, draw = self._courses["estimate"], self._courses["draw"]
        main = rival = self._guide(draw)
        if draw is not estimate and self.setup.settings.exploration == "auto":
            main = self._guide(estimate)
        self.set_state(self._guided(main, rival))

    def _guided(self, main: Any, rival: Any) -> ExploringState:
        state = self.state
        return state._replace(
            main=state.main._replace(guide=main), rival=state.rival._replace(guide=rival)
        )

    def observe_first(self, output: float, belief: Floats | None) -> None:
        if belief is not None:
            self._initial[:] = self.state.main.sigma[:] = self.state.rival.sigma[:] = belief

    def planned_graph(self) -> long_run.PolicyGraph:
        """That of the estimate's plan, over the cells of `thresholds`."""
        if not self._courses:
            self.prepare()
        tables, plan = self._courses["estimate"]
        return long_run.plan_graph(self._problem(tables)[0], plan)

    def finite_memory(self, opening: bool = True) -> FiniteStateController:
        controls = self.state.main.q.size
        return FiniteStateController.of_graph(self.planned_graph(), controls, self.thresholds)

    def snapshot(self) -> dict[str, np.ndarray]:
        saved = snapshot(self._guided(None, None), "controller")
        for name, course in self._courses.items():
            saved |= snapshot(course, f"controller.{name}")
        return saved

    def restore(self, saved: Mapping[str, Any]) -> None:
        restore(self._guided(None, None), saved, "controller")
        self._courses = {}
        for name in ("estimate", "draw"):
            if f"controller.{name}.plan.points" in saved:
                tables = (saved[f"controller.{name}.tables.{key}"] for key in Hypothesis._fields)
                plan = (saved[f"controller.{name}.plan.{key}"] for key in PointPlan._fields)
                self._courses[name] = Course(Hypothesis._make(tables), PointPlan._make(plan))
        if self._courses:
            self._follow()
