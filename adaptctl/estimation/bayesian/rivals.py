"""Starts for the rivals that challenge the estimate in each search for the highest peak.

They are random tables, or the estimate sharpened, or with two states exchanged or merged, or with
one split and another dropped.
"""

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.estimation.bayesian.history import History, ModelTables

# The shares of rivals that stay close to the estimate.
SHARPENED, MERGED, REDIVIDED = 0.15, 0.17, 0.17


def relabelled(tables: ModelTables, order: Ints) -> ModelTables:
    """One rival's tables, in which state i is the former state order[i]."""
    transition, emission, cost = (table[:, order] for table in tables)
    return ModelTables(transition[:, :, order], emission, cost)


def challenger(
    history: History, best: ModelTables, visits: Floats, rng: np.random.Generator
) -> ModelTables:
    """A start for a rival. `visits` (N,) are those of the best one's states."""
    transition, emission, cost = priors = history.priors
    fresh = ModelTables(
        transition.scattered(history.outputs, rng),
        emission.scattered(history.outputs, rng),
        cost.scattered(history.costs, rng) if history.reads_costs else best.cost,
    )
    states, move = len(visits), rng.random()
    if move < SHARPENED:
        ends = ModelTables.of([fresh]), ModelTables.of([best])
        return _repaired(history, priors.beyond(*ends, rng.uniform(0.5, 3, 1)).at(0))
    if states > 1 and move < SHARPENED + MERGED:
        return _merged(history, best, fresh.transition, _two_states(visits, rng), rng)
    if states > 1 and move < SHARPENED + MERGED + REDIVIDED:
        return _redivided(history, best, _two_states(visits, rng), rng)
    move = rng.random()
    order, noise = np.arange(states), np.full((states, 1), 0.1)
    if move < 0.25 or states == 1:
        noise[:] = 1.0
    elif move < 0.4:
        noise[:] = 0.6
    elif move < 0.6:
        pair = np.array([first := pick(visits + 1, rng), pick(1.0 * (order != first), rng)])
        order[pair] = pair[::-1]
    else:
        dropped = pick(1 / np.sqrt(visits + 1), rng)
        order[dropped] = split = pick(np.sqrt(visits + 1) * (order != dropped), rng)
        noise[[dropped, split]] = 0.4
        if rng.random() < 0.3:  # with known costs, the freed label may be the wrong one
            pair = np.array([dropped, rng.integers(states)])
            order[pair], noise[pair] = order[pair[::-1]], noise[pair[::-1]]
    moved = relabelled(best, order)
    moved.transition[...] /= np.bincount(order)[order]
    moved.transition[...] += (1 - moved.transition.sum(axis=2, keepdims=True)).clip(0) / states
    mixed = (old + noise * (new - old) for old, new in zip(moved, fresh, strict=True))
    return _repaired(history, ModelTables._make(mixed))


def _repaired(history: History, tables: ModelTables) -> ModelTables:
    each = zip(history.priors.each, tables, strict=True)
    return ModelTables._make(prior.repaired(table) for prior, table in each)


def _two_states(visits: Floats, rng: np.random.Generator) -> list[int]:
    first = pick(np.sqrt(visits + 1), rng)
    return [first, pick(np.sqrt(visits + 1) * (np.arange(len(visits)) != first), rng)]


def _merged(
    history: History, best: ModelTables, fresh: Floats, pair: list[int], rng: np.random.Generator
) -> ModelTables:
    """Most moves into one state go to another, in case the first only counted the steps."""
    (gaining, losing), transition = pair, best.transition.copy()
    moved = rng.uniform(0.7, 1.0) * transition[..., losing]
    transition[..., gaining] += moved
    transition[..., losing] -= moved
    transition[:, losing] = (transition[:, losing] + fresh[:, losing]) / 2
    return best._replace(transition=history.priors.transition.repaired(transition))


def _redivided(
    history: History, best: ModelTables, pair: list[int], rng: np.random.Generator
) -> ModelTables:
    """Under one control, the moves from or into two states are shared anew between them.

    All else stays fitted, so this rival can catch up even in a long run.
    """
    transition, u = best.transition.copy(), rng.integers(len(best.transition))
    moves, kept = transition[u], rng.random(2)
    mixing = [np.array([[share, 1 - share], [1 - share, share]]) for share in kept]
    if (move := rng.random()) < 2 / 3:
        moves[pair] = mixing[0] @ moves[pair]
    if move > 1 / 3:
        moves[:, pair] = moves[:, pair] @ mixing[1]
    transition[u] = history.priors.transition.repaired(transition)[u]
    return best._replace(transition=transition)


def pick(weights: Floats, rng: np.random.Generator) -> int:
    return int(np.searchsorted(weights.cumsum(), rng.random() * weights.sum(), "right"))
