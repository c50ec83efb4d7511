"""The simulated plant: the only part of the loop that holds the true model and state."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.jit import bind, inner, kernel
from adaptctl._numba.variants import unless_given
from adaptctl.arrays import Floats, Int32s, Ints
from adaptctl.loop.design import Design
from adaptctl.loop.noise import Role, stream
from adaptctl.model import checks
from adaptctl.model.costs import Costs
from adaptctl.model.families import CATEGORICAL
from adaptctl.model.large import held_parameters, held_pattern
from adaptctl.model.likelihood import sample_output
from adaptctl.model.model import Parameters
from adaptctl.model.outputs import Output, keep
from adaptctl.model.pattern import AnyPattern, next_state, row_of
from adaptctl.model.sampling import sample_index
from adaptctl.model.sensors.layout import SensorLayout, write_sample
from adaptctl.state import restore, snapshot

MAX_RING = 1 << 15
# `change` is the first one that is not yet complete.
CLOCK = np.dtype([(name, np.int64) for name in ("step", "state", "change")])
UNKNOWN = -1  # the state of a user's plant that does not tell


class Trace(NamedTuple):
    """Step k went from `state` under `control`, gave `output` and cost `cost`."""

    state: Int32s
    control: Int32s
    output: Floats  # an index, a reading, or NaN if missing; a row of them for several sensors
    cost: Floats
    total: Floats  # of the costs up to and including this step's


class Draws(NamedTuple):
    """Rings of random numbers, all uniform but `normal`."""

    move: Floats
    show: Floats
    normal: Floats
    hide: Floats


class PlantState(NamedTuple):
    truth: Parameters  # at the present step
    transitions: Floats  # (changes + 1, P, N, N): at first, and after each change
    emissions: Floats
    changes: Ints  # (changes, 2): when each starts, and the steps that it takes
    cost_row: Int32s
    cost_table: Floats
    clock: np.ndarray  # (1,) of CLOCK
    uses: Ints  # (P,) how often each control was applied
    recent: Trace  # rings, in which step k has place k modulo their length (a power of two)
    draws: Draws
    missing: float
    first_move: int  # 1 where `initial` is the distribution of the state behind the first output
    pattern: AnyPattern  # of the transitions and of `cost_row`

    @property
    def step(self) -> int:
        """How many steps are done."""
        return self.clock.item()[0]

    @property
    def state(self) -> int:
        return self.clock.item()[1]


@inner
def sample_step(
    truth: Parameters, control: int, state: int, move: float, show: float, normal: float
) -> tuple[int, float]:
    """The next state and its output. With `move` NaN, the state stays."""
    if not math.isnan(move):
        state = sample_index(truth.transition[control, state], move)
    return state, sample_output(truth, control, state, show, normal)


@inner
def _move(plant: PlantState, control: int, place: int) -> tuple[int, int]:
    """The next state, and the step's row of `cost_table`."""
    pattern, before = plant.pattern, plant.clock[0]["state"]
    after = k = before
    if plant.clock[0]["step"] >= plant.first_move:
        row = plant.truth.transition[row_of(pattern, control, before)]
        k = sample_index(row, plant.draws.move[place])
        after = next_state(pattern, control, before, k)
    rows = plant.cost_row[row_of(pattern, control, before)]
    return after, rows[min(k, rows.size - 1)]


def _step_with_sensors(plant: Any, control: int) -> None:
    """The output is left in `recent`. The last draw in `hide` is for the whole of it."""
    clock, truth, draws = plant.clock[0], plant.truth, plant.draws
    place = clock["step"] & (draws.move.size - 1)
    output, hide = plant.recent.output[place], draws.hide[place]
    after, paid = _move(plant, control, place)
    row = truth.emission[0, after]
    write_sample(row, truth.noise, control, draws.show[place], draws.normal[place], output)
    for s in range(output.size):
        if hide[s] < truth.noise.missing[s] or hide[output.size] < plant.missing:
            output[s] = math.nan
    record(plant, control, output, plant.cost_table[paid, 0], after)
    apply_changes(plant)


@unless_given(SensorLayout, _step_with_sensors)
def plant_step(plant: PlantState, control: int) -> Output:
    """Apply a control, and give the output."""
    clock, truth, draws = plant.clock[0], plant.truth, plant.draws
    place = clock["step"] & (draws.move.size - 1)
    after, paid = _move(plant, control, place)
    output = sample_output(truth, control, after, draws.show[place], draws.normal[place])
    column = int(output) if truth.family == CATEGORICAL else 0
    cost = plant.cost_table[paid, min(column, plant.cost_table.shape[1] - 1)]
    if draws.hide[place] < plant.missing:
        output = math.nan
    record(plant, control, output, cost, after)
    apply_changes(plant)
    return output


