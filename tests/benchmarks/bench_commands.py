"""Commands.

Wall time of the whole process, on `machine-repair` or the bundled 2,000-row log. "Cold" starts
from an empty kernel cache. "Larger" is ten times the steps, horizon or rows, or window 5.
"API" is the same call, repeated inside one process.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import adaptctl
from tests.benchmarks.harness import Figure, cpu_seconds

ROOT = Path(__file__).resolve().parents[2]
COLD_TARGETS = {"run machine-repair": 17, "run inspection": 27}  # a quarter above release 0.1


def timed(command, folder, **environment):
    """Seconds, and the peak memory in MB."""
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "adaptctl", *command.split()],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def cases(folder):
    """At the usual size and at about ten times it: the command, and the same call."""
    machine, log, long_log = "machine-repair", "maintenance-log.csv", "long-log.csv"
    fit = "fit {} --output quality --states 2"
    columns = "--output quality --control action --timing control-first"
    named = {"control": "action", "timing": "control-first"}
    return [
        (f"run {machine}", lambda: adaptctl.run(machine)),
        (
            f"run {machine} --set run.steps=500000",
            lambda: adaptctl.run(machine, {"run.steps": 500_000}),
        ),
        (f"solve {machine}", lambda: adaptctl.solve(machine)),
        (f"solve {machine} --horizon 40", lambda: adaptctl.solve(machine, horizon=40)),
        (fit.format(log), lambda: adaptctl.fit(folder / log, "quality", 2).summary),
        (fit.format(long_log), lambda: adaptctl.fit(folder / long_log, "quality", 2).summary),
        (f"diagnose {machine}", lambda: adaptctl.diagnose(machine)),
        (
            f"diagnose {machine} --set controller.window=5",
            lambda: adaptctl.diagnose(machine, {"controller.window": 5}),
        ),
        (f"compare {machine}", lambda: adaptctl.compare(machine)),
        (
            f"compare {machine} --set controller.window=5",
            lambda: adaptctl.compare(machine, {"controller.window": 5}),
        ),
        (
            f"recommend maintenance {log} {columns}",
            lambda: adaptctl.recommend("maintenance", folder / log, "quality", **named),
        ),
        (
            f"recommend maintenance {long_log} {columns}",
            lambda: adaptctl.recommend("maintenance", folder / long_log, "quality", **named),
        ),
    ]


def figure(name, measured, target=None, detail=""):
    seconds, memory = measured
    return Figure(name, seconds, "s", target and ("<=", target), f"{memory:.0f} MB{detail}")


def measure():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def warm(command):
            return min(
                timed(command.replace("DIR", tempfile.mkdtemp(dir=folder)), folder)
                for _ in range(2)
            )

        timed("new shop --like maintenance", folder)
        header, *rows = (folder / "maintenance-log.csv").read_text().splitlines(keepends=True)
        (folder / "long-log.csv").write_text(header + "".join(rows) * 10)
        usual = [command for command, _ in cases(folder)[::2]]

        yield figure("`--help`", warm("--help"), 0.4)
        for command in [*usual[:-1], "run inspection"]:
            cold = timed(command, folder, ADAPTCTL_CACHE=tempfile.mkdtemp(dir=folder))
            name = command.split()[0] if command in usual else command
            yield figure(f"`{name}`, cold", cold, COLD_TARGETS.get(command))
        yield figure("`run --out`", warm("run machine-repair --out DIR"))
        seconds, memory = warm("run machine-repair --set run.steps=100000000 --out DIR")
        yield Figure("The same, 1e8 steps", memory, "MB", ("<=", 500), f"{seconds:.0f} s")
        # A child's peak memory starts from its parent's, so the API is loaded only after these.
        commands = [warm(command) for command, _ in cases(folder)]
        calls = [cpu_seconds(call, repeats=1) for _, call in cases(folder)]
        for k, command in zip(range(0, len(calls), 2), usual, strict=True):
            larger = f"larger {commands[k + 1][0]:.2g} s, API {calls[k + 1]:.2g} s"
            detail = f"; API {calls[k]:.2g} s; {larger}"
            yield figure(f"`{command.split()[0]}`", commands[k], None if k else 2.5, detail)
