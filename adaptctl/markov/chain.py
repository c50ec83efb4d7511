"""A Markov chain as an operator: `v @ T` and `T @ v`, with no stored matrix where T shifts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adaptctl._numba.jit import kernel
from adaptctl.arrays import Floats, Ints
from adaptctl.model.moves import spans

Indices = NDArray[np.uint32]  # unsigned, so that kernels need not test for negative ones
MAX_EDGES = 20_000_000  # in a stored matrix that stands in for a shift
TILE = 1024  # states that a forward step keeps in the nearest cache


def totals(bins: Any, weights: Floats, count: int) -> Floats:
    """The sum of the weights in each bin."""
    return np.asarray(np.bincount(bins, weights, count), dtype=np.float64)


@dataclass(frozen=True, eq=False)
class Chain:
    """State `w * N + x` draws control u from `policy[w]`, then an entry of row `u * N + x`.

    An entry's target is `pair * N + j`; the window drops its oldest pair and takes the new one.
    Windows that differ only in their oldest pair share all that follows the control, so a step
    costs P + N operations a state, not P * N * M. A stored matrix is the case of one window and
    one control, in compressed rows. With `members`, this is the chain among those states alone.
    """

    policy: Floats  # (windows, P)
    pairs: int
    first: Indices  # (P * N + 1,) where each row's entries begin
    target: Indices
    weight: Floats
    cost: Floats
    leak: Floats  # (P * N,) the probability of a row's entries that were left out
    members: Ints | None = None

    @classmethod
    def stored(
        cls, first: Ints, target: Ints, weight: Floats, cost: Floats, leak: Floats | None = None
    ) -> "Chain":
        leak = np.zeros(len(first) - 1) if leak is None else leak
        rows, columns = first.astype(np.uint32), target.astype(np.uint32, copy=False)
        return cls(np.ones((1, 1)), 1, rows, columns, weight, cost, leak)

    @property
    def states(self) -> int:
        """N."""
        return len(self.leak) // self.policy.shape[1]

    @property
    def groups(self) -> int:
        """The number of windows without their oldest pair."""
        return len(self.policy) // self.pairs

    @property
    def full_size(self) -> int:
        return len(self.policy) * self.states

    @property
    def size(self) -> int:
        return self.full_size if self.members is None else len(self.members)

    @property
    def is_stored(self) -> bool:
        return self.policy.size == 1 and self.members is None

    @property
    def work(self) -> int:
        """The operations in one step."""
        return self.full_size * (self.policy.shape[1] + 1) + self.groups * len(self.weight)

    @cached_property
    def rows(self) -> Ints:
        """The row of each entry."""
        return np.repeat(np.arange(len(self.leak)), np.diff(self.first))

    @cached_property
    def chosen(self) -> Floats:
        """Scratch (groups, P * N). After `forward`: the distribution of (group, control, state)."""
        return np.empty((self.groups, len(self.leak)))

    @cached_property
    def square(self) -> Floats | None:
        """A stored matrix in which every entry is present, as an array for BLAS."""
        size = self.size
        if not self.is_stored or len(self.weight) != size * size:
            return None
        in_order = self.target.reshape(size, size) == np.arange(size, dtype=np.uint32)
        return self.weight.reshape(size, size) if in_order.all() else None

    def forward(self, law: Floats) -> Floats:
        """Overwrite `law` with `law @ T`."""
        if self.square is not None:
            self.chosen[0] = law
            return np.matmul(self.chosen[0], self.square, out=law)
        full = self.embedded(law)
        _forward(self.policy, self.first, self.target, self.weight, self.chosen, full)
        return self.extracted(full, law)

    def backward(self, values: Floats) -> Floats:
        """Overwrite `values` with `T @ values`."""
        if self.square is not None:
            return np.matmul(self.square, values, out=values)
        full = self.embedded(values)
        _backward(self.policy, self.first, self.target, self.weight, self.chosen, full)
        return self.extracted(full, values)

    def embedded(self, values: Floats, outside: float = 0.0) -> Floats:
        if self.members is None:
            return values
        full = np.full(self.full_size, outside)
        full[self.members] = values
        return full

    def extracted(self, full: Floats, out: Floats) -> Floats:
        return full if self.members is None else np.take(full, self.members, out=out, mode="clip")

    def weighted(self, factors: Floats) -> "Chain":
        """The matrix with each entry multiplied by its factor."""
        return replace(self, weight=self.weight * factors)

    def expected(self, by_entry: Floats) -> Floats:
        """For each state, the mean over its next step of a number that each entry carries."""
        by_row = totals(self.rows, self.weight * by_entry, len(self.leak))
        full = (self.policy @ by_row.reshape(self.policy.shape[1], -1)).ravel()
        return full if self.members is None else full[self.members]

    def flows(self, law: Floats, values: Floats | None = None) -> Floats:
        """How often each entry is taken in a step from `law`, times `values` at its target."""
        self.forward(law.copy())
        if values is None:
            return self.chosen.sum(axis=0)[self.rows] * self.weight
        after, flows = self.embedded(values).reshape(self.groups, -1), np.zeros(len(self.weight))
        stride = max(1, 500_000 // len(flows))
        for first in range(0, self.groups, stride):
            some = slice(first, first + stride)
            flows += np.einsum("ge,ge->e", self.chosen[some, self.rows], after[some, self.target])
        return flows * self.weight

    def as_paid(self) -> "Chain":
        """The same chain, with an ordinary cost on each entry that is never taken within it."""
        if self.is_stored or (self.members is None and self.policy.any(axis=0).all()):
            return self
        everywhere = np.ones(self.size)
        certain = replace(self, weight=np.ones(len(self.weight)))  # so that no flow underflows
        paid = certain.flows(everywhere, None if self.members is None else everywhere) > 0
        return replace(self, cost=np.where(paid, self.cost, self.cost[paid.argmax()]))

    @cached_property
    def edges(self) -> int:
        """How many transitions leave these states."""
        lengths = np.diff(self.first).reshape(self.policy.shape[1], -1)
        if self.members is None:
            return int(np.count_nonzero(self.policy, axis=0) @ lengths.sum(axis=1, dtype=np.int64))
        window, state = np.divmod(self.members, self.states)
        return sum(
            int(row[state][self.policy[window, u] > 0].sum()) for u, row in enumerate(lengths)
        )

    def smallest_probability(self) -> float:
        """The least positive entry of T."""
        by_row = np.minimum.reduceat(self.weight, self.first[:-1]).reshape(self.policy.shape[1], -1)
        by_control = np.where(self.policy > 0, self.policy, np.inf).min(axis=0)
        return float((by_control * by_row.min(axis=1)).min())

    def among(self, members: Ints) -> "Chain":
        """The chain among these sorted states, stored where that makes its steps cheaper."""
        if len(members) == self.full_size:
            return self
        part = replace(self, members=members)
        cheaper = self.is_stored or part.edges <= min(2 * self.work, MAX_EDGES)
        return part.as_stored() if cheaper else part

    def as_stored(self) -> "Chain":
        if self.is_stored:
            return self
        members = np.arange(self.size) if self.members is None else self.members
        source, window, entry, weight = self.moves(members)
        target = (window % self.groups) * (self.pairs * self.states) + self.target[entry]
        leak = np.zeros(len(members))
        if self.leak.any():
            leak += (self.policy @ self.leak.reshape(self.policy.shape[1], -1)).ravel()[members]
        if self.members is not None:
            place = np.minimum(np.searchsorted(members, target), len(members) - 1)
            inside = members[place] == target
            leak += totals(source[~inside], weight[~inside], len(members))
            source, target, entry, weight = (a[inside] for a in (source, place, entry, weight))
        first = np.searchsorted(source, np.arange(len(members) + 1))
        return Chain.stored(first, target, weight, self.cost[entry], leak)

    def moves(self, members: Ints) -> tuple[Ints, Ints, Ints, Floats]:
        """Each transition from `members`: its source's place there, window, entry, probability."""
        window, state = np.divmod(members, self.states)
        source, control = np.nonzero(self.policy[window])
        window, row = window[source], control * self.states + state[source]
        begin = self.first[row].astype(np.int64)
        length = self.first[row + 1] - begin
        entry = spans(begin, length)[1]
        weight = np.repeat(self.policy[window, control], length) * self.weight[entry]
        return np.repeat(source, length), np.repeat(window, length), entry, weight

    def dense(self) -> Floats:
        stored, n = self.as_stored(), self.size
        return totals(stored.rows * n + stored.target, stored.weight, n * n).reshape(n, n)


