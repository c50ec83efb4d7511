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


def examples(path):
    """Python blocks, and lines of shell blocks that call adaptctl, in order."""
    for language, code in re.findall(
        r"^```(python|sh)\n(.*?)^```", path.read_text(encoding="utf-8"), re.S | re.M
    ):
        if language == "python":
            yield code
        else:
            lines = code.replace("\\\n", " ").splitlines()
            yield from (
                shlex.split(line, comments=True)[1:]
                for line in lines
                if line.startswith("adaptctl ")
            )


@pytest.mark.parametrize(
    "path", [path for path in MANUAL if any(examples(path))], ids=lambda path: path.stem
)
def test_examples_run(path, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for example in examples(path):
        if isinstance(example, str):
            exec(compile(example, path.name, "exec"), names)
        else:
            done = cli(*example)
            assert done.status == 0, (example, done.err)


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for path in MANUAL:
        prose = re.sub(r"(?ms)^```.*?^```", "", path.read_text(encoding="utf-8"))
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
            assert (path.parent / target).exists(), (path.name, target)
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
