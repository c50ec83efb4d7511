"""Commands.

Wall time of the whole process. "Cold" starts from an empty kernel cache, which each command
meets once after installation; the other rows are warm, and the best of three.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.harness import Figure

ROOT = Path(__file__).resolve().parents[2]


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


def measure():
    with tempfile.TemporaryDirectory() as folder:

        def warm(command, target=None):
            runs = [
                timed(command.replace("DIR", tempfile.mkdtemp(dir=folder)), folder)
                for _ in range(3)
            ]
            seconds, memory = min(runs)
            return Figure(
                f"`{command}`", seconds, "s", target and ("<=", target), f"{memory:.0f} MB"
            )

        def cold(command, target=None):
            cache = tempfile.mkdtemp(dir=folder)
            seconds, memory = timed(command, folder, ADAPTCTL_CACHE=cache)
            return Figure(
                f"`{command}`, cold", seconds, "s", target and ("<=", target), f"{memory:.0f} MB"
            )

        timed("new shop --like maintenance", folder)
        fit = "fit maintenance-log.csv --output quality --states 2"
        yield warm("--help", 0.4)
        yield cold("run machine-repair", 40)
        yield warm("run machine-repair", 2.5)
        yield warm("run machine-repair --out DIR")
        yield warm("run machine-repair --set run.steps=500000")
        yield cold("run inspection")
        for command in (
            "solve machine-repair",
            "diagnose machine-repair",
            "compare machine-repair",
            fit,
        ):
            yield cold(command)
            yield warm(command)
        seconds, memory = timed("run machine-repair --set run.steps=100000000 --out long", folder)
        yield Figure(
            "Memory of a run of 1e8 steps with `--out`",
            memory,
            "MB",
            ("<=", 500),
            f"{seconds:.0f} s",
        )
