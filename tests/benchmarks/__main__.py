"""`python -m tests.benchmarks [NAME ...]` prints each benchmark's figures beside their targets."""

import sys
from importlib import import_module
from pathlib import Path

from threadpoolctl import threadpool_limits


def main(names):
    files = sorted(Path(__file__).parent.glob("bench_*.py"))
    for name in names or [file.stem.removeprefix("bench_") for file in files]:
        module = import_module(f"tests.benchmarks.bench_{name}")
        title, _, method = module.__doc__.partition("\n")
        print(f"## {title.rstrip('.')}\n\n{method.strip()}\n")
        print("| Figure | Measured | Target | Result | Detail |\n|---|---|---|---|---|")
        with threadpool_limits(1):
            for figure in module.measure():
                print(figure.row(), flush=True)
        print()


if __name__ == "__main__":
    main(sys.argv[1:])
