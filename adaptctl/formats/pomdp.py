"""Reading a `.POMDP` file, the format of pomdp-solve and of most published POMDP models."""

import io
import math
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from adaptctl.arrays import Floats, Int32s, Ints
from adaptctl.errors import InputError, located
from adaptctl.formats.files import is_mdp, naming_format, read_content
from adaptctl.formats.pomdp_sparse import MoveIndex, sparse_moves
from adaptctl.formats.pomdp_syntax import AXES, EVERY, Entry, Statements, parse
from adaptctl.model import checks
from adaptctl.model.costs import FORBIDDING, MAX_COST, Costs, MoveRows
from adaptctl.model.families.categorical import Categorical
from adaptctl.model.model import Model
from adaptctl.model.moves import Moves

MAX_BYTES = 100_000_000
MAX_WRITES = 1_000_000_000  # numbers set by one kind of entry, with wildcards spelled out
MAX_COST_ENTRIES = 20_000_000
SORTING = 10  # what it takes to change one output's cost, in writes


def read_pomdp(path: str | Path) -> tuple[Model, Costs]:
    """The model and its costs. Rewards are negated, and `Costs.rewards` says so."""
    return read_with_content(Path(path))[:2]


def read_with_content(path: Path) -> tuple[Model, Costs, bytes]:
    """`read_pomdp`, and the file's unpacked bytes."""
    with located(path):
        content = read_content(path, MAX_BYTES)
        # Old files have comments in other encodings. Outside comments the parser refuses them.
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", errors="replace").read()
        with naming_format(path, content, "Give the model as a .POMDP or .MDP file"):
            return *parse_pomdp(text, is_mdp(path)), content


def parse_pomdp(text: str, mdp: bool = False) -> tuple[Model, Costs]:
    """`read_pomdp` for text in memory. An `mdp` has no observations: each state shows itself."""
    found = parse(text, mdp)
    states, controls = found.names["states"], found.names["actions"]
    initial = np.full(len(states), 1 / len(states)) if found.initial is None else found.initial
    shared = all(entry.where[0] is EVERY for entry in found.entries["O"])
    moves = sparse_moves(found, initial)
    if moves is not None and (fault := moves.first_fault()):
        _refuse_row(found, "T", *fault)
    transition = moves or _probabilities(found, "T", len(controls), initial)
    emission = _probabilities(found, "O", 1 if shared else len(controls), initial)
    outputs = None if found.is_mdp else Categorical(emission, found.names["observations"])
    model = Model(transition, outputs, initial, states=states, controls=controls)
    return model, _costs(found, moves)


def _limit_writes(found: Statements, kind: str, shape: tuple[int, ...]) -> None:
    """A short file can repeat a wildcard over a large model until reading it takes hours."""
    entries, writes = found.entries[kind], 0
    if len(entries) * math.prod(shape) * SORTING <= MAX_WRITES:
        return
    for where, _, position in entries:
        block = math.prod(n for n, at in zip(shape, where, strict=False) if at is EVERY)
        one_output = len(where) > len(shape) and where[-1] is not EVERY
        writes += block * math.prod(shape[len(where) :]) * (SORTING if one_output else 1)
        if writes > MAX_WRITES:
            found.words.refuse(
                position,
                f"by here the wildcards in {kind} pass the limit of {MAX_WRITES:,} numbers set; "
                "remove entries that later ones override",
            )


def _probabilities(found: Statements, kind: str, matrices: int, initial: Floats) -> Floats:
    rows, columns = (found.names[axis] for axis in AXES[kind][1:])
    shape = (matrices, len(rows), len(columns))
    _limit_writes(found, kind, shape)
    table = np.zeros(shape)
    for where, values, _ in found.entries[kind]:
        if not isinstance(values, str):
            table[where] = values
        elif values == "identity":
            table[where] = np.eye(len(rows), dtype=bool)
        else:
            table[where] = initial if values == "reset" else 1 / len(columns)
    with np.errstate(over="ignore", invalid="ignore"):
        wrong = ~checks.near_one(table.sum(axis=2))
        for u, i in np.argwhere(wrong | (table.min(axis=2) < 0))[:1]:
            transposed = shape[1] == shape[2] and checks.near_one(table[u].sum(axis=0)).all()
            _refuse_row(found, kind, u, i, table[u, i], checks.TRANSPOSED if transposed else "")
    return table


def _refuse_row(
    found: Statements, kind: str, u: int, i: int, row: Floats, hint: str = ""
) -> NoReturn:
    action, state = found.names["actions"][u], found.names["states"][i]
    setters = (e for e in reversed(found.entries[kind]) if _covers(e, (u, i)))
    if (last := next(setters, None)) is None:
        found.words.refuse(
            len(found.words.items),
            f"the file ends with no {kind} entry for action '{action}' and state "
            f"'{state}'; every row needs probabilities that sum to 1",
        )
    place = f"{found.words.place(last.position)}: {kind} for action '{action}', row '{state}'"
    checks.refuse_law(row, place, found.names[AXES[kind][2]], hint)


