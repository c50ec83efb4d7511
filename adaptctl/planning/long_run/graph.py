"""A policy graph, or finite-state controller: apply control[n], see y, go to successor[n, y].

Its alpha vectors also serve a controller with full memory, which at the information state sigma
applies the control of  argmin over n of  CE_sigma(vectors[n]).
"""

from dataclasses import dataclass, field

import numpy as np

from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.planning.long_run.certainty import at_laws
from adaptctl.planning.long_run.problem import LongRunProblem

MISSING = -1  # the column of `successor` for a missing output


@dataclass(frozen=True, eq=False)
class PolicyGraph:
    control: Ints  # (nodes,)
    successor: Ints  # (nodes, M + 1)
    start: int = 0
    # (nodes, N): the cost from each node and state, up to a constant; empty if it is not known
    vectors: Floats = field(default_factory=lambda: np.zeros((0, 0)))

    @property
    def nodes(self) -> int:
        return len(self.control)

    def best_nodes(self, sigmas: Floats, gamma: float) -> Ints:
        """The node to be in at each of these beliefs or information states (K, N)."""
        return at_laws(sigmas, self.vectors, gamma).argmin(axis=1)

    def reachable(self) -> "PolicyGraph":
        """The nodes that the start leads to, in the order in which they are met."""
        order, seen, successor = [self.start], {self.start}, self.successor.tolist()
        for node in order:
            new = [after for after in dict.fromkeys(successor[node]) if after not in seen]
            order += new
            seen.update(new)
        number = np.zeros(self.nodes, np.int64)
        number[order] = np.arange(len(order))
        return self._renumbered(np.array(order), number)

    def minimised(self) -> "PolicyGraph":
        """Nodes that act alike while no output is missing become one (Moore's algorithm)."""
        label, count = self.control, 0
        while True:
            rows = np.column_stack([label, label[self.successor[:, :MISSING]]])
            keys = rows.view(f"V{rows.strides[0]}").ravel()
            _, first, label = np.unique(keys, return_index=True, return_inverse=True)
            if len(first) == count:
                return self._renumbered(first, label).reachable()
            count = len(first)

    def among(self, kept: Bools, instead: Ints) -> "PolicyGraph":
        """Edges to other nodes than those kept go to `instead` (kept, M + 1), in new numbers."""
        graph = self._renumbered(np.flatnonzero(kept), kept.cumsum() - 1)
        successor = np.where(kept[self.successor[kept]], graph.successor, instead)
        return PolicyGraph(graph.control, successor, graph.start, graph.vectors)

    def _renumbered(self, kept: Ints, number: Ints) -> "PolicyGraph":
        vectors = self.vectors[kept] if self.vectors.size else self.vectors
        successor = number[self.successor[kept]]
        return PolicyGraph(self.control[kept], successor, int(number[self.start]), vectors)


def blind(control: int, outputs: int) -> PolicyGraph:
    """Always this control."""
    return PolicyGraph(np.array([control]), np.zeros((1, outputs + 1), np.int64))


def best_start(problem: LongRunProblem, vectors: Floats) -> int:
    return int(at_laws(problem.start[None], vectors, problem.gamma).argmin())
