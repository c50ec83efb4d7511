"""The exact cost of a policy graph, from its chain T with step costs c:

    expected cost  =  start @ (I - discount * T)^-1 @ c,    or its limit for one step
    rate           =  gamma * log spectral_radius(T * exp(c / gamma))

The radius is over all that can be reached, transient classes included.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.planning.long_run.certificates import upper_bound
from adaptctl.planning.long_run.graph import PolicyGraph
from adaptctl.planning.long_run.joint_chain import reached_chain
from adaptctl.planning.long_run.policy_iteration import unbiased
from adaptctl.planning.long_run.problem import LongRunProblem
from adaptctl.planning.long_run.process import Process
from adaptctl.planning.long_run.resolvent import Resolvent
from adaptctl.planning.long_run.stages import staged_values
from adaptctl.planning.long_run.work import WorkCounter

NO_LEAK = 1e-100
FOR_EVER = 1e50  # so many visits mean that the chain never ends


class Value(NamedTuple):
    value: float
    exact: bool  # if not, the chain was too large or too slow, and this is an upper bound


def resolvent_of(chain: Process, work: WorkCounter) -> Resolvent:
    leak = 1 - chain.discount or NO_LEAK
    return Resolvent(chain.first, chain.target, chain.law, chain.discount, leak, work)


def visits_of(chain: Process, resolvent: Resolvent, exact: bool = False) -> Floats:
    """By state: discounted, until the end, or as shares of the long run."""
    visits = resolvent.visits(chain.start, exact)
    if chain.ended is not None:
        return visits * ~chain.ended
    shares = visits / visits.sum()
    if chain.discount < 1:
        return shares / (1 - chain.discount)
    return np.where(shares > 1e20 * NO_LEAK, shares, 0.0)  # the others are transient


def value_of(problem: LongRunProblem, graph: PolicyGraph, work: WorkCounter) -> Value:
    """Relative to the problem's origin."""
    return chain_value(reached_chain(problem, graph, work), work)


def chain_value(chain: Process, work: WorkCounter) -> Value:
    """Of a chain that can reach all its states from the start."""
    if chain.cost.max() == np.inf:
        return Value(math.inf, True)
    if chain.discount < 1 and math.isfinite(chain.gamma):
        vector, exact = staged_values(chain, work)
        return Value(chain.at_start(vector), exact)
    if math.isinf(chain.gamma):
        if (resolvent := resolvent_of(chain, work)).has_band:
            visits = visits_of(chain, resolvent, exact=True)
            flows = visits[chain.row] * chain.law
            if (flows * (flows > FOR_EVER)) @ chain.cost > FOR_EVER * chain.unit:
                return Value(math.inf, True)
            return Value(float(flows @ chain.cost), True)
    elif (rate := _rate(chain, work)).exact:
        if chain.ended is None:
            return rate
        if rate.value * chain.gamma > 0:
            return Value(math.copysign(math.inf, chain.gamma), True)
    solved = unbiased(chain, work)
    bound = upper_bound(chain, solved.values, work)
    value = chain.at_start(solved.values) + solved.level[0] / (1 - chain.discount or 1)
    exact = solved.converged and bound <= value + 1e-8 * (chain.unit + abs(value))
    return Value(float(value) if exact else bound, exact)


def _rate(chain: Process, work: WorkCounter) -> Value:
    """Each class is solved alone: a step that leaves it has weight 0. The end has rate 0."""
    label = chain.components(np.ones(len(chain.law), bool))
    inside = label[chain.row] == label[chain.target]
    if chain.ended is not None:
        inside &= ~chain.ended[chain.row]
    row = chain.row[inside]
    if not row.size:
        return Value(0.0, True)
    cyclic = np.bincount(row, minlength=chain.size) > 0
    stays = np.bincount(row, chain.law[inside], chain.size)[row]
    leaves = np.bincount(chain.row, chain.law * ~inside, chain.size)[row]
    toll = chain.gamma * np.where(leaves < 0.5, np.log1p(-np.minimum(leaves, 0.5)), np.log(stays))
    classes = replace(
        chain,
        first=np.append(np.searchsorted(row, np.flatnonzero(cyclic)), len(row)),
        target=(cyclic.cumsum() - 1)[chain.target[inside]],
        law=chain.law[inside] / stays,
        cost=chain.cost[inside] + toll,
        start=np.full(cyclic.sum(), 1 / cyclic.sum()),
        ended=None,
    )
    solved = unbiased(classes, work, groups=np.unique(label[cyclic], return_inverse=True)[1])
    rate = solved.level.max() if chain.gamma > 0 else solved.level.min()
    return Value(float(rate), solved.converged)
