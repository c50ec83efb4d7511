"""Saving and restoring a component's state: nested tuples of arrays, changed only in place."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from adaptctl.errors import InputError


def arrays_of(state: Any, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Every array in a state, under its dotted path. Scalars are settings, and never change."""
    if isinstance(state, np.ndarray):
        yield name, state
    elif isinstance(state, tuple):
        for field, value in zip(getattr(state, "_fields", range(len(state))), state, strict=True):
            yield from arrays_of(value, f"{name}.{field}" if name else str(field))


def snapshot(state: Any, name: str = "") -> dict[str, np.ndarray]:
    return {path: array.copy() for path, array in arrays_of(state, name)}


def restore(state: Any, saved: Mapping[str, np.ndarray], name: str = "") -> None:
    """Fill a fresh state, built from the same settings, with a snapshot."""
    targets = dict(arrays_of(state, name))
    for path, array in targets.items():
        if path not in saved or saved[path].shape != array.shape:
            raise InputError(f"the saved state does not fit these settings (at {path})")
    for path, array in targets.items():
        array[...] = saved[path]
