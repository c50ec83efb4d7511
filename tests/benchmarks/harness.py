"""What the benchmarks share. Each `bench_*.py` has `measure()`, which yields Figures."""

import operator
import time
from dataclasses import dataclass
from pathlib import Path

REFERENCE = Path(__file__).resolve().parents[3] / "shared" / "reference"
COMPARE = {">=": operator.ge, "<=": operator.le}


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = ""
    target: tuple[str, float] | None = None  # such as (">=", 50)
    detail: str = ""  # the measurements behind a ratio

    def row(self):
        target = verdict = ""
        if self.target:
            sign, bound = self.target
            target = f"{sign} {bound:g}"
            verdict = "met" if COMPARE[sign](self.value, bound) else "**missed**"
        value = f"{self.value:,.0f}" if abs(self.value) >= 1000 else f"{self.value:.3g}"
        measured = f"{value} {self.unit}".strip()
        return f"| {self.name} | {measured} | {target} | {verdict} | {self.detail} |"


def cpu_seconds(work, repeats=3, at_least=0.05):
    """The best CPU time of one call, after one call to warm up."""
    work()
    best = float("inf")
    for _ in range(repeats):
        calls, began = 0, time.process_time()
        while not calls or time.process_time() - began < at_least:
            work()
            calls += 1
        best = min(best, (time.process_time() - began) / calls)
    return best
