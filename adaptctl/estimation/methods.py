"""From a method's name to its state. A module loads only when its method is used."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.errors import InputError, within
from adaptctl.estimation.online.contract import MAX_NUMBERS, EstimatorState
from adaptctl.estimation.settings import APPLIES_TO, EstimatorSettings
from adaptctl.model.known import known_rows
from adaptctl.model.large import is_large, is_sparse_guess
from adaptctl.model.model import Model
from adaptctl.model.parametric import ParametricModel
from adaptctl.model.tied_map import map_of

MAX_BAYESIAN_ENTRIES = 25_000
FOR_SEVERAL = ("rml", "online-em", "bayesian")  # sensors
MODULES = {
    "rml": "rml",
    "none": "frozen",
    "frankpitt-baras": "frankpitt_baras",
    "online-em": "online_em",
    "ls": "ford_moore",
    "els": "ford_moore",
    "rspe": "ford_moore",
    "rpe": "ford_moore",
}


def module_of(method: str) -> ModuleType:
    return import_module(f"adaptctl.estimation.online.{MODULES[method]}")


def resolve(settings: EstimatorSettings, guess: Model, explores: bool = False) -> EstimatorSettings:
    """The settings with their method chosen and checked against the guess. Nothing is compiled."""
    named = settings.method != "auto"
    if not named and _suits_bayesian(settings, guess, explores):
        settings = settings.model_copy(update={"method": "bayesian"})
    elif not named:
        small = isinstance(guess, ParametricModel) or (
            not is_sparse_guess(guess) and module_of("rml").is_fast(settings, guess)
        )
        settings = settings.model_copy(update={"method": "rml" if small else "online-em"})
    _check_known(settings, guess)
    if settings.method == "none":  # it turns learning off, whatever else the table says
        return settings
    if guess.sensors and settings.method not in FOR_SEVERAL:
        raise InputError(
            f"estimator.method: '{settings.method}' takes one sensor, whose readings do not depend "
            f"on the control. Choose one of: {', '.join(FOR_SEVERAL)}"
        )
    for key, methods in APPLIES_TO.items():
        given = getattr(settings, key) != EstimatorSettings.model_fields[key].default
        if given and settings.method not in methods:
            which = f"'{settings.method}'" + ("" if named else ", the default method here")
            raise InputError(
                f"estimator.{key}: does not apply to {which}. Remove it, or set "
                f"estimator.method to one of: {', '.join(methods)}"
            )
    if settings.gain_decay == 0 and settings.gain_scale is None:
        raise InputError(
            "estimator.gain_decay: 0 makes the gain constant; give its value, such as 0.01, "
            "as estimator.gain_scale"
        )
    if settings.method == "bayesian":
        _check_bayesian(settings, guess)
    elif check := getattr(module_of(settings.method), "check", None):
        check(settings, guess)
    return settings


def _suits_bayesian(settings: EstimatorSettings, guess: Model, explores: bool) -> bool:
    fields = EstimatorSettings.model_fields
    given = [
        own for key, own in APPLIES_TO.items() if getattr(settings, key) != fields[key].default
    ]
    if ("bayesian",) in given:
        return True
    allowed = all("bayesian" in own for own in given) and settings.buffer != 0
    small = len(guess.controls) * len(guess.states) ** 2 <= MAX_BAYESIAN_ENTRIES
    wanted = explores or settings.states is not None
    return allowed and small and wanted and not _is_correlated(guess)


def _is_correlated(guess: Model) -> bool:
    return bool(getattr(guess.sensor, "joint", None))


def _check_bayesian(settings: EstimatorSettings, guess: Model) -> None:
    if _is_correlated(guess):
        raise InputError(
            "estimator: 'bayesian', which alone sees costs and the ends of episodes, takes only "
            "independent sensors. Remove model.correlations"
        )
    if guess.transition.size > MAX_BAYESIAN_ENTRIES:
        raise InputError(
            f"estimator: 'bayesian', which alone sees costs, learns at most "
            f"{MAX_BAYESIAN_ENTRIES:,} transition probabilities, not {guess.transition.size:,}"
        )
    most = MAX_NUMBERS // 16 // len(guess.states)
    if settings.buffer is not None and not 64 <= settings.buffer <= most:
        raise InputError(f"estimator.buffer: should lie between 64 and {most:,} for 'bayesian'")


def new_estimator(settings: EstimatorSettings, guess: Model) -> EstimatorState:
    settings = resolve(settings, guess)
    if settings.method == "bayesian":
        raise InputError(
            "estimator.method: 'bayesian' refits in episodes, inside a run or an agent, and has no "
            "recursion to replay or analyse. Name a method that has, such as rml"
        )
    if settings.method == "rml" and isinstance(guess, ParametricModel) and not guess.is_affine:
        return import_module("adaptctl.estimation.online.curved_rml").init(settings, guess)
    return module_of(settings.method).init(settings, guess)


def refit_of(state: object, guess: Model) -> Callable[[], None] | None:
    """What to call when `close_step` asks for Python; None if it never does."""
    module = import_module(type(state).__module__)
    return partial(module.refit, state, guess) if hasattr(module, "close") else None


def kept_readings(state: object) -> Floats:
    """The estimator's own array of the readings that it will refit; empty if it keeps none."""
    kept = getattr(import_module(type(state).__module__), "kept_readings", None)
    return np.zeros(0) if kept is None else kept(state)


def _check_known(settings: EstimatorSettings, guess: Model) -> None:
    if settings.known:
        with within("estimator"):
            (known_rows if is_large(guess) else map_of)(guess, settings.known)
    if isinstance(guess, ParametricModel) and settings.method not in ("rml", "bayesian", "none"):
        raise InputError(
            f"estimator.method: '{settings.method}' learns each entry on its own, and would break "
            "the ties of the model's parameters. Use 'bayesian' or 'rml'"
        )
