"""What `recommend` found."""

from dataclasses import dataclass, field

from adaptctl.arrays import Floats
from adaptctl.errors import InputError
from adaptctl.formats.record import to_csv
from adaptctl.results.controller import PolicySettings
from adaptctl.results.recent_log import RecentLogResult


@dataclass(kw_only=True, eq=False)
class SequenceAdvice:
    sequence: str
    control: str
    q: Floats
    belief: Floats | None  # given the whole log, unless that is impossible
    control_at_belief: str | None
    ended: bool = False
    ends_strangely: bool
    steps: int
    rules: dict[str, str]  # what each would do
    rules_counting_from_first_row: list[str]

    @property
    def margin(self) -> float:
        """How much more the next best control costs."""
        best, second = sorted(self.q)[:2]
        return float(second - best)


@dataclass(kw_only=True, eq=False, repr=False)
class Recommendation(RecentLogResult):
    """Its table has a row for each sequence of the log, the most urgent first."""

    kind = "recommendation"
    sole_control: str | None = field(metadata={"key": "control"})
    sequences: list[SequenceAdvice]
    control_names: tuple[str, ...] = field(metadata={"key": "controls"})
    rules: dict[str, str]
    impossible: str | None
    controller: PolicySettings
    nodes: int | None = None  # of the graph that Q looks ahead to, without a horizon or window
    plan_gap: float | None
    usual_control: str | None = None  # the log's commonest

    @property
    def control(self) -> str:
        """The recommended control, for a log of one sequence."""
        if self.sole_control is None:
            raise InputError("the log has several sequences; use `controls` or `to_pandas()`")
        return self.sole_control

    @property
    def controls(self) -> dict[str, str]:
        """The recommended control, by sequence."""
        return {row.sequence: row.control for row in self.sequences}

    @property
    def by_urgency(self) -> list[SequenceAdvice]:
        return [self.sequences[k] for k in self.urgency] or self.sequences

    def _files(self) -> dict[str, str | bytes]:
        return {"recommendations.csv": to_csv(self.tables["recommendations"])}


STORED = Recommendation
