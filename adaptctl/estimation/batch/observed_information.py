"""The observed information of a fit: minus the derivative of the exact gradient."""

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.estimation.batch.cores import Sweepers
from adaptctl.estimation.batch.fit import BatchFit
from adaptctl.estimation.batch.m_step import FLOOR, Point, Updates
from adaptctl.inference.smoothing import Expectation, Inference
from adaptctl.model.families import CATEGORICAL
from adaptctl.model.parameter_map import ParameterMap, flatten
from adaptctl.progress import Progress

NUDGE = 1e-5  # of the standard error that a parameter would have if the states were seen
INSIDE = 1e-6  # a first-state probability above this is a free parameter


def _nudges(updates: Updates, point: Point, expected: Expectation) -> Floats:
    """By entry. A root r with information I has a square whose error is 2 r / sqrt(I) + 4 / I."""
    size = flatten(point.parameters).size
    roots, _, information = (updates.by_entry(own)[:size] for own in updates.step(point, expected))
    signed = updates.by_entry(1.0 * updates.signed)[:size] > 0
    least, split = np.full(size, 4.0), point.parameters.transition.size  # what one row would say
    if point.parameters.family != CATEGORICAL:
        scales = updates.start.sensor.scales(point.parameters.emission).ravel().clip(1e-150)
        least[split:] = (np.where(signed, 2 * roots, 1.0)[split:] / scales) ** 2
    errors = 1 / np.sqrt(information + least.clip(1e-300))
    return NUDGE * np.where(signed, 2 * roots * errors + 4 * errors**2, errors)


def observed_information(
    fit: BatchFit, theta: ParameterMap, progress: Progress
) -> tuple[Floats, Floats]:
    """The information about theta, and the gradient. It takes one sweep for each parameter.

    A free initial distribution is estimated too, and what its uncertainty costs is taken off.
    """
    updates, initial = fit.updates, fit.model.initial
    count, likeliest = theta.size, int(initial.argmax())
    firsts = np.flatnonzero((initial > INSIDE) & (not updates.stationary))
    firsts = firsts[firsts != likeliest]

    def sweep(inference: Inference, values: Floats) -> tuple[Floats, Point, Expectation]:
        first = initial.copy()
        first[firsts] = values[count:]
        first[likeliest] += 1 - first.sum()
        point = updates.point(theta.unpack(values[:count]), first)
        expected = inference.expect(*point)
        slopes = updates.slopes(point, expected)
        gradient = slopes[theta.learned] @ theta.jacobian_at(values[:count])
        worth = expected.first / np.maximum(point.initial, FLOOR / 2)
        return np.concatenate([gradient, worth[firsts] - worth[likeliest]]), point, expected

    values = np.concatenate([theta.pack(), initial[firsts]])
    gradient, point, expected = sweep(fit.inference, values)
    nudges = np.append(theta.units(_nudges(updates, point, expected)), NUDGE * initial[firsts])
    # A level such as 9.9e37, an instrument's overload code, cannot move by as little as its error.
    fine = NUDGE * np.spacing(np.abs(values)) < nudges
    nudges = (values + np.maximum(nudges, 2 * np.spacing(np.abs(values)))) - values

    def row(inference: Inference, k: int, _: object) -> Floats:
        moved = values.copy()
        moved[k] += nudges[k]
        return np.asarray((gradient - sweep(inference, moved)[0]) / nudges[k])

    sweepers = Sweepers(fit.inference, progress, updates.stateless)
    rows = sweepers.map(row, range(values.size), "Standard errors")
    information = np.reshape(rows, (values.size, values.size))
    usable = np.outer(fine, fine) | np.eye(values.size, dtype=bool)
    information = np.where(usable, information + information.T, 0.0) / 2
    shared, nuisance = information[:count, count:], information[count:, count:]
    lost = shared @ np.linalg.pinv(nuisance, 1e-6, hermitian=True) @ shared.T
    return information[:count, :count] - lost, gradient[:count]
