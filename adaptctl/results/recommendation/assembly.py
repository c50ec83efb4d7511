"""A recommendation put together from a scenario and a log."""

from pathlib import Path
from typing import Any

import numpy as np

from adaptctl.analysis.closed_loop import rule_policy
from adaptctl.analysis.comparison.advice import advise, strange_readings
from adaptctl.arrays import Floats, Ints, Table
from adaptctl.formats.log import NamedLog
from adaptctl.inference.log import ALIVE, commonest_control
from adaptctl.inference.modelled_log import ModelledLog
from adaptctl.inference.smoothing import ImpossibleRow
from adaptctl.model.stages import Grouping
from adaptctl.model.uncertainty_table import UncertaintyTable
from adaptctl.policies.rules import rule_controls, rule_words
from adaptctl.progress import Progress
from adaptctl.results.controller import PolicySettings
from adaptctl.results.fit.states import BEFORE
from adaptctl.results.recommendation.result import Recommendation, SequenceAdvice
from adaptctl.scenario.load import naming
from adaptctl.scenario.scenario import Scenario
from adaptctl.scenario.stored_plans import stored_adviser

NO_HISTORY = np.array([-1], np.int32), np.array([np.nan])
RECENT = 10  # rows at the end of a sequence, in which a strange reading matters
MAX_COLUMNS = 10_000  # of beliefs in the table


def log_facts(
    scenario: Scenario, named: NamedLog, log: str | None, timing: str | None
) -> dict[str, Any]:
    """The fields of `RecentLogResult`, but for `urgency`."""
    group, table = Grouping(scenario.model.states), scenario.uncertainty
    return named.log.set_aside_facts() | {
        "title": scenario.title,
        "states": group.states,
        "start": group.named(scenario.model.initial),
        "log": log,
        "timing": timing,
        "departures": scenario.departures(),
        "unidentified": UncertaintyTable.checked(table).unidentified if table else [],
        "failed_checks": scenario.failed_checks,
        "not_applied": _not_applied(named),
    }


def _not_applied(named: NamedLog) -> dict[str, str]:
    if named.after_last is None:
        return {}
    usual = commonest_control(named.log.controls)
    lasts = zip(named.sequences, named.after_last, strict=True)
    return {name: named.controls[u] for name, u in lasts if u >= 0 and u != usual}


def recommended(
    scenario: Scenario,
    source: Scenario | str | Path,
    named: NamedLog,
    log: str | None,
    timing: str | None,
    progress: Progress,
) -> Recommendation:
    """Messages about the scenario name its `source`, and the result names the `log`."""
    model = scenario.model
    strange = strange_readings(model, named.log.as_given())
    read, group = (
        ModelledLog(model, named.log, scenario.initial_is == BEFORE),
        Grouping(model.states),
    )
    ends = np.append(named.log.starts[1:], len(named.log))
    beliefs, impossible = _beliefs(read, np.append(named.log.starts, ends - 1))
    rules = {name: rule_policy(scenario, name) for name in scenario.rules}
    with naming(source):
        facts = log_facts(scenario, named, log, timing)
        progress("Planning", 0, None)
        greedy, nodes = stored_adviser(scenario)
        plan_gap = greedy.planned.plan_gap

    rows: list[SequenceAdvice] = []
    for name, start, end in zip(named.sequences, named.log.starts, ends, strict=True):
        progress("Deciding", len(rows), len(ends))
        controls, outputs = named.log.controls[start:end], read.log.outputs[start:end]
        history = controls, outputs, None if beliefs is None else beliefs[start]
        afresh = None if beliefs is None else advise(greedy, *NO_HISTORY, beliefs[end - 1])
        # A policy's own filter knows neither irregular gaps nor ends.
        stepwise = named.log.gaps is None and not model.terminal
        advice = advise(greedy, *history) if stepwise or afresh is None else afresh
        rows.append(
            SequenceAdvice(
                sequence=name,
                control=model.controls[advice.control],
                q=advice.q,
                belief=None if beliefs is None else group.summed(beliefs[end - 1]),
                control_at_belief=None if afresh is None else model.controls[afresh.control],
                ended=named.log.ends is not None and bool(named.log.ends[end - 1] != ALIVE),
                ends_strangely=bool(strange[start:end][-RECENT:].any()),
                steps=int(np.count_nonzero(controls >= 0)),
                rules={k: model.controls[advise(v, *history).control] for k, v in rules.items()},
                rules_counting_from_first_row=[
                    key
                    for key, rule in scenario.rules.items()
                    if rule.every
                    and len(controls) < rule.every - 1
                    and rule_controls(rule, model)[0] not in controls
                ],
            )
        )
    usual = commonest_control(named.log.controls)
    # What one more step of the usual control loses against the best of the others.
    losses = np.array([row.q[usual] - np.delete(row.q, usual).min() for row in rows])
    urgency = np.lexsort((-losses, np.array([row.ended for row in rows]))).tolist()
    return Recommendation(
        **facts,
        sole_control=rows[0].control if len(rows) == 1 else None,
        sequences=rows,
        control_names=model.controls,
        rules={name: rule_words(rule) for name, rule in scenario.rules.items()},
        impossible=impossible,
        controller=PolicySettings.of(scenario.controller),
        nodes=nodes,
        plan_gap=plan_gap,
        usual_control=model.controls[usual],
        urgency=urgency,
        tables={"recommendations": _table([rows[k] for k in urgency], scenario)},
    )


def _beliefs(read: ModelledLog, rows: Ints) -> tuple[dict[int, Floats] | None, str | None]:
    """The Bayes filter at these rows, or else the place where the log is impossible."""
    try:
        return dict(zip(rows.tolist(), read.filtered_at(rows), strict=True)), None
    except ImpossibleRow as error:
        if read.log.gaps is not None:
            raise
        return None, str(error).partition(": is impossible")[0]


def _table(advice: list[SequenceAdvice], scenario: Scenario) -> Table:
    rows = [vars(row) for row in advice]
    table = {key: np.array([row[key] for row in rows], object) for key in ("sequence", "control")}
    if scenario.model.terminal:
        table["ended"] = np.array([row.ended for row in advice])
    states = Grouping(scenario.model.states).states
    for key, names in (("q", scenario.model.controls), ("belief", states)):
        if rows[0][key] is not None and len(names) <= MAX_COLUMNS:
            columns = np.array([row[key] for row in rows]).T.copy()
            table |= {f"{key}.{name}": column for name, column in zip(names, columns, strict=True)}
    for name in scenario.rules:
        table[f"rule.{name}"] = np.array([row["rules"][name] for row in rows], object)
    return table
