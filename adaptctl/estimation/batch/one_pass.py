"""One pass of an online estimator over a log, in place of the batch fit."""

from dataclasses import dataclass

import numpy as np

from adaptctl.errors import InputError
from adaptctl.estimation.methods import new_estimator, refit_of, resolve
from adaptctl.estimation.online.contract import HIDDEN
from adaptctl.estimation.online.posterior import online_posterior
from adaptctl.estimation.replay import EstimatorPass, replay
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.inference.log import UNKNOWN, Log
from adaptctl.model.model import Model
from adaptctl.model.posterior import Posterior
from adaptctl.progress import Progress

SNAPSHOTS, MAX_KEPT = 200, 2_000_000  # estimates kept along the way, and numbers in them all


@dataclass(frozen=True, eq=False)
class OnlineFit:
    model: Model
    method: str
    path: EstimatorPass
    impossible: int  # outputs that the estimate ruled out when they came
    unused: int  # first outputs of sequences, which no control came before
    posterior: Posterior | None


def replay_log(
    guess: Model, log: Log, settings: EstimatorSettings, progress: Progress
) -> OnlineFit:
    settings = resolve(settings, guess)
    if settings.method == "ls" and log.states is None:
        raise InputError("method: 'ls' learns from observed states, so name their column (--state)")
    if settings.method != "ls" and log.states is not None:
        raise InputError(
            f"method: '{settings.method}' cannot use observed states. Choose 'ls', or leave out "
            "the state or the method"
        )
    used = log.controls != UNKNOWN
    before = after = None
    if log.states is not None:
        before = np.roll(log.states, 1)
        before[log.starts] = HIDDEN
        before, after = before[used], log.states[used]
    count = int(used.sum())
    kept = min(SNAPSHOTS, MAX_KEPT // (guess.transition.size + guess.parameters.emission.size))
    state = new_estimator(settings, guess)
    path = replay(
        state,
        log.controls[used],
        log.outputs[used],
        before=before,
        after=after,
        starts=(np.cumsum(used) - used)[log.starts[1:]],
        initial=guess.initial,
        snapshots=np.linspace(0, count, max(kept, 2)).astype(int),
        refit=refit_of(state, guess),
        progress=progress,
    )
    span = float(np.fmax.reduce(log.outputs, None) - np.fmin.reduce(log.outputs, None))
    posterior = online_posterior(state, guess, span)
    model = posterior.model if posterior else guess.with_parameters(state.estimate)
    impossible = int(state.counters[0]["impossible"])
    return OnlineFit(model, settings.method, path, impossible, len(log) - count, posterior)
