"""One step forward from an information state, through G[u, y] kept as two sparse factors.

A *move* takes mass from a state to a middle node, and a *link* takes it on to an output and a next
state. A middle node is a control and a next state, unless costs under risk depend on the output;
then each move has its own. On a dense model this does N * (N + M) work where G would do N * N * M.
"""

import math
from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import kernel
from adaptctl.arrays import Floats, Ints
from adaptctl.errors import InputError
from adaptctl.planning.problem import Problem, move_cells, move_probabilities, stage_weights

MAX_STAGED = 40_000_000  # numbers kept for all stages together


class SparseFactors(NamedTuple):
    """Arrays by stage have one row where all stages are alike."""

    move_start: Ints  # (N * P + 1,) by state, then control
    move_middle: Ints
    move_weight: Floats  # (stages, moves)
    link_start: Ints  # (P * M + 1,) by control, then output
    link_middle: Ints
    link_state: Ints  # ascending within a pair
    link_weight: Floats  # (stages, links)
    offset: Floats  # (stages, P, N)
    middle: Floats  # scratch


class Images(NamedTuple):
    """sigma @ G[u, y] for each pair u * M + y, and last of all sigma itself, without zeros."""

    start: Ints  # (P * M + 2,)
    state: Ints
    mass: Floats
    total: Floats  # (P * M + 1,)
    immediate: Floats  # (P,) sigma . offset[u]

    def normalised(self, pair: int, states: int) -> Floats:
        sigma, entries = np.zeros(states), slice(self.start[pair], self.start[pair + 1])
        sigma[self.state[entries]] = self.mass[entries] / self.total[pair]
        return sigma


class Factors:
    """A problem's factors."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        controls, states, outputs = problem.emission.shape
        pair = np.repeat(np.arange(controls * outputs, dtype=np.int32), np.diff(problem.start))
        by_state = (problem.source.astype(np.int64) * controls + pair // outputs) * states
        _, self._entries, move = np.unique(
            by_state + problem.target, return_index=True, return_inverse=True
        )
        u, i, j = move_cells(problem, self._entries)
        self._levels, neutral = problem.level[self._entries], math.isinf(problem.scale.gamma)
        self._on_moves = neutral or bool((self._levels[move] == problem.level).all())
        if self._on_moves:
            shown = np.zeros((controls * outputs, states), dtype=bool)
            shown[pair, problem.target] = True
            link_pair, link_state = np.nonzero(shown)
            move_middle, link_middle = u * states + j, link_pair // outputs * states + link_state
        else:
            order = np.lexsort((problem.target, pair))
            link_pair, link_state = pair[order], problem.target[order].astype(np.int64)
            move_middle, link_middle, self._levels = (
                np.arange(u.size),
                move[order],
                problem.level[order],
            )
        self._links = (link_pair // outputs, link_state, link_pair % outputs)
        self._growth = problem.growth[:1] if neutral else problem.growth

        staged = len(self._growth) * self._levels.size + problem.horizon * controls * states
        if staged > MAX_STAGED:
            raise InputError(
                f"horizon: point-based planning over {problem.horizon:,} stages of this model "
                f"needs {staged:,} numbers; the limit is {MAX_STAGED:,}. Shorten the horizon"
            )
        self.steps = SparseFactors(
            np.searchsorted(i * controls + u, np.arange(states * controls + 1)),
            move_middle,
            np.empty((len(self._growth) if self._on_moves else 1, u.size)),
            np.searchsorted(link_pair, np.arange(controls * outputs + 1)),
            link_middle,
            np.ascontiguousarray(link_state),
            np.empty((1 if self._on_moves else len(self._growth), link_state.size)),
            np.empty((len(problem.gain), controls, states)),
            np.empty(move_middle.max() + 1),
        )
        self.images = Images(
            np.zeros(controls * outputs + 2, dtype=np.int64),
            np.empty(link_state.size + states, dtype=np.int64),
            np.empty(link_state.size + states),
            np.empty(controls * outputs + 1),
            np.empty(controls),
        )
        self.refresh()

    def refresh(self) -> None:
        """Take up the model that is now in the problem."""
        problem, steps = self._problem, self.steps
        steps.move_weight[:] = move_probabilities(problem, self._entries)
        steps.link_weight[:] = problem.emission[self._links]
        costed = steps.move_weight if self._on_moves else steps.link_weight
        costed *= self._growth[:, self._levels]
        for stage, offset in enumerate(steps.offset):
            offset[:] = stage_weights(problem, stage)[1]

    def dense_moves(self, stage: int) -> Floats | None:
        """(P, N, N), if every move is possible and has one cost."""
        controls, states, _ = self._problem.emission.shape
        weights = self.steps.move_weight[min(stage, len(self.steps.move_weight) - 1)]
        if not self._on_moves or weights.size < controls * states**2:
            return None
        return weights.reshape(states, controls, states).swapaxes(0, 1)


@kernel
def spread(steps: SparseFactors, images: Images, stage: int, sigma: Floats) -> int:
    """Fill `images` for this sigma, and return the work done."""
    controls, pairs, middle = images.immediate.size, images.total.size - 1, steps.middle
    move_weight = steps.move_weight[min(stage, len(steps.move_weight) - 1)]
    link_weight = steps.link_weight[min(stage, len(steps.link_weight) - 1)]
    offset = steps.offset[min(stage, len(steps.offset) - 1)]
    for m in range(middle.size):
        middle[m] = 0.0
    for u in range(controls):
        images.immediate[u] = 0.0
    work = link_weight.size + sigma.size
    for i in range(sigma.size):
        if sigma[i] > 0:
            for u in range(controls):
                images.immediate[u] += sigma[i] * offset[u, i]
            first, last = steps.move_start[i * controls], steps.move_start[(i + 1) * controls]
            mass, weights = sigma[i], move_weight[first:]
            if last - first == middle.size:  # all of them, in order
                for m in range(middle.size):
                    middle[m] += mass * weights[m]
            else:
                for e in range(first, last):
                    middle[steps.move_middle[e]] += mass * move_weight[e]
            work += last - first

    end = 0
    for pair in range(pairs):
        total, previous = 0.0, -1
        for e in range(steps.link_start[pair], steps.link_start[pair + 1]):
            mass = middle[steps.link_middle[e]] * link_weight[e]
            if mass > 0:
                if steps.link_state[e] != previous:
                    previous = steps.link_state[e]
                    images.state[end], images.mass[end] = previous, 0.0
                    end += 1
                images.mass[end - 1] += mass
                total += mass
        images.start[pair + 1], images.total[pair] = end, total
    for i in range(sigma.size):
        if sigma[i] > 0:
            images.state[end], images.mass[end] = i, sigma[i]
            end += 1
    images.start[pairs + 1], images.total[pairs] = end, 1.0
    return work
