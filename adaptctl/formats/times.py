"""A column of times: numbers in the user's own unit, or dates, which count in days."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.errors import InputError
from adaptctl.formats.columns import MISSING, LogColumn
from adaptctl.formats.numerals import marks_of

MONTH = 365.2425 / 12
DAYS_IN = {"s": 1 / 86400, "min": 1 / 1440, "h": 1 / 24, "d": 1.0, "w": 7.0, "month": MONTH}
DAYS_IN["y"] = 12 * MONTH
_SPELLINGS = {"sec": "s", "second": "s", "minute": "min", "hr": "h", "hour": "h", "day": "d"}
_SPELLINGS |= {"week": "w", "year": "y"}
# Dates are matched with a space for each mark between their parts.
_DATES: tuple[str, ...] = (
    "%Y %m %d",
    "%d %m %Y",
    "%m %d %Y",
    "%d %m %y",
    "%m %d %y",
    "%Y %m",
    "%m %Y",
)
_DATES += ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%b %Y", "%B %Y", "")
_CLOCKS = ("", "%H:%M", "%H:%M:%S", "%H:%M:%S %f", "%I:%M %p", "%I:%M:%S %p")
_FORMATS = [f"{date} {clock}".strip() for date in _DATES for clock in _CLOCKS if date or clock]


class Times(NamedTuple):
    values: Floats  # NaN where missing; dates are days after the earliest
    dated: bool = False
    monthly: Floats | None = None  # in months of one length, if all fall on one day of the month

    def at(self, rows: Ints) -> "Times":
        return Times(
            self.values[rows], self.dated, None if self.monthly is None else self.monthly[rows]
        )


def looks_dated(cell: Any) -> bool:
    text = str(cell).strip()
    if marks_of(text) or not re.search(r"\d.*\d", text) or len(text) > 40:
        return False
    return bool(_readings([text]))


def read_times(column: LogColumn) -> Times:
    first, *others = possible_times(column)
    for other in others:
        row = int(np.argmax(np.abs(other.values - first.values) > 0))
        raise column.refuse(
            row,
            f"in dates such as '{column.values[row]}' the day or the month could come first. "
            "Write them as YYYY-MM-DD",
        )
    if not np.isfinite(first.values).all():
        raise column.refuse(int(np.isfinite(first.values).argmin()), "the time is missing")
    return first


def possible_times(column: LogColumn) -> list[Times]:
    """More than one where day and month could be swapped."""
    if not looks_dated(column.values[0]) and column.plain_numbers is not None:
        return [Times(column.plain_numbers)]
    values = column.values
    if isinstance(values, np.ndarray):
        if values.dtype.kind in "mM":
            return [_dated(values if values.dtype.kind == "M" else values + np.datetime64(0, "s"))]
    else:
        import pyarrow as pa

        if pa.types.is_duration(values.type):
            return [_dated(values.to_numpy(zero_copy_only=False) + np.datetime64(0, "s"))]
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
            with suppress(pa.ArrowException):
                micros = values.cast(kind).cast(pa.int64())
                if not micros.null_count:
                    return [_dated(np.from_dlpack(micros).astype("M8[us]"))]
    codes, texts = column.written
    given = [text for text in texts if text.casefold() not in (*MISSING, "nat")]
    if not given or marks_of(given[0]):
        return [Times(column.numbers())]
    found: list[Times] = []
    for reading in _readings(given):
        by_text = dict(zip(given, reading, strict=True))
        times = _dated(np.array([by_text.get(text) for text in texts], "M8[us]")[codes])
        if not any(np.array_equal(times.values, t.values, equal_nan=True) for t in found):
            found.append(times)
    if not found:
        odd = next((text for text in given if not _readings([given[0], text])), given[-1])
        raise column.refuse(
            int(np.argmax(codes == texts.index(odd))),
            f"{odd[:60]!r} is not a time like the others. Give numbers, or dates such as "
            "2026-01-31 or 2026-01-31 08:00",
        )
    return found


def _readings(texts: list[str]) -> list[list[datetime]]:
    """The texts as instants, by each format that suits them all."""
    with suppress(ValueError):
        stated = [re.sub(r"^(\d{4}) ?-?Q([1-4])$", _quarter, t.replace(" UTC", "Z")) for t in texts]
        instants = [datetime.fromisoformat(text) for text in stated]
        if len({instant.tzinfo is None for instant in instants}) > 1:
            return []
        return [[t.astimezone(UTC).replace(tzinfo=None) if t.tzinfo else t for t in instants]]
    spaced, found = [re.sub(r"[-/.,\s]+|(?<=\d)T(?=\d)", " ", text) for text in texts], []
    for form in _FORMATS:
        if not (form.startswith("%m %d") and re.match(r"\d+\.", texts[0])):  # 1.2.2026 is February
            with suppress(ValueError):
                found.append([datetime.strptime(text, form) for text in spaced])
    return found


def _quarter(found: re.Match[str]) -> str:
    return f"{found[1]}-{3 * int(found[2]) - 2:02}-01"


def _dated(instants: np.ndarray) -> Times:
    known = instants[~np.isnat(instants)].astype("M8[us]")
    if not known.size:
        return Times(np.full(len(instants), np.nan), True)
    days = (instants - known.min()) / np.timedelta64(1, "D")
    if len(known) < len(instants) or not (_is_monthly(known[:8]) and _is_monthly(known)):
        return Times(days, True)
    months = known.astype("M8[M]")
    return Times(days, True, (months - months.min()).astype(float) * MONTH)


def _is_monthly(instants: np.ndarray) -> bool:
    """Whether all lie equally far from the start of their months, or from the end."""
    months = instants.astype("M8[M]")
    edges = months, months + np.timedelta64(1, "M")
    return any(np.ptp(instants - edge) == np.timedelta64(0, "s") for edge in edges)


def read_step(step: Any, dated: bool) -> float:
    """A number in the time column's unit; with dates, days or a length such as `8h`."""
    if isinstance(step, timedelta | np.timedelta64):
        step = f"{float(np.timedelta64(step) / np.timedelta64(1, 'D'))!r}d"
    parts = re.fullmatch(r"\s*([\d.]+(?:e[-+]?\d+)?)\s*([a-z]*)\s*", str(step).lower())
    unit = parts[2] if parts and parts[2] == "s" else parts[2].removesuffix("s") if parts else ""
    unit = "" if parts and parts[2] == "ms" else _SPELLINGS.get(unit, unit)
    if parts and parts[2] and not dated:
        raise InputError(f"step: the times are plain numbers, so give one too, not '{step}'")
    with suppress(ValueError, KeyError):
        if parts and 0 < (size := float(parts[1]) * (DAYS_IN[unit] if parts[2] else 1)) < math.inf:
            return size
    units = f", or a length in {', '.join(DAYS_IN)}, such as 8h" if dated else ""
    raise InputError(f"step: should be a positive number{units}; not '{step}'")


def step_words(step: float, dated: bool) -> str:
    if dated:
        for unit in ("year", "month", "week", "day", "hour", "minute", "second"):
            count = step / DAYS_IN[_SPELLINGS.get(unit, unit)]
            if count > 0.5 and abs(count - round(count)) < 1e-6:
                return f"{count:.0f} {unit}{'s' if round(count) != 1 else ''}"
    return f"{step:.6g}{' days' if dated else ''}"
