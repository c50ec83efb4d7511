"""The screen of `online/screen.py` for a whole log, which can look ahead and needs no model.

Sorted readings fall into clusters with wide gaps between them. A cluster is a level of the plant if
it shows ordinary noise, and lasts or is common. A reading far from all such clusters is set aside,
and so is a streak of equal readings that is far longer than the log's others.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.estimation.online.screen import (
    COARSE,
    NEAR,
    WITNESSES,
    is_code,
    is_silence,
    level_and_noise,
    longest_streak,
)
from adaptctl.inference.log import UNKNOWN, Log
from adaptctl.model.families import CATEGORICAL, FAMILIES
from adaptctl.model.families.contract import FAR
from adaptctl.model.likelihood import sensor_alone
from adaptctl.model.model import Parameters

GAP = FAR - NEAR  # deviations of the noise, from the edge of a cluster
FEWEST = 20  # readings, for a log to show what is ordinary
DISTINCT, EDGE = 5, 10  # values that show noise; and those that show how a cluster thins out
# The share of a log that makes a fleeting level real, with ordinary noise and with any.
COMMON, MANY = 0.005, 0.15
LONG = 100  # a streak this long is stuck even if it is most of the log
EPISODES = 3  # long streaks; more of them are the sensor's habit, or the plant's


def screened_log(log: Log, family: int, model: Parameters | None = None) -> Log:
    """With its wild readings missing. A `model` vouches for the readings of its outlying states."""
    if family == CATEGORICAL:
        return log
    codes = is_code(family, log.outputs)
    present = ~(np.isnan(log.outputs) | codes)
    if not present.any():
        return log
    readings = log.outputs if present.all() else log.outputs[present]
    values = FAMILIES[family].steadied(readings)
    if len(values) >= FEWEST:
        wild = _wild(values, family)
    else:
        wild = np.zeros(len(values), bool) if model is None else _unexplained(values, model)
    if wild.any() and model is not None:
        wild[wild] = ~_vouched_for(values[wild], float(np.median(values[~wild])), model)
    if not (wild.any() or codes.any()):
        return log
    rows = np.flatnonzero(present)[wild]
    if log.states is not None:  # a state that was seen may lie anywhere
        seen = log.states - UNKNOWN
        lost = 2 * np.bincount(seen[rows], minlength=seen.max() + 1) > np.bincount(seen)
        rows = rows[~lost[seen[rows]] | (log.states[rows] == UNKNOWN)]
    rows, outputs = np.union1d(rows, np.flatnonzero(codes)), log.outputs.copy()
    outputs[rows] = np.nan
    set_aside = dict(zip(rows.tolist(), log.outputs[rows].tolist(), strict=True))
    return replace(log, outputs=outputs, set_aside=set_aside)


def screened_sensors(log: Log, families: Sequence[int], model: Parameters | None = None) -> Log:
    """Each column by itself. The other readings of a row stay."""
    outputs, set_aside = log.outputs, dict[int, float]()
    for s, (family, column) in enumerate(zip(families, log.outputs.T.copy(), strict=True)):
        own = screened_log(replace(log, outputs=column), family, model and sensor_alone(model, s))
        if own.set_aside:
            outputs = outputs.copy() if outputs is log.outputs else outputs
            outputs[:, s] = own.outputs
            set_aside |= {row * len(families) + s: y for row, y in own.set_aside.items()}
    return replace(log, outputs=outputs, set_aside=dict(sorted(set_aside.items())))


def _states(model: Parameters) -> list[tuple[float, float]]:
    return [level_and_noise(model, j) for j in range(model.emission.shape[1])]


def _unexplained(values: Floats, model: Parameters) -> Bools:
    """Far from every state, unless so many are that the model is what is wrong."""
    far = np.all([np.abs(values - level) > FAR * noise for level, noise in _states(model)], axis=0)
    return far & (2 * far.sum() < len(values))


def _vouched_for(values: Floats, middle: float, model: Parameters) -> Bools:
    vouched = np.zeros(len(values), bool)
    for level, noise in _states(model):
        if abs(level - middle) > FAR * noise:
            vouched |= np.abs(values - level) <= FAR * noise
    return vouched


def _noise(values: Floats) -> float:
    """From the changes between readings, a quarter of which are below 0.45 normal deviations."""
    stride = 1 + len(values) // 20_000
    changes = np.abs(values[1::stride] - values[:-1:stride])
    still = len(changes) - np.count_nonzero(changes)
    if still == len(changes):
        return math.inf
    low, share = divmod(len(changes) - still - 1, 4)
    changes.partition(low := low + still)  # several times quicker than np.quantile
    above = changes[low + 1 :].min() if share else changes[low]
    return float(changes[low] + share / 4 * (above - changes[low])) / 0.45


def _streaks(values: np.ndarray) -> tuple[Ints, Ints]:
    """The first index and the length of each stretch of two or more equal values."""
    same = np.zeros(len(values) + 1, bool)
    np.equal(values[1:], values[:-1], out=same[1:-1])
    edges = (same[1:] != same[:-1]).nonzero()[0]
    return edges[::2], edges[1::2] - edges[::2] + 1


def _wild(values: Floats, family: int) -> Bools:
    stuck, off = _stuck(values, family)
    rest = values[~stuck] if stuck.any() else values
    far = _far(rest, max(_noise(rest), 1.0 if FAMILIES[family].whole else 0.0))
    if off:
        far &= rest != 0
    if 0 < 2 * np.count_nonzero(far) < len(values):  # half of a log is no exception to the rest
        stuck[~stuck] = far
    return stuck


def _stuck(values: Floats, family: int) -> tuple[Bools, bool]:
    """The readings in streaks that are too long; and whether the plant is often off, at 0."""
    (firsts, lengths), stuck = _streaks(values), np.zeros(len(values), bool)
    if not firsts.size:
        return stuck, False
    silent = is_silence(family, values[firsts])
    singles = len(values) - np.count_nonzero(is_silence(family, values)) - lengths[~silent].sum()
    too_long = (lengths > _longest(lengths[~silent], int(singles))) & ~silent
    off = bool((values[firsts] == 0).sum() > EPISODES or (lengths[silent] >= DISTINCT).any())
    too_long &= (values[firsts] != 0) | (not off)
    for first, length in zip(firsts[too_long], lengths[too_long], strict=True):
        stuck[first : first + length] = length >= LONG or 2 * length < len(values)
    return stuck, off


def _longest(lengths: Ints, singles: int) -> float:
    """Of a healthy streak. The longest few are no evidence of what is usual."""
    if singles + len(lengths) < FEWEST:
        return math.inf
    usual = np.minimum(lengths, np.sort(lengths)[-EPISODES - 1] if len(lengths) > EPISODES else 1)
    share = (np.count_nonzero(usual > 1) + 1) / (singles + len(lengths) + 1)
    longest = longest_streak(share, (singles + (usual**2).sum()) / (singles + usual.sum()))
    return 2 * longest  # here a mistake costs the whole streak, and not only its end


def _far(values: Floats, noise: float) -> Bools:
    """What is outlying, unless together it makes a state with much more noise than the others."""
    far = _outlying(values, noise)
    if not far.any() or len(np.unique(pool := values[far])) < DISTINCT:
        return far
    rows = np.flatnonzero(far)[~_outlying(pool, _noise(pool))]
    wide, stays = values[rows], _streaks(rows - np.arange(len(rows)))[1]
    apart = abs(wide.mean() - np.median(values[~far])) > GAP * wide.std()
    lasts = 2 * stays.sum() >= len(rows) and (apart or len(stays) >= EPISODES)
    if (variety := len(np.unique(wide))) >= DISTINCT and (lasts or variety >= MANY * len(values)):
        far[rows] = False
    return far


def _outlying(values: Floats, noise: float) -> Bools:
    outline = np.sort(np.append(values[:: 1 + len(values) // 1000], [values.min(), values.max()]))
    if np.diff(outline).max() <= GAP * noise:  # then the whole has no gap, and needs no sorting
        return np.zeros(len(values), bool)
    ranked = np.sort(values)
    gaps = np.diff(ranked)
    firsts = np.append(0, np.flatnonzero(gaps > GAP * noise) + 1)
    cluster = np.searchsorted(ranked[firsts], values, side="right") - 1
    sizes = np.diff(firsts, append=len(values))
    variety = np.add.reduceat(np.append(1, gaps > 0), firsts)
    width = ranked[firsts + sizes - 1] - ranked[firsts]
    stays = np.bincount(cluster[1:], cluster[1:] == cluster[:-1], len(sizes))

    main = variety.argmax() if variety.max() >= DISTINCT else sizes.argmax()
    repeats = np.mean(np.diff(values[cluster == main]) == 0) if sizes[main] > 1 else 0.0
    noisy = variety >= (1 if repeats > 0.9 else 2 if repeats > COARSE else DISTINCT)
    common = (sizes >= max(WITNESSES, COMMON * len(values))) & (width <= 2 * FAR * noise)
    lasts = (sizes >= DISTINCT) & (4 * stays >= sizes)
    real = noisy & (lasts | common | (sizes >= MANY * len(values)))
    real[main] = True
    kept = np.repeat(real, sizes)
    for side in (1, -1):
        _extend(ranked[::side] * side, kept[::side], noise)
    return np.isin(values, ranked[~kept])


def _extend(ranked: Floats, kept: Bools, noise: float) -> None:
    """Keep too what lies just above a kept value: a wide state's tail thins out gradually."""
    for k in (np.flatnonzero(kept[:-1] & ~kept[1:]) + 1).tolist():
        while k < len(ranked) and not kept[k]:
            edge = ranked[max(k - EDGE, 0) : k - 1][kept[max(k - EDGE, 0) : k - 1]]
            if ranked[k] - ranked[k - 1] > GAP * max(noise, np.ptp(edge) if edge.size else 0.0):
                break
            kept[k] = True
            k += 1
