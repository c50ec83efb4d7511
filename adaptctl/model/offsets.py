"""Units that differ from each other: each has factors b ~ N(0, I) of its own, for all its life, and

    reading[s] = level[state, s] + sum over k of b[k] * offsets[k, state, s] + noise

The rest of a model describes the readings less that sum, which `inference/offsets.py` estimates.
"""

from typing import Any

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.errors import InputError
from adaptctl.model import checks
from adaptctl.model.families.gaussian import VARIANCE, Gaussian, is_plain
from adaptctl.model.model import Model, Parameters
from adaptctl.model.sensors.family import Sensors
from adaptctl.model.sensors.layout import ANY_CONTROL
from adaptctl.model.terminal import with_placeholders

MAX_FACTORS = 16
NEEDS = "Gaussian readings with normal noise, no correlations and no dependence on the control"


def shiftable(model: Model) -> tuple[Ints, Ints]:
    """The sensors that can have offsets, and the column of each one's level."""
    sensor = model.sensor
    parts = [(0, 0, sensor)]
    if isinstance(sensor, Sensors):
        free = [b for b in sensor.blocks if b.control == ANY_CONTROL and not b.joint]
        parts = [(b.sensor, b.span.start, b.family) for b in free]
    found = [(s, c) for s, c, f in parts if isinstance(f, Gaussian) and is_plain(f.noise_table())]
    sensors, columns = np.array(found, np.int64).reshape(-1, 2).T
    return sensors, columns


def checked_offsets(given: Any, model: Model) -> Floats:
    """(factors, N, sensors). With one sensor, also a deviation for all states or for each."""
    offsets, states = checks.numbers(given, "offsets"), len(model.states)
    count, living = (model.sensing.output_shape or (1,))[0], np.count_nonzero(~model.is_terminal)
    if offsets.ndim < 2 and count == 1:
        offsets = (offsets if offsets.ndim else np.full(states, offsets))[None, :, None]
    if offsets.shape[1:] not in ((states, count), (living, count)) or len(offsets) > MAX_FACTORS:
        raise InputError(
            f"offsets: should be up to {MAX_FACTORS} tables of {states} states by {count} sensors"
            f"{'; or one number, or one for each state' if count == 1 else ''}"
        )
    if np.delete(offsets, shiftable(model)[0], axis=2).any() or not shiftable(model)[0].size:
        raise InputError(f"offsets: need {NEEDS}")
    return offsets if offsets.shape[1] == states else with_placeholders(offsets, model.is_terminal)


def offset_parameters(model: Model) -> int:
    """The loadings, less those that a rotation of the factors would take up."""
    if model.offsets is None:
        return 0
    count, living = len(model.offsets), np.count_nonzero(~model.is_terminal)
    return int(count * living * len(shiftable(model)[0]) - count * (count - 1) // 2)


def of_any_unit(model: Model) -> Parameters:
    """With the variances of readings from which no offset was taken."""
    if model.offsets is None:
        return model.sensing
    (sensors, columns), table = shiftable(model), model.sensing.emission.copy()
    table[0][:, columns + VARIANCE] += (model.offsets[..., sensors] ** 2).sum(axis=0)
    return model.parameters._replace(emission=table)
