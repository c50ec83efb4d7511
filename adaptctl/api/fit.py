"""`fit`: a model from a log."""

import re
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from adaptctl.errors import InputError
from adaptctl.estimation.batch.fit import RESTARTS
from adaptctl.estimation.batch.one_pass import replay_log
from adaptctl.estimation.batch.sensor_starts import blank_sensors
from adaptctl.estimation.batch.settings import FitSettings
from adaptctl.estimation.batch.stages import AUTO
from adaptctl.estimation.batch.starts import first_model, has_twins, with_shared_variance
from adaptctl.estimation.batch.structure import (
    POWERS,
    Structure,
    StructuredFit,
    fit_structured,
    with_structure,
)
from adaptctl.estimation.methods import resolve
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.formats.log import NamedLog, read_log
from adaptctl.formats.roles import Wanted
from adaptctl.formats.timeline import Timeline
from adaptctl.inference.smoothing import check_cells
from adaptctl.model.families import BY_NAME, FAMILIES
from adaptctl.model.families.categorical import Categorical
from adaptctl.model.model import Model
from adaptctl.model.sensors.family import Sensors
from adaptctl.model.stages import StagedModel, by_state
from adaptctl.progress import Progress, silent
from adaptctl.results.fit.choice import best_of
from adaptctl.results.fit.fitted import Fit, Origin
from adaptctl.results.fit.states import BEFORE, BEHIND

if TYPE_CHECKING:
    from adaptctl.scenario.scenario import Scenario

MAX_STATES = 2000


