"""Starts that are dropped, splitting and merging, and pieces of a fit on several threads."""

import threading

import numpy as np
import pytest

import adaptctl
from adaptctl import Gaussian, Model, threads
from adaptctl.estimation.batch import cores, race, split_merge
from adaptctl.inference.log import Log
from adaptctl.inference.smoothing import Inference
from tests.models import random_rows
from tests.streams import draw_stream

TRUTH = Model(0.8 * np.eye(3) + 0.2 / 3, Gaussian([0.0, 1.5, 3.0]))
READINGS = draw_stream(TRUTH, 600, 1).outputs
TIMES = np.random.default_rng(0).choice([0.5, 1.0, 1.7], 600).cumsum()
LOGS = {
    "plain": {"log": READINGS},
    "sensors": {"log": np.column_stack([READINGS, READINGS[::-1]]), "covariance": "full"},
    "continuous": {"log": READINGS, "time": TIMES, "continuous": True},
    "chain": {"log": list(np.sort(READINGS.reshape(6, 100))), "chain": True, "to_failure": True},
    "stages": {"log": READINGS, "stages": 2},
}


@pytest.mark.parametrize("kind", LOGS)
def test_threads_change_no_digit(kind, monkeypatch):
    sweepers, expect = set(), Inference.expect

    def watched(*arguments):
        sweepers.add(threading.get_ident())
        return expect(*arguments)

    def fitted():
        fit = adaptctl.fit(**LOGS[kind], states=2, restarts=4, max_iterations=20)
        return [fit.restarts, fit.transition, fit.emission, fit.posterior.errors]

    monkeypatch.setattr(Inference, "expect", watched)
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: {0, 1, 2}, raising=False)
    alone = fitted()
    assert sweepers == {threading.get_ident()}  # so small a log is not worth threads
    monkeypatch.setattr(cores, "WORTH_THREADS", 0)
    np.testing.assert_equal(fitted(), alone)
    assert len(sweepers) > 1


def uneven_log(seed, states=9):
    rng = np.random.default_rng(seed)
    transition = 0.8 * np.eye(states) + 0.2 * rng.dirichlet(np.full(states, 2.0))
    truth = Model(transition, Gaussian(rng.uniform(0.8, 2, states).cumsum() ** 1.5 / 2))
    return truth, draw_stream(truth, 1500, seed).outputs


def test_pauses_change_no_digit(monkeypatch):
    def fitted(turn):
        monkeypatch.setattr(race, "TURN", turn)
        fit = adaptctl.fit(uneven_log(3)[1], states=9, restarts=3)
        return [fit.restarts, fit.transition, fit.emission]

    whole = fitted(10_000)
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: {0, 1, 2}, raising=False)
    monkeypatch.setattr(cores, "WORTH_THREADS", 0)
    np.testing.assert_equal(fitted(1), whole)


def test_hopeless_starts_are_dropped_and_the_best_is_finished(monkeypatch):
    def fitted():
        return adaptctl.fit(uneven_log(3)[1], states=9)

    monkeypatch.setattr(split_merge, "PATIENCE", 0)
    whole = fitted()
    monkeypatch.setattr(race, "ALLOWANCE", 0)
    monkeypatch.setattr(race, "FEWEST_SWEEPS", 20)
    raced = fitted()
    assert raced.converged and (np.subtract(raced.restarts, whole.restarts) < -0.1).sum() > 1
    assert raced.log_likelihood == pytest.approx(whole.log_likelihood, abs=1e-4)
    assert len(raced.restarts) == 10 and max(raced.restarts) == raced.log_likelihood
    assert (np.diff(raced.tables["history"]["log_likelihood"]) >= 0).all()


@pytest.mark.parametrize("seed", [3, 4, 6])
def test_splitting_and_merging_reaches_the_truths_peak_where_no_start_does(seed, monkeypatch):
    truth, outputs = uneven_log(seed)
    peak = adaptctl.fit(outputs, guess=truth).log_likelihood
    fit = adaptctl.fit(outputs, states=9, restarts=3)
    assert fit.converged and fit.log_likelihood > peak - 0.01
    monkeypatch.setattr(split_merge, "PATIENCE", 0)
    assert adaptctl.fit(outputs, states=9, restarts=3).log_likelihood < peak - 10


def test_more_starts_begin_with_the_usual_ten():
    ten, more = (adaptctl.fit(READINGS[:200], states=2, restarts=n).restarts for n in (10, 13))
    assert len(more) == 13 and more[:10] == pytest.approx(ten, abs=0.01)


@pytest.mark.parametrize(("states", "band"), [(12, 12), (20, 20), (70, 70), (70, 2)])
def test_wide_sweeps_agree_with_plain_matrix_products(states, band):
    rng, place = np.random.default_rng(states), np.arange(states)
    odds = rng.random((2, states, states)) * (np.abs(place - place[:, None]) <= band)
    odds[1, :, 0] += 0.1
    model = Model(odds / odds.sum(axis=2, keepdims=True), random_rows(rng, (states, 3)))
    controls, outputs = (rng.random(150) < 0.15).astype(int), rng.integers(3, size=150)
    steps = model.transition[controls] * model.emission[0].T[outputs, None]
    before, after = [model.initial * model.emission[0, :, outputs[0]]], [np.ones(states)]
    for early, late in zip(steps[1:], steps[:0:-1], strict=True):
        before.append(before[-1] @ early)
        after.insert(0, late @ after[0])
    moves = np.zeros(model.transition.shape)
    for t in range(1, 150):
        moves[controls[t]] += np.outer(before[t - 1], after[t]) * steps[t] / before[-1].sum()
    inference = Inference(Log.of(outputs, controls), model.parameters)
    expected = inference.expect(model.parameters, model.initial)
    assert expected.log_likelihood == pytest.approx(np.log(before[-1].sum()))
    np.testing.assert_allclose(expected.transitions, moves, rtol=1e-10)
