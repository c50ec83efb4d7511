"""`none`: the estimator that keeps its first guess."""

from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.estimation.online.contract import COUNTERS, steps
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.model.large import held_parameters
from adaptctl.model.model import Model, Parameters


class FrozenState(NamedTuple):
    estimate: Parameters
    counters: np.ndarray


def init(settings: EstimatorSettings, guess: Model) -> FrozenState:
    return FrozenState(held_parameters(guess).copy(), np.zeros(1, COUNTERS))


def restart(state: FrozenState, initial: Floats) -> None:
    """There is no filter to restart."""


@steps(FrozenState)
def step(state: FrozenState, control: int, output: float, before: int, after: int) -> bool:
    state.counters[0]["steps"] += 1
    return False
