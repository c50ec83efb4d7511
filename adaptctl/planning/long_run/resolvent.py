"""Solutions of (leak * I + discount * (I - Q)) x = r, for a stochastic matrix Q.

Elimination without subtraction is accurate at any leak. Where it would take too long, GMRES
stands in, and its callers check their residuals.
"""

from functools import cached_property
from typing import Any

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.markov.chain import Chain
from adaptctl.markov.gth_elimination import Band, Elimination, find_band
from adaptctl.planning.long_run.work import CALL, WorkCounter

ELIMINATION_WORK = 4e8
SPARSE = 8  # entries in a row; elimination skips zeros, so such chains may be larger
QUICK = 1.5e8  # operations; beyond them GMRES is tried first
MAX_FILL = 5e6  # entries
DROPS = (1e-3, 1e-6, 1e-10)  # the size of entries left out of the factors, at each attempt
DOMINANCE = 1e-13  # keeps the factors regular
RESTART = 40
OCCUPANCY_STEPS = 200


def _band_of(first: Ints, target: Ints) -> Band | None:
    """None where elimination would take too long."""
    pattern = np.broadcast_to(1.0, len(target))
    allowance = ELIMINATION_WORK * (SPARSE if len(target) <= SPARSE * len(first) else 1)
    return find_band(Chain.stored(first, target, pattern, pattern), allowance)


class Resolvent:
    def __init__(
        self,
        first: Ints,
        target: Ints,
        law: Floats,
        discount: float,
        leak: float,
        work: WorkCounter,
    ) -> None:
        self._rows, self._weight = (target, first), discount * law
        self._leak, self._diagonal, self._work = leak, leak + discount, work
        self._band, self._size = _band_of(first, target), len(first) - 1
        self._iterates = self._band is None or self._band.operations > QUICK
        self._drops = list(DROPS)
        self.failed = False  # whether the last solution was rough
        work.add(0, len(law))

    @property
    def has_band(self) -> bool:
        return self._band is not None

    @cached_property
    def _factors(self) -> Elimination:
        assert self._band is not None
        self._work.add(self._band.operations / 6 + 4 * self._size * self._band.stride)
        return Elimination(self._band, self._weight, np.full(self._size, self._leak))

    @cached_property
    def _matrix(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array((self._weight, *self._rows), shape=(self._size, self._size))

    @cached_property
    def _incomplete(self) -> Any:
        """LU factors with bounded fill. Small entries that fill them up would crowd out others."""
        from scipy.sparse import eye_array
        from scipy.sparse.linalg import spilu

        system = (self._diagonal + DOMINANCE) * eye_array(self._size) - self._matrix
        fill = max(2.0, min(30.0, MAX_FILL / system.nnz))
        factors = spilu(system.tocsc(), self._drops.pop(0), fill, diag_pivot_thresh=0.0)
        self._work.add(factors.nnz**2 / self._size + 100 * factors.nnz)
        return factors

    def solve(self, values: Floats, anchor: Floats | None) -> Floats:
        """With an `anchor`, GMRES is spared the small eigenvalue of the constants."""
        if self._iterates:
            weights = np.zeros(self._size) if anchor is None else anchor
            x = self._gmres(values, weights, None)
            if not self.failed:
                return x + weights @ x / self._leak
            self._iterates = self.failed = False
        if self._band is not None:
            return self._factors.solve(values)
        x = self._gmres(values, np.zeros(self._size), self._incomplete)
        if self.failed and self._drops and self._incomplete.nnz < 0.8 * MAX_FILL:
            del self._incomplete
            return self.solve(values, anchor)
        return x

    def _gmres(self, values: Floats, weights: Floats, factors: Any) -> Floats:
        from scipy.sparse.linalg import LinearOperator, gmres

        step = 2 * self._matrix.nnz + RESTART * self._size + (4 * factors.nnz if factors else 0)

        def times(x: Floats) -> Floats:
            self._work.add(step + CALL)
            x = factors.solve(x) if factors else x
            return self._diagonal * x - self._matrix @ x + weights @ x

        system = LinearOperator(self._matrix.shape, times, dtype=float)
        cycles = 1 if factors or self._band else 3
        x, failed = gmres(system, values, rtol=1e-5, restart=RESTART, maxiter=cycles)
        self.failed = bool(failed)
        return factors.solve(x) if factors else x

    def visits(self, start: Floats, exact: bool = False) -> Floats:
        """The solution from the left: how often each state occurs. `exact` needs a band."""
        if self._band is not None and (exact or not self._iterates):
            return self._factors.solve(start, left=True)
        law, visits, forward = start, start.copy(), self._matrix.T
        for _ in range(OCCUPANCY_STEPS):
            law = forward @ law / self._diagonal
            visits += law
        self._work.add(OCCUPANCY_STEPS * (2 * forward.nnz + CALL / 5))
        return visits
