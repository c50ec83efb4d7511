"""A plan from the backward DP or the point-based search."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from adaptctl.analysis.solving.contract import BestPlan, Curves, Question
from adaptctl.analysis.solving.episodes import along_graph, episode_costs
from adaptctl.arrays import Floats, Ints
from adaptctl.planning.finite_horizon import first_stage
from adaptctl.planning.scale import unavoidable_penalty
from adaptctl.planning.solved import Solved, Stage
from adaptctl.planning.utilities import as_utilities, check_utilities_fit

if TYPE_CHECKING:
    from adaptctl.planning.long_run import PolicyGraph
    from adaptctl.planning.point_based.discounted.plan import Graph
    from adaptctl.planning.solved_graph import SolvedGraph


class StagedPlan(BestPlan):
    def __init__(self, question: Question, solved: Solved, budget: int | None = None) -> None:
        super().__init__(question)
        self._solved, self._budget = solved, budget
        self.exact, self.round_off, self.vectors = solved.exact, solved.round_off, solved.vectors
        self.bound = float(self.lower_q(question.belief).min())
        rounding = 1e-9 * abs(self.value(question.belief) - solved.problem.scale.shift)
        self.tolerance = max(question.tolerance or 0.0, rounding)

    def _in_range(self, belief: Floats) -> Floats:
        if not self._solved.in_range(belief[None])[0]:
            raise unavoidable_penalty(self.question.gamma)
        return belief[None]

    def q(self, belief: Floats) -> Floats:
        return self.question.costs.stated(self._solved.q(self._in_range(belief))[0])

    def lower_q(self, belief: Floats) -> Floats:
        if self.exact:
            return self.q(belief)
        return self.question.costs.stated(self._solved.lower_q(self._in_range(belief))[0])

    def control(self, belief: Floats, step: int) -> int:
        return int(self._solved.controls(belief[None], step)[0])

    def advanced(self, belief: Floats, step: int, control: int, output: int) -> Floats:
        return self._advanced(belief[None], step, np.array([control]), np.array([output]))[0]

    def _advanced(self, sigmas: Floats, step: int, controls: Ints, outputs: Ints) -> Floats:
        from adaptctl.planning.images import advanced  # SciPy's sparse module is slow to import

        pairs = controls * len(self.question.model.outputs) + outputs
        return advanced(self._solved.problem, step, sigmas, pairs)

    def episode_costs(self, belief: Floats, episodes: int, seed: int) -> Floats:
        solved, played = self._solved, (np.zeros(belief.size, bool), belief, episodes, seed)
        if graph := solved.graph(belief):
            return episode_costs(
                self.question, along_graph(graph.control, graph.successor), *played
            )

        def follow(step: int, last: Any, outputs: Ints) -> tuple[Ints, Any]:
            if step:
                sigmas = self._advanced(last[0], step - 1, last[1], outputs)
                controls = solved.controls(sigmas, step)
            else:
                sigmas = np.tile(belief, (len(outputs), 1))
                controls = solved.controls(belief[None]).repeat(len(outputs))
            return controls, (sigmas, controls)

        width = max(len(vectors) for vectors, _ in solved.later)
        return episode_costs(self.question, follow, *played, width)

    @cached_property
    def _first_stage(self) -> Stage:
        return first_stage(self._solved, self._budget)

    def alpha_vectors(self) -> tuple[Floats, Ints]:
        scale = self._solved.problem.scale
        check_utilities_fit(scale)
        vectors, controls = self._first_stage
        return as_utilities(scale, vectors), controls.copy()

    def curves(self, beliefs: Floats) -> Curves | None:
        solved, stated = self._solved, self.question.costs.stated
        if not solved.in_range(beliefs).all():
            return None
        bound = solved.lower_q(beliefs).min(axis=1)
        return Curves(stated(solved.q(beliefs)), solved.controls(beliefs), stated(bound))


class SearchedPlan(StagedPlan):
    """Discounted and risk-neutral, over an infinite horizon."""

    _solved: "SolvedGraph"

    @cached_property
    def _graph(self) -> "Graph":
        return self._solved.graph(self.question.belief)

    @cached_property
    def graph(self) -> "PolicyGraph":
        from adaptctl.planning.long_run import PolicyGraph

        control, successor = self._graph.control, self._graph.successor
        return PolicyGraph(control, np.column_stack([successor, np.arange(len(control))]))

    @cached_property
    def _first_stage(self) -> Stage:
        return self._solved.vectors_of(self._graph), self._graph.control
