"""What the benchmarks share. Each `bench_*.py` has `measure()`, which yields Figures."""

import operator
import os
import time
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np

HAS_TWO_CORES = hasattr(os, "sched_setaffinity") and len(os.sched_getaffinity(0)) > 1
REFERENCE = Path(__file__).resolve().parents[3] / "shared" / "reference"
COMPARE = {">=": operator.ge, "<=": operator.le}
SIGNS = {">=": "≥", "<=": "≤"}


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = ""
    target: tuple[str, float] | None = None  # such as (">=", 50)
    detail: str = ""  # the measurements behind a ratio


def digits(value):
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def worst(name, cases, unit, target):
    """One row for several cases with one target: the value furthest on its wrong side."""
    pick = np.min if target[0] == ">=" else np.max
    detail = ", ".join(f"{case} {digits(value)}" for case, value in cases.items())
    return Figure(name, pick(list(cases.values())), unit, target, detail)


def rows(figures):
    """Successive figures that differ only in their targets, such as two bounds, share a row."""
    for figure, same in groupby(figures, lambda figure: replace(figure, target=None)):
        targets = [each.target for each in same if each.target]
        met = all(COMPARE[sign](figure.value, bound) for sign, bound in targets)
        goal = ", ".join(f"{SIGNS[sign]}{bound:g}" for sign, bound in targets)
        goal = f" ({goal}{'' if met else ', **missed**'})" if targets else ""
        measured = f"{digits(figure.value)} {figure.unit}".strip().replace(" %", "%")
        yield f"| {figure.name} | {measured}{goal} | {figure.detail} |"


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


def gain_from_two_cores(work, repeats=2):
    """In wall time, so the machine must be idle. `work` must answer the same on either."""
    allowed, seconds, answers = os.sched_getaffinity(0), ([], []), []
    try:
        for count in (1, 2) * repeats:
            os.sched_setaffinity(0, sorted(allowed)[:count])
            began = time.perf_counter()
            answers.append(work())
            seconds[count - 1].append(time.perf_counter() - began)
    finally:
        os.sched_setaffinity(0, allowed)
    assert all(answer == answers[0] for answer in answers)
    return min(seconds[0]) / min(seconds[1])
