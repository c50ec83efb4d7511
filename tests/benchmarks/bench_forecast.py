"""Forecasts for a large fleet, and remaining life on engines that the fit never saw."""

import numpy as np
import pandas as pd

import adaptctl
from tests.benchmarks.harness import REFERENCE, Figure, cpu_seconds

UNITS, ROWS, STAGES, CAP = 10_000, 20, 8, 125


def fleet():
    wear = 0.96 * np.eye(STAGES + 1) + 0.04 * np.eye(STAGES + 1, k=1)
    new = np.eye(STAGES + 1)[[0] * (STAGES + 1)]
    wear[-1] = new[-1]
    model = adaptctl.Model(
        [wear, new],
        adaptctl.Gaussian(np.arange(STAGES, dtype=float), 0.5),
        states=[*(f"stage {k}" for k in range(STAGES)), "failed"],
        controls=["run", "replace"],
        terminal=["failed"],
        renewed=True,
    )
    costs = adaptctl.Costs.of([[0] * STAGES + [500], [100] * STAGES + [500]])
    rng, unit = np.random.default_rng(0), np.arange(UNITS).repeat(ROWS)
    readings = rng.normal(rng.integers(STAGES, size=UNITS)[unit], 0.5**0.5)
    return adaptctl.Scenario(model, costs), pd.DataFrame({"unit": unit, "y": readings, "u": "run"})


def engines(part):
    table = pd.read_csv(
        REFERENCE / "data" / f"turbofan_{part}_FD001.txt.gz", sep=r"\s+", header=None
    )
    return table.rename(columns=lambda k: str(k + 1))


def turbofans():
    train, test = engines("train"), engines("test")
    for states in (10, 15, 20):
        yield from lives_of(f"{states} states", train, test, states)
    yield from lives_of("15 states with --stages auto", train, test, 15, stages="auto")


def lives_of(name, train, test, states, **options):
    columns = {"sequence": "1", "time": "2"}
    options |= {"emission": "gaussian", "chain": True, "to_failure": True, "standard_errors": False}
    scenario = adaptctl.fit(train, "6-26", states, **columns, **options).scenario()
    rows = adaptctl.forecast(scenario, test, **columns).forecasts
    truth = np.loadtxt(REFERENCE / "data" / "turbofan_RUL_FD001.txt.gz")
    # The fit's failure is one step after the last reading.
    lives = [row.remaining_life for row in rows]
    low, high = (np.array([life.quantiles[q] - 1 for life in lives]) for q in ("0.05", "0.95"))
    means = np.minimum([life.mean - 1 for life in lives], CAP)
    error = float(np.sqrt(np.mean((means - truth.clip(max=CAP)) ** 2)))
    yield Figure(f"Turbofans, {name}: RMSE of life capped at {CAP}", error, "cycles", ("<=", 22))
    covered = 100 * np.mean((low <= truth) & (truth <= high))
    yield Figure(f"Turbofans, {name}: coverage of life's 90% interval", covered, "%")


def measure():
    scenario, log = fleet()
    columns = {"control": "u", "sequence": "unit", "timing": "control-first", "ahead": 20}
    for name, under in (("one control", "run"), ("the policy, with planning", None)):
        seconds = cpu_seconds(
            lambda under=under: adaptctl.forecast(scenario, log, "y", under=under, **columns),
            repeats=1,
        )
        yield Figure(f"forecast, {UNITS:,} units under {name}", seconds, "s", ("<=", 5))
    if (REFERENCE / "data").is_dir():
        yield from turbofans()
