"""A policy graph from the long-run solver. At other beliefs it looks one step ahead:

    Q(sigma, u) = CE of  cost + discount * min over nodes of  vectors[node]

Where that would not be a proven cost, it solves again from the belief.
"""

import math
from functools import cached_property

import numpy as np

from adaptctl.analysis.solving.contract import Curves, Question
from adaptctl.analysis.solving.episodes import along_graph
from adaptctl.analysis.solving.long_run import ProblemPlan
from adaptctl.arrays import Floats, Ints
from adaptctl.planning.long_run import LongRunSolution, PolicyGraph, q_values, solve_long_run
from adaptctl.planning.long_run.point_based import TIE

REMEMBERED = 64  # solves from other beliefs


class GraphPlan(ProblemPlan):
    def __init__(self, question: Question) -> None:
        super().__init__(question)
        question.progress("Planning the long run", 0, None)
        self._best = found = self._solve(question.belief, question.gamma)
        self._others: dict[tuple[bytes, float], LongRunSolution] = {}
        self._found = self._small_enough(found)
        self.problem, self.tolerance = found.problem, found.allowed
        self.exact = self._found.exact and self.is_round_off(self._found.value, found.bound)
        self.bound = self._found.value if self.exact else found.bound
        self.vectors = self.graph.nodes

    def _solve(self, belief: Floats, gamma: float) -> LongRunSolution:
        asked = self.question
        return solve_long_run(
            asked.model, asked.costs, gamma, belief, within=asked.tolerance, effort=asked.effort
        )

    def _small_enough(self, found: LongRunSolution) -> LongRunSolution:
        most = self.question.max_nodes
        return found if most is None else found.with_at_most(most)

    def _from(self, belief: Floats, step: int = 0) -> LongRunSolution:
        gamma = self.gamma_at(step)
        if self.is_asked(belief) and (step == 0 or self.problem.is_stationary):
            return self._found
        if (key := (belief.tobytes(), gamma)) not in self._others:
            if len(self._others) == REMEMBERED:
                self._others.clear()
            self._others[key] = self._small_enough(self._solve(belief, gamma))
        return self._others[key]

    @cached_property
    def graph(self) -> PolicyGraph:
        return self._found.graph.reachable()

    def sizes(self) -> list[LongRunSolution]:
        return self._best.frontier()

    @property
    def _adds_up(self) -> bool:
        """Whether the vectors are whole costs, at every step."""
        return self.problem.is_stationary and not self.is_per_step

    @cached_property
    def _vectors(self) -> Floats:
        return self.graph.vectors if self.question.max_nodes else self._best.wide_vectors()

    def _ahead(self, beliefs: Floats, vectors: Floats) -> Floats:
        return q_values(self.problem, vectors, beliefs) + self.problem.origin

    def _q_of(self, found: LongRunSolution, belief: Floats) -> Floats:
        """No other first control is said to beat the graph's."""
        graph = found.graph
        q, first = self._ahead(belief[None], graph.vectors)[0], graph.control[graph.start]
        if not math.isfinite(q[first]):
            return np.full(len(q), found.value)
        if self.problem.is_stationary:
            return found.value + np.maximum(q - q[first], 0.0)
        return np.where(np.arange(len(q)) == first, found.value, np.nan)

    def q(self, belief: Floats) -> Floats:
        """For one step of the long run: the value, plus what the control costs more, once."""
        if self._adds_up and not self.is_asked(belief):
            return self._ahead(belief[None], self._vectors)[0]
        return self._q_of(self._from(belief), belief)

    def value(self, belief: Floats) -> float:
        return float(np.nanmin(self.q(belief)))

    def lower_q(self, belief: Floats) -> Floats:
        bound = self.bound if self.is_asked(belief) else self._from(belief).bound
        return np.full(self.problem.controls, bound)

    def _greedy(self, q: Floats) -> Ints:
        return (q <= q.min(axis=1, keepdims=True) + TIE * self.problem.unit).argmax(axis=1)

    def control(self, belief: Floats, step: int) -> int:
        if self.problem.is_stationary and not self.is_asked(belief):
            q = self._ahead(belief[None], self._vectors)
            if q.min() < math.inf:
                return int(self._greedy(q)[0])
        graph = self._from(belief, step).graph
        return int(graph.control[graph.start])

    def episode_costs(self, belief: Floats, episodes: int, seed: int) -> Floats:
        graph = self._from(belief).graph
        follow = along_graph(graph.control, graph.successor, graph.start)
        return self._episodes(follow, belief, episodes, seed)

    def alpha_vectors(self) -> tuple[Floats, Ints]:
        return self._utilities(self.graph.vectors), self.graph.control.copy()

    def curves(self, beliefs: Floats) -> Curves | None:
        if not self.problem.is_stationary:
            return None
        q = self._ahead(beliefs, self._vectors)
        if self.is_per_step:
            q -= np.nan_to_num(self._ahead(self.question.belief[None], self._vectors).min())
        return Curves(q, self._greedy(q), np.full(len(q), np.nan))
