"""A regular grid of beliefs, and any belief as a mixture of the nearest points of that grid."""

import math
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Ints

RARE = 1e-6  # a state with a smaller share is revealed outright, so that rounding cannot lose it
GRAIN = 2.0**-40  # to which coordinates are rounded, so that a point of the grid maps to itself


class Split(NamedTuple):
    """Row `row` gives `weight` to the point with this rank."""

    row: Ints
    rank: Ints
    weight: Floats


class Grid:
    """Laws in multiples of 1 / resolution, with Freudenthal's triangulation.

    A point's rank is that of its running counts in the combinatorial number system.
    """

    def __init__(self, states: int, resolution: int) -> None:
        self.resolution = resolution
        self._terms = np.array(
            [[math.comb(c + j, j + 1) for c in range(resolution + 2)] for j in range(states - 1)],
            np.int64,
        ).reshape(states - 1, resolution + 2)
        self._corners = np.append(np.cumsum(self._terms[::-1, resolution])[::-1], 0)

    @staticmethod
    def can_be_ranked(states: int, resolution: int) -> bool:
        return math.comb(resolution + states, states - 1) < 2**62

    def points(self, ranks: Ints) -> Floats:
        counts = np.zeros((len(ranks), len(self._terms) + 2))
        counts[:, -1] = self.resolution
        for j in reversed(range(len(self._terms))):
            counts[:, j + 1] = count = np.searchsorted(self._terms[j], ranks, "right") - 1
            ranks = ranks - self._terms[j, count]
        return np.diff(counts) / self.resolution

    def split(self, masses: Floats) -> Split:
        """Each row as a sum of points with positive weights."""
        totals = masses.sum(axis=1)
        rows = np.flatnonzero(totals)
        masses = masses[rows]
        rare = (masses > 0) & (masses < RARE * totals[rows, None])
        running = np.cumsum(np.where(rare, 0.0, masses), axis=1)
        place = np.round(running[:, :-1] / running[:, -1:] * (self.resolution / GRAIN)) * GRAIN
        below = place.astype(np.int64)
        axes = np.arange(place.shape[1])
        terms = self._terms[axes, below]
        # The vertices raise the counts one by one, in falling order of their fractions.
        order = np.argsort(below - place, axis=1)
        fractions = np.take_along_axis(place - below, order, axis=1)
        raises = np.take_along_axis(self._terms[axes, below + 1] - terms, order, axis=1)
        ranks = np.cumsum(np.column_stack([terms.sum(axis=1), raises]), axis=1)
        shares = -np.diff(fractions, axis=1, prepend=1.0, append=0.0)
        row, vertex = np.nonzero(shares)
        rare_row, state = np.nonzero(rare)
        return Split(
            rows[np.concatenate([row, rare_row])],
            np.concatenate([ranks[row, vertex], self._corners[state]]),
            np.concatenate([shares[row, vertex] * running[row, -1], masses[rare]]),
        )
