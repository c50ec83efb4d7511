"""The input of the backward DP. Alpha vectors hold disutilities (see `scale`), and obey

    alpha[i] = offset[u, i] + sum over y and j of G[u, y][i, j] * alpha_y[j]

In the multiplicative form the offset is zero, or FORBIDDEN. Stage l is l steps ahead, with costs
times discount**l.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import inner, kernel
from adaptctl.arrays import Bools, Floats, Int32s, Ints
from adaptctl.errors import InputError
from adaptctl.model.costs import FORBIDDING, MAX_COST, Costs
from adaptctl.model.model import Model
from adaptctl.model.moves import Moves
from adaptctl.planning.scale import FORBIDDEN, MAX_EXPONENT, NEGLIGIBLE, Scale, new_scale, weighted

MAX_SUPPORT = 30_000_000  # entries (u, y, i, j) of positive probability
MAX_HORIZON = 100_000


class Problem(NamedTuple):
    """The model to plan on, which a replan overwrites in place, and all that stays fixed.

    The entries of G[u, y] are numbers `start[u * M + y]` up to the next start, ordered by source
    and then by target. Some may have probability 0.
    """

    transition: Floats  # (P, N, N), or (1, 1, entries) if the moves are fixed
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
def _by_entry(problem: Problem) -> bool:
    return problem.transition.shape[:2] != problem.emission.shape[:2]


def move_cells(problem: Problem, entries: Ints) -> tuple[Ints, Ints, Ints]:
    """The control, state and next state of some entries."""
    u = problem.start[:: problem.emission.shape[2]].searchsorted(entries, "right") - 1
    return u, problem.source[entries].astype(np.int64), problem.target[entries].astype(np.int64)


def move_probabilities(problem: Problem, entries: Ints) -> Floats:
    """A[u][i, j] at some entries."""
    return problem.transition[
        (0, 0, entries) if _by_entry(problem) else move_cells(problem, entries)
    ]


def flat_cells(problem: Problem) -> Ints:
    """Each entry's index into the flattened (P, N, N)."""
    controls, states, _ = problem.emission.shape
    cells = move_cells(problem, np.arange(problem.source.size))
    return np.ravel_multi_index(cells, (controls, states, states))


@inner
def weigh(problem: Problem, stage: int, weight: Floats, offset: Floats) -> None:
    """Fill in one stage's entries of G and its offset (P, N), from the present model."""
    controls, states, outputs = problem.emission.shape
    row, by_entry = min(stage, problem.growth.shape[0] - 1), _by_entry(problem)
    for u in range(controls):
        for i in range(states):
            offset[u, i] = 0.0
        for y in range(outputs):
            for e in range(problem.start[u * outputs + y], problem.start[u * outputs + y + 1]):
                i, j = problem.source[e], problem.target[e]
                moving = problem.transition[0, 0, e] if by_entry else problem.transition[u, i, j]
                probability = moving * problem.emission[u, j, y]
                weight[e] = probability * problem.growth[row, problem.level[e]]
                offset[u, i] += weighted(probability, problem.gain[row, problem.level[e]])


_weigh = kernel(weigh)


def stage_weights(problem: Problem, stage: int) -> tuple[Floats, Floats]:
    """`weigh` into fresh arrays."""
    weight, offset = np.empty(problem.source.size), np.empty(problem.emission.shape[:2])
    _weigh(problem, stage, weight, offset)
    return weight, offset


