"""What every policy provides. A step is: prepare, act; then set_model if need be, and observe.

A kind of policy is one module, named in `settings.METHODS`, with these things:

    a NamedTuple state class, unique in name, whose arrays change only in place;
    its four step functions, given to `register`, which both drivers call;
    a subclass of `Policy`, which builds that state from a `Setup` and says what else it can do.
"""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from adaptctl._numba.jit import bind, by_state, kernel
from adaptctl.arrays import Floats
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model, Parameters
from adaptctl.model.outputs import Output, example_output, taking_vectors
from adaptctl.policies.finite_state import FiniteStateController
from adaptctl.policies.rules import Rule
from adaptctl.policies.settings import ControllerSettings
from adaptctl.state import restore, snapshot

UNPREPARED = -1  # in place of a control


def prepare(state: Any) -> bool:
    """Make the plan that is due, if any. False asks Python for it, through `Policy.plan`."""
    return _STEPS["prepare"][type(state)](state)


def act(state: Any, draw: float) -> int:
    """The next control, for a uniform draw; or UNPREPARED, changing nothing, if a plan is due."""
    return _STEPS["act"][type(state)](state, draw)


def observe(state: Any, control: int, output: float, cost: float) -> None:
    """Take in the control that was applied, and its output and cost; either is NaN if not known."""
    _STEPS["observe"][type(state)](state, control, output, cost)


def set_model(state: Any, estimate: Parameters) -> None:
    """Take in a new estimate, whose arrays the estimator will go on changing."""
    _STEPS["set_model"][type(state)](state, estimate)


_GENERIC: tuple[Callable[..., Any], ...] = (prepare, act, observe, set_model)
_STEPS: dict[str, dict[type, Callable[..., Any]]] = {step.__name__: {} for step in _GENERIC}
for _step in _GENERIC:
    by_state(_STEPS[_step.__name__], _step)


@kernel
def _prepare(state: Any) -> bool:
    return prepare(state)


@kernel
def _act(state: Any, draw: float) -> int:
    return act(state, draw)


@kernel
def _observe(state: Any, control: int, output: float, cost: float) -> None:
    observe(state, control, output, cost)


@kernel
def _set_model(state: Any, estimate: Parameters) -> None:
    set_model(state, estimate)


def register(state_class: type, **steps: Callable[..., Any]) -> None:
    """Give plain functions for `act` and `observe`; and for the other two, if it uses a model."""
    # Numba tells NamedTuples apart by name and fields alone.
    if any(known.__name__ == state_class.__name__ for known in _STEPS["act"]):
        raise TypeError(f"two policy states are named {state_class.__name__}")
    steps.setdefault("prepare", lambda state: True)
    steps.setdefault("set_model", lambda state, estimate: None)
    for name, functions in _STEPS.items():
        functions[state_class] = steps[name]


class Setup(NamedTuple):
    """All that a policy is ever shown, besides estimates and steps."""

    model: Model  # to plan on until an estimate comes
    costs: Costs | None
    settings: ControllerSettings
    rule: Rule | None = None
    any_estimate: bool = False  # or else estimates are positive only where `model` is
    moving_levels: bool = False  # whether estimates can differ in their levels
    learns: bool = False  # whether any estimate will come
    learner: Any = None  # the Bayesian estimator, if it is that, for its draws and learned costs
    graph: FiniteStateController | None = None  # for a policy that only follows one
    missing: float = 0.0  # the probability that the plant gives no output
    recall: float = 0.0  # the most steps that an estimate rests on; 0 if it may jump at any step

    @property
    def its_rule(self) -> Rule:
        assert self.rule is not None
        return self.rule


class Policy:
    """A policy as Python sees it. The defaults are those of one that has no finite memory."""

    optimises: ClassVar[bool] = False  # whether it plans on the costs
    # A clocked policy takes no estimates, and moves once a step whether or not an output came.
    clocked: ClassVar[bool] = False

    state: Any
    thresholds: Floats = np.zeros(0)  # the edges of the cells in which it reads a number
    window: int | Literal["full"] | None = None  # the pairs that it remembers, if that is all
    nodes: float = math.inf  # of `finite_memory`
    shortfall: Floats = np.zeros(2)  # how many plans were not exact, and the largest of their gaps
    table_seconds = 0.0  # roughly, for `finite_memory`

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @classmethod
    def describe(cls, setup: Setup) -> str:
        return setup.settings.method

    @property
    def temperature(self) -> float | None:
        return None

    @property
    def explores(self) -> bool:
        """Whether every control can always be drawn."""
        return bool(self.temperature)

    @property
    def cooled(self) -> tuple[float, float] | None:
        """The first temperature and the present one, if it cools."""
        return None

    @property
    def q(self) -> Floats:
        """Each control's Q when it last had to choose; empty if it has none."""
        return np.zeros(0)

    @property
    def plans(self) -> int:
        return 0

    @property
    def decision_work(self) -> int:
        """The operations in one decision."""
        return 1

    def plan(self) -> None:
        """Answer a `prepare` that returned False. To replace `state`, call `set_state`."""
        raise NotImplementedError

    def adopt_plan(self, other: "Policy") -> None:
        """It may spare itself a plan: `other` has the same model, costs, horizon and gamma."""

    def set_state(self, state: Any) -> None:
        self.state = state
        for bound in ("_prepare", "_act", "_observe"):
            vars(self).pop(bound, None)

    _prepare = cached_property(lambda self: bind(_prepare, (self.state,)))
    _act = cached_property(lambda self: bind(_act, (self.state,), 0.0))

    @cached_property
    def _observe(self) -> Callable[[int, Output, float], None]:
        shape = self.setup.model.sensing.output_shape
        return taking_vectors(bind(_observe, (self.state,), 0, example_output(shape), 0.0), shape)

    def prepare(self) -> None:
        while not self._prepare():
            self.plan()

    def act(self, draw: float) -> int:
        while (control := self._act(draw)) == UNPREPARED:
            self.prepare()
        return control

    def observe(self, control: int, output: Output, cost: float = math.nan) -> None:
        self._observe(control, output, cost)

    def set_model(self, estimate: Parameters) -> None:
        _set_model(self.state, estimate)

    def observe_first(self, output: float, belief: Floats | None) -> None:
        """Take in an output that no control came before, and the filter's belief after it."""

    @property
    def plan_gap(self) -> float | None:
        """The most by which a plan's Q was too high; None if every plan was exact."""
        return float(self.shortfall[1]) if self.shortfall[0] else None

    def finite_memory(self, opening: bool = True) -> FiniteStateController:
        """The policy as it stands. A window's first steps are left out without `opening`."""
        raise NotImplementedError

    def policy_graph(self) -> FiniteStateController | None:
        """None for a policy that is random, or too large."""
        if self.nodes == math.inf:
            return None
        controller = self.finite_memory()
        return controller if (controller.policy.max(axis=1) == 1).all() else None

    def node(self, unread: tuple[int, float] | None = None) -> int | None:
        """Of `finite_memory`, once it has observed the pair `unread`; None if it cannot tell."""
        return None

    def snapshot(self) -> dict[str, np.ndarray]:
        return snapshot(self.state, "controller")

    def restore(self, saved: Mapping[str, Any]) -> None:
        restore(self.state, saved, "controller")
