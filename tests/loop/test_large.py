"""Runs of large sparse models, against a small dense model that is all that they can reach."""

import numpy as np
import pytest
from scipy import sparse

import adaptctl
from adaptctl import Agent, Costs, Gaussian, InputError, Model, Scenario
from adaptctl.estimation.online import online_em
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.loop.parts import BuiltInEstimator
from adaptctl.loop.simulation import Simulation
from adaptctl.policies import large_model
from adaptctl.scenario.load import loads
from tests.models import random_rows

SMALL, LARGE = 16, 7100
RANDOM = {"controller": {"method": "random"}, "estimator": {"method": "online-em"}}


def small_model(seed, readings=False):
    """A ring on which each control has three moves."""
    rng, i = np.random.default_rng(seed), np.arange(SMALL)[:, None]
    transition = np.zeros((2, SMALL, SMALL))
    for u, steps in enumerate(([-2, -1, 0], [0, 1, 3])):
        transition[u, i, (i + steps) % SMALL] = random_rows(rng, (SMALL, 3))
    emission = Gaussian(rng.normal(i[:, 0]), np.ones(SMALL))
    return Model(transition, emission if readings else random_rows(rng, (SMALL, 3)))


def embedded(model, states=LARGE):
    """With many more states, which cannot be reached."""
    more, table = states - SMALL, model.sensing.emission
    moves = [
        sparse.block_diag([sparse.csr_array(own), sparse.eye_array(more)])
        for own in model.transition
    ]
    sensor = model.sensor.with_table(table[:, np.arange(states) % SMALL])
    return Model(moves, sensor, np.append(model.initial, np.zeros(more)))


def twins(readings=False, states=LARGE, learns=True, **tables):
    truth, guess = small_model(1, readings), small_model(2, readings) if learns else None
    step = np.random.default_rng(0).random((2, SMALL))
    wide = Costs.of(step[:, np.arange(states) % SMALL], discount=0.7)
    large = Scenario(
        embedded(truth, states), wide, guess=guess and embedded(guess, states), **tables
    )
    return Scenario(truth, Costs.of(step, discount=0.7), guess=guess, **tables), large


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    monkeypatch.setattr(large_model, "LEARNING_EFFORT", 0.002)
    monkeypatch.setattr(large_model, "LEAST_WAIT", 100)


@pytest.mark.parametrize(("readings", "states"), [(False, LARGE), (True, LARGE), (False, 120)])
def test_the_plant_and_the_estimate_are_those_of_the_dense_twin(readings, states):
    tables = RANDOM | {"run": {"steps": 400, "diagnostics": "off"}, "missing": 0.1}
    tables["estimator"] = {"method": "online-em", "known": ["transition.0[3]"], "screen": False}
    dense, large = (adaptctl.run(each) for each in twins(readings, states, **tables))
    assert large.average_cost == dense.average_cost
    moves = large.estimate.moves.diagonal_blocks()
    for u, expected in enumerate(dense.estimate.transition):
        own = slice(u * states, u * states + SMALL)
        assert moves[own, own].toarray() == pytest.approx(expected, abs=1e-12)
    assert large.estimate.emission[:, :SMALL] == pytest.approx(dense.estimate.emission, abs=1e-10)
    assert np.abs(dense.estimate.transition - dense.scenario.guess.transition).max() > 0.05


def test_a_finite_horizon_follows_the_estimate_as_the_dense_twin_does():
    controller = {"horizon": 2, "window": "full", "temperature": 0.1, "planner": "exact"}
    pair = twins(controller=controller, estimator={"method": "online-em"})
    dense, large = (Simulation(each, engine="simpy").trace_until(100) for each in pair)
    assert np.array_equal(dense.control, large.control)


def test_a_default_learner_has_one_trace_on_both_drivers_and_after_a_restore():
    scenario = twins()[1]
    loop, other = (Simulation(scenario, engine="compiled") for _ in range(2))
    start = loop.trace_until(150)
    other.restore(loop.snapshot())
    whole = Simulation(scenario, engine="simpy").trace_until(300)
    assert np.array_equal(whole.total, np.append(start.total, other.trace_until(300).total))
    assert other.parts.controller.plans == 3


