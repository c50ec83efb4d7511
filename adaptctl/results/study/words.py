"""A study in words: which settings are best, how sure that is, and what was approximate."""

import math
from typing import Any

from adaptctl.analysis.objective import DISCOUNTED, RATE, RISKY_SUM, TOTAL
from adaptctl.analysis.objective import WORDS as CRITERIA
from adaptctl.results.findings import Findings, Section, number, sense_note
from adaptctl.results.run.regret_words import APPROXIMATE
from adaptctl.results.study.result import StoredStudy
from adaptctl.wording import counted, some_of

MAX_ROWS = 24

WORDS = CRITERIA | {
    RISKY_SUM: "risk-sensitive cost from the start",
    "reachable_cost": "cost within reach",
    "second_half_cost": "cost in the second half",
    "excess_cost": "excess over informed",
    "regret": "regret",
    "cvar": "CVaR",
    "certainty_equivalent": "certainty equivalent",
    "asymptotic_variance": "asymptotic variance",
    "second_eigenvalue": "second eigenvalue",
    "aligned_rmse": "model error",
    "error_rate": "error rate",
    "error_over_bound": "error / bound",
    "labels_swapped": "labels swapped",
    "settled_worse": "worse policy",
}
_COSTS = (
    RISKY_SUM,
    DISCOUNTED,
    TOTAL,
    "average_cost",
    "reachable_cost",
    "excess_cost",
    "regret",
    "cvar",
    "certainty_equivalent",
    "asymptotic_variance",
)
_LEARNING = ("aligned_rmse", "error_rate", "error_over_bound", "labels_swapped", "settled_worse")


def findings(study: StoredStudy) -> Findings:
    verdict = [*_failures(study), *_ranking(study), *_criterion(study), *_trouble(study)]
    verdict += _caveats(study)
    sections = [Section("Findings", verdict), _table(study, "Costs", _COSTS, _legend(study))]
    if any(cell.get("error_rate") is not None for cell in study.cells):
        legend = "The error falls like steps^rate. In the long run, -0.5 is the best rate."
        sections.append(_table(study, "Learning", _LEARNING, [legend]))
    shown = [section for section in sections if section.rows or section.heading == "Findings"]
    return Findings(study.title, [*shown, _settings(study)])


def shown_value(value: Any, longest: int = 40) -> str:
    """A varied key's value, short enough for a label."""
    if isinstance(value, bool):
        return str(value).lower()
    text = value if isinstance(value, str) else number(value)
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def short_keys(keys: list[str]) -> dict[str, str]:
    """Keys without their table, where that leaves them distinct."""
    short = {key: key.partition(".")[2].removeprefix("options.") or key for key in keys}
    return short if len(set(short.values())) == len(keys) else {key: key for key in keys}


def _cell(study: StoredStudy, index: int) -> dict[str, Any]:
    return next(cell for cell in study.cells if cell["cell"] == index)


def _named(study: StoredStudy, index: int) -> str:
    cell, keys = _cell(study, index), short_keys(study.keys)
    values = ", ".join(f"{short} = {shown_value(cell[key])}" for key, short in keys.items())
    return f"cell {index} ({values})"


def _figure(cell: dict[str, Any], name: str) -> str:
    value, low, high = cell.get(name), cell.get(f"{name}_low"), cell.get(f"{name}_high")
    if value is not None and name in ("labels_swapped", "settled_worse"):
        return f"{value:.0%}"
    if not isinstance(value, float) or not isinstance(low, float) or not isinstance(high, float):
        return number(value, 5 if f"{name}_low" not in cell and name in _COSTS else 3)
    if name == "aligned_rmse" and high - value > 1.5 * (value - low):
        return f"{number(value, 3)} ({number(low, 2)} to {number(high, 2)})"
    return f"{number(value, 4 if name in _COSTS else 3)} ± {number((high - low) / 2, 2)}"


