"""A user's log, from a file, a table or arrays, coded with a model's names or its own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, cycle
from typing import Any, NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Int32s, Ints
from adaptctl.errors import InputError, suggest
from adaptctl.estimation.batch.screening import screened_log, screened_sensors
from adaptctl.estimation.online.screen import is_code
from adaptctl.formats.columns import MISSING, LogColumn, folded, label_of
from adaptctl.formats.numerals import marks_of, number_in
from adaptctl.formats.own_clock import check_order
from adaptctl.formats.own_units import check_one_unit
from adaptctl.formats.roles import Roles, Wanted, is_table, read_roles
from adaptctl.formats.timeline import (
    Timeline,
    by_time,
    check_ends_are_last,
    end_markers,
    last_rows,
    marks_ends,
    source_place,
    spaced,
    spacing_of,
    status_column,
    without_ends,
)
from adaptctl.formats.times import read_times
from adaptctl.inference.log import ALIVE, UNKNOWN, Log
from adaptctl.model.families import BY_NAME, FAMILIES
from adaptctl.model.model import Model
from adaptctl.model.sensors.family import Sensors
from adaptctl.wording import some_of

TIMINGS = {
    "control-first": "each row holds a control and the output that followed it",
    "output-first": "each row holds an output and the control that was chosen after it",
}
FEW_VALUES = 12  # whole numbers with no more values than this are taken for categories
MAX_CODES = 64  # and so are the codes 0, 1, 2, ... or 1, 2, 3, ... up to this many
MAX_NAMES = 10_000
YES, NO = ("1", "true", "yes"), ("0", "false", "no")
_DECORATED = re.compile(r"\W*\d[\d\s.,']*\D*")  # as with a currency or a unit


class LoggedSensor(NamedTuple):
    name: str  # of its column
    family: str
    outputs: Sequence[str]  # empty unless categorical


@dataclass(frozen=True, eq=False)
class NamedLog:
    """`log` has each sequence's rows together, and each control beside the output after it.

    With several sensors, `log.outputs` is (rows, sensors).
    """

    log: Log
    sensors: Sequence[LoggedSensor]
    controls: Sequence[str]
    states: Sequence[str]  # empty unless observed, or a model's
    sequences: Sequence[str]  # in the order of `log.starts`
    order: Ints | None  # each row's in the source, or -1 if added; None where they are the same
    dropped: Sequence[str] = ()  # columns of outputs that never change, and so say nothing
    terminal: Sequence[str] = ()
    step: float | None = None  # in the time column's unit
    dated: bool = False  # and then that unit is a day
    certain: bool = False  # rows whose state is seen show it in place of an output
    source: Roles | None = None  # the columns as they were given, where sequences can end
    after_last: Int32s | None = None  # the control chosen after each sequence's last output

    @property
    def family(self) -> str:
        """Of the first sensor."""
        return self.sensors[0].family

    @property
    def outputs(self) -> Sequence[str]:
        """Of the first sensor."""
        return self.sensors[0].outputs

    def in_source_order(self, values: Any) -> Any:
        """Values by row of `log`, put back in the order that the user gave."""
        if self.order is None:
            return values
        return values[np.argsort(self.order)[np.count_nonzero(self.order < 0) :]]


def read_log(
    source: Any,
    output: Wanted | None = None,
    control: Any = None,
    sequence: Any = None,
    state: Any = None,
    *,
    timing: str | None = None,
    family: str | Sequence[str] | None = None,
    model: Model | None = None,
    state_count: int | None = None,
    screen: bool = False,
    timeline: Timeline | None = None,
    certain: Any = None,
) -> NamedLog:
    """`source` is a path, a table, an array of outputs, or a list of such arrays.

    With a path or a table the roles are column names, and with arrays they are arrays. `model`
    supplies the family and the names. Without an `output`, an observed state is its own output.
    With `state_count`, observed states that are numbered from 0 need not all occur. With
    `screen`, wild readings are set aside. `output` may name several columns, and `family` is then
    one for all or one for each. Where `certain` is set, the output is the state itself.
    """
    families = _families(family)
    if timing is not None and timing not in TIMINGS:
        raise InputError(f"timing: '{timing}' is unknown. {suggest(str(timing), TIMINGS)}")
    if control is not None and timing is None:
        choices = ", or ".join(f"'{name}' if {words}" for name, words in TIMINGS.items())
        raise InputError(f"with a control, say what came first (--timing): {choices}")
    if (
        control is None
        and model is not None
        and len(model.controls) > 1
        and not model.usual_control
    ):
        raise InputError(
            f"the model has {len(model.controls)} controls, so name the column that holds them "
            "(--control)"
        )
    several = model.sensor if model and isinstance(model.sensor, Sensors) else None
    if several and output is None and is_table(source):
        output = several.names
    timeline = timeline or Timeline()
    if timeline.in_order and timeline.time is not None:
        raise InputError("in_order: takes the rows as they stand, so leave out it or the time")
    roles = {"control": control, "sequence": sequence, "state": state, "certain": certain}
    shown, columns, unused = read_roles(source, output, **roles, time=timeline.time)
    terminal = timeline.terminal_names(model)
    given = Roles(list(shown), dict(columns)) if terminal else None
    ends = _ends(shown, columns, timeline, model) if terminal else None
    order, starts, sequences = _sequences(columns.get("sequence"))
    times = read_times(columns["time"]) if "time" in columns else None
    if given is not None and ends is not None and not timeline.to_failure:
        markers, last = end_markers(terminal, None), last_rows(len(ends), times, order, starts)
        if status := status_column(unused, markers, last):
            given.others["end"] = status
            without_ends(status, markers, ends)
        elif control is not None and timing == "output-first" and (ends == ALIVE).all():
            # A column of events. No control follows an end, so its cell is free to name it.
            for name in model.controls if model else ():
                markers.pop(folded(name), None)
            if marks_ends(columns["control"], markers, last):
                columns["control"] = without_ends(columns["control"], markers, ends)
        if model is None:
            _check_marked(terminal, ends)

    state_names = model.states if model else _numbered(columns.get("state"), state_count)
    shown = _columns_of(several, shown) if several else shown
    if model is None and not shown:
        expected = [LoggedSensor("state", "categorical", state_names)]
    else:
        expected = _expected(shown or [columns["state"]], families, model)
    shown = shown or [columns["state"]]
    sensors, readings = zip(
        *map(partial(_read_sensor, screen=screen), shown, expected), strict=True
    )
    dropped: list[str] = []
    if model is None and len(sensors) > 1:
        sensors, readings, dropped = _varying(sensors, readings)
    outputs = np.array(readings).T.copy() if several or len(readings) > 1 else readings[0]
    controls, control_names = np.zeros(len(outputs), np.int32), model.controls if model else ("0",)
    if control is not None:
        controls, control_names = _coded(columns["control"], model and model.controls, "control")
    elif model is not None and model.usual_control:
        controls[:] = model.controls.index(model.usual_control)
    states = None
    if state is not None:
        states, state_names = _coded(columns["state"], state_names, "state")
    if certain is not None:
        if state is not None or len(sensors) > 1 or not sensors[0].outputs:
            raise InputError(
                "certain: needs one column of outputs that name states, and no --state"
            )
        state_names = state_names or sensors[0].outputs
        states = _certain_states(columns["certain"], outputs, sensors[0], state_names, terminal)
        outputs = np.where(states == UNKNOWN, outputs, np.nan)

    if ends is not None and (ends != ALIVE).any():  # a unit that has ended gives no readings
        outputs = np.where(ends == ALIVE, outputs.T, np.nan).T.copy()
    if times is not None:
        order, starts, sequences = by_time(columns["time"], times, order, starts, sequences, ends)
        times = times.at(order)
    elif unused is not None and not timeline.in_order:
        check_order(unused, order, starts, sequence is not None)
    if order is not None:
        outputs, controls = outputs[order], controls[order]
        states, ends = (None if own is None else own[order] for own in (states, ends))
    if unused is not None and sequence is None and not timeline.in_order:
        check_one_unit(unused, outputs, order)

    after_last = None
    if control is not None:
        lag = int(timing == "output-first")
        controls = np.roll(controls, lag)
        if lag:
            after_last = np.roll(controls, -1)[np.append(starts[1:], len(controls)) - 1]
            controls[starts] = UNKNOWN
        absent = controls == UNKNOWN
        absent[starts] = False
        if absent.any():
            raise columns["control"].refuse(
                _source_row(order, int(absent.argmax()) - lag),
                "the control is missing. Fill it in, with a name such as 'run' where nothing was "
                "done; or start a new sequence after it",
            )
    log = Log(outputs, controls, starts, states, partial(source_place, shown[0].place, order))
    places = np.flatnonzero(model.is_terminal).tolist() if model else range(-len(terminal), 0)
    log = replace(log, terminal=tuple(places), ends=ends, exact_ends=timeline.exact_ends)
    if ends is not None:
        check_ends_are_last(log)
    spacing = spacing_of(times, log, timeline, model, columns["time"].name if times else "")
    if spacing.steps is not None or spacing.gaps is not None or timeline.to_failure:
        log, order = spaced(log, order, spacing, timeline, after_last)
    tags, known = (
        [FAMILIES.index(BY_NAME[s.family]) for s in sensors],
        model.sensing if model else None,
    )
    if screen:
        log = (
            screened_log(log, tags[0], known)
            if outputs.ndim == 1
            else screened_sensors(log, tags, known)
        )
    return NamedLog(
        log,
        sensors,
        control_names,
        state_names,
        sequences,
        order,
        dropped,
        terminal,
        spacing.step,
        spacing.dated,
        certain is not None,
        given,
        after_last,
    )


def _columns_of(sensors: Sensors, shown: list[LogColumn]) -> list[LogColumn]:
    """A model's sensors take the columns of their own names; or else, those given, in order."""
    by_name = {column.name: column for column in shown}
    if by_name.keys() >= set(sensors.names):
        return [by_name[name] for name in sensors.names]
    misplaced = any(
        name in by_name and c.name != name for c, name in zip(shown, sensors.names, strict=False)
    )
    if len(shown) != len(sensors.names) or misplaced:
        raise InputError(
            f"output: should name a column for each of the model's sensors, by their names or in "
            f"their order: {some_of(list(sensors.names))}"
        )
    return shown


