"""Evidence for choosing among fits: held-out likelihood, and Poisson counts against categories."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from adaptctl.estimation.batch.fit import BatchFit, fit_from
from adaptctl.inference.log import Log
from adaptctl.inference.modelled_log import ModelledLog
from adaptctl.model.families.poisson import Poisson
from adaptctl.model.model import Model

FOLD = 5  # one part in this many is held out
FEWEST_COUNTS = 3  # different whole numbers that could be counts; two are a flag
SWEEPS = 100


def training_part(log: Log) -> Log | None:
    """Without every fifth sequence or, where there are fewer than five, each one's last fifth."""
    lengths = np.diff(log.starts, append=len(log))
    if len(lengths) >= FOLD:
        kept = (np.arange(len(lengths)) % FOLD != FOLD - 1).repeat(lengths)
    else:
        places = np.arange(len(log)) - log.starts.repeat(lengths)
        kept = places < (lengths - lengths // FOLD).repeat(lengths)
    if kept.all() or np.isnan(log.outputs[kept]).all(axis=0).any():
        return None
    return log.part(np.flatnonzero(kept))


def held_out_log_likelihood(trained: Model, part: Log, log: Log) -> float:
    """Of the rest of the log, given the part that was fitted."""
    return ModelledLog(trained, log).log_likelihood - ModelledLog(trained, part).log_likelihood


def could_be_counts(outputs: Sequence[str]) -> bool:
    return len(outputs) >= FEWEST_COUNTS and all(y.isascii() and y.isdecimal() for y in outputs)


def poisson_gain(fit: BatchFit) -> float:
    """The fall in BIC if the outputs are Poisson counts, fitted from the states' means."""
    model, log = fit.model, fit.inference.log
    values, seen = np.array(model.outputs, float), ~np.isnan(log.outputs)
    counts = np.where(seen, values[np.nan_to_num(log.outputs).astype(int)], np.nan)
    rates = (model.emission[0] @ values).clip(0.01)
    start = Model(model.transition, Poisson(rates), model.initial, **model.structure)
    changes = {"restarts": 1, "max_iterations": SWEEPS, "tolerance": 0.01}
    counted = fit_from(
        start, replace(log, outputs=counts), fit.updates.settings.model_copy(update=changes)
    )
    saved = np.count_nonzero(~model.is_terminal) * (len(values) - 2)
    return float(2 * (counted.log_likelihood - fit.log_likelihood) + saved * math.log(seen.sum()))
