"""A fit in words."""

import math
from typing import Any

import numpy as np

from adaptctl.arrays import ModelArrays
from adaptctl.formats.times import step_words
from adaptctl.model.families import BY_NAME
from adaptctl.results.findings import Findings, Section, number
from adaptctl.results.fit.check_words import check_sections, verdict_words
from adaptctl.results.fit.result import FitResult
from adaptctl.results.fit.structure_words import (
    choice_words,
    stage_sections,
    state_count_sections,
    time_words,
    unit_words,
)
from adaptctl.wording import counted, some_of

MAX_ROWS, MAX_COLUMNS = 40, 8
SAME_MAXIMUM = 0.05  # in log-likelihood
TIMINGS = {
    "control-first": "Each row's control came before its output.",
    "output-first": "Each row's output came first, and its control was chosen after it.",
}


def findings(fit: FitResult) -> Findings:
    sections = [
        Section("Verdict", _verdict(fit)),
        *check_sections(fit.model_check),
        *state_count_sections(fit),
        Section("What was read", _reading(fit)),
        *_parameters(fit),
        *([] if fit.intensity is None else [_intensities(fit)]),
        *stage_sections(fit),
        _transitions(fit),
        _emission(fit),
        Section("How sure this is", _sureness(fit)),
    ]
    return Findings(f"Fit to {fit.log or 'a log'}", sections)


def _verdict(fit: FitResult) -> list[str]:
    shown = (
        counted(len(fit.sensors), "sensor")
        if fit.sensors
        else f"{BY_NAME[fit.family].title} outputs"
    )
    model = f"{counted(len(fit.states) - len(fit.terminal), 'state')} with {shown}"
    model += f", and {counted(len(fit.terminal), 'terminal state')}," if fit.terminal else ""
    if fit.method != "batch":
        sentences = [
            f"One pass of the online estimator '{fit.method}' gave this model of {model}. "
            "It is not the maximum-likelihood fit; leave out the method for that."
        ]
        if fit.impossible:
            outputs = counted(fit.impossible, "output")
            sentences.append(f"The estimate ruled out {outputs}, from which nothing was learned.")
    elif fit.converged:
        sentences = [f"The fit of {model} converged."]
    else:
        sentences = [
            f"The fit of {model} did NOT converge in {counted(fit.iterations, 'sweep')} of "
            "the log, so the figures below are provisional. Raise --max-iterations."
        ]
    sentences += [*unit_words(fit), *verdict_words(fit.model_check, fit.stages_would_help)]
    parameters = counted(fit.free_parameters, "parameter")
    sentences.append(
        f"Log-likelihood {fit.log_likelihood:,.4f}; AIC {fit.aic:,.2f} "
        f"and BIC {fit.bic:,.2f}, with {parameters}. Among fits to the same log, a "
        "lower AIC or BIC is better."
    )
    sentences += choice_words(fit)
    reached = fit.restarts
    if fit.labels == "guess" and len(reached) > 1:
        shortfall = fit.log_likelihood - reached[0]
        if shortfall > SAME_MAXIMUM:
            sentences.append(
                f"This maximum came from a random start; from the guess the fit ended "
                f"{number(shortfall)} lower. Check that each name still suits its state."
            )
    sentences += set_aside_words(fit.set_aside, fit.first_set_aside)
    if fit.unidentified:
        sentences.append(f"The log does not identify {some_of(fit.unidentified)}.")
    if fit.dropped:
        sentences.append(f"Dropped, since they never change: columns {some_of(fit.dropped)}.")
    if fit.held_columns:
        sentences.append(
            f"Some readings barely vary, so {some_of(fit.held_columns)} is held at its floor in "
            f"state {some_of(fit.at_variance_floor)}. The default floor is that of the column's "
            "rounding (--variance-floor). The likelihood, AIC and BIC depend on it."
        )
    elif fit.at_variance_floor and fit.variance_floor is None:
        sentences.append(
            f"The {fit.readings[-1].name} of state {some_of(fit.at_variance_floor)} is held at "
            "its limit. The likelihood, AIC and BIC depend on that limit."
        )
    elif fit.at_variance_floor:
        sentences.append(
            f"The variance of state {some_of(fit.at_variance_floor)} is held at the floor "
            f"of {number(fit.variance_floor)}: its outputs are all but equal. The "
            "likelihood, AIC and BIC depend on that floor (--variance-floor). If a code such as "
            "-9999 stands for a missing reading, leave those cells empty."
        )
    return sentences


