"""The model check.

Each log is fitted with two states. The faults are a third state, stays of exactly 20 rows, noise
with a correlation of 0.3, and a level that drifts by half a standard deviation.
"""

import numpy as np

import adaptctl
from tests.benchmarks.harness import REFERENCE, Figure
from tests.fitting.wrong_models import FAULTS, RIGHT

LOGS = {500: 40, 5_000: 20, 100_000: 5}  # of each kind


def failures(make, rows):
    return [
        adaptctl.fit(**make(np.random.default_rng(seed), rows), restarts=3).model_check.passed
        is False
        for seed in range(LOGS[rows])
    ]


def measure():
    for rows in (500, 100_000):
        alarms = [failed for make in RIGHT.values() for failed in failures(make, rows)]
        detail = f"{sum(alarms)} of {len(alarms)} logs"
        yield Figure(f"False alarms, {rows:,} rows", np.mean(alarms), "", ("<=", 0.1), detail)
    caught = min(np.mean(failures(make, 5_000)) for make in FAULTS.values())
    detail = f"{len(FAULTS)} kinds, each in {LOGS[5_000]} logs of 5,000 rows"
    yield Figure("Least share of a fault caught", caught, "", (">=", 0.9), detail)
    if (path := REFERENCE / "data" / "turbofan_train_FD001.txt.gz").exists():
        data = np.loadtxt(path)
        table = {"unit": data[:, 0], "reading": data[:, 15]}
        fit = adaptctl.fit(table, "reading", 5, sequence="unit", chain=True, to_failure=True)
        rejected = float(fit.model_check.passed is False)
        yield Figure("Rejects a 5-state chain for the turbofans", rejected, "", (">=", 1))
