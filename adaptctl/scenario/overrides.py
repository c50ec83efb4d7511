"""Dotted keys that override a scenario's settings, down to one entry of a matrix."""

import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from adaptctl.errors import InputError, located, suggest
from adaptctl.model import checks
from adaptctl.model.families import COLUMNS
from adaptctl.model.model import Model
from adaptctl.model.names import arranged, labels_of
from adaptctl.scenario.matrices import Table
from adaptctl.scenario.parameters import has_names

_KEY = re.compile(r"""\.?(?:"([^"]*)"|'([^']*)'|\[(\d+)\]|([^.\[\]"']+))""")
LAWS = ("transition", "emission", "initial")  # arrays whose last axis sums to 1
ARRAYS = (*LAWS, *COLUMNS, "step", "final")


def split_key(key: str) -> list[str]:
    """`a."b.c"[0]` gives a, b.c and 0."""
    found = list(_KEY.finditer(key))
    if not found or sum(len(part[0]) for part in found) != len(key):
        raise InputError(f"'{key}' is not a key; write it as table.key")
    return [part[part.lastindex or 0] for part in found]


def parse_assignments(assignments: Sequence[str] | None, option: str = "--set") -> dict[str, Any]:
    """Settings from `table.key=value` strings. A value is TOML, or else a bare word."""
    settings = {}
    for assignment in assignments or ():
        parts = re.fullmatch(r"""((?:"[^"]*"|'[^']*'|[^="'])+)=(.*)""", assignment, re.DOTALL)
        if parts is None:
            raise InputError(f"{option} {assignment}: write it as table.key=value")
        settings[parts[1].strip()] = _value(parts[2].strip())
    return settings


def _value(text: str) -> Any:
    if re.fullmatch(r"(?:[-+\d.eE,\s\[\]]|inf)*", text):  # only numbers, where TOML refuses .5
        text = re.sub(r"(?<![\d.])\.(?=\d)", "0.", text)
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        bare_list = re.fullmatch(r"\[([^\[\]]*)\]", text)
        return [word.strip() for word in bare_list[1].split(",")] if bare_list else text


def as_settings(settings: Any) -> dict[str, Any]:
    """A caller's settings as a new dict; None is none."""
    given = {} if settings is None else settings
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise InputError('settings: should be a dict of dotted keys, such as {"run.steps": 1000}')
    return dict(given)


def overridden(
    document: Table, settings: Mapping[str, Any], resolved: Callable[[Table], tuple[Model, Table]]
) -> Table:
    """A copy of `document` with the settings made. A value of None removes a key.

    `resolved` gives a document's model, for its names, and the arrays that the document implies.
    """
    entries = {}
    for key, value in settings.items():
        path = split_key(key)
        with located(key):
            if _array_depth(path) is not None and _may_be_entry(path) and _is_entry_or_row(value):
                entries[key] = (path, value)
            elif len(path) == 1 and isinstance(value, Mapping) and value:
                for name, item in value.items():  # the table's other keys stay
                    document = _assigned(document, [*path, name], item)
            else:
                document = _assigned(document, path, value)
    if not entries:
        return document
    model, implied = resolved(document)
    pinned: dict[tuple[Any, ...], set[int]] = {}
    for key, (path, value) in entries.items():
        with located(key):
            document = _with_entry(document, implied, model, path, value, pinned)
    return document


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)


def _is_entry_or_row(value: Any) -> bool:
    if hasattr(value, "iloc"):
        return bool(value.ndim == 1)
    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
    return all(map(_is_number, value)) if is_list else _is_number(value)


def _array_depth(path: list[str]) -> int | None:
    """How many keys lead to one of the model's or the costs' arrays, if they do."""
    depth = {"model": 2, "cost": 2, "changes": 3, "sensors": 3}.get(
        path[0], 3 * (path[:2] == ["estimator", "guess"])
    )
    depth += 2 * (path[0] != "sensors" and path[depth - 1 : depth] == ["sensors"])
    return depth if 0 < depth <= len(path) and path[depth - 1] in ARRAYS else None


