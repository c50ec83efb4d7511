"""Plans for a running loop: a few backups from the last plan's vectors, with no bound.

A controller at the information state sigma applies  argmin over u of  Q(sigma, u),  where

    Q(sigma, u) = CE of  cost + discount * min over k of  vectors[k]  at the next state

With a discount and a finite gamma, a plan takes the same gamma at every step.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.planning.long_run.candidate import Candidate, best_blind, best_of, polished
from adaptctl.planning.long_run.graph import PolicyGraph, best_start
from adaptctl.planning.long_run.point_based import back_up, iterate
from adaptctl.planning.long_run.problem import LongRunProblem
from adaptctl.planning.long_run.unrolling import unrolled
from adaptctl.planning.long_run.walks import first_points, walked
from adaptctl.planning.long_run.work import WorkCounter

POINTS = 32
BACKUPS = 20
COLD_ROUNDS = 3
TOLERANCE = 1e-5  # in units
POLISH_WORK = 2e7


class PointPlan(NamedTuple):
    """All that the next plan depends on. Rows repeat where a model has fewer than K points."""

    points: Floats  # (K, N)
    vectors: Floats  # (K, N): the best at each point, in cost units, up to one constant
    control: Ints  # (K,)


def replan(
    problem: LongRunProblem,
    last: PointPlan | None = None,
    *,
    points: int = POINTS,
    backups: int = BACKUPS,
) -> PointPlan:
    """The same arguments always give the same plan. It stops early once it has settled."""
    if last is None:
        last = PointPlan(
            np.zeros((0, problem.states)), np.zeros((0, problem.states)), np.zeros(0, int)
        )
        for _ in range(COLD_ROUNDS):
            last = replan(problem, last, points=points, backups=5 * backups)
        return last
    work, known, vectors = WorkCounter(), first_points(problem)[: (points + 1) // 2], last.vectors
    sigmas = walked(problem, known, known, vectors, last.control, points - len(known), work)
    if not vectors.size or vectors.max() == math.inf:  # a backup cannot undo an infinite value
        vectors = np.where(vectors < math.inf, vectors, 0.0) if vectors.size else 0 * known[:1]
    tolerance = TOLERANCE * problem.unit
    nodes, _ = iterate(problem, sigmas, vectors, backups, tolerance, work)
    rows = np.arange(points) % len(sigmas)
    return PointPlan(sigmas[rows], nodes.vectors[rows], nodes.control[rows])


def q_values(problem: LongRunProblem, vectors: Floats, sigmas: Floats) -> Floats:
    """(K, P) at the beliefs (K, N), up to one constant, from a plan's vectors or a graph's."""
    return back_up(problem, sigmas, vectors, WorkCounter()).q


def plan_graph(problem: LongRunProblem, plan: PointPlan) -> PolicyGraph:
    """The best of a node for each point, a node for each state of a run, and a single node."""
    work, (points, vectors, control) = WorkCounter(), plan
    successor = back_up(problem, points, vectors, work, control).successor
    graph = PolicyGraph(control, successor, best_start(problem, vectors), vectors)
    counting, _ = unrolled(problem, graph, points[0], 2 * len(points), work)
    found = best_blind(problem, work)
    found = best_of(found, *(Candidate.of(problem, one, work) for one in (graph, counting)))
    found = polished(found, work.spent + POLISH_WORK).trimmed()
    return replace(found.graph, vectors=found.survey.vectors)
