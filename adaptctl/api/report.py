"""Stored results: opening them, and writing their page. Neither runs any user's code."""

from pathlib import Path

from adaptctl.api.result import Result
from adaptctl.errors import InputError
from adaptctl.formats.record import read_record
from adaptctl.reports.findings import findings_of


def open_result(folder: str | Path) -> Result:
    """The summary, tables and plots of any result folder."""
    record = read_record(Path(folder))
    try:
        findings_of(record)
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"{folder}: summary.json is damaged ({error!r})") from None
    return Result(record, Path(folder))


def report(folder: str | Path, pdf: bool = False) -> Path:
    """Write report.html in a result folder, and its figures as SVG (and PDF) in figures/."""
    from adaptctl.reports.page import write_report

    record = open_result(folder).record
    try:
        return write_report(Path(folder), record, pdf)
    except KeyError as error:
        raise InputError(f"{folder}: lacks the table or column {error}") from None
