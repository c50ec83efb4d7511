"""A solved control problem: a plan, and bounds on what the best plan costs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.control.lookahead import Lookahead, new_lookahead, q_values
from adaptctl.control.problem import Problem

if TYPE_CHECKING:
    from adaptctl.control.pointbased.search import Search

Stage = tuple[Floats, Ints]  # alpha vectors, as disutilities, and the control that each starts with


@dataclass(frozen=True, eq=False)
class Solved:
    """Beliefs are rows that sum to 1, and values are costs in the user's units."""

    problem: Problem
    later: Sequence[Stage]  # the plan for steps 1 to K, where step K has the final cost alone
    search: "Search | None" = None  # None where the exact DP made the plan
    first: Stage | None = None  # the plan for step 0, where it was made along the way
    endless: bool = False  # then `later` has one stage, which serves every step
    slack: float = (
        0.0  # how far the best plan may lie below the search's bound, or else the vectors
    )

    @property
    def exact(self) -> bool:
        return self.search is None and not self.endless

    @cached_property
    def _ahead(self) -> Lookahead:
        carry = self.problem.discount if self.endless else 1.0
        return new_lookahead(self.problem, carry * self.later[0][0])

    def q(self, beliefs: Floats) -> Floats:
        """(beliefs, P): what each first control costs at most, when the plan follows it."""
        return q_values(self.problem, self._ahead, beliefs)

    def lower_q(self, beliefs: Floats) -> Floats:
        """(beliefs, P): what each first control costs at least, whatever follows it."""
        q = self.q(beliefs)
        if self.search is None:
            return q - self.slack
        lower = np.array([self.search.lower_q(belief) for belief in np.array(beliefs, order="C")])
        # The two cross only by round-off.
        return np.minimum(q, lower + self.problem.scale.shift - self.slack)

    def bounds(self, belief: Floats) -> tuple[float, float]:
        """The least cost lies between these two, and the plan costs no more than the second."""
        return float(self.lower_q(belief[None]).min()), float(self.q(belief[None]).min())
