"""A controller's cost from the start, where that is a sum: discounted, or until the end.

v = CE of  cost + discount * v[next]    on the chain of (node, state)
"""

import math

import numpy as np

from adaptctl.analysis.ergodicity.joint_chain import entries_by_control, joint_chain, start_law
from adaptctl.analysis.objective import AVERAGE, DISCOUNTED, RATE, TOTAL, Objective
from adaptctl.arrays import Bools
from adaptctl.loop.design import Design
from adaptctl.loop.plant import Trace
from adaptctl.loop.simulation import Simulation
from adaptctl.model.cells import discretised
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model
from adaptctl.planning.long_run import LongRunProblem, Value, problem_of
from adaptctl.planning.long_run.evaluation import chain_value
from adaptctl.planning.long_run.joint_chain import MAX_ENTRIES, TINY
from adaptctl.planning.long_run.work import WorkCounter
from adaptctl.policies.finite_state import FiniteStateController

FADED = 1e-4  # the discount at which a simulated episode ends
FIRST_STRETCH = 32  # steps, before an episode is first asked whether it has ended


def end_of(design: Design) -> Bools | None:
    """The costless states in which every policy ends, if there are such and no discount."""
    model, costs = design.model, design.costs
    if costs is None or costs.discount < 1 or costs.table.all():
        return None
    problem = problem_of(discretised(model, np.zeros(0)), costs)  # readings make no difference
    return problem.ended if problem.ends else None


def objective_of(design: Design) -> Objective:
    """The criterion that the scenario really has."""
    gamma = math.inf if math.isinf(design.controller.gamma) else design.controller.gamma
    if design.costs is not None and design.costs.discount < 1:
        return Objective(DISCOUNTED, gamma)
    if end_of(design) is not None:
        return Objective(TOTAL, gamma)
    return Objective(RATE if gamma < math.inf else AVERAGE, gamma)


def exact_total(
    problem: LongRunProblem, seen: Model, costs: Costs, controller: FiniteStateController
) -> Value | None:
    """Under the problem's criterion, on the plant `seen`. None if the chain is too large."""
    uses = sum(np.count_nonzero(law, axis=0) for law in (*controller.opening, controller.policy))
    if uses @ entries_by_control(seen) > MAX_ENTRIES:
        return None
    controller = controller.with_successors(len(seen.outputs))
    chain = joint_chain(seen, costs, controller)
    process = problem.process(
        chain.first.astype(np.int64),
        chain.target.astype(np.int64),
        np.maximum(chain.weight, TINY),
        costs.stated(chain.cost) - problem.origin,
        start_law(seen, controller, chain),
        np.tile(problem.ended, len(controller.policy)),
    )
    found = chain_value(process.among(process.reached()), WorkCounter())
    return Value(problem.absolute(found.value), found.exact)


def episode_total(loop: Simulation, problem: LongRunProblem, most: int) -> tuple[float, bool]:
    """Of a loop that has not yet moved, and whether the episode was over within `most` steps."""
    discount, paid = problem.discount, DiscountedSum(problem.discount)
    length = int(min(faded_after(discount), most))
    while loop.step < length:
        loop.advance(min(length, 4 * loop.step + FIRST_STRETCH), paid)
        if problem.ended[loop.recent(1).state[0]]:
            return paid.total, True
    if discount < 1:  # the little that is left goes on like the last steps
        paid.total += discount**length * loop.recent(length // 2 + 1).cost.mean() / (1 - discount)
    return paid.total, length < most


class DiscountedSum:
    """A sink that adds up a run's costs from its start."""

    def __init__(self, discount: float) -> None:
        self._discount, self.total = discount, 0.0

    def __call__(self, first: int, block: Trace) -> None:
        if self._discount**first > 1e-20:
            weights = self._discount ** np.arange(first, first + block.cost.size)
            self.total += float(block.cost @ weights)


def faded_after(discount: float) -> float:
    if discount in (0, 1):
        return math.inf if discount else 1
    return math.ceil(math.log(FADED) / math.log(discount))
