"""A forecast in words: what lies ahead, and which sequences are the most urgent."""

import math
from collections.abc import Sequence

import numpy as np

from adaptctl.analysis.comparison.parts import WITHIN
from adaptctl.arrays import Floats
from adaptctl.results.findings import Findings, Section, number
from adaptctl.results.forecast.result import Forecast, RemainingLife, SequenceForecast
from adaptctl.results.recent_log import doubts
from adaptctl.wording import counted, some_of

MAX_SEQUENCES, MAX_STEPS, MAX_READINGS = 40, 10, 3


def findings(result: Forecast) -> Findings:
    rows = [result.forecasts[k] for k in result.urgency]
    verdict, section = _one(result, rows[0]) if len(rows) == 1 else _fleet(result, rows)
    settings = [
        [
            "start belief",
            some_of([f"{name} ({_percent(p)})" for name, p in result.start.items() if p], 4),
        ],
        ["log", ", ".join(filter(None, [result.log, result.timing])) or "given in memory"],
    ]
    if result.terminal:
        settings.append(["to fail is to enter", some_of(list(result.terminal))])
    if result.time_step is not None:
        settings.append(["a step, in the log's time", number(result.time_step)])
    first = Section("Findings", [*verdict, *_assumed(result), *_caveats(result)])
    return Findings(result.title, [first, section, Section("Settings", [], [], settings)])


def _percent(chance: float | None) -> str:
    """Never rounded to none or to all."""
    if chance is not None and (0 < chance < 0.001 or 0.999 < chance < 1 - 1e-12):
        return "under 0.1%" if chance < 0.5 else "over 99.9%"
    return f"{chance:.1%}"


def _likeliest(names: Sequence[str], law: Floats, most: int) -> str:
    ranked = [k for k in np.argsort(-law, kind="stable") if law[k] > 0]
    return ", ".join(f"{names[k]} ({_percent(law[k])})" for k in ranked[:most])


def _steps(value: float) -> str:
    return "never" if value == math.inf else number(value)


def _interval(life: RemainingLife) -> str:
    return f"{_steps(life.quantiles['0.05'])} to {_steps(life.quantiles['0.95'])}"


def _life_words(result: Forecast, row: SequenceForecast) -> list[str]:
    if (life := row.remaining_life) is None:
        return []
    if row.ended:
        return ["The sequence has already ended."]
    mean = f"is {number(life.mean)} steps on average"
    if life.mean == math.inf:
        mean = "has no finite mean, since the end may never come"
    return [
        f"The chance of failing within "
        f"{counted(result.ahead, 'step')} is {_percent(row.failure_chance)}.",
        f"Remaining life {mean}. Its median is {_steps(life.quantiles['0.5'])}, and its 90% "
        f"interval is {_interval(life)}.",
    ]


def _one(result: Forecast, row: SequenceForecast) -> tuple[list[str], Section]:
    verdict = [
        *_life_words(result, row),
        f"The state is now {_likeliest(result.states, row.belief, 4)}.",
        f"In {counted(result.ahead, 'step')} it is {_likeliest(result.states, row.states[-1], 4)}.",
    ]
    steps = np.unique(np.linspace(0, result.ahead - 1, MAX_STEPS).round().astype(int)).tolist()
    columns = {"steps ahead": [f"{t + 1:,}" for t in steps]}
    if result.under is None:
        columns["control"] = [_likeliest(result.controls, row.controls[t], 1) for t in steps]
    columns["likeliest states"] = [_likeliest(result.states, row.states[t], 2) for t in steps]
    for name, means in list(row.output_means.items())[:MAX_READINGS]:
        columns[f"mean {name}"] = [number(means[t]) for t in steps]
    if not row.output_means:
        columns["likeliest output"] = [_likeliest(result.outputs, row.outputs[t], 1) for t in steps]
    if row.failure_chances is not None:
        columns["failed by then"] = [_percent(row.failure_chances[t]) for t in steps]
    cells = list(map(list, zip(*columns.values(), strict=True)))
    return verdict, Section("Steps ahead", [], list(columns), cells)