def _may_be_entry(path: list[str]) -> bool:
    depth = _array_depth(path) or 0
    return len(path) > depth + (path[depth - 1] == "step")


def _assigned(node: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    key = path[0]
    if isinstance(node, list | tuple | np.ndarray):
        if not key.isdecimal() or int(key) >= len(node):
            raise InputError(f"'{key}' should be an index below {len(node)}")
        items = list(node)
        items[int(key)] = _assigned(items[int(key)], path[1:], value)
        return items
    table = dict(node) if isinstance(node, Mapping) else {}
    table[key] = _assigned(table.get(key), path[1:], value)
    return {name: item for name, item in table.items() if item is not None}


def _lookup(node: Any, path: list[str]) -> Any:
    for key in path:
        if isinstance(node, list) and key.isdecimal() and int(key) < len(node):
            node = node[int(key)]
        else:
            node = node.get(key) if isinstance(node, Mapping) else None
    return node


def _with_entry(
    document: Table,
    implied: Table,
    model: Model,
    path: list[str],
    value: Any,
    pinned: dict[tuple[Any, ...], set[int]],
) -> Table:
    """Set one entry or one row. Probabilities that were not set here share what is left."""
    depth = _array_depth(path) or 0
    name = path[depth - 1]
    by_control = isinstance(_lookup(implied, path[:depth]), Mapping)
    if by_control and len(model.controls) == 1 and path[depth] != model.controls[0]:
        path = [*path[:depth], model.controls[0], *path[depth:]]
    if by_control:
        path = [
            *path[:depth],
            model.controls[_index(path[depth], model.controls)],
            *path[depth + 1 :],
        ]
    home, indices = path[: depth + by_control], path[depth + by_control :]
    if has_names(_lookup(document, home)) and document.get("parameters"):
        raise InputError(f"{'.'.join(home)} holds parameters. Set those, or give the whole of it")
    if _lookup(implied, home) is None:
        raise InputError(f"this scenario has no {'.'.join(home)}")
    array = checks.numbers(_lookup(implied, home), ".".join(home), or_inf=name == "step")
    if name == "variances" and array.ndim == 0:
        array = np.full(len(model.states), array)
    outputs = _lookup(implied, [*path[: depth - 1], "outputs"]) or model.outputs
    axes = [model.states, outputs if name == "emission" else model.states, outputs]
    if len(indices) + len(labels_of(value)) != array.ndim:
        example = ".".join([*home, *(axis[0] for axis in axes[: array.ndim])])
        raise InputError(f"name one entry, as in {example}; or give a list for a row")
    where = tuple(_index(key, axis) for key, axis in zip(indices, axes, strict=False))
    value = arranged(value, axes[len(where) :], "the value", name in LAWS)
    array[where] = checks.numbers(value, "the value", array[where].shape, name == "step")
    if name in LAWS and _is_number(value):
        held = pinned.setdefault((*home, *where[:-1]), set())
        held.add(where[-1])
        _share_the_rest(array[where[:-1]], held)
    implied.update(_assigned(implied, home, array))
    if by_control and not isinstance(_lookup(document, path[:depth]), Mapping):
        document = _assigned(document, path[:depth], _lookup(implied, path[:depth]))
    return _assigned(document, home, array)


def _index(key: str, names: Sequence[str]) -> int:
    if key in names:
        return names.index(key)
    if key.isdecimal() and int(key) < len(names):
        return int(key)
    raise InputError(f"there is no '{key}'. {suggest(key, names)}")


def _share_the_rest(law: Any, held: set[int]) -> None:
    free = np.array([j not in held for j in range(len(law))])
    left = 1 - law[~free].sum()
    if not (left >= -1e-12 and (law >= 0).all()):
        raise InputError("probabilities lie between 0 and 1, and a row's cannot add up to over 1")
    if law[free].sum() > 0:
        law[free] *= max(left, 0.0) / law[free].sum()
    elif free.sum() == 1:
        law[free] = max(left, 0.0)
    elif left > 1e-12:
        raise InputError(
            "the rest of the row is zero, so it cannot be rescaled; give the whole row"
        )
