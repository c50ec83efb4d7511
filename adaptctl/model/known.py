"""What a user knows of a model: whole parts, the matrix of a control, or the row of a state."""

from collections.abc import Collection, Sequence

import numpy as np

from adaptctl.arrays import Bools
from adaptctl.errors import InputError, suggest
from adaptctl.model.families import COLUMNS
from adaptctl.model.model import Model

PARTS = ("transition", "emission", *dict.fromkeys(column.part for column in COLUMNS.values()))


def known_entries(model: Model, known: Collection[str]) -> tuple[Bools, Bools]:
    """Masks of the two tables, from names such as `levels` or `transition.run[worn]`."""
    rows, emission = known_rows(model, known)
    return np.broadcast_to(rows, model.transition.shape).copy(), emission


def known_rows(model: Model, known: Collection[str]) -> tuple[Bools, Bools]:
    """The same, with one column for the transitions, which are known by whole rows."""
    if isinstance(known, str) or not all(isinstance(name, str) for name in known):
        raise InputError('known: should be a list of names, such as ["transition"]')
    transition = np.zeros((len(model.controls), len(model.states), 1), bool)
    emission = np.zeros(model.sensing.emission.shape, bool)
    parts = np.array([column.part for column in model.sensor.columns], object)
    for name in known:
        part = name.replace("[", ".").partition(".")[0]
        if part not in PARTS:
            raise InputError(f"known: '{name}' is no part of a model. {suggest(part, PARTS)}")
        if part not in ("transition", "emission", *parts):
            raise InputError(
                f"known: {model.family} outputs have no {part}. "
                "To keep what the states emit fixed, write 'emission'"
            )
        table = transition if part == "transition" else emission
        controls, states = _rows(name, name.removeprefix(part), model)
        if len(table) < len(model.controls) and controls != slice(None):
            raise InputError(
                f"known: '{name}' names a control, but all controls share one {part} table. "
                "Leave the control out"
            )
        table[controls, states] |= parts == part if part in parts else True
    shared = np.flatnonzero(model.sensor.shared)  # what is known in one state is known in all
    emission[..., shared] = emission[..., shared].any(axis=1, keepdims=True)
    return transition, emission


def _rows(name: str, ending: str, model: Model) -> tuple[slice, slice]:
    """From `.CONTROL[STATE]`, where either may be left out. Names may hold dots and brackets."""

    def one(own: str, names: Sequence[str], what: str) -> slice:
        if own not in names:
            raise InputError(f"known: '{name}' has no {what} '{own}'. {suggest(own, names)}")
        return slice(names.index(own), names.index(own) + 1)

    controls = states = slice(None)
    if ending.startswith("."):
        fitting = [u for u in model.controls if f"{ending}[".startswith(f".{u}[")]
        control = max(fitting, key=len, default=ending[1:].partition("[")[0])
        controls, ending = one(control, model.controls, "control"), ending[1 + len(control) :]
    if ending and not ending.endswith("]"):
        raise InputError(f"known: '{name}' should end with a state in square brackets")
    if ending:
        states = one(ending[1:-1], model.states, "state")
    return controls, states
