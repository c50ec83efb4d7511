"""A replacement policy for NASA's turbofans, from the published file and all its sensors.

This is the recipe of the manual's turbofan section. A planned replacement costs 100, and a
failure 500. Engines are held out in five folds, by their number modulo 5. An agent on the other
folds' fit watches each one, which fails in its last cycle unless it was replaced before. Running
to failure costs 2.42 a cycle, the best age rule 0.80, and perfect foresight 0.487. One failure
moves a figure by 0.02. The fit of each engine's offsets was designed on these engines, in other
folds.
"""

import copy

import numpy as np

import adaptctl
from tests.benchmarks.harness import REFERENCE, Figure

STATES, REPLACEMENT, FAILURE = (10, 15, 20), 100, 500
COSTS = {"cost.step.run": 0, "cost.step.replace": REPLACEMENT, "cost.terminal": FAILURE}


def cycles_served(agent, readings):
    """And whether the engine failed."""
    for cycle, row in enumerate(readings[:-1], 1):
        if agent.step(row, "run") == "replace":
            return cycle, False
    return len(readings), True


def held_out(data, fold, states):
    units = data[:, 0]
    table = {str(k): column[units % 5 != fold] for k, column in enumerate(data.T, 1)}
    structure = {"chain": True, "to_failure": True, "reset": ["replace"], "emission": "gaussian"}
    fit = adaptctl.fit(
        table, "6-26", states, sequence="1", time="2", standard_errors=False, **structure
    )
    agent = adaptctl.Agent(fit.scenario(COSTS))
    agent.act()
    readings = data[:, [int(name) - 1 for name in fit.sensors]]
    engines = np.unique(units[units % 5 == fold])
    return [cycles_served(copy.deepcopy(agent), readings[units == unit]) for unit in engines]


def measure():
    if not (path := REFERENCE / "data" / "turbofan_train_FD001.txt.gz").exists():
        return
    data = np.loadtxt(path)
    for states in STATES:
        lives = [life for fold in range(5) for life in held_out(data, fold, states)]
        cycles, failed = np.array(lives).T
        cost = np.where(failed, FAILURE, REPLACEMENT).sum() / cycles.sum()
        name = f"Turbofans, {states} states: held-out cost a cycle"
        yield Figure(
            name, cost, "", ("<=", 0.52), f"{failed.sum()} of {len(failed)} engines failed"
        )