def set_aside_words(count: int, rows: list[dict[str, Any]]) -> list[str]:
    if not count:
        return []
    first = [f"{row['reading']:.8g} at {row['place']}" for row in rows]
    more = f"; and {count - len(first):,} more" if count > len(first) else ""
    return [
        f"Set aside as wild or stuck, and treated as missing: {counted(count, 'reading')} "
        f"({'; '.join(first)}{more}). If they are real, set estimator.screen = false."
    ]


def _reading(fit: FitResult) -> list[str]:
    size = f"{counted(fit.rows, 'row')} in {counted(fit.sequences, 'sequence')}"
    missing = f", with {counted(fit.missing, 'missing output')}" if fit.missing else ""
    columns = ", ".join(f"{role} '{name}'" for role, name in fit.columns.items())
    sentences = [f"{size}{missing}." + (f" Columns: {columns}." if columns else "")]
    if fit.sensors:
        sentences.append(f"Sensors: {some_of(list(map(_sensor_words, fit.sensors.items())))}.")
    sentences += time_words(fit)
    if fit.timing:
        sentences.append(f"Timing {fit.timing}. {TIMINGS[fit.timing]}")
    if fit.unused:
        sentences.append("An online estimator skips a first output that no control came before.")
    measure = fit.readings[0].name if fit.readings else None
    order = measure or "the mean position of their outputs among the sorted names"
    order = f"sensor '{next(iter(fit.sensors))}'" if fit.sensors else order
    labels = {
        "observed": "States carry the names that were observed.",
        "guess": "States carry the guess's names, and its zeros stay zero.",
        "rising": f"States are numbered in rising order of {order}.",
    }[fit.labels]
    if fit.method != "batch" and fit.labels == "rising":
        labels = f"States started in rising order of {order}."
    if fit.chain:
        ends = ", ends" if fit.terminal else ""
        labels = f"States form a chain: each stays{ends} or moves to the next."
    elif fit.resets and fit.labels == "rising":
        labels = "States are numbered in rising order where a reset allows."
    known = f" Known, and so not fitted: {', '.join(fit.known)}." if fit.known else ""
    return [*sentences, labels + known]


def _sensor_words(sensor: tuple[str, dict[str, Any]]) -> str:
    name, facts = sensor
    missing = f", {facts['missing']:.1%} missing" if "missing" in facts else ""
    return f"{name} ({BY_NAME[facts['family']].title}{missing})"


def _cell(value: float, error: float) -> str:
    if math.isnan(error):
        return number(value)
    return f"{number(value, 6 if abs(value) > 1 else 4)} ({number(error, 2)})"


def _errors(fit: FitResult) -> ModelArrays:
    return fit.standard_errors or ModelArrays(fit.transition * np.nan, fit.emission * np.nan)


def _probabilities(fit: FitResult, part: str, heading: str, columns: list[str]) -> Section:
    tables, errors = getattr(fit, part), getattr(_errors(fit), part)
    if part == "emission" and (tables == tables[0]).all():
        tables = tables[:1]
    if len(columns) > MAX_COLUMNS or len(tables) * len(fit.states) > MAX_ROWS:
        return Section(heading, [f"Too large to show: see '{part}' in --json, or --out."])
    rows = [
        [control, state, *map(_cell, row.round(6), spreads)]
        for control, table, own in zip(fit.controls, tables, errors, strict=False)
        for state, row, spreads in zip(fit.states, table, own, strict=True)
        if state not in fit.terminal
    ]
    first = 0 if len(tables) > 1 else 1
    return Section(heading, [], ["control", "state", *columns][first:], [r[first:] for r in rows])


def _parameters(fit: FitResult) -> list[Section]:
    errors = fit.parameter_errors
    rows = [
        [name, _cell(value, errors.get(name, math.nan))] for name, value in fit.parameters.items()
    ]
    sentence = "Only these were fitted. The tables below follow from them."
    return [Section("Parameters", [sentence], ["parameter", "estimate"], rows)] if rows else []


def _transitions(fit: FitResult) -> Section:
    columns = [f"to {state}" for state in fit.states]
    step = (
        ""
        if fit.intensity is None
        else f" over a step of {step_words(fit.time_step or 1, fit.dated)}"
    )
    return _probabilities(fit, "transition", f"Transition probabilities{step}", columns)


