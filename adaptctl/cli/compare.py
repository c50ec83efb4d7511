"""`adaptctl compare`."""

from pathlib import Path
from typing import Annotated

import typer

import adaptctl
from adaptctl.cli import common


def command(
    scenario: common.ScenarioArgument,
    log: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A log to check the model against, and to replay."),
    ] = None,
    output: Annotated[str | None, typer.Option(metavar="COLUMN", help="Its outputs.")] = None,
    control: Annotated[str | None, typer.Option(metavar="COLUMN", help="Its controls.")] = None,
    timing: common.TimingOption = None,
    sequence: common.SequenceOption = None,
    time: common.TimeOption = None,
    in_order: common.InOrderOption = False,
    to_failure: Annotated[
        bool, typer.Option("--to-failure", help="Each of its sequences ends in failure.")
    ] = False,
    out: common.OutOption = None,
    assignments: common.SetOption = None,
    as_json: common.JsonOption = False,
    report: common.ReportOption = True,
) -> None:
    """Set the controller beside the rules in use and the best possible; export its policy."""
    with common.working(assignments, out) as (settings, progress):
        result = adaptctl.compare(
            scenario,
            settings,
            log=log,
            output=output,
            control=control,
            timing=timing,
            sequence=sequence,
            time=time,
            in_order=in_order,
            to_failure=to_failure,
            progress=progress,
        )
    common.deliver(result, as_json, out, report)
