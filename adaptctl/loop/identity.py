"""Telling whether saved state belongs to the user's objects that are to continue from it."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from adaptctl.errors import InputError


def described(part: Any) -> str:
    """Its class, and those plain attributes that are named after its constructor's arguments.

    Ask just after `reset`, when no run has changed them. The module is left out, since a class
    in a script changes its module when the script is imported.
    """
    arguments = []
    with suppress(TypeError, ValueError):  # a class written in C may have no signature
        for name in inspect.signature(type(part)).parameters:
            value = getattr(part, name, None)
            value = value.item() if isinstance(value, np.generic) else value
            if isinstance(value, int | float | str):
                arguments.append(f"{name}={value!r}")
    return f"{type(part).__name__}({', '.join(arguments)})"


def check_same_parts(saved: Mapping[str, str], given: Mapping[str, str]) -> None:
    """Both hold descriptions by role."""
    for role in sorted({*saved, *given}):
        if (was := saved.get(role)) != (now := given.get(role)):
            advice = f"Pass the same as {role}= in Python" if was else f"Leave {role}= out"
            raise InputError(
                f"was saved with {_words(role, was)}, and cannot go on with {_words(role, now)}. "
                + advice
            )


def _words(role: str, description: str | None) -> str:
    return f"your own {role} {description}" if description else f"the scenario's {role}"
