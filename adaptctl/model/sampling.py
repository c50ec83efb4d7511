"""Sampling by inverse CDF, so that every draw uses the same amount of randomness."""

import math

from adaptctl.arrays import Floats
from adaptctl.jit import inner
from adaptctl.model.emission import CATEGORICAL, GAUSSIAN, LEVEL, VARIANCE
from adaptctl.model.likelihood import cell_mass, emission_index, log_likelihood
from adaptctl.model.model import Parameters


@inner
def sample_index(law: Floats, draw: float) -> int:
    """The outcome for a uniform draw in [0, 1); never one of probability 0."""
    index, total = 0, 0.0
    for j in range(law.size):  # no early exit: a branch on a random number is mispredicted
        index = j if (total <= draw) & (law[j] > 0.0) else index
        total += law[j]
    return index


@inner
def sample_output(
    parameters: Parameters, control: int, state: int, draw: float, normal: float
) -> float:
    """An output, from a uniform draw and (for Gaussian outputs) a standard normal one."""
    row = parameters.emission[emission_index(parameters, control), state]
    if parameters.family == CATEGORICAL:
        return float(sample_index(row, draw))
    if parameters.family == GAUSSIAN:
        noise = parameters.noise
        c, total = 0, noise[0, 0]
        while total <= draw and c + 1 < noise.shape[0]:
            c += 1
            total += noise[c, 0]
        shock = noise[c, 1] + math.sqrt(noise[c, 2]) * normal
        return row[LEVEL] + math.sqrt(row[VARIANCE]) * shock
    # Walk from the mode, where the probabilities cannot underflow.
    rate = row[LEVEL]
    count = float(math.floor(rate))
    term = math.exp(log_likelihood(parameters, 0, state, count))
    total = cell_mass(parameters, state, -1.0, count)
    while count > 0 and total - term > draw and term > 0.0:
        total -= term
        term *= count / rate
        count -= 1
    while total <= draw and term > 1e-20:
        count += 1
        term *= rate / count
        total += term
    return count
