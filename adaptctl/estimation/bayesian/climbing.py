"""Baum-Welch for all rivals side by side, with Nesterov's momentum.

Plain sweeps near a peak so slowly that a new rival would never catch up with the estimate, which
has had hundreds. Peaks are compared by their evidence, which favours the one with fewer parameters.
"""

from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.estimation.bayesian.history import History, ModelTables
from adaptctl.estimation.bayesian.smoother import RIVALS

MOMENTUM = 0.97
OVERSHOT = 1.0  # a fall in log posterior, after which a rival's momentum starts anew
SETTLED = 0.02  # a gain in log posterior
HORIZON = 30  # a rival is hopeless if this many of its last gains would not make it the best
MARGIN = {False: 1.0, True: 3.0}  # by which a rival must win; more (True) if folded steps are lost


class Rivals(NamedTuple):
    """The first one is the estimate."""

    tables: ModelTables
    statistics: ModelTables
    scores: Floats


def climbed(
    history: History, tables: ModelTables, folded: ModelTables, sweeps: int, lead: float
) -> Rivals:
    """Only the first rival has `folded` statistics. If there are any, the second starts like it,
    and they are given up only for a rival that also makes up the first one's `lead`.
    """
    has_folded, free = bool(folded.transition.any()), history.ties is None
    highest, scores, before = np.full((3, RIVALS), -np.inf)
    run, fitted = np.zeros(RIVALS), tables
    for sweep in range(sweeps):
        fits, statistics = history.expected(tables)
        evidence = fits + (history.priors.occam(tables, statistics) if free else 0.0)
        for own, older in zip(statistics, folded, strict=True):
            own[0] += older
        higher = fits > highest
        higher[0] |= has_folded  # its own posterior is not the kept steps'
        highest[higher], scores[higher] = fits[higher], evidence[higher]
        if sweep == 0:
            found = statistics
        for held, own in zip(found, statistics, strict=True):
            held[higher] = own[higher]

        last, fitted = fitted, history.maximised(statistics, tables)
        run = np.where(fits < before - OVERSHOT, 0, run + 1)
        momentum = np.minimum((run - 1).clip(0) / (run + 2), MOMENTUM)
        tables = history.priors.beyond(last, fitted, momentum) if free else fitted

        standing = scores.copy()
        if has_folded:  # the second rival gains by chance, up to a nat for each entry
            chance = tables.transition[0].size + tables.emission[0].size
            standing[0] = min(scores[0] + chance, scores[:2].max()) + lead
        standing[0] += MARGIN[has_folded]
        gains, before = np.abs(fits - before), fits
        reach = np.maximum(standing, evidence + HORIZON * gains)
        if sweep > 4 and not ((gains > SETTLED) & (reach >= standing.max())).any():
            break
    return Rivals(history.maximised(found, fitted), found, standing)
