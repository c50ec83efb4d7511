"""`adaptctl compare`."""

from adaptctl.cli import common


def command(
    scenario: common.ScenarioArgument,
    out: common.OutOption = None,
    assignments: common.SetOption = None,
    as_json: common.JsonOption = False,
    report: common.ReportOption = True,
) -> None:
    """Set the controller beside the rules in use and the best possible; export its policy."""
    common.check_out(out)
    with common.progress_bar() as progress:
        from adaptctl.api.compare import compare
        from adaptctl.scenario.overrides import parse_assignments

        result = compare(scenario, parse_assignments(assignments), progress=progress)
    common.deliver(result, as_json, out, report)
