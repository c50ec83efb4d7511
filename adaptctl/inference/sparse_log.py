"""The beliefs behind a log, under a model too large for dense matrices."""

import numpy as np

from adaptctl._numba.jit import bind, kernel
from adaptctl.arrays import Floats, Ints
from adaptctl.errors import InputError
from adaptctl.inference.filter import new_filter
from adaptctl.inference.log import UNKNOWN, Log
from adaptctl.inference.smoothing import impossible_row
from adaptctl.inference.sparse_filter import sparse_filter_step
from adaptctl.model.large import held_pattern, on_moves
from adaptctl.model.model import Model
from adaptctl.model.moves import Moves
from adaptctl.model.pattern import Pattern

MAX_KEPT = 20_000_000  # numbers in the beliefs that are asked for

_step = kernel(sparse_filter_step)


def filtered_at(model: Model, log: Log, moves_first: bool, rows: Ints) -> Floats:
    """As `Inference.filtered` gives these rows."""
    states, controls = len(model.states), len(model.controls)
    if rows.size * states > MAX_KEPT:
        raise InputError(
            f"log: has too many sequences for {states:,} states; give at most "
            f"{MAX_KEPT // states // 2:,} at a time"
        )
    bayes, parameters = new_filter(model.initial), on_moves(model)
    cells = np.arange(controls * states) * states + np.tile(np.arange(states), controls)
    still = Moves.at(cells, np.ones(cells.size), controls, states)
    staying = (
        Pattern.of(still, False),
        parameters._replace(transition=still.probability[None, None]),
    )
    stay = bind(_step, (bayes, *staying), 0, 0.0)
    move = bind(_step, (bayes, held_pattern(model), parameters), 0, 0.0)
    beliefs, starts = np.empty((rows.size, states)), set(log.starts.tolist())
    for t, (u, y) in enumerate(zip(log.controls.tolist(), log.outputs.tolist(), strict=True)):
        if t in starts:
            bayes.belief[:] = model.initial
        stays = t in starts and (u == UNKNOWN or not moves_first)
        if u == UNKNOWN and len(parameters.emission) > 1:  # no table is known to be the output's
            y = np.nan
        if not (stay if stays else move)(max(u, 0), y):
            raise impossible_row(log, t)
        beliefs[rows == t] = bayes.belief
    return beliefs
