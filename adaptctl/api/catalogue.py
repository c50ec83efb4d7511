"""Starting points: the bundled scenarios, a new file to edit, and the schema that editors use."""

import tomllib
from pathlib import Path
from typing import Any

from adaptctl.errors import InputError, suggest
from adaptctl.formats.record import make_folder, to_json, write_file
from adaptctl.scenario.bundled import bundled, bundled_folder

SCHEMA_FILE = "adaptctl.schema.json"
TEMPLATE = "template"
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


def scenarios() -> list[dict[str, str]]:
    """The name, kind and title of each bundled scenario and study."""
    found = []
    for name, path in bundled().items():
        document = tomllib.loads(path.read_text(encoding="utf-8"))
        kind = "study" if "study" in document else "scenario"
        found.append({"name": name, "kind": kind, "title": document["title"]})
    return sorted(found, key=lambda row: (row["kind"], row["name"] != "machine-repair"))


def schema() -> dict[str, object]:
    """The JSON Schema of scenario files."""
    from adaptctl.scenario.schema import ScenarioFile

    dialect = "https://json-schema.org/draft/2020-12/schema"
    found = _with_standard_bounds(ScenarioFile.model_json_schema())
    return {"$schema": dialect, **found, "title": "adaptctl scenario"}


def _with_standard_bounds(node: Any) -> Any:
    """pydantic leaves its own names on the bounds of a field that also has a validator."""
    if isinstance(node, dict):
        return {_BOUNDS.get(key, key): _with_standard_bounds(item) for key, item in node.items()}
    return [*map(_with_standard_bounds, node)] if isinstance(node, list) else node


def new(path: str | Path, like: str = TEMPLATE) -> list[Path]:
    """Write a commented copy of a bundled scenario, its sample logs, and the schema."""
    known, path = bundled(), Path(path)
    if like not in known:
        raise InputError(f"there is no bundled scenario '{like}'. {suggest(like, known)}")
    if path.suffix.lower() != ".toml":
        path = Path(f"{path}.toml")
    files = {path: f"#:schema ./{SCHEMA_FILE}\n".encode() + known[like].read_bytes()}
    files |= {
        path.parent / log.name: log.read_bytes() for log in bundled_folder().glob(f"{like}-*.csv")
    }
    for file, content in files.items():
        if file.exists() and (file == path or not file.is_file() or file.read_bytes() != content):
            raise InputError(f"{file}: already exists. Choose another name, or remove it first")
    if not (path.parent / SCHEMA_FILE).exists():
        files[path.parent / SCHEMA_FILE] = to_json(schema()).encode()
    make_folder(path.parent)
    for file, content in files.items():
        write_file(file, content)
    return list(files)
