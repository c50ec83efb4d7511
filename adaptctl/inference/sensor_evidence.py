"""What a long log of several sensors says about its states.

Gaussian sensors with normal noise are swept together, on lanes of states. Each other block is the
`Evidence` of a single sensor. With d the readings less their levels, and P the inverse covariance
of those present (zero for the others), the log-likelihood's slopes are sum(w P d) in the levels and
sum(w (P d d' P - P)) / 2 in the covariance. EM's step, which fills in what is missing, follows.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.jit import kernel
from adaptctl._numba.simd import (
    aligned_zeros,
    filled,
    largest,
    load,
    padded,
    store,
    where_above,
    width_for,
)
from adaptctl.arrays import Bools, Floats, Int32s, Ints
from adaptctl.inference.evidence import Evidence
from adaptctl.inference.log import UNKNOWN, Log
from adaptctl.model.families import FAMILIES
from adaptctl.model.families.contract import LEVEL, EmissionSums
from adaptctl.model.families.gaussian import LOG_TWO_PI, VARIANCE, Gaussian, is_plain
from adaptctl.model.logarithms import LOG_LEAST_LIKELIHOOD
from adaptctl.model.model import Parameters
from adaptctl.model.sensors import correlations
from adaptctl.model.sensors.layout import ANY_CONTROL, SensorLayout

CHUNK = 1_000_000  # numbers in the matrices of the patterns that are worked on at once
TILE = 64  # rows that stay in the nearest cache


class NormalSums(NamedTuple):
    """Of the normal sensors at `columns`: what EM adds to the levels, and the new covariances."""

    columns: Ints  # (G,) of their levels
    visits: Floats  # (N, G)
    first: Floats  # (N, G) the sum of w d
    second: Floats  # (N, G) the sum of w d^2; or (N, G, G), that of w d d', if they are joint
    precision: Floats  # (N, G) the diagonal of the inverse covariance


class SensorSums(NamedTuple):
    normal: list[NormalSums]
    others: dict[int, EmissionSums]  # by block


class SensorKernels(NamedTuple):
    add_independent: Callable[..., None]
    independent_moments: Callable[..., None]
    add_joint: Callable[..., None]
    joint_moments: Callable[..., None]
    scale: Callable[..., float]
    add_rows: Callable[..., None]


@cache
def _kernels(width: int) -> SensorKernels:
    @kernel
    def add_independent(y: Floats, bells: Floats, out: Floats) -> None:
        """bells[s] has the levels, 1 / (2 variance), and the log densities at the levels."""
        for t in range(y.shape[0]):
            for j in range(0, out.shape[1], width):
                total = load(out, (t, j), width)
                for s in range(y.shape[1]):
                    if not math.isnan(y[t, s]):
                        miss = y[t, s] - load(bells, (s, 0, j), width)
                        fall = miss * miss * load(bells, (s, 1, j), width)
                        total += load(bells, (s, 2, j), width) - fall
                store(out, (t, j), total)

    @kernel
    def independent_moments(y: Floats, levels: Floats, weights: Floats, out: Floats) -> None:
        """Add w d^k to out[k, s], for k up to 2."""
        for tile in range(0, y.shape[0], TILE):
            for j in range(0, weights.shape[1], width):
                for s in range(y.shape[1]):
                    count = first = second = filled(0.0, width)
                    level = load(levels, (s, j), width)
                    for t in range(tile, min(tile + TILE, y.shape[0])):
                        if not math.isnan(y[t, s]):
                            weight, miss = load(weights, (t, j), width), y[t, s] - level
                            count += weight
                            first += weight * miss
                            second += weight * miss * miss
                    store(out, (0, s, j), load(out, (0, s, j), width) + count)
                    store(out, (1, s, j), load(out, (1, s, j), width) + first)
                    store(out, (2, s, j), load(out, (2, s, j), width) + second)

    @kernel
    def add_joint(
        y: Floats, rows: Ints, starts: Ints, whitening: Floats, peaks: Floats, out: Floats
    ) -> None:
        """y[starts[p] : starts[p + 1]] have the pattern p, and zeros where they are missing.

        whitening[p] takes (y, 1) to independent standard normals. Four rows go at once, since
        one would wait on each addition.
        """
        size = y.shape[1]
        for p in range(starts.size - 1):
            last = starts[p + 1] - 1
            for t in range(starts[p], last + 1, 4):
                y0, y1, y2, y3 = y[t], y[min(t + 1, last)], y[min(t + 2, last)], y[min(t + 3, last)]
                for j in range(0, out.shape[1], width):
                    s0 = s1 = s2 = s3 = filled(0.0, width)
                    for k in range(size):
                        e0 = e1 = e2 = e3 = load(whitening, (p, k, size, j), width)
                        for m in range(np.uint64(k + 1)):
                            w = load(whitening, (p, k, m, j), width)
                            e0, e1 = e0 + w * y0[m], e1 + w * y1[m]
                            e2, e3 = e2 + w * y2[m], e3 + w * y3[m]
                        s0, s1, s2, s3 = s0 + e0 * e0, s1 + e1 * e1, s2 + e2 * e2, s3 + e3 * e3
                    for r in range(min(4, last + 1 - t)):
                        density = load(peaks, (p, j), width) - 0.5 * s0
                        store(out, (rows[t + r], j), load(out, (rows[t + r], j), width) + density)
                        s0, s1, s2 = s1, s2, s3

    @kernel
    def joint_moments(
        y: Floats,
        rows: Ints,
        starts: Ints,
        levels: Floats,
        weights: Floats,
        misses: Floats,
        out: Floats,
    ) -> None:
        """Add w d d' to the lower triangle of out[p], where d has a 1 after its last entry.

        A row of the scratch `misses` holds d, three spare places, and w. Blocks of two by four
        go at once, so `out` has a spare row and three spare columns.
        """
        size, tile_rows = y.shape[1], misses.shape[0]
        for p in range(starts.size - 1):
            for tile in range(starts[p], starts[p + 1], tile_rows):
                count = min(tile_rows, starts[p + 1] - tile)
                for j in range(0, weights.shape[1], width):
                    for t in range(count):
                        for k in range(size):
                            store(misses, (t, k, 0), y[tile + t, k] - load(levels, (k, j), width))
                        store(misses, (t, size, 0), filled(1.0, width))
                        store(misses, (t, size + 4, 0), load(weights, (rows[tile + t], j), width))
                    for k in range(0, size + 1, 2):
                        for m in range(0, k + 1, 4):
                            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = filled(0.0, width)
                            for t in range(np.uint64(count)):
                                w = load(misses, (t, size + 4, 0), width)
                                a = w * load(misses, (t, k, 0), width)
                                b = w * load(misses, (t, k + 1, 0), width)
                                d0 = load(misses, (t, m, 0), width)
                                d1 = load(misses, (t, m + 1, 0), width)
                                d2 = load(misses, (t, m + 2, 0), width)
                                d3 = load(misses, (t, m + 3, 0), width)
                                a0, a1, a2, a3 = a0 + a * d0, a1 + a * d1, a2 + a * d2, a3 + a * d3
                                b0, b1, b2, b3 = b0 + b * d0, b1 + b * d1, b2 + b * d2, b3 + b * d3
                            for i in range(m, m + 4):
                                store(out, (p, k, i, j), load(out, (p, k, i, j), width) + a0)
                                below = p, k + 1, i, j
                                store(out, below, load(out, below, width) + b0)
                                a0, a1, a2, b0, b1, b2 = a1, a2, a3, b1, b2, b3

    @kernel
    def scale(out: Floats) -> float:
        """Take off each row's largest, and return their sum. What is impossible stays so."""
        peaks = 0.0
        for t in range(out.shape[0]):
            peak = -1e300
            for j in range(0, out.shape[1], width):
                peak = max(peak, largest(load(out, (t, j), width)))
            for j in range(0, out.shape[1], width):
                gap = load(out, (t, j), width) - peak
                least = where_above(gap, -math.inf, LOG_LEAST_LIKELIHOOD, -math.inf)
                store(out, (t, j), where_above(gap, LOG_LEAST_LIKELIHOOD, gap, least))
            peaks += peak
        return peaks

    @kernel
    def add_rows(source: Floats, sources: Int32s, target: Floats, targets: Int32s) -> None:
        for t in range(sources.size):
            for j in range(0, target.shape[1], width):
                own = load(target, (targets[t], j), width)
                store(target, (targets[t], j), own + load(source, (sources[t], j), width))

    return SensorKernels(
        add_independent, independent_moments, add_joint, joint_moments, scale, add_rows
    )


