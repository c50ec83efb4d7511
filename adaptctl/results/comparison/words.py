"""A comparison in words: what the policy saves, how sure that is, and what could be better."""

import math
from itertools import compress

from adaptctl.analysis.comparison.parts import CONTROLLER, GREEDY, Alternative, ExportedPolicy
from adaptctl.analysis.objective import AVERAGE, DISCOUNTED, RATE, WORDS, Objective
from adaptctl.results.comparison.episode_words import episode_sections
from adaptctl.results.comparison.replay_words import replay_sections, replay_verdict
from adaptctl.results.comparison.result import StoredComparison
from adaptctl.results.controller import PlanSettings
from adaptctl.results.digits import Printer, column_of, telling_apart
from adaptctl.results.findings import Findings, Section, number, sense_note
from adaptctl.results.fit.check_words import check_sections, failure_words, verdict_words
from adaptctl.results.reach import reach_words
from adaptctl.wording import counted, some_of

MAX_OUTPUTS = 8  # columns of a policy graph


def findings(result: StoredComparison) -> Findings:
    cost = _cost_printer(result)
    verdict = [
        *_check(result),
        *_savings(result, cost),
        *_not_replayed(result),
        *_reach(result, cost),
        _bound(result, cost),
    ]
    verdict += [*_criterion(result), *_best(result, cost)]
    verdict += [*_advice(result, cost), *_heat(result), *_approximate(result)]
    sections = [Section("Findings", verdict)]
    if result.replay:
        sections = [
            Section("Findings", replay_verdict(result)),
            *replay_sections(result),
            Section("On the model", verdict),
        ]
    sections += [_policies(result, cost), *_losses(result)]
    sections += [_export(result, cost), *_best_graph(result), *episode_sections(result)]
    sections += check_sections(result.model_check)
    sections.append(Section("Settings", [], [], settings_rows(result.controller, result.start)))
    return Findings(result.title, sections)


def is_risky(result: StoredComparison) -> bool:
    """Whether the controller's criterion differs from the average cost."""
    return math.isfinite(result.controller.gamma)


def is_untuned(controller: PlanSettings) -> bool:
    return controller.horizon == math.inf and controller.window == "full"


def unit_words(objective: Objective) -> str:
    """What follows an amount."""
    if objective.name == AVERAGE:
        return "a step"
    return f"in {objective.words}" + (" from the start" if objective.is_sum else "")


def _cost_printer(result: StoredComparison) -> Printer:
    costs = [result.bound, *(row.value for row in result.policies)]
    if result.losses and result.losses.advice:
        costs += [result.losses.value, result.losses.advice.value]
    return telling_apart(costs, tie=result.bound_tolerance)


def _reach(result: StoredComparison, cost: Printer) -> list[str]:
    sentences = [
        f"In the long run '{row.name}' costs {cost(row.average_cost)}, but "
        f"{reach_words(row.reach)}."
        for row in result.policies
        if row.reach
    ]
    if sentences or (result.losses and result.losses.out_of_reach):
        sentences.append("Where a long run is out of reach, savings and advice use a run's cost.")
    return sentences


def _between(interval: tuple[float, float], tie: float = math.inf) -> str:
    return " to ".join(column_of(interval, 3, tie))


def _percent(share: float) -> str:
    return f"{share:.0%}" if abs(share) >= 0.095 else f"{share:.1%}"


def _of(amount: float, whole: float) -> str:
    """An amount, with its share where that means something."""
    share = (
        f" ({_percent(amount / abs(whole))})"
        if 0 < abs(amount) <= 2 * abs(whole) < math.inf
        else ""
    )
    return number(amount, 3) + share


def _chance(chance: float | None, draws: int) -> str:
    if not chance or chance == 1:
        return f"{'all' if chance else 'none'} of {draws:,}"
    return f"{round(chance * draws):,} ({chance:.1%}) of {draws:,}"


def _is_spread(result: StoredComparison, *names: str) -> bool:
    """Whether the figures of these policies have an interval worth showing."""
    rows = [result.policy(name) for name in names]
    unsure = any(row.method != "exact" or not row.converged for row in rows)
    return unsure or result.uncertainty is not None


def _not_replayed(result: StoredComparison) -> list[str]:
    which = "The given log was not" if result.replay else "This rests on the model. No log was"
    return [f"{which} replayed: {result.not_replayed}."] if result.not_replayed else []


def _check(result: StoredComparison) -> list[str]:
    if not result.failed_checks:
        return verdict_words(result.model_check)
    lesson = "So trust only the replay" if result.replay else "So no saving is established"
    return [
        *failure_words(result.failed_checks),
        f"{lesson}: every figure and interval below holds only on that model.",
    ]


