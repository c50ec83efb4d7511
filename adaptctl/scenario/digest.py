"""A short name for models, costs and settings, which changes whenever their numbers do."""

import hashlib
import json
from typing import Any

import numpy as np

from adaptctl.model.costs import Costs
from adaptctl.model.model import Model
from adaptctl.model.parametric import ParametricModel
from adaptctl.scenario.matrices import model_table


def digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, default=_as_json)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, Costs):
        return value.stored_row, value.table, value.final, value.discount
    if isinstance(value, Model):
        ties = (value.values, value.slopes()) if isinstance(value, ParametricModel) else None
        return model_table(value), list(value.sensors), ties
    return vars(value) if hasattr(value, "__dict__") else repr(value)
