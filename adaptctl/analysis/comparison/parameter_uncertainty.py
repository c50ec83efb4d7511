"""A fitted model is not the truth: frozen policies on plants drawn from the fit's uncertainty."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from adaptctl.analysis.closed_loop import ClosedLoop, greedy_form
from adaptctl.analysis.comparison.settings import CompareSettings
from adaptctl.analysis.objective import Objective
from adaptctl.arrays import Floats
from adaptctl.errors import InputError
from adaptctl.model.model import Model
from adaptctl.progress import Progress
from adaptctl.threads import one_thread, ordered_map

CHAIN_WORK = 40_000  # past this, simulating each plant is quicker than solving it
THREADED_WORK = 5000  # below this, threads only wait for each other's turns in Python
FEWEST_STEPS, FEWEST_PLANTS = 2000, 20
ENOUGH_STEPS, ENOUGH_PLANTS = 4000, 50
STAGE = "Trying plants that the log allows"
REPLANS, REPLAN_BUDGET = 24, 100_000_000


Replan = Callable[[Model], ClosedLoop | None]  # None where planning so often is too costly


class Drawn(NamedTuple):
    costs: dict[str, Floats]  # each policy's average cost on each plant
    values: dict[str, Floats]  # the same under the objective
    simulated: list[str]  # the policies whose costs carry the noise of a simulation too
    steps: int


def affordable_plants(
    policies: Mapping[str, ClosedLoop], objective: Objective, options: CompareSettings, steps: int
) -> int:
    """A finite gamma cannot be simulated, so a large chain is solved on fewer plants.

    Nor do many short simulations beat fewer and longer ones, whose noise is less.
    """
    wanted, work = options.draws, max(CHAIN_WORK, *(one.chain_work for one in policies.values()))
    if math.isinf(objective.gamma):
        if work == CHAIN_WORK or "draws" in options.model_fields_set:
            return wanted
        return min(wanted, max(ENOUGH_PLANTS, 5 * steps // ENOUGH_STEPS))
    return min(wanted, max(FEWEST_PLANTS, int(wanted * CHAIN_WORK / work)))


def _solved(
    policy: ClosedLoop, plant: Model, objective: Objective, steps: int | None
) -> tuple[float, float]:
    """The average cost, or that of runs of these `steps`; and the value under the objective."""
    if objective.is_sum:
        total = policy.exact_total(plant, objective.gamma)
        return policy.exact(plant).cost, total.value if total else math.nan
    found = policy.exact(plant, objective.gamma, steps)
    return found.cost, found.measure(objective).value


def on_plants(
    policies: Mapping[str, ClosedLoop],
    plants: list[Model],
    objective: Objective,
    steps: int,
    progress: Progress,
) -> Drawn:
    """A policy that has to be simulated gets five times `steps`, shared among the plants."""
    each = max(FEWEST_STEPS, 5 * steps // len(plants))
    most = CHAIN_WORK if math.isinf(objective.gamma) else math.inf

    def on_plant(policy: ClosedLoop, k: int) -> tuple[float, float]:
        if policy.chain_work <= most:
            return _solved(policy, plants[k], objective, policy.steps_if_unsettled)
        cost = float(policy.simulate(each, k, plants[k]).halves.mean())
        if objective.is_sum:
            return cost, float(policy.simulate_totals(each, k, plants[k])[0].mean())
        return cost, cost

    found = {}
    for policy in dict.fromkeys(policies.values()):
        first = on_plant(policy, 0)  # by itself, since it fills the caches that the others read
        in_python = policy.chain_work < THREADED_WORK or policy.design.why_simpy()
        with one_thread() if in_python else nullcontext():
            rest = ordered_map(partial(on_plant, policy), range(1, len(plants)), progress, STAGE)
        found[policy] = np.array([first, *rest]).T.copy()
    costs, values = ({name: found[one][k] for name, one in policies.items()} for k in range(2))
    return Drawn(costs, values, [n for n, one in policies.items() if one.chain_work > most], each)


def replanned(greedy: ClosedLoop, plant: Model) -> ClosedLoop | None:
    try:
        design = greedy.design.replace(model=plant)
        other = greedy_form(design, planner="exact", budget=REPLAN_BUDGET)
        return other if other.chain_work <= 10 * CHAIN_WORK else None
    except InputError:  # past the budget
        return None


def optimism(
    greedy: ClosedLoop, replan: Replan, plants: list[Model], values: Floats, objective: Objective
) -> float | None:
    """How much too good a policy looks near the model that it was planned on.

    Each plant stands in for a fit, and the fitted model for the truth. Planning on the plant gains
    something there, and loses something on the truth. `values` are the policy's own on the plants.
    """
    if greedy.chain_work > CHAIN_WORK:
        return None
    fitted, steps, amounts = greedy.design.model, greedy.steps_if_unsettled, []
    own = _solved(greedy, fitted, objective, steps)[1]
    for plant, value in zip(plants[:REPLANS], values, strict=False):
        if (other := replan(plant)) is None:
            return None
        there, here = (_solved(other, model, objective, steps)[1] for model in (plant, fitted))
        amounts.append(value - there + here - own)
    return max(0.0, float(np.mean(amounts)))


def central(values: Floats, level: float) -> tuple[float, float]:
    """The interval that holds one more draw with this chance."""
    shares = [(1 - level) / 2, (1 + level) / 2]
    low, high = np.quantile(
        values, shares, method="weibull" if np.isfinite(values).all() else "nearest"
    )
    return float(low), float(high)
