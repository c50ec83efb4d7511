"""The figures of a run."""

from typing import Any

import numpy as np

from adaptctl.arrays import Table
from adaptctl.results.findings import parameter_kind
from adaptctl.results.run.regret_words import CAUSES
from adaptctl.results.run.result import StoredRun
from adaptctl.results.run.words import known_model
from adaptctl.results.style import COLOURS, DASHES, MARKERS, Plot, log_axis, new_figure, short

MAX_PARAMETERS = 8
COST_STRETCHES = 40


def figures(run: StoredRun) -> dict[str, Plot]:
    log = run.tables["diagnostics"]
    learns = run.estimator != "none"
    plots = {"regret": _regret(run, log)} if 0 < run.regret < np.inf else {}
    if comparable := not np.isnan(run.parameter_rmse):
        plots["learning"] = _learning(run, log)
    if run.has_costs:
        plots["cost"] = _cost(run, run.tables["costs"])
    if learns and comparable and "estimates" in run.tables:
        plots["estimates"] = _estimates(run, run.tables["estimates"])
    if np.isfinite(log["second_eigenvalue"]).sum() > 1:
        plots["chain"] = _chain(run, log)
    return plots


def _over_steps(axes: Any, run: StoredRun, label: str) -> None:
    if run.changes:
        _mark_changes(axes, run)
    else:
        log_axis(axes, "x")
    axes.set(xlabel="step", ylabel=label)


def _known(axes: Any, log: Table, column: str, **style: Any) -> None:
    known = np.isfinite(log[column])
    if known.any():
        axes.plot(log["step"][known], log[column][known], **style)


def _mark_changes(axes: Any, run: StoredRun) -> None:
    for number, change in enumerate(c for c in run.changes if c.at < run.steps):
        end = min(change.at + change.over, run.steps)
        label = None if number else "plant changes"
        axes.axvspan(
            max(change.at, 1),
            max(end, 1),
            color="#bbbbbb",
            alpha=0.5,
            lw=2,
            zorder=0,
            label=label,
        )


def _regret(run: StoredRun, log: Table) -> Plot:
    figure, panels = new_figure(1, 2 if run.regret_causes else 1, height=2.9, squeeze=False)
    curve, positive = panels[0, 0], log["regret"] > 0
    steps, regret = log["step"][positive], log["regret"][positive]
    curve.plot(steps, regret, marker="o", label="this run")
    curve.plot(steps, regret[-1] * steps / steps[-1], color="#999999", label="at a steady rate")
    _over_steps(curve, run, "regret so far")
    log_axis(curve, "y")
    curve.legend()
    caption = (
        "What the run has lost against the best possible policy. A curve that is flatter than the "
        "grey line loses less with each step."
    )
    if run.regret_causes:
        bars, causes = panels[0, 1], vars(run.regret_causes)
        bars.barh(range(len(causes)), list(causes.values()), color=COLOURS[0])
        bars.set_yticks(range(len(causes)), [CAUSES[cause] for cause in causes])
        bars.axvline(0, color="black", ls="-", lw=0.8)
        bars.set(xlabel="regret owed to it")
        caption += " Its causes are estimated from samples of the steps."
    return Plot(figure, caption)


def _learning(run: StoredRun, log: Table) -> Plot:
    figure, panels = new_figure(1, 1 + run.has_costs, height=2.9, squeeze=False)
    error = panels[0, 0]
    error.plot(log["step"], log["parameter_rmse"], marker="o")
    own_plant = "plant" in run.own
    what = "distance from the scenario's model" if own_plant else "error of the model"
    _over_steps(error, run, what if own_plant else f"{what} (root mean square)")
    if (log["parameter_rmse"] > 0).all():
        log_axis(error, "y")
    caption = f"The {what} as the run goes on."
    if run.has_costs:
        cost = panels[0, 1]
        cost.plot(log["step"], log["average_cost"], marker="o", label="average so far")
        far = np.isfinite(log.get("run_cost", np.nan))
        log = log | {"predicted_cost": np.where(far, log.get("run_cost", 0), log["predicted_cost"])}
        _known(cost, log, "predicted_cost", marker="s", label="predicted for the plan")
        _over_steps(cost, run, "cost a step")
        cost.legend(*(part[:2] for part in cost.get_legend_handles_labels()))
        caption += " Beside it, the cost so far, and the long-run cost if learning stopped there."
        if far.any():
            caption += " Where the long run is out of reach, a run's cost is shown."
    return Plot(figure, caption)


