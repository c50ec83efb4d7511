"""A study's tidy tables: runs, cells, paired differences and the error over time."""

import itertools
from collections import defaultdict
from functools import cached_property

import numpy as np

from adaptctl.analysis.objective import AVERAGE, DISCOUNTED, RATE, RISKY_SUM, TOTAL, Objective
from adaptctl.analysis.total_cost import objective_of
from adaptctl.arrays import Floats, Ints, Table
from adaptctl.errors import InputError
from adaptctl.studies import exact
from adaptctl.studies.cells import key_columns
from adaptctl.studies.measures import CURVES, LATE_BATCHES
from adaptctl.studies.plan import Job, StudyPlan
from adaptctl.studies.statistics import (
    ConfidenceInterval,
    clearly_above,
    linear_in_rms,
    mean_interval,
    rms_interval,
    share_interval,
)
from adaptctl.studies.store import Store
from adaptctl.studies.tails import pooled_equivalents

SHARES = ("labels_swapped", "settled_worse", "primitive", "ergodic")
ERRORS = ("parameter_rmse", "aligned_rmse", "cramer_rao_rmse")
TOTALLED = ("inexact_plans", "seconds")
COMPARED = (
    "average_cost",
    "reachable_cost",
    DISCOUNTED,
    TOTAL,
    RISKY_SUM,
    "second_half_cost",
    "regret",
    "cvar",
    "certainty_equivalent",
    "aligned_rmse",
)
ALL_PAIRS = 40  # past this many cells, each is compared with the best one only


