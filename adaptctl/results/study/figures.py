"""The figures of a study."""

from typing import Any

import numpy as np

from adaptctl.arrays import Floats, Ints, Table
from adaptctl.results.labels import label_points
from adaptctl.results.study.result import StoredStudy
from adaptctl.results.study.words import WORDS, short_keys, shown_value
from adaptctl.results.style import COLOURS, DASHES, MARKERS, Plot, log_axis, name_rows, new_figure

MAX_LINES = len(COLOURS)
MAX_TICKS, MAX_LABELS, MAX_PANELS = 12, 16, 6
MAX_VECTOR_POINTS = 2000  # more are drawn as an image, to keep the page small
SHOWN = ("average_cost", "cvar", "certainty_equivalent", "excess_cost", "aligned_rmse")


def figures(result: StoredStudy) -> dict[str, Plot]:
    cells = result.tables["cells"]
    if result.best is None:
        return {}
    study, plots = _Study(result, cells), {}
    axes = [axis for axis in map(study.axis, result.axes) if len(axis.labels) > 1]
    if axes and not result.sampled:
        plots["lines"] = _lines(study, axes)
    if result.sampled:
        plots["samples"] = _samples(study, result.sampled[:MAX_PANELS])
    if len(axes) > 1:
        plots["heat_map"] = _heat_map(study, *axes[:2])
    risk = "cvar" if "cvar" in cells else "certainty_equivalent"
    if study.count > 1 and risk in cells:
        plots["frontier"] = _frontier(study, risk)
    if study.ranking.size > 1 and result.mode == "simulate":
        plots["differences"] = _differences(study, result.tables["differences"])
    if "errors" in result.tables and np.nansum(result.tables["errors"]["aligned_rmse"]) > 0:
        errors = {"errors": _errors(study, result.tables["errors"])}
        plots = errors | plots if study.objective == "aligned_rmse" else plots | errors
    plots = plots or {"runs": _runs(study, result.tables["runs"])}
    if "regrets" in result.tables and (result.tables["regrets"]["regret"] > 0).any():
        regrets = {"regrets": _regrets(study, result.tables["regrets"])}
        plots = regrets | plots if study.objective == "regret" else plots | regrets
    return plots


class _Axis:
    """The distinct values of some keys, and each cell's place among them."""

    def __init__(self, cells: Table, names: dict[str, str]) -> None:
        rows = list(zip(*(cells[key].tolist() for key in names), strict=True))
        distinct = list(dict.fromkeys(rows))
        numeric = len(names) == 1 and cells[next(iter(names))].dtype.kind in "if"
        self.ordered = numeric or any(str(row[0]).isdigit() for row in distinct)
        distinct = sorted(distinct) if numeric else distinct
        places = {row: place for place, row in enumerate(distinct)}
        self.place = np.array([places[row] for row in rows])
        self.labels = [", ".join(shown_value(value, 18) for value in row) for row in distinct]
        self.title = ", ".join(names.values())
        # An infinite value has no place on a scale, so its axis is one of categories.
        self.scaled = numeric and bool(np.isfinite(distinct).all())
        self.positions = np.ravel(distinct) if self.scaled else np.arange(len(distinct))

    def label(self, axes: Any, which: str = "x", scaled: bool = True) -> None:
        getattr(axes, f"set_{which}label")(self.title)
        scaled, positions = scaled and self.scaled, self.positions
        if scaled and 0 < 20 * positions[0] < positions[-1] > 4 * np.median(positions):
            log_axis(axes, which)
        elif not scaled or (len(positions) <= 8 and positions.dtype.kind == "i"):
            kept = slice(None, None, -(-len(self.labels) // MAX_TICKS))
            ticks, labels = positions if scaled else range(len(positions)), self.labels[kept]
            slanted = which == "x" and sum(map(len, labels)) > 28
            style = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
            getattr(axes, f"set_{which}ticks")(ticks[kept], labels, **style)


class _Study:
    def __init__(self, result: StoredStudy, cells: Table) -> None:
        self.cells, self.objective = cells, result.objective
        self.count, self.names = cells["cell"].size, short_keys(result.keys)
        score = cells[self.objective]
        self.ranking = np.argsort(score, kind="stable")[: np.isfinite(score).sum()]
        level = f" Bars are {100 * result.confidence:g}% intervals."
        self.bars_note = level * (result.mode == "simulate" and result.replicates > 1)

    def axis(self, keys: list[str]) -> _Axis:
        return _Axis(self.cells, {key: self.names[key] for key in keys})

    def label(self, cell: int) -> str:
        values = [shown_value(self.cells[key][cell : cell + 1].tolist()[0]) for key in self.names]
        text = ", ".join(values)
        return text if 0 < len(values) <= 3 and len(text) <= 28 else f"cell {cell}"

    @property
    def label_title(self) -> str:
        return ", ".join(self.names.values()) if len(self.names) <= 3 else ""

    def best_by(self, group: Ints) -> Ints:
        """The best cell of each group, in the groups' order."""
        return self.ranking[np.unique(group[self.ranking], return_index=True)[1]]

    def bars(self, name: str, cells: Ints) -> Floats | None:
        return _bars(self.cells, name, cells)


def _bars(table: Table, name: str, rows: Ints) -> Floats | None:
    if f"{name}_low" not in table:
        return None
    ends = np.array([table[f"{name}_low"][rows], table[f"{name}_high"][rows]])
    return np.nan_to_num(np.abs(ends - table[name][rows]), posinf=0.0)


def _style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number], "ls": DASHES[number], "marker": MARKERS[number]}