def test_a_large_scenario_and_its_run_are_stored_whole(tmp_path):
    scenario = twins(run={"steps": 70}, **RANDOM)[1]
    again = loads(scenario.to_toml())
    assert np.array_equal(again.guess.moves.probability, scenario.guess.moves.probability)
    assert np.array_equal(again.model.moves.target, scenario.model.moves.target)
    stored = adaptctl.run(scenario, out=tmp_path / "run", report=False)
    fresh = adaptctl.run(scenario).estimate
    assert np.array_equal(stored.estimate.moves.probability, fresh.moves.probability)


def test_a_blur_keeps_the_zeros_of_a_large_model():
    model = embedded(small_model(1))
    known = {"blur": 0.5, "known": ["transition.1"]}
    true, guess = model.moves, Scenario(model, estimator=known).guess.moves
    assert np.array_equal(guess.target, true.target)
    first, second = slice(3 * SMALL), slice(true.start[LARGE], None)
    assert guess.probability[first] == pytest.approx((true.probability[first] + 1 / 3) / 2)
    assert guess.probability[second] == pytest.approx(true.probability[second])


def test_recommend_has_the_dense_twins_belief_and_q():
    dense, large = twins(learns=False, controller={"horizon": 1})
    log = {"control": [0, 1, 1, 0, 1], "output": [2, 0, 1, 1, 2], "unit": list("aaabb")}
    keys = {"control": "control", "sequence": "unit", "timing": "control-first"}
    found = (adaptctl.recommend(each, log, "output", **keys).sequences for each in (dense, large))
    for one, other in zip(*found, strict=True):
        assert other.belief[:SMALL] == pytest.approx(one.belief)
        assert other.q == pytest.approx(one.q)


def test_recommend_searches_once(monkeypatch):
    searches, search = [], large_model.solve_discounted
    monkeypatch.setattr(
        large_model, "solve_discounted", lambda *case: searches.append(1) or search(*case)
    )
    moves, shown = [sparse.eye_array(LARGE)] * 2, np.eye(2)[(np.arange(LARGE) == 5) * 1]
    costs = Costs.of([shown[:, 0], shown[:, 1]], discount=0.5)
    scenario = Scenario(Model(moves, shown, np.eye(1, LARGE)[0]), costs)
    found = adaptctl.recommend(scenario, [0, 0], control=[0, 1], timing="control-first")
    assert (found.sole_control, len(searches)) == ("1", 1)


def test_an_impossible_output_starts_the_belief_again():
    moves, shown = [sparse.eye_array(LARGE)] * 2, np.eye(2)[(np.arange(LARGE) == 5) * 1]
    costs = Costs.of([shown[:, 1], shown[:, 0]], discount=0.5)
    agent = Agent(Scenario(Model(moves, shown, np.eye(1, LARGE)[0]), costs))
    assert [agent.act(), agent.step(0), agent.step(1)] == ["0", "0", "1"]


@pytest.mark.parametrize("method", ["rml", "frankpitt-baras", "bayesian"])
def test_other_estimators_are_refused(method):
    with pytest.raises(InputError, match="needs dense matrices"):
        Simulation(twins(estimator={"method": method})[1])


def test_a_cell_for_each_of_many_levels_is_refused():
    model = Model([sparse.eye_array(LARGE)] * 2, Gaussian(np.arange(LARGE), np.ones(LARGE)))
    costs = Costs.of(np.eye(2, LARGE), discount=0.5)
    with pytest.raises(InputError, match=r"State fewer as controller\.thresholds"):
        Agent(Scenario(model, costs))


def test_a_state_that_was_saved_densely_carries_on(monkeypatch):
    guess, settings = embedded(small_model(2), 120), EstimatorSettings(method="online-em")
    new = BuiltInEstimator(settings, guess)
    monkeypatch.setattr(online_em, "is_sparse_guess", lambda guess: False)
    old = BuiltInEstimator(settings, guess)
    for t in range(200):
        if t == 100:
            new.restore(old.snapshot())
        for estimator in (old, new)[: 1 + (t >= 100)]:
            estimator.update(t % 2, float(t * t % 3), -1, -1, np.nan)
    assert new.estimate.transition == pytest.approx(old.estimate.transition, abs=1e-12)


def test_many_states_with_few_levels_get_default_cells():
    worn = np.arange(LARGE) % 2
    model = Model([sparse.eye_array(LARGE)] * 2, Gaussian(10.0 * worn, np.ones(LARGE)))
    agent = Agent(Scenario(model, Costs.of([worn, 1 - worn], discount=0.5)))
    agent.act()
    assert agent.step(10.2) == "1"
