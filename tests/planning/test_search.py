from dataclasses import replace

import numpy as np
import pytest

from adaptctl.analysis.solving.contract import Question
from adaptctl.analysis.solving.staged import StagedPlan
from adaptctl.errors import InputError
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model
from adaptctl.planning.exact.value_iteration import ExactPlanner
from adaptctl.planning.finite_horizon import solve_finite
from adaptctl.planning.infinite_horizon import improved_by_endless, solve_discounted
from adaptctl.planning.problem import new_problem
from tests.models import MACHINE, MACHINE_COSTS, random_costs, random_model, random_rows
from tests.planning.belief_tree import tree_q


@pytest.mark.parametrize("gamma", [np.inf, 20.0, 1.0, 0.025, -1.0, -0.025])
@pytest.mark.parametrize("seed", range(6))
def test_the_bounds_hold_at_every_belief_and_close_at_the_start(seed, gamma):
    rng = np.random.default_rng(seed)
    model = random_model(rng, 4, 2, 2, zeros=0.4 * (seed % 2))
    costs = random_costs(rng, 4, 2, 2, discount=0.8 if seed > 2 else 1.0)
    problem = new_problem(model, costs, 4, gamma)
    beliefs = np.vstack([model.initial, random_rows(rng, (2, 4), zeros=0.3), np.eye(4)[:1]])
    truth = np.array([tree_q(model, costs, 4, gamma, belief) for belief in beliefs])
    for effort in (1e-5, 0.1):
        solved = solve_finite(problem, model.initial, 1e-7, "point-based", effort=effort)
        assert (solved.lower_q(beliefs) < truth + 1e-9).all()
        assert (solved.q(beliefs) > truth - 1e-9).all()
    assert solved.bounds(model.initial) == pytest.approx([truth[0].min()] * 2, abs=2e-7)


def test_the_search_goes_on_from_the_exact_stages():
    rng = np.random.default_rng(1)
    model, costs = random_model(rng, 4, 2, 3), random_costs(rng, 4, 2, 3, discount=0.9)
    problem = new_problem(model, costs, 5, 3.0)
    exact = ExactPlanner(problem)
    exact.plan(2)
    solved = solve_finite(problem, model.initial, 1e-8, budget=exact.work + 1)
    assert solved.search.layers == 4  # it foresees that the stages after the first will not fit
    truth = tree_q(model, costs, 5, 3.0, model.initial).min()
    assert solved.bounds(model.initial) == pytest.approx([truth, truth], abs=2e-8)


@pytest.mark.parametrize("seed", range(6))
def test_endless_bounds_enclose_the_value_of_a_long_exact_horizon(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng, 2, 3, 3, zeros=0.2)
    costs = Costs.of(rng.uniform(-1, 2, (3, 2, 2, 3)), discount=[0.0, 0.5, 0.8][seed % 3])
    beliefs = np.vstack([model.initial, random_rows(rng, (5, 2)), np.eye(2)])
    truth = solve_finite(new_problem(model, costs, 120, np.inf), model.initial, 0).q(beliefs)
    for effort in (1e-6, 1.0):
        solved = solve_discounted(model, costs, model.initial, 1e-4, effort)
        assert (solved.lower_q(beliefs) < truth + 1e-8).all()
        assert (solved.q(beliefs) > truth - 1e-8).all()
    lower, upper = solved.bounds(model.initial)
    assert upper - lower <= 1e-4
    assert not solved.exact


def test_an_endless_horizon_needs_a_discount():
    with pytest.raises(InputError, match=r"cost\.discount"):
        solve_discounted(MACHINE, MACHINE_COSTS, MACHINE.initial, 1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_an_endless_plan_cut_short_keeps_true_bounds(seed):
    rng = np.random.default_rng(seed)
    model = Model(random_rows(rng, (2, 7, 7), zeros=0.6), random_rows(rng, (7, 2)))
    costs = Costs.of(rng.random((2, 7)), rng.random(7) * seed, discount=0.6)
    problem = new_problem(model, costs, 7, np.inf)
    exact = solve_finite(problem, model.initial, 1e-9, "exact")
    poor = solve_finite(problem, model.initial, 1e-9, "point-based", effort=1e-9)
    poor = replace(poor, later=[(vectors + 1, controls) for vectors, controls in poor.later])
    cut = improved_by_endless(poor, model, costs, model.initial, 1e-4, effort=0.01)
    beliefs = random_rows(rng, (20, 7), zeros=0.5)
    assert (cut.lower_q(beliefs) <= exact.q(beliefs) + 1e-12).all()
    assert (exact.q(beliefs) <= cut.q(beliefs) + 1e-12).all()
    low, high = cut.bounds(model.initial)
    plan = StagedPlan(Question(model, costs, 7, np.inf, model.initial), cut)
    totals = plan.episode_costs(model.initial, 4000, seed)
    assert high - low < 0.15 and totals.mean() < high + 4 * totals.std() / np.sqrt(totals.size)
