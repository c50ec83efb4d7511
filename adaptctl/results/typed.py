"""A stored summary as the dataclasses that it was written from: the inverse of `strict`."""

import math
from dataclasses import MISSING, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from adaptctl.formats.record import listed_fields

_hints = cache(get_type_hints)


def typed(hint: Any, data: Any, **unlisted: Any) -> Any:
    """`data` as the type `hint`. A field that an earlier release lacked needs a default."""
    kind, arguments = get_origin(hint) or hint, get_args(hint)
    if hasattr(kind, "__value__"):  # an alias made by `type`, as NDArray is from NumPy 2.5
        return typed(kind.__value__[arguments] if arguments else kind.__value__, data)
    if kind in (Union, UnionType):
        if data is None and NoneType in arguments:
            return None
        if float in arguments and data == "inf":
            return math.inf
        return typed(arguments[0], data) if set(arguments[1:]) == {NoneType} else data
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(
            **{
                field.name: typed(_hints(kind)[field.name], data[key])
                for key, field in listed_fields(kind).items()
                if key in data or field.default is field.default_factory is MISSING
            },
            **unlisted,
        )
    if kind is float:
        return math.nan if data is None else float(data)
    if kind is np.ndarray:
        return np.array(data, *get_args(arguments[1]))
    if kind is dict:
        return {key: typed(arguments[1], item) for key, item in data.items()}
    if kind in (list, tuple):
        return kind(typed(arguments[0], item) for item in data)
    return data
