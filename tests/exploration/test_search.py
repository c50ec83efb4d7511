"""The learner's peaks, twins and suspects, where costs show the states and counts are exact."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import dirichlet_multinomial, multinomial

from adaptctl import Costs, Model
from adaptctl.estimation.bayesian.climbing import climbed
from adaptctl.estimation.bayesian.draws import AHEAD, gibbs_draw, suspects
from adaptctl.estimation.bayesian.history import History, KeptSteps, ModelTables
from adaptctl.estimation.bayesian.learner import priors_of
from adaptctl.estimation.bayesian.pooling import pooled
from adaptctl.estimation.bayesian.priors import FLAT
from adaptctl.estimation.bayesian.ridges import Ridges
from adaptctl.estimation.settings import EstimatorSettings

STICKY, JUMPY = [[0.9, 0.1], [0.2, 0.8]], [[0.5, 0.5], [0.6, 0.4]]


def nothing(history):
    return ModelTables._make(np.zeros((*p.guess.shape[:2], p.width)) for p in history.priors)


def fitted(tables, shares, guess=None, steps=2000):
    """The history, its peak and statistics, and the moves that the costs reveal."""
    rng, states = np.random.default_rng(5), [0]
    controls = rng.choice(len(tables), steps, p=shares)
    for u in controls:
        states.append(int(rng.random() < tables[u][states[-1]][1]))
    moves = np.zeros((len(tables), 2, 2))
    np.add.at(moves, (controls, states[:-1], states[1:]), 1)
    guess = Model(np.full(moves.shape, 0.5) if guess is None else guess, [[0.5, 0.5]] * 2)
    costs = Costs.of(np.arange(moves.size * 1.0).reshape(moves.shape))
    paid = 4.0 * controls + 2 * np.array(states[:-1]) + states[1:]
    priors = priors_of(EstimatorSettings(), guess, costs, 1.0)
    history = History(KeptSteps(controls, np.full(steps, np.nan), paid), priors, costs, guess)
    start = ModelTables._make(p.guess for p in history.priors).lanes()
    peaks, statistics, _ = climbed(history, start, nothing(history), 10, 0.0)
    return history, peaks.at(0), statistics.at(0), moves


def twins_of(history, best, statistics):
    return pooled(history, Ridges.none(best), statistics, nothing(history), True)


def test_the_evidence_is_the_dirichlet_multinomial():
    history, *_, moves = fitted([STICKY, JUMPY], [0.5, 0.5], steps=60)
    rows, sizes = moves.astype(int), moves.sum(axis=2).astype(int)
    orders = multinomial.logpmf(rows, sizes, [0.5, 0.5]) + sizes * np.log(2)
    exact = dirichlet_multinomial.logpmf(rows, np.full(2, FLAT / 2), sizes) - orders
    assert history.priors.transition.log_evidence(moves) == pytest.approx(exact.sum(axis=1))


def test_only_controls_that_move_alike_share_their_counts():
    *found, moves = fitted([STICKY, JUMPY, STICKY], [0.85, 0.1, 0.05])
    tables, twins, log_odds = twins_of(*found)
    assert log_odds > 0 and twins.tolist() == [[1, 0, 1], [0, 1, 0], [1, 0, 1]]
    counts = np.array([moves[0] + moves[2], moves[1], moves[0] + moves[2]]) + FLAT / 2
    assert tables.transition == pytest.approx(counts / counts.sum(axis=2, keepdims=True))


def test_a_small_difference_or_the_guess_keeps_controls_apart():
    close = [[0.85, 0.15], [0.25, 0.75]]
    assert twins_of(*fitted([STICKY, close], [0.5, 0.5], steps=10_000)[:3]).log_odds < 0
    assert twins_of(*fitted([STICKY, STICKY], [0.5, 0.5], [STICKY, close])[:3]).log_odds < 0


def test_suspects_keep_the_doubt_only_of_rows_that_are_no_longer_visited():
    history, best, statistics, moves = fitted([STICKY, JUMPY], [0.5, 0.5], steps=400)
    rng, visits, starts, found = np.random.default_rng(0), moves.sum(axis=2), best.lanes(), []
    about = (visits, visits * [[1], [0]]), twins_of(history, best, statistics), 400, rng
    for _ in range(40):
        drawn = gibbs_draw(history, starts, nothing(history), rng, sweeps=1)
        found += [own.transition[..., 0] for own in suspects(history, best, starts, drawn, *about)]
    exact = np.sqrt(best.transition.prod(axis=2) / (visits + FLAT + 1))  # of a beta distribution
    assert np.std(found, axis=0) == pytest.approx(exact * [[(1 + AHEAD) ** -0.5], [1]], rel=0.15)


def test_momentum_reaches_a_peak_that_plain_sweeps_do_not():
    rng, shows = np.random.default_rng(1), np.array([[0.62, 0.38], [0.38, 0.62]])
    y = (rng.random(3000) < shows[np.cumsum(rng.random(3000) < 0.05) % 2, 1]).astype(int)

    def short_of(leave, enter):
        chance, total = 0.5, FLAT / 2 * np.log(leave * (1 - leave) * enter * (1 - enter))
        for first, second in shows.T[y].tolist():
            chance = chance * (1 - enter) + (1 - chance) * leave
            likelihood = (1 - chance) * first + chance * second
            chance, total = chance * second / likelihood, total + np.log(likelihood)
        return -total

    least = minimize(lambda odds: short_of(*expit(odds)), [-3, -3], tol=1e-3).fun
    guess = Model(np.full((2, 2), 0.5), shows)
    priors = priors_of(EstimatorSettings(known=["emission"]), guess, None, 1.0)
    history = History(KeptSteps(0 * y, 1.0 * y, np.nan * y), priors, None, guess)
    start = ModelTables._make(p.guess for p in priors)
    plain = start = start._replace(transition=np.array([[[0.7, 0.3], [0.3, 0.7]]])).lanes()
    for _ in range(60):
        plain = history.maximised(history.expected(plain)[1], plain)
    hastened = climbed(history, start, nothing(history), 60, 0.0).tables
    misses = [short_of(*own.transition[0, 0, [0, 1], [1, 0]]) - least for own in (plain, hastened)]
    assert misses[0] > 2 and misses[1] < 0.2
