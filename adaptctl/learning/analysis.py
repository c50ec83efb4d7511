"""All of `diagnose --learning`, as a summary and tables."""

import math
from typing import Any

import numpy as np

from adaptctl.arrays import Ints
from adaptctl.errors import InputError
from adaptctl.estimation.layout import (
    NO_PARTNER,
    Layout,
    entry_names,
    layout_of,
)
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.learning.coordinates import expected_events, is_truth, nearest_to_truth
from adaptctl.learning.describe import Tables, describe_information, describe_paths
from adaptctl.learning.field import BATCHES, mean_field, predicted_rate, spectrum
from adaptctl.learning.increments import schedule_of
from adaptctl.learning.information import fisher_information
from adaptctl.learning.paths import ode_path, real_runs
from adaptctl.learning.streams import Stream, StreamSource, steady
from adaptctl.loop.design import Design
from adaptctl.model.model import Model
from adaptctl.progress import Progress, silent

FEWEST_STEPS, USUAL_STEPS, MOST_STEPS = 20_000, 1_000_000, 20_000_000
# Work is counted in rough nanoseconds, by formula, so that a result does not depend on the machine.
AIM, LIMIT = 2e9, 2e10
MAX_PARAMETERS = 3000
LONGEST_PATH = 200_000
ENOUGH_EVENTS = 30  # for the mean of an entry's increments to be near normal


def analyse_learning(
    design: Design,
    planned_on: Model | None = None,
    *,
    accuracy: float | None = None,
    steps: int | None = None,
    progress: Progress = silent,
) -> tuple[dict[str, Any], Tables]:
    """The Fisher information is that of the policy for `planned_on`, by default the true model.

    The mean field is always taken at the truth. `steps` is the length of the simulated stream.
    """
    accuracy = 0.01 if accuracy is None else accuracy
    _check(design, accuracy, steps)
    left_out = [line for line in design.departures() if line not in steady(design).departures()]
    design, truth = steady(design), design.model
    settings = design.estimator
    learns = settings.method != "none" and design.controller.method != "informed"
    point = nearest_to_truth(truth, design.guess, settings) if learns else truth
    layout = layout_of(point, settings)
    size = layout.entry.size
    summary: dict[str, Any] = {
        "method": settings.method if learns else "none",
        "as_printed": settings.as_printed,
        "memory": settings.memory,
        "parameters": size,
        "verdict": None,
        "truth_in_reach": is_truth(point, truth),
        "true_zeros": layout_of(design.guess, settings).entry.size - size if learns else 0,
        "left_out": left_out,
        "skipped": [],
        "steps": 0,
        **dict.fromkeys(("mean_field", "jacobian", "predicted_rate", "runs", "fisher")),
    }
    tables: Tables = {}
    scoring = _step_work(EstimatorSettings(method="rml"), point, size)
    work = _step_work(settings, point, size) if learns else scoring
    if not 0 < size <= MAX_PARAMETERS or scoring * FEWEST_STEPS > 2 * LIMIT:
        summary["skipped"].append(
            f"With {size:,} free parameters in {len(truth.states):,} states, the model is too "
            "large to analyse. Put zeros in the guess, or list parts of it in estimator.known."
            if size
            else "Nothing is left to learn: every parameter is known or fixed by zeros."
        )
        return summary, tables
    differentiates = work * (size + 1) * FEWEST_STEPS <= LIMIT or steps is not None
    load = scoring + learns * work * (1 + size * differentiates)
    summary["steps"] = steps = steps or int(
        np.clip(round(AIM / load, -4), FEWEST_STEPS, USUAL_STEPS)
    )

    progress("Simulating the loop with its estimate frozen", 0, None)
    stream = StreamSource(design, point).draw(steps)
    batches = stream.batches(BATCHES + 1)
    information = at_truth = fisher_information(point, layout, batches)
    if planned_on is not None and not is_truth(planned_on, point):
        other = StreamSource(design, planned_on).draw(steps).batches(BATCHES + 1)
        information = fisher_information(point, layout, other)
    summary["fisher"] = describe_information(information, point, layout, accuracy, tables)
    if not learns:
        return summary, tables

    slots = _exercised(point, layout, stream)
    summary["starved"] = entry_names(np.delete(layout.entry, slots), point)
    if not slots.size or work * steps > 10 * LIMIT:
        summary["skipped"].append(
            f"A step of {settings.method} is too slow on this model for its mean field."
            if slots.size
            else "The loop shows no parameter often enough for a mean field."
        )
        return summary, tables
    field = mean_field(settings, point, layout, slots, batches)
    columns = {
        "parameter": np.array(entry_names(layout.entry[slots], point), object),
        "value": field.value,
        "error": field.error,
    }
    tables["learning_mean_field"] = columns
    summary["mean_field"] = {"is_zero": field.is_zero, "largest_score": field.scores.max()}
    summary["mean_field"] |= {name: column.tolist() for name, column in columns.items()}
    summary["verdict"] = "undecided" if field.is_zero else "no equilibrium"
    if not differentiates:
        summary["skipped"].append(
            f"The Jacobian and the paths were skipped: they need {size + 1:,} passes over the "
            "stream. Give the number of steps yourself to have them all the same."
        )
        return summary, tables

    found, schedule = (
        spectrum(settings, point, layout, field, batches, progress),
        schedule_of(settings, design.guess),
    )
    values = found.eigenvalues
    tables["learning_eigenvalues"] = {
        "real": values.real,
        "imaginary": values.imag,
        "error": found.errors,
    }
    summary["jacobian"] = {k: v.tolist() for k, v in tables["learning_eigenvalues"].items()}
    flat = found.has_flat_direction or (at_truth.flat and settings.method != "ls")
    if field.is_zero and flat and found.stable is None:
        summary["verdict"] = "not identified"
    elif field.is_zero and found.stable is not None:
        summary["verdict"] = "stable" if found.stable else "unstable"
    if summary["verdict"] == "stable":
        forgets = settings.memory < math.inf
        summary["predicted_rate"] = 0.0 if forgets else predicted_rate(found.slowest, schedule)
        summary["rate_at_gain_one_over_k"] = min(0.5, found.slowest)

    horizon = int(np.clip(min(design.run.steps, 2 * AIM / (8 * work)), 100, LONGEST_PATH))
    runs = real_runs(design, horizon, progress)
    samples = int(np.clip(min(steps / 50, AIM / (200 * work)), 2000, 50_000))
    fastest = max(float(np.abs(values).max()), 1.0)
    ode = ode_path(design, schedule, int(runs.steps[-1]), samples, fastest, progress)
    summary["runs"] = describe_paths(ode, runs, design, point, at_truth, tables)
    return summary, tables


