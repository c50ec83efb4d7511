"""A controlled hidden Markov model: N states, P controls, and one sensor or several."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.errors import InputError
from adaptctl.model import checks
from adaptctl.model.families import FAMILIES
from adaptctl.model.families.categorical import Categorical
from adaptctl.model.families.contract import Family
from adaptctl.model.moves import Moves, given_moves
from adaptctl.model.names import arranged, axis_of, first_named, full_names, labels_of
from adaptctl.model.sensors.family import Sensors, sensors_in
from adaptctl.model.sensors.layout import SEVERAL
from adaptctl.model.sensors.reading import carried_labels, checked_sensors, depends_on_control
from adaptctl.model.terminal import (
    for_all_or_living,
    terminal_mask,
    with_placeholders,
    with_terminal_rows,
    without_empty_rows,
)


class Parameters(NamedTuple):
    """A model as kernels see it. An output is a float: an index, a reading, or NaN if missing."""

    transition: Floats  # (P, N, N)
    emission: Floats  # (1 or P, N, W); a row is M probabilities, or a family's columns
    family: int  # its place in FAMILIES, or SEVERAL
    noise: Any  # (components, 3): weight, mean and variance of Gaussian noise; or a SensorLayout

    @property
    def output_shape(self) -> tuple[int, ...]:
        """(sensors,) where there are several."""
        return self.noise.missing.shape if self.family == SEVERAL else ()

    def copy(self) -> "Parameters":
        return Parameters(
            self.transition.copy(), self.emission.copy(), self.family, self.noise.copy()
        )


def _matrices(transition: ArrayLike) -> Floats:
    matrices = checks.numbers(transition, "transition")
    if matrices.ndim not in (2, 3):
        shape = checks.shape_words(matrices.shape)
        raise InputError(f"transition: should be N x N, or P x N x N, not {shape}")
    return matrices if matrices.ndim == 3 else matrices[None]


def _shows_states(model: "Model") -> bool:
    table = model.sensing.emission
    return model.outputs == model.states and bool((table.diagonal(axis1=1, axis2=2) == 1).all())


class Model:
    """Checked once, here. Matrices are row-stochastic, and a plain HMM has one control.

    Under control u the state moves from i to j with probability `transition[u, i, j]`, and then
    state j gives the output. `initial` is the distribution before the first control.
    DataFrames, Series and mappings are matched by name, and give the names that are not stated.
    SciPy's sparse matrices stay sparse until something asks for `transition`.
    With no `emission` it `is_observed`: a Markov decision process, whose outputs are its states.

    A list or mapping of families gives several sensors, which are independent given the state.
    `correlations` joins the Gaussian ones: a matrix in their order, or one for each state.

    `terminal` states end a sequence or an episode, and give no reading. They keep their place in
    every table. Their rows of `transition` are made absorbing under every control, whatever was
    given, and may be left out. Their rows of `emission` say nothing of any reading: they hold what
    was given or, if left out, copies of the first living state's. `is_terminal` marks them.

    With `renewed`, a new unit follows each end: their rows of `transition` stay as given, and say
    where it starts. So a plan stops, and pays no more, only in the states that `stops` marks.
    """

    arbitrary_states = False  # a fit made them up, so neither their names nor their order count
    intensity: Floats | None = None  # (P, N, N) rates, where `transition` is expm(Q time_step)
    time_step: float | None = None  # a step's length in a log's unit of time; days, with dates
    usual_control: str | None = None  # that of a log with no column of controls
    offsets: Floats | None = None  # (factors, N, sensors): how the units' readings differ
    _sparse: Moves | None = None

    def __init__(
        self,
        transition: ArrayLike | Any,
        emission: Family | ArrayLike | Sequence[Family] | Mapping[str, Family] | None = None,
        initial: ArrayLike | None = None,
        *,
        states: Sequence[str] | None = None,
        controls: Sequence[str] | None = None,
        terminal: Sequence[str] = (),
        renewed: bool = False,
        correlations: ArrayLike | None = None,
    ) -> None:
        if isinstance(transition, np.ndarray) and transition.ndim in (2, 3):
            count = transition.shape[-1]  # before it is copied
            checks.check_size(count, len(transition) if transition.ndim == 3 else 1, 1)
        self.is_observed = emission is None
        emission = Categorical(()) if emission is None else emission
        several = sensors_in(emission)
        if not isinstance(emission, Family):
            emission = Categorical(emission)  # type: ignore[arg-type]
        moves, shown = given_moves(transition, controls), carried_labels(several or {"": emission})
        named = tuple(map(str, transition)) if isinstance(transition, Mapping) else None
        labels = labels_of(transition) if moves is None else [named, None, None]
        by_control, rows, columns = [None, None, None, *labels][-3:]
        if states is None:
            states = first_named(rows, columns, shown[1])
        if controls is None:
            controls = first_named(by_control, shown[0])
        if moves is None:
            if any(labels):
                square = axis_of(states, rows, columns)
                axes = [axis_of(controls, by_control), square, square]
                transition = arranged(transition, axes[-len(labels) :], "transition", laws=True)
            matrices = _matrices(transition)
        shape = matrices.shape if moves is None else (moves.controls, moves.states)
        self.controls = checks.names(controls, shape[0], "controls")
        states = full_names(initial, shape[1]) if states is None else states
        count = shape[1] if states is None or moves else len(states)
        self.states = checks.names(states, count, "states")
        self.is_terminal = ends = terminal_mask(terminal, self.states)
        self.renewed = bool(renewed and ends.any())
        places = [f"transition.{name}" if shape[0] > 1 else "transition" for name in self.controls]
        if moves is None:
            matrices = self._checked(matrices, places)
        else:
            self._sparse = moves.ending_in(ends, self.renewed).stochastic(places, self.states)

        if self.is_observed:
            checks.check_size(count, len(self.controls), count, sparse=moves is not None)
            emission = Categorical(np.eye(count), self.states)
        if (
            several
            or correlations is not None
            or depends_on_control(emission, self.states, self.controls)
        ):
            together = partial(
                checked_sensors,
                several or {"output": emission},
                controls=self.controls,
                correlations=correlations,
            )
            emission = for_all_or_living(together, self.states, ends)[0]
        if ends.any() and isinstance(emission, Categorical) and not any(emission.labels()):
            emission = Categorical(
                without_empty_rows(emission.probabilities, ends), emission.outputs
            )
        read = partial(emission.table, controls=self.controls)
        table, is_whole = for_all_or_living(read, self.states, ends)
        table = table if is_whole else with_placeholders(table, ends)
        checks.check_size(count, len(self.controls), table.shape[2], sparse=moves is not None)
        self.sensor = emission.with_table(table)
        self.outputs: tuple[str, ...] = getattr(self.sensor, "outputs", ())  # readings have none

        uniform, tag = (
            ~ends / np.count_nonzero(~ends),
            SEVERAL if isinstance(emission, Sensors) else FAMILIES.index(type(emission)),
        )
        self.initial = uniform if initial is None else checks.law(initial, "initial", self.states)
        # `parameters`, for those who read no transitions
        self.sensing = Parameters(np.zeros((0, 0, 0)), table, tag, emission.noise_table())
        if moves is None:
            self.parameters = self.sensing._replace(transition=matrices)

    def _checked(self, matrices: Floats, places: Sequence[str]) -> Floats:
        ends, stops = self.is_terminal, np.flatnonzero(self.stops)
        if ends.any():
            matrices = np.array([with_terminal_rows(m, self.states, ends) for m in matrices])
        for u, place in enumerate(places):
            matrices[u] = checks.stochastic(matrices[u], place, self.states, self.states)
        matrices[:, stops] = stops[:, None] == np.arange(len(self.states))
        return matrices

    @cached_property
    def parameters(self) -> Parameters:
        """With dense transitions, so a sparse model past the limit on those is refused here."""
        return self.sensing._replace(transition=self.moves.dense())

    @property
    def moves(self) -> Moves:
        """The transitions without their zeros, however they are stored."""
        return self._sparse or Moves.of(self.transition)

    @property
    def stored_moves(self) -> int:
        """The work of one `expected`."""
        return self._sparse.target.size if self._sparse else self.transition.size

    def expected(self, values: Floats) -> Floats:
        """`transition @ values`, for values (N,) or (P, N, K)."""
        if self._sparse is None:
            return self.transition @ values
        shape = len(self.controls), len(self.states), *values.shape[2:]
        stacked = np.broadcast_to(values, shape).reshape(shape[0] * shape[1], -1)
        return np.asarray(self._sparse.diagonal_blocks() @ stacked).reshape(shape)

    @property
    def transition(self) -> Floats:
        """(P, N, N)."""
        return self.parameters.transition

    @property
    def emission(self) -> Floats:
        """(P, N, W), also where all controls share one table; see Parameters for the W columns."""
        table = self.sensing.emission
        return np.broadcast_to(table, (len(self.controls), *table.shape[1:]))

    @property
    def terminal(self) -> tuple[str, ...]:
        """The names of the terminal states."""
        return tuple(self.states[j] for j in np.flatnonzero(self.is_terminal))

    @property
    def stops(self) -> Bools:
        """(N,): the terminal states, unless they are `renewed`."""
        return self.is_terminal & (not self.renewed)

    @property
    def structure(self) -> dict[str, Any]:
        """The keywords that give another model these states and controls."""
        return {key: getattr(self, key) for key in ("states", "controls", "terminal", "renewed")}

    @property
    def family(self) -> str:
        return self.sensor.name

    @property
    def sensors(self) -> dict[str, Family]:
        """Several sensors by name, or as `name.control` where they depend on it; else empty."""
        if not isinstance(sensor := self.sensor, Sensors):
            return {}
        return dict(zip(sensor.labels_of_blocks, map(sensor.part, sensor.blocks), strict=True))

    @property
    def shared_variance(self) -> bool:
        """Whether the states share the spread of their readings."""
        return any(self.sensor.shared)

    def with_sensor(self, sensor: Family) -> "Model":
        """The same moves with other outputs."""
        transition = self._sparse or self.transition
        return Model(transition, sensor, self.initial, **self.structure)

    def with_parameters(self, parameters: Parameters, initial: ArrayLike | None = None) -> "Model":
        """The same names with other numbers, such as an estimate, which may be on its moves."""
        emission = self.sensor.with_table(parameters.emission)
        start = self.initial if initial is None else initial
        transition: Any = parameters.transition
        if transition.shape[:2] == (1, 1) and len(self.states) > 1:
            transition = self.moves._replace(probability=transition.ravel())
        model = Model(transition, emission, start, **self.structure)
        model.arbitrary_states = self.arbitrary_states
        model.is_observed = self.is_observed and _shows_states(model)
        model.time_step, model.usual_control = self.time_step, self.usual_control
        model.offsets = self.offsets
        if self.intensity is not None and np.array_equal(model.transition, self.transition):
            model.intensity = self.intensity
        return model

    @staticmethod
    def from_intensity(
        intensity: ArrayLike,
        emission: Family | ArrayLike,
        initial: ArrayLike | None = None,
        *,
        time_step: float = 1.0,
        **keywords: Any,
    ) -> "Model":
        """In continuous time: `intensity` is N x N or P x N x N rates, whose diagonal is ignored.

        Its `transition` is that over one `time_step`. The keywords are those of `Model`.
        """
        from adaptctl.model.continuous import checked_intensity, with_intensity

        given = checks.numbers(intensity, "intensity")
        if given.ndim not in (2, 3) or given.shape[-1] != given.shape[-2]:
            shape = checks.shape_words(given.shape)
            raise InputError(f"intensity: should be N x N, or P x N x N, not {shape}")
        still = Model(np.eye(given.shape[-1]) + 0 * given, emission, initial, **keywords)
        each = [intensity] if given.ndim == 2 else given
        rates = [checked_intensity(own, "intensity", still.states) for own in each]
        return with_intensity(still, np.array(rates), time_step)

    def reordered(self, states: Ints, controls: Ints, outputs: Ints) -> "Model":
        """The same plant, with its states, controls and outputs listed at these indices."""
        named = copy(self)
        named.states = tuple(self.states[i] for i in states)
        named.is_terminal = self.is_terminal[states]
        named.offsets = None if self.offsets is None else self.offsets[:, states]
        named.controls = tuple(self.controls[u] for u in controls)
        named.outputs = tuple(self.outputs[y] for y in outputs)
        if self.outputs:
            named.sensor = Categorical(self.emission, named.outputs)
        if isinstance(self.sensor, Sensors):
            named.sensor = self.sensor.under(controls, named.controls)
        table = self.parameters.emission[:, states]
        table = table[controls] if len(table) > 1 else table
        parameters = self.parameters._replace(
            transition=self.transition[np.ix_(controls, states, states)],
            emission=table[..., outputs] if self.outputs else table,
        )
        model = named.with_parameters(parameters, self.initial[states])
        if self.intensity is not None:
            model.intensity = self.intensity[np.ix_(controls, states, states)]
        return model

    def blurred(self, amount: float) -> "Model":
        """Mixed with the uniform model; levels and rates move toward their mean instead.

        A model too large to hold densely keeps its zeros among the transitions.
        """
        if len(self.controls) * len(self.states) ** 2 > checks.MAX_ENTRIES:
            moves, table = self.moves, self.sensing.emission
            even = 1 / np.diff(moves.start)[moves.rows()]
            mixed = moves.probability + amount * (even - moves.probability)
            table = table + amount * (self.sensor.blur_toward(table) - table)
            return self.with_parameters(
                self.sensing._replace(transition=mixed[None, None], emission=table)
            )
        blurred = self.parameters.copy()
        flat = (
            self.transition.mean(axis=2, keepdims=True),
            self.sensor.blur_toward(blurred.emission),
        )
        for array, target in zip(blurred[:2], flat, strict=True):
            array += amount * (target - array)
        blurred.transition[:, self.is_terminal] = self.transition[:, self.is_terminal]
        if self.is_observed:
            blurred.emission[:] = self.sensing.emission
        return self.with_parameters(blurred)

    def __repr__(self) -> str:
        outputs = f"{len(self.outputs)} outputs" if self.outputs else f"{self.family} outputs"
        outputs = (
            f"{len(self.sensor.names)} sensors" if isinstance(self.sensor, Sensors) else outputs
        )
        return f"<Model: {len(self.states)} states, {len(self.controls)} controls, {outputs}>"
