"""A run in words: did it learn, what did it cost, is the loop ergodic, what was approximate."""

import math
from dataclasses import astuple

import numpy as np

from adaptctl.arrays import Floats, ModelArrays
from adaptctl.markov.reach import Reach
from adaptctl.model.families import BY_NAME
from adaptctl.results.findings import FORBIDDEN_NOTE, Findings, Section, number, sense_note
from adaptctl.results.reach import reach_words
from adaptctl.results.run.regret_words import regret_words
from adaptctl.results.run.result import LastPlan, StoredRun
from adaptctl.wording import counted, some_of

MAX_MATRIX_ROWS, MAX_MATRIX_COLUMNS = 16, 4


def findings(run: StoredRun) -> Findings:
    verdict = [*_learning(run), *_cost(run), *regret_words(run), *_reach(run), _ergodicity(run)]
    verdict += _approximate(run)
    sections = [Section("Findings", verdict), *_parameters(run), *_estimate(run), _chain(run)]
    if run.messages:
        rows = [[link, *map(number, fates.values())] for link, fates in run.messages.items()]
        sections.append(Section("Messages", [], ["link", "delivered", "lost", "late"], rows))
    return Findings(run.title, [*sections, _settings(run)])


def known_model(run: StoredRun) -> str:
    return "the scenario's model" if "plant" in run.own else "the true model"


def _plan_costs(plan: LastPlan) -> str:
    what = "last plan costs" if plan.method == "exact" else "second half cost"
    cells = " and thresholds midway between its levels" if plan.other_cells else ""
    return (
        f"{what} {number(plan.cost)} a step, against {number(plan.informed_cost)} with "
        f"the true model{cells}"
    )


def _verdict(run: StoredRun) -> list[str]:
    """A controller that plans has learned only if its plan is about as good as the informed one."""
    first, last, plan = run.first_rmse, run.parameter_rmse, run.last_plan
    last = run.aligned_rmse if run.sees_costs else last  # labels that costs leave open are free
    error = (
        f"model's error (root mean square) went from {number(first, 2)} to {number(last, 2)} in "
        f"{run.steps:,} steps."
    )
    if run.from_nothing:  # the flat start is in no units, so its error says nothing
        error = f"model's error (root mean square) is {number(last, 2)} after {run.steps:,} steps."
    if (met := run.visited) and met.rmse < 0.9 * met.first_rmse and not last < 0.9 * first:
        return [
            f"It learned where it went: in the {counted(met.rows, 'row')} of transitions that it "
            f"met often, the error went from {number(met.first_rmse, 2)} to {number(met.rmse, 2)}.",
            f"The whole {error}",
        ]
    if math.isnan(last):
        states = counted(run.estimate_arrays.emission.shape[1], "state")
        error = f"model has {states}, and the plant {len(run.states)}, so entries do not compare."
    if plan and plan.worse is False and run.sees_costs:
        return [f"It learned to control the plant: its {_plan_costs(plan)}.", f"The {error}"]
    if plan and plan.worse:
        return [
            f"It has not learned to control the plant well: its {_plan_costs(plan)}.",
            f"The {error}",
        ]
    costs = [f"Its {_plan_costs(plan)}."] if plan else []
    if math.isnan(last):
        return [f"The {error}", *costs]
    if not last < 0.9 * first:
        return [f"It did not improve on the first guess: the {error}", *costs]
    plans = run.controller.method == "gibbs" and "controller" not in run.own
    if plans and len(run.controls) > 1 and (not plan or plan.worse is None):
        remedy = "More steps" if run.baseline else "Setting run.baseline = true"
        doubt = f"Whether its plan is good is not known. {remedy} would tell."
        return [f"The {error}", *costs, *[doubt] * math.isnan(run.regret)]
    return [f"It learned{' in part' if last >= first / 2 else ''}: the {error}", *costs]


