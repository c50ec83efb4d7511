"""Frankpitt and Baras's controller: mu(u) proportional to exp(-Q(sigma, u) / temperature).

Sigma is the information state of a window, and Q looks a fixed horizon ahead.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.jit import inner
from adaptctl.arrays import Floats
from adaptctl.errors import InputError, within
from adaptctl.planning.dense_steps import dense_steps, refresh
from adaptctl.planning.exact.two_state import EnvelopeWork, new_envelope_work, plan_two_states
from adaptctl.planning.lookahead import Lookahead, greedy_control, new_image, write_q
from adaptctl.planning.moving_horizon import Planner
from adaptctl.planning.problem import can_avoid_penalties
from adaptctl.planning.scale import unavoidable_penalty
from adaptctl.policies import window_memory
from adaptctl.policies.contract import UNPREPARED, Policy, Setup, register
from adaptctl.policies.cooling import Schedule, new_schedule, next_cooling, temperature_at
from adaptctl.policies.information_state import Information
from adaptctl.policies.settings import missing_costs
from adaptctl.policies.temperature import default_temperatures
from adaptctl.policies.window_memory import CURRENT, DELIVERED, OUTDATED, WindowMemory, chooses
from adaptctl.policies.window_policy import WindowPolicy
from adaptctl.state import arrays_of, restore, snapshot

FIRST_CAPACITY = 256
GROWTH = 8  # an approximate plan serves until the steps behind the estimate have grown by 1 / this
# The last two are the earliest decisions at which to plan, and to cool, again.
CLOCK = np.dtype([(name, np.int64) for name in ("decisions", "next_plan", "next_cooling")])


class GibbsState(NamedTuple):
    memory: WindowMemory
    ahead: Lookahead  # its weight and offset are the memory's
    envelope: EnvelopeWork
    schedule: Schedule
    temperature: Floats  # (1,)
    q: Floats  # (P,)
    clock: np.ndarray  # (1,) of CLOCK
    replan_every: int
    has_envelope: bool


@inner
def write_gibbs(q: Floats, temperature: float, resolution: float, mu: Floats) -> None:
    """`q` may be `mu` itself. At temperature 0, the first control within `resolution` wins."""
    if temperature == 0.0:
        greedy = greedy_control(q, resolution)
        for u in range(q.size):
            mu[u] = u == greedy
        return
    least, total = math.inf, 0.0
    for u in range(q.size):
        least = min(least, q[u])
    for u in range(q.size):
        mu[u] = math.exp(-(q[u] - least) / temperature)
        total += mu[u]
    for u in range(q.size):
        mu[u] /= total


@chooses(GibbsState)
def _choose(state: GibbsState, information: Information, mu: Floats) -> None:
    """With `information.keeps_mass`, the exponent is the paper's sum(sigma) * exp(Q / gamma)."""
    q, temperature, scale = state.q, state.temperature[0], state.memory.problem.scale
    write_q(state.memory.problem, state.ahead, information.sigma, q)
    if information.keeps_mass and temperature > 0.0:
        least = math.inf
        for u in range(q.size):
            least = min(least, q[u])
        log_best = information.log_mass[0] + (least + scale.shift) / scale.gamma
        for u in range(q.size):
            mu[u] = excess = q[u] - least
            if excess > 0.0:
                mu[u] = math.exp(log_best + math.log(abs(math.expm1(excess / scale.gamma))))
        q = mu
    write_gibbs(q, temperature, scale.resolution, mu)


@inner
def plan_is_due(state: Any) -> bool:
    clock = state.clock[0]
    return state.memory.clock[0]["stage"] != CURRENT and clock["decisions"] >= clock["next_plan"]


def _prepare(state: GibbsState) -> bool:
    memory, ahead, clock = state.memory, state.ahead, state.clock[0]
    if not plan_is_due(state) and memory.clock[0]["stage"] != DELIVERED:
        return True
    if memory.clock[0]["stage"] == OUTDATED:
        window_memory.take_up_estimate(memory)
        size = -1
        if state.has_envelope:
            size = plan_two_states(memory.problem, state.envelope, ahead.vectors)
        if size < 0:
            return False
        ahead.size[0] = size
    window_memory.make_current(memory)
    clock["next_plan"] = max(clock["next_plan"], clock["decisions"] + state.replan_every)
    return True


def act_on_schedule(state: Any, draw: float) -> int:
    clock = state.clock[0]
    if plan_is_due(state):
        return UNPREPARED
    if clock["decisions"] >= clock["next_cooling"]:
        state.temperature[0] = temperature_at(state.schedule, clock["decisions"])
        clock["next_cooling"] = next_cooling(state.schedule, clock["decisions"])
        state.memory.clock[0]["version"] += 1
    clock["decisions"] += 1
    return window_memory.draw_control(state, draw)


register(
    GibbsState,
    prepare=_prepare,
    act=act_on_schedule,
    observe=window_memory.observe,
    set_model=window_memory.set_model,
)


