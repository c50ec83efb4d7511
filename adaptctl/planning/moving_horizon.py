"""The planner of a moving horizon: exact while the budget allows, and point-based past it."""

from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.errors import InputError
from adaptctl.planning.exact.value_iteration import DEFAULT_BUDGET, ExactPlanner
from adaptctl.planning.problem import Problem

if TYPE_CHECKING:
    from adaptctl.planning.point_based.belief_pool import Sweeper

Mode = Literal["auto", "exact", "point-based"]

POOL = 256  # beliefs kept for point-based replans
LEARNING_BUDGET = 300_000_000  # the default for a learner, which makes hundreds of plans
SIDE_BUDGET = 20_000_000  # for a plan that a run is only compared with
FULL_PLANS = 5  # by default, a run's exact plans at the full budget may cost this many budgets
THRIFT = 50  # a retry gets this many times less than the budget
LONGEST_PAUSE = 32
MAX_EXACT_STATES = 10_000  # a witness LP has a row and a column for each


class Replan(NamedTuple):
    """`vectors` may be overwritten by the next plan."""

    vectors: Floats  # W_{K-1}, as disutilities
    exact: bool
    gap: float  # each Q is too high by at most this, in cost units, at every belief


def check_exact(problem: Problem) -> None:
    if problem.final.size > MAX_EXACT_STATES:
        raise InputError(
            f"controller.planner: exact planning takes at most {MAX_EXACT_STATES:,} states, and "
            f'the model has {problem.final.size:,}. Set controller.planner = "auto"'
        )


def past_budget(planner: ExactPlanner) -> InputError:
    return InputError(
        f"controller.planner: exact planning finished {planner.finished} of "
        f"{planner.problem.horizon} stages within its memory and its budget of "
        f'{planner.budget:,}. Set controller.planner = "auto" to go on approximately, raise '
        "controller.budget, or shorten the horizon"
    )


def last_stage_within(planner: ExactPlanner, vectors: int) -> int:
    """The latest finished stage that has no more vectors than this."""
    return next(n for n in range(planner.finished, -1, -1) if len(planner.stage(n)[0]) <= vectors)


class Planner:
    """Plans for the model that is in `problem` at the time.

    "auto" leaves the exact DP as soon as its predicted work passes the budget. It then tries it
    only after growing pauses and on a small part of the budget, until it fits again. Without a
    given budget it also keeps to that small part once the plans together have cost FULL_PLANS.
    """

    def __init__(
        self, problem: Problem, mode: Mode = "auto", budget: int | None = None, learns: bool = False
    ) -> None:
        if mode == "auto" and problem.final.size > MAX_EXACT_STATES:
            mode = "point-based"
        elif mode == "exact" and problem.horizon > 1:
            check_exact(problem)
        self.problem, self.mode, self._auto = problem, mode, mode == "auto"
        usual = LEARNING_BUDGET if learns and self._auto else DEFAULT_BUDGET
        self._budget = usual if budget is None else budget
        self._run_budget = FULL_PLANS * usual if budget is None and self._auto else np.inf
        self._counts = np.zeros(4, dtype=np.int64)  # in the order that `plan` names them
        self._pool = np.zeros((POOL, problem.final.size))
        self.memory: tuple[np.ndarray, ...] = (self._counts, self._pool)

    @cached_property
    def _full(self) -> ExactPlanner:
        return ExactPlanner(self.problem, self._budget, self._auto)

    @cached_property
    def _thrifty(self) -> ExactPlanner:
        return ExactPlanner(self.problem, self._budget // THRIFT, self._auto)

    @cached_property
    def _sweeper(self) -> "Sweeper":
        from adaptctl.planning.point_based.belief_pool import Sweeper

        return Sweeper(self.problem, self._pool)

    def plan(self) -> Replan:
        counts, stages = self._counts, self.problem.horizon - 1
        spent, pause, wait, swept = counts.tolist()
        done, vectors = 0, self.problem.final[None]
        if stages == 0:
            return Replan(vectors, True, 0.0)
        if wait:
            wait -= 1
        elif self.mode != "point-based":
            exact = self._thrifty if pause or spent > self._run_budget else self._full
            if exact.plan(stages) == stages:
                counts[:2] = spent + exact.work, 0
                return Replan(exact.stage(stages)[0], True, 0.0)
            if self.mode == "exact":
                raise past_budget(exact)
            spent += exact.budget
            pause = wait = min(2 * pause or 1, LONGEST_PAUSE)
            done = last_stage_within(exact, POOL)
            vectors = exact.stage(done)[0]
        vectors, gap = self._sweeper.plan(done, vectors, swept)
        counts[:] = spent, pause, wait, swept + 1
        return Replan(vectors, False, gap)
