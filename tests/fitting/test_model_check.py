import numpy as np
import pandas as pd
import pytest
from scipy import stats

import adaptctl
from adaptctl.analysis.model_check.durations import _share_ended
from adaptctl.model.families import BY_NAME
from tests.fitting.wrong_models import FAULTS, RIGHT, lives, repaired


def fitted(arguments):
    return adaptctl.fit(**arguments, restarts=2)


def failed(fit):
    return {test.name for test in fit.model_check.tests if not test.passed}


@pytest.mark.parametrize(
    ("family", "row", "law"),
    [
        ("gaussian", [1.0, 4.0], stats.norm(1, 2)),
        ("gamma", [6.0, 3.0], stats.gamma(3, scale=2)),
        ("poisson", [2.5], stats.poisson(2.5)),
        ("categorical", [0.25, 0.5, 0.25], stats.binom(2, 0.5)),
    ],
)
def test_distribution_functions(family, row, law):
    outputs = np.array([-0.5, 0.0, 0.5, 1.0, 2.5])
    found = BY_NAME[family].cumulative(np.array([row]), np.array([[1.0, 0.0, 1.0]]), outputs)
    assert found[:, 0] == pytest.approx(law.cdf(outputs))


def test_share_ended_allows_for_censoring():
    found = _share_ended(np.array([[1, 1, 2, 3]]), np.array([[True, False, True, False]]), 4)
    assert found[0] == pytest.approx([0, 1 / 4, 5 / 8, 5 / 8])


@pytest.mark.parametrize("kind", RIGHT)
def test_a_right_model_passes(kind):
    assert fitted(RIGHT[kind](np.random.default_rng(1), 1500)).model_check.passed is True


@pytest.mark.parametrize(
    ("fault", "test"),
    [
        ("a missing state", "autocorrelation"),
        ("fixed stays", "run lengths"),
        ("autocorrelated readings", "autocorrelation"),
        ("a drifting level", "drift"),
    ],
)
def test_a_fault_fails_its_test(fault, test):
    fit = fitted(FAULTS[fault](np.random.default_rng(1), 5000))
    assert test in failed(fit)
    assert fit.summary["model_check"]["passed"] is False
    assert "FAILED" in fit.findings().sections[0].sentences[1]


def test_skewed_readings_fail_as_gaussian():
    arguments = RIGHT["gamma"](np.random.default_rng(1), 5000) | {"emission": "gaussian"}
    assert "residuals" in failed(fitted(arguments))


def test_a_short_log_is_not_said_to_pass():
    fit = fitted(RIGHT["poisson"](np.random.default_rng(1), 30))
    assert fit.model_check.passed is None
    assert "not checked" in str(fit)


def test_the_verdict_travels(tmp_path):
    arguments = lives(np.random.default_rng(1), 1000, stay=10)
    fit = fitted(arguments | {"reset": ["replace"]})
    assert "lifetimes" in failed(fit)
    assert next(iter(fit.plots())) == "check"
    costs = {"cost.step.run": 0, "cost.step.replace": 1, "cost.step.run.failed": 9}
    (file := tmp_path / "fitted.toml").write_text(fit.scenario(costs).to_toml())
    assert adaptctl.load(file).failed_checks == fit.model_check.faults
    advice = adaptctl.recommend(file, pd.DataFrame({"y": [0.1, 0.2]}), "y")
    assert "FAILED" in str(advice)


def test_compare_checks_another_log():
    arguments = repaired(np.random.default_rng(1), 3000)
    costs = {"cost.step.0": [0, 2], "cost.step.1": [3, 3], "compare.draws": 20}
    scenario = fitted(arguments).scenario(costs | {"compare.episodes": 0, "compare.search": False})
    other = repaired(np.random.default_rng(2), 500)
    for outputs, passed in ((other["log"], True), (np.sort(other["log"]), False)):
        log = pd.DataFrame({"y": outputs, "u": other["control"]})
        result = adaptctl.compare(
            scenario, log=log, output="y", control="u", timing="control-first"
        )
        assert result.model_check.passed is passed
        assert ("no saving is established" in result.findings().sections[0].sentences[1]) != passed


@pytest.mark.parametrize("drift", [0.0, 1.5])
def test_a_fit_in_continuous_time_is_checked(drift):
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.choice([0.13, 0.7, 2.9], 1000))
    states = np.searchsorted(rng.exponential(6, 1000).cumsum(), times) % 2
    log = {"t": times, "y": rng.normal(2 * states + drift * times / times[-1])}
    fit = adaptctl.fit(log, "y", 2, time="t", continuous=True, restarts=1)
    assert fit.model_check.passed == (not drift)
    assert ("drift" in failed(fit)) == bool(drift)
