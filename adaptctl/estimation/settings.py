"""The `[estimator]` table, less the first guess."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from adaptctl.settings import Finite, Integer, Real, Settings

Method = Literal[
    "auto", "rml", "frankpitt-baras", "online-em", "ls", "els", "rspe", "rpe", "bayesian", "none"
]

FORD_MOORE = ("ls", "els", "rspe", "rpe")
FROM_PAPERS = ("frankpitt-baras", *FORD_MOORE)
WITH_GAINS = ("online-em", *FROM_PAPERS)

# The methods that each setting applies to. A setting that is not here applies to all.
APPLIES_TO = {
    "as_printed": FROM_PAPERS,
    "gain_scale": ("rml", *WITH_GAINS),
    "gain_decay": ("rml", *WITH_GAINS),
    "gain_offset": ("rml", *WITH_GAINS),
    "buffer": ("rml", "bayesian"),
    "sees_costs": ("bayesian",),
    "learns_costs": ("bayesian",),
    "strength": ("bayesian",),
    "averaging": WITH_GAINS,
    "report_every": WITH_GAINS,
    "floor": WITH_GAINS,
    "lag": ("frankpitt-baras", "online-em"),
    "smoothing": ("online-em",),
    "frequency_gain": ("frankpitt-baras",),
    "target": ("rspe",),
    "level_weights": ("els", "rspe", "rpe"),
}


class EstimatorSettings(Settings):
    """A setting left at None takes the method's default, or the paper's under `as_printed`."""

    method: Method = Field(
        "auto",
        description="The online estimator. 'auto' is bayesian for a learner that explores, sees "
        "costs or has no guess; otherwise rml, or online-em for a large model.",
    )
    states: Integer | None = Field(
        None,
        ge=1,
        le=10_000,
        description="Learn this many states from a flat start, with no guess.",
    )
    sees_costs: bool = Field(False, description="The learner is told each realised cost.")
    learns_costs: bool = Field(
        False, description="It sees the costs but is not given their table, and so learns them."
    )
    strength: Finite | None = Field(
        None,
        ge=1e-3,
        le=1e12,
        description="How many observations each row of the guess is worth. By default 1 if costs "
        "are seen, and 20 if not.",
    )
    known: tuple[str, ...] = Field(
        (),
        description="What stays as it is in the first guess: a part such as `emission`, a matrix "
        "such as `transition.repair`, a row such as `transition.run[worn]`, or a parameter.",
    )
    screen: bool = Field(
        True, description="Set aside sentinels, spikes and stuck readings, as if they were missing."
    )
    as_printed: bool = Field(False, description="Use the paper's own form, without corrections.")
    memory: Real = Field(
        math.inf, ge=10, description="Steps over which old data fade, for a plant that drifts."
    )
    gain_scale: Finite | None = Field(
        None, gt=0, le=1e6, description="The gain after n is scale * (n + offset)^-decay."
    )
    gain_decay: Finite | None = Field(
        None,
        ge=0,
        le=1,
        description="The gain's exponent; 0 is a constant gain, and needs gain_scale. By default "
        "0.6, or 1 for rml, for ls and as printed.",
    )
    gain_offset: Finite | None = Field(
        None, ge=1, le=1e15, description="The count that the gain's clock starts from."
    )
    buffer: Integer | None = Field(
        None,
        ge=0,
        description="The most steps kept for refits, by default 32,768. For rml, 0 turns them off.",
    )
    averaging: bool | None = Field(
        None, description="Report a weighted average of the iterates. Off as printed and for ls."
    )
    report_every: Annotated[Integer, Field(ge=1)] | Literal["growing"] | None = Field(
        None,
        description="Steps between new estimates. By default 'growing', which is 1% of the steps "
        "so far; 1 as printed.",
    )
    floor: Finite | None = Field(
        None,
        ge=1e-12,
        le=0.01,
        description="The least learned probability. By default 0.001, or 0.0001 for online-em.",
    )
    lag: Integer | None = Field(
        None,
        ge=0,
        le=1000,
        description="Later outputs that the smoother waits for: 4, or 8 for online-em.",
    )
    smoothing: Literal["forward", "fixed-lag"] | None = Field(
        None, description="How online-em smooths; forward unless the model is large."
    )
    frequency_gain: Annotated[Finite, Field(gt=0, lt=1)] | Literal["decreasing"] | None = Field(
        None,
        description="Frankpitt and Baras's q. By default 'decreasing', as 1/(count + 10); 0.01 as "
        "printed.",
    )
    target: Literal["fixed", "moving"] | None = Field(
        None,
        description="Whether rspe holds the filtered state fixed when it takes the gradient. It "
        "moves only as printed.",
    )
    level_weights: Literal["filter", "smoothed", "likelihood"] | None = Field(
        None,
        description="How Ford and Moore's methods share an output among the states. By default "
        "filter; likelihood as printed; always smoothed for categorical outputs.",
    )

    def learns(self, part: str) -> bool:
        """False if the whole part is known. `map_of` tells of each entry."""
        return part not in self.known and (part == "transition" or "emission" not in self.known)

    def filled(self, defaults: dict[str, Any], printed: dict[str, Any] | None = None) -> Self:
        """With each open setting taken from `defaults`, or first from `printed` if asked for."""
        chosen = defaults | (printed if printed and self.as_printed else {})
        return self.model_copy(
            update={key: value for key, value in chosen.items() if getattr(self, key) is None}
        )
