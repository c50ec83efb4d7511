"""A recommendation in words: the next control, by how much, and what the rules would do."""

import math
from collections import Counter

from adaptctl.analysis.comparison.parts import WITHIN
from adaptctl.results.comparison.words import settings_rows
from adaptctl.results.digits import column_of
from adaptctl.results.findings import Findings, Section, number
from adaptctl.results.recent_log import doubts
from adaptctl.results.recommendation.result import Recommendation, SequenceAdvice
from adaptctl.wording import counted, some_of

MAX_SEQUENCES, MAX_STATES = 40, 4


def findings(result: Recommendation) -> Findings:
    rows = result.by_urgency
    verdict, sections = _one(result, rows[0]) if len(rows) == 1 else _several(result, rows)
    settings = [
        ["policy", _policy(result)],
        *settings_rows(result.controller, result.start),
    ]
    settings.append(["log", ", ".join(filter(None, [result.log, result.timing]))])
    first = Section("Findings", [*verdict, *_caveats(result)])
    return Findings(result.title, [first, *sections, Section("Settings", [], [], settings)])


def _policy(result: Recommendation) -> str:
    if result.nodes is None:
        return "the greedy form of the controller"
    return (
        f"the smallest graph within {WITHIN:.0%} of the best ({counted(result.nodes, 'node')}), "
        "entered by the best control at the whole log's belief"
    )


def span_words(result: Recommendation) -> str:
    horizon = result.controller.horizon
    return "from now on" if horizon == math.inf else f"over the next {horizon:,} steps"


def _belief(result: Recommendation, row: SequenceAdvice, most: int) -> str:
    if row.belief is None:
        return "n/a"
    ranked = sorted(zip(row.belief, result.states, strict=True), key=lambda pair: -pair[0])
    return ", ".join(f"{state} ({chance:.1%})" for chance, state in ranked[:most])


def _one(result: Recommendation, row: SequenceAdvice) -> tuple[list[str], list[Section]]:
    verdict = [
        *["The sequence has already ended."] * row.ended,
        f"Next control: {row.control}.",
        f"The next best costs {number(row.margin, 3)} more {span_words(result)}.",
    ]
    if row.belief is not None:
        verdict.append(f"Given the whole log, the state is {_belief(result, row, MAX_STATES)}.")
    costs = list(map(list, zip(result.control_names, column_of(row.q.tolist()), strict=True)))
    notes = ["Only differences count."] * (result.controller.horizon == math.inf)
    sections = [Section("Controls", notes, ["control", f"cost {span_words(result)} (Q)"], costs)]
    if rules := [[name, result.rules[name], says] for name, says in row.rules.items()]:
        sections.append(Section("Rules", [], ["rule", "", "would now"], rules))
    return verdict, sections


def _several(result: Recommendation, rows: list[SequenceAdvice]) -> tuple[list[str], list[Section]]:
    counts = Counter(row.control for row in rows if not row.ended).most_common()
    shares = [f"{name} for {counted(count, 'sequence')}" for name, count in counts]
    verdict = [f"Next control: {some_of(shares)}."] if shares else []
    if ended := sum(row.ended for row in rows):
        verdict.append(f"Already ended, and listed last: {ended:,}.")
    columns = ["sequence", "next control", "margin", "likeliest state", *result.rules]
    cells = [
        [
            row.sequence,
            *(["(ended)", ""] if row.ended else [row.control, number(row.margin, 3)]),
            _belief(result, row, 1),
            *("" if row.ended else control for control in row.rules.values()),
        ]
        for row in rows[:MAX_SEQUENCES]
    ]
    sentences = [f"The margin is how much more the next best control costs {span_words(result)}."]
    if result.usual_control:
        sentences.append(
            f"The most urgent come first: those that lose most by {result.usual_control}, the "
            "log's commonest control."
        )
    if len(rows) > MAX_SEQUENCES:
        sentences.append(f"These are the first {MAX_SEQUENCES}; --json and --out give them all.")
    return verdict, [Section("Sequences", sentences, columns, cells)]


def _caveats(result: Recommendation) -> list[str]:
    rows, window = result.sequences, result.controller.window
    sentences = doubts(result, "advice", " `adaptctl compare` shows how much they matter.")

    def places(chosen: list[SequenceAdvice]) -> str:
        return f" ({some_of([row.sequence for row in chosen])})" if len(rows) > 1 else ""

    if strange := [row for row in rows if row.ends_strangely]:
        sentences.append(
            f"A recent reading is far from every state of the model{places(strange)}. Check it "
            "before you act."
        )
    if torn := [row for row in rows if row.control_at_belief not in (None, row.control)]:
        others = some_of(list(dict.fromkeys(str(row.control_at_belief) for row in torn)))
        why = "At a finite gamma the policy weighs past costs too."
        if window != "full":
            why = f"The policy sees only its window and a reading's cell. {why}"
        sentences.append(
            f"A plan made afresh from the whole log's belief would choose otherwise: {others}"
            f"{places(torn)}. {why}"
        )
    if short := [row.sequence for row in rows if window != "full" and row.steps < window]:
        which = "The log" if len(rows) == 1 else f"The log of {some_of(short)}"
        sentences.append(
            f"{which} is shorter than the window of {window}, so it is taken to begin at the "
            "start belief. If the plant was already running, give more rows."
        )
    going = [row for row in rows if not row.ended]
    if unsure := sorted({name for row in going for name in row.rules_counting_from_first_row}):
        sentences.append(
            f"For {some_of(unsure)}, the log does not reach back to when the rule last fired; "
            "steps are counted from its first row."
        )
    if result.impossible:
        sentences.append(
            f"The model says that {result.impossible} cannot happen, so check both. The "
            "policy forgets what came before, as far as it must."
        )
    if result.plan_gap is not None:
        sentences.append(
            f"The plan is approximate: Q may be {number(result.plan_gap, 2)} too high."
        )
    if result.departures:
        sentences.append(f"{' '.join(result.departures)} The plan does not allow for this.")
    return sentences
