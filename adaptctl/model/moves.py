"""Transition matrices without their zeros."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.errors import InputError
from adaptctl.model import checks


def spans(begins: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """Ranges laid end to end: where each begins among them all, and their members."""
    first = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=first[1:])
    return first, np.arange(first[-1]) + (begins - first[:-1]).repeat(lengths)


class Moves(NamedTuple):
    """Compressed sparse rows: those of control u and state i begin at `start[u * N + i]`."""

    start: Ints  # (P * N + 1,)
    target: Ints  # ascending within a row
    probability: Floats
    states: int

    @classmethod
    def of(cls, transition: np.ndarray) -> "Moves":
        """From a dense array (P, N, N)."""
        cells = np.flatnonzero(transition)
        return cls.at(cells, transition.reshape(-1)[cells], *transition.shape[:2])

    @classmethod
    def at(cls, cells: Ints, values: Floats, controls: int, states: int) -> "Moves":
        """From ascending indices into the flattened (P, N, N)."""
        start = cells.searchsorted(np.arange(controls * states + 1) * states)
        return cls(start, cells % states, values, states)

    @property
    def controls(self) -> int:
        return (len(self.start) - 1) // self.states

    def rows(self) -> Ints:
        """u * N + i for each move."""
        return np.repeat(np.arange(len(self.start) - 1), np.diff(self.start))

    def indices(self) -> tuple[Ints, Ints, Ints]:
        """The control, state and next state of each move."""
        u, i = np.divmod(self.rows(), self.states)
        return u, i, self.target

    def cells(self) -> Ints:
        """The index of each move into the flattened (P, N, N)."""
        return self.rows() * self.states + self.target

    def arrivals(self, weights: Floats | None = None) -> Floats:
        """(P, N): the sum of a weight for each move into each state; by default their number."""
        rows = self.rows()
        sums = np.bincount(rows - rows % self.states + self.target, weights, len(self.start) - 1)
        return np.asarray(sums, np.float64).reshape(-1, self.states)

    def sums(self, values: np.ndarray) -> Floats:
        """(P, N): of a value for each move."""
        sums = np.bincount(self.rows(), values, len(self.start) - 1)
        return np.asarray(sums, np.float64).reshape(-1, self.states)

    def ending_in(self, terminal: Bools, renewed: bool) -> "Moves":
        """Terminal states become absorbing; if they are `renewed`, only those with an empty row."""
        absorbing = np.tile(terminal, self.controls) & ((np.diff(self.start) == 0) | (not renewed))
        if not absorbing.any():
            return self
        kept, rows = ~absorbing[self.rows()], np.flatnonzero(absorbing)
        cells = np.append(self.cells()[kept], rows * self.states + rows % self.states)
        values, order = np.append(self.probability[kept], np.ones(rows.size)), cells.argsort()
        return self.at(cells[order], values[order], self.controls, self.states)

    def sampler(self) -> Callable[[Ints, Ints, Floats], Ints]:
        """Next states, from controls, states and uniform numbers in (0, 1]."""
        sums = np.append(0.0, self.probability.cumsum())

        def draw(control: Ints, state: Ints, uniform: Floats) -> Ints:
            row = control * self.states + state
            first, last = self.start[row], self.start[row + 1]
            move = sums.searchsorted(sums[first] + uniform * (sums[last] - sums[first])) - 1
            return self.target[move.clip(first, last - 1)]

        return draw

    def first_fault(self) -> tuple[int, int, Floats] | None:
        """The control, state and row of the first row that is not a probability distribution."""
        wrong = ~checks.near_one(self.sums(self.probability)) | (
            self.sums(self.probability < 0) > 0
        )
        for row in np.flatnonzero(wrong)[:1].tolist():
            moves, values = slice(*self.start[row : row + 2]), np.zeros(self.states)
            values[self.target[moves]] = self.probability[moves]
            return row // self.states, row % self.states, values
        return None

    def stochastic(self, places: Sequence[str], states: Sequence[str]) -> "Moves":
        """`checks.stochastic` for each control's matrix."""
        if fault := self.first_fault():
            u, i, row = fault
            transposed = checks.near_one(self.arrivals(self.probability)[u]).all()
            hint = checks.TRANSPOSED if transposed else ""
            place = f"{places[u]}, row '{states[i]}'"
            checks.refuse_law(checks.numbers(row, place), place, states, hint)
        sums = checks.divisors(self.sums(self.probability).ravel())
        return self._replace(probability=self.probability / sums[self.rows()])

    def diagonal_blocks(self) -> Any:
        """SciPy's (P * N, P * N) matrix, with each control's on the diagonal."""
        from scipy.sparse import csr_array

        size, columns = len(self.start) - 1, self.rows() // self.states * self.states + self.target
        return csr_array((self.probability, columns, self.start), shape=(size, size))

    def dense(self) -> Floats:
        """(P, N, N)."""
        checks.check_dense(self.states, self.controls)
        transition = np.zeros((self.controls, self.states, self.states))
        transition.reshape(-1, self.states)[self.rows(), self.target] = self.probability
        return transition


def is_sparse(values: Any) -> bool:
    """Whether it is one of SciPy's sparse matrices, whose module is slow to import."""
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(values))


def given_moves(transition: Any, controls: Sequence[str] | None) -> Moves | None:
    """From a sparse matrix, or one for each control; None if no matrix is sparse."""
    if isinstance(transition, Moves):
        return transition
    parts: Any = list(transition.values()) if isinstance(transition, Mapping) else transition
    if is_sparse(parts):
        parts = [parts[u] for u in range(parts.shape[0])] if parts.ndim == 3 else [parts]
    if not isinstance(parts, list | tuple) or not any(map(is_sparse, parts)):
        return None
    from scipy.sparse import csr_array, vstack

    if isinstance(transition, Mapping) and controls is not None:
        named = {str(name): part for name, part in transition.items()}
        parts = checks.by_control(named, list(map(str, controls)), "transition")
    parts = [part if is_sparse(part) else checks.numbers(part, "transition") for part in parts]
    states = next(filter(is_sparse, parts)).shape[0]
    checks.check_size(states, len(parts), 1, sparse=True)
    for part in parts:
        if part.shape != (states, states):
            shape = checks.shape_words(part.shape)
            raise InputError(f"transition: each matrix should be {states} x {states}, not {shape}")
        if part.dtype.kind not in "iuf":
            raise InputError("transition: should hold only numbers")
    stacked = vstack([csr_array(part, dtype=np.float64) for part in parts], format="csr").copy()
    stacked.sum_duplicates()
    stacked.eliminate_zeros()
    start, target = stacked.indptr.astype(np.int64), stacked.indices.astype(np.int64)
    return Moves(start, target, stacked.data, states)