def _varying(
    sensors: Sequence[LoggedSensor], readings: Sequence[Floats]
) -> tuple[Any, Any, list[str]]:
    """Those that ever change, and the names of the others."""
    varies = [np.fmax.reduce(column) > np.fmin.reduce(column) for column in readings]
    if not any(varies):
        raise InputError("output: every one of these columns is constant")
    dropped = [sensor.name for sensor, kept in zip(sensors, varies, strict=True) if not kept]
    return list(compress(sensors, varies)), list(compress(readings, varies)), dropped


def _families(given: str | Sequence[str] | None) -> list[str]:
    listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
    families = [name.strip() for part in listed for name in str(part).split(",")]
    for family in families:
        if family not in BY_NAME:
            raise InputError(f"emission: '{family}' is unknown. {suggest(family, BY_NAME)}")
    return families


def _expected(
    shown: Sequence[LogColumn], families: Sequence[str], model: Model | None
) -> list[LoggedSensor]:
    """What each column holds: as the model says, or as was asked, or as it looks."""
    if len(families) not in (0, 1, len(shown)):
        raise InputError(
            f"emission: names {len(families)} families for {len(shown)} columns. Give one for all, "
            "or one for each"
        )
    if model is not None and isinstance(model.sensor, Sensors):
        own = [
            LoggedSensor(c.name, b.family.name, b.outputs)
            for c, b in zip(shown, model.sensor.kinds, strict=True)
        ]
        for sensor, family in zip(own, cycle(families), strict=False):
            if family != sensor.family:
                raise InputError(f"emission: is '{family}', but '{sensor.name}' is {sensor.family}")
        return own
    if model is not None:
        if len(shown) > 1:
            raise InputError(f"output: names {len(shown)} columns, but the model has one sensor")
        if families and families[0] != model.family:
            raise InputError(
                f"emission: is '{families[0]}', but the model's outputs are {model.family}"
            )
        return [LoggedSensor(shown[0].name, model.family, model.outputs)]
    chosen = cycle(families or _likely_families(shown))
    return [LoggedSensor(c.name, family, ()) for c, family in zip(shown, chosen, strict=False)]


