"""The learner's standard errors, from the observed information in its kept steps.

That is minus the derivative of the exact gradient. Each lane of the smoother nudges one parameter.
"""

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.estimation.bayesian.history import History, ModelTables
from adaptctl.estimation.bayesian.smoother import RIVALS
from adaptctl.model.families.contract import LEVEL, PROBABILITY
from adaptctl.model.parameter_map import ParameterMap
from adaptctl.model.posterior import Posterior
from adaptctl.model.tied_posterior import posterior_class

NUDGE = 1e-5  # of the standard error that a parameter would have if the states were seen
MAX_WORK = 2e10  # parameters * steps * (N * N + 16): a second or two
MAX_PARAMETERS = 600


def laplace_posterior(
    history: History, best: ModelTables, theta: ParameterMap, learned_costs: bool
) -> Posterior | None:
    """None if it would take too long. The uncertainty of learned costs is taken into account."""
    if theta.size > MAX_PARAMETERS or theta.size * history.work > MAX_WORK:
        return None
    levels = np.zeros(best.cost.shape, bool)
    levels[..., LEVEL] = learned_costs and history.reads_costs
    size, entries, free = theta.size, theta.values.size, np.flatnonzero(levels)
    directions = np.zeros((size + free.size, entries + levels.size))
    directions[:size, np.flatnonzero(theta.learned)] = theta.jacobian.T
    directions[size + np.arange(free.size), entries + free] = 1.0

    def slopes_at(changes: Floats) -> tuple[Floats, ModelTables]:
        lanes = best.lanes().moved(changes[np.arange(RIVALS) % len(changes)])
        statistics = history.expected(lanes)[1]
        return history.priors.slopes(lanes, statistics)[: len(changes)], statistics

    (slopes,), statistics = slopes_at(np.zeros((1, directions.shape[1])))
    stiffness = history.priors.stiffness(best.lanes(), statistics)[0]
    nudges = NUDGE / np.sqrt(directions**2 @ stiffness)
    information = np.zeros((len(directions),) * 2)
    for first in range(0, len(directions), RIVALS):
        some = slice(first, first + RIVALS)
        moved = slopes_at(nudges[some, None] * directions[some])[0]
        information[some] = (slopes - moved) @ directions.T / nudges[some, None]
    information = (information + information.T) / 2

    # Only the prior holds these off zero, where the likelihood falls like exp(slope * p).
    falls = slopes[:entries] < -0.5 * stiffness[:entries] * theta.values
    held = theta.learned & (theta.kinds == PROBABILITY) & falls
    pulls = directions[:, :entries][:, held] * slopes[:entries][held]
    scaled = (information + pulls @ pulls.T) * np.outer(nudges, nudges)
    shared, nuisance = scaled[:size, size:], scaled[size:, size:]
    scaled = scaled[:size, :size] - shared @ np.linalg.pinv(nuisance, 1e-6, True) @ shared.T
    loose = np.bincount(theta.laws, theta.learned & ~held)[theta.laws]
    held |= theta.learned & (theta.kinds == PROBABILITY) & (loose == 1)  # it is 1 less those
    visits = [
        prior.visits(own[0]).max(axis=-1)
        for prior, own in zip(history.priors[:2], statistics, strict=False)
    ]
    return posterior_class(theta).from_information(
        theta,
        scaled / np.outer(nudges[:size], nudges[:size]),
        held=held,
        visits=np.append(*visits),
        online=True,
    )
