"""Pieces of work that each sweep one log, on every core where that gains."""

from collections.abc import Callable, Sequence
from queue import SimpleQueue

from adaptctl.inference.smoothing import Inference
from adaptctl.progress import Progress
from adaptctl.threads import Answer, Item, give_way, ordered_map, thread_count

WORTH_THREADS = 5e6  # `Inference.work`; around a shorter sweep, Python holds the GIL too long
SPARE_CELLS = 50_000_000  # rows times states that further threads may take tables for


def sweeping_map(
    work: Callable[[Inference, Item, Callable[[], None]], Answer],
    inference: Inference,
    items: Sequence[Item],
    report: Progress,
    stage: str,
    together: bool = True,
) -> list[Answer]:
    """`work` gets buffers that no other piece is using, an item, and what to call at each sweep.

    The caller must have swept once if threads are to find their kernels made.
    """
    if not (together and len(items) > 1 and inference.work >= WORTH_THREADS):
        answers = list[Answer]()
        for item in items:
            report(stage, len(answers), len(items))
            answers.append(work(inference, item, lambda: report(stage, len(answers), len(items))))
        return answers
    idle = SimpleQueue[Inference]()
    idle.put(inference)
    for _ in range(min(thread_count() - 1, len(items) - 1, SPARE_CELLS // inference.cells)):
        idle.put(inference.twin())

    def piece(item: Item) -> Answer:
        own = idle.get()
        try:
            return work(own, item, give_way)
        finally:
            idle.put(own)

    return ordered_map(piece, items, report, stage)
