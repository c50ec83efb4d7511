"""The communicating classes of a chain and their periods, by Tarjan's search of its graph."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from adaptctl._numba.jit import kernel
from adaptctl.arrays import Bools, Floats, Int32s, Ints
from adaptctl.markov.chain import Chain, Indices

UNSEEN, ON_STACK, NO_CYCLE = -3, -2, -1


@dataclass(frozen=True, eq=False)
class Classes:
    """Classes are numbered from 0. A state that lies on no cycle has a negative label."""

    label: Int32s  # by state
    period: Int32s  # by class
    closed: Bools  # by class
    reached: Bools  # by class: whether the start leads to it

    @property
    def recurrent(self) -> Bools:
        """By state: whether it lies in a closed class."""
        return np.append(self.closed, False)[np.maximum(self.label, NO_CYCLE)]

    @property
    def ergodic(self) -> bool:
        return self.period[self.closed].tolist() == [1]

    @property
    def primitive(self) -> bool:
        return self.ergodic and bool(self.recurrent.all())

    def members(self, label: int) -> Ints:
        if len(self.period) < 16:
            return np.flatnonzero(self.label == label)
        order, first = self._sorted
        return order[first[label] : first[label + 1]]

    def closed_in_order(self) -> list[int]:
        """The labels of the closed classes, by their first states."""
        closed = np.flatnonzero(self.closed).tolist()
        return sorted(closed, key=lambda k: self.members(k)[0]) if closed[1:] else closed

    def spread(self, label: int, values: Floats, outside: float = 0.0) -> Floats:
        """Values for the members of a class, as values for all states."""
        full = np.full(len(self.label), outside)
        full[self.members(label)] = values
        return full

    @cached_property
    def _sorted(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.label, kind="stable")
        return order, np.searchsorted(self.label[order], np.arange(len(self.period) + 1))


def find_classes(chain: Chain, start: Floats | None = None, everywhere: bool = True) -> Classes:
    """Without `everywhere`, the states that the start cannot reach stay UNSEEN."""
    size = chain.size
    if _all_positive(chain):
        yes = np.ones(1, dtype=bool)
        return Classes(np.zeros(size, np.int32), np.ones(1, np.int32), yes, yes)
    nodes = size + chain.groups * len(chain.leak)
    label = np.full(nodes, UNSEEN, np.int32)
    scratch = np.empty((7, nodes), np.int32)
    period, closed = np.empty(size, np.int32), np.empty(size, bool)
    graph = (chain.policy, chain.first, chain.target, chain.groups, label, scratch, period, closed)
    roots = np.ones(size, bool) if start is None else start > 0
    count = reached = _search(*graph, roots, 0)
    if everywhere and start is not None:
        count = _search(*graph, ~roots, count)
    return Classes(
        label[:size].copy(),
        period[:count].copy(),
        closed[:count].copy(),
        np.arange(count) < reached,
    )


def _all_positive(chain: Chain) -> bool:
    if chain.is_stored:
        return chain.square is not None
    return len(chain.weight) == chain.pairs * chain.states**2 and bool(chain.policy.min() > 0)


@kernel
def _search(
    policy: Floats,
    first: Indices,
    target: Indices,
    groups: int,
    label: Int32s,
    scratch: Int32s,
    period: Int32s,
    closed: Bools,
    roots: Bools,
    count: int,
) -> int:
    """Label the classes that `roots` lead to, numbering on from `count`; return the new count.

    A step is two edges: from a state to a node (group, control, x), and on to the next state.
    A period is the greatest common divisor of depth[a] + 1 - depth[b] over a class's edges.
    """
    size, controls, rows = roots.size, policy.shape[1], first.size - 1
    states = rows // controls
    width = size // groups
    place, depth, stack = scratch[0], scratch[1], scratch[2]  # the first two by node
    path, cursor, low, cycle = scratch[3], scratch[4], scratch[5], scratch[6]  # by depth
    for root in range(size):
        if not roots[root] or label[root] != UNSEEN:
            continue
        top, height, found = -1, 0, root
        while found >= 0 or top >= 0:
            if found >= 0:
                top += 1
                label[found], place[found], depth[found] = ON_STACK, height, top
                path[top], cursor[top], low[top], cycle[top] = found, 0, height, 0
                stack[height] = found
                height += 1
            node = np.int64(path[top])
            if node < size:
                window, begin, degree = node // states, np.int64(0), np.int64(controls)
                base = size + (window % groups) * rows + node - window * states
            else:
                window, row = divmod(node - size, rows)
                base, begin = window * width, np.int64(first[row])
                degree = np.int64(first[row + 1]) - begin
            # `cycle` holds twice the divisor so far, plus 1 once an edge has left the class.
            found, k, divisor, leaves = -1, np.int64(cursor[top]), cycle[top] >> 1, cycle[top] & 1
            while k < degree:
                if node >= size or policy[window, k] > 0.0:
                    after = base + (k * states if node < size else np.int64(target[begin + k]))
                    if label[after] == UNSEEN:
                        found = after  # this edge is looked at again on the way back
                        break
                    if label[after] != ON_STACK:
                        leaves = 1
                    else:
                        low[top] = min(low[top], place[after])
                        other = abs(top + 1 - depth[after])
                        if depth[after] == top + 1 and path[top + 1] == after:
                            low[top] = min(low[top], low[top + 1])
                            other, leaves = cycle[top + 1] >> 1, leaves | cycle[top + 1] & 1
                        while other and divisor != 2:
                            divisor, other = other, divisor % other
                k += 1
            cursor[top], cycle[top] = k, 2 * divisor + leaves
            if found < 0:
                if low[top] == place[node]:
                    for member in range(place[node], height):
                        label[stack[member]] = count if divisor else NO_CYCLE
                    height = place[node]
                    if divisor:
                        period[count], closed[count] = divisor // 2, not leaves
                        count += 1
                top -= 1
    return count
