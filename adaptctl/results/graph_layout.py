"""Where a graph's nodes go, by stress majorisation, and the arrows between them. In inches."""

import numpy as np
from matplotlib.patches import FancyArrowPatch
from scipy.sparse.csgraph import shortest_path

from adaptctl.arrays import Floats

BEND = 0.16


def layout(edges: list[tuple[int, int]], nodes: int, room: Floats) -> Floats:
    """Points whose distances follow those along the edges, with node 0 to the left.

    They fill a rectangle of size `room` about the origin.
    """
    if nodes == 1:
        return np.zeros((1, 2))
    source, target = np.array([(i, j) for i, j in edges if i != j], int).reshape(-1, 2).T
    lengths, degree = np.zeros((nodes, nodes)), np.bincount(np.append(source, target))
    lengths[source, target] = np.sqrt(degree[source] + degree[target])  # hubs need room
    wanted = shortest_path(lengths, directed=False)
    joined = np.isfinite(wanted)
    wanted[~joined] = max(wanted[joined].max() / 2, 1)
    weight = (1 - np.eye(nodes)) / (wanted + np.eye(nodes)) ** 2
    inverse = np.linalg.pinv(np.diag(weight.sum(axis=1)) - weight)
    points = np.random.default_rng(0).normal(size=(12, nodes, 2))
    for _ in range(150):
        apart = np.linalg.norm(points[:, :, None] - points[:, None], axis=3)
        pull = weight * wanted / np.maximum(apart, 1e-9)
        points = inverse @ (pull.sum(axis=2)[..., None] * points - pull @ points)
    best = points[(weight * (apart - wanted) ** 2).sum(axis=(1, 2)).argmin()]
    best = best @ np.linalg.svd(best, full_matrices=False)[2].T
    best *= np.where(best[0] > 0, -1, 1)
    best -= (best.max(axis=0) + best.min(axis=0)) / 2
    spread = np.ptp(best, axis=0)
    return np.asarray(best * room / np.maximum(spread, 0.3 * spread.max()))


def _arrow(start: Floats, end: Floats, bend: float, gap: float) -> FancyArrowPatch:
    return FancyArrowPatch(
        tuple(start),
        tuple(end),
        connectionstyle=f"arc3,rad={bend}",
        arrowstyle="-|>",
        mutation_scale=9,
        shrinkA=gap,
        shrinkB=gap,
        linewidth=0.7,
    )


def arc(start: Floats, end: Floats, radius: float, at: float) -> tuple[FancyArrowPatch, Floats]:
    """With the point a share `at` along it."""
    middle = (start + end) / 2 + BEND * (end - start)[::-1] * (1, -1)
    spot = (1 - at) ** 2 * start + 2 * at * (1 - at) * middle + at**2 * end
    return _arrow(start, end, BEND, 78 * radius), spot


def self_loop(points: Floats, node: int, radius: float) -> tuple[FancyArrowPatch, Floats]:
    """Above or below the node, on the side away from the middle."""
    side = 1.0 if points[node, 1] >= -1e-6 else -1.0
    start, end = (points[node] + radius * np.array([x, side]) for x in (0.55 * side, -0.55 * side))
    return _arrow(start, end, 1.7, 0), points[node] + (0, side * (2 * radius + 0.08))
