"""Studies.

Each is the whole `study` command on `machine-repair` and all cores, without baseline, diagnostics
or report. Overhead is the processor time beyond the compiled driver's own. Memory is summed over
the processes.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

import adaptctl
from adaptctl.loop.simulation import Simulation
from adaptctl.studies.pools import local_cores
from tests.benchmarks.harness import Figure, cpu_seconds

BARE = ["--set", "study.baseline=false", "--set", "study.diagnostics=false", "--no-report"]
TEMPERATURES = [0.1, 0.2, 0.3, 0.4]


def driver_seconds(steps, temperature=0.2):
    """Of one run, averaged over a few replicates."""
    settings = {"run.steps": steps, "controller.temperature": temperature}
    loop = Simulation(adaptctl.load("machine-repair", settings), engine="compiled")
    start = loop.snapshot()

    def runs(stop):
        for replicate in range(5):
            loop.restore(start, replicate)
            loop.advance(stop)

    return (cpu_seconds(lambda: runs(steps)) - cpu_seconds(lambda: runs(0))) / 5


def command(steps, replicates, temperatures, *options, **environment):
    """Its time on the clock, its processor time and peak memory, and what it printed."""
    arguments = ["--set", f"run.steps={steps}", "--replicates", str(replicates), *BARE, *options]
    arguments += ["machine-repair", "--vary", f"controller.temperature={temperatures}"]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as printed:
        before, began, peak = os.times(), time.monotonic(), 0
        main = subprocess.Popen(
            [sys.executable, "-m", "adaptctl", "study", *arguments, "--out", folder],
            stdout=printed,
            stderr=printed,
            env=os.environ | environment,
        )
        while main.poll() is None:
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                family = [psutil.Process(main.pid), *psutil.Process(main.pid).children(True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
                main.wait(0.25)
        elapsed, after = time.monotonic() - began, os.times()
        printed.seek(0)
        assert main.returncode == 0, printed.read()
        return elapsed, sum(after[2:4]) - sum(before[2:4]), peak, printed.read()


# Python imports this at start-up, in the command and in each of its workers.
COUNTER = """
from numba.core import event

class Counter(event.Listener):
    def on_start(self, event):
        function = event.data["dispatcher"].py_func
        if type(event.data["dispatcher"]._cache).__module__ == "adaptctl._numba.cache":
            name = function.__module__, function.__qualname__, hash(str(event.data["args"]))
            print("COMPILED", *name, flush=True)
    def on_end(self, event): pass

event.register("numba:compile", Counter())
"""


def compilations():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(COUNTER)
        path = os.pathsep.join([folder, *sys.path])
        cold = {"ADAPTCTL_CACHE": folder, "PYTHONPATH": path, "PYTHONHASHSEED": "0"}
        printed = command(10_000, 20, TEMPERATURES, "--workers", "2", **cold)[3]
    return [line for line in printed.splitlines() if line.startswith("COMPILED")]


def measure():
    cores = local_cores()
    timings = [driver_seconds(100_000, t) for t in TEMPERATURES]
    command(10, 1, [0.2])
    elapsed = command(100_000, 500, TEMPERATURES)[0]
    timings += [driver_seconds(100_000, t) for t in TEMPERATURES]
    alone = sum(timings) / len(timings)
    rates = f"{200 / elapsed:.3g} million steps a second, against {cores} x {0.1 / alone:.3g}"
    name = "2,000 runs of 100,000 steps, share of the ideal rate"
    yield Figure(name, 100 * 2000 * alone / cores / elapsed, "%", (">=", 80), rates)

    temperatures = [round(0.1 + n / 500, 3) for n in range(100)]
    elapsed, busy, peak, _ = command(100, 1000, temperatures)
    overhead = 1000 * (busy / 100_000 - driver_seconds(100))
    detail = f"{elapsed:.3g} s in all"
    yield Figure("100,000 runs of 100 steps, overhead a run", overhead, "ms", ("<=", 1), detail)
    yield Figure("The same, peak memory", peak / 1e9, "GB", ("<=", 1))

    compiled = compilations()
    assert compiled, "the counter saw no compilation in an empty cache"
    twice, detail = len(compiled) - len(set(compiled)), f"of {len(set(compiled))} kernels"
    yield Figure("Kernels compiled twice, from an empty cache", twice, "", ("<=", 0), detail)