def _intensities(fit: FitResult) -> Section:
    assert fit.intensity is not None
    errors = fit.intensity * np.nan if fit.intensity_errors is None else fit.intensity_errors
    first, moves = int(len(fit.controls) == 1), np.argwhere(fit.intensity > 0)
    rows = [
        [
            fit.controls[u],
            fit.states[i],
            fit.states[j],
            _cell(fit.intensity[u, i, j], errors[u, i, j]),
        ]
        for u, i, j in moves[:MAX_ROWS]
    ]
    more = [f"The first {MAX_ROWS} are shown; --json has all."] * (len(moves) > MAX_ROWS)
    columns = ["control", "from", "to", "rate"][first:]
    heading = f"Intensities, per {'day' if fit.dated else 'unit of time'}"
    return Section(heading, more, columns, [row[first:] for row in rows])


def _sensors(fit: FitResult) -> Section:
    if len(fit.states) > MAX_COLUMNS:
        return Section("Outputs", ["Too large to show: see 'sensors' in --json, or --out."])
    living = [j for j, state in enumerate(fit.states) if state not in fit.terminal]
    tables = fit.emission[0, living].T, _errors(fit).emission[0, living].T
    by_column = zip(fit.emission_columns[:MAX_ROWS], *tables, strict=False)
    rows = [[name, *map(_cell, values, errors)] for name, values, errors in by_column]
    sentences = ["Given the state, the sensors are independent."]
    if fit.correlations is not None:
        sentences = ["The Gaussian sensors have a full covariance."]
        if fit.correlations.shape[1] > 2:
            sentences.append(
                "A partial correlation is that of two sensors given those before the first; "
                "'correlations' in --json has the plain ones."
            )
    if len(fit.emission_columns) > MAX_ROWS:
        sentences.append(f"The first {MAX_ROWS} parameters are shown.")
    return Section("Outputs", sentences, ["", *(f"state {fit.states[j]}" for j in living)], rows)


def _emission(fit: FitResult) -> Section:
    if fit.sensors:
        return _sensors(fit)
    if not fit.readings:
        return _probabilities(fit, "emission", "Output probabilities", fit.outputs)
    shown = zip(fit.states[:MAX_ROWS], fit.emission[0], _errors(fit).emission[0], strict=False)
    rows = [
        [state, *map(_cell, row, errors)]
        for state, row, errors in shown
        if state not in fit.terminal
    ]
    names = [column.name for column in fit.readings]
    sentences = [f"All states share one {names[-1]}."] if fit.shared_variance else []
    if len(fit.states) > MAX_ROWS:
        sentences.append(f"The first {MAX_ROWS} states are shown.")
    return Section("Outputs", sentences, ["state", *names], rows)


def _sureness(fit: FitResult) -> list[str]:
    if fit.standard_errors:
        sentences = [
            "Brackets hold standard errors: if the model is of the right kind, the truth lies "
            "within two of them about 95% of the time."
        ]
    elif fit.errors_declined:
        sentences = ["Standard errors were not asked for, so identifiability was not checked."]
    elif fit.method == "batch":
        sentences = [
            "Standard errors take a sweep of the log for each parameter and were left out at this "
            "size, so identifiability was not checked. --standard-errors allows up to 3,000."
        ]
    else:
        sentences = ["This method gives no standard errors; 'rml' and the batch fit do."]
    if fit.boundary:
        sentences.append(
            f"On or near the boundary, so without a standard error: {some_of(fit.boundary)}."
        )
    if fit.unidentified:
        sentences.append(
            "Do not rely on a row that is not identified. The log reached it too seldom (a row "
            "never reached keeps its first value), or other values explain the log as well."
        )
    if fit.method != "batch":
        return sentences
    reached = fit.restarts
    offsets = fit.offsets is not None
    if offsets:
        sentences.append(
            "Standard errors take the units' offsets as known, so are on the low side."
        )
    agreeing = sum(abs(value - fit.log_likelihood) < SAME_MAXIMUM for value in reached)
    if len(reached) > 1:
        advice = " A better one may exist: try more with --restarts." if agreeing < 2 else ""
        sentences.append(
            f"{max(agreeing, 1)} of {len(reached)} starts (seed {fit.seed}) reached this "
            f"maximum.{advice}"
        )
    elif fit.labels != "observed" and len(fit.states) > 1 and not (fit.stages or offsets):
        sentences.append("Only one start was tried; --restarts looks for a higher maximum.")
    first = "the chain's stationary distribution" if fit.start == "stationary" else "fitted freely"
    return [*sentences, f"The distribution of each sequence's first state is {first}."]
