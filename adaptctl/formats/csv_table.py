"""The wanted columns of a CSV file, as programs, spreadsheets and people write them."""

import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np

from adaptctl.arrays import Bools
from adaptctl.errors import InputError
from adaptctl.formats.columns import MISSING, LogColumn, as_numpy, folded
from adaptctl.formats.csv_rows import (
    BLOCK,
    Rows,
    check_no_rows_are_swallowed,
    numbered_rows,
    quoting_dittos,
)
from adaptctl.formats.numerals import marks_of
from adaptctl.formats.selection import LogTable, is_numbered, names_found, selected

HEADER_WITHIN = 50  # rows; titles and export details may stand above it
SEPARATORS = ",;\t|"
SPACES = " "  # runs of them, tried where the header has none of the separators
SAMPLED = 200  # rows, in which to look for decimal commas
TOTALS = ("total", "totals", "grand total", "sum")


def _with_tabs(content: bytes, header_line: int) -> bytes:
    """One tab for each run of spaces. The header may be a comment; those below it are blanked."""
    words = re.compile(r'"(?:[^"]|"")*"(?!\S)|\S+').findall if b'"' in content else str.split
    lines = content.decode().split("\n")
    top = [line.removeprefix("# ") for line in lines[:header_line]]
    body = ("" if line.startswith("# ") else line for line in lines[header_line:])
    return "\n".join("\t".join(words(line)) for line in chain(top, body)).encode()


def _is_filler(text: str) -> bool:
    return not text.strip(f' \N{NO-BREAK SPACE}"{SEPARATORS}') or text.startswith("```")


def _find_header(
    content: bytes, names: Sequence[str], separators: str
) -> tuple[str, int, list[str]]:
    """The separator, line and cells of the first row that names the most wanted columns."""
    candidates, top = [], b"".join(islice(io.BytesIO(content), 2 * HEADER_WITHIN))
    for separator in separators:
        text, between = (
            (_with_tabs(top, HEADER_WITHIN), "\t") if separator == SPACES else (top, separator)
        )
        rows = list(islice(numbered_rows(text, between), HEADER_WITHIN))
        width = next((len(cells) for _, cells in reversed(rows) if cells), 0)
        for line, cells in rows:
            if separator == SPACES and (width < 2 or _has_separator(top, line)):
                continue
            if not _is_filler("".join(cells)):
                found = names_found(names, cells)
                # A title may repeat a column's name, but it is narrower than the table.
                fits = len(cells) == width and sum(map(bool, cells)) > 1
                candidates.append(((found, fits, -line), separator, line, cells))
    if not candidates:
        raise InputError("is empty. A log needs a row of column names, and a row for each step")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _is_value(cell: str) -> bool:
    return bool(marks_of(cell) or re.match(r"\d+[-/.:]\d+[-/.:]\d", cell))


def _first_step(content: bytes, separators: str) -> tuple[str, int, list[str]] | None:
    """As `_find_header`, of the first row of a file that has no header; otherwise None."""
    separator, line, cells = _find_header(content, (), separators)
    top = b"".join(islice(io.BytesIO(content), line, line + HEADER_WITHIN))
    text, between = (_with_tabs(top, 0), "\t") if separator == SPACES else (top, separator)
    below = [row for _, row in numbered_rows(text, between) if len(row) == len(cells)]
    first = [cell.strip() for cell in cells]
    if len(first) > 1 and first in ([str(k + base) for k in range(len(first))] for base in (0, 1)):
        return None  # as pandas names columns that had no names
    alike = False
    for k, cell in enumerate(first):
        column = [row[k].strip() for row in below if row[k].strip().casefold() not in MISSING]
        if _is_value(cell) or cell in column:
            alike = True
        elif cell.casefold() not in MISSING and column and all(map(_is_value, column)):
            return None
    return (separator, line, cells) if alike else None


def _has_separator(content: bytes, line: int) -> bool:
    unquoted = re.sub(rb'"[^"]*"', b"", content.split(b"\n")[line - 1]).decode()
    return any(separator in unquoted for separator in SEPARATORS)


def _as_utf8(content: bytes) -> bytes:
    try:
        return content.decode("utf-8-sig").encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f'line {line}: is not UTF-8 text. Save the log as "CSV UTF-8", or as Parquet'
        ) from None


@dataclass(frozen=True)
class _Body:
    """The text below the header, kept so that a message can name a row's line."""

    source: str
    text: bytes
    separator: str
    above: int
    width: int

    def rows(self, strict: bool = False) -> Rows:
        for line, cells in numbered_rows(self.text, self.separator, self.above, strict):
            gap = self.width == 1 and not "".join(cells).startswith("```")
            if gap or not _is_filler("".join(cells)):
                yield line, cells

    def place(self, row: int) -> str:
        return f"{self.source}, line {next(islice(self.rows(), row, None))[0]}"


