"""Draws from large, sparse and tied fits.

Each chain has 50 to 100 states, three moves from each, and a log of 5,000 observed steps.
The fit does not know which moves are possible. An interval is for the long-run mean of a cost that
grows with the state, from 39 draws. In a banded chain the moves are to neighbours on a ring; a
shuffled one is the same with its states renamed; a scattered one moves anywhere. A hidden
one is banded, and seen through a noisy sensor.
"""

from bisect import bisect
from pathlib import Path

import numpy as np

import adaptctl
from adaptctl.analysis.comparison.parameter_uncertainty import central
from adaptctl.estimation.batch.m_step import stationary_distribution
from adaptctl.scenario.load import loads
from tests.benchmarks.harness import REFERENCE, Figure

DRAWS = 39  # then the ends of a 90% interval are the second from each side
CHAINS = {"banded": 300, "shuffled": 300, "scattered": 300, "tied": 400, "hidden": 40}
BUSES = Path(__file__).parents[1] / "cases" / "buses.toml"
TIED = """
parameters = {{down = {0}, up = {1}}}
model.states = {2}
model.emission = "state"
model.transition = {{first = -1, moves = ["down", "rest", "up"]}}
"""


def sparse_chain(kind, rng):
    """Its matrix, its costs, and a guess where the fit has one."""
    n = int(rng.integers(50, 101))
    rows, costs, matrix = np.arange(n), np.arange(n) / n, np.zeros((n, n))
    if kind == "tied":
        model = loads(TIED.format(rng.uniform(0.3, 0.4), rng.uniform(0.1, 0.25), n)).model
        return model.transition[0], costs, model.at({"down": 0.3, "up": 0.3})
    targets = (rows[:, None] + np.arange(3)) % n
    if kind == "scattered":
        targets[:, ::2] = rng.integers(n, size=(n, 2))
    np.add.at(matrix, (rows[:, None], targets), rng.dirichlet([2, 2, 2], n))
    order = rng.permutation(n) if kind == "shuffled" else rows
    return matrix[np.ix_(order, order)], costs[order], None


def misread_fit(path, matrix, rng):
    """The guess has the right zeros, and knows that one state in five is read as a neighbour."""
    n = len(matrix)
    outputs = (path + rng.choice([-1, 0, 1], len(path), p=[0.1, 0.8, 0.1])) % n
    emission = 0.8 * np.eye(n) + 0.1 * (np.roll(np.eye(n), 1, 1) + np.roll(np.eye(n), -1, 1))
    guess = adaptctl.Model((matrix > 0) / 3, emission)
    return adaptctl.fit(outputs, guess=guess, known=["emission"])


def coverage(kind, chains, steps=5000, seed=0):
    rng, held = np.random.default_rng(seed), 0
    for _ in range(chains):
        matrix, costs, guess = sparse_chain(kind, rng)
        ladders, path = matrix.cumsum(axis=1).tolist(), [0]
        for draw in rng.random(steps).tolist():
            path.append(bisect(ladders[path[-1]], draw))
        if kind == "hidden":
            fit = misread_fit(np.array(path), matrix, rng)
        else:
            fit = adaptctl.fit({"x": np.array(path)}, state="x", guess=guess)
        seen = costs[[int(name) for name in fit.states]]
        drawn = fit.posterior.sample(DRAWS, rng)
        low, high = central([stationary_distribution(m.transition[0]) @ seen for m in drawn], 0.9)
        held += low <= stationary_distribution(matrix) @ costs <= high
    return 100 * held / chains


def buses(guess):
    """How many of `compare`'s intervals miss their own estimate, and how many there are."""
    columns = {"state": "state", "control": "replace", "sequence": "bus", "timing": "output-first"}
    fit = adaptctl.fit(REFERENCE / "data" / "rust_bus_group4.csv", **columns, guess=guess)
    costs = {"0": [0.002293 * int(name) for name in fit.states], "1": 10.075}
    settings = {"cost.step": costs, "cost.discount": 1, "rules.age": {"every": 110, "control": "1"}}
    rows = adaptctl.compare(fit.scenario(settings)).policies
    pairs = [(row.reachable_cost, row.interval) for row in rows]
    pairs += [(row.saving, row.saving_interval) for row in rows]
    return sum(not low <= value <= high for value, (low, high) in pairs), pairs


def measure():
    for kind, chains in CHAINS.items():
        share = coverage(kind, chains)
        detail = f"of {chains} chains, so give or take {30 / chains**0.5:.1f}"
        for target in (">=", 85), ("<=", 97):
            yield Figure(f"90% intervals that cover, {kind}", share, "%", target, detail)
    for name, guess in (("free", None), ("tied", BUSES)) if REFERENCE.exists() else ():
        missed, pairs = buses(guess)
        yield Figure(
            f"Buses, {name}: intervals that miss their estimate",
            missed,
            "",
            ("<=", 0),
            f"of {len(pairs)}",
        )
