"""The screen in front of every estimator and controller: a wild reading goes on as a missing one.

A reading is *stuck* once it has repeated for far longer than this sensor's readings do. It is
*far* if it lies more than FAR deviations of the noise from every state of the estimate. A far
reading is believed when enough recent ones lie near it without being equal to it, as they do after
a real jump; a sentinel has only its own copies, and a spike has nothing.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.jit import inner, kernel
from adaptctl.arrays import Floats
from adaptctl.model.families import CATEGORICAL, LEAST, WHOLE, deviation, steadied
from adaptctl.model.families.contract import FAR, LEVEL
from adaptctl.model.model import Parameters

NEAR = 3.0  # deviations of the noise
COARSE = 0.02  # a sensor is coarse if this share of its streaks hold more than one reading
WITNESSES, REMEMBERED, RECENT = 24, 128, 2000  # far readings that prove a jump, kept, and how long
GUESS_FADES = 125.0  # readings for which the first guess may be as wrong as it is wide
FIRST_DOUBT = 4.0  # times FAR, until the estimate has explained a reading

# A streak is a stretch of equal readings, which may be only one.
_COUNTS = "set_aside", "seen", "explained", "far_seen"  # of readings
_STREAK = "last", "streak"  # the last reading, and the length of its streak
_SUMS = "streaks", "long_streaks", "lengths", "squares"  # over the streaks that have ended
_JITTER = "jitter", "anchor"  # the median change between readings, and where the next is taken from
MEMORY = np.dtype([(name, float) for name in (*_COUNTS, *_STREAK, *_SUMS, *_JITTER)])


class Screen(NamedTuple):
    memory: np.ndarray  # (1,) of MEMORY
    far_readings: Floats  # (REMEMBERED,) a ring, steadied
    far_times: Floats  # the count of readings seen when each came
    doubt: float  # how far from the first guess's levels the truth may well be
    least_noise: float  # of the first guess
    on: bool


@inner
def level_and_noise(parameters: Parameters, state: int) -> tuple[float, float]:
    """A state's steadied readings lie within FAR times the second number of the first."""
    family, row = parameters.family, parameters.emission[0, state]
    return steadied(family, row[LEVEL]), deviation(family, row, parameters.noise)


@inner
def is_silence(family: int, reading: Any) -> Any:
    """Whether a healthy sensor may give this reading for ever."""
    return WHOLE[family] & (reading == 0.0)


@inner
def is_code(family: int, reading: Any) -> Any:
    """Whether it can only be a sentinel. One just out of range suggests the wrong family."""
    return reading < LEAST[family] - FAR


@inner
def longest_streak(long_share: float, mean_length: float) -> float:
    """Of a healthy sensor, given the share of its streaks that are longer than one reading, and
    the mean length of the streak that a reading belongs to."""
    if long_share < COARSE:
        return 2.0 + math.log(1e-9) / math.log(long_share)
    return 8.0 + 30.0 * (mean_length - 1.0)


@kernel
def _write_levels_and_noises(parameters: Parameters, out: Floats) -> None:
    for j in range(out.shape[1]):
        out[0, j], out[1, j] = level_and_noise(parameters, j)


def new_screen(guess: Parameters, on: bool) -> Screen:
    memory, ring = np.zeros(1, MEMORY), np.zeros((2, REMEMBERED))
    if guess.family == CATEGORICAL:
        return Screen(memory, ring[0, :0].copy(), ring[1, :0].copy(), 0.0, 0.0, False)
    levels, noises = found = np.empty((2, guess.emission.shape[1]))
    _write_levels_and_noises(guess._replace(emission=guess.emission.copy()), found)
    span, least = float(np.ptp(levels)), float(noises.min())
    memory[list(_SUMS)] = 1.0, 1.0, 8.0, 8.8  # a sensor is coarse until it shows otherwise
    memory["jitter"] = max(span, least)
    doubt = max(4 * span, FAR * float(noises.max()))
    return Screen(memory, ring[0].copy(), ring[1].copy(), doubt, least, on)


@kernel  # inlined, it would slow the estimator's own step by a tenth
def screened(screen: Screen, estimate: Parameters, kept: Floats, reading: float) -> float:
    """The reading, or NaN if it is set aside. `kept` are those that the estimator will refit."""
    if math.isnan(reading):
        return reading
    screen.memory[0]["seen"] += 1.0
    if (
        is_code(estimate.family, reading)
        or _is_stuck(screen, estimate, kept, reading)
        or _is_wild(screen, estimate, reading)
    ):
        screen.memory[0]["set_aside"] += 1.0
        return math.nan
    return reading