def _savings(result: StoredComparison, cost: Printer) -> list[str]:
    greedy, doubt, unit = result.policy(GREEDY), result.uncertainty, unit_words(result.objective)
    saving = next((s for s in result.savings if s.against == result.baseline), None)
    if saving is None:
        return [
            f"The greedy policy costs {cost(greedy.value)} {unit}, and the scenario's "
            f"controller {cost(result.policy(CONTROLLER).value)}. To set them "
            "against a rule of thumb, add a [rules.NAME] table."
        ]
    rule, amount = result.policy(saving.against), saving.saving
    low, high = saving.saving_interval
    against = f"against '{rule.name}' ({rule.description})"
    verb = "saves" if amount >= 0 else "loses"
    whose = "On that model alone, the" if result.failed_checks else "The"
    words = f"{whose} greedy policy {verb} {_of(abs(amount), rule.value)} {unit} {against}"
    if not _is_spread(result, GREEDY, rule.name):
        sentences = [f"{words}. That is exact if the model is."]
    else:
        ends = (low, high) if amount >= 0 else (-high, -low)
        sentences = [f"{words}; the {result.level * 100:g}% interval is {_between(ends)}."]
        if low <= 0 <= high:
            sentences[0] += " So it is not settled which is better."
    if doubt:
        wins = _chance(saving.chance_of_saving, doubt.draws)
        sentences.append(f"It wins on {wins} plants drawn from the fit's uncertainty.")
        if held := saving.with_unidentified_held:
            sentences.append(
                f"The log did not identify {some_of(doubt.unidentified, 4)}. Were those rows "
                f"as fitted, it would win on {_chance(held.chance_of_saving, doubt.draws)}, "
                f"and the interval of the saving would be {_between(held.saving_interval)}."
            )
        else:
            sentences[-1] += " The log identified every row of the model."
    others = [s for s in result.savings if s is not saving]
    if others:
        rival = min(others, key=lambda s: s.saving)
        spread = _is_spread(result, GREEDY, rival.against)
        interval = f" ({_between(rival.saving_interval)})" if spread else ""
        sentences.append(
            f"Against the best other rule, '{rival.against}', its saving is "
            f"{number(rival.saving, 3)}{interval}."
        )
    return sentences


def _bound(result: StoredComparison, cost: Printer) -> str:
    greedy, bound = result.policy(GREEDY), result.bound
    model = "the fitted model" if result.uncertainty else "this model"
    words = f"On {model} no policy can cost less than {cost(bound)} {unit_words(result.objective)}"
    excess = greedy.value - bound
    if greedy.reach:
        words += " in the long run; that does not bound the cost of a run."
    elif excess <= result.bound_tolerance:
        simulated = "" if greedy.method == "exact" else ", as far as simulation can tell"
        words += f", so the greedy policy is the best possible{simulated}."
    else:
        words += f", so the best saves at most {_of(excess, greedy.value)} more."
    return words


def _criterion(result: StoredComparison) -> list[str]:
    if not is_risky(result) or math.isfinite(result.criterion_gamma):
        return []
    return [
        f"The controller's criterion at gamma {number(result.controller.gamma)} is not known for "
        f"every policy, so they are ranked by their expected {WORDS[result.criterion]}."
    ]


def _best(result: StoredComparison, cost: Printer) -> list[str]:
    if (best := result.best) is None:
        return []
    unit, small = unit_words(Objective(best.criterion, result.controller.gamma)), best.smallest
    whose = "The greedy policy is"
    if not is_untuned(result.controller):
        whose = "With no horizon or window stated, the policy would be"
    elif result.missing:
        whose = "With no output missing, the policy would be"
    words = (
        f"{whose} the smallest graph within {best.within:.0%} of the best found. It has "
        f"{counted(small.nodes, 'node')} and costs {cost(small.value)} {unit}"
    )
    if best.nodes > small.nodes:
        words += f"; the best has {best.nodes:,} and costs {cost(best.value)}"
    return [f"{words}."]


