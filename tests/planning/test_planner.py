import subprocess
import sys

import numpy as np
import pytest

from adaptctl.errors import InputError
from adaptctl.loop.simulation import Simulation
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model
from adaptctl.planning import moving_horizon as planner_module
from adaptctl.planning.exact.value_iteration import ExactPlanner
from adaptctl.planning.lookahead import new_lookahead, q_values
from adaptctl.planning.moving_horizon import Planner
from adaptctl.planning.problem import new_problem
from adaptctl.scenario.load import load
from adaptctl.state import restore, snapshot
from tests.models import MACHINE, MACHINE_COSTS, random_costs, random_model, random_rows
from tests.planning.belief_tree import tree_q

GAMMAS = [np.inf, 1e12, 20.0, 1.0, 0.025, -1.0, -0.025]


def q_of(problem, plan, beliefs):
    return q_values(problem, new_lookahead(problem, plan.vectors), beliefs)


def hard_problem(seed=0):
    """Guess a slowly moving state from weak evidence."""
    model = random_model(np.random.default_rng(seed), 4, 4, 4)
    sticky = Model(0.9 * np.eye(4) + 0.1 * model.transition, model.emission)
    return new_problem(sticky, Costs.of(1 - np.eye(4)), 6, 10.0)


def test_an_exact_plan_gives_the_published_q():
    problem = new_problem(MACHINE, MACHINE_COSTS, 4, 5.0)
    plan = Planner(problem).plan()
    assert (plan.exact, plan.gap) == (True, 0)
    assert q_of(problem, plan, [[0.5, 0.5]])[0] == pytest.approx([4.326055219580, 4.318169445303])


@pytest.mark.parametrize("gamma", GAMMAS)
@pytest.mark.parametrize("seed", range(4))
def test_the_gap_of_a_point_based_plan_holds_at_every_belief(seed, gamma):
    rng = np.random.default_rng(seed)
    model = random_model(rng, 4, 2, 2, zeros=0.4 * (seed % 2))
    costs = random_costs(rng, 4, 2, 2, discount=0.8 if seed > 1 else 1.0)
    problem = new_problem(model, costs, 4, gamma)
    planner = Planner(problem, "point-based")
    beliefs = np.vstack([random_rows(rng, (3, 4), zeros=0.3), np.eye(4)[:2]])
    truth = [tree_q(model, costs, 4, np.inf if gamma > 1e9 else gamma, b) for b in beliefs]
    for _ in range(2):
        plan = planner.plan()
        excess = q_of(problem, plan, beliefs) - truth
        assert not plan.exact
        assert excess.min() > -1e-9
        assert excess.max() < plan.gap + 1e-9
        assert plan.gap < problem.scale.total_span / 2
        assert excess.mean() < 0.01 * costs.span


def test_past_the_budget_exact_refuses_and_auto_goes_on():
    with pytest.raises(InputError, match=r"controller\.budget"):
        Planner(hard_problem(), "exact", budget=1000).plan()
    assert not Planner(hard_problem(), budget=1000).plan().exact


def test_a_replan_takes_up_the_new_model():
    rng = np.random.default_rng(5)
    costs, other = random_costs(rng, 3, 2, 2), random_model(rng, 3, 2, 2)
    problem = new_problem(random_model(rng, 3, 2, 2), costs, 4, 2.0)
    planner = Planner(problem, "point-based")
    planner.plan()
    problem.transition[:], problem.emission[:] = other.transition, other.emission
    q = q_of(problem, planner.plan(), [other.initial])[0]
    assert q == pytest.approx(tree_q(other, costs, 4, 2.0, other.initial), abs=1e-3)


def test_replans_past_the_budget_seldom_try_the_exact_dp_and_return_to_it(monkeypatch):
    budgets, plan = [], ExactPlanner.plan
    monkeypatch.setattr(
        ExactPlanner, "plan", lambda self, n: budgets.append(self.budget) or plan(self, n)
    )
    monkeypatch.setattr(Planner, "_sweeper", Sweeps())
    problem = hard_problem()
    planner = Planner(problem, budget=5_000_000)
    assert not any(planner.plan().exact for _ in range(100))
    assert sum(budgets) < 1.2 * budgets[0]
    problem.transition[:] = 1 / 4
    assert [planner.plan().exact for _ in range(40)][-2:] == [True, True]


class Sweeps:
    def plan(self, done, exact, earlier_plans):
        return exact, 1.0


def test_a_run_of_costly_exact_plans_turns_point_based(monkeypatch):
    problem = hard_problem()._replace(horizon=3)
    exact = ExactPlanner(problem)
    exact.plan(2)
    monkeypatch.setattr(planner_module, "DEFAULT_BUDGET", 2 * exact.work)
    monkeypatch.setattr(planner_module, "FULL_PLANS", 1.25)
    planner = Planner(problem)
    assert [planner.plan().exact for _ in range(5)] == [True, True, True, False, False]


def test_work_that_explodes_is_left_early_and_work_that_levels_off_is_finished():
    problem = hard_problem()._replace(horizon=30)
    blind = ExactPlanner(problem, 50_000_000)
    done = blind.plan(30)
    assert done < 30
    assert ExactPlanner(problem, blind.work, predicts=True).plan(30) < done
    level = new_problem(MACHINE, MACHINE_COSTS, 30, np.inf)
    blind = ExactPlanner(level)
    blind.plan(30)
    assert ExactPlanner(level, 2 * blind.work, predicts=True).plan(30) == 30


def test_a_learner_spaces_only_its_approximate_plans():
    def plans(**settings):
        loop = Simulation(load("machine-repair", settings), engine="simpy")
        loop.advance(3000)
        return loop.parts.controller.plans

    rough = {"controller.planner": "point-based"}
    assert plans(**rough) < plans() / 2
    assert plans(**rough, **{"estimator.memory": 40}) > 3 * plans(**rough)


def test_a_restored_planner_repeats_exactly():
    problem = hard_problem()
    first, second = Planner(problem, budget=100_000), Planner(problem, budget=100_000)
    for _ in range(3):
        first.plan()
    restore(second.memory, snapshot(first.memory))
    for seed in range(1, 5):
        problem.transition[:] = hard_problem(seed).transition
        one, other = first.plan(), second.plan()
        assert np.array_equal(one.vectors, other.vectors)
        assert one.gap == other.gap


def test_exact_planning_never_imports_the_point_based_code():
    code = "import sys, adaptctl.planning.finite_horizon\n"
    code += "sys.exit('point_based' in str(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
