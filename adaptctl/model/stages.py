"""States of several stages, which share their outputs, costs and name.

A state that is left with probability q a step lasts 1 / q steps on average, and its stay is
geometric. With K stages, passed in turn with probability K q each, the stay has the same mean and
is negative binomial, with variance (1 - K q) / (K q^2).
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.errors import InputError
from adaptctl.model import checks
from adaptctl.model.costs import Costs
from adaptctl.model.derived import DerivedModel
from adaptctl.model.model import Model
from adaptctl.model.parametric import ParametricModel
from adaptctl.model.terminal import for_all_or_living

MAX_STAGES = 2000  # in a whole model
_STAGE = re.compile(r" \(stage \d+\)$")


class Grouping:
    """The states behind a model's names, of which some may be those of stages."""

    def __init__(self, names: Sequence[str]) -> None:
        own = [_STAGE.sub("", name) for name in names]
        place = {name: j for j, name in enumerate(dict.fromkeys(own))}
        self.states, self.owner = tuple(place), np.array([place[name] for name in own])

    def summed(self, laws: Floats) -> Floats:
        """From stages to states, along the last axis."""
        if len(self.states) == len(self.owner):
            return laws
        return laws @ np.eye(len(self.states))[self.owner]

    def named(self, law: Floats) -> dict[str, float]:
        return dict(zip(self.states, self.summed(law), strict=True))

    def evenly(self) -> Floats:
        """Each stage's share of its state."""
        return 1 / np.bincount(self.owner)[self.owner]


def read_law(given: Any, place: str, names: Sequence[str]) -> Floats:
    """By stage; or by state, and then of the first stage of each."""
    group = Grouping(names)
    if group.states == tuple(names) or _is_by_stage(given, names):
        return checks.law(given, place, names)
    first = np.diff(group.owner, prepend=-1) > 0
    return checks.law(given, place, group.states)[group.owner] * first


def _is_by_stage(law: Any, names: Sequence[str]) -> bool:
    if isinstance(law, Mapping):
        return any(_STAGE.search(str(key)) for key in law)
    return isinstance(law, list | tuple | np.ndarray) and len(law) == len(names)


def renewing(model: Model) -> Bools:
    """(P,): the controls that make a unit new, since all their rows are alike."""
    rows = model.transition[:, ~model.is_terminal]
    if rows.shape[1] == 1:
        return (rows @ model.is_terminal == 0)[:, 0] & model.is_terminal.any()
    alike = (np.abs(rows - rows[:, :1]) < 1e-9).all(axis=(1, 2))
    return np.asarray(alike & (not alike.all()))  # or else states are simply drawn afresh


@dataclass(frozen=True, eq=False)
class Stages:
    """Here a matrix is `per_stage`: a stage stays, or else is followed by the next one or, if it
    is the last, by another state. A control that acts `at_once` treats each stage as the last."""

    counts: Ints  # (N,)
    at_once: Bools  # (P,)
    renews: Bools  # (P,): those that begin a stay afresh, even in the same state

    @classmethod
    def of(cls, model: Model, counts: Any, at_once: Sequence[str] | None = None) -> Self:
        """`counts` is one number for all the living states, one for each, or some by name."""
        living, renews = ~model.is_terminal, renewing(model)
        given = np.ones(len(living))
        if isinstance(counts, Mapping):
            for name, count in counts.items():
                j = checks.index_of(str(name), model.states, "stages")
                given[j] = checks.numbers(count, f"stages.{name}", ())
        elif np.ndim(counts := checks.numbers(counts, "stages")) == 0:
            given[living] = counts
        else:
            listed, whole = for_all_or_living(
                lambda names: checks.by_name(counts, "stages", names), model.states, ~living
            )
            given[living | whole] = listed
        if (given < 1).any() or (given % 1).any() or (given[~living] > 1).any():
            raise InputError("stages: should be whole numbers from 1, and 1 for a terminal state")
        if given.sum() > MAX_STAGES:
            raise InputError(f"stages: are {given.sum():,.0f} in all; the limit is {MAX_STAGES:,}")
        fast = renews.copy()
        for name in at_once or ():
            fast[checks.index_of(str(name), model.controls, "at_once")] = True
        return cls(given.astype(np.int64), fast, renews)

    @cached_property
    def owner(self) -> Ints:
        """Each stage's state."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def first(self) -> Ints:
        """Each state's first stage."""
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def passed(self) -> Ints:
        """(P, N, 1): the stages that a stay must pass under each control."""
        return np.where(self.at_once[:, None], 1, self.counts)[..., None]

    @cached_property
    def _targets(self) -> Ints:
        """(P, stages, N): the stage that follows, where `per_stage` draws that state."""
        stage = np.arange(len(self.owner))[:, None]
        own = self.owner[:, None] == np.arange(len(self.counts))
        leaves = self.at_once[:, None, None] | (
            stage + 1 == np.cumsum(self.counts)[self.owner, None]
        )
        stays = own & ~self.renews[:, None, None]
        return np.where(stays, stage, np.where(leaves, self.first, stage + 1))

    def transition(self, per_stage: Floats) -> Floats:
        """(P, stages, stages)."""
        controls, size, _ = self._targets.shape
        cells = self._targets + size * np.arange(controls * size).reshape(controls, size, 1)
        moves = np.bincount(cells.ravel(), per_stage[:, self.owner].ravel(), controls * size**2)
        return np.asarray(moves, float).reshape(controls, size, size)

    def draws(self, moves: Floats, per_stage: Floats) -> Floats:
        """The expected draws from `per_stage` behind these expected moves among the stages."""
        odds = moves / self.transition(per_stage).clip(1e-300)
        return per_stage * np.add.reduceat(
            np.take_along_axis(odds, self._targets, 2), self.first, 1
        )

    def quickened(self, by_state: Floats, most: float = np.inf) -> Floats:
        """`per_stage`, from the matrices whose geometric stays have the same means.

        Stays grow longer where a stage would have to move on with a chance above `most`.
        """
        still, leaving = np.eye(len(self.counts)), 1 - by_state.diagonal(0, 1, 2)[..., None]
        pace = np.minimum(self.passed, most / leaving.clip(1e-300))
        return np.where(self.passed > 1, still + (by_state - still) * pace, by_state)

    def slowed(self, per_stage: Floats) -> Floats:
        """The inverse."""
        still = np.eye(len(self.counts))
        return np.where(self.passed > 1, still + (per_stage - still) / self.passed, per_stage)


