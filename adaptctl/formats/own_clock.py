"""Whether a log's own time column, which nobody named, contradicts the order of its rows.

A column counts as a clock if it holds dates, or if it is named like one and its numbers behave like
one. So a response time, a temperature `T` and a date of installation raise no alarm.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.errors import InputError
from adaptctl.formats.columns import LogColumn, folded
from adaptctl.formats.selection import LogTable
from adaptctl.formats.times import looks_dated, possible_times

_UNITS = "year|quarter|month|week|day|hour|minute|second|sec|min|hr|ms|s|h"
_CLOCK = re.compile(
    r"((elapsed|unix|epoch|utc|local|log|sample|event|obs|observation|visit|reading) ?)?"
    r"(t|ts|time|date|date ?time|time ?stamp|time ?step|step|cycle|period|tick|epoch|elapsed|visit"
    r"|year|quarter|month|week|day|hour|minute|second)s?"
    rf"( (in )?({_UNITS}|cycle|utc|index|no|number)s?)?"
)
_WRAPS = {"quarter": 4, "month": 12, "week": 53, "day": 366, "hour": 24, "minute": 60, "second": 60}
JITTER = 0.4  # of the usual gap; months, and a logger's delays, stay within it
BACKWARD, REPEATS, GAPS = "runs backward", "repeats", "has a gap"


class _Fault(NamedTuple):
    kind: str
    row: int  # of the source


def check_order(unused: LogTable, order: Ints | None, starts: Ints, has_sequence: bool) -> None:
    """`order` and `starts` put the source's rows into sequences."""
    clocks = list(_clocks(unused, order, starts))
    # A date may well repeat beside a column of hours that does not.
    finer = any(fault is None for _, fault in clocks)
    for column, fault in clocks:
        if fault is None or (finer and fault.kind == REPEATS):
            continue
        mixed = fault.kind != GAPS and not has_sequence
        units = ", with --sequence if they are of several units" if mixed else ""
        raise column.refuse(
            fault.row,
            f"the time {fault.kind} here, so the rows may not be one step after another. "
            f"Give --time '{column.name}' to order and space them by it"
            f"{units}; or --in-order to take each row as the next step",
        )


def _clocks(
    unused: LogTable, order: Ints | None, starts: Ints
) -> Iterator[tuple[LogColumn, _Fault | None]]:
    for k, heading in enumerate(unused.header):
        name = " ".join(re.findall(r"[^\W_]+", folded(heading)))
        named = bool(_CLOCK.fullmatch(name))
        if not named and heading in unused.numeric:
            continue
        with suppress(InputError):  # a column that cannot be read is no clock
            column = unused.column(k)
            if not (named or any(looks_dated(column.values[t]) for t in (0, len(column) // 2))):
                continue
            rows = np.arange(len(column)) if order is None else order
            sequence = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(rows)))
            faults = []
            for times in possible_times(column):
                values = times.values[rows]
                known = np.isfinite(values)
                own = values[known], sequence[known]
                stamped = named and (times.dated or "stamp" in name)
                if 2 * known.sum() > len(rows) and _is_clock(*own, named, times.dated, stamped):
                    period = 1.0 if times.dated else _WRAPS.get(name.removesuffix("s"), 0)
                    places = np.flatnonzero(known)
                    faults.append(_fault(*own, places, rows[places], period))
            if faults:
                yield column, None if None in faults else faults[0]


def _is_clock(values: Floats, sequence: Ints, named: bool, dated: bool, stamped: bool) -> bool:
    changes = np.diff(values)[np.diff(sequence) == 0]
    moving = changes[changes != 0]
    if not moving.size:
        return False  # it describes the sequence, not the row
    if stamped or (dated and 4 * moving.size > changes.size):
        return True
    if not named:
        return False
    rising = np.mean(moving > 0)
    if max(rising, 1 - rising) >= 0.75 and (moving.size >= 8 or rising in (0, 1)):
        return True
    # Shuffled or interleaved: evenly spaced values, each of which is used about as often.
    distinct, uses = np.unique(values, return_counts=True)
    spaces = np.diff(distinct)
    even = np.mean(np.isclose(spaces, spaces.min(), rtol=0.02)) >= 0.6
    once = len(np.unique(values + 1j * sequence)) == len(values)
    return bool(even and len(distinct) >= 4 and (once or np.mean(uses == uses.max()) >= 0.5))


def _fault(
    values: Floats, sequence: Ints, places: Ints, rows: Ints, period: float
) -> _Fault | None:
    """With values no larger than `period`, the column may start again, as hours of the day do."""
    within = np.diff(sequence) == 0
    changes, rows = (np.diff(values) / np.diff(places))[within], rows[1:][within]
    usual = np.median(np.abs(changes[changes != 0]))
    if values.max() <= period and np.mean(changes[changes != 0] > 0) > 0.5:
        wraps = changes <= -0.8 * np.ptp(values)
        changes = np.where(wraps, usual, changes)
    tests = {BACKWARD: changes < 0, REPEATS: changes == 0, GAPS: abs(changes / usual - 1) > JITTER}
    return next((_Fault(k, int(rows[bad.argmax()])) for k, bad in tests.items() if bad.any()), None)
