"""Tables over the transitions, as kernels read them: dense, or on a model's moves alone.

With a Pattern, such a table is (1, 1, moves). With an empty tuple in its place, it is (P, N, N).
Either way a row's k-th entry is the move to `next_state(pattern, u, i, k)`.
"""

from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.variants import unless_given
from adaptctl.arrays import Ints
from adaptctl.model.moves import Moves


class Pattern(NamedTuple):
    start: Ints  # (P, N + 1) where each row begins
    target: Ints
    cell: Ints  # each move's place in the flattened table that others are shown

    @classmethod
    def of(cls, moves: Moves, shown_densely: bool) -> "Pattern":
        rows = np.arange(moves.controls)[:, None] * moves.states + np.arange(moves.states + 1)
        cell = moves.cells() if shown_densely else np.arange(moves.target.size)
        return cls(moves.start[rows], moves.target, cell)


AnyPattern = Pattern | tuple[()]


def _sparse_row(pattern: Any, u: int, i: int) -> tuple[Any, ...]:
    return 0, 0, slice(pattern.start[u, i], pattern.start[u, i + 1])


@unless_given(Pattern, _sparse_row)
def row_of(pattern: AnyPattern, u: int, i: int) -> tuple[Any, ...]:
    """An index for such a table."""
    return u, i


@unless_given(Pattern, lambda pattern, u, i, k: pattern.target[pattern.start[u, i] + k])
def next_state(pattern: AnyPattern, u: int, i: int, k: int) -> int:
    return k


@unless_given(Pattern, lambda pattern, entry: pattern.cell[entry])
def shown_at(pattern: AnyPattern, entry: int) -> int:
    return entry
