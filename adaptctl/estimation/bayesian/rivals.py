"""The search for the highest peak of the posterior: Baum-Welch from rival starts, side by side.

The first rival is the estimate. The others start anew in each round, from random tables or from
the estimate with two states exchanged, or one split and another dropped.
"""

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.estimation.bayesian.history import History, ModelTables
from adaptctl.estimation.bayesian.smoother import RIVALS

LOCAL = 0.25  # the share of rivals that differ from the estimate in a few moves
SETTLED = 0.02  # a gain in log posterior
HORIZON = 30  # a rival is hopeless if this many of its last gains would not make it the best


def climbed(
    history: History, tables: ModelTables, folded: ModelTables, sweeps: int, margin: float
) -> tuple[ModelTables, ModelTables, Floats]:
    """Tables, their statistics and their scores. Only the first rival has `folded` statistics."""
    before = np.full(RIVALS, -np.inf)
    for sweep in range(sweeps):
        scores, statistics = history.expected(tables)
        for own, older in zip(statistics, folded, strict=True):
            own[0] += older
        tables = history.maximised(statistics, tables)
        scores[0] += margin
        gains, before = np.abs(scores - before), scores
        hopeful = (gains > SETTLED) & (scores + HORIZON * gains >= scores.max())
        if sweep > 4 and not hopeful.any():
            break
    return tables, statistics, scores


def relabelled(tables: ModelTables, order: Ints) -> ModelTables:
    """One rival's tables, in which state i is the former state order[i]."""
    transition, emission, cost = (table[:, order] for table in tables)
    return ModelTables(transition[:, :, order], emission, cost)


def challenger(
    history: History, best: ModelTables, visits: Floats, rng: np.random.Generator
) -> ModelTables:
    """A start for a rival. `visits` (N,) are those of the best one's states."""
    if len(visits) > 1 and rng.random() < LOCAL:
        return _redivided(history, best, visits, rng)
    transition, emission, cost = priors = history.priors
    fresh = ModelTables(
        transition.scattered(history.outputs, rng),
        emission.scattered(history.outputs, rng),
        cost.scattered(history.costs, rng) if history.reads_costs else best.cost,
    )
    states, move = len(visits), rng.random()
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
    return ModelTables._make(
        prior.repaired(table) for prior, table in zip(priors.each, mixed, strict=True)
    )


def _redivided(
    history: History, best: ModelTables, visits: Floats, rng: np.random.Generator
) -> ModelTables:
    """Under one control, the moves from or into two states are shared anew between them.

    All else stays fitted, so this rival can catch up even in a long run.
    """
    first = pick(np.sqrt(visits + 1), rng)
    pair = [first, pick(np.sqrt(visits + 1) * (np.arange(len(visits)) != first), rng)]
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