def _read_sensor(
    column: LogColumn, sensor: LoggedSensor, screen: bool
) -> tuple[LoggedSensor, Floats]:
    """With the names of its outputs; and an index, a reading or NaN for each row."""
    if sensor.family != "categorical":
        return sensor, _readings(column, sensor.family, screen)
    codes, names = _coded(column, sensor.outputs, "output")
    outputs = codes.astype(np.float64)
    if codes.min() == UNKNOWN:
        outputs[codes == UNKNOWN] = np.nan
    return sensor._replace(outputs=names), outputs


def _ends(
    shown: list[LogColumn], columns: dict[str, LogColumn], timeline: Timeline, model: Model | None
) -> Int32s:
    """For each row, the terminal state that it names, or a code. Those cells are emptied."""
    terminal = timeline.terminal_names(model)
    ends = np.full(len((shown or [columns["state"]])[0]), ALIVE, np.int32)
    for k, column in enumerate(shown):
        # Among a model's readings, a number is a reading even if a state is named like it.
        if column.plain_numbers is None or (model.outputs if model else timeline.terminal):
            shown[k] = without_ends(column, end_markers(terminal, model), ends)
    if "state" in columns:
        columns["state"] = without_ends(columns["state"], end_markers(terminal, None), ends)
    return ends