def csv_table(
    source: str, content: bytes, names: Sequence[str], separators: str = SEPARATORS + SPACES
) -> LogTable:
    """Where all `names` are numbers, the file need have no header."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    content = _as_utf8(content)
    words = [name for name in names if not is_numbered(name)]  # a number could be any row's cell
    bare = None if words else _first_step(content, separators)
    separator, header_line, header = bare or _find_header(content, words, separators)
    if bare and not any(int(n) > len(header) for n in re.findall(r"\d+", ",".join(names))):
        header, above = [str(k + 1) for k in range(len(header))], header_line - 1
    elif bare and names_found(names, header) < len(names):
        raise InputError(f"has no header, and its columns are numbered from 1 to {len(header)}")
    else:
        above = header_line + sum(cell.count("\n") for cell in header)
    as_written = separator
    if separator == SPACES:
        content, separator = _with_tabs(content, header_line), "\t"
    for name in names:
        selected(name, header)  # a wrong name is refused before the rows are read
    body = b"".join(content.split(b"\n", above)[above:]).rstrip(b" \n") + b"\n"
    if len(header) == 1:  # nothing to separate, so a comma is a decimal comma
        separator = "\t"
    quoted = quoting_dittos(body, separator, len(header))
    has_dittos, body = len(quoted) > len(body), quoted

    lines = _Body(source, body, separator, above, len(header))
    data_rows, place = lines.rows, lines.place

    if not body.strip():
        raise InputError("has column names but no rows")
    if len(header) == 1 and (body.startswith(b"\n") or b"\n\n" in body):
        line = next(line for line, cells in data_rows() if not cells)
        raise InputError(
            f"line {line}: is blank, which in a log of one column could be a missing output or "
            "just a gap. Write NA there, or delete the line"
        )
    first = f"the {'first row' if above < header_line else 'header'} on line {header_line}"
    keys = [str(k) for k in range(len(header))]
    try:
        table = pa.csv.read_csv(
            pa.BufferReader(body),
            pa.csv.ReadOptions(column_names=keys, use_threads=False, block_size=BLOCK),
            pa.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "skip" if _is_filler(row.text) else "error",
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid as error:
        for line, row in data_rows(strict=True):
            if len(row) != len(header):
                raise InputError(
                    f"line {line}: has {len(row)} cells, but {first} "
                    f"has {len(header)}. Give each row one cell for each column, and put quotes "
                    f"around any cell that holds {as_written!r}"
                ) from None
        raise InputError(f"is not valid CSV: {error}") from None
    if b'"' in body and any(pc.any(pc.match_substring(c, "\n")).as_py() for c in table.columns):
        check_no_rows_are_swallowed(data_rows(strict=True), separator)
    cells = [pc.utf8_trim_whitespace(column).combine_chunks() for column in table.columns]
    used = _steps(cells, header, data_rows, named=above >= header_line)

    def column(k: int) -> LogColumn:
        values = cells[k] if used.all() else cells[k].filter(used)
        found = LogColumn(header[k].strip().removeprefix("# "), values, place, typed=True)
        # The caller puts the file's name before an error that is raised here.
        here = replace(found, place=lambda row: place(row).removeprefix(f"{source}, "))
        if has_dittos and (ditto := values.index('"').as_py()) >= 0:
            raise here.refuse(ditto, "holds a ditto mark. Write the value out")
        _check_points(here, cells)
        return found

    return LogTable(header, column)


def _check_points(column: LogColumn, cells: list[Any]) -> None:
    """Where another column has decimal commas, `1.234` may well be over a thousand."""
    import pyarrow.compute as pc

    def holds(values: Any, pattern: str) -> Bools:
        return as_numpy(pc.match_substring_regex(values, pattern)) > 0

    grouped, comma = r"^[+-]?[1-9]\d{0,2}\.\d{3}$", r"^[+-]?(\d+,(\d\d?|\d{4,})|0,\d+)$"
    if not any(holds(own[:SAMPLED], comma).any() for own in cells):
        return
    either = holds(column.values, grouped)
    if either.any() and not (holds(column.values, r"[.,]") & ~either).any():
        raise column.refuse(
            row := int(either.argmax()),
            f"the point in '{column.values[row]}' could mark decimals or thousands, since another "
            "column has decimal commas. Save the numbers with one decimal mark and no grouping",
        )


def _steps(
    cells: list[Any], header: list[str], data_rows: Callable[[], Rows], named: bool
) -> Bools:
    """Which rows are steps. Empty ones are not, and totals or a second header are refused."""
    import pyarrow.compute as pc

    lengths = [as_numpy(pc.binary_length(column)) for column in cells]
    used = as_numpy(pc.starts_with(cells[0], "```")) == 0
    if len(header) > 1:
        used &= sum(lengths) > 0
    if not used.any():
        raise InputError("has column names but no rows")
    last = int(np.flatnonzero(used)[-1])
    words = [k for k, column in enumerate(cells) if folded(column[last].as_py()) in TOTALS]
    if any(pc.sum(pc.equal(cells[k], cells[k][last])).as_py() == 1 for k in words):
        line = max(line for line, _ in data_rows())
        raise InputError(f"line {line}: looks like a row of totals, not a step. Delete it")
    repeated = used.copy()
    for column, length, name in zip(cells, lengths, map(str.strip, header), strict=True):
        repeated &= (length == len(name.encode())) & (as_numpy(pc.starts_with(column, name)) > 0)
    if repeated.any() and named and len(header) > 1:
        line = next(islice(data_rows(), int(used[: repeated.argmax()].sum()), None))[0]
        raise InputError(
            f"line {line}: repeats the header. If logs were joined here, delete the line and add "
            "a column that names each row's sequence"
        )
    return used
