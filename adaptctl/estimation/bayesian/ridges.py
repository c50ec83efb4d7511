"""Ridges: directions in which the outputs say far less than the states would.

Baum-Welch and Gibbs sampling take steps that fit the information in the states, so along a ridge
the one stops short of the peak and the other never leaves it. A policy makes ridges of its own, by
always acting alike. There, a Newton step and a normal draw use the observed information instead.
"""

from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.estimation.bayesian.history import FURTHEST, History, ModelTables
from adaptctl.estimation.bayesian.priors import DirichletPrior
from adaptctl.estimation.bayesian.smoother import RIVALS

RIDGE = 0.1  # the most of the states' information that the outputs have on a ridge
LEAST_COUNT = 5.0  # of a probability that may lie on one
TRUST = 1.5  # a flat direction counts as this many observations of each probability
NUDGE = 1e-4  # of the standard error, if the states were seen
MAX_WORK, MAX_DIRECTIONS = 4e7, 200
# The lanes: the estimate, parts of the Newton step, and parts of the draw.
STEPS = np.array([0.0, 1.0, 0.5, 0.2, 0.0, 0.0, 0.0, 0.0])
DRAWS = np.array([0.0, 0.0, 0.0, 0.0, 1.0, 0.45, -1.0, -0.45])
FRESH = 0.2  # of the step, once steps are folded: most of the kept ones have had their say
SETTLING = 3  # sweeps that bring a lane back to a ridge that curves
SLACK = 2.0  # in log posterior, by which a draw may fall short of the normal approximation


class Ridges(NamedTuple):
    best: ModelTables  # a better estimate
    sides: list[ModelTables]  # two starts for draws
    directions: int

    @classmethod
    def none(cls, best: ModelTables) -> "Ridges":
        return cls(best, [best, best], 0)


def along_ridges(
    history: History,
    best: ModelTables,
    statistics: ModelTables,
    folded: ModelTables,
    rng: np.random.Generator,
) -> Ridges:
    """For the estimate, folded steps are taken to be like the kept. Draws do without them."""
    directions = _directions(history, best, statistics)
    if history.ties is not None or not len(directions):
        return Ridges.none(best)
    here, weight = best.lanes(), 1 + folded.transition.sum() / history.steps
    entries = here.entries()[0]

    def slopes_at(changes: Floats) -> Floats:
        lanes = here.moved(changes)
        counts = history.expected(lanes)[1]
        for prior, own in zip(history.priors, counts, strict=True):
            own += prior.strength * prior.guess if isinstance(prior, DirichletPrior) else 0.0
        return history.priors.slopes(lanes, counts) @ directions.T

    # In these units the information in the states is the identity matrix.
    stiffness = history.priors.stiffness(here, statistics.lanes())[0] / weight
    root = np.linalg.cholesky(directions * stiffness @ directions.T)
    directions = np.linalg.solve(root, directions).astype(float)
    size = len(directions)
    nudges = np.zeros(((size // RIVALS + 1) * RIVALS, entries.size))
    nudges[:size] = NUDGE * directions
    slopes = np.vstack([slopes_at(some) for some in nudges.reshape(-1, RIVALS, entries.size)])
    information = (slopes[-1] - slopes[:size]) / NUDGE
    shares, axes = np.linalg.eigh((information + information.T) / 2)
    if not (slow := shares < RIDGE).any():
        return Ridges.none(best)
    ridges, pulls = axes[:, slow].T @ directions, slopes[-1] @ axes[:, slow]
    relative = ridges / np.where(directions.any(axis=0), entries, 1.0)
    precision = weight * (np.diag(shares[slow].clip(0.0)) + TRUST * relative @ relative.T)
    step = np.linalg.solve(precision, pulls) * (1.0 if weight == 1 else FRESH)
    draw = np.linalg.solve(np.linalg.cholesky(precision / weight).T, rng.standard_normal(step.size))

    moves = np.outer(STEPS, step) + np.outer(DRAWS, draw)
    moves /= (-moves @ relative / FURTHEST).max(axis=1, keepdims=True, initial=1.0)
    lanes = here.moved(moves @ ridges)
    older = carried(history, folded, here, lanes)
    for _ in range(SETTLING):
        scores, counts = history.expected(lanes)
        lanes = history.maximised(ModelTables._make(map(np.add, counts, older)), lanes)
    expected = ((moves @ precision) * moves).sum(axis=1) / 2 / weight
    plausible = scores >= scores[0] - expected - SLACK
    sides = [int((plausible * DRAWS * side).argmax()) for side in (1, -1)]
    highest = int(np.where(DRAWS, -np.inf, scores).argmax())
    return Ridges(lanes.at(highest), list(map(lanes.at, sides)), int(slow.sum()))


def carried(
    history: History, folded: ModelTables, old: ModelTables, new: ModelTables
) -> ModelTables:
    """Folded counts after a move along a ridge, of which they know next to nothing."""
    found = []
    for prior, counts, before, after in zip(history.priors, folded, old, new, strict=True):
        if isinstance(prior, DirichletPrior):
            scaled = counts * (after / np.maximum(before, 1e-300))
            counts = scaled * (prior.visits(counts) / np.maximum(prior.visits(scaled), 1e-300))
        found.append(counts)
    return ModelTables._make(found)


def _directions(history: History, best: ModelTables, statistics: ModelTables) -> Floats:
    """Each moves probability from the largest entry of a row to another. None, if too many."""
    gaining, losing, first = [], [], 0
    for prior, table, counts in zip(history.priors, best, statistics, strict=True):
        if isinstance(prior, DirichletPrior):
            places = first + np.arange(table.size).reshape(table.shape)
            largest = places[..., :1] + table.argmax(axis=-1, keepdims=True)
            free = (
                prior.learned & (table * prior.visits(counts) > LEAST_COUNT) & (places != largest)
            )
            gaining += places[free].tolist()
            losing += np.broadcast_to(largest, free.shape)[free].tolist()
        first += table.size
    size = len(gaining)
    size *= size <= MAX_DIRECTIONS and size / RIVALS * history.work <= MAX_WORK
    directions, rows = np.zeros((size, first)), np.arange(size)
    directions[rows, gaining[:size]], directions[rows, losing[:size]] = 1.0, -1.0
    return directions
