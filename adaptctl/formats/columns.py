"""One column of a user's table, read as numbers or as labels."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from adaptctl.arrays import Floats, Int32s
from adaptctl.errors import InputError, suggest

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>"})
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|inf(inity)?)", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def folded(text: str) -> str:
    """What two spellings of one name have in common."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def matches(name: str, header: Sequence[str]) -> list[int]:
    exact = [k for k, cell in enumerate(header) if cell.strip() == name]
    return exact or [k for k, cell in enumerate(header) if folded(cell) == folded(name)]


def position(name: str, header: Sequence[str]) -> int:
    found = matches(name, header)
    if not found:
        choices = [cell.strip()[:60] for cell in header if cell.strip()]
        raise InputError(f"there is no column '{name}'. {suggest(name, choices)}")
    if len(found) > 1:
        raise InputError(f"{len(found)} columns are named '{name}'. Rename all but one")
    return found[0]


def as_numpy(values: Any) -> np.ndarray:
    """A copy of an Arrow array of numbers or flags. Arrow's own way waits to import pandas."""
    if values.null_count:
        return np.array(values.to_numpy(zero_copy_only=False))
    return np.from_dlpack(values.cast("int8") if values.type == "bool" else values).copy()


def number_in(text: str) -> float | None:
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    return float(text) if _NUMBER.fullmatch(text) else None


def label_of(value: Any) -> str:
    """A cell as a name. 1.0 and 1 are one label, and so are TRUE and true."""
    text = unicodedata.normalize("NFC", "" if value is None else str(value)).strip()
    if text.lower() in ("true", "false"):
        return text.lower()
    number = number_in(text) if "." in text else None
    whole = number is not None and number.is_integer() and abs(number) < 2**53
    return f"{(number or 0.0):.0f}" if whole else text


@dataclass(frozen=True, eq=False)
class Column:
    """`values` is a NumPy array or an Arrow one. `typed` says that its cells came from text."""

    name: str
    values: Any
    place: Callable[[int], str]
    typed: bool = False

    def __len__(self) -> int:
        return len(self.values)

    def refuse(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.place(int(row))}, column '{self.name}': {cause}")

    def first_row(self, label: str) -> int:
        codes, labels = self.coded
        return int(np.argmax(codes == labels.index(label)))

    @cached_property
    def coded(self) -> tuple[Int32s, list[str]]:
        """Each row's index into the distinct labels; the label of an empty cell is ""."""
        codes, values = _distinct(self.values)
        index: dict[str, int] = {}
        merged = [index.setdefault(label_of(value), len(index)) for value in values]
        if len(index) < len(values):
            codes = np.array(merged, np.int32)[codes]
        return codes.astype(np.int32, copy=False), list(index)

    @cached_property
    def plain_numbers(self) -> Floats | None:
        """The cells, if each is missing or a number as programs write them."""
        if isinstance(self.values, np.ndarray):
            numeric = self.values.dtype.kind in "iuf"
            return np.array(self.values, np.float64) if numeric else None
        import pyarrow as pa
        import pyarrow.compute as pc

        values = self.values
        if not (
            self.typed or pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
        ):
            return None
        with suppress(pa.ArrowInvalid):
            return as_numpy(values.cast(pa.float64(), safe=False))
        with suppress(pa.ArrowInvalid):
            values = pc.replace_substring_regex(values, f"(?i)^({'|'.join(MISSING)})$", "nan")
            return as_numpy(values.cast(pa.float64()))
        return None

    def numbers(self, advice: str = "") -> Floats:
        """NaN where missing."""
        numbers = self.plain_numbers
        if numbers is None:
            codes, labels = self.coded
            numbers = np.array(self._parse(labels, advice))[codes]
        return numbers

    def _parse(self, labels: list[str], advice: str) -> list[float]:
        commas = [label for label in labels if _DECIMAL_COMMA.fullmatch(label)]
        if commas and (all(map(_GROUPED.fullmatch, commas)) or any("." in cell for cell in labels)):
            raise self.refuse(
                self.first_row(commas[0]),
                f"the comma in '{commas[0]}' could mark decimals or thousands. Write numbers with "
                "a decimal point and no grouping",
            )
        parsed = []
        for label in labels:
            number = number_in(label.replace(",", ".") if commas else label)
            if number is None and label.casefold() not in MISSING:
                raise self.refuse(
                    self.first_row(label),
                    f"{label[:60]!r} is not a number. Correct it, or leave the cell empty if the "
                    f"value is missing{advice}",
                )
            parsed.append(math.nan if number is None else number)
        return parsed

    def names(self) -> list[str]:
        """The labels in order: by value if all are numbers, and alphabetically otherwise."""
        labels = [label for label in self.coded[1] if label.casefold() not in MISSING]
        if all(number_in(label) is not None for label in labels):
            key: Callable[[str], Any] = number_in
        else:
            key = _loose_spelling
        labels.sort(key=lambda label: (key(label), label))
        for first, second in pairwise(labels) if self.typed else ():
            if key(first) == key(second):
                raise self.refuse(
                    max(self.first_row(first), self.first_row(second)),
                    f"{first!r} and {second!r} look like two spellings of one name. Spell them "
                    "alike, or give them clearly different names",
                )
        return labels


def _loose_spelling(label: str) -> str:
    visible = "".join(c for c in re.sub(r"\x1b\[[\d;]*m", "", folded(label)) if c.isprintable())
    return visible.rstrip(".") or label


def _distinct(values: Any) -> tuple[Any, list[Any]]:
    if not isinstance(values, np.ndarray):
        encoded = values.dictionary_encode(null_encoding="encode")
        return as_numpy(encoded.indices), encoded.dictionary.to_pylist()
    if values.dtype.kind in "iu" and values.min() >= 0 and values.max() < 2**16:
        values = values.astype(np.intp, copy=False)
        seen = np.bincount(values) > 0  # far quicker than sorting
        codes = values if seen.all() else (np.cumsum(seen) - 1)[values]
        return codes, np.flatnonzero(seen).tolist()
    if values.dtype.kind == "O":
        values = np.array([label_of(value) for value in values.tolist()])
    distinct, codes = np.unique(values, return_inverse=True)
    return codes, distinct.tolist()
