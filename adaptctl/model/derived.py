"""A model whose tables are made from something else, such as named parameters or stages."""

from copy import copy

import numpy as np
from numpy.typing import ArrayLike

from adaptctl.model.model import Model, Parameters


class DerivedModel(Model):
    def with_parameters(self, parameters: Parameters, initial: ArrayLike | None = None) -> Model:
        """Other tables no longer follow from that, and so make a plain Model."""
        plain = super().with_parameters(parameters, initial)
        if not all(map(np.array_equal, parameters[:2], self.parameters[:2])):
            return plain
        same = copy(self)
        same.initial = plain.initial
        return same
