"""An episode's criterion for any policy graph, in certainty equivalents.

It is slower than carrying information states forward, but no penalty can overflow it.
"""

import numpy as np

from adaptctl.analysis.ergodicity.joint_chain import plant_chain
from adaptctl.arrays import Floats, Ints
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model
from adaptctl.planning.long_run.certainty import at_law, equivalents
from adaptctl.policies.finite_state import FiniteStateController


def criterion_of(
    model: Model, costs: Costs, graph: FiniteStateController, steps: int, gamma: float
) -> float:
    """gamma * log E exp(total cost / gamma), backward over the joint states that can occur."""
    states, outputs = len(model.states), len(model.outputs)
    chain = plant_chain(model, costs, graph.policy)

    def moves(members: Ints) -> tuple[Ints, Ints, Floats, Floats]:
        source, node, entry, chance = chain.moves(members)
        pair, after = np.divmod(chain.target[entry].astype(np.int64), states)
        target = graph.edges[node, pair % outputs].clip(0) * states + after
        return source, target, chance, chain.cost[entry]

    possible = [np.flatnonzero(model.initial)]
    for _ in range(steps):
        possible.append(np.unique(moves(possible[-1])[1]))
    values = costs.discount**steps * costs.final[possible[-1] % states]
    for step in reversed(range(steps)):
        source, target, chance, cost = moves(possible[step])
        later = values[np.searchsorted(possible[step + 1], target)]
        first = source.searchsorted(np.arange(len(possible[step]) + 1))
        values = equivalents(first, chance, costs.discount**step * cost + later, gamma)[0]
    return at_law(model.initial[possible[0]], values, gamma)
