"""What a comparison found."""

import math
from dataclasses import dataclass, field

from adaptctl.analysis.comparison import parts
from adaptctl.analysis.model_check.outcome import ModelCheck
from adaptctl.analysis.objective import AVERAGE, Objective
from adaptctl.results.controller import PolicySettings
from adaptctl.results.result import Result


@dataclass(kw_only=True, eq=False, repr=False)
class StoredComparison(Result):
    kind = "comparison"
    title: str
    headline: parts.Headline | None = None  # None with no rule and no replay to set against
    replay: parts.Replay | None = None
    not_replayed: str | None = None  # why, where the model's units end
    controller: PolicySettings
    start: dict[str, float]
    discount: float
    costs_are_negated_rewards: bool = False
    departures: list[str]
    left_out: list[str]  # the departures that even the table of policies leaves out
    criterion: str = AVERAGE  # of every value and saving
    criterion_gamma: float = math.inf
    level: float
    baseline: str
    policies: list[parts.ComparedPolicy]
    savings: list[parts.GreedySaving]
    uncertainty: parts.PlantDraws | None
    simulated_steps: int | None
    missing: float = 0.0  # the chance of a missing output, that the greedy policy is planned for
    plan_gap: float | None
    bound: float = math.nan  # under the criterion
    lower_bound: float
    rate_lower_bound: float
    bound_tolerance: float = math.nan
    best: parts.BestPolicy | None = None
    best_found: float | None
    losses: parts.Losses | None
    export: parts.ExportedPolicy | None
    episodes: parts.Episodes | None
    failed_checks: list[str] = field(default_factory=list)  # of the model, against any log
    model_check: ModelCheck | None = None  # against a log that was given

    def __post_init__(self) -> None:
        if math.isnan(self.bound_tolerance):  # release 0.1.0 did not store it
            self.bound_tolerance = 1e-6 * abs(self.lower_bound)
        if math.isnan(self.bound):  # nor this
            self.bound = self.lower_bound

    @property
    def objective(self) -> Objective:
        return Objective(self.criterion, self.criterion_gamma)

    def policy(self, name: str) -> parts.ComparedPolicy:
        return {row.name: row for row in self.policies}[name]


STORED = StoredComparison
