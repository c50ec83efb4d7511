"""The whole check of a model against a log."""

import numpy as np

from adaptctl.analysis.model_check.durations import lifetimes, run_lengths
from adaptctl.analysis.model_check.forecasts import forecasts, residuals
from adaptctl.analysis.model_check.outcome import (
    FALSE_ALARMS,
    CheckedAspect,
    Curve,
    Discrepancy,
    ModelCheck,
)
from adaptctl.analysis.model_check.residual_tests import autocorrelation, drift, shape, worst
from adaptctl.arrays import Table
from adaptctl.inference.log import Log
from adaptctl.inference.modelled_log import ModelledLog
from adaptctl.inference.smoothing import ImpossibleRow
from adaptctl.model.model import Model
from adaptctl.model.stages import Grouping

MIN_OUTPUTS = 50


def check_model(model: Model, log: Log, moves_first: bool = False) -> tuple[ModelCheck, Table]:
    """The verdict, and the curves behind it. A log and a model always give the same ones."""
    try:
        read = ModelledLog(model, log, moves_first).in_hindsight()
        filtered, log, moves_first = read.filtered, read.log, read.moves_first
    except ImpossibleRow as error:
        finding = f"{str(error).partition(': is impossible')[0]} is impossible under the model"
        test = CheckedAspect(name="support", series="", p_value=0.0, passed=False, finding=finding)
        return ModelCheck(passed=False, rows=len(log), tests=[test]), {}

    # Not a small seed, whose draws a simulated log might share.
    rng, ahead = np.random.default_rng(0x5EED_C4EC), forecasts(read)
    sensors = [
        series
        for series in residuals(model, log, ahead, rng)
        if np.count_nonzero(~np.isnan(series.transforms)) >= MIN_OUTPUTS
    ]
    if not sensors:
        return ModelCheck(passed=None, skipped=f"the log has under {MIN_OUTPUTS} outputs"), {}
    clocks = {"over the log": ahead.rows}
    if len(log.starts) > 1:
        clocks["with a sequence's age"] = ahead.ages
    tried: dict[str, Discrepancy | None] = {
        "lifetimes": lifetimes(model, log, ahead, moves_first, rng),
        "residuals": worst([shape(series) for series in sensors]),
        "autocorrelation": worst([autocorrelation(series) for series in sensors]),
        "drift": worst([drift(s, t, when) for s in sensors for when, t in clocks.items()]),
        "run lengths": run_lengths(log, Grouping(model.states), filtered, ahead),
    }
    found = {name: one for name, one in tried.items() if one is not None}
    tests = [_judged(name, one, FALSE_ALARMS / len(found)) for name, one in found.items()]
    check = ModelCheck(passed=all(t.passed for t in tests), rows=len(ahead.rows), tests=tests)
    curves = [one.curve for one in found.values()]
    table: Table = {"test": np.repeat(np.array(list(found), object), [len(c.x) for c in curves])}
    return check, table | dict(zip(Curve._fields, np.hstack(curves), strict=True))


def check_on_another_log(model: Model, log: Log, moves_first: bool) -> ModelCheck:
    """It may begin in any state, unless its sequences are lives, which begin as the model's do."""
    if not model.terminal:
        even = np.full(len(model.states), 1 / len(model.states))
        model = model.with_parameters(model.parameters, even)
    return check_model(model, log, moves_first)[0]


def _judged(name: str, found: Discrepancy, level: float) -> CheckedAspect:
    passed = bool(found.p_value > level)
    finding = f"for '{found.series}', {found.finding}" if found.series else found.finding
    return CheckedAspect(
        name=name,
        series=found.series,
        p_value=float(found.p_value),
        passed=passed,
        finding=None if passed else finding,
    )
