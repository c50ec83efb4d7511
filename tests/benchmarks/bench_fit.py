"""Likelihoods and fits beside hmmlearn, large fits, and the calibration of a fit's uncertainty.

Both sides get the same array through their public functions, on one core: 100,000 outputs for a
log-likelihood, and 20,000 for a fit of the same model from the same start. adaptctl's time is its
whole default call, which also screens the readings; standard errors and the model check come only
when asked for. hmmlearn's is its whole `fit`, with `implementation="scaling"` and no limit on
iterations. Its default tolerance ends it at a gain of 0.01. For the same likelihood it goes on
until it is within 0.001 of ours, or gains under 0.0001. A case is named by its states and family.

The fits of 20 states start from nothing and include the check and the standard errors, which a
default fit leaves out past 600 parameters, as with 20 outputs. Coverage is that of 90% intervals
for a policy's average cost, from 100 drawn models for each of 200 logs.
"""

import statistics
import time
from functools import partial

import numpy as np
from hmmlearn.base import ConvergenceMonitor
from hmmlearn.hmm import CategoricalHMM, GaussianHMM

import adaptctl
from adaptctl import Gaussian, Model
from adaptctl.estimation.batch.m_step import stationary_distribution
from adaptctl.loop.simulation import Simulation
from adaptctl.threads import one_thread
from tests.benchmarks.harness import HAS_TWO_CORES, Figure, cpu_seconds, gain_from_two_cores, worst
from tests.models import MACHINE, MACHINE_GUESS, random_rows, wearing_in_steps
from tests.streams import draw_stream

CASES = {f"{n} {kind}": (n, kind) for n in (2, 8, 32) for kind in ("categorical", "Gaussian")}
OPTIONS = {"implementation": "scaling", "init_params": "", "n_iter": 100_000}
DEFAULT_TOLERANCE = 0.01  # hmmlearn's


def problem(states, family, steps, seed=1):
    """Outputs of a sticky random model, and a start that is off in every parameter."""
    rng, stay = np.random.default_rng([states, seed]), np.eye(states)
    transition = 0.7 * stay + 0.3 * random_rows(rng, stay.shape)
    if family == "Gaussian":
        levels = 2.0 * np.arange(states)
        emission = Gaussian(levels)
        rough = Gaussian(levels + rng.normal(0, 0.4, states), np.full(states, 1.5))
    else:
        width = max(4, states)
        emission = 0.5 * np.eye(states, width) + 0.5 * random_rows(rng, (states, width))
        rough = 0.5 * emission + 0.5 / width
    outputs = draw_stream(Model(transition, emission), steps, seed).outputs
    outputs = outputs if family == "Gaussian" else outputs.astype(int)
    return outputs[:, None], Model(0.5 * stay + 0.5 / states, rough)


def peer_at(model):
    table = model.emission[0].copy()
    if model.outputs:
        peer = CategoricalHMM(len(table), **OPTIONS)
        peer.emissionprob_ = table
    else:
        peer = GaussianHMM(len(table), covars_prior=0, **OPTIONS)
        peer.means_, peer.covars_ = table[:, :1], table[:, 1:]
    peer.startprob_, peer.transmat_ = model.initial.copy(), model.transition[0].copy()
    return peer


class Stopwatch(ConvergenceMonitor):
    """Notes when hmmlearn would end by default, and lets it go on to the goal."""

    def __init__(self, goal):
        super().__init__(0.0, OPTIONS["n_iter"], False)
        self.goal, self.began, self.times = goal, time.process_time(), {}

    @property
    def converged(self):
        now, value = time.process_time() - self.began, self.history[-1]
        gain = value - self.history[-2] if self.iter > 1 else np.inf
        if gain < DEFAULT_TOLERANCE:
            self.times.setdefault("default", now)
            if value >= self.goal or gain < 1e-4:
                self.times["same"] = now
        return "same" in self.times


def fit_ratios(outputs, start, peer):
    """hmmlearn's time over ours: to the same likelihood, and to its default tolerance."""
    fit, runs = adaptctl.fit(outputs, guess=start), []
    while len(runs) < 5 and sum(run["same"] for run in runs) < 1:
        theirs = peer()
        theirs.monitor_ = Stopwatch(fit.log_likelihood - 1e-3)
        runs.append(theirs.fit(outputs).monitor_.times)
    assert fit.converged and -1e-3 < fit.log_likelihood - theirs.score(outputs) < 0.1
    own = cpu_seconds(lambda: adaptctl.fit(outputs, guess=start), repeats=5)
    return [min(run[end] for run in runs) / own for end in ("same", "default")]


