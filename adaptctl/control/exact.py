"""The exact backward DP: every stage's alpha vectors, within a budget of work."""

from typing import Any, NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.control import backup, envelope
from adaptctl.control.backup import NO_ROOM, OVER_BUDGET, Backup
from adaptctl.control.envelope import EnvelopeWork
from adaptctl.control.problem import Problem, weigh
from adaptctl.jit import bind, inner, kernel

DEFAULT_BUDGET = 10_000_000_000  # a unit of work is about one processor cycle
MAX_SET = 1 << 21  # numbers in one set of vectors, of which a backup holds 13
MAX_STORED = 1 << 24  # numbers in all finished stages
STORE_FULL = -3


class Stages(NamedTuple):
    vectors: Floats  # (rows, N); W_n is rows first[n] up to first[n + 1]
    controls: Ints  # (rows,)
    first: Ints  # (horizon + 2,)
    spent: Ints  # (horizon + 1,) the work done up to each stage
    stop: Ints  # (1,) why the last call finished too few stages


@inner
def _close_stage(stages: Stages, n: int, size: int, spent: int) -> bool:
    """Make room for W_n, or else record why it is not finished."""
    if size < 0 or stages.first[n] + size > stages.controls.size:
        stages.stop[0] = size if size < 0 else STORE_FULL
        return False
    stages.first[n + 1], stages.spent[n] = stages.first[n] + size, stages.spent[n - 1] + spent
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
    value, size = work.sets[backup.VALUE], stages.first[done + 1] - stages.first[done]
    for k in range(size):
        for i in range(value.shape[0]):
            value[i, k] = stages.vectors[stages.first[done] + k, i]
    for n in range(done + 1, wanted + 1):
        if n == done + 1 or problem.discount < 1:
            weigh(problem, problem.horizon - n, work.weight, work.offset)
        size, spent = backup.back_up(problem, work, size, budget - stages.spent[n - 1])
        if not _close_stage(stages, n, size, spent):
            return n - 1
        for k in range(size):
            for i in range(value.shape[0]):
                stages.vectors[stages.first[n] + k, i] = value[i, k]
            stages.controls[stages.first[n] + k] = work.control[work.sieve.chosen[k]]
    return wanted


class ExactPlanner:
    """Builds W_1, W_2, ... for the model that is in `problem` at the time.

    Buffers grow on demand and are then reused, so a replan allocates nothing. Neither the vectors
    nor the work counted depend on the buffers' sizes or on earlier replans.
    """

    memory: tuple[np.ndarray, ...] = ()  # what a resumed run has to restore

    def __init__(self, problem: Problem, budget: int = DEFAULT_BUDGET) -> None:
        self.problem, self.budget = problem, int(min(budget, 1 << 62))
        self.finished = 0
        states = problem.final.size
        rows = max((1 << 15) // states, 16)
        self._stages = Stages(
            np.empty((rows, states)),
            np.empty(rows, np.int64),
            np.zeros(problem.horizon + 2, np.int64),
            np.zeros(problem.horizon + 1, np.int64),
            np.zeros(1, np.int64),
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
        self.finished = done
        return int(done)

    def stage(self, n: int) -> tuple[Floats, Ints]:
        """W_n as rows of disutilities, and each row's first control (-1 in W_0).

        These are views, which the next `plan` overwrites.
        """
        if not 0 <= n <= self.finished:
            raise IndexError(f"stage {n} is not among the {self.finished} finished")
        stages = self._stages
        rows = slice(stages.first[n], stages.first[n + 1])
        return stages.vectors[rows], stages.controls[rows]

    @property
    def work(self) -> int:
        """What the finished stages of the last plan took from the budget."""
        return int(self._stages.spent[self.finished])

    def _bind(self) -> None:
        build: Any = _plan_sets
        new_work: Any = backup.new_backup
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
