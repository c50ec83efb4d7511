"""A solution in words: what to do first, what the plan is worth, and how sure that is."""

import math
from collections.abc import Iterable
from itertools import groupby

import numpy as np

from adaptctl.model.stages import Grouping
from adaptctl.model.terminal import END
from adaptctl.results.digits import Printer, telling_apart
from adaptctl.results.findings import Findings, Section, number
from adaptctl.results.solution.result import StoredSolution
from adaptctl.wording import counted, some_of

MAX_ROWS, DIGITS = 20, 7
LISTED_NODES = 8


def findings(result: StoredSolution) -> Findings:
    values = [*result.q_values, result.lower_bound, result.upper_bound]
    shown = telling_apart(values, DIGITS, max(result.round_off, result.tolerance or 0.0))
    said = [_plan(result, shown), *_certainty(result, shown), *_graph(result, shown)]
    tables = _states(result, shown) if result.observed else _controls(result, shown)
    verdict = Section("Findings", said + _caveats(result))
    return Findings(result.title, [verdict, *_nodes(result), tables, _settings(result)])


def value_name(result: StoredSolution) -> str:
    """Such as "expected discounted reward"."""
    if result.is_per_step:
        return f"{'average' if math.isinf(result.gamma) else 'risk-adjusted'} {result.sense} a step"
    kind = "expected" if math.isinf(result.gamma) else "risk-adjusted"
    return f"{kind} {'discounted' if result.discount < 1 else 'total'} {result.sense}"


def _plan(result: StoredSolution, shown: Printer) -> str:
    horizon = result.horizon
    span = "an infinite horizon" if math.isinf(horizon) else counted(int(horizon), "step")
    if result.exact:
        worth = f"the best {value_name(result)} is"
    else:
        side = "least" if result.sense == "reward" else "most"
        worth = f"the plan's {value_name(result)} is at {side}"
    first = f"Start with '{result.first_control}'."
    if result.observed:
        first = (
            f"In state '{result.states[result.belief.argmax()]}', apply '{result.first_control}'."
        )
    return f"{first} Over {span}, {worth} {shown(result.plan_value)}."


def _graph(result: StoredSolution, shown: Printer) -> list[str]:
    if result.nodes is None or result.observed:
        return []
    sentences = [f"The plan is a policy graph of {counted(result.nodes, 'node')}."]
    if result.max_nodes is None and (sizes := result.tables.get("sizes")):
        small = int(sizes["near_best"].argmax())
        if (nodes := int(sizes["nodes"][small])) < result.nodes:
            value = shown(sizes["value"][small])
            sentences[0] += f" With --nodes {nodes} it is nearly as good: {value}."
    return sentences


def _nodes(result: StoredSolution) -> list[Section]:
    """The graph that the report draws, if it is small."""
    table = result.tables.get("drawn_graph")
    if not table or result.observed or (nodes := int(table["node"].max()) + 1) > LISTED_NODES:
        return []
    rows, cells = [], result.has_intervals
    for node in np.unique(table["node"]):
        own = {key: column[table["node"] == node] for key, column in table.items()}
        moves = [
            f"{outputs_label(own['output'][own['next_node'] == after], result.outputs, cells)}"
            f" -> {after}"
            for after in dict.fromkeys(own["next_node"].tolist())
        ]
        rows.append([str(node), own["control"][0], "; ".join(moves)])
    heading = "The policy" if nodes == result.nodes else f"The policy with {counted(nodes, 'node')}"
    return [Section(heading, ["Start at node 0."], ["node", "control", "output -> node"], rows)]


def outputs_label(some: Iterable[str], names: tuple[str, ...], cells: bool) -> str:
    """A run of neighbouring outputs is given by its ends."""
    places, parts = sorted(map(names.index, some)), []
    if len(places) == len(names):
        return "any"
    for _, group in groupby(enumerate(places), lambda at: (at[1] - at[0], END in names[at[1]])):
        run = [names[y] for _, y in group]
        if cells and len(run) > 1 and END not in run[0]:
            low, high = run[0].split(" to ")[0], run[-1].split(" to ")[-1]
            parts.append(f"over {low}" if high.startswith("over") else f"{low} to {high}")
        else:
            parts += [f"{run[0]} ... {run[-1]}"] if len(run) > 3 else run
    return ", ".join(parts[:5] + ["..."] * (len(parts) > 5))


def _states(result: StoredSolution, shown: Printer) -> Section:
    """Neighbouring states with one control share a row, if there are many."""
    table, count = result.tables["policy"], len(result.states)
    name = f"relative {result.sense}" if result.is_per_step else value_name(result)
    runs = [
        list(run)
        for _, run in groupby(
            range(count), lambda i: table["control"][i] if count > MAX_ROWS else i
        )
    ]
    rows = [
        [
            " ... ".join(result.states[i] for i in ends),
            table["control"][ends[0]],
            " ... ".join(shown(table["value"][i]) for i in ends),
        ]
        for run in runs[:MAX_ROWS]
        for ends in [sorted({run[0], run[-1]})]
    ]
    cut = ["A saved result (--out) has the rest in policy.csv."] * (len(runs) > MAX_ROWS)
    return Section("By state", cut, ["state", "first control", name], rows)


