"""Several sensors in plans, runs, agents and environments."""

from pathlib import Path

import numpy as np
import pytest

import adaptctl
from adaptctl import Categorical, Costs, Gaussian, InputError, Model, Scenario
from adaptctl.loop.simulation import Simulation
from adaptctl.model.cells import discretised, midway_thresholds
from adaptctl.planning.quantisation import MOST_CELLS, chosen_thresholds

PUMP = Path(__file__).parents[1] / "cases" / "pump.toml"
MOVES = [[[0.9, 0.1], [0.0, 1.0]], [[1.0, 0.0], [1.0, 0.0]]]
COSTS = Costs.of([[0, 2], [3, 3]])


def optimum(model):
    return adaptctl.solve(Scenario(model, COSTS), horizon=float("inf")).value()


def test_two_named_sensors_are_worth_their_product():
    first, second = np.array([[0.8, 0.2], [0.3, 0.7]]), np.array([[0.6, 0.3, 0.1], [0.2, 0.3, 0.5]])
    product = (first[:, :, None] * second[:, None]).reshape(2, -1)
    several = Model(MOVES, [Categorical(first), Categorical(second)])
    assert optimum(several) == pytest.approx(optimum(Model(MOVES, product)), abs=1e-4)


def test_many_sensors_have_few_cells_and_are_worth_their_mean():
    several = Model(MOVES, [Gaussian([0, 0.25])] * 36)
    assert len(discretised(several, chosen_thresholds(several)).outputs) <= MOST_CELLS
    right = discretised(several, midway_thresholds(several)).emission[0].diagonal()
    assert right == pytest.approx(0.773373, abs=0.01)  # the normal law's, below 0.75
    assert optimum(several) == pytest.approx(optimum(Model(MOVES, Gaussian([0, 1.5]))), rel=0.01)


def test_rml_and_online_em_learn_every_sensor():
    run = adaptctl.run(
        PUMP, settings={"estimator.blur": 0.4, "run.steps": 60_000, "run.engine": "compiled"}
    )
    assert run.estimator == "rml" and run.parameter_rmse < 0.07 < 0.15 < run.first_rmse
    trace = run.to_pandas().rename(columns=lambda name: name.removeprefix("output."))
    assert np.isnan(trace["hum"]).mean() == pytest.approx(0.2, abs=0.01)
    options = {"control": "control", "timing": "control-first", "method": "online-em"}
    replayed = adaptctl.fit(trace, guess=run.scenario.guess, **options)
    for model in (run.estimate, replayed.model):
        assert model.sensor.correlations[:, 0, 1] == pytest.approx([0.5, -0.3], abs=0.08)
        assert model.sensors["lamp"].probabilities[0, :, 1] == pytest.approx([0.1, 0.4], abs=0.03)


def test_both_drivers_and_a_saved_agent_agree(tmp_path):
    scenario = adaptctl.load(PUMP, {"estimator.blur": 0.4, "run.steps": 300})
    loops = [Simulation(scenario, engine=engine) for engine in ("compiled", "simpy")]
    compiled, simpy = (loop.trace_until(300) for loop in loops)
    np.testing.assert_array_equal(loops[0].recent(40).output, compiled.output[-40:])
    for one, other in zip(compiled, simpy, strict=True):
        np.testing.assert_array_equal(one, other)
    agent, chosen = adaptctl.Agent(scenario), []
    for step, (heat, hum, lamp, leaks) in enumerate(compiled.output):
        chosen.append(scenario.model.controls.index(agent.act()))
        agent.observe({"lamp": ["off", "on"][int(lamp)], "heat": heat, "hum": hum, "leaks": leaks})
        if step == 150:
            agent.save(tmp_path / "agent")
            agent = adaptctl.Agent.load(tmp_path / "agent")
    assert chosen == compiled.control.tolist()
    agent.act()
    agent.observe([-9999.0, 0.1, None, 1])
    assert agent.set_aside == 1
    with pytest.raises(InputError, match="for each sensor"):
        agent.observe(60.0, "run")


def test_an_environment_shows_a_row_for_each_sensor():
    pytest.importorskip("gymnasium")
    environment = adaptctl.GymEnvironment(PUMP)
    assert not environment.reset(seed=1)[0].any()
    seen = np.array([environment.step(0)[0] for _ in range(500)])
    assert seen[0] in environment.observation_space
    assert seen[..., 1].mean(axis=0) == pytest.approx([1, 0.8, 1, 1], abs=0.06)


def test_a_recommendation_weighs_every_sensor():
    def advice(**last):
        log = {"heat": [60.0] * 5, "hum": [0.1] * 5, "lamp": ["off"] * 5, "leaks": [1] * 5}
        log = {name: values + [last.get(name, np.nan)] * 4 for name, values in log.items()}
        log["u"] = ["run"] * 9
        return adaptctl.recommend(PUMP, log, control="u", timing="control-first").control

    assert advice(heat=59.5) == advice(lamp="off") == "run"
    assert advice(heat=66.5) == advice(lamp="on") == advice(leaks=5) == "repair"


def test_other_estimators_refuse():
    with pytest.raises(InputError, match="takes one sensor"):
        adaptctl.load(PUMP, {"estimator.blur": 0.4, "estimator.method": "rpe"})


def test_a_study_of_several_sensors_has_the_costs_of_its_runs():
    scenario = Scenario(Model(MOVES, [Gaussian([0, 1])] * 2), COSTS, run={"steps": 200})
    found = adaptctl.study(scenario, {"run.engine": "compiled"}, replicates=2, workers=1)
    alone = adaptctl.run(scenario, {"run.replicate": 1, "run.engine": "compiled"})
    assert not found.failed and found.to_pandas("runs").average_cost[1] == alone.average_cost