def _panels(count: int, height: float = 2.6, **options: Any) -> tuple[Any, list[Any]]:
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    figure, grid = new_figure(rows, columns, height=0.5 + height * rows, squeeze=False, **options)
    for spare in grid.ravel()[count:]:
        spare.remove()
    return figure, list(grid.ravel()[:count])


def _lines(study: _Study, axes: list[_Axis]) -> Plot:
    cells = study.cells
    varying = [n for n in SHOWN if n in cells and np.nansum(np.abs(cells[n])) > 0]
    names = list(dict.fromkeys([study.objective, *varying]))
    names = [n for n in names if n != "certainty_equivalent" or n == names[0] or len(names) <= 4]
    across, *others = sorted(axes[:2], key=lambda axis: -len(axis.labels))
    series = others[0].place if others else np.zeros(study.count, np.int64)
    drawn = study.best_by(series * len(across.labels) + across.place)
    chosen = np.unique(np.linspace(0, series.max(), MAX_LINES).round().astype(int))
    figure, panels = _panels(len(names[:4]))
    for panel, name in zip(panels, names, strict=False):
        for number, line in enumerate(chosen):
            rows = drawn[series[drawn] == line]
            style = _style(number) | ({"marker": ""} if rows.size > 50 else {})
            style |= {} if across.ordered or others else {"ls": ""}
            bars = study.bars(name, rows) if rows.size <= 200 else None
            x = across.positions[across.place[rows]]
            panel.errorbar(x, cells[name][rows], bars, capsize=2, elinewidth=0.8, **style)
        across.label(panel)
        panel.set_ylabel(WORDS[name])
    if others:
        labels = [others[0].labels[line] for line in chosen]
        figure.legend(
            panels[0].containers, labels, title=others[0].title, loc="outside upper center", ncols=4
        )
    rest = " Each point is the best cell over the other keys." if len(axes) > 2 else ""
    return Plot(figure, f"Each figure against {across.title}.{rest}{study.bars_note}")