def _certainty(result: StoredSolution, shown: Printer) -> list[str]:
    if result.exact:
        return ["The answer is exact."]
    low, high = shown(result.lower_bound), shown(result.upper_bound)
    sentences = [
        f"The answer is approximate: the best possible value is proven to lie between {low} and "
        f"{high}, a gap of {number(result.gap, 3)}."
    ]
    tolerance = number(result.tolerance, 3)
    if result.round_off:
        return [*sentences, "Round-off allows no more: some costs are far from those paid here."]
    if result.converged:
        sentences.append(f"That is within the tolerance of {tolerance}.")
    elif result.max_nodes is not None:
        sentences.append(
            f"The bound is for plans of any size, not only --nodes {result.max_nodes}."
        )
    elif abs((result.cell_bound or math.inf) - result.plan_value) <= (result.tolerance or 0.0):
        sentences.append(
            "The bound is for the raw readings. Among plans that see only their cells, this one "
            f"is within the tolerance of {tolerance}."
        )
    else:
        sentences.append(
            f"The search stopped short of its tolerance of {tolerance}; a larger --effort "
            "searches for longer."
        )
    if math.isfinite(result.horizon) and result.planner == "auto":
        sentences.append("Exact planning did not fit its memory or its budget (controller.budget).")
    return sentences


def _too_short(result: StoredSolution) -> list[str]:
    if (found := result.too_short) is None:
        return []
    stated = [f"horizon {result.horizon:,.0f}"] * math.isfinite(result.horizon)
    stated += [f"window {result.window}"] * (result.window != "full")
    shown = telling_apart([found.stated, found.attainable], 3)
    cure = "Leave out controller.window" if math.isinf(result.horizon) else "Add --horizon inf"
    return [
        f"Used at every step, as in a run, {' with '.join(stated)} is too short: its "
        f"{found.criterion.replace('cost', result.sense)} is about {shown(found.stated)}, where "
        f"{shown(found.attainable)} is possible. {cure} for that policy."
    ]


def _caveats(result: StoredSolution) -> list[str]:
    sentences = _too_short(result)
    if result.belief_is_fitted:
        sentences.append(
            "That is for the belief at which the fitted log began. Give --belief for the present "
            "one, or let `recommend` read it from a recent log."
        )
    if (
        result.exact
        and not result.observed
        and 1 == len(set(result.q_values)) < len(result.controls)
    ):
        sentences.append("Every first control is worth the same here; check the costs.")
    if math.isfinite(gamma := result.gamma):
        sentences.append(
            f"Risk-adjusted means the sure {result.sense} that is as good as the plan's random "
            f"one, to a controller that {'avoids' if gamma > 0 else 'seeks'} risk."
        )
    if result.terminal:
        sentences.append(f"Nothing more is paid once the state is {some_of([*result.terminal])}.")
    if result.family != "categorical":
        sentences.append(f"The plan sees only the output's cell: {some_of([*result.outputs])}.")
    if result.departures:
        sentences.append("The plan takes no account of this: " + " ".join(result.departures))
    return sentences


def best_first(result: StoredSolution, most: int) -> list[int]:
    chosen = result.controls.index(result.first_control)
    ranks = np.nan_to_num(result.sign * result.q_values, nan=math.inf).tolist()
    ranks[chosen] = -math.inf
    return sorted(range(len(ranks)), key=ranks.__getitem__)[:most]


def _controls(result: StoredSolution, shown: Printer) -> Section:
    columns = {value_name(result): result.q_values}
    if result.is_per_step:
        once = f"{'extra cost' if result.sense == 'cost' else 'reward lost'}, once"
        columns = {once: np.abs(result.q_values - result.plan_value)}
    elif not result.exact and len(set(result.q_bound)) > 1:
        columns["no plan beats"] = result.q_bound
    rows = [
        [result.controls[u], *(shown(column[u]) for column in columns.values())]
        for u in best_first(result, MAX_ROWS)
    ]
    count = len(result.controls)
    cut = [f"These are the best {MAX_ROWS} of {count:,}."] if count > MAX_ROWS else []
    return Section("By first control", cut, ["control", *columns], rows)


def _settings(result: StoredSolution) -> Section:
    def listed(**values: float | str | None) -> str:
        return ", ".join(f"{key} {number(value, 6)}" for key, value in values.items())

    horizon = result.horizon if math.isinf(result.horizon) else int(result.horizon)
    likeliest = sorted(Grouping(result.states).named(result.belief).items(), key=lambda s: -s[1])
    sizes = listed(
        states=len(result.states), controls=len(result.controls), outputs=len(result.outputs)
    )
    rows = [
        ["belief", some_of([f"{state}: {number(p, 3)}" for state, p in likeliest if p > 1e-6])],
        ["plan", listed(horizon=horizon, gamma=result.gamma, discount=result.discount)],
        ["only in a run", listed(temperature=result.temperature, window=result.window)],
        ["model", sizes],
        ["work", f"alpha vectors {result.vectors:,}, {result.seconds:.2f} s"],
    ]
    return Section("Settings", [], [], rows)
