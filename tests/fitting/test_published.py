"""Fits that others have published, reached with default settings."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import adaptctl


def test_switching_in_the_federal_funds_rate_matches_stata(reference):
    file = reference / "data" / "fedfunds.csv"
    fit = adaptctl.fit(file, "fedfunds", 2, initial="stationary", shared_variance=True)
    summary, errors, stata = fit.summary, fit.summary["standard_errors"], pd.read_csv(file)
    assert summary["converged"]
    assert summary["log_likelihood"] == approx(-508.63592, abs=1e-5)
    assert np.array(summary["transition"])[0, :, 0] == approx([0.9820939, 0.0503587], abs=1e-6)
    assert np.array(errors["transition"])[0, :, 0] == approx([0.0104002, 0.0268434], rel=1e-4)
    assert summary["levels"] == approx([3.70877, 9.556793], abs=1e-5)
    assert errors["levels"] == approx([0.1767083, 0.2999889], rel=1e-4)
    assert np.sqrt(summary["variances"]) == approx(2.107562, abs=1e-5)
    assert summary["aic"] == approx(2 * 5 + 2 * 508.63592)
    assert summary["bic"] == approx(5 * np.log(226) + 2 * 508.63592)
    assert fit.filtered[:, 0] == approx(stata["stata_filtered_p0"].to_numpy(), abs=1e-5)
    assert fit.smoothed[:, 0] == approx(stata["stata_smoothed_p0"].to_numpy(), abs=1e-5)


@pytest.mark.parametrize(
    ("states", "initial", "published"),
    [
        (3, "stationary", -329.4603),
        (3, "free", -328.5275),
        (2, "stationary", -342.3183),
        (2, "free", -341.8787),
    ],
)
def test_earthquake_counts_match_zucchini_and_macdonald(reference, states, initial, published):
    file = reference / "data" / "earthquakes.csv"
    fit = adaptctl.fit(file, "count", states, emission="poisson", initial=initial)
    assert fit.log_likelihood == approx(published, abs=5e-5)
    if (states, initial) == (3, "stationary"):
        assert fit.summary["rates"] == approx([13.14573, 19.72101, 29.71437], abs=2e-4)


def test_response_times_match_depmixs4_and_hmmlearn(reference):
    file = reference / "data" / "speed.csv"
    summary = adaptctl.fit(file, "rt", 2).summary
    assert summary["log_likelihood"] == approx(-88.73, abs=5e-3)
    assert summary["levels"] == approx([5.510, 6.385], abs=5e-4)
    assert np.sqrt(summary["variances"]) == approx([0.192, 0.244], abs=5e-4)
    assert adaptctl.fit(file, "rt", 2, sequence="series").log_likelihood == approx(
        -84.3417, abs=1e-4
    )


def test_the_bus_log_gives_rusts_increments(reference):
    file = reference / "data" / "rust_bus_group4.csv"
    summary = adaptctl.fit(file, "increment", 1, sequence="bus").summary
    assert 4292 * np.ravel(summary["emission"]) == approx([1682, 2555, 55])

    fit = adaptctl.fit(
        file, state="state", control="replace", sequence="bus", timing="output-first"
    )
    table = pd.read_csv(file)
    table["next"] = table.groupby("bus")["state"].shift(-1)
    kept = table[(table["replace"] == 0) & (table["state"] == 10)].dropna(subset="next")
    assert fit.model.transition[0, 10, 11] == approx((kept["next"] == 11).mean())
    assert "transition.1[0]" in fit.summary["unidentified"]  # a new engine was never replaced
    assert fit.summary["timing"] == "output-first"
