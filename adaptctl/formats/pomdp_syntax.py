"""The grammar of `.POMDP` files: from text to a header and a list of entries."""

import math
import re
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, NoReturn

import numpy as np

from adaptctl.arrays import Floats
from adaptctl.errors import InputError, suggest
from adaptctl.model import checks

EVERY = slice(None)
MAX_COUNT = {"states": 1_000_000, "actions": 10_000, "observations": 100_000}
AXES = {
    "T": ("actions", "states", "states"),
    "O": ("actions", "states", "observations"),
    "R": ("actions", "states", "states", "observations"),
}
KEYWORDS = ("discount", "values", *MAX_COUNT, "start", *AXES)
SHORTHANDS = ("uniform", "identity", "reset")
END = ""  # stands after the last word


class Entry(NamedTuple):
    """`values` go to the block that `where` picks; axes that it leaves out are listed in full."""

    where: tuple[int | slice, ...]
    values: float | Floats | str
    position: int


class Words:
    """A file's words. Lines mean nothing to the format, so they are counted only for an error."""

    def __init__(self, text: str) -> None:
        text = re.sub(r"#.*", "", text).replace(":", " : ").replace("*", " * ")
        self._text = re.sub(r"([-+])(?<!\S.)[ \t]+(?=[\d.])", r"\1", text)
        if junk := re.search("[\0\ufffd]", self._text):
            raise InputError(
                f"line {self._line(junk.start())}: is not UTF-8 text; save the file as UTF-8"
            )
        self.items: list[str] = []
        known: dict[str, str] = {}  # a large file repeats few words, so each is held once
        for lines in re.finditer(r"(?s).{1,500000}\S*", self._text):
            words = lines[0].split()
            self.items += map(known.setdefault, words, words)
        self.items += END, END, END

    def _line(self, offset: int) -> int:
        return self._text.count("\n", 0, offset) + 1

    def place(self, position: int) -> str:
        position = min(position, len(self.items) - 4)
        word = next(islice(re.finditer(r"\S+", self._text), position, None))
        return f"line {self._line(word.start())}"

    def refuse(self, position: int, message: str) -> NoReturn:
        raise InputError(f"{self.place(position)}: {message}")

    def quoted(self, position: int) -> str:
        word = self.items[position]
        return repr(word[:40]) if word else "the end of the file"

    def starts_statement(self, position: int) -> bool:
        word, following = self.items[position : position + 2]
        return (
            word == END
            or following == ":"
            or (word == "start" and following in ("include", "exclude"))
        )

    def statement_end(self, position: int) -> int:
        while not self.starts_statement(position):
            position += 1
        return position


@dataclass
class Statements:
    """What a file says. Without `values` it holds rewards, and without `discount` it has none."""

    words: Words
    discount: float = 1.0
    rewards: bool = True
    is_mdp: bool = False
    names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    initial: Floats | None = None
    entries: dict[str, list[Entry]] = field(default_factory=lambda: {kind: [] for kind in AXES})


def parse(text: str, mdp: bool = False) -> Statements:
    words = Words(text)
    return (_MdpParser if mdp and "observations" not in words.items else _Parser)(words).read()


def _number(word: str) -> float:
    """NaN for a word that is not one."""
    try:
        return float(word)
    except ValueError:
        return math.nan


def _is_index(word: str) -> bool:
    return word.isascii() and word.isdigit()