class Tables:
    def __init__(self, plan: StudyPlan, store: Store) -> None:
        self._plan, self._store, self._study = plan, store, plan.scenario.study
        self._measures = plan.work.measures
        self._names = exact.NAMES if self._measures.exact else self._measures.names
        self.keys = key_columns([cell.values for cell in plan.cells])
        self.by_run = self._figures()  # each (cells, replicates)
        # What a cell's figure is the mean of.
        self.linear = dict(self.by_run)
        self.effective_blocks: Floats | None = None
        if "effective_blocks" in self.by_run:
            lengths = np.array([[cell.job.steps - self._study.burn_in] for cell in plan.cells])
            self.linear["certainty_equivalent"], self.effective_blocks = pooled_equivalents(
                self.by_run["certainty_equivalent"],
                self.linear.pop("effective_blocks"),
                self._measures.gamma / np.minimum(lengths, self._study.block),
            )

    def _stacked(self, jobs: list[Job | None], columns: slice) -> Floats:
        """(cells, replicates, columns) of the jobs' rows."""
        shape = (len(jobs), len(self._plan.replicates), columns.stop - columns.start)
        stack = np.full(shape, np.nan)
        for number, job in enumerate(jobs):
            if job is not None:
                stack[number] = self._store.rows[job.key][:, columns]
        return stack

    def _figures(self) -> dict[str, Floats]:
        """Those that some run has, and always the average cost."""
        cells, names = self._plan.cells, self._names
        stack = self._stacked([cell.job for cell in cells], slice(0, len(names)))
        figures = {name: stack[:, :, column] for column, name in enumerate(names)}
        if self._measures.exact and not np.isnan(figures["run_cost"]).all():
            figures["reachable_cost"] = _reachable(figures, "average_cost")
        if any(cell.baseline for cell in cells):
            first = {name: figures[name] for name in names[:2]}
            figures = first | self._against_the_informed(figures) | figures
        return {
            name: values
            for name, values in figures.items()
            if name == "average_cost" or not np.isnan(values).all()
        }

    def _against_the_informed(self, own: dict[str, Floats]) -> dict[str, Floats]:
        cells, names = self._plan.cells, self._names
        baselines = [cell.baseline for cell in cells]
        stack = self._stacked(baselines, slice(0, len(names) + LATE_BATCHES))
        informed = dict(zip(names, np.moveaxis(stack, 2, 0), strict=False))
        late = self._stacked([c.job for c in cells], slice(len(names), len(names) + LATE_BATCHES))
        margin = np.array([[cell.margin] for cell in cells])
        seen = clearly_above(late - stack[:, :, len(names) :], margin, self._study.confidence)
        predicted = _reachable(own, "predicted_cost") - _reachable(informed, "predicted_cost")
        rounding = 1e-9 * np.array([[cell.cost_scale] for cell in cells])
        known = np.isfinite(predicted) & np.array([[cell.described] for cell in cells])
        return {
            "informed_cost": informed["average_cost"],
            "excess_cost": own["average_cost"] - informed["average_cost"],
            "second_half_excess": own["second_half_cost"] - informed["second_half_cost"],
            "settled_worse": np.where(known, predicted > margin + rounding, seen),
        }

    @cached_property
    def failures(self) -> np.ndarray:
        """The reason for each run (cells, replicates), or an empty text."""
        reasons = np.full(self.by_run["average_cost"].shape, "", object)
        for number, cell in enumerate(self._plan.cells if self._store.failures else ()):
            for job, prefix in ((cell.baseline, "the informed baseline: "), (cell.job, "")):
                for replicate, why in self._store.failures.get(job.key if job else "", {}).items():
                    reasons[number, replicate - self._plan.replicates.start] = prefix + why
        return reasons

    def _labels(self, cells: Ints) -> Table:
        return {"cell": cells} | {key: column[cells] for key, column in self.keys.items()}

    def runs(self) -> Table:
        count, replicates = len(self._plan.cells), np.array(self._plan.replicates)
        cells = np.repeat(np.arange(count), replicates.size)
        engines = np.array([cell.job.engine for cell in self._plan.cells], object)
        failures = self.failures.ravel()
        return {
            "row": np.arange(cells.size),
            **self._labels(cells),
            "replicate": np.tile(replicates, count),
            **{name: values.ravel() for name, values in self.by_run.items()},
            "engine": engines[cells],
            "status": np.array(["ok", "failed"], object)[(failures != "").astype(int)],
            "failure": failures,
        }

    @cached_property
    def cells(self) -> Table:
        table = self._labels(np.arange(len(self._plan.cells)))
        failed = (self.failures != "").sum(axis=1)
        table |= {"runs": len(self._plan.replicates) - failed, "failed": failed}
        for name, values in self.linear.items():
            if self._measures.exact or name in ("plan_gap", "optimum", "approximate_regret"):
                table[name] = np.fmax.reduce(values, axis=1)
            elif name in TOTALLED:
                table[name] = np.nansum(values, axis=1)
            else:
                method = share_interval if name in SHARES else mean_interval
                method = rms_interval if name in ERRORS else method
                table |= _columns(name, method(values, self._study.confidence))
        if self.effective_blocks is not None:
            table["effective_blocks"] = self.effective_blocks
        if "cramer_rao_rmse" in table:
            table["error_over_bound"] = table["aligned_rmse"] / table["cramer_rao_rmse"]
        return table | {"key": np.array([cell.job.key for cell in self._plan.cells], object)}

    @cached_property
    def criterion(self) -> Objective:
        """The scenario's own. Figures at different gammas cannot be set against each other."""
        own = objective_of(self._plan.scenario)
        return own.neutral if "controller.gamma" in self.keys else own

    @cached_property
    def ranked_by(self) -> Objective:
        """The criterion, or its expectation, or the average: the first that every run has."""
        # A sum from the start would miss what is learned, unless episodes start again.
        learning = "error_rate" in self.by_run and not self._plan.scenario.model.stops.any()
        for found in () if learning else (self.criterion, self.criterion.neutral):
            values = self.by_run.get(_column_of(found))
            out_of_reach = found.name == RATE and "reachable_cost" in self.by_run
            known = values is not None and not np.isnan(values[self.failures == ""]).any()
            if known and not out_of_reach:
                return found
        return Objective(AVERAGE)

    @cached_property
    def objective(self) -> str:
        """The one that was asked for, if any run has it."""
        choices = (self._study.objective, _column_of(self.ranked_by), "aligned_rmse")
        known = (n for n in choices if n in self.cells and np.isfinite(self.cells[n]).any())
        found = next(known, "average_cost")
        return (
            "reachable_cost"
            if found == "average_cost" and "reachable_cost" in self.cells
            else found
        )

    @cached_property
    def ranking(self) -> Ints:
        """The cells that have the objective, best first."""
        values = self.cells[self.objective]
        return np.argsort(values, kind="stable")[: np.isfinite(values).sum()]

    def difference(
        self, name: str, cells: Ints, others: Ints, confidence: float
    ) -> ConfidenceInterval:
        """Run by run, between replicates that share their random numbers."""
        runs = linear_in_rms(self.linear[name]) if name in ERRORS else self.linear[name]
        found = mean_interval(runs[cells] - runs[others], confidence)
        return found._replace(low=found.value, high=found.value) if self._measures.exact else found

    def differences(self, pairs: list[tuple[int, int]] | None = None) -> Table:
        count = len(self._plan.cells)
        if pairs is None and count <= ALL_PAIRS:
            pairs = list(itertools.permutations(range(count), 2))
        elif pairs is None:
            pairs = [(c, best) for best in self.ranking[:1] for c in range(count) if c != best]
        elif not all(isinstance(c, int | np.integer) and 0 <= c < count for p in pairs for c in p):
            raise InputError(f"cells are numbered from 0 to {count - 1}")
        cells, others = np.array(pairs, np.int64).reshape(-1, 2).T
        names = [name for name in dict.fromkeys([*COMPARED, self.objective]) if name in self.linear]
        found = [self.difference(n, cells, others, self._study.confidence) for n in names]
        whole = ConfidenceInterval._make(map(np.concatenate, zip(*found, strict=True)))
        return {
            **self._labels(np.tile(cells, len(names))),
            "against": np.tile(others, len(names)),
            "figure": np.repeat(np.array(names, object), cells.size),
            **_columns("difference", whole),
            "pairs": whole.runs,
        }

    def curves(self, name: str) -> Table | None:
        """One of CURVES across replicates, at log-spaced steps; None if no run has it."""
        by_length = defaultdict(list)
        for number, cell in enumerate(self._plan.cells):
            if cell.job.marks.size:
                by_length[cell.job.steps].append(number)
        parts, method = [], rms_interval if name in ERRORS else mean_interval
        for steps, numbers in by_length.items():
            marks = self._plan.cells[numbers[0]].job.marks
            first = len(self._names) + LATE_BATCHES + CURVES.index(name) * marks.size
            jobs: list[Job | None] = [self._plan.cells[number].job for number in numbers]
            values = self._stacked(jobs, slice(first, first + marks.size)).swapaxes(1, 2)
            has = ~np.isnan(values).all(axis=(1, 2))
            found = method(values[has], self._study.confidence)
            part = self._labels(np.repeat(np.array(numbers)[has], marks.size))
            part["step"] = np.tile(marks, has.sum())
            part |= {key: column.ravel() for key, column in _columns(name, found).items()}
            if name in ERRORS and "cramer_rao_rmse" in self.cells:
                at_the_end = self.cells["cramer_rao_rmse"][part["cell"]]
                part["cramer_rao_rmse"] = at_the_end * np.sqrt(steps / part["step"])
            parts += [part] if has.any() else []
        return {n: np.concatenate([part[n] for part in parts]) for n in parts[0]} if parts else None


def _column_of(objective: Objective) -> str:
    return RISKY_SUM if objective.is_sum and objective != objective.neutral else objective.name


def _reachable(figures: dict[str, Floats], long_run: str) -> Floats:
    """A long-run cost, or where that is out of reach what a run costs."""
    return np.where(np.isnan(figures["run_cost"]), figures[long_run], figures["run_cost"])


def _columns(name: str, found: ConfidenceInterval) -> Table:
    return {name: found.value, f"{name}_low": found.low, f"{name}_high": found.high}
