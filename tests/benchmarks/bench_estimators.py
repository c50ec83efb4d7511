"""Online estimators, corrected and as printed.

A step is timed on open-loop data, without plant or controller. Errors are root mean squares at
100,000 steps. Ratios are to a batch fit that starts at the truth, over 16 random sticky models and
from a guess blurred by a half. Ford and Moore's experiments give the transitions' error in 4 runs.
"""

import numpy as np

import adaptctl
from adaptctl.estimation.assessment import parameter_rmse
from adaptctl.estimation.batch.fit import fit_from
from adaptctl.estimation.methods import new_estimator
from adaptctl.estimation.replay import replay
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.inference.log import Log
from adaptctl.model.model import Model
from tests.benchmarks.harness import Figure, cpu_seconds
from tests.models import MACHINE, MACHINE_GUESS, random_model, random_rows
from tests.streams import draw_stream


def learned(guess, stream, **table):
    state = new_estimator(EstimatorSettings.read(table), guess)
    replay(state, stream.controls, stream.outputs, before=stream.before, after=stream.after)
    return state.estimate


def step_seconds(truth, guess, steps, **table):
    stream = draw_stream(truth, steps, seed=0)
    return cpu_seconds(lambda: learned(guess, stream, **table)) / steps


def sticky_model(seed):
    rng = np.random.default_rng(100 + seed)
    n, controls = 2 + seed % 2, 1 + seed // 2 % 2
    m = n + seed // 4 % 2
    return Model(
        0.25 * random_rows(rng, (controls, n, n)) + 0.7 * np.eye(n) + 0.05 / n,
        0.3 * random_rows(rng, (n, m)) + 0.65 * np.eye(n, m) + 0.05 / m,
    )


def pooled(estimates, truths):
    errors = [parameter_rmse(e, truth) for e, truth in zip(estimates, truths, strict=True)]
    return np.sqrt(np.mean(np.square(errors)))


def ford_moore(experiment, method, as_printed):
    scenario = adaptctl.load(f"ford-moore-{experiment}")
    table = {"method": method, "known": scenario.estimator.known, "as_printed": as_printed}
    streams = [draw_stream(scenario.model, 100_000, seed) for seed in range(4)]
    estimates = [learned(scenario.guess, stream, **table).transition for stream in streams]
    return np.sqrt(np.mean(np.square(np.array(estimates) - scenario.model.transition)))


def measure():
    nanoseconds = {
        method: 1e9 * step_seconds(MACHINE, MACHINE_GUESS, 300_000, method=method)
        for method in ("frankpitt-baras", "online-em", "ls", "els", "rspe")
    }
    own = nanoseconds.pop("frankpitt-baras")
    others = ", ".join(f"{method} {time:.0f}" for method, time in nanoseconds.items())
    yield Figure("A step of frankpitt-baras on machine-repair", own, "ns", ("<=", 250), others)
    for states, steps in ((32, 50_000), (320, 3000)):
        large = random_model(np.random.default_rng(0), states, 4, 16)
        seconds = step_seconds(large, large.blurred(0.5), steps)
        yield Figure(f"The default's step, {states} dense states", 1e6 * seconds, "µs")

    truths = [sticky_model(seed) for seed in range(16)]
    cases = [(truth, draw_stream(truth, 100_000, seed)) for seed, truth in enumerate(truths)]
    fits = [fit_from(t, Log.of(s.outputs, s.controls)).model.parameters for t, s in cases]
    batch = pooled(fits, truths)

    def ratio(**table):
        return pooled([learned(t.blurred(0.5), s, **table) for t, s in cases], truths) / batch

    printed = f"as printed {ratio(method='frankpitt-baras', as_printed=True):.3g}"
    lagged = f"fixed-lag {ratio(method='online-em', smoothing='fixed-lag'):.3g}"
    details = {"frankpitt-baras": printed, "online-em": lagged, "els": "", "rspe": ""}
    for method, detail in details.items():
        yield Figure(f"Error ratio, {method}", ratio(method=method), detail=detail)

    for experiment, method in (
        (1, "els"),
        (1, "rspe"),
        (2, "rpe"),
        *((k, "rspe") for k in (3, 4, 5)),
    ):
        corrected, printed = (ford_moore(experiment, method, form) for form in (False, True))
        name = f"ford-moore-{experiment}, {method}"
        yield Figure(name, corrected, detail=f"as printed {printed:.2g}")
