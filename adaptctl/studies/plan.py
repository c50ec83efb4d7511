"""A study's cells, all checked, and the distinct jobs that they need."""

import sys
from collections.abc import Hashable
from contextlib import redirect_stdout
from dataclasses import astuple, dataclass, field, replace
from typing import NamedTuple

from adaptctl._numba.cache import source_stamp
from adaptctl.arrays import Ints
from adaptctl.errors import InputError, located
from adaptctl.loop.design import Design
from adaptctl.loop.simulation import Simulation
from adaptctl.model.stakes import cost_scale
from adaptctl.progress import Progress
from adaptctl.scenario.digest import digest
from adaptctl.scenario.scenario import Scenario
from adaptctl.studies.cells import Values, cell_values, describe, replicate_count, settings_of
from adaptctl.studies.exact import check_exact
from adaptctl.studies.fingerprint import fingerprint
from adaptctl.studies.measures import Measures, curve_marks
from adaptctl.studies.own_code import Code, code_of

MARGIN_SHARE = 0.02  # of the cost scale


class Recipe(NamedTuple):
    """How a worker builds a job's design. Designs are too large to keep one for each cell."""

    settings: Values
    informed: bool
    fingerprint: str


@dataclass(frozen=True)
class Job:
    """One design, to be run for each replicate. Cells that come to the same design share it."""

    key: str  # the fingerprint, and a digest of what is measured and of adaptctl's code
    recipe: Recipe
    steps: int
    engine: str
    marks: Ints  # the steps at which the parameter error and the regret are kept
    kernels: Hashable  # equal for jobs that need the same compiled code


@dataclass(frozen=True)
class Cell:
    values: Values
    settings: Values  # the values, less those that do not apply
    job: Job
    baseline: Job | None
    cost_scale: float
    margin: float
    own_plant: bool
    described: bool  # by the joint chain


@dataclass(frozen=True)
class Work:
    """What all jobs have in common."""

    base: Scenario
    measures: Measures
    code: dict[str, Code] = field(default_factory=dict)

    def fingerprint(self, design: Design) -> str:
        return fingerprint(design, {name: code.digest for name, code in self.code.items()})

    def design(self, recipe: Recipe) -> Design:
        scenario = self.base.with_settings(recipe.settings)
        design = scenario.informed() if recipe.informed else scenario
        if self.fingerprint(design) != recipe.fingerprint:
            raise InputError("a file that this cell reads has changed since the study began")
        return design


class StudyPlan:
    def __init__(self, scenario: Scenario, progress: Progress) -> None:
        self.scenario, study = scenario, scenario.study
        self.work = Work(scenario.with_settings({"study": None}), Measures.of(scenario))
        first = scenario.run.replicate
        self.replicates = range(first, first + replicate_count(study))
        self.jobs: dict[str, Job] = {}
        self.cells: list[Cell] = []
        self._stamp = digest([astuple(self.work.measures), source_stamp("studies")])

        cells = cell_values(study, scenario.run.seed)
        for number, (values, settings) in enumerate(zip(cells, settings_of(cells), strict=True)):
            progress("Checking every cell", number, len(cells))
            try:
                self.cells.append(self._cell(values, settings))
            except InputError as error:
                place = f"study, cell {number} ({describe(values)}): " if values else ""
                raise InputError(f"{place}{error}") from None

    def _cell(self, values: Values, settings: Values) -> Cell:
        scenario, study = self.work.base.with_settings(settings), self.scenario.study
        if study.mode == "simulate" and study.burn_in >= scenario.run.steps:
            raise InputError(f"study.burn_in: should be less than {scenario.run.steps:,} steps")
        job, baseline = self._job(scenario, Recipe(settings, False, "")), None
        chooses = scenario.costs is not None and len(scenario.model.controls) > 1
        if study.mode == "simulate" and study.baseline and chooses:
            with located("the informed baseline, which study.baseline = false turns off"):
                baseline = self._job(scenario.informed(), Recipe(settings, True, ""))
        scale = cost_scale(scenario.model, scenario.costs) if scenario.costs else 0.0
        margin = MARGIN_SHARE * scale if study.margin is None else study.margin
        own_plant, described = "plant" in scenario.components, not scenario.departures()
        return Cell(values, settings, job, baseline, scale, margin, own_plant, described)

    def _job(self, design: Design, recipe: Recipe) -> Job:
        unknown = [n for n, _ in design.components.values() if n not in self.work.code]
        if unknown:
            self._check(design)  # which imports them
            self.work.code.update({name: code_of(name) for name in unknown})
        recipe = recipe._replace(fingerprint=self.work.fingerprint(design))
        key = f"{recipe.fingerprint}-{self._stamp}"
        if key not in self.jobs:
            self._check(design)
            steps = design.run.steps
            engine = "episodes" if design.model.stops.any() else design.engine("compiled")
            job = Job(
                key,
                recipe,
                steps,
                engine,
                curve_marks(design, self.work.measures),
                _kernels(design),
            )
            exact = self.work.measures.exact
            self.jobs[key] = replace(job, steps=1, engine="exact") if exact else job
        return self.jobs[key]

    def _check(self, design: Design) -> None:
        """Build the loop. An exception of the user's own code is left for its runs to record."""
        if self.work.measures.exact:
            check_exact(design)
            return
        try:
            with redirect_stdout(sys.stderr):
                Simulation(design, engine="compiled", episodes=True)
        except InputError:
            raise
        except Exception as error:
            modules = [name.partition(":")[0] for name, _ in design.components.values()]
            if not modules:
                raise
            if missing := [module for module in modules if module not in sys.modules]:
                raise InputError(f"cannot import {missing[0]}: {error!r}") from None


def _kernels(design: Design) -> Hashable:
    controller = design.controller
    return (
        (design.engine("compiled"), bool(design.model.stops.any())),
        "none" if controller.method == "informed" else design.estimator.method,
        tuple(design.components),
        (design.model.family, len(design.model.states) == 2),
        (design.policy_class.__name__, controller.planner, controller.temperature == 0),
        (controller.window == "full", controller.horizon == 1),
    )
