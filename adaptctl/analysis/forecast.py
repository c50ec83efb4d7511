"""What follows a belief under a policy graph, on the chain of (node, state):

    T[(n, i), (successor[n, y], j)] = A[u][i, j] * B[u][j, y],    u = control[n]

A fixed control is a graph of one node.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import block_diag, csr_array

from adaptctl.arrays import Floats, Ints
from adaptctl.markov.chain import Chain
from adaptctl.markov.first_passage import FirstPassage
from adaptctl.model.cells import discretised
from adaptctl.model.families.contract import Family
from adaptctl.model.model import Model
from adaptctl.model.sensors.family import Sensors
from adaptctl.model.terminal import END

BATCH = 4_000_000  # numbers in the distributions that are moved together


class JointChain:
    """`shown` (P, N, M) has the chances of the outputs that `successor` (nodes, M) tells apart."""

    def __init__(self, model: Model, control: Ints, successor: Ints, shown: Floats) -> None:
        self.model, self.control = model, control
        states, moves = len(model.states), model.moves
        stacked = csr_array(
            (moves.probability, moves.target, moves.start), shape=(len(moves.start) - 1, states)
        )
        moving = block_diag([stacked[u * states : (u + 1) * states] for u in control], "csr")
        node, j, y = np.nonzero((shown > 0)[control])
        places = node * states + j, successor[node, y] * states + j
        self.matrix = csr_array(
            moving @ csr_array((shown[control[node], j, y], places), moving.shape)
        )
        self.matrix.eliminate_zeros()

    @classmethod
    def always(cls, model: Model, control: int) -> "JointChain":
        nothing = np.ones((len(model.controls), len(model.states), 1))
        return cls(model, np.array([control]), np.zeros((1, 1), np.int64), nothing)

    def laws(self, beliefs: Floats, nodes: Ints) -> csr_array:
        """A row for each belief, at its node."""
        row, i = np.nonzero(beliefs)
        places = row, nodes[row] * beliefs.shape[1] + i
        return csr_array((beliefs[row, i], places), (len(beliefs), self.matrix.shape[0]))

    def ahead(self, laws: csr_array, steps: int, values: Floats) -> tuple[Floats, Floats]:
        """(laws, steps, N) and (laws, steps, W): the state after each step, and the mean of
        `values` (P, N, W) at the step's control and the state that it leaves.
        """
        used = np.unique(laws.indices)
        if len(used) >= laws.shape[0]:
            return self._moved(laws, steps, values)
        # A fleet's distributions are mixtures of a few pure ones, so only those are moved.
        shape = len(used), laws.shape[1]
        pure = csr_array((np.ones(len(used)), used, np.arange(len(used) + 1)), shape)
        states, means = (
            (laws[:, used] @ part.reshape(len(used), -1)).reshape(-1, *part.shape[1:])
            for part in self._moved(pure, steps, values)
        )
        return states, means

    def _moved(self, laws: csr_array, steps: int, values: Floats) -> tuple[Floats, Floats]:
        (count, size), width = laws.shape, len(self.model.states)
        states, means = np.empty((count, steps, width)), np.empty((count, steps, values.shape[2]))
        by_state, forward = values[self.control].reshape(size, -1), self.matrix.T.tocsr()
        for first in range(0, count, batch := max(1, BATCH // size)):
            some = slice(first, first + batch)
            law = laws[some].toarray().T
            for t in range(steps):
                means[some, t] = law.T @ by_state
                law = forward @ law
                states[some, t] = law.reshape(len(self.control), width, -1).sum(axis=0).T
        return states, means

    def total(self, laws: csr_array, steps: int, costs: Floats) -> Floats:
        """For each distribution, the expected sum of `costs` (P, N) over the steps."""
        step, later = costs[self.control].ravel(), np.zeros(self.matrix.shape[0])
        for _ in range(steps):
            later = step + self.matrix @ later
        return np.asarray(laws @ later)

    @cached_property
    def life(self) -> FirstPassage:
        """The passage into a terminal state."""
        matrix = self.matrix
        chain = Chain.stored(matrix.indptr, matrix.indices, matrix.data, np.zeros(matrix.nnz))
        return FirstPassage(chain, np.tile(self.model.is_terminal, len(self.control)))


class OutputColumns(NamedTuple):
    """By name, a number (P, N) for each control and the state that it led to."""

    chances: dict[str, Floats]  # of a named output, a reading's cell, or an end
    readings: dict[str, Floats]  # the mean, which is 0 in a terminal state


def output_columns(model: Model, thresholds: Floats) -> OutputColumns:
    """Each of several sensors has its own columns, and among them a reading has only its mean."""
    found, living = OutputColumns({}, {}), ~model.is_terminal
    for name, by_control in _sensors(model):
        if by_control[0][0].columns:
            means = [
                [family.mean(row, family.noise_table()) for row in rows]
                for family, rows in by_control
            ]
            found.readings[name or "output"] = np.array(means) * living
        elif name:
            table = np.array([rows for _, rows in by_control]) * living[:, None]
            for y, output in enumerate(getattr(by_control[0][0], "outputs", ())):
                found.chances[f"{name}.{output}"] = table[..., y]
    silent = model.is_terminal
    if not model.sensors:
        seen = discretised(model, thresholds)
        if model.outputs:  # an output that only terminal states give tells of the end itself
            usual = seen.emission[:, living].any(axis=(0, 1))
            silent = silent & seen.emission[..., usual].any(axis=(0, 2))
        found.chances.update(
            zip(seen.outputs, np.moveaxis(seen.emission, 2, 0) * ~silent, strict=True)
        )
    for j in np.flatnonzero(silent):
        there = np.tile(np.arange(len(living)) == j, (len(model.controls), 1))
        found.chances[model.states[j] + END] = there.astype(float)
    return found


def _sensors(model: Model) -> Iterator[tuple[str, list[tuple[Family, Floats]]]]:
    """Each one's name, which an only one lacks, and its family and rows under each control."""
    if not isinstance(sensor := model.sensor, Sensors):
        yield "", [(sensor, rows) for rows in model.emission]
        return
    for s, name in enumerate(sensor.names):
        own = sorted((b for b in sensor.blocks if b.sensor == s), key=lambda b: b.control)
        blocks = own * (len(model.controls) // len(own))
        yield name, [(block.family, model.emission[0, :, block.span]) for block in blocks]
