"""How a log's rows lie in time: the steps that it skips, and where its sequences end."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from adaptctl.arrays import Bools, Floats, Int32s, Ints
from adaptctl.errors import InputError
from adaptctl.formats.columns import LogColumn, folded, label_of
from adaptctl.formats.selection import LogTable
from adaptctl.formats.times import MONTH, Times, read_step, step_words
from adaptctl.inference.log import ALIVE, ENDED, UNKNOWN, UNSURE, Log
from adaptctl.model.model import Model
from adaptctl.model.outputs import missing_rows

FAILED = "failed"
WHOLE = 0.02  # steps, by which a whole gap may be off
SPARSEST = 20  # steps in the median gap; beyond it, whole steps are only a fine unit of time
MOST_SKIPPED = 5_000_000
TICKS = 20  # in a short gap, which bounds the fastest rate that a fit can find


@dataclass(frozen=True)
class Timeline:
    """What a user says of a log's time and ends."""

    time: Any = None  # a column, or an array
    in_order: bool = False
    step: Any = None
    continuous: bool = False  # even if the gaps are whole steps
    may_become_continuous: bool = False  # even if the model has no intensities
    terminal: Sequence[str] = ()  # where no model names them
    to_failure: bool = False
    exact_ends: bool = True

    def terminal_names(self, model: Model | None) -> tuple[str, ...]:
        given = [self.terminal] if isinstance(self.terminal, str) else self.terminal
        names = tuple(dict.fromkeys(map(label_of, given)))
        if model is None:
            return names or (FAILED,) * self.to_failure
        if not set(names) <= set(model.terminal) or (self.to_failure and not model.terminal):
            raise InputError(
                f"{'terminal' if names else 'to_failure'}: the model has no such terminal state. "
                'List it in the scenario, as in model.terminal = ["dead"]'
            )
        return model.terminal


class Spacing(NamedTuple):
    step: float | None  # between two steps, or to plan at
    dated: bool
    steps: Ints | None  # from the row before, where all gaps are whole
    gaps: Floats | None  # otherwise


def end_markers(terminal: Sequence[str], model: Model | None) -> dict[str, int]:
    """The outputs that stand for an end: a terminal state's name, or an output that only it has."""
    taken = {folded(name) for name in model.outputs} if model else set()
    markers = {folded(name): k for k, name in enumerate(terminal) if folded(name) not in taken}
    if model is not None and model.outputs and terminal:
        gives = model.emission.sum(axis=0) > 0
        for y in np.flatnonzero(~gives[~model.is_terminal].any(axis=0)):
            name, givers = folded(model.outputs[y]), np.flatnonzero(gives[model.is_terminal, y])
            if name in (named := list(map(folded, terminal))):
                markers[name] = named.index(name)
            elif givers.size:
                markers[name] = int(givers[0]) if givers.size == 1 else ENDED
    return markers


def without_ends(column: LogColumn, markers: dict[str, int], ends: Int32s) -> LogColumn:
    """With the cells that mark an end emptied, and noted in `ends`."""
    codes, labels = column.coded
    found = np.array([markers.get(folded(label), ALIVE) for label in labels], np.int32)[codes]
    np.copyto(ends, found, where=found != ALIVE)
    return column.emptied(found != ALIVE)


def last_rows(size: int, times: Times | None, order: Ints | None, starts: Ints) -> Bools:
    """Whether each row, as it was given, is the latest of its sequence."""
    rows, last = np.arange(size) if order is None else order, np.empty(size, bool)
    when = rows if times is None else times.values[rows]
    last[rows] = when == np.maximum.reduceat(when, starts).repeat(np.diff(starts, append=size))
    return last


def marks_ends(column: LogColumn, markers: dict[str, int], last: Bools) -> bool:
    """Whether it has a word for an end, and has it on last rows alone."""
    if len(column) != len(last) or column.plain_numbers is not None:
        return False
    codes, labels = column.coded
    marked = np.array([folded(label) in markers for label in labels])[codes]
    return bool(marked.any() and last[marked].all())


