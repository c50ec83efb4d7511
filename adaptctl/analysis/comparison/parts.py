"""The parts of a comparison, as its result holds them."""

import math
from dataclasses import dataclass, field

from adaptctl.markov.reach import Reach

CONTROLLER, GREEDY = "controller", "greedy"  # the two policies that every comparison has
GRAPH, BEST_AGE, TO_THE_END = "greedy graph", "best age", "to the end"  # only in a replay
WITHIN = 0.01  # of the stake: what the graph that is handed over may cost above the best


@dataclass(kw_only=True)
class PolicyCosts:
    average_cost: float
    reachable_cost: float = math.nan  # the same, or a run's where the long run is out of reach
    risk_sensitive_rate: float | None

    def __post_init__(self) -> None:
        if math.isnan(self.reachable_cost):  # release 0.1.0 did not store it
            self.reachable_cost = self.average_cost


@dataclass(kw_only=True)
class Saving:
    saving: float
    saving_interval: tuple[float, float]
    chance_of_saving: float | None  # on plants drawn from a fit's uncertainty


@dataclass(kw_only=True)
class GreedySaving(Saving):
    against: str
    with_unidentified_held: Saving | None


@dataclass(kw_only=True)
class ComparedPolicy(Saving, PolicyCosts):
    """Its value, and its saving against the baseline, are under the comparison's criterion."""

    name: str
    description: str
    reach: Reach | None = None
    interval: tuple[float, float]  # of the average cost
    value: float = math.nan
    value_interval: tuple[float, float] = (math.nan, math.nan)
    method: str
    converged: bool
    error: float
    closed_classes: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if math.isnan(self.value):  # release 0.1.0 ranked by the average cost
            self.value, self.value_interval = self.reachable_cost, self.interval


@dataclass(kw_only=True)
class ReplayedPolicy:
    name: str
    description: str
    value: float
    interval: tuple[float, float]
    greedy_saving: float  # against this policy
    greedy_saving_interval: tuple[float, float]
    stopped: int  # units; the others ended, or the log left them first
    ended: int
    censored: int


@dataclass(kw_only=True)
class Replay:
    """What policies would have cost on the units of a log, under a risk-neutral `criterion`."""

    criterion: str
    of_the_fit: bool  # or else the log is one that was given
    units: int
    ended: int
    cut_short: int  # by a control of the log
    folds: int
    refits: int | None  # None where it is not known which units the model was fitted to
    best_age: float  # on all the units
    baseline: str
    policies: list[ReplayedPolicy]
    left_out: list[str]  # the policies that the log cannot score
    costs_are_inferred: bool  # from the model's belief in a hidden state

    def policy(self, name: str) -> ReplayedPolicy:
        return {row.name: row for row in self.policies}[name]


@dataclass(kw_only=True)
class Headline:
    """The greedy policy against the baseline: by a replay if there is one, or else on the model."""

    basis: str  # "replay" or "model"
    cost: float
    against: str
    against_cost: float
    saving: float
    saving_interval: tuple[float, float]
    established: bool  # the interval is above zero, and rests on no model that failed its check


@dataclass(kw_only=True)
class PlantDraws:
    draws: int
    optimism: float | None
    unidentified: list[str]
    simulated: list[str]
    steps: int


@dataclass(kw_only=True)
class TemperatureLoss:
    loss: float
    criterion: str
    matters: bool


@dataclass(kw_only=True)
class Alternative:
    """Another horizon and window, and what is lost without them."""

    horizon: int | float
    window: int | str
    value: float
    loss: float
    matters: bool
    method: str


@dataclass(kw_only=True)
class Losses:
    criterion: str
    value: float
    scale: float
    worth_saying: float | None = None
    temperature: TemperatureLoss | None
    horizon: Alternative
    window: Alternative
    both: Alternative
    advice: Alternative | None
    horizon_too_short: bool
    window_too_short: bool
    bound: float
    out_of_reach: bool = False


@dataclass
class ExportedNode:
    control: str
    next: list[int | None]  # by output


@dataclass(kw_only=True)
class ExportedPolicy(PolicyCosts):
    window: int | str
    value: float | None = None  # under the comparison's criterion
    nodes: int
    complete: bool
    outputs: tuple[str, ...]
    graph: list[ExportedNode] | None  # only a small one


@dataclass(kw_only=True)
class BestPolicy:
    """Under the scenario's own criterion:  bound <= the least possible <= value."""

    criterion: str
    value: float  # of the best graph found
    nodes: int
    bound: float
    stake: float  # how far the costs that it pays lie from their median
    within: float  # the share of the stake that `smallest` may cost above it
    smallest: ExportedPolicy


@dataclass(kw_only=True)
class EpisodeCosts:
    name: str
    gamma: float | None  # at which it is the best plan
    criteria: list[float] | None  # by gamma
    gap: float | None
    first_control: str
    mean: float
    standard_deviation: float
    quantiles: dict[str, float]


@dataclass
class ControlRange:
    low: float = field(metadata={"key": "from"})
    high: float = field(metadata={"key": "to"})
    control: str


@dataclass
class Flips:
    """The best first control, as a state's probability goes from 0 to 1."""

    gamma: float
    state: str
    stretches: list[ControlRange]


@dataclass(kw_only=True)
class Episodes:
    steps: int
    skipped: bool = False
    of_new_unit: bool = False  # or else from the comparison's start
    count: int = 0
    gammas: list[float] = field(default_factory=list)
    policies: list[EpisodeCosts] = field(default_factory=list)
    flips: list[Flips] = field(default_factory=list)