def _check_marked(terminal: Sequence[str], ends: Int32s) -> None:
    for k in set(range(len(terminal))).difference(np.unique(ends).tolist()):
        raise InputError(
            f"terminal: no output or state of the log is '{terminal[k]}', and no other column has "
            "that word on last rows alone. If every sequence ends in failure and no row says so, "
            "give --to-failure"
        )


def _certain_states(
    flags: LogColumn, outputs: Floats, sensor: LoggedSensor, states: Sequence[str], terminal: Any
) -> Int32s:
    """Where a flag is set, the state with the output's name, or else with its place."""
    codes, labels = flags.coded
    for label in labels:
        if label.casefold() not in (*YES, *NO, *MISSING):
            raise flags.refuse(flags.first_row(label), f"{label[:60]!r} should be 1 or 0")
    rows = np.array([label.casefold() in YES for label in labels])[codes] & ~np.isnan(outputs)
    shown = outputs[rows].astype(int)
    lookup = np.array([states.index(y) if y in states else UNKNOWN for y in sensor.outputs])
    if (lookup[shown] == UNKNOWN).any():
        lookup = np.array([j for j, name in enumerate(states) if name not in terminal])
        if len(sensor.outputs) not in (len(lookup), len(states)) or shown.max() >= len(lookup):
            raise InputError("certain: the outputs should be named like the states, or be as many")
    seen = np.full(len(outputs), UNKNOWN, np.int32)
    seen[rows] = lookup[shown]
    return seen


def _source_row(order: Ints | None, row: int) -> int:
    return row if order is None else int(order[row])


def _numbered(column: LogColumn | None, count: int | None) -> tuple[str, ...]:
    if column is None or count is None:
        return ()
    seen, numbers = column.names(), tuple(map(str, range(count)))
    if len(seen) != count and not set(seen) <= set(numbers):
        raise InputError(
            f"states: is {count}, but column '{column.name}' holds {len(seen)} different states. "
            "Leave the number out, or number the states from 0"
        )
    return () if len(seen) == count else numbers


def _look_like_numbers(labels: list[str]) -> bool:
    """Whether any is one, or so many nearly are that they can hardly be names."""
    fractions = sum(bool(re.search(r"\d[.,]\d", label)) for label in labels)
    amounts = sum(bool(_DECORATED.fullmatch(label)) for label in labels)
    return fractions > FEW_VALUES or amounts > MAX_CODES or any(map(marks_of, labels))


