"""theta, the free parameters of a model, and its map to the model's tables.

An *entry* is a place in the flat vector of both tables, transitions first.
"""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np

from adaptctl._numba.jit import inner
from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.model.families.contract import LOCATION, PROBABILITY, RATE
from adaptctl.model.known import known_entries
from adaptctl.model.model import Model, Parameters

FIXED, DEPENDENT = -1, -2  # in `Layout.slot`
NO_PARTNER = -1


class Layout(NamedTuple):
    """A `ParameterMap` as kernels see it."""

    slot: Ints  # (entries,) the index in theta, FIXED or DEPENDENT
    entry: Ints  # (len(theta),) the first entry that each slot fills
    partner: Ints  # (len(theta),) the dependent entry of the same row, or NO_PARTNER
    starts: Ints  # (laws + 1,) the first slot of each distribution, transitions first


class ParameterMap:
    """The free parameters theta of a model, less its `known` parts, such as "emission[good]".

    In each row of probabilities the model's largest entry is 1 less the others. A zero probability
    or rate is structure. States that share a variance or a shape share one parameter.

    `TiedMap` is another choice of theta. The properties from `values` on describe the entries,
    whatever theta is.
    """

    def __init__(self, model: Model, known: Collection[str] = ()) -> None:
        self.model, self.known = model, tuple(known)
        transition, emission = known_entries(model, known)
        unshared = ~np.array(model.sensor.shared or False)
        transition[:, model.is_terminal] = True  # these rows are no part of any likelihood
        emission[:, model.is_terminal] |= unshared
        self._known = np.append(transition, emission)

    @cached_property
    def _unknown(self) -> Bools:
        """The entries that are neither known nor structure."""
        structure = (self.values == 0) & ((self.kinds == PROBABILITY) | (self.kinds == RATE))
        return ~structure & ~self._known

    @cached_property
    def layout(self) -> Layout:
        parameters, sensor, free = self.model.parameters, self.model.sensor, self._unknown.copy()
        shared = [c for c, is_shared in enumerate(sensor.shared) if is_shared]
        tables(free, parameters)[1][:, 1:, shared] = False
        moves, shown = tables(np.where(free, self.values, -1.0), parameters)
        cuts = np.cumsum(sensor.widths(shown.shape[2]))[:-1]
        peaks = [part.argmax(axis=2) for part in np.split(shown, cuts, axis=2)]
        largest = np.append(moves.argmax(axis=2), np.stack(peaks, axis=2))
        firsts = np.searchsorted(self.laws, np.arange(largest.size))
        dependent = np.where(self.kinds[firsts] == PROBABILITY, firsts + largest, NO_PARTNER)
        free[dependent[dependent != NO_PARTNER]] = False

        entry, slot = np.flatnonzero(free), np.full(free.size, FIXED)
        partner = dependent[self.laws[entry]]
        slot[entry] = np.arange(entry.size)
        slot[partner[partner != NO_PARTNER]] = DEPENDENT
        emission = tables(slot, parameters)[1]
        emission[:, 1:, shared] = emission[:, :1, shared]
        return Layout(slot, entry, partner, np.searchsorted(entry, np.append(firsts, free.size)))

    @property
    def entries(self) -> Ints:
        """For each parameter, the entry whose kind and scale it has."""
        return self.layout.entry

    @property
    def size(self) -> int:
        """The length of theta."""
        return self.entries.size

    @property
    def names(self) -> list[str]:
        """One for each parameter, such as `transition.run[good, worn]` or `level[low]`."""
        return entry_names(self.entries, self.model)

    @property
    def learned(self) -> Bools:
        """Which entries move with theta."""
        return self.layout.slot != FIXED

    def pack(self, parameters: Parameters | None = None) -> Floats:
        """theta, of the model or of other tables like its own."""
        return (self.values if parameters is None else flatten(parameters))[self.entries]

    def unpack(self, theta: Floats) -> Parameters:
        """New tables that hold theta, with the model's fixed entries."""
        (slot, _, partner, _), like = self.layout, self.model.parameters
        entries, paired = flatten(like), partner != NO_PARTNER
        entries[slot >= 0] = theta[slot[slot >= 0]]
        entries[slot == DEPENDENT] = 1.0
        np.subtract.at(entries, partner[paired], theta[paired])
        return Parameters(*tables(entries, like), like.family, like.noise.copy())

    @cached_property
    def jacobian(self) -> Floats:
        """The derivatives in theta of the `learned` entries, one row each, at the model."""
        moving = np.flatnonzero(self.learned)[:, None]
        own = self.layout.slot[moving] == np.arange(self.size)
        return own.astype(float) - (moving == self.layout.partner)

    def jacobian_at(self, theta: Floats) -> Floats:
        """The same at another theta."""
        return self.jacobian

    def gradient_of(self, scores: Floats) -> Floats:
        """In theta, from a kernel's sums in the slots of `layout`."""
        return scores

    def information_of(self, products: Floats) -> Floats:
        """Likewise, from the sum of the scores' outer products."""
        return products

    def change_of(self, by_entry: Floats) -> Floats:
        """The change of theta behind a change of the entries, along the last axis."""
        return by_entry[..., self.entries]

    def model_at(self, theta: Floats) -> Model:
        return self.model.with_parameters(self.unpack(theta))

    @property
    def shown(self) -> dict[str, int]:
        """The learned entries that a report lists, by name. A shared variance counts once."""
        entries = np.flatnonzero(self.learned)
        found: dict[str, int] = {}
        for name, entry in zip(entry_names(entries, self.model), entries.tolist(), strict=True):
            found.setdefault(name, entry)
        return found

    def units(self, by_entry: Floats) -> Floats:
        """For each parameter, a change that moves an entry by as much as `by_entry` says."""
        return by_entry[self.entries]

    @cached_property
    def values(self) -> Floats:
        """Every entry of the model."""
        return flatten(self.model.parameters)

    @cached_property
    def rows(self) -> Ints:
        """The row that each entry is in, as `row_names` lists them."""
        both = self.model.parameters[:2]
        widths = np.append(*(np.full(table.shape[:2], table.shape[2]) for table in both))
        return np.repeat(np.arange(widths.size), widths)

    @cached_property
    def laws(self) -> Ints:
        """As `rows`, but each of several sensors has its own part of a row."""
        (tables, n, width), moves = self.model.parameters.emission.shape, self.model.transition
        widths = np.tile(self.model.sensor.widths(width), tables * n)
        widths = np.append(np.full(len(moves) * n, n), widths)
        return np.repeat(np.arange(widths.size), widths)

    @cached_property
    def kinds(self) -> Ints:
        """Each entry's: PROBABILITY, LOCATION, POSITIVE or RATE."""
        own = [column.kind for column in self.model.sensor.columns]
        return by_column(self.model.parameters, PROBABILITY, own or PROBABILITY)

    @cached_property
    def scales(self) -> Floats:
        """Each entry's unit: 1 for a probability, else a change that one output would just show."""
        parameters = self.model.parameters
        return by_column(parameters, 1.0, self.model.sensor.scales(parameters.emission))

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """The least and the most that each entry can be."""
        columns = self.model.sensor.columns
        least = [c.limits[0] if c.kind == LOCATION else max(c.limits[0], 0.0) for c in columns]
        most = [c.limits[1] for c in columns]
        like = self.model.parameters
        return by_column(like, 0.0, least or 0.0), by_column(like, 1.0, most or 1.0)


