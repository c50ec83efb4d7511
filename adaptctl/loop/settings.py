"""The `[run]` and `[timing]` tables."""

from typing import Literal, Self

from pydantic import Field, model_validator

from adaptctl.settings import Finite, Integer, Settings

MAX_STEPS = 10**12
MAX_DELAY = 1000
SIMPY_STEPS = 100_000  # the longest run for which engine "auto" takes SimPy by choice


class RunSettings(Settings):
    steps: Integer = Field(50_000, ge=1, le=MAX_STEPS, description="Steps of the plant.")
    seed: Integer = Field(0, ge=0, description="The same seed gives the same trace.")
    replicate: Integer = Field(0, ge=0, description="Which of the seed's independent runs this is.")
    engine: Literal["auto", "simpy", "compiled"] = Field(
        "auto", description="auto takes SimPy up to 100,000 steps and wherever it is needed."
    )
    baseline: bool = Field(
        False, description="Also run the informed controller, on the same random numbers."
    )
    diagnostics: Literal["auto", "full", "off"] = Field(
        "auto", description="auto skips chain figures that would take over a fifth of the run."
    )
    trace_every: Integer | None = Field(
        None, ge=1, description="Keep every n-th step. By default at most a million rows are kept."
    )
    checkpoint_seconds: Finite = Field(
        10.0, ge=0, description="Time between the checkpoints of a run that has a folder."
    )


class LinkSettings(Settings):
    delay: Integer = Field(0, ge=0, le=MAX_DELAY, description="Steps that every message takes.")
    jitter: Integer = Field(
        0, ge=0, le=MAX_DELAY, description="Further steps, uniform from 0 to this."
    )
    loss: Finite = Field(0.0, ge=0, le=0.999, description="The long-run share of messages lost.")
    burst: Finite | None = Field(
        None,
        ge=1,
        le=MAX_DELAY,
        description="Mean length of an outage, in steps. By default losses are independent.",
    )

    @model_validator(mode="after")
    def _outages_can_reach_the_loss(self) -> Self:
        if self.burst is not None and self.burst * (1 - self.loss) < self.loss:
            least = self.loss / (1 - self.loss)
            raise ValueError(f"a loss of {self.loss:g} needs a burst of at least {least:.4g}")
        return self

    @property
    def perfect(self) -> bool:
        return not (self.delay or self.jitter or self.loss)


class TimingSettings(Settings):
    output: LinkSettings = Field(
        LinkSettings(), description="From the plant to the estimator and the controller."
    )
    estimate: LinkSettings = Field(LinkSettings(), description="From estimator to controller.")
    control: LinkSettings = Field(LinkSettings(), description="From controller to plant.")
    patience: Integer | None = Field(
        None,
        ge=0,
        le=MAX_DELAY,
        description="Steps past its delay that an output is waited for. By default its jitter.",
    )
    estimator_steps: Integer = Field(
        0, ge=0, le=10**6, description="Steps that the estimator takes over each batch of outputs."
    )
    planner_steps: Integer = Field(0, ge=0, le=10**6, description="Steps that each plan takes.")
    while_planning: Literal["stale", "hold"] = Field(
        "stale", description="Meanwhile, go on with the old plan, or send no control."
    )
    first_control: str | None = Field(
        None, description="What the plant applies until a control arrives. By default the first."
    )
    log_messages: bool = Field(False, description="Keep a table of every message and its fate.")

    @property
    def instant(self) -> bool:
        links = (self.output, self.estimate, self.control)
        return all(link.perfect for link in links) and not self.estimator_steps + self.planner_steps
