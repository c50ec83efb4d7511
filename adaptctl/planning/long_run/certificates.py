"""Proven lower bounds for a finite process, from the gains T h - h of any vector h.

    discounted    value >= h(start) + least gain / (1 - discount)                 MacQueen
    average       value >= least gain, in each end component                      Odoni
    rate          value >= least gain, where exp(h / gamma) > 0                   Collatz, Wielandt
    total         value >= h(start), if no gain is negative and h is 0 at the end

Round-off is taken off every gain. A poor h loosens a bound and never breaks it.
"""

import math
from dataclasses import replace

import numpy as np

from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.markov.chain import totals
from adaptctl.model.moves import spans
from adaptctl.planning.long_run.penalties import DEAR
from adaptctl.planning.long_run.policy_iteration import policy_iteration, unbiased
from adaptctl.planning.long_run.process import Process, in_any
from adaptctl.planning.long_run.work import WorkCounter

EPSILON = 2.0**-52
LEVEL = 1e-6  # gains within this many units of each other belong to one class
COMPONENT_ROUNDS = 200
SHAVE = 2.0**-44


def lower_bound(process: Process, values: Floats, work: WorkCounter) -> float:
    """No policy of the process costs less from its start."""
    if process.start @ process.doomed:
        return math.inf
    reached, values = process.reached(process.allowed), _shaved(process, values)
    gains = least_gains(process, values, reached, work)
    least = float(gains[reached].min())
    if process.discount < 1:
        at_start, later = process.at_start(values), least / (1 - process.discount)
        return at_start + later - 8 * EPSILON * (abs(at_start) + abs(later))
    if gains[reached].max() > least + LEVEL * process.unit:
        if 0 < process.gamma < math.inf:
            least = max(least, _worst_class(process, values, gains, reached, work))
        elif process.gamma == math.inf and process.ended is None:
            least = max(least, _best_components(process, reached, work))
    if process.ended is None:
        return least
    return math.inf if least > 0 else _total(process, values, reached, work)


def _shaved(process: Process, values: Floats) -> Floats:
    """A catastrophe's value is taken a little lower, or its round-off would count at every step."""
    is_sum = process.discount < 1 or process.ended is not None
    return np.where(is_sum & (values > DEAR * process.unit), (1 - SHAVE) * values, values)


def upper_bound(chain: Process, values: Floats, work: WorkCounter) -> float:
    """The same from the other side, for a chain with no forbidden row."""
    gamma = -chain.gamma if math.isfinite(chain.gamma) else math.inf
    return -lower_bound(replace(chain, cost=-chain.cost, gamma=gamma), -values, work)


def least_gains(process: Process, values: Floats, among: Bools, work: WorkCounter) -> Floats:
    """At most T h - h, in exact arithmetic. Only those of the states `among` are of use."""
    work.add(0, 4 * len(process.law))
    q, tilted = process.ahead(values)
    finite = np.where(np.isfinite(values), values, 0.0)
    sizes = np.where(process.cost < np.inf, np.abs(process.cost), 0) + abs(finite)[process.target]
    heads = process.first[:-1]
    size = np.add.reduceat(tilted * sizes, heads)
    if math.isfinite(process.gamma):  # CE is taken about an extreme outcome, however rare
        size += np.minimum(np.maximum.reduceat(sizes, heads), 800 * abs(process.gamma))
    noise = (EPSILON * (process.lengths + 8) * size).reshape(q.shape)
    spread = min(float(np.ptp(finite[among])), abs(process.gamma)) + process.unit
    gains = (q - noise).min(axis=0) - finite
    return gains - 2 * EPSILON * np.abs(finite) - 2 * process.grain * spread


def _worst_class(
    process: Process, values: Floats, gains: Floats, reached: Bools, work: WorkCounter
) -> float:
    """A risk-averse rate is set by the worst that cannot be avoided: weigh all else by 0."""
    worst = gains[np.where(process.start > 0, values, -np.inf).argmax()]
    kept = reached & (gains >= worst - LEVEL * process.unit)
    # Far enough down that exp(h / gamma) is 0 beside every kept state, and the gain with it.
    depth = values[kept].min() - 1e4 * (process.gamma + np.abs(gains[reached]).max())
    lowered = np.where(kept | process.doomed, values, np.minimum(values, depth))
    alive = kept[process.target] | ~process.allowed.ravel()[process.row]
    if not np.logical_or.reduceat(alive, process.first[:-1]).reshape(-1, len(kept))[:, kept].all():
        return -math.inf
    cost = np.where(alive, process.cost, np.minimum(process.cost, process.cost.min()))
    return float(least_gains(replace(process, cost=cost), lowered, kept, work)[kept].min())


