"""Everything that defines a closed loop, already checked. A Scenario is one."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from adaptctl.arrays import Floats
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.loop.settings import SIMPY_STEPS, RunSettings, TimingSettings
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model
from adaptctl.policies.contract import Policy, Setup
from adaptctl.policies.methods import policy_class
from adaptctl.policies.rules import Rule
from adaptctl.policies.settings import ControllerSettings, thresholds_for
from adaptctl.settings import Settings


@dataclass(frozen=True)
class PlantChange:
    """From step `at`, the plant moves linearly to `model` over `over` steps."""

    at: int
    over: int
    model: Model


class Design:
    """It never changes once it is built: `replace` gives another."""

    model: Model  # the true one
    costs: Costs | None
    guess: Model  # the true model where there is no guess
    has_guess: bool
    has_plant: bool  # or else `model` gives only names, for an agent or the user's own plant
    missing: float
    initial_is: str
    changes: tuple[PlantChange, ...]
    controller: ControllerSettings
    estimator: EstimatorSettings
    run: RunSettings
    timing: TimingSettings
    rules: dict[str, Rule]
    components: dict[str, tuple[str, dict[str, Any]]]  # by role: module:Class, and its options
    code_folder: Path | None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise AttributeError(f"cannot set {name}: use with_settings, or replace, for a copy")
        super().__setattr__(name, value)

    def replace(self, **changes: Any) -> Self:
        """A copy with other fields. A dict changes only those keys of a table of settings."""
        other = copy(self)
        for name, value in changes.items():
            if isinstance(old := getattr(self, name), Settings) and isinstance(value, dict):
                value = old.model_copy(update=value)
            vars(other)[name] = value
        return other

    def why_simpy(self) -> str:
        """What the compiled driver could not do here, if anything."""
        if self.components:
            return f"your own {next(iter(self.components))}"
        if not self.timing.instant:
            return "timing"
        return "a log of messages" if self.timing.log_messages else ""

    def engine(self, preferred: str | None = None) -> str:
        """The driver to use. `preferred` replaces the choice that "auto" makes by length."""
        if self.run.engine != "auto":
            return self.run.engine
        if self.why_simpy():
            return "simpy"
        return preferred or ("simpy" if self.run.steps <= SIMPY_STEPS else "compiled")

    def informed(self) -> Self:
        """The same loop, with the Gibbs controller given the true model and never cooled."""
        return self.replace(
            controller={"method": "informed", "cooling": None},
            timing={"log_messages": False},
            components={role: self.components[role] for role in self.components.keys() & {"plant"}},
        )

    def departures(self, own: Iterable[str] = ()) -> list[str]:
        """How this loop, with the user's objects in the roles `own`, is not the joint chain."""
        timing, own = self.timing, {*own, *self.components}
        found = {
            "Outputs are delayed or lost on their way.": not timing.output.perfect,
            "Controls are delayed or lost on their way.": not timing.control.perfect,
            "The plant holds its control while a plan is made.": (
                timing.planner_steps
                and timing.while_planning == "hold"
                and not self.policy_class.clocked
            ),
            "Some outputs are missing.": self.missing,
            "The sensors' readings are grouped into cells, whose probabilities have a small "
            "sampling error.": self.model.sensors,
            "The plant changes during the run.": self.changes,
            "The plant is your own, and need not follow the model.": "plant" in own,
            "The controller is your own.": "controller" in own,
        }
        return [sentence for sentence, holds in found.items() if holds]

    @property
    def shows_first_state(self) -> bool:
        """Whether a planning controller is told the first state, as that of an MDP is."""
        observed = self.model.is_observed and self.guess.is_observed and not self.departures()
        return observed and self.initial_is == "before-first-control" and self.optimises

    @property
    def known_costs(self) -> Costs | None:
        """Those that the learner is given; None if it has to learn them."""
        learned = self.estimator.learns_costs and self.controller.method != "informed"
        return None if learned else self.costs

    def _levels_move(self) -> bool:
        """Whether the estimates that reach the controller can differ in their levels."""
        if self.controller.method == "informed":
            return bool(self.changes)
        learns = self.estimator.method != "none" and self.estimator.learns("levels")
        return learns or "estimator" in self.components

    def thresholds_at(self, planned: Model) -> Floats:
        """The edges of the controller's cells while it plans on this model."""
        return thresholds_for(planned, self.controller, self._levels_move())

    @property
    def first_model(self) -> Model:
        """That with which the controller starts, and whose names and moves the estimates have."""
        return self.model if self.controller.method == "informed" else self.guess

    @property
    def thresholds(self) -> Floats:
        """The edges of the cells with which the controller starts."""
        return self.thresholds_at(self.first_model)

    def setup(self, model: Model, any_estimate: bool = False, learns: bool = False) -> Setup:
        settings, moving = self.controller, any_estimate or self._levels_move()
        rule = self.rules[str(settings.rule)] if settings.method == "rule" else None
        learns = learns or any_estimate
        jumps = any_estimate or not learns or self.estimator.gain_decay == 0
        setup = Setup(model, self.costs, settings, rule, any_estimate, moving, learns)
        return setup._replace(missing=self.missing, recall=0.0 if jumps else self.estimator.memory)

    @property
    def policy_class(self) -> type[Policy]:
        return policy_class(self.setup(self.model))

    @property
    def optimises(self) -> bool:
        """Whether the scenario's policy plans on the costs."""
        return self.policy_class.optimises

    def new_policy(
        self, model: Model, any_estimate: bool = False, learns: bool = False, learner: Any = None
    ) -> Policy:
        """The scenario's policy, planning on `model` until it receives an estimate."""
        setup = self.setup(model, any_estimate, learns)
        if self.costs is not None and self.has_plant:
            self.costs.check_first_control_is_allowed(self.model)
        if learner is not None:
            setup = setup._replace(costs=self.known_costs, learner=learner)
        return policy_class(setup)(setup)
