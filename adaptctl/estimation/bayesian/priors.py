"""The priors of a model's tables. A table is (rivals, 1 or P, N, W), and so are its statistics.

A prior counts as `strength` observations in each row, spread as the guess is. Modes are taken in
log-odds, where the mode of a Dirichlet distribution is its mean and no entry falls to zero.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaln, xlogy

from adaptctl._numba.jit import kernel
from adaptctl.arrays import Bools, Floats, Int32s, Ints
from adaptctl.model import families
from adaptctl.model.families import FAMILIES
from adaptctl.model.families.contract import LEVEL, LOCATION, Family

UNLIKELY = 1e-12  # the least likelihood of an observation, beside that in its likeliest state
VISITS = -1  # the last column of a reading's statistics; the others sum the family's `target`
BINS = 256
FLAT = 0.5  # the strength of a prior on probabilities that comes from no guess
OCCAM = 0.35  # the share of an Occam factor that counts: expected counts overstate it
STRIDE = 3.0  # the greatest ratio of two probabilities that is carried further
VAGUE = 0.01  # the strength of a prior that comes from the readings themselves


class Observed(NamedTuple):
    """The distinct observations of a log."""

    table: Ints  # which of the 1 or P tables gave it
    value: Floats  # NaN if missing
    repeats: Ints


@dataclass(frozen=True, eq=False)
class DirichletPrior:
    """For rows of probabilities. A zero of the guess stays zero."""

    guess: Floats
    learned: Bools  # by row, as (1 or P, N, 1)
    strength: float  # 0 where the guess says nothing

    @property
    def width(self) -> int:
        """Of a row of statistics."""
        return self.guess.shape[-1]

    def coded(self, control: Ints, values: Floats) -> tuple[Int32s, Observed]:
        return _distinct(control * (len(self.guess) > 1), values, np.arange(float(self.width)))

    def given(self, observed: Observed) -> Self:
        """The guess, less what the outputs refute whichever states gave them.

        A prior charges a state for each output that it expects there and never sees. Under a
        control that shows nothing, the mode would dodge that charge by leaving states unvisited.
        """
        counts, seen = self.guess.mean(axis=1), ~np.isnan(observed.value)
        counts[observed.table[seen], observed.value[seen].astype(int)] += observed.repeats[seen]
        frequency = (counts / counts.sum(axis=1, keepdims=True))[:, None]
        if not self.strength:
            return replace(self, guess=self._rows(frequency + 0 * self.guess), strength=FLAT)
        least = self.guess.min(axis=1, keepdims=True)
        refuted = (frequency < least) & (counts.sum(axis=1)[:, None, None] > self.strength)
        kept = np.where(refuted, frequency / np.maximum(least, 1e-300), 1.0)
        return replace(self, guess=self._rows(self.guess * kept))

    def likelihoods(self, tables: Floats, observed: Observed) -> tuple[Floats, Floats]:
        """(observations, rivals, N), and the logarithm of what they were divided by, in all."""
        missing = np.isnan(observed.value)
        found = tables[:, observed.table, :, np.where(missing, 0, observed.value).astype(int)]
        found[missing] = 1.0
        return np.maximum(found, UNLIKELY), np.zeros(len(tables))

    def statistics(self, tables: Floats, observed: Observed, weights: Floats) -> Floats:
        """`weights` is shaped like the likelihoods."""
        counts, seen = np.zeros(tables.shape), ~np.isnan(observed.value)
        counts[:, observed.table[seen], :, observed.value[seen].astype(int)] = weights[seen]
        return counts

    def visits(self, statistics: Floats) -> Floats:
        return statistics.sum(axis=-1, keepdims=True)

    def mode(self, statistics: Floats) -> Floats:
        return self._rows(statistics + self.strength * self.guess)

    def draw(self, statistics: Floats, rng: np.random.Generator) -> Floats:
        return self._rows(rng.gamma(statistics + self.strength * self.guess) + 1e-30 * self.guess)

    def log_density(self, tables: Floats) -> Floats:
        """For each rival, up to a constant."""
        return self.strength * (self.guess * np.log(tables + 1e-300)).sum(axis=(1, 2, 3))

    def log_evidence(self, counts: Floats, tables: Ints | slice = slice(None)) -> Floats:
        """The Dirichlet-multinomial chance of each table's counts."""
        before = self.strength * self.guess[tables] + 1e-300
        after = before + counts * self.learned[tables]
        rows = (gammaln(after) - gammaln(before)).sum(axis=-1)
        return (rows - gammaln(after.sum(axis=-1)) + gammaln(before.sum(axis=-1))).sum(axis=-1)

    def occam(self, tables: Floats, statistics: Floats) -> Floats | float:
        """What turns a peak's log posterior into its evidence, after Cheeseman and Stutz.

        A prior from no guess is highest where rows are vaguest, and so would choose badly itself.
        """
        if self.strength > FLAT:
            return 0.0
        counts = statistics * self.learned
        fit = xlogy(counts, counts / (self.visits(counts) + 1e-300) + 1e-300).sum(axis=(1, 2, 3))
        return OCCAM * (self.log_evidence(counts).sum(axis=1) - fit) - self.log_density(tables)

    def beyond(self, start: Floats, end: Floats, further: Floats) -> Floats:
        """Each rival's table, carried on past `end` by its share of the way, in logarithms.

        A guess holds the table off its edges and on its ridges, where this would only add noise.
        """
        if self.strength > FLAT:
            return end
        ratio = np.clip((end + 1e-300) / (start + 1e-300), 1 / STRIDE, STRIDE)
        return self._rows(end * ratio ** further[:, None, None, None])

    def scattered(self, observed: Observed, rng: np.random.Generator) -> Floats:
        """A random table to start from."""
        return self._rows(self.guess * rng.exponential(size=self.guess.shape) ** 1.5)

    def sharpened(self, power: float) -> Self:
        return replace(self, guess=self._rows(self.guess**power))

    def repaired(self, table: Floats) -> Floats:
        """A table that was shuffled or mixed, with its zeros and known rows as in the guess."""
        return self._rows(table + 0.02 * self.guess)

    def slopes(self, tables: Floats, statistics: Floats) -> Floats:
        """Of the log-likelihood, less a constant in each row."""
        return statistics / np.maximum(tables, 1e-100) - self.visits(statistics)

    def stiffness(self, tables: Floats, statistics: Floats) -> Floats:
        """The information about each entry, if the states were seen."""
        return (self.visits(statistics) + self.strength) / np.maximum(tables, 1e-100)

    def _rows(self, weights: Floats) -> Floats:
        weights = np.where(self.guess > 0, weights, 0.0)
        return np.where(self.learned, weights / weights.sum(axis=-1, keepdims=True), self.guess)


