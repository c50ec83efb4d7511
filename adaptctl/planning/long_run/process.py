"""A finite Markov decision process. With one choice in each state it is a Markov chain.

    (T h)[s] = min over u of  CE over the entries of row (u, s) of  cost + discount * h[target]

The fully observed problem, the relaxation behind the bound and the chain of a policy graph are
all of this kind.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.model.moves import spans
from adaptctl.planning.long_run.certainty import at_law, equivalents


def in_any(rows: Bools) -> Bools:
    """By column."""
    return np.asarray(rows.any(axis=0))


def discounted(values: Floats, discount: float) -> Floats:
    """What is forbidden stays so, even at a discount of 0."""
    return discount * values if discount else np.where(values < np.inf, 0.0, values)


@dataclass(frozen=True, eq=False)
class Process:
    """Row u * size + s is choice u in state s. No row is empty, and no entry has probability 0."""

    first: Ints  # (rows + 1,) where each row's entries begin
    target: Ints
    law: Floats
    cost: Floats  # +inf forbids the row
    start: Floats
    discount: float
    gamma: float
    ended: Bools | None  # by state, if the criterion is the total until the end
    unit: float  # an ordinary difference between two costs
    grain: float = 0.0  # the relative error of the probabilities, beyond round-off

    @property
    def size(self) -> int:
        return len(self.start)

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.first)

    @cached_property
    def row(self) -> Ints:
        """By entry."""
        return np.arange(len(self.lengths)).repeat(self.lengths)

    def ahead(self, values: Floats) -> tuple[Floats, Floats]:
        """Q (choices, size), and the tilted distribution of each entry."""
        later = discounted(values, self.discount)
        q, tilted = equivalents(self.first, self.law, self.cost + later[self.target], self.gamma)
        return q.reshape(-1, self.size), tilted

    def at_start(self, values: Floats) -> float:
        return at_law(self.start, values, self.gamma)

    def entries_of(self, rows: Ints) -> tuple[Ints, Ints]:
        return spans(self.first[rows], self.lengths[rows])

    def among(self, kept: Bools) -> "Process":
        """A chain on a closed set of its states."""
        first, entries = self.entries_of(np.flatnonzero(kept))
        return replace(
            self,
            first=first,
            target=(kept.cumsum() - 1)[self.target[entries]],
            law=self.law[entries],
            cost=self.cost[entries],
            start=self.start[kept],
            ended=None if self.ended is None else self.ended[kept],
        )

    @cached_property
    def allowed(self) -> Bools:
        """(choices, size): the rows after which a forbidden one can be avoided for ever."""
        allowed = np.ones(len(self.lengths), bool)
        by_state, barred = allowed.reshape(-1, self.size), self.row[self.cost == np.inf]
        while barred.size:
            allowed[barred] = False
            barred = self.row[~in_any(by_state)[self.target] & allowed[self.row]]
        return by_state

    @cached_property
    def doomed(self) -> Bools:
        return ~in_any(self.allowed)

    def reached(self, rows: Bools | None = None) -> Bools:
        """The states that the start leads to, by these rows (choices, size) or along a chain."""
        rows = np.ones((1, self.size), bool) if rows is None else rows
        reached, used = self.start > 0, rows.ravel()
        frontier, offsets = np.flatnonzero(reached), self.size * np.arange(len(rows))[:, None]
        while frontier.size:
            leaving = (frontier + offsets).ravel()
            before = reached.copy()
            reached[self.target[self.entries_of(leaving[used[leaving]])[1]]] = True
            frontier = np.flatnonzero(reached > before)
        return reached

    def components(self, entries: Bools) -> Ints:
        """Each state's strongly connected component, through these entries alone."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import connected_components

        edges = (self.row[entries] % self.size, self.target[entries])
        links = csr_array((np.ones(len(edges[0])), edges), shape=(self.size, self.size))
        return connected_components(links, connection="strong")[1].astype(np.int64)
