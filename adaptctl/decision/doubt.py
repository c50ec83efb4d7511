"""A fitted model is not the truth: frozen policies on plants drawn from the fit's uncertainty."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.decision.policy import Policy
from adaptctl.model.model import Model
from adaptctl.progress import Progress

CHAIN_WORK = 40_000  # past this, simulating each plant is quicker than solving it
FEWEST_STEPS = 2000


class Drawn(NamedTuple):
    costs: dict[str, Floats]  # each policy's average cost on each plant
    simulated: list[str]  # the policies whose costs carry the noise of a simulation too
    steps: int


def on_plants(
    policies: Mapping[str, Policy], plants: list[Model], steps: int, progress: Progress
) -> Drawn:
    """A policy that has to be simulated gets five times `steps`, shared among the plants."""
    each = max(FEWEST_STEPS, 5 * steps // len(plants))
    simulated = [name for name, policy in policies.items() if policy.chain_work > CHAIN_WORK]
    costs = {policy: np.empty(len(plants)) for policy in policies.values()}
    for k, plant in enumerate(plants):
        progress("Trying plants that the log allows", k, len(plants))
        for policy, by_plant in costs.items():
            if policy.chain_work > CHAIN_WORK:
                by_plant[k] = policy.simulated(plant, each, k).mean()
            else:
                by_plant[k] = policy.exact(plant).average_cost
    return Drawn({name: costs[policy] for name, policy in policies.items()}, simulated, each)


def central(values: Floats, level: float) -> tuple[float, float]:
    """The interval that holds one more draw with this chance."""
    low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], method="weibull")
    return float(low), float(high)
