"""What the search leaves: the nodes of a policy graph, and their alpha vectors."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.errors import InputError
from adaptctl.planning.point_based.discounted.blocks import NONE, Blocks
from adaptctl.planning.point_based.discounted.nodes import GraphNodes
from adaptctl.planning.point_based.discounted.upkeep import reachable

MAX_DENSE = 50_000_000  # numbers in vectors that cover all states
MAX_SCORES = 2_000_000  # at a time


class Graph(NamedTuple):
    """Apply `control[n]`, see y, and go to `successor[n, y]`."""

    control: Ints  # (nodes,)
    successor: Ints  # (nodes, M); a node stays put after an output that cannot occur
    start: int
    later: Ints  # the plan's numbers for the nodes after the first


class _Group(NamedTuple):
    """Nodes whose costs are known in the same states."""

    states: Ints
    nodes: Ints
    vectors: Floats  # (nodes, states)


class Plan:
    """Costs are centred. The first P nodes hold one control for ever, and serve any belief."""

    def __init__(
        self, blocks: Blocks, nodes: GraphNodes, kept: Ints, held: Floats, worst: float
    ) -> None:
        (controls, self._states), outputs = held.shape, nodes.choice.shape[1]
        number = np.full(nodes.size[0] + 1, NONE)
        number[kept] = controls + np.arange(kept.size)
        self.control = np.append(np.arange(controls), nodes.control[kept])
        after = np.vstack([np.full((controls, outputs), NONE), number[nodes.successor[kept]]])
        self.successor = np.where(after == NONE, np.arange(len(after))[:, None], after)

        self._groups = [_Group(np.arange(self._states), np.arange(controls), held)]
        kept = kept[np.argsort(nodes.block[kept], kind="stable")]
        ends = nodes.block[kept].searchsorted(np.arange(1, len(blocks.after)))
        for block, members in enumerate(np.split(kept, ends)):
            states = blocks.state[blocks.start[block] : blocks.start[block + 1]]
            rows = np.lib.stride_tricks.sliding_window_view(nodes.vectors, states.size)
            self._groups.append(_Group(states, number[members], rows[nodes.place[members]]))
        self._worst = max(worst, *(group.vectors.max() for group in self._groups))

        self._by_state: dict[int, tuple[Ints, Floats]] = {}  # groups in use, with a row a state

        # The last block may be the start's, which overlaps the others.
        self._home = np.full(self._states, len(self._groups) - 1)
        for index in range(len(self._groups) - 1, 0, -1):
            self._home[self._groups[index].states] = index

    def _serving(self, sigmas: Floats) -> Iterator[tuple[_Group, Ints]]:
        """Each group, with the rows that have no mass outside its states."""
        sizes, homes = np.count_nonzero(sigmas, axis=1), self._home[sigmas.argmax(axis=1)]
        for index in sorted({0, len(self._groups) - 1, *homes.tolist()}):
            group = self._groups[index]
            inside = np.count_nonzero(sigmas[:, group.states], axis=1) == sizes
            rows, most = np.flatnonzero(inside), max(1, MAX_SCORES // len(group.nodes))
            yield from ((group, rows[first : first + most]) for first in range(0, rows.size, most))

    def best(self, sigmas: Floats) -> tuple[Ints, Floats]:
        """For each row, which need not sum to 1: the best node and its cost."""
        node, least = np.zeros(len(sigmas), np.int64), np.full(len(sigmas), np.inf)
        for group, rows in self._serving(sigmas):
            costs = sigmas[np.ix_(rows, group.states)] @ group.vectors.T
            column, cost = costs.argmin(axis=1), costs.min(axis=1)
            better = cost < least[rows]
            node[rows[better]], least[rows[better]] = group.nodes[column[better]], cost[better]
        return node, least

    def best_at(self, sigma: Floats) -> int:
        """The best node at one belief, from only the states that it holds possible."""
        support = np.flatnonzero(sigma > 0)
        mass, node, least = sigma[support], 0, np.inf
        for index in sorted({0, len(self._groups) - 1, int(self._home[support[mass.argmax()]])}):
            if index not in self._by_state:
                states, _, vectors = self._groups[index]
                self._by_state[index] = np.sort(states), vectors.T[states.argsort()]
            states, table = self._by_state[index]
            whole = states.size == sigma.size
            rows = support if whole else states.searchsorted(support).clip(max=states.size - 1)
            if table.size and (whole or (states[rows] == support).all()):
                many = whole and 4 * rows.size > states.size
                costs = sigma @ table if many else mass @ table[rows]
                if costs.min() < least:
                    node, least = int(self._groups[index].nodes[costs.argmin()]), costs.min()
        return node

    def graph(self, control: int, successors: Ints) -> Graph:
        """From a new first node, with only the nodes to which it leads."""
        kept = reachable(self.successor.astype(np.int32), np.unique(successors))
        edges = np.vstack([successors, self.successor[kept]])
        return Graph(
            np.append(control, self.control[kept]), kept.cumsum()[edges], 0, np.flatnonzero(kept)
        )

    def least_costs(self) -> Floats:
        """(N,): of any node, in each state."""
        least = np.full(self._states, np.inf)
        for states, _, vectors in self._groups:
            least[states] = np.minimum(least[states], vectors.min(axis=0))
        return least

    def whole_vectors(self) -> Floats:
        """Those that cover all states."""
        return np.vstack([g.vectors for g in self._groups if g.states.size == self._states])

    def dense(self) -> Floats:
        """(nodes, N). Outside its block, a node counts as costing the most that any plan can."""
        if (size := len(self.control) * self._states) > MAX_DENSE:
            raise InputError(
                f"the plan's {len(self.control):,} alpha vectors would take {size:,} numbers over "
                f"all states; the limit is {MAX_DENSE:,}. Lower the effort"
            )
        dense = np.full((len(self.control), self._states), self._worst)
        for states, nodes, vectors in self._groups:
            dense[np.ix_(nodes, states)] = vectors
        return dense
