"""The stochastic approximation that every method but rml shares: gains, floors and averaging.

A method only gathers. For each row of a table it adds to `sums` and `mass`, and `commit` then does

    row += gain * (sums - mass * row)

So `mass` is how much of the step was spent in the row's state, and sums / mass is where the step
pulls the row. A frozen iterate never commits, and what it has gathered is the mean field.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.jit import inner
from adaptctl._numba.variants import unless_given
from adaptctl.arrays import Bools, Floats
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.model import families
from adaptctl.model.families import CATEGORICAL
from adaptctl.model.families.contract import LEVEL, LOCATION, RATE
from adaptctl.model.known import known_rows
from adaptctl.model.large import is_large, on_moves
from adaptctl.model.model import Model, Parameters
from adaptctl.model.parameter_map import ParameterMap, tables
from adaptctl.model.pattern import AnyPattern, Pattern, row_of, shown_at
from adaptctl.model.sensors.correlations import STRONGEST
from adaptctl.model.sensors.layout import NO_BLOCK, SEVERAL, SensorLayout, is_probability

DEFAULTS = {"gain_decay": 0.6, "averaging": True, "report_every": "growing", "floor": 1e-3}
AS_PRINTED = {"gain_scale": 1.0, "gain_decay": 1.0, "averaging": False, "report_every": 1}
SCALE_FLOOR = 1e-6  # a variance or a rate stays above this share of its first guess
VARIANCE_OFFSET = 10.0  # a variance cannot be judged from the first few outputs
AVERAGE_EVERY = 8
TABLES = ("raw", "mean", "sums", "free")  # the fields of Rows that have a number for each entry
# Two step numbers, the faded count of steps, and the weight of the average so far.
CLOCK = np.dtype([("next_report", int), ("last_averaged", int), ("age", float), ("weight", float)])


class Gain(NamedTuple):
    """scale * (n + offset)^-decay, where n counts steps or else visits to the row."""

    scale: float
    decay: float
    offset: float
    by_steps: bool = False


class Rows(NamedTuple):
    """One table of parameters, (1 or P, N, W) or on a Pattern, as it is being learned."""

    raw: Floats
    mean: Floats
    sums: Floats
    free: Bools
    mass: Floats  # (1 or P, N)
    visits: Floats  # (1 or P, N), faded by the memory
    floor: Floats  # (1 or P, N), for the row's probabilities, or its last entry; or (N, W)
    gain: Gain


class Iterate(NamedTuple):
    transition: Rows
    emission: Rows
    clock: np.ndarray
    shared_variance: Any  # a bool; with several sensors, one for each column
    memory: float
    averaging: bool
    report_every: int  # 0 for growing gaps
    frozen: bool
    pattern: AnyPattern  # of the transitions


def gain_of(settings: EstimatorSettings, offset: float, by_steps: bool = False) -> Gain:
    """Unless the settings give a scale, a gain starts at 1 / offset whatever its decay."""
    decay = float(settings.gain_decay or 0)
    offset = float(offset if settings.gain_offset is None else settings.gain_offset)
    return Gain(
        float(settings.gain_scale or max(offset, 1) ** (decay - 1)), decay, offset, by_steps
    )


def new_iterate(
    settings: EstimatorSettings,
    guess: Model,
    transition_gain: Gain,
    emission_gain: Gain,
    sparse: bool = False,
) -> Iterate:
    """From settings that are filled in. A `sparse` one holds only the guess's moves."""

    def rows(table: Floats, free: Bools, counts: np.ndarray, gain: Gain, stochastic: bool) -> Rows:
        floor = np.minimum(settings.floor or 0.0, 0.01 / np.maximum(counts, 1))
        mass, visits = np.zeros(floor.shape), np.zeros(floor.shape)
        if not stochastic:
            floor = SCALE_FLOOR * (table[0] if family == SEVERAL else table[..., -1])
        return Rows(
            table.copy(), table.copy(), np.zeros(table.shape), free, mass, visits, floor, gain
        )

    pattern: AnyPattern = ()
    transition, emission, family = (on_moves(guess) if sparse else guess.parameters)[:3]
    if sparse:
        pattern = Pattern.of(guess.moves, shown_densely=not is_large(guess))
        moving, showing = _learned_sparsely(guess, settings.known)
        counts = guess.moves.sums(moving.ravel())
    else:
        moving, showing = tables(ParameterMap(guess, settings.known).learned, guess.parameters)
        counts = moving.sum(axis=2)
    return Iterate(
        rows(transition, moving, counts, transition_gain, True),
        rows(emission, showing, showing.sum(axis=2), emission_gain, family == CATEGORICAL),
        np.zeros(1, CLOCK),
        np.array(guess.sensor.shared) if family == SEVERAL else guess.shared_variance,
        float(settings.memory),
        bool(settings.averaging),
        settings.report_every if isinstance(settings.report_every, int) else 0,
        False,
        pattern,
    )


