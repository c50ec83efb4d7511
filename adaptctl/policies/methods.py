"""From the `[controller]` table to a kind of policy."""

import math
from pkgutil import resolve_name

from adaptctl.model.large import is_large, is_sparse_guess
from adaptctl.policies.contract import Policy, Setup
from adaptctl.policies.settings import METHODS


def _searches(setup: Setup) -> bool:
    """The discounted search plans far better on hundreds of states than a set of points does."""
    if is_large(setup.model):
        return True
    if not (setup.learns and is_sparse_guess(setup.model)) or setup.learner or setup.any_estimate:
        return False
    from adaptctl.planning.infinite_horizon import MAX_DISCOUNT

    discounted = setup.costs is not None and setup.costs.discount <= MAX_DISCOUNT
    return discounted and setup.settings.explores_in_episodes and math.isinf(setup.settings.gamma)


def policy_class(setup: Setup) -> type[Policy]:
    name = METHODS[setup.settings.method]
    if len(setup.model.controls) == 1:
        name = METHODS["random"]
    elif setup.rule is not None and setup.rule.belief is not None:
        name = "adaptctl.policies.belief_rule:BeliefRule"
    elif name == METHODS["gibbs"] and setup.settings.horizon == math.inf and _searches(setup):
        name = "adaptctl.policies.large_model:LargeModelPolicy"
    elif name == METHODS["gibbs"] and setup.learns and setup.settings.explores_in_episodes:
        name = "adaptctl.policies.exploring:ExploringPolicy"
    elif name == METHODS["gibbs"] and setup.settings.horizon == math.inf:
        name = "adaptctl.policies.long_run:LongRunPolicy"
    return resolve_name(name)
