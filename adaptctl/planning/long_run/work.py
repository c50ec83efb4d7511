"""Work is counted and never timed, so that an answer is the same on every machine."""

from dataclasses import dataclass

CALL = 100_000  # a few dozen calls of NumPy
ENTRY = 20  # one entry of a sparse matrix, through NumPy


@dataclass
class WorkCounter:
    """A unit is about one operation on a number in a kernel."""

    spent: float = 0.0
    sweeps_serve: bool = False  # whether they have solved the chain of some graph

    def add(self, operations: float, entries: float = 0) -> None:
        self.spent += float(CALL + operations + ENTRY * entries)
