"""Every example in the manual runs, and its references match the code."""

import re
import shlex
import tomllib

import jsonschema
import pytest

import adaptctl
from adaptctl.formats.record import strict
from adaptctl.scenario.bundled import bundled
from tests.product.references import DOCS, PAGES, page

MANUAL = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


def blocks(path):
    """In order. Those marked `console` or `py` need data or a cluster, and are not run."""
    return re.findall(r"^```(python|sh|toml)\n(.*?)^```", path.read_text("utf-8"), re.S | re.M)


def prose(path):
    return re.sub(r"(?ms)^```.*?^```", "", path.read_text("utf-8"))


def anchors(path):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(path))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", list(filter(blocks, MANUAL)), ids=lambda path: path.stem)
def test_examples_run(path, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for language, code in blocks(path):
        if language == "python":
            exec(compile(code, path.name, "exec"), names)
        elif language == "toml":
            tomllib.loads(code)
            if named := re.match(r"# (\S+\.toml)\n", code):
                (tmp_path / named[1]).write_text(code, encoding="utf-8")
        else:
            for line in re.findall(r"(?m)^adaptctl (.*)", code.replace("\\\n", " ")):
                done = cli(*shlex.split(line, comments=True))
                assert done.status == 0, (line, done.err)


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for path in MANUAL:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(path)):
            target = path.parent / file if file else path
            assert target.exists(), (path.name, file)
            assert not anchor or anchor in anchors(target), (path.name, file, anchor)
    readme = MANUAL[0].read_text(encoding="utf-8")
    assert [path.name for path in MANUAL[1:] if f"docs/{path.name}" not in readme] == []


@pytest.mark.parametrize("name", PAGES)
def test_references_are_current(name):
    assert (DOCS / name).read_text(encoding="utf-8") == page(name), (
        "run python -m tests.product.references"
    )


def test_the_schema_accepts_every_bundled_scenario_and_not_a_typo(cli):
    validator = jsonschema.Draft202012Validator(cli("schema").json())
    validator.check_schema(validator.schema)
    for path in bundled().values():
        validator.validate(tomllib.loads(path.read_text(encoding="utf-8")))
    validator.validate({"controller": {"cooling": True}, "study": {"sample": {"a.b": [1, 2]}}})
    assert not validator.is_valid({"controller": {"temperature": -1}})
    assert not validator.is_valid({"controller": {"horizn": 4}})
    assert not validator.is_valid({"controller": {"horizon": 0}})
    assert strict(adaptctl.schema()) == validator.schema


def test_new_never_overwrites(cli, tmp_path):
    assert cli("new", tmp_path / "mine").status == 0
    assert adaptctl.load(tmp_path / "mine.toml").model.states == ("good", "worn")
    (tmp_path / "mine.toml").write_text("# edited")
    assert cli("new", tmp_path / "mine.toml").status == 2
    assert (tmp_path / "mine.toml").read_text() == "# edited"
