"""A user's stochastic matrix, dense or sparse, checked and stored as a chain."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.errors import InputError
from adaptctl.markov.chain import Chain, totals
from adaptctl.model import checks
from adaptctl.model.costs import MAX_COST

MAX_STATES = 12_000_000
MAX_ENTRIES = 200_000_000


def matrix_chain(matrix: Any, costs: Any = None, names: Sequence[str] | None = None) -> Chain:
    """`costs` has one number for each state, or is a matrix with one for each transition."""
    first, target, weight = _compressed(_square(matrix, "matrix"))
    size, lengths = len(first) - 1, np.diff(first)
    if names is not None:
        names = checks.names(names, size, "states")
    sums = np.zeros(size)
    sums[lengths > 0] = np.add.reduceat(weight, first[:-1][lengths > 0])
    wrong = ~checks.near_one(sums)
    if wrong.any() or weight.min() < 0:
        _refuse(first, target, weight, wrong, names)
    if np.abs(sums - 1).max() > 1e-14:
        weight = weight / np.repeat(sums, lengths)
    cost = np.zeros(len(weight)) if costs is None else _entry_costs(costs, lengths, target)
    return Chain.stored(first, target, weight, cost)


def _is_sparse(matrix: Any) -> bool:
    return hasattr(matrix, "tocsr")


def _square(matrix: Any, place: str) -> Any:
    if not _is_sparse(matrix) and not isinstance(matrix, np.ndarray):
        matrix = checks.numbers(matrix, place)
    if matrix.dtype.kind not in "iuf":
        raise InputError(f"{place}: should hold only real numbers")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise InputError(f"{place}: should be N x N, not {checks.shape_words(matrix.shape)}")
    entries = matrix.nnz if _is_sparse(matrix) else matrix.size
    if matrix.shape[0] > MAX_STATES or entries > MAX_ENTRIES:
        raise InputError(
            f"{place}: has {matrix.shape[0]:,} states and {entries:,} entries; the limits are "
            f"{MAX_STATES:,} and {MAX_ENTRIES:,}. In a sparse matrix only stored entries count"
        )
    return matrix if _is_sparse(matrix) else np.asarray(matrix)


def _compressed(matrix: Any) -> tuple[Ints, Any, Floats]:
    """Where each row begins, and the columns and values of its entries other than 0."""
    size = matrix.shape[0]
    if _is_sparse(matrix):
        rows = matrix.tocsr().astype(np.float64, copy=True)
        rows.sum_duplicates()
        rows.eliminate_zeros()
        return rows.indptr.astype(np.int64), rows.indices, rows.data
    present, row_starts = matrix != 0, np.arange(size + 1) * size
    if present.all():
        columns = np.tile(np.arange(size, dtype=np.uint32), size)
        return row_starts, columns, np.array(matrix, np.float64, order="C").ravel()
    spots = np.flatnonzero(present)
    rows, columns = np.divmod(spots, size)
    return np.searchsorted(spots, row_starts), columns, matrix[rows, columns].astype(np.float64)


def _refuse(first: Ints, target: Ints, weight: Floats, wrong: Any, names: Any) -> None:
    def name(state: Any) -> str:
        return str(state) if names is None else f"'{names[state]}'"

    for entry in np.flatnonzero(~np.isfinite(weight) | (weight < 0))[:1]:
        row = np.searchsorted(first, entry, side="right") - 1
        raise InputError(
            f"matrix, row {name(row)}, column {name(target[entry])}: is {weight[entry]:g}; give a "
            "probability. For a continuous-time generator Q, pass I + Q / max|Q|"
        )
    row = wrong.argmax()
    transposed = np.allclose(totals(target, weight, len(wrong)), 1, 0, checks.ROW_TOLERANCE)
    raise InputError(
        f"matrix, row {name(row)}: sums to {weight[first[row] : first[row + 1]].sum():.6g}; it "
        f"should sum to 1 (within {checks.ROW_TOLERANCE})."
        + (checks.TRANSPOSED if transposed else "")
    )


def _entry_costs(costs: Any, lengths: Ints, target: Ints) -> Floats:
    size = len(lengths)
    table = costs.tocsr() if _is_sparse(costs) else checks.numbers(costs, "costs")
    if table.shape not in ((size,), (size, size)):
        shape = checks.shape_words(table.shape)
        raise InputError(f"costs: should be a list of {size} or {size} x {size}, not {shape}")
    rows = np.repeat(np.arange(size), lengths)
    found = checks.numbers(
        np.ravel(table[rows] if table.ndim == 1 else table[rows, target]), "costs"
    )
    if np.abs(found).max() > MAX_COST:
        raise InputError(f"costs must lie within {MAX_COST:g} of zero")
    return found
