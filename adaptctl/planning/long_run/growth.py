"""Larger graphs from a small one, for where a plan's own graph falls into traps (after Hansen).

An edge gets a node of its own, the backup at its image sigma @ G[u, y]. To first order that gains

    visits of the edge * (CE(vector of its old successor) + level - min over u of Q(image, u))
"""

from collections.abc import Iterator

import numpy as np

from adaptctl.planning.long_run.candidate import Candidate, polished
from adaptctl.planning.long_run.certainty import at_laws
from adaptctl.planning.long_run.graph import PolicyGraph
from adaptctl.planning.long_run.point_based import back_up
from adaptctl.planning.long_run.walks import images_of

EDGES = 50  # the likeliest, which are looked at
SINGLES = 6  # of those, the most promising, which are also tried alone
THOROUGH = 8  # nodes, below which each try is polished thoroughly


def grown(best: Candidate, limit: float, least_gain: float) -> Candidate:
    """As far as the work allows, and while a step gains that much."""
    problem, work = best.problem, best.work
    while work.spent < limit:
        graphs = (graph for graph in _larger(best) if work.spent < limit)
        thorough, bar = best.graph.nodes < THOROUGH, best.value - least_gain
        tried = (polished(Candidate.of(problem, graph, work), limit, thorough) for graph in graphs)
        if (better := next((one for one in tried if one.value < bar), None)) is None:
            break
        best = better
    return best


def _larger(held: Candidate) -> Iterator[PolicyGraph]:
    problem, graph, seen = held.problem, held.graph, held.survey
    images = images_of(problem, seen.beliefs, graph.control)
    mass = images.sum(axis=1)
    visits = mass * seen.visits.repeat(problem.outputs)
    edges = np.argsort(-visits, kind="stable")[: min(EDGES, np.count_nonzero(visits))]
    if not edges.size or not np.isfinite(seen.vectors).all():
        return
    beliefs, (node, output) = images[edges] / mass[edges, None], np.divmod(edges, problem.outputs)
    new = back_up(problem, beliefs, seen.vectors, held.work)
    values = at_laws(beliefs, seen.vectors, problem.gamma)
    old = values[np.arange(len(edges)), graph.successor[node, output]]
    order = np.argsort(visits[edges] * (new.q.min(axis=1) - seen.level - old), kind="stable")
    groups = [order[:count] for count in (graph.nodes // 2, graph.nodes // 6) if count > 1]
    for group in *groups, *order[:SINGLES, None]:
        successor = graph.successor.copy()
        successor[node[group], output[group]] = graph.nodes + np.arange(len(group))
        yield PolicyGraph(
            np.append(graph.control, new.control[group]),
            np.vstack([successor, new.successor[group]]),
            graph.start,
            np.vstack([seen.vectors, new.vectors[group] - seen.level]),
        )
