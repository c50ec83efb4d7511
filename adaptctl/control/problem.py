"""The input of the backward DP, in a form that is accurate at every gamma.

Costs are centred on the middle of their range. An alpha vector then holds, for each state, a
*disutility* of the certainty equivalent v of the cost to come:

    additive form        gamma * expm1(v / gamma)      where |v / gamma| <= 1; v itself at inf
    multiplicative form  sign(gamma) * exp(v / gamma)  beyond that

Both increase with v, so the DP minimises whatever the sign of gamma, and both obey one backup:

    alpha[i] = offset[u, i] + sum over y and j of G[u, y][i, j] * alpha_y[j]

The offset is zero in the multiplicative form. Stage l is l steps ahead, with costs times
discount**l.
"""

import math
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Bools, Floats, Int32s, Ints
from adaptctl.errors import InputError
from adaptctl.jit import inner, kernel
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model

MAX_EXPONENT = 1200.0  # of total cost range / |gamma|: centred, exp() then stays within 1e+-261
MAX_SUPPORT = 30_000_000  # entries (u, y, i, j) of positive probability
MAX_HORIZON = 100_000
PRUNING = 1e-10  # of the cost span: the most that one pruning may add to a value
ROUNDING = 2e-14  # of a disutility: differences below this may be rounding error


class Scale(NamedTuple):
    """How disutilities relate to costs."""

    gamma: float
    additive: bool
    centre: float  # taken off each step cost
    shift: float  # what centring took off the total cost
    span: float  # of the step costs; never 0
    total_span: float  # of the total cost over the horizon
    resolution: float  # costs closer than this count as equal


class Problem(NamedTuple):
    """The model to plan on, which a replan overwrites in place, and all that stays fixed.

    The entries of G[u, y] are numbers `start[u * M + y]` up to the next start, ordered by source
    and then by target. Some may have probability 0.
    """

    transition: Floats  # (P, N, N)
    emission: Floats  # (P, N, M)
    start: Ints  # (P * M + 1,)
    source: Int32s  # (entries,) the state i
    target: Int32s  # (entries,) the next state j
    level: Int32s  # (entries,) which of the distinct costs the entry has
    cost: Floats  # (levels,) centred
    growth: Floats  # (1 or horizon, levels) exp(discounted cost / gamma), by stage
    gain: Floats  # (1 or horizon, levels) what a cost adds to the offset, by stage
    final: Floats  # (N,) the one alpha vector of W_0
    horizon: int
    discount: float
    scale: Scale


@inner
def disutility(scale: Scale, cost: float) -> float:
    """Of a centred cost."""
    if math.isinf(scale.gamma):
        return cost
    if scale.additive:
        return scale.gamma * math.expm1(cost / scale.gamma)
    return math.copysign(math.exp(cost / scale.gamma), scale.gamma)


@inner
def certainty_equivalent(scale: Scale, mean: float) -> float:
    """The centred cost with this disutility. Add `scale.shift` for a total in the user's units."""
    if math.isinf(scale.gamma):
        return mean
    if scale.additive:
        return scale.gamma * math.log1p(mean / scale.gamma)
    return scale.gamma * math.log(abs(mean))


@inner
def pruning_tolerance(scale: Scale) -> float:
    """In disutility: absolute in the additive form, and relative in the multiplicative one."""
    if scale.additive:
        return scale.resolution
    return max(scale.resolution / abs(scale.gamma), ROUNDING)


@inner
def weigh(problem: Problem, stage: int, weight: Floats, offset: Floats) -> None:
    """Fill in one stage's entries of G and its offset (P, N), from the present model."""
    controls, states, outputs = problem.emission.shape
    row = min(stage, problem.growth.shape[0] - 1)
    for u in range(controls):
        for i in range(states):
            offset[u, i] = 0.0
        for y in range(outputs):
            for e in range(problem.start[u * outputs + y], problem.start[u * outputs + y + 1]):
                i, j = problem.source[e], problem.target[e]
                probability = problem.transition[u, i, j] * problem.emission[u, j, y]
                weight[e] = probability * problem.growth[row, problem.level[e]]
                offset[u, i] += probability * problem.gain[row, problem.level[e]]


_weigh = kernel(weigh)


def stage_weights(problem: Problem, stage: int) -> tuple[Floats, Floats]:
    """`weigh` into fresh arrays."""
    weight, offset = np.empty(problem.source.size), np.empty(problem.transition.shape[:2])
    _weigh(problem, stage, weight, offset)
    return weight, offset


