"""Checks on the numbers and names that users give, each with a message in their own terms."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.errors import InputError, NotSparse, suggest
from adaptctl.model.names import arranged

ROW_TOLERANCE = 0.002
TRANSPOSED = " Its columns sum to 1, so it looks transposed: give each state a row."
MAX_ENTRIES = 100_000_000  # in the transition matrices, and again in the emission matrices


def check_size(states: int, controls: int, outputs: int, sparse: bool = False) -> None:
    """Refuse a model too large to hold, before anything is allocated."""
    entries = controls * states * max(1 if sparse else states, outputs)
    if entries > MAX_ENTRIES:
        raise InputError(
            f"a model of {states:,} states, {controls:,} controls and {outputs:,} outputs needs "
            f"{entries:,} matrix entries; the limit is {MAX_ENTRIES:,}"
        )


def check_dense(states: int, controls: int) -> None:
    """Refuse to spell out the zeros of a large sparse model."""
    if (entries := controls * states**2) > MAX_ENTRIES:
        raise NotSparse(
            f"this needs dense matrices, which for {states:,} states and {controls:,} controls "
            f"have {entries:,} entries; the limit is {MAX_ENTRIES:,}. A larger model can be "
            "solved, run, learned by online-em, diagnosed, and used by recommend or an Agent"
        )


def numbers(
    values: Any, place: str, shape: tuple[int, ...] | None = None, or_inf: bool = False
) -> Floats:
    """A fresh array of finite numbers."""
    try:
        given = np.asarray(values)
    except ValueError:
        raise InputError(f"{place}: the rows differ in length") from None
    if given.dtype.kind not in "iuf":
        raise InputError(f"{place}: should hold only numbers")
    if shape is not None and given.shape != shape:
        raise InputError(f"{place}: should be {shape_words(shape)}, not {shape_words(given.shape)}")
    array = np.array(given, dtype=np.float64, order="C")
    if not (fine := np.isfinite(array) | (or_inf and array == np.inf)).all():
        where = np.argwhere(~fine)[0]
        index = "".join(f"[{i}]" for i in where)
        raise InputError(f"{place}{index}: is {array[tuple(where)]}; give a finite number")
    return array


def whole(value: Any, place: str, least: int, most: float) -> int:
    if not np.issubdtype(type(value), np.integer) or not least <= int(value) <= most:
        raise InputError(
            f"{place}: should be a whole number from {least} to {most:,}, not {value!r}"
        )
    return int(value)


def by_name(values: Any, place: str, names: Sequence[str], laws: bool = False) -> Floats:
    """One number for each of `names`, in their order."""
    return numbers(arranged(values, [names], place, laws), place, (len(names),))


def shape_words(shape: tuple[int, ...]) -> str:
    if len(shape) < 2:
        return f"a list of {shape[0]} numbers" if shape else "a single number"
    return " x ".join(map(str, shape))


def stochastic(values: Any, place: str, rows: Sequence[str], columns: Sequence[str]) -> Floats:
    """A matrix whose rows are probability distributions; rows that nearly sum to 1 are rescaled."""
    matrix = numbers(arranged(values, [rows, columns], place, laws=True), place)
    shape = (len(rows), len(columns))
    transposed = matrix.shape == shape[::-1] and _sum_to_one(matrix.T).all()
    hint = TRANSPOSED if transposed else ""
    if matrix.shape != shape:
        wanted, given = shape_words(shape), shape_words(matrix.shape)
        raise InputError(f"{place}: should be {wanted}, not {given}.{hint}")
    for i in np.flatnonzero((matrix < 0).any(axis=1) | ~_sum_to_one(matrix))[:1]:
        refuse_law(matrix[i], f"{place}, row '{rows[i]}'", columns, hint)
    return rescaled(matrix)


def law(values: Any, place: str, names: Sequence[str]) -> Floats:
    """One probability distribution over `names`."""
    row = by_name(values, place, names, laws=True)
    if (row < 0).any() or not _sum_to_one(row):
        refuse_law(row, place, names)
    return rescaled(row)


def rescaled(rows: Floats) -> Floats:
    """Rows that sum to 1. Those within round-off stay, so that checking twice changes nothing."""
    return rows / divisors(rows.sum(axis=-1, keepdims=True))


def divisors(sums: Floats) -> Floats:
    return np.where(np.abs(sums - 1) < 1e-14, 1.0, sums)


def near_one(sums: Floats) -> Any:
    """Which sums of rows are close enough to be rescaled."""
    return np.abs(sums - 1) <= ROW_TOLERANCE + 1e-12


def _sum_to_one(rows: Floats) -> Any:
    return near_one(rows.sum(axis=-1))


def refuse_law(row: Floats, place: str, names: Sequence[str], hint: str = "") -> NoReturn:
    j = int(row.argmin())
    if row[j] < 0:
        raise InputError(f"{place}: the probability of '{names[j]}' is negative ({row[j]:g})")
    raise InputError(
        f"{place}: sums to {row.sum():.6g}; it should sum to 1 (within {ROW_TOLERANCE}).{hint}"
    )


def names(given: Sequence[str] | None, count: int, place: str) -> tuple[str, ...]:
    """Distinct names; without any, the indices serve."""
    if count == 0:
        raise InputError(f"{place}: there must be at least one")
    if given is None:
        return tuple(map(str, range(count)))
    chosen = tuple(map(str, given))
    if len(chosen) != count:
        raise InputError(f"{place}: {len(chosen)} names are given, but the matrices have {count}")
    name, times = Counter(chosen).most_common(1)[0]
    if times > 1:
        raise InputError(f"{place}: the name '{name}' is used {times} times")
    return chosen


def index_of(name: str, choices: Sequence[str], place: str) -> int:
    if name not in choices:
        raise InputError(f"{place}: there is no '{name}'. {suggest(name, choices)}")
    return choices.index(name)


def by_control(table: Mapping[str, Any], controls: Sequence[str], place: str) -> list[Any]:
    for name in table:
        if name not in controls:
            raise InputError(f"{place}.{name}: is not a control. {suggest(name, controls)}")
    for name in controls:
        if name not in table:
            raise InputError(f"{place}.{name}: is missing")
    return [table[name] for name in controls]
