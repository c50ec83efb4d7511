"""Structure without matrices: a chain, ends, resets, continuous time, stages and offsets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from adaptctl.arrays import Floats, Int32s
from adaptctl.errors import InputError
from adaptctl.estimation.batch.cores import Sweepers, Swept
from adaptctl.estimation.batch.fit import BatchFit, fit_from
from adaptctl.estimation.batch.settings import FitSettings
from adaptctl.estimation.batch.stages import (
    AUTO,
    MOST,
    fit_staged,
    likelier_stages,
    stages_for,
    with_best_stages,
)
from adaptctl.inference.log import Log
from adaptctl.inference.modelled_log import begins_unit, check_timed_controls
from adaptctl.inference.smoothing import Inference
from adaptctl.inference.staged import entries
from adaptctl.model.continuous import from_uniformised, short_tick, uniformised, with_intensity
from adaptctl.model.model import Model
from adaptctl.model.offsets import NEEDS, shiftable
from adaptctl.model.parametric import ParametricModel
from adaptctl.model.stages import check_can_be_staged, from_per_stage
from adaptctl.model.terminal import with_placeholders
from adaptctl.progress import Progress

if TYPE_CHECKING:
    from adaptctl.estimation.batch.offsets import Fleet

USUAL_CONTROL = "run"  # of a log that shows no controls, once there is another
# A chain's starts cut each sequence into equal parts of (share of its life) ** power.
POWERS = (2.0, 1.0, 4.0, 0.5)
FEWEST_UNITS = 8  # that can show offsets
RARE = 0.01  # the chance of ending from early in a chain, beside that of moving on


@dataclass(frozen=True)
class Structure:
    chain: bool = False
    terminal: Sequence[str] = ()
    resets: Sequence[str] = ()
    from_first: bool = False  # every sequence starts in the first state


class StructuredFit(NamedTuple):
    """`batch.model` is what the log can show: uniformised or per stage, with no unseen resets."""

    batch: BatchFit
    model: Model


def with_structure(plain: Model, log: Log, structure: Structure, has_controls: bool) -> Model:
    """From a start of the living states. An unseen reset does nothing until the fit ends."""
    n, ends = len(plain.states), len(structure.terminal)
    controls = list(plain.controls) if has_controls or not structure.resets else [USUAL_CONTROL]
    if not has_controls and USUAL_CONTROL in structure.resets:
        raise InputError(f"reset: '{USUAL_CONTROL}' names the log's own control; choose another")
    transition = np.tile(np.eye(n + ends), (len(controls), 1, 1))
    transition[:, :n, :n] = plain.transition
    initial, lives = np.ones(n), len(log) / len(log.starts)
    hazards = np.full(n, 1 / (1 + lives))
    if structure.chain:
        onward = min(n / lives, 0.5)
        transition[:, :n, :n] = (1 - onward) * np.eye(n) + onward * np.eye(n, k=1)
        transition[:, n - 1, n - 1] = 1.0
        initial, hazards = 0.5 ** np.arange(n).clip(max=20), onward * np.append([RARE] * (n - 1), 1)
    if ends:
        transition[:, :n] *= 1 - hazards[:, None]
        transition[:, :n, n:] = hazards[:, None] / ends
    for name in structure.resets:
        if name in controls:
            transition[controls.index(name), :n] = np.eye(n + ends)[0]
        else:
            controls.append(name)
            transition = np.concatenate([transition, np.eye(n + ends)[None]])
    initial = np.append(np.eye(n)[0] if structure.from_first else initial, np.zeros(ends))
    table = with_placeholders(plain.parameters.emission, np.arange(n + ends) >= n)
    model = Model(
        transition,
        plain.sensor.with_table(table),
        initial / initial.sum(),
        states=[*plain.states, *structure.terminal],
        controls=controls,
        terminal=structure.terminal,
    )
    model.usual_control = None if has_controls or not structure.resets else USUAL_CONTROL
    return model


def fit_structured(
    start: Model,
    log: Log,
    structure: Structure,
    settings: FitSettings,
    progress: Progress,
    step: float | None,
    in_order: bool = False,
    rescue: bool = False,
) -> StructuredFit:
    """`fit_from`, and then the model that plans at `step`."""
    timed = None
    if log.gaps is not None:
        timed = _timed(start, log, step or 1.0, np.isin(start.controls, structure.resets))
        log = replace(log, tick=short_tick(timed, log.tick))
        start = uniformised(timed, log.tick)
    if structure.chain and log.states is None and settings.restarts > 1:
        batch = _fit_chain(start, log, settings, progress)
    else:
        batch = fit_from(start, log, settings, progress, in_order, rescue)
    one_unit = len(log.starts) == len(start.controls) == 1
    if settings.offsets or (settings.offsets is None and not one_unit):
        batch = _with_offsets(batch, start, structure, in_order, progress)
    from_new = begins_new(start, structure)
    if settings.stages is not None:
        batch = _with_stages(batch, structure, from_new, progress)
    model = batch.model if timed is None else from_uniformised(batch.model, log.tick, timed)
    if structure.resets:
        logged = np.bincount(log.controls + 1, minlength=len(start.controls) + 1)[1:] > 0
        unseen = np.isin(start.controls, structure.resets) & ~logged
        model = _with_resets(model, np.flatnonzero(unseen))
    model.time_step, model.offsets = step, batch.model.offsets
    if stages := batch.stages:
        model = from_per_stage(model, stages, model.initial @ entries(stages, from_new))
    return StructuredFit(batch, model)


def begins_new(model: Model, structure: Structure) -> bool:
    """Whether a sequence begins with a stay, and not somewhere within one."""
    return structure.chain or structure.from_first or bool(model.terminal)


def _check_stages(fit: BatchFit) -> None:
    log = fit.inference.log
    if log.gaps is not None or log.states is not None:
        raise InputError("stages: need whole steps, and a state that is hidden or the only output")
    if fit.updates.known_moves.any() or fit.updates.stationary:
        raise InputError("stages: cannot be fitted with known transitions or a stationary start")
    check_can_be_staged(fit.model)


def would_gain_stages(fit: BatchFit, structure: Structure, shows_states: bool) -> bool:
    """Whether "auto" would give some state several. It is not tried on a large model."""
    if len(fit.model.states) > MOST:
        return False
    if shows_states:
        log = replace(fit.inference.log, states=None)
        fit = replace(fit, inference=Inference(log, fit.model.parameters))
    try:
        _check_stages(fit)
    except InputError:
        return False
    single = stages_for(fit, 1, structure.resets)
    return bool(likelier_stages(fit, single, begins_new(fit.model, structure)).counts.max() > 1)


def _with_stages(fit: BatchFit, structure: Structure, new: bool, progress: Progress) -> BatchFit:
    _check_stages(fit)
    settings = fit.updates.settings
    search = settings.stages == AUTO
    stages = stages_for(fit, 1 if search else settings.stages, structure.resets, settings.at_once)
    if search:
        return with_best_stages(fit, stages, new, progress)
    return fit_staged(fit, stages, new, progress) if stages.counts.max() > 1 else fit


def _with_offsets(
    plain: BatchFit, start: Model, structure: Structure, in_order: bool, progress: Progress
) -> BatchFit:
    """If they were asked for; or if a test finds that the units differ, and BIC agrees."""
    log, settings = plain.inference.log, plain.updates.settings
    units = np.count_nonzero(begins_unit(plain.model, log))
    needs = {
        NEEDS: shiftable(start)[0].size > 0,
        f"{FEWEST_UNITS} units or more (--sequence), not {units}": units >= FEWEST_UNITS,
        "a model with no known parts or named parameters": not (
            settings.known or isinstance(start, ParametricModel)
        ),
    }
    for need in (need for need, met in needs.items() if not met):
        if settings.offsets:
            raise InputError(f"offsets: need {need}")
        return plain
    from adaptctl.estimation.batch.offsets import Fleet, fit_with_offsets, units_differ

    fleet, insist = Fleet(plain), bool(settings.offsets)
    if not (insist or units_differ(fleet)):
        return plain
    return fit_with_offsets(
        fleet, _offset_starts(fleet, start, structure, in_order), insist, progress
    )


def _offset_starts(
    fleet: "Fleet", start: Model, structure: Structure, in_order: bool
) -> Iterator[tuple[Model, Floats]]:
    """The plain fit may have spent its states on telling units apart, so others come first."""
    plain, log = fleet.plain, fleet.log
    if structure.chain and log.states is None:
        for power in POWERS[:2]:
            yield start, np.eye(len(start.states))[_segments(start, log, power)]
    elif log.states is None:
        centred, settings = fleet.centred(), plain.updates.settings
        alike = fit_from(start, centred, settings, in_order=in_order)
        yield alike.model, alike.smoothed
    yield plain.model, plain.smoothed


def _timed(start: Model, log: Log, step: float, at_once: np.ndarray) -> Model:
    """Without intensities of its own, the start's moves are spread over a usual gap."""
    assert log.gaps is not None
    if isinstance(start, ParametricModel):
        raise InputError(
            "time: the gaps are not whole steps, and a model with parameters cannot be fitted in "
            "continuous time. Give plain numbers in model.intensity"
        )
    intensity = start.intensity
    if intensity is None:
        usual = start.time_step or (log.gaps[log.gaps > 0].mean() if log.gaps.any() else 1.0)
        intensity = np.where(at_once[:, None, None], np.nan, start.transition / usual)
    timed = with_intensity(start, intensity, step)
    check_timed_controls(timed, log)
    return timed


