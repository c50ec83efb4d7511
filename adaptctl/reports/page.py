"""The self-contained HTML page of a result, and its figures as files."""

from base64 import b64encode
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from adaptctl import __version__
from adaptctl.formats.record import Record, make_folder, write_file
from adaptctl.reports.findings import findings_of, plots_of


@cache
def _templates() -> Environment:
    loader = PackageLoader("adaptctl.reports")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)


def notebook_html(record: Record) -> str:
    return (
        _templates().get_template("findings.html").render(findings=findings_of(record), figures=[])
    )


def write_report(folder: Path, record: Record, pdf: bool = False) -> Path:
    """Write report.html, and each figure into figures/ as SVG (and PDF, if asked)."""
    figures = []
    for name, plot in plots_of(record).items():
        make_folder(folder / "figures")
        drawing = plot.render("svg")
        write_file(folder / "figures" / f"{name}.svg", drawing)
        if pdf:
            write_file(folder / "figures" / f"{name}.pdf", plot.render("pdf"))
        figures.append({"caption": plot.caption, "svg": b64encode(drawing).decode()})
    page = _templates().get_template("page.html")
    html = page.render(findings=findings_of(record), figures=figures, version=__version__)
    write_file(folder / "report.html", html)
    return folder / "report.html"
