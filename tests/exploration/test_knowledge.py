"""The default learner with all that a model can state: ties, sensors, zeros and ends."""

import math

import numpy as np
import pytest

from adaptctl import (
    Agent,
    Categorical,
    Costs,
    Gaussian,
    InputError,
    Model,
    ParametricModel,
    Poisson,
    Scenario,
    run,
)
from adaptctl.loop.simulation import Simulation
from adaptctl.scenario.load import loads
from tests.models import MACHINE

PAID = Costs.of([[0, 2], [3, 3]])
TIED = """
[parameters]
wear = 0.07
slip = 0.2
[model]
states = ["good", "worn"]
controls = ["run", "repair"]
transition.run = [["rest", "wear"], [0, 1]]
transition.repair = [["rest", "wear"], ["rest", "wear"]]
emission = [["rest", "slip"], ["slip", "rest"]]
[cost]
step.run = [0, 2]
step.repair = [3, 3]
[estimator]
guess.parameters = {wear = 0.3, slip = 0.4}
"""
# The shortest way to the end is fast on a dry road, and slow on a wet one.
ROAD = Model(
    [[[0.5, 0.1, 0.4], [0.1, 0.85, 0.05]], [[0.7, 0.1, 0.2], [0.1, 0.7, 0.2]]],
    [[0.9, 0.1], [0.2, 0.8]],
    states=["dry", "wet", "home"],
    controls=["fast", "slow"],
    terminal=["home"],
)
ROAD_COSTS = Costs.of([[1, 1.5, 0], [1.1, 1.2, 0]])


def aging(life, slip):
    wear = 1 - math.exp(-1 / life)
    fresh = [1 - wear, wear]
    return Model([[fresh, [0, 1]], [fresh, fresh]], [[1 - slip, slip], [slip, 1 - slip]])


def curved():
    model = ParametricModel(aging, {"life": 14.0, "slip": 0.2})
    return Scenario(model, PAID, guess=model.at({"life": 3.0, "slip": 0.4}))


def several():
    sensors = {
        "lamp": Categorical([[0.8, 0.2], [0.3, 0.7]]),
        "heat": Gaussian([[300.0, 320.0], [290.0, 290.0]], 100.0),
        "knocks": Poisson([1.0, 3.0]),
    }
    return Scenario(Model(MACHINE.transition, sensors), PAID, estimator={"states": 2})


def road():
    return Scenario(ROAD, ROAD_COSTS, estimator={"states": 3})


def finished(scenario, steps):
    loop = Simulation(scenario, engine="compiled", episodes=True)
    return loop, loop.trace_until(steps)


@pytest.mark.parametrize("scenario", [lambda: loads(TIED), curved])
def test_a_run_learns_and_reports_named_parameters(scenario):
    result = run(scenario().with_settings({"run.steps": 3000, "run.baseline": False}))
    assert result.estimator == "bayesian" and len(result.parameters) == 2
    for name, found in result.parameters.items():
        assert abs(found.estimate - found.truth) < 3 * found.standard_error < 0.5 * found.truth
        assert name in str(result)
    moves = result.estimate.transition
    assert moves[0, 0, 1] == pytest.approx(moves[1, 1, 1]) and moves[0, 1, 0] == 0


def test_errors_are_binomial_where_states_are_seen():
    loop, trace = finished(
        Scenario(
            Model(MACHINE.transition, np.eye(2)),
            PAID,
            estimator={"blur": 0.3, "known": ["emission"]},
        ),
        4000,
    )
    posterior = loop.parts.estimator.posterior()
    visits = ((trace.output[:-1] == 0) & (trace.control[1:] == 0)).sum()
    p = posterior.model.transition[0, 0, 1]
    binomial = math.sqrt(p * (1 - p) / visits)
    assert posterior.standard_errors.transition[0, 0, 1] == pytest.approx(binomial, rel=0.05)


def test_several_sensors_are_learned_from_no_guess():
    loop, trace = finished(scenario := several(), 4000)
    posterior = loop.parts.estimator.posterior()
    misses = (
        posterior.model.emission - scenario.model.emission
    ) / posterior.standard_errors.emission
    assert np.isfinite(misses).mean() > 0.8 and np.nanmax(np.abs(misses)) < 4
    assert trace.cost[2000:].mean() < 0.45  # the lamp alone allows 0.42


def test_episodes_are_learned_from_no_guess():
    loop, _ = finished(road(), 6000)
    learned = loop.estimated_parameters().transition
    assert np.abs(learned - ROAD.transition)[[0, 1], [0, 1]].max() < 0.05
    assert loop.episodes.mean < 4.9  # always slow costs 5.75, always fast 6.9


@pytest.mark.parametrize("scenario", [curved, several, road])
def test_they_resume_exactly(scenario):
    scenario = scenario().with_settings({"estimator.buffer": 64})
    whole, (first, begun) = finished(scenario, 150)[1], finished(scenario, 77)
    second = Simulation(scenario, engine="compiled", episodes=True)
    second.restore(first.snapshot())
    assert np.array_equal(np.append(begun.cost, second.trace_until(150).cost), whole.cost)


def test_an_agent_learns_episodes_as_a_run_does():
    agent, trace = Agent(road()), finished(road(), 200)[1]
    for control, output, cost in zip(trace.control, trace.output, trace.cost, strict=True):
        assert agent.act() == ROAD.controls[control]
        if math.isnan(output):
            agent.end_episode(cost=cost)
        else:
            agent.observe(int(output), cost=cost)
    with pytest.raises(InputError, match="choose 'bayesian'"):
        Agent(Scenario(ROAD, ROAD_COSTS, estimator={"blur": 0.3, "method": "rml"}))


def breaking(wear, slip):
    runs = [[1 - wear, wear, 0], [0, 0.8, 0.2], [0, 0, 1]]
    shows = [[1 - slip, slip, 0], [slip, 1 - slip, 0], [0, 0, 1]]
    return Model([runs, [[1, 0, 0]] * 3], shows, initial=[1, 0, 0])


@pytest.mark.parametrize("sees_costs", [False, True])
def test_a_forbidden_control_is_used_where_zeros_allow_it(sees_costs):
    model, costs = breaking(0.1, 0.2), Costs.of([[0, 1, math.inf], [3, 3, 3]])
    estimator = {"sees_costs": sees_costs}
    trace = finished(Scenario(model, costs, guess=breaking(0.3, 0.4), estimator=estimator), 3000)[1]
    assert trace.cost.max() == 3 and trace.cost.mean() < 0.6  # always repairing costs 3


def test_a_run_says_why_it_avoids_a_control():
    costs = Costs.of([[0, 1, math.inf], [3, 3, 3]])
    result = run(Scenario(breaking(0.1, 0.2), costs, estimator={"blur": 0.3}, run={"steps": 50}))
    assert not result.forbidden and "cost of inf was never ruled out" in str(result)
