"""What `forecast` found."""

from dataclasses import dataclass

from adaptctl.arrays import Floats
from adaptctl.formats.record import to_csv
from adaptctl.results.recent_log import RecentLogResult

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)


@dataclass(kw_only=True, eq=False)
class RemainingLife:
    """Steps from the last row until a terminal state is entered; inf if that may never happen."""

    mean: float
    quantiles: dict[str, float]  # by level, from "0.05" to "0.95"; NaN if out of reach


@dataclass(kw_only=True, eq=False)
class SequenceForecast:
    """Each array but `belief` has a row for each step ahead, from 1."""

    sequence: str
    belief: Floats  # at the last row
    ended: bool
    ends_strangely: bool
    states: Floats
    controls: Floats  # the chance of each, on the way to that step
    outputs: Floats
    output_means: dict[str, Floats]  # of each reading, given that there is one
    expected_cost: float | None  # over all the steps, undiscounted
    failure_chance: float | None  # within all the steps
    failure_chances: Floats | None  # within each number of them
    remaining_life: RemainingLife | None


@dataclass(kw_only=True, eq=False, repr=False)
class Forecast(RecentLogResult):
    """`forecasts` follows the log's order. Its table has a row for each, the most urgent first."""

    kind = "forecast"
    ahead: int
    under: str | None  # the control that is held; or else the policy acts
    nodes: int | None  # of the policy's graph
    policy_gap: float | None  # where it is not proven to be near the best
    forecasts: list[SequenceForecast]
    controls: tuple[str, ...]
    outputs: tuple[str, ...]
    terminal: tuple[str, ...]
    renewed: bool
    time_step: float | None

    def _files(self) -> dict[str, str | bytes]:
        return {"forecasts.csv": to_csv(self.tables["forecasts"])}


STORED = Forecast
