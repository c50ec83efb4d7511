"""Draws from the posterior: a plain one, and *suspects*, which say what is worth exploring.

A suspect keeps only the doubt that acting as now would leave. So its rows are drawn back toward the
estimate as far as they are being visited anyway. It is also widened as the run grows, since a run
that was misled by rare luck would otherwise stay so for most of its length.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from adaptctl.arrays import Floats
from adaptctl.estimation.bayesian.history import History, ModelTables
from adaptctl.estimation.bayesian.pooling import Pooled

GIBBS_SWEEPS = 6
AHEAD = 15.0  # a suspect is as if the run had gone on alike for this many times its length
WIDENING, WIDENED_AFTER = 0.1, 500  # a power of the steps
TEMPERING = 2.0  # of the odds that a suspect has twins


def gibbs_draw(
    history: History,
    drawn: ModelTables,
    folded: ModelTables,
    rng: np.random.Generator,
    sweeps: int = GIBBS_SWEEPS,
) -> ModelTables:
    """Blocked Gibbs sampling: a path of states given the tables, then the tables given the path."""
    for _ in range(sweeps):
        counts, free = history.sampled(drawn, rng), list(drawn)
        for part, prior in enumerate(history.priors[: 2 + history.reads_costs]):
            counts[part][...] += folded[part]
            free[part] = prior.draw(counts[part], rng)
        drawn = history.tied(ModelTables._make(free), drawn, counts)
    return drawn


def suspects(
    history: History,
    best: ModelTables,
    starts: ModelTables,
    drawn: ModelTables,
    visits: tuple[Floats, Floats],
    twins: Pooled,
    steps: float,
    rng: np.random.Generator,
) -> Iterator[ModelTables]:
    """From draws about `best`, and where their sampler started.

    The `visits` (P, N) are those so far, and those of a run as long that acted as of late.
    """
    if history.ties is not None:  # one row teaches of another, so visits say too little
        yield from map(drawn.at, range(len(drawn.transition)))
        return
    arrivals = [np.einsum("ui,uij->uj", own, best.transition) for own in visits]
    shown = [own.reshape(-1, *best.emission.shape[:2]).sum(axis=0) for own in arrivals]
    left = ((1 + AHEAD * late / (so_far + 1)) ** -0.5 for so_far, late in (visits, shown, visits))
    near = ModelTables._make(
        start + share[..., None] * (end - start)
        for start, end, share in zip(starts, drawn, left, strict=True)
    )
    further = np.full(len(near.transition), max(steps / WIDENED_AFTER, 1.0) ** WIDENING - 1)
    wide = history.priors.beyond(best, near, further)
    for suspect in map(wide.at, range(len(further))):
        if rng.random() < expit(twins.log_odds / TEMPERING):
            moves = twins.averaged(suspect.transition, visits[0])
            shift = twins.tables.transition - twins.averaged(best.transition, visits[0])
            moves = np.maximum(moves + shift, 0.1 * moves)
            suspect = suspect._replace(transition=moves / moves.sum(axis=2, keepdims=True))
        yield suspect