class _Parser:
    """Each method that reads a statement takes its position and returns that of the next."""

    def __init__(self, words: Words) -> None:
        self.words = words
        self.found = Statements(words)
        self.lookup: dict[str, dict[str, int | slice]] = {}

    def read(self) -> Statements:
        words, position, start = self.words, 0, None
        if words.items[0] == END:
            raise InputError("holds no model: the file is empty or all comments")
        while (word := words.items[position]) != END:
            if word == "start":  # read last, since it may come before the states
                start, position = position, words.statement_end(self._start_body(position))
            elif word not in KEYWORDS:
                self._refuse_stray(position)
            elif words.items[position + 1] != ":":
                words.refuse(position, f"put a colon after '{word}'")
            elif word in AXES:
                position = self._entry(position)
            elif word in MAX_COUNT:
                position = self._names(position)
            else:
                position = self._setting(position)
        self._need_header(position)
        if start is not None:
            self.found.initial = self._start(start)
        return self.found

    def _refuse_stray(self, position: int) -> NoReturn:
        word, quoted = self.words.items[position], self.words.quoted(position)
        if position and math.isfinite(_number(word)):
            self.words.refuse(position, f"{quoted} is one number too many for the entry before it")
        self.words.refuse(
            position, f"{quoted} does not start a statement. {suggest(word[:40], KEYWORDS)}"
        )

    def _need_header(self, position: int) -> None:
        for axis in MAX_COUNT:
            if axis not in self.lookup:
                self.words.refuse(
                    position,
                    f"'{axis}:' is missing; give a count or names before any T, O or R"
                    + (
                        ", or end the file's name in .MDP if the state is seen"
                        if axis == "observations"
                        else ""
                    ),
                )

    def _setting(self, position: int) -> int:
        key, _, word = self.words.items[position : position + 3]
        given = self.words.quoted(position + 2)
        if key == "discount":
            self.found.discount = _number(word)
            if not 0 <= self.found.discount <= 1:
                self.words.refuse(position, f"discount should be a number from 0 to 1, not {given}")
        elif (sense := word.lower().removesuffix("s")) in ("reward", "cost"):
            self.found.rewards = sense == "reward"
        else:
            self.words.refuse(position, f"values should be 'reward' or 'cost', not {given}")
        return position + 3

    def _names(self, position: int) -> int:
        words, axis = self.words, self.words.items[position]
        end = words.statement_end(position + 2)
        listed = words.items[position + 2 : end]
        if axis in self.lookup:
            words.refuse(position, f"'{axis}:' is given twice; remove one")
        counted = len(listed) == 1 and not math.isnan(_number(listed[0]))
        if (counted and not _is_index(listed[0])) or "*" in listed or ":" in listed:
            words.refuse(position, f"{axis} should be a whole number or a list of names")
        count = _number(listed[0]) if counted else len(listed)
        if count > MAX_COUNT[axis]:
            words.refuse(position, f"{count:,.0f} {axis} pass the limit of {MAX_COUNT[axis]:,}")
        try:
            self._declare(axis, checks.names(None if counted else listed, int(count), axis))
        except InputError as error:
            words.refuse(position, str(error))
        return end

    def _declare(self, axis: str, names: tuple[str, ...]) -> None:
        self.found.names[axis] = names
        if len(self.found.names) == len(MAX_COUNT):
            states, controls, outputs = (len(self.found.names[each]) for each in MAX_COUNT)
            checks.check_size(states, controls, outputs, sparse=True)
        self.lookup[axis] = {"*": EVERY} | {name: i for i, name in enumerate(names)}
        if not any(map(_is_index, names)):  # numbers that serve as names are never indices
            self.lookup[axis] |= {str(i): i for i in range(len(names))}

    def _index(self, position: int, axis: str) -> int | slice:
        word, names = self.words.items[position], self.found.names[axis]
        index = self.lookup[axis].get(word.lstrip("0") or "0" if _is_index(word) else word)
        if (index := self.lookup[axis].get(word, index)) is not None:
            return index
        indexed = _is_index(word) and self.lookup[axis].get("0") == 0
        hint = f"Indices run from 0 to {len(names) - 1}." if indexed else suggest(word[:40], names)
        self.words.refuse(
            position, f"{self.words.quoted(position)} is not among the {axis}. {hint}"
        )

    def _axes(self, first: int) -> tuple[str, ...]:
        return AXES[self.words.items[first]]

    def _entry(self, first: int) -> int:
        items, kind = self.words.items, self.words.items[first]
        if len(self.lookup) < len(MAX_COUNT):
            self._need_header(first)
        axes, position = self._axes(first), first + 1
        where: list[int | slice] = []
        for axis in axes:
            if items[position] != ":":
                break
            index = self.lookup[axis].get(word := items[position + 1])
            if index is None:
                is_value = word in SHORTHANDS or ("." in word and math.isfinite(_number(word)))
                if where and is_value and items[position + 2] != ":":
                    break
                index = self._index(position + 1, axis)
            where.append(index)
            position += 2
        position += items[position] == ":"  # some files put a colon before the values too

        values: float | Floats | str
        if len(where) == len(axes) and math.isfinite(values := _number(items[position])):
            end = position + 1
        else:
            shape = tuple(len(self.found.names[axis]) for axis in axes[len(where) :])
            values, end = self._block(first, position, shape)
        self.found.entries[kind].append(Entry(tuple(where), values, first))
        return end

    def _block(self, first: int, position: int, shape: tuple[int, ...]) -> tuple[Floats | str, int]:
        words, kind, word = self.words, self.words.items[first], self.words.items[position]
        if len(shape) > 2:
            words.refuse(first, "R needs a state too, as in 'R: action : state : * : * 1.5'")
        if word in SHORTHANDS:
            square = len(shape) == 2 and shape[0] == shape[1]
            fits = {"uniform": True, "identity": square, "reset": kind == "T"}[word]
            if kind == "R" or not shape or not fits:
                wanted = checks.shape_words(shape)
                words.refuse(position, f"'{word}' cannot stand for {wanted} in {kind}")
            return word, position + 1
        count = math.prod(shape)
        numbers = np.array([*map(_number, words.items[position : position + count])])
        for good in np.flatnonzero(~np.isfinite(numbers))[:1]:
            stop, wanted = position + good, checks.shape_words(shape)
            wanted += " numbers" if len(shape) == 2 else ""
            if words.starts_statement(stop):
                words.refuse(first, f"this {kind} entry needs {wanted}, but has {good}")
            hint = (
                "; write a decimal point, and spaces between numbers"
                if "," in words.items[stop]
                else ""
            )
            words.refuse(stop, f"{words.quoted(stop)} is not a finite number{hint}")
        return numbers.reshape(shape), position + count

    def _start_body(self, position: int) -> int:
        colon = position + 1 + (self.words.items[position + 1] in ("include", "exclude"))
        if self.words.items[colon] != ":":
            self.words.refuse(position, "write 'start:', 'start include:' or 'start exclude:'")
        return colon + 1

    def _start(self, position: int) -> Floats:
        words, states = self.words, self.found.names["states"]
        form, body = words.items[position + 1], self._start_body(position)
        listed = words.items[body : words.statement_end(body)]
        if form == ":":
            if listed == ["uniform"]:
                return np.full(len(states), 1 / len(states))
            numbers = np.array([*map(_number, listed)])
            # Several zeros and ones are a vector, even of the wrong length, and never indices.
            flags = len(listed) > 1 and set(listed) <= {"0", "1"}
            named = all(word in self.lookup["states"] or _is_index(word) for word in listed)
            certain = len(states) == 1 and listed == ["1"]
            if flags or certain or (not named and np.isfinite(numbers[0])):
                for slip in body + np.flatnonzero(~np.isfinite(numbers))[:1]:
                    words.refuse(slip, f"{words.quoted(slip)} is not a finite number")
                return checks.law(numbers, f"{words.place(position)}: start", states)
        chosen = np.zeros(len(states), dtype=bool)
        for each in range(body, body + len(listed)):
            chosen[self._index(each, "states")] = True
        chosen ^= form == "exclude"
        if not chosen.any():
            words.refuse(position, "start leaves no state to start in")
        return chosen / chosen.sum()


