"""Several sensors as one family, whose columns are those of its blocks side by side."""

# Here the columns belong to the instance, and not to the class.
# mypy: disable-error-code="misc, override"

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.errors import InputError
from adaptctl.model.families import FAMILIES
from adaptctl.model.families.contract import LOCATION, PROBABILITY, Column, Family
from adaptctl.model.names import Labels
from adaptctl.model.sensors import correlations
from adaptctl.model.sensors.layout import (
    ANY_CONTROL,
    BLOCK,
    NO_BLOCK,
    SEVERAL,
    SensorLayout,
    new_joint_work,
)


class Block(NamedTuple):
    """One sensor, under one control or all."""

    sensor: int
    control: int
    family: Family  # its numbers may be stale; the table has the present ones
    span: slice  # of the columns
    joint: bool

    @property
    def outputs(self) -> tuple[str, ...]:
        return getattr(self.family, "outputs", ())


class Sensors(Family):
    """Checked sensors: see `reading.py`. They are independent given the state, but for the joint
    Gaussian ones. The table is (1, N, W) even where some depend on the control."""

    name, title, draws_normal = "several", "several", True

    def __init__(
        self,
        names: Sequence[str],
        controls: Sequence[str],
        blocks: Sequence[Block],
        table: Floats,
        shared: Sequence[bool],
        missing: Sequence[float],
    ) -> None:
        self.names, self.blocks, self._table = tuple(names), tuple(blocks), table
        self.shared, self.missing = tuple(shared), tuple(missing)
        self.joint = [block for block in blocks if block.joint]
        self.correlated = slice(blocks[-1].span.stop, table.shape[2])
        self.labels_of_blocks = [
            names[b.sensor] + ("" if b.control == ANY_CONTROL else f".{controls[b.control]}")
            for b in blocks
        ]
        self.columns = tuple(self._columns())
        self.layout = self._layout()

    def _columns(self) -> Iterator[Column]:
        for block, label in zip(self.blocks, self.labels_of_blocks, strict=True):
            for column in block.family.columns:
                yield column._replace(name=f"{label}.{column.name}")
            for output in block.outputs:
                yield Column(f"{label}.{output}", "emission", "emission", PROBABILITY, "", (0, 1))
        names = [self.names[block.sensor] for block in self.joint]
        limits = -correlations.STRONGEST, correlations.STRONGEST
        for k, m in zip(*correlations.pairs(len(names)), strict=True):
            name = f"{'partial ' if m else ''}correlation({names[m]}, {names[k]})"
            yield Column(name, "correlations", "variances", LOCATION, "", limits, True)

    def _layout(self) -> SensorLayout:
        noises = [block.family.noise_table() for block in self.blocks]
        ends = np.cumsum([0, *map(len, noises)]).tolist()
        blocks, block_of = np.zeros(len(noises), BLOCK), np.full(len(self.columns), NO_BLOCK)
        for b, (sensor, control, family, span, joint) in enumerate(self.blocks):
            tag, block_of[span] = FAMILIES.index(type(family)), b
            blocks[b] = tag, sensor, control, joint, span.start, span.stop, *ends[b : b + 2]
        joint_blocks, missing = np.flatnonzero(blocks["joint"]), np.array(self.missing, float)
        sizes = len(block_of), self._table.shape[1], (3, len(missing))
        scratch: list[Any] = [*map(np.zeros, sizes), new_joint_work(len(self.joint))]
        return SensorLayout(blocks, block_of, joint_blocks, np.vstack(noises), missing, *scratch)

    @property
    def kinds(self) -> list[Block]:
        """The first block of each sensor, which has its family and the names of its outputs."""
        return list({block.sensor: block for block in reversed(self.blocks)}.values())[::-1]

    def part(self, block: Block) -> Family:
        """A block as a sensor by itself, with its present numbers."""
        return block.family.with_table(self._table[..., block.span], self.shared[block.span])

    @property
    def correlations(self) -> Floats | None:
        """(N, G, G), among the joint Gaussian sensors in their order."""
        partials = self._table[0, :, self.correlated]
        return correlations.matrices_of(partials, len(self.joint)) if self.joint else None

    def written(self, controls: Sequence[str]) -> dict[str, Any]:
        tables: dict[str, dict[str, Any]] = {name: {} for name in self.names}
        for block in self.blocks:
            table = tables[self.names[block.sensor]]
            table |= {"outputs": list(block.outputs)} if block.outputs else {}
            for key, value in self.part(block).written(controls).items():
                if block.control == ANY_CONTROL or key == "noise":
                    table[key] = value
                else:
                    table.setdefault(key, {})[controls[block.control]] = value
            table |= {"missing": share} if (share := self.missing[block.sensor]) else {}
        if (matrices := self.correlations) is None:
            return {"sensors": tables}
        return {"sensors": tables, "correlations": matrices[0] if self.shared[-1] else matrices}

    def labels(self) -> list[Labels]:
        return [None, None, None]

    def table(self, states: Sequence[str], controls: Sequence[str]) -> Floats:
        if len(states) != self._table.shape[1]:
            raise InputError(f"sensors: have {self._table.shape[1]} states, not {len(states)}")
        return self._table.copy()

    def noise_table(self) -> SensorLayout:
        return self.layout

    def with_table(self, table: Floats, shared: Sequence[bool] | None = None) -> Self:
        other = copy(self)
        if shared is None:
            shared = (self.shared & (np.ptp(table[0], axis=0) == 0)).tolist()
        other.shared = tuple(all_or_none(shared, self.blocks))
        other._table = np.where(other.shared, pooled(table), table)
        if table.shape != self._table.shape:
            other.layout = other._layout()
        return other

    def with_missing(self, missing: Sequence[float]) -> Self:
        other = copy(self)
        other.missing = tuple(missing)
        other.layout = self.layout._replace(missing=np.array(missing, float))
        return other

    def under(self, order: Ints, controls: Sequence[str]) -> Self:
        """For a model whose `controls` are the old ones at these indices."""
        place = {ANY_CONTROL: ANY_CONTROL} | {old: new for new, old in enumerate(order.tolist())}
        blocks = [block._replace(control=place[block.control]) for block in self.blocks]
        return type(self)(self.names, controls, blocks, self._table, self.shared, self.missing)

    def widths(self, width: int) -> list[int]:
        spans = [block.span for block in self.blocks] + [self.correlated] * bool(self.joint)
        return [span.stop - span.start for span in spans]

    def normalised(self, table: Floats) -> Floats:
        for block in self.blocks:
            if block.outputs:
                table[..., block.span] /= table[..., block.span].sum(axis=-1, keepdims=True)
        return table

    def blur_toward(self, table: Floats) -> Floats:
        parts = [block.family.blur_toward(table[..., block.span]) for block in self.blocks]
        return np.concatenate([*parts, np.zeros(table[..., self.correlated].shape)], axis=-1)

    def scales(self, table: Floats) -> Floats:
        return scales_of(SEVERAL, self.layout, table)


