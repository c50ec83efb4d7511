"""Hands a study's missing runs to a pool in batches, and stores what comes back."""

import math
import time
from collections import deque
from collections.abc import Collection
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import closing
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from adaptctl.analysis.logbook import STEP_SECONDS
from adaptctl.arrays import Ints
from adaptctl.errors import InputError
from adaptctl.progress import Progress, announce
from adaptctl.studies.batch import Outcome, message, rehearse, run_batch
from adaptctl.studies.plan import Job, StudyPlan
from adaptctl.studies.pools import LocalPool, Pool, can_fork, local_cores, this_process
from adaptctl.studies.store import Store

BATCH_SECONDS = 0.8
SECONDS_PER_SLOT = 0.005  # batches grow with a cluster, so that its scheduler keeps up
WORTH_WORKERS = 2.0  # seconds of work that repay starting processes
RUN_SECONDS = 1e-3
ROLL_CALL_SECONDS = 3.0  # without a result, after which a pool is asked for its workers
ALONE, LAST_CHANCE = 2, 3  # deaths of a worker after which a run goes by itself, and fails
DIED = "its worker process died three times: it crashed, was killed or ran out of memory"


class Piece(NamedTuple):
    job: Job
    replicates: Ints
    deaths: int = 0  # of workers, while it was submitted


