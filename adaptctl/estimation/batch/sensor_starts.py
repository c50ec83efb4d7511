"""Starts for several sensors: the rows of a log are clustered, and each cluster gives a state."""

from collections.abc import Sequence

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.model.families import BY_NAME
from adaptctl.model.families.categorical import Categorical
from adaptctl.model.families.contract import Family
from adaptctl.model.sensors.family import Sensors
from adaptctl.model.sensors.reading import checked_sensors

ROUNDS = 10  # of k-means, for the first start


def blank_sensors(
    kinds: Sequence[tuple[str, str, Sequence[str]]],
    states: Sequence[str],
    controls: Sequence[str],
    shared_variance: bool,
    full: bool,
) -> Sensors:
    """Of the right shape, from each one's name, family and outputs; `from_clusters` fills them."""
    n, sensors = len(states), dict[str, Family]()
    for name, family, own in kinds:
        kind = BY_NAME[family]
        if kind.columns:
            sensors[name] = kind.of_rows(np.ones((n, len(kind.columns))), shared_variance)
        else:
            sensors[name] = Categorical(np.full((n, len(own)), 1 / len(own)), own)
    identity = np.eye(sum(kind[1] == "gaussian" for kind in kinds))
    matrices = identity if shared_variance else np.tile(identity, (n, 1, 1))
    return checked_sensors(sensors, states, controls, matrices if full else None)


def features(sensors: Sensors, sample: Floats) -> Floats:
    """Points to cluster: readings in standard deviations, and an indicator for each name."""
    parts = []
    for block in sensors.kinds:
        column = sample[:, block.sensor, None]
        seen = ~np.isnan(column)
        values = (
            column == np.arange(len(block.outputs))
            if block.outputs
            else block.family.steadied(column)
        )
        values = np.where(seen, values, 0.0)
        values = (values - values.sum(axis=0) / max(seen.sum(), 1)) * seen
        parts.append(values if block.outputs else values / (values.std() or 1.0))
    return np.hstack(parts)


def _nearest(points: Floats, centres: Floats) -> Ints:
    return (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)


def _k_means(points: Floats, labels: Ints, count: int, rounds: int) -> Ints:
    for _ in range(rounds):
        members = np.eye(count)[labels]
        labels, before = (
            _nearest(points, members.T @ points / members.sum(axis=0).clip(1)[:, None]),
            labels,
        )
        if (labels == before).all():
            break
    return labels


def first_clusters(points: Floats, count: int) -> Ints:
    """From equal shares along the principal axis."""
    axis = np.linalg.eigh(points.T @ points)[1][:, -1]
    ranks = np.argsort(np.argsort(points @ axis * np.copysign(1, axis[0]), kind="stable"))
    return _k_means(points, ranks * count // len(points), count, ROUNDS)


def random_clusters(points: Floats, count: int, rng: np.random.Generator) -> Ints:
    """By greedy k-means++, with the sensors weighed at random: some may be only noise."""
    points = points * rng.lognormal(0.0, rng.choice([0.0, 0.7]), points.shape[1])
    norms, chosen = (points**2).sum(axis=1), []
    distances = np.full(len(points), 4 * norms.max() + 1)
    for _ in range(count):
        tried = rng.choice(len(points), 3, p=distances / distances.sum())
        theirs = norms[tried, None] - 2 * points[tried] @ points.T + norms
        theirs = np.minimum(theirs, distances).clip(1e-12)
        best = theirs.sum(axis=1).argmin()
        distances = theirs[best]
        chosen.append(tried[best])
    return _k_means(points, _nearest(points, points[chosen]), count, int(rng.integers(4)))


def from_clusters(sensors: Sensors, sample: Floats, labels: Ints, count: int) -> Floats:
    """A table (1, N, W) with each cluster's means, the spread within them, and no correlations."""
    table, seen = np.zeros((1, count, len(sensors.columns))), ~np.isnan(sample)
    members, values = np.eye(count)[labels], np.where(seen, sample, 0.0)
    sizes, overall = members.T @ seen, values.sum(axis=0) / seen.sum(axis=0).clip(1)
    means = (members.T @ values + overall) / (sizes + 1)
    within = (((values - means[labels]) * seen) ** 2).sum(axis=0) / seen.sum(axis=0).clip(1)
    for block in sensors.blocks:
        s = block.sensor
        if block.outputs:
            counts = members.T @ (sample[:, s, None] == np.arange(len(block.outputs)))
            shares = (counts.sum(axis=0) + 0.5) / (counts.sum() + 0.5 * counts.shape[1])
            rows = 0.7 * (counts + shares) / (sizes[:, s, None] + 1) + 0.3 * shares
        else:
            variance = 1.5 * within[s] or 1.0
            apart = 0.02 * np.sqrt(variance) * (np.arange(count) + 1) / count  # equals never part
            rows = block.family.matching(means[:, s] + apart, np.full(count, variance))
        table[0, :, block.span] = rows
    return table


def rounding_variance(column: Floats) -> float:
    """That of rounding to the least gap between two readings, which is noise in any state."""
    gaps = np.diff(np.sort(column))
    gaps = gaps[gaps > 0]
    return float(gaps.min() ** 2 / 12) if gaps.size else 0.0
