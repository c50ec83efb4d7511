"""A comparison's table of episodes: each gamma's best plan and each policy, under every gamma."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from adaptctl.analysis.closed_loop import ClosedLoop
from adaptctl.analysis.comparison.criteria import criterion_of
from adaptctl.analysis.comparison.episodes import (
    Criterion,
    EpisodePlan,
    episode_steps,
    stretches,
    total_costs,
)
from adaptctl.analysis.comparison.parts import (
    CONTROLLER,
    GREEDY,
    ControlRange,
    EpisodeCosts,
    Episodes,
    Flips,
)
from adaptctl.analysis.comparison.settings import CompareSettings
from adaptctl.analysis.ergodicity.joint_chain import entries_by_control
from adaptctl.arrays import Floats, Table
from adaptctl.errors import InputError, located
from adaptctl.loop.design import Design
from adaptctl.model.model import Model
from adaptctl.model.stakes import LEAP, cost_scale
from adaptctl.planning.scale import unavoidable_penalty
from adaptctl.planning.solved import Solved
from adaptctl.policies.finite_state import FiniteStateController
from adaptctl.policies.window_policy import MAX_RUNNING_EXPONENT
from adaptctl.progress import Progress

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
SPREADS = (2.0, 0.5)  # the default gammas, in standard deviations of the total cost
MAX_PLANNING = 10_000_000  # steps times entries of G, unless the length was asked for
MAX_GRAPH = 30_000_000  # steps times nodes times numbers in their images
MAX_DRAWS = 2_000_000_000
FLIP_STATES = 8  # the most states whose flips are listed


class _Entry(NamedTuple):
    graph: FiniteStateController
    seen: Model  # with the outputs that the graph tells apart
    criteria: list[float] | None  # by gamma; None if that is too much work


def risk_table(
    design: Design,
    options: CompareSettings,
    policies: dict[str, ClosedLoop],
    start: Floats | None,
    progress: Progress,
) -> tuple[Episodes, Table]:
    """With each simulated episode's total cost, by policy. `start` stands in for the model's."""
    costs, greedy = design.costs, policies[GREEDY]
    assert costs is not None

    def started(seen: Model) -> Model:
        return seen if start is None else seen.with_parameters(seen.parameters, start)

    model, entries = started(greedy.seen), int(entries_by_control(greedy.seen).sum())
    length = options.episode_steps or episode_steps(costs, design.controller.horizon)
    if length * options.episodes > MAX_DRAWS:
        raise InputError(f"compare.episodes: would pass the limit of {MAX_DRAWS:,} steps in all")
    if options.episode_steps is None and length * entries > MAX_PLANNING:
        return Episodes(steps=length, skipped=True), {}

    @cache
    def criterion(seen: Model, gamma: float) -> Criterion:
        with located("compare.gammas"):
            return Criterion(seen, costs, length, gamma)

    @cache
    def plan(gamma: float) -> EpisodePlan:
        progress("Planning episodes", 0, None)
        found = criterion(model, gamma)
        scale = found.problem.scale
        with located("compare.gammas"), np.errstate(over="ignore", invalid="ignore"):
            best = found.best_plan()
            if best.least - scale.shift > scale.trusted:
                raise unavoidable_penalty(gamma)
        return best

    def can_be_planned(gamma: float) -> bool:
        try:
            plan(gamma)
        except InputError:
            return False
        return True

    def totals_of(graph: FiniteStateController, seen: Model) -> Floats:
        return total_costs(seen, costs, graph, length, options.episodes, design.run.seed)

    def entry(graph: FiniteStateController, seen: Model, most: float = math.inf) -> _Entry:
        if length * graph.control.size * seen.emission.size > most:
            return _Entry(graph, seen, None)
        if has_penalties:
            values = [criterion_of(seen, costs, graph, length, gamma) for gamma in gammas]
        else:
            values = [criterion(seen, gamma).of(graph) for gamma in gammas]
        return _Entry(graph, seen, values)

    size = cost_scale(design.model, costs)
    has_penalties = size < costs.span or np.ptp(costs.final) > LEAP * size
    wanted = options.gammas
    if wanted is None:
        spread = float(totals_of(plan(math.inf).graph, model).std())
        span = criterion(model, math.inf).problem.scale.total_span
        suited = [float(f"{share * spread:.1g}") for share in SPREADS]
        wanted = (math.inf, design.controller.gamma, *suited)
        least = span / MAX_RUNNING_EXPONENT
        wanted = tuple(gamma for gamma in wanted if abs(gamma) > least and can_be_planned(gamma))
    gammas = sorted({abs(g) if math.isinf(g) else g for g in wanted}, key=lambda gamma: 1 / gamma)

    planned = [entry(plan(gamma).graph, model) for gamma in gammas]
    given = {
        name: entry(policy.graph, model if name == GREEDY else started(policy.seen), MAX_GRAPH)
        for name, policy in policies.items()
        if name != CONTROLLER and policy.graph is not None
    }
    rows, table = [], {}

    def add(name: str, shown: _Entry, gamma: float | None = None, gap: float | None = None) -> None:
        totals = table[name] = totals_of(shown.graph, shown.seen)
        quantiles = np.quantile(totals, QUANTILES, method="inverted_cdf")
        rows.append(
            EpisodeCosts(
                name=name,
                gamma=gamma,
                criteria=shown.criteria,
                gap=gap,
                first_control=model.controls[shown.graph.control[0]],
                mean=totals.mean(),
                standard_deviation=totals.std(),
                quantiles=dict(zip(map(str, QUANTILES), quantiles, strict=True)),
            )
        )

    rivals = [*planned, *(e for e in given.values() if e.seen is model)]
    for column, (gamma, best) in enumerate(zip(gammas, planned, strict=True)):
        gap = None
        if plan(gamma).solved.search is not None:  # then another policy may happen to do better
            value, k = min((e.criteria[column], k) for k, e in enumerate(rivals) if e.criteria)
            best, gap = rivals[k], max(value - plan(gamma).least, 0.0)
        add(f"best at gamma {gamma:.12g}", best, gamma, gap)
    for name, shown in given.items():
        add(f"rules.{name}" if name in table else name, shown)

    flips = [flip for gamma in gammas for flip in _flips(plan(gamma).solved, model, gamma)]
    count = options.episodes
    return Episodes(steps=length, count=count, gammas=gammas, policies=rows, flips=flips), table


def _flips(solved: Solved, model: Model, gamma: float) -> list[Flips]:
    """Along each state's probability; of many states, the likeliest at the start."""
    likeliest = np.sort(np.argsort(-model.initial, kind="stable")[:FLIP_STATES]).tolist()
    return [
        Flips(
            gamma,
            model.states[state],
            [
                ControlRange(low, high, model.controls[control])
                for low, high, control in stretches(solved, model.initial, state)
            ],
        )
        for state in (likeliest if len(likeliest) > 2 else likeliest[1:])
    ]
