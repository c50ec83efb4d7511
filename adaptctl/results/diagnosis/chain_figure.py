"""A small chain itself: its states, moves, closed classes and stationary distribution."""

from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from scipy.spatial.distance import pdist

from adaptctl.arrays import Floats, Table
from adaptctl.results.graph_layout import arc, layout, self_loop
from adaptctl.results.style import COLOURS, Plot, new_figure, short

WIDTH = 6.4  # inches
NAMED_STATES, MOST_KEYS = 24, 8
SHAPES = "oshpD"


def chain_figure(moves: Table) -> Plot:
    """From the table `moves`, with a key to the states' numbers below."""
    first = np.unique(moves["state"], return_index=True)[1]
    names, homes, law = (moves[key][first] for key in ("name", "closed_class", "stationary"))
    named = np.sort(np.argsort(-law, kind="stable")[:NAMED_STATES])
    height = float(np.clip(1.2 + 0.3 * len(first), 2.0, 5.4))
    key_height = 0.17 * -(-len(named) // 2)
    figure, (graph, key) = new_figure(
        2, height=height + key_height + 0.5, height_ratios=[height, key_height]
    )
    radius = 0.15 if len(first) <= NAMED_STATES else 0.1
    edges = list(zip(moves["state"].tolist(), moves["next_state"].tolist(), strict=True))
    room = np.array([WIDTH, height]) - 6 * radius
    points = layout(edges, len(first), room)
    if pdist(points).min(initial=np.inf) < 2 * radius:  # as along a line of many states
        angles = np.linspace(0, 2 * np.pi, len(first), endpoint=False)
        points = room / 2 * np.column_stack([-np.cos(angles), np.sin(angles)])
    _draw_moves(graph, points, radius, edges, moves["probability"])
    for state, point in enumerate(points):
        depth = np.sqrt(law[state] / law.max())
        graph.plot(*point, markersize=144 * radius, **_look(homes[state], depth))
        colour = "white" if depth > 0.65 else "black"
        graph.text(*point, str(state), size=7, color=colour, ha="center", va="center")
    graph.set(xlim=(-WIDTH / 2, WIDTH / 2), ylim=(-height / 2, height / 2), aspect="equal")
    graph.set_axis_off()
    _write_key(key, named, names, homes, law)

    present = sorted(set(homes.tolist()), key=lambda home: (home < 0, home))
    present = [home for home in present if home < MOST_KEYS]
    handles = [Line2D([], [], markersize=9, **_look(home, 0.5 * (home >= 0))) for home in present]
    labels = [f"closed class {home}" if home >= 0 else "transient" for home in present]
    figure.legend(handles, labels, loc="outside upper center", ncols=5)
    some = f" The key has the {len(named)} likeliest." if len(named) < len(first) else ""
    return Plot(
        figure,
        "The chain. Bolder arrows are likelier moves. Darker states have more stationary "
        f"probability within their closed class, which the key gives beside their names.{some}",
    )


def _look(home: int, depth: float) -> dict[str, Any]:
    colour = np.array(to_rgb(COLOURS[home % (len(COLOURS) - 1)] if home >= 0 else COLOURS[-1]))
    return {
        "marker": SHAPES[max(home, 0) % len(SHAPES)],
        "linestyle": "",
        "markerfacecolor": 1 - (0.1 + 0.9 * depth) * (home >= 0) * (1 - colour),
        "markeredgecolor": colour,
        "markeredgewidth": 1.4 if home >= 0 else 0.5,
    }


def _draw_moves(
    axes: Any, points: Floats, radius: float, edges: list[tuple[int, int]], chances: Floats
) -> None:
    for (state, after), chance in zip(edges, chances, strict=True):
        arrow, _ = (
            self_loop(points, state, radius)
            if state == after
            else arc(points[state], points[after], radius, 0.5)
        )
        arrow.set(color="#333333", alpha=0.12 + 0.75 * chance**0.5, linewidth=0.3 + 1.1 * chance)
        axes.add_patch(arrow)


def _write_key(axes: Any, states: Any, names: Any, homes: Any, law: Floats) -> None:
    rows = -(-len(states) // 2)
    for place, state in enumerate(states):
        left, row = 0.5 * (place // rows), place % rows
        share = f"{law[state]:.3g}" if homes[state] >= 0 else "transient"
        look = {"size": 7.5, "va": "center"}
        axes.text(left + 0.025, row, str(state), ha="right", weight="bold", **look)
        axes.text(left + 0.035, row, short(names[state], 40), **look)
        axes.text(left + 0.47, row, share, ha="right", **look)
    axes.set(xlim=(0, 1), ylim=(rows - 0.5, -0.5))
    axes.set_axis_off()