def _learning(run: StoredRun) -> list[str]:
    first, last = run.first_rmse, run.parameter_rmse
    if run.estimator == "none":
        if run.given_truth:
            return [f"Nothing was learned: the controller was given {known_model(run)}."]
        if "plant" in run.own:
            return ["Nothing was learned: the first guess was kept."]
        return [
            f"Nothing was learned: the first guess was kept, with an error of {number(last, 2)}."
        ]
    if "plant" in run.own:
        sentences = [
            f"How your plant works is not known here. The estimate's distance from the "
            f"scenario's model went from {number(first, 2)} to {number(last, 2)}."
        ]
    elif run.changes:
        sentences = [f"The plant changed; at the end the model's error is {number(last, 2)}."]
        if plan := run.last_plan:
            sentences.append(f"Its {_plan_costs(plan)}.")
    else:
        sentences = _verdict(run)
    if run.labels_swapped and "plant" not in run.own and not run.sees_costs:
        states, order = run.states, run.label_order
        moved = [f"'{states[j]}' plays '{states[i]}'" for i, j in enumerate(order) if i != j]
        sentences.append(
            f"State labels have swapped: the estimate's {some_of(moved, 4)}. Relabelled, its error "
            f"is {number(run.aligned_rmse, 2)}. Costs belong to labels, so control "
            "may suffer."
        )
    if run.seldom_used:
        uses = dict(zip(run.controls, run.controller.uses, strict=True))
        named = some_of([f"control '{name}' ({uses[name]:,} times)" for name in run.seldom_used])
        remedy = " More steps, or a higher temperature, would help."
        remedy = remedy if run.controller.exploration in (None, "gibbs") else ""
        sentences.append(f"Used too seldom to be learned: {named}.{remedy}")
    if run.ruled_out:
        named = some_of([f"'{name}'" for name in run.ruled_out])
        sentences.append(
            f"It kept away from {named}, since a cost of inf was never ruled out. Data cannot "
            "prove a probability to be 0: give the zeros that you know in estimator.guess."
        )
    if run.unidentified:
        sentences.append(f"The data do not identify {some_of(run.unidentified, 4)}.")
    return sentences


def _with_error(mean: float, error: float) -> str:
    """With a 95% interval: the error comes from 20 batches, so Student's factor is 2.09."""
    return number(mean) if math.isnan(error) else f"{number(mean)} ± {number(2.09 * error, 2)}"


def _cost(run: StoredRun) -> list[str]:
    if not run.has_costs:
        return []
    late = _with_error(run.second_half_cost, run.second_half_error)
    sense = sense_note(run.costs_are_negated_rewards)
    sentences = [
        f"It cost {number(run.average_cost)} a step overall, and {late} in the second half.{sense}"
    ]
    sentences += [FORBIDDEN_NOTE] if run.forbidden else []
    if math.isnan(run.second_half_error):
        sentences.append(
            "There is no interval: the run is too short to show how far that may be from its "
            "long-run average."
        )
    if (ended := run.episodes) and ended.count:
        sentences.append(
            f"{counted(ended.count, 'episode')} ended, after {number(ended.steps, 3)} steps on "
            f"average, at a mean cost of {_with_error(ended.cost, ended.error)}, with any discount."
        )
    elif ended:
        sentences.append("No episode ended.")
    if baseline := run.baseline:
        excess = _with_error(baseline.second_half_excess, baseline.second_half_error)
        sentences.append(
            f"Given {known_model(run)}, on the same random numbers, the controller cost "
            f"{number(baseline.average_cost)}. This run's excess over that is "
            f"{number(baseline.excess)} a step overall, and {excess} in the second half."
        )
    return sentences


def _reach(run: StoredRun) -> list[str]:
    chain = run.chain
    if chain.run_cost is None or chain.settling_steps is None:
        return []
    words = reach_words(Reach(run.reach_steps, chain.settling_steps, chain.run_cost))
    return [f"The last plan costs {number(chain.predicted_cost)} in the long run, but {words}."]


def _ergodicity(run: StoredRun) -> str:
    reason = run.chain.reason
    subject = "Without the departures below, the loop" if run.departures else "The loop"
    if run.primitive is None:
        return f"There is no verdict on ergodicity: {reason.rstrip('.')}."
    if run.primitive:
        return (
            f"{subject} is ergodic: its joint chain is primitive, so it forgets where it started."
        )
    if run.ergodic:
        return f"{subject} is ergodic, though its joint chain is not primitive."
    return f"{subject} is not ergodic: its long run depends on where it starts, or it cycles."


def _approximate(run: StoredRun) -> list[str]:
    sentences, controller = [], run.controller
    if not run.exact:
        sentences.append(
            f"{controller.inexact_plans:,} of {controller.plans:,} plans were approximate "
            f"(point-based), each proven within {number(run.gap)} of the best."
        )
    if (baseline := run.baseline) and not baseline.exact:
        gap = number(baseline.gap)
        sentences.append(f"The informed baseline's plan was approximate, proven within {gap}.")
    if floored := run.variances_at_floor:
        states = some_of([f"'{name}'" for name in floored])
        sentences.append(
            f"The variance in {states} is held at its floor; the readings barely vary."
        )
    if count := run.set_aside:
        early = " With no guess, the first few may be, until their scale shows." * run.from_nothing
        sentences.append(
            f"Wild or stuck readings that were set aside as missing: {count:,}.{early} If "
            f"{'many' if early else 'they'} are real, set estimator.screen = false."
        )
    if run.impossible_outputs:
        count = run.impossible_outputs
        sentences.append(f"{count:,} outputs were impossible under the estimate, and were skipped.")
    if run.departures:
        sentences.append(
            "This run departs from the joint chain's assumptions. " + " ".join(run.departures)
        )
    return sentences