def _total(process: Process, values: Floats, reached: Bools, work: WorkCounter) -> float:
    """The values of slightly cheaper steps leave room for round-off in every gain."""
    assert process.ended is not None
    going = reached & ~process.ended
    paid = ~process.ended[process.row % process.size]
    for rebate in (1e-11, 1e-9, 1e-6, 1e-3):
        saved = rebate * (process.unit + abs(process.at_start(values)))
        cheaper = unbiased(replace(process, cost=process.cost - saved * paid), work, values).values
        cheaper = _shaved(process, cheaper)
        cheaper[process.ended] = 0.0
        if (least_gains(process, cheaper, reached, work)[going] >= 0).all():
            return process.at_start(cheaper)
    return -math.inf


def _best_components(process: Process, reached: Bools, work: WorkCounter) -> float:
    """A run settles in some end component, and averages at least that one's least gain."""
    label, stays = _end_components(process, reached, work)
    inside = in_any(stays)
    if not inside.any():
        return -math.inf
    within = replace(process, cost=np.where(stays.ravel()[process.row], process.cost, np.inf))
    within = replace(within, start=inside / inside.sum())
    values = policy_iteration(within, work, groups=label).values
    least = np.full(label.max() + 1, np.inf)
    np.minimum.at(least, label[inside], least_gains(within, values, inside, work)[inside])
    floor = float(least.min())
    if least[label[inside]].max() <= floor + LEVEL * process.unit:
        return floor
    choice = _settling(process, label, process.allowed & ~stays & reached, least - floor)
    return floor + max(0.0, lower_bound(choice, unbiased(choice, work).values, work))


def _end_components(process: Process, reached: Bools, work: WorkCounter) -> tuple[Ints, Bools]:
    """Each state's component, and the rows that can keep a run in it for ever."""
    size, stays = process.size, (process.allowed & reached).ravel()
    row, target = process.row, process.target
    for _ in range(COMPONENT_ROUNDS):
        work.add(0, 4 * len(row))
        label = process.components(stays[row])
        leaves = stays[row] & (label[row % size] != label[target])
        if not leaves.any():
            return label, stays.reshape(-1, size)
        while leaves.any():  # nor can a row stay that may lead to a state where none can
            stays[row[leaves]] = False
            leaves = stays[row] & ~in_any(stays.reshape(-1, size))[target]
    return label, np.zeros_like(process.allowed)


def _settling(process: Process, label: Ints, leaves: Bools, gains: Floats) -> Process:
    """The total-cost problem of choosing a component: leave by a row, or stop and pay its gain.

    The states of a component pass the choice along a line, whose last may stop. So no policy
    goes round for ever, and each state keeps its few rows.
    """
    size = process.size
    order = np.argsort(label, kind="stable")
    entrance = order[np.searchsorted(label[order], label)]
    last = np.append(label[order][1:] != label[order][:-1], True)
    onward, price = np.full(size + 1, size), np.zeros(size + 1)
    onward[order] = np.where(last, size, np.roll(order, -1))
    price[order] = np.where(last, gains[label[order]], 0.0)

    # Rows are drawn from the old entries and, after them, one onward entry for each state.
    old = len(process.target)
    target = np.append(entrance[process.target], onward)
    law, cost = np.append(process.law, np.ones(size + 1)), np.append(np.zeros(old), price)
    begins = np.tile(old + np.arange(size + 1), (len(leaves) + 1, 1))
    lengths = np.ones_like(begins)
    begins[:-1, :-1][leaves] = process.first[:-1][leaves.ravel()]
    lengths[:-1, :-1][leaves] = process.lengths[leaves.ravel()]
    first, entries = spans(begins.ravel(), lengths.ravel())
    return replace(
        process,
        first=first,
        target=target[entries],
        law=law[entries],
        cost=cost[entries],
        start=totals(entrance, process.start, size + 1),
        ended=np.arange(size + 1) == size,
    )