def _failures(study: StoredStudy) -> list[str]:
    if not study.failed:
        return []
    reasons = [
        f"{counted(failure.runs, 'run')}, first row {failure.first_row}: {failure.reason}"
        for failure in study.failures[:3]
    ]
    return [
        f"{study.failed:,} of {counted(study.runs, 'run')} failed, and every figure "
        "leaves them out. The same command tries them again.",
        *reasons,
    ]


def _ranking(study: StoredStudy) -> list[str]:
    best, second, what = study.best, study.runner_up, WORDS[study.objective]
    if best is None:
        return []
    figure = _figure(_cell(study, best), study.objective)
    if not study.keys:
        return [f"The {what} is {figure}. Nothing was varied; add `vary` under [study]."]
    sentences = [f"The lowest {what} is {figure}, in {_named(study, best)}."]
    if second is None:
        return sentences
    low, high = second.interval
    if math.isnan(low):
        return [*sentences, "One replicate cannot say how sure that is; run more."]
    exact, rivals = study.mode == "exact", study.rival_count
    spread = "" if exact else f" (paired interval {number(low, 2)} to {number(high, 2)})"
    gap = f"higher by {number(second.difference, 2)}{spread}" if low or high else "equal to it"
    sentences.append(f"Next is {_named(study, second.cell)}, {gap}.")
    if not rivals:
        level = f", at {_percent(study.confidence)} confidence for all comparisons together"
        return [*sentences, f"It is better than every other cell{'' if exact else level}."]
    listed = some_of([str(cell) for cell in study.rivals[:6]]) + (", ..." if rivals > 6 else "")
    if exact:
        return [*sentences, f"It ties with {counted(rivals, 'other cell')} ({listed})."]
    return [
        *sentences,
        f"It cannot be told from {counted(rivals, 'other cell')} ({listed}); more replicates or "
        "longer runs would settle any real difference.",
    ]


def _criterion(study: StoredStudy) -> list[str]:
    if study.unranked_criterion is None or not study.keys or study.best is None:
        return []
    why = "not every cell has it"
    if study.mode != "exact":
        why = 'that takes study.mode = "exact", or for an expected sum long runs that do not learn'
    return [f"Cells cannot be ranked by the scenario's {study.unranked_criterion}: {why}."]


def _percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def _sentences(study: StoredStudy, templates: dict[str, str]) -> list[str]:
    counts, exact = vars(study.counts), study.mode == "exact"
    return [
        text.format(counted(counts[name], "cell" if exact or "cells" in name else "run"))
        for name, text in templates.items()
        if counts[name]
    ]


def _trouble(study: StoredStudy) -> list[str]:
    return _sentences(
        study,
        {
            "worse": "{} ended with a policy that costs clearly more than the informed one.",
            "swapped": "{} ended with the state labels swapped.",
            "not_ergodic": "In {} the loop is not ergodic, so where it starts can matter for ever.",
        },
    )


def _caveats(study: StoredStudy) -> list[str]:
    gap = number(study.counts.largest_gap, 2)
    templates = {
        "inexact": f"In {{}} some plans were approximate, by at most {gap} in cost.",
        "unconverged": "In {} the chain's figures did not converge; see the column error_bound.",
        "thin_tail_cells": "In {} a run has too few blocks in its tail, so quantiles and CVaR are "
        "too low. Run more steps, or lower study.block.",
        "few_block_cells": "In {} the certainty equivalent rests on a few blocks and is not to be "
        "trusted. Raise study.gamma, or lower study.block.",
    }
    templates["own_plant_cells"] = (
        "In {} the plant is your own, so errors and the informed baseline refer to the scenario's "
        "model, which it need not follow."
    )
    if study.mode == "exact":
        longest = study.longest_settling
        templates["out_of_reach"] = (
            "In {} the long run is out of reach: settling takes up to "
            f"{number(float(f'{longest:.2g}'), 2)} steps. There, the cost within reach is what a "
            "run costs; the other figures are still those of the long run."
        )
        templates["undiagnosed"] = "In {} the second eigenvalue did not settle, and is left out."
    elif study.diagnostics:
        templates["out_of_reach"] = (
            "In {} the last policy's long run is out of reach, so it is judged by what a run "
            "costs (run_cost), not by predicted_cost."
        )
        templates["undiagnosed"] = (
            "{} had no full chain diagnostics: the chain does not apply, or is too large unless "
            'run.diagnostics = "full".'
        )
        templates["undescribed_cells"] = (
            "In {} the loop departs from the joint chain (timing, changes, missing outputs or "
            "your own parts); chain figures describe the ideal loop."
        )
    return _sentences(study, templates)


