"""A bounded number of cells for the outputs of several sensors, however many these are.

An output matters only by its likelihoods b over the states. Its cell is that of the *centre*
nearest to sqrt(b / sum(b)), which is nearest in Hellinger's distance. In place of thresholds the
cells have a matrix, with a row for each state: its row of the table that gives b, then the centres.

The cells' probabilities come from outputs drawn in every state alike, each weighted by its share of
the likelihood. Where all sensors are categorical and their combinations few, those are summed.
"""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from adaptctl._numba.jit import inner, kernel, subroutine
from adaptctl.arrays import Floats
from adaptctl.model.families import CATEGORICAL
from adaptctl.model.sensors.layout import (
    ANY_CONTROL,
    SensorLayout,
    log_density,
    write_sample,
)

FEWEST_DRAWS = 128  # in each state, or
DRAWS_BY_CELL = 512  # if that is less: states that share cells also share their draws
FEW_STATES = 16  # up to so many, each has a cell of its own
TOLERABLE = 0.05  # a loss that is worth more cells than were asked for
QUICK, CAREFUL = 50_000, 1_000_000  # outputs drawn, times states and columns
ROUNDS = 15  # of k-means
REMEMBERED = 8


@subroutine
def _write_shares(
    table: Floats, layout: SensorLayout, control: int, y: Floats, out: Floats
) -> float:
    """b / sum(b), and log(sum(b)). An impossible output says nothing."""
    top, total = -1e300, 0.0
    for j in range(len(table)):
        out[j] = max(log_density(table[j, : layout.block_of.size], layout, control, y), -1e300)
        top = max(top, out[j])
    for j in range(len(table)):
        out[j] = math.exp(out[j] - top)
        total += out[j]
    for j in range(len(table)):
        out[j] /= total
    return top + math.log(total)


@kernel
def cell_of(cells: Floats, layout: SensorLayout, control: int, y: Floats, shares: Floats) -> int:
    """`shares` has room for the states, and is left with sqrt(b / sum(b))."""
    _write_shares(cells, layout, control, y, shares)
    for j in range(len(cells)):
        shares[j] = math.sqrt(shares[j])
    nearest, best = 0, -1.0
    for c in range(layout.block_of.size, cells.shape[1]):
        overlap = 0.0
        for j in range(len(cells)):
            overlap += shares[j] * cells[j, c]
        if overlap > best + 1e-12:
            nearest, best = c - layout.block_of.size, overlap
    return nearest