def _with_resets(model: Model, unseen: np.ndarray) -> Model:
    """An unseen reset, and any step after an end, begins again as the log's sequences began."""
    transition = model.transition.copy()
    transition[unseen] = transition[:, model.is_terminal] = model.initial
    structure: dict[str, Any] = model.structure | {"renewed": True}
    renewed = Model(transition, model.sensor, model.initial, **structure)
    renewed.intensity, renewed.usual_control = model.intensity, model.usual_control
    return renewed


def _fit_chain(start: Model, log: Log, settings: FitSettings, progress: Progress) -> BatchFit:
    """Random starts would shuffle the states. These follow the sequences from start to end."""
    rng = np.random.default_rng(settings.seed)
    powers = [*POWERS, *rng.lognormal(0.3, 1.0, settings.restarts)][: settings.restarts]
    once = settings.model_copy(update={"restarts": 1})
    emissions = [_emission_given(start, log, _segments(start, log, p), once) for p in powers]
    inference = Inference(log, start.parameters)

    def fitted(own: Inference, emission: Floats, swept: Swept) -> BatchFit:
        first = start.with_parameters(start.parameters._replace(emission=emission))
        return replace(fit_from(first, own, once, lambda *_: swept()), inference=inference)

    best, *others = fits = Sweepers(inference, progress).map(fitted, emissions, "Fitting")
    for fit in others:
        best = fit if fit.log_likelihood > best.log_likelihood + 1e-3 else best
    return replace(best, reached=[fit.log_likelihood for fit in fits])


def _segments(start: Model, log: Log, power: float) -> Int32s:
    """A state for each row, by its place in its life. A reset begins a new life."""
    living = np.count_nonzero(~start.is_terminal)
    resets = (start.transition[:, ~start.is_terminal, 0] == 1).all(axis=1)
    firsts = np.union1d(log.starts, np.flatnonzero(resets[log.controls]))
    lengths = np.diff(firsts, append=len(log))
    shares = (np.arange(len(log)) - firsts.repeat(lengths) + 0.5) / lengths.repeat(lengths)
    return (living * shares**power).astype(np.int32)


def _emission_given(start: Model, log: Log, states: Int32s, settings: FitSettings) -> Floats:
    """As if the states were seen, with a little of the start so that nothing is ruled out."""
    free = Model(np.full(start.transition.shape, 1 / len(start.states)), start.sensor)
    seen = replace(log, states=states, ends=None, gaps=None)
    brief = settings.model_copy(update={"max_iterations": 4})
    emission = fit_from(free, seen, brief).model.parameters.emission
    return 0.9 * emission + 0.1 * start.parameters.emission
