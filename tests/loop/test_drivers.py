"""The two drivers, what a seed fixes, and what the learner may see."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adaptctl import Agent, Costs, Gaussian, InputError, Model, Poisson, Scenario, load
from adaptctl.estimation.methods import MODULES
from adaptctl.loop.simulation import Simulation
from adaptctl.state import arrays_of
from tests.models import MACHINE, MACHINE_COSTS, MACHINE_GUESS, random_rows

FAMILIES = ("categorical", "gaussian", "poisson")


def trace(scenario, engine, steps=None):
    return np.array(Simulation(scenario, engine=engine).trace_until(steps or scenario.run.steps))


def same(a, b):
    return np.array_equal(a, b, equal_nan=True)


def random_scenario(seed, method, family):
    rng = np.random.default_rng(seed)
    n, p = rng.integers(2, 4, 2).tolist()
    emission = {
        "categorical": random_rows(rng, (rng.choice([1, p]), n, 3), zeros=0.2),
        "gaussian": Gaussian(np.arange(n) * 2.0, rng.uniform(0.2, 1, n)),
        "poisson": Poisson(1 + 4.0 * np.arange(n)),
    }[family]
    return Scenario(
        Model(random_rows(rng, (p, n, n), zeros=0.2), emission),
        Costs.of(rng.random((p, n, n))),
        missing=rng.choice([0, 0.1]),
        changes=[{"at": 50, "over": 60, "transition": {"0": random_rows(rng, (n, n))}}],
        estimator={"method": method, "blur": 0.4},
        controller={
            "horizon": 2,
            "window": [1, 3, "full"][seed % 3],
            "gamma": rng.choice([np.inf, 1, -2]),
            "temperature": rng.choice([0, 0.1]),
            "replan_every": rng.choice([1, 7]).item(),
            "cooling": {"steps": 100} if seed % 2 else None,
        },
        run={"steps": 300, "seed": seed},
    )


@pytest.mark.parametrize("method", MODULES)
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6))
def test_both_drivers_give_one_trace(method, seed):
    for family in FAMILIES[method == "rpe" :]:
        loops = [
            Simulation(random_scenario(seed, method, family), engine=e)
            for e in ("simpy", "compiled")
        ]
        assert same(*(loop.trace_until(300) for loop in loops))
        for simpy, compiled in zip(*(loop.estimated_parameters() for loop in loops), strict=True):
            assert same(simpy, compiled)
        assert loops[0].parts.controller.plans == loops[1].parts.controller.plans


def test_a_seed_fixes_the_trace_whatever_the_length():
    scenario = load("machine-repair", {"run.steps": 500})
    first = trace(scenario, "compiled")
    assert same(first, trace(scenario, "compiled"))
    assert same(first, trace(scenario.with_settings({"run.steps": 10**6}), "compiled", 500))
    for key in ("run.seed", "run.replicate"):
        assert not same(first, trace(scenario.with_settings({key: 2}), "compiled"))


@pytest.mark.parametrize("engine", ["simpy", "compiled"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_restored_loop_goes_on_as_if_unbroken(engine, family):
    scenario = random_scenario(4, "rml", family)
    saved, pieces = None, []
    for stop in (1, 70, 71, 300):
        loop = Simulation(scenario, engine=engine)
        if saved:
            loop.restore(saved)
        pieces.append(np.array(loop.trace_until(stop)))
        saved = loop.snapshot()
    assert same(np.hstack(pieces), trace(scenario, engine))


def test_one_loop_serves_many_replicates():
    scenario = random_scenario(5, "rml", "categorical")
    loop = Simulation(scenario, engine="compiled")
    start = loop.snapshot()
    loop.advance(300)
    loop.restore(start, replicate=3)
    assert same(
        loop.trace_until(300), trace(scenario.with_settings({"run.replicate": 3}), "compiled")
    )


def test_the_plant_follows_its_model_past_the_end_of_its_ring():
    scenario = Scenario(MACHINE, MACHINE_COSTS, missing=0.2, controller={"method": "random"})
    state, control, output, cost, total = trace(scenario, "compiled", 200_000)
    x, u, seen = state.astype(int), control.astype(int), ~np.isnan(output[:-1])
    moves, shows = np.zeros((2, 2, 2)), np.zeros((2, 3))
    np.add.at(moves, (u[:-1], x[:-1], x[1:]), 1)
    np.add.at(shows, (x[1:][seen], output[:-1][seen].astype(int)), 1)
    assert moves / moves.sum(2, keepdims=True) == pytest.approx(MACHINE.transition, abs=0.015)
    assert shows / shows.sum(1, keepdims=True) == pytest.approx(MACHINE.emission[0], abs=0.015)
    assert seen.mean() == pytest.approx(0.8, abs=0.005)
    assert same(cost, np.array([[0, 2], [3, 3]])[u, x]) and same(total, cost.cumsum())


def test_a_fitted_start_is_the_state_behind_the_first_output():
    model = Model([[0, 1], [1, 0]], np.eye(2), [1, 0])
    scenario = Scenario(model, run={"steps": 3})
    assert trace(scenario, "compiled")[2].tolist() == [1, 0, 1]
    fitted = scenario.with_settings({"model.initial_is": "behind-first-output"})
    assert trace(fitted, "compiled")[2].tolist() == [0, 1, 0]


@pytest.mark.parametrize("method", ["rml", "frankpitt-baras", "none"])
def test_the_learner_sees_neither_the_true_model_nor_the_state(method):
    """An agent whose scenario has another truth, fed only the outputs, repeats every choice."""
    scenario = load("machine-repair", {"estimator.method": method})
    loop = Simulation(scenario, engine="simpy")
    seen = loop.trace_until(2000)
    decoy = {"model.transition.run": [[0.1, 0.9], [1, 0]], "model.emission": [[0, 0, 1], [1, 0, 0]]}
    agent = Agent(scenario, decoy)
    choices = [agent.act()] + [agent.step(output) for output in seen.output]
    assert choices[:-1] == [MACHINE.controls[u] for u in seen.control]
    assert same(agent.estimate.transition, loop.estimated_parameters().transition)
    learner = arrays_of((loop.parts.estimator.state, loop.parts.controller.state))
    plant = [array for _, array in arrays_of(loop.parts.plant.state)]
    assert not any(np.shares_memory(own, other) for _, own in learner for other in plant)


def test_faults_are_sudden_and_drifts_linear():
    fault = {"at": 10, "transition": {"run": np.eye(2)}}
    drift = {"at": 20, "over": 10, "emission": MACHINE_GUESS.emission[0]}
    loop = Simulation(Scenario(MACHINE, MACHINE_COSTS, changes=[fault, drift]), engine="compiled")
    loop.advance(9)
    assert same(loop.truth().transition, MACHINE.transition)
    loop.advance(10)
    assert same(loop.truth().transition, [np.eye(2), MACHINE.transition[1]])
    loop.advance(24)
    assert loop.truth().emission == pytest.approx(
        0.6 * MACHINE.emission + 0.4 * MACHINE_GUESS.emission
    )
    with pytest.raises(InputError, match=r"changes\[1\].at: should be 30 or later"):
        Scenario(MACHINE, MACHINE_COSTS, changes=[drift, fault])


@pytest.mark.parametrize("engine", ["simpy", "compiled"])
def test_the_informed_controller_is_told_of_a_fault(engine):
    useless_repair = {"at": 300, "transition": {"repair": MACHINE.transition[0]}}
    controller = {"method": "informed", "horizon": 4, "window": 3, "temperature": 0}
    scenario = Scenario(MACHINE, MACHINE_COSTS, changes=[useless_repair], controller=controller)
    control = trace(scenario, engine, 600)[1]
    assert control[:300].any() and not control[300:].any()


def test_auto_takes_simpy_for_short_runs_and_for_timing():
    long = {"run.steps": 100_001}
    assert load("machine-repair", {"run.steps": 100_000}).engine() == "simpy"
    assert load("machine-repair", long).engine() == "compiled"
    assert load("machine-repair", long | {"timing.planner_steps": 1}).engine() == "simpy"
