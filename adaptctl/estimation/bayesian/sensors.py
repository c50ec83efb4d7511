"""The prior of several independent sensors: one for each block of columns, side by side."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from adaptctl._numba.jit import kernel
from adaptctl.arrays import Floats, Int32s, Ints
from adaptctl.estimation.bayesian.priors import UNLIKELY, Observed, Prior
from adaptctl.model.sensors.family import Block
from adaptctl.model.sensors.layout import ANY_CONTROL


class JointlyObserved(NamedTuple):
    """The distinct vectors of outputs in a log."""

    parts: list[Observed]
    codes: Int32s  # (blocks, vectors), into each part
    repeats: Ints


@dataclass(frozen=True, eq=False)
class SensorsPrior:
    parts: tuple[Prior, ...]
    blocks: tuple[Block, ...]

    @property
    def guess(self) -> Floats:
        return np.concatenate([part.guess for part in self.parts], axis=-1)

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    def coded(self, control: Ints, values: Floats) -> tuple[Int32s, JointlyObserved]:
        codes, parts, code = [], [], np.zeros(len(control), np.int64)
        for part, block in zip(self.parts, self.blocks, strict=True):
            applies = (control == block.control) | (block.control == ANY_CONTROL)
            own, observed = part.coded(control, np.where(applies, values[:, block.sensor], np.nan))
            keys = code * len(observed.value) + own
            _, first, code = np.unique(keys, return_index=True, return_inverse=True)
            codes.append(own)
            parts.append(observed)
        distinct = np.ascontiguousarray(np.array(codes)[:, first])
        return code.astype(np.int32), JointlyObserved(parts, distinct, np.bincount(code))

    def given(self, observed: JointlyObserved) -> Self:
        return replace(self, parts=tuple(self._each("given", observed.parts)))

    def sharpened(self, power: float) -> Self:
        return replace(self, parts=tuple(part.sharpened(power) for part in self.parts))

    def likelihoods(self, tables: Floats, observed: JointlyObserved) -> tuple[Floats, Floats]:
        product = np.ones((len(observed.repeats), len(tables), tables.shape[2]))
        peaks, offset = np.ones(product.shape[:2]), np.zeros(len(tables))
        found = self._each("likelihoods", self._columns(tables), observed.parts)
        for codes, (factors, scale) in zip(observed.codes, found, strict=True):
            _multiply(product, np.ascontiguousarray(factors), codes, peaks)
            offset += scale + observed.repeats @ np.log(peaks)
        return np.maximum(product, UNLIKELY, out=product), offset

    def statistics(self, tables: Floats, observed: JointlyObserved, weights: Floats) -> Floats:
        weights = np.ascontiguousarray(weights)
        totals = [np.zeros((len(own.value), *weights.shape[1:])) for own in observed.parts]
        for codes, total in zip(observed.codes, totals, strict=True):
            _add(total, weights, codes)
        return self._joined("statistics", self._columns(tables), observed.parts, totals)

    def visits(self, statistics: Floats) -> Floats:
        found = list(self._each("visits", self._sums(statistics)))
        return np.concatenate(found, axis=-1).repeat([part.width for part in self.parts], axis=-1)

    def mode(self, statistics: Floats) -> Floats:
        return self._joined("mode", self._sums(statistics))

    def draw(self, statistics: Floats, rng: np.random.Generator) -> Floats:
        return self._joined("draw", self._sums(statistics), [rng] * len(self.parts))

    def log_density(self, tables: Floats) -> Floats:
        return np.sum(list(self._each("log_density", self._columns(tables))), axis=0)

    def occam(self, tables: Floats, statistics: Floats) -> Any:
        return sum(self._each("occam", self._columns(tables), self._sums(statistics)))

    def beyond(self, start: Floats, end: Floats, further: Floats) -> Floats:
        each = self._columns(start), self._columns(end), [further] * len(self.parts)
        return self._joined("beyond", *each)

    def scattered(self, observed: JointlyObserved, rng: np.random.Generator) -> Floats:
        return self._joined("scattered", observed.parts, [rng] * len(self.parts))

    def repaired(self, table: Floats) -> Floats:
        return self._joined("repaired", self._columns(table))

    def slopes(self, tables: Floats, statistics: Floats) -> Floats:
        return self._joined("slopes", self._columns(tables), self._sums(statistics))

    def stiffness(self, tables: Floats, statistics: Floats) -> Floats:
        return self._joined("stiffness", self._columns(tables), self._sums(statistics))

    def _columns(self, tables: Floats) -> list[Floats]:
        return [np.ascontiguousarray(tables[..., block.span]) for block in self.blocks]

    def _sums(self, statistics: Floats) -> list[Floats]:
        return np.split(statistics, np.cumsum([part.width for part in self.parts])[:-1], axis=-1)

    def _each(self, method: str, *arguments: list[Any]) -> Iterator[Any]:
        """What each part's method gives for its own item of each list."""
        for part, *own in zip(self.parts, *arguments, strict=True):
            yield getattr(part, method)(*own)

    def _joined(self, method: str, *arguments: list[Any]) -> Floats:
        return np.concatenate(list(self._each(method, *arguments)), axis=-1)


@kernel
def _multiply(product: Floats, factors: Floats, codes: Int32s, peaks: Floats) -> None:
    """product *= factors[codes], and then divided by its `peaks` over the states."""
    for k, code in enumerate(codes):
        for rival in range(product.shape[1]):
            peak = 0.0
            for j in range(product.shape[2]):
                product[k, rival, j] *= factors[code, rival, j]
                peak = max(peak, product[k, rival, j])
            peaks[k, rival], scale = peak, 1.0 / peak
            for j in range(product.shape[2]):
                product[k, rival, j] *= scale


@kernel
def _add(total: Floats, weights: Floats, codes: Int32s) -> None:
    for k, code in enumerate(codes):
        for rival in range(weights.shape[1]):
            for j in range(weights.shape[2]):
                total[code, rival, j] += weights[k, rival, j]
