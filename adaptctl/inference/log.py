"""A log as the mathematics sees it: arrays of equal length, with the names of their codes."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from adaptctl.arrays import Floats, Int32s, Ints
from adaptctl.errors import InputError
from adaptctl.model.families import CATEGORICAL, FAMILIES
from adaptctl.model.likelihood import sensor_alone
from adaptctl.model.model import Parameters
from adaptctl.model.sensors.layout import SEVERAL

UNKNOWN = -1  # a state that was not observed, or the control before a sequence's first reading
NAMED_ROWS = 5
# In `Log.ends`: not in a terminal state; perhaps in one; and in one that the log does not name.
ALIVE, UNSURE, ENDED = -1, -2, -3


def numbered_row(row: int) -> str:
    return f"row {row} (counting from 0)"


@dataclass(frozen=True, eq=False)
class Log:
    """Row t holds a control and the output that followed it. Nothing here is checked again."""

    outputs: Floats  # an index, a reading or a count; NaN where missing. Or (rows, sensors)
    controls: Int32s  # UNKNOWN only in a sequence's first row
    starts: Ints  # the first row of each sequence, rising from 0
    states: Int32s | None = None  # the state behind each output, where observed
    place: Callable[[int], str] = numbered_row  # how the user finds a row
    set_aside: dict[int, float] = field(default_factory=dict)  # wild, now NaN, by flat index

    _: KW_ONLY
    # Only in continuous time, where transitions are I + Q * tick: the time since the row before.
    gaps: Floats | None = None
    tick: float = 1.0
    terminal: tuple[int, ...] = ()  # those states' indices, which may count from the end
    ends: Int32s | None = None  # with terminal states: the row's index among them, or a code
    exact_ends: bool = True  # a terminal state is entered at its row's time, and not before

    @classmethod
    def of(cls, outputs: ArrayLike, controls: ArrayLike | None = None) -> "Log":
        """One sequence of codes that are known to be valid, such as a simulation's."""
        values = np.array(outputs, dtype=np.float64)
        codes = np.zeros(len(values), np.int32) if controls is None else controls
        return cls(values, np.array(codes, dtype=np.int32), np.zeros(1, np.int64))

    def __len__(self) -> int:
        return len(self.outputs)

    def part(self, rows: Ints) -> "Log":
        """Some rising rows, among which each sequence that occurs has its start."""
        by_row = ("outputs", "controls", "states", "gaps", "ends")
        own = {key: getattr(self, key)[rows] for key in by_row if getattr(self, key) is not None}
        starts = np.flatnonzero(np.isin(rows, self.starts))
        return replace(
            self, starts=starts, place=lambda t: self.place(rows[t]), set_aside={}, **own
        )

    def as_given(self) -> Floats:
        """The outputs, with those that were set aside."""
        outputs = self.outputs.copy() if self.set_aside else self.outputs
        outputs.flat[list(self.set_aside)] = list(self.set_aside.values())
        return outputs

    def set_aside_facts(self) -> dict[str, Any]:
        """For a summary: how many readings were set aside, and the first of them."""
        first = islice(self.set_aside.items(), NAMED_ROWS)
        return {
            "set_aside": len(self.set_aside),
            "first_set_aside": [
                {"place": self.place(k // self.sensors), "reading": y} for k, y in first
            ],
        }

    @property
    def sensors(self) -> int:
        return self.outputs.shape[1] if self.outputs.ndim > 1 else 1

    @property
    def fully_observed(self) -> bool:
        return self.states is not None and bool((self.states != UNKNOWN).all())


def checked_indices(values: ArrayLike, name: str, count: int, low: int, high: int) -> Ints:
    """Kernels do not check bounds, so this does."""
    given = np.asarray(values)
    if given.shape != (count,) or (count and given.dtype.kind not in "iu"):
        raise InputError(f"{name}: should be {count:,} whole numbers, one for each output")
    if count and not low <= given.min() <= given.max() < high:
        raise InputError(f"{name}: should lie between {low} and {high - 1}")
    return np.require(given, np.int64, ["C", "W"])


def checked_pairs(
    controls: ArrayLike | None, outputs: ArrayLike, estimate: Parameters
) -> tuple[Ints, Floats]:
    """As kernels take them. Without controls, the first one is meant."""
    readings = np.require(outputs, np.float64, ["C", "W"])
    if estimate.family == SEVERAL:
        if readings.shape[1:] != estimate.output_shape:
            raise InputError("outputs: should have a column for each sensor")
        for s, column in enumerate(readings.T):
            _check_outputs(column, sensor_alone(estimate, s))
    else:
        _check_outputs(readings, estimate)
    chosen = np.zeros(len(readings), np.int64) if controls is None else controls
    return checked_indices(chosen, "controls", len(readings), 0, len(estimate.transition)), readings


def _check_outputs(readings: Floats, estimate: Parameters) -> None:
    if readings.ndim != 1:
        raise InputError("outputs: should be a list of numbers")
    family, width = FAMILIES[estimate.family], estimate.emission.shape[2]
    bad = np.isinf(readings) | family.rules_out(readings)
    if estimate.family == CATEGORICAL:
        bad, wanted = bad | (readings >= width), f"an index from 0 to {width - 1}"
    else:
        wanted = family.domain if family.least > -np.inf else "a finite number"
    if bad.any():
        t = int(bad.argmax())
        raise InputError(f"outputs[{t}]: is {readings[t]:g}; give {wanted}, or NaN if missing")


def commonest_control(controls: Int32s) -> int:
    """Of those that are known; 0 if none is."""
    return int(np.bincount(controls[controls >= 0], minlength=1).argmax())
