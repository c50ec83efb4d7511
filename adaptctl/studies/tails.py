"""The tail of a sample of costs: quantiles, CVaR and the certainty equivalent."""

import math
from collections.abc import Sequence

import numpy as np

from adaptctl.arrays import Floats


class Tails:
    """For samples of one size. Figures are those of the sample's own distribution."""

    def __init__(self, size: int, quantiles: Sequence[float], tail: float, gamma: float) -> None:
        self._ranks = np.ceil(np.array(quantiles) * size * (1 - 1e-12)).astype(np.int64) - 1
        # The cost that straddles the quantile counts in part.
        inside = np.minimum(np.arange(math.floor(tail * size), size) + 1 - tail * size, 1.0)
        self._worst, self._gamma = inside / inside.sum(), gamma

    def of(self, costs: Floats) -> list[float]:
        """The quantiles, CVaR, the certainty equivalent, and how many costs in effect carry that.

        This sorts `costs`.
        """
        costs.sort()
        cvar = self._worst @ costs[-self._worst.size :]
        if math.isinf(self._gamma):
            return [*costs[self._ranks], cvar, costs.mean(), costs.size]
        top = costs[-1 if self._gamma > 0 else 0]
        below = np.expm1((costs - top) / self._gamma)  # the weights, less 1
        mean = below.sum() / costs.size
        below += 1
        effective = (costs.size * (1 + mean)) ** 2 / (below @ below)
        return [*costs[self._ranks], cvar, top + self._gamma * math.log1p(mean), effective]


def pooled_equivalents(
    equivalents: Floats, effective: Floats, gamma: Floats
) -> tuple[Floats, Floats]:
    """From runs' certainty equivalents (cells, runs) to that of all of a cell's blocks together.

    The first array is linear in each run: its mean is the pooled figure, and its spread gives the
    delta method's error. The second has the effective number of blocks behind each cell's.
    """
    if np.isinf(gamma).all():
        return equivalents, np.nansum(effective, axis=1)
    scaled, known = equivalents / gamma, np.isfinite(equivalents).sum(axis=1, keepdims=True)
    top = np.fmax.reduce(scaled, axis=1, keepdims=True)
    below = np.expm1(scaled - top)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(below, axis=1, keepdims=True) / known
        blocks = (known * (1 + mean))[:, 0] ** 2 / np.nansum((1 + below) ** 2 / effective, axis=1)
    return gamma * (top + np.log1p(mean) + (below - mean) / (1 + mean)), blocks
