"""How long states and sequences last in a log, and how long the model says that they should."""

import numpy as np
from scipy.special import chdtrc

from adaptctl.analysis.model_check.forecasts import Forecasts
from adaptctl.analysis.model_check.outcome import Curve, Discrepancy
from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.inference.log import ALIVE, UNSURE, Log
from adaptctl.model.model import Model
from adaptctl.model.stages import Grouping

ENOUGH = 5.0  # expected events in a cell, for a normal approximation
SIMULATED_LOGS, MAX_UNITS, MIN_UNITS, MAX_AGES = 499, 500, 5, 500


def run_lengths(
    log: Log, group: Grouping, filtered: Floats, ahead: Forecasts
) -> Discrepancy | None:
    """A run is a stretch with one likeliest state. At every age of a run, the chance of being
    elsewhere at the next row is on average the same before that row is seen and after.

    Unlike logs simulated with the logged controls, this holds where controls answer outputs.
    """
    filtered, predicted = group.summed(filtered), group.summed(ahead.predicted)
    likeliest = filtered.argmax(axis=1)
    begins = np.union1d(np.flatnonzero(np.diff(likeliest)) + 1, log.starts)
    own = ahead.alive & (ahead.ages > 0)
    rows = ahead.rows[own]
    states, ages = likeliest[rows - 1], rows - begins[np.searchsorted(begins, rows) - 1]
    before = 1 - predicted[own][np.arange(len(rows)), states]
    words = "stays are not geometric: after row {ages} of a run, the state is another"
    return _by_age(1 - filtered[rows, states], before, ages, states, words)


def lifetimes(
    model: Model, log: Log, ahead: Forecasts, moves_first: bool, rng: np.random.Generator
) -> Discrepancy | None:
    """Against simulated logs; or, where controls may answer outputs, against forecast hazards."""
    if log.ends is None or len(log.starts) < MIN_UNITS or (log.ends == UNSURE).any():
        return None
    if log.gaps is not None and log.exact_ends:  # then a row's time tells of its end
        return None
    controls = np.unique(np.delete(log.controls, log.starts))
    if len(controls) != 1 or moves_first or log.gaps is not None:
        words = "lifetimes are off: at age {ages}, a sequence ends"
        ages = ahead.ages + 1
        return _by_age((~ahead.alive).astype(float), ahead.hazard, ages, 0 * ages, words)
    lengths = np.diff(log.starts, append=len(log))
    units = rng.permutation(len(lengths))[:MAX_UNITS]
    ended = log.ends[log.starts + lengths - 1][units] != ALIVE
    return _against_simulated(model, int(controls[0]), lengths[units] - 1, ended, rng)


def _by_age(
    seen: Floats, expected: Floats, ages: Ints, groups: Ints, words: str
) -> Discrepancy | None:
    """A chi-square test of events against their forecasts, by group and by doubling ages."""
    if not len(ages):
        return None
    bins = np.ceil(np.log2(ages)).astype(int)
    width = bins.max() + 1
    terms = np.ones(len(ages)), seen, expected, (seen - expected) ** 2, expected * (1 - expected)
    size = (groups.max() + 1) * width
    sums = np.array([np.bincount(groups * width + bins, term, size) for term in terms])
    sums = sums.reshape(len(terms), -1, width)
    # A blurred state varies less than an event that is seen, by about one factor in a group.
    blur = sums[3].sum(axis=1, keepdims=True) / sums[4].sum(axis=1, keepdims=True).clip(1e-9)
    sums[3] = np.maximum(sums[3], blur.clip(1e-6, 1) * sums[4])
    if not (used := sums[4] >= ENOUGH).any():
        return None
    squares = np.where(used, (sums[1] - sums[2]) ** 2 / sums[3].clip(1e-9), 0.0)
    group, k = np.unravel_index(squares.argmax(), squares.shape)
    count, happened, forecast = sums[:3, group, k]
    span = f"{2 ** (k - 1) + 1:,} to {2**k:,}" if k > 1 else str(k + 1)
    finding = (
        f"{words.format(ages=span)} {happened / count:.1%} of the time, where the model expects "
        f"{forecast / count:.1%}"
    )
    shown = np.flatnonzero(used[group])
    count, happened, forecast, variance = sums[:4, group, shown]
    curve = Curve.around(np.exp2(shown), happened / count, forecast / count, variance**0.5 / count)
    return Discrepancy(chdtrc(used.sum(), squares.sum()), finding, curve)


def _share_ended(ages: Ints, ended: Bools, size: int) -> Floats:
    """Kaplan and Meier's estimate by each age, for each row of units."""
    cells = (ages + size * np.arange(len(ages))[:, None]).ravel()
    leaving = np.bincount(cells, minlength=len(ages) * size).reshape(-1, size)
    ends = np.bincount(cells, ended.ravel(), len(ages) * size).reshape(-1, size)
    at_risk = leaving[:, ::-1].cumsum(axis=1)[:, ::-1]
    return np.asarray(1 - np.cumprod(1 - ends / at_risk.clip(1), axis=1))


def _against_simulated(
    model: Model, control: int, ages: Ints, ended: Bools, rng: np.random.Generator
) -> Discrepancy:
    """The widest gap between shares ended, ranked among those of logs that are cut as this is."""
    stride = max(1, -(-int(ages.max()) // MAX_AGES))
    ages = -(-ages // stride)
    size = int(ages.max()) + 1
    moves = model.transition[control] * ~model.is_terminal
    step, living = np.linalg.matrix_power(moves, stride), model.initial * ~model.is_terminal
    expected = np.empty(size)
    for age in range(size):
        expected[age], living = 1 - living.sum(), living @ step
    shape = SIMULATED_LOGS, len(ages)
    lives = np.searchsorted(expected, rng.random(shape))
    # A unit that ended at some age says nothing of being cut at that age.
    cut = _share_ended((ages - ended).clip(0)[None], ~ended[None], size)[0]
    cuts = np.searchsorted(cut, rng.random(shape)).clip(max=size - 1)
    simulated = _share_ended(np.minimum(lives, cuts), lives <= cuts, size)
    logged = _share_ended(ages[None], ended[None], size)[0]
    gaps, by_chance = np.abs(logged - expected), np.abs(simulated - expected).max(axis=1)
    k = gaps.argmax()
    finding = (
        f"lifetimes are off: by row {k * stride:,}, {expected[k]:.0%} of sequences end under the "
        f"model, and {logged[k]:.0%} in the log"
    )
    low, high = np.quantile(simulated, [0.005, 0.995], axis=0)
    curve = Curve(np.arange(0.0, size * stride, stride), logged, expected, low, high)
    p_value = (1 + np.count_nonzero(by_chance >= gaps[k] - 1e-12)) / (1 + SIMULATED_LOGS)
    return Discrepancy(p_value, finding, curve)
