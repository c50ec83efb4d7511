"""A `[model]` whose entries may be names from `[parameters]`, or "rest" for what a row leaves."""

from collections.abc import Mapping, Sequence
from typing import Any

from adaptctl.arrays import Floats
from adaptctl.errors import InputError, suggest, within
from adaptctl.model.families import COLUMNS
from adaptctl.model.known import PARTS
from adaptctl.model.model import Model
from adaptctl.model.parameter_map import flatten
from adaptctl.model.parametric import AffineFunction, ParametricModel
from adaptctl.model.stages import StagedModel
from adaptctl.model.tied_map import TiedMap
from adaptctl.scenario.matrices import Table, read_model, stated_table
from adaptctl.scenario.shorthand import expanded, is_moves, numbered_states

REST = "rest"
LAWS = ("transition", "emission")
ROUND_OFF = 1e-12


def read_tied_model(given: Table, values: Mapping[str, float], base: Model | None) -> Model:
    """A ParametricModel if there are `values`, or if the base is one."""
    if isinstance(base, ParametricModel):
        if given:
            raise InputError(f"model.{min(given)}: follows from the parameters. Set those instead")
        return base.at(values)
    for name in values.keys() & {REST, *PARTS}:
        raise InputError(f"parameters.{name}: that word has another meaning. Choose another name")
    function = TiedTables(numbered_states(given), base, list(values))
    return ParametricModel(function, values) if values else function()


class TiedTables(AffineFunction):
    def __init__(self, table: Table, base: Model | None, names: list[str]) -> None:
        self.table, self.base, self.names = table, base, names

    def __call__(self, /, **values: float) -> Model:
        with within("model", but="sensors."):
            return read_model(self._numbers(values, checked=True), self.base)

    def slopes(self, like: Model) -> dict[str, Floats]:
        origin = dict.fromkeys(self.names, 0.0)
        at_zero = self._entries(origin, like)
        return {k: (self._entries(origin | {k: 1.0}, like) - at_zero).round(14) for k in self.names}

    def _numbers(self, values: Mapping[str, float], checked: bool = False) -> Table:
        keys = self.table.keys() & {*LAWS, *COLUMNS}
        numbers = {k: _resolved(self.table[k], values, k, k in LAWS, checked) for k in keys}
        return expanded(self.table | numbers, self.base)

    def _entries(self, values: Mapping[str, float], like: Model) -> Floats:
        """The arrays that hold names, at any values, among the other entries of `like`."""
        numbers, parameters = self._numbers(values), like.parameters.copy()
        for key, table in zip(LAWS, parameters[:2], strict=True):
            given, own = self.table.get(key), numbers.get(key)
            if isinstance(given, Mapping) and not is_moves(given):
                for u, name in enumerate(like.controls):
                    if has_names(given.get(name)):
                        table[u] = numbers[key][name]
            elif has_names(given):
                table[...] = own
        for c, column in enumerate(like.sensor.columns):
            if has_names(self.table.get(column.key)):
                parameters.emission[..., c] = numbers[column.key]
        return flatten(parameters)


def has_names(array: Any) -> bool:
    if is_moves(array):
        return has_names(array["moves"])
    if isinstance(array, list | tuple):
        return not set(map(type, array)) <= {int, float} and any(map(has_names, array))
    return isinstance(array, str) and array != "state"


def _resolved(array: Any, values: Mapping[str, float], place: str, law: bool, checked: bool) -> Any:
    """With numbers for names. Whatever is malformed is left for the model to explain."""

    def inner(item: Any, ending: str) -> Any:
        return _resolved(item, values, place + ending, law, checked)

    if is_moves(array):
        return {**array, "moves": inner(array["moves"], ".moves")}
    if isinstance(array, Mapping) and place in LAWS:
        return {key: inner(item, f".{key}") for key, item in array.items()}
    if not has_names(array):
        return array
    if isinstance(array, str):
        if values and array not in values:
            raise InputError(f"{place}: '{array}' is no parameter. {suggest(array, values)}")
        return values.get(array, array)
    is_rest = [law and isinstance(item, str) and item == REST for item in array]
    row = [
        0.0 if rest else inner(item, f"[{k}]")
        for k, (item, rest) in enumerate(zip(array, is_rest, strict=True))
    ]
    if not law or not all(isinstance(item, int | float) for item in row):
        return row
    if not any(is_rest):
        raise InputError(
            f'{place}: a row with a parameter needs "{REST}" too, to keep its sum at 1'
        )
    left = 1 - sum(row)
    if checked and left < -ROUND_OFF:
        raise InputError(
            f'{place}: adds up to {sum(row):.6g}, which leaves less than 0 for "{REST}"'
        )
    row = [left / sum(is_rest) if rest else item for item, rest in zip(row, is_rest, strict=True)]
    return [0.0 if checked and -ROUND_OFF <= item < 0 else item for item in row]


def written_model(model: Model, extras: Table) -> Table:
    """The tables `parameters` and `model`. A Python function is written as its present numbers."""
    if isinstance(model, StagedModel):
        return {"model": stated_table(model.by_state) | model.keys | extras}
    table, function = stated_table(model), getattr(model, "function", None)
    if not isinstance(model, ParametricModel) or not isinstance(function, TiedTables):
        return {"model": table | extras}
    for key in function.table.keys() & {*LAWS, *COLUMNS}:
        given = function.table[key]
        by_control = (
            isinstance(given, Mapping) and not is_moves(given) and isinstance(table[key], Mapping)
        )
        table[key] = {**table[key], **given} if by_control else given
    return {"parameters": model.values, "model": table | extras}


def tied_guess(
    given: Table, known: Sequence[str], blur: float | None, truth: ParametricModel
) -> ParametricModel:
    """Each parameter is the guess's own; or else the truth's, if known; or else blurred."""
    for key in given.keys() - {"parameters"}:
        raise InputError(
            f"estimator.guess.{key}: only the model's parameters are learned. Guess those, as "
            f"estimator.guess.parameters.{next(iter(truth.values))}"
        )
    with within("estimator"):
        theta, values = TiedMap(truth, known), given.get("parameters", {})
    if blur is not None:
        truth = theta.nearest(flatten(truth.blurred(blur).parameters)).model
    with within("estimator.guess"):
        guess = truth.at(values)
    for name in theta.names if blur is None else ():
        if name not in values:
            raise InputError(
                f"estimator.guess.parameters.{name}: is missing. Guess it, list '{name}' in "
                "estimator.known, or set estimator.blur"
            )
    return guess
