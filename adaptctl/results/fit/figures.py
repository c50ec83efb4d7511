"""A fit in figures."""

from typing import Any, NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Table
from adaptctl.model.families import BY_NAME
from adaptctl.results.findings import parameter_kind
from adaptctl.results.fit.check_figure import check_figure
from adaptctl.results.fit.result import FitResult
from adaptctl.results.style import COLOURS, HATCHES, MARKERS, Plot, log_axis, new_figure, short

MAX_STEPS, MAX_LINES, MAX_PARAMETERS, MAX_BARS = 500, 4, 40, 30
MAX_SENSORS = 4


class _Shown(NamedTuple):
    """One sensor."""

    label: str
    values: Floats  # by row: readings, or indices of `names`
    names: list[str]
    levels: Floats | None  # by state
    whole: bool


def _shown(fit: FitResult, table: Table) -> list[_Shown]:
    if not fit.sensors:
        values = _codes(table["output"], fit.outputs) if fit.outputs else table["output"]
        label, levels = fit.columns.get("output", "output"), fit.emission[0, :, 0]
        return [
            _Shown(
                label,
                values,
                fit.outputs,
                None if fit.outputs else levels,
                BY_NAME[fit.family].whole,
            )
        ]
    sensors = []
    for name, facts in list(fit.sensors.items())[:MAX_SENSORS]:
        family, names, values = (
            BY_NAME[facts["family"]],
            facts.get("outputs", []),
            table[f"output.{name}"],
        )
        given = None if names else facts[family.columns[0].key]
        own = None if given is None or isinstance(given, dict) else np.array(given)
        sensors.append(
            _Shown(name, _codes(values, names) if names else values, names, own, family.whole)
        )
    return sensors


def figures(fit: FitResult) -> dict[str, Plot]:
    tables, plots = fit.tables, {}
    if fit.model_check and "model_check" in tables:
        plots["check"] = check_figure(fit.model_check, tables["model_check"])
    if "states" in tables:
        plots["states"] = _states(fit, tables["states"])
        plots["outputs"] = _outputs(fit, tables["states"])
    if len(tables["parameters"]["parameter"]):
        plots["parameters"] = _parameters(tables["parameters"])
    if fit.method == "batch":
        plots["convergence"] = _convergence(fit, tables["history"])
    elif len(tables["history"]) > 1:
        plots["path"] = _path(tables["history"])
    return plots


def _codes(column: Any, names: list[str]) -> Any:
    index = {name: k for k, name in enumerate(names)}
    return np.array([index.get(name, np.nan) for name in column.tolist()], float)