def _fleet(result: Forecast, rows: list[SequenceForecast]) -> tuple[list[str], Section]:
    span, going = counted(result.ahead, "step"), [row for row in rows if not row.ended]
    verdict, order = [], "With no terminal states and no costs, these are in the log's order."
    if result.terminal:
        order = "The likeliest to fail come first. Remaining life is in steps."
        failures = sum(row.failure_chance or 0.0 for row in going)
        verdict.append(
            f"Of {counted(len(going), 'running sequence')}, {number(failures, 3)} are expected to "
            f"fail within {span}."
        )
        if len(going) < len(rows):
            verdict.append(f"Already ended, and listed last: {len(rows) - len(going):,}.")
        if urgent := [f"{r.sequence} ({_percent(r.failure_chance)})" for r in going[:3]]:
            verdict.append(f"Most urgent: {', '.join(urgent)}.")
    else:
        law = np.mean([row.states[-1] for row in rows], axis=0)
        verdict.append(
            f"In {span}, the {len(rows):,} sequences are expected to be "
            f"{_likeliest(result.states, law, 4)}."
        )
        if rows[0].expected_cost is not None:
            order = f"Those expected to cost most over the next {span} come first."
    sentences = [order]
    if len(rows) > MAX_SEQUENCES:
        sentences.append(f"These are the first {MAX_SEQUENCES}; --json and --out give them all.")
    cells = [_fleet_row(result, row) for row in rows[:MAX_SEQUENCES]]
    return verdict, Section("Sequences", sentences, [*cells[0]], [[*c.values()] for c in cells])


def _fleet_row(result: Forecast, row: SequenceForecast) -> dict[str, str]:
    cells = {"sequence": row.sequence, "state now": _likeliest(result.states, row.belief, 1)}
    if result.under is None:
        cells["next control"] = result.controls[row.controls[0].argmax()]
    if (life := row.remaining_life) is not None:
        chance = "ended" if row.ended else _percent(row.failure_chance)
        cells[f"fails within {result.ahead:,}"] = chance
        return cells | {"mean life": number(life.mean), "90% interval": _interval(life)}
    cells[f"in {counted(result.ahead, 'step')}"] = _likeliest(result.states, row.states[-1], 1)
    if row.expected_cost is not None:
        cells["expected cost"] = number(row.expected_cost)
    return cells


def _assumed(result: Forecast) -> list[str]:
    if result.nodes is None:
        held = f"This is with the control held at {result.under}."
        return [held] * (len(result.controls) > 1)
    sentences = [
        f"This is under the policy: the smallest graph within {WITHIN:.0%} of the best "
        f"({counted(result.nodes, 'node')}), entered at its best node for the belief, whatever "
        "horizon and window are stated. --under CONTROL holds one control instead."
    ]
    if result.terminal:
        sentences.append("Life runs to the first failure, through any repairs and replacements.")
    if result.policy_gap is not None:
        sentences.append(
            f"The plan is approximate: the best may cost {number(result.policy_gap, 2)} less."
        )
    return sentences


def _caveats(result: Forecast) -> list[str]:
    rows, sentences = result.forecasts, []
    if result.renewed:
        sentences.append("A new unit follows each failure, and the states ahead include it.")
    sentences += doubts(result, "forecast")
    if strange := [row.sequence for row in rows if row.ends_strangely]:
        places = f" ({some_of(strange)})" if len(rows) > 1 else ""
        sentences.append(f"A recent reading is far from every state of the model{places}.")
    lives = [row.remaining_life for row in rows if row.remaining_life]
    if any(math.isnan(life.quantiles["0.95"]) for life in lives):
        sentences.append("A quantile shown as n/a lies too many steps ahead to be found.")
    if result.departures:
        sentences.append(f"{' '.join(result.departures)} The forecast does not allow for this.")
    return sentences
