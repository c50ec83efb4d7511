"""How a batch fit is made."""

from typing import Any, Literal

from pydantic import Field

from adaptctl.settings import Finite, Integer, Settings


class FitSettings(Settings):
    initial: Literal["free", "stationary"] = Field(
        "free", description="The distribution of the state behind each sequence's first output."
    )
    known: tuple[str, ...] = Field((), description="Parts of the start that stay fixed.")
    stages: Any = Field(None, description='As `StagedModel` takes them; or "auto", to choose.')
    at_once: tuple[str, ...] = Field((), description="Controls known not to wait for stages.")
    offsets: bool | None = Field(False, description="Of each unit's own; None lets the log decide.")
    restarts: Integer = Field(1, ge=1, le=10_000, description="Starts, the given one included.")
    seed: Integer = Field(0, ge=0, description="Seed of the random starts.")
    max_iterations: Integer = Field(2000, ge=1, description="Sweeps of the log from one start.")
    tolerance: Finite | None = Field(
        None, gt=0, description="Stop when a step promises less log-likelihood than this."
    )
    variance_floor: Finite | None = Field(None, gt=0, description="The least Gaussian variance.")