def likelihood_ratio(states, family):
    outputs, model = problem(states, family, 100_000)
    peer = peer_at(model)
    assert abs(adaptctl.log_likelihood(model, outputs) - peer.score(outputs)) < 1e-6
    own = cpu_seconds(lambda: adaptctl.log_likelihood(model, outputs))
    theirs = cpu_seconds(lambda: peer.score(outputs))
    return theirs / own


def one_sensor_ratios(states, family):
    outputs, start = problem(states, family, 20_000)
    return fit_ratios(outputs, start, partial(peer_at, start))


def sensors_problem(full, apart, sensors=14, states=8, steps=20_000):
    """Readings, a rough start, and hmmlearn at that start. Levels spread by `apart` deviations."""
    rng, stay = np.random.default_rng(2), np.eye(states)
    truth = Model(0.7 * stay + 0.3 * random_rows(rng, stay.shape), stay)
    path = draw_stream(truth, steps, 1).outputs.astype(int)
    levels = rng.normal(0, apart, (states, sensors))
    mixing = np.eye(sensors) + full * rng.normal(0, 0.15, (states, sensors, sensors))
    outputs = levels[path] + (mixing[path] @ rng.standard_normal((steps, sensors, 1)))[..., 0]
    levels += rng.normal(0, 0.4, levels.shape)
    identities = np.tile(np.eye(sensors), (states, 1, 1))
    rough = [Gaussian(own, np.full(states, 1.5)) for own in levels.T]
    start = Model(0.5 * stay + 0.5 / states, rough, correlations=identities if full else None)

    def peer():
        own = GaussianHMM(states, "full" if full else "diag", covars_prior=0, **OPTIONS)
        own.n_features, own.means_ = sensors, levels.copy()
        own.covars_ = 1.5 * (identities if full else np.ones(levels.shape))
        own.startprob_, own.transmat_ = start.initial.copy(), start.transition[0].copy()
        return own

    return outputs, start, peer