def _on_lanes(by_state: Floats) -> Floats:
    """With the states last, and padded."""
    lanes = aligned_zeros(*by_state.shape[1:], padded(len(by_state)))
    lanes[..., : len(by_state)] = by_state.transpose(*range(1, by_state.ndim), 0)
    return lanes


class _Independent:
    """Normal sensors with a diagonal covariance."""

    def __init__(self, readings: Floats, columns: Ints, kernels: SensorKernels) -> None:
        self._readings, self._columns, self._kernels = readings, columns, kernels

    def add_log_densities(self, rows: Floats, out: Floats) -> None:
        levels, variances = rows[:, self._columns], rows[:, self._columns + VARIANCE]
        bells = np.stack([levels, 0.5 / variances, -0.5 * (np.log(variances) + LOG_TWO_PI)], -1)
        self._kernels.add_independent(self._readings, _on_lanes(bells), out)

    def expect(self, rows: Floats, weights: Floats, slopes: Floats) -> NormalSums:
        columns = self._columns
        sums = aligned_zeros(3, len(columns), weights.shape[1])
        self._kernels.independent_moments(
            self._readings, _on_lanes(rows[:, columns]), weights, sums
        )
        visits, first, second = sums[..., : len(rows)].swapaxes(1, 2)
        variances = rows[:, columns + VARIANCE]
        slopes[:, columns] = first / variances
        slopes[:, columns + VARIANCE] = (second / variances - visits) / (2 * variances)
        return NormalSums(columns, visits, first, second, 1 / variances)


