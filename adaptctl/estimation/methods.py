"""From a method's name to its state. A module loads only when its method is used."""

from importlib import import_module

from adaptctl.estimation.contract import EstimatorState
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.model.model import Model

MODULES = {
    "rml": "rml",
    "none": "frozen",
}


def new_estimator(settings: EstimatorSettings, guess: Model) -> EstimatorState:
    module = import_module(f"adaptctl.estimation.{MODULES[settings.method]}")
    return module.init(settings, guess)
