"""A scenario at the moment when a policy takes over the plant."""

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.errors import InputError
from adaptctl.model import checks
from adaptctl.model.large import held_parameters
from adaptctl.model.stages import Grouping, read_law, renewing
from adaptctl.policies.settings import missing_costs
from adaptctl.scenario.scenario import Scenario


def ready_to_decide(scenario: Scenario, dense: bool = True) -> Scenario:
    """Checked, and with `model.initial` the distribution of the state when a policy takes over."""
    if len(scenario.model.controls) == 1:
        raise InputError("model: has one control, so there is nothing to decide")
    if scenario.costs is None:
        raise InputError(missing_costs(scenario.model))
    if dense:
        checks.check_dense(len(scenario.model.states), len(scenario.model.controls))
    return taking_over(scenario)


def _age_is_unknown(scenario: Scenario) -> bool:
    # With offsets, a worn unit that had to start as new would pass for a new one that reads high.
    fitted = bool(scenario.uncertainty) or scenario.model.offsets is not None
    stated = scenario.compare.start is not None or scenario.initial_is != "behind-first-output"
    return fitted and not stated


def new_unit(scenario: Scenario) -> Floats | None:
    """Where a new unit starts, for a fitted chain that a policy takes over at an unknown age."""
    if not _age_is_unknown(scenario):
        return None
    model = scenario.model
    living, renews = ~model.is_terminal, renewing(model)
    if np.tril(model.transition[~renews][:, living][:, :, living], -1).any():
        return None
    renewals = model.transition[renews][:, living.argmax()] * living
    law = next((row for row in renewals if row.any()), model.initial * living)
    return law / law.sum()


def taking_over(scenario: Scenario) -> Scenario:
    """Starting from `compare.start`, and not from where a fitted log happened to begin."""
    states, start = scenario.model.states, scenario.compare.start
    if start is not None:
        initial = read_law(start, "compare.start", states)
    elif _age_is_unknown(scenario):
        living = Grouping(states).evenly() * ~scenario.model.is_terminal
        initial = living / living.sum()
    else:
        return scenario
    return scenario.replace(
        model=scenario.model.with_parameters(held_parameters(scenario.model), initial),
        guess=scenario.guess.with_parameters(held_parameters(scenario.guess), initial),
        initial_is="before-first-control",
    )
