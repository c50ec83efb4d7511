"""Policies are ranked by the criterion that the scenario has, against the best graph."""

import itertools
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import adaptctl
from adaptctl import Categorical, Costs, Gaussian, Model, Scenario
from adaptctl.analysis.closed_loop import frozen_loop
from tests.comparison.plants import renewal_cost, wearing
from tests.models import random_model

CASES = Path(__file__).parents[1] / "cases"
QUICK = {"compare.episodes": 0, "compare.steps": 20_000}
UNTUNED = {"horizon": math.inf, "window": "full"}
SCREENING = {"yearly": 8.235689, "every-2": 7.674512, "every-5": 11.340554}


def words(result):
    return " ".join(repr(result).split())


def test_the_press_gets_a_small_graph_near_the_bound_with_no_settings(tmp_path):
    result = adaptctl.compare("maintenance", QUICK)
    assert result.export.nodes <= 5 and result.export.value < 1.005 * result.bound
    assert "smallest graph within 1% of the best" in words(result)
    table = pd.read_csv(result.save(tmp_path / "out", report=False) / "policy-graph.csv")
    model, costs = result.scenario.model, {"run": [0, 4], "repair": [10, 10]}
    chain, paid = np.zeros((result.export.nodes, 2) * 2), np.zeros((result.export.nodes, 2))
    for node, control, output, after in table.itertuples(index=False):
        u, y = model.controls.index(control), model.outputs.index(output)
        chain[node, :, after] += model.transition[u] * model.emission[u, :, y]
        paid[node] = costs[control]
    law = np.linalg.matrix_power(chain.reshape(paid.size, -1), 4096)[0]
    assert law @ paid.ravel() == pytest.approx(result.policy("greedy").value, abs=1e-9)


def test_screening_is_ranked_by_its_discounted_cost():
    result = adaptctl.compare(CASES / "screening.toml", QUICK)
    assert result.criterion == "discounted_cost"
    assert {name: result.policy(name).value for name in SCREENING} == pytest.approx(SCREENING)
    assert result.policy("every-2").saving == pytest.approx(8.235689 - 7.674512, abs=2e-6)
    assert 3.9406 < result.bound <= result.best.value < 3.9408


def leaking(gamma=math.inf, **tables):
    """Each step costs 1 and ends with chance 0.2, or in a hurry costs 2 and ends with 0.5."""
    moves = [[[0.8, 0.2], [0, 1]], [[0.5, 0.5], [0, 1]]]
    model = Model(moves, [[1], [1]], [1, 0], controls=["walk", "hurry"])
    rules = {name: {"control": name, "every": 1} for name in model.controls}
    costs = Costs.of([[1, 0], [2, 0]])
    return Scenario(model, costs, controller={"gamma": gamma}, rules=rules, **tables)


@pytest.mark.parametrize("gamma", [math.inf, 10.0, -3.0])
def test_where_every_policy_ends_the_total_is_that_of_a_geometric_number_of_steps(gamma):
    def total(cost, ends):
        growth = math.exp(cost / gamma)
        risky = gamma * math.log(ends * growth / (1 - (1 - ends) * growth))
        return cost / ends if math.isinf(gamma) else risky

    result = adaptctl.compare(leaking(gamma), QUICK)
    walk, hurry = total(1, 0.2), total(2, 0.5)
    assert (result.criterion, result.criterion_gamma) == ("total_cost", gamma)
    assert [row.value for row in result.policies[1:]] == pytest.approx(
        [min(walk, hurry), walk, hurry]
    )


@pytest.mark.parametrize("gamma", [math.inf, 0.7])
def test_a_random_window_policy_has_the_discounted_cost_of_all_its_paths(gamma):
    rng = np.random.default_rng(3)
    model, step, discount = random_model(rng, 2, 2, 2), rng.random((2, 2)), 0.05
    settings = {"horizon": 2, "window": 2, "temperature": 0.5, "gamma": gamma}
    loop = frozen_loop(Scenario(model, Costs.of(step, discount=discount), controller=settings))
    tables = [*loop.controller.opening, loop.controller.policy]
    paths = [(model.initial[x], 0.0, x, 0) for x in range(2)]
    for k in range(5):
        law = tables[min(k, 2)]
        paths = [
            (
                p * law[code, u] * model.transition[u, x, j] * model.emission[u, j, y],
                paid + discount**k * step[u, x],
                j,
                (4 * code + 2 * u + y) % 16,
            )
            for p, paid, x, code in paths
            for u, j, y in itertools.product(range(2), repeat=3)
        ]
    chance, paid = np.array(paths).T[:2]
    expected = chance @ paid if math.isinf(gamma) else gamma * np.log(chance @ np.exp(paid / gamma))
    assert loop.evaluate().measure(loop.objective).value == pytest.approx(expected, abs=4e-7)


