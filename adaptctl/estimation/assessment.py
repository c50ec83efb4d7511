"""An estimate's error where the truth is known, before and after the best relabelling."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.model.families.contract import RATE
from adaptctl.model.large import is_large
from adaptctl.model.model import Model, Parameters
from adaptctl.model.parameter_map import by_column
from adaptctl.model.sensors.family import columns_of, scales_of

MAX_ENUMERATED, MAX_SEARCHED = 7, 200  # states: every order is tried; pairs are swapped


@dataclass(frozen=True)
class EstimateError:
    rmse: float  # over every entry of both tables, with the labels as they stand
    aligned_rmse: float  # after the best relabelling
    order: tuple[int, ...]  # true state i is the estimate's state order[i]

    @property
    def swapped(self) -> bool:
        return self.order != tuple(range(len(self.order)))


def relabelled(parameters: Parameters, order: Ints | tuple[int, ...]) -> Parameters:
    """The same model, whose state i is the old state order[i]."""
    index = np.asarray(order)
    return parameters._replace(
        transition=np.ascontiguousarray(parameters.transition[:, index[:, None], index]),
        emission=np.ascontiguousarray(parameters.emission[:, index]),
    )


def emission_units(truth: Parameters) -> Floats:
    """What each column of the emission table is measured in, so that errors can be pooled.

    That is its scale in the mean state, and for a rate at least 1.
    """
    if not (columns := columns_of(truth.family, truth.noise)):
        return np.ones(1)
    least = [float(column.kind == RATE) for column in columns]
    return np.maximum(scales_of(truth.family, truth.noise, truth.emission.mean(axis=(0, 1))), least)


def entry_units(truth: Parameters) -> Floats:
    """For each entry, the unit in which `parameter_rmse` counts its error."""
    return by_column(truth, 1.0, emission_units(truth))


def parameter_rmse(estimate: Parameters, truth: Model, guess: Model | None = None) -> float:
    """The root mean square error over every entry of both tables, with the labels as they stand.

    It does not depend on the readings' units or origin: see `emission_units`. A large model's
    estimate is on the moves of its `guess`, and moves that both rule out do not count.
    """
    if estimate.emission.shape[1] != len(truth.states):
        return math.nan
    if is_large(truth):
        own = (guess or truth).moves._replace(probability=estimate.transition.ravel())
        moves = (own.diagonal_blocks() - truth.moves.diagonal_blocks()).data
        entries = (own.diagonal_blocks() + truth.moves.diagonal_blocks()).nnz
    else:
        moves = estimate.transition - truth.transition
        entries = moves.size
    outputs = (estimate.emission - truth.sensing.emission) / emission_units(truth.sensing)
    outputs[:, truth.stops] = 0.0  # a terminal state gives none
    squares = np.square(moves, out=moves).sum() + np.square(outputs, out=outputs).sum()
    return float(np.sqrt(squares / (entries + outputs.size)))


def transition_rmse(model: Model, truth: Model, rows: Ints) -> float:
    """Over the moves of either model in these rows, which are u * N + i."""
    own, true = (each.moves.diagonal_blocks()[rows] for each in (model, truth))
    return math.sqrt(np.square((own - true).data).sum() / (own + true).nnz)


def compare(estimate: Parameters, truth: Model, guess: Model | None = None) -> EstimateError:
    """The error with and without the best relabelling, which is a local best past 7 states.

    The zeros of a large model fix its labels.
    """
    if not (rmse := parameter_rmse(estimate, truth, guess)) > 0 or is_large(truth):
        return EstimateError(rmse, rmse, tuple(range(len(truth.states))))
    order = _best_order(estimate, truth.parameters)
    aligned = parameter_rmse(relabelled(estimate, order), truth)
    if aligned >= rmse * (1 - 1e-9):
        return EstimateError(rmse, rmse, tuple(range(len(order))))
    return EstimateError(rmse, aligned, tuple(order.tolist()))


def _best_order(estimate: Parameters, truth: Parameters) -> Ints:
    """The order with the largest inner product of the tables, and so the least squared error."""
    own, true = np.broadcast_arrays(estimate.emission, truth.emission)
    centre = true.mean(axis=1, keepdims=True)  # or levels far from 0 would drown the transitions
    units = emission_units(truth)
    own, true = (own - centre) / units, (true - centre) / units
    likeness = np.tensordot(true, own, axes=([0, 2], [0, 2]))
    states = np.arange(len(likeness))
    if states.size <= MAX_ENUMERATED:
        orders = np.array(list(itertools.permutations(states)))
        pairs = np.tensordot(truth.transition, estimate.transition, axes=(0, 0))
        moves = pairs[states[:, None], states, orders[:, :, None], orders[:, None, :]]
        return orders[np.argmax(moves.sum(axis=(1, 2)) + likeness[states, orders].sum(axis=1))]
    matched = _match(_signatures(truth.transition, true), _signatures(estimate.transition, own))
    if states.size > MAX_SEARCHED:
        return matched
    climbs = [_climb(o, estimate.transition, truth.transition, likeness) for o in (states, matched)]
    return max(climbs, key=lambda climb: climb[0])[1]


def _signatures(transition: Floats, emission: Floats) -> Floats:
    """For each state, numbers that do not depend on the labels of the others."""
    by_control = [transition.diagonal(0, 1, 2), transition.max(axis=2), transition.max(axis=1)]
    return np.hstack([*emission, *(part.T for part in by_control)])


def _match(true: Floats, own: Floats) -> Ints:
    """Pair off the rows, nearest first."""
    distance = (true**2).sum(axis=1)[:, None] + (own**2).sum(axis=1) - 2 * true @ own.T
    order = np.full(len(true), -1)
    taken = np.zeros(len(true), bool)
    for i in np.argsort(distance.min(axis=1)):
        order[i] = np.where(taken, np.inf, distance[i]).argmin()
        taken[order[i]] = True
    return order


def _climb(order: Ints, own: Floats, true: Floats, likeness: Floats) -> tuple[float, Ints]:
    """Make the best swap of two states until none helps."""

    def across(matrix: Floats) -> Floats:
        diagonal = matrix.diagonal(0, -2, -1)
        return matrix + matrix.swapaxes(-2, -1) - diagonal[..., None] - diagonal[..., None, :]

    # Each matrix and its transpose. A swap then changes the sums below by little.
    order, least = order.copy(), 1e-9 * (1 + np.abs(likeness).max())
    own_pairs, true_pairs = across(own), across(true)
    pairs = (true_pairs * own_pairs[:, order[:, None], order]).sum(axis=0)
    owns, trues = (np.concatenate([each, each.swapaxes(1, 2)]) for each in (own, true))
    linear = (trues.swapaxes(1, 2) @ owns[:, order]).sum(axis=0) + likeness  # by own label
    while True:
        gain = across(linear[:, order]) + pairs
        a, b = np.unravel_index(gain.argmax(), gain.shape)
        if not gain[a, b] > least:
            moved = own[:, order[:, None], order]
            return float((true * moved).sum() + likeness[:, order].trace()), order
        linear += (trues[:, a] - trues[:, b]).T @ (owns[:, order[b]] - owns[:, order[a]])
        order[[a, b]] = order[[b, a]]
        for k in a, b:
            pairs[k] = pairs[:, k] = (true_pairs[:, k] * own_pairs[:, order[k], order]).sum(axis=0)
