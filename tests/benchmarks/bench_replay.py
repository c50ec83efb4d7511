"""Replaying a log in `compare`.

On the turbofans, the headline is set beside the age rule's published held-out cost, 0.804, and
beside agents that were fitted to four folds and stepped through the fifth. For coverage, 300
fleets of 50 units wear at their own pace, and a third of the units are censored. The policy is an
alarm on the reading, and the truth is its cost on 100,000 new units.
"""

import time

import numpy as np

import adaptctl
from adaptctl.analysis.comparison.lives import NEVER, Lives, Stops
from adaptctl.analysis.comparison.replay import replayed
from adaptctl.analysis.objective import Objective
from adaptctl.api.recent_log import read_recent
from adaptctl.formats.timeline import Timeline
from tests.benchmarks.bench_turbofan import COSTS, held_out
from tests.benchmarks.harness import REFERENCE, Figure
from tests.comparison import fleets

ENGINES = REFERENCE / "data" / "turbofan_train_FD001.txt.gz"
STATES, ALARM, AGE = 10, 0.75, 12
CHAIN = {"chain": True, "to_failure": True, "reset": ["replace"], "emission": "gaussian"}


def held_out_cost():
    data = np.loadtxt(ENGINES)
    cycles, failed = np.array([life for k in range(5) for life in held_out(data, k, STATES)]).T
    return np.where(failed, 500, 100).sum() / cycles.sum()


def censored(units, rng):
    """A last row says that the unit failed, unless the log left it first."""
    log = fleets.table([np.append(unit, np.inf)[: rng.integers(2, 60)] for unit in units])
    return log.assign(wear=log.wear.astype(str).replace("inf", "failed"))


def coverage(count=300):
    """Of an alarm's cost and of its saving against a fixed age; and the cost's mean error."""
    many = fleets.lives(100_000, seed=10**6)
    cost = fleets.cost_by_hand(many, [fleets.first(unit > ALARM) for unit in many])
    saving = fleets.cost_by_hand(many, [AGE] * len(many)) - cost
    options = {"to_failure": True, "standard_errors": False, **fleets.COLUMNS, **fleets.CHAIN}
    scenario = adaptctl.fit(fleets.table(many[:50]), "wear", 2, **options).scenario(fleets.COSTS)
    found = []
    for seed in range(count):
        table = censored(fleets.lives(50, seed), np.random.default_rng(seed))
        log = read_recent(scenario, table, "wear", None, "unit", None, Timeline("day"))[0].log
        lives, alarms = Lives(scenario.model, scenario.costs, log, False), log.outputs > ALARM
        rows = np.append(np.flatnonzero(alarms), len(log))
        rows = rows[rows.searchsorted(lives.first)]
        stops = {"greedy": Stops(np.where(rows <= lives.last, rows, NEVER), np.ones_like(rows))}
        stops["age"] = lives.stops_at_age(AGE, 1)
        facts = (
            dict.fromkeys(stops, ""),
            lives.sequence % 5,
            Objective(),
            "",
            0.9,
            seed,
            None,
            False,
        )
        replay = replayed(lives, stops, *facts)
        own, rule = replay.policy("greedy"), replay.policy("age")
        least, most = rule.greedy_saving_interval
        low, high = own.interval
        found.append((low <= cost <= high, least <= saving <= most, own.value / cost - 1))
    return 100 * np.mean(found, axis=0)


def measure():
    cost, saving, error = coverage()
    detail = f"the estimate is off by {error:+.1f}% on average"
    for name, share in (("cost", cost), ("saving", saving)):
        for target in ((">=", 85), ("<=", 97)):
            yield Figure(
                f"90% intervals that cover the {name}",
                share,
                "%",
                target,
                detail * (name == "cost"),
            )
    if not ENGINES.exists():
        return
    scenario = adaptctl.fit(ENGINES, "6-26", STATES, sequence="1", time="2", **CHAIN).scenario(
        COSTS
    )
    began = time.process_time()
    replay = adaptctl.compare(scenario).replay
    yield Figure("compare with a replay, turbofans", time.process_time() - began, "s")
    for name, other in (("greedy", held_out_cost()), ("best age", 0.804)):
        own = replay.policy(name).value
        gap, detail = 100 * abs(own / other - 1), f"{own:.3f} against {other:.3f}"
        yield Figure(f"Turbofans, {name}: off an independent replay", gap, "%", ("<=", 10), detail)
