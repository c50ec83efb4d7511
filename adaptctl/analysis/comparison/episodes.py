"""Episodes from the start belief: each gamma's best plan, and any policy's total cost."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import kernel
from adaptctl.arrays import Floats, Int32s, Ints
from adaptctl.errors import InputError
from adaptctl.loop.plant import sample_step
from adaptctl.model.costs import Costs, step_cost
from adaptctl.model.model import Model, Parameters
from adaptctl.model.sampling import sample_index
from adaptctl.planning.exact.value_iteration import DEFAULT_BUDGET
from adaptctl.planning.finite_horizon import solve_finite
from adaptctl.planning.images import Steps
from adaptctl.planning.infinite_horizon import solve_discounted
from adaptctl.planning.moving_horizon import Mode
from adaptctl.planning.problem import new_problem
from adaptctl.planning.scale import certainty_equivalent
from adaptctl.planning.solved import Solved
from adaptctl.policies.finite_state import FiniteStateController

FADED = 1e-3  # the discount at which an episode ends by default
LONGEST = 1000  # steps, by default
UNDISCOUNTED = 20  # steps, where neither a discount nor a horizon says how many
BUDGET, EFFORT = DEFAULT_BUDGET // 50, 0.1  # of each plan
FULL_EFFORT_STEPS = 100  # shorter episodes need less
BLOCK = 1 << 20  # random numbers drawn at a time
LINE = 257  # beliefs tried between a state's being impossible and certain


def episode_steps(costs: Costs, horizon: float) -> int:
    if not 0 < costs.discount < 1:
        return UNDISCOUNTED if horizon == math.inf else int(horizon)
    return min(LONGEST, math.ceil(math.log(FADED) / math.log(costs.discount)))


class EpisodePlan(NamedTuple):
    graph: FiniteStateController
    solved: Solved
    least: float  # no policy's criterion is lower


class Criterion:
    """gamma * log E exp(total cost / gamma) of an episode, for a categorical model."""

    def __init__(self, model: Model, costs: Costs, length: int, gamma: float) -> None:
        self.initial, self.problem = model.initial, new_problem(model, costs, length, gamma)
        self._model, self._costs = model, costs
        self._steps = Steps(self.problem)

    def _advance(self, sigmas: Floats, controls: Ints, stage: int) -> tuple[Floats, float]:
        """Each sigma's images (M, N) under its control, and the disutility of this step."""
        images = self._steps.images(sigmas, stage)[np.arange(len(sigmas)), controls]
        return images, float((sigmas * self._steps.offset[controls]).sum())

    def of(self, graph: FiniteStateController) -> float:
        """Exactly, by carrying each node's information state forward."""
        nodes, sigmas, total = np.zeros(1, np.int64), self.initial[None], 0.0
        for stage in range(self.problem.horizon):
            images, step = self._advance(sigmas, graph.control[nodes], stage)
            occurs = images.any(axis=2)
            nodes, _, sigmas = _gathered(graph.edges[nodes][occurs], images[occurs])
            total += step
        total += sigmas.sum(axis=0) @ self.problem.final
        return float(certainty_equivalent(self.problem.scale, total) + self.problem.scale.shift)

    def _solve(self) -> tuple[Solved, float]:
        """With a lower bound on the criterion."""
        problem, costs = self.problem, self._costs
        tolerance, fade = 1e5 * problem.scale.resolution, costs.discount**problem.horizon
        nearly_endless = math.isinf(problem.scale.gamma) and 0 < fade <= FADED
        effort = EFFORT * min(1.0, problem.horizon / FULL_EFFORT_STEPS)
        try:
            mode: Mode = "exact" if nearly_endless else "auto"
            solved = solve_finite(problem, self.initial, tolerance, mode, BUDGET, effort)
        except InputError:  # one plan for all steps is then found far sooner than one for each
            if not nearly_endless:
                raise
            solved = solve_discounted(self._model, costs, self.initial, tolerance, EFFORT)
            tail = costs.table.max() / (1 - costs.discount) - costs.final.min()
            return solved, solved.bounds(self.initial)[0] - fade * tail
        return solved, solved.bounds(self.initial)[0]

    def best_plan(self) -> EpisodePlan:
        """Histories for which one alpha vector is best share a node.

        Their information states are added up. The sum lies in the same cone, so what is best for it
        attains the vector's value for them all.
        """
        solved, least = self._solve()
        later = list(solved.later) * self.problem.horizon if solved.endless else solved.later
        sigmas = self.initial[None]
        controls, count, layers = solved.controls(sigmas), 1, []
        for stage, (vectors, their_controls) in enumerate(later):
            images = self._advance(sigmas, controls, stage)[0]
            occurs = images.any(axis=2)
            best = (images[occurs] @ vectors.T).argmin(axis=1)
            chosen, node, sigmas = _gathered(best, images[occurs])
            successor = np.full(occurs.shape, count)
            successor[occurs] += node
            layers.append((controls, successor))
            controls, count = their_controls[chosen], count + len(chosen)
        control, edges = map(np.concatenate, zip(*layers, strict=True))
        return EpisodePlan(
            FiniteStateController.graph(control, edges, len(self._model.controls)), solved, least
        )