def _advice(result: StoredComparison, cost: Printer) -> list[str]:
    losses, own = result.losses, result.controller
    if losses is None or is_untuned(own):
        return []
    criterion, advice = WORDS[losses.criterion], losses.advice
    if advice is None:
        least = number(losses.worth_saying or 0.03 * losses.scale, 2)
        return [
            f"The horizon and the window were not found to add over {least} to the {criterion}."
        ]
    blamed = losses.horizon_too_short, losses.window_too_short
    short = [_named(own, key) for key in compress(("horizon", "window"), blamed)]
    changes = [
        f"controller.{key}={getattr(advice, key)}"
        for key in ("horizon", "window")
        if getattr(advice, key) != getattr(own, key)
    ]
    words = (
        f"{' and '.join(short).capitalize()} {'is' if len(short) == 1 else 'are'} too short. With "
        f"{' and '.join(changes)} the greedy policy's {criterion} falls from "
        f"{cost(losses.value)} to {cost(advice.value)}{_how(advice)}."
    )
    if advice.horizon == math.inf:
        words += f" Leave {'it' if len(changes) == 1 else 'them'} out to get that."
    return [words]


def _how(trial: Alternative) -> str:
    return "" if trial.method == "exact" else " (simulated)"


def _named(settings: Alternative | PlanSettings, *keys: str) -> str:
    values = {"horizon": settings.horizon, "window": settings.window}
    return ", ".join(f"{key} {values[key]}" for key in keys)


def _heat(result: StoredComparison) -> list[str]:
    heat = result.losses.temperature if result.losses else None
    if not heat or not heat.matters:
        return []
    return [
        f"Temperature {number(result.controller.temperature)} adds "
        f"{number(heat.loss, 3)} to the {WORDS[heat.criterion]}. That is the price of "
        "exploring, which a frozen policy need not pay."
    ]


def _approximate(result: StoredComparison) -> list[str]:
    rows, doubt, sentences = result.policies, result.uncertainty, []
    if result.departures:
        kept = [words for words in result.departures if words not in result.left_out]
        where = "The table of policies includes"
        if result.missing and is_untuned(result.controller):
            where = "The table of policies and the policy to hand over include"
        if kept:
            sentences.append(f"{' '.join(kept)} {where} this; all else leaves it out.")
        if result.left_out:
            sentences.append(f"{' '.join(result.left_out)} Every figure here leaves this out.")
    if simulated := [row.name for row in rows if row.method != "exact"]:
        sentences.append(
            f"Simulated for {result.simulated_steps:,} steps on shared random numbers, not "
            f"solved exactly: {some_of(simulated)}."
        )
        if any(row.risk_sensitive_rate is None for row in rows):
            sentences[-1] += " Simulation cannot give a risk-sensitive rate."
    if doubt and doubt.optimism is None:
        sentences.append(
            "A policy looks slightly too good near the model that it was planned on. This one is "
            "too large for that to be estimated, so its intervals do not allow for it."
        )
    if doubt and doubt.simulated:
        sentences.append(
            f"On each drawn plant, {some_of(doubt.simulated)} ran for {doubt.steps:,} "
            "simulated steps, whose noise widens the intervals."
        )
    for row in rows:
        if not row.converged and result.objective.is_sum:
            sentences.append(f"Some episodes of '{row.name}' were cut short. Raise compare.steps.")
        elif not row.converged and row.method != "exact":
            sentences.append(
                f"The cost of '{row.name}' was still drifting when its runs ended, so its "
                "interval may miss the long run. Raise compare.steps."
            )
        elif not row.converged:
            sentences.append(f"'{row.name}' is solved only to within {number(row.error, 2)}.")
    several = [row.name for row in rows if row.closed_classes > 1]
    if several and result.criterion == AVERAGE:
        sentences.append(
            f"Under {some_of(several)}, a run can settle in different parts of the model; the "
            "average is taken over them, from the start."
        )
    if result.plan_gap is not None:
        sentences.append(
            f"The plan is approximate (point-based): its Q may be {number(result.plan_gap, 2)} "
            "too high. The costs shown are those of this plan."
        )
    return sentences


