"""A policy graph as circles and arrows."""

from string import ascii_lowercase
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D

from adaptctl.arrays import Table
from adaptctl.results.graph_layout import arc, layout, self_loop
from adaptctl.results.solution.words import MAX_ROWS, outputs_label
from adaptctl.results.style import COLOURS, MARKERS, new_figure, short

NAMED_NODES = 10  # up to here, names are written in full
WIDTH = 6.4  # inches
_SHAPES = [marker for marker in MARKERS if marker in "osD"] + ["h", "p"]


def letter(output: int) -> str:
    """a to z, then a1 and so on."""
    return ascii_lowercase[output % 26] + str(output // 26 or "")


def draw_graph(
    table: Table, controls: tuple[str, ...], outputs: tuple[str, ...], cells: bool
) -> tuple[Any, str]:
    """From a row for each edge that can be taken. With a key, where outputs are lettered."""
    control = dict(zip(table["node"].tolist(), table["control"], strict=True))
    nodes, number = max(control) + 1, {name: y for y, name in enumerate(outputs)}
    edges: dict[tuple[int, int], list[int]] = {}
    for node, after, output in zip(table["node"], table["next_node"], table["output"], strict=True):
        edges.setdefault((int(node), int(after)), []).append(number[output])
    in_full = nodes <= NAMED_NODES
    names = outputs if in_full else tuple(map(letter, range(len(outputs))))
    radius, size = (0.2, 7.5) if in_full else (0.11, 6.5)
    height = float(np.clip(1.2 + 0.55 * nodes, 2.0, 6.8))
    figure, axes = new_figure(height=height + 0.4)
    points = layout(list(edges), nodes, np.array([WIDTH, height]) - (9 * radius, 7 * radius))

    few = len(outputs) <= 6  # then an arrow has the colour of its first output
    box = {"facecolor": "white", "edgecolor": "none", "pad": 0.6, "alpha": 0.85}
    for (node, after), shown in edges.items():
        arrow, spot = (
            self_loop(points, node, radius)
            if node == after
            else arc(points[node], points[after], radius, 0.38 if in_full else 0.3)
        )
        arrow.set_color(colour := COLOURS[shown[0] % len(COLOURS)] if few else "#555555")
        axes.add_patch(arrow)
        label = short(outputs_label([names[y] for y in shown], names, cells and in_full), 30)
        axes.text(
            *spot, label, color=colour, size=size, ha="center", va="center", bbox=box, zorder=2
        )

    handles = []
    for k, name in enumerate(name for name in controls if name in control.values()):
        own = [node for node in control if control[node] == name]
        look: dict[str, Any] = {
            "marker": (shape := _SHAPES[k % len(_SHAPES)]),
            "linestyle": "",
            "markerfacecolor": 0.7 + 0.3 * np.array(to_rgb(COLOURS[k % len(COLOURS)])),
            "markeredgecolor": "#222222",
        }
        axes.plot(*points[own].T, markersize=radius * (144 if shape != "D" else 115), **look)
        handles.append(Line2D([], [], markersize=9, label=short(name), **look))
    for node in control:
        weight = "bold" if node == 0 else "normal"
        words = f"{node}\n{control[node]}" if in_full and len(control[node]) < 8 else str(node)
        axes.text(*points[node], words, size=6.5, ha="center", va="center", weight=weight)
    axes.annotate(
        "start",
        points[0] - (1.1 * radius, 0),
        points[0] - (radius + 0.3, 0),
        ha="right",
        va="center",
        arrowprops={"arrowstyle": "-|>", "color": "black"},
    )
    axes.set(xlim=(-WIDTH / 2, WIDTH / 2), ylim=(-height / 2, height / 2), aspect="equal")
    axes.set_axis_off()
    figure.legend(handles=handles[:20], loc="outside lower center", ncols=5)
    key = ", ".join(f"{letter(y)} is '{name}'" for y, name in enumerate(outputs[:MAX_ROWS]))
    return figure, "" if in_full else f" Outputs are lettered in order: {key}."