def _check(design: Design, accuracy: float, steps: int | None) -> None:
    if not 1e-12 <= accuracy < 1:
        raise InputError(f"accuracy: should lie between 1e-12 and 1, not {accuracy:g}")
    if steps is not None and not FEWEST_STEPS <= steps <= MOST_STEPS:
        raise InputError(
            f"learning steps: should lie between {FEWEST_STEPS:,} and {MOST_STEPS:,}, not {steps:,}"
        )
    for role in design.components:
        raise InputError(
            f"{role}.component: the analysis of learning has to freeze the loop's parts, which it "
            "can do only for the built-in ones. Remove the component"
        )


def _step_work(settings: EstimatorSettings, model: Model, size: int) -> float:
    n, table = len(model.states), model.transition.size
    sensitivities = table * n * (n + 8)
    work = {
        "rml": size * (size + 2 * n * n) / 16,
        "rspe": sensitivities,
        "rpe": sensitivities + 2 * size * size,
        "online-em": table * n * n if settings.smoothing == "forward" else 8 * n * n,
        "frankpitt-baras": (4 + (settings.lag or 4)) * n * n,
    }
    return 100 + work.get(settings.method, 4 * n * n)


def _exercised(point: Model, layout: Layout, stream: Stream) -> Ints:
    """The slots of theta whose entries the stream shows often enough."""
    often = expected_events(point.parameters, stream) >= ENOUGH_EVENTS
    partnered = np.where(layout.partner == NO_PARTNER, True, often[layout.partner])
    return np.flatnonzero(often[layout.entry] & partnered)