@pytest.mark.parametrize("trouble", [{"missing": 1e-9}, {"timing": {"output": {"loss": 1e-9}}}])
def test_simulated_episodes_agree_with_the_exact_discounted_cost(trouble):
    rng = np.random.default_rng(5)
    model, costs = random_model(rng, 3, 2, 2), Costs.of(rng.random((2, 3)), discount=0.8)
    exact = adaptctl.compare(Scenario(model, costs), QUICK).policy("greedy")
    settings = QUICK | {"compare.level": 0.999, "compare.steps": 60_000}
    found = adaptctl.compare(Scenario(model, costs, **trouble), settings).policy("greedy")
    low, high = found.value_interval
    assert (exact.method, found.method) == ("exact", "simulated")
    assert 0.7 * exact.value < low < exact.value < high < 1.3 * exact.value


def test_savings_are_in_the_rate_at_a_finite_gamma_or_say_that_they_are_not():
    rules = {"calendar": {"control": "repair", "every": 15}}
    scenario = wearing(controller=UNTUNED | {"gamma": 8.0}, rules=rules)
    result = adaptctl.compare(scenario, QUICK)
    greedy, calendar = result.policy("greedy"), result.policy("calendar")
    assert greedy.saving == pytest.approx(calendar.risk_sensitive_rate - greedy.risk_sensitive_rate)
    assert result.bound == result.rate_lower_bound <= greedy.value
    lossy = adaptctl.compare(scenario, QUICK | {"model.missing": 0.1})
    assert lossy.policy("calendar").value == pytest.approx(renewal_cost(15, 0.05, 8))
    assert "ranked by their expected average cost" in words(lossy)
    assert "" in set(lossy.to_pandas("policy_graph").output)


def test_change_detection_reads_the_raw_readings():
    result = adaptctl.compare(CASES / "change-detection.toml", {"compare.episodes": 0})
    assert 0.00119 < result.bound <= 0.001205 and result.export.value < 0.00124
    assert result.policy("shiryaev").value < 0.00135  # on one bit of each reading, 0.0018


def test_a_recommendation_tells_readings_of_one_cell_apart():
    scenario = wearing(emission=Gaussian([0, 1]), controller=UNTUNED)
    roles = {"control": [0], "timing": "control-first"}
    near, far = (adaptctl.recommend(scenario, [reading], **roles) for reading in (4.0, 7.0))
    assert near.sequences[0].q[0] - near.sequences[0].q[1] < np.subtract(*far.sequences[0].q) - 0.1
    assert far.control == "repair" and "smallest graph within 1%" in words(far)


def test_studies_rank_by_the_discounted_cost():
    varied = {"study.vary": {"controller.rule": list(SCREENING)}}
    exact = adaptctl.study(CASES / "screening.toml", varied | {"study.mode": "exact"})
    assert (exact.objective, exact.best) == ("discounted_cost", 1)
    assert exact.to_pandas().discounted_cost.tolist() == pytest.approx(list(SCREENING.values()))
    varied |= {"run.steps": 400, "study.confidence": 0.999, "study.diagnostics": False}
    varied |= {"study.baseline": False}
    simulated = adaptctl.study(CASES / "screening.toml", varied, replicates=300, workers=1)
    assert simulated.objective == "discounted_cost"
    for cell, value in zip(simulated.cells, SCREENING.values(), strict=True):
        assert 0.5 * value < cell["discounted_cost_low"] < value < cell["discounted_cost_high"]


def test_a_simulated_study_says_that_it_cannot_rank_at_a_finite_gamma():
    study = {"vary": {"controller.rule": ["walk", "hurry"]}, "baseline": False}
    scenario = leaking(10.0, study=study, run={"steps": 200})
    exact = adaptctl.study(scenario, {"study.mode": "exact"})
    assert (exact.objective, exact.unranked_criterion) == ("risk_sensitive_cost", None)
    simulated = adaptctl.study(scenario, {"study.diagnostics": False}, replicates=4, workers=1)
    assert simulated.objective == "total_cost"
    assert "cannot be ranked by the scenario's risk-sensitive total cost" in words(simulated)


@pytest.mark.parametrize("discount", [1.0, 0.9])
def test_a_rule_that_applies_a_forbidden_control_costs_inf(discount):
    model = Model(
        [[[0.9, 0.1], [0, 1]], [[1, 0], [1, 0]]], np.eye(2), [1, 0], controls=["go", "fix"]
    )
    costs, rules = (
        Costs.of([[0, math.inf], [3, 3]], discount=discount),
        {"control": "fix", "every": 3},
    )
    result = adaptctl.compare(Scenario(model, costs, rules={"calendar": rules}), QUICK)
    assert result.policy("calendar").value == math.inf and "nan" not in words(result)
    assert result.policy("greedy").value == pytest.approx(3 / 11 if discount == 1 else 2.7 / 1.09)
    assert result.plots()


def test_the_graph_is_planned_for_the_outputs_that_go_missing():
    """Nearly blind, it must repair by the calendar; a graph that waits for a sign would not."""
    plant = wearing(repair=2.0, emission=Categorical(np.eye(2)))
    result = adaptctl.compare(
        Scenario(plant.model, plant.costs, missing=0.99), QUICK | {"compare.steps": 100_000}
    )
    ages = np.arange(1, 200)
    by_calendar = (2 + np.cumsum(1 - 0.95 ** (ages - 1)) - (1 - 0.95 ** (ages - 1))) / ages
    assert result.policy("greedy").value == pytest.approx(by_calendar.min(), rel=0.05)
    assert result.export.average_cost == result.policy("greedy").average_cost
