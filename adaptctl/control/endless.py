"""The endless horizon, for discounted costs and a risk-neutral controller."""

import math

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.control.pointbased.search import Search
from adaptctl.control.problem import new_problem
from adaptctl.control.solved import Solved
from adaptctl.errors import InputError
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model
from adaptctl.progress import Progress, silent

WORK = 3e9  # at effort 1
MAX_DISCOUNT = 1 - 1e-6


def solve_endless(
    model: Model,
    costs: Costs,
    belief: Floats,
    tolerance: float,
    effort: float = 1.0,
    progress: Progress = silent,
) -> Solved:
    """Close the bounds at `belief` to `tolerance`, in cost units, or as far as `effort` allows.

    The bounds hold at every belief and wherever the search stops. Final costs play no part.
    """
    discount = costs.discount
    if discount > MAX_DISCOUNT:
        raise InputError(
            f"horizon: an infinite horizon needs a discount of at most {MAX_DISCOUNT:g}, and this "
            f"model's is {discount:.10g}. Set cost.discount, or give a finite horizon"
        )
    problem = new_problem(model, costs, 1, math.inf)
    scale = problem.scale._replace(
        shift=problem.scale.centre / (1 - discount), total_span=costs.span / (1 - discount)
    )
    problem = problem._replace(scale=scale)
    search = Search.endless(problem, tolerance)
    search.run(np.array(belief), tolerance, effort * WORK, progress)
    stages = search.stages()
    return Solved(problem, stages, search, stages[0], endless=True)
