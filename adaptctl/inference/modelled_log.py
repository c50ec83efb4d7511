"""A log under a given model, whatever that has: intensities, stages or offsets."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.errors import InputError
from adaptctl.inference.log import UNKNOWN, Log
from adaptctl.inference.smoothing import Inference
from adaptctl.model.continuous import short_tick, uniformised
from adaptctl.model.large import is_large
from adaptctl.model.model import Model, Parameters
from adaptctl.model.stages import renewing

if TYPE_CHECKING:
    from adaptctl.inference.offsets import OffsetFilter


def check_timed_controls(model: Model, log: Log) -> None:
    assert model.intensity is not None
    at_once = np.isnan(model.intensity.sum(axis=(1, 2)))[log.controls]
    at_once[log.starts] = False
    for row in np.flatnonzero(at_once)[:1].tolist():
        raise InputError(
            f"{log.place(row)}: the control '{model.controls[log.controls[row]]}' has no "
            "intensities, so it cannot fill a gap in continuous time. Start a new sequence there"
        )


def begins_unit(model: Model, log: Log) -> Bools:
    """By row: a sequence's first, or that after a control that makes the unit new."""
    is_new = renewing(model)[log.controls] & (log.controls != UNKNOWN)
    is_new[log.starts] = True
    return is_new


def offset_filter(model: Model) -> "OffsetFilter | None":
    """For readings that come one at a time, if the model's units have offsets."""
    if model.offsets is None:
        return None
    from adaptctl.inference.offsets import OffsetFilter

    return OffsetFilter(model)


class ModelledLog:
    """`log` is less its units' offsets. In continuous time `model` is uniformised."""

    def __init__(self, model: Model, log: Log, moves_first: bool = False) -> None:
        self._model, self._as_read = model, log
        if log.gaps is not None:  # then `initial` is the distribution at the time of the first row
            check_timed_controls(model, log)
            log, moves_first = replace(log, tick=short_tick(model, log.tick)), False
            model = uniformised(model, log.tick)
        log = replace(log, terminal=tuple(np.flatnonzero(model.is_terminal).tolist()))
        self.model, self.moves_first, self.found = model, moves_first, None
        if model.offsets is not None:
            from adaptctl.inference.offsets import corrected

            self.found = corrected(model, log, moves_first)
        self.log = self.found.log if self.found else log

    @cached_property
    def given(self) -> tuple[Parameters, Floats]:
        return self.model.parameters, self.model.initial

    @cached_property
    def inference(self) -> Inference:
        return Inference(self.log, self.model.parameters, self.moves_first)

    @cached_property
    def log_likelihood(self) -> float:
        """Of the log as it was read."""
        if self.found is None:
            return self.inference.log_likelihood(*self.given)
        from adaptctl.inference.offsets import log_likelihood_as_read

        return log_likelihood_as_read(self.model, self.found, self.moves_first)

    def in_hindsight(self) -> "ModelledLog":
        """With the offsets that each unit's whole history gives, as if they had been known."""
        if self.found is None:
            return self
        model, log = copy(self._model), self._as_read
        firsts = np.flatnonzero(begins_unit(self.model, log))
        lengths = np.diff(firsts, append=len(log))
        factors = self.found.factors[firsts + lengths - 1].repeat(lengths, axis=0)
        assert model.offsets is not None
        offsets = (
            factors.T[..., None] * (self.inference.smoothed(*self.given) @ model.offsets)
        ).sum(0)
        model.offsets, outputs = None, log.outputs - offsets.reshape(log.outputs.shape)
        return ModelledLog(model, replace(log, outputs=outputs), self.moves_first)

    @cached_property
    def filtered(self) -> Floats:
        """(rows, N), by stage."""
        return self.inference.filtered(*self.given)

    def filtered_at(self, rows: Ints) -> Floats:
        """Some rows of `filtered`, which a large model has too."""
        model = self.model
        if not is_large(model) or model.terminal or model.sensors or self.log.states is not None:
            return self.filtered[rows]
        from adaptctl.inference.sparse_log import filtered_at

        return filtered_at(model, self.log, self.moves_first, rows)
