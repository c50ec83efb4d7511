"""Likelihoods and states, against enumeration, hmmlearn and cases that underflow."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import adaptctl
from adaptctl import Gaussian, InputError, Model, Poisson
from adaptctl.inference.log import Log
from adaptctl.inference.smoothing import Inference
from tests.models import random_model, random_rows
from tests.streams import draw_stream

NOISY = Model([[0.9, 0.1], [0.2, 0.8]], [[0.8, 0.2], [0.3, 0.7]])
MIXTURE = [[0.7, -0.3, 0.5], [0.3, 0.7, 2.0]]


def log_densities(model, control, output):
    rows = model.emission[control]
    if np.isnan(output):
        return np.zeros(len(rows))
    if model.family == "categorical":
        return np.log(rows[:, int(output)])
    if model.family == "poisson":
        return stats.poisson.logpmf(output, rows[:, 0])
    weights, means, variances = model.parameters.noise.T
    spreads = rows[:, 1:] ** 0.5
    parts = stats.norm.logpdf(output, rows[:, :1] + means * spreads, spreads * variances**0.5)
    return special.logsumexp(parts, b=weights, axis=1)


@np.errstate(divide="ignore")
def every_path(model, controls, outputs, firsts):
    """All paths, and the log-probability of each with the outputs. `firsts` maps row to law."""
    paths = np.array(list(itertools.product(range(len(model.states)), repeat=len(outputs))))
    scores = np.zeros(len(paths))
    for t, (u, y) in enumerate(zip(controls, outputs, strict=True)):
        here = paths[:, t]
        move = firsts[t][here] if t in firsts else model.transition[u, paths[:, t - 1], here]
        scores += np.log(move) + log_densities(model, u, y)[here]
    return paths, scores


def marginal(paths, scores, t, n):
    return np.bincount(paths[:, t], special.softmax(scores), n)


@given(
    seed=st.integers(0, 10**6),
    family=st.sampled_from(["categorical", "gaussian", "far apart", "mixture", "poisson"]),
    zeros=st.sampled_from([0.0, 0.5]),
    moves_first=st.booleans(),
)
def test_everything_agrees_with_enumerating_the_paths(seed, family, zeros, moves_first):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(1, 4))
    model = random_model(rng, n, 2, 3, zeros)
    emission = {
        "categorical": model.parameters.emission,
        "gaussian": Gaussian(rng.normal(size=n), rng.uniform(0.2, 2, n)),
        "far apart": Gaussian(40 * rng.normal(size=n), rng.uniform(0.2, 2, n)),
        "mixture": Gaussian(rng.normal(size=n), 0.8, MIXTURE),
        "poisson": Poisson(rng.uniform(0, 6, n)),
    }[family]
    model = Model(model.transition, emission, random_rows(rng, (n,), zeros))
    controls = rng.integers(2, size=5)
    outputs = rng.permutation(draw_stream(model, 5, seed).outputs)
    outputs[rng.random(5) < 0.2] = np.nan
    laws = model.initial @ model.transition if moves_first else [model.initial] * 2
    firsts = {t: laws[controls[t]] for t in (0, 3)}
    paths, scores = every_path(model, controls, outputs, firsts)
    found = adaptctl.infer(
        model,
        outputs,
        control=controls,
        timing="control-first",
        sequence=[0, 0, 0, 1, 1],
        initial_is="before-first-control" if moves_first else None,
    )
    assert found.log_likelihood == pytest.approx(special.logsumexp(scores), rel=1e-11, abs=1e-11)
    if scores.max() == -np.inf:
        for answer in ("filtered", "smoothed", "most_likely"):
            with pytest.raises(InputError, match="impossible"):
                getattr(found, answer)
        return
    assert scores[(paths == found.most_likely).all(axis=1)] == pytest.approx(scores.max())
    for t in range(5):
        assert found.smoothed[t] == pytest.approx(marginal(paths, scores, t, n), abs=1e-9)
    early = every_path(model, controls[:2], outputs[:2], firsts)
    assert found.filtered[1] == pytest.approx(marginal(*early, 1, n), abs=1e-9)


@pytest.mark.parametrize("n", [2, 7, 40])
def test_long_logs_agree_with_hmmlearn_at_each_width(n):
    from hmmlearn.hmm import GaussianHMM

    rng = np.random.default_rng(n)
    model = Model(random_rows(rng, (n, n)), Gaussian(rng.normal(0, 3, n), rng.uniform(0.5, 2, n)))
    outputs = draw_stream(model, 2000, n).outputs[:, None]
    peer = GaussianHMM(n, init_params="", n_iter=1, covars_prior=0)
    peer.startprob_, peer.transmat_ = model.initial, model.transition[0]
    peer.means_, peer.covars_ = model.emission[0, :, :1], model.emission[0, :, 1:]
    found = adaptctl.infer(model, outputs)
    assert found.log_likelihood == pytest.approx(peer.score(outputs), rel=1e-12)
    np.testing.assert_allclose(found.smoothed, peer.predict_proba(outputs), atol=1e-9)
    assert (found.most_likely == peer.predict(outputs)).all()
    inference = Inference(Log.of(outputs[:, 0]), model.parameters)
    counts = inference.expect(model.parameters, model.initial).transitions[0]
    np.testing.assert_allclose(counts / counts.sum(axis=1)[:, None], peer.fit(outputs).transmat_)


@pytest.mark.parametrize("run", [60, 100, 170, 400, 2000])
def test_a_state_whose_probability_underflows_comes_back(run):
    found = adaptctl.infer(Model(np.eye(2), [[0.9, 0.1], [0.1, 0.9]]), [0] * run + [1] * (run + 1))
    assert found.log_likelihood == pytest.approx(run * np.log(0.09) + np.log(0.5), rel=1e-12)
    assert found.filtered[-1] == pytest.approx([0.1, 0.9])
    assert found.smoothed[0] == pytest.approx([0.1, 0.9])
    assert found.most_likely.all()


def test_a_wild_output_in_the_only_reachable_state():
    found = adaptctl.infer(Model(np.eye(2), Gaussian([0, 100]), [1, 0]), [0.0, 100.0])
    assert found.log_likelihood == pytest.approx(-5001.837877066, abs=1e-8)
    assert found.filtered.tolist() == found.smoothed.tolist() == [[1, 0], [1, 0]]


@pytest.mark.parametrize("leak", [1e-12, 1e-55, 1e-200])
def test_a_very_rare_move(leak):
    model = Model([[1 - leak, leak], [0, 1]], Gaussian([0, 50]), [1, 0])
    found = adaptctl.infer(model, [0.0, 50.0, 50.0])
    assert found.log_likelihood == pytest.approx(-30.3878367 + np.log(leak / 1e-12), abs=1e-7)
    assert found.smoothed.argmax(axis=1).tolist() == found.most_likely.tolist() == [0, 1, 1]


def test_the_rescaled_and_logarithmic_sweeps_expect_the_same(monkeypatch):
    model = random_model(np.random.default_rng(3), 3, 2, 4, zeros=0.3)
    stream = draw_stream(model, 3000, 1)
    inference = Inference(Log.of(stream.outputs, stream.controls), model.parameters)
    rescaled = inference.expect(model.parameters, model.initial)
    monkeypatch.setattr(Inference, "_forward", lambda *_, **__: np.nan)
    in_logs = inference.expect(model.parameters, model.initial)
    for own, other in zip(*((*e[:3], *e.emission[:2]) for e in (rescaled, in_logs)), strict=True):
        assert own == pytest.approx(other, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("gap", [3.0, 10.0, 40.0])
@pytest.mark.parametrize("wild", [False, True])
def test_dropping_faint_paths_changes_nothing(monkeypatch, gap, wild):
    ring = 0.9 * np.eye(7) + 0.1 * np.roll(np.eye(7), 1, axis=1)
    model = Model(ring, Gaussian(gap * np.arange(7)))
    outputs = draw_stream(model, 600, 0).outputs
    outputs[300:340] = outputs[300:340][::-1] if wild else outputs[300:340]
    found = adaptctl.infer(model, outputs)
    quick = found.log_likelihood, found.filtered, found.smoothed
    monkeypatch.setattr(Inference, "_forward", lambda *_, **__: np.nan)
    exact = adaptctl.infer(model, outputs)
    for own, other in zip(
        quick, (exact.log_likelihood, exact.filtered, exact.smoothed), strict=True
    ):
        np.testing.assert_allclose(own, other, rtol=1e-10, atol=1e-10)


def test_a_missing_output_still_takes_a_step():
    assert np.exp(adaptctl.log_likelihood(NOISY, [0, None, 1])) == pytest.approx(0.1935)
    assert np.exp(adaptctl.log_likelihood(NOISY, [0, 1])) == pytest.approx(0.19)


def test_sequences_are_not_joined():
    for sequences in ([[0, 1], [1, 1]], [[1, 1], [0, 1]]):
        assert np.exp(adaptctl.log_likelihood(NOISY, sequences)) == pytest.approx(0.04465)
    assert np.exp(adaptctl.log_likelihood(NOISY, [0, 1, 1, 1])) == pytest.approx(0.045538)


def test_interleaved_sequences_are_answered_in_the_given_order():
    mixed = adaptctl.infer(NOISY, [0, 1, 1, 1], sequence=["b", "a", "b", "a"])
    apart = adaptctl.infer(NOISY, [[0, 1], [1, 1]])
    assert mixed.smoothed == pytest.approx(apart.smoothed[[0, 2, 1, 3]])
    assert mixed.to_pandas()["sequence"].tolist() == ["b", "a", "b", "a"]


def test_an_observed_state_rules_the_others_out():
    found = adaptctl.infer(NOISY, [0, 1, 1], state=[None, 1, None])
    first, last = 0.5 * 0.8 * 0.1 + 0.5 * 0.3 * 0.8, 0.2 * 0.2 + 0.8 * 0.7
    assert np.exp(found.log_likelihood) == pytest.approx(first * 0.7 * last)
    assert found.smoothed[1].tolist() == [0, 1]


def test_a_log_too_long_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr("adaptctl.inference.smoothing.MAX_CELLS", 10)
    with pytest.raises(InputError, match="the limit is 5 rows"):
        adaptctl.infer(NOISY, [0] * 6)
