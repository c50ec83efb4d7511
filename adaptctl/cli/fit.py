"""`adaptctl fit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import adaptctl
from adaptctl.cli import common


def _option(metavar: str, words: str) -> Any:
    return typer.Option(metavar=metavar, help=words, show_default=False)


def command(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="A CSV, Parquet or .xlsx file.")],
    outputs: Annotated[
        list[str] | None,
        typer.Option("--output", metavar="COLUMN", help="The outputs: one column, or a,b,c."),
    ] = None,
    states: Annotated[
        str | None, _option("N", "The number of states, or a range such as 1-5.")
    ] = None,
    control: Annotated[str | None, _option("COLUMN", "The controls; needs --timing.")] = None,
    timing: common.TimingOption = None,
    sequence: common.SequenceOption = None,
    state: Annotated[str | None, _option("COLUMN", "The state, where it was observed.")] = None,
    time: common.TimeOption = None,
    in_order: common.InOrderOption = False,
    step: Annotated[
        str | None,
        _option("LENGTH", "The step to plan at, such as 0.5 or 8h; by default the log's."),
    ] = None,
    continuous: Annotated[
        bool, typer.Option("--continuous", help="Fit intensities even if the gaps are whole steps.")
    ] = False,
    terminal: Annotated[
        list[str] | None, _option("NAME", "An output or state that marks an end; repeatable.")
    ] = None,
    to_failure: Annotated[
        bool, typer.Option("--to-failure", help="Every sequence failed right after its last row.")
    ] = False,
    exact_ends: Annotated[
        bool, typer.Option(help="An end came at its row's time, and not at some time before.")
    ] = True,
    certain: Annotated[
        str | None, _option("COLUMN", "Is 1 in the rows whose output is the true state.")
    ] = None,
    chain: Annotated[
        bool,
        typer.Option("--chain", help="Left to right: a state stays, moves to the next, or ends."),
    ] = False,
    reset: Annotated[
        list[str] | None, _option("CONTROL", "Makes the unit new, even if the log never shows it.")
    ] = None,
    stages: Annotated[
        str | None,
        _option("K", "Stages in a state, for stays of a fairly fixed length: 4, or 1,4, or auto."),
    ] = None,
    offsets: Annotated[
        bool | None,
        typer.Option(help="Each unit's readings have offsets of its own; by default if they show."),
    ] = None,
    guess: Annotated[
        str | None,
        _option("SCENARIO", "Start from its first guess; keep its names, zeros and known parts."),
    ] = None,
    emission: Annotated[
        str | None,
        _option("FAMILY", "categorical, gaussian, poisson or gamma: one, or one for each output."),
    ] = None,
    covariance: Annotated[
        str | None, _option("diagonal|full", "Of several Gaussian outputs.")
    ] = None,
    initial: Annotated[
        str,
        _option(
            "free|stationary|first",
            "The distribution of each sequence's first state; by default free.",
        ),
    ] = "free",
    shared_variance: Annotated[
        bool, typer.Option("--shared-variance", help="One variance, or shape, for all states.")
    ] = False,
    known: Annotated[
        list[str] | None,
        _option(
            "PART", "Keep part of the guess, as in emission or transition.run[worn]; repeatable."
        ),
    ] = None,
    method: Annotated[
        str | None, _option("NAME", "Replay the log through this online estimator instead.")
    ] = None,
    restarts: Annotated[int | None, _option("N", "Starts: 10, or 1 with a guess.")] = None,
    seed: Annotated[int, _option("N", "Seed of the random starts; by default 0.")] = 0,
    max_iterations: Annotated[int | None, _option("N", "Sweeps from one start: 2000.")] = None,
    tolerance: Annotated[
        float | None, _option("X", "Stop when a step promises less log-likelihood than this.")
    ] = None,
    variance_floor: Annotated[float | None, _option("X", "The least Gaussian variance.")] = None,
    standard_errors: Annotated[
        bool | None, typer.Option(help="By default computed unless the model is very large.")
    ] = None,
    assignments: common.SetOption = None,
    as_json: common.JsonOption = False,
    out: common.OutOption = None,
    report: common.ReportOption = True,
) -> None:
    """Fit a model to a log of outputs, with standard errors and the likely states."""
    with common.working(assignments, out) as (settings, progress):
        result = adaptctl.fit(
            log,
            outputs[0] if outputs and len(outputs) == 1 else outputs or None,
            states,
            control=control,
            timing=timing,
            sequence=sequence,
            state=state,
            time=time,
            in_order=in_order,
            step=step,
            continuous=continuous,
            to_failure=to_failure,
            exact_ends=exact_ends,
            certain=certain,
            chain=chain,
            terminal=terminal or (),
            reset=reset or (),
            stages=stages,
            offsets=offsets,
            guess=guess,
            emission=emission,
            covariance=covariance,
            initial=initial,
            shared_variance=shared_variance,
            known=known,
            method=method,
            restarts=restarts,
            seed=seed,
            max_iterations=max_iterations,
            tolerance=tolerance,
            variance_floor=variance_floor,
            standard_errors=standard_errors,
            settings=settings,
            progress=progress,
        )
        result.findings()  # the standard errors are computed here, while the bar shows
    common.deliver(result, as_json, out, report)