@inner
def _is_stuck(screen: Screen, estimate: Parameters, kept: Floats, reading: float) -> bool:
    memory = screen.memory[0]
    length, repeats = memory["streak"], reading == memory["last"]
    if is_silence(estimate.family, memory["last"]):
        length, repeats = 0.0, False
    memory["last"], memory["streak"] = reading, length + 1.0 if repeats else 1.0
    if length > 1.0:
        share = memory["long_streaks"] / memory["streaks"]
        longest = longest_streak(share, memory["squares"] / memory["lengths"])
        if repeats and length >= longest:
            stuck = not _may_repeat(screen, estimate, reading, share >= COARSE)
            if stuck and length < longest + 1.0:
                _strike_out(kept, reading, int(length))
            return stuck
        length = min(length, longest)
    if not repeats and length > 0.0:
        memory["streaks"] += 1.0
        memory["long_streaks"] += length > 1.0
        memory["lengths"] += length
        memory["squares"] += length * length
    return False


@inner
def _strike_out(kept: Floats, reading: float, length: int) -> None:
    """The start of a streak passed for healthy, and a refit would shrink a state onto it."""
    equal = 0
    for t in range(kept.size):
        equal = equal + 1 if kept[t] == reading else 0
        for k in range(length if equal == length else 0):
            kept[t - k] = math.nan


@inner
def _may_repeat(screen: Screen, estimate: Parameters, reading: float, coarse: bool) -> bool:
    """Whether the model itself expects less noise here than the sensor can show."""
    jitter, value = screen.memory[0]["jitter"], steadied(estimate.family, reading)
    exact = False
    for j in range(estimate.emission.shape[1]):
        level, noise = level_and_noise(estimate, j)
        exact |= abs(value - level) <= FAR * noise and noise < jitter / 100
    # The estimate alone is no witness: these very repeats may have shrunk its variance.
    exact &= screen.least_noise < jitter / 100
    quiet = coarse and screen.least_noise < jitter / 2 and not WHOLE[estimate.family]
    return exact or quiet


@inner
def _is_wild(screen: Screen, estimate: Parameters, reading: float) -> bool:
    memory, value = screen.memory[0], steadied(estimate.family, reading)
    explained = False
    for j in range(estimate.emission.shape[1]):
        level, noise = level_and_noise(estimate, j)
        explained |= abs(value - level) <= FAR * noise
        if j & 7 == 7 and explained:  # an exit at any state would be mispredicted
            break
    if explained:
        memory["explained"] += 1.0
        _follow_jitter(memory, value)
        return False

    nearest, its_noise = math.inf, 0.0
    for j in range(estimate.emission.shape[1]):
        level, noise = level_and_noise(estimate, j)
        if abs(value - level) < nearest:
            nearest, its_noise = abs(value - level), noise

    jitter, seen = memory["jitter"], memory["seen"]
    witnesses, copies = _witnesses(screen, value, NEAR * max(its_noise, jitter))
    if not copies:
        _follow_jitter(memory, value)
    slot = int(memory["far_seen"]) % REMEMBERED
    screen.far_readings[slot], screen.far_times[slot] = value, seen
    memory["far_seen"] += 1.0

    doubt = screen.doubt * min(1.0, GUESS_FADES / seen)
    if memory["explained"] == 0.0:
        doubt = max(doubt, FIRST_DOUBT * FAR * its_noise)
    witnesses += copies * is_silence(estimate.family, reading)
    proven = witnesses >= min(WITNESSES, 1.0 + memory["explained"] / 4)
    return not proven and nearest > max(doubt, FAR * jitter * (memory["far_seen"] > WITNESSES))


@inner
def _witnesses(screen: Screen, value: float, reach: float) -> tuple[int, int]:
    """Of the recent far readings: those within reach of this one but unequal, and its copies."""
    near = copies = 0
    for k in range(int(min(screen.memory[0]["far_seen"], REMEMBERED))):
        if screen.memory[0]["seen"] - screen.far_times[k] <= RECENT:
            gap = abs(screen.far_readings[k] - value)
            near += 0.0 < gap <= reach
            copies += gap == 0.0
    return near, copies


@inner
def _follow_jitter(memory: np.void, value: float) -> None:
    """A running median, which any one reading moves by a few percent."""
    change, seen = abs(value - memory["anchor"]), memory["seen"]
    memory["anchor"] = value
    if change > 0.0 and seen > 1.0:
        gain = 0.02 if seen > 2500.0 else min(0.5, 1.0 / math.sqrt(seen))
        memory["jitter"] *= 1.0 + math.copysign(gain, change - memory["jitter"])
