"""A loop that learns from nothing: its outcome, its repeatability and its settings."""

import math
import pickle
from pathlib import Path

import numpy as np
import pytest

from adaptctl import Agent, Costs, Gamma, Gaussian, InputError, Model, Poisson, Scenario, load, run
from adaptctl.loop.simulation import Simulation
from adaptctl.scenario.load import loads
from tests.models import MACHINE, MACHINE_COSTS

CASES = Path(__file__).parents[1] / "cases" / "regret"
SENSORS = {
    "named": MACHINE.emission[0],
    "far": Gaussian([5000.0, 5030.0], 200.0),
    "tiny": Gaussian([1e-6, 4e-6], [2e-12, 1e-12]),
    "counts": Poisson([2.0, 9.0]),
    "positive": Gamma([10.0, 50.0], 4.0),
}


def machine(sensor="named", estimator=None, controller=None, steps=3000, **more):
    return Scenario(
        Model(MACHINE.transition, SENSORS[sensor]),
        Costs.of([[0, 2], [3, 3]]),
        estimator=estimator or {"states": 2},
        controller=controller,
        run={"steps": steps, "seed": 1},
        **more,
    )


def same(a, b):
    return np.array_equal(a, b, equal_nan=True)


@pytest.mark.parametrize(
    ("sensor", "estimator", "controller"),
    [
        ("named", {"states": 2}, {"gamma": 0.05}),
        ("named", {"states": 3}, {"exploration": "posterior-sampling", "gamma": -4}),
        ("named", {"blur": 0.5, "memory": 40}, {}),
        ("far", {"states": 2, "learns_costs": True}, {"gamma": 6}),
        ("counts", {"blur": 0.3, "strength": 5}, {"exploration": "none"}),
    ],
)
def test_drivers_agree_and_resume_in_constant_memory(sensor, estimator, controller):
    scenario = machine(sensor, estimator | {"buffer": 64}, controller, 300, missing=0.1)
    whole = np.array(Simulation(scenario, engine="compiled").trace_until(300))
    assert len(set(whole[1])) == 2
    for engine in ("compiled", "simpy"):
        first, second = (Simulation(scenario, engine=engine) for _ in range(2))
        begun, saved = np.array(first.trace_until(137)), first.snapshot()
        second.restore(saved)
        assert same(np.hstack([begun, np.array(second.trace_until(300))]), whole)
        sizes = [{k: a.size for k, a in s.items()} for s in (saved, second.snapshot())]
        assert sizes[0] == sizes[1]


@pytest.mark.parametrize("sensor", SENSORS)
def test_costs_fix_the_labels_from_no_guess(sensor):
    scenario, misses = machine(sensor, {"states": 2, "buffer": 1024}, steps=5000), []
    truth = scenario.model
    scales = truth.sensor.scales(truth.parameters.emission) if sensor != "named" else 0.4
    for seed in (1, 2, 3):
        loop = Simulation(scenario.with_settings({"run.seed": seed}), engine="compiled")
        late, found = loop.trace_until(5000).cost[1000:], loop.estimated_parameters()
        assert found.transition[0] == pytest.approx(truth.transition[0], abs=0.05)
        assert late.mean() < 0.5  # random controls cost 1.6, and the optimum with names 0.415
        misses.append((np.abs(found.emission - truth.parameters.emission) / scales).max())
    # Repairs hide the state behind the worst outputs, so a good policy leaves those rows loose.
    assert np.median(misses) < 0.25


def test_twins_outlast_the_buffer():
    """Sending safely shows nothing, and a policy that always waits as long leaves a ridge."""
    keys = {"estimator.states": 2, "estimator.buffer": 2048, "run.steps": 20_000}
    loop = Simulation(load(CASES / "gilbert-elliott.toml", keys), engine="compiled")
    loop.advance(20_000)
    safe, risky = loop.estimated_parameters().transition
    assert np.array_equal(safe, risky)
    assert safe == pytest.approx(loop.design.model.transition[0], abs=0.015)


def test_an_episode_ends_early_once_a_rare_pair_has_doubled():
    agent = Agent(machine(estimator={"blur": 0.5}))
    for step in range(800):
        agent.step(step % 2, 0)
    before = agent.estimate.transition[1].copy()
    for _ in range(16):  # the episode had most of a hundred steps to run
        assert np.array_equal(agent.estimate.transition[1], before)
        agent.step(2, 1)
    assert not np.array_equal(agent.estimate.transition[1], before)


def test_it_swims_the_river_from_no_guess():
    scenario = load(CASES / "river-swim.toml", {"estimator.states": 6, "run.steps": 3000})
    assert Simulation(scenario, engine="compiled").trace_until(3000).cost[1500:].mean() < -0.35


