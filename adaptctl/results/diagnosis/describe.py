"""The figures and tables of an analysed chain, whatever its states stand for."""

import math
from collections import defaultdict

import numpy as np

from adaptctl.analysis.ergodicity.sensitivity import Sensitivity
from adaptctl.analysis.naming import Naming
from adaptctl.arrays import Table
from adaptctl.markov.closed_class import CONVERGED, ClosedClass
from adaptctl.markov.krylov import Enclosure
from adaptctl.markov.long_run import LongRun, are_converged
from adaptctl.markov.mixing import mixing
from adaptctl.progress import Progress, silent
from adaptctl.results.diagnosis.result import ClassFigures, ParameterEffect, StoredChain

COST_FIGURES = ("average_cost", "asymptotic_variance", "risk_sensitive_rate")
MAX_DESCRIBED = 12  # closed classes; the likeliest from the start
MAX_ROWS = 20_000  # of a table, for each class
MAX_LAW_SENSITIVITIES = 200
MAX_DRAWN_STATES, MAX_DRAWN_MOVES = 60, 400
SHOWN = 8  # items of a list in the summary


def describe_chain(
    run: LongRun,
    naming: Naming,
    gamma: float,
    has_costs: bool,
    progress: Progress = silent,
    steps: int = 0,
) -> StoredChain:
    """`steps` is the length of a run, against which the long run may be out of reach."""
    classes, labels = run.classes, run.classes.closed_in_order()
    likeliest = sorted(range(len(labels)), key=lambda k: -run.chances.get(labels[k], -1.0))
    numbers = likeliest[:MAX_DESCRIBED]
    pieces: dict[str, list[Table]] = defaultdict(list)
    described = []
    for number in numbers:
        writer = _ClassWriter(run, labels[number], naming, len(numbers))
        described.append(writer.describe(number, gamma, has_costs, progress))
        for name, table in writer.tables.items():
            rows = len(next(iter(table.values())))
            pieces[name].append({"closed_class": np.full(rows, number), **table})

    progress("Risk-sensitive rate", 0, None)
    costs = _cost_figures(run, run.risk_sensitive_rate(gamma) if has_costs else None)
    (average, variance, rate), errors, unmet = costs
    unconverged = [name for found in described for name in found.unconverged] + unmet
    if len(run.ends) > 1 and run.absorption.error > CONVERGED:
        errors["chance"] = run.absorption.error
        unconverged.append("chance")
    transient = np.flatnonzero(~classes.recurrent)
    return StoredChain(
        title="Markov chain",
        subject="matrix",
        gamma=gamma,
        joint_states=run.chain.size,
        primitive=bool(classes.primitive),
        ergodic=bool(classes.ergodic),
        exponent=naming.exponent(run) if classes.primitive else None,
        class_periods=classes.period[labels].tolist(),
        transient_count=len(transient),
        transient_examples=naming.state_names(transient[:SHOWN]),
        transient_steps=run.absorption.steps if run.absorption.error < 1e-3 else math.nan,
        smallest_probability=run.chain.smallest_probability(),
        has_costs=has_costs,
        second_eigenvalue=described[0].second_eigenvalue if len(labels) == 1 else 1.0,
        average_cost=average,
        asymptotic_variance=variance,
        risk_sensitive_rate=rate,
        reach=run.reach(steps) if has_costs else None,
        errors=errors,
        converged=not unconverged,
        unconverged=list(dict.fromkeys(unconverged)),
        reachable_classes=len(run.ends),
        classes=described,
        tables={
            name: {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
            for name, parts in pieces.items()
        }
        | _drawn_tables(run, naming, labels),
    )


def _drawn_tables(run: LongRun, naming: Naming, labels: list[int]) -> dict[str, Table]:
    """`moves` has a row for each move of a chain that is small enough to draw."""
    size = run.chain.size
    if size > MAX_DRAWN_STATES:
        return {}
    matrix = run.chain.dense()
    state, after = np.nonzero(matrix)
    if len(state) > MAX_DRAWN_MOVES:
        return {}
    homes, law = np.full(size, -1), np.zeros(size)
    for number, label in enumerate(labels):
        members = run.classes.members(label)
        homes[members], law[members] = number, run.closed_class(label).law
    moves = {
        "state": state,
        "name": np.array(naming.state_names(state), object),
        "closed_class": homes[state],
        "stationary": law[state],
        "next_state": after,
        "probability": matrix[state, after],
    }
    return {"moves": moves}


def _cost_figures(
    whole: LongRun | ClosedClass, rate: Enclosure | None
) -> tuple[list[float], dict[str, float], list[str]]:
    """The values, their error bounds, and the names of those whose bounds are too wide."""
    if rate is None:  # there are no costs
        return [math.nan] * 3, {}, []
    figures = (whole.average_cost, whole.asymptotic_variance, rate)
    met = are_converged(*figures, whole.deviation)
    return (
        [figure.value for figure in figures],
        {name: figure.error for name, figure in zip(COST_FIGURES, figures, strict=True)},
        [name for name, close in zip(COST_FIGURES, met, strict=True) if not close],
    )


class _ClassWriter:
    """One closed class. It shares the work allowed for sensitivities with `sharers`."""

    def __init__(self, run: LongRun, label: int, naming: Naming, sharers: int) -> None:
        self.run, self.label, self.naming, self.sharers = run, label, naming, sharers
        self.closed: ClosedClass = run.closed_class(label)
        self.members = run.classes.members(label)
        self.tables: dict[str, Table] = {}

    def describe(
        self, number: int, gamma: float, has_costs: bool, progress: Progress
    ) -> ClassFigures:
        closed, run = self.closed, self.run
        progress("Stationary distribution", 0, None)
        marginals = self.naming.marginals(self.members, closed.law)
        progress("Risk-sensitive rate", 0, None)
        class_rate = run.class_rate(self.label, gamma) if has_costs else None
        progress("Poisson equation", 0, None)
        (average, variance, rate), errors, unconverged = _cost_figures(closed, class_rate)
        progress("Second eigenvalue", 0, None)
        second = closed.second_eigenvalue(1e-12 if run.chain.size < 100_000 else 1e-7)
        errors |= {"invariant_law": closed.law_error, "second_eigenvalue": second.error}
        unconverged += [k for k in ("invariant_law", "second_eigenvalue") if errors[k] > CONVERGED]
        progress("Mixing", 0, None)
        curve = mixing(closed, second.value)
        self.tables["law"] = law = self._law_table(has_costs)
        self.tables["mixing"] = {"step": curve.steps, "distance": curve.distance}
        return ClassFigures(
            number=number,
            states=len(self.members),
            period=closed.period,
            chance=run.chances.get(self.label, 0.0),
            method="elimination" if closed.eliminated else "iteration",
            marginals=marginals,
            average_cost=average,
            asymptotic_variance=variance,
            risk_sensitive_rate=rate,
            likeliest=dict(zip(law["name"][:SHOWN], law["probability"], strict=False)),
            second_eigenvalue=second.value,
            mixing_time=curve.time,
            mixing_time_is=curve.kind,
            sensitivities=self._sensitivities(has_costs, progress),
            errors=errors,
            unconverged=unconverged,
        )

    def _law_table(self, has_costs: bool) -> Table:
        law = self.closed.law
        top = np.argpartition(law, -min(MAX_ROWS, len(law)))[-MAX_ROWS:]
        top = top[np.lexsort((top, -law[top]))]
        table = {
            "state": self.members[top],
            "name": np.array(self.naming.state_names(self.members[top]), object),
            "probability": law[top],
        }
        return table | ({"poisson": self.closed.poisson_solution[top]} if has_costs else {})

    def _sensitivities(self, has_costs: bool, progress: Progress) -> list[ParameterEffect]:
        """The cost's for every parameter; the distribution's for as many as the work allows."""
        run, closed = self.run, self.closed
        found = Sensitivity(run, self.label, self.naming.parameters)
        ids = found.ids[:MAX_ROWS]
        moves, errors = np.full((2, len(ids)), math.nan)
        allowance = run.effort.iteration / 4 / self.sharers
        tolerance = 1e-13 if closed.chain.size < 100_000 else 1e-5
        for place in range(min(len(ids), MAX_LAW_SENSITIVITIES)):
            if allowance <= 0 or closed.law_error > CONVERGED:
                break
            progress("Sensitivities", 0, None)
            before = closed.work_done
            change, errors[place] = found.law(place, tolerance)
            moves[place] = np.abs(change).sum() / 2
            allowance -= closed.work_done - before + 5 * run.chain.work
        table = {
            "parameter": np.array(self.naming.parameter_names(ids), object),
            "value": found.value[:MAX_ROWS],
            **({"cost": found.cost[:MAX_ROWS]} if has_costs else {}),
            "law": moves,
            "law_error": errors,
        }
        if not has_costs:
            order = np.argsort(-moves, kind="stable")
            table = {key: column[order] for key, column in table.items()}
        self.tables["sensitivity"] = table
        rows = range(min(SHOWN, len(ids)))
        return [ParameterEffect(**{key: table[key][k] for key in table}) for k in rows]