class _Joint:
    """Normal sensors with a full covariance. Rows are grouped by the pattern of those present."""

    def __init__(self, readings: Floats, columns: Ints, kernels: SensorKernels) -> None:
        self._columns, self._kernels = columns, kernels
        present, self._rows = ~np.isnan(readings), np.arange(len(readings))
        self._starts = np.array([0, len(readings)])
        if not present.all():
            self._rows = np.lexsort(np.packbits(present, axis=1).T)
            present, readings = present[self._rows], np.nan_to_num(readings[self._rows])
            changes = np.flatnonzero((present[1:] != present[:-1]).any(axis=1)) + 1
            self._starts = np.concatenate([[0], changes, [len(readings)]])
        self._readings, self._present = readings, present[self._starts[:-1]]
        self._pairs = slice(-len(correlations.pairs(len(columns))[0]), None)

    def _patterns(self, matrices: Floats) -> Iterator[tuple[Ints, Bools, Floats, Any]]:
        """In chunks: starts, those present, and by state their Cholesky factors' inverses."""
        identity, stride = np.eye(matrices.shape[-1]), max(1, CHUNK // matrices.size)
        for first in range(0, len(self._present), stride):
            present = self._present[first : first + stride]
            both = present[:, :, None] & present[:, None]
            factors = np.linalg.cholesky(
                np.where(both, matrices[:, None], identity) + 1e-14 * identity
            )
            starts = self._starts[first : first + stride + 1]
            yield starts, present, np.linalg.inv(factors) * both, factors.diagonal(0, 2, 3)

    def _given(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """Levels, deviations and correlations."""
        matrices = correlations.matrices_of(rows[:, self._pairs], len(self._columns))
        return rows[:, self._columns], np.sqrt(rows[:, self._columns + VARIANCE]), matrices

    def add_log_densities(self, rows: Floats, out: Floats) -> None:
        levels, spreads, matrices = self._given(rows)
        for starts, present, inverses, diagonals in self._patterns(matrices):
            peaks = -((np.log(diagonals * spreads[:, None]) + LOG_TWO_PI / 2) * present).sum(axis=2)
            linear = inverses / spreads[:, None, None]
            whitening = np.concatenate([linear, -linear @ levels[:, None, :, None]], axis=3)
            by_pattern = _on_lanes(whitening), _on_lanes(peaks)
            self._kernels.add_joint(self._readings, self._rows, starts, *by_pattern, out)

    def expect(self, rows: Floats, weights: Floats, slopes: Floats) -> NormalSums:
        levels, spreads, matrices = self._given(rows)
        levels = _on_lanes(levels)
        misses = aligned_zeros(TILE // 2, len(self._columns) + 5, width_for(len(rows)))
        (n, size), columns = spreads.shape, self._columns
        visits, pull, bend = np.zeros((n, 1)), np.zeros((n, size, 1)), np.zeros((n, size, size))
        units = np.hstack([spreads, np.ones((n, 1))])[:, None]
        for starts, present, inverses, _ in self._patterns(matrices):
            sums = aligned_zeros(len(present), size + 2, size + 4, weights.shape[1])
            self._kernels.joint_moments(
                self._readings, self._rows, starts, levels, weights, misses, sums
            )
            lower = np.tril(sums[:, : size + 1, : size + 1, :n].transpose(3, 0, 1, 2))
            lower = lower / units[..., None] / units[:, :, None]
            moments = lower + np.tril(lower, -1).swapaxes(2, 3)
            precisions, counts = inverses.swapaxes(2, 3) @ inverses, moments[..., size:, size:]
            visits += counts[:, present.any(axis=1), 0].sum(axis=1)
            pull += (precisions @ moments[..., :size, size:]).sum(axis=1)
            bend += (
                precisions @ moments[..., :size, :size] @ precisions - counts * precisions
            ).sum(axis=1)
        slopes[:, columns] = pull[..., 0] / spreads
        slopes[:, columns + VARIANCE] = (bend * matrices).sum(axis=2) / (2 * spreads**2)
        slopes[:, self._pairs] = correlations.partial_slopes(rows[:, self._pairs], bend / 2)
        second = visits[..., None] * matrices + matrices @ bend @ matrices
        precision = np.linalg.inv(matrices + 1e-14 * np.eye(size)).diagonal(0, 1, 2) / spreads**2
        return NormalSums(
            columns,
            visits.repeat(size, axis=1),
            (matrices @ pull)[..., 0] * spreads,
            second * spreads[:, None] * spreads[..., None],
            precision,
        )


class SensorEvidence(Evidence):
    """Each row of the log is a symbol of its own."""

    def __init__(self, log: Log, parameters: Parameters) -> None:
        layout: SensorLayout = parameters.noise
        self.size, self.outputs, self.states = parameters.emission.shape[1], log.outputs, log.states
        self.symbols = np.arange(len(log), dtype=np.int32)
        self._kernels = _kernels(width_for(self.size))
        self._others: dict[int, tuple[Evidence, slice, Parameters]] = {}
        normal: tuple[list[int], list[int]] = [], []
        for b, block in enumerate(layout.blocks):
            noise = layout.noises[block["first_noise"] : block["last_noise"]]
            always, span = block["control"] == ANY_CONTROL, slice(block["first"], block["last"])
            if always and FAMILIES[block["family"]] is Gaussian and is_plain(noise):
                normal[block["joint"]].append(b)
                continue
            shown = always | (log.controls == block["control"])
            column = np.where(shown, log.outputs[:, block["sensor"]], np.nan)
            alone = parameters._replace(family=int(block["family"]), noise=noise)
            evidence = Evidence(Log.of(column), _of_block(alone, parameters, span))
            self._others[b] = evidence, span, alone
        self._normal: list[Any] = [
            kind(_columns(log.outputs, blocks["sensor"]), blocks["first"] + LEVEL, self._kernels)
            for kind, chosen in zip((_Independent, _Joint), normal, strict=True)
            if len(blocks := layout.blocks[chosen])
        ]

    def _write_logarithms(self, parameters: Parameters, out: Floats) -> None:
        out.fill(0.0)
        for group in self._normal:
            group.add_log_densities(parameters.emission[0], out)
        for evidence, span, alone in self._others.values():
            table = _on_lanes(evidence.log_likelihoods(_of_block(alone, parameters, span)).T)
            self._kernels.add_rows(table, evidence.symbols, out, self.symbols)
        out[:, self.size :] = -np.inf
        if self.states is not None:
            seen = self.states[:, None]
            out[(seen != UNKNOWN) & (seen != np.arange(out.shape[1]))] = -np.inf

    def log_likelihoods(self, parameters: Parameters) -> Floats:
        table = aligned_zeros(len(self), padded(self.size))
        self._write_logarithms(parameters, table)
        return np.ascontiguousarray(table[:, : self.size])

    def write_likelihoods(self, parameters: Parameters, out: Floats) -> float:
        self._write_logarithms(parameters, out)
        offset = self._kernels.scale(out)
        np.exp(out, out=out)
        return offset

    def expect(self, parameters: Parameters, weights: Floats) -> EmissionSums:
        """The totals are the log-likelihood's slopes, also for probabilities."""
        rows = parameters.emission[0]
        slopes, others = np.zeros(rows.shape), {}
        normal = [group.expect(rows, weights, slopes) for group in self._normal]
        for b, (evidence, span, alone) in self._others.items():
            by_symbol = aligned_zeros(len(evidence), weights.shape[1])
            self._kernels.add_rows(weights, self.symbols, by_symbol, evidence.symbols)
            others[b] = sums = evidence.expect(_of_block(alone, parameters, span), by_symbol)
            slopes[:, span] = sums.totals[0] / (
                1.0 if evidence.family.columns else rows[:, span].clip(1e-300)
            )
        visits = [sums.visits.max(axis=1) for sums in normal] + [
            s.visits[0] for s in others.values()
        ]
        return EmissionSums(np.max(visits, axis=0)[None], slopes[None], SensorSums(normal, others))


def _columns(outputs: Floats, sensors: Ints) -> Floats:
    everything = np.array_equal(sensors, np.arange(outputs.shape[1]))
    return np.require(outputs if everything else outputs[:, sensors], np.float64, ["C", "W"])


def _of_block(alone: Parameters, parameters: Parameters, span: slice) -> Parameters:
    return alone._replace(emission=np.ascontiguousarray(parameters.emission[..., span]))