def test_an_agent_needs_only_names_and_learns_noisy_costs(tmp_path):
    names = "[model]\ncontrols = ['run', 'repair']\noutputs = ['a', 'b', 'c']\n"
    agent, rng, state = Agent(loads(names + "[estimator]\nstates = 2")), np.random.default_rng(0), 0
    paid = []
    for step in range(2500):
        if step == 1200:
            agent.save(tmp_path / "agent")
            agent, twin = Agent.load(tmp_path / "agent"), pickle.loads(pickle.dumps(agent))
        u = ["run", "repair"].index(agent.act())
        paid.append([[0, 2], [3, 3]][u][state])
        state = rng.choice(2, p=MACHINE.transition[u, state])
        told = int(rng.choice(3, p=MACHINE.emission[u, state])), paid[-1] + 0.5 * rng.normal()
        agent.observe(told[0], cost=told[1])
        if 1200 <= step < 1500:
            assert twin.step(told[0], u, cost=told[1]) == agent.act()
    assert np.sort(agent.costs.at(0, [0, 1], 0, 0)) == pytest.approx([0, 2], abs=0.15)
    assert np.mean(paid[1000:]) < 0.52
    with pytest.raises(InputError, match="pass each step's"):
        agent.observe("a")
    with pytest.raises(InputError, match=r"model\.transition: is missing"):
        run(agent.scenario)


def test_a_strong_guess_holds_and_a_weak_one_yields():
    def moved(strength):
        loop = Simulation(
            machine(estimator={"blur": 0.6, "strength": strength, "sees_costs": True})
        )
        loop.advance(500)
        return np.abs(loop.estimated_parameters().transition - loop.design.guess.transition).max()

    assert moved(1e5) < 0.003 and moved(1) > 0.2


def test_a_ruinous_control_is_never_tried():
    model = Model(MACHINE.transition[[0, 1, 1]], MACHINE.emission[0])
    costs = Costs.of([[0, 2], [3, 3], [1e6, 1e6]])
    loop = Simulation(Scenario(model, costs, estimator={"blur": 0.5}), engine="compiled")
    assert set(loop.trace_until(2000).control) == {0, 1}


def test_own_parts_are_told_the_cost_if_they_ask():
    class Listener:
        def reset(self, *given):
            self.costs = []

        def update(self, control, output, cost):
            self.costs.append(cost)

        def set_model(self, estimate):
            pass

        def act(self):
            return len(self.costs) % 2

        observe = update

    own = {"estimator": Listener(), "controller": Listener()}
    paid = Simulation(machine(estimator={"blur": 0.5}), own).trace_until(20).cost.tolist()
    assert own["estimator"].costs == paid and own["controller"].costs == paid[:-1]


def test_defaults_follow_what_is_stated():
    def chosen(estimator, controller):
        scenario = Scenario(MACHINE, MACHINE_COSTS, estimator=estimator, controller=controller)
        again = loads(scenario.to_toml())
        assert (again.estimator, again.controller) == (scenario.estimator, scenario.controller)
        return scenario.estimator.method, scenario.controller.exploration

    guess = {"blur": 0.5}
    assert chosen(guess, {}) == chosen({"states": 3}, {"horizon": math.inf}) == ("bayesian", "auto")
    assert chosen({}, {}) == ("none", None)
    assert chosen(guess, {"window": 3}) == chosen(guess, {"temperature": 0.1}) == ("rml", None)
    assert chosen(guess, {"exploration": "gibbs"}) == ("rml", "gibbs")
    assert chosen(guess | {"method": "rml"}, {}) == ("rml", "auto")
    assert chosen(guess | {"sees_costs": True}, {"window": 3}) == ("bayesian", None)


@pytest.mark.parametrize("key", ["horizon", "window", "temperature"])
def test_a_saved_learner_takes_the_settings_that_its_source_takes(key, tmp_path):
    source, settings = machine(estimator={"blur": 0.5}, controller={}), {f"controller.{key}": 3}
    (saved := tmp_path / "saved.toml").write_text(source.to_toml())
    assert load(saved).controller.model_dump() == source.controller.model_dump()
    changed = load(saved, settings).controller
    assert changed.model_dump() == source.with_settings(settings).controller.model_dump()


@pytest.mark.parametrize(
    ("estimator", "controller", "message"),
    [
        ({"states": 2, "blur": 0.5}, {}, "starts from nothing"),
        ({"states": 200}, {}, "at most 25,000"),
        ({"states": 3}, {"window": 2}, "needs known costs"),
        ({"states": 3, "sees_costs": False}, {}, "must be true"),
        ({"blur": 0.5, "method": "rml", "sees_costs": True}, {}, "does not apply to 'rml'"),
        ({"blur": 0.5, "method": "rml"}, {"exploration": "posterior-sampling"}, "needs the draws"),
        ({"blur": 0.5}, {"exploration": "auto", "temperature": 1}, "does not go with"),
    ],
)
def test_settings_that_clash_are_refused(estimator, controller, message):
    with pytest.raises(InputError, match=message):
        machine(estimator=estimator, controller=controller)


def test_a_learner_may_have_more_states_than_the_plant():
    result = run(machine(estimator={"states": 3}, steps=2000))
    assert len(result.estimate.states) == 3 and math.isnan(result.parameter_rmse)
    assert result.last_plan.cost < 0.46 and "has 3 states, and the plant 2" in str(result)


def test_a_run_from_nothing_claims_no_first_error():
    result = run(machine(steps=1000))
    assert "after 1,000 steps" in str(result) and "went from" not in str(result)
    result.last_plan, result.sees_costs = None, False  # regret still says how good the plan is
    assert "is not known" not in str(result)
