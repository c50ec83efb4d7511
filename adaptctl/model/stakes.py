"""The size of the costs that matter to good policies, for defaults and tolerances."""

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.model.costs import FORBIDDING, Costs
from adaptctl.model.families import CATEGORICAL
from adaptctl.model.model import Model, Parameters

LEAP = 20.0  # a cost this many ranges above all lesser costs may be a penalty
STEPS, WORK = 50, 1e8  # the most that the look at good policies may take


def cost_scale(model: Model, costs: Costs) -> float:
    """The range of the step costs, without the penalties that good policies all but avoid.

    It is positive and in the costs' units. A shift of all costs leaves it alone, and so does the
    size of a penalty. Where the other step costs are all equal, the final costs stand in.
    """
    final = (ranges_below_leaps(costs.final) or [float(np.ptp(costs.final))])[0]
    if costs.span == 0:
        return final or 1.0
    ranges = ranges_below_leaps(costs.table)
    if final and ranges_below_leaps(costs.table, final)[:1] == [0.0]:
        ranges.insert(0, final)
    paid = _least_mean_excess(model, costs) if ranges else 0.0
    return next((size for size in ranges if paid <= size * (1 + 1e-9)), costs.span)


def ranges_below_leaps(values: Floats, least: float = 0.0, leap: float = LEAP) -> list[float]:
    """For each leap in the sorted values, the range below it, which counts as at least `least`."""
    levels = np.sort(values, axis=None)
    if levels[0] == levels[-1]:
        return []
    ranges = levels[:-1] - levels[0]
    sizes = np.maximum(ranges, least)
    distinct = sizes > 1e-14 * abs(levels[0])
    return ranges[distinct & (np.diff(levels) > leap * sizes)].tolist()


def mean_excess(model: Model, costs: Costs) -> Floats:
    """(P, N): the expected cost of one step, less the least of all step costs."""
    moves, excess = model.moves, costs.table - costs.table.min()
    u, i = np.divmod(moves.rows(), moves.states)
    row = costs.row_at(u, i, moves.target)
    if costs.depend_on_output:
        shows = model.emission.transpose(2, 0, 1)
        paid = sum(each[u, moves.target] * excess[row, y] for y, each in enumerate(shows))
    else:
        paid = excess[row, 0]
    return moves.sums(moves.probability * paid)


def mean_costs(model: Parameters, costs: Costs) -> Floats:
    """(P, N), from dense tables, cheaply enough for a loop. A forbidden control counts as 0."""
    paid = np.where(costs.table < FORBIDDING, costs.table, 0.0)[costs.row]
    by_move = (
        (paid * model.emission[:, None]).sum(axis=3) if costs.depend_on_output else paid[..., 0]
    )
    return (model.transition * by_move).sum(axis=2)


def _least_mean_excess(model: Model, costs: Costs) -> float:
    """Per step, for a controller that also sees the previous state."""
    controls, states, _ = model.emission.shape
    categorical = model.sensing.family == CATEGORICAL
    emission = model.emission if categorical else np.ones((controls, states, 1))
    steps = int(np.clip(WORK / (model.stored_moves * emission.shape[2] * controls), 1, STEPS))
    q = step = mean_excess(model, costs)
    for _ in range(steps - 1):
        seen = (emission[..., None] * q.T[:, None, :]).reshape(controls, states, -1)
        ahead = model.expected(seen).reshape(*emission.shape, controls)
        q = step + ahead.min(axis=3).sum(axis=2)
    return float(q[:, model.initial > 0].min()) / steps
