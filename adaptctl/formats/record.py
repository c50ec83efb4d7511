"""Results as plain data, and the versioned folder that stores them. Opening one runs no code."""

import json
import math
import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import Field, dataclass, field, fields, is_dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from adaptctl import __version__
from adaptctl.arrays import Table
from adaptctl.errors import DamagedFile, InputError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
MAX_INDENTED = 2_000_000  # bytes of JSON
LONG_TABLES = ("trace", "messages", "log")  # they can be long, so they are read only on request
LIBRARIES = ("numpy", "scipy", "numba", "networkx", "simpy")
_RESUMING = {
    "run": "Resume it with `adaptctl run {folder} --resume`",
    "study": "Resume it with `adaptctl study {folder}`",
}

# The metadata of a dataclass field that a summary leaves out.
UNLISTED: dict[str, bool] = {"listed": False}


@dataclass
class Record:
    """What a result folder holds. `kind` names the package of `adaptctl.results` that reads it."""

    kind: str
    summary: dict[str, Any]  # as `strict` returns it
    tables: dict[str, Table] = field(default_factory=dict)  # stored as NAME.parquet
    files: dict[str, str | bytes] = field(default_factory=dict)  # stored as they are; not reloaded


def listed_fields(kind: Any) -> dict[str, Field[Any]]:
    """By key in a summary: a field's name, or the "key" of its metadata where that is taken."""
    listed = (each for each in fields(kind) if each.metadata.get("listed", True))
    return {each.metadata.get("key", each.name): each for each in listed}


def strict(value: Any) -> Any:
    """Plain data for strict JSON: NaN becomes None, and infinities "inf" and "-inf"."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind == "f" and np.isfinite(value).all():
            return value.tolist()
        value = value.tolist()
    if is_dataclass(value):
        value = {key: getattr(value, each.name) for key, each in listed_fields(value).items()}
    if isinstance(value, Mapping):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def summary_json(summary: dict[str, Any]) -> str:
    """Of plain data. A long one goes on one line, many times faster than `json` can indent it."""
    from pydantic_core import PydanticSerializationError
    from pydantic_core import to_json as compact

    with suppress(PydanticSerializationError):  # such as a file's name that is not Unicode
        if len(text := compact(summary, inf_nan_mode="null")) > MAX_INDENTED:
            return text.decode()
    return to_json(summary)


def to_json(value: Any) -> str:
    return json.dumps(strict(value), indent=1, allow_nan=False, ensure_ascii=False)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write to, which becomes `path` only once it is whole and on the disk."""
    draft = path.with_name(f".{path.name}.part")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"{path}: cannot be written: {cause}. Earlier files are whole") from None
    finally:
        if draft.exists():
            draft.unlink()


def write_file(path: Path, content: str | bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def check_new_file(path: Path) -> None:
    """Call before long work too, so that a taken name is refused at once."""
    if path.exists() or path.is_symlink():
        raise InputError(f"{path}: already exists. Choose a new name, or remove this file first")
    if not path.parent.is_dir():
        raise InputError(f"{path}: cannot be written: there is no folder {path.parent}")


def write_new_file(path: str | Path, text: str) -> Path:
    check_new_file(Path(path))
    write_file(Path(path), text)
    return Path(path)


def write_table(path: Path, table: Table) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with replacing(path) as draft:
        pq.write_table(pa.table(table), draft, compression="zstd", write_page_checksum=True)


def read_arrow(path: Path) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            return file.read()
    except (OSError, ValueError, pa.ArrowException) as error:
        raise DamagedFile(f"{path}: is damaged or missing: {error}") from None


def read_table(path: Path) -> Table:
    table = read_arrow(path)
    return {name: table[name].to_numpy() for name in table.column_names}


def check_unused(folder: Path) -> None:
    """Call before long work too, so that a taken folder is refused at once."""
    if folder.exists() and (
        not folder.is_dir() or any(file.name != f".{MANIFEST}.part" for file in folder.iterdir())
    ):
        raise InputError(f"{folder}: already exists. Choose a new folder, or remove this one first")


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be created: {error.strerror}") from None


def start_folder(folder: Path, kind: str) -> None:
    """Claim a new or empty folder."""
    check_unused(folder)
    make_folder(folder)
    versions = {"adaptctl": __version__, "python": platform.python_version()}
    versions |= {library: version(library) for library in LIBRARIES}
    manifest = {"format_version": FORMAT_VERSION, "kind": kind, "versions": versions}
    write_file(folder / MANIFEST, to_json(manifest))


def write_record(folder: Path, record: Record) -> None:
    """Into a started folder. The summary comes last, and marks the folder as finished."""
    for name, table in record.tables.items():
        write_table(folder / f"{name}.parquet", table)
    for name, content in record.files.items():
        write_file(folder / name, content)
    write_file(folder / "summary.json", summary_json(record.summary))


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: should hold a JSON object")
    return content


def read_manifest(folder: Path, kind: str | None = None) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder}: is not a result folder: it has no {MANIFEST}")
    manifest = read_json(folder / MANIFEST)
    if manifest.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{folder}: has format version {manifest.get('format_version')}, and this release "
            f"reads version {FORMAT_VERSION}. Upgrade adaptctl"
        )
    if kind is not None and manifest.get("kind") != kind:
        raise InputError(f"{folder}: holds a {manifest.get('kind')}, not a {kind}")
    return manifest


def read_record(folder: Path, kind: str | None = None) -> Record:
    manifest = read_manifest(folder, kind)
    if not (folder / "summary.json").is_file():
        kind = manifest.get("kind")
        cure = _RESUMING.get(str(kind), "Remove {folder}, and give its command again")
        raise InputError(f"{folder}: this {kind} is unfinished. {cure.format(folder=folder)}")
    paths = [path for path in sorted(folder.glob("*.parquet")) if path.stem not in LONG_TABLES]
    tables = {path.stem: read_table(path) for path in paths}
    return Record(str(manifest.get("kind")), read_json(folder / "summary.json"), tables)


@contextmanager
def intact(folder: Path | None) -> Iterator[None]:
    """Around code that reads a stored record, which may lack what a fresh one has."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        if folder is None or isinstance(error, InputError):
            raise
        cause = f"{error} is missing" if isinstance(error, KeyError) else repr(error)
        raise DamagedFile(f"{folder}: summary.json or a table is damaged: {cause}") from error


def to_csv(table: Table) -> str:
    """CSV in which no text can be taken for a formula: such text gets a leading apostrophe."""
    import pandas as pd

    def inert(cell: Any) -> Any:
        risky = isinstance(cell, str) and cell.lstrip(" ").startswith(
            ("=", "+", "-", "@", "\t", "\r")
        )
        return f"'{cell}" if risky else cell

    columns = {
        inert(name): [inert(cell) for cell in column] if column.dtype.kind in "OUT" else column
        for name, column in table.items()
    }
    return str(pd.DataFrame(columns).to_csv(index=False, lineterminator="\n"))
