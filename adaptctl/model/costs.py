"""Costs c[u][i, j, y], stored so that a model pays only for the dependence that it has."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from adaptctl.arrays import Floats, Int32s
from adaptctl.errors import InputError
from adaptctl.jit import inner
from adaptctl.model import checks

MAX_COST = 1e100


@dataclass(frozen=True, eq=False)
class Costs:
    """Step costs, final costs and the discount. Build them with `Costs.of`.

    c[u][i, j, y] = table[row[u, i, j], y], where an axis of length 1 means no dependence.
    These are always costs. `rewards` records that the user thinks in their negatives.
    """

    row: Int32s  # (P, N, 1 or N)
    table: Floats  # (rows, 1 or M), every row in use
    final: Floats  # (N,)
    discount: float = 1.0
    rewards: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.discount <= 1:
            raise InputError(f"discount: should lie between 0 and 1, not {self.discount:g}")
        if not max(np.abs(self.table).max(), np.abs(self.final).max()) <= MAX_COST:
            raise InputError(f"step: costs must lie within {MAX_COST:g} of zero")

    @classmethod
    def of(cls, step: ArrayLike, final: ArrayLike | None = None, discount: float = 1.0) -> "Costs":
        """From an array by control and state, and optionally by next state and then output."""
        costs = checks.numbers(step, "step")
        if not 2 <= costs.ndim <= 4 or costs.size == 0:
            shape = checks.shape_words(costs.shape)
            raise InputError(f"step: should be P x N, P x N x N or P x N x N x M, not {shape}")
        costs = np.expand_dims(costs, tuple(range(costs.ndim, 4)))
        table, row = np.unique(costs.reshape(-1, costs.shape[3]), axis=0, return_inverse=True)
        states = costs.shape[1]
        last = np.zeros(states) if final is None else checks.numbers(final, "final", (states,))
        return cls(row.reshape(costs.shape[:3]).astype(np.int32), table, last, float(discount))

    @classmethod
    def zero(cls, controls: int, states: int) -> "Costs":
        """For a model that has none."""
        return cls.of(np.zeros((controls, states)))

    @cached_property
    def span(self) -> float:
        """The largest step cost minus the smallest."""
        return float(np.ptp(self.table))

    @property
    def depend_on_output(self) -> bool:
        return self.table.shape[1] > 1

    def at(
        self, control: ArrayLike, state: ArrayLike, after: ArrayLike, output: ArrayLike
    ) -> Floats:
        """Costs at index arrays that broadcast together."""
        u, i, j, y = np.broadcast_arrays(control, state, after, output)
        row = self.row[u, i, np.minimum(j, self.row.shape[2] - 1)]
        return self.table[row, np.minimum(y, self.table.shape[1] - 1)]


@inner
def step_cost(
    row: Int32s, table: Floats, control: int, state: int, after: int, output: int
) -> float:
    """Costs.at for kernels."""
    return table[row[control, state, min(after, row.shape[2] - 1)], min(output, table.shape[1] - 1)]
