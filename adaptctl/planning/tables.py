"""The exact DP's buffers, which are sized for the worst case but take memory only when used."""

import math
import mmap
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from adaptctl._numba.simd import aligned_zeros
from adaptctl.arrays import Floats

WIDTH = 8  # columns that a kernel takes at a time
SMALL = 8192  # numbers, which are cheaper to clear than to map


def reserve(*shape: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Zeros in pages that the system supplies on first use.

    `np.zeros` may clear all of them at once, or ask for huge pages, which sparse use would fill.
    """
    pages = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # only Linux knows this advice
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, dtype).reshape(shape)


def scratch(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Zeros that share no cache line, which two cores would take from each other at each write."""
    size, margin = int(np.prod(shape)), 128 // np.dtype(dtype).itemsize
    return np.zeros(size + 2 * margin, dtype)[margin:-margin].reshape(shape)


def new_table(rows: int, columns: int) -> Floats:
    """Rows are an odd number of lanes long, so that a column spreads over the cache's sets."""
    columns = WIDTH * (-(-columns // WIDTH) | 1)
    return aligned_zeros(rows, columns) if rows * columns <= SMALL else reserve(rows, columns)
