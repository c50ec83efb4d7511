"""A solved control problem: a plan, and bounds on what the best plan costs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.planning.lookahead import Lookahead, centred_q, new_lookahead, q_values
from adaptctl.planning.problem import Problem
from adaptctl.planning.scale import ROUNDING

if TYPE_CHECKING:
    from adaptctl.planning.point_based.discounted.plan import Graph

Stage = tuple[Floats, Ints]  # alpha vectors, as disutilities, and the control that each starts with


class Search(Protocol):
    def lower_q(self, sigma: Floats) -> Floats:
        """Bounds from below on each control's Q, in centred cost units."""


@dataclass(frozen=True, eq=False)
class Solved:
    """Beliefs are rows that sum to 1, and values are costs in the user's units."""

    problem: Problem
    later: Sequence[Stage]  # the plan for steps 1 to K, where step K has the final cost alone
    search: Search | None = None  # None where the exact DP made the plan
    first: Stage | None = None
    endless: bool = False  # then `later` has one stage, which serves every step
    slack: float = (
        0.0  # how far the best plan may lie below the search's bound, or else the vectors
    )
    round_off: float = 0.0  # where it is too large to ignore; it widens both bounds

    @property
    def exact(self) -> bool:
        return self.search is None and not self.endless and not self.round_off

    @cached_property
    def _ahead(self) -> Lookahead:
        carry = self.problem.discount if self.endless else 1.0
        return new_lookahead(self.problem, carry * self.later[0][0])

    def centred_q(self, beliefs: Floats) -> Floats:
        return centred_q(self.problem, self._ahead, beliefs)

    def q(self, beliefs: Floats) -> Floats:
        """(beliefs, P): what each first control costs at most, when the plan follows it."""
        return q_values(self.problem, self._ahead, beliefs) + self.round_off

    def controls(self, beliefs: Floats, step: int = 0) -> Ints:
        """The plan's for each belief. At step 0, the first that ties with the best."""
        if step:
            return self.later_controls(step, beliefs)
        q = self.centred_q(beliefs)
        least = q.min(axis=1, keepdims=True)
        tie = self.problem.scale.resolution + ROUNDING * np.abs(least)
        return (q <= least + tie).argmax(axis=1)

    def later_controls(self, step: int, sigmas: Floats) -> Ints:
        """For each information state at a step after the first."""
        vectors, controls = self.later[0 if self.endless else step - 1]
        return controls[(sigmas @ vectors.T).argmin(axis=1)]

    @property
    def vectors(self) -> int:
        """How many the second step has."""
        return len(self.later[0][0])

    def first_stage(self) -> Stage | None:
        """The plan for step 0, where it was made along the way."""
        return self.first

    def graph(self, belief: Floats) -> "Graph | None":
        """The plan from `belief` as a policy graph, where it is one."""
        return None

    def in_range(self, beliefs: Floats) -> Bools:
        """Whether the best plan from each belief stays within the range of floating point."""
        trusted = self.problem.scale.trusted
        if trusted == np.inf:
            return np.ones(len(beliefs), bool)
        return self.centred_q(beliefs).min(axis=1) <= trusted

    def lower_q(self, beliefs: Floats) -> Floats:
        """(beliefs, P): what each first control costs at least, whatever follows it."""
        q, scale = self.q(beliefs), self.problem.scale
        slack = self.slack + 2 * self.round_off
        if self.search is None:
            return q - slack
        lower = np.array([self.search.lower_q(belief) for belief in np.array(beliefs, order="C")])
        lower = np.minimum(lower, scale.trusted)
        return np.minimum(q, lower + scale.shift - slack)  # they cross only by round-off

    def bounds(self, belief: Floats) -> tuple[float, float]:
        """The least cost lies between these two, and the plan costs no more than the second."""
        return float(self.lower_q(belief[None]).min()), float(self.q(belief[None]).min())
