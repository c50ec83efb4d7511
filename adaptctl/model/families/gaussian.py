"""Readings with additive noise: y = level + sqrt(variance) * noise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from adaptctl._numba.jit import inner, kernel
from adaptctl._numba.simd import (
    WIDEST,
    filled,
    largest,
    load,
    padded,
    row_width,
    store,
    where_above,
)
from adaptctl.arrays import Bools, Floats
from adaptctl.errors import InputError
from adaptctl.model import checks
from adaptctl.model.families.contract import (
    FAR,
    LEVEL,
    LOCATION,
    MAX_READING,
    PLAIN_NOISE,
    POSITIVE,
    UNVISITED,
    Column,
    EmissionSums,
    Family,
)
from adaptctl.model.logarithms import LOG_LEAST_LIKELIHOOD, log_add
from adaptctl.model.names import arranged, labels_of

VARIANCE = 1
LOG_TWO_PI = math.log(2 * math.pi)
FARTHEST = 1e30  # standard deviations; the squared score of a reading this far out is still finite


@dataclass(frozen=True, eq=False)
class Gaussian(Family):
    """output = levels[state] + sqrt(variances[state]) * noise.

    The noise is standard normal, or a known mixture with one (weight, mean, variance) row for each
    component. One variance for all states is kept shared when it is learned.
    """

    levels: ArrayLike
    variances: ArrayLike = 1.0
    noise: ArrayLike = PLAIN_NOISE

    name, title, draws_normal = "gaussian", "Gaussian", True
    domain = f"a finite reading (under {MAX_READING:g})"
    columns = (
        Column("level", "levels", "levels", LOCATION, "the mean in each state"),
        Column(
            "variance",
            "variances",
            "variances",
            POSITIVE,
            "one shared variance, or a list",
            shareable=True,
        ),
    )

    def written(self, controls: Sequence[str]) -> dict[str, Any]:
        noise = self.noise_table()
        return super().written(controls) | ({} if is_plain(noise) else {"noise": noise})

    def noise_table(self) -> Floats:
        if self.noise is PLAIN_NOISE:
            return np.array(PLAIN_NOISE)
        components = next(iter(labels_of(self.noise)), None) or ()
        axes = [components, ("weight", "mean", "variance")]
        noise = checks.numbers(arranged(self.noise, axes, "noise"), "noise")
        if noise.ndim != 2 or noise.shape[1] != 3 or (noise[:, [0, 2]] <= 0).any():
            raise InputError(
                "noise: give rows of [weight, mean, variance], weight and variance > 0"
            )
        noise[:, 0] = checks.law(noise[:, 0], "noise weights", [str(c) for c in range(len(noise))])
        return noise

    @staticmethod
    def write_exponents(rows: Floats, noise: Floats, outputs: Floats, out: Floats) -> float | None:
        if not is_plain(noise):
            return None
        return _plain_kernels(row_width(len(rows)))[0](outputs, _bells(rows), out)

    @staticmethod
    def expect(rows: Floats, noise: Floats, outputs: Floats, weights: Floats) -> EmissionSums:
        """The moments are the sums of 1, 1/v, d/v, d^2/v, m/v and m d/v, by state.

        d is the output less the level, and m and v are the noise component's mean and variance.
        """
        sums, variances = np.zeros((6, weights.shape[1])), rows[:, VARIANCE]
        if is_plain(noise):
            _plain_kernels(row_width(len(rows)))[1](outputs, _bells(rows), weights, sums[1:4])
            sums[0] = sums[1]
        else:
            for j, row in enumerate(rows):
                sums[:, j] = _mixture_moments(row, noise, outputs, weights[: len(outputs), j])
        visits, _, first, second, skew, skew_first = moments = sums[:, : len(rows)]
        spreads = np.sqrt(variances)
        widening = (second / variances - skew_first / spreads - visits) / (2 * variances)
        scores = np.array([first / variances - skew / spreads, widening]).T
        return EmissionSums(visits[None], scores[None], moments)

    def maximise(
        self, rows: Floats, expected: EmissionSums, learned: Bools
    ) -> tuple[Floats, Floats]:
        """The best level for the present spread, and then the best spread for that level."""
        visits, precision, first, second, skew, skew_first = expected.moments
        levels, variances = rows.T
        shift, spreads = np.zeros(len(rows)), np.sqrt(variances)
        if learned[LEVEL]:
            np.divide(first - spreads * skew, precision, out=shift, where=visits > UNVISITED)
        if learned[VARIANCE]:
            square = second - 2 * shift * first + shift**2 * precision
            terms = np.array([visits, skew_first - shift * skew, np.maximum(square, 0.0)])
            if self.shared[VARIANCE]:
                terms[:] = terms.sum(axis=1, keepdims=True)
            n, b, c = terms  # the spread s solves n s^2 + b s = c
            np.divide(np.sqrt(b * b + 4 * n * c) - b, 2 * n, out=spreads, where=n > UNVISITED)
        information = np.array([precision, visits / (2 * variances)]) / variances
        return np.array([levels + shift, spreads**2]).T, information.T

    @staticmethod
    def cumulative(rows: Floats, noise: Floats, outputs: Floats) -> Floats:
        from scipy.special import ndtr

        shocks = (outputs[:, None] - rows[:, LEVEL]) / np.sqrt(rows[:, VARIANCE])
        return np.asarray(sum(w * ndtr((shocks - mean) / var**0.5) for w, mean, var in noise))

    @staticmethod
    def landmarks(rows: Floats, noise: Floats, deviates: Floats) -> Floats:
        levels, spreads = rows[:, LEVEL, None, None], np.sqrt(rows[:, VARIANCE, None, None])
        return levels + spreads * noise[:, 1:2] + spreads * np.sqrt(noise[:, 2:]) * deviates

    @staticmethod
    def matching(means: Floats, variances: Floats) -> Floats:
        return np.stack([means, variances], axis=-1)

    @staticmethod
    def scales(table: Floats) -> Floats:
        return np.stack([np.sqrt(table[..., VARIANCE]), table[..., VARIANCE]], axis=-1)

    @staticmethod
    @inner
    def log_density(row: Floats, noise: Floats, y: float) -> float:
        total = -math.inf
        for c in range(noise.shape[0]):
            variance = row[VARIANCE] * noise[c, 2]
            miss = y - row[LEVEL] - noise[c, 1] * math.sqrt(row[VARIANCE])
            log_scale = math.log(variance / noise[c, 0] ** 2) + LOG_TWO_PI
            total = log_add(total, -0.5 * (miss * miss / variance + log_scale))
        return total

    @staticmethod
    @inner
    def sample(row: Floats, noise: Floats, uniform: float, normal: float) -> float:
        c, total = 0, noise[0, 0]
        while total <= uniform and c + 1 < noise.shape[0]:
            c += 1
            total += noise[c, 0]
        shock = noise[c, 1] + math.sqrt(noise[c, 2]) * normal
        return row[LEVEL] + math.sqrt(row[VARIANCE]) * shock

    @staticmethod
    @inner
    def cell_mass(row: Floats, noise: Floats, low: float, high: float) -> float:
        mass = 0.0
        for c in range(noise.shape[0]):
            centre = row[LEVEL] + noise[c, 1] * math.sqrt(row[VARIANCE])
            width = math.sqrt(2 * row[VARIANCE] * noise[c, 2])
            a, b = (low - centre) / width, (high - centre) / width
            if a < -b:  # mirror to the side where erfc does not cancel
                a, b = -b, -a
            mass += 0.5 * noise[c, 0] * (math.erfc(a) - math.erfc(b))
        return mass

    @staticmethod
    @inner
    def score(row: Floats, noise: Floats, y: float, column: int) -> float:
        deviation = math.sqrt(row[VARIANCE])
        z = min(max((y - row[LEVEL]) / deviation, -FARTHEST), FARTHEST)
        pull = (z - noise[0, 1]) / noise[0, 2]
        if noise.shape[0] > 1:  # each component pulls in proportion to its posterior probability
            peak, total, pull = -math.inf, 0.0, 0.0
            for c in range(noise.shape[0]):
                own = (z - noise[c, 1]) / noise[c, 2]
                exponent = -0.5 * own * (z - noise[c, 1])
                fade = math.exp(min(peak - exponent, 0.0))
                peak = max(peak, exponent)
                weight = noise[c, 0] / math.sqrt(noise[c, 2]) * math.exp(exponent - peak)
                total, pull = total * fade + weight, pull * fade + weight * own
            pull /= total
        return pull / deviation if column == LEVEL else 0.5 * (pull * z - 1.0) / row[VARIANCE]

    @staticmethod
    @inner
    def information(row: Floats, noise: Floats, column: int) -> float:
        """That of a reading whose component is known."""
        of_level = of_variance = 0.0
        for c in range(noise.shape[0]):
            of_level += noise[c, 0] / noise[c, 2]
            of_variance += noise[c, 0] * (0.5 + 0.25 * noise[c, 1] ** 2 / noise[c, 2])
        return of_level / row[VARIANCE] if column == LEVEL else of_variance / row[VARIANCE] ** 2

    @staticmethod
    @inner
    def target(row: Floats, noise: Floats, y: float, column: int) -> float:
        noise_mean, noise_variance = _noise_moments(noise)
        miss = y - (row[LEVEL] + noise_mean * math.sqrt(row[VARIANCE]))
        return row[LEVEL] + miss if column == LEVEL else miss * miss / noise_variance

    @staticmethod
    @inner
    def mean(row: Floats, noise: Floats) -> float:
        return row[LEVEL] + _noise_moments(noise)[0] * math.sqrt(row[VARIANCE])

    @staticmethod
    @inner
    def deviation(row: Floats, noise: Floats) -> float:
        width = 0.0
        for c in range(noise.shape[0]):
            width = max(width, abs(noise[c, 1]) / FAR + math.sqrt(noise[c, 2]))
        return width * math.sqrt(row[VARIANCE])


@inner
def _noise_moments(noise: Floats) -> tuple[float, float]:
    mean = square = 0.0
    for c in range(noise.shape[0]):
        mean += noise[c, 0] * noise[c, 1]
        square += noise[c, 0] * (noise[c, 2] + noise[c, 1] ** 2)
    return mean, square - mean * mean


def is_plain(noise: Floats) -> bool:
    return tuple(map(tuple, noise.tolist())) == PLAIN_NOISE


def _mixture_moments(row: Floats, noise: Floats, outputs: Floats, weights: Floats) -> list[float]:
    share, mean, variance = noise.T[:, :, None]
    miss = outputs - row[LEVEL]
    fits = -0.5 * (miss / math.sqrt(row[VARIANCE]) - mean) ** 2 / variance
    blame = np.exp(fits - fits.max(axis=0)) * (share / np.sqrt(variance))
    blame *= weights / blame.sum(axis=0)
    powers = np.stack([blame.sum(axis=1), blame @ miss, blame @ miss**2], axis=1)
    skews = powers[:, :2] * mean / variance
    return [powers[:, 0].sum(), *(powers / variance).sum(axis=0), *skews.sum(axis=0)]


def _bells(rows: Floats) -> Floats:
    """Padded rows: the levels, 1 / (2 variance), and the log densities at the levels."""
    bells, (levels, variances) = np.zeros((3, padded(len(rows)))), rows.T
    bells[2] = -np.inf  # a state that only pads the row is never the likeliest
    bells[:, : len(rows)] = levels, 0.5 / variances, -0.5 * (np.log(variances) + LOG_TWO_PI)
    return bells


@cache
def _plain_kernels(width: int) -> tuple[Callable[..., float], Callable[..., None]]:
    """For standard normal noise, on whole lanes of states."""

    @kernel
    def exponents(outputs: Floats, bells: Floats, out: Floats) -> float:
        """Log densities less each row's largest, and the sum of those largest."""
        n = width if width < WIDEST else out.shape[1]
        peaks = 0.0
        for t in range(outputs.size):
            peak = -math.inf
            for j in range(0, n, width):
                miss = outputs[t] - load(bells, (0, j), width)
                density = load(bells, (2, j), width) - miss * miss * load(bells, (1, j), width)
                store(out, (t, j), density)
                peak = max(peak, largest(density))
            for j in range(0, n, width):
                gap = load(out, (t, j), width) - peak
                store(
                    out, (t, j), where_above(gap, LOG_LEAST_LIKELIHOOD, gap, LOG_LEAST_LIKELIHOOD)
                )
            peaks += peak
        return peaks

    @kernel
    def moments(outputs: Floats, bells: Floats, weights: Floats, out: Floats) -> None:
        """Weighted sums of (output - level) ** k in out[k], for k up to 2."""
        for j in range(0, weights.shape[1], width):
            count = first = second = filled(0.0, width)
            for t in range(outputs.size):
                weight, miss = load(weights, (t, j), width), outputs[t] - load(bells, (0, j), width)
                count += weight
                first += weight * miss
                second += weight * miss * miss
            store(out, (0, j), count)
            store(out, (1, j), first)
            store(out, (2, j), second)

    return exponents, moments
