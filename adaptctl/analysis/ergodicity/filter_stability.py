"""The loop's continuous factor, the filter: how it contracts, forgets and settles.

Its distribution has no closed form, so runs of the stationary, frozen loop are simulated.
Every filter reads the same runs, so equal distributions show a distance of 0, not noise.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from adaptctl._numba.jit import kernel
from adaptctl.arrays import Floats, Ints
from adaptctl.inference.filter import Filter, filter_step, new_filter
from adaptctl.loop.plant import sample_step
from adaptctl.model.cells import discretised
from adaptctl.model.families import CATEGORICAL
from adaptctl.model.model import Model, Parameters
from adaptctl.model.sampling import sample_index
from adaptctl.policies.finite_state import FiniteStateController, output_cell

MARKS = np.array([0, 1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 91, 128, 181, 256])
BLURS = np.array([0.001, 0.01, 0.1])
MOST_RUNS, FEWEST_RUNS = 2000, 40
WORK = 5e8  # products of a belief and a transition matrix's entry, for each filter
MAX_BIRKHOFF_WORK = 2e9


def birkhoff_coefficient(matrix: Floats) -> float:
    """The factor by which a step shrinks Hilbert's distance between two beliefs, at worst."""
    reached = matrix[:, matrix.any(axis=0)]
    if not reached.all():
        return 1.0
    if reached.size * len(matrix) > MAX_BIRKHOFF_WORK:
        return math.nan
    logs = np.log(reached)
    return math.tanh(max(np.ptp(logs[i:] - logs[i], axis=1).max() for i in range(len(logs))) / 4)


def birkhoff_coefficients(model: Model) -> list[float]:
    """For each control, without spelling out the zeros of a sparse model."""
    moves, states = model.moves, len(model.states)
    firsts = moves.start[::states].tolist()
    return [
        birkhoff_coefficient(moves.probability[first:last].reshape(states, -1))
        if last - first == states * reached
        else 1.0
        for (first, last), reached in zip(
            pairwise(firsts), (moves.arrivals() > 0).sum(axis=1), strict=True
        )
    ]


def wasserstein_distance(first: Floats, second: Floats) -> float:
    """Between two samples of beliefs (runs, N): the largest over the states' probabilities."""
    return float(np.abs(np.sort(first, axis=0) - np.sort(second, axis=0)).mean(axis=0).max())


def levy_distance(first: Floats, second: Floats) -> float:
    """Likewise: the least e such that each distribution function, moved by e both ways, encloses
    the other.
    """
    first, second, runs = np.sort(first, axis=0), np.sort(second, axis=0), len(first)

    def sideways(k: int) -> float:
        gaps = np.maximum(first[: runs - k] - second[k:], second[: runs - k] - first[k:])
        return float(gaps.max(initial=0.0))

    low, high = 0, runs
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if sideways(middle) > middle / runs else (low, middle)
    return min(sideways(low), high / runs)


@dataclass(frozen=True, eq=False)
class Forgetting:
    """Distances by MARKS are between two filters that began sure of different states."""

    apart: tuple[int, int]  # those states
    gap: Floats  # the mean total-variation distance between the two on one run
    wasserstein: Floats  # between their distributions (Proposition 5)
    levy: Floats
    beliefs: Floats  # (runs, N): a sample of the filter's stationary distribution
    blurred_wasserstein: (
        Floats  # by BLURS, from that distribution to a blurred estimate's (Proposition 8)
    )
    blurred_levy: Floats

    @property
    def rate(self) -> float:
        """The gap's mean factor a step, down to where few runs or round-off would decide it."""
        last = max(1, int(np.count_nonzero(self.gap > 1e-6)) - 1)
        return float((self.gap[last] / self.gap[0]) ** (1 / MARKS[last])) if self.gap[0] else 0.0