def pooled(table: Floats) -> Floats:
    """The mean over the states, which is exact where they agree."""
    return table[:, :1] + (table - table[:, :1]).mean(axis=1, keepdims=True)


def all_or_none(shared: Sequence[bool], blocks: Sequence[Block]) -> list[bool]:
    """States share the whole covariance of the joint sensors, or no part of it."""
    flags = list(shared)
    covariance = [block.span.stop - 1 for block in blocks if block.joint]
    covariance += range(blocks[-1].span.stop, len(flags))
    whole = all(flags[c] for c in covariance)
    for c in covariance:
        flags[c] = whole
    return flags


def scales_of(family: int, layout: Any, table: Floats) -> Floats:
    """`Family.scales`, likewise. A correlation's range is 2, which is four of its scales."""
    if family != SEVERAL:
        return FAMILIES[family].scales(table)
    scales = np.full(table.shape, 0.5)
    for tag, first, last in layout.blocks[["family", "first", "last"]].tolist():
        scales[..., first:last] = FAMILIES[tag].scales(table[..., first:last])
    return scales


def columns_of(family: int, layout: Any) -> Sequence[Column]:
    """From `Parameters.family` and `noise`: the kind and the limits of each column."""
    if family != SEVERAL:
        return FAMILIES[family].columns
    columns: list[Column] = []
    for tag, first, last in layout.blocks[["family", "first", "last"]].tolist():
        named = [Column("", "", "", PROBABILITY, "", (0, 1))] * (last - first)
        columns += FAMILIES[tag].columns or named
    limits = -correlations.STRONGEST, correlations.STRONGEST
    correlation = Column("", "", "", LOCATION, "", limits)
    return columns + [correlation] * (layout.block_of.size - len(columns))


def sensors_in(emission: Any) -> Mapping[str, Family] | None:
    """A user's list or mapping of sensors, by name; None for anything else."""
    if isinstance(emission, list | tuple):
        emission = dict(enumerate(emission)) if _any_family(emission[:100]) else None
    if isinstance(emission, Mapping) and _any_family(emission.values()):
        return {str(name): sensor for name, sensor in emission.items()}
    return None


def _any_family(values: Any) -> bool:
    return any(isinstance(value, Family) for value in values)