def _parameters(run: StoredRun) -> list[Section]:
    rows = [
        [name, *("-" if math.isnan(value) else number(value) for value in astuple(found))]
        for name, found in (run.parameters or {}).items()
    ]
    headings = ["parameter", "estimate", "standard error", "truth"]
    return [Section("Parameters", [], headings, rows)] if rows else []


def _estimate(run: StoredRun) -> list[Section]:
    states, controls = run.states, run.controls
    estimate, truth, errors = run.estimate_arrays, run.truth, run.standard_errors
    truth = None if "plant" in run.own else truth
    if (size := estimate.emission.shape[1]) != len(states):
        states, truth = tuple(map(str, range(size))), None
    shared = (estimate.emission == estimate.emission[0]).all()
    outputs = (
        run.outputs
        or run.emission_columns
        or [column.name for column in BY_NAME[run.family].columns]
    )
    count = len(states) * (len(controls) + (1 if shared else len(controls)))
    if run.estimator == "none":
        return []
    if count > MAX_MATRIX_ROWS or max(len(states), len(outputs)) > MAX_MATRIX_COLUMNS:
        return [
            Section(
                "Estimate", ["It is too large to show here; see `estimate` in the JSON summary."]
            )
        ]
    shown = {"estimate": estimate, "truth": truth, "standard error": errors}
    tables = {heading: table for heading, table in shown.items() if table}
    if errors:  # an entry is not certain because the rest of its row is on the boundary
        parts = (np.where(own > 0, own, np.nan) for own in (errors.transition, errors.emission))
        tables["standard error"] = ModelArrays(*parts)
    rows = []
    for part in ("transition", "emission"):
        for u, control in enumerate(controls[:1] if part == "emission" and shared else controls):
            name = (
                part
                if len(controls) == 1 or (part == "emission" and shared)
                else f"{part}.{control}"
            )
            for i, state in enumerate(states):
                form = ".3f" if part == "transition" or run.outputs else ".5g"
                cells = [_row(getattr(table, part)[u, i], form) for table in tables.values()]
                rows.append(["" if i else name, state, *cells])
    order = (
        f"Columns are the next state ({', '.join(states)}), or the output ({', '.join(outputs)})."
    )
    dash = ["There is no standard error (-) where an entry is known, near 0 or 1, or unidentified."]
    return [Section("Estimate", [order, *dash * bool(errors)], ["matrix", "state", *tables], rows)]


def _row(values: Floats, form: str) -> str:
    return " ".join("  -  " if math.isnan(value) else format(value, form) for value in values)


def _chain(run: StoredRun) -> Section:
    chain = run.chain
    figures = {
        "predicted average cost": chain.predicted_cost if run.has_costs else None,
        "cost of a run, since the long run is out of reach": chain.run_cost,
        "smallest transition probability": chain.smallest_probability,
        "second eigenvalue (smaller mixes faster)": chain.second_eigenvalue,
        "distance of recent visits from the stationary distribution": chain.visit_distance,
    }
    sentences = []
    if run.primitive is False:
        sentences.append(f"Not primitive: {chain.reason.rstrip('.')}.")
    if chain.skipped:
        sentences.append(f"Skipped {chain.skipped}.")
    rows = [[name, number(value)] for name, value in figures.items() if value is not None]
    return Section("Joint chain under the last plan", sentences, [], rows)


def _settings(run: StoredRun) -> Section:
    controller, own = run.controller, run.own
    informed = f"given {known_model(run)}; " if controller.method == "informed" else ""
    described = controller.baseline_words() or informed + controller.design_words()
    if controller.exploration and not informed:
        described += f"; exploration {controller.exploration}"
    if controller.cooled:
        described += "; cooled from {} to {}".format(*map(number, controller.cooled))
    if len(run.controls) == 1:
        described = "none: the model has one control"
    shares = [
        f"{name} {uses / run.steps:.1%}"
        for name, uses in zip(run.controls, controller.uses, strict=True)
    ]
    seed = f"seed {run.seed}" + (f", replicate {run.replicate}" if run.replicate else "")
    rows = [
        ["controller", own.get("controller", described)],
        ["controls used", some_of(shares, 12)],
        ["estimator", own.get("estimator", run.estimator)],
        *([["plant", own["plant"]]] if "plant" in own else []),
        [
            "run",
            f"{counted(run.steps, 'step')}, {seed}, {counted(controller.plans, 'plan')}",
        ],
        ["engine", f"{run.engine}, {run.seconds:.2f} s"],
    ]
    if run.trace_every > 1:
        rows.append(["trace", f"one step in {run.trace_every:,} is kept"])
    return Section("Settings", [], [], rows)
