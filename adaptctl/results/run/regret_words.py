"""A run's regret in words: how much, whether it still grows, and what it is owed to."""

import math

import numpy as np

from adaptctl.analysis.regret.parts import CostCheck
from adaptctl.results.findings import number
from adaptctl.results.run.result import StoredRun

NAMED = 0.02  # of the regret: a smaller part is left out
APPROXIMATE = (
    "A better policy may exist, and the true regret is then higher; "
    'run.diagnostics = "full" searches longest.'
)
CAUSES = {
    "learning": "learning",
    "exploring": "exploring",
    "horizon": "the horizon",
    "window": "the window",
}


def regret_words(run: StoredRun) -> list[str]:
    if run.cost_check:
        return [cost_check_words(run.cost_check)]
    if math.isnan(run.regret):
        worth_saying = run.no_regret and run.has_costs and len(run.controls) > 1
        return [*_optimum(run), f"Regret is not counted: {run.no_regret}."] if worth_saying else []
    log = run.tables["diagnostics"]
    half = int(np.searchsorted(log["step"], run.steps / 2, "right")) - 1
    late = ""
    if half >= 0 and 0 < run.regret < math.inf:
        steps = run.steps - int(log["step"][half])
        rate = number((run.regret - log["regret"][half]) / steps, 2)
        late = f", and {rate} over the last {steps:,} steps"
    best = "policy found" if run.approximate_regret else "possible policy"
    sentence = (
        f"Its regret against the best {best} is {number(run.regret, 3)}: "
        f"{number(run.regret / run.steps, 2)} a step{late}."
    )
    if run.regret_causes:
        parts = sorted(vars(run.regret_causes).items(), key=lambda part: -abs(part[1]))
        named = [
            f"{CAUSES[cause]} {number(float(f'{loss:.2g}'), 2)}"
            for cause, loss in parts
            if abs(loss) >= NAMED * run.regret
        ]
        sentence += f" By cause, about: {', '.join(named)}."
    if run.approximate_regret:
        sentence += f" {APPROXIMATE}"
    return [*_optimum(run), sentence, *_too_short(run)]


def _too_short(run: StoredRun) -> list[str]:
    if not run.too_short or run.regret_causes is None:
        return []
    stated = " and ".join(f"{key} {getattr(run.controller, key):,}" for key in run.too_short)
    loss = (run.regret_causes.horizon + run.regret_causes.window) / run.steps
    verb = "is too short, and loses" if len(run.too_short) == 1 else "are too short, and lose"
    return [
        f"The stated {stated} {verb} about {number(float(f'{loss:.2g}'), 2)} a step. Leave out "
        "controller.horizon and controller.window to get the long-run controller."
    ]


def _optimum(run: StoredRun) -> list[str]:
    if math.isnan(run.optimum):
        return []
    cost, bound = number(run.optimum), number(run.optimum_bound)
    figure = cost if cost == bound else f"between {bound} and {cost}"
    unit = {"risk-sensitive rate": "a step, adjusted for risk", "total cost": "an episode"}
    return [f"The best possible policy costs {figure} {unit.get(run.optimum_criterion, 'a step')}."]


def cost_check_words(check: CostCheck) -> str:
    figures = (
        f"Over the last {check.steps:,} steps the model predicted a cost of "
        f"{number(check.predicted)} a step, and {number(check.realised)} was paid"
    )
    if not check.parted:
        return f"{figures}: they agree."
    return (
        f"{figures}: they have parted. The states' labels may be swapped, or the model or the "
        "costs are wrong, so do not trust the policy."
    )
