"""Digests of all that decides a run's result, so that a stored run is reused only if it fits."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from adaptctl.loop.design import Design
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model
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
        return model_table(value), getattr(value, "values", None), getattr(value, "function", None)
    return vars(value) if hasattr(value, "__dict__") else repr(value)


def fingerprint(design: Design, code: Mapping[str, str]) -> str:
    """The same for two designs that give the same traces, however they were written.

    `code` has the digest of each of the user's classes.
    """
    controller, run = design.controller, design.run
    learner = (design.guess, design.estimator)
    informed = controller.method == "informed" and "controller" not in design.components
    unused = {"control", "rule"} if informed else set()
    return digest(
        [
            (design.model, design.costs, design.missing, design.initial_is, design.changes),
            {key: value for key, value in vars(controller).items() if key not in unused},
            design.setup(design.model).rule,
            None if informed else learner,
            (run.steps, run.seed, run.engine, run.diagnostics, design.timing),
            {
                role: (name, options, code[name])
                for role, (name, options) in design.components.items()
            },
        ]
    )
