"""The endless horizon, for discounted costs and a risk-neutral controller."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from adaptctl.arrays import Floats
from adaptctl.errors import InputError
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model
from adaptctl.planning.problem import Problem, new_problem
from adaptctl.planning.solved import Solved
from adaptctl.progress import Progress, silent

if TYPE_CHECKING:
    from adaptctl.planning.solved_graph import SolvedGraph

WORK = 3e9  # of the search, at effort 1
MAX_DISCOUNT = 1 - 1e-6
FADED = 0.05  # a horizon that discounts this far may be served best by an endless plan


def solve_discounted(
    model: Model,
    costs: Costs,
    belief: Floats,
    tolerance: float,
    effort: float = 1.0,
    progress: Progress = silent,
) -> "SolvedGraph":
    """Close the bounds at `belief` to `tolerance`, in cost units, or as far as `effort` allows.

    The bounds hold at every belief and wherever the search stops. Final costs play no part.
    """
    from adaptctl.planning.point_based.discounted.search import DiscountedSearch
    from adaptctl.planning.solved_graph import SolvedGraph

    problem = endless_problem(model, costs)
    search = DiscountedSearch(problem, model.moves, belief, tolerance)
    search.run(effort * WORK, progress)
    return SolvedGraph.of(problem, search.plan(), search.below)


def endless_problem(model: Model, costs: Costs) -> Problem:
    """One step, on the scale of all steps."""
    discount = costs.discount
    if discount > MAX_DISCOUNT:
        raise InputError(
            f"horizon: an infinite horizon needs a discount of at most {MAX_DISCOUNT:g}, and this "
            f"model's is {discount:.10g}. Set cost.discount, or give a finite horizon"
        )
    problem = new_problem(model, replace(costs, final=0 * costs.final), 1, math.inf, fixed=True)
    scale = problem.scale._replace(
        shift=problem.scale.centre / (1 - discount), total_span=problem.scale.span / (1 - discount)
    )
    return problem._replace(scale=scale)


def improved_by_endless(
    finite: Solved,
    model: Model,
    costs: Costs,
    belief: Floats,
    tolerance: float,
    effort: float = 1.0,
    progress: Progress = silent,
) -> Solved:
    """`finite`, or an endless plan cut off at its horizon if that is proven to cost less.

    A search spreads its work over the stages of a long horizon, though they are nearly alike.
    """
    problem, fading = finite.problem, costs.discount**finite.problem.horizon
    if finite.exact or math.isfinite(problem.scale.gamma) or fading > FADED:
        return finite
    low, high = finite.bounds(belief)
    if high - low <= tolerance or costs.discount > MAX_DISCOUNT:
        return finite
    endless = solve_discounted(model, costs, belief, tolerance, effort, progress)
    if endless.problem.scale.centre != problem.scale.centre:
        return finite
    cut = endless.cut(problem)
    cut_low, cut_high = cut.bounds(belief)
    # A penalty in any one state widens the cut's bounds at every belief.
    sound = not problem.scale.relative or cut_high - cut_low < high - low
    return cut if cut_high < high and sound else finite