def fit(
    log: Any = None,
    output: Wanted | None = None,
    states: int | str | Sequence[int] | None = None,
    *,
    control: Any = None,
    timing: str | None = None,
    sequence: Any = None,
    state: Any = None,
    time: Any = None,
    in_order: bool = False,
    step: Any = None,
    continuous: bool = False,
    terminal: Sequence[str] = (),
    to_failure: bool = False,
    exact_ends: bool = True,
    certain: Any = None,
    chain: bool = False,
    reset: Sequence[str] = (),
    stages: int | str | Sequence[int] | Mapping[str, int] | None = None,
    offsets: bool | None = None,
    guess: "Model | Scenario | str | Path | None" = None,
    emission: str | Sequence[str] | None = None,
    covariance: str | None = None,
    initial: str = "free",
    shared_variance: bool = False,
    known: Sequence[str] | None = None,
    method: str | None = None,
    restarts: int | None = None,
    seed: int = 0,
    max_iterations: int | None = None,
    tolerance: float | None = None,
    variance_floor: float | None = None,
    standard_errors: bool | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Progress = silent,
) -> Fit:
    """Fit a hidden Markov model to a log by maximum likelihood.

    `log` is a CSV, Parquet or .xlsx file or a DataFrame, whose columns `output`, `control`,
    `sequence` and `state` name; or it is an array of outputs, or a list of such arrays, and the
    other three are arrays too. With a control, `timing` is "control-first" or "output-first".

    Several outputs are several sensors: `emission` is one family for all or one for each, and the
    `covariance` of the Gaussian ones is "diagonal" or "full". An array has a column for each.

    `time` orders and spaces the rows, and irregular gaps give intensities, which plan at `step`.
    `terminal` names the outputs that mark an end; with `to_failure`, every sequence has one.
    `chain` makes the states left to right, and the control `reset` makes a unit new. Of a range of
    `states`, such as "1-5", the fit with the lowest BIC is kept.

    `stages` make the stays more regular than geometric ones: one number for all the states, one
    for each, or "auto". Each unit's Gaussian readings get `offsets` of its own where the log
    shows them; True insists on that, and False forbids it.

    A `guess` gives the start, the names, the structural zeros and the known parts. Without one,
    the best of `restarts` seeded starts is kept, and states come in rising order. `method` names
    an online estimator to replay the log through instead. `settings` are dotted keys, such as
    {"estimator.memory": 5000}, for that estimator and for the guess.
    """
    asked = {key: value for key, value in locals().items() if key not in ("log", "progress")}
    counts = _state_counts(states)
    asked["states"] = max(counts, default=None)
    scenario, estimator = _read_guess(guess, dict(settings or {}), method)
    given = scenario.guess if scenario else guess if isinstance(guess, Model) else None
    staging = _staging(stages, given)
    given = given and by_state(given)
    if len(counts) > 1 and not all(own is None for own in (given, state, certain, method)):
        raise InputError("states: a range needs hidden states, no guess and no online method")
    if given is not None and counts not in ([], [len(given.states)], [sum(~given.is_terminal)]):
        raise InputError(f"states: is {states}, but the guess has {len(given.states)}")
    if given is None and not counts and state is None and certain is None:
        raise InputError(
            "give the number of states (--states N, or states=N in Python), a guess, or an "
            "observed state"
        )
    if timing is not None and control is None and given is None:
        raise InputError("timing: needs the column of controls (--control), or leave it out")
    if isinstance(output, str) and isinstance(state, str) and output == state:
        output = None

    progress("Reading the log", 0, None)
    roles = {"output": output, "control": control, "sequence": sequence, "state": state}
    roles["certain"] = certain
    screen = EstimatorSettings.read({"screen": estimator.get("screen", True)}, "estimator").screen
    continuous |= given is not None and given.intensity is not None and method is None
    timeline = Timeline(time, in_order, step, continuous, True, terminal, to_failure, exact_ends)
    named = read_log(
        log,
        **roles,
        timing=timing,
        family=emission,
        model=given,
        state_count=max(counts, default=None),
        screen=screen,
        timeline=timeline,
    )
    _check_covariance(covariance, named, given)
    if given is None and named.states and counts not in ([], [len(named.states)]):
        raise InputError(f"states: is {states}, but the log names {len(named.states)}")
    counts = [len(given.states)] if given else counts or [len(named.states)]
    check_cells(len(named.log), max(counts))  # an online fit is scored by a sweep too
    if np.isnan(named.log.outputs).all():
        raise InputError("every output of the log is missing")
    if shared_variance and not any(
        c.shareable for s in named.sensors for c in BY_NAME[s.family].columns
    ):
        raise InputError(f"shared_variance: {named.family} outputs have no variance")
    shows_state = output is None and state is not None and (log is None or isinstance(state, str))
    if staging and shows_state:  # the output says it all, and the stages are hidden
        named = replace(named, log=replace(named.log, states=None))
    if known is not None:
        estimator["known"] = [known] if isinstance(known, str) else list(known)
    resets = tuple(dict.fromkeys(map(str, [reset] if isinstance(reset, str) else reset)))
    structure = Structure(chain, () if given else named.terminal, resets, initial == "first")
    if given is not None and structure != Structure():
        raise InputError("guess: has its own structure; leave out chain, reset and initial first")
    if initial == "stationary" and (chain or named.terminal):
        raise InputError("initial: a chain, or a model that ends, has no stationary start")
    if given is None:
        if estimator.get("known"):
            raise InputError("known: needs a guess, to say what the known parts are")
        estimator["known"] = ["emission"] * shows_state

    def start_for(count: int, named: NamedLog) -> Model:
        if given is not None:
            return with_shared_variance(given) if shared_variance else given
        plain = _own_start(named, count, shared_variance, shows_state, covariance == "full")
        if structure == Structure():
            return plain
        return with_structure(plain, named.log, structure, control is not None)

    options = {
        "initial": None if initial in ("free", "first") else initial,
        "restarts": restarts,
        "max_iterations": max_iterations,
        "tolerance": tolerance,
        "variance_floor": variance_floor,
        "offsets": offsets or None,
    }
    batch = {key: value for key, value in options.items() if value is not None} | staging
    origin = Origin(
        name=Path(log).name if isinstance(log, str | PathLike) else None,
        columns={k: name for k, name in (roles | {"time": time}).items() if isinstance(name, str)},
        timing=timing if control is not None else None,
        guessed=given is not None,
        scenario=scenario,
        known=tuple(estimator.get("known", ())),
        initial_is=BEHIND if method is None else scenario.initial_is if scenario else BEFORE,
        standard_errors=standard_errors,
        structure=structure,
        arguments=asked | {"guess": scenario or given},
        family_stated=emission is not None or given is not None or shows_state,
    )
    arbitrary = given.arbitrary_states if given else not named.states
    if method is not None:
        if batch:
            raise InputError(f"{', '.join(batch)}: applies to the batch fit, not to an online one")
        if structure != Structure() or named.terminal or named.log.gaps is not None:
            raise InputError("method: chains, resets, ends and continuous time need the batch fit")
        chosen = EstimatorSettings.read(estimator | {"method": method}, "estimator")
        replayed = replay_log(start_for(counts[0], named), named.log, chosen, progress)
        replayed.model.arbitrary_states, replayed.model.time_step = arbitrary, named.step
        return Fit(replayed, named, origin, progress)

    def fitted(count: int, named: NamedLog) -> StructuredFit:
        start = copy(start_for(count, named))
        start.offsets = None  # a guess's are fitted afresh
        if scenario is not None:
            moves_first = scenario.initial_is == BEFORE and named.log.gaps is None
            start = _with_even_initial(start, moves_first, timing)
        unguided = given is None or has_twins(start)
        hidden = count > 1 and not (named.log.fully_observed or (staging and shows_state))
        defaults = {
            "restarts": (len(POWERS) if chain else RESTARTS) if unguided and hidden else 1,
            "seed": seed,
            "offsets": offsets,
            "known": origin.known,
        }
        own = FitSettings.read(defaults | batch)
        resolve(EstimatorSettings.read({"method": "none", "known": origin.known}), start)  # a check
        rescue = hidden and restarts is None
        result = fit_structured(
            start, named.log, structure, own, progress, named.step, given is None, rescue
        )
        result.model.arbitrary_states = by_state(result.model).arbitrary_states = arbitrary
        return result

    if len(counts) == 1:
        return Fit(fitted(counts[0], named), named, origin, progress)
    return best_of(counts, fitted, named, origin, progress)


