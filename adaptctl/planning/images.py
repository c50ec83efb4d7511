"""Where a step takes information states:  sigma @ G[u, y]."""

import numpy as np
from scipy import sparse

from adaptctl.arrays import Floats, Ints
from adaptctl.planning.problem import Problem, stage_weights


class Steps:
    """The matrices G[u, y] of one problem, applied to many information states at once."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        controls, states, outputs = problem.emission.shape
        self._shape = (controls, outputs, states)
        pair = np.repeat(np.arange(controls * outputs), np.diff(problem.start))
        rows = pair * states + problem.target
        self._order = np.argsort(rows, kind="stable")
        first = np.searchsorted(rows[self._order], np.arange(controls * outputs * states + 1))
        self._matrix = sparse.csr_array(
            (np.zeros(len(rows)), problem.source[self._order], first), (len(first) - 1, states)
        )
        self._weigh(0)

    def _weigh(self, stage: int) -> None:
        weight, self.offset = stage_weights(self.problem, stage)
        self._matrix.data[:], self._stage = weight[self._order], stage

    def images(self, sigmas: Floats, stage: int = 0) -> Floats:
        """sigma @ G[u, y], as (sigmas, P, M, N). `offset` (P, N) is then that of this stage."""
        if stage != self._stage and self.problem.discount < 1:
            self._weigh(stage)
        return (self._matrix @ sigmas.T).T.reshape(len(sigmas), *self._shape)


def advanced(problem: Problem, step: int, sigmas: Floats, pairs: Ints) -> Floats:
    """Each row times its pair's G, normalised. A row whose pair is impossible becomes zeros."""
    weight, after = stage_weights(problem, step)[0], np.empty_like(sigmas)
    for pair in np.unique(pairs):
        e, rows = slice(problem.start[pair], problem.start[pair + 1]), pairs == pair
        places = (problem.target[e], problem.source[e])
        matrix = sparse.coo_array((weight[e], places), shape=(sigmas.shape[1],) * 2).tocsr()
        after[rows] = (matrix @ sigmas[rows].T).T
    totals = after.sum(axis=1, keepdims=True)
    return after / np.where(totals > 0, totals, 1.0)
