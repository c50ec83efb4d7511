"""A replay in which no unit meets a policy that was fitted to it."""

from typing import Any

import numpy as np

from adaptctl.analysis.comparison.candidates import baseline_of, for_new_units, rule_label
from adaptctl.analysis.comparison.lives import Lives, NotReplayable, Stops
from adaptctl.analysis.comparison.parts import GRAPH, GREEDY, Replay
from adaptctl.analysis.comparison.replay import folds_of, replayed
from adaptctl.analysis.total_cost import objective_of
from adaptctl.api.recent_log import read_recent
from adaptctl.arrays import Bools, Floats
from adaptctl.errors import InputError
from adaptctl.formats.kept_log import KeptLog
from adaptctl.formats.log import NamedLog
from adaptctl.formats.timeline import Timeline
from adaptctl.inference.smoothing import ImpossibleRow
from adaptctl.model.model import Model
from adaptctl.policies.rules import rule_words
from adaptctl.progress import Progress
from adaptctl.results.fit.states import BEFORE
from adaptctl.scenario.load import loads
from adaptctl.scenario.scenario import Scenario
from adaptctl.scenario.takeover import ready_to_decide
from adaptctl.threads import ordered_map


def replay_of(
    scenario: Scenario, given: NamedLog | None, progress: Progress
) -> tuple[Replay | None, str | None]:
    """On the given log, or failing that on the fit's own; and why one was not replayed."""
    if not scenario.model.terminal or not scenario.compare.folds:
        return None, None
    kept, own, reason = scenario.kept_log, None, None
    try:
        own = _read(scenario, kept) if kept else None
    except InputError as error:
        kept, reason = None, f"{error}. Give --log"
    for named in filter(None, (given, own)):
        try:
            found = _cross_validated(scenario, named, kept, own, progress)
        except InputError as error:  # one that the scenario causes will come again
            reason = str(error)
        else:
            return found, None if named is given else reason
    if reason is None and scenario.initial_is != BEFORE:
        reason = "the scenario has no log of units that ran to their end. Give --log"
    return None, reason


def _read(scenario: Scenario, kept: KeptLog) -> NamedLog:
    if not kept.gave(scenario.model):
        raise NotReplayable("the model is no longer the one that its log gave")
    asked = kept.arguments
    timeline = Timeline(
        asked["time"], to_failure=asked["to_failure"], exact_ends=asked["exact_ends"]
    )
    roles = asked["output"] or asked["state"], asked["control"], asked["sequence"]
    return read_recent(scenario, kept.columns, *roles, asked["timing"], timeline)[0]


def _cross_validated(
    given: Scenario, named: NamedLog, kept: KeptLog | None, own: NamedLog | None, progress: Progress
) -> Replay:
    scenario, options = ready_to_decide(given), given.compare
    assert scenario.costs is not None
    try:
        lives = Lives(given.model, scenario.costs, named.log, given.initial_is == BEFORE)
    except ImpossibleRow:
        raise NotReplayable("costs depend on the state, and the model rules the log out") from None
    ended = np.isin(np.arange(len(named.sequences)), lives.sequence[lives.failed])
    fold = folds_of(ended, options.folds)
    # A unit that the fit never saw meets the scenario's own policy, as the group -1.
    group = np.where(_shared(named, own), fold, -1)

    def stops_in(k: int) -> dict[str, Any]:
        design, outputs = scenario, named.log.outputs
        if k >= 0:
            assert kept is not None
            design, outputs = _refitted(given, kept, named, group == k)
        which, found = np.flatnonzero(group[lives.sequence] == k), {}
        for name, loop in for_new_units(design).items():
            try:
                found[name] = lives.stops_under(loop, outputs, which)
            except NotReplayable:
                if name == GREEDY:
                    raise
        return found

    groups = np.unique(group).tolist()
    parts = ordered_map(stops_in, groups, progress, "Replaying units that each fit left out")
    descriptions = {GREEDY: "as `recommend` applies it"}
    if any(GRAPH in part for part in parts):
        descriptions[GRAPH] = "as it is handed over"
    descriptions |= {rule_label(name): rule_words(rule) for name, rule in scenario.rules.items()}
    back = np.argsort(np.argsort(group[lives.sequence], kind="stable"))
    stops = {
        name: Stops(*np.hstack([part[name] for part in parts])[:, back])
        for name in descriptions
        if all(name in part for part in parts)
    }
    return replayed(
        lives,
        stops,
        descriptions,
        fold[lives.sequence],
        objective_of(scenario),
        baseline_of(scenario, options.baseline),
        options.level,
        scenario.run.seed,
        refits=sum(k >= 0 for k in groups) if kept else None,
        of_the_fit=named is own,
    )


def _shared(named: NamedLog, fitted: NamedLog | None) -> Bools:
    """The sequences that the fit saw, in whole or in part: they agree in name and outputs."""

    def by_name(one: NamedLog) -> dict[str, Floats]:
        return dict(
            zip(one.sequences, np.split(one.log.as_given(), one.log.starts[1:]), strict=True)
        )

    def agree(one: Floats, other: Floats) -> bool:
        return not (np.abs(one[: len(other)] - other[: len(one)]) > 0).any()

    seen = by_name(fitted) if fitted else {}
    return np.array([name in seen and agree(y, seen[name]) for name, y in by_name(named).items()])


def _refitted(
    scenario: Scenario, kept: KeptLog, named: NamedLog, left_out: Bools
) -> tuple[Scenario, Floats]:
    """With the model of the fit's other units; and the log's outputs as that model codes them."""
    from adaptctl.api.fit import fit  # slow to import, and most comparisons refit nothing

    arguments = dict(kept.arguments)
    if (guess := arguments["guess"]) is not None:
        guessed = loads(guess["toml"])
        arguments["guess"] = guessed.model if guess["is_model"] else guessed
    try:
        part = fit(kept.without(set(np.array(named.sequences, object)[left_out])), **arguments)
    except InputError as error:
        raise NotReplayable(f"the fit cannot be repeated without some units ({error})") from None
    model, whole, costs = part.model, scenario.model, scenario.costs
    assert costs is not None
    if model.transition.shape != whole.transition.shape or (
        costs.depend_on_output and model.outputs != whole.outputs
    ):
        raise NotReplayable("some state, control or output occurs in too few of its units")
    model.states, model.controls = whole.states, whole.controls  # which a user may have renamed
    outputs = named.log.outputs if guess else _recoded(named, model)
    return ready_to_decide(scenario.replace(model=model, guess=model)), outputs


def _recoded(named: NamedLog, model: Model) -> Floats:
    """A sensor that never varied for a fit is left out; an output that it never saw is missing."""
    outputs, columns = named.log.outputs.reshape(len(named.log), -1), []
    names = [sensor.name for sensor in named.sensors]
    if len(names) > 1 and not model.sensors:
        raise NotReplayable("all but one of its sensors vary in too few units")
    for name, sensor in (model.sensors or {names[0]: model.sensor}).items():
        column = outputs[:, s := names.index(name)]
        if named.sensors[s].outputs:
            place = {y: k for k, y in enumerate(getattr(sensor, "outputs", ()))}
            codes = np.array([*(place.get(y, np.nan) for y in named.sensors[s].outputs), np.nan])
            column = codes[np.nan_to_num(column, nan=-1).astype(int)]
        columns.append(column)
    return np.column_stack(columns) if len(columns) > 1 else columns[0]
