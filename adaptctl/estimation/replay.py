"""Feeding recorded pairs to an online estimator, at compiled speed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from adaptctl._numba.jit import bind, kernel
from adaptctl.arrays import Floats, Ints
from adaptctl.errors import InputError
from adaptctl.estimation.online.contract import HIDDEN, EstimatorState, close_step, estimator_step
from adaptctl.inference.log import checked_indices, checked_pairs
from adaptctl.progress import Progress, silent

WORK_PER_CALL = 2_000_000  # steps times parameters, so that progress shows and Ctrl-C is heard


@dataclass(frozen=True)
class EstimatorPass:
    """The estimate after each of `steps` pairs. The last estimate is the state's own."""

    steps: Ints  # (T,)
    transition: Floats  # (T, P, N, N)
    emission: Floats  # (T, 1 or P, N, W)
    changes: int  # how often the estimate changed
    first_impossible: int | None  # the index of the first pair that the estimate ruled out


@kernel
def _feed(
    state: Any,
    controls: Ints,
    outputs: Floats,
    before: Ints,
    after: Ints,
    notes: np.ndarray,
    a: int,
    b: int,
) -> int:
    """Returns the next index, negated if the estimator asks for a refit first."""
    impossible = state.counters[0]["impossible"]
    for t in range(a, b):
        seen = min(t, before.size - 1)
        notes[0]["changes"] += estimator_step(
            state, controls[t], outputs[t], before[seen], after[seen]
        )
        if notes[0]["first_impossible"] < 0 and state.counters[0]["impossible"] > impossible:
            notes[0]["first_impossible"] = t
        if close_step(state, np.nan):
            return -t - 1
    return b


def replay(
    state: EstimatorState,
    controls: ArrayLike | None,
    outputs: ArrayLike,
    *,
    before: ArrayLike | None = None,
    after: ArrayLike | None = None,
    starts: Iterable[int] = (),
    initial: Floats | None = None,
    snapshots: Iterable[int] = (),
    refit: Callable[[], None] | None = None,
    progress: Progress = silent,
) -> EstimatorPass:
    """Advance `state` in place through the pairs (controls[t], outputs[t]); NaN means missing.

    `before` and `after` are the true states around each pair, or HIDDEN, and only `ls` reads them.
    At each index in `starts` a new sequence begins from the belief `initial` (by default uniform).
    `snapshots` are the counts of pairs after which to keep the estimate. `refit` is `refit_of`'s.
    """
    estimate = state.estimate
    states = estimate.transition.shape[1]
    columns: list[np.ndarray] = [*checked_pairs(controls, outputs, estimate)]
    count = len(columns[0])
    if before is None and after is None:
        columns += [np.full(1, HIDDEN, np.int64)] * 2
    else:
        hidden = np.full(count, HIDDEN)
        for name, given in (("before", before), ("after", after)):
            columns.append(
                checked_indices(hidden if given is None else given, name, count, HIDDEN, states)
            )
    breaks, kept = set(map(int, starts)), sorted(set(map(int, snapshots)))
    if not all(0 <= t <= count for t in (*breaks, *kept)):
        raise InputError(f"starts and snapshots: must lie between 0 and {count:,}")

    notes = np.array([(0, -1)], [("changes", np.int64), ("first_impossible", np.int64)])
    progress("Compiling the estimator", 0, None)
    feed = bind(_feed, (state, *columns, notes), 0, 0)
    module = import_module(type(state).__module__)
    opening = np.full(states, 1 / states) if initial is None else initial
    transition = np.empty((len(kept), *estimate.transition.shape))
    emission = np.empty((len(kept), *estimate.emission.shape))
    slots = {t: slot for slot, t in enumerate(kept)}
    stride = max(1, WORK_PER_CALL // (estimate.transition.size + estimate.emission.size))
    done = 0
    for stop in sorted({*breaks, *kept, *range(0, count, stride), count}):
        while (done := feed(done, stop)) < 0:
            assert refit is not None
            refit()
            done = -done
        if stop in slots:
            transition[slots[stop]], emission[slots[stop]] = estimate.transition, estimate.emission
        if stop in breaks:
            module.restart(state, opening)
        if stop % stride == 0:
            progress("Replaying", done, count)
    changes, first = notes.item()
    return EstimatorPass(
        np.array(kept, np.int64), transition, emission, changes, first if first >= 0 else None
    )
