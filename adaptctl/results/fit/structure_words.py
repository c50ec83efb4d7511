"""A fit's time, ends and choice of model, in words."""

from adaptctl.formats.times import step_words
from adaptctl.results.findings import Section, number
from adaptctl.results.fit.result import FitResult
from adaptctl.wording import counted, some_of


def time_words(fit: FitResult) -> list[str]:
    sentences, step = [], step_words(fit.time_step or 1.0, fit.dated)
    if fit.intensity is not None:
        sentences.append(
            f"Time is continuous. The scenario plans at a step of {step}; --step or "
            "model.time_step chooses another."
        )
    elif fit.time_step is not None:
        skipped = (
            f" The gaps add {counted(fit.skipped, 'row')} with no output." if fit.skipped else ""
        )
        sentences.append(f"A step is {step}.{skipped}")
    if (fit.skipped or fit.intensity is not None) and fit.timing:
        sentences.append("A control is taken to last until the next row.")
    if fit.terminal:
        when = "" if fit.exact_ends else ", at some time since the row before"
        others = "; the others just stop" if fit.ended < fit.sequences else ""
        sentences.append(
            f"Ending in {some_of(fit.terminal)}{when}: {counted(fit.ended, 'sequence')}{others}."
        )
    if fit.resets:
        renewed = " A new unit also follows each end (model.renewed)." if fit.terminal else ""
        sentences.append(
            f"Taken to make a unit new, and not fitted: {some_of(fit.resets)}.{renewed}"
        )
    return sentences


def unit_words(fit: FitResult) -> list[str]:
    sentences = []
    if fit.offsets is not None:
        sentences.append(
            f"Each unit has offsets of its own ({counted(len(fit.offsets), 'factor')}), "
            "which are estimated from its readings so far and taken off, here and wherever this "
            "model is used. So give a unit's whole history. --no-offsets fits without them."
        )
    if staged := [f"{count} in state {name}" for name, count in fit.stages.items() if count > 1]:
        sentences.append(f"Stays pass through stages: {some_of(staged)}.")
    return sentences


def stage_sections(fit: FitResult) -> list[Section]:
    if not fit.stages:
        return []
    rows, staged = [], [u for u, name in enumerate(fit.controls) if name not in fit.resets]
    for j, (name, count) in enumerate(fit.stages.items()):
        if name not in fit.terminal:
            leaving = 1 - fit.transition[staged, j, j]
            means = [number(1 / q, 3) if q > 1e-9 else "for ever" for q in leaving]
            rows.append([name, str(count), *means])
    heads = [f"mean stay{f' under {fit.controls[u]}' if len(staged) > 1 else ''}" for u in staged]
    sentence = "The transitions below are by state: a stay lasts 1 / (the chance of leaving) steps."
    return [Section("Stages", [sentence], ["state", "stages", *heads], rows)]


def choice_words(fit: FitResult) -> list[str]:
    sentences, rows, kept = [], fit.state_counts, len(fit.states) - len(fit.terminal)
    if rows:
        lowest = min(rows, key=lambda row: row.bic).states
        sentences.append(
            f"Of {counted(len(rows), 'number')} of states tried, {kept} has the lowest BIC"
            f"{' among fits whose variances stay off the floor' if lowest != kept else ''}."
        )
        if kept == rows[-1].states:
            sentences.append("That is the most that was tried, so more may be better still.")
        scored = {row.states: row.held_out_log_likelihood for row in rows}
        best = max(scored, key=lambda count: scored[count] or 0.0)
        if (lead := (scored[best] or 0.0) - (scored[kept] or 0.0)) > 1:
            sentences.append(f"Held-out data favour {best}, by {lead:,.1f} in log-likelihood.")
    if fit.poisson_bic is not None and fit.poisson_bic < fit.bic:
        sentences.append(
            f"The outputs were taken for categories, but as Poisson counts they fit better (BIC "
            f"{fit.poisson_bic:,.2f}). If they are counts, give --emission poisson."
        )
    return sentences


def state_count_sections(fit: FitResult) -> list[Section]:
    if not fit.state_counts:
        return []
    kept = len(fit.states) - len(fit.terminal)
    rows = [
        [
            str(row.states),
            f"{row.log_likelihood:,.2f}",
            str(row.free_parameters),
            f"{row.bic:,.2f}",
            "n/a" if row.held_out_log_likelihood is None else f"{row.held_out_log_likelihood:,.2f}",
            ", ".join(["kept"] * (row.states == kept) + ["not converged"] * (not row.converged)),
        ]
        for row in fit.state_counts
    ]
    sentence = "Held out: the log-likelihood of a fifth of the log, under a fit to the rest."
    columns = ["states", "log-likelihood", "parameters", "BIC", "held out", ""]
    return [Section("How many states", [sentence], columns, rows)]
