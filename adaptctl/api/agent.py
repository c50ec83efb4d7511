"""The estimator and controller without a simulated plant, for a real process."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np

from adaptctl.analysis.regret.parts import CostCheck
from adaptctl.errors import InputError, located
from adaptctl.estimation.online.contract import HIDDEN
from adaptctl.formats.checkpoint import read_checkpoint, write_checkpoint
from adaptctl.inference.modelled_log import offset_filter
from adaptctl.loop import protocols
from adaptctl.loop.episodes import check_episodes, end_episode, restarter, show_first_state
from adaptctl.loop.identity import check_same_parts, described
from adaptctl.loop.noise import Role, stream
from adaptctl.loop.outputs import by_name, checked_index, checked_output, indexed_output
from adaptctl.loop.parts import (
    BayesianEstimator,
    BuiltInEstimator,
    ReadingScreen,
    new_learner,
    own_objects,
)
from adaptctl.model.costs import MAX_COST, Costs
from adaptctl.model.model import Model
from adaptctl.model.posterior import Posterior
from adaptctl.model.stages import renewing
from adaptctl.scenario.load import load, loads, naming
from adaptctl.scenario.scenario import Scenario
from adaptctl.scenario.takeover import taking_over
from adaptctl.state import restore, snapshot

CHECKED_STEPS = 4096


class Agent:
    """Call `act` for the first control, and then `step` with each output for the next.

    It makes the choices that a run of the same scenario would make on the same outputs, except
    that it starts, as `recommend` does, from `compare.start`.
    """

    def __init__(
        self,
        scenario: Scenario | str | Path,
        settings: Mapping[str, Any] | None = None,
        *,
        estimator: protocols.Estimator | None = None,
        controller: protocols.Controller | None = None,
    ) -> None:
        self.scenario = load(scenario, settings)
        given = {"estimator": estimator, "controller": controller}
        with naming(scenario):
            self._own = own_objects(self.scenario, given, roles=tuple(given))
            if self.scenario.estimator.method == "ls" and "estimator" not in self._own:
                raise InputError("estimator.method: ls needs true states, which an agent lacks")
            if episodic := self.scenario.model.stops.any():
                check_episodes(self.scenario, self._own)
            self._estimator, self._controller = new_learner(taking_over(self.scenario), self._own)
        self._restart = restarter(self._controller) if episodic else None
        self._screen = ReadingScreen(self.scenario, self._estimator)
        self._offsets = offset_filter(taking_over(self.scenario).model)
        self._described = {role: described(part) for role, part in self._own.items()}
        self.steps = 0  # outputs observed
        self._paid: deque[tuple[int, Any, float]] = deque(maxlen=CHECKED_STEPS)
        self._draws = 0
        self._chosen: int | None = None
        self._seek()

    def _seek(self) -> None:
        run = self.scenario.run
        self._noise = stream(run.seed, run.replicate, Role.CONTROL, self._draws)

    def start_in(self, state: str | int) -> str:
        """For an MDP: tell it the first state, or an episode's, and get the first control."""
        model = self.scenario.model
        if not self.scenario.guess.is_observed or "controller" in self._own:
            raise InputError("state: only the built-in controller of an MDP is told the first one")
        first = checked_index(by_name(state, model.states, "state"), len(model.states), "the state")
        if self._controller.optimises:
            show_first_state(self._controller, first)
            if self._chosen is not None:  # choose again, with the same draw
                self._draws, self._chosen = self._draws - 1, None
                self._seek()
        return self.act()

    def act(self) -> str:
        """The name of the control to apply. It stays the same until an output is observed."""
        if self._chosen is None:
            self._draws += 1
            self._chosen = self._controller.act(self._noise.random())
        return self.scenario.model.controls[self._chosen]

    def observe(
        self,
        output: str | float | Sequence[Any] | Mapping[str, Any] | None,
        control: str | int | None = None,
        *,
        cost: float | None = None,
    ) -> None:
        """Take in an output, or None if it is missing. Name `control` if another was applied.

        Of several sensors give a mapping by name, or a list in their order.
        An agent that sees costs needs the step's `cost`; give NaN where it is not known.
        """
        paid = _checked_cost(cost, self.scenario.estimator.sees_costs)
        model = self.scenario.model
        if control is not None:
            applied = checked_index(
                by_name(control, model.controls, "control"), len(model.controls), "the control"
            )
        elif self._chosen is not None:
            applied = self._chosen
        else:
            raise InputError("an output follows a control: call act() first, or pass control=")
        value = checked_output(indexed_output(output, model), model, self._screen.state.on)
        self.act()  # as in a run, each step has a decision: plans and cooling count them
        value = self._screen.check(applied, value)
        if self._offsets:
            value = self._offsets.corrected(applied, value)
        if self._estimator.update(applied, value, HIDDEN, HIDDEN, paid):
            self._controller.set_model(self._estimator.estimate)
        self._controller.observe(applied, value, paid)
        self._paid.append((applied, value if isinstance(value, float) else np.copy(value), paid))
        self.steps, self._chosen = self.steps + 1, None

    def step(
        self,
        output: str | float | Sequence[Any] | Mapping[str, Any] | None,
        control: str | int | None = None,
        *,
        cost: float | None = None,
    ) -> str:
        """`observe`, and then `act`."""
        self.observe(output, control, cost=cost)
        return self.act()

    def end_episode(self, *, cost: float | None = None) -> str:
        """In place of `step`, when the plant has reached a terminal state: start the next."""
        model = self.scenario.model
        if model.renewed and (renewals := np.flatnonzero(renewing(model))).size:
            return self.step(None, int(renewals[0]), cost=cost)  # any belief then gives way
        if self._restart is None:
            raise InputError("model.terminal: names no state that ends an episode")
        paid = _checked_cost(cost, self.scenario.estimator.sees_costs)
        applied = self.scenario.model.controls.index(self.act())
        end_episode(self._estimator, self._controller, applied, paid)
        self._restart()
        if self._offsets:
            self._offsets.restart()
        self.steps, self._chosen = self.steps + 1, None
        return self.act()

    def cost_check(self) -> CostCheck | None:
        """The costs that `estimate` predicts for the latest steps, against those passed as `cost`.

        If they have `parted`, the labels may be swapped. None until 400 costs have been passed
        since the agent was made or loaded.
        """
        from adaptctl.analysis.regret.cost_check import cost_check

        if self.costs is None or not self._paid:
            return None
        controls, outputs, paid = map(np.array, zip(*self._paid, strict=True))
        return cost_check(self.estimate, self.costs, controls.astype(np.int32), outputs, paid)

    @property
    def estimate(self) -> Model:
        return self.scenario.guess.with_parameters(self._estimator.estimate)

    @property
    def costs(self) -> Costs | None:
        """The known costs, or else the mean of each control's in each state of `estimate`."""
        if not self.scenario.estimator.learns_costs:
            return self.scenario.costs
        assert isinstance(self._estimator, BayesianEstimator)
        return self._estimator.learner.costs_of(self._estimator.learner.state.cost, math.inf)

    @property
    def posterior(self) -> Posterior | None:
        """How sure `estimate` is; None unless the estimator is `bayesian` or `rml`."""
        if not isinstance(self._estimator, BuiltInEstimator):
            return None
        return self._estimator.posterior()

    @property
    def set_aside(self) -> int:
        """How many readings were wild or stuck, and so were treated as missing."""
        return self._screen.set_aside

    def save(self, path: str | Path) -> None:
        """Write one file. An agent's earlier file is replaced only once the new one is whole."""
        if Path(path).exists():
            with located("will not overwrite"):
                _read(Path(path))
        header: dict[str, Any] = {
            "kind": "agent",
            "scenario": self.scenario.to_toml(),
            "own": self._described,
        }
        header["clock"] = [self.steps, self._draws, self._chosen]
        arrays = self._screen.snapshot() | self._estimator.snapshot() | self._controller.snapshot()
        arrays |= snapshot(self._offsets.unit, "offsets") if self._offsets else {}
        write_checkpoint(Path(path), header, arrays)

    @classmethod
    def load(
        cls,
        path: str | Path,
        *,
        estimator: protocols.Estimator | None = None,
        controller: protocols.Controller | None = None,
    ) -> Self:
        """Continue a saved agent. The file runs no code, so pass your own parts anew."""
        header, arrays = _read(Path(path))
        with located(path):
            scenario = loads(header["scenario"])
            own = {*header["own"], *scenario.components}
            for role, part in {"estimator": estimator, "controller": controller}.items():
                if (role in own) != (part is not None):
                    advice = f"pass one as {role}=" if part is None else "it had none"
                    raise InputError(f"your own {role} must match the saved agent's: {advice}")
            agent = cls(scenario, estimator=estimator, controller=controller)
            check_same_parts(header["own"], agent._described)
            for saved in (agent._screen, agent._estimator, agent._controller):
                saved.restore(arrays)
            if agent._offsets:
                restore(agent._offsets.unit, arrays, "offsets")
        agent.steps, agent._draws, agent._chosen = header["clock"]
        agent._seek()
        return agent


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    header, arrays = read_checkpoint(path)
    if header.get("kind") != "agent":
        raise InputError(f"{path}: is not a saved agent")
    return header, arrays


def _checked_cost(cost: Any, needed: bool) -> float:
    if cost is None and needed:
        raise InputError(
            "cost: this agent learns from costs (estimator.sees_costs), so pass each step's as "
            "cost=, or NaN where it is not known"
        )
    if cost is not None and (not isinstance(cost, Real) or abs(float(cost)) > MAX_COST):
        raise InputError(f"cost: should be a number within {MAX_COST:g} of zero, not {cost!r:.60}")
    return math.nan if cost is None else float(cost)
