"""Regret: the sum over steps of  Q*(sigma, u) - min Q*(sigma, .),  under the true model.

For the average cost its mean is the total cost less the optimum's, with far less noise.
"""

import math
import pickle
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from adaptctl.analysis.regret.replay import FilterReplay
from adaptctl.errors import InputError
from adaptctl.loop.design import Design
from adaptctl.loop.plant import Trace
from adaptctl.model.cells import discretised, with_missing_cell
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model
from adaptctl.planning import long_run
from adaptctl.planning.quantisation import chosen_thresholds

EFFORT = {"auto": 0.05, "full": 1.0}  # of the solver, by `run.diagnostics`
TOLERANCE, WIDEST_GAP = 3e-3, 0.05  # of the stake: where the solver stops, and what is called best
MAX_ENTRIES = {"auto": 20_000, "full": math.inf}  # (control, state, next state, output)
DENSE_WORK = 2e7  # operations on the steps that are all judged
DENSE_STEPS = (1 << 10, 1 << 17)


@dataclass(frozen=True)
class Optimum:
    """The best long run of the true model, without a discount."""

    cost: float  # of a step, or of an episode where every policy ends
    bound: float  # no policy costs less
    criterion: str
    replay: FilterReplay  # under the scenario's own criterion
    approximate: bool  # its plan is only the best that was found


class Referee:
    """A sink for a run's trace. Where there is no regret to count, `why_not` gives the reason."""

    def __init__(self, design: Design, own: Iterable[str] = ()) -> None:
        self.optimum: Optimum | None = None
        self._shows_first = design.shows_first_state and not own
        self.why_not = _why_not(design, {*own, *design.components})
        if not self.why_not:
            try:
                task = design.model, design.costs, design.missing, design.controller.gamma
                self.optimum = _optimum(
                    pickle.dumps((*task, EFFORT[design.run.diagnostics], self._shows_first))
                )
            except InputError as error:
                self.why_not = f"the best policy cannot be found ({error})"
        self.replay = self.optimum.replay if self.optimum else None
        self.rewind()
        if design.model.stops.any():  # its optimum, that of one episode, is still worth telling
            self.give_up("the run's episodes start again")

    def rewind(self) -> None:
        self.state = self.replay.start() if self.replay else None

    def __call__(self, first: int, block: Trace) -> None:
        if self.replay and self.state:
            if self._shows_first and not first:
                self.state.sigma[:] = np.arange(self.state.sigma.size) == block.state[0]
            dense = int(np.clip(2 ** int(math.log2(DENSE_WORK / self.replay.work)), *DENSE_STEPS))
            self.replay.advance(self.state, block.control, block.output, first, dense)

    def give_up(self, reason: str) -> None:
        self.why_not, self.replay, self.state = reason, None, None

    @property
    def regret(self) -> float:
        return float(self.state.regret[0]) if self.state else math.nan

    @property
    def approximate(self) -> bool:
        return bool(self.state and self.optimum and self.optimum.approximate)


def _why_not(design: Design, own: set[str]) -> str:
    model, costs, effort = design.model, design.costs, design.run.diagnostics
    if effort == "off":
        return "run.diagnostics is off"
    if "plant" in own:
        return "the best policy for your own plant is not known"
    if costs is None or len(model.controls) == 1:
        return "there is nothing to choose"
    if design.changes:
        return "the plant changes, and the best policy with it"
    if design.missing and costs.depend_on_output:
        return "costs depend on outputs that may be missing"
    if model.moves.target.size * model.emission.shape[2] > MAX_ENTRIES[effort]:
        return 'the model is large; run.diagnostics = "full" looks for its best policy'
    return ""


@lru_cache(maxsize=8)
def _optimum(task: bytes) -> Optimum:
    """The arguments come pickled, so that a study's cells and replicates share one solution."""
    model: Model
    costs: Costs
    model, costs, missing, gamma, effort, shows_first = pickle.loads(task)
    seen = with_missing_cell(discretised(model, chosen_thresholds(model)), missing)

    def solved(costs: Costs) -> long_run.LongRunSolution:
        return long_run.solve_long_run(seen, costs, gamma, tolerance=TOLERANCE, effort=effort)

    undiscounted = own = solved(replace(costs, discount=1.0))
    problem = own.problem
    if costs.discount < 1:
        problem = long_run.problem_of(seen, costs, gamma)
        own = solved(costs) if problem.is_stationary else own
    approximate = not own.gap <= WIDEST_GAP * own.stake
    vectors = (own.plan if problem.is_stationary else long_run.replan(problem)).vectors
    problem = own.problem if problem.is_stationary else problem
    replay = FilterReplay(model, problem, np.unique(vectors, axis=0))
    if shows_first and undiscounted.problem.ends:
        from adaptctl.analysis.solving.contract import Question
        from adaptctl.analysis.solving.observed import ObservedPlan

        best = ObservedPlan(
            Question(model, replace(costs, discount=1.0), math.inf, gamma, model.initial)
        )
        return Optimum(best.value(model.initial), best.bound, best.criterion, replay, approximate)
    criterion = undiscounted.criterion.value
    return Optimum(undiscounted.value, undiscounted.bound, criterion, replay, approximate)
