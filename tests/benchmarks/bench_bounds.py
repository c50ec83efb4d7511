"""Planning past the exact budget

The race is to both of SARSOP's last recorded bounds, and neither side's time includes loading.
Ours is a whole solve, at the least effort in a doubling series that reaches them. SARSOP is stopped
at 1.5 times its recorded time. Other rows include starting Python and reading the file. Risk-averse
means gamma equal to the cost span.
"""

import gzip
import json
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import adaptctl
from adaptctl.formats.pomdp import read_pomdp
from adaptctl.planning.moving_horizon import Planner
from adaptctl.planning.problem import new_problem
from adaptctl.threads import one_thread
from tests.benchmarks.harness import (
    HAS_TWO_CORES,
    REFERENCE,
    Figure,
    cpu_seconds,
    gain_from_two_cores,
    worst,
)

EPISODES = 2000
PATIENCE = 1.5  # times its recorded time, after which SARSOP is stopped and counts as there


def path_of(name):
    large = REFERENCE / "large" / f"{name}.POMDP.gz"
    return large if large.is_file() else REFERENCE / "pomdp" / f"{name}.POMDP"


def reaches(bounds, goal):
    low, high = (float(f"{side:.6g}") for side in bounds)
    return low >= goal[0] and high <= goal[1]


def our_seconds(name, goal):
    scenario = adaptctl.load(path_of(name))
    for effort in 2.0 ** np.arange(-8, 4):
        began = time.process_time()
        solution = adaptctl.solve(scenario, horizon="inf", tolerance=1e-5, effort=effort)
        if reaches((solution.lower_bound, solution.upper_bound), goal):
            return time.process_time() - began
    return np.inf


def sarsop_seconds(name, goal, recorded):
    """It prints a row of bounds now and then. Its CPU time is read from the system at each."""

    def cpu():
        return int(Path(f"/proc/{child.pid}/schedstat").read_text().split()[0]) / 1e9

    with tempfile.TemporaryDirectory() as folder:
        with (gzip.open if (path := path_of(name)).suffix == ".gz" else open)(path, "rb") as file:
            Path(folder, "model.pomdp").write_bytes(file.read())
        limit = ["--timeout", str(int(20 * recorded) + 10), "--precision", "1e-5"]
        command = ["stdbuf", "-oL", "pomdpsol", "model.pomdp", *limit]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as child:
            loaded = spent = 0.0
            for line in child.stdout:
                if "loading time" in line:
                    loaded = cpu()
                elif re.fullmatch(r"(\s+-?\d[-+.\de]*){8}\s*", line):
                    spent = cpu() - loaded
                    if reaches(map(float, line.split()[3:5]), goal) or spent > PATIENCE * recorded:
                        break
            child.kill()
    return spent or recorded


def race():
    here, times = shutil.which("pomdpsol") and sys.platform == "linux", {}
    for name, record in json.loads((REFERENCE / "large" / "sarsop.json").read_text()).items():
        recorded, *goal = record["sarsop"][-1]
        ours = our_seconds(name, goal)
        times[name] = (sarsop_seconds(name, goal, recorded) if here else recorded), ours
    ratios = {name: theirs / ours for name, (theirs, ours) in times.items()}
    theirs, ours = np.sum(list(times.values()), axis=0)
    detail = (
        f"{ours:.2f} against {theirs:.1f} s in all; SARSOP {'run here' if here else 'recorded'}"
    )
    mean = np.exp(np.log(list(ratios.values())).mean())
    yield Figure("Sooner than SARSOP, geometric mean", mean, "times", (">=", 10), detail)
    yield worst("The same, least", ratios, "times", (">=", 2))

    gaps, seconds = {}, {}
    for name in ("mit", "pentagon"):
        seconds[name], _, low, high, _, _ = solve_apart(name, "inf", "neutral")
        gaps[name] = high - low
    yield worst("Widest proven gap", gaps, "", ("<=", 0.03))
    yield worst("Their time", seconds, "s", ("<=", 10))
    seconds, megabytes, low, high, _, _ = solve_apart("RockSample_7_8", "inf", "neutral")
    detail = f"[{low:.2f}, {high:.2f}] in {seconds:.1f} s"
    yield Figure("RockSample_7_8: memory", megabytes, "MB", ("<=", 500), detail)


def gain_in_search(name):
    scenario = adaptctl.load(path_of(name))
    return gain_from_two_cores(lambda: adaptctl.solve(scenario, horizon="inf").bounds())


def simulated(solution, gamma):
    """The certainty equivalent of the rewards, and its standard error by the delta method."""
    rewards = solution.simulate(EPISODES)
    if np.isinf(gamma):
        return rewards.mean(), rewards.std() / EPISODES**0.5
    weights = np.exp(-rewards / gamma)
    return -gamma * np.log(weights.mean()), gamma * weights.std() / weights.mean() / EPISODES**0.5


def peak_kilobytes():
    """Linux's `ru_maxrss` would count the parent's memory too."""
    if (status := Path("/proc/self/status")).is_file():
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def solve_here(name, horizon, risk):
    scenario = adaptctl.load(path_of(name))
    gamma = scenario.costs.span if risk == "averse" else np.inf
    solution = adaptctl.solve(scenario, horizon=float(horizon), gamma=gamma)
    seconds, peak = time.process_time(), peak_kilobytes()
    mean, error = (np.nan, np.nan) if horizon == "inf" else simulated(solution, gamma)
    print(json.dumps([seconds, peak / 1024, *solution.bounds(), mean, error]))


def solve_apart(*case):
    command = [sys.executable, "-m", "tests.benchmarks.bench_bounds", *case]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def measure():
    if not REFERENCE.is_dir():
        return
    for horizon in (4, "inf"):  # compile
        adaptctl.solve(
            path_of("hallway"), {"controller.budget": 1000}, horizon=horizon, effort=0.01
        )
    adaptctl.solve(path_of("tag_avoid"), horizon="inf", effort=0.05)
    with one_thread():
        yield from race()
    if HAS_TWO_CORES:
        gains = {name: gain_in_search(name) for name in ("hallway", "mit", "RockSample_5_7")}
        yield worst("A default search, two cores against one", gains, "times", (">=", 1.3))

    seconds, _, low, high, _, _ = solve_apart("hallway", "inf", "neutral")
    yield Figure("hallway: time", seconds, "s", ("<=", 5))
    yield Figure("hallway: plan's value", low, "", (">=", 0.98))
    yield Figure("hallway: upper bound", high, "", ("<=", 1.3))

    names, risks = ("hallway", "tag_avoid"), ("neutral", "averse")
    solved = [solve_apart(name, "30", risk) for name in names for risk in risks]
    seconds, megabytes, low, high, mean, error = np.transpose(solved)
    outside = (np.maximum(low - mean, mean - high).clip(0) / error).max()
    cases = "worst of hallway and tag_avoid, risk-neutral and averse"
    yield Figure("Horizon 30: time", seconds.max(), "s", ("<=", 30), cases)
    yield Figure("Horizon 30: memory", megabytes.max(), "MB", ("<=", 1000))
    name = f"Horizon 30: {EPISODES:,} episodes miss the bounds by"
    yield Figure(name, outside, "standard errors", ("<=", 4))

    planner = Planner(new_problem(*read_pomdp(path_of("tag_avoid")), 10, np.inf), "point-based")
    yield Figure("tag_avoid: a replan at horizon 10", 1000 * cpu_seconds(planner.plan), "ms")


if __name__ == "__main__":
    solve_here(*sys.argv[1:])
