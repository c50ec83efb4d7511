"""The `[estimator]` table, less the first guess."""

import math
from typing import Literal

from pydantic import Field

from adaptctl.settings import Real, Settings

Method = Literal["rml", "frankpitt-baras", "online-em", "ls", "els", "rspe", "rpe", "none"]
Part = Literal["transition", "emission", "levels", "variances"]


class EstimatorSettings(Settings):
    method: Method = Field("rml", description="The online estimator.")
    known: tuple[Part, ...] = Field((), description="Parts of the first guess that stay fixed.")
    as_printed: bool = Field(False, description="Use the paper's own form, without corrections.")
    memory: Real = Field(
        math.inf, ge=10, description="Steps over which old data fade, for a plant that drifts."
    )

    def learns(self, part: Part) -> bool:
        whole = "transition" if part == "transition" else "emission"
        return part not in self.known and whole not in self.known
