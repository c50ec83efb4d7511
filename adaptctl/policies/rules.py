"""Rules of thumb as controllers: every n steps, on a run of outputs, or past a threshold."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from adaptctl.arrays import Bools, Floats
from adaptctl.errors import InputError, located
from adaptctl.model.checks import index_of
from adaptctl.model.model import Model
from adaptctl.model.stages import Grouping
from adaptctl.policies.finite_state import FiniteStateController
from adaptctl.settings import Finite, Integer, Probability, Settings

MAX_TABLE = 10_000_000  # entries of a rule's successor table


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Names = Annotated[
    tuple[str, ...],
    Field(min_length=1),
    BeforeValidator(_listed, json_schema_input_type=str | list[str]),
]


class Rule(Settings):
    """Apply `control` when the rule fires. With `every` and an output test, either one fires it."""

    control: str = Field(description="The control applied when the rule fires.")
    otherwise: str | None = Field(
        None, description="The control at other times. By default the first other one."
    )
    every: Integer | None = Field(
        None, ge=1, description="Fire on the n-th step since `control` was last applied."
    )
    outputs: Names | None = Field(None, description="Fire on any of these outputs.")
    above: Finite | None = Field(None, description="Fire on a reading above this.")
    below: Finite | None = Field(None, description="Fire on a reading at or below this.")
    in_a_row: Integer = Field(
        1,
        ge=1,
        description="How many such outputs in a row fire the rule; firing resets the count.",
    )
    states: Names | None = Field(None, description="The states that `belief` is about.")
    belief: Probability | None = Field(
        None, description="Fire when the probability of `states` exceeds this."
    )

    @model_validator(mode="after")
    def _has_a_trigger(self) -> Self:
        if (self.states is None) != (self.belief is None):
            raise ValueError("`belief` and `states` go together")
        counts = self.every is not None or self.watches_outputs
        if counts == (self.belief is not None):
            raise ValueError("give `every`, `outputs`, `above` or `below`; or else `belief` alone")
        if self.in_a_row > 1 and not self.watches_outputs:
            raise ValueError("`in_a_row` needs `outputs`, `above` or `below`")
        if self.above is not None and self.below is not None and self.below >= self.above:
            raise ValueError("`below` should be less than `above`, or every reading would fire")
        return self

    @property
    def is_calendar(self) -> bool:
        return self.belief is None and not self.watches_outputs

    @property
    def watches_outputs(self) -> bool:
        return (self.outputs, self.above, self.below) != (None, None, None)


def rule_controls(rule: Rule, model: Model) -> tuple[int, int]:
    """The control when the rule fires, and the one otherwise."""
    fired = index_of(rule.control, model.controls, "control")
    if len(model.controls) == 1:
        raise InputError("a rule needs a model with at least two controls")
    if rule.otherwise is None:
        return fired, int(fired == 0)
    if rule.otherwise == rule.control:
        raise InputError("otherwise: should differ from `control`")
    return fired, index_of(rule.otherwise, model.controls, "otherwise")


def rule_controller(rule: Rule, model: Model) -> FiniteStateController:
    """For a rule without `belief`. Its memory is (steps since the control, outputs in a row)."""
    fired, otherwise = rule_controls(rule, model)
    thresholds, alarming = _alarming_cells(rule, model)
    ages, runs = rule.every or 1, rule.in_a_row + 1 if rule.watches_outputs else 1
    shape = (ages * runs, len(model.controls), len(alarming) + 1)
    if shape[0] * shape[1] * shape[2] > MAX_TABLE:
        raise InputError(f"its table would pass the limit of {MAX_TABLE:,} entries")
    age, run = np.divmod(np.arange(ages * runs), runs)
    fires = (age + 1 == rule.every) | (run == rule.in_a_row)
    policy = np.eye(len(model.controls))[np.where(fires, fired, otherwise)]

    # The output that follows the fired control is of the renewed plant, and starts a new run.
    applied = np.arange(len(model.controls)) == fired
    next_age = np.where(applied, 0, np.minimum(age + 1, ages - 1)[:, None])
    kept_run = np.where(applied, 0, run[:, None])
    next_run = np.where(alarming, np.minimum(kept_run + 1, runs - 1)[:, :, None], 0)
    successor, after_missing = next_age[:, :, None] * runs + next_run, next_age * runs + kept_run
    return FiniteStateController(
        policy, successor, after_missing=after_missing, thresholds=thresholds
    )


def _alarming_cells(rule: Rule, model: Model) -> tuple[Floats, Bools]:
    if model.sensors and rule.watches_outputs:
        raise InputError(
            "with several sensors a rule may watch `states`, or count steps by `every`"
        )
    edges = np.unique([edge for edge in (rule.above, rule.below) if edge is not None])
    if not model.outputs:
        if rule.outputs is not None:
            raise InputError(f"outputs: {model.family} outputs have no names; use above or below")
        return edges, _past(rule, np.append(edges, np.inf))
    alarming = np.zeros(len(model.outputs), bool)
    alarming[[index_of(name, model.outputs, "outputs") for name in rule.outputs or ()]] = True
    if edges.size:
        try:
            alarming |= _past(rule, np.array([float(name) for name in model.outputs]))
        except ValueError:
            raise InputError(
                "above and below need numeric outputs; name them in `outputs`"
            ) from None
    return np.zeros(0), alarming


def _past(rule: Rule, readings: Floats) -> Bools:
    past = np.zeros(len(readings), bool)
    if rule.above is not None:
        past |= readings > rule.above
    if rule.below is not None:
        past |= readings <= rule.below
    return past


def watched_states(rule: Rule, model: Model) -> list[int]:
    group = Grouping(model.states)
    named = [index_of(name, group.states, "states") for name in rule.states or ()]
    return np.flatnonzero(np.isin(group.owner, named)).tolist()


def rule_words(rule: Rule) -> str:
    """Such as "repair every 10 steps, or after 2 in a row of scrap"."""
    if rule.states is not None:
        return f"{rule.control} when P({' or '.join(rule.states)}) > {rule.belief:g}"
    triggers = [f"every {rule.every} steps" if rule.every != 1 else "always"] if rule.every else []
    if rule.watches_outputs:
        limits = {"above": rule.above, "at or below": rule.below}
        tests = [f"{side} {edge:g}" for side, edge in limits.items() if edge is not None]
        run = f"{rule.in_a_row} in a row " if rule.in_a_row > 1 else ""
        named = f"{'of ' if run else ''}{' or '.join(rule.outputs)}" if rule.outputs else ""
        reading = f"{'a reading ' if not run else ''}{' or '.join(tests)}" if tests else ""
        triggers.append(f"after {run}{' or '.join(filter(None, [named, reading]))}")
    return f"{rule.control} {', or '.join(triggers)}"


def check_rule(name: str, rule: Rule, model: Model) -> None:
    with located(f"rules.{name}"):
        (rule_controller if rule.belief is None else rule_controls)(rule, model)
        watched_states(rule, model)
