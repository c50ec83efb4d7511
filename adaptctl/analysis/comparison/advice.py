"""What a frozen policy would do next, after a stretch of a real log."""

from typing import NamedTuple

import numpy as np

from adaptctl.analysis.closed_loop import ClosedLoop, greedy_form
from adaptctl.analysis.comparison.best_graph import BestGraph, is_untuned
from adaptctl.arrays import Bools, Floats, Int32s
from adaptctl.errors import InputError, located
from adaptctl.loop.design import Design
from adaptctl.model.families import FAMILIES
from adaptctl.model.families.contract import LEVEL
from adaptctl.model.large import is_large
from adaptctl.model.likelihood import sensor_alone
from adaptctl.model.model import Model, Parameters
from adaptctl.model.offsets import of_any_unit
from adaptctl.model.sensors.family import Sensors

STRANGE = 8.0  # standard deviations from every state


class Advice(NamedTuple):
    control: int
    q: Floats  # (P,) for a policy that plans; or else empty


def adviser(design: Design) -> tuple[ClosedLoop, int | None]:
    """The greedy policy for a log with any controls, and the nodes of any graph that it follows."""
    return BestGraph(design).advising() if is_untuned(design) else (greedy_form(design), None)


def advise(loop: ClosedLoop, controls: Int32s, outputs: Floats, first_law: Floats | None) -> Advice:
    """For a deterministic policy. If no control came before the first output, `controls[0]` is
    negative, and `first_law` is that of the state behind it.
    """
    policy = loop.fresh_policy()
    if controls[0] < 0:
        policy.observe_first(outputs[0].tolist(), first_law)
        controls, outputs = controls[1:], outputs[1:]
    first = -policy.window if isinstance(policy.window, int) else 0
    for control, output in zip(controls[first:].tolist(), outputs[first:].tolist(), strict=True):
        policy.observe(control, output)
    control, q = policy.act(0.0), policy.q
    # A run of a large model saves itself this step of lookahead, which can only do better.
    return Advice(int(q.argmin()) if q.size and is_large(loop.design.model) else control, q)


def strange_readings(model: Model, outputs: Floats) -> Bools:
    """Readings that no state gives. A cell would hide them, and a log full of them is refused."""
    if not isinstance(model.sensor, Sensors):
        return _strange(of_any_unit(model), outputs)
    strange, parameters = np.zeros(len(outputs), bool), of_any_unit(model)
    for s, name in enumerate(model.sensor.names):
        with located(f"sensor '{name}'"):
            strange |= _strange(sensor_alone(parameters, s), outputs[:, s])
    return strange


def _strange(parameters: Parameters, outputs: Floats) -> Bools:
    sensor = FAMILIES[parameters.family]
    strange = bool(sensor.columns) & ~np.isnan(outputs)
    if not sensor.columns:
        return strange
    values = sensor.steadied(outputs.clip(sensor.least))
    for row in parameters.emission[0]:
        reach = STRANGE * sensor.deviation(row, parameters.noise)
        strange &= np.abs(values - sensor.steadied(row[LEVEL])) > reach
    count = np.count_nonzero(strange)
    if count > max(2, np.count_nonzero(~np.isnan(outputs)) / 2):
        levels = parameters.emission[0, :, LEVEL]
        raise InputError(
            f"output: {count:,} readings, such as {outputs[strange][0]:g}, are far from every "
            f"state of the model ({levels.min():.6g} to {levels.max():.6g}). Check the column "
            "and its units"
        )
    return strange