def _covers(entry: Entry, cell: tuple[int, int]) -> bool:
    return all(at is EVERY or at == i for at, i in zip(entry.where, cell, strict=False))


class _CostRows:
    """Rows of costs by output, shared between cells until an entry changes some of them."""

    def __init__(self, cells: tuple[int, ...], width: int) -> None:
        self.row = np.zeros(cells, dtype=np.int32)
        self.table = np.zeros((1, width))
        self.users = np.array([self.row.size])  # never too few, so a shared row is always copied
        self.count = 1

    def _add(self, rows: Floats | float, count: int, users: object) -> Int32s:
        end, width = self.count + count, self.table.shape[1]
        if end * width > MAX_COST_ENTRIES:
            raise InputError(f"the R entries pass the limit of {MAX_COST_ENTRIES:,} stored numbers")
        if end > len(self.table):
            self.table = np.concatenate([self.table, np.empty((end, width))])
            self.users = np.concatenate([self.users, np.empty(end, dtype=np.int64)])
        added = np.arange(self.count, end, dtype=np.int32)
        self.table[self.count : end], self.users[self.count : end] = rows, users
        self.count = end
        return added

    def set_rows(self, cells: Any, rows: Floats | float, after: Ints | slice = EVERY) -> None:
        """One row for all the cells, or a matrix with one for each next state.

        `after` is the next state of each cell, unless that is their last axis.
        """
        count = len(rows) if isinstance(rows, np.ndarray) and rows.ndim == 2 else 1
        size = self.row[cells].size
        added = self._add(rows, count, size // count if after is EVERY else size)
        self.row[cells] = added[after] if count > 1 else added[0]

    def set_output(self, cells: Any, output: int, cost: float) -> None:
        block = self.row[cells]
        if block.ndim == 0 and self.users[block] == 1:
            self.table[block, output] = cost
            return
        old, inside = np.unique(block, return_counts=True)
        shared, new = self.users[old] > inside, old.copy()
        if shared.any():
            self.users[old[shared]] -= inside[shared]
            new[shared] = self._add(self.table[old[shared]], int(shared.sum()), inside[shared])
            self.row[cells] = new[old.searchsorted(block)]
        self.table[new, output] = cost

    def compact(self) -> tuple[Int32s, Floats]:
        """Without unused or repeated rows, and with one column if outputs make no difference."""
        used = np.zeros(self.count, dtype=bool)
        used[self.row] = True
        rows = self.table[: self.count][used] + 0.0  # -0.0 and 0.0 are one cost
        rows = rows[:, :1].copy() if (rows == rows[:, :1]).all() else rows
        whole_rows = rows.view(f"V{rows[0].nbytes}").ravel()
        _, first, inverse = np.unique(whole_rows, return_index=True, return_inverse=True)
        renumbered = np.zeros(self.count, dtype=np.int32)
        renumbered[used] = inverse
        return renumbered[self.row], rows[first]


def _costs(found: Statements, moves: Moves | None) -> Costs:
    controls, states, _, outputs = (len(found.names[axis]) for axis in AXES["R"])
    entries = found.entries["R"]
    by_next = any(len(e.where) < 3 or e.where[2] is not EVERY for e in entries)
    by_output = any(len(e.where) < 4 or e.where[3] is not EVERY for e in entries)
    by_output &= not found.is_mdp
    shape, index = (controls, states, states if by_next else 1), None
    if moves is not None and by_next:
        index = MoveIndex(moves, MAX_WRITES // SORTING)
    else:
        _limit_writes(found, "R", shape)
    rows = _CostRows(index.cells.shape if index else shape, outputs if by_output else 1)
    for where, values, position in entries:
        assert not isinstance(values, str)
        costs = -values if found.rewards else values
        size = abs(values) if isinstance(values, float) else np.abs(values).max()
        if size > MAX_COST and np.any((np.abs(costs) > MAX_COST) & (costs != FORBIDDING)):
            found.words.refuse(position, f"R must lie within {MAX_COST:g} of zero")
        try:
            cells, after = index.pick(*where[:3]) if index else (where[:3], EVERY)
            if len(where) == 4 and isinstance(output := where[3], int):
                rows.set_output(cells, output, float(costs))
            else:
                rows.set_rows(cells, costs, after)
        except InputError as error:
            found.words.refuse(position, str(error))
    row, table = rows.compact()
    stored: Int32s | MoveRows = row
    if index:
        stored = MoveRows(index.cells, row, shape)
    elif (row == row[:, :, :1]).all():
        stored = row[:, :, :1].copy()
    return Costs(stored, table, np.zeros(states), found.discount, found.rewards)
