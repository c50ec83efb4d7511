"""A batch fit's posterior: from the observed information, and from counts where states are seen."""

import numpy as np

from adaptctl.estimation.batch.fit import BatchFit, held_spreads
from adaptctl.estimation.batch.m_step import Point
from adaptctl.estimation.batch.observed_information import observed_information
from adaptctl.model.parameter_map import by_column
from adaptctl.model.parametric import ParametricModel
from adaptctl.model.posterior import Posterior
from adaptctl.model.tied_map import map_of
from adaptctl.model.tied_posterior import posterior_class
from adaptctl.model.uncertainty_table import KNOWN
from adaptctl.progress import Progress

USUAL_PARAMETERS, MAX_PARAMETERS = 600, 3000  # by default, and on request
USUAL_WORK = 2e11  # sweeps * `Inference.work`: some tens of seconds


def batch_posterior(fit: BatchFit, asked: bool, progress: Progress) -> Posterior | None:
    """None if it would take too long; more patience is shown if it was `asked` for."""
    model, log, settings = fit.model, fit.inference.log, fit.updates.settings
    parts = ["transition", "emission"] if model.outputs else ["transition"]
    frequencies = log.fully_observed and not fit.updates.stationary
    frequencies &= not isinstance(model, ParametricModel) and log.gaps is None
    known = {"transition": fit.updates.known_moves, "emission": fit.updates.known_emission}
    parts = [part for part in parts if frequencies and not known[part].all()]
    theta = map_of(model, (*settings.known, *parts))
    usual = theta.size <= USUAL_PARAMETERS and theta.size * fit.inference.work <= USUAL_WORK
    if not (theta.size <= MAX_PARAMETERS if asked else usual):
        return None

    information, gradient = observed_information(fit, theta, progress)
    expected = fit.inference.expect(model.parameters, model.initial)
    arrivals = expected.transitions.sum(axis=(0, 1)) + expected.first
    visits = {
        "transition": expected.transitions.sum(axis=2),
        "emission": expected.emission.visits if model.outputs else arrivals,
    }
    floored = held_spreads(Point(model.parameters, model.initial), fit.updates)
    return posterior_class(theta).from_information(
        theta,
        information,
        gradient=gradient,
        held=by_column(model.parameters, False, floored),
        visits=np.append(*visits.values()),
        counted={part: np.where(known[part][..., 0], KNOWN, visits[part]) for part in parts},
        span=float(np.fmax.reduce(log.outputs, None) - np.fmin.reduce(log.outputs, None)),
    )
