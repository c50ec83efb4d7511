"""What a recommendation and a forecast both say of their log and their model."""

from dataclasses import dataclass, field
from typing import Any

from adaptctl.results.fit.check_words import failure_words
from adaptctl.results.fit.words import set_aside_words
from adaptctl.results.result import Result
from adaptctl.wording import some_of


@dataclass(kw_only=True, eq=False, repr=False)
class RecentLogResult(Result):
    title: str
    states: tuple[str, ...]
    start: dict[str, float]
    log: str | None
    timing: str | None
    set_aside: int = 0
    first_set_aside: list[dict[str, Any]] = field(default_factory=list)
    departures: list[str]
    unidentified: list[str] = field(default_factory=list)
    urgency: list[int] = field(default_factory=list)  # indices of the sequences
    failed_checks: list[str] = field(default_factory=list)  # of the model, against its own log
    not_applied: dict[str, str] = field(default_factory=dict)  # unusual controls on last rows


def doubts(result: RecentLogResult, answer: str, remedy: str = "") -> list[str]:
    """Why this "advice" or "forecast" may be wrong. `remedy` is for what was not identified."""
    sentences = []
    if logged := [f"{control} for '{name}'" for name, control in result.not_applied.items()]:
        sentences.append(
            f"A last row already has a control ({some_of(logged, 4)}), and this {answer} is from "
            "before it. If it was applied, add a row after it, with or without an output."
        )
    if faults := result.failed_checks:
        sentences += [
            *failure_words(faults),
            f"This {answer} rests on that model, so it may be wrong.",
        ]
    if result.unidentified:
        sentences.append(
            f"The log that the model was fitted to did not identify "
            f"{some_of(result.unidentified, 4)}, so this {answer} may rest on arbitrary numbers."
            f"{remedy}"
        )
    return sentences + set_aside_words(result.set_aside, result.first_set_aside)
