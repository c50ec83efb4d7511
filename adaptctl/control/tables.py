"""Tables of floats that kernels walk along eight columns at a time."""

from adaptctl.arrays import Floats
from adaptctl.lanes import aligned_zeros

WIDTH = 8


def new_table(rows: int, columns: int) -> Floats:
    """Rows are an odd number of lanes long, so that a column spreads over the cache's sets."""
    return aligned_zeros(rows, WIDTH * (-(-columns // WIDTH) | 1))
