"""What a fit found, as it is stored."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from adaptctl.analysis.model_check.outcome import ModelCheck
from adaptctl.arrays import Floats, ModelArrays
from adaptctl.formats.record import strict
from adaptctl.model.families import BY_NAME
from adaptctl.model.families.contract import Column
from adaptctl.results.result import Result


@dataclass(kw_only=True, eq=False)
class StateCount:
    states: int  # less the terminal ones
    log_likelihood: float
    free_parameters: int
    bic: float
    held_out_log_likelihood: float | None
    converged: bool


@dataclass(kw_only=True, eq=False, repr=False)
class FitResult(Result):
    """Tables have the control first. A row of `emission` holds probabilities, or `readings`."""

    kind = "fit"

    log_likelihood: float
    converged: bool  # to a maximum; one pass of an online estimator makes no such claim
    aic: float
    bic: float
    free_parameters: int
    log: str | None
    columns: dict[str, str]
    timing: str | None
    rows: int
    sequences: int
    missing: int
    set_aside: int = 0
    first_set_aside: list[dict[str, Any]] = field(default_factory=list)
    family: str
    states: list[str]
    controls: list[str]
    outputs: list[str]
    labels: str  # of the states: "observed", "guess" or "rising"
    known: list[str]
    shared_variance: bool
    noise: Floats | None
    initial: Floats
    initial_is: str
    transition: Floats
    emission: Floats
    standard_errors: ModelArrays | None
    boundary: list[str] | None
    unidentified: list[str] | None
    errors_declined: bool
    method: str
    parameters: dict[str, float] = field(default_factory=dict)  # named ones, if the model has any
    parameter_errors: dict[str, float] = field(default_factory=dict)
    # Of several sensors: each one's family and scenario keys, and the names of emission's columns.
    sensors: dict[str, dict[str, Any]] = field(default_factory=dict)
    emission_columns: list[str] = field(default_factory=list)
    correlations: Floats | None = None  # by state, among the Gaussian sensors
    held_columns: list[str] = field(default_factory=list)  # spreads at a floor in some state
    dropped: list[str] = field(default_factory=list)  # constant columns
    terminal: list[str] = field(default_factory=list)
    ended: int = 0  # sequences; the others just stop
    exact_ends: bool = True
    skipped: int = 0  # steps in gaps, which count among the rows and the missing
    time_step: float | None = None
    dated: bool = False  # then time is in days
    intensity: Floats | None = None
    intensity_errors: Floats | None = None
    chain: bool = False
    resets: list[str] = field(default_factory=list)
    stages: dict[str, int] = field(default_factory=dict)  # by state, if any has several
    stages_would_help: bool = False
    offsets: Floats | None = None  # (factors, N, sensors), if each unit has its own
    state_counts: list[StateCount] = field(default_factory=list)  # where a range was tried
    poisson_bic: float | None = None  # where the outputs could be counts
    model_check: ModelCheck | None = None  # release 0.1.0 made none
    # Of a batch fit:
    start: str | None = None
    iterations: int = 0
    seed: int | None = None
    restarts: list[float] = field(default_factory=list)
    variance_floor: float | None = None
    at_variance_floor: list[str] = field(default_factory=list)
    # Of an online estimator's pass:
    impossible: int = 0
    unused: int = 0

    @property
    def readings(self) -> tuple[Column, ...]:
        """The columns of `emission`, such as level and variance; none for named outputs."""
        return () if self.sensors else BY_NAME[self.family].columns

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The object that `--json` prints. Each column of readings is also under its own key."""
        summary = dict(strict(self))
        for own in filter(None, (summary, summary["standard_errors"])):
            for c, column in enumerate(self.readings):
                own[column.key] = [row[c] for row in own["emission"][0]]
        return summary


STORED = FitResult
