"""What a first guess takes from the true model: its known rows, or its ties."""

from collections.abc import Mapping

import numpy as np

from adaptctl.errors import InputError, within
from adaptctl.model.known import known_rows
from adaptctl.model.large import held_parameters, is_large
from adaptctl.model.model import Model
from adaptctl.model.parametric import ParametricModel
from adaptctl.scenario.guess import read_guess
from adaptctl.scenario.matrices import Table, model_table
from adaptctl.scenario.parameters import LAWS, tied_guess
from adaptctl.scenario.schema import EstimatorTable


def first_guess(given: Table, settings: EstimatorTable, truth: Model) -> Model:
    if isinstance(truth, ParametricModel):
        return tied_guess(given, settings.known, settings.blur, truth)
    if "parameters" in given:
        raise InputError("estimator.guess.parameters: the model has no [parameters]")
    if not settings.known:
        return read_guess(given, settings, truth)
    with within("estimator"):
        known = known_rows(truth, settings.known)
    if settings.blur is not None:
        blurred, exact = held_parameters(truth.blurred(settings.blur)), held_parameters(truth)
        masks = known[0].ravel()[truth.moves.rows()] if is_large(truth) else known[0], known[1]
        transition, emission = (np.where(masks[k], exact[k], blurred[k]) for k in (0, 1))
        start = truth.with_parameters(blurred._replace(transition=transition, emission=emission))
        return read_guess(given, settings.model_copy(update={"blur": 0.0}), start)
    given, true = dict(given), model_table(truth)
    for key, mask in zip(LAWS, known, strict=True):  # a matrix that is known needs no guess
        own = given.get(key, {})
        if key in true and mask.all():
            given.setdefault(key, true[key])
        elif isinstance(true.get(key), Mapping) and isinstance(own, Mapping):
            whole = [u for u, rows in zip(truth.controls, mask, strict=True) if rows.all()]
            given[key] = {u: true[key][u] for u in whole} | dict(own)
    return read_guess(given, settings, truth)
