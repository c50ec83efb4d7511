"""Plans kept in the user's cache, so that a policy in daily use is planned once.

A file is named by a digest of all that its plan depends on, the source code included. So a changed
model, cost or setting finds no stale plan, and a scenario that was moved or copied finds its own.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.cache import cache_folder, source_stamp
from adaptctl.analysis.closed_loop import ClosedLoop, greedy_form
from adaptctl.analysis.comparison.advice import adviser
from adaptctl.analysis.comparison.best_graph import BestGraph, full_memory_form, is_untuned
from adaptctl.arrays import Floats
from adaptctl.errors import InputError
from adaptctl.formats.checkpoint import read_checkpoint, write_checkpoint
from adaptctl.loop.design import Design
from adaptctl.model.cells import with_missing_cell
from adaptctl.model.large import is_large
from adaptctl.planning.long_run import PolicyGraph
from adaptctl.scenario.digest import digest

MOST_PLANS = 200  # past this, those unused for longest go

Plan = tuple[dict[str, Any], dict[str, np.ndarray]]  # plain facts, and arrays


def _stored(design: Design, plan: Callable[[], Plan]) -> Plan:
    task = design.model, design.costs, design.controller, design.timing, design.missing
    name = digest((plan.__qualname__, source_stamp("scenario"), task))
    file = cache_folder() / "plans" / f"{name}.npz"
    with suppress(InputError):  # it is not there, or is damaged
        found = read_checkpoint(file)
        with suppress(OSError):
            file.touch()
        return found
    found = plan()
    with suppress(OSError, InputError):  # with nowhere to write, the next call plans again
        file.parent.mkdir(parents=True, exist_ok=True)
        write_checkpoint(file, *found)
        by_use = sorted(file.parent.glob("*.npz"), key=lambda own: own.stat().st_mtime)
        for old in by_use[:-MOST_PLANS]:
            old.unlink()
    return found


def stored_adviser(design: Design) -> tuple[ClosedLoop, int | None]:
    """As `adviser` gives it."""
    if is_large(design.model):  # its policy's saved state holds no plan
        return greedy_form(design), None
    made: list[ClosedLoop] = []

    def plan() -> Plan:
        loop, nodes = adviser(design)
        made.append(loop)
        return {"nodes": nodes}, loop.planned.snapshot()

    facts, arrays = _stored(design, plan)
    if not made:
        made.append((full_memory_form if is_untuned(design) else greedy_form)(design))
        made[0].policy.restore(arrays)
    return made[0], facts["nodes"]


class FollowedGraph(NamedTuple):
    graph: PolicyGraph
    shown: Floats  # (P, N, M) the distribution of the outputs that it tells apart
    gap: float | None  # unless the search closed it


def stored_graph(design: Design) -> FollowedGraph | None:
    """The smallest graph near the best; None where the best policy changes with time."""

    def plan() -> Plan:
        best = BestGraph(design)
        if not best.full_memory.problem.is_stationary:
            return {}, {}
        graph, found = best.in_use.graph, best.solved_in_use
        arrays = {key: getattr(graph, key) for key in ("control", "successor", "vectors")}
        facts = {"start": int(graph.start), "gap": None if found.converged else float(found.gap)}
        return facts, arrays | {
            "shown": with_missing_cell(best.full_memory.seen, best.missing).emission
        }

    facts, arrays = _stored(design, plan)
    if not arrays:
        return None
    graph = PolicyGraph(arrays["control"], arrays["successor"], facts["start"], arrays["vectors"])
    return FollowedGraph(graph, arrays["shown"], facts["gap"])
