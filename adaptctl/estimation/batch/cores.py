"""Pieces of work that each sweep one log, on every core where that gains."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from queue import SimpleQueue
from threading import Lock

from adaptctl.inference.smoothing import Inference
from adaptctl.progress import Progress
from adaptctl.threads import Answer, Item, give_way, ordered_map, thread_count

WORTH_THREADS = 5.0  # times its overhead, which holds the GIL: a shorter sweep gains too little
SPARE_CELLS = 50_000_000  # rows times states that further threads may take tables for


Swept = Callable[[], None]  # to call at each sweep


class Sweepers:
    """The caller must have swept once if threads are to find their kernels made."""

    def __init__(self, inference: Inference, report: Progress, together: bool = True) -> None:
        self.inference, self._report = inference, report
        self._together = together and inference.work >= WORTH_THREADS * inference.overhead
        self._idle = SimpleQueue[Inference]()
        self._idle.put(inference)

    def map(
        self, work: Callable[[Inference, Item, Swept], Answer], items: Sequence[Item], stage: str
    ) -> list[Answer]:
        """`work` gets buffers that no other piece is using."""
        inference, idle, answers = self.inference, self._idle, list[Answer]()

        def report() -> None:
            self._report(stage, len(answers), len(items))

        if not (self._together and len(items) > 1):
            for item in items:
                report()
                answers.append(work(inference, item, report))
            return answers
        while idle.qsize() < min(thread_count(), len(items), 1 + SPARE_CELLS // inference.cells):
            idle.put(inference.twin())

        def piece(item: Item) -> Answer:
            own = idle.get()
            try:
                return work(own, item, give_way)
            finally:
                idle.put(own)

        return ordered_map(piece, items, self._report, stage)

    def take_turns(
        self,
        turn: Callable[[Inference, Item, Swept], bool],
        items: Iterable[Item],
        count: int,
        stage: str,
    ) -> None:
        """Each of `count` items gets a `turn` after the others, until that says that it is done.

        So uneven items leave no core idle while there are enough. They are drawn in order.
        """
        fresh, waiting, drawing = iter(items), deque[Item](), Lock()

        def finish_one(own: Inference, _: int, swept: Swept) -> None:
            while True:
                with drawing:
                    item = next(fresh, None) or waiting.popleft()
                if turn(own, item, swept):
                    return
                waiting.append(item)

        self.map(finish_one, range(count), stage)
