"""A live solution: values and controls at any belief, the plan, and exports."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from adaptctl.analysis.solving.contract import BestPlan
from adaptctl.arrays import Floats, Ints, Table
from adaptctl.errors import InputError
from adaptctl.formats.pomdp_writing import alpha_text, pg_text, pomdp_text
from adaptctl.formats.record import UNLISTED, to_csv, write_new_file
from adaptctl.model import checks
from adaptctl.model.model import Model
from adaptctl.model.sensors.cells import cell_of
from adaptctl.model.stages import read_law
from adaptctl.policies.finite_state import FiniteStateController
from adaptctl.results.solution import tables as listing
from adaptctl.results.solution.result import StoredSolution, TooShort
from adaptctl.scenario.scenario import Scenario

if TYPE_CHECKING:
    from adaptctl.planning.long_run import PolicyGraph

Belief = ArrayLike | str | None  # probabilities, the name of a certain state, or the default
MAX_EPISODES = 10_000_000


def read_belief(belief: Belief, states: tuple[str, ...], default: Floats) -> Floats:
    if belief is None:
        return default
    return read_law({belief: 1.0} if isinstance(belief, str) else belief, "belief", states)


@dataclass(kw_only=True, eq=False, repr=False)
class Solution(StoredSolution):
    """Values are in the scenario's own sense: rewards for a file of rewards, and otherwise costs.

    A belief defaults to the one solved for. Its tables are `controls` (the main one) and, where
    they apply, `values`, `policy`, `policy_graph`, `drawn_graph` and `sizes`.
    """

    scenario: Scenario = field(metadata=UNLISTED)
    model: Model = field(metadata=UNLISTED)  # with the outputs that the plan tells apart
    _thresholds: Floats = field(metadata=UNLISTED)
    _plan: BestPlan = field(metadata=UNLISTED)
    _informed: BestPlan = field(metadata=UNLISTED)  # whose bound holds for the raw readings

    def __post_init__(self) -> None:
        del self.tables, self.too_short  # they take time, so they wait until they are asked for

    def _belief(self, belief: Belief) -> Floats:
        return read_belief(belief, self.model.states, self.belief)

    def q(self, belief: Belief = None) -> Floats:
        """The value of starting with each control, in the order of `model.controls`."""
        return self.sign * self._plan.q(self._belief(belief)) + 0.0

    def value(self, belief: Belief = None) -> float:
        """The plan attains this value or a better one. An exact solve's is the best possible."""
        return self.sign * self._plan.value(self._belief(belief)) + 0.0

    def bounds(self, belief: Belief = None) -> tuple[float, float]:
        """The best possible value is proven to lie between these. One of them is `value`."""
        start = self._belief(belief)
        value = self._plan.value(start)
        sides = (self.sign * min(self._informed.lower(start), value), self.sign * value)
        return min(sides), max(sides)

    def _step(self, step: int) -> int:
        return checks.whole(step, "step", 0, self.horizon - 1)

    def control(self, belief: Belief = None, step: int = 0) -> str:
        """The plan's control once `step` controls have been used; `update` gives later beliefs."""
        return self.model.controls[self._plan.control(self._belief(belief), self._step(step))]

    def update(self, belief: Belief, control: str, output: Any, step: int = 0) -> Floats:
        """The belief after an output or a reading. A finite gamma weighs it by past costs too."""
        model = self.model
        u = checks.index_of(str(control), model.controls, "control")
        if self.scenario.model.sensors:
            y = _sensor_cell(self.scenario.model, self._thresholds, u, output)
        elif isinstance(output, str) or self.scenario.model.outputs:
            y = checks.index_of(str(output), model.outputs, "output")
        else:
            y = int(np.searchsorted(self._thresholds, checks.numbers(output, "output", ())))
        after = self._plan.advanced(self._belief(belief), self._step(step), u, y)
        if not after.any():
            raise InputError(f"output: '{output}' cannot follow '{control}' from this belief")
        return after

    def simulate(self, episodes: int = 1000, seed: int = 0, belief: Belief = None) -> Floats:
        """Each episode's discounted total under the plan, with the horizon fixed and not moving.

        An endless episode stops at its end, or once the discount is below one in a million.
        """
        episodes = checks.whole(episodes, "episodes", 1, MAX_EPISODES)
        seed, start = checks.whole(seed, "seed", 0, 2**63), self._belief(belief)
        return self.sign * self._plan.episode_costs(start, episodes, seed)

    def _graph(self) -> "PolicyGraph":
        if (graph := self._plan.graph) is None:
            raise InputError("only an infinite horizon gives a policy graph. Add --horizon inf")
        return graph

    @property
    def graph(self) -> FiniteStateController:
        """The plan for an infinite horizon, which starts at node 0."""
        return FiniteStateController.of_graph(self._graph(), len(self.controls), self._thresholds)

    def alpha_vectors(self) -> tuple[Floats, Ints]:
        """The vectors (count, N) of the first step, to be maximised, and their controls' indices.

        They hold rewards (negated costs), or at a finite gamma -sign(gamma) * E exp(cost / gamma).
        A policy graph has one for each node. For one step of the long run they are relative.
        """
        return self._plan.alpha_vectors()

    def save_alpha(self, path: str | Path) -> Path:
        """Write `alpha_vectors` to a new `.alpha` file."""
        return write_new_file(path, alpha_text(*self.alpha_vectors()))

    def save_pg(self, path: str | Path) -> Path:
        """Write the policy graph to a new `.pg` file, numbered as the `.alpha` file is."""
        graph = self._graph()
        return write_new_file(path, pg_text(graph.control, graph.successor[:, :-1]))

    def save_pomdp(self, path: str | Path) -> Path:
        """Write the model that was solved, and its costs, to a new `.POMDP` file."""
        return write_new_file(path, pomdp_text(self.model, self._plan.question.costs))

    @cached_property  # type: ignore[misc]
    def tables(self) -> dict[str, Table]:  # type: ignore[override]
        names = np.array(self.controls, dtype=object)
        found = {
            "controls": {"control": names, "value": self.q_values, "bound": self.q_bound},
            "values": listing.values_on_grid(self._plan, self.sign),
            "policy": listing.by_state(self._plan, self.sign),
            **listing.graphs(self._plan, self.sign),
        }
        return {name: table for name, table in found.items() if table}

    @cached_property  # type: ignore[misc]
    def too_short(self) -> TooShort | None:  # type: ignore[override]
        from adaptctl.analysis.solving.too_short import loss_of_stated

        found = loss_of_stated(self.scenario, self._plan)
        return found and TooShort(self.sign * found[0], self.sign * found[1], found[2])

    def _files(self) -> dict[str, str | bytes]:
        listed = self.tables.keys() & {"policy", "policy_graph"}
        texts = {f"{name.replace('_', '-')}.csv": to_csv(self.tables[name]) for name in listed}
        return self.scenario.files() | texts


