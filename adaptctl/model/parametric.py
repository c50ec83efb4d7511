"""A model that is a function of a few named numbers."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, Self

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.errors import InputError, suggest
from adaptctl.model import checks
from adaptctl.model.derived import DerivedModel
from adaptctl.model.model import Model
from adaptctl.model.parameter_map import flatten

MAX_PARAMETERS = 200
STEP = 1e-5  # of a central difference, as a share of the parameter


class AffineFunction:
    """A function whose entries are sums of multiples of its parameters, and which knows them."""

    def __call__(self, /, **values: float) -> Model:
        raise NotImplementedError

    def slopes(self, like: Model) -> Mapping[str, Floats]:
        """For each parameter, the derivative of every entry."""
        raise NotImplementedError


class ParametricModel(DerivedModel):
    """The model `function(**values)`. Only the values are learned, fitted and drawn.

    The function returns a Model, and is smooth. Its names, sizes and `initial` must not change.
    """

    def __init__(self, function: Callable[..., Model], values: Mapping[str, float]) -> None:
        if not callable(function):
            raise InputError("function: should take the parameters by name, and return a Model")
        if not isinstance(values, Mapping) or not 0 < len(values) <= MAX_PARAMETERS:
            raise InputError(
                f"parameters: should be from 1 to {MAX_PARAMETERS} numbers by name, such as "
                '{"wear": 0.07}'
            )
        self.function, self.values = function, _numbers(values)
        self._become(self._built(self.values))
        # An entry can stand still here and move elsewhere, as a * b does at 0.
        moving = self.slopes() != 0
        nearby = self.within({k: 0.99 * v + 1e-6 for k, v in self.values.items()})
        if nearby is not None and not self.is_affine:
            moving |= nearby.slopes() != 0
        for name in np.array(list(self.values))[~moving.any(axis=0)]:
            raise InputError(f"parameters.{name}: no entry of the model depends on it")
        self.moving = moving  # (entries, parameters)

    @property
    def is_affine(self) -> bool:
        """Whether it is known to be, as a scenario's `[parameters]` are."""
        return isinstance(self.function, AffineFunction)

    def at(self, values: Mapping[str, float]) -> Self:
        """The model with these parameters changed."""
        for name in values.keys() - self.values.keys():
            raise InputError(f"parameters.{name}: is no parameter. {suggest(name, self.values)}")
        other = copy(self)
        other.values = self.values | _numbers(values)
        built = self._built(other.values)
        if any(
            a.shape != b.shape
            for a, b in zip(built.parameters[:2], self.parameters[:2], strict=True)
        ):
            raise InputError(f"function: the model's size changes at {other.values}")
        other._become(built)
        other.initial, other.arbitrary_states = self.initial, self.arbitrary_states
        return other

    def slopes(self) -> Floats:
        """(entries, parameters): the derivatives of both tables, flat, at these values."""
        if isinstance(self.function, AffineFunction):
            exact = self.function.slopes(self)
            return np.column_stack([exact[name] for name in self.values])
        return np.column_stack([self._difference(name) for name in self.values])

    def _become(self, model: Model) -> None:
        plain = model.with_parameters(model.parameters)  # it may itself be parametric
        own = {
            key: vars(self)[key] for key in ("function", "values", "moving") if key in vars(self)
        }
        self.__dict__ = vars(plain) | own

    def _built(self, values: Mapping[str, float]) -> Model:
        if not isinstance(model := self.function(**values), Model):
            raise InputError(f"function: should return a Model, not {type(model).__name__}")
        return model

    def within(self, values: Mapping[str, float]) -> Self | None:
        """As `at`, but None where the function gives no model."""
        try:
            with np.errstate(all="ignore"):
                return self.at(values)
        except (InputError, ArithmeticError, ValueError):
            return None

    def _difference(self, name: str) -> Floats:
        value, here = self.values[name], flatten(self.parameters)
        # A value near 0 says nothing of its unit, so the step grows until the tables show it.
        for step in STEP * (abs(value) or 1e-3) * 100.0 ** np.arange(8):
            sides = [self.within({name: value + sign * step}) for sign in (1, -1)]
            if not any(sides):
                raise InputError(f"parameters.{name}: gives no model on either side of {value:g}")
            above, below = (flatten(side.parameters) if side else here for side in sides)
            change = np.where(np.abs(above - below) > 1e-15 * np.abs(here), above - below, 0.0)
            shown = np.abs(change) > 1e-9 * np.abs(here)
            if (shown.any() and (shown == (change != 0)).all()) or step > 1e-6:
                break
        return change / (step * sum(side is not None for side in sides))

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, in {', '.join(self.values)}>"


def _numbers(values: Mapping[str, Any]) -> dict[str, float]:
    return {k: float(checks.numbers(v, f"parameters.{k}", ())) for k, v in values.items()}