def _legend(study: StoredStudy) -> list[str]:
    gamma = f"gamma = {number(study.gamma)}"
    sense = sense_note(study.costs_are_negated_rewards)
    if any(name in cell for cell in study.cells[:1] for name in (DISCOUNTED, TOTAL)):
        sense = f" A discounted or total cost is added up from an episode's start.{sense}"
    if study.mode == "exact":
        return [
            "Long-run costs a step, with each policy planned on the true model. The certainty "
            f"equivalent is at {gamma} in every cell.{sense}"
        ]
    regret = "Regret is a run's in all."
    if any(cell.get("approximate_regret") for cell in study.cells):
        regret = f"Regret is a run's in all, against the best policy found. {APPROXIMATE}"
    return [
        f"{regret} Other costs are per step, with "
        f"{_percent(study.confidence)} intervals. CVaR is the mean "
        f"of the worst {_percent(1 - study.tail)} of blocks of {study.block:,} steps; "
        f"the certainty equivalent is over those blocks, at {gamma} in every cell.{sense}"
    ]


def _table(study: StoredStudy, heading: str, names: tuple[str, ...], legend: list[str]) -> Section:
    cells, keys, objective = study.cells, short_keys(study.keys), study.objective
    if heading == "Costs" and objective in ("second_half_cost", RATE):
        names = (objective, *names)
    if study.cell_count > MAX_ROWS:
        ranked = [cell for cell in cells if cell[objective] is not None]
        cells = sorted(ranked, key=lambda cell: float(cell[objective]))[: MAX_ROWS // 2]
        legend = [*legend, f"These are the best of {study.cell_count:,} cells."]
    known = [name for name in names if any(cell.get(name) is not None for cell in cells)]
    rows = [
        [
            f"{cell['cell']} *" if keys and cell["cell"] == study.best else str(cell["cell"]),
            *(shown_value(cell[key]) for key in keys),
            *(_figure(cell, name) for name in known),
        ]
        for cell in cells
    ]
    columns = ["cell", *keys.values(), *(WORDS[name] for name in known)]
    return Section(heading, legend, columns, rows if known else [])


def _settings(study: StoredStudy) -> Section:
    size = counted(study.cell_count, "cell")
    if study.mode == "simulate":
        steps = " to ".join(map(number, sorted(set(study.steps))))
        size += f" of {counted(study.replicates, 'run')}, each of {steps} steps"
        size += f", from seed {study.seed}"
    more = study.new_runs + study.reused_runs > study.runs
    baselines = ", baselines included" if more else ""
    sentences = [
        f"{size}. It took {number(study.seconds, 3)} s: {study.new_runs:,} computed and "
        f"{study.reused_runs:,} reused{baselines}."
    ]
    if study.unused_runs:
        sentences.append(
            f"The folder also holds {counted(study.unused_runs, 'run')} of other settings "
            "or other code, which no figure here uses."
        )
    if study.has_choice:
        values = [
            f"{key} {'varied' if f'controller.{key}' in study.keys else number(value)}"
            for key, value in vars(study.controller).items()
        ]
        sentences.append(f"Controller: {', '.join(values)}.")
    return Section("Settings", sentences)
