"""The Bayes filter over a model's moves, which works only on the states that it holds possible.

The tails of a long chain always underflow, so states below TINY are dropped.
"""

import math
from typing import Any

from adaptctl._numba.jit import inner
from adaptctl.arrays import Floats
from adaptctl.inference.filter import TINY, Filter
from adaptctl.model.families import CATEGORICAL
from adaptctl.model.likelihood import emission_index, log_likelihood
from adaptctl.model.model import Parameters


@inner
def sparse_filter_step(
    state: Filter, pattern: Any, parameters: Parameters, control: int, output: float
) -> bool:
    """`filter_step`. The state behind an impossible output may have been dropped, so after one the
    belief starts again from uniform."""
    x, p, belief, start = state.previous, state.predicted, state.belief, pattern.start[control]
    for i in range(x.size):
        x[i], p[i] = belief[i], 0.0
    for i in range(x.size):
        if x[i] > 0.0:
            for e in range(start[i], start[i + 1]):
                p[pattern.target[e]] += x[i] * parameters.transition[0, 0, e]
    z = _weigh(parameters, control, output, p, state.ratio)
    possible = z > 0.0
    if not possible:
        for j in range(x.size):
            belief[j], p[j] = p[j], 1.0 / x.size
        z = _weigh(parameters, control, output, p, state.ratio)
    scale = 1.0 / max(z, 1e-300)
    for j in range(x.size if z > 0.0 else 0):
        state.ratio[j] = min(state.ratio[j] * scale, 1.0 / TINY)
        joint = p[j] * state.ratio[j]
        belief[j] = joint if joint >= TINY else 0.0
    return possible


@inner
def _weigh(parameters: Parameters, control: int, output: float, p: Floats, b: Floats) -> float:
    """Write the likelihoods b, up to a factor, where p holds a state possible; give p . b."""
    z, peak, table = 0.0, -1e300, parameters.emission[emission_index(parameters, control)]
    named = parameters.family == CATEGORICAL and not math.isnan(output)
    for j in range(0 if named else p.size):
        if p[j] >= TINY:
            b[j] = log_likelihood(parameters, control, j, output)
            peak = max(peak, b[j])
    for j in range(p.size):
        if p[j] >= TINY:
            b[j] = table[j, int(output)] if named else math.exp(b[j] - peak)
            z += p[j] * b[j]
        else:
            b[j] = 0.0
    return z
