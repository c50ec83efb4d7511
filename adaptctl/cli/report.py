from pathlib import Path
from typing import Annotated

import typer

from adaptctl.cli import common


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that --out wrote.")],
    pdf: Annotated[bool, typer.Option("--pdf", help="Save each figure as PDF too.")] = False,
    as_json: common.JsonOption = False,
) -> None:
    """Write report.html, one self-contained page, for a stored result."""
    from adaptctl.api.report import report
    from adaptctl.formats.record import to_json

    page = report(folder, pdf)
    print(to_json({"report": str(page)}) if as_json else page)
