"""One solve over a finite horizon: the exact DP, and past its budget a search from one belief."""

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.errors import InputError
from adaptctl.planning.exact.value_iteration import DEFAULT_BUDGET, ExactPlanner
from adaptctl.planning.moving_horizon import (
    MAX_EXACT_STATES,
    Mode,
    check_exact,
    last_stage_within,
    past_budget,
)
from adaptctl.planning.problem import Problem
from adaptctl.planning.solved import Solved, Stage
from adaptctl.progress import Progress, silent

WORK = 1e10  # of the search, at effort 1


def solve_finite(
    problem: Problem,
    belief: Floats,
    tolerance: float,
    mode: Mode = "auto",
    budget: int | None = None,
    effort: float = 1.0,
    progress: Progress = silent,
) -> Solved:
    """`belief`, `tolerance` (in cost units) and `effort` matter only where the DP falls short."""
    wanted = problem.horizon - 1  # one step of lookahead stands in for the last and largest stage
    known: list[Stage] = [(problem.final[None], np.array([-1]))]
    if wanted and (mode == "exact" or (mode == "auto" and belief.size <= MAX_EXACT_STATES)):
        check_exact(problem)
        progress("Planning exactly", 0, None)
        exact = ExactPlanner(problem, DEFAULT_BUDGET if budget is None else budget, mode == "auto")
        if (done := exact.plan(wanted)) < wanted:
            if mode == "exact":
                raise past_budget(exact)
            from adaptctl.planning.point_based.heuristic_search import table_width

            done = last_stage_within(exact, table_width(problem, problem.horizon + 1))
        known = [exact.stage(n) for n in range(done, -1, -1)]
        del exact  # its buffers are large
    if len(known) == problem.horizon:
        return Solved(problem, known)

    from adaptctl.planning.point_based.heuristic_search import HeuristicSearch

    search = HeuristicSearch(problem, problem.horizon + 1 - len(known), known[0])
    search.run(np.array(belief), tolerance, effort * WORK, progress)
    first, *later = search.stages()
    return Solved(problem, later + known, search, first)


def first_stage(solved: Solved, budget: int | None = None) -> Stage:
    """The vectors of the whole horizon, which an exact solve leaves until they are asked for."""
    if (made := solved.first_stage()) is not None:
        return made
    horizon = solved.problem.horizon
    check_exact(solved.problem)
    exact = ExactPlanner(solved.problem, 10 * (DEFAULT_BUDGET if budget is None else budget))
    if exact.plan(horizon) < horizon:
        raise InputError(
            "the values are exact, but the first step has too many alpha vectors to list. Raise "
            'controller.budget, or set controller.planner = "point-based" for a subset of them'
        )
    return exact.stage(horizon)
