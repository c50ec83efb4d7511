"""`python -m tests.benchmarks [NAME ...]` prints each benchmark's figures beside their targets."""

import os
import platform
import subprocess
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from threadpoolctl import threadpool_limits

from tests.benchmarks.harness import rows

PREFACE = """# Benchmarks

With the extra `benchmark`, `python -m tests.benchmarks` prints this page; name a section, such as
`planner`, to run it alone. Public models and data are read from `../shared/reference`. Unless a
section says otherwise, settings are the defaults, peers run alongside, and times are CPU time on
one core with kernels already compiled. Here `commands`, `fit` and `study` had the machine to
themselves; the other sections shared it, which lengthens their times somewhat.
"""


def machine():
    description = Path("/proc/cpuinfo")
    lines = description.read_text().splitlines() if description.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    processor = names[0] if names else platform.processor()
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "numba"))
    return (
        f"Measured on {os.cpu_count()} cores of {processor}, with Python "
        f"{platform.python_version()}, {libraries}.\n"
    )


def run_one(name):
    module = import_module(f"tests.benchmarks.bench_{name}")
    title, _, method = module.__doc__.partition("\n")
    print(f"## {title.rstrip('.')}\n\n{method.strip()}\n")
    print("| Figure | Measured (target) | Detail |\n|---|---|---|")
    with threadpool_limits(1):
        for row in rows(module.measure()):
            print(row, flush=True)
    print()


def main(names):
    if len(names) == 1:
        return run_one(names[0])
    files = sorted(Path(__file__).parent.glob("bench_*.py"))
    print(f"{PREFACE}\n{machine()}", flush=True)
    # A process for each, so that none inherits another's memory or loaded kernels.
    names = names or [file.stem.removeprefix("bench_") for file in files]
    return max(subprocess.call([sys.executable, "-m", __package__, name]) for name in names)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