def _samples(study: _Study, keys: list[str]) -> Plot:
    figure, panels = _panels(len(keys), 2.3, sharey=True)
    score, best = study.cells[study.objective], study.ranking[0]
    for panel, key in zip(panels, keys, strict=True):
        values = study.cells[key]
        panel.plot(values, score, "o", alpha=0.7, rasterized=study.count > MAX_VECTOR_POINTS)
        panel.plot(values[best], score[best], "*", markersize=12, color=COLOURS[1])
        study.axis([key]).label(panel)
        panel.set_ylabel(WORDS[study.objective])
    return Plot(figure, "Each cell against each sampled key. The star is the best cell.")


def _heat_map(study: _Study, across: _Axis, up: _Axis) -> Plot:
    drawn = study.best_by(up.place * len(across.labels) + across.place)
    grid = np.full((len(up.labels), len(across.labels)), np.nan)
    grid[up.place[drawn], across.place[drawn]] = study.cells[study.objective][drawn]
    figure, axes = new_figure(height=3.6)
    image = axes.imshow(grid, origin="lower", aspect="auto", interpolation="nearest")
    figure.colorbar(image, label=WORDS[study.objective])
    axes.grid(False)
    across.label(axes, "x", scaled=False)
    up.label(axes, "y", scaled=False)
    best = study.ranking[0]
    for cell in drawn if max(grid.shape) <= 10 else [best]:
        x, y = across.place[cell], up.place[cell]
        text = (f"{grid[y, x]:.4g}" if max(grid.shape) <= 10 else "") + (
            "*" if cell == best else ""
        )
        colour = "white" if image.norm(grid[y, x]) < 0.55 else "black"
        axes.text(x, y, text, ha="center", va="center", color=colour, fontsize=8)
    rest = ", at the best values of the other keys" if drawn.size < study.ranking.size else ""
    return Plot(figure, f"The {WORDS[study.objective]} of each cell{rest}. The star is the lowest.")


def frontier(mean: Floats, risk: Floats) -> Ints:
    """The points that no other beats on both counts, by rising mean."""
    order = np.lexsort((risk, mean))
    order = order[np.isfinite(mean + risk)[order]]
    least = np.minimum.accumulate(np.append(np.inf, risk[order]))[:-1]
    return order[risk[order] < least]


def _frontier(study: _Study, name: str) -> Plot:
    mean, risk = study.cells["average_cost"], study.cells[name]
    edge = frontier(mean, risk)
    beaten = np.setdiff1d(np.arange(study.count), edge)
    figure, axes = new_figure(height=3.6)
    styles = (_style(1) | {"ls": "", "mfc": "white", "label": "beaten"}, _style(0))
    for rows, style in zip((beaten, edge), styles, strict=True):
        bars = [
            study.bars(n, rows) if rows.size <= MAX_LABELS else None for n in (name, "average_cost")
        ]
        options = {"label": "frontier", "rasterized": rows.size > MAX_VECTOR_POINTS} | style
        if rows.size:
            axes.errorbar(mean[rows], risk[rows], *bars, elinewidth=0.6, **options)
    axes.margins(0.1)
    named = [*edge, *(beaten if study.count <= MAX_LABELS else ())][: 4 * MAX_LABELS]
    label_points(axes, mean, risk, {cell: study.label(cell) for cell in named})
    axes.set(xlabel="average cost", ylabel=WORDS[name])
    figure.legend(loc="outside upper center", ncols=2)
    return Plot(
        figure,
        "Mean against risk. No cell beats one on the frontier on both counts. Labels give "
        f"{study.label_title or 'the cell'}.{study.bars_note}",
    )


def _differences(study: _Study, table: Table) -> Plot:
    best, shown = study.ranking[0], study.ranking[1 : MAX_LABELS + 1]
    rows = np.flatnonzero((table["against"] == best) & (table["figure"] == study.objective))
    rows = rows[np.searchsorted(table["cell"][rows], shown)]
    figure, axes = new_figure(height=1.1 + 0.22 * shown.size)
    bars, places = _bars(table, "difference", rows), np.arange(shown.size)
    axes.errorbar(table["difference"][rows], places, xerr=bars, fmt="o", capsize=2)
    axes.axvline(0, color="black", ls="-", lw=0.8)
    name_rows(axes, [study.label(cell) for cell in shown])
    axes.set(ylabel=study.label_title)
    axes.set_xlabel(f"{WORDS[study.objective]}, less that of the best cell\n({study.label(best)})")
    return Plot(
        figure,
        f"Paired differences from the best cell, on shared random numbers.{study.bars_note}",
    )


