"""`compare`: is this policy good, and better than the rule in use?"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from adaptctl.api.cross_validation import replay_of
from adaptctl.api.recent_log import read_recent
from adaptctl.errors import InputError
from adaptctl.formats.roles import Wanted
from adaptctl.formats.timeline import Timeline
from adaptctl.progress import Progress, silent
from adaptctl.results.comparison.assembly import Comparison, compared
from adaptctl.results.fit.states import BEFORE
from adaptctl.scenario.load import load, naming
from adaptctl.scenario.scenario import Scenario


def compare(
    scenario: Scenario | str | Path,
    settings: Mapping[str, Any] | None = None,
    *,
    log: Any = None,
    output: Wanted | None = None,
    control: Any = None,
    timing: str | None = None,
    sequence: Any = None,
    time: Any = None,
    in_order: bool = False,
    to_failure: bool = False,
    progress: Progress = silent,
) -> Comparison:
    """Set the scenario's controller, its greedy form and its rules beside the best possible.

    Each is planned on the scenario's model and then frozen. Dotted `settings` override the
    scenario, as in {"compare.baseline": "monthly"}. The model is first checked against any
    `log`, which is given as for `fit`. Where its units, or else those of the fit's own log, ran to
    their end, the policies are replayed on them, and that is the `headline`.
    """
    source, scenario = scenario, load(scenario, settings)
    check, named, model = None, None, scenario.model
    if log is not None:
        from adaptctl.analysis.model_check.check import check_on_another_log

        progress("Checking the model", 0, None)
        timeline = Timeline(time, in_order, to_failure=to_failure)
        named, _ = read_recent(scenario, log, output, control, sequence, timing, timeline)
        check = check_on_another_log(model, named.log, scenario.initial_is == BEFORE)
    elif (
        in_order
        or to_failure
        or any(x is not None for x in (output, control, timing, sequence, time))
    ):
        raise InputError("log: is missing, though its columns are described. Give --log")
    with naming(source):
        replay, not_replayed = replay_of(scenario, named, progress)
        return compared(scenario, progress, check, replay, not_replayed)
