"""Whether a column that nobody named shows that the rows are of several units, interleaved.

The evidence is in the outputs: each is more like the last one with the same value in that column
than like the row before it. A column that only shifts the outputs raises no alarm.
"""

import re
from contextlib import suppress

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.errors import InputError
from adaptctl.formats.columns import folded
from adaptctl.formats.selection import LogTable

_NAMED = re.compile(r"unit|id$|serial|machine|engine|asset|device|patient|subject|seq|site|no$")
ROWS, FEWEST = 20_000, 40  # that are looked at; and that can show anything
CLEAR, LEAST = 5.0, 0.1  # the gain in correlation: in standard errors, and in itself


def check_one_unit(unused: LogTable, outputs: Floats, order: Ints | None) -> None:
    """`outputs` are in the source's rows `order`, and are taken for one sequence."""
    if len(outputs) < FEWEST:
        return
    readings = outputs[:ROWS].reshape(min(len(outputs), ROWS), -1)
    for k, heading in enumerate(unused.header):
        if heading in unused.numeric and len(outputs) > ROWS and not _NAMED.search(folded(heading)):
            continue  # not worth the time that it takes to read
        units = None
        with suppress(InputError):  # a column that cannot be read names no units
            column = unused.column(k)
            values = column.written[0] if column.plain_numbers is None else column.plain_numbers
            rows = slice(ROWS) if order is None else order[:ROWS]
            units = np.unique(values[rows], return_inverse=True)[1]
        if units is not None and _interleaves(units, readings):
            raise InputError(
                f"column '{column.name}' seems to name {units.max() + 1:,} units whose rows are "
                "interleaved: an output follows the last one of its own unit, and not the row "
                f"before. Give --sequence '{column.name}'; or, if the rows are one sequence, "
                f"{'--in-order' if order is None else 'remove that column'}"
            )


def _interleaves(units: Ints, readings: Floats) -> bool:
    if 3 * (units.max() + 1) > len(units) or 5 * np.count_nonzero(np.diff(units)) < len(units):
        return False
    by_unit = np.argsort(units, kind="stable")
    for column in readings.T:
        seen = ~np.isnan(column)
        values = np.zeros(len(column))
        ranked = np.sort(column[seen])  # ranks, which a wild reading does not sway
        values[seen] = ranked.searchsorted(column[seen]) + ranked.searchsorted(
            column[seen], "right"
        )
        means = np.bincount(units, values) / np.bincount(units, seen).clip(1)
        errors = (values - means[units]) * seen
        own = errors[by_unit][1:] * errors[by_unit][:-1] @ (np.diff(units[by_unit]) == 0)
        gain = (own - abs(errors[1:] @ errors[:-1])) / max(errors @ errors, 1e-300)
        if gain > max(LEAST, CLEAR / np.sqrt(seen.sum() + 1)):
            return True
    return False
