"""A log as the lives of units, each of which could have been stopped after any of its rows.

As in the model, a unit fails in the step after its last row, and one more step renews it.
"""

import math
from typing import NamedTuple

import numpy as np

from adaptctl.analysis.closed_loop import ClosedLoop
from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.errors import InputError
from adaptctl.inference.log import ALIVE, UNKNOWN, UNSURE, Log, commonest_control
from adaptctl.inference.modelled_log import ModelledLog, offset_filter
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model
from adaptctl.model.stages import renewing
from adaptctl.model.stakes import mean_excess

FEWEST_ENDS = 5
NEVER = -1  # in place of the row at which a unit is stopped


class NotReplayable(InputError):
    """With the reason, as a clause."""


class Stops(NamedTuple):
    """For each life, the row after which a policy stops it, and the control that does so."""

    row: Ints
    control: Ints


class Outcomes(NamedTuple):
    """For each life under a policy. The policy's value is mean `cost` over mean `span`."""

    cost: Floats
    span: Floats
    time: Floats  # when the outcome came, or the log lost sight of the unit
    stopped: Bools
    known: Bools  # if not, it is taken to end in the next step, in the ways that others did


def ended_units(log: Log) -> int:
    return 0 if log.ends is None else int(np.count_nonzero(~np.isin(log.ends, (ALIVE, UNSURE))))