def large_log(outputs, moves, states=20):
    """With this many named outputs, or Gaussian ones. Where states "mix", they barely last."""
    rng, stay = np.random.default_rng([outputs or 0, len(moves)]), np.eye(states)
    transition = {
        "dense": 0.7 * stay + 0.3 * random_rows(rng, stay.shape),
        "banded": 0.8 * stay + 0.15 * np.roll(stay, 1, 1) + 0.05 * np.roll(stay, -1, 1),
        "mixing": rng.dirichlet(np.full(states, 0.5), states),
    }[moves]
    emission = Gaussian(1.5 * np.arange(states))
    if outputs:
        usual = np.eye(outputs)[np.arange(states) * outputs // states]
        emission = 0.5 * usual + 0.5 * random_rows(rng, usual.shape)
    return draw_stream(Model(transition, emission), 20_000, 1).outputs


def whole_fit_seconds(outputs):
    brief = adaptctl.fit(outputs[:200], states=20, max_iterations=2, standard_errors=False)
    assert brief.summary  # which compiles
    began = time.process_time()
    with one_thread():
        assert len(adaptctl.fit(outputs, states=20).summary["restarts"]) == 10
    return time.process_time() - began


def gain_in_starts(outputs, states):
    adaptctl.fit(outputs[:200], states=states, max_iterations=2)
    return gain_from_two_cores(lambda: adaptctl.fit(outputs, states=states).restarts)


def repair_on_scrap_cost(model):
    """The average cost of repairing after each scrap part, from the chain of (state, control)."""
    scrap = model.emission[0, :, 2]
    choice = np.stack([1 - scrap, scrap], axis=1)
    chain = np.einsum("uij,jv->iujv", model.transition, choice).reshape(4, 4)
    return stationary_distribution(chain) @ [0, 3, 2, 3]


def coverage(truth, steps, logs=200):
    rng, hits = np.random.default_rng(0), 0
    for seed in range(logs):
        stream = draw_stream(truth, steps, seed)
        fit = adaptctl.fit(
            stream.outputs, control=stream.controls, timing="control-first", guess=MACHINE_GUESS
        )
        costs = [repair_on_scrap_cost(m) for m in fit.posterior.sample(100, rng)]
        low, high = np.quantile(costs, [0.05, 0.95], method="weibull")
        hits += low <= repair_on_scrap_cost(truth) <= high
    return 100 * hits / logs


def beside_hmmlearn():
    def rows(name, ratios, least, mean):
        yield worst(f"{name}, least", ratios, "times", (">=", least))
        overall = statistics.geometric_mean(ratios.values())
        yield Figure(f"{name}, geometric mean", overall, "times", (">=", mean))

    def by_default(name, fits):
        ratios = {case: both[1] for case, both in fits.items()}
        row = worst(f"{name}, at hmmlearn's default tolerance", ratios, "times", (">=", 0))
        mean = statistics.geometric_mean(ratios.values())
        return Figure(f"{row.name}, geometric mean", mean, "times", detail=row.detail)

    yield from rows("Log-likelihood", {k: likelihood_ratio(*c) for k, c in CASES.items()}, 2, 4)
    fits = {name: one_sensor_ratios(*case) for name, case in CASES.items()}
    yield from rows("Fit to the same likelihood", {k: both[0] for k, both in fits.items()}, 8, 20)
    yield by_default("Fit", fits)
    fits = {}
    for apart, words in ((0.5, "overlapping"), (2.0, "far apart")):
        ratios = {}
        for kind in ("diagonal", "full"):
            fits[f"{kind} {words}"] = both = fit_ratios(*sensors_problem(kind == "full", apart))
            ratios[kind] = both[0]
        yield worst(f"Fit, 14 sensors, 8 states {words}", ratios, "times", (">=", 10))
    yield by_default("Fit, 14 sensors", fits)


def large_fits():
    logs = {
        f"{family} {moves}": large_log(outputs, moves)
        for family, outputs in (("Gaussian", None), ("6 outputs", 6), ("20 outputs", 20))
        for moves in ("dense", "banded", "mixing")
    }
    seconds = {name: whole_fit_seconds(outputs) for name, outputs in logs.items()}
    yield worst("Default fit of 20 states to 20,000 rows, one core", seconds, "s", ("<=", 10))
    if HAS_TWO_CORES:
        names = "Gaussian dense", "Gaussian banded", "6 outputs dense", "20 outputs banded"
        gains = {name: gain_in_starts(logs[name], 20) for name in names}
        gains["5 states"] = gain_in_starts(large_log(6, "dense", 5), 5)
        gains["50 states"] = gain_in_starts(large_log(None, "dense", 50)[:4000], 50)
        gains["14 sensors"] = gain_in_starts(sensors_problem(False, 0.5)[0], 8)
        yield worst("Its ten starts, two cores against one", gains, "times", (">=", 1.7))


def banded_fit_seconds(sensors):
    """From the truth, and so with its zeros."""
    scenario = wearing_in_steps(200, False, sensors)
    logging = scenario.with_settings({"controller.method": "random", "estimator.method": "none"})
    trace = Simulation(logging, engine="compiled").trace_until(2000)
    log = {"control": trace.control, "timing": "control-first", "guess": scenario.model}
    return cpu_seconds(lambda: adaptctl.fit(trace.output, **log), repeats=2)


def measure():
    yield from beside_hmmlearn()
    yield from large_fits()
    seconds = {"one sensor": banded_fit_seconds(0), "ten sensors": banded_fit_seconds(10)}
    yield worst("Fit of 200 states to 2,000 rows, from a banded guess", seconds, "s", ("<=", 6))
    never_heals = Model([[[0.93, 0.07], [0, 1]], MACHINE.transition[1]], MACHINE.emission[0])
    for name, truth, steps in (
        ("machine repair, 1,000 rows", MACHINE, 1000),
        ("machine repair, 10,000 rows", MACHINE, 10_000),
        ("a truth on the boundary, 3,000 rows", never_heals, 3000),
    ):
        share = coverage(truth, steps)
        yield Figure(f"Coverage, {name}", share, "%", (">=", 85))
        yield Figure(f"Coverage, {name}", share, "%", ("<=", 97))
