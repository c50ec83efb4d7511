"""`recommend`: the next control, from a recent log."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from adaptctl.api.recent_log import read_recent
from adaptctl.formats.roles import Wanted
from adaptctl.formats.timeline import Timeline
from adaptctl.progress import Progress, silent
from adaptctl.results.recommendation.assembly import recommended
from adaptctl.results.recommendation.result import Recommendation
from adaptctl.scenario.load import load, naming
from adaptctl.scenario.scenario import Scenario
from adaptctl.scenario.takeover import ready_to_decide


def recommend(
    scenario: Scenario | str | Path,
    log: Any,
    output: Wanted | None = None,
    *,
    control: Any = None,
    timing: str | None = None,
    sequence: Any = None,
    time: Any = None,
    in_order: bool = False,
    settings: Mapping[str, Any] | None = None,
    progress: Progress = silent,
) -> Recommendation:
    """What the greedy policy, and each of the scenario's rules, would do after the last output.

    The log is given as for `fit`. The policy is planned on the scenario's model.
    """
    source, scenario = scenario, load(scenario, settings)
    with naming(source):
        scenario = ready_to_decide(scenario, dense=False)
    progress("Reading the log", 0, None)
    timeline = Timeline(time, in_order)
    named, name = read_recent(scenario, log, output, control, sequence, timing, timeline)
    return recommended(scenario, source, named, name, timing, progress)
