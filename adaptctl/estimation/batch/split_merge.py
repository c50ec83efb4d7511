"""Starts from the best maximum so far: two like states are merged, and a busy one is split.

With many states, most starts end with two states where the log has one, and with one where it has
two. No small step mends that (Ueda, Nakano, Ghahramani and Hinton's SMEM).
"""

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.estimation.batch.baum_welch import Ascent
from adaptctl.estimation.batch.m_step import Point, Updates
from adaptctl.estimation.batch.race import Race

TRIALS, KEPT = 4, 2  # in a round; and those of them that may go on in the next
ROUND, MOST = 12, 72  # sweeps of a trial, in a round and in all
PATIENCE = 12  # trials in a row that gain nothing
GAIN = 0.5  # the least log-likelihood that counts
BLUR = 0.01  # so that a move may be learned again
APART = 0.5  # deviations of an output, by which each half leaves the state that was split


def has_free_states(updates: Updates) -> bool:
    """Whether any state may take the place of any other: no zeros, and nothing known."""
    start = updates.start
    whole = updates.entries.size == Point(start.parameters, start.initial).flat().size
    return whole and len(start.states) > 2 and not updates.known_emission.any()


def _merging_losses(outputs: Floats, information: Floats, visits: Floats) -> Floats:
    """Ward's criterion, for each pair i < j, from rows of coordinates and their information."""
    per_visit = information / visits[:, None]
    distances = np.array(
        [
            ((own - outputs) ** 2 * np.minimum(weights, per_visit)).sum(axis=1)
            for own, weights in zip(outputs, per_visit, strict=True)
        ]
    )
    losses = distances / np.add.outer(1 / visits, 1 / visits)
    return np.where(np.tri(len(visits), dtype=bool), np.inf, losses)


def _moved(best: Ascent, rng: np.random.Generator) -> Point:
    """State j joins i, and then takes half of state s."""
    updates, (transition, emission, *_) = best.updates, best.point.parameters
    n, own = transition.shape[1], slice(transition.size, transition.size + emission.size)
    coordinates, _, information = updates.step(best.point, best.expected)
    outputs, information = (x[own].reshape(emission.shape) for x in (coordinates, information))
    visits = best.expected.transitions.sum(axis=(0, 1)) + best.expected.first + 1e-9
    ranked = _merging_losses(np.hstack(list(outputs)), np.hstack(list(information)), visits)
    i, j = divmod(int(ranked.argsort(None)[min(rng.geometric(0.25), n) - 1]), n)
    odds = visits**2
    odds[[i, j]] = 0.0
    s = rng.choice(n, p=odds / odds.sum())

    moves, share = transition.copy(), visits[j] / (visits[i] + visits[j])
    for table in moves, outputs:
        table[:, i] += share * (table[:, j] - table[:, i])
        table[:, j] = table[:, s]
    moves[..., i] += moves[..., j]
    moves[..., j] = moves[..., s] * rng.uniform(0.2, 0.8, moves.shape[:2])
    moves[..., s] -= moves[..., j]
    moves[:, [s, j]] *= rng.lognormal(0.0, 0.5, (len(moves), 2, n))
    coordinates[: own.start] = np.sqrt(moves / moves.sum(axis=2, keepdims=True) + BLUR / n).ravel()
    coordinates[own.stop :] = 1.0

    shift = rng.normal(size=outputs[:, s].shape)
    shift *= APART / np.linalg.norm(shift) * np.sqrt(visits[s] / information[:, s].clip(1e-300))
    shift[information[:, s] <= 0] = 0.0
    shift[:, np.flatnonzero(updates.start.sensor.shared)] = 0.0
    outputs[:, s] += shift
    outputs[:, j] -= shift
    if updates.start.outputs:
        outputs[...] = np.sqrt(outputs**2 + BLUR / len(updates.start.outputs))
    return updates.point_at(coordinates)


def improved(best: Ascent, race: Race, sweeps: int, rng: np.random.Generator) -> Ascent:
    """By rounds of such starts, until they gain no more or have made about so many sweeps."""
    trials, tried = list[Ascent](), 0
    while sweeps > 0 and (trials or tried < PATIENCE):
        fresh = TRIALS - len(trials) if tried < PATIENCE else 0
        trials += [Ascent(best.updates, _moved(best, rng)) for _ in range(fresh)]
        race.chase(best, trials, ROUND, "Splitting and merging states")
        tried, sweeps = tried + fresh, sweeps - ROUND * len(trials)
        sound, value = race.merit(top := max(trials, key=race.merit))
        if (sound, value - GAIN) > race.merit(best):
            best, tried = top, 0
        trials = [trial for trial in race.hopeful(trials, best) if len(trial.history) < MOST][:KEPT]
    return best
