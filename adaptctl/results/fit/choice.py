"""The best of fits with different numbers of states."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from adaptctl.estimation.batch.model_choice import held_out_log_likelihood, training_part
from adaptctl.estimation.batch.structure import StructuredFit
from adaptctl.formats.log import NamedLog
from adaptctl.progress import Progress
from adaptctl.results.fit.fitted import Fit, Origin
from adaptctl.results.fit.result import StateCount


def best_of(
    counts: Sequence[int],
    fitted: Callable[[int, NamedLog], StructuredFit],
    named: NamedLog,
    origin: Origin,
    progress: Progress,
) -> Fit:
    """By BIC. One sensor's variance at its floor makes the likelihood arbitrary, and ranks last.

    The floor of several sensors is their rounding, which is real noise.
    """
    part, fits, rows = training_part(named.log), [], []
    for count in counts:
        held_out = None
        if part is not None:
            trained = fitted(count, replace(named, log=part)).model
            held_out = held_out_log_likelihood(trained, part, named.log)
        fits.append(fit := Fit(fitted(count, named), named, origin, progress))
        rows.append(
            StateCount(
                states=count,
                log_likelihood=fit.log_likelihood,
                free_parameters=fit.free_parameters,
                bic=fit.bic,
                held_out_log_likelihood=held_out,
                converged=fit.converged,
            )
        )
        # A fit holds tables as long as the log, so only those that may be needed stay.
        best = min(fits, key=lambda own: (bool(own.at_variance_floor and not own.sensors), own.bic))
        fits = fits if best.outputs else [best]
    best.state_counts, best._rivals = rows, fits
    return best
