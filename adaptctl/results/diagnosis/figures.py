"""A diagnosis in figures. Those of a closed class show the likeliest one from the start."""

from typing import Any

import numpy as np

from adaptctl.arrays import Table
from adaptctl.results.diagnosis import learning_figures
from adaptctl.results.diagnosis.chain_figure import chain_figure
from adaptctl.results.diagnosis.result import ClassFigures, Marginals, StoredChain, StoredLoop
from adaptctl.results.style import COLOURS, MARKERS, Plot, log_axis, new_figure, short

MOST_BARS, LONGEST_LABEL = 12, 56


def figures(found: StoredChain) -> dict[str, Plot]:
    tables, plots = found.tables, {}
    if "moves" in tables:
        plots["chain"] = chain_figure(tables["moves"])
    if found.classes:
        closed = found.classes[0]
        law, mixing, sensitivity = (
            _of_class(tables[name], closed.number) for name in ("law", "mixing", "sensitivity")
        )
        if closed.marginals:
            plots["marginals"] = _marginals(closed.marginals)
        plots["law"] = _law(law, closed)
        if len(found.classes) > 1 or found.transient_count:
            plots["classes"] = _classes(found)
        if found.has_costs and closed.asymptotic_variance > 0:
            plots["error_bars"] = _error_bars(closed)
        if (mixing["distance"][1:] > 1e-12).any():
            plots["mixing"] = _mixing(mixing, closed)
        if len(sensitivity["value"]):
            plots["sensitivity"] = _sensitivity(sensitivity)
    if isinstance(found, StoredLoop) and found.filter.runs:
        plots["forgetting"] = _forgetting(tables["forgetting"], tables["continuity"])
        plots["beliefs"] = _beliefs(tables["beliefs"], found.filter.mean_belief)
    if isinstance(found, StoredLoop) and found.learning:
        plots |= learning_figures.figures(found.learning, found.tables)
    return plots


def _of_class(table: Table, number: int) -> Table:
    return {key: column[table["closed_class"] == number] for key, column in table.items()}


def _bars(axes: Any, names: Any, values: Any, label: str, longest: int = LONGEST_LABEL) -> None:
    names = [short(name, longest) for name in names]
    axes.barh(range(len(names)), values, color=COLOURS[0])
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(max(len(names), 3) - 0.5, -0.5)
    axes.set_xlabel(label)
    axes.grid(axis="y", visible=False)


def _marginals(marginals: Marginals) -> Plot:
    rows = min(MOST_BARS, max(map(len, marginals.values())))
    figure, panels = new_figure(1, 3, height=1.2 + 0.2 * max(rows, 3))
    for axes, (part, law) in zip(panels, marginals.items(), strict=True):
        names = sorted(law, key=lambda name: -law[name])[:MOST_BARS]
        _bars(axes, names, [law[name] for name in names], "share of steps", 20)
        axes.set_title(part)
    return Plot(figure, "How often each state, control and output occurs in the long run.")


def _newest_pairs(name: str) -> str:
    """A joint state's name, without as many of its oldest pairs as keep it from fitting."""
    state, after, window = name.partition(" after ")
    pairs = window.split(", ")
    while len(name) > LONGEST_LABEL and len(pairs) > 1:
        del pairs[0]
        name = f"{state}{after}…, {', '.join(pairs)}"
    return name


def _law(law: Table, closed: ClassFigures) -> Plot:
    names, has_costs = [*map(_newest_pairs, law["name"][:MOST_BARS])], "poisson" in law
    figure, panels = new_figure(
        1, 1 + has_costs, height=1.0 + 0.2 * max(len(names), 3), sharey=True, squeeze=False
    )
    _bars(panels[0, 0], names, law["probability"][:MOST_BARS], "invariant probability")
    caption = f"The likeliest of the closed class's {closed.states:,} states."
    if has_costs:
        _bars(panels[0, 1], names, law["poisson"][:MOST_BARS], "Poisson solution")
        caption += " The Poisson solution is what starting there adds to a long run's total cost."
    return Plot(figure, caption)


def _classes(found: StoredChain) -> Plot:
    classes = found.classes
    figure, (sizes, chances) = new_figure(1, 2, height=1.4 + 0.2 * len(classes), sharey=True)
    names = [f"class {closed.number}, period {closed.period}" for closed in classes]
    counts = [closed.states for closed in classes] + [found.transient_count or 0]
    _bars(sizes, [*names, "transient"], counts, "states")
    sizes.bar_label(sizes.containers[0], [f"{count:,}" for count in counts], padding=2)
    sizes.margins(x=0.25)
    ends = [closed.chance for closed in classes]
    _bars(chances, [*names, "transient"], [*ends, 0], "chance of ending there")
    return Plot(figure, "The closed classes, which the chain never leaves, and the other states.")