def new_problem(
    model: Model,
    costs: Costs,
    horizon: int,
    gamma: float,
    support: tuple[Bools, Bools] | None = None,
) -> Problem:
    """For a categorical model. `support` says where later models' A and B may be positive."""
    if not 1 <= horizon <= MAX_HORIZON:
        raise InputError(f"horizon: should lie between 1 and {MAX_HORIZON:,}, not {horizon}")
    discounts = costs.discount ** np.arange(horizon + 1.0)
    scale, final_centre = _scale(costs, discounts, float(gamma))
    moves, shows = support or (model.transition > 0, model.emission > 0)
    start, source, target, entry_costs = _entries(moves, shows, costs)
    distinct, level = np.unique(entry_costs - scale.centre, return_inverse=True)

    stages = horizon if costs.discount < 1 else 1
    if stages * distinct.size > MAX_SUPPORT:
        raise InputError(
            f"horizon: {horizon:,} discounted stages of {distinct.size:,} distinct costs pass the "
            f"limit of {MAX_SUPPORT:,}; shorten the horizon"
        )
    staged = discounts[:stages, None] * distinct
    growth = np.exp(staged / scale.gamma)
    if math.isinf(scale.gamma):
        gain = staged
    else:
        gain = scale.gamma * np.expm1(staged / scale.gamma) if scale.additive else 0 * staged
    final = np.array([disutility(scale, discounts[-1] * (c - final_centre)) for c in costs.final])
    return Problem(
        model.transition.copy(),
        model.emission.copy(),
        start,
        source,
        target,
        level.astype(np.int32),
        distinct,
        growth,
        gain,
        final,
        horizon,
        costs.discount,
        scale,
    )


def _scale(costs: Costs, discounts: Floats, gamma: float) -> tuple[Scale, float]:
    if gamma == 0 or math.isnan(gamma):
        raise InputError("gamma: cannot be 0; a small positive gamma is very risk-averse")
    steps, final_span = float(discounts[:-1].sum()), float(np.ptp(costs.final))
    total_span = steps * costs.span + float(discounts[-1]) * final_span
    exponent = total_span / abs(gamma)
    if exponent > MAX_EXPONENT:
        raise InputError(
            f"gamma: total costs range over {total_span:.6g}, so exp(cost / gamma) leaves the "
            f"range of floating point at gamma = {gamma:g}. Use |gamma| >= "
            f"{total_span / MAX_EXPONENT * 1.001:.4g}, or a shorter horizon"
        )
    centre = float(costs.table.min()) + costs.span / 2
    final_centre = float(costs.final.min()) + final_span / 2
    shift = steps * centre + float(discounts[-1]) * final_centre
    span = costs.span or final_span or 1.0
    gamma = math.inf if abs(gamma) / 1e100 > span else gamma  # before cost / gamma underflows
    resolution = max(PRUNING * min(span, 1000 * usual_span(costs)), ROUNDING * total_span)
    return Scale(gamma, exponent <= 2, centre, shift, span, total_span, resolution), final_centre


def usual_span(costs: Costs) -> float:
    """The span without outliers, so that a prohibitive penalty does not blur the other costs."""
    gaps = np.diff(np.unique(costs.table))
    gaps = np.sort(gaps[gaps > ROUNDING * costs.span])
    return float(gaps[(gaps.size - 1) // 2]) * gaps.size if gaps.size else math.inf


def _entries(moves: Bools, shows: Bools, costs: Costs) -> tuple[Ints, Int32s, Int32s, Floats]:
    sizes = np.einsum("uj,ujy->uy", moves.sum(axis=1), shows.astype(np.int64))
    if sizes.sum() > MAX_SUPPORT:
        raise InputError(
            f"planner: the model has {sizes.sum():,} possible (control, state, next state, output) "
            f"combinations, and the limit is {MAX_SUPPORT:,}. A blurred guess makes them all "
            "possible, while a guess with zeros rules some out"
        )
    blocks = []
    for u in range(len(moves)):
        i, j = np.nonzero(moves[u])
        y, move = np.nonzero(shows[u].T[:, j])
        blocks.append((i[move], j[move], costs.at(u, i[move], j[move], y)))
    source, target, cost = map(np.concatenate, zip(*blocks, strict=True))
    start = np.concatenate([[0], np.cumsum(sizes)])
    return start, source.astype(np.int32), target.astype(np.int32), cost
