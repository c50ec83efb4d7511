"""Cells for many states."""

import numpy as np
import pytest
from scipy.stats import norm

from adaptctl import Gaussian, Model, Poisson
from adaptctl.model.cells import discretised
from adaptctl.planning.quantisation import chosen_thresholds

WEAR = np.linspace(0, 1, 60)


def reading(variance):
    return Gaussian(WEAR, variance)


def three(variance):
    """Their mean tells all that they do, and is one reading with this variance."""
    return {name: reading(3 * variance) for name in "abc"}


def seen(sensor):
    model = Model(np.eye(WEAR.size), sensor)
    return discretised(model, chosen_thresholds(model)).emission[0]


@pytest.mark.parametrize("sensor", [reading(0.09), three(0.09), Poisson((20 + WEAR / 0.6) ** 2)])
def test_many_states_that_look_alike_share_a_few_cells_that_lose_little(sensor):
    masses = seen(sensor)
    assert masses.shape[1] <= 20
    # Between normal readings d deviations apart, Hellinger's distance is 1 - exp(-d^2 / 8).
    distance = 1 - np.sqrt(masses[:-12] * masses[12:]).sum(axis=1)
    assert distance == pytest.approx(-np.expm1(-((WEAR[12] / 0.3) ** 2) / 8), rel=0.2)


@pytest.mark.parametrize("sensor", [reading, three])
def test_many_states_that_can_be_told_apart_keep_a_cell_each(sensor):
    masses = seen(sensor((WEAR[1] / 6) ** 2))
    assert len(set(masses.argmax(axis=1))) == WEAR.size
    assert masses.max(axis=1).mean() == pytest.approx(1 - 2 * norm.sf(3), abs=0.005)