def _error_bars(closed: ClassFigures) -> Plot:
    figure, axes = new_figure(height=2.6)
    first = (
        10 * (closed.mixing_time if closed.mixing_time > 0 else 10)
        if closed.period == 1
        else closed.period
    )
    steps = max(first, 100) * np.logspace(0, 4, 60)
    average, half = closed.average_cost, 1.96 * np.sqrt(closed.asymptotic_variance / steps)
    axes.fill_between(steps, average - half, average + half, alpha=0.25, label="95% of runs")
    axes.plot(steps, np.full(len(steps), average), color=COLOURS[0], label="average cost")
    log_axis(axes, "x")
    axes.set(xlabel="steps in the run", ylabel="mean cost a step")
    axes.legend()
    return Plot(figure, "Where a run's mean cost falls, by the central limit theorem.")


def _mixing(curve: Table, closed: ClassFigures) -> Plot:
    figure, axes = new_figure(height=2.8)
    shown = curve["distance"] > 1e-12
    steps, distance = curve["step"][shown], curve["distance"][shown]
    starts = "worst start" if closed.mixing_time_is == "exact" else "worst of a few starts"
    axes.plot(steps, distance, marker=MARKERS[0] if len(steps) < 60 else None, label=starts)
    if 1e-3 < closed.second_eigenvalue < 1:
        grid = np.linspace(steps[-1] / 4, steps[-1], 50)
        logs = np.log(distance[-1]) + (grid - steps[-1]) * np.log(closed.second_eigenvalue)
        axes.plot(grid[logs < 0], np.exp(logs[logs < 0]), label="slope of the second eigenvalue")
    axes.axhline(0.25, color=COLOURS[-1], linestyle=":", label="mixed (1/4)")
    log_axis(axes, "y")
    axes.set(xlabel="steps", ylabel="distance from stationarity")
    axes.legend()
    return Plot(figure, "How fast the start is forgotten, in total variation.")


def _sensitivity(table: Table) -> Plot:
    labels = {"cost": "change of average cost", "law": "change of distribution"}
    keys, names = [key for key in labels if key in table], table["parameter"][:MOST_BARS]
    figure, panels = new_figure(
        1, len(keys), height=1.0 + 0.2 * max(len(names), 3), sharey=True, squeeze=False
    )
    for axes, key in zip(panels[0], keys, strict=True):
        _bars(axes, names, table[key][:MOST_BARS], labels[key])
    whole = not np.isnan(table["law"][:MOST_BARS]).any()
    missing = "" if whole else " A missing bar was too costly to compute."
    return Plot(figure, f"The parameters that matter most: the change for each unit.{missing}")


def _forgetting(forgetting: Table, continuity: Table) -> Plot:
    figure, (start, estimate) = new_figure(1, 2, height=2.8)
    curves = {
        "wasserstein": "Wasserstein",
        "levy": "Lévy",
        "gap": "on the same run",
    }
    for axes, table, key in ((start, forgetting, "step"), (estimate, continuity, "blur")):
        for marker, (name, label) in zip(MARKERS, curves.items(), strict=False):
            if name in table:
                shown = table[name] > 1e-10
                axes.plot(table[key][shown], table[name][shown], marker=marker, label=label)
        if (table["levy"] > 1e-10).any():
            log_axis(axes, "y")
    log_axis(estimate, "x")
    start.set(xlabel="steps", ylabel="distance", title="two starts")
    estimate.set(xlabel="blur of the model", title="two models", xlim=(5e-4, 0.2))
    start.legend()
    return Plot(
        figure,
        "The filter forgets its start where the left curves fall, and its distribution moves "
        "continuously with the model where the right ones fall to the left (Frankpitt and Baras's "
        "Propositions 5 and 8).",
    )


def _beliefs(table: Table, means: dict[str, float]) -> Plot:
    states = sorted(means, key=lambda state: -means[state])[: 1 if len(means) == 2 else 3]
    figure, panels = new_figure(1, len(states), height=2.4, sharey=True, squeeze=False)
    for axes, state in zip(panels[0], states, strict=True):
        shares = table["share"][table["state"] == state]
        axes.stairs(shares, np.linspace(0, 1, len(shares) + 1), color=COLOURS[0], fill=True)
        axes.set_xlabel(f"belief in '{short(state, 20)}'")
    panels[0, 0].set_ylabel("share of steps")
    return Plot(
        figure, "The filter's stationary distribution, by simulation, for the likeliest states."
    )
