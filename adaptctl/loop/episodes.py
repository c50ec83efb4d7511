"""The driver of episodes: a terminal state gives no output, and `initial` starts the next one."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.errors import InputError
from adaptctl.estimation.online.contract import HIDDEN
from adaptctl.loop.design import Design
from adaptctl.loop.noise import Role, stream
from adaptctl.loop.parts import BayesianEstimator, Parts
from adaptctl.model.sampling import sample_index
from adaptctl.policies.contract import Policy


def check_episodes(design: Design, own: Iterable[str]) -> None:
    """Refuse parts that cannot be told of an end."""
    for role in own:
        raise InputError(f"model.terminal: your own {role} cannot be told that an episode ended")
    method = design.estimator.method
    if method == "none" or design.controller.method == "informed":
        return
    if method != "bayesian":
        raise InputError(
            f"estimator.method: '{method}' cannot be told that an episode ended, so with "
            "model.terminal choose 'bayesian'"
        )
    plans = design.controller.method == "gibbs" and len(design.model.controls) > 1
    if plans and not design.controller.explores_in_episodes:
        raise InputError(
            "controller: the Gibbs controller cannot learn with model.terminal. Remove its "
            "horizon, window, temperature and cooling"
        )


def restarter(fresh: Policy) -> Callable[[], None]:
    """What makes a policy forget every step. One that has no plan to keep is simply rewound."""
    return getattr(fresh, "restart", None) or partial(fresh.restore, fresh.snapshot())


def show_first_state(policy: Policy, state: int) -> None:
    policy.observe_first(state, np.eye(1, len(policy.setup.model.states), state)[0])


def end_episode(estimator: object, policy: Policy, control: int, cost: float) -> None:
    """Tell a learner of a step that reached a terminal state."""
    if isinstance(estimator, BayesianEstimator):
        if estimator.learner.end_episode(control, cost):
            policy.set_model(estimator.estimate)
        policy.observe(control, math.nan, cost)


class EpisodeDriver:
    """Nothing is delayed, so a step needs no messages."""

    def __init__(self, design: Design, parts: Parts, shows_first: bool) -> None:
        if not design.timing.instant or design.timing.log_messages:
            raise InputError("timing: is not supported with model.terminal")
        self._design, self._parts, self._shows_first = design, parts, shows_first
        self._restart = restarter(parts.controller)
        self.age, self.paid = 0, 0.0  # of the episode under way
        self.count, self.steps = 0, 0  # of those that ended
        self.mean, self.scatter = 0.0, 0.0  # of their costs; the sum of squared deviations

    def advance(self, draws: Floats, stop: int, replicate: int) -> None:
        design, plant, policy = self._design, self._parts.plant, self._parts.controller
        state, screen, stops = plant.state, self._parts.screen.check, design.model.stops.tolist()
        discount = design.costs.discount if design.costs else 1.0
        noise = stream(design.run.seed, replicate, Role.EPISODE, self.count)
        estimator = self._parts.estimator
        learns = isinstance(estimator, BayesianEstimator)
        for step in range(state.step, stop):
            place = step % draws.size
            control = policy.act(draws.item(place))
            output, cost = plant.step(control), state.recent.cost.item(place)
            self.age, self.paid = self.age + 1, self.paid + discount**self.age * cost
            if stops[state.state]:
                self._count_episode()
                state.recent.output[place] = math.nan
                state.clock["state"] = sample_index(design.model.initial, noise.random())
                end_episode(estimator, policy, control, cost)
                self._restart()
                if self._shows_first:
                    show_first_state(policy, state.state)
                continue
            output = screen(control, output)
            if learns and estimator.update(control, output, HIDDEN, HIDDEN, cost):
                policy.set_model(estimator.estimate)
            policy.observe(control, output, cost)

    def _count_episode(self) -> None:
        self.count, self.steps = self.count + 1, self.steps + self.age
        surprise = self.paid - self.mean
        self.mean += surprise / self.count
        self.scatter += surprise * (self.paid - self.mean)
        self.age, self.paid = 0, 0.0

    def snapshot(self) -> dict[str, np.ndarray]:
        return {f"episodes.{name}": np.array(getattr(self, name)) for name in _SAVED}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        for name in _SAVED:
            setattr(self, name, saved[f"episodes.{name}"].item())


_SAVED = ("age", "paid", "count", "steps", "mean", "scatter")
