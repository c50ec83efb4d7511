"""A finite problem that is easier than the real one, because its controller is told more.

After each output, a hint splits the information state among points whose mean it is (Lovejoy):

    sigma @ G[u, y] = sum_k lam[k] * point[k]

Any real policy can ignore the hints, so the least cost of the process on the points is a lower
bound. The bound tightens fastest by new points where its own policy gains most from the hints.
"""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.planning.long_run.certainty import at_laws
from adaptctl.planning.long_run.graph import PolicyGraph
from adaptctl.planning.long_run.interpolation import GRAIN, interpolate
from adaptctl.planning.long_run.problem import LongRunProblem
from adaptctl.planning.long_run.process import Process
from adaptctl.planning.long_run.resolvent import Resolvent
from adaptctl.planning.long_run.walks import digests, images_of, undecided
from adaptctl.planning.long_run.work import WorkCounter

NEARNESS = 1e-6  # in units: among splits of equal value, that into the nearest points wins
CURVATURE = 1e-3  # in units: what a hint is taken to be worth where the plan cannot tell
MILD = 100  # in units: at a larger gamma, values themselves are guide enough
HORIZON = 1000  # steps, over which the visits to the points are counted
MAX_IMAGES = 2_000_000  # numbers


class Relaxation(NamedTuple):
    """The states of its process are the N corners and then the points. Point 0 is the start."""

    points: Floats
    process: Process
    told: Floats  # see `SplitRows`
    main: Ints


def with_corners(points: Floats) -> Floats:
    return np.vstack([np.eye(points.shape[1]), points])


def envelope(problem: LongRunProblem, points: Floats, vectors: Floats) -> Floats:
    """The value of the best vector at each corner and point."""
    return np.append(vectors.min(axis=0), at_laws(points, vectors, problem.gamma).min(axis=1))


def relax(
    problem: LongRunProblem,
    points: Floats,
    values: Floats,
    work: WorkCounter,
    worth: Floats | None = None,
) -> Relaxation:
    """Split by `values` at the corners and points. Point 0 is the start without inert states."""
    states, size = problem.states, len(values)
    worth = np.zeros(size) if worth is None else worth
    rows = interpolate(problem.steps, points, _profits(problem, points, values), worth, work)
    start = np.zeros(size)
    start[:states] = problem.start * problem.inert
    start[states] = problem.start @ ~problem.inert
    cost = rows.cost.repeat(np.diff(rows.first))
    ended = np.append(problem.ended, points @ ~problem.ended == 0)
    process = problem.process(rows.first, rows.target, rows.law, cost, start, ended)
    return Relaxation(points, replace(process, grain=2 * GRAIN), rows.told, rows.main)


def rounded(problem: LongRunProblem, relaxed: Relaxation, policy: Ints) -> PolicyGraph:
    """The relaxation's policy as a graph: in place of a hint, go to the image's largest part.

    After an output that a point rules out, go to the corner that explains it best.
    """
    nodes, steps = np.arange(len(policy)), problem.steps
    likeliest = np.array(
        [steps.state[a + problem.emission[a:b].argmax(axis=0)] for a, b in pairwise(steps.begin)]
    )
    main = relaxed.main[policy * len(nodes) + nodes]
    successor = np.column_stack([np.where(main < 0, likeliest[policy], main), nodes])
    return PolicyGraph(policy, successor, problem.states).reachable()


def _profits(problem: LongRunProblem, points: Floats, values: Floats) -> Floats:
    """What each point's value exceeds its corners' by, in utility."""
    gamma, finite = problem.gamma, values[np.isfinite(values)]
    worst = finite.max(initial=0.0) + 1e3 * (problem.unit + np.ptp(finite) if finite.size else 1)
    values = np.minimum(values, worst)
    base = at_laws(points, values[None, : problem.states], gamma)[:, 0]
    profit = np.maximum(values[problem.states :] - base, 0.0)
    profit += NEARNESS * problem.unit * (1 - np.square(points).sum(axis=1))
    if math.isinf(gamma):
        return profit
    weight = np.exp(np.clip((base - np.median(base)) / gamma, -200, 200))
    return weight * gamma * np.expm1(np.minimum(profit / gamma, 200))


def worth_of(problem: LongRunProblem, laws: Floats, vectors: Floats) -> Floats:
    """A strictly concave guide to the value, in utility, and homogeneous in the distributions."""
    bend = np.square(laws).sum(axis=1) / np.maximum(laws.sum(axis=1), 1e-300)
    value = (laws @ _utilities(problem, vectors).T).min(axis=1)
    return value - CURVATURE * problem.unit * bend


def _is_tilted(problem: LongRunProblem) -> bool:
    return abs(problem.gamma) < MILD * problem.unit


def _utilities(problem: LongRunProblem, vectors: Floats) -> Floats:
    finite = vectors[np.isfinite(vectors)]
    utilities = vectors - (np.median(finite) if finite.size else 0.0)
    if _is_tilted(problem):
        utilities = problem.gamma * np.exp(np.clip(utilities / problem.gamma, -200, 200))
    return np.where(np.isfinite(vectors), utilities, 1e100 * problem.unit)


def costly_images(
    problem: LongRunProblem,
    relaxed: Relaxation,
    values: Floats,
    policy: Ints,
    vectors: Floats,
    count: int,
    work: WorkCounter,
) -> Floats:
    """Up to `count` images under the relaxation's policy, drawn by what their hints give away."""
    process, states = relaxed.process, problem.states
    rows = policy * process.size + np.arange(process.size)
    first, entries = process.entries_of(rows)
    chain = (first, process.target[entries], process.ahead(values)[1][entries])
    beta = min(problem.discount, 1 - 1 / HORIZON)
    visits = Resolvent(*chain, beta, 1 - beta, work).visits(process.start)
    most = max(1, MAX_IMAGES // (states * problem.outputs))
    sources = np.argsort(-visits, kind="stable")[: min(most, np.count_nonzero(visits))]
    images = images_of(problem, with_corners(relaxed.points)[sources], policy[sources])
    worth = worth_of(problem, images, vectors).reshape(len(sources), -1)
    loss = worth - relaxed.told[rows[sources]]
    if _is_tilted(problem):  # from utility back to cost
        loss *= abs(problem.gamma) / np.maximum(np.abs(worth).sum(axis=1, keepdims=True), 1e-300)
    loss = np.minimum(loss.ravel(), MILD * problem.unit)
    work.add(images.size * (len(vectors) // 4 + 20))
    mass = images @ ~problem.inert
    useful = (mass > 0) & (loss > 1e-11 * problem.unit * mass)
    scores = (loss * visits[sources].repeat(problem.outputs))[useful]
    # The relaxation has every corner, but a plan has only those among the points.
    lacking = ~problem.inert & ~(relaxed.points == 1).any(axis=0)
    visited = [j for j in sources if j < states and lacking[j]][: (count + 1) // 2]
    corners = np.equal.outer(visited, np.arange(states)) * 1.0
    if not scores.size:
        return corners
    images = undecided(problem, images[useful])
    draws = np.random.default_rng(len(values))
    _, distinct, twin = np.unique(digests(images), return_index=True, return_inverse=True)
    keys = np.bincount(twin, scores) / draws.exponential(size=len(distinct))
    drawn = distinct[np.argsort(-keys, kind="stable")[: count - len(corners)]]
    return np.vstack([images[drawn], corners])
