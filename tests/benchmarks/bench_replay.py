"""Replaying a log in `compare`.

On the turbofans, the headline is set beside the age rule's published held-out cost, 0.804, and
beside agents that were fitted to four folds and stepped through the fifth. For coverage, 40 fleets
of 50 units wear at their own pace, and a third of the units are censored. Each fleet is fitted with
four states, and the truth is that policy's cost on 2,000 new units.
"""

import copy
import time

import numpy as np

import adaptctl
from adaptctl.api.cross_validation import replay_of
from adaptctl.api.recent_log import read_recent
from adaptctl.formats.timeline import Timeline
from adaptctl.progress import silent
from tests.benchmarks.harness import REFERENCE, Figure
from tests.comparison import fleets

ENGINES = REFERENCE / "data" / "turbofan_train_FD001.txt.gz"
COSTS = {"cost.step.run": 0, "cost.step.replace": 100, "cost.terminal": 500}
CHAIN = {"chain": True, "to_failure": True, "reset": ["replace"], "emission": "gaussian"}


def engine_fit(log, errors=False):
    return adaptctl.fit(
        log,
        "6-26",
        18,
        sequence="1",
        time="2",
        shared_variance=True,
        standard_errors=errors,
        **CHAIN,
    )


def held_out_cost():
    """An engine fails in its last cycle, and may be replaced after any earlier one."""
    data, paid, cycles = np.loadtxt(ENGINES), 0, 0
    for fold in range(5):
        held = data[:, 0] % 5 == fold
        fit = engine_fit({str(k): column[~held] for k, column in enumerate(data.T, 1)})
        new, sensors = adaptctl.Agent(fit.scenario(COSTS)), [int(name) - 1 for name in fit.sensors]
        new.act()
        for unit in np.unique(data[held, 0]):
            agent, rows = copy.deepcopy(new), data[data[:, 0] == unit][:, sensors]
            asks = (k for k, row in enumerate(rows[:-1], 1) if agent.step(row, "run") == "replace")
            age = next(asks, len(rows))
            paid, cycles = paid + (100 if age < len(rows) else 500), cycles + age
    return paid / cycles


def censored(units, rng):
    """A last row says that the unit failed, unless the log left it first."""
    seen = [unit[: rng.integers(2, 60)] for unit in units]
    rows = [np.append(s, [np.inf] * (len(s) == len(u))) for s, u in zip(seen, units, strict=True)]
    log = fleets.table(rows)
    return log.assign(wear=log.wear.astype(str).replace("inf", "failed"))


def coverage(count=40):
    """Of the greedy policy's cost, and its mean error."""
    covered, errors, others = 0, [], fleets.table(fleets.lives(2000, seed=10**6))
    for seed in range(count):
        log = censored(fleets.lives(50, seed), np.random.default_rng(seed))
        options = {"terminal": "failed", "restarts": 1, "standard_errors": False}
        fit = adaptctl.fit(log, "wear", 4, **options, **fleets.COLUMNS, **fleets.CHAIN)
        scenario = fit.scenario(fleets.COSTS)
        timeline = Timeline("day", to_failure=True)
        fresh = read_recent(scenario, others, "wear", None, "unit", None, timeline)[0]
        found, truth = (
            replay_of(scenario, one, silent)[0].policy("greedy") for one in (None, fresh)
        )
        covered += found.interval[0] <= truth.value <= found.interval[1]
        errors.append(found.value / truth.value - 1)
    return 100 * covered / count, 100 * np.mean(errors)


def measure():
    covered, error = coverage()
    detail = f"the estimate is off by {error:+.1f}% on average"
    yield Figure("Replayed cost's 90% intervals that cover", covered, "%", (">=", 85), detail)
    if not ENGINES.exists():
        return
    scenario = engine_fit(ENGINES, None).scenario(COSTS)
    began = time.process_time()
    replay = adaptctl.compare(scenario).replay
    yield Figure("compare with a replay, turbofans", time.process_time() - began, "s")
    for name, other in (("greedy", held_out_cost()), ("best age", 0.804)):
        own = replay.policy(name).value
        gap, detail = 100 * abs(own / other - 1), f"{own:.3f} against {other:.3f}"
        yield Figure(f"Turbofans, {name}: off an independent replay", gap, "%", ("<=", 10), detail)