def _state_counts(states: Any) -> list[int]:
    """From a number, a text such as "1-5" or "2,4,8", or several numbers."""
    if states is None:
        return []
    counts = list(states)[: MAX_STATES + 1] if isinstance(states, list | tuple) else [states]
    if isinstance(states, range | np.ndarray) and np.ndim(states[:1]) == 1:
        counts = list(states[: MAX_STATES + 1])
    elif isinstance(states, str):
        spans = [
            re.fullmatch(r" *(\d{1,4}) *(?:(?:-|:|\.\.) *(\d{1,4}) *)?", s)
            for s in states.split(",")
        ]
        ranges = [range(int(s[1]), int(s[2] or s[1]) + 1) if s else range(0) for s in spans]
        counts = [count for own in ranges for count in own or [0]]
    whole = all(isinstance(n, int | np.integer) and not isinstance(n, bool) for n in counts)
    if not (counts and whole and min(counts) >= 1 and max(counts) <= MAX_STATES):
        raise InputError(
            f"states: should be a whole number from 1 to {MAX_STATES:,}, or a range such as 1-5"
        )
    return sorted(set(map(int, counts)))


def _staging(stages: Any, guess: Model | None) -> dict[str, Any]:
    """The fit's settings for them, from a text such as "4" or "1,4", or else from the guess."""
    if isinstance(stages, str) and stages != AUTO:
        if not re.fullmatch(r" *\d{1,4} *(, *\d{1,4} *)*", stages):
            raise InputError(f"stages: should be a whole number, one for each state, or '{AUTO}'")
        stages = list(map(int, stages.split(","))) if "," in stages else int(stages)
    own = guess.keys if isinstance(guess, StagedModel) else {}
    stages = own.get("stages") if stages is None else stages
    stages = stages.tolist() if isinstance(stages, np.ndarray) else stages
    return {} if stages is None else {"stages": stages, "at_once": own.get("at_once", ())}


def _read_guess(
    guess: Any, settings: dict[str, Any], method: str | None
) -> tuple["Scenario | None", dict[str, Any]]:
    """The guess's scenario, if it has one, and the estimator's settings that apply here."""
    keys = {f"estimator.{key}": key for key in EstimatorSettings.model_fields}
    estimator = {keys[key]: settings.pop(key) for key in list(settings) if key in keys}
    for key in estimator.keys() - {"known", "screen"}:
        if method is None or key == "method":
            raise InputError(f"estimator.{key}: first choose an online estimator with --method")
    if guess is None or isinstance(guess, Model):
        for key in settings:
            raise InputError(
                f"{key}: without a scenario as the guess, only estimator settings apply"
            )
        return None, estimator
    from adaptctl.scenario.load import load

    scenario = load(guess, settings)
    own = scenario.estimator
    kept = None if method == own.method else {"known", "memory", "screen"}
    return scenario, own.model_dump(include=kept, exclude_defaults=True) | estimator


def _check_covariance(covariance: str | None, named: NamedLog, guess: Model | None) -> None:
    if covariance not in (None, "diagonal", "full"):
        raise InputError(f"covariance: should be 'diagonal' or 'full', not {covariance!r}")
    gaussian = sum(sensor.family == "gaussian" for sensor in named.sensors)
    if covariance == "full" and gaussian < 2:
        raise InputError(f"covariance: 'full' needs two Gaussian outputs that vary, not {gaussian}")
    joint = bool(guess and getattr(guess.sensor, "joint", None))
    if guess and covariance is not None and joint != (covariance == "full"):
        advice = "remove its correlations" if joint else "give it correlations"
        raise InputError(f"covariance: is that of the guess; {advice}")


def _own_start(
    named: NamedLog, count: int, shared_variance: bool, shows_state: bool, full: bool
) -> Model:
    if count > MAX_STATES:
        raise InputError(f"state: the column holds {count:,} states; the limit is {MAX_STATES:,}")
    names = named.states or [str(j) for j in range(count)]
    family: int | Sensors = FAMILIES.index(BY_NAME[named.family])
    if len(named.sensors) > 1:
        family = blank_sensors(named.sensors, names, named.controls, shared_variance, full)
    start = first_model(named.log, family, names, named.controls, named.outputs, shared_variance)
    if not shows_state:
        return start
    identity = Categorical(np.eye(count), names)
    return Model(start.transition, identity, states=names, controls=named.controls)


def _with_even_initial(guess: Model, before_control: bool, timing: str | None) -> Model:
    """Even odds on the states that the scenario allows behind the first output."""
    possible = guess.initial
    if before_control and timing != "output-first":
        possible = (possible @ guess.transition).sum(axis=0)
    return guess.with_parameters(guess.parameters, (possible > 0) / np.count_nonzero(possible))
