"""Every kind of result, with awkward names: in the terminal, in files, and in a real browser."""

import csv
import os
import shutil
import subprocess
from base64 import b64decode
from html.parser import HTMLParser
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.text import Text

import adaptctl
from adaptctl.results.labels import label_points
from adaptctl.results.style import new_figure, paper_style
from tests.models import MACHINE, MACHINE_COSTS

STATES, CONTROLS, OUTPUTS = (
    ["<b>worn</b>", "=1+1"],
    ["$5 or $6", "[red]@x"],
    ["état usé", "_a", "-2+3"],
)
TITLE = "<script>document.title = 'ran'</script> & co"
KINDS = ("run", "solve", "diagnose", "fit", "compare", "recommend", "forecast", "study")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A function from a command to its result and folder, each made once."""
    root, made = tmp_path_factory.mktemp("results"), {}
    outputs = adaptctl.Categorical(MACHINE.emission[0], OUTPUTS)
    scenario = adaptctl.Scenario(
        adaptctl.Model(MACHINE.transition, outputs, states=STATES, controls=CONTROLS),
        MACHINE_COSTS,
        title=TITLE,
        controller={"horizon": 4, "window": 2, "temperature": 0.5},
        estimator={"blur": 0.3},
        rules={"=every": {"control": CONTROLS[1], "every": 8}},
        run={"steps": 2000},
    )
    columns = {"output": "output", "control": "control", "timing": "control-first"}
    study = {"study": {"replicates": 3, "vary": {"controller.control": CONTROLS}}}

    def log():
        return get("run")[0].to_pandas()

    commands = {
        "run": lambda: adaptctl.run(scenario),
        "solve": lambda: adaptctl.solve(scenario),
        "diagnose": lambda: adaptctl.diagnose(scenario),
        "fit": lambda: adaptctl.fit(log(), guess=scenario, **columns),
        "compare": lambda: adaptctl.compare(scenario),
        "recommend": lambda: adaptctl.recommend(scenario, log(), **columns),
        "forecast": lambda: adaptctl.forecast(scenario, log(), under=CONTROLS[0], **columns),
        "study": lambda: adaptctl.study(scenario, study, workers=1),
    }

    def get(kind):
        if kind not in made:
            result = commands[kind]()
            made[kind] = result, result.save(root / kind)
        return made[kind]

    return get


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.tags, self.sources = "", set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def rendered(page, profile):
    """The document as a browser holds it after loading the page."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("Chromium is not on PATH")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={profile}", page.as_uri()]
    return subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()


@pytest.mark.parametrize("kind", KINDS)
def test_names_stay_text_everywhere(stored, kind, tmp_path):
    result, folder = stored(kind)
    assert any(name in repr(result) for name in CONTROLS)
    assert "script" not in Page(result._repr_html_()).tags
    for file in folder.rglob("*.csv"):
        cells = {cell for row in csv.reader(file.open(encoding="utf-8")) for cell in row}
        assert not cells & {"=1+1", "-2+3", "=every"}, file
    assert repr(adaptctl.open_result(folder)) == repr(result)

    page = Page(rendered(folder / "report.html", tmp_path))
    assert any(name in page.text for name in CONTROLS) and "script" not in page.tags
    assert all(source.startswith("data:image/svg+xml;base64,") for source in page.sources)
    drawings = [
        ElementTree.fromstring(b64decode(source.partition(",")[2])) for source in page.sources
    ]
    assert len(drawings) == len(list(folder.glob("figures/*.svg")))
    html = (folder / "report.html").read_text("utf-8")
    assert html[: html.index("<figure>")].count("<section") == 1  # the picture follows the verdict
    words = " ".join("".join(drawing.itertext()) for drawing in drawings)
    assert "mathdefault" not in words
    if kind not in ("recommend", "forecast"):
        assert CONTROLS[0] in words


def test_a_name_cannot_drive_the_terminal(cli):
    printed = cli("solve", "machine-repair", "--set", r'title="a\u001b[2Jb"').out
    assert "\x1b" not in printed and r"a\x1b[2Jb" in printed


def test_report_rewrites_the_page_and_names_damage(stored, cli, tmp_path):
    folder = shutil.copytree(stored("run")[1], tmp_path / "run")
    page = (folder / "report.html").read_bytes()
    (folder / "report.html").unlink()
    assert cli("report", folder, "--pdf").status == 0
    assert (folder / "report.html").read_bytes() == page
    assert (folder / "figures" / "learning.pdf").read_bytes().startswith(b"%PDF")
    for name, content, words in [
        ("costs.parquet", "x", "costs.parquet: is damaged"),
        ("manifest.json", '{"format_version": 2}', "Upgrade adaptctl"),
    ]:
        (folder / name).write_text(content)
        refused = cli("report", folder)
        assert refused.status == 2 and words in refused.err


def test_a_long_run_is_a_small_page(tmp_path):
    adaptctl.run(
        "machine-repair", {"run.steps": 3_000_000, "run.trace_every": 1000}, out=tmp_path / "r"
    )
    assert (tmp_path / "r" / "report.html").stat().st_size < 400_000


def test_labels_of_crowded_points_do_not_overlap():
    x, y = np.random.default_rng(0).normal(size=(2, 12)) * 0.02
    with paper_style():
        figure, axes = new_figure(height=3.6)
        axes.set(xlim=(-1, 1), ylim=(-1, 1))
        label_points(axes, x, y, {k: "cell " + "0" * (k % 7) for k in range(12)})
        figure.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for text in axes.texts]
    assert len(boxes) == 12 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))
