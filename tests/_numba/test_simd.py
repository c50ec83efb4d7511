"""Vector lanes and the switch, against NumPy. Their loads and stores check no bounds."""

import numba
import numpy as np
import pytest

from adaptctl._numba import simd
from adaptctl._numba.jit import OPTIONS, inner
from adaptctl._numba.switch import switch

compiled = numba.njit(**OPTIONS)
WIDTHS = (2, 8, 32)


@pytest.mark.parametrize("width", WIDTHS)
def test_loads_and_stores_touch_their_own_lanes_alone(width):
    @compiled
    def copy(source, target, at):
        simd.store(target, (1, at), simd.load(source, (2, 1, at + 1), width))

    source = np.random.default_rng(0).random((3, 2, width + 5))
    for at in range(4):  # aligned or not
        target, expected = np.zeros((2, 3, width + 4))
        copy(source, target, at)
        expected[1, at : at + width] = source[2, 1, at + 1 : at + 1 + width]
        np.testing.assert_array_equal(target, expected)


@pytest.mark.parametrize("width", WIDTHS)
def test_operations_agree_with_numpy(width):
    @compiled
    def operate(rows, matrices, out):
        a, b = simd.load(rows, (0, 0), width), simd.load(rows, (1, 0), width)
        simd.store(out, (0, 0), (a + 2.0) * b - 1.0 / a)
        simd.store(out, (1, 0), simd.lesser(a, b))
        simd.store(out, (2, 0), simd.greater(a, 0.0))
        simd.store(out, (3, 0), simd.if_less(a, b, simd.filled(7.0, width), b))
        simd.store(out, (4, 0), simd.where_above(a, 0.0, b, -1.0))
        simd.store(out, (5, 0), simd.times(a, matrices, (1, 1, 2), width, width))
        simd.store(out, (6, 0), simd.times(rows[1], matrices, (0, 0, 0), 2, width))
        place = simd.where_smallest(a, simd.count_from(10.0, width))
        below = simd.any_below(a, simd.smallest(a)), simd.any_below(a, simd.largest(a))
        return simd.total(a), simd.largest(a), simd.smallest(a), place, *below

    random = np.random.default_rng(width)
    rows, matrices = random.normal(size=(2, width)), random.normal(size=(2, width + 3, width + 3))
    (a, b), out = rows, np.zeros((7, width))
    numbers = operate(rows, matrices, out)
    expected = [
        (a + 2) * b - 1 / a,
        np.minimum(a, b),
        np.maximum(a, 0),
        np.where(a < b, 7, b),
        np.where(a > 0, b, -1),
        a @ matrices[1, 1:-2, 2:-1],
        b[:2] @ matrices[0, :2, :width],
    ]
    np.testing.assert_allclose(out, expected, rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(numbers, (a.sum(), a.max(), a.min(), 10 + a.argmin(), False, True))


def test_lanes_in_pieces_agree_with_numpy():
    @compiled
    def operate(rows, out):
        sums = simd.filled(1.0, 24)
        for k in range(len(rows)):
            sums = sums * 0.5 + simd.load(rows, (k, 1), 24)
        simd.store(out, (0,), simd.where_above(sums, 0.0, sums, -1.0))
        return simd.total(sums), simd.largest(sums)

    rows, out = np.random.default_rng(0).normal(size=(2, 25)), np.zeros(25)
    sums = 0.25 + 0.5 * rows[0, 1:] + rows[1, 1:]
    np.testing.assert_allclose(operate(rows, out), (sums.sum(), sums.max()))
    np.testing.assert_allclose(out, [*np.where(sums > 0, sums, -1), 0])


def test_padded_rows_hold_whole_aligned_lanes():
    for states in range(1, 100):
        width, length = simd.width_for(states), simd.padded(states)
        assert length % width == 0 and states <= length < states + width
        assert simd.aligned_zeros(3, length).ctypes.data % 64 == 0


def test_a_switch_calls_the_case_of_its_tag():
    @inner
    def first(row, k):
        return row[k]

    @inner
    def count(row, k):
        return row.size + k

    select = switch({1: first, 4: count})
    in_a_kernel, row = compiled(lambda tag, row: select(tag, row, 1)), np.array([5.0, 6.5])
    assert [in_a_kernel(tag, row) for tag in (1, 4)] == [select(1, row, 1), 3] == [6.5, 3]
