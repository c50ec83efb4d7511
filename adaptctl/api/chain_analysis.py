"""`analyse_chain`: the long run of a user's own stochastic matrix."""

import math
from typing import Any

import numpy as np

from adaptctl.analysis.naming import MatrixNaming
from adaptctl.errors import InputError
from adaptctl.markov.long_run import LongRun
from adaptctl.markov.matrix import matrix_chain
from adaptctl.model import checks
from adaptctl.model.names import arranged, axis_of, first_named, full_names, labels_of
from adaptctl.results.diagnosis.chain import ChainAnalysis


def analyse_chain(
    matrix: Any,
    costs: Any = None,
    *,
    start: Any = None,
    gamma: float = math.inf,
    states: Any = None,
) -> ChainAnalysis:
    """Analyse a row-stochastic matrix: an array, nested lists or a SciPy sparse matrix.

    `costs` has one number for each state or for each transition, `start` is the first state's
    distribution (uniform by default), `gamma` is the risk tolerance, and `states` are names.
    DataFrames, Series and mappings are matched by name, and give the names if none are stated.
    """
    labels = [*labels_of(matrix), *labels_of(costs)]
    states = first_named(*labels) if states is None else states
    if any(labels):
        square = [axis_of(states, *labels)] * 2
        matrix, costs = arranged(matrix, square, "matrix", True), arranged(costs, square, "costs")
    chain = matrix_chain(matrix, costs, states)
    states = full_names(start, chain.size) if states is None else states
    if not isinstance(gamma, int | float | np.number) or not abs(gamma) > 0:
        raise InputError(f"gamma: should be a number other than 0, or inf, not {gamma!r}")
    law = np.full(chain.size, 1 / chain.size)
    if start is not None:
        law = checks.law(start, "start", range(chain.size) if states is None else list(states))  # type: ignore[arg-type]
    run = LongRun(chain, law)
    return ChainAnalysis(run, MatrixNaming(run, states), float(gamma), costs is not None)