@inner
def _uniform(draw: int, place: int) -> float:
    """A fixed number in (0, 1) for each pair, by the SplitMix64 hash."""
    z = np.uint64(draw * 4099 + place + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (float((z ^ (z >> np.uint64(31))) >> np.uint64(12)) + 0.5) * 2.0**-52


@inner
def _combinations(layout: SensorLayout) -> float:
    """Of named outputs and missing ones; inf if there is a reading."""
    count, last = 1.0, -1
    for b in range(layout.blocks.size):
        block = layout.blocks[b]
        own = block["last"] - block["first"] + (layout.missing[block["sensor"]] > 0.0)
        count *= (
            math.inf if block["family"] != CATEGORICAL else own if block["sensor"] > last else 1
        )
        last = block["sensor"]
    return count


@subroutine
def _write_output(table: Floats, layout: SensorLayout, control: int, k: int, listed: bool) -> float:
    """Put output k in `layout.draws[2]`. If `listed`, return the chance of the missing ones."""
    uniform, normal, y = layout.draws[0], layout.draws[1], layout.draws[2]
    if listed:
        chance, last = 1.0, -1
        for b in range(layout.blocks.size):
            s, width = (
                layout.blocks[b]["sensor"],
                layout.blocks[b]["last"] - layout.blocks[b]["first"],
            )
            if s > last:
                k, digit = divmod(k, width + (layout.missing[s] > 0.0))
                y[s] = digit if digit < width else math.nan
                chance *= 1.0 - layout.missing[s] if digit < width else layout.missing[s]
            last = s
        return chance
    for s in range(y.size):
        uniform[s], radius = _uniform(k, 4 * s), math.sqrt(-2.0 * math.log(_uniform(k, 4 * s + 1)))
        normal[s] = radius * math.cos(2 * math.pi * _uniform(k, 4 * s + 2))
    write_sample(table[k % len(table)], layout, control, uniform, normal, y)
    for s in range(y.size):
        y[s] = math.nan if _uniform(k, 4 * s + 3) < layout.missing[s] else y[s]
    return 1.0


@inner
def _tables(layout: SensorLayout, controls: int) -> int:
    """1, unless some sensor depends on the control."""
    count = 1
    for b in range(layout.blocks.size):
        count = count if layout.blocks[b]["control"] == ANY_CONTROL else controls
    return count


@subroutine
def write_masses(parameters: Any, cells: Floats, out: Floats, work: int) -> None:
    """Fill `out` (P, N, M) with P(cell | control, state). Where all are missing, b is flat."""
    table, layout, (controls, n, width) = parameters.emission[0], parameters.noise, out.shape
    count = n * max(min(FEWEST_DRAWS, 1 + DRAWS_BY_CELL * width // n), work // (n * table.size))
    listed, tables = _combinations(layout) <= count, _tables(layout, controls)
    y, shares, reused = layout.draws[2], layout.by_state, not listed
    for j in range(n if width > 1 else 0):
        for c in range(table.shape[1]):
            reused = reused and len(cells) == n and cells[j, c] == table[j, c]
    for entry in range(out.size):
        out.flat[entry] = width == 1
    for u in range(tables if width > 1 else 0):
        for k in range(int(_combinations(layout)) if listed else count):
            weight = _write_output(table, layout, u, k, listed)
            cell = cell_of(cells, layout, u, y, shares)
            log_total = 0.0 if reused else _write_shares(table, layout, u, y, shares)
            weight *= math.exp(log_total) if listed else 1.0
            for j in range(n):
                out[u, j, cell] += weight * (shares[j] ** 2 if reused else shares[j])
    for u in range(controls):
        for j in range(n):
            total = out[u, j].sum()
            for c in range(width):
                out[u, j, c] = out[u, j, c] / total if u < tables else out[0, j, c]


@kernel
def _masses(parameters: Any, cells: Floats, out: Floats, work: int) -> None:
    write_masses(parameters, cells, out, work)


@kernel
def _write_sample_of_shares(parameters: Any, controls: int, out: Floats) -> None:
    table, layout = parameters.emission[0], parameters.noise
    for k in range(len(out)):
        control = k // len(table) % _tables(layout, controls)
        _write_output(table, layout, control, k, False)
        _write_shares(table, layout, control, layout.draws[2], out[k])


def _remembered(draw: Callable[..., Floats]) -> Callable[..., Floats]:
    """Each form of a policy asks for the same cells, and sampling them takes a while."""
    found: dict[bytes, Floats] = {}

    @wraps(draw)
    def recall(parameters: Any, *others: Any) -> Floats:
        layout = parameters.noise
        parts = parameters.emission, layout.blocks, layout.joint, layout.noises, layout.missing
        key = b"".join(
            repr(a.shape).encode() + a.tobytes() for a in map(np.asarray, parts + others)
        )
        if (answer := found.get(key)) is None:
            if len(found) >= REMEMBERED:
                found.clear()
            answer = found[key] = draw(parameters, *others)
        return answer.copy()

    return recall


@_remembered
def cell_masses(parameters: Any, controls: int, cells: Floats, work: int) -> Floats:
    """(P, N, M)."""
    _, states, width = parameters.emission.shape
    if cells.shape[-1] <= width + 1:
        return np.ones((1, states, 1))
    masses = np.zeros((controls, states, cells.shape[1] - width))
    _masses(parameters, cells, masses, work)
    return masses[:1] if (masses == masses[0]).all() else masses


def names(cells: Floats, parameters: Any, states: Sequence[str]) -> list[str]:
    """By the state that each speaks for most."""
    centres = cells[..., parameters.emission.shape[2] :]
    if centres.shape[-1] <= 1:
        return ["any"]
    known = states if len(states) == len(centres) else list(map(str, range(len(centres))))
    own = [f"like {known[j]}" for j in centres.argmax(axis=0)]
    return own if len(set(own)) == len(own) else [f"{n} (cell {c})" for c, n in enumerate(own, 1)]


def one_cell(parameters: Any) -> Floats:
    table = parameters.emission[0]
    return np.hstack([table, np.ones((len(table), 1))])


def likeliest_state_cells(parameters: Any) -> Floats:
    """A cell for each state: what thresholds midway between the levels are for one reading."""
    table = parameters.emission[0]
    return np.hstack([table, np.eye(len(table))])


@_remembered
def chosen_cells(parameters: Any, controls: int, loss: float, most: float) -> Floats:
    """Centres are added until the mean squared Hellinger distance to them is about `loss` of that
    to one centre, and are then moved by k-means. A state keeps a centre at its corner, unless
    there are many and no output singles it out."""
    table, n = parameters.emission[0], parameters.emission.shape[1]
    shares = np.zeros((max(4000, 16 * n), n))
    _write_sample_of_shares(parameters, controls, shares)
    points, rng = np.sqrt(shares), np.random.default_rng(0)
    corners = np.eye(n)[(shares.max(axis=0) > 0.5) | (n <= FEW_STATES)]
    centres, whole = list(corners), 1 - np.linalg.norm(points.mean(axis=0))
    gaps = 1 - (points @ corners.T).max(axis=1, initial=0.0)
    while len(centres) < max(most, n):
        allowed = loss if len(centres) < most else max(loss, TOLERABLE)
        if gaps.mean() <= max(allowed * whole, 1e-12):
            break
        tried = points[rng.choice(len(points), 8, p=gaps / gaps.sum())]
        theirs = np.minimum(gaps, 1 - tried @ points.T).clip(0.0)
        centres.append(tried[best := theirs.sum(axis=1).argmin()])
        gaps = theirs[best]
    moved = np.array(centres)
    for _ in range(ROUNDS):
        sums = np.eye(len(moved))[(points @ moved.T).argmax(axis=1)].T @ points + 1e-9 * moved
        moved[len(corners) :] = (sums / np.linalg.norm(sums, axis=1, keepdims=True))[len(corners) :]
    return np.hstack([table, moved.T])
