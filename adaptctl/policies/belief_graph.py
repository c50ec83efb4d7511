"""Finite-state controllers that stand for a controller with full memory, in a joint chain."""

import heapq

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.planning.long_run import LongRunProblem
from adaptctl.planning.long_run.walks import images_of
from adaptctl.planning.long_run_q import new_q_function, q_at
from adaptctl.policies.finite_state import FiniteStateController
from adaptctl.policies.gibbs import write_gibbs

NODES = (8, 100)  # the least and the most
EDGES = 20_000  # of the joint chain, as far as the least number of nodes allows
NEAR = 0.05  # the Hellinger distance within which an image joins a node
NEARER = 0.5  # than the node it came from, too: or else a creeping belief would stand still
SAME = 1e-6


def randomised_graph(
    problem: LongRunProblem, vectors: Floats, temperature: float
) -> FiniteStateController:
    """Each node is an information state, with the Gibbs policy there. Likely ones come first.

    An image that is not given a node of its own goes to the nearest with the same possible states.
    """
    controls, outputs = problem.controls, problem.outputs
    most = int(np.clip(EDGES // problem.branches[1].sum(), *NODES))
    ahead, roots = new_q_function(problem, vectors), np.zeros((most, problem.states))
    policy, images = np.zeros((most, controls)), np.zeros((most, controls * outputs, roots[0].size))
    waiting, count = [(-1.0, 0, -1)], 0  # minus the path's weight, its last node and its last pair
    while waiting and count < most:
        weight, node, pair = heapq.heappop(waiting)
        root = images[node, pair] if count else np.sqrt(problem.start)
        apart = _apart(roots[:count], root[None])[0]
        if count and apart.min() <= max(min(NEAR, NEARER * apart[node]), SAME):
            continue
        roots[count], sigma = root, np.square(root)
        write_gibbs(q_at(ahead, sigma), temperature, ahead.tie, policy[count])
        used = np.flatnonzero(policy[count])
        after = np.zeros((controls, outputs, problem.states))
        after[used] = images_of(problem, np.tile(sigma, (len(used), 1)), used).reshape(
            len(used), outputs, -1
        )
        mass = after.sum(axis=2, keepdims=True)
        images[count] = np.sqrt(after / np.where(mass > 0, mass, 1.0)).reshape(images[0].shape)
        chances = (policy[count, :, None] * mass[..., 0]).ravel()
        for pair in np.flatnonzero(chances).tolist():
            heapq.heappush(waiting, (weight * np.sqrt(chances[pair] / chances.max()), count, pair))
        count += 1
    successor = np.array([_apart(roots[:count], after).argmin(axis=1) for after in images[:count]])
    return FiniteStateController(policy[:count], successor.reshape(count, controls, outputs))


def _apart(nodes: Floats, images: Floats) -> Floats:
    """(images, nodes), from roots of beliefs. A node that rules out a possible state is far."""
    return np.sqrt((1 - images @ nodes.T).clip(0)) + ((images > 0) @ (nodes == 0).T)
