"""Several starts, of which the laggards are dropped once they grow costly: successive halving.

Each start gets a fixed amount of work, which on most logs takes it to its top. Of those still
climbing then, and fast enough to catch up, the better half go on for as long again, and so on.
"""

from collections.abc import Callable, Sequence

from adaptctl.estimation.batch.baum_welch import Ascent, ascend
from adaptctl.estimation.batch.cores import sweeping_map
from adaptctl.estimation.batch.m_step import Point, Updates
from adaptctl.inference.smoothing import Inference
from adaptctl.progress import Progress

ALLOWANCE = 2e9  # `Inference.work` for each start: 150 sweeps of 20 states and 20,000 rows
FEWEST_SWEEPS = 60  # that tell one start from another
HOPE = 10.0  # a start may yet gain this many times what the later half of its sweeps did

Merit = tuple[int, float]  # how sound a start's end is, and then its log-likelihood


def resumed(before: Ascent, after: Ascent) -> Ascent:
    """As one ascent. The second began by sweeping the point at which the first ended."""
    return after._replace(history=before.history + after.history[1:])


def race(
    inference: Inference,
    updates: Updates,
    starts: Sequence[Point],
    tolerance: float,
    merit: Callable[[Ascent], Merit],
    progress: Progress,
) -> list[Ascent]:
    """Where each start ended or was dropped. The best may still have some way to go."""
    most = updates.settings.max_iterations
    limit = max(FEWEST_SWEEPS, int(ALLOWANCE / inference.work))
    ascents: dict[int, Ascent] = {}

    def climb(own: Inference, k: int, swept: Callable[[], None]) -> Ascent:
        if k not in ascents:
            return ascend(own, updates, starts[k], tolerance, min(limit, most), swept)
        left = min(limit, most) + 1 - len(ascents[k].history)
        return resumed(ascents[k], ascend(own, updates, ascents[k].point, tolerance, left, swept))

    def may_catch_up(ascent: Ascent, best: Merit) -> bool:
        (soundness, value), history = merit(ascent), ascent.history
        hope = value + HOPE * (value - history[len(history) // 2])
        return not ascent.converged and (soundness, hope) >= best

    running, stage = list(range(len(starts))), "Fitting"
    places = len(running)
    while running:
        climbed = sweeping_map(climb, inference, running, progress, stage, updates.stateless)
        ascents |= zip(running, climbed, strict=True)
        best = max(map(merit, ascents.values()))
        running = [k for k in running if limit < most and may_catch_up(ascents[k], best)]
        running.sort(key=lambda k: merit(ascents[k]), reverse=True)
        places, limit = places // 4 * 2, 2 * limit  # an even number leaves no core idle
        running, stage = running[:places], "Fitting from the best starts"
    return list(ascents.values())
