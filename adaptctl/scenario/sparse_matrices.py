"""A large model's transition matrices in a scenario: SciPy's, or three lists in a file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from adaptctl.errors import InputError
from adaptctl.model import checks
from adaptctl.model.large import is_large
from adaptctl.model.model import Model

KEYS = ("from_state", "to_state", "probability")


def matrices_of(model: Model) -> dict[str, Any]:
    """By control; sparse if the model is large."""
    if not is_large(model):
        return dict(zip(model.controls, model.transition, strict=True))
    blocks, n = model.moves.diagonal_blocks(), len(model.states)
    spans = (slice(u * n, (u + 1) * n) for u in range(len(model.controls)))
    return {name: blocks[own, own] for name, own in zip(model.controls, spans, strict=True)}


def listed(matrix: Any) -> dict[str, np.ndarray]:
    """A sparse matrix as a file holds it."""
    moves = matrix.tocoo()
    return dict(zip(KEYS, (moves.row, moves.col, moves.data), strict=True))


def unlisted(given: Any, place: str) -> Any:
    """The inverse of `listed`. Anything else is given back."""
    if not isinstance(given, Mapping) or given.keys() != set(KEYS):
        return given
    from scipy.sparse import csr_array

    count = checks.numbers(given["probability"], f"{place}.probability").size
    rows, columns, values = (checks.numbers(given[key], f"{place}.{key}", (count,)) for key in KEYS)
    states = np.unique(rows).size  # every state has a move
    for key, own in zip(KEYS, (rows, columns), strict=False):
        if not count or not np.isin(own, np.arange(states)).all():
            raise InputError(
                f"{place}.{key}: should hold the numbers of states, counting from 0, and every "
                "state needs a move"
            )
    return csr_array((values, (rows.astype(int), columns.astype(int))), shape=(states, states))
