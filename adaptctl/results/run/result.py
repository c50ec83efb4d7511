"""What a finished run states. The fields are the keys of its summary."""

import math
from dataclasses import dataclass, field

from adaptctl.analysis.regret.parts import CostCheck, RegretCauses
from adaptctl.arrays import Ints, ModelArrays
from adaptctl.results.controller import PolicySettings
from adaptctl.results.result import Result


@dataclass
class Baseline:
    """The controller given the true model, on the same random numbers."""

    exact: bool
    gap: float
    average_cost: float
    excess: float
    second_half_excess: float
    second_half_error: float


@dataclass
class LastPlan:
    method: str
    cost: float
    informed_cost: float
    margin: float
    worse: bool | None
    other_cells: bool = False


@dataclass(kw_only=True, eq=False)
class ControllerUse(PolicySettings):
    energy: str
    exploration: str | None = None
    plans: int
    uses: Ints
    inexact_plans: int = 0
    cooled: tuple[float, float] | None = None  # the first and last temperatures


@dataclass
class LastRow:
    """Of the table `diagnostics`."""

    step: int
    average_cost: float
    recent_cost: float
    predicted_cost: float | None
    parameter_rmse: float
    temperature: float | None
    reason: str
    smallest_probability: float | None
    second_eigenvalue: float | None
    visit_distance: float | None
    skipped: str
    cost_deviation: float | None = None
    asymptotic_variance: float | None = None
    settling_steps: float | None = None
    run_cost: float | None = None


@dataclass
class EpisodeMeans:
    """Of the episodes that ended. A cost is discounted from its episode's start."""

    count: int
    steps: float
    cost: float
    error: float  # the standard error of `cost`


@dataclass
class NamedEstimate:
    """Of one of the model's `[parameters]`. What is not known is NaN."""

    estimate: float
    standard_error: float
    truth: float


@dataclass
class VisitedRows:
    """The error in the transitions of the (control, state) pairs that the run lately met often."""

    rows: int
    first_rmse: float
    rmse: float


@dataclass
class ChangeTimes:
    at: int
    over: int


@dataclass(kw_only=True, eq=False, repr=False)
class StoredRun(Result):
    kind = "run"
    title: str
    steps: int
    seed: int
    replicate: int
    engine: str
    seconds: float
    logging_seconds: float
    trace_every: int
    states: tuple[str, ...]
    controls: tuple[str, ...]
    outputs: tuple[str, ...]
    emission_columns: tuple[str, ...] = ()  # of several sensors
    family: str
    own: dict[str, str]
    has_costs: bool
    costs_are_negated_rewards: bool
    average_cost: float
    second_half_cost: float
    second_half_error: float  # NaN where the run is too short for one
    forbidden: bool = False  # whether a cost of inf was paid
    settling_steps: float | None = None
    optimum: float = math.nan  # the best policy's cost a step (or an episode), without a discount
    optimum_bound: float = math.nan  # no policy costs less
    optimum_criterion: str = ""
    regret: float = math.nan  # in all
    approximate_regret: bool = False  # it is against the best policy found, which is not proven
    regret_causes: RegretCauses | None = None
    too_short: list[str] = field(default_factory=list)  # "horizon", "window": if it loses much
    no_regret: str = ""  # why it is NaN
    cost_check: CostCheck | None = None  # where the truth is not known
    episodes: EpisodeMeans | None = None  # only with terminal states
    baseline: Baseline | None
    reach_steps: int = 0
    last_plan: LastPlan | None = None
    controller: ControllerUse
    estimator: str
    sees_costs: bool = False
    from_nothing: bool = False
    given_truth: bool
    estimate_arrays: ModelArrays = field(metadata={"key": "estimate"})
    truth: ModelArrays | None
    scenario_model: ModelArrays | None = None  # in place of the truth, beside a user's own plant
    parameter_rmse: float
    first_rmse: float
    aligned_rmse: float
    visited: VisitedRows | None = None  # only for a sparse guess, most of whose rows no run meets
    labels_swapped: bool
    label_order: tuple[int, ...]
    seldom_used: list[str]
    variances_at_floor: list[str]
    impossible_outputs: int | None
    set_aside: int = 0
    parameters: dict[str, NamedEstimate] | None = None  # those that were learned
    ruled_out: list[str] = field(default_factory=list)  # controls that might always be forbidden
    standard_errors: ModelArrays | None
    unidentified: list[str] | None
    on_boundary: list[str] | None = None
    primitive: bool | None
    ergodic: bool | None
    chain: LastRow
    departures: list[str]
    changes: list[ChangeTimes]
    messages: dict[str, dict[str, int]] | None
    exact: bool
    gap: float


STORED = StoredRun
