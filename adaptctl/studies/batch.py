"""What a worker does. A batch ends after a set time, so the runs' pace need not be known."""

import pickle
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from adaptctl._numba.cache import source_stamp
from adaptctl.arrays import Floats, Ints
from adaptctl.errors import InputError
from adaptctl.studies.exact import Analysis
from adaptctl.studies.measures import Experiment
from adaptctl.studies.own_code import make_importable
from adaptctl.studies.plan import Recipe, Work
from adaptctl.threads import one_thread

REHEARSAL_STEPS, REHEARSAL_WINDOW = 4, 4


class Outcome(NamedTuple):
    """Of a piece's first `tried` replicates."""

    tried: int
    replicates: Ints  # those that finished
    rows: Floats
    failures: dict[int, str]


def message(work: Work, *arguments: Any) -> tuple[str, bytes]:
    """Arguments for a worker. As bytes they are opaque to an executor that looks inside lists."""
    return source_stamp("studies"), pickle.dumps((work, *arguments))


def _opened(stamp: str, payload: bytes) -> tuple[Any, ...]:
    if stamp != source_stamp("studies"):
        raise InputError("a worker has another version of adaptctl; install this one there")
    work, *arguments = pickle.loads(payload)
    for component, code in work.code.items():
        make_importable(component, code)
    return work, *arguments


def run_batch(stamp: str, payload: bytes) -> list[Outcome]:
    """An outcome for each piece that was begun."""
    work, pieces, seconds = _opened(stamp, payload)
    deadline, outcomes = time.monotonic() + seconds, []
    with one_thread():  # workers fill the cores
        for recipe, replicates in pieces:
            outcomes.append(_run_piece(work, recipe, replicates, deadline))
            if time.monotonic() > deadline:
                break
    return outcomes


def _run_piece(work: Work, recipe: Recipe, replicates: Ints, deadline: float) -> Outcome:
    rows, failures = {}, {}
    runner: Experiment | Analysis | None = None
    for replicate in replicates.tolist():
        try:
            kind = Analysis if work.measures.exact else Experiment
            runner = runner or kind(work.design(recipe), work.measures)
            rows[replicate] = runner.row(replicate)
        except (Exception, SystemExit) as error:
            runner, failures[replicate] = None, _reason(error)
        if time.monotonic() > deadline:
            break
    done = np.array(list(rows), np.int64)
    return Outcome(len(rows) + len(failures), done, np.array(list(rows.values())), failures)


def _reason(error: BaseException) -> str:
    while error.__cause__ is not None:  # SimPy raises a copy of what a process raised
        error = error.__cause__
    if isinstance(error, InputError):
        return f"{error!s:.500}"
    frame = traceback.extract_tb(error.__traceback__)[-1:]
    place = "".join(f" ({Path(at.filename).name}, line {at.lineno})" for at in frame)
    return f"{type(error).__name__}: {error!s:.500}{place}"


def rehearse(stamp: str, payload: bytes) -> None:
    """Take a few steps of each recipe, so that one process compiles and the others only load."""
    work, recipes = _opened(stamp, payload)
    measures = replace(work.measures, burn_in=0)
    for recipe in recipes:
        with suppress(Exception, SystemExit):  # the runs themselves will record it
            design = work.design(recipe)
            design = design.replace(run={"steps": min(design.run.steps, REHEARSAL_STEPS)})
            if measures.exact and design.controller.window != "full":
                window = min(design.controller.window, REHEARSAL_WINDOW)
                design = design.replace(controller={"window": window})
            (Analysis if measures.exact else Experiment)(design, measures).row(0)
