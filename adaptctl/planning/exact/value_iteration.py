"""The exact backward DP: every stage's alpha vectors, within a budget of work."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.jit import bind, inner, kernel
from adaptctl.arrays import Floats, Ints
from adaptctl.planning.exact.incremental_pruning import back_up_set, new_backup, write_set
from adaptctl.planning.exact.two_state import back_up_chain, new_envelope_work, write_chain
from adaptctl.planning.problem import Problem
from adaptctl.planning.scale import Scale, certainty_equivalent, disutility, pruning_tolerance
from adaptctl.planning.tables import reserve

DEFAULT_BUDGET = 8_000_000_000  # a unit of work is about one processor cycle
MAX_SET = 1 << 20  # numbers in one set of vectors; a backup has room for 15 sets
MAX_STORED = 1 << 24  # numbers in all finished stages
FORESEEN, LEAP = 4, 1000  # stages that a prediction counts; the most growth that it extrapolates


class StageVectors(NamedTuple):
    vectors: Floats  # (rows, N); W_n is rows first[n] up to first[n + 1]
    controls: Ints  # (rows,)
    first: Ints  # (horizon + 2,)
    spent: Ints  # (horizon + 1,) the work done up to each stage
    built: Ints  # (1,) later stages repeat this one
    rate: Floats  # (1,) the centred cost that each of those adds


@inner
def _adding(scale: Scale, cost: float) -> tuple[float, float]:
    """The factor and the term that add a sure cost to a disutility."""
    return math.exp(cost / scale.gamma), disutility(scale, cost) if scale.additive else 0.0


@inner
def _repeats(scale: Scale, stages: StageVectors, n: int) -> bool:
    """Whether W_n is W_{n-1} plus a sure cost, which goes to `rate`.

    Without a discount every later stage then adds the same cost.
    """
    vectors, first = stages.vectors, stages.first
    before = after = math.inf
    for k in range(first[n - 1], first[n]):
        before = min(before, vectors[k, 0])
    for k in range(first[n], first[n + 1]):
        after = min(after, vectors[k, 0])
    stages.rate[0] = certainty_equivalent(scale, after) - certainty_equivalent(scale, before)
    absolute, relative = pruning_tolerance(scale)
    for stage, other, sign in (n, n - 1, 1), (n - 1, n, -1):
        factor, term = _adding(scale, sign * stages.rate[0])
        for k in range(first[stage], first[stage + 1]):
            covered, rival = False, first[other]
            while not covered and rival < first[other + 1]:
                covered = True
                for i in range(vectors.shape[1]):
                    slack = 0.1 * (absolute + relative * abs(vectors[k, i]))
                    covered &= factor * vectors[rival, i] + term <= vectors[k, i] + slack
                rival += 1
            stages.spent[n] += 2 * (rival - first[other]) * vectors.shape[1]
            if not covered:
                return False
    return True


@inner
def _allowance(stages: StageVectors, n: int, later: int, budget: int) -> int:
    """The most work for stage n at which some `later` stages are predicted to fit in the budget.

    Each is taken to cost as much as this one, times the root of this one's growth over the last.
    """
    left = budget - stages.spent[n - 1]
    if later == 0 or n == 1 or left <= 0:
        return left
    last = max(stages.spent[n - 1] - stages.spent[n - 2], left / LEAP)
    return int(min(left, ((left / later) ** 2.0 * last) ** (1 / 3)))


def _value_iteration(
    back_up: Callable[..., tuple[int, int]], write: Callable[..., None], seeks_repeats: bool
) -> Callable[..., int]:
    """The loop over stages, compiled for one form of backup."""

    @kernel
    def plan(
        problem: Problem, work: Any, stages: StageVectors, budget: int, foreseen: int, wanted: int
    ) -> int:
        size, stages.built[0] = 1, 0
        for n in range(1, wanted + 1):
            allowed = _allowance(stages, n, min(wanted - n, foreseen), budget)
            size, spent = back_up(problem, work, n, size, allowed)
            first, end = stages.first[n], stages.first[n] + size
            if size < 0 or end > stages.controls.size:
                return n - 1
            stages.first[n + 1], stages.spent[n] = end, stages.spent[n - 1] + spent
            stages.built[0] = n
            write(work, stages.vectors[first:end], stages.controls[first:end])
            worthwhile = problem.discount == 1 and n + 4 < problem.horizon
            if seeks_repeats and worthwhile and _repeats(problem.scale, stages, n):
                break
        return wanted

    return plan


_plan_chains = _value_iteration(back_up_chain, write_chain, seeks_repeats=False)
_plan_sets = _value_iteration(back_up_set, write_set, seeks_repeats=True)


class ExactPlanner:
    """Builds W_1, W_2, ... for the model that is in `problem` at the time.

    A replan allocates nothing, and neither its vectors nor its work depend on earlier replans.
    If it `predicts`, it stops as soon as the stages' work grows too fast for the budget.
    """

    def __init__(
        self, problem: Problem, budget: int = DEFAULT_BUDGET, predicts: bool = False
    ) -> None:
        self.problem, self.budget, self.finished = problem, int(min(budget, 1 << 62)), 0
        states = problem.final.size
        self._stages = stages = StageVectors(
            reserve(MAX_STORED // states, states),
            reserve(MAX_STORED // states, dtype=np.int64),
            np.zeros(problem.horizon + 2, np.int64),
            np.zeros(problem.horizon + 1, np.int64),
            np.zeros(1, np.int64),
            np.zeros(1),
        )
        stages.vectors[0], stages.controls[0], stages.first[1] = problem.final, -1, 1
        plan, new = (_plan_chains, new_envelope_work) if states == 2 else (_plan_sets, new_backup)
        work = new(problem, MAX_SET // states)
        self._plan = bind(plan, (problem, work, stages, self.budget, FORESEEN * predicts), 0)

    def plan(self, stages: int) -> int:
        """Build W_1 to W_stages. Gives how many of them the budget and the memory limits allow."""
        if not 0 <= stages <= self.problem.horizon:
            raise ValueError(f"cannot build {stages} stages at horizon {self.problem.horizon}")
        self.finished = self._plan(stages)
        return self.finished

    def stage(self, n: int) -> tuple[Floats, Ints]:
        """W_n as rows of disutilities, and each row's first control (-1 in W_0).

        The next `plan` may overwrite both arrays.
        """
        if not 0 <= n <= self.finished:
            raise IndexError(f"stage {n} is not among the {self.finished} finished")
        stages = self._stages
        built = min(n, stages.built.item())
        rows = slice(stages.first[built], stages.first[built + 1])
        vectors = stages.vectors[rows]
        if n > built:
            factor, term = _adding(self.problem.scale, (n - built) * stages.rate[0])
            vectors = factor * vectors + term
        return vectors, stages.controls[rows]

    @property
    def work(self) -> int:
        """What the finished stages of the last plan took from the budget."""
        return int(self._stages.spent[self._stages.built.item()])
