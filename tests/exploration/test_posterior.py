"""The Bayesian learner's inference, against enumeration of every path of states."""

import itertools

import numpy as np
import pytest
from scipy.special import gammaln
from scipy.stats import norm

from adaptctl import Costs, Gaussian, Model
from adaptctl.estimation.bayesian.draws import gibbs_draw
from adaptctl.estimation.bayesian.history import BREAK, History, KeptSteps, ModelTables
from adaptctl.estimation.bayesian.learner import priors_of
from adaptctl.estimation.bayesian.ridges import along_ridges
from adaptctl.estimation.bayesian.smoother import RIVALS
from adaptctl.estimation.settings import EstimatorSettings
from tests.models import random_rows

CONTROLS = np.array([0, 1, 1, BREAK, 0, 1, 0, 0, 1, 0])


def paths(steps, states):
    return np.array(list(itertools.product(range(states), repeat=steps + 1)))


@pytest.mark.parametrize("readings", [False, True])
@pytest.mark.parametrize("known", [False, True])
def test_the_e_step_is_the_sum_over_paths(readings, known):
    rng = np.random.default_rng(3)
    sensors = [
        Gaussian(rng.normal(size=2), rng.uniform(0.5, 2, 2))
        if readings
        else random_rows(rng, (2, 2, 3))
        for _ in range(RIVALS)
    ]
    models = [Model(random_rows(rng, (2, 2, 2)), sensor) for sensor in sensors]
    table = rng.integers(0, 2, (2, 2, 2, 1 if readings else 3)) * 1.5
    x, y = rng.integers(0, 2, 11), rng.integers(0, 3, 10)
    paid = table[CONTROLS, x[:-1], x[1:], y % table.shape[3]]
    y = y + readings * rng.random(10)
    y[[3, 5]], paid[[3, 7]] = np.nan, np.nan
    costs = Costs.of(table) if known else None
    priors = priors_of(EstimatorSettings(), models[0], costs, 1.0)
    first = models[0].with_parameters(models[0].parameters, [0.3, 0.7])
    history = History(KeptSteps(CONTROLS, y, paid), priors, costs, first)
    tables = ModelTables(
        np.array([model.transition for model in models]),
        np.array([model.parameters.emission for model in models]),
        rng.uniform(0.5, 2, (RIVALS, 2, 2, 2)),
    )
    scores, statistics = history.expected(tables)
    scores -= sum(
        p.log_density(t) for p, t in zip(history.priors, tables[: 3 - known], strict=False)
    )

    every = paths(10, 2)
    for rival, model in enumerate(models):
        weights = np.array([0.3, 0.7])[every[:, 0]]
        for t, u in enumerate(CONTROLS):
            i, j = every[:, t], every[:, t + 1]
            weights = weights * (0.5 if u == BREAK else model.transition[u, i, j])
            rows, (level, variance) = model.emission[u, j], tables.cost[rival, u, i].T
            if seen := not np.isnan(y[t]):
                shows = norm.pdf(y[t], rows[:, 0], rows[:, 1] ** 0.5)
                weights *= shows if readings else rows[:, int(y[t])]
            if not np.isnan(paid[t]):
                fits = table[u, i, j] == paid[t]
                fits = fits[:, int(y[t])] if seen and not readings else fits.any(axis=1)
                weights *= fits if known else norm.pdf(paid[t], level, variance**0.5)
        counts = np.zeros((2, 2, 2))
        for t in np.flatnonzero(CONTROLS != BREAK):
            np.add.at(counts[CONTROLS[t]], (every[:, t], every[:, t + 1]), weights / weights.sum())
        assert scores[rival] == pytest.approx(np.log(weights.sum()), abs=1e-6)
        assert statistics.transition[rival] == pytest.approx(counts, abs=1e-6)


def test_draws_have_the_mean_of_the_exact_posterior():
    guess = Model([[0.7, 0.3], [0.4, 0.6]], [[0.8, 0.2], [0.3, 0.7]])
    y = np.array([0, 0, 1, 1, 1, 0, 1, 1])
    priors = priors_of(EstimatorSettings(strength=3), guess, None, 1.0)
    steps = KeptSteps(np.zeros(8, np.int64), y * 1.0, np.full(8, np.nan))
    history = History(steps, priors, None, guess)

    every = paths(8, 2)
    counts = np.tile(3 * np.array([guess.transition[0], guess.emission[0]]), (len(every), 1, 1, 1))
    for t, output in enumerate(y):
        counts[np.arange(len(every)), 0, every[:, t], every[:, t + 1]] += 1
        counts[np.arange(len(every)), 1, every[:, t + 1], output] += 1
    evidence = (gammaln(counts).sum(axis=3) - gammaln(counts.sum(axis=3))).sum(axis=(1, 2))
    exact = np.average(counts / counts.sum(axis=3, keepdims=True), 0, np.exp(evidence))

    rng, drawn, found = np.random.default_rng(0), ModelTables._make(p.guess for p in priors), []
    drawn = drawn.lanes()
    for _ in range(600):
        drawn = gibbs_draw(history, drawn, ModelTables(0, 0, 0), rng, sweeps=1)
        found += zip(drawn.transition[:, 0], drawn.emission[:, 0], strict=True)
    assert np.mean(found, axis=0) == pytest.approx(exact, abs=0.025)
    assert np.abs(exact - [guess.transition[0], guess.emission[0]]).max() > 2 * 0.025


def test_steps_and_draws_along_a_ridge_follow_the_exact_likelihood():
    """A faint sensor says little of how long states last, so Baum-Welch crawls."""
    rng, shows = np.random.default_rng(1), np.array([[0.62, 0.38], [0.38, 0.62]])
    y = (rng.random(8000) < shows[np.cumsum(rng.random(8000) < 0.1) % 2, 1]).astype(int)

    def exact(leave, enter):
        chance, total = np.full(np.shape(leave), 0.5), 0.0
        for first, second in shows.T[y]:
            chance = chance * (1 - enter) + (1 - chance) * leave
            likelihood = (1 - chance) * first + chance * second
            chance, total = chance * second / likelihood, total + np.log(likelihood)
        return total

    guess = Model([[0.75, 0.25], [0.25, 0.75]], shows)
    priors = priors_of(EstimatorSettings(known=["emission"]), guess, None, 1.0)
    history = History(KeptSteps(0 * y, 1.0 * y, np.nan * y), priors, None, guess)
    best, found = ModelTables._make(p.guess for p in priors), []
    crawled, nothing = best.lanes(), ModelTables._make(np.zeros(t.shape) for t in best)
    nothing = nothing._replace(cost=np.zeros((1, 2, 3)))
    for _ in range(30):
        crawled = history.maximised(history.expected(crawled)[1], crawled)
        statistics = history.expected(best.lanes())[1].at(0)
        best, sides, _ = along_ridges(history, best, statistics, nothing, rng)
        found.append([tables.transition[0] for tables in (best, *sides)])
    peak = exact(*np.meshgrid(*[np.linspace(0.03, 0.3, 28)] * 2)).max()
    tables = np.concatenate([crawled.transition[0], *found[10:]])
    short = peak - exact(tables[:, 0, 1], tables[:, 1, 0])
    assert short[0] > 2 and short[1::3].max() < 0.1
    # Half a nat on average for the one ridge, with a standard error of 0.16 in 20 draws.
    assert np.mean([short[2::3], short[3::3]] - short[1::3]) == pytest.approx(0.5, abs=0.32)
