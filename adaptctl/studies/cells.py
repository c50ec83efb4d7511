"""From the `[study]` table to its cells: the values that each gives to the varied keys."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from adaptctl.arrays import Floats, Table
from adaptctl.errors import InputError
from adaptctl.estimation.settings import APPLIES_TO
from adaptctl.scenario.overrides import split_key
from adaptctl.scenario.study import KEY_TABLES, MAX_CELLS, MAX_RUNS, Interval, StudySettings

Values = dict[str, Any]  # by dotted key
METHOD = "estimator.method"


def replicate_count(study: StudySettings) -> int:
    return 1 if study.mode == "exact" else study.replicates


def cell_values(study: StudySettings, seed: int) -> list[Values]:
    """The grid, times the paired lists, times the sample. The last of these moves fastest."""
    axes = [[{key: value} for value in values] for key, values in study.vary.items()]
    if study.paired:
        rows = zip(*study.paired.values(), strict=True)
        axes.append([dict(zip(study.paired, row, strict=True)) for row in rows])
    count = math.prod(map(len, axes)) * (study.samples if study.sample else 1)
    if count > MAX_CELLS or count * replicate_count(study) > MAX_RUNS:
        raise InputError(
            f"study: has {count:,} cells and {count * replicate_count(study):,} runs; the limits "
            f"are {MAX_CELLS:,} and {MAX_RUNS:,}. Vary less, or sample in place of a grid"
        )
    if study.sample:
        axes.append(_sample(study, seed))
    return [
        {key: value for part in parts for key, value in part.items()}
        for parts in itertools.product(*axes)
    ]


def _sample(study: StudySettings, seed: int) -> list[Values]:
    from scipy.stats import qmc

    # SciPy takes the generator as `rng=` only from 1.15.
    rng, dimensions = np.random.default_rng(seed), len(study.sample)
    if study.sampler == "sobol":  # a longer Sobol sample begins with the shorter one
        points = qmc.Sobol(dimensions, seed=rng).random_base2((study.samples - 1).bit_length())
    else:
        points = qmc.LatinHypercube(dimensions, seed=rng).random(study.samples)
    columns = map(_spread, study.sample.values(), points[: study.samples].T)
    return [dict(zip(study.sample, row, strict=True)) for row in zip(*columns, strict=True)]


def _spread(interval: Interval, shares: Floats) -> list[float]:
    low, high = interval.low, interval.high + interval.integer
    values = low * (high / low) ** shares if interval.log else low + (high - low) * shares
    values = values.clip(interval.low, interval.high)
    return (np.floor(values).astype(np.int64) if interval.integer else values).tolist()


def settings_of(cells: list[Values]) -> Iterator[Values]:
    """Each cell's values, with the estimator's settings removed where its method has none such.

    A varied setting that suits none of the varied methods stays, and is then refused.
    """
    names = {".".join(split_key(key)): key for key in cells[0]}
    if METHOD not in names:
        yield from cells
        return
    methods = {str(values[names[METHOD]]) for values in cells}
    removable = {
        names.get(f"estimator.{name}", f"estimator.{name}"): takers
        for name, takers in APPLIES_TO.items()
        if f"estimator.{name}" not in names or methods & set(takers)
    }
    for values in cells:
        method = values[names[METHOD]]
        yield values | {key: None for key, takers in removable.items() if method not in takers}


def without(study: StudySettings, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The table, less the varied keys that `settings` hold at one value."""
    held = [split_key(key) for key in settings]
    table = study.model_dump(exclude_unset=True)
    for name in table.keys() & KEY_TABLES:
        table[name] = {k: v for k, v in table[name].items() if split_key(k) not in held}
    return table


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def describe(values: Values) -> str:
    return ", ".join(f"{key} = {as_text(value):.60}" for key, value in values.items())


def key_columns(cells: list[Values]) -> Table:
    """A column for each varied key: numbers or flags if all its values are, and else text."""
    columns = {}
    for key in cells[0]:
        values = [cell[key] for cell in cells]
        kinds = set(map(type, values))
        column = np.array(values) if kinds <= {int, float} or kinds == {bool} else None
        if column is None or column.dtype.hasobject:
            column = np.array([*map(as_text, values)], object)
        columns[key] = column
    return columns
