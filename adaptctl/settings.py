"""The base of every settings object, and its errors in the user's terms."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Self, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from adaptctl.errors import InputError, suggest


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _not_nan(value: float) -> float:
    if math.isnan(value):
        raise ValueError("should be a number, not NaN")
    return value


Integer = Annotated[int, BeforeValidator(_not_a_flag), Field(lt=2**62)]
Real = Annotated[float, BeforeValidator(_not_a_flag), AfterValidator(_not_nan)]  # inf is allowed
Finite = Annotated[Real, Field(allow_inf_nan=False)]
Probability = Annotated[Finite, Field(ge=0, le=1)]


class Settings(BaseModel):
    """Frozen and checked once. Field descriptions are the text that editors and the manual show."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def read(cls, values: Mapping[str, Any], table: str = "") -> Self:
        """Check `values`; an InputError names each bad key as `table.key`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults: dict[str, list[str]] = {}
            for fault in error.errors():
                keys, cause = _explain(cls, fault)
                faults.setdefault(".".join(filter(None, [table, *keys])), []).append(cause)
            lines = [
                (f"{place}: " if place else "") + ", or ".join(dict.fromkeys(causes))
                for place, causes in faults.items()
            ]
            raise InputError("\n".join(lines[:10])) from None


def _nested_settings(annotation: Any) -> type[Settings] | None:
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return annotation
    return next(filter(None, map(_nested_settings, get_args(annotation))), None)


def _explain(root: type[Settings], fault: Mapping[str, Any]) -> tuple[list[str], str]:
    """The keys that lead to a fault, without the names pydantic gives to a union's branches."""
    keys: list[str] = []
    owner: type[Settings] | None = root
    by_name = False  # whether the next key is the user's own, such as a rule's name
    for key in fault["loc"]:
        if isinstance(key, int):
            keys[-1] += f"[{key}]"
        elif by_name:
            keys.append(key)
            by_name = False
        elif owner is not None and key in owner.model_fields:
            keys.append(key)
            annotation = owner.model_fields[key].annotation
            owner = _nested_settings(annotation)
            by_name = owner is not None and get_origin(annotation) is dict
        elif owner is not None and fault["type"] == "extra_forbidden" and key == fault["loc"][-1]:
            return [*keys, key], f"unknown key. {suggest(key, owner.model_fields)}"
    if fault["type"] == "missing":
        return keys, "is missing"
    if fault["type"] in ("model_type", "dict_type"):
        return keys, "should be a table of keys"
    if fault["type"] in ("tuple_type", "list_type"):
        return keys, "should be a list, in square brackets"
    if fault["type"] == "too_long":
        return keys, f"should have at most {fault['ctx']['max_length']:,} items"
    cause = fault["msg"].removeprefix("Input ").removeprefix("Value error, ")
    if isinstance(fault["input"], str | int | float):
        cause += f" (got {fault['input']!r:.60})"
    return keys, cause