@dataclass(frozen=True, eq=False)
class ReadingPrior:
    """For the columns of a family of readings."""

    guess: Floats
    learned: Bools  # by entry
    strength: float  # 0 where the guess says nothing, and the readings set the scale
    sensor: Family
    blur: float = 0.0  # over the readings so far: the least share of their spread in one state

    @property
    def width(self) -> int:
        return self.guess.shape[-1] + 1

    def coded(self, control: Ints, values: Floats) -> tuple[Int32s, Observed]:
        """Among many readings, close ones share a code and stand at their mean."""
        edges = np.unique(values[~np.isnan(values)])
        if len(edges) > 2 * BINS:
            by_rank = edges[np.arange(BINS) * len(edges) // BINS]
            edges = np.union1d(by_rank, np.linspace(edges[0], edges[-1], BINS))
        return _distinct(control * (len(self.guess) > 1), values, edges)

    def given(self, observed: Observed) -> Self:
        """With no guess, each state is expected to give all the readings of its table."""
        seen = ~np.isnan(observed.value)
        if self.strength or not seen.any():
            return replace(self, strength=self.strength or VAGUE)
        table, value, count = observed.table[seen], observed.value[seen], observed.repeats[seen]
        overall = np.average(value, weights=count)
        spread = np.average((value - overall) ** 2, weights=count) or overall**2 or 1.0
        size = len(self.guess)
        total = np.bincount(table, count, size) + VAGUE
        mean = overall + np.bincount(table, count * (value - overall), size) / total
        squares = np.bincount(table, count * (value - mean[table]) ** 2, size)
        if self.sensor.columns[LEVEL].kind != LOCATION:
            mean = np.where(mean > 0, mean, VAGUE)
        rows = self.sensor.matching(mean, (squares + VAGUE * spread) / total)[:, None]
        return replace(self, guess=np.where(self.learned, rows, self.guess), strength=VAGUE)

    def likelihoods(self, tables: Floats, observed: Observed) -> tuple[Floats, Floats]:
        logs = np.zeros((len(observed.value), len(tables), tables.shape[2]))
        _write_log_densities(*self._family, tables, observed, logs)
        peak = np.maximum(logs.max(axis=2, keepdims=True), -1e30)
        return np.maximum(np.exp(logs - peak), UNLIKELY), observed.repeats @ peak[..., 0]

    def statistics(self, tables: Floats, observed: Observed, weights: Floats) -> Floats:
        sums = np.zeros((*tables.shape[:-1], self.width))
        _add_targets(*self._family, tables, observed, np.ascontiguousarray(weights), sums)
        return sums

    def visits(self, statistics: Floats) -> Floats:
        return statistics[..., VISITS:]

    def mode(self, statistics: Floats) -> Floats:
        sums, weights = self._with_prior(statistics)
        return self.repaired(sums / weights)

    def draw(self, statistics: Floats, rng: np.random.Generator) -> Floats:
        """From the normal approximation, in logarithms for a positive entry."""
        mode, weights = self.mode(statistics), self._with_prior(statistics)[1]
        normal = rng.standard_normal(mode.shape)
        normal = np.where(self.sensor.shared, normal[..., :1, :], normal)
        normal /= np.sqrt(np.maximum(weights, 1.0) * self._information(mode))
        located = [column.kind == LOCATION for column in self.sensor.columns]
        with np.errstate(all="ignore"):
            drawn = np.where(located, mode + normal, mode * np.exp((normal / mode).clip(-3, 3)))
        return self.repaired(drawn)

    def log_density(self, tables: Floats) -> Floats:
        scales = np.where(self.learned, self.sensor.scales(self.guess), 1.0)
        misses = ((tables - self.guess) / scales)[..., LEVEL]
        return -0.5 * self.strength * (misses**2).sum(axis=(1, 2))

    def occam(self, tables: Floats, statistics: Floats) -> float:
        """Every peak has as many parameters."""
        return 0.0

    def beyond(self, start: Floats, end: Floats, further: Floats) -> Floats:
        """Readings have no edge to crawl toward."""
        return end

    def scattered(self, observed: Observed, rng: np.random.Generator) -> Floats:
        """Each level is halfway to one of the readings. Rare ones get more than their share."""
        table = self.guess.copy()
        for number, levels in enumerate(table[..., LEVEL]):
            own = np.flatnonzero((observed.table == number) & ~np.isnan(observed.value))
            if own.size:
                chance = np.sqrt(observed.repeats[own])
                picked = rng.choice(own, len(levels), p=chance / chance.sum())
                levels += rng.uniform(0.5, 0.9, len(levels)) * (observed.value[picked] - levels)
        return self.repaired(table)

    def sharpened(self, power: float) -> Self:
        return self

    def repaired(self, table: Floats) -> Floats:
        table = table.copy()
        for c, column in enumerate(self.sensor.columns):
            least: Floats | float = column.limits[0]
            if c != LEVEL or column.kind != LOCATION:
                least = np.maximum(least, max(self.blur, 1e-12) * self.guess[..., c])
            table[..., c] = np.clip(table[..., c], least, column.limits[1])
            if self.sensor.shared[c]:
                table[..., c] = table[..., :1, c]
        return np.where(self.learned, table, self.guess)

    def slopes(self, tables: Floats, statistics: Floats) -> Floats:
        misses = statistics[..., :VISITS] - self.visits(statistics) * tables
        return misses * self._information(tables)

    def stiffness(self, tables: Floats, statistics: Floats) -> Floats:
        return (self.visits(statistics) + self.strength) * self._information(tables)

    def _information(self, tables: Floats) -> Floats:
        """In one reading. It is left at 1 for an entry that is not learned."""
        found, noise = np.ones(tables.shape), self.sensor.noise_table()
        for place in zip(*np.nonzero(self.learned & np.ones(tables.shape, bool)), strict=True):
            found[place] = self.sensor.information(tables[place[:-1]], noise, place[-1])
        return found

    def _with_prior(self, statistics: Floats) -> tuple[Floats, Floats]:
        sums = statistics[..., :VISITS] + self.strength * self.guess
        weights = self.visits(statistics) + np.full(sums.shape, self.strength)
        for c in np.flatnonzero(self.sensor.shared):
            for table in (sums, weights):
                table[..., c] = table[..., c].sum(axis=-1, keepdims=True)
        return sums, weights

    @property
    def _family(self) -> tuple[int, Floats]:
        return FAMILIES.index(type(self.sensor)), self.sensor.noise_table()


Prior = DirichletPrior | ReadingPrior


def renumbered(keys: Ints) -> tuple[Ints, Ints]:
    """Each key's place among the distinct ones, and those. Far quicker than sorting them."""
    occurs = np.bincount(keys) > 0
    return (np.cumsum(occurs) - 1)[keys], np.flatnonzero(occurs)


def _distinct(table: Ints, values: Floats, edges: Floats) -> tuple[Int32s, Observed]:
    """Each step's code, by its table and by the last of the edges that its value reaches."""
    bins = np.searchsorted(edges, values, "right") * ~np.isnan(values)
    code, used = renumbered(table * (len(edges) + 1) + bins)
    count = np.bincount(code)
    least = np.append(np.nan, edges)[used % (len(edges) + 1)]
    value = least + np.bincount(code, values - least[code]) / count
    return code.astype(np.int32), Observed(used // (len(edges) + 1), value, count)


@kernel
def _write_log_densities(
    family: int, noise: Floats, tables: Floats, observed: Observed, logs: Floats
) -> None:
    for k, value in enumerate(observed.value):
        for rival in range(len(tables) if not math.isnan(value) else 0):
            for j in range(tables.shape[2]):
                row = tables[rival, observed.table[k], j]
                logs[k, rival, j] = families.log_density(family, row, noise, value)


@kernel
def _add_targets(
    family: int, noise: Floats, tables: Floats, observed: Observed, weights: Floats, sums: Floats
) -> None:
    for k, value in enumerate(observed.value):
        for rival in range(len(tables) if not math.isnan(value) else 0):
            for j in range(tables.shape[2]):
                row, own = tables[rival, observed.table[k], j], sums[rival, observed.table[k], j]
                own[VISITS] += weights[k, rival, j]
                for c in range(row.size):
                    own[c] += weights[k, rival, j] * families.target(family, row, noise, value, c)
