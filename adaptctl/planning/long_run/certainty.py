"""The certainty equivalent CE(X) = gamma * log E exp(X / gamma), which is E X at gamma = inf.

It is taken about the outcome that weighs most, and by expm1 and log1p, so that it holds from tiny
to huge gamma. An outcome of +inf is forbidden: it makes CE infinite at every gamma, negative too.
The tilted distribution, proportional to p * exp(X / gamma), is the derivative of CE in X.
"""

import math

import numpy as np

from adaptctl._numba.jit import inner
from adaptctl.arrays import Floats, Ints

MAX_EXPONENT = 600.0


def equivalents(first: Ints, law: Floats, outcomes: Floats, gamma: float) -> tuple[Floats, Floats]:
    """CE of each run of entries from first[r] to first[r + 1], and the tilted distributions.

    No run is empty, and every entry has a positive probability.
    """
    heads = first[:-1]
    if math.isinf(gamma):
        forbidden = outcomes == np.inf  # even where the product underflows
        return np.add.reduceat(np.where(forbidden, np.inf, law * outcomes), heads), law
    lengths = first[1:] - heads
    worst = np.maximum.reduceat(outcomes, heads)
    top = worst if gamma > 0 else np.minimum.reduceat(outcomes, heads)
    with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
        exponent = np.fmin((outcomes - top.repeat(lengths)) / gamma, 0.0)
        tilted = law * np.exp(exponent)
        total = np.add.reduceat(tilted, heads)
        near_one = np.log1p(np.add.reduceat(law * np.expm1(exponent), heads))
        values = top + gamma * np.where(total > 0.5, near_one, np.log(total))
    return np.where(worst == np.inf, np.inf, values), tilted / total.repeat(lengths)


def at_laws(laws: Floats, vectors: Floats, gamma: float) -> Floats:
    """CE of each vector (V, N) under each distribution (K, N), as (K, V)."""
    if math.isinf(gamma) and np.isfinite(vectors).all():
        return laws @ vectors.T
    row, state = np.nonzero(laws)
    first = np.searchsorted(row, np.arange(len(laws) + 1))
    law = laws[row, state]
    group = max(1, 200_000 // len(law))  # vectors at a time
    found = []
    for some in (vectors[k : k + group] for k in range(0, len(vectors), group)):
        runs = np.add.outer(np.arange(len(some)) * len(law), first[:-1]).ravel()
        runs = np.append(runs, len(some) * len(law))
        found.append(equivalents(runs, np.tile(law, len(some)), some[:, state].ravel(), gamma)[0])
    return np.concatenate(found).reshape(len(vectors), len(laws)).T


def at_law(law: Floats, vector: Floats, gamma: float) -> float:
    held = law > 0
    return float(equivalents(np.array([0, held.sum()]), law[held], vector[held], gamma)[0][0])


@inner
def equivalent(law: Floats, outcomes: Floats, gamma: float, floor: float, tilted: Floats) -> float:
    """For kernels. In the tilted distribution, what is possible has at least `floor`."""
    mean, least, most = 0.0, math.inf, -math.inf
    for i in range(law.size):
        tilted[i] = 0.0
        if law[i] > 0.0:
            tilted[i] = max(law[i], floor)
            mean += law[i] * outcomes[i]
            least, most = min(least, outcomes[i]), max(most, outcomes[i])
    if math.isinf(gamma) or most == math.inf:
        return mean
    top, total, excess = most if gamma > 0.0 else least, 0.0, 0.0
    for i in range(law.size):
        if law[i] > 0.0:
            exponent = (outcomes[i] - top) / gamma
            change = math.expm1(exponent) if exponent != 0.0 else 0.0
            tilted[i] = law[i] * (1.0 + change if change > -0.9 else math.exp(exponent))
            total, excess = total + tilted[i], excess + law[i] * change
    for i in range(law.size):
        if law[i] > 0.0:
            tilted[i] = max(tilted[i] / total, floor)
    return top + gamma * (math.log1p(excess) if total > 0.5 else math.log(total))


@inner
def utility(regret: float, gamma: float) -> float:
    """gamma * (exp(regret / gamma) - 1), whose mean ranks gambles as CE does."""
    if math.isinf(gamma) or regret == math.inf:
        return regret
    return gamma * math.expm1(min(regret / gamma, MAX_EXPONENT))


@inner
def from_utility(mean: float, gamma: float) -> float:
    if math.isinf(gamma) or mean == math.inf:
        return mean
    return gamma * math.log1p(max(mean / gamma, -1.0 + 2.0**-53))
