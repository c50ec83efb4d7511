"""The exact planner beside pomdp-solve.

Both sides go from the `.POMDP` file to the alpha vectors of the full horizon, by incremental
pruning, in CPU time. Ours is a warm call, without Python's start; pomdp-solve's is its process.
When pomdp-solve is not on PATH, only the 13 cases with recorded times are used.
"""

import json
import math
import resource
import shutil
import statistics
import subprocess
import tempfile

import numba
import numpy as np

from adaptctl._numba.jit import OPTIONS
from adaptctl.formats.pomdp import read_pomdp
from adaptctl.planning.exact.two_state import new_envelope_work, plan_two_states
from adaptctl.planning.exact.value_iteration import ExactPlanner
from adaptctl.planning.lookahead import new_lookahead, q_values
from adaptctl.planning.problem import new_problem
from tests.benchmarks.harness import REFERENCE, Figure, cpu_seconds
from tests.models import MACHINE, MACHINE_COSTS

FILES = REFERENCE / "pomdp"
OTHER_CASES = [
    ("1d", 100),
    ("cheng.D3-1", 100),
    ("cheng.D3-5", 100),
    ("cheng.D4-1", 100),
    ("cheng.D4-5", 100),
    ("ejs1", 100),
    ("loadunload", 100),
    ("mcc-example1", 100),
    ("parr95.95", 100),
    ("cheng.D3-5", 20),
    ("hallway", 2),
]
CALLS = 2000


def peer_seconds(file, horizon):
    def children():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    command = ["pomdp-solve", "-pomdp", file, "-horizon", str(horizon), "-method", "incprune"]
    with tempfile.TemporaryDirectory() as folder:
        before = children()
        subprocess.run([*command, "-o", "out"], cwd=folder, capture_output=True, check=True)
        return children() - before


def solved(model, costs, horizon, gamma=math.inf):
    planner = ExactPlanner(new_problem(model, costs, horizon, gamma))
    planner.plan(horizon)
    return planner


def recorded_cases():
    entries = json.loads((FILES / "values.json").read_text())
    return {
        (file.removesuffix(".POMDP"), case["horizon"]): case["pomdp_solve_cpu_seconds"]
        for file, entry in entries.items()
        if (case := entry.get("timed"))
    }


def speed_up(name, horizon, recorded):
    file = FILES / f"{name}.POMDP"
    assert solved(*read_pomdp(file), horizon).finished == horizon
    ours = cpu_seconds(lambda: solved(*read_pomdp(file), horizon))
    return (recorded or peer_seconds(file, horizon)) / ours


def against_the_peer():
    cases, source = recorded_cases(), "recorded times"
    if shutil.which("pomdp-solve"):
        cases, source = dict.fromkeys([*cases, *OTHER_CASES]), "side by side"
    ratios = {case: speed_up(*case, recorded) for case, recorded in cases.items()}
    detail = ", ".join(
        f"{name} ({horizon}) {ratios[name, horizon]:.3g}"
        for name, horizon in sorted(ratios, key=ratios.get)
    )
    mean = statistics.geometric_mean(ratios.values())
    name = f"Speed-up, {source}, geometric mean of {len(ratios)}"
    yield Figure(name, mean, "times", detail=f"By file (horizon): {detail}")
    longer = [ratios[case] for case in recorded_cases()]
    name = "On the 13 with recorded times"
    yield Figure(name, statistics.geometric_mean(longer), "times", (">=", 50))
    yield Figure(f"{name}, least", min(longer), "times", (">=", 10))


def seconds_a_vector(model, costs, horizon, gamma):
    planner = solved(model, costs, horizon, gamma)
    vectors = sum(len(planner.stage(n)[0]) for n in range(1, planner.finished + 1))
    return cpu_seconds(lambda: solved(model, costs, horizon, gamma), repeats=1) / vectors


def price_of_risk():
    ratios = {}
    for name, horizon in recorded_cases():
        model, costs = read_pomdp(FILES / f"{name}.POMDP")
        averse, neutral = (
            seconds_a_vector(model, costs, horizon, gamma) for gamma in (costs.span, math.inf)
        )
        ratios[name] = averse / neutral
    name, worst = "Time a vector, gamma = span over inf", max(ratios, key=ratios.get)
    mean = statistics.geometric_mean(ratios.values())
    yield Figure(f"{name}, geometric mean", mean, "", ("<=", 3))
    yield Figure(f"{name}, worst", ratios[worst], "", ("<=", 3), worst)


def in_the_loop():
    problem = new_problem(*read_pomdp(FILES / "tiger.95.POMDP"), 10, math.inf)
    planner = ExactPlanner(problem)
    ahead = new_lookahead(problem, planner.stage(planner.plan(9))[0])
    beliefs = np.random.default_rng(0).dirichlet([1, 1], CALLS)
    seconds = cpu_seconds(lambda: q_values(problem, ahead, beliefs)) / CALLS
    yield Figure("Q at one belief: `tiger.95`, horizon 10", 1e9 * seconds, "ns", ("<=", 80))


@numba.njit(**OPTIONS)
def replan_often(problem, work, vectors):
    for _ in range(CALLS):
        plan_two_states(problem, work, vectors)


def measure():
    if FILES.is_dir():
        yield from against_the_peer()
        yield from price_of_risk()
        yield from in_the_loop()
    problem = new_problem(MACHINE, MACHINE_COSTS, 4, 5.0)
    state = problem, new_envelope_work(problem), np.empty((64, 2))
    seconds = cpu_seconds(lambda: replan_often(*state)) / CALLS
    yield Figure("Replan in the compiled loop: `machine-repair`", 1e6 * seconds, "µs", ("<=", 2))