def _policies(result: StoredComparison, cost: Printer) -> Section:
    spread, objective = _is_spread(result, *(row.name for row in result.policies)), result.objective
    tie, interval = result.bound_tolerance, f"{result.level * 100:g}% interval"
    # Beside the criterion stands the other figure of the long run, where that says something.
    side, least = WORDS[AVERAGE], result.lower_bound
    others: list[float | None] = [row.average_cost for row in result.policies]
    if objective.name == AVERAGE:
        side, least = WORDS[RATE], result.rate_lower_bound
        others = [row.risk_sensitive_rate for row in result.policies]
    has_side = is_risky(result) if objective.name in (AVERAGE, RATE) else any(others)
    *others_shown, least_shown = column_of([*others, least], tie=tie)
    table = [["policy", "", objective.words, interval, side, "saving", interval]]
    for row, other in zip(result.policies, others_shown, strict=True):
        paid = cost(row.value)
        if row.reach:
            paid += f" in a run (long run {cost(row.average_cost)})"
        within = _between(row.value_interval, tie) if _is_spread(result, row.name) else "exact"
        unsure = _is_spread(result, row.name, result.baseline)
        saving = [number(row.saving, 3), _between(row.saving_interval) if unsure else "exact"]
        saving = ["baseline", ""] if row.name == result.baseline else saving
        table.append([row.name, row.description, paid, within, other, *saving])
    bound = cost(result.bound)
    table.append(["lower bound", "proven, for all policies", bound, "", least_shown, "", ""])
    shown = True, True, True, spread, has_side, True, spread
    columns, *rows = (list(compress(cells, shown)) for cells in table)
    sentences = ["Costs are per step, in the long run."]
    if objective.is_sum:
        how = f"discounted by {result.discount:g} a step"
        how = how if objective.name == DISCOUNTED else "until the end"
        sentences = [f"Costs are added up from the start, {how}."]
    if result.uncertainty and result.uncertainty.optimism:
        sentences.append(
            f"Intervals allow {number(result.uncertainty.optimism, 2)} for a policy's "
            "looking too good near the model that it was planned on."
        )
    note = " ".join(sentences) + sense_note(result.costs_are_negated_rewards)
    return Section("Policies", [note], columns, rows)


def _losses(result: StoredComparison) -> list[Section]:
    losses, own = result.losses, result.controller
    if losses is None or (is_untuned(own) and not own.temperature):
        return []
    rows, whole = [], losses.value
    if (heat := losses.temperature) is not None:
        lost = _of(heat.loss, whole)
        if heat.criterion != losses.criterion:
            lost = f"{number(heat.loss, 3)} in {WORDS[heat.criterion]}"
        rows.append([f"temperature {number(own.temperature)}", lost, "temperature 0"])
    tried = {"horizon": losses.horizon, "window": losses.window, "horizon window": losses.both}
    for keys, best in tried.items():
        better = _named(best, *keys.split()) + _how(best) if best.loss else "none better"
        rows.append([_named(own, *keys.split()), _of(best.loss, whole), better])
    rest = max(losses.both.value - losses.bound, 0.0)
    if not losses.out_of_reach:
        rows.append(["all else, at most", _of(rest, whole), "the lower bound"])
    sentence = f"In {WORDS[losses.criterion]}, for the greedy policy."
    return [Section("What each setting loses", [sentence], ["setting", "loses", "against"], rows)]


def _export(result: StoredComparison, cost: Printer) -> Section:
    export, heading = result.export, "The policy to hand over"
    if export is None:
        return Section(heading, ["It is too large to list; `adaptctl recommend` applies it."])
    paid = f"{cost(export.reachable_cost)} a step"
    if export.value is not None:
        paid = f"{cost(export.value)} {unit_words(result.objective)}"
    which = f"The greedy policy with window {export.window}"
    files = "policy.csv, policy-graph.csv"
    if export.window == "full":
        which, files = "The greedy policy", "policy-graph.csv"
        if not is_untuned(result.controller):
            which = "The greedy policy cannot be listed, so this is the smallest near the best"
    sentences = [
        f"{which}: a graph of {counted(export.nodes, 'node')} that costs {paid}.",
        f"A saved result (--out) has it in {files} and policy.dot.",
    ]
    if not export.complete:
        sentences[-1] += (
            " The table holds only the histories that arise when the policy is followed."
        )
    return _graph_section(heading, sentences, export)


def _best_graph(result: StoredComparison) -> list[Section]:
    if result.best is None or result.export is None or result.export.window == "full":
        return []
    sentences = ["It needs no horizon or window. A saved result has it in best-graph.csv."]
    return [_graph_section("The smallest graph near the best", sentences, result.best.smallest)]


def _graph_section(heading: str, sentences: list[str], export: ExportedPolicy) -> Section:
    if export.graph is None or len(export.outputs) > MAX_OUTPUTS:
        return Section(heading, sentences)
    columns = ["node (start at 0)", "control", *(f"after {name}" for name in export.outputs)]
    rows = [
        [str(k), node.control, *("-" if after is None else str(after) for after in node.next)]
        for k, node in enumerate(export.graph)
    ]
    return Section(heading, sentences, columns, rows)


def settings_rows(controller: PlanSettings, belief: dict[str, float]) -> list[list[str]]:
    start = [f"{state} {number(chance)}" for state, chance in belief.items() if chance]
    return [
        ["controller", controller.design_words()],
        ["planned on", "the scenario's model, and then frozen: nothing is learned"],
        ["start belief", some_of(start)],
    ]