def solution_of(
    scenario: Scenario,
    thresholds: Floats,
    plan: BestPlan,
    informed: BestPlan,
    belief_is_fitted: bool,
    began: float,
) -> Solution:
    asked, planning = plan.question, scenario.controller
    model, costs, belief = asked.model, asked.costs, asked.belief
    sign, value = -1 if costs.rewards else 1, plan.value(belief)
    bound = min(informed.bound, value)
    exact = plan.exact and (informed is plan or bound == value)
    sides = (sign * value + 0.0, sign * bound + 0.0)
    return Solution(
        title=scenario.title,
        plan_value=sides[0],
        first_control=model.controls[plan.control(belief, 0)],
        criterion=plan.criterion,
        nodes=None if plan.graph is None else plan.graph.nodes,
        exact=exact,
        gap=value - bound,
        round_off=plan.round_off,
        lower_bound=min(sides),
        upper_bound=max(sides),
        cell_bound=None if informed is plan else sign * plan.bound,
        tolerance=None if exact else plan.tolerance,
        converged=value - bound <= plan.tolerance and not plan.round_off,
        sense="reward" if costs.rewards else "cost",
        q_values=sign * plan.q(belief) + 0.0,
        q_bound=sign * np.maximum(informed.lower_q(belief), bound) + 0.0,
        belief=belief,
        states=model.states,
        controls=model.controls,
        outputs=model.outputs,
        family=scenario.model.family,
        horizon=planning.horizon,
        gamma=planning.gamma,
        temperature=planning.temperature,
        window=planning.window,
        discount=costs.discount,
        planner=planning.planner,
        vectors=plan.vectors if plan.graph is None else plan.graph.nodes,
        max_nodes=asked.max_nodes,
        observed=plan.by_state() is not None,
        terminal=() if model.renewed else model.terminal,
        departures=scenario.departures(),
        belief_is_fitted=belief_is_fitted,
        seconds=time.perf_counter() - began,
        scenario=scenario,
        model=model,
        _thresholds=thresholds,
        _plan=plan,
        _informed=informed,
    )


def _sensor_cell(model: Model, cells: Floats, control: int, output: Any) -> int:
    from adaptctl.loop.outputs import checked_output, indexed_output

    layout, readings = model.sensing.noise, checked_output(indexed_output(output, model), model)
    return cell_of(cells, layout, control, readings, layout.by_state)