def _likely_families(shown: Sequence[LogColumn]) -> list[str]:
    """Beside readings with fractions, many whole numbers that are all far from 0 are readings."""
    families = list(map(_likely_family, shown))
    for column, family in zip(shown, families, strict=True):
        if family is None:
            numbers = column.numbers()
            low, high = np.nanquantile(np.abs(numbers), [0.05, 0.95])
            if "gaussian" not in families or high > 2 * low:
                raise InputError(
                    f"column '{column.name}' holds {len(np.unique(numbers[~np.isnan(numbers)])):,} "
                    "different whole numbers. Say whether they are counts, readings or codes: "
                    "--emission poisson, gaussian or categorical"
                    + " (one for all the columns, or one for each, with commas)"
                    * (len(shown) > 1)
                )
    return [family or "gaussian" for family in families]


def _likely_family(column: LogColumn) -> str | None:
    """None for many whole numbers, which may be counts, readings or codes."""
    if column.plain_numbers is None and not _look_like_numbers(column.coded[1]):
        return "categorical"
    numbers = column.numbers(". If the outputs are names, say so (--emission categorical)")
    numbers = numbers[~np.isnan(numbers)]
    if (numbers != np.round(numbers)).any() or np.isinf(numbers).any():
        return "gaussian"
    values = np.unique(numbers)
    if len(values) <= FEW_VALUES or (
        values[0] in (0, 1) and np.ptp(values) < len(values) <= MAX_CODES
    ):
        return "categorical"
    return None


def _readings(column: LogColumn, family: str, screen: bool) -> Floats:
    numbers, kind = column.numbers(), BY_NAME[family]
    bad = kind.refuses(numbers)
    if screen and (numbers >= kind.least).any():
        bad &= ~is_code(FAMILIES.index(kind), numbers)
    if bad.any():
        raise column.refuse(
            int(bad.argmax()),
            f"{numbers[bad.argmax()]:g} is not {kind.domain}. Correct it, or leave the cell empty",
        )
    return numbers


def _coded(column: LogColumn, given: Any, role: str) -> tuple[Int32s, Any]:
    """Indices into the given names, or into the column's own; UNKNOWN where a cell is missing."""
    codes, labels = column.coded
    if len(labels) > max(MAX_NAMES, len(given or ()) + len(MISSING)):
        raise InputError(
            f"column '{column.name}' holds {len(labels):,} different values, and the limit for "
            f"{role}s is {MAX_NAMES:,}. Is it the right column, and of the right kind?"
        )
    names = tuple(given or column.names())
    if not names:
        raise column.refuse(0, "has no value, here or in any other row")
    exact = {label_of(name): k for k, name in enumerate(names)}
    loose = {folded(name): k for name, k in exact.items()}
    if len(loose) < len(names) or not given:
        loose = {}
    if given and all(number_in(name) is None for name in names):
        loose |= {str(k): k for k in range(len(names))}
    lookup = []
    for label in labels:
        code = exact.get(label, loose.get(folded(label), UNKNOWN))
        if code == UNKNOWN and label.casefold() not in MISSING:
            raise column.refuse(
                column.first_row(label),
                f"the model has no {role} {label[:60]!r}. {suggest(label, names)}",
            )
        lookup.append(code)
    return (
        codes if lookup == list(range(len(lookup))) else np.array(lookup, np.int32)[codes]
    ), names


def _sequences(column: LogColumn | None) -> tuple[Ints | None, Ints, Sequence[str]]:
    """Rows with one name form a sequence, in their given order, even where sequences interleave."""
    if column is None:
        return None, np.zeros(1, np.int64), ("0",)
    codes, labels = column.coded
    for label in set(labels).difference(column.names(by_value=False)):
        raise column.refuse(column.first_row(label), "the sequence's name is missing. Fill it in")
    starts, order = np.flatnonzero(np.diff(codes, prepend=-1)), None
    if len(starts) > len(labels):
        order = np.argsort(np.unique(codes, return_index=True)[1][codes], kind="stable")
        codes = codes[order]
        starts = np.flatnonzero(np.diff(codes, prepend=-1))
    return order, starts, [labels[code] for code in codes[starts]]