@kernel
def _forward(
    policy: Floats, first: Indices, target: Indices, weight: Floats, chosen: Floats, law: Floats
) -> None:
    groups, controls = chosen.shape[0], policy.shape[1]
    states, pairs = chosen.shape[1] // controls, policy.shape[0] // groups
    width = pairs * states
    # The innermost loops run over a tile of groups, since N and P are often too short to pay.
    tile = TILE // width if width <= TILE // 32 else 1
    for low in range(0, groups, tile):
        count, into = min(tile, groups - low), chosen[low:]
        for g in range(count):
            for row in range(controls * states):
                into[g, row] = 0.0
        for oldest in range(pairs):
            mu, before = policy[oldest * groups + low :], law[(oldest * groups + low) * states :]
            for u in range(controls):
                if count == 1:
                    for x in range(states):
                        into[0, np.uint64(u * states + x)] += mu[0, u] * before[x]
                    continue
                for x in range(states):
                    row = u * states + x
                    for g in range(count):
                        into[g, row] += mu[g, u] * before[np.uint64(g * states + x)]
    for low in range(0, groups, tile):
        count, mass, after = min(tile, groups - low), chosen[low:], law[low * width :]
        for k in range(count * width):
            after[k] = 0.0
        for row in range(controls * states):
            entries = range(np.uint64(first[row]), np.uint64(first[row + 1]))
            if count == 1:
                share = mass[0, row]
                for e in entries:
                    after[target[e]] += share * weight[e]
                continue
            for e in entries:
                to, share = np.uint64(target[e]), weight[e]
                for g in range(count):
                    after[np.uint64(g * width) + to] += mass[g, row] * share


@kernel
def _backward(
    policy: Floats, first: Indices, target: Indices, weight: Floats, chosen: Floats, values: Floats
) -> None:
    groups, controls = chosen.shape[0], policy.shape[1]
    states, pairs = chosen.shape[1] // controls, policy.shape[0] // groups
    width = pairs * states
    for group in range(groups):
        after = values[group * width : (group + 1) * width]
        for row in range(controls * states):
            total = 0.0
            for e in range(np.uint64(first[row]), np.uint64(first[row + 1])):
                total += weight[e] * after[target[e]]
            chosen[group, row] = total
    for oldest in range(pairs):
        for group in range(groups):
            window = np.uint64(oldest * groups + group)
            for x in range(states):
                total = 0.0
                for u in range(controls):
                    total += policy[window, u] * chosen[group, np.uint64(u * states + x)]
                values[window * np.uint64(states) + np.uint64(x)] = total
