"""Numbers that carry names (DataFrames, Series and mappings), put in the order of other names."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from adaptctl.arrays import Ints
from adaptctl.errors import InputError, suggest

Labels = tuple[str, ...] | None  # of one axis; None where only the order counts
MAX_AXES = 5


def are_numbered(names: Iterable[Any]) -> bool:
    """0, 1, 2, ... stand in where no names were given."""
    return all(str(name) == str(k) for k, name in enumerate(names))


def _is_pandas(values: Any) -> bool:
    return hasattr(values, "iloc")


def _is_nested(values: Any) -> bool:
    return isinstance(values, list | tuple) and len(values) > 0 and not np.isscalar(values[0])


def labels_of(values: Any, most: int = MAX_AXES) -> list[Labels]:
    """For each axis, the names that occur along it."""
    if _is_pandas(values):
        return [
            None if hasattr(axis, "step") and are_numbered(axis) else tuple(map(str, axis))
            for axis in values.axes  # pandas gives a RangeIndex where the user gave none
        ]
    keyed = isinstance(values, Mapping)
    if not most or not (keyed or _is_nested(values)):
        return [None] * getattr(values, "ndim", isinstance(values, list | tuple))
    parts = [labels_of(part, most - 1) for part in (values.values() if keyed else values)]
    inner = [
        tuple(dict.fromkeys(name for labels in axis for name in labels or ())) or None
        for axis in zip_longest(*parts)
    ]
    return [tuple(map(str, values)) if keyed else None, *inner]


def first_named(*candidates: Labels) -> Labels:
    """Indices, in whatever order, are not names."""
    named = (own for own in candidates if own and set(own) != set(map(str, range(len(own)))))
    return next(named, None)


def full_names(law: Any, count: int) -> Labels:
    """Those that a distribution carries, unless it leaves some out."""
    return first_named(*(own for own in labels_of(law) if len(own or ()) == count))


def axis_of(stated: Iterable[Any] | None, *candidates: Labels) -> Sequence[Any]:
    """The stated names, or else an index for each label."""
    return range(max(len(own or ()) for own in candidates)) if stated is None else list(stated)


def check_among(labels: Iterable[str], names: Sequence[str], place: str) -> None:
    for label in labels:
        if label not in names:
            raise InputError(f"{place}: there is no '{label}'. {suggest(label, names)}")


def positions(labels: Sequence[str], names: Sequence[Any], place: str) -> Ints:
    """Where each label stands among `names`. If either side is only numbered, the order counts."""
    names = [str(name) for name in names]
    for label, times in Counter(labels).most_common(1):
        if times > 1:
            raise InputError(f"{place}: the name '{label}' is used {times} times")
    index = {name: k for k, name in enumerate(names)}
    if not index.keys() >= set(labels):
        if len(labels) == len(names) and (are_numbered(labels) or are_numbered(names)):
            return np.arange(len(names))
        if not any(map(str.isdecimal, names)):
            index |= {str(k): k for k in range(len(names))}
    check_among([label for label in labels if label not in index], names, place)
    found = np.array([index[label] for label in labels], np.int64)
    if len(set(found.tolist())) < len(found):
        raise InputError(f"{place}: gives an entry both by its name and by its index")
    return found


def order_of(labels: Labels, names: Sequence[Any], place: str, sparse: bool = False) -> Ints:
    """For each of `names`, its index among the labels; with `sparse`, -1 where it has none."""
    if labels is None:
        return np.arange(len(names))
    order = np.full(len(names), -1)
    order[positions(labels, names, place)] = np.arange(len(labels))
    if not sparse and (order < 0).any():
        raise InputError(f"{place}: has nothing for '{names[int(order.argmin())]}'")
    return order


def arranged(values: Any, axes: Sequence[Sequence[Any]], place: str, laws: bool = False) -> Any:
    """`values` without labels, its leading axes in the order of the names in `axes`.

    With `laws`, the last of those axes holds probabilities, and a name left out has none.
    """
    if not axes:
        return values
    sparse = laws and len(axes) == 1
    if _is_pandas(values) and values.ndim <= len(axes):
        return _arranged_pandas(values, axes, place, laws)
    if isinstance(values, Mapping):
        items, keys = list(values.values()), tuple(map(str, values))
        if first_named(keys) and are_numbered(axes[0]):
            check_among(keys, list(map(str, axes[0])), place)  # a mapping's order means nothing
        order = order_of(keys, axes[0], place, sparse)
        return [
            0.0 if k < 0 else arranged(items[k], axes[1:], f"{place}.{name}", laws)
            for k, name in zip(order, axes[0], strict=True)
        ]
    if _is_nested(values):
        return [arranged(part, axes[1:], place, laws) for part in values]
    return values


def _arranged_pandas(table: Any, axes: Sequence[Sequence[Any]], place: str, laws: bool) -> Any:
    array, labels = np.asarray(table), labels_of(table)
    if array.dtype == object:  # as pandas's nullable numbers are
        array = np.array(array.tolist())
    if table.ndim == 2 and axes[0] is axes[1] and array.shape[0] == array.shape[1]:
        labels = [own or first_named(*labels) for own in labels]  # one side names both
    elif table.ndim == 2 and is_transposed(labels, axes):
        raise InputError(f"{place}: its rows and columns are swapped. Transpose it")
    for axis, (own, names) in enumerate(zip(labels, axes, strict=False)):
        if own is not None:
            order = order_of(own, names, place, laws and axis == len(axes) - 1)
            array = array.take(order, axis)
            array[(slice(None),) * axis + (order < 0,)] = 0
    return array


def is_transposed(labels: Sequence[Labels], axes: Sequence[Sequence[Any]]) -> bool:
    rows, columns = ({*map(str, names)} for names in axes[:2])
    named = [set(own) if own else None for own in map(first_named, labels[:2])]
    return rows != columns and (named[0] == columns or named[1] == rows)
