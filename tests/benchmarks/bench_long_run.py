"""The long run

The reference cases are 24 public models, each with an average cost and a risk-averse rate. A replan
follows a change of 1% in the model. Named models are solved without their discount.
"""

import json
import math
import time
from dataclasses import replace

import numpy as np

from adaptctl.formats.pomdp import read_pomdp
from adaptctl.planning.long_run import problem_of, replan, solve_long_run
from tests.benchmarks.harness import REFERENCE, Figure, cpu_seconds, worst
from tests.models import MACHINE, MACHINE_COSTS
from tests.planning.test_long_run import PRESS, PRESS_COSTS, buses, change_detection

LARGE = ("aloha.10", "hallway", "tiger-grid", "machine", "saci-s100-a10-z31", "tag_avoid")


def undiscounted(name):
    if name == "machine-repair":
        return MACHINE, MACHINE_COSTS
    model, costs = read_pomdp(REFERENCE / "pomdp" / name)
    return model, replace(costs, discount=1.0)


def timed(*case):
    began = time.process_time()
    return solve_long_run(*case), time.process_time() - began


def reference_cases():
    excess, gaps, seconds = [], [], []
    for name, entry in json.loads((REFERENCE / "long-run.json").read_text()).items():
        model, costs = undiscounted(name)
        costs = replace(costs, table=costs.table + 1)  # an average, even where every policy ends
        for case in entry["cases"]:
            solution, taken = timed(model, costs, float(case["gamma"]))
            excess.append((solution.value - 1 - case["achieved"]) / entry["span"])
            gaps.append(solution.gap / entry["span"])
            seconds.append(taken)
    yield Figure("Reference cases: most above the known cost", max(excess), "spans", ("<=", 1e-5))
    yield Figure("Their widest proven gap", max(gaps), "spans", ("<=", 1e-3))
    median = f"median {np.median(seconds):.3f} s"
    yield Figure("The slowest", max(seconds), "s", ("<=", 0.2), median)


def replan_seconds(gamma):
    last, moved = replan(problem_of(MACHINE, MACHINE_COSTS, gamma)), MACHINE.blurred(0.01)
    return cpu_seconds(lambda: replan(problem_of(moved, MACHINE_COSTS, gamma), last))


def measure():
    solve_long_run(MACHINE, MACHINE_COSTS, 6.0)
    small = solve_long_run(PRESS, PRESS_COSTS).smallest()
    yield Figure("The press: smallest graph within 1%", small.graph.nodes, "nodes", ("<=", 5))
    yield Figure("Its cost above the bound", 100 * small.gap / small.bound, "%", ("<=", 0.5))
    case = buses()
    yield Figure("Rust's buses", cpu_seconds(lambda: solve_long_run(*case)), "s", ("<=", 0.1))
    values = {f"{n} cells": solve_long_run(*change_detection(n)).value for n in (40, 200)}
    yield worst("Change detection", values, "a step", ("<=", 0.00124))
    replans = {f"gamma {gamma:g}": 1e3 * replan_seconds(gamma) for gamma in (math.inf, 6.0)}
    yield worst("A replan of machine-repair", replans, "ms", ("<=", 1))
    if REFERENCE.is_dir():
        yield from reference_cases()
        for name in LARGE:
            solution, taken = timed(*undiscounted(f"{name}.POMDP"))
            detail = f"{solution.criterion} {solution.bound:.4g} to {solution.value:.4g}"
            yield Figure(name, taken, "s", ("<=", 10), detail)
