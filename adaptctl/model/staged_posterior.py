"""The posterior of a model with stages, from that of its parameters for one stage."""

import numpy as np

from adaptctl.model.model import Model
from adaptctl.model.posterior import Posterior
from adaptctl.model.stages import StagedModel, from_per_stage


class StagedPosterior(Posterior):
    """Its `model`, errors and names are by state, and its draws have the stages."""

    def __init__(self, per_stage: Posterior, model: StagedModel) -> None:
        vars(self).update(vars(per_stage))
        self._per_stage, self._staged, self.model = per_stage, model, model.by_state
        passed = np.broadcast_to(model.stages.passed, self.model.transition.shape)
        self.errors = self.errors.copy()
        self.errors[: passed.size] /= passed.ravel()

    def _draw(self, count: int, rng: np.random.Generator, hold_unidentified: bool) -> list[Model]:
        drawn = self._per_stage._draw(count, rng, hold_unidentified)
        return [from_per_stage(each, self._staged.stages, self._staged.initial) for each in drawn]
