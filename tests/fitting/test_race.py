"""Starts that are dropped early, and pieces of a fit on several threads."""

import threading

import numpy as np
import pytest

import adaptctl
from adaptctl import Gaussian, Model, threads
from adaptctl.estimation.batch import cores, race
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


def test_costly_starts_are_dropped_and_the_best_is_finished(monkeypatch):
    def fitted():
        sweeps = []
        fit = adaptctl.fit(READINGS, states=3, progress=lambda *_: sweeps.append(1))
        return fit, len(sweeps)

    whole, all_sweeps = fitted()
    monkeypatch.setattr(race, "ALLOWANCE", 0)
    monkeypatch.setattr(race, "FEWEST_SWEEPS", 6)
    raced, sweeps = fitted()
    assert raced.converged and sweeps < 0.7 * all_sweeps
    assert raced.log_likelihood == pytest.approx(whole.log_likelihood, abs=1e-4)
    assert len(raced.restarts) == 10 and max(raced.restarts) == raced.log_likelihood
    assert (np.diff(raced.tables["history"]["log_likelihood"]) >= 0).all()


def test_more_starts_begin_with_the_usual_ten():
    ten, more = (adaptctl.fit(READINGS[:200], states=2, restarts=n).restarts for n in (10, 13))
    assert len(more) == 13 and more[:10] == pytest.approx(ten, abs=0.01)


@pytest.mark.parametrize("states", [12, 20])
def test_wide_sweeps_agree_with_plain_matrix_products(states):
    rng = np.random.default_rng(states)
    model = Model(random_rows(rng, (2, states, states)), random_rows(rng, (states, 3)))
    controls, outputs = (rng.random(43) < 0.15).astype(int), rng.integers(3, size=43)
    steps = model.transition[controls] * model.emission[0].T[outputs, None]
    before, after = [model.initial * model.emission[0, :, outputs[0]]], [np.ones(states)]
    for early, late in zip(steps[1:], steps[:0:-1], strict=True):
        before.append(before[-1] @ early)
        after.insert(0, late @ after[0])
    moves = np.zeros(model.transition.shape)
    for t in range(1, 43):
        moves[controls[t]] += np.outer(before[t - 1], after[t]) * steps[t] / before[-1].sum()
    inference = Inference(Log.of(outputs, controls), model.parameters)
    expected = inference.expect(model.parameters, model.initial)
    assert expected.log_likelihood == pytest.approx(np.log(before[-1].sum()))
    np.testing.assert_allclose(expected.transitions, moves, rtol=1e-10)
