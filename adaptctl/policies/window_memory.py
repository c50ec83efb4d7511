"""What a policy on the information state remembers: recent pairs, and its choices after them.

These steps serve any state with a field `memory`, whose class has a function marked `@chooses`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.jit import Function, by_state, inner
from adaptctl._numba.variants import unless_given
from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.model.cells import write_cell_probabilities, write_midway
from adaptctl.model.families import CATEGORICAL
from adaptctl.model.likelihood import cell_of, write_likelihoods
from adaptctl.model.model import Parameters
from adaptctl.model.outputs import Output, is_missing
from adaptctl.model.sampling import sample_index
from adaptctl.model.sensors import cells as sensor_cells
from adaptctl.model.sensors.layout import SensorLayout
from adaptctl.planning.problem import Problem, weigh
from adaptctl.policies.finite_state import output_cell
from adaptctl.policies.information_state import FULL, Information, absorb, condition, remember

CLOCK = np.dtype(
    [
        ("pairs", np.int64),
        ("whole_pairs", np.int64),  # since the last missing output
        ("code", np.int64),  # the window's
        ("plans", np.int64),
        ("stage", np.int64),
        ("version", np.int64),  # of the policy; it moves on with each plan and each temperature
    ]
)
CURRENT, OUTDATED, DELIVERED = range(3)  # stages of a plan; Python delivers those asked of it


class ByEntry(NamedTuple):
    """For a large model, whose estimates hold only its moves."""

    move: Ints  # of each of the problem's entries


class WindowMemory(NamedTuple):
    latest: Parameters  # the newest estimate
    planned: Parameters  # the one that the plan was made for, which `problem` has in cells
    thresholds: Floats
    readings: Floats  # the window's raw outputs, if the cells follow the estimate; or else empty
    whole_readings: Bools  # (1,) whether sigma is weighed by a reading itself, and not its cell
    survival: Floats  # by state, log P(the episode goes on); empty if it always does
    problem: Problem
    weight: Floats  # (entries,) G at stage 0
    offset: Floats  # (P, N)
    information: Information
    policy: Floats  # (slots + 1, P): the distributions of the control after recent windows
    labels: Ints  # (slots + 1, 2): the window's code and the version behind each row of `policy`
    clock: np.ndarray  # (1,) of CLOCK
    window: int
    windows: int  # how many there are, or 0 if their codes would not fit an integer
    by_entry: ByEntry | tuple[()]


_CHOICES: dict[type, Callable[..., None]] = {}


def chooses(state_class: type) -> Callable[[Function], Function]:
    return lambda function: _CHOICES.setdefault(state_class, function)  # type: ignore[return-value]


def choose(state: Any, information: Information, mu: Floats) -> None:
    """Write the distribution of the control at this information state."""
    _CHOICES[type(state)](state, information, mu)


by_state(_CHOICES, choose)


def set_model(state: Any, estimate: Parameters) -> None:
    _copy_parameters(estimate, state.memory.latest)
    state.memory.clock[0]["stage"] = OUTDATED


@inner
def _copy_parameters(source: Parameters, target: Parameters) -> None:
    _copy(source.transition, target.transition)
    _copy(source.emission, target.emission)


@inner
def _copy(source: Floats, target: Floats) -> None:
    for entry in range(source.size):
        target.flat[entry] = source.flat[entry]


def _take_up_by_entry(memory: Any) -> None:
    for e in range(memory.by_entry.move.size):
        memory.problem.transition[0, 0, e] = memory.latest.transition[0, 0, memory.by_entry.move[e]]


@unless_given(ByEntry, _take_up_by_entry)
def _take_up_moves(memory: WindowMemory) -> None:
    _copy(memory.latest.transition, memory.problem.transition)


@inner
def take_up_estimate(memory: WindowMemory) -> None:
    _copy_parameters(memory.latest, memory.planned)
    _take_up_moves(memory)
    _move_cells(memory)
    write_cell_probabilities(memory.latest, memory.thresholds, memory.problem.emission)


def _move_sensor_cells(memory: WindowMemory) -> None:
    _, states, width = memory.latest.emission.shape
    for j in range(states):
        for column in range(width):
            memory.thresholds[j, column] = memory.latest.emission[0, j, column]


@unless_given(SensorLayout, _move_sensor_cells)
def _move_cells(memory: WindowMemory) -> None:
    """Put the cells between the newest levels, and read the window again."""
    if not memory.readings.size:
        return
    write_midway(memory.latest, memory.thresholds)
    pairs, code = memory.information.pairs, 0
    controls, _, cells = memory.problem.emission.shape
    for t in range(memory.readings.size):
        if pairs[t, 1] < cells:
            pairs[t, 1] = cell_of(memory.thresholds, memory.readings[t])
        code = ((code * controls + pairs[t, 0]) * cells + pairs[t, 1]) % max(memory.windows, 1)
    memory.clock[0]["code"] = code


@inner
def make_current(memory: WindowMemory) -> None:
    weigh(memory.problem, 0, memory.weight, memory.offset)
    clock = memory.clock[0]
    clock["stage"] = CURRENT
    clock["plans"] += 1
    clock["version"] += 1


def _sensor_cell(memory: WindowMemory, control: int, output: Output, cells: int) -> int:
    if is_missing(output) or memory.whole_readings[0]:  # then only whether it came matters
        return cells * is_missing(output)
    layout = memory.latest.noise
    return sensor_cells.cell_of(memory.thresholds, layout, control, output, layout.by_state)


@unless_given(SensorLayout, _sensor_cell)
def _cell(memory: WindowMemory, control: int, output: Output, cells: int) -> int:
    for t in range(memory.readings.size):
        memory.readings[t] = memory.readings[t + 1] if t + 1 < memory.readings.size else output
    return output_cell(output, memory.latest.family == CATEGORICAL, memory.thresholds, cells)


def observe(state: Any, control: int, output: float, cost: float) -> None:
    memory = state.memory
    clock = memory.clock[0]
    controls, _, cells = memory.problem.emission.shape
    cell = _cell(memory, control, output, cells)
    # Full memory takes a reading as a missing output, and then conditions on the reading itself.
    whole = memory.whole_readings[0] and cell < cells
    remember(memory.information, control, cells if whole else cell)
    clock["pairs"] += 1
    clock["whole_pairs"] = 0 if cell == cells else clock["whole_pairs"] + 1
    if memory.window == FULL:
        absorb(memory.problem, memory.weight, memory.information, 1, True)
        if whole:
            write_likelihoods(memory.planned, control, output, memory.information.image)
            condition(memory.information, memory.information.image)
        if memory.survival.size:
            condition(memory.information, memory.survival)
    elif memory.windows:
        clock["code"] = ((clock["code"] * controls + control) * cells + cell) % memory.windows


@inner
def write_policy(state: Any, information: Information, pairs: int, mu: Floats) -> None:
    """The distribution of the next control, after this many pairs in all."""
    memory = state.memory
    if memory.window != FULL:
        absorb(memory.problem, memory.weight, information, min(pairs, memory.window), False)
    choose(state, information, mu)


@inner
def draw_control(state: Any, draw: float) -> int:
    memory = state.memory
    clock, labels = memory.clock[0], memory.labels
    code, slots = clock["code"], labels.shape[0] - 1  # the last row serves what has no code
    coded = memory.windows > 0 and clock["whole_pairs"] >= memory.window
    row = slots if not coded else code if code < slots else code % slots
    if not coded or labels[row, 0] != code or labels[row, 1] != clock["version"]:
        write_policy(state, memory.information, clock["pairs"], memory.policy[row])
        labels[row, 0], labels[row, 1] = code, clock["version"]
    return sample_index(memory.policy[row], draw)
