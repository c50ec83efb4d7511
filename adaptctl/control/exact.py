"""The exact backward DP: every stage's alpha vectors, within a budget of work."""

import math
from typing import Any, NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.control import envelope
from adaptctl.control.backup import Backup, back_up, new_backup
from adaptctl.control.cross_sum import NO_ROOM, OVER_BUDGET, POINTS, VALUE
from adaptctl.control.envelope import EnvelopeWork
from adaptctl.control.problem import (
    Problem,
    Scale,
    certainty_equivalent,
    disutility,
    pruning_tolerance,
    weigh,
)
from adaptctl.control.sieve import WORK
from adaptctl.jit import bind, inner, kernel

DEFAULT_BUDGET = 8_000_000_000  # a unit of work is about one processor cycle
FIRST_SET = 1 << 15  # numbers that a buffer starts with
MAX_SET = 1 << 20  # numbers in one set of vectors; a backup has room for 15 sets
MAX_STORED = 1 << 24  # numbers in all finished stages
STORE_FULL, REPEATS = -3, -4


class Stages(NamedTuple):
    """W_n is rows first[n] up to first[n + 1]. The last stage is followed by its witnesses."""

    vectors: Floats  # (rows, N)
    controls: Ints  # (rows,)
    first: Ints  # (horizon + 2,)
    spent: Ints  # (horizon + 1,) the work done up to each stage
    stop: Ints  # (1,) why the last call built too few stages
    rate: Floats  # (1,) the centred cost that each stage adds, once they repeat


@inner
def _close_stage(stages: Stages, n: int, size: int, spent: int) -> bool:
    """Make room for W_n, or else record why it is not finished."""
    if size < 0 or stages.first[n] + 2 * size > stages.controls.size:
        stages.stop[0] = size if size < 0 else STORE_FULL
        return False
    stages.first[n + 1], stages.spent[n] = stages.first[n] + size, stages.spent[n - 1] + spent
    return True


@inner
def _adding(scale: Scale, cost: float) -> tuple[float, float]:
    """The factor and the term that add a sure cost to a disutility."""
    return math.exp(cost / scale.gamma), disutility(scale, cost) if scale.additive else 0.0


@inner
def _repeats(scale: Scale, stages: Stages, n: int) -> bool:
    """Whether W_n is W_{n-1} plus a sure cost, which goes to `rate`.

    Without a discount every later stage then adds the same cost.
    """
    vectors, first = stages.vectors, stages.first
    before = after = math.inf
    for k in range(first[n - 1], first[n]):
        before = min(before, vectors[k, 0])
    for k in range(first[n], first[n + 1]):
        after = min(after, vectors[k, 0])
    stages.rate[0] = certainty_equivalent(scale, after) - certainty_equivalent(scale, before)
    tolerance = 0.1 * pruning_tolerance(scale)
    for stage, other, sign in (n, n - 1, 1), (n - 1, n, -1):
        factor, term = _adding(scale, sign * stages.rate[0])
        for k in range(first[stage], first[stage + 1]):
            covered, rival = False, first[other]
            while not covered and rival < first[other + 1]:
                covered = True
                for i in range(vectors.shape[1]):
                    slack = tolerance if scale.additive else tolerance * abs(vectors[k, i])
                    covered &= factor * vectors[rival, i] + term <= vectors[k, i] + slack
                rival += 1
            stages.spent[n] += 2 * (rival - first[other]) * vectors.shape[1]
            if not covered:
                return False
    return True


@kernel
def _plan_chains(
    problem: Problem, work: EnvelopeWork, stages: Stages, budget: int, done: int, wanted: int
) -> int:
    controls, _, outputs = problem.emission.shape
    value, size = work.chains[envelope.VALUE], stages.first[done + 1] - stages.first[done]
    for k in range(size):
        for i in range(2):
            value[k, i] = stages.vectors[stages.first[done] + k, i]
    for n in range(done + 1, wanted + 1):
        if n == done + 1 or problem.discount < 1:
            weigh(problem, problem.horizon - n, work.weight, work.offset)
        spent = 10 * controls * outputs * (outputs + 5) * size
        within = stages.spent[n - 1] + spent <= budget
        size = envelope.back_up_chain(problem, work, size) if within else OVER_BUDGET
        if not _close_stage(stages, n, size, spent):
            return n - 1
        for k in range(size):
            row = stages.first[n] + k
            stages.vectors[row, 0], stages.vectors[row, 1] = value[k, 0], value[k, 1]
            stages.controls[row] = int(value[k, envelope.CONTROL])
    return wanted


