"""What a given model makes of a log: its likelihood, and the states behind it."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from adaptctl.arrays import Floats, Ints, Table
from adaptctl.errors import InputError
from adaptctl.formats.log import NamedLog, read_log
from adaptctl.formats.roles import Wanted
from adaptctl.formats.timeline import Timeline
from adaptctl.inference.log import UNKNOWN
from adaptctl.inference.modelled_log import ModelledLog
from adaptctl.inference.smoothing import check_cells
from adaptctl.model.model import Model
from adaptctl.model.stages import Grouping

if TYPE_CHECKING:
    from pathlib import Path

    from adaptctl.scenario.scenario import Scenario

BEFORE, BEHIND = "before-first-control", "behind-first-output"


class States:
    """Each answer is computed when first asked for. Rows are in the order of the log as given."""

    def __init__(self, model: Model, named: NamedLog, initial_is: str = BEHIND) -> None:
        check_cells(len(named.log), len(model.states))
        self.model, self._named, self._group = model, named, Grouping(model.states)
        self._read = ModelledLog(model, named.log, initial_is == BEFORE)

    @property
    def states(self) -> tuple[str, ...]:
        """Their names. The stages of a state count as one."""
        return self._group.states

    @property
    def log_likelihood(self) -> float:
        """-inf if the log is impossible; the other answers then raise an error naming the row."""
        return self._read.log_likelihood

    @cached_property
    def filtered(self) -> Floats:
        """(rows, states): the belief in the state behind each output, given the rows up to it."""
        return self._named.in_source_order(self._group.summed(self._read.filtered))

    @cached_property
    def smoothed(self) -> Floats:
        """(rows, states): the same, given the whole log."""
        beliefs = self._read.inference.smoothed(*self._read.given)
        return self._named.in_source_order(self._group.summed(beliefs))

    @cached_property
    def most_likely(self) -> Ints:
        """The likeliest whole path (Viterbi), as indices into `states`."""
        path = self._read.inference.most_likely(*self._read.given)
        return self._named.in_source_order(self._group.owner[path])

    @property
    def set_aside(self) -> Ints:
        """The rows, counting from 0, whose wild or stuck readings were treated as missing."""
        log, order = self._named.log, self._named.order
        rows = np.unique(np.array(list(log.set_aside), np.int64) // log.sensors)
        return rows if order is None else np.sort(order[rows])

    def table(self) -> Table:
        named, log, model = self._named, self._named.log, self.model

        def labels(names: Any, codes: Any) -> Any:
            return np.array([*names, None], object)[codes]

        given: Table = {}
        if len(log.starts) > 1:
            given["sequence"] = np.repeat(
                np.array(named.sequences, object), np.diff(log.starts, append=len(log))
            )
        if len(model.controls) > 1:
            given["control_before"] = labels(model.controls, log.controls)
        aside = np.full((len(log), log.sensors), np.nan)
        aside.flat[list(log.set_aside)] = list(log.set_aside.values())
        suffixes = [f".{name}" for name in getattr(model.sensor, "names", ())] or [""]
        for s, column in enumerate(log.outputs.reshape(len(log), -1).T.copy()):
            if names := named.sensors[s].outputs:
                column = labels(names, np.nan_to_num(column, nan=UNKNOWN).astype(int))
            given[f"output{suffixes[s]}"] = column
            if not np.isnan(aside[:, s]).all():
                given[f"set_aside{suffixes[s]}"] = aside[:, s].copy()
        table: Table = {"row": np.arange(len(self.most_likely))}
        table |= {name: named.in_source_order(column) for name, column in given.items()}
        table["most_likely"] = labels(self.states, self.most_likely)
        for kind, beliefs in (("filtered", self.filtered), ("smoothed", self.smoothed)):
            table |= {f"{kind}.{name}": beliefs[:, j] for j, name in enumerate(self.states)}
        return table

    def to_pandas(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self.table())


def infer(
    model: "Model | Scenario | str | Path",
    log: Any,
    output: Wanted | None = None,
    *,
    control: Any = None,
    sequence: Any = None,
    state: Any = None,
    timing: str | None = None,
    initial_is: str | None = None,
    screen: bool | None = None,
    time: Any = None,
    in_order: bool = False,
    to_failure: bool = False,
    exact_ends: bool = True,
    certain: Any = None,
) -> States:
    """The likelihood of a log under a model, and its filtered, smoothed and most likely states.

    The log is given as for `fit`. A scenario says which state its `initial` is of. For a Model it
    is the one behind the first output, unless `initial_is` is "before-first-control".
    Wild readings are set aside, unless `screen`, or else a scenario's `estimator.screen`, is false.
    """
    if initial_is not in (None, BEFORE, BEHIND):
        raise InputError(f"initial_is: should be '{BEFORE}' or '{BEHIND}'")
    if not isinstance(model, Model):
        from adaptctl.scenario.load import load

        scenario = load(model)
        model, initial_is = scenario.model, initial_is or scenario.initial_is
        screen = scenario.estimator.screen if screen is None else screen
    named = read_log(
        log,
        output,
        control,
        sequence,
        state,
        timing=timing,
        model=model,
        screen=screen is None or screen,
        timeline=Timeline(
            time,
            in_order,
            continuous=time is not None and model.intensity is not None,
            to_failure=to_failure,
            exact_ends=exact_ends,
        ),
        certain=certain,
    )
    return States(model, named, initial_is or BEHIND)


def log_likelihood(
    model: "Model | Scenario | str | Path", log: Any, output: Wanted | None = None, **options: Any
) -> float:
    """`infer(...).log_likelihood`."""
    return infer(model, log, output, **options).log_likelihood