@inner
def record(plant: PlantState, control: int, output: Output, cost: float, after: int) -> None:
    clock, recent = plant.clock[0], plant.recent
    mask = recent.cost.size - 1
    place = clock["step"] & mask
    recent.state[place], recent.control[place] = clock["state"], control
    recent.cost[place] = cost
    keep(recent.output, place, output)
    recent.total[place] = recent.total[(place - 1) & mask] + cost
    plant.uses[control] += 1
    clock["step"] += 1
    clock["state"] = after


@inner
def apply_changes(plant: PlantState) -> None:
    """Bring `truth` to the present step."""
    clock, changes = plant.clock[0], plant.changes
    while clock["change"] < changes.shape[0] and clock["step"] >= changes[clock["change"], 0]:
        c = clock["change"]
        elapsed, over = clock["step"] - changes[c, 0], changes[c, 1]
        share = 1.0 if elapsed >= over else elapsed / over
        _blend(plant.transitions[c], plant.transitions[c + 1], share, plant.truth.transition)
        _blend(plant.emissions[c], plant.emissions[c + 1], share, plant.truth.emission)
        if share < 1.0:
            return
        clock["change"] += 1


@inner
def _blend(old: Floats, new: Floats, share: float, out: Floats) -> None:
    for entry in range(out.size):
        out.flat[entry] = (1.0 - share) * old.flat[entry] + share * new.flat[entry]


@kernel
def _plant_step(plant: PlantState, control: int) -> float:
    return plant_step(plant, control)


class SimulatedPlant:
    def __init__(self, design: Design) -> None:
        self.state = new_plant_state(design)
        self._seed, self._initial = design.run.seed, design.model.initial
        self._draws_normal = design.model.sensor.draws_normal

    def seek(self, replicate: int) -> None:
        """Place the random streams at the present step; at step 0, draw the first state."""
        state, step = self.state, self.state.step
        roles = {"show": Role.EMISSION}
        roles |= {"normal": Role.NORMAL} if self._draws_normal else {}
        roles |= {"hide": Role.MISSING} if state.missing or state.truth.output_shape else {}
        self._streams = {
            name: stream(self._seed, replicate, role, step * getattr(state.draws, name)[0].size)
            for name, role in roles.items()
        }
        self._streams["move"] = stream(self._seed, replicate, Role.TRANSITION, step + (step > 0))
        if step == 0:
            state.clock["state"] = sample_index(self._initial, self._streams["move"].random())

    def draw(self, places: slice) -> None:
        """Draw for the next steps, which have these places in the ring."""
        for name, generator in self._streams.items():
            draws = generator.random(out=getattr(self.state.draws, name)[places])
            if name == "normal":
                from scipy.special import ndtri

                ndtri(np.maximum(draws, 2.0**-54), out=draws)

    @cached_property
    def step(self) -> Callable[[int], Output]:
        if self.state.truth.output_shape:
            return partial(self._vector_after, bind(_plant_step, (self.state,), 0))
        return bind(_plant_step, (self.state,), 0)

    def _vector_after(self, advance: Callable[[int], Any], control: int) -> Floats:
        advance(control)
        outputs = self.state.recent.output
        return outputs[(self.state.step - 1) % len(outputs)].copy()

    def _changing(self) -> tuple[Any, ...]:
        state = self.state
        return state.clock, state.uses, state.recent, state.truth if state.changes.size else ()

    def snapshot(self) -> dict[str, np.ndarray]:
        return snapshot(self._changing(), "plant")

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        restore(self._changing(), saved, "plant")


def new_plant_state(design: Design) -> PlantState:
    model, pattern = design.model, held_pattern(design.model)
    if design.changes or design.initial_is == "behind-first-output":
        checks.check_dense(len(model.states), len(model.controls))
    stages = [held_parameters(model), *(change.model.parameters for change in design.changes)]
    transitions = np.stack([stage.transition for stage in stages])
    emissions = np.stack(np.broadcast_arrays(*(stage.emission for stage in stages))).copy(order="C")
    truth = model.sensing._replace(transition=transitions[0], emission=emissions[0]).copy()
    costs = design.costs or Costs.zero(len(model.controls), len(model.states))
    ring = min(MAX_RING, 1 << design.run.steps.bit_length())
    integers, reals = np.zeros((2, ring), np.int32), np.zeros((3, ring))
    shape = (ring, *truth.output_shape)
    hide = np.zeros((ring, *(size + 1 for size in truth.output_shape)))
    state = PlantState(
        truth,
        transitions,
        emissions,
        np.array([(change.at, change.over) for change in design.changes], np.int64).reshape(-1, 2),
        costs.row_at(*model.moves.indices()).reshape(1, 1, -1) if pattern else costs.row,
        costs.table,
        clock=np.zeros(1, CLOCK),
        uses=np.zeros(len(model.controls), np.int64),
        recent=Trace(integers[0], integers[1], np.zeros(shape), reals[0], reals[1]),
        draws=Draws(reals[2], np.zeros(shape), np.zeros(shape), hide),
        missing=design.missing,
        first_move=int(design.initial_is == "behind-first-output"),
        pattern=pattern,
    )
    apply_changes(state)
    return state
