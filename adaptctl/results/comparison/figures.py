"""The figures of a comparison."""

from typing import Any

import numpy as np

from adaptctl.analysis.comparison.parts import BestPolicy, Episodes, Replay
from adaptctl.analysis.objective import Objective
from adaptctl.arrays import Table
from adaptctl.results.comparison.episode_words import flipping_states
from adaptctl.results.comparison.replay_words import replay_unit
from adaptctl.results.comparison.result import StoredComparison
from adaptctl.results.comparison.words import unit_words
from adaptctl.results.findings import number
from adaptctl.results.solution.drawing import draw_graph
from adaptctl.results.style import (
    COLOURS,
    HATCHES,
    Plot,
    log_axis,
    name_rows,
    new_figure,
    short,
)

MAX_CURVES = 8


def figures(result: StoredComparison) -> dict[str, Plot]:
    tables, best, episodes = result.tables, result.best, result.episodes
    plots = {"replay": _replay(result, result.replay)} if result.replay else {}
    plots["policies"] = _policies(result)
    if result.export and result.export.graph and "policy_graph" in tables:
        plots["graph"] = _graph(result.export.outputs, tables["policy_graph"])
    if (
        "plants" in tables
        and result.savings
        and np.isfinite(tables["plants"][result.baseline]).all()
    ):
        plots["saving"] = _saving(result, tables["plants"])
    if best and len(tables["sizes"]["nodes"]) > 1:
        plots["sizes"] = _sizes(best, result.controller.gamma, tables["sizes"])
    if episodes and "episodes" in tables:
        plots["episodes"] = _episodes(episodes, tables["episodes"])
        if states := flipping_states(episodes.flips):
            plots["flips"] = _flips(episodes, states)
    return plots


def _replay(result: StoredComparison, replay: Replay) -> Plot:
    rows = replay.policies
    figure, axes = new_figure(height=1.2 + 0.3 * len(rows))
    axes.hlines(range(len(rows)), *np.array([row.interval for row in rows]).T, linewidth=2)
    axes.plot([row.value for row in rows], range(len(rows)), "o", markersize=6)
    axes.set(xlabel=f"replayed cost {replay_unit(replay)}".replace("cost in ", ""))
    name_rows(axes, [short(row.name) for row in rows])
    return Plot(
        figure,
        f"What each policy would have cost on the {replay.units:,} units of the log. Further left "
        f"is better, and bars are {result.level * 100:g}% intervals.",
    )


def _policies(result: StoredComparison) -> Plot:
    rows = result.policies
    figure, axes = new_figure(height=1.2 + 0.3 * len(rows))
    axes.hlines(range(len(rows)), *np.array([row.value_interval for row in rows]).T, linewidth=2)
    axes.plot([row.value for row in rows], range(len(rows)), "o", markersize=6)
    axes.axvline(result.bound, color="black", linestyle="--")
    axes.set(xlabel=result.objective.words)
    name_rows(axes, [short(row.name) for row in rows])
    caption = "Further left is better, and on this model no policy can pass the dashed line."
    if far := [row.name for row in rows if row.reach]:
        caption += f" For {', '.join(far)} the long run is out of reach; a run's cost is shown."
    if result.uncertainty:
        caption += f" Bars hold {result.level * 100:g}% of the plants that the log allows."
    elif result.simulated_steps:
        caption += f" Bars are {result.level * 100:g}% intervals of the simulation."
    return Plot(figure, caption)


def _graph(outputs: tuple[str, ...], table: Table) -> Plot:
    shown = {name: column[np.isin(table["output"], outputs)] for name, column in table.items()}
    cells = outputs[0].startswith("up to ") and outputs[-1].startswith("over ")
    figure, key = draw_graph(shown, tuple(dict.fromkeys(table["control"])), outputs, cells)
    caption = "The policy to hand over: apply a node's control, and follow the arrow of the output."
    return Plot(figure, caption + key)


def _saving(result: StoredComparison, plants: Table) -> Plot:
    figure, axes = new_figure(height=2.6)
    baseline = result.baseline
    saving = next(s for s in result.savings if s.against == baseline)
    axes.axvspan(*saving.saving_interval, color="#dddddd")
    savings = plants[baseline] - plants["greedy"]
    pad = 1e-9 * (np.abs(savings).max() or 1.0)
    axes.hist(savings, 30, range=(savings.min() - pad, savings.max() + pad), edgecolor="white")
    axes.axvline(0, color="black")
    axes.axvline(saving.saving, color="black", linestyle="--")
    axes.set(
        xlabel=f"saving {unit_words(result.objective)}, against {short(baseline)}", ylabel="plants"
    )
    return Plot(
        figure,
        "The saving on plants drawn from the fit's uncertainty. The policy wins right of the "
        "solid line; the dashed one is the fitted model, and the band is the interval.",
    )


def _sizes(best: BestPolicy, gamma: float, sizes: Table) -> Plot:
    figure, axes = new_figure(height=2.6)
    axes.step(sizes["nodes"], sizes["value"], where="post", marker="o")
    axes.plot(best.smallest.nodes, best.smallest.value, "o", markersize=12, fillstyle="none")
    axes.axhline(best.bound, color="black", linestyle="--", linewidth=1)
    log_axis(axes, "x")
    axes.set(xlabel="nodes", ylabel=Objective(best.criterion, gamma).words)
    return Plot(
        figure,
        f"The best graphs found, by size. The ring marks the smallest within {best.within:.0%} of "
        "the best, and the dashed line is the lower bound.",
    )


def _episodes(episodes: Episodes, totals: Table) -> Plot:
    figure, axes = new_figure()
    names, curves = list(totals)[:MAX_CURVES], []
    for name in names:
        costs, counts = np.unique(totals[name], return_counts=True)
        reaching = np.cumsum(counts[::-1])[::-1] / counts.sum()
        kept = np.unique(np.searchsorted(-reaching, -np.geomspace(1, reaching[-1], 300)))
        kept = kept.clip(max=len(costs) - 1) if len(costs) > 300 else np.arange(len(costs))
        curves += axes.step(costs[kept], reaching[kept], marker="o" if len(kept) == 1 else "")
    log_axis(axes, "y")
    axes.set(xlabel=f"total cost of {episodes.steps:,} steps", ylabel="share costing this or more")
    figure.legend(curves, [short(name) for name in names], loc="outside right upper")
    return Plot(figure, "Simulated episodes. A curve that falls sooner has fewer costly ones.")


def _flips(episodes: Episodes, states: list[str]) -> Plot:
    gammas = episodes.gammas
    height = 0.5 + len(states) * (0.6 + 0.25 * len(gammas))
    figure, panels = new_figure(len(states), 1, height=height, squeeze=False)
    bars: dict[str, Any] = {}
    for axes, state in zip(panels[:, 0], states, strict=True):
        for place, flip in enumerate(f for f in episodes.flips if f.state == state):
            for part in flip.stretches:
                k = list(bars | {part.control: None}).index(part.control)
                style = {"color": COLOURS[k % 8], "hatch": HATCHES[(k + k // 8) % 8]}
                width = part.high - part.low
                bars[part.control] = axes.barh(
                    place, width, left=part.low, edgecolor="white", **style
                )
        name_rows(axes, [f"gamma {number(gamma)}" for gamma in gammas])
        axes.set(xlabel=f"probability of {short(state, 48)}", xlim=(0, 1))
    figure.legend(list(bars.values()), [*map(short, bars)], loc="outside upper center", ncols=3)
    return Plot(figure, "The best first control of an episode, by belief and risk tolerance.")
