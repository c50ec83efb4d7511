"""Where fits start: a first model read from the log, and random ones around it."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.estimation.batch import sensor_starts
from adaptctl.estimation.batch.m_step import Point, Updates
from adaptctl.inference.log import Log
from adaptctl.model import checks
from adaptctl.model.families import CATEGORICAL, FAMILIES
from adaptctl.model.families.categorical import Categorical
from adaptctl.model.families.contract import Family
from adaptctl.model.model import Model
from adaptctl.model.outputs import missing_rows
from adaptctl.model.sensors.family import Sensors, pooled

SAMPLE = 5000  # outputs that suffice to place a start
PLACES = np.arange(SAMPLE) + np.arange(SAMPLE) * 0.618034 % 1  # uneven, to follow no cycle


def _sample(log: Log) -> Floats:
    missing = missing_rows(log.outputs)
    outputs = log.outputs[~missing] if missing.any() else log.outputs
    if len(outputs) <= SAMPLE:
        return outputs
    return outputs.take((PLACES * (len(outputs) / SAMPLE)).astype(int), axis=0)


def default_variance_floor(log: Log) -> float:
    return _least_variance(_sample(log))


def _least_variance(outputs: Floats) -> float:
    """(A thousandth of a small step between outputs)^2: far below the noise, at any scale."""
    steps = np.abs(outputs[1:] - outputs[:-1])
    steps = steps[steps > 0]
    if not len(steps):
        return max(float(1e-3 * (np.abs(outputs).max(initial=0.0) or 1.0)) ** 2, 1e-280)
    steps.partition(len(steps) // 4)
    return max(float(1e-3 * steps[len(steps) // 4]) ** 2, 1e-280)


def variance_floors(sensors: Sensors, log: Log) -> Floats:
    """By column. Among several, a coarse sensor would otherwise overrule all the others."""
    floors, sample = np.zeros(len(sensors.columns)), _sample(log)
    for block in sensors.blocks:
        column = sample[:, block.sensor].copy()
        column = column[~np.isnan(column)]
        floors[block.span] = max(_least_variance(column), sensor_starts.rounding_variance(column))
    return floors


def _clusters(outputs: Floats, centres: Floats, rounds: int) -> tuple[Floats, float]:
    """Centres after some rounds of k-means, and the variance about them."""
    centres = np.sort(centres)
    for _ in range(rounds + 1):
        nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, outputs)
        sizes = np.bincount(nearest, minlength=len(centres))
        centres = (np.bincount(nearest, outputs, len(centres)) + centres) / (sizes + 1)
    spread = np.mean((outputs - centres[nearest]) ** 2)
    return centres, float(2 * spread or outputs.var() or 1.0)


def first_model(
    log: Log,
    family: int | Sensors,
    states: Sequence[str],
    controls: Sequence[str],
    outputs: Sequence[str] = (),
    shared_variance: bool = False,
) -> Model:
    """Sticky states that share the outputs out among them, from low to high. It has no zeros."""
    n, sample = len(states), _sample(log)
    checks.check_size(n, len(controls), len(outputs))
    middles = (np.arange(n) + 0.5) / n
    emission: Family
    if isinstance(family, Sensors):
        labels = sensor_starts.first_clusters(sensor_starts.features(family, sample), n)
        emission = family.with_table(
            sensor_starts.from_clusters(family, sample, labels, n), family.shared
        )
    elif family == CATEGORICAL:
        shares = np.bincount(sample.astype(int), minlength=len(outputs)) + 0.5
        shares /= shares.sum()
        places = np.cumsum(shares) - shares / 2
        rows = shares * (0.2 + np.exp(-((n * (places - middles[:, None])) ** 2)))
        emission = Categorical(rows / rows.sum(axis=1, keepdims=True), outputs)
    else:
        centres, variance = _clusters(sample, np.quantile(sample, middles), 10)
        centres += 0.05 * np.sqrt(variance) * middles  # equal states would never part
        rows = FAMILIES[family].matching(centres, np.full(n, variance))
        emission = FAMILIES[family].of_rows(rows, shared_variance)
    stay = 0.0 if log.fully_observed else 0.7
    transition = np.tile(stay * np.eye(n) + (1 - stay) / n, (len(controls), 1, 1))
    return Model(transition, emission, states=states, controls=controls)


def _scattered_centres(outputs: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Outputs drawn one by one, each likelier the further it lies from those before."""
    centres = [rng.choice(outputs)]
    distances = np.abs(outputs - centres[0])
    for _ in range(count - 1):
        odds = distances / distances.sum() if distances.any() else None
        centres.append(rng.choice(outputs, p=odds))
        distances = np.minimum(distances, np.abs(outputs - centres[-1]))
    return np.array(centres)


def random_start(updates: Updates, log: Log, rng: np.random.Generator) -> Point:
    """Known parts and structural zeros are kept."""
    parameters, sample = updates.start.parameters.copy(), _sample(log)
    transition, emission, n = parameters.transition, parameters.emission, len(updates.start.states)
    stay = rng.choice([0.0, 1.0, 4.0])
    transition[...] = rng.gamma(2.0, 1 / (2 * n), transition.shape) + stay * np.eye(n)
    if log.ends is not None or log.gaps is not None:
        _slow_down(transition, updates.start)
    if isinstance(sensors := updates.start.sensor, Sensors):
        labels = sensor_starts.random_clusters(sensor_starts.features(sensors, sample), n, rng)
        emission[...] = sensor_starts.from_clusters(sensors, sample, labels, n)
        emission[...] = np.where(sensors.shared, pooled(emission), emission)
    elif parameters.family == CATEGORICAL:
        shares = np.bincount(sample.astype(int), minlength=emission.shape[2]) + 0.5
        emission[...] = shares * (0.02 + rng.exponential(size=emission.shape[1:]))
    else:
        rounds = int(rng.integers(3))
        centres, variance = _clusters(sample, _scattered_centres(sample, n, rng), rounds)
        centres += 0.05 * np.sqrt(variance) * rng.random(n)
        sensor, centres, spreads = updates.start.sensor, rng.permutation(centres), np.ones(n)
        if len(sensor.columns) > 1 and not any(sensor.shared):  # states may differ in spread alone
            spreads = rng.lognormal(0.0, 0.7, n)
        rows = sensor.matching(centres, variance * spreads)
        emission[0] = np.where(sensor.shared, rows.mean(axis=0), rows)
    return updates.point_at(updates.coordinates(Point(parameters, updates.start.initial)))


def _slow_down(transition: Floats, start: Model) -> None:
    """Where a step is a mere tick, or ends are rare, moves stay about as rare as the start's."""
    odds = transition * len(start.states) * (1 - np.eye(len(start.states)))
    transition[...] = start.transition * (odds + np.eye(len(start.states)))


def has_twins(guess: Model) -> bool:
    """States that emit alike may never part under EM."""
    rows = np.hstack(list(guess.parameters.emission))[~guess.is_terminal]
    return len({row.tobytes() for row in rows}) < len(rows)


def with_shared_variance(guess: Model) -> Model:
    sensor = guess.sensor
    emission = sensor.with_table(guess.parameters.emission, [c.shareable for c in sensor.columns])
    shared = copy(guess)
    shared.sensor = emission
    return shared.with_parameters(
        guess.parameters._replace(emission=emission.table(guess.states, guess.controls))
    )
