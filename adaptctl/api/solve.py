"""`solve`: the best plan for a known model, and what it is worth."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from adaptctl.analysis.solving.choice import plan_for, with_ends_shown
from adaptctl.analysis.solving.contract import Question
from adaptctl.errors import InputError
from adaptctl.model.cells import discretised
from adaptctl.planning.bounds.readings import at_least_as_telling
from adaptctl.policies.settings import thresholds_for
from adaptctl.progress import Progress, silent
from adaptctl.results.solution.plan import Belief, Solution, read_belief, solution_of
from adaptctl.scenario.load import load, naming
from adaptctl.scenario.overrides import as_settings
from adaptctl.scenario.scenario import Scenario
from adaptctl.settings import Finite, Integer, Settings


class _SearchSettings(Settings):
    tolerance: Annotated[Finite, Field(gt=0)] | None
    effort: Annotated[Finite, Field(gt=0, le=1e6)]
    nodes: Annotated[Integer, Field(ge=1)] | None


def solve(
    scenario: Scenario | str | Path,
    settings: Mapping[str, Any] | None = None,
    *,
    horizon: float | str | None = None,
    gamma: float | None = None,
    belief: Belief = None,
    tolerance: float | None = None,
    effort: float = 1.0,
    nodes: int | None = None,
    progress: Progress = silent,
) -> Solution:
    """Plan on the scenario's true model, with dotted `settings` that override it.

    `horizon` is a number of controls, or inf, which gives a policy graph of at most `nodes` nodes.
    Where the answer cannot be exact, a search narrows the bounds at `belief` (by default the
    model's `initial`) until they are within `tolerance`, or it has done `effort` times its usual
    work.
    """
    given = {"controller.horizon": horizon, "controller.gamma": gamma}
    stated = {key: value for key, value in given.items() if value is not None}
    source, scenario = scenario, load(scenario, as_settings(settings) | stated)
    search = _SearchSettings.read({"tolerance": tolerance, "effort": effort, "nodes": nodes})
    with naming(source):
        if (costs := scenario.costs) is None:
            raise InputError(
                "cost.step: is missing; there is nothing to solve without costs. Give each "
                "control's under [cost], which a fit leaves as comments in its scenario.toml"
            )
        planning = scenario.controller
        if endless := math.isinf(planning.horizon):  # a graph has no window to limit its cells
            planning = planning.model_copy(update={"window": "full"})
        thresholds = thresholds_for(scenario.model, planning, False)
        model = with_ends_shown(discretised(scenario.model, thresholds))
        start = read_belief(belief, model.states, model.initial)
        began = time.perf_counter()
        options = (search.tolerance, search.effort, search.nodes, progress)
        question = Question(model, costs, planning.horizon, planning.gamma, start, *options)
        plan = informed = plan_for(question, planning)
        if endless and not scenario.model.outputs:
            told = with_ends_shown(at_least_as_telling(scenario.model))
            informed = plan_for(replace(question, model=told, max_nodes=None), planning)
    fitted = belief is None and bool(scenario.uncertainty)
    return solution_of(scenario, thresholds, plan, informed, fitted, began)