class StagedModel(DerivedModel):
    """The model `by_state`, whose stays keep their means but pass through several `stages`.

    `stages` is one number for all the living states, one for each, or some by name. Its own
    `states` are the stages, such as "worn (stage 2)"; costs are given, and beliefs reported, by
    state. A control that renews the unit, or is named in `at_once`, does not wait for the stages.
    `initial` is by stage; by default each state begins in its first.
    """

    def __init__(
        self,
        by_state: Model,
        stages: int | Sequence[int] | Mapping[str, int] | Stages,
        at_once: Sequence[str] = (),
        initial: ArrayLike | None = None,
    ) -> None:
        check_can_be_staged(by_state)
        at_once = [at_once] if isinstance(at_once, str) else at_once
        own = stages if isinstance(stages, Stages) else Stages.of(by_state, stages, at_once)
        checks.check_dense(len(own.owner), len(by_state.controls))
        per_stage = own.quickened(by_state.transition)
        for u, j in np.argwhere(per_stage.diagonal(0, 1, 2) < -1e-9)[:1]:
            raise InputError(
                f"stages: under '{by_state.controls[u]}', state '{by_state.states[j]}' lasts "
                f"{1 / (1 - by_state.transition[u, j, j]):.3g} steps on average, too few for "
                f"{own.counts[j]} stages. Give it fewer or, if that control acts at once, list the "
                "control in `at_once`"
            )
        names = [
            f"{name} (stage {k + 1})" if count > 1 else name
            for name, count in zip(by_state.states, own.counts, strict=True)
            for k in range(count)
        ]
        structure: dict[str, Any] = by_state.structure | {"states": names}
        super().__init__(
            own.transition(per_stage.clip(0.0)),
            by_state.sensor.with_table(by_state.sensing.emission[:, own.owner]),
            read_law(by_state.initial if initial is None else initial, "initial", names),
            **structure,
        )
        self.by_state, self.stages = by_state, own
        self.arbitrary_states = by_state.arbitrary_states
        self.time_step, self.usual_control = by_state.time_step, by_state.usual_control
        self.offsets = None if by_state.offsets is None else by_state.offsets[:, own.owner]

    @property
    def per_stage(self) -> Model:
        """By state, with the transitions of one stage: what a fit estimates."""
        moves = self.stages.quickened(self.by_state.transition).clip(0.0)
        return self.by_state.with_parameters(self.by_state.parameters._replace(transition=moves))

    @property
    def keys(self) -> dict[str, Any]:
        """What `[model]` adds to the table of `by_state`."""
        listed = np.array(self.controls)[self.stages.at_once & ~self.stages.renews].tolist()
        keys = {"stages": self.stages.counts} | ({"at_once": listed} if listed else {})
        first = self.initial[self.stages.first]
        later = np.count_nonzero(first) < np.count_nonzero(self.initial)
        return keys | {"initial": self.initial if later else first}


def check_can_be_staged(model: Model) -> None:
    if isinstance(model, StagedModel) or Grouping(model.states).states != model.states:
        raise InputError("stages: the states of this model are stages already")
    if isinstance(model, ParametricModel) or model.intensity is not None:
        raise InputError("stages: need whole steps and plain numbers: no intensity or parameters")


def from_per_stage(per_stage: Model, stages: Stages, initial: Floats | None = None) -> StagedModel:
    """The inverse of `StagedModel.per_stage`."""
    moves = stages.slowed(per_stage.transition)
    by_state = per_stage.with_parameters(per_stage.parameters._replace(transition=moves))
    return StagedModel(by_state, stages, initial=initial)


def by_state(model: Model) -> Model:
    """Without its stages, if it has any."""
    return model.by_state if isinstance(model, StagedModel) else model


def costs_at(costs: Costs, states: Ints) -> Costs:
    """For a model whose states cost what these do."""
    row = costs.row[:, states]
    return replace(
        costs, stored_row=row[..., states] if row.shape[2] > 1 else row, final=costs.final[states]
    )
