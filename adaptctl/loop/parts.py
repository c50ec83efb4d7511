"""The three parts of a loop, as a driver sees them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from adaptctl._numba.jit import bind
from adaptctl.errors import InputError
from adaptctl.estimation.methods import kept_readings, new_estimator, refit_of
from adaptctl.estimation.online.contract import update
from adaptctl.estimation.online.screen import new_screen, screened
from adaptctl.estimation.online.sensor_screen import new_sensor_screens, screen_sensors
from adaptctl.estimation.online.stochastic_approximation import on_pattern
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.loop.design import Design
from adaptctl.loop.own import OwnController, OwnEstimator, OwnPlant, build_component
from adaptctl.loop.plant import SimulatedPlant
from adaptctl.loop.protocols import PROTOCOLS
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model, Parameters
from adaptctl.model.offsets import of_any_unit
from adaptctl.model.outputs import Output, example_output, taking_vectors
from adaptctl.model.posterior import Posterior
from adaptctl.policies.contract import Policy
from adaptctl.state import restore, snapshot


class BuiltInEstimator:
    def __init__(self, settings: EstimatorSettings, guess: Model) -> None:
        self.state, self._guess = new_estimator(settings, guess), guess
        self.estimate: Parameters = self.state.estimate
        self.refit = refit_of(self.state, guess)

    @cached_property
    def update(self) -> Callable[[int, float, int, int, float], bool]:
        shape = self.estimate.output_shape
        record = taking_vectors(
            bind(update, (self.state,), 0, example_output(shape), 0, 0, 0.0), shape
        )
        return record if self.refit is None else partial(_refitting, record, self.refit)

    @property
    def impossible_outputs(self) -> int:
        return int(self.state.counters[0]["impossible"])

    def posterior(self) -> Posterior | None:
        from adaptctl.estimation.online.posterior import online_posterior

        return online_posterior(self.state, self._guess)

    def snapshot(self) -> dict[str, np.ndarray]:
        return snapshot(self.state, "estimator")

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        restore(self.state, on_pattern(saved, self.state), "estimator")


class BayesianEstimator(BuiltInEstimator):
    def __init__(self, settings: EstimatorSettings, guess: Model, costs: Costs | None) -> None:
        from adaptctl.estimation.bayesian.learner import Learner

        self.learner = Learner(settings, guess, costs)
        self.state, self.estimate = self.learner.state, self.learner.state.estimate
        self.refit = self.learner.refit

    def posterior(self) -> Posterior | None:
        return self.learner.posterior()


def _refitting(record: Callable[..., bool], refit: Callable[[], None], *step: Any) -> bool:
    if due := record(*step):
        refit()
    return due


class ReadingScreen:
    """It stands between the plant and the other two parts, and judges by the newest estimate."""

    def __init__(self, design: Design, estimator: BuiltInEstimator | OwnEstimator) -> None:
        # An informed controller is told of each change, which the estimate here is not.
        told = design.controller.method == "informed" and bool(design.changes)
        self._estimate, self._shape = estimator.estimate, estimator.estimate.output_shape
        if design.model.offsets is not None:  # a unit's own level is not wild
            self._estimate = of_any_unit(design.model)
        build = new_sensor_screens if self._shape else new_screen
        self.state: Any = build(self._estimate, design.estimator.screen and not told)
        kept = kept_readings(estimator.state)
        self.kept = kept if len(kept) else kept.reshape(0, *self._shape)

    @cached_property
    def _bound(self) -> Callable[..., Any]:
        fixed = self.state, self._estimate, self.kept
        if self._shape:
            return taking_vectors(
                bind(screen_sensors, fixed, 0, np.zeros(self._shape)), self._shape
            )
        return bind(screened, fixed, 0.0)

    def check(self, control: int, output: Output) -> Output:
        """Gives back the output, with NaN for what is set aside."""
        if not self.state.on:
            return output
        if not self._shape:
            return self._bound(output)
        self._bound(control, output)
        return self.state.passed.copy()

    @property
    def set_aside(self) -> int:
        return int(self.state.memory["set_aside"].sum())

    def snapshot(self) -> dict[str, np.ndarray]:
        return snapshot(self.state, "screen") if self.state.on else {}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        if self.state.on:
            restore(self.state, saved, "screen")


@dataclass(frozen=True)
class Parts:
    plant: SimulatedPlant | OwnPlant
    screen: ReadingScreen
    estimator: BuiltInEstimator | OwnEstimator
    controller: Policy
    reveals_states: bool  # to `ls`, which counts them by definition


def own_objects(
    design: Design, given: Mapping[str, Any], roles: Sequence[str] = tuple(PROTOCOLS)
) -> dict[str, Any]:
    """The user's objects by role: those given, and new ones of the classes that `design` names."""
    own = {role: part for role, part in given.items() if part is not None}
    for role, (name, options) in design.components.items():
        if role in roles and role not in own:
            own[role] = build_component(role, name, options, design.code_folder)
    return own


def new_learner(
    design: Design, own: Mapping[str, Any], policy: Policy | None = None
) -> tuple[BuiltInEstimator | OwnEstimator, Policy]:
    """The estimator and the controller. They start from the guess; only "informed" does not."""
    informed = design.controller.method == "informed"
    start = _laid_out_as_the_plant(design) if informed else design.guess
    estimator: BuiltInEstimator | OwnEstimator
    if informed:
        estimator = BuiltInEstimator(EstimatorSettings(method="none"), start)
    elif "estimator" in own:
        if not design.has_guess:
            raise InputError("estimator: your own needs a first guess; give guess or blur")
        estimator = OwnEstimator(own["estimator"], start)
    elif design.estimator.method == "bayesian":
        estimator = BayesianEstimator(design.estimator, start, design.known_costs)
    else:
        estimator = BuiltInEstimator(design.estimator, start)
    if "controller" in own:
        return estimator, OwnController(own["controller"], start, design.known_costs, design.run)
    any_estimate = bool(design.changes) if informed else "estimator" in own
    learns = not informed and design.estimator.method != "none"
    learner = estimator.learner if isinstance(estimator, BayesianEstimator) else None
    return estimator, policy or design.new_policy(start, any_estimate, learns, learner)


def _laid_out_as_the_plant(design: Design) -> Model:
    """The true model, with an emission table for each control if a change will need them."""
    model = design.model
    tables = max((len(change.model.parameters.emission) for change in design.changes), default=1)
    if tables <= len(model.parameters.emission):
        return model
    return model.with_parameters(model.parameters._replace(emission=model.emission))


def new_parts(design: Design, own: Mapping[str, Any], policy: Policy | None = None) -> Parts:
    unpaid = design.estimator.learns_costs and design.costs is None
    if "plant" not in own and (unpaid or not design.has_plant):
        raise InputError(
            f"{'cost.step' if design.has_plant else 'model.transition'}: is missing, and a "
            "simulated plant needs it. Only an Agent, or a plant of your own, can do without"
        )
    reveals_states = design.estimator.method == "ls" and "estimator" not in own
    plant = (
        OwnPlant(own["plant"], design, reveals_states) if "plant" in own else SimulatedPlant(design)
    )
    estimator, controller = new_learner(design, own, policy)
    screen = ReadingScreen(design, estimator)
    return Parts(plant, screen, estimator, controller, reveals_states)