def affordable_runs(model: Model) -> int:
    sampled = max(FEWEST_RUNS, int(WORK / (MARKS[-1] * max(1, len(model.outputs)))))
    return min(MOST_RUNS, sampled, int(WORK / (MARKS[-1] * len(model.states) ** 2)))


def measure_forgetting(
    plant: Model,
    planned: Model,
    thresholds: Floats,
    controller: FiniteStateController,
    law: Floats,
    seed: int,
) -> Forgetting:
    """Filter with the `planned` model, on runs of the `plant` from the joint chain's `law`."""
    if plant.sensors:
        plant, planned = (discretised(model, thresholds) for model in (plant, planned))
        thresholds = np.zeros(0)
    rng, runs, states = np.random.default_rng(seed), affordable_runs(plant), len(plant.states)
    shape = (runs, MARKS[-1])
    controls, outputs = np.empty(shape, np.int64), rng.standard_normal(shape)
    successor = np.zeros((0, 0, 0)) if controller.successor is None else controller.successor
    _simulate(
        plant.parameters,
        thresholds,
        controller.policy,
        np.array(successor, np.int64),
        len(plant.outputs) or len(thresholds) + 1,
        rng.choice(len(law), runs, p=law / law.sum()),
        rng.random((*shape, 3)),
        controls,
        outputs,
    )

    def filtered(model: Model, start: Floats) -> Floats:
        beliefs = np.empty((len(MARKS), runs, states))
        _filter(new_filter(start), model.parameters, start, controls, outputs, MARKS, beliefs)
        return beliefs

    order = np.argsort(law.reshape(-1, states).sum(axis=0), kind="stable")
    apart = (int(order[-1]), int(order[0]))
    one, other = (
        filtered(planned, 0.999 * (np.arange(states) == state) + 0.001 / states) for state in apart
    )
    uniform = np.full(states, 1 / states)
    settled = filtered(planned, uniform)[-1]
    blurred = [filtered(planned.blurred(amount), uniform)[-1] for amount in BLURS]
    return Forgetting(
        apart,
        np.abs(one - other).sum(axis=2).mean(axis=1) / 2,
        np.array(list(map(wasserstein_distance, one, other))),
        np.array(list(map(levy_distance, one, other))),
        settled,
        np.array([wasserstein_distance(settled, beliefs) for beliefs in blurred]),
        np.array([levy_distance(settled, beliefs) for beliefs in blurred]),
    )


@kernel
def _simulate(
    plant: Parameters,
    thresholds: Floats,
    policy: Floats,
    successor: Ints,
    cells: int,
    starts: Ints,
    draws: Floats,
    controls: Ints,
    outputs: Floats,
) -> None:
    """`outputs` comes in filled with standard normal draws."""
    memories, states = policy.shape[0], plant.transition.shape[1]
    for run in range(starts.size):
        memory, x = divmod(starts[run], states)
        for t in range(controls.shape[1]):
            u = controls[run, t] = sample_index(policy[memory], draws[run, t, 0])
            x, y = sample_step(plant, u, x, draws[run, t, 1], draws[run, t, 2], outputs[run, t])
            outputs[run, t] = y
            cell = output_cell(y, plant.family == CATEGORICAL, thresholds, cells)
            if successor.size:
                memory = successor[memory, u, cell]
            else:
                memory = ((memory * policy.shape[1] + u) * cells + cell) % memories


@kernel
def _filter(
    bayes: Filter,
    model: Parameters,
    start: Floats,
    controls: Ints,
    outputs: Floats,
    marks: Ints,
    beliefs: Floats,
) -> None:
    for run in range(controls.shape[0]):
        bayes.in_logs[0] = False
        for i in range(start.size):
            bayes.belief[i] = beliefs[0, run, i] = start[i]
        for mark in range(1, marks.size):
            for t in range(marks[mark - 1], marks[mark]):
                filter_step(bayes, model, controls[run, t], outputs[run, t])
            for i in range(start.size):
                beliefs[mark, run, i] = bayes.belief[i]
