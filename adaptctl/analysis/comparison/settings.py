"""The `[compare]` table."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from adaptctl.settings import Finite, Integer, Probability, Real, Settings


class CompareSettings(Settings):
    baseline: str | None = Field(
        None, description="The rule in use, which savings are against. By default the first."
    )
    start: tuple[Probability, ...] | dict[str, Probability] | None = Field(
        None,
        description="The distribution of the state when a policy takes over. By default "
        "model.initial, or uniform for a fitted model, whose `initial` is where its log began.",
    )
    level: Finite = Field(0.9, ge=0.5, le=0.999, description="The coverage of every interval.")
    draws: Integer = Field(
        400,
        ge=20,
        le=100_000,
        description="Plants drawn from a fitted model's uncertainty. By default fewer, where "
        "each is slow.",
    )
    steps: Integer | None = Field(
        None,
        ge=1000,
        le=10**10,
        description="Steps for a policy that has to be simulated. By default up to 2 million.",
    )
    folds: Integer = Field(
        5,
        ge=0,
        le=100,
        description="Of units, for replaying a log by cross-validation; 0 leaves that part out.",
    )
    search: bool = Field(True, description="Find what the horizon and the window lose.")
    episodes: Integer = Field(
        4000, ge=0, le=1_000_000, description="Episodes to simulate; 0 leaves that part out."
    )
    episode_steps: Integer | None = Field(
        None,
        ge=1,
        le=10_000,
        description="By default the horizon or 20, or with a discount until it falls to 0.001.",
    )
    gammas: Annotated[tuple[Real, ...], Field(min_length=1, max_length=8)] | None = Field(
        None,
        description="Those of the episodes' table. By default inf, the controller's, and two that "
        "suit the spread of the total cost.",
    )

    @field_validator("start", mode="before")
    @classmethod
    def _keep_names(cls, start: Any) -> Any:
        """A Series would pass for a list."""
        return {str(k): v for k, v in start.items()} if hasattr(start, "items") else start

    @field_validator("folds")
    @classmethod
    def _not_one(cls, folds: int) -> int:
        if folds == 1:
            raise ValueError(
                "should be 2 or more, since each fold is scored by a fit to the others"
            )
        return folds

    @field_validator("gammas")
    @classmethod
    def _not_zero(cls, gammas: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if 0 in (gammas or ()):
            raise ValueError("cannot hold 0; a small positive gamma is very risk-averse")
        return gammas