def status_column(
    unused: LogTable | None, markers: dict[str, int], last: Bools
) -> LogColumn | None:
    """The first column with no other role that marks ends."""
    if unused is not None:
        for k in (k for k, name in enumerate(unused.header) if name not in unused.numeric):
            with suppress(InputError):  # a column that nobody asked for may hold anything
                if marks_ends(column := unused.column(k), markers, last):
                    return column
    return None


def by_time(
    column: LogColumn,
    times: Times,
    order: Ints | None,
    starts: Ints,
    sequences: Sequence[str],
    ends: Int32s | None,
) -> tuple[Ints, Ints, list[str]]:
    """The order, starts and names with sequences by name and rows by time, however they were given.

    Only an end may share its time with the row before it.
    """
    size = len(column)
    by_name = sorted(range(len(sequences)), key=lambda k: (len(sequences[k]), sequences[k]))
    sequence = np.empty(size, np.int64)
    lengths = np.diff(starts, append=size)
    sequence[slice(None) if order is None else order] = np.argsort(by_name).repeat(lengths)
    ended = np.zeros(size, bool) if ends is None else ends != ALIVE
    order = np.lexsort((ended, times.values, sequence))
    changes = [np.diff(key[order]) for key in (sequence, times.values, ended)]
    for row in np.flatnonzero(~np.any(changes, axis=0))[:1]:
        several = " If the rows are of several units, name their column (--sequence)."
        raise column.refuse(
            order[row + 1],
            f"has the same time as {column.place(int(order[row]))}."
            f"{several if len(starts) == 1 else ''} Each row of a sequence needs a time of its own",
        )
    return order, np.flatnonzero(np.append(1, changes[0])), [sequences[k] for k in by_name]


def spacing_of(
    times: Times | None, log: Log, timeline: Timeline, model: Model | None, name: str
) -> Spacing:
    """`times` are those of the log's rows, and `name` is their column's."""
    own = model.time_step if model else None
    dated = times is not None and times.dated
    step = own if timeline.step is None else read_step(timeline.step, dated)
    has_rates = model is not None and model.intensity is not None
    if times is None:
        if timeline.step is not None and not has_rates:
            raise InputError("step: needs the column of times (--time), or leave it out")
        if not timeline.continuous:
            return Spacing(own, False, None, None)
        return Spacing(step or 1.0, False, None, _gaps(np.full(len(log), own or 1.0).cumsum(), log))

    by_month = step is None or (step > MONTH / 2 and _is_whole(np.array([step / MONTH]), 1e-6))
    gaps = _gaps(times.monthly if times.monthly is not None and by_month else times.values, log)
    positive = gaps[gaps > 0]
    if not positive.size:
        return Spacing(step, dated, None, None)
    natural = _common_step(positive, dated)
    if timeline.continuous:
        whole = None
    elif model is not None and step is not None:
        whole = step if _is_whole(positive / step) else None
    else:
        whole = natural if natural and (step is None or np.isclose(step, natural)) else None
    if whole and positive.sum() / whole - len(positive) <= MOST_SKIPPED:
        return Spacing(whole, dated, np.rint(gaps / whole).astype(np.int64).clip(1), None)
    if not (has_rates or timeline.may_become_continuous):
        unit = step or float(positive.min())
        row = int(
            np.abs(gaps / unit - np.rint(gaps / unit)).argmax() if not whole else gaps.argmax()
        )
        raise InputError(
            f"{log.place(row)}, column '{name}': comes {gaps[row] / unit:,.6g} steps of "
            f"{step_words(unit, dated)} after the row before, which the model cannot follow. It "
            "needs model.intensity, as a fit to such a log has; or the right model.time_step; or "
            "--in-order in place of --time"
        )
    return Spacing(step or natural or float(f"{np.median(positive):.2g}"), dated, None, gaps)


def _gaps(times: Floats, log: Log) -> Floats:
    gaps = np.diff(times, prepend=0.0)
    gaps[log.starts] = 0.0
    return gaps


def _is_whole(steps: Floats, within: float = WHOLE) -> bool:
    return bool((np.abs(steps - np.rint(steps).clip(1)) <= within).all())


