"""A model's check in words."""

from adaptctl.analysis.model_check.outcome import FALSE_ALARMS, ModelCheck
from adaptctl.results.findings import Section, number

ADVICE = {
    "support": "a guess without the zero that rules that row out",
    "lifetimes": "a longer chain of states (--chain, --states)",
    "residuals": "more states (--states) or another family (--emission)",
    "autocorrelation": "more states or readings further apart",
    "drift": "removing the trend or fitting only recent rows",
    "run lengths": "more states, since one condition may have several kinds of stay",
}
STAGES = "--stages auto, since stays of a more regular length fit better"


def failure_words(faults: list[str]) -> list[str]:
    """For a result that rests on a fitted model."""
    words = f"The model FAILED its check against the log: {'; '.join(faults[:2])}."
    return [words] if faults else []


def verdict_words(check: ModelCheck | None, stages_help: bool = False) -> list[str]:
    if check is None:
        return []
    if check.passed is None:
        return [f"The model was not checked against the log: {check.skipped}."]
    if check.passed:
        return ["The model passed its check: the log looks like one that it would make."]
    advice = [ADVICE[test.name] for test in check.tests if not test.passed]
    if stages_help:
        advice = [STAGES]
    return [*failure_words(check.faults), f"What to try: {'; '.join(advice)}."]


def check_sections(check: ModelCheck | None) -> list[Section]:
    if check is None or not check.tests:
        return []
    sentences = [
        f"On {check.rows:,} rows. A right model fails about {FALSE_ALARMS:.0%} of the time.",
        *(f"Also, {fault}." for fault in check.faults[2:]),
    ]
    rows = [
        [
            test.name,
            "passed" if test.passed else "FAILED",
            number(test.p_value, 2) if test.p_value >= 1e-4 else "under 0.0001",
        ]
        for test in check.tests
    ]
    return [Section("Model check", sentences, ["test", "result", "p-value"], rows)]