class _MdpParser(_Parser):
    """The same format with no observations, where R has no axis for them."""

    def read(self) -> Statements:
        found = super().read()
        found.is_mdp = True
        found.entries["O"] = [Entry((EVERY,), "identity", 0)]
        found.entries["R"] = [each for entry in found.entries["R"] for each in _by_output(entry)]
        return found

    def _declare(self, axis: str, names: tuple[str, ...]) -> None:
        super()._declare(axis, names)
        if axis == "states":
            super()._declare("observations", names)

    def _axes(self, first: int) -> tuple[str, ...]:
        items = self.words.items
        if items[first] == "O":
            self.words.refuse(first, "an O entry needs 'observations:' before it")
        spare = items[first + 1 : first + 8 : 2] == [":"] * 4 and items[first + 8] == "*"
        return AXES[items[first]][: 3 + spare]


def _by_output(entry: Entry) -> list[Entry]:
    """An MDP's R entry as a POMDP's, where one column stands for all outputs."""
    where, values, position = entry
    if not isinstance(values, np.ndarray) or values.ndim == 0:
        return [Entry((*where[:3], EVERY), values, position)]
    if values.ndim == 1:
        return [Entry(where, values[:, None], position)]
    return [Entry((*where, i), row[:, None], position) for i, row in enumerate(values)]