def _common_step(gaps: Floats, dated: bool) -> float | None:
    """The longest step that divides every gap, unless it is far shorter than most."""
    least = gaps.min()
    usual = gaps[gaps < 1.1 * least]
    candidates = [float(f"{np.median(usual):.12g}"), float(usual.mean())]
    units = gaps * (86400 if dated else 1)
    if _is_whole(units, 1e-4) and units.max() < 2**53:
        candidates.append(np.gcd.reduce(np.rint(units).astype(np.int64)) / (86400 if dated else 1))
        if np.isclose(candidates[-1], candidates[0], rtol=1e-6):
            candidates.reverse()  # it is free of round-off
    fitting = (s for s in candidates if _is_whole(gaps / s) and np.median(gaps) <= SPARSEST * s)
    return next(map(float, fitting), None)


def spaced(
    log: Log, order: Ints | None, spacing: Spacing, timeline: Timeline, after_last: Int32s | None
) -> tuple[Log, Ints]:
    """With rows for skipped steps and unrecorded failures; and each row's source, or -1.

    A row's control is held over the gap before it. A failure comes under the control that was
    chosen `after_last` rows, where the log has one, and otherwise under the last row's own.
    """
    size, ends, gaps = len(log), log.ends, spacing.gaps
    lasts = np.append(log.starts[1:], size) - 1
    onward = log.controls.copy()
    if after_last is not None:
        onward[lasts] = np.where(after_last == UNKNOWN, onward[lasts], after_last)
    before = np.zeros(size, np.int64) if spacing.steps is None else spacing.steps - 1
    after = np.zeros(size, np.int64)
    if timeline.to_failure:
        assert ends is not None
        lasts = lasts[ends[lasts] == ALIVE]
        silent = _is_silent(log)[lasts] & ~np.isin(lasts, log.starts)
        ends[lasts[silent]], after[lasts[~silent]] = ENDED, 1
    copies = before + 1 + after
    source = np.repeat(np.arange(size), copies)
    own = np.cumsum(copies) - 1 - after
    added = np.ones(len(source), bool)
    added[own] = False
    failures = own[after > 0] + 1

    outputs, states = log.outputs[source], None if log.states is None else log.states[source]
    outputs[added] = np.nan
    if states is not None:
        states[added] = UNKNOWN
    if ends is not None:
        ends = ends[source]
        ends[added & (ends != ALIVE)] = ALIVE if timeline.exact_ends else UNSURE
        ends[failures] = ENDED
    controls, tick = log.controls[source], 1.0
    controls[failures] = onward[after > 0]
    for row in failures[controls[failures] == UNKNOWN][:1]:
        raise InputError(f"{log.place(int(source[row]))}: the control is missing. Fill it in")
    if gaps is not None:
        if failures.size and not timeline.exact_ends:
            raise InputError(
                "to_failure: with inexact ends in continuous time, each sequence needs a last row "
                "with no output, at the time when the failure was found"
            )
        tick = float(np.quantile(gaps[gaps > 0], 0.25)) / TICKS if gaps.any() else 1.0
        gaps = gaps[source] * ~added
    log = replace(
        log,
        outputs=outputs,
        controls=controls,
        starts=own[log.starts],
        states=states,
        ends=ends,
        gaps=gaps,
        tick=tick,
        place=partial(source_place, log.place, source),
    )
    return log, np.where(added, -1, source if order is None else order[source])


def source_place(place: Callable[[int], str], order: Ints | None, row: int) -> str:
    return place(row if order is None else int(order[row]))


def _is_silent(log: Log) -> Bools:
    silent = missing_rows(log.outputs)
    return silent if log.states is None else silent & (log.states == UNKNOWN)


def check_ends_are_last(log: Log) -> None:
    assert log.ends is not None
    follows = np.append(False, log.ends[:-1] != ALIVE)
    follows[log.starts] = False
    if follows.any():
        raise InputError(
            f"{log.place(int(follows.argmax()))}: comes after its sequence has ended. Delete it, "
            "or give each unit a sequence of its own (--sequence)"
        )
    for start in log.starts[log.ends[log.starts] != ALIVE][:1]:
        raise InputError(
            f"{log.place(int(start))}: its sequence ends before it has begun. Delete it, or add "
            "a row for the start"
        )
