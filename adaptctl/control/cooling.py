"""The temperature's schedule: a loop explores first, and then stops paying for it."""

import math
from typing import NamedTuple

from pydantic import Field

from adaptctl.jit import inner
from adaptctl.settings import Finite, Integer, Settings


class CoolingSettings(Settings):
    start: Finite | None = Field(
        None, gt=0, description="The first temperature. By default 20% of the cost span."
    )
    steps: Integer = Field(20_000, ge=1, description="Steps over which the excess heat halves.")


class Schedule(NamedTuple):
    start: float
    end: float
    steps: float


def new_schedule(cooling: CoolingSettings | None, temperature: float, span: float) -> Schedule:
    if cooling is None:
        return Schedule(temperature, temperature, 1.0)
    start = 0.2 * span if cooling.start is None else cooling.start
    return Schedule(max(start, temperature), temperature, float(cooling.steps))


@inner
def temperature_at(schedule: Schedule, step: int) -> float:
    excess = (schedule.start - schedule.end) * math.exp(-math.log(2) * step / schedule.steps)
    return schedule.end + excess


@inner
def next_cooling(schedule: Schedule, step: int) -> int:
    """The temperature falls in stairs, so that a policy once computed serves for a while."""
    return 2**62 if schedule.start == schedule.end else step + 1 + int(schedule.steps / 50)
