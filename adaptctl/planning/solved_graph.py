"""A solved problem whose plan is a policy graph."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.planning.point_based.discounted.plan import Graph, Plan
from adaptctl.planning.point_based.discounted.points import LowerBound
from adaptctl.planning.problem import Problem, stage_weights
from adaptctl.planning.solved import Solved, Stage


@dataclass(frozen=True, eq=False, kw_only=True)
class SolvedGraph(Solved):
    """Risk-neutral and discounted. The horizon is endless, unless the plan is `cut`."""

    plan: Plan
    margin: float = 0.0  # the most that a cut adds to the endless plan's costs

    @classmethod
    def of(cls, problem: Problem, plan: Plan, bound: LowerBound) -> Self:
        return cls(problem, _Stages(problem, plan, None, range(1)), bound, endless=True, plan=plan)

    def cut(self, problem: Problem) -> Self:
        """Over the finite horizon of `problem`, which swaps all later costs for the final cost."""
        fading = problem.discount**problem.horizon
        margin = float((problem.final - fading * self.plan.least_costs()).max())
        slack = -float((problem.final - fading * self.plan.whole_vectors()).min(axis=1).max())
        later = _Stages(problem, self.plan, margin, range(1, problem.horizon + 1))
        return replace(
            self, problem=problem, later=later, endless=False, slack=slack, margin=margin
        )

    @cached_property
    def _step(self) -> tuple[Floats, Floats]:
        return stage_weights(self.problem, 0)

    def _images(self, beliefs: Floats, u: int) -> Iterator[Floats]:
        """For each output."""
        problem, outputs = self.problem, self.problem.emission.shape[2]
        for pair in range(u * outputs, (u + 1) * outputs):
            e, images = slice(problem.start[pair], problem.start[pair + 1]), np.zeros(beliefs.shape)
            flows = beliefs[:, problem.source[e]] * self._step[0][e]
            np.add.at(images.T, problem.target[e], flows.T)
            yield images

    @cached_property
    def _last_q(self) -> dict[bytes, Floats]:
        """A result asks again and again about its start."""
        return {}

    def centred_q(self, beliefs: Floats) -> Floats:
        if (q := self._last_q.get(key := beliefs.tobytes())) is None:
            self._last_q.clear()
            q = self._last_q[key] = self._looking_ahead(beliefs)
        return q.copy()

    def _looking_ahead(self, beliefs: Floats) -> Floats:
        q = beliefs @ self._step[1].T + self.margin
        for u in range(q.shape[1]):
            for images in filter(np.any, self._images(beliefs, u)):
                q[:, u] += self.problem.discount * self.plan.best(images)[1]
        return q

    def q(self, beliefs: Floats) -> Floats:
        return self.centred_q(beliefs) + self.problem.scale.shift + self.round_off

    def later_controls(self, step: int, sigmas: Floats) -> Ints:
        return np.asarray(self.plan.control[self.plan.best(sigmas)[0]], np.int64)

    @property
    def vectors(self) -> int:
        return len(self.plan.control)

    def first_stage(self) -> Stage:
        return _Stages(self.problem, self.plan, None if self.endless else self.margin, range(1))[0]

    def graph(self, belief: Floats) -> Graph:
        """From `belief` it costs no more than the upper of `bounds(belief)`."""
        u = int(self.centred_q(belief[None]).argmin())
        images = self._images(belief[None], u)
        return self.plan.graph(u, np.concatenate([self.plan.best(each)[0] for each in images]))

    def vectors_of(self, graph: Graph) -> Floats:
        """At least what its nodes cost, centred."""
        problem, later, u = self.problem, self.plan.dense()[graph.later], graph.control[0]
        (weight, offset), outputs = self._step, problem.emission.shape[2]
        bounds = problem.start[u * outputs : (u + 1) * outputs + 1]
        e, node = slice(bounds[0], bounds[-1]), graph.successor[0].repeat(np.diff(bounds))
        flows = problem.discount * weight[e] * later[node - 1, problem.target[e]]
        return np.vstack(
            [offset[u] + np.bincount(problem.source[e], flows, offset.shape[1]), later]
        )


@dataclass(frozen=True, eq=False)
class _Stages(Sequence[Stage]):
    """The plan's vectors over all states, as bounds for some steps. Made when asked for."""

    problem: Problem
    plan: Plan
    margin: float | None  # None for an endless horizon
    steps: range

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: Any) -> Any:
        step = self.steps[index]
        if self.margin is not None and step == self.problem.horizon:
            return self.problem.final[None], np.array([-1])
        vectors = self.problem.discount**step * self.plan.dense() + (self.margin or 0.0)
        return vectors, self.plan.control
