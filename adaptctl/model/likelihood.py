"""What each output family says of an output: its likelihood, and the mass of a cell."""

import math

from adaptctl.arrays import Floats
from adaptctl.jit import inner
from adaptctl.model.emission import CATEGORICAL, GAUSSIAN, LEVEL, VARIANCE
from adaptctl.model.model import Parameters

LOG_TWO_PI = math.log(2 * math.pi)


@inner
def emission_index(parameters: Parameters, control: int) -> int:
    """Which emission table a control uses."""
    return min(control, parameters.emission.shape[0] - 1)


@inner
def log_add(a: float, b: float) -> float:
    """log(exp(a) + exp(b))."""
    high, low = max(a, b), min(a, b)
    return high if low == -math.inf else high + math.log1p(math.exp(low - high))


@inner
def log_likelihood(parameters: Parameters, control: int, state: int, output: float) -> float:
    """log P(output | state); 0 for a missing output, and -inf for an impossible one."""
    if math.isnan(output):
        return 0.0
    row = parameters.emission[emission_index(parameters, control), state]
    if parameters.family == CATEGORICAL:
        return math.log(row[int(output)])
    if parameters.family == GAUSSIAN:
        noise, total = parameters.noise, -math.inf
        for c in range(noise.shape[0]):
            variance = row[VARIANCE] * noise[c, 2]
            miss = output - row[LEVEL] - noise[c, 1] * math.sqrt(row[VARIANCE])
            log_scale = math.log(variance / noise[c, 0] ** 2) + LOG_TWO_PI
            total = log_add(total, -0.5 * (miss * miss / variance + log_scale))
        return total
    if output == 0.0:
        return -row[LEVEL]
    return output * math.log(row[LEVEL]) - row[LEVEL] - math.lgamma(output + 1.0)


@inner
def cell_of(thresholds: Floats, output: float) -> int:
    """The cell of a reading; one equal to a threshold belongs to the cell below."""
    cell = 0
    while cell < thresholds.size and output > thresholds[cell]:
        cell += 1
    return cell


@inner
def cell_mass(parameters: Parameters, state: int, low: float, high: float) -> float:
    """P(low < output <= high | state) for a Gaussian or Poisson output, accurate in both tails."""
    row, mass = parameters.emission[0, state], 0.0
    if parameters.family == GAUSSIAN:
        noise = parameters.noise
        for c in range(noise.shape[0]):
            centre = row[LEVEL] + noise[c, 1] * math.sqrt(row[VARIANCE])
            width = math.sqrt(2 * row[VARIANCE] * noise[c, 2])
            a, b = (low - centre) / width, (high - centre) / width
            if a + b < 0:  # mirror to the side where erfc does not cancel
                a, b = -b, -a
            mass += 0.5 * noise[c, 0] * (math.erfc(a) - math.erfc(b))
        return mass
    first = 0 if low < 0 else math.floor(min(low, 1e15)) + 1
    last = -1 if high < 0 else math.floor(min(high, 2e15))
    if last < first:
        return 0.0
    # Sum outward from the cell's likeliest count, until the terms stop mattering.
    rate = row[LEVEL]
    mode = min(max(math.floor(rate), first), last)
    mass = peak = math.exp(log_likelihood(parameters, 0, state, float(mode)))
    term, count = peak, mode
    while count < last and term > 1e-18 * peak:
        count += 1
        term *= rate / count
        mass += term
    term, count = peak, mode
    while count > first and term > 1e-18 * peak:
        term *= count / rate
        count -= 1
        mass += term
    return mass
