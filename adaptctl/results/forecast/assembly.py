"""A forecast put together from a scenario and a log."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from adaptctl.analysis.comparison.advice import strange_readings
from adaptctl.analysis.forecast import JointChain, output_columns
from adaptctl.arrays import Floats, Ints, Table
from adaptctl.errors import InputError
from adaptctl.formats.log import NamedLog
from adaptctl.inference.modelled_log import ModelledLog
from adaptctl.model import checks
from adaptctl.model.cells import midway_thresholds
from adaptctl.model.model import Model
from adaptctl.model.stages import Grouping, renewing
from adaptctl.model.stakes import mean_excess
from adaptctl.progress import Progress
from adaptctl.results.fit.states import BEFORE
from adaptctl.results.forecast.result import LEVELS, Forecast, RemainingLife, SequenceForecast
from adaptctl.results.recommendation.assembly import RECENT, log_facts
from adaptctl.scenario.load import naming
from adaptctl.scenario.scenario import Scenario
from adaptctl.scenario.stored_plans import stored_graph

MAX_AHEAD, MAX_NUMBERS = 100_000, 50_000_000


class Followed(NamedTuple):
    chain: JointChain
    nodes: Ints  # where each sequence enters the graph
    gap: float | None = None


def held_control(scenario: Scenario, under: str | None) -> str | None:
    """None where the policy acts."""
    model = scenario.model
    if under is not None:
        return model.controls[checks.index_of(str(under), model.controls, "under")]
    if len(model.controls) == 1:
        return model.controls[0]
    if scenario.costs is None and model.usual_control is None:
        raise InputError(
            "under: is needed, since without costs there is no policy. Name a control to hold, as "
            f"in --under {model.controls[0]}, or give cost.step"
        )
    return model.usual_control if scenario.costs is None else None


def foreseen(
    scenario: Scenario,
    source: Scenario | str | Path,
    named: NamedLog,
    ahead: int,
    under: str | None,
    log: str | None,
    timing: str | None,
    progress: Progress,
) -> Forecast:
    """Messages about the scenario name its `source`, and the result names the `log`."""
    model, starts = scenario.model, named.log.starts
    outputs = output_columns(model, _thresholds(scenario))
    numbers = len(starts) * ahead * sum(map(len, (model.states, model.controls, *outputs)))
    if numbers > MAX_NUMBERS:
        raise InputError(
            f"ahead: the forecasts would hold {numbers:,} numbers, and the limit is "
            f"{MAX_NUMBERS:,}. Look fewer steps ahead, or give fewer sequences at once"
        )
    ends = np.append(starts[1:], len(named.log))
    strange = np.append(0, strange_readings(model, named.log.as_given()).cumsum())
    strangely = strange[ends] > strange[np.maximum(starts, ends - RECENT)]
    read, group = (
        ModelledLog(model, named.log, scenario.initial_is == BEFORE),
        Grouping(model.states),
    )
    beliefs = read.filtered[ends - 1]
    ended = ~beliefs[:, ~model.is_terminal].any(axis=1)
    with naming(source):
        facts = log_facts(scenario, named, log, timing)
        progress("Planning", 0, None)
        chain, nodes, gap = _followed(scenario, under, beliefs)

    progress("Forecasting", 0, None)
    laws, count = chain.laws(beliefs, nodes), len(model.controls)
    living = np.tile(1.0 - model.is_terminal, (count, 1))
    arriving = np.dstack([*outputs.chances.values(), *outputs.readings.values(), living])
    chosen = np.eye(count)[:, None].repeat(len(model.states), axis=1)
    states, means = chain.ahead(laws, ahead, np.dstack([chosen, model.expected(arriving)]))
    edges = np.cumsum([count, len(outputs.chances), len(outputs.readings)])
    controls, shown, readings, alive = np.split(means, edges, axis=2)
    if read.found is not None:
        readings += _own_offsets(model, read.found.factors[ends - 1], states, controls)
    states = group.summed(states)
    readings = np.divide(readings, alive, out=np.full(readings.shape, np.nan), where=alive > 0)
    costs = None
    if (stated := scenario.costs) is not None:
        step = mean_excess(model, stated) + stated.table.min()
        costs = stated.stated(chain.total(laws, ahead, step))

    columns: Table = {"sequence": np.array(named.sequences, object)}
    lives: list[RemainingLife | None] = [None] * len(starts)
    failed, order = None, np.arange(len(starts))
    if model.terminal:
        failed, life = chain.life.chances(laws, ahead), laws @ chain.life.mean
        quantiles, levels = chain.life.quantiles(laws, LEVELS), list(map(str, LEVELS))
        lives = [
            RemainingLife(mean=mean, quantiles=dict(zip(levels, row, strict=True)))
            for mean, row in zip(life.tolist(), quantiles.tolist(), strict=True)
        ]
        columns |= {"ended": ended, "failure_chance": failed[:, -1], "remaining_life.mean": life}
        columns |= _named("remaining_life", levels, quantiles)
        order = np.lexsort((life, -failed[:, -1].round(12), ended))
    elif costs is not None:
        order = np.argsort(-costs, kind="stable")
    if costs is not None:
        columns["expected_cost"] = costs
    if under is None:
        columns["control"] = np.array(model.controls, object)[chain.control[nodes]]
    columns |= _named("state", group.states, states[:, -1])
    columns |= _named("mean", outputs.readings, readings[:, -1])
    columns |= _named("output", outputs.chances, shown[:, -1])

    return Forecast(
        **facts,
        ahead=ahead,
        under=under,
        nodes=len(chain.control) if under is None else None,
        policy_gap=gap,
        forecasts=[
            SequenceForecast(
                sequence=name,
                belief=group.summed(beliefs[k]),
                ended=bool(ended[k]),
                ends_strangely=bool(strangely[k]),
                states=states[k],
                controls=controls[k],
                outputs=shown[k],
                output_means=dict(zip(outputs.readings, readings[k].T, strict=True)),
                expected_cost=None if costs is None else float(costs[k]),
                failure_chance=None if failed is None else float(failed[k, -1]),
                failure_chances=None if failed is None else failed[k],
                remaining_life=lives[k],
            )
            for k, name in enumerate(named.sequences)
        ],
        urgency=order.tolist(),
        controls=model.controls,
        outputs=tuple(outputs.chances),
        terminal=model.terminal,
        renewed=model.renewed,
        time_step=model.time_step,
        tables={"forecasts": {name: column[order] for name, column in columns.items()}},
    )


def _own_offsets(model: Model, factors: Floats, states: Floats, controls: Floats) -> Floats:
    """What they add to each mean reading, for as long as the unit may still be there."""
    assert model.offsets is not None
    has_mean = [bool(block.family.columns) for block in getattr(model.sensor, "kinds", ())]
    loadings = model.offsets[..., has_mean or [True]] * ~model.is_terminal[:, None]
    gone = controls @ renewing(model) + model.renewed * (states @ model.is_terminal)
    shifts = states @ np.tensordot(factors, loadings, 1)
    return np.asarray(shifts * (1 - gone.cumsum(axis=1)).clip(0.0)[..., None])


def _named(prefix: str, names: Any, rows: Floats) -> Table:
    return {f"{prefix}.{name}": column for name, column in zip(names, rows.T, strict=True)}


def _thresholds(scenario: Scenario) -> Floats:
    if scenario.model.sensors:
        return np.zeros(0)
    stated = scenario.controller.thresholds
    return midway_thresholds(scenario.model) if stated is None else np.array(stated, float)


def _followed(scenario: Scenario, under: str | None, beliefs: Floats) -> Followed:
    model = scenario.model
    if under is not None:
        chain = JointChain.always(model, model.controls.index(under))
        return Followed(chain, np.zeros(len(beliefs), np.int64))
    if (stored := stored_graph(scenario)) is None:
        raise InputError(
            "controller.gamma: with a discount and a finite gamma the best policy changes with "
            "time, and is not forecast. Hold one control with --under, or set controller.gamma=inf"
        )
    graph, shown, gap = stored
    chain = JointChain(model, graph.control, graph.successor, shown)
    return Followed(chain, graph.best_nodes(beliefs, scenario.controller.gamma), gap)
