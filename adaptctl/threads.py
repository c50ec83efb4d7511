"""Independent pieces of work on every core. Kernels and NumPy release the GIL, so threads do."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from threading import Event
from typing import Any, TypeVar

from adaptctl.progress import Progress, silent

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_confined = ContextVar("confined", default=False)
_unwanted: ContextVar[Event | None] = ContextVar("unwanted", default=None)


def thread_count() -> int:
    """The cores that this process may run on; or one, where other work already fills them."""
    if _confined.get():
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    """For `ordered_map` and for BLAS, whose sums then do not depend on the machine's size."""
    if _confined.get():
        yield
        return
    before = _confined.set(True)
    try:
        with _libraries().limit(limits=1):
            yield
    finally:
        _confined.reset(before)


def give_way() -> None:
    """A long piece calls this now and then, to end soon after Ctrl-C or another's error."""
    if (unwanted := _unwanted.get()) and unwanted.is_set():
        raise KeyboardInterrupt


def ordered_map(
    work: Callable[[Item], Answer],
    items: Iterable[Item],
    progress: Progress = silent,
    stage: str = "",
) -> list[Answer]:
    """`list(map(work, items))`, with the same answers and first error on any number of cores.

    So `work` must change nothing that another piece reads. Only the caller's thread reports.
    """
    from concurrent.futures import ThreadPoolExecutor

    items, answers = list(items), list[Answer]()
    threads = min(thread_count(), len(items))
    with one_thread():
        context, pool = copy_context(), ThreadPoolExecutor(max(threads, 1))
        unwanted = Event()
        if threads > 1:  # or else this may be a piece of another map, and ends with that
            context.run(_unwanted.set, unwanted)
        mapped: Callable[..., Iterator[Answer]] = pool.map if threads > 1 else map
        try:
            progress(stage, 0, len(items))
            for answer in mapped(lambda item: context.copy().run(work, item), items):
                answers.append(answer)
                progress(stage, len(answers), len(items))
        finally:
            unwanted.set()
            pool.shutdown(cancel_futures=True)
    return answers