def _cost(run: StoredRun, costs: Table) -> Plot:
    figure, axes = new_figure(height=2.8)
    edges = np.unique(np.arange(COST_STRETCHES + 1) * run.steps // COST_STRETCHES)
    places = np.searchsorted(costs["step"], edges)
    labels = {"total": "this run", "informed_total": f"given {known_model(run)}"}
    for colour, dash, column in zip(COLOURS, DASHES, labels, strict=False):
        if column in costs:
            means = np.diff(costs[column][places]) / np.diff(edges)
            axes.stairs(
                means, edges, baseline=None, label=labels[column], color=colour, ls=dash, lw=1.4
            )
    _mark_changes(axes, run)
    axes.set(xlabel="step", ylabel="cost a step")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    figure.legend(loc="outside upper center", ncols=3)
    return Plot(figure, f"The average cost in each of {len(edges) - 1} equal stretches of the run.")


def _estimates(run: StoredRun, table: Table) -> Plot:
    steps = np.unique(table["step"])
    columns = ("estimate", "truth" if "truth" in table else "scenario_model")
    estimate, truth = (table[column].reshape(len(steps), -1) for column in columns)
    names = table["parameter"][: estimate.shape[1]]
    # Entries that start farthest from the truth, but one to a row, since a row sums to 1.
    chosen: dict[str, int] = {}
    for entry in np.argsort(-np.abs(estimate[0] - truth[-1]).round(9), kind="stable"):
        if np.ptp(estimate[:, entry]) > 0:
            chosen.setdefault(names[entry].rpartition(", ")[0] or names[entry], entry)
    kinds: dict[str, list[int]] = {}  # each has its own scale, and so its own panel
    for entry in sorted(list(chosen.values())[:MAX_PARAMETERS]):
        kinds.setdefault(parameter_kind(names[entry]), []).append(entry)
    count = max(len(kinds), 1)
    figure, panels = new_figure(count, height=1.8 + 1.4 * count, sharex=True, squeeze=False)
    for axes, (kind, entries) in zip(panels[:, 0], kinds.items(), strict=False):
        for colour, marker, entry in zip(COLOURS, MARKERS, entries, strict=False):
            style = {"color": colour, "marker": marker}
            axes.plot(steps, estimate[:, entry], ls="-", label=short(names[entry], 42), **style)
            axes.plot(steps, truth[:, entry], markevery=[-1], mfc="white", ls=":", lw=1, **style)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8)
        _over_steps(axes, run, kind)
        axes.label_outer()
    return Plot(
        figure, f"The estimates that had farthest to go. Dotted lines are {known_model(run)}."
    )


def _chain(run: StoredRun, log: Table) -> Plot:
    labels = {"second_eigenvalue": "second eigenvalue (modulus)"}
    caption = "The joint chain under each plan: how slowly it mixes"
    if np.isfinite(log["visit_distance"]).any():
        labels["visit_distance"] = "visits' distance from stationarity"
        caption += (
            ", and the total variation between recent visits and its stationary distribution, "
            "which includes sampling noise"
        )
    figure, panels = new_figure(1, len(labels), height=2.7, squeeze=False)
    for axes, (column, label) in zip(panels[0], labels.items(), strict=True):
        _known(axes, log, column, marker="o")
        _over_steps(axes, run, label)
        axes.set_ylim(0, 1.02)
    return Plot(figure, f"{caption}.")
