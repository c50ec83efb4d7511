"""Units that wear at their own pace, which no chain of a few states describes."""

import numpy as np
import pandas as pd

REPLACEMENT, FAILURE = 10, 80
COSTS = {"cost.step.run": 0, "cost.step.replace": REPLACEMENT, "cost.terminal": FAILURE}
COLUMNS = {"sequence": "unit", "time": "day"}
CHAIN = {"chain": True, "reset": ["replace"]}


def lives(count, seed, usual=20):
    """Each unit's readings, until it fails."""
    rng = np.random.default_rng(seed)
    lengths = 4 + rng.gamma(6, (usual - 4) / 6, count).astype(int)
    return [(np.arange(1, n + 1) / n) ** 2 + rng.normal(0, 0.08, n) for n in lengths]


def table(units, names=None):
    lengths = list(map(len, units))
    return pd.DataFrame(
        {
            "unit": np.repeat(np.arange(len(units)) if names is None else names, lengths),
            "day": np.concatenate(list(map(np.arange, lengths))),
            "wear": np.concatenate(units),
        }
    )


def first(flags):
    """Counting from 1."""
    return next((k for k, flag in enumerate(flags, 1) if flag), np.inf)


def cost_by_hand(units, ages):
    """Each unit is replaced after so many readings, if it gives that many."""
    fails = [age > len(unit) for unit, age in zip(units, ages, strict=True)]
    steps = sum(min(age, len(unit) + 1) for unit, age in zip(units, ages, strict=True))
    return sum(FAILURE if failed else REPLACEMENT for failed in fails) / steps
