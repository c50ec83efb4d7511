"""The figure of a forecast."""

import numpy as np

from adaptctl.results.forecast.result import LEVELS, Forecast
from adaptctl.results.forecast.words import MAX_SEQUENCES
from adaptctl.results.style import COLOURS, Plot, name_rows, new_figure, short

MAX_LINES = 8


def figures(result: Forecast) -> dict[str, Plot]:
    running = [k for k in result.urgency if not result.forecasts[k].ended][:MAX_SEQUENCES]
    lives = {k: life for k in running if (life := result.forecasts[k].remaining_life)}
    quantiles = np.array([[life.quantiles[str(q)] for q in LEVELS] for life in lives.values()])
    if len(lives) < 2 or not np.isfinite(quantiles).all():
        return {"states": _states(result)}
    figure, axes = new_figure(height=1.1 + 0.18 * len(lives))
    heights = np.arange(len(lives))
    for low, high, width in ((0, 4, 1.2), (1, 3, 4.5)):
        axes.hlines(heights, quantiles[:, low], quantiles[:, high], COLOURS[0], linewidth=width)
    axes.plot(quantiles[:, 2], heights, "o", color=COLOURS[3])
    axes.axvline(result.ahead, color=COLOURS[1], linestyle="--")
    name_rows(axes, [short(result.forecasts[k].sequence) for k in lives])
    axes.set(xlabel="remaining life, in steps", ylabel="sequence", xlim=(0, None))
    caption = (
        "The most urgent sequences: median remaining life, with 50% and 90% intervals. The dashed "
        f"line is at step {result.ahead:,}."
    )
    return {"life": Plot(figure, caption)}


def _states(result: Forecast) -> Plot:
    rows = result.forecasts
    laws = np.mean([np.vstack([row.belief, row.states]) for row in rows], axis=0)
    shown = np.sort(np.argsort(-laws.max(axis=0), kind="stable")[:MAX_LINES])
    figure, axes = new_figure()
    lines = axes.plot(laws[:, shown])
    axes.set(xlabel="steps ahead", ylabel="probability", ylim=(-0.02, 1.02))
    axes.locator_params(axis="x", integer=True)
    names = [short(result.states[j]) for j in shown]
    figure.legend(lines, names, loc="outside upper center", ncols=4)
    which = "each state" if len(shown) == len(result.states) else "the likeliest states"
    over = ", averaged over the sequences" if len(rows) > 1 else ""
    return Plot(figure, f"The chance of {which}{over}. Step 0 is the log's last row.")
