"""The factored step of a dense model, against products of its matrices."""

import math

import numpy as np
import pytest

from adaptctl._numba.jit import kernel
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model
from adaptctl.model.moves import Moves
from adaptctl.planning.dense_steps import dense_steps, refresh
from adaptctl.planning.lookahead import new_lookahead, q_values
from adaptctl.planning.point_based.fast_informed_bound import informed_stages, informed_step
from adaptctl.planning.point_based.successors import Factors
from adaptctl.planning.problem import new_problem, stage_weights
from adaptctl.policies.information_state import absorb, new_information, remember
from tests.models import random_model, random_rows

STATES = 18


@pytest.mark.parametrize("gamma", [np.inf, 0.7, -2.0])
def test_q_and_sigma_follow_the_newest_model(gamma):
    rng = np.random.default_rng(3)
    step, model = rng.random((2, STATES, STATES)), random_model(rng, STATES, 2, 5, zeros=0.2)
    problem = new_problem(random_model(rng, STATES, 2, 5), Costs.of(step), 1, gamma)
    dense = dense_steps(problem)
    problem.transition[:], problem.emission[:] = model.transition, model.emission
    refresh(dense, problem)

    ahead, beliefs = new_lookahead(problem, rng.random((7, STATES))), random_rows(rng, (3, STATES))
    q = q_values(problem, ahead._replace(dense=dense), beliefs)
    assert q == pytest.approx(q_values(problem, ahead, beliefs), rel=1e-12)

    information, sigma = new_information(beliefs[0], 0, False)._replace(dense=dense), beliefs[0]
    for u, y in (0, 4), (1, 5), (1, 0):  # cell 5 is a missing output
        remember(information, u, y)
        absorb(problem, ahead.weight, information, 1, True)
        sigma = sigma @ (model.transition[u] * np.exp(step[u] / gamma))
        sigma = sigma * (model.emission[u, :, y] if y < 5 else 1.0)
        assert information.sigma == pytest.approx(sigma / sigma.sum(), rel=1e-12)


def test_a_state_that_underflows_is_kept_in_logarithms():
    emission = np.tile([0.5, 0.5, 0.0], (STATES, 1))
    emission[0] = 1e-200, 0.5, 0.5
    model = Model(np.eye(STATES), emission)
    everything = Moves.of(np.ones((1, STATES, STATES))), np.ones((1, STATES, 3), bool)
    problem = new_problem(model, Costs.zero(1, STATES), 1, np.inf, everything)
    information = new_information(model.initial, 0, False)._replace(dense=dense_steps(problem))
    assert information.dense
    compiled = kernel(absorb)  # where the logarithm of 0 is no error
    for y in 0, 0, 2:
        remember(information, 0, y)
        compiled(problem, stage_weights(problem, 0)[0], information, 1, True)
        assert information.in_logs[0] == (information.sigma[0] < 1e-280)
    assert information.sigma[0] == 1


def test_risky_costs_of_the_output_do_not_factor():
    rng = np.random.default_rng(0)
    model, costs = random_model(rng, STATES, 2, 2), Costs.of(rng.random((2, STATES, STATES, 2)))
    assert dense_steps(new_problem(model, costs, 1, np.inf))
    assert not dense_steps(new_problem(model, costs, 1, 1.0))


@pytest.mark.parametrize("gamma", [math.inf, 2.0, -2.0])
def test_the_informed_bound_is_the_same_by_matrix_products(gamma):
    rng = np.random.default_rng(0)
    costs = Costs.of(rng.random((2, 5, 5)), discount=0.9)
    problem = new_problem(random_model(rng, 5, 2, 3), costs, 4, gamma)
    factors, ahead = Factors(problem), problem.final[None]
    assert factors.dense_moves(0) is not None
    found = informed_stages(problem, range(4), ahead, factors)
    for stage in reversed(range(4)):
        ahead = informed_step(problem, stage_weights(problem, stage), ahead)
        assert found[stage] == pytest.approx(ahead, rel=1e-12)
