"""Our shortened translation to machine code does what plain Python does."""

import gc
from typing import NamedTuple

import numba
import numpy as np
import pytest

from adaptctl._numba.jit import inner, kernel


class Part(NamedTuple):
    strided: np.ndarray
    by_column: np.ndarray


class Whole(NamedTuple):
    part: Part
    flags: np.ndarray
    scale: float
    records: np.ndarray
    small: np.ndarray
    empty: np.ndarray


Part.__module__ = Whole.__module__ = "adaptctl.arrays"  # only our own states take the short way


def whole():
    grid = np.arange(48.0).reshape(6, 8)
    part = Part(grid[::2, ::-3], np.asfortranarray(grid))
    records = np.zeros(2, [("count", np.int32), ("sum", float)])
    return Whole(part, np.zeros(3, bool), 0.5, records, np.arange(3, dtype=np.uint8), grid[:0])


@inner
def corner(part, i):
    return part.strided[i, -1] + part.by_column[-1 - i, i]


@kernel
def count(state, i):
    state.records[-1]["count"] += i


@kernel
def visit(state):
    last = -1.0
    for i in range(state.flags.size):
        previous, last = last, corner(state.part, i)
        state.part.strided[i, state.small[i]] = i
        state.flags[i] = previous > 0
        state.small[i] = last * state.scale
        state.records[0]["sum"] += previous
        count(state, i)
    return last + state.empty.size + state.empty.shape[1] + state.part.strided.size


def test_states_of_every_layout_are_read_and_written_as_in_python():
    compiled, plain = whole(), whole()
    assert visit(compiled) == visit.py_func(plain)
    for own, expected in zip(
        *((*state.part, *state[1:]) for state in (compiled, plain)), strict=True
    ):
        np.testing.assert_array_equal(own, expected)
    assert compiled.records["count"].tolist() == [0, 3]
    assert gc.isenabled()


@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="needs NUMBA_BOUNDSCHECK=1")
def test_bounds_are_checked_where_that_is_asked_for():
    with pytest.raises(IndexError):
        visit(whole()._replace(flags=np.zeros(4, bool)))