def _name_ticks(axis: Any, names: list[str]) -> None:
    stride = -(-len(names) // 12)
    axis.set_ticks(range(0, len(names), stride), [short(name) for name in names[::stride]])


def _states(fit: FitResult, table: Table) -> Plot:
    rows, states, which = table["row"], fit.states, ""
    if "sequence" in table:
        rows, which = rows[table["sequence"] == table["sequence"][0]], " of the first sequence"
    span = f"The first {MAX_STEPS} outputs" if len(rows) > MAX_STEPS else "The outputs"
    rows = rows[:MAX_STEPS]
    steps, path = np.arange(len(rows)), _codes(table["most_likely"][rows], states).astype(int)
    sensors, line = _shown(fit, table), ""
    figure, (*tops, bottom) = new_figure(len(sensors) + 1, height=3.4 + len(sensors), sharex=True)
    for top, sensor in zip(tops, sensors, strict=True):
        if sensor.names:
            top.plot(steps, sensor.values[rows], "|", color="#555555")
            _name_ticks(top.yaxis, sensor.names)
        else:
            top.plot(steps, sensor.values[rows], ".", color="#777777", markersize=3)
        if sensor.levels is not None:
            top.step(steps, sensor.levels[path], "-", where="mid", color=COLOURS[0])
            line = " (dots), and the level of the most likely path of states (line)"
        top.set_ylabel(short(sensor.label))
    which += (
        f", for {len(sensors)} of {len(fit.sensors)} sensors"
        if len(fit.sensors) > len(sensors)
        else ""
    )
    beliefs = np.array([table[f"smoothed.{state}"][rows] for state in states])
    bottom.imshow(
        beliefs,
        cmap="Greys",
        vmin=0,
        vmax=1,
        aspect="auto",
        origin="lower",
        interpolation="nearest",
    )
    bottom.set(xlabel="step", ylabel="state")
    bottom.grid(False)
    _name_ticks(bottom.yaxis, states)
    return Plot(
        figure,
        f"{span}{which}{line}. Below, each state's probability given the whole log: black is "
        "certain, and white is ruled out.",
    )


def _outputs(fit: FitResult, table: Table) -> Plot:
    sensors, shown = _shown(fit, table), fit.states if len(fit.states) <= len(HATCHES) else []
    size: dict[str, Any] = {"height": 1.7 * len(sensors)} if len(sensors) > 1 else {}
    figure, panels = new_figure(len(sensors), squeeze=False, **size)
    for axes, sensor in zip(panels[:, 0], sensors, strict=True):
        _histogram(axes, sensor, table, shown)
    if shown:
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    split = ", shared among the states by their probabilities" if shown else ""
    return Plot(figure, f"How often each output occurred{split}.")


def _histogram(axes: Any, sensor: _Shown, table: Table, shown: list[str]) -> None:
    seen = ~np.isnan(sensor.values)
    names, outputs = sensor.names, sensor.values[seen]
    if not seen.any():
        return
    if not sensor.whole:
        edges = np.histogram_bin_edges(outputs, min(MAX_BARS, 5 + int(len(outputs) ** 0.5)))
    else:
        low, high = (0, len(names) - 1) if names else (outputs.min(), outputs.max())
        width = np.ceil((high - low + 1) / MAX_BARS)
        edges = np.arange(low - 0.5, high + width, width)
    weights: dict[str, Any] = {f"state {short(s)}": table[f"smoothed.{s}"][seen] for s in shown}
    weights = weights or {"all": None}
    base = np.zeros(len(edges) - 1)
    for k, (label, weight) in enumerate(weights.items()):
        heights = np.histogram(outputs, edges, weights=weight)[0]
        style = {"facecolor": (COLOURS[k], 0.45), "edgecolor": "black", "hatch": HATCHES[k]}
        axes.bar(
            edges[:-1], heights, np.diff(edges), base, align="edge", label=label, lw=0.4, **style
        )
        base = base + heights
    if names:
        _name_ticks(axes.xaxis, names)
    axes.set(xlabel=short(sensor.label), ylabel="rows")
    axes.set_ylim(0, 1.05 * base.max())


def _parameters(table: Table) -> Plot:
    names, values, errors = table["parameter"], table["estimate"], table["standard_error"]
    chosen = np.sort(np.argsort(np.isnan(errors), kind="stable")[:MAX_PARAMETERS])
    groups: dict[str, list[int]] = {}
    for k in chosen:
        groups.setdefault(parameter_kind(names[k]), []).append(k)
    ratios = [len(group) + 0.5 for group in groups.values()]
    height = 0.2 * len(chosen) + 0.65 * len(groups)
    figure, panels = new_figure(len(groups), height=height, squeeze=False, height_ratios=ratios)
    for axes, (kind, group) in zip(panels[:, 0], groups.items(), strict=True):
        places, sure = np.arange(len(group)), ~np.isnan(errors[group])
        estimates, reach = values[group], 1.96 * errors[group]
        axes.errorbar(estimates[sure], places[sure], xerr=reach[sure], fmt="o", capsize=2)
        axes.plot(estimates[~sure], places[~sure], "x", color=COLOURS[1])
        axes.set_yticks(places, [short(names[k], 50) for k in group])
        axes.set(xlabel=kind, ylim=(len(group) - 0.4, -0.6))
        if kind == "probability":
            axes.set_xlim(-0.02, 1.02)
    part = f" {len(chosen)} of {len(names):,} are shown." if len(names) > len(chosen) else ""
    return Plot(
        figure,
        "Estimates with 95% intervals. A cross has no interval: it is on the boundary, is not "
        f"identified, or has no standard error.{part}",
    )


def _convergence(fit: FitResult, history: Table) -> Plot:
    reached = np.sort(fit.restarts)[::-1]
    figure, panels = new_figure(1, 1 + (len(reached) > 1), height=2.6, squeeze=False)
    axes, gaps = panels[0, 0], history["log_likelihood"][-1] - history["log_likelihood"]
    axes.plot(history["sweep"], gaps.clip(1e-9), marker=MARKERS[0], markersize=2)
    log_axis(axes, "y")
    axes.set(xlabel="sweep of the log", ylabel="log-likelihood still to gain")
    caption = "The climb from the winning start."
    if len(reached) > 1:
        gaps = np.round(reached - fit.log_likelihood, 2)
        panels[0, 1].plot(np.arange(1, len(reached) + 1), gaps, MARKERS[1])
        panels[0, 1].set(xlabel="starts, best first", ylabel="log-likelihood, less the fit's")
        caption += " On the right, where each start stopped: many at 0 suggest the highest maximum."
    for panel in panels[0]:
        panel.locator_params("x", integer=True)
    return Plot(figure, caption)


def _path(history: Table) -> Plot:
    names = [name for name in history if name != "step"]
    groups = [names[k : k + MAX_LINES] for k in range(0, len(names), MAX_LINES)]
    figure, panels = new_figure(
        len(groups), height=0.6 + 1.5 * len(groups), squeeze=False, sharex=True
    )
    for axes, group in zip(panels[:, 0], groups, strict=True):
        for name in group:
            axes.plot(history["step"], history[name], label=short(name, 36))
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        axes.set_ylabel("estimate")
    panels[-1, 0].set_xlabel("rows replayed")
    return Plot(
        figure, "The estimates that moved most. A line that is still drifting has not settled."
    )
