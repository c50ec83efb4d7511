"""`forecast`: the states and outputs ahead, and remaining life, from a recent log."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from adaptctl.api.recent_log import read_recent
from adaptctl.formats.roles import Wanted
from adaptctl.formats.timeline import Timeline
from adaptctl.model import checks
from adaptctl.progress import Progress, silent
from adaptctl.results.forecast.assembly import MAX_AHEAD, foreseen, held_control
from adaptctl.results.forecast.result import Forecast
from adaptctl.scenario.load import load, naming
from adaptctl.scenario.scenario import Scenario
from adaptctl.scenario.takeover import taking_over


def forecast(
    scenario: Scenario | str | Path,
    log: Any,
    output: Wanted | None = None,
    *,
    ahead: int = 10,
    under: str | None = None,
    control: Any = None,
    timing: str | None = None,
    sequence: Any = None,
    time: Any = None,
    in_order: bool = False,
    settings: Mapping[str, Any] | None = None,
    progress: Progress = silent,
) -> Forecast:
    """The states and outputs for `ahead` steps after each sequence, and its remaining life.

    The log is given as for `recommend`. The policy acts, unless `under` names a control to hold.
    """
    ahead = checks.whole(ahead, "ahead", 1, MAX_AHEAD)
    source, scenario = scenario, load(scenario, settings)
    with naming(source):
        scenario = taking_over(scenario)
    under = held_control(scenario, under)
    progress("Reading the log", 0, None)
    timeline = Timeline(time, in_order)
    named, name = read_recent(scenario, log, output, control, sequence, timing, timeline)
    return foreseen(scenario, source, named, ahead, under, name, timing, progress)