class TemperedPolicy(WindowPolicy):
    """It draws by Q. Before its first decision, its temperature is the one that cooling ends at."""

    optimises = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if setup.costs is None:
            raise InputError(f'{missing_costs(setup.model)}; or set controller.method = "random"')
        self.costs = setup.costs

    def new_schedule(self) -> Schedule:
        settings = self.setup.settings
        temperature = hot = settings.temperature or 0.0
        if settings.temperature is None or settings.cooling is not None:
            cool, hot = default_temperatures(self.setup.model, self.costs, settings.horizon)
            temperature = cool if settings.temperature is None else temperature
        return new_schedule(settings.cooling, temperature, hot)

    @classmethod
    def describe(cls, setup: Setup) -> str:
        return f"temperature {setup.settings.temperature:g}"

    @property
    def temperature(self) -> float:
        return float(self.state.temperature[0])

    @property
    def cooled(self) -> tuple[float, float] | None:
        cools = self.setup.settings.cooling is not None and self.plans
        return (self.state.schedule.start, self.temperature) if cools else None


class GibbsPolicy(TemperedPolicy):
    state: GibbsState

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        model, costs, settings = setup.model, self.costs, setup.settings
        memory = self.new_memory(costs, settings)
        problem, states = memory.problem, len(model.states)
        with within("controller"):
            if problem.scale.saturates and not can_avoid_penalties(problem, model.initial):
                worst = settings.horizon * costs.span + np.ptp(costs.final)
                if worst > problem.scale.trusted:
                    raise unavoidable_penalty(settings.gamma)
            if settings.energy == "as-printed" and np.isinf(settings.gamma):
                raise InputError(
                    "energy: the printed form needs a finite gamma; at inf it ignores costs"
                )
        schedule, dense = self.new_schedule(), dense_steps(problem)
        self.memory = memory = memory._replace(information=memory.information._replace(dense=dense))
        vectors, size = np.zeros((FIRST_CAPACITY, states)), np.zeros(1, np.int64)
        self.state = GibbsState(
            memory=memory,
            ahead=Lookahead(memory.weight, memory.offset, vectors, size, new_image(states), dense),
            envelope=new_envelope_work(problem),
            schedule=schedule,
            temperature=np.array([schedule.end]),
            q=np.zeros(len(model.controls)),
            clock=np.zeros(1, CLOCK),
            replan_every=settings.replan_every,
            has_envelope=states == 2 and settings.planner != "point-based",
        )
        self.shortfall = np.zeros(2)

    def _new_planner(self) -> Planner:
        settings = self.setup.settings
        learns = self.setup.learns and settings.method != "informed"
        return Planner(self.problem, settings.planner, settings.budget, learns)

    _planner = cached_property(_new_planner)

    def plan(self) -> None:
        plan = self._planner.plan()
        self._deliver(plan.vectors)
        if not plan.exact:
            self.shortfall[:] = self.shortfall[0] + 1, max(self.shortfall[1], plan.gap)
            steps = int(self.state.clock[0]["decisions"])
            self.state.clock["next_plan"] = steps + int(min(steps, self.setup.recall) / GROWTH)

    def adopt_plan(self, other: Policy) -> None:
        if isinstance(other, GibbsPolicy):
            other.prepare()
            self._deliver(other.state.ahead.vectors[: other.state.ahead.size[0]])
            self.shortfall[:] = other.shortfall

    def _deliver(self, vectors: Floats) -> None:
        if len(vectors) > len(self.state.ahead.vectors):
            self._make_room(2 * len(vectors))
        self.state.ahead.vectors[: len(vectors)] = vectors
        self.state.ahead.size[0] = len(vectors)
        refresh(self.state.ahead.dense, self.problem)
        self.memory.clock["stage"] = DELIVERED

    def _make_room(self, capacity: int) -> None:
        ahead = self.state.ahead
        vectors = np.zeros((capacity, ahead.vectors.shape[1]))
        self.set_state(self.state._replace(ahead=ahead._replace(vectors=vectors)))

    @property
    def q(self) -> Floats:
        return self.state.q + self.problem.scale.shift

    @property
    def decision_work(self) -> int:
        vectors = int(self.state.ahead.size[0])
        return super().decision_work + self.problem.emission.size * (vectors // 6)

    def __getstate__(self) -> dict[str, Any]:
        """A planner's bound machine code cannot be pickled; a new one goes on from its memory."""
        state = dict(vars(self))
        if "_planner" in state:
            state["_planner"] = self._new_planner()
            restore(state["_planner"].memory, snapshot(self._planner.memory))
        return state

    def snapshot(self) -> dict[str, np.ndarray]:
        memory = snapshot(self._planner.memory, "planner") if "_planner" in vars(self) else {}
        return super().snapshot() | snapshot(self.shortfall, "controller.shortfall") | memory

    def restore(self, saved: Mapping[str, Any]) -> None:
        capacity = len(saved.get("controller.ahead.vectors", self.state.ahead.vectors))
        if capacity != len(self.state.ahead.vectors):
            self._make_room(capacity)
        derived = {
            name: own for name, own in arrays_of(self.state, "controller") if ".dense." in name
        }
        super().restore({**saved, **derived})
        refresh(self.state.ahead.dense, self.problem)
        restore(self.shortfall, saved, "controller.shortfall")
        if not all(_agree(saved.get(name), own) for name, own in self.own_costs().items()):
            self.memory.clock["stage"], self.state.clock["next_plan"] = OUTDATED, 0
        vars(self).pop("_planner", None)
        if any(name.startswith("planner") for name in saved):
            restore(self._planner.memory, saved, "planner")


def _agree(saved: Any, own: np.ndarray) -> bool:
    return np.shape(saved) == own.shape and np.allclose(saved, own, rtol=1e-12, atol=0)
