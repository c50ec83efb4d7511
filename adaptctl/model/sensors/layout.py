"""Several sensors as kernels see them, and what one state says of one vector of outputs.

A state's row of the table is a *block* of columns for each sensor, or for each sensor and control,
and then the partial correlations of the *joint* Gaussian sensors (see correlations.py).
"""

import math
from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import inner, subroutine
from adaptctl.arrays import Floats, Ints
from adaptctl.model import families
from adaptctl.model.families import CATEGORICAL
from adaptctl.model.families.contract import LEVEL
from adaptctl.model.families.gaussian import FARTHEST, LOG_TWO_PI, VARIANCE, Gaussian

SEVERAL = len(families.FAMILIES)  # in place of a family's tag
GAUSSIAN = families.FAMILIES.index(Gaussian)
ANY_CONTROL = -2  # neither a control, nor the unknown one before a sequence's first output
NO_BLOCK = -1
_PLACES = "first", "last", "first_noise", "last_noise"
BLOCK = np.dtype([(name, np.int64) for name in ("family", "sensor", "control", "joint", *_PLACES)])


class JointWork(NamedTuple):
    """Scratch for G joint sensors."""

    factor: Floats  # (G, G) L, the Cholesky factor of their correlations
    marginal: Floats  # (G, G) C, that of the sensors present; the identity's rows for the others
    inverse: Floats  # (G, G) of C, with zeros for the others
    standard: Floats  # (G,) x, the readings in standard deviations; NaN if missing
    innovation: Floats  # (G,) e = C^-1 x
    pull: Floats  # (G,) u = C^-T e
    slope: Floats  # (2, G)


class SensorLayout(NamedTuple):
    """It stands in `Parameters.noise`, and its type selects the kernels for vectors of outputs."""

    blocks: np.ndarray  # of BLOCK
    block_of: Ints  # (W,) each column's block, or NO_BLOCK for a correlation
    joint: Ints  # (G,) blocks
    noises: Floats  # (components, 3) of all the blocks
    missing: Floats  # (sensors,) the probability of giving no output
    by_column: Floats  # (W,) scratch, for the answers of `write_scores` and `write_targets`
    by_state: Floats  # scratch
    draws: Floats  # (3, sensors) scratch: uniform draws, normal ones, and an output
    work: JointWork

    def copy(self) -> "SensorLayout":
        """Nothing in it is learned."""
        return self


def new_joint_work(size: int) -> JointWork:
    matrices, vectors = np.zeros((3, size, size)), np.zeros((3, size))
    return JointWork._make([*matrices, *vectors, np.zeros((2, size))])


@inner
def is_probability(layout: SensorLayout, column: int) -> bool:
    block = layout.block_of[column]
    return block != NO_BLOCK and layout.blocks[block]["family"] == CATEGORICAL


@inner
def applies(block: np.void, control: int) -> bool:
    return block["control"] == ANY_CONTROL or block["control"] == control


@inner
def own(block: np.void, row: Floats, layout: SensorLayout) -> tuple[Floats, Floats]:
    """The row and the noise that a block's family takes."""
    noise = layout.noises[block["first_noise"] : block["last_noise"]]
    return row[block["first"] : block["last"]], noise


@inner
def _pair(row: Floats, size: int, k: int) -> int:
    """The column of joint sensor k's correlation with the first."""
    return row.size - size * (size - 1) // 2 + k * (k - 1) // 2


@inner
def _write_factor(row: Floats, factor: Floats) -> None:
    for k in range(len(factor)):
        rest, first = 1.0, _pair(row, len(factor), k)
        for m in range(k):
            factor[k, m] = row[first + m] * rest
            rest *= math.sqrt(1.0 - row[first + m] ** 2)
        factor[k, k] = rest


@subroutine
def _joint_log_density(row: Floats, layout: SensorLayout, y: Floats) -> float:
    """Of the joint sensors that are present. It leaves L, C, x and e in the scratch."""
    factor, marginal, _, standard, innovation, _, _ = layout.work
    _write_factor(row, factor)
    total, whole = 0.0, True
    for k in range(standard.size):
        block = layout.blocks[layout.joint[k]]
        level, variance = row[block["first"] + LEVEL], row[block["first"] + VARIANCE]
        standard[k] = miss = (y[block["sensor"]] - level) / math.sqrt(variance)
        absent = math.isnan(miss)
        whole &= not absent
        for i in range(k + 1):
            if whole:
                marginal[k, i] = factor[k, i]
            elif absent or math.isnan(standard[i]):
                marginal[k, i] = i == k
            else:
                rest = factor[k, i] * factor[i, i]
                for m in range(i):
                    rest += factor[k, m] * factor[i, m] - marginal[k, m] * marginal[i, m]
                marginal[k, i] = rest / marginal[i, i] if i < k else math.sqrt(max(rest, 1e-16))
        innovation[k] = 0.0
        if not absent:
            miss = min(max(miss, -FARTHEST), FARTHEST)
            for i in range(k):
                miss -= marginal[k, i] * innovation[i]
            innovation[k] = miss / marginal[k, k]
            total += innovation[k] ** 2 + math.log(variance * marginal[k, k] ** 2) + LOG_TWO_PI
    return -0.5 * total


@inner
def _is_plain(block: np.void, layout: SensorLayout) -> bool:
    first, noises = block["first_noise"], layout.noises
    alone = block["family"] == GAUSSIAN and block["last_noise"] == first + 1
    return alone and noises[first, 1] == 0.0 and noises[first, 2] == 1.0


