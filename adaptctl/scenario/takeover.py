"""A scenario at the moment when a policy takes over the plant."""

from adaptctl.errors import InputError
from adaptctl.model import checks
from adaptctl.model.large import held_parameters
from adaptctl.model.stages import Grouping, read_law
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


def taking_over(scenario: Scenario) -> Scenario:
    """Starting from `compare.start`, and not from where a fitted log happened to begin."""
    states, start = scenario.model.states, scenario.compare.start
    # With offsets, a worn unit that had to start as new would pass for a new one that reads high.
    fitted = scenario.uncertainty or scenario.model.offsets is not None
    if start is not None:
        initial = read_law(start, "compare.start", states)
    elif fitted and scenario.initial_is == "behind-first-output":
        living = Grouping(states).evenly() * ~scenario.model.is_terminal
        initial = living / living.sum()
    else:
        return scenario
    return scenario.replace(
        model=scenario.model.with_parameters(held_parameters(scenario.model), initial),
        guess=scenario.guess.with_parameters(held_parameters(scenario.guess), initial),
        initial_is="before-first-control",
    )
