"""A replay of a log's units, in words."""

from adaptctl.analysis.comparison.parts import GRAPH, GREEDY, Replay
from adaptctl.analysis.objective import AVERAGE, WORDS
from adaptctl.results.comparison.result import StoredComparison
from adaptctl.results.digits import column_of
from adaptctl.results.findings import Section, number
from adaptctl.wording import counted, some_of

NOTABLE = 0.02


def _between(interval: tuple[float, float]) -> str:
    return " to ".join(column_of(interval, 3))


def replay_unit(replay: Replay) -> str:
    return "a step" if replay.criterion == AVERAGE else f"in {WORDS[replay.criterion]} from new"


def replay_verdict(result: StoredComparison) -> list[str]:
    if (replay := result.replay) is None:
        return []
    greedy, rival = replay.policy(GREEDY), replay.policy(replay.baseline)
    saving, (low, high) = rival.greedy_saving, rival.greedy_saving_interval
    units = f"{replay.units:,} units of the {'fitted' if replay.of_the_fit else 'given'} log"
    amount, ends = (saving, (low, high)) if saving >= 0 else (-saving, (-high, -low))
    share = f" ({amount / abs(rival.value):.0%})" if 0 < amount <= 2 * abs(rival.value) else ""
    sentences = [
        f"Replayed on the {units}, the greedy policy costs {number(greedy.value, 3)} "
        f"{replay_unit(replay)} ({_between(greedy.interval)}), and '{rival.name}' "
        f"({rival.description}) costs {number(rival.value, 3)} ({_between(rival.interval)}).",
        f"So it {'saves' if saving >= 0 else 'loses'} {number(amount, 3)}{share}; the "
        f"{result.level * 100:g}% interval is {_between(ends)}.",
    ]
    if low <= 0 <= high:
        sentences[1] += " It is not settled which is better."
    others = [row for row in replay.policies if row.name not in (GREEDY, GRAPH, rival.name)]
    if (best := min(others, key=lambda row: row.value, default=rival)).value < rival.value:
        sentences.append(
            f"Against '{best.name}' ({best.description}), which does better than that, its saving "
            f"is {number(best.greedy_saving, 3)} ({_between(best.greedy_saving_interval)})."
        )
    for row in replay.policies:
        if row.name == GRAPH and row.greedy_saving > NOTABLE * abs(greedy.value):
            sentences.append(
                f"The graph to hand over remembers less, and costs {number(row.value, 3)}. To get "
                "the figure above, use `recommend`."
            )
    if replay.refits is None:
        sentences.append("If the model was fitted to these very units, that flatters the policy.")
    if replay.costs_are_inferred:
        sentences.append(
            "Costs depend on the hidden state, so the model priced each step"
            + (
                ". It failed its check, so no saving is established."
                if result.failed_checks
                else "."
            )
        )
    elif result.failed_checks:
        sentences.append("The model FAILED its check, but these figures do not rest on it.")
    return sentences


def replay_sections(result: StoredComparison) -> list[Section]:
    if (replay := result.replay) is None:
        return []
    method = f"The age is chosen for each of {replay.folds} folds of units on the other folds."
    if replay.refits:
        method = (
            f"For each of {replay.folds} folds of units, the model is fitted, the policy planned "
            "and the age chosen on the other folds."
        )
    sentences = [
        f"Expected costs {replay_unit(replay)}. {method} Each unit starts as new, and fails in the "
        "step after its last row unless it was stopped."
    ]
    if censored := replay.units - replay.ended:
        sentences.append(
            f"The log leaves {counted(censored, 'unit')} before the end. Where a policy had not "
            "yet stopped one, it is taken to go on like others of its age."
        )
    if replay.cut_short:
        sentences[-1] += (
            f" The intervals allow that the {replay.cut_short:,} which a control renewed were "
            "about to fail."
        )
    if replay.left_out:
        sentences.append(f"The log cannot score {some_of(replay.left_out)}.")
    interval = f"{result.level * 100:g}% interval"
    columns = ["policy", "", "cost", interval, "greedy saves", interval, "failures"]
    rows = [
        [
            row.name,
            row.description,
            number(row.value, 3),
            _between(row.interval),
            *(
                ["", ""]
                if row.name == GREEDY
                else [number(row.greedy_saving, 3), _between(row.greedy_saving_interval)]
            ),
            f"{row.ended:,} of {row.ended + row.stopped:,}",
        ]
        for row in replay.policies
    ]
    return [Section("Replay of the log", sentences, columns, rows)]
