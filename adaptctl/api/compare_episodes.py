"""Episodes from the start belief, as part of a comparison."""

import math
from typing import Any

import numpy as np

from adaptctl.api.compare_savings import CONTROLLER, GREEDY
from adaptctl.arrays import Floats
from adaptctl.control.solved import Solved
from adaptctl.decision.episodes import Criterion, episode_steps, stretches, total_costs
from adaptctl.decision.graph import PolicyGraph
from adaptctl.decision.policy import Policy
from adaptctl.errors import InputError, located
from adaptctl.formats.record import Table
from adaptctl.model.model import Model
from adaptctl.progress import Progress
from adaptctl.scenario.scenario import Scenario

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
SPREADS = (2.0, 0.5)  # the default gammas, in standard deviations of the total cost
MAX_PLANNING = 3_000_000  # steps times entries of G, unless the length was asked for
MAX_GRAPH = 30_000_000  # steps times nodes times numbers in their images
MAX_DRAWS = 2_000_000_000
FLIP_STATES = 8  # the most states whose flips are listed


def episodes_part(
    scenario: Scenario, policies: dict[str, Policy], progress: Progress
) -> tuple[dict[str, Any] | None, Table]:
    """The summary's `episodes`, and each simulated episode's total cost by policy."""
    costs, options = scenario.costs, scenario.compare
    if not options.episodes or costs is None:
        return None, {}
    model, problem = policies[GREEDY].seen(scenario.model), policies[GREEDY].planned.state.problem
    length = options.episode_steps or episode_steps(costs, scenario.controller.horizon)
    if length * options.episodes > MAX_DRAWS:
        raise InputError(f"compare.episodes: would pass the limit of {MAX_DRAWS:,} steps in all")
    if options.episode_steps is None and length * problem.source.size > MAX_PLANNING:
        return {"steps": length, "skipped": True}, {}

    def totals_of(seen: Model, graph: PolicyGraph) -> Floats:
        return total_costs(seen, costs, graph, length, options.episodes, scenario.run.seed)

    criteria: dict[float, Criterion] = {}
    plans: dict[float, tuple[PolicyGraph, Solved]] = {}

    def plan_for(gamma: float) -> None:
        progress("Planning episodes", len(plans), None)
        if gamma not in plans:
            criteria[gamma] = Criterion(model, costs, length, gamma)
            plans[gamma] = criteria[gamma].best_plan()

    gammas = options.gammas
    if gammas is None:
        plan_for(math.inf)
        spread = float(totals_of(model, plans[math.inf][0]).std())
        least = criteria[math.inf].problem.scale.total_span / 600
        suited = [float(f"{share * spread:.1g}") for share in SPREADS]
        wanted = (math.inf, scenario.controller.gamma, *suited)
        gammas = tuple(gamma for gamma in wanted if abs(gamma) > least)
    gammas = tuple(sorted({abs(g) if math.isinf(g) else g for g in gammas}, key=lambda g: 1 / g))
    with located("compare.gammas"):
        for gamma in gammas:
            plan_for(gamma)

    rows, table = [], {}
    for gamma in gammas:
        name, (graph, solved) = f"best at gamma {gamma:.12g}", plans[gamma]
        table[name] = totals_of(model, graph)
        values = [criteria[other].of(graph) for other in gammas]
        gap = values[gammas.index(gamma)] - solved.bounds(model.initial)[0]
        row = {"name": name, "gamma": gamma, "criteria": values, **_distribution(table[name])}
        row |= {"gap": None if solved.search is None else max(gap, 0.0)}
        rows.append(row | {"first_control": model.controls[graph.control[0]]})
    for name, policy in policies.items():
        if name == CONTROLLER or name in table or policy.graph is None:
            continue
        seen, graph = policy.seen(scenario.model), policy.graph
        table[name], figures = totals_of(seen, graph), None
        if length * graph.control.size * seen.emission.size <= MAX_GRAPH:
            judges = (
                criteria[g] if seen is model else Criterion(seen, costs, length, g) for g in gammas
            )
            figures = [judge.of(graph) for judge in judges]
        row = {"name": name, "gamma": None, "criteria": figures, **_distribution(table[name])}
        rows.append(row | {"gap": None, "first_control": model.controls[graph.control[0]]})

    summary = {"steps": length, "skipped": False, "count": options.episodes, "gammas": gammas}
    flips = [flip for gamma in gammas for flip in _flips(plans[gamma][1], model, gamma)]
    return summary | {"policies": rows, "flips": flips}, table


def _distribution(totals: Floats) -> dict[str, Any]:
    quantiles = np.quantile(totals, QUANTILES, method="inverted_cdf")
    return {
        "mean": totals.mean(),
        "standard_deviation": totals.std(),
        "quantiles": dict(zip(map(str, QUANTILES), quantiles, strict=True)),
    }


def _flips(solved: Solved, model: Model, gamma: float) -> list[dict[str, Any]]:
    """Along each state's probability; of many states, the likeliest at the start."""
    likeliest = np.sort(np.argsort(-model.initial, kind="stable")[:FLIP_STATES]).tolist()
    return [
        {
            "gamma": gamma,
            "state": model.states[state],
            "stretches": [
                {"from": low, "to": high, "control": model.controls[control]}
                for low, high, control in stretches(solved, model.initial, state)
            ],
        }
        for state in (likeliest if len(likeliest) > 2 else likeliest[1:])
    ]