@kernel
def _plan_sets(
    problem: Problem, work: Backup, stages: Stages, budget: int, done: int, wanted: int
) -> int:
    sieve, control_start, first = work.sets.sieve, work.sets.control_start, stages.first
    value, witnesses = work.sets.tables[VALUE], work.sets.tables[VALUE + POINTS]
    size = first[done + 1] - first[done]
    for k in range(size):
        for i in range(value.shape[0]):
            value[i, k] = stages.vectors[first[done] + k, i]
            witnesses[i, k] = stages.vectors[first[done + 1] + k, i] if done else 1.0
    for n in range(done + 1, wanted + 1):
        if n == done + 1 or problem.discount < 1:
            weigh(problem, problem.horizon - n, work.weight, work.offset)
        sieve.tally[WORK] = 8 * work.weight.size
        size = back_up(problem, work, size, budget - stages.spent[n - 1])
        if not _close_stage(stages, n, size, sieve.tally[WORK]):
            return n - 1
        for k in range(size):
            for i in range(value.shape[0]):
                stages.vectors[first[n] + k, i] = value[i, k]
                stages.vectors[first[n + 1] + k, i] = witnesses[i, k]
            u = 0
            while control_start[u + 1] <= sieve.chosen[k]:
                u += 1
            stages.controls[first[n] + k] = u
        if problem.discount == 1 and n + 4 < problem.horizon and _repeats(problem.scale, stages, n):
            stages.stop[0] = REPEATS
            return n
    return wanted


class ExactPlanner:
    """Builds W_1, W_2, ... for the model that is in `problem` at the time.

    Buffers grow on demand and are then reused, so a replan allocates nothing. Neither the vectors
    nor the work counted depend on the buffers' sizes or on earlier replans.
    """

    memory: tuple[np.ndarray, ...] = ()  # what a resumed run has to restore

    def __init__(self, problem: Problem, budget: int = DEFAULT_BUDGET) -> None:
        self.problem, self.budget = problem, int(min(budget, 1 << 62))
        self.finished = self._built = 0  # stages after those built repeat the last
        states = problem.final.size
        rows = max(FIRST_SET // states, 16)
        self._stages = Stages(
            np.empty((rows, states)),
            np.empty(rows, np.int64),
            np.zeros(problem.horizon + 2, np.int64),
            np.zeros(problem.horizon + 1, np.int64),
            np.zeros(1, np.int64),
            np.zeros(1),
        )
        self._stages.vectors[0], self._stages.controls[0] = problem.final, -1
        self._stages.first[1] = 1
        self._capacity = min(rows, 2048)
        self._bind()

    def plan(self, stages: int) -> int:
        """Build W_1 to W_stages. Gives how many of them the budget and the memory limits allow."""
        if not 0 <= stages <= self.problem.horizon:
            raise ValueError(f"cannot build {stages} stages at horizon {self.problem.horizon}")
        done = self._advance(0, stages)
        while done < stages and self._grow():
            done = self._advance(done, stages)
        self._built = done
        self.finished = stages if done == stages or self._stages.stop[0] == REPEATS else done
        return self.finished

    def stage(self, n: int) -> tuple[Floats, Ints]:
        """W_n as rows of disutilities, and each row's first control (-1 in W_0).

        The next `plan` may overwrite both arrays.
        """
        if not 0 <= n <= self.finished:
            raise IndexError(f"stage {n} is not among the {self.finished} finished")
        stages, built = self._stages, min(n, self._built)
        rows = slice(stages.first[built], stages.first[built + 1])
        vectors = stages.vectors[rows]
        if n > built:
            factor, term = _adding(self.problem.scale, (n - built) * stages.rate[0])
            vectors = factor * vectors + term
        return vectors, stages.controls[rows]

    @property
    def work(self) -> int:
        """What the finished stages of the last plan took from the budget."""
        return int(self._stages.spent[self._built])

    def _bind(self) -> None:
        build: Any = _plan_sets
        new_work: Any = new_backup
        if self.problem.final.size == 2:
            build, new_work = _plan_chains, envelope.new_envelope_work
        self._work = new_work(self.problem, self._capacity)
        self._advance = bind(build, (self.problem, self._work, self._stages, self.budget), 0, 0)

    def _grow(self) -> bool:
        """Enlarge the buffer that stopped the last call, if one did and its limit allows."""
        stages, states = self._stages, self.problem.final.size
        if stages.stop[0] == NO_ROOM and self._capacity < MAX_SET // states:
            self._capacity = min(8 * self._capacity, MAX_SET // states)
        elif stages.stop[0] == STORE_FULL and len(stages.controls) < MAX_STORED // states:
            used = len(stages.controls)
            rows = min(8 * used, MAX_STORED // states)
            vectors, controls = np.empty((rows, states)), np.empty(rows, np.int64)
            vectors[:used], controls[:used] = stages.vectors, stages.controls
            self._stages = stages._replace(vectors=vectors, controls=controls)
        else:
            return False
        self._bind()
        return True