def by_column(like: Parameters, transition: object, emission: object) -> np.ndarray:
    """One value for each entry, from what broadcasts to each table."""
    pairs = zip((transition, emission), like[:2], strict=True)
    return np.append(*(np.broadcast_to(np.asarray(own), table.shape) for own, table in pairs))


def flatten(parameters: Parameters) -> Floats:
    """All entries, free or not."""
    return np.concatenate([parameters.transition.ravel(), parameters.emission.ravel()])


def tables(entries: np.ndarray, like: Parameters) -> tuple[np.ndarray, np.ndarray]:
    """Views of one number for each entry, shaped like the transition and emission tables."""
    first, second = np.split(entries, [like.transition.size])
    return first.reshape(like.transition.shape), second.reshape(like.emission.shape)


@inner
def fill_tables(parameters: Parameters, entries: Floats) -> None:
    """The inverse of `flatten`, in place."""
    transition, emission = parameters.transition.flat, parameters.emission.flat
    split = parameters.transition.size
    for e in range(split):
        transition[e] = entries[e]
    for e in range(entries.size - split):
        emission[e] = entries[split + e]


def row_names(model: Model) -> list[str]:
    """Such as `transition.run[worn]` and `emission[good]`, in the order of `ParameterMap.rows`."""
    names = []
    for part, tables in ("transition", model.controls), ("emission", model.sensing.emission):
        keys = [f"{part}.{u}" for u in model.controls] if len(tables) > 1 else [part]
        names += [f"{key}[{state}]" for key in keys for state in model.states]
    return names


def entry_names(entries: Ints, model: Model) -> list[str]:
    """Such as `transition.run[good, worn]`, `level[low]` or `variance`."""
    n, columns, shared = len(model.states), model.sensor.columns, model.sensor.shared
    rows, split = row_names(model), len(model.controls) * n**2

    def name(entry: int) -> str:
        if entry < split:
            return f"{rows[entry // n][:-1]}, {model.states[entry % n]}]"
        row, c = divmod(entry - split, len(columns or model.outputs))
        if not columns:
            return f"{rows[split // n + row][:-1]}, {model.outputs[c]}]"
        return columns[c].name if shared[c] else f"{columns[c].name}[{model.states[row]}]"

    return [name(entry) for entry in entries.tolist()]