def _learned_sparsely(guess: Model, known: tuple[str, ...]) -> tuple[Bools, Bools]:
    """`ParameterMap.learned`, without a place for each move that the guess rules out."""
    rows, emission = known_rows(guess, known)
    moves, table = guess.moves, guess.sensing.emission
    open_rows = ~rows.ravel() & (np.diff(moves.start) > 1)
    if guess.outputs:
        showing = (table > 0) & (np.count_nonzero(table, axis=2) > 1)[..., None]
    else:
        showing = (table != 0) | [column.kind != RATE for column in guess.sensor.columns]
    return open_rows[moves.rows()].reshape(1, 1, -1), showing & ~emission


def dense_transition(iterate: Iterate) -> Rows:
    """Its `transition`, with a place for every move; for a model that is not large."""
    rows, spread = iterate.transition, dict[str, Any]()
    for name in TABLES if iterate.pattern else ():
        table = getattr(rows, name)
        spread[name] = np.zeros((*rows.mass.shape, rows.mass.shape[1]), table.dtype)
        spread[name].flat[iterate.pattern.cell] = table  # type: ignore[union-attr]
    return rows._replace(**spread)


def on_pattern(saved: Mapping[str, Any], state: Any) -> Mapping[str, Any]:
    """An estimator's saved state, whose tables an earlier release held densely for any guess."""
    pattern, path = getattr(getattr(state, "iterate", None), "pattern", ()), "estimator.iterate"
    if not pattern or f"{path}.pattern.cell" in saved:
        return saved
    paths = [f"{path}.transition.{name}" for name in TABLES]
    tables = {key: saved[key].take(pattern.cell, mode="clip")[None, None] for key in paths}
    return {**saved, **tables, f"{path}.pattern": None}


@inner
def raw_parameters(iterate: Iterate, estimate: Parameters) -> Parameters:
    return Parameters(iterate.transition.raw, iterate.emission.raw, estimate.family, estimate.noise)


@inner
def gain_at(gain: Gain, count: float) -> float:
    count += gain.offset
    return gain.scale / count if gain.decay == 1.0 else gain.scale * count**-gain.decay


@inner
def age_of(iterate: Iterate, steps: int) -> float:
    """The count of steps, faded by the memory."""
    return iterate.clock[0]["age"] + (steps - iterate.clock[0]["last_averaged"])


@inner
def gather_output(raw: Parameters, row: Floats, output: float, weight: float, sums: Floats) -> None:
    """Add to `sums` the weighted value that this output alone would give to an emission row."""
    if raw.family == CATEGORICAL:
        sums[int(output)] += weight
    elif weight != 0.0:
        for column in range(row.size):
            sums[column] += weight * families.target(raw.family, row, raw.noise, output, column)


@inner
def _commit_probabilities(
    rows: Rows, pattern: AnyPattern, first: int, last: int, age: float
) -> None:
    gain = gain_at(rows.gain, age) if rows.gain.by_steps else 0.0
    for u in range(first, last):
        for i in range(rows.mass.shape[1]):
            mass, floor = rows.mass[u, i], rows.floor[u, i]
            row = row_of(pattern, u, i)
            raw, sums, free = rows.raw[row], rows.sums[row], rows.free[row]
            if mass != 0.0:
                rows.mass[u, i] = 0.0
                rows.visits[u, i] = max(rows.visits[u, i] + mass, 1e-300)
            elif len(pattern):  # most rows of a long chain, in which nothing was gathered
                continue
            if not rows.gain.by_steps:
                gain = min(gain_at(rows.gain, rows.visits[u, i]), 1.0 / max(mass, 1e-30))
            low = False
            for j in range(raw.size):
                pull = sums[j] - mass * raw[j]
                sums[j] = 0.0
                if free[j] and pull != 0.0:
                    raw[j] += gain * pull
                    low |= raw[j] < floor
            if low:
                room, excess = 1.0, 0.0
                for j in range(raw.size):
                    room -= floor * free[j]
                    excess += max(raw[j] - floor, 0.0)
                for j in range(raw.size):
                    if free[j]:
                        raw[j] = floor + room * max(raw[j] - floor, 0.0) / excess


@inner
def _commit_readings(rows: Rows, family: int, shared_variance: bool) -> None:
    """A positive entry loses at most half its value at a time."""
    raw, sums, masses, visits = rows.raw[0], rows.sums[0], rows.mass[0], rows.visits[0]
    states, width = raw.shape
    all_sums = all_mass = all_visits = 0.0
    for j in range(states):
        visits[j] = max(visits[j] + masses[j], 1e-300)
        all_sums += sums[j, width - 1]
        all_mass += masses[j]
        all_visits += visits[j]
    for j in range(states):
        for column in range(width):
            total, mass, count = sums[j, column], masses[j], visits[j]
            if shared_variance and column == width - 1:
                total, mass, count = all_sums, all_mass, all_visits
            if rows.free[0, j, column]:
                count += VARIANCE_OFFSET if column > LEVEL else 0.0
                gain = min(gain_at(rows.gain, count), 1.0 / max(mass, 1e-30))
                value, (least, most) = raw[j, column], families.LIMITS[family, column]
                if families.KINDS[family, column] != LOCATION:
                    least = max(
                        least, value / 2, rows.floor[0, j] if column == width - 1 else 1e-280
                    )
                raw[j, column] = min(max(value + gain * (total - mass * value), least), most)
            sums[j, column] = 0.0
        masses[j] = 0.0


