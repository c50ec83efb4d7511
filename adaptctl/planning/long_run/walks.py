"""Information states to plan at: those of simulated runs, sigma' = sigma @ G[u, y], spread out.

The random numbers are fixed, so a slightly changed model gives much the same points.
"""

import math
from functools import lru_cache

import numpy as np

from adaptctl._numba.jit import inner, kernel
from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.model.moves import spans
from adaptctl.planning.long_run.certainty import equivalents
from adaptctl.planning.long_run.point_based import FLOOR, Tilt, new_tilt, predict, tilt_moves
from adaptctl.planning.long_run.problem import LongRunProblem, StepTables
from adaptctl.planning.long_run.work import WorkCounter

EXPLORATION = 0.1  # the chance of a random control
RESTART = 0.02  # the chance of going back to one of the first points
SAME = 1e-14  # a squared distance
FEW = 16  # states


@lru_cache(maxsize=16)
def _draws(count: int, seed: int) -> Floats:
    return np.random.default_rng(seed).random((count, 4))


def undecided(problem: LongRunProblem, laws: Floats) -> Floats:
    """The beliefs without their inert states, which bear on no decision. Empty ones are dropped."""
    laws = laws * ~problem.inert
    totals = laws.sum(axis=1, keepdims=True)
    return (laws / np.where(totals > 0, totals, 1))[totals[:, 0] > 0]


def images_of(problem: LongRunProblem, sigmas: Floats, control: Ints) -> Floats:
    """sigma @ G[u, y] for each sigma and y, as rows that sum to 1 over each sigma's outputs."""
    steps, states, (offset, law) = problem.steps, problem.states, problem.tilted
    point, state = np.nonzero(sigmas)
    rows, runs = control[point] * states + state, np.searchsorted(point, np.arange(len(sigmas) + 1))
    weight = equivalents(runs, sigmas[point, state], offset[rows], steps.gamma)[1]
    images = np.zeros((len(sigmas), states, problem.outputs))
    for image, a, b in zip(images, runs, runs[1:], strict=False):
        lengths = steps.first[rows[a:b] + 1] - steps.first[rows[a:b]]
        move = spans(steps.first[rows[a:b]], lengths)[1]
        mass = np.bincount(steps.arrival[move], weight[a:b].repeat(lengths) * law[move])
        some = np.flatnonzero(mass)
        np.add.at(image, steps.state[some], mass[some, None] * steps.emission[some, :-1])
    return images.transpose(0, 2, 1).reshape(-1, states)


def digests(laws: Floats) -> Floats:
    """Equal for distributions that are equal but for round-off, as a rule."""
    return (np.round(np.log(laws + 1e-300), 8) * _draws(laws.shape[1], 0)[:, 0]).sum(axis=1)


def first_points(problem: LongRunProblem) -> Floats:
    """The start, and the corners if they are few."""
    start = undecided(problem, problem.start[None])
    start = start if len(start) else problem.start[None]
    if problem.states > FEW:
        return start
    corners = undecided(problem, np.eye(problem.states))
    return np.vstack([start, corners[(corners != start).any(axis=1)]])


def walked(
    problem: LongRunProblem,
    known: Floats,
    roots: Floats,
    vectors: Floats,
    control: Ints,
    more: int,
    work: WorkCounter,
    seed: int = 0,
) -> Floats:
    """`known` and up to `more` new points, from runs that start at `roots` and follow the vectors.

    With no vectors, all controls are random.
    """
    if more <= 0:
        return known
    # With many states, the farthest of many points would all be freaks.
    steps, length = problem.steps, more * (8 if problem.states <= FEW else 2)
    points = np.empty((len(known) + length, problem.states))
    points[: len(known)] = known
    policy = (np.ascontiguousarray(vectors), control)
    model = (steps, new_tilt(steps, problem.states), problem.inert)
    draws = _draws(length, seed)
    count = _walk(*model, *policy, roots, draws, np.empty(length), points, more)
    work.add(length * ((count + len(vectors)) * problem.states + len(steps.law)))
    return points[:count].copy()


@inner
def _control(steps: StepTables, vectors: Floats, control: Ints, sigma: Floats, draw: Floats) -> int:
    """Mostly that of the best vector, by its mean: a rough guide is enough."""
    u, least = int(draw[0] * (steps.begin.size - 1)), math.inf
    for k in range(len(vectors) if draw[1] > EXPLORATION else 0):
        mean = 0.0
        for j in range(sigma.size):
            mean += sigma[j] * vectors[k, j] if sigma[j] > 0.0 else 0.0
        if mean < least:
            u, least = control[k], mean
    return u


@inner
def _observe(
    steps: StepTables, tilt: Tilt, inert: Bools, u: int, draw: float, sigma: Floats
) -> bool:
    """Draw an output, given that the run goes on, and write sigma. False if it cannot go on."""
    arrivals, total = range(steps.begin[u], steps.begin[u + 1]), 0.0
    for a in arrivals:
        tilt.mass[a] *= not inert[steps.state[a]]
        total += tilt.mass[a]
    left, y = draw * total, -1
    while left >= 0.0 and y < steps.emission.shape[1] - 2:
        y += 1
        total = 0.0
        for a in arrivals:
            total += tilt.mass[a] * steps.emission[a, y]
        left -= total
    for j in range(sigma.size):
        sigma[j] = 0.0
    for a in arrivals:
        sigma[steps.state[a]] += tilt.mass[a] * steps.emission[a, y] / total
    return total > 0.0


@inner
def _spread(points: Floats, known: int, more: int, distance: Floats) -> int:
    """Bring forward the point that is farthest from those before it, again and again."""
    for k in range(distance.size):
        distance[k] = math.inf
    for count in range(1, known + more + 1):
        farthest = max(count, known)
        for k in range(farthest, len(points)):
            apart = 0.0
            for j in range(points.shape[1]):
                apart += (points[k, j] - points[count - 1, j]) ** 2
            distance[k - known] = min(distance[k - known], apart)
            farthest = k if distance[k - known] > distance[farthest - known] else farthest
        if count >= known:
            if count == known + more or distance[farthest - known] <= SAME:
                return count
            distance[farthest - known] = distance[count - known]
            for j in range(points.shape[1]):
                points[count, j], points[farthest, j] = points[farthest, j], points[count, j]
    return known


@kernel
def _walk(
    steps: StepTables,
    tilt: Tilt,
    inert: Bools,
    vectors: Floats,
    control: Ints,
    roots: Floats,
    draws: Floats,
    distance: Floats,
    points: Floats,
    more: int,
) -> int:
    known = len(points) - len(draws)
    for j in range(inert.size):
        tilt.weights[j] = 0.0
    tilt_moves(steps, tilt.weights, FLOOR, tilt)
    sigma = roots[0]
    for step in range(len(draws)):
        draw, after = draws[step], points[known + step]
        u = _control(steps, vectors, control, sigma, draw)
        allowed = predict(steps, tilt, sigma, u, FLOOR) < math.inf
        if not (allowed and _observe(steps, tilt, inert, u, draw[2], after)):
            for j in range(inert.size):
                after[j] = roots[0, j]
        sigma = after if draw[3] > RESTART else roots[int(draw[3] / RESTART * len(roots))]
    return _spread(points, known, more, distance)
