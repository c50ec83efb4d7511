"""What a fit keeps so that it can be repeated on some of its units: its columns and settings."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from adaptctl.arrays import Table
from adaptctl.errors import DamagedFile
from adaptctl.formats.columns import LogColumn
from adaptctl.formats.log import NamedLog
from adaptctl.formats.record import MANIFEST, read_arrow, strict
from adaptctl.model.model import Model

FILE, _KEY = "log.parquet", b"adaptctl.fit"
SEQUENCE = "(sequence)"


@dataclass(frozen=True, eq=False)
class KeptLog:
    columns: Table
    arguments: dict[str, Any]  # of `fit`, as plain data; a guess is its TOML text
    fingerprint: list[float]  # of the model that they gave

    @classmethod
    def of(cls, named: NamedLog, arguments: dict[str, Any], model: Model) -> Self:
        """The columns are those that `named` was read from, and take the place of the roles."""
        assert named.source is not None
        families = {sensor.name: sensor.family for sensor in named.sensors}
        shown = named.source.outputs
        shown = [own for own in shown if len(shown) == 1 or own.name not in named.dropped]
        kinds = [families.get(own.name, named.family) for own in shown]
        columns = {
            own.name: _plain(own, kind != "categorical")
            for own, kind in zip(shown, kinds, strict=True)
        }
        roles: dict[str, Any] = {"output": list(columns) or None, "emission": kinds or None}
        for role, own in named.source.others.items():
            roles[role], columns[f"({role})"] = f"({role})", _plain(own, role == "time")
        # A status column needs no role, since the reader finds it again.
        roles.pop("end", None)
        for own in named.source.outputs:
            if own.name in named.dropped and own.plain_numbers is None:
                columns[own.name] = _plain(own, False)
        lengths = np.diff(named.log.starts, append=len(named.log))
        columns[SEQUENCE] = named.in_source_order(np.array(named.sequences, object).repeat(lengths))
        return cls(columns, strict(arguments | roles | {"sequence": SEQUENCE}), _fingerprint(model))

    def gave(self, model: Model) -> bool:
        """False once the model has been changed by hand."""
        return bool(np.allclose(_fingerprint(model), self.fingerprint, rtol=1e-9, atol=0))

    def without(self, sequences: set[str]) -> Table:
        rows = np.array([name not in sequences for name in self.columns[SEQUENCE]])
        return {name: column[rows] for name, column in self.columns.items()}

    def to_parquet(self) -> bytes:
        import pyarrow as pa
        import pyarrow.parquet as pq

        facts = json.dumps(
            {"arguments": self.arguments, "fingerprint": self.fingerprint}, default=list
        )
        table, file = pa.table(self.columns, metadata={_KEY: facts}), pa.BufferOutputStream()
        pq.write_table(table, file, compression="zstd", write_page_checksum=True)
        return bytes(file.getvalue())

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """None unless it is a fit's folder that holds one."""
        if not ((folder / FILE).is_file() and (folder / MANIFEST).is_file()):
            return None
        table = read_arrow(folder / FILE)
        if _KEY not in (table.schema.metadata or {}):
            return None
        columns = {name: table[name].to_numpy() for name in table.column_names}
        try:
            return cls(columns, **json.loads(table.schema.metadata[_KEY]))
        except (ValueError, TypeError) as error:
            raise DamagedFile(f"{folder / FILE}: is damaged: {error}") from None


def _plain(column: LogColumn, as_numbers: bool) -> np.ndarray:
    """A copy that Parquet can hold, and that reads as the column did."""
    if as_numbers and column.typed and column.plain_numbers is not None:
        return column.plain_numbers
    if not column.typed and (values := np.array(column.values)).dtype.kind in "biufMm":
        return values
    codes, texts = column.written
    return np.array(texts, object)[codes]


def _fingerprint(model: Model) -> list[float]:
    tables = model.transition, model.parameters.emission
    return [float(np.abs(own).ravel() @ (2 + np.cos(np.arange(own.size)))) for own in tables]
