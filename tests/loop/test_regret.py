"""Regret against closed forms and exact chain figures, on plants of our own."""

import math

import numpy as np
import pytest

import adaptctl
from adaptctl import Costs, Model, Scenario
from adaptctl.analysis.regret import referee
from tests.models import random_rows

NEUTRAL = {"controller.gamma": math.inf, "run.engine": "compiled"}
INFORMED = NEUTRAL | {"controller.method": "informed", "run.steps": 60_000}
OPTIMUM = 0.41538  # of machine-repair


def arms(gamma=math.inf, **tables):
    """One state, and two gambles: a sure 1, or even odds of 0 and 3."""
    model = Model(np.ones((2, 1, 1)), [[0.5, 0.5]], controls=["sure", "gamble"])
    costs = Costs.of([[[[1, 1]]], [[[0, 3]]]])
    return Scenario(model, costs, controller={"method": "random", "gamma": gamma}, **tables)


@pytest.mark.parametrize("gamma", [math.inf, 2.0, -0.5])
def test_each_worse_gamble_adds_the_gap_in_certainty_equivalents(gamma):
    gamble = 1.5 if math.isinf(gamma) else gamma * math.log((1 + math.exp(3 / gamma)) / 2)
    result = adaptctl.run(arms(gamma), {"run.steps": 300})
    assert result.optimum == pytest.approx(min(1, gamble))
    assert result.regret == pytest.approx(abs(gamble - 1) * result.controller.uses[int(gamble > 1)])
    assert result.to_pandas("diagnostics")["regret"].iloc[-1] == result.regret


def test_thinned_steps_stand_for_the_others(monkeypatch):
    monkeypatch.setattr(referee, "DENSE_STEPS", (1024, 1024))
    rules = {"alternate": {"control": "gamble", "every": 2}}
    settings = {"controller.method": "rule", "controller.rule": "alternate", "run.steps": 30_000}
    assert adaptctl.run(arms(rules=rules), settings).regret == pytest.approx(7500, rel=0.03)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"horizon": 30, "window": 1, "temperature": 0}, "window"),
        ({"horizon": 1, "window": 3, "temperature": 0}, "horizon"),
        ({"horizon": 30, "window": 5, "temperature": 2}, "exploring"),
    ],
)
def test_regret_is_the_exact_excess_cost_and_goes_to_its_cause(settings, cause):
    settings = INFORMED | {f"controller.{key}": value for key, value in settings.items()}
    result = adaptctl.run("machine-repair", settings)
    exact = adaptctl.diagnose("machine-repair", settings).average_cost
    assert result.optimum == pytest.approx(OPTIMUM, abs=1e-4)
    assert result.regret / result.steps == pytest.approx(exact - OPTIMUM, rel=0.05)
    causes = vars(result.regret_causes)
    assert sum(causes.values()) == pytest.approx(result.regret)
    assert causes[cause] > 0.85 * result.regret and causes["learning"] == 0


def test_a_wrong_guess_is_charged_to_learning():
    frozen = {"estimator.method": "none", "controller.temperature": 0, "run.steps": 5000}
    result = adaptctl.run("machine-repair", NEUTRAL | frozen)
    assert result.regret_causes.learning > 0.8 * result.regret > 1000


def test_without_outputs_the_optimum_is_the_best_calendar():
    result = adaptctl.run("machine-repair", INFORMED | {"model.missing": 1.0})
    run, repair = adaptctl.load("machine-repair").model.transition

    def calendar(runs):
        cycle = repair @ np.linalg.matrix_power(run, runs)
        before_repair = np.linalg.matrix_power(cycle, 200)[0]
        worn = [(before_repair @ repair @ np.linalg.matrix_power(run, k))[1] for k in range(runs)]
        return (3 + 2 * sum(worn)) / (runs + 1)

    assert result.optimum == pytest.approx(min(map(calendar, range(1, 30))), rel=1e-3)
    excess = result.average_cost - result.optimum
    assert result.regret / result.steps == pytest.approx(excess, abs=0.04)


def test_a_study_has_each_run_s_regret_and_curves_with_bands():
    settings = NEUTRAL | {"run.steps": 2000, "study.objective": "regret"}
    grid = {"controller.temperature": [3.0, 0.2]}
    study = adaptctl.study("machine-repair", settings, vary=grid, replicates=4, workers=1)
    assert (study.objective, study.best) == ("regret", 1)
    runs, curves = study.to_pandas("runs"), study.to_pandas("regrets")
    assert runs["regret"][6] == pytest.approx(study.rerun(6).regret)
    ends = curves[curves["step"] == 2000]
    np.testing.assert_allclose(ends["regret"], runs.groupby("cell")["regret"].mean())
    assert (ends["regret_low"] < ends["regret"]).all() and next(iter(study.plots())) == "regrets"


class OwnMachine:
    """The machine of machine-repair, with its costs as given or with their labels swapped."""

    def __init__(self, swapped):
        self.model, self.swapped = adaptctl.load("machine-repair").model, swapped

    def reset(self, model, costs, rng):
        self.rng, self.state = rng, 0

    def step(self, control):
        cost = 3.0 if control else 2.0 * (self.state != self.swapped)
        self.state = int(self.rng.random() < self.model.transition[control, self.state, 1])
        return int(self.rng.choice(3, p=self.model.emission[control, self.state])), cost


@pytest.mark.parametrize("swapped", [False, True])
def test_predicted_and_realised_costs_part_when_labels_are_swapped(swapped):
    result = adaptctl.run("machine-repair", {"run.steps": 6000}, plant=OwnMachine(swapped))
    assert math.isnan(result.regret) and result.cost_check.parted == swapped
    assert ("have parted" in " ".join(str(result).split())) == swapped


@pytest.mark.parametrize("swapped", [False, True])
def test_an_agent_sees_when_its_costs_have_parted(swapped):
    agent, plant = adaptctl.Agent("machine-repair"), OwnMachine(swapped)
    plant.reset(None, None, np.random.default_rng(0))
    assert agent.cost_check() is None
    for _ in range(6000):
        output, cost = plant.step(plant.model.controls.index(agent.act()))
        agent.observe(output, cost=cost)
    assert agent.cost_check().parted == swapped


def test_without_a_proof_regret_is_against_the_best_policy_found_and_says_so():
    rng, states = np.random.default_rng(0), 8
    sticky = 0.8 * np.eye(states) + 0.2 * random_rows(rng, (3, states, states))
    model, costs = Model(sticky, random_rows(rng, (states, 6))), Costs.of(rng.random((3, states)))
    scenario = Scenario(model, costs, run={"steps": 60_000, "engine": "compiled"})
    best, random = (adaptctl.run(scenario, s) for s in ({}, {"controller.method": "random"}))
    assert random.approximate_regret and "best policy found" in str(random)
    excess = random.average_cost - best.average_cost
    assert random.regret / random.steps == pytest.approx(excess, rel=0.1)

    settings = {"controller.method": "random", "run.steps": 200}
    study = adaptctl.study(scenario.with_settings(settings), replicates=2, workers=1)
    assert "best policy found" in str(study)
    assert not adaptctl.run(arms(), {"run.steps": 10}).approximate_regret
