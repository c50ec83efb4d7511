"""What every family of outputs provides. Nothing outside this package names a family.

A family is a module with a subclass of `Family`, listed in `FAMILIES`. An instance is one sensor as
a user gives it. Its numbers pack into a table (1 or P, N, W), with a row for each state. A row is
either the probabilities of W named outputs, or a *reading's* W `columns`, of which the first is
the level. Any others describe the spread, and only the last may be shared by the states.

The static methods marked `@inner` run inside kernels. They take one row of the table and `noise`,
the constants that are never learned, and an output y that is not missing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from adaptctl._numba.jit import inner
from adaptctl.arrays import Bools, Floats
from adaptctl.errors import InputError
from adaptctl.model import checks
from adaptctl.model.names import Labels, first_named, labels_of

LEVEL = 0  # the first column of a reading's table
FAR = 8.0  # deviations from its level, beyond which a state gives no readings
MAX_READING = 1e100
UNVISITED = 1e-9  # a row with fewer expected visits keeps its value
PLAIN_NOISE = ((1.0, 0.0, 1.0),)
# Kinds of entry. A zero probability or rate is structure, and stays zero.
PROBABILITY, LOCATION, POSITIVE, RATE = range(4)


class Column(NamedTuple):
    name: str  # of its entries, as in `level[worn]`
    key: str  # in a scenario, and the field of the family's class
    part: str  # what `estimator.known` calls it
    kind: int
    description: str
    limits: tuple[float, float] = (-np.inf, np.inf)
    shareable: bool = False  # one number may serve all states, and then stays shared


class EmissionSums(NamedTuple):
    """What the E-step finds of the emission: sums over a log, weighted by the smoothed states."""

    visits: Floats  # (1 or P, N)
    totals: Floats  # shaped like the table: counts of named outputs, or the scores of readings
    moments: Any = None  # whatever a family's own `expect` leaves for its own `maximise`


class Family:
    name: ClassVar[str]  # as users type it
    title: ClassVar[str]  # as a sentence has it
    columns: ClassVar[tuple[Column, ...]] = ()  # none for named outputs
    whole: ClassVar[bool] = False  # whether outputs are whole numbers
    draws_normal: ClassVar[bool] = False  # whether `sample` uses its normal draw
    least: ClassVar[float] = -np.inf  # of the outputs that some state could give
    most: ClassVar[float] = MAX_READING  # of those that a log may hold
    domain: ClassVar[str]  # completes "... is not"

    @classmethod
    def scenario_keys(cls) -> tuple[str, ...]:
        """Those of a scenario's `[model]`. The first one marks the family."""
        return tuple(field.name for field in fields(cls))  # type: ignore[arg-type]

    @classmethod
    def read(cls, table: Mapping[str, Any], states: Sequence[str], controls: Sequence[str]) -> Self:
        """From a scenario's `[model]`."""
        for column in cls.columns:
            if column.key not in table:
                one = "one number, or one" if column.shareable else "one number"
                raise InputError(f"{column.key}: is missing; give {one} for each state")
        return cls(**{key: table[key] for key in cls.scenario_keys() if key in table})

    def written(self, controls: Sequence[str]) -> dict[str, Any]:
        """The inverse of `read`."""
        return {column.key: getattr(self, column.key) for column in self.columns}

    def labels(self) -> list[Labels]:
        """The names of controls, states and outputs that the numbers carry."""
        given = [[None, None, *labels_of(getattr(self, column.key))] for column in self.columns]
        return [*(first_named(*(own[axis] for own in given)) for axis in (-2, -1)), None]

    def table(self, states: Sequence[str], controls: Sequence[str]) -> Floats:
        """Checked."""
        table = np.empty((1, len(states), len(self.columns)))
        for c, column in enumerate(self.columns):
            given = getattr(self, column.key)
            table[..., c] = values = (
                checks.numbers(given, column.key, ())
                if self.shared[c]
                else checks.by_name(given, column.key, states)
            )
            least, most = column.limits
            if column.kind == POSITIVE and values.min() <= 0:
                raise InputError(f"{column.key}: must be positive, but one is {values.min():g}")
            if values.min() < least or values.max() > most:
                raise InputError(f"{column.key}: must lie between {least:g} and {most:g}")
        return table

    def noise_table(self) -> Floats:
        return np.array(PLAIN_NOISE)

    @cached_property
    def shared(self) -> tuple[bool, ...]:
        """For each column, whether the states share it."""
        return tuple(c.shareable and not labels_of(getattr(self, c.key)) for c in self.columns)

    def with_table(self, table: Floats, shared: Sequence[bool] | None = None) -> Self:
        """The same sensor with other numbers. A shared column that now varies is so no longer."""
        if shared is None:
            shared = [s and np.ptp(table[..., c]) == 0 for c, s in enumerate(self.shared)]
        given = {key: getattr(self, key) for key in self.scenario_keys()}
        return type(self)(**given | self._by_key(table[0], shared))

    def widths(self, width: int) -> list[int]:
        """Of the parts of a row that belong together, as one sensor's probabilities do."""
        return [width]

    def normalised(self, table: Floats) -> Floats:
        """In place: any probabilities among the `columns` sum to 1 again."""
        return table

    def blur_toward(self, table: Floats) -> Floats:
        """The table of a sensor that tells no state from another."""
        return np.broadcast_to(
            table.mean(axis=1 if self.columns else 2, keepdims=True), table.shape
        )

    @classmethod
    def of_rows(cls, rows: Floats, share: bool = False) -> Self:
        """From (N, W). With `share`, the states share what they can."""
        return cls(**cls._by_key(rows, [share and column.shareable for column in cls.columns]))

    @classmethod
    def _by_key(cls, rows: Floats, shared: Sequence[bool]) -> dict[str, Any]:
        return {
            column.key: (values[0] + (values - values[0]).mean()) if one else values
            for column, values, one in zip(cls.columns, rows.T, shared, strict=True)
        }

    @classmethod
    def rules_out(cls, outputs: Any) -> Bools:
        """Which numbers no state could give. NaN, a missing output, is not among them."""
        below = np.less(outputs, cls.least)
        return below | (np.floor(outputs) < outputs) if cls.whole else below

    @classmethod
    def refuses(cls, outputs: Floats) -> Bools:
        return cls.rules_out(outputs) | (np.abs(outputs) > cls.most)

    @staticmethod
    def write_exponents(rows: Floats, noise: Floats, outputs: Floats, out: Floats) -> float | None:
        """An optional short cut for a long log: see `Evidence.write_likelihoods`."""
        return None

    @staticmethod
    def expect(
        rows: Floats, noise: Floats, outputs: Floats, weights: Floats
    ) -> EmissionSums | None:
        """An optional short cut to the sums of `score`. `weights` has padded rows of states."""
        return None

    def maximise(
        self, rows: Floats, expected: EmissionSums, learned: Bools
    ) -> tuple[Floats, Floats]:
        """The M-step of the `learned` columns, and each entry's complete-data information.

        By default one step of Fisher scoring, which is exact for an entry that is the mean.
        """
        noise, visits = self.noise_table(), expected.visits.T
        each = [
            [self.information(row, noise, c) if free else 0.0 for c, free in enumerate(learned)]
            for row in rows
        ]
        information = visits * each
        score, pooled = expected.totals[0].copy(), information * (visits > UNVISITED)
        if self.shared[-1]:
            score[:, -1], pooled[:, -1] = score[:, -1].sum(), pooled[:, -1].sum()
        step = np.divide(score, pooled, out=np.zeros(rows.shape), where=pooled > 0)
        step[:, LEVEL + 1 :] = np.maximum(step, -0.9 * rows)[
            :, LEVEL + 1 :
        ]  # a spread stays positive
        return rows + step, information

    @staticmethod
    def cumulative(rows: Floats, noise: Floats, outputs: Floats) -> Floats:
        """(outputs, N): each state's chance of an output up to these. Named ones go by index."""
        raise NotImplementedError

    @staticmethod
    def landmarks(rows: Floats, noise: Floats, deviates: Floats) -> Floats:
        """Outputs near each state's quantiles, at the probabilities of these normal deviates."""
        raise NotImplementedError

    @staticmethod
    def matching(means: Floats, variances: Floats) -> Floats:
        """Rows (N, W) of readings that have these moments, as far as the family allows."""
        raise NotImplementedError

    @staticmethod
    def scales(table: Floats) -> Floats:
        """For each entry, a change that one output would just show."""
        raise NotImplementedError

    @staticmethod
    def log_density(row: Floats, noise: Floats, y: float) -> float:
        raise NotImplementedError

    @staticmethod
    def sample(row: Floats, noise: Floats, uniform: float, normal: float) -> float:
        """An output, from a uniform draw in [0, 1) and a standard normal one."""
        raise NotImplementedError

    @staticmethod
    def cell_mass(row: Floats, noise: Floats, low: float, high: float) -> float:
        """P(low < y <= high), accurate in both tails."""
        raise NotImplementedError

    @staticmethod
    def score(row: Floats, noise: Floats, y: float, column: int) -> float:
        """The derivative of `log_density` in one entry of the row."""
        raise NotImplementedError

    @staticmethod
    def information(row: Floats, noise: Floats, column: int) -> float:
        """What one output says of that entry: the mean square of `score`, or a bound above it."""
        raise NotImplementedError

    @staticmethod
    def target(row: Floats, noise: Floats, y: float, column: int) -> float:
        """The value that this output alone gives the entry; at the truth, its mean is the entry."""
        raise NotImplementedError

    @staticmethod
    @inner
    def mean(row: Floats, noise: Floats) -> float:
        return row[LEVEL]

    @staticmethod
    @inner
    def steadied(reading: Any) -> Any:
        """On a scale where a state's readings look normal. It also takes arrays."""
        return reading

    @staticmethod
    def deviation(row: Floats, noise: Floats) -> float:
        """A state's `steadied` readings lie within FAR times this of its `steadied` level."""
        raise NotImplementedError
