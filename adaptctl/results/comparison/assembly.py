"""A comparison put together from a scenario, with the tables and files that it saves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from adaptctl.analysis.closed_loop import ClosedLoop, Figures, known_for
from adaptctl.analysis.comparison import export
from adaptctl.analysis.comparison.best_graph import BestGraph, is_untuned
from adaptctl.analysis.comparison.candidates import baseline_of, contenders, rule_label
from adaptctl.analysis.comparison.losses import setting_losses
from adaptctl.analysis.comparison.parameter_uncertainty import replanned
from adaptctl.analysis.comparison.parts import (
    CONTROLLER,
    GREEDY,
    WITHIN,
    BestPolicy,
    ComparedPolicy,
    ExportedNode,
    ExportedPolicy,
    Headline,
    Replay,
)
from adaptctl.analysis.comparison.risk_table import risk_table
from adaptctl.analysis.comparison.savings import Savings
from adaptctl.analysis.model_check.outcome import ModelCheck
from adaptctl.analysis.objective import RATE, Objective
from adaptctl.arrays import Table
from adaptctl.formats.record import UNLISTED, to_csv
from adaptctl.model.stakes import cost_scale
from adaptctl.progress import Progress
from adaptctl.results.comparison.result import StoredComparison
from adaptctl.results.controller import PolicySettings
from adaptctl.scenario.scenario import Scenario
from adaptctl.scenario.takeover import new_unit, ready_to_decide

SHOWN_NODES = 12  # a policy graph up to this size is also in the summary


@dataclass(kw_only=True, eq=False, repr=False)
class Comparison(StoredComparison):
    """Its tables are `policies` (the main one), `policy_graph`, `sizes`, and where they apply
    `policy`, `best_graph`, `search`, `plants`, `episodes` and `replay`.
    """

    scenario: Scenario = field(metadata=UNLISTED)
    _exported: ClosedLoop = field(metadata=UNLISTED)
    _best: ClosedLoop = field(metadata=UNLISTED)
    _found: dict[str, Table] = field(metadata=UNLISTED)

    def __post_init__(self) -> None:
        del self.tables  # listing a policy takes time, so it waits until it is asked for

    @cached_property  # type: ignore[misc]
    def tables(self) -> dict[str, Table]:  # type: ignore[override]
        tables, policy = {"policies": _policies_table(self.policies), **self._found}, self._exported
        if export.has_table(policy):
            tables["policy"] = export.history_table(policy)
        tables["policy_graph"] = self._graph_table(policy)
        if policy is not self._best:
            tables["best_graph"] = self._graph_table(self._best)
        return tables

    def _graph_table(self, policy: ClosedLoop) -> Table:
        assert policy.graph is not None
        return export.graph_table(policy.graph, policy.seen, missing=bool(self.departures))

    def _files(self) -> dict[str, str | bytes]:
        files, policy = self.scenario.files(), self._exported
        for name in self.tables.keys() & {
            "policies",
            "replay",
            "policy",
            "policy_graph",
            "best_graph",
        }:
            files[f"{name.replace('_', '-')}.csv"] = to_csv(self.tables[name])
        assert policy.graph is not None
        files["policy.dot"] = export.graph_dot(policy.graph, policy.seen)
        return files


def compared(
    given: Scenario,
    progress: Progress,
    check: ModelCheck | None,
    replay: Replay | None,
    not_replayed: str | None,
) -> Comparison:
    scenario = ready_to_decide(given)
    model, costs, options = scenario.model, scenario.costs, scenario.compare
    assert costs is not None
    baseline, gamma = baseline_of(scenario, options.baseline), scenario.controller.gamma

    progress("Planning", 0, None)
    best, untuned = BestGraph(scenario), is_untuned(scenario)
    policies = contenders(scenario, best)
    greedy = policies[GREEDY]
    steps = options.steps or min(policy.affordable_steps() for policy in policies.values())
    figures: dict[str, Figures] = {}
    for name, policy in policies.items():
        progress("Evaluating policies", len(figures), len(policies))
        repeated = name == GREEDY and policy is policies[CONTROLLER]
        figures[name] = figures[CONTROLLER] if repeated else policy.evaluate(steps)
    objective = known_for(best.objective, *figures.values())
    replan = best.planned_on if untuned else partial(replanned, greedy)
    savings = Savings(
        scenario, options, scenario.posterior, policies, figures, objective, replan, steps, progress
    )

    progress("Finding the best possible", 0, None)
    graph = greedy if untuned and not greedy.design.departures() else best.loop(ideal=True)
    limit = figures[GREEDY] if graph is greedy else graph.evaluate(steps)
    attained = [one.average_cost for one in (*figures.values(), limit) if one.runs is None]
    attained += [best.solution.value] if best.objective == Objective() else []
    tables, losses, episodes = {"sizes": _sizes_table(best)}, None, None
    if options.search:
        losses, tables["search"] = setting_losses(
            options.level, policies, figures, best, limit, steps
        )
    exported = (None if untuned else export.listed(greedy)) or graph
    found = limit if exported is graph else exported.evaluate(steps)
    if untuned and best.missing:
        exported, found = greedy, figures[GREEDY]
    attained += [found.average_cost] if found.runs is None else []
    value = found.under(objective)
    if options.episodes:
        new = new_unit(given)
        played = policies | ({GREEDY: best.loop_from(new)} if untuned and new is not None else {})
        episodes, tables["episodes"] = risk_table(scenario, options, played, new, progress)
        episodes.of_new_unit = new is not None
    tables["plants"] = savings.plants
    simulated = policies[CONTROLLER].design.departures()
    all_exact = all(one.runs is None is one.measure(objective).runs for one in figures.values())
    bound = best.bound(objective)
    rows = {name: savings.row(name, baseline) for name in policies}
    faults = [*(check.faults if check else ()), *given.failed_checks]
    headline = None
    if replay is not None:
        headline, tables["replay"] = _replayed_headline(replay, faults), _replay_table(replay)
    elif scenario.rules:
        headline = _modelled_headline(rows[GREEDY], rows[baseline], faults)
    return Comparison(
        title=scenario.title,
        headline=headline,
        replay=replay,
        not_replayed=not_replayed,
        controller=PolicySettings.of(scenario.controller),
        start=dict(zip(model.states, model.initial, strict=True)),
        discount=costs.discount,
        costs_are_negated_rewards=costs.rewards,
        departures=scenario.departures(),
        left_out=[words for words in scenario.departures() if words not in simulated],
        criterion=objective.name,
        criterion_gamma=objective.gamma,
        level=options.level,
        baseline=baseline,
        policies=list(rows.values()),
        savings=[savings.of_greedy(rule_label(name)) for name in scenario.rules],
        uncertainty=savings.draws,
        simulated_steps=None if all_exact else steps,
        missing=best.missing,
        plan_gap=None if untuned else greedy.planned.plan_gap,
        bound=bound,
        lower_bound=best.bound(Objective()),
        rate_lower_bound=best.bound(
            Objective(RATE, gamma) if math.isfinite(gamma) else Objective()
        ),
        bound_tolerance=1e-5 * cost_scale(model, costs)
        + (2e-15 * abs(bound) if math.isfinite(bound) else 0.0),
        best=BestPolicy(
            criterion=best.objective.name,
            value=best.solution.value,
            nodes=best.solution.graph.nodes,
            bound=best.bound(best.objective),
            stake=best.solution.stake,
            within=WITHIN,
            smallest=_handed_over(graph, limit, best.smallest.value),
        ),
        best_found=min(attained, default=None),
        losses=losses,
        export=_handed_over(exported, found, value.value if value else None),
        episodes=episodes,
        failed_checks=faults,
        model_check=check,
        scenario=given,
        _exported=exported,
        _best=graph,
        _found={name: table for name, table in tables.items() if table},
    )


def _replayed_headline(replay: Replay, faults: list[str]) -> Headline:
    rival, doubtful = replay.policy(replay.baseline), bool(faults) and replay.costs_are_inferred
    return Headline(
        basis="replay",
        cost=replay.policy(GREEDY).value,
        against=rival.name,
        against_cost=rival.value,
        saving=rival.greedy_saving,
        saving_interval=rival.greedy_saving_interval,
        established=rival.greedy_saving_interval[0] > 0 and not doubtful,
    )


def _modelled_headline(
    greedy: ComparedPolicy, rival: ComparedPolicy, faults: list[str]
) -> Headline:
    return Headline(
        basis="model",
        cost=greedy.value,
        against=rival.name,
        against_cost=rival.value,
        saving=greedy.saving,
        saving_interval=greedy.saving_interval,
        established=bool(greedy.saving_interval[0] > 0 and not faults),
    )


def _replay_table(replay: Replay) -> Table:
    rows = [vars(policy) for policy in replay.policies]
    intervals = {"value": "interval", "greedy_saving": "greedy_saving_interval"}
    return _table(rows, ("name",), intervals, ("stopped", "ended", "censored"))


def _sizes_table(best: BestGraph) -> Table:
    nodes, values = map(np.array, zip(*best.solution.sizes(), strict=True))
    for known in (best.solution, best.smallest):  # these have lost any node that is never reached
        nodes[values == known.value] = known.graph.nodes
    return {"nodes": np.minimum.accumulate(nodes[::-1])[::-1].copy(), "value": values}


def _handed_over(policy: ClosedLoop, found: Figures, value: float | None) -> ExportedPolicy:
    graph, seen = policy.graph, policy.seen
    assert graph is not None
    nodes = [
        ExportedNode(seen.controls[u], [None if k < 0 else int(k) for k in after])
        for u, after in zip(graph.control[:SHOWN_NODES], graph.edges, strict=False)
    ]
    return ExportedPolicy(
        window=policy.design.controller.window,
        value=value,
        average_cost=found.average_cost,
        reachable_cost=found.cost,
        risk_sensitive_rate=found.rate,
        nodes=len(graph.control),
        complete=export.table_is_complete(policy),
        outputs=seen.outputs,
        graph=nodes if len(graph.control) <= SHOWN_NODES else None,
    )


def _policies_table(policies: list[ComparedPolicy]) -> Table:
    rows = [vars(policy) for policy in policies]
    intervals = {"average_cost": "interval", "saving": "saving_interval", "value": "value_interval"}
    others = "reachable_cost", "risk_sensitive_rate", "chance_of_saving"
    return _table(rows, ("name", "method"), intervals, others)


def _table(
    rows: list[dict[str, Any]],
    texts: Sequence[str],
    intervals: dict[str, str],
    others: Sequence[str],
) -> Table:
    table = {key: np.array([row[key] for row in rows], object) for key in texts}
    for key, ends in intervals.items():
        table[key] = np.array([row[key] for row in rows])
        table[f"{key}_low"], table[f"{key}_high"] = np.array([row[ends] for row in rows]).T.copy()
    for key in others:
        table[key] = np.array([row[key] for row in rows], float)
    return table