@subroutine
def log_density(row: Floats, layout: SensorLayout, control: int, y: Floats) -> float:
    total = _joint_log_density(row, layout, y) if layout.joint.size else 0.0
    spread = 1.0  # plain Gaussian sensors share one logarithm, of this product
    for b in range(layout.blocks.size):
        block = layout.blocks[b]
        reading = y[block["sensor"]]
        if applies(block, control) and not (block["joint"] or math.isnan(reading)):
            if _is_plain(block, layout):
                level, variance = row[block["first"] + LEVEL], row[block["first"] + VARIANCE]
                wider = spread * (2 * math.pi * variance)
                if 1e-250 < wider < 1e250:
                    total, spread = total - 0.5 * (reading - level) ** 2 / variance, wider
                    continue
            columns, noise = own(block, row, layout)
            total += families.log_density(block["family"], columns, noise, reading)
    return total - 0.5 * math.log(spread)


@subroutine
def write_sample(
    row: Floats, layout: SensorLayout, control: int, uniform: Floats, normal: Floats, y: Floats
) -> None:
    """From a uniform and a standard normal draw for each sensor. None comes out missing."""
    factor, k = layout.work.factor, 0
    _write_factor(row, factor)
    for b in range(layout.blocks.size):
        block = layout.blocks[b]
        s = block["sensor"]
        shock = 0.0 if block["joint"] else normal[s]
        for m in range(k + 1 if block["joint"] else 0):
            shock += factor[k, m] * normal[layout.blocks[layout.joint[m]]["sensor"]]
        k += block["joint"]
        if applies(block, control):
            columns, noise = own(block, row, layout)
            y[s] = families.sample(block["family"], columns, noise, uniform[s], shock)


@subroutine
def write_scores(row: Floats, layout: SensorLayout, control: int, y: Floats) -> None:
    """Fill `by_column` with the derivatives of `log_density`."""
    out = layout.by_column
    for b in range(layout.blocks.size):
        block = layout.blocks[b]
        reading, (columns, noise) = y[block["sensor"]], own(block, row, layout)
        for c in range(columns.size):
            if block["joint"] or math.isnan(reading) or not applies(block, control):
                slope = 0.0
            elif block["family"] == CATEGORICAL:
                slope = (c == reading) / max(columns[c], 1e-300)
            else:
                slope = families.score(block["family"], columns, noise, reading, c)
            out[block["first"] + c] = slope
    if layout.joint.size:
        _write_joint_scores(row, layout, y)


@inner
def _write_joint_scores(row: Floats, layout: SensorLayout, y: Floats) -> None:
    """The slope in the correlations R is (u u' - R^-1) / 2, and that in L is twice this times L."""
    _joint_log_density(row, layout, y)
    factor, marginal, inverse, standard, innovation, pull, slope = layout.work
    size, out = standard.size, layout.by_column
    for i in range(size):
        pull[i] = 0.0
        for k in range(i, size):
            entry = 1.0 if k == i and not math.isnan(standard[k]) else 0.0
            for m in range(i, k):
                entry -= marginal[k, m] * inverse[m, i]
            inverse[k, i] = entry / marginal[k, k]
            pull[i] += inverse[k, i] * innovation[k]
    for k in range(size):
        first = layout.blocks[layout.joint[k]]["first"]
        variance = row[first + VARIANCE]
        widening = 0.0 if math.isnan(standard[k]) else pull[k] * standard[k] - 1.0
        out[first + LEVEL] = pull[k] / math.sqrt(variance)
        out[first + VARIANCE] = 0.5 * widening / variance
        for i in range(size):
            slope[0, i] = pull[k] * pull[i]
            for m in range(max(i, k), size):
                slope[0, i] -= inverse[m, k] * inverse[m, i]
        for m in range(k + 1):
            slope[1, m] = 0.0
            for i in range(m, size):
                slope[1, m] += slope[0, i] * factor[i, m]
        later, rest = slope[1, k] * factor[k, k], factor[k, k]
        for m in range(k - 1, -1, -1):
            z = row[_pair(row, size, k) + m]
            rest /= math.sqrt(1.0 - z * z)
            out[_pair(row, size, k) + m] = slope[1, m] * rest - later * z / (1.0 - z * z)
            later += slope[1, m] * factor[k, m]


@subroutine
def write_targets(row: Floats, layout: SensorLayout, control: int, y: Floats) -> None:
    """Fill `by_column` with each entry's `Family.target`, or NaN where the output is silent."""
    out = layout.by_column
    for b in range(layout.blocks.size):
        block = layout.blocks[b]
        reading, (columns, noise) = y[block["sensor"]], own(block, row, layout)
        for c in range(columns.size):
            if math.isnan(reading) or not applies(block, control):
                target = math.nan
            elif block["family"] == CATEGORICAL:
                target = 1.0 * (c == reading)
            else:
                target = families.target(block["family"], columns, noise, reading, c)
            out[block["first"] + c] = target
    if not layout.joint.size:
        return
    # A partial correlation is that of two residuals, given the sensors before the earlier one.
    _joint_log_density(row, layout, y)
    _, _, _, standard, innovation, _, _ = layout.work
    for k in range(standard.size):
        residual, first = standard[k], _pair(row, standard.size, k)
        for m in range(k):
            z, other = row[first + m], math.nan if math.isnan(standard[m]) else innovation[m]
            out[first + m] = z + residual * other - 0.5 * z * (residual**2 + other**2)
            residual = (residual - z * other) / math.sqrt(1.0 - z * z)


@inner
def information(row: Floats, layout: SensorLayout, column: int) -> float:
    """What one output says of an entry, by that sensor alone."""
    if layout.block_of[column] == NO_BLOCK:
        return 1.0 / (1.0 - row[column] ** 2)
    block = layout.blocks[layout.block_of[column]]
    if block["family"] == CATEGORICAL:
        return 1.0 / max(row[column], 1e-300)
    columns, noise = own(block, row, layout)
    return families.information(block["family"], columns, noise, column - block["first"])