class Lives:
    """A sequence holds one life, and one more for each renewal that it logs."""

    def __init__(self, model: Model, costs: Costs, log: Log, moves_first: bool) -> None:
        if (count := ended_units(log)) < FEWEST_ENDS:
            raise NotReplayable(f"{count} of its units ran to their end, and {FEWEST_ENDS} must")
        assert log.ends is not None
        if log.gaps is not None or (log.ends == UNSURE).any():
            raise NotReplayable("it does not tell in which step of the model each unit ended")
        self.model, self._costs, alive = model, costs, log.ends == ALIVE
        controls, living = log.controls.copy(), ~model.is_terminal
        controls[log.starts] = UNKNOWN
        self.run = run = commonest_control(controls)
        self.is_stop = renewing(model) | (model.transition[:, living] @ model.stops == 1).all(
            axis=1
        )
        self.is_stop[run] = False
        cuts = (controls >= 0) & (controls != run)
        for other in controls[cuts & ~self.is_stop[controls]][:1]:
            raise NotReplayable(f"its control '{model.controls[other]}' does not renew a unit")
        if not self.is_stop.any():
            raise NotReplayable("no control of the model renews or retires a unit")

        breaks = np.flatnonzero((controls != run) | ~alive)
        self.first = breaks[alive[breaks]]
        after = np.append(breaks[1:], len(log))[alive[breaks]]
        self.length, self.last = after - self.first, after - 1
        self.sequence = np.searchsorted(log.starts, self.first, "right") - 1
        self.failed = np.append(~alive & ~cuts, False)[after]
        self.cut_short = np.append(cuts, False)[after]  # by a control, perhaps for a reason
        self._price(log, moves_first)

    def __len__(self) -> int:
        return len(self.first)

    def is_finite(self, value: float) -> bool:
        return math.isfinite(value) and not self._costs.is_forbidden(value)

    def _price(self, log: Log, moves_first: bool) -> None:
        """What is paid up to each row, for stopping after it, and for failing after the last."""
        model, costs, ends = self.model, self._costs, self.model.is_terminal
        moving, step = model.transition[self.run], mean_excess(model, costs) + costs.table.min()
        by_move = costs.table[np.broadcast_to(costs.row[self.run], moving.shape)]
        varying = (
            by_move[~ends],
            by_move[~ends][:, ~ends].swapaxes(0, 1),
            step[self.is_stop].T[~ends],
        )
        beliefs, self.costs_are_inferred = np.tile(~ends / (~ends).sum(), (len(log), 1)), False
        if not all(np.allclose(table, table[0], rtol=1e-9, atol=0) for table in varying):
            beliefs = ModelledLog(model, log, moves_first).filtered
            self.costs_are_inferred = bool((beliefs.max(axis=1) < 1 - 1e-9).any())
        if costs.depend_on_output:  # the last column is for a missing output
            by_move = np.dstack([by_move, (by_move * model.emission[self.run]).sum(axis=2)])

        entered = np.flatnonzero(np.append(False, log.ends[1:] == ALIVE))  # type: ignore[index]
        entered = np.setdiff1d(entered, self.first)
        shown = (
            np.nan_to_num(log.outputs[entered], nan=-1) if costs.depend_on_output else 0 * entered
        )
        paid, ages = np.zeros(len(log)), np.zeros(len(log), np.int64)
        for y in np.unique(shown):
            rows = entered[shown == y]
            paid[rows] = _mean_cost(beliefs[rows - 1], beliefs[rows], moving, by_move[..., int(y)])
        for first, last in zip(self.first.tolist(), (self.last + 1).tolist(), strict=True):
            ages[first:last] = np.arange(last - first)
            paid[first + 1 : last] *= costs.discount ** ages[first : last - 1]
            paid[first:last] = paid[first:last].cumsum()
        fade = costs.discount**ages
        self._stopping = paid[:, None] + fade[:, None] * (beliefs @ step.T)
        self._goes_on = model.transition[:, ~ends][:, 0] @ ~model.stops

        # Where the log does not say which end it was, the model's odds do.
        into = (beliefs[self.last] @ moving + 1e-300) * ends
        named = self.failed & (np.append(log.ends, ALIVE)[self.last + 1] >= 0)  # type: ignore[arg-type]
        into[named] = np.eye(len(ends))[np.flatnonzero(ends)[log.ends[self.last[named] + 1]]]  # type: ignore[index]
        into /= into.sum(axis=1, keepdims=True)
        failing = _mean_cost(beliefs[self.last], into, moving + 1e-100, by_move[..., -1])
        if model.renewed:  # by the cheapest control that leads out of the end
            leaves = model.transition @ ~ends > 0
            failing += (
                costs.discount * into @ np.where(leaves | ~leaves.any(0), step, np.inf).min(0)
            )
        self.failing = paid[self.last] + fade[self.last] * failing

    def stops_under(self, loop: ClosedLoop, outputs: Floats, which: Ints) -> Stops:
        """Of these lives. The policy meets each unit as one that has just been renewed."""
        renewals = np.flatnonzero(self.is_stop & (self._goes_on > 0))
        renewal = int(renewals[0]) if renewals.size else self.run
        found, offsets = np.full((2, len(which)), NEVER), offset_filter(loop.design.model)
        for k, life in enumerate(which):
            policy, control, first = loop.fresh_policy(), renewal, int(self.first[life])
            if offsets:
                offsets.restart()
            readings = outputs[first : self.last[life] + 1]
            for row, output in enumerate(
                readings if readings.ndim > 1 else readings.tolist(), first
            ):
                policy.observe(control, offsets.corrected(control, output) if offsets else output)
                if (control := policy.act(0.0)) != self.run:
                    found[:, k] = row, control
                    break
        for other in found[1, (found[1] != NEVER) & ~self.is_stop[found[1]]][:1]:
            raise NotReplayable(f"it cannot show what '{self.model.controls[other]}' would do")
        return Stops(*found)

    def stops_at_age(self, age: float, control: int) -> Stops:
        """After so many rows."""
        row = np.where(self.length >= age, self.first + min(age, self.length.max()) - 1, NEVER)
        return Stops(row.astype(np.int64), np.full(len(self), control))

    def outcomes(self, stops: Stops, per_step: bool) -> Outcomes:
        """For a sum of costs v = cost + carry * v, so the span is 1 - carry."""
        stopped, renewed = stops.row != NEVER, self.model.renewed
        rows = np.where(stopped, stops.row + 1 - self.first, self.length)
        steps = rows + (~stopped & renewed)
        carry = (
            np.where(stopped, self._goes_on[stops.control], renewed) * self._costs.discount**steps
        )
        known = stopped | self.failed
        now = self._stopping[self.last][:, self.is_stop].min(axis=1)
        likely = self.failing + stopped.sum() / known.sum() * (now - self.failing)
        ending = np.where(known, self.failing, likely)
        return Outcomes(
            cost=np.where(stopped, self._stopping[stops.row, stops.control], ending),
            span=steps.astype(float) if per_step else 1 - carry,
            time=rows + np.where(stopped, 0.0, np.where(self.failed, 0.5, 0.25)),
            stopped=stopped,
            known=known,
        )


def _mean_cost(before: Floats, after: Floats, moving: Floats, costs: Floats) -> Floats:
    """Of a step, for each pair of the filter's beliefs around it."""
    predicted = before @ moving
    ratio = np.divide(after, predicted, out=np.zeros_like(after), where=predicted > 0)
    total = (ratio * (before @ (moving * costs))).sum(axis=1)
    return total / (ratio * predicted).sum(axis=1)
