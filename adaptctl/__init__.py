"""Adaptive, risk-sensitive control of controlled hidden Markov models."""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

__version__ = "0.2.0"

# Names load on first use, so that `adaptctl --help` does not pay for NumPy or Numba.
_STUB = Path(__file__).with_suffix(".pyi").read_text(encoding="utf-8")
_HOMES = {name: home for home, name in re.findall(r"from (\S+) import \(?\s*(\w+)", _STUB)}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'adaptctl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
