"""A closed loop that can be advanced, saved and restored, on either driver."""

import json
from bisect import bisect_right
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from adaptctl.errors import InputError
from adaptctl.loop.compiled import advance_compiled
from adaptctl.loop.design import Design
from adaptctl.loop.episodes import EpisodeDriver, check_episodes, show_first_state
from adaptctl.loop.noise import Role, stream
from adaptctl.loop.parts import new_parts, own_objects
from adaptctl.loop.plant import Trace
from adaptctl.loop.processes import SimpyDriver
from adaptctl.model.model import Model, Parameters
from adaptctl.policies.contract import Policy

DRIFT_UPDATES = 100  # times that the informed controller is told the truth during one drift

# Given a block's first step and its trace, whose arrays the next block overwrites.
Sink = Callable[[int, Trace], None]


class Simulation:
    """How a run is cut into calls of `advance` never changes its trace."""

    def __init__(
        self,
        design: Design,
        own: Mapping[str, Any] | None = None,
        engine: str | None = None,
        policy: Policy | None = None,
        episodes: bool = False,
    ) -> None:
        """`own` holds users' objects by role; `engine` replaces "auto", `policy` the design's.

        With `episodes` the plant starts again after a terminal state, and an MDP shows its first
        state. Without, it is the loop that the joint chain describes.
        """
        self.design, self.own = design, own_objects(design, own or {})
        if self.own and design.run.engine == "compiled":
            raise InputError(f'run.engine: your own {next(iter(self.own))} needs "simpy" or "auto"')
        self.engine = design.engine(engine) if not self.own else "simpy"
        self._shows_first = episodes and design.shows_first_state and not self.own
        if episodes := episodes and bool(design.model.stops.any()):
            check_episodes(design, self.own)
            self.engine = "episodes"
        self.parts = new_parts(design, self.own, policy)
        self.episodes = EpisodeDriver(design, self.parts, self._shows_first) if episodes else None
        self._plant = self.parts.plant.state
        self._draws = np.zeros(self._plant.recent.cost.size)
        self._told_at = _change_steps(design) if design.controller.method == "informed" else []
        self._seek(design.run.replicate)

    def _seek(self, replicate: int) -> None:
        self.replicate = replicate
        self.parts.plant.seek(replicate)
        if self._shows_first and not self.step:
            show_first_state(self.parts.controller, self._plant.state)
        self._stream = stream(self.design.run.seed, replicate, Role.CONTROL, self.step)
        self.processes = None
        if self.engine == "simpy":
            self.processes = SimpyDriver(self.design, self.parts, self._draws, replicate)

    @property
    def step(self) -> int:
        """How many steps are done."""
        return self._plant.step

    @property
    def total_cost(self) -> float:
        return float(self._plant.recent.total[(self.step - 1) % self._draws.size])

    def advance(self, stop: int, sink: Sink | None = None) -> None:
        """Run until `stop` steps are done."""
        ring, told_at = self._draws.size, self._told_at
        while (first := self.step) < stop:
            last = min(stop, first - first % ring + ring)
            if told_at:
                following = bisect_right(told_at, first)
                last = min([last, *told_at[following : following + 1]])
                if following and told_at[following - 1] == first:
                    self.parts.controller.set_model(self._plant.truth)
            places = slice(first % ring, first % ring + last - first)
            self.parts.plant.draw(places)
            self._stream.random(out=self._draws[places])
            if self.episodes is not None:
                self.episodes.advance(self._draws, last, self.replicate)
            elif self.processes is None:
                advance_compiled(self.parts, self._draws, last)
            else:
                self.processes.advance(last)
            if sink is not None:
                sink(first, Trace._make(column[places] for column in self._plant.recent))

    def trace_until(self, stop: int) -> Trace:
        """`advance`, keeping every step."""
        blocks = [Trace._make(column[:0] for column in self._plant.recent)]
        self.advance(stop, lambda _, block: blocks.append(deepcopy(block)))
        return Trace._make(map(np.concatenate, zip(*blocks, strict=True)))

    def recent(self, count: int) -> Trace:
        """The last steps: `count` of them, or as many as are still held."""
        places = np.arange(self.step - min(count, self.step, self._draws.size), self.step)
        places &= self._draws.size - 1  # the ring's length is a power of two
        return Trace._make(column.take(places, axis=0) for column in self._plant.recent)

    def truth(self) -> Model:
        """The plant's model at the present step."""
        model = self.design.model
        return model.with_parameters(self._plant.truth) if self.design.changes else model

    def estimated_parameters(self) -> Parameters:
        """The present estimate. Later steps overwrite its arrays."""
        informed = self.design.controller.method == "informed"
        return self._plant.truth if informed else self.parts.estimator.estimate

    @property
    def can_be_saved(self) -> bool:
        parts = (self.parts.plant, self.parts.estimator, self.parts.controller)
        return all(getattr(part, "can_be_saved", True) for part in parts)

    def snapshot(self) -> dict[str, np.ndarray]:
        parts = self.parts
        saved = parts.plant.snapshot() | parts.estimator.snapshot() | parts.controller.snapshot()
        saved |= parts.screen.snapshot() | (self.episodes.snapshot() if self.episodes else {})
        if self.processes is not None:
            saved["processes"] = np.array(json.dumps(self.processes.snapshot()))
        return saved

    def restore(self, saved: Mapping[str, np.ndarray], replicate: int | None = None) -> None:
        """Go back to a snapshot. From one taken at step 0, built-in parts can run any replicate."""
        parts = self.parts
        for part in (parts.plant, parts.screen, parts.estimator, parts.controller):
            part.restore(saved)
        if self.episodes is not None:
            self.episodes.restore(saved)
        self._seek(self.replicate if replicate is None else replicate)
        if self.processes is not None:
            self.processes.restore(json.loads(str(saved["processes"])))


def _change_steps(design: Design) -> list[int]:
    shares = range(DRIFT_UPDATES + 1)
    return sorted(
        {c.at + c.over * share // DRIFT_UPDATES for c in design.changes for share in shares}
    )