def _commit_sparse(iterate: Iterate, family: int, first: int, last: int, steps: int) -> None:
    age, emission = age_of(iterate, steps), iterate.emission
    _commit_probabilities(iterate.transition, iterate.pattern, first, last, age)
    if family == CATEGORICAL:
        _commit_probabilities(emission, (), 0, len(emission.raw), age)
    else:
        _commit_readings(emission, family, iterate.shared_variance)


@unless_given(Pattern, _commit_sparse)
def commit(iterate: Iterate, family: int, first: int, last: int, steps: int) -> None:
    """Apply what has been gathered under the controls from `first` up to `last`."""
    if iterate.frozen:
        return
    age, count = age_of(iterate, steps), len(iterate.emission.raw)
    for part in range(2 if family == CATEGORICAL else 1):  # one call, since it is inlined
        rows = iterate.emission if part else iterate.transition
        _commit_probabilities(
            rows, (), 0 if part and count == 1 else first, min(last, len(rows.raw)), age
        )
    if family != CATEGORICAL:
        _commit_readings(iterate.emission, family, iterate.shared_variance)


@inner
def commit_sensors(iterate: Iterate, layout: SensorLayout, steps: int) -> None:
    """`commit` for several sensors. No entry goes more than half way to a limit at a time."""
    if iterate.frozen:
        return
    _commit_probabilities(
        iterate.transition, (), 0, len(iterate.transition.raw), age_of(iterate, steps)
    )
    rows = iterate.emission
    raw, sums, masses, visits = rows.raw[0], rows.sums[0], rows.mass[0], rows.visits[0]
    for j in range(len(raw)):
        visits[j] = max(visits[j] + masses[j], 1e-300)
    for column in range(raw.shape[1]):
        block, pooled = layout.blocks[layout.block_of[column]], sums[:, column].sum()
        least, most, signed, offset = -STRONGEST, STRONGEST, True, VARIANCE_OFFSET
        if is_probability(layout, column):
            least, most, signed, offset = 0.0, math.inf, False, 0.0
        elif layout.block_of[column] != NO_BLOCK:
            family, own = block["family"], column - block["first"]
            least, most = families.LIMITS[family, own]
            signed, offset = families.KINDS[family, own] == LOCATION, offset * (own > LEVEL)
        for j in range(len(raw)):
            total, mass, count, value = sums[j, column], masses[j], visits[j], raw[j, column]
            if iterate.shared_variance[column]:
                total, mass, count = pooled, masses.sum(), visits.sum()
            if rows.free[0, j, column]:
                gain = min(gain_at(rows.gain, count + offset), 1.0 / max(mass, 1e-30))
                low = (
                    (value + least) / 2 if signed else max(least, value / 2, rows.floor[j, column])
                )
                raw[j, column] = min(
                    max(value + gain * (total - mass * value), low), (value + most) / 2
                )
            sums[j, column] = 0.0
    for j in range(len(raw)):
        masses[j] = 0.0
        for b in range(layout.blocks.size):
            law = raw[j, layout.blocks[b]["first"] : layout.blocks[b]["last"]]
            total = law.sum()
            for c in range(law.size if layout.blocks[b]["family"] == CATEGORICAL else 0):
                law[c] /= total


@inner
def report(iterate: Iterate, estimate: Parameters, steps: int) -> bool:
    """Fade, average with weights proportional to the step, and renew `estimate` if it is time."""
    clock = iterate.clock[0]
    due, gap = steps >= clock["next_report"], steps - clock["last_averaged"]
    if iterate.frozen or not (due or gap >= AVERAGE_EVERY):
        return False
    clock["last_averaged"] = steps
    fade = math.exp(-gap / iterate.memory) if iterate.memory < math.inf else 1.0
    clock["age"] = fade * clock["age"] + gap
    clock["weight"] = fade * clock["weight"] + gap * clock["age"]
    share = gap * clock["age"] / clock["weight"] if iterate.averaging else 1.0
    if due:
        clock["next_report"] = steps + (iterate.report_every or max(1, int(clock["age"] / 100)))
    changed = False
    for part in range(2):
        rows = iterate.emission if part else iterate.transition
        raw, mean, visits = rows.raw.flat, rows.mean.flat, rows.visits.flat
        for k in range(rows.raw.size):
            mean[k] = raw[k] if share == 1.0 else mean[k] + share * (raw[k] - mean[k])
        for k in range(rows.visits.size):
            visits[k] *= fade
        if due:
            shown = (estimate.emission if part else estimate.transition).flat
            for k in range(rows.raw.size):
                place = k if part else shown_at(iterate.pattern, k)
                changed |= shown[place] != mean[k]
                shown[place] = mean[k]
    return changed