def _curves(study: _Study, table: Table, name: str) -> tuple[Any, Any, Ints, list[Any], str]:
    """A line and a band for each of some cells, on logarithmic axes; and a note on them."""
    cells = np.unique(table["cell"][table[name] > 0])
    chosen = cells[np.unique(np.linspace(0, cells.size - 1, MAX_LINES).round().astype(int))]
    figure, axes = new_figure(height=3.6)
    lines = []
    for number, cell in enumerate(chosen):
        rows = (table["cell"] == cell) & (table[name] > 0)
        steps, values = table["step"][rows], table[name][rows]
        lines += axes.plot(steps, values, markersize=3, **_style(number))
        low, high = table[f"{name}_low"][rows].clip(values / 10), table[f"{name}_high"][rows]
        if study.bars_note and study.cells["runs"][cell] > 2:
            axes.fill_between(steps, low, high, color=COLOURS[number], alpha=0.12, lw=0)
    log_axis(axes, "x")
    log_axis(axes, "y")
    some = f" Shown are {chosen.size} of {cells.size:,} cells." if chosen.size < cells.size else ""
    return figure, axes, chosen, lines, some + study.bars_note.replace("Bars", "Bands")


def _regrets(study: _Study, table: Table) -> Plot:
    figure, axes, chosen, lines, note = _curves(study, table, "regret")
    axes.set(xlabel="step", ylabel="mean regret so far")
    labels = [study.label(cell) for cell in chosen]
    figure.legend(lines, labels, title=study.label_title, loc="outside right center")
    caption = "What runs lose against the best possible policy. A slope of 1 is a steady loss."
    return Plot(figure, caption + note)


def _errors(study: _Study, table: Table) -> Plot:
    figure, axes, chosen, lines, note = _curves(study, table, "aligned_rmse")
    top, drawn = axes.get_ylim()[1], _bounds(axes, table, chosen)
    axes.set_ylim(top=top)
    axes.set(xlabel="step", ylabel="error of the model (root mean square)")
    labels = [study.label(cell) for cell in chosen] + (["Cramér-Rao bound"] if drawn else [])
    figure.legend(lines + drawn[:1], labels, title=study.label_title, loc="outside right center")
    if drawn:
        note += " The bound is for unbiased estimators; a good guess beats it early on."
    return Plot(figure, f"The estimate's error over time, after the best relabelling.{note}")


def _bounds(axes: Any, table: Table, cells: Ints) -> list[Any]:
    """One grey line where the cells share their data, and else a thin one in each cell's colour."""
    bounds = table.get("cramer_rao_rmse", np.full(table["cell"].size, np.nan))
    rows = [(table["cell"] == cell) & np.isfinite(bounds) for cell in cells]
    shared = len({bounds[own].tobytes() for own in rows if own.any()}) == 1
    lines: list[Any] = []
    for colour, own in zip(COLOURS, rows, strict=False):
        style = {"color": "#999999", "lw": 2.5} if shared else {"color": colour, "lw": 0.6}
        if own.any() and not (shared and lines):
            lines += axes.plot(table["step"][own], bounds[own], ls="-", zorder=1, **style)
    return lines


def _runs(study: _Study, runs: Table) -> Plot:
    figure, axes = new_figure(height=2.6)
    many = runs["row"].size > MAX_VECTOR_POINTS
    axes.plot(runs["replicate"], runs[study.objective], "o", rasterized=many)
    axes.set(xlabel="replicate", ylabel=WORDS[study.objective])
    return Plot(figure, f"The {WORDS[study.objective]} of each run.")