class Dispatch:
    def __init__(
        self, plan: StudyPlan, store: Store, progress: Progress, needed: list[str]
    ) -> None:
        """The modules that are `needed` afterwards are imported while the workers are busy."""
        self._needed = deque(needed)
        self._work, self._store, self._progress = plan.work, store, progress
        pieces = (Piece(job, store.missing(job)) for job in plan.jobs.values())
        self._backlog = deque(piece for piece in pieces if piece.replicates.size)
        self._suspects: deque[Piece] = deque()
        self.runs = self._waiting = sum(piece.replicates.size for piece in self._backlog)
        self._steps = sum(job.steps * replicates.size for job, replicates, _ in self._backlog)
        self._steps_done, self._batch_size = 0, 1

    def run_locally(self, workers: int | None) -> None:
        """Users' code always gets new processes: they read it afresh, and survive its crashes."""
        count, fork = min(workers or local_cores(), self.runs), False
        if self._backlog and not self._work.code:
            fork, slowest = can_fork(), max(STEP_SECONDS.values())
            guess = sum(
                replicates.size * (RUN_SECONDS + job.steps * STEP_SECONDS.get(job.engine, slowest))
                for job, replicates, _ in self._backlog
            )
            self._rehearse(this_process())
            if count == 1 or (workers is None and not fork and guess < WORTH_WORKERS):
                self._drain(this_process(), math.inf if count == 1 else WORTH_WORKERS)
        if self._backlog:
            with closing(LocalPool(count, fork)) as pool:
                if self._work.code:
                    self._rehearse(pool)
                self._drain(pool)

    def run(self, pool: Pool) -> None:
        self._rehearse(pool)
        self._drain(pool)

    def _drain(self, pool: Pool, for_seconds: float = math.inf) -> None:
        flying: dict[Future[Any], list[Piece]] = {}
        stop = time.monotonic() + for_seconds
        while flying or ((self._backlog or self._suspects) and time.monotonic() < stop):
            self._progress(f"Running {self.runs:,} runs", self._steps_done, self._steps)
            self._submit(pool, flying)
            if self._needed and self._steps_done > self._steps / 2:
                import_module(self._needed.popleft())
            self._collect(pool, flying)

    def _rehearse(self, pool: Pool) -> None:
        self._progress("Loading (a first use compiles, which takes a while)", 0, None)
        recipes = {job.kernels: job.recipe for job, _, _ in reversed(self._backlog)}
        future = _submitted(pool, rehearse, message(self._work, list(recipes.values())))
        self._wait(pool, [future])
        if _died(pool, future):
            pool.recover()

    def _wait(
        self, pool: Pool, futures: Collection[Future[Any]], until: str = ALL_COMPLETED
    ) -> set[Future[Any]]:
        """Those that have ended. A cluster's workers may yet come, so it is waited for."""
        deserted = False
        while True:
            ended, waiting = wait(futures, ROLL_CALL_SECONDS, until)
            if not waiting or (ended and until == FIRST_COMPLETED):
                return ended
            was_deserted, deserted = deserted, not pool.has_workers
            if deserted and not was_deserted:
                self._progress("Waiting for the cluster's workers", 0, None)
                announce(
                    "The cluster has no workers. The study goes on when one joins; "
                    "with a folder, Ctrl-C keeps the runs that have finished."
                )

    def _submit(self, pool: Pool, flying: dict[Future[Any], list[Piece]]) -> None:
        while len(flying) < pool.slots and (self._backlog or self._suspects):
            alone = bool(self._suspects) and self._suspects[0].deaths >= ALONE
            if any(alone or pieces[0].deaths >= ALONE for pieces in flying.values()):
                return
            pieces = [self._suspects.popleft()] if self._suspects else self._take(pool.slots)
            seconds = max(BATCH_SECONDS, pool.slots * SECONDS_PER_SLOT)
            orders = [(piece.job.recipe, piece.replicates) for piece in pieces]
            flying[_submitted(pool, run_batch, message(self._work, orders, seconds))] = pieces

    def _take(self, slots: int) -> list[Piece]:
        """Batches shrink toward the end, so that the workers finish together."""
        room, pieces = max(1, min(self._batch_size, self._waiting // slots)), []
        while room and self._backlog:
            job, replicates, _ = self._backlog.popleft()
            if replicates.size > room:
                self._backlog.appendleft(Piece(job, replicates[room:]))
            pieces.append(Piece(job, replicates[:room]))
            room -= pieces[-1].replicates.size
            self._waiting -= pieces[-1].replicates.size
        return pieces

    def _collect(self, pool: Pool, flying: dict[Future[Any], list[Piece]]) -> None:
        ended = self._wait(pool, flying, FIRST_COMPLETED)
        broken = any(f.cancelled() or f.exception() for f in ended)
        if broken:  # one death takes a local pool's other batches with it
            ended = self._wait(pool, flying)
        outcomes: list[tuple[Job, Outcome]] = []
        try:
            for future in sorted(ended, key=lambda f: f.cancelled() or bool(f.exception())):
                pieces = flying.pop(future)
                if _died(pool, future):
                    outcomes += self._suspect(pieces)
                else:
                    outcomes += self._settle(pieces, future.result())
        finally:
            self._store.add(outcomes)
        self._steps_done += sum(job.steps * outcome.tried for job, outcome in outcomes)
        if broken:
            pool.recover()

    def _settle(self, pieces: list[Piece], outcomes: list[Outcome]) -> list[tuple[Job, Outcome]]:
        """What the batch had no time for goes back to the front of the backlog."""
        tried = [outcome.tried for outcome in outcomes] + [0] * (len(pieces) - len(outcomes))
        left = [Piece(p.job, p.replicates[n:]) for p, n in zip(pieces, tried, strict=True)]
        left = [piece for piece in left if piece.replicates.size]
        self._backlog.extendleft(reversed(left))
        self._waiting += sum(piece.replicates.size for piece in left)
        self._batch_size = sum(tried) if left else max(self._batch_size, 4 * sum(tried))
        return [(piece.job, outcome) for piece, outcome in zip(pieces, outcomes, strict=False)]

    def _suspect(self, pieces: list[Piece]) -> list[tuple[Job, Outcome]]:
        """A pool cannot say which run killed a worker. Each is tried again, and at last alone."""
        failed = []
        for job, replicates, deaths in pieces:
            if deaths + 1 == LAST_CHANCE:
                nothing = np.zeros(0, np.int64), np.zeros(0)
                failed.append((job, Outcome(1, *nothing, {int(replicates[0]): DIED})))
            else:
                self._suspects += (Piece(job, one, deaths + 1) for one in replicates[:, None])
        return failed


def _submitted(pool: Pool, function: Any, arguments: tuple[Any, ...]) -> Future[Any]:
    try:
        return pool.executor.submit(function, *arguments)
    except Exception as error:  # a pool that broke a moment ago
        future: Future[Any] = Future()
        future.set_exception(error)
        return future


def _died(pool: Pool, future: Future[Any]) -> bool:
    """Whether its worker died. Any other fault is one of the pool, and stops the study."""
    try:
        error = future.exception()
    except CancelledError:
        error = CancelledError("the cluster dropped the work, or was lost")
    if error is None or pool.survives(error):
        return error is not None
    cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    raise InputError(
        f"the workers cannot go on: {cause}. Runs that finished are kept in the study's folder"
    ) from error