def _gathered(labels: Ints, rows: Floats) -> tuple[Ints, Ints, Floats]:
    """The distinct labels, each row's place among them, and the sum of the rows of each."""
    distinct, place = np.unique(labels, return_inverse=True)
    width = rows.shape[1]
    sums = np.bincount((place[:, None] * width + np.arange(width)).ravel(), rows.ravel())
    return distinct, place, np.asarray(sums, float).reshape(-1, width)


class Stretch(NamedTuple):
    """The first control, while a state's probability lies between `low` and `high`."""

    low: float
    high: float
    control: int


def stretches(solved: Solved, initial: Floats, state: int) -> list[Stretch]:
    """As one state's probability goes from 0 to 1; the others keep their start's proportions."""
    certain = np.eye(1, initial.size, state)[0]
    others = initial * (1 - certain) if initial[state] < 1 else 1 - certain

    def controls_at(chances: Floats) -> Ints:
        rest = np.outer(1 - chances, others / others.sum())
        return solved.controls(rest + np.outer(chances, certain))

    chances = np.linspace(0, 1, LINE)
    controls = controls_at(chances)
    for _ in range(8):  # each round narrows every flip eightfold, and may find one more inside
        flips = np.flatnonzero(np.diff(controls))
        inside = np.linspace(chances[flips], chances[flips + 1], 9)[1:-1].ravel()
        chances, order = np.unique(np.append(chances, inside), return_index=True)
        controls = np.append(controls, controls_at(inside))[order]
    firsts = np.flatnonzero(np.diff(controls, prepend=-1))
    edges = pairwise(np.append(chances[firsts], 1.0).round(8).tolist())
    return [Stretch(*ends, int(u)) for ends, u in zip(edges, controls[firsts], strict=True)]


@kernel
def _play(
    plant: Parameters,
    initial: Floats,
    cost_row: Int32s,
    cost_table: Floats,
    final: Floats,
    discount: float,
    control: Ints,
    successor: Ints,
    draws: Floats,
    totals: Floats,
) -> None:
    for episode in range(totals.size):
        state, node = sample_index(initial, draws[episode, 0, 0]), 0
        total, weight = 0.0, 1.0
        for step in range(1, draws.shape[1]):
            u = control[node]
            move, show = draws[episode, step, 0], draws[episode, step, 1]
            after, shown = sample_step(plant, u, state, move, show, 0.0)
            output = int(shown)
            total += weight * step_cost(cost_row, cost_table, u, state, after, output)
            state, node, weight = after, successor[node, output], weight * discount
        totals[episode] = total + weight * final[state]


def total_costs(
    model: Model, costs: Costs, graph: FiniteStateController, length: int, episodes: int, seed: int
) -> Floats:
    """Of simulated episodes. One seed gives every policy the same random numbers."""
    random, totals = np.random.default_rng(seed), np.empty(episodes)
    prices = (costs.row, costs.table, costs.final, float(costs.discount))
    policy = np.array(graph.control, np.int64), np.array(graph.edges, np.int64, order="C")
    fixed = (model.parameters, model.initial, *prices, *policy)
    for block in np.array_split(totals, min(episodes, 1 + episodes * length // BLOCK)):
        _play(*fixed, random.random((block.size, length + 1, 2)), block)
    return totals