def new_problem(
    model: Model,
    costs: Costs,
    horizon: int,
    gamma: float,
    support: tuple[Moves, Bools] | None = None,
    max_exponent: float = MAX_EXPONENT,
    ordinary: float | None = None,
    fixed: bool = False,
) -> Problem:
    """For a categorical model. `support` says where later models' A and B may be positive.

    With `fixed` moves, which are the model's own, the transitions need no dense array.
    """
    if not 1 <= horizon <= MAX_HORIZON:
        raise InputError(f"horizon: should lie between 1 and {MAX_HORIZON:,}, not {horizon}")
    discounts = costs.discount ** np.arange(horizon + 1.0)
    scale = new_scale(model, costs, discounts, float(gamma), max_exponent, ordinary)
    moves, shows = support or (model.moves, model.emission > 0)
    start, source, target, move, entry_costs = _entries(moves, shows, costs)
    distinct, level = np.unique(entry_costs - scale.centre, return_inverse=True)

    stages = horizon if costs.discount < 1 else 1
    if stages * distinct.size > MAX_SUPPORT:
        raise InputError(
            f"horizon: {horizon:,} discounted stages of {distinct.size:,} distinct costs pass the "
            f"limit of {MAX_SUPPORT:,}; shorten the horizon"
        )
    growth, gain = _exponentials(scale, discounts[:stages, None] * distinct)
    if costs.forbids and math.isfinite(scale.gamma):  # even a risk-seeker may not brave it
        gain[:, distinct > (FORBIDDING + MAX_COST) / 2 - scale.centre] = FORBIDDEN
    factor, term = _exponentials(scale, discounts[-1] * (costs.final - scale.final_centre))
    final = term if scale.additive else np.copysign(factor, scale.gamma)
    return Problem(
        moves.probability[move].reshape(1, 1, -1) if fixed else model.transition.copy(),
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


def _exponentials(scale: Scale, costs: Floats) -> tuple[Floats, Floats]:
    """The factor by which each centred cost multiplies a disutility, and the term that it adds."""
    if math.isinf(scale.gamma):
        return np.ones_like(costs), costs
    most = FORBIDDEN / (1000 * max(scale.gamma, 1.0) if scale.additive else 1.0)  # gain outweighs
    with np.errstate(over="ignore"):
        growth = np.exp(costs / scale.gamma).clip(NEGLIGIBLE, most)
        gain = scale.gamma * np.expm1(costs / scale.gamma) if scale.additive else 0 * costs
    return growth, np.where(growth < most, gain, FORBIDDEN)


def can_avoid_penalties(problem: Problem, start: Floats) -> bool:
    """Whether a controller that saw the state could be sure to pay only ordinary costs."""
    controls, states, outputs = problem.emission.shape
    pair = np.repeat(np.arange(controls * outputs), np.diff(problem.start))
    u, i, j = pair // outputs, problem.source, problem.target
    moving = move_probabilities(problem, np.arange(pair.size))
    possible = moving * problem.emission[u, j, pair % outputs] > 0
    penalised = problem.cost[problem.level] > problem.scale.span
    doomed = problem.final >= FORBIDDEN
    for _ in range(min(problem.horizon, states + 1)):
        risky, bad = np.zeros((controls, states), bool), possible & (penalised | doomed[j])
        risky[u[bad], i[bad]] = True
        doomed[:] = risky.all(axis=0)
    return not doomed[start > 0].any()


def _entries(moves: Moves, shows: Bools, costs: Costs) -> tuple[Ints, Int32s, Int32s, Ints, Floats]:
    """With the move and the cost of each."""
    states, rows = moves.states, moves.rows()
    sizes = np.einsum("uj,ujy->uy", moves.arrivals().astype(np.int64), shows)
    if sizes.sum() > MAX_SUPPORT:
        raise InputError(
            f"planner: the model has {sizes.sum():,} possible (control, state, next state, output) "
            f"combinations, and the limit is {MAX_SUPPORT:,}. A blurred guess makes them all "
            "possible, while a guess with zeros rules some out"
        )
    blocks = []
    for u, (first, last) in enumerate(pairwise(moves.start[::states].tolist())):
        y, move = np.nonzero(shows[u].T[:, moves.target[first:last]])
        i, j = rows[first + move] % states, moves.target[first + move]
        blocks.append((i, j, first + move, costs.at(u, i, j, y)))
    source, target, move, cost = map(np.concatenate, zip(*blocks, strict=True))
    start = np.concatenate([[0], np.cumsum(sizes)])
    return start, source.astype(np.int32), target.astype(np.int32), move, cost
