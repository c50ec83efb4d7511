"""Runs and agents on a plant with terminal states, and a stated horizon that loses much."""

from pathlib import Path

import numpy as np
import pytest

from adaptctl import Agent, Costs, InputError, Model, Scenario, diagnose, run, solve, study
from adaptctl.loop.simulation import Simulation

CASES = Path(__file__).parents[1] / "cases"
# Waiting pays while the plant is well, and loses once it is ill. Leaving ends the episode.
WAIT = [[0.85, 0.1, 0.05], [0, 0.7, 0.3], [0, 0, 1]]
SHOWS = np.array([[0.8, 0.2], [0.3, 0.7], [0.8, 0.2]])
MODEL = Model(
    [WAIT, [[0, 0, 1]] * 3],
    SHOWS,
    [0.9, 0.1, 0],
    states=["well", "ill", "gone"],
    controls=["wait", "leave"],
    terminal=["gone"],
)
COSTS = Costs.of([[-1, 3, 0], [0, 0, 0]])


def episodic(**tables):
    return Scenario(MODEL, COSTS, **tables)


def test_episodes_of_a_fixed_control_have_their_closed_form():
    found = run(episodic(controller={"control": "wait"}), {"run.steps": 20_000})
    visits = MODEL.initial[:2] @ np.linalg.inv(np.eye(2) - np.array(WAIT)[:2, :2])
    assert found.episodes.steps == pytest.approx(visits.sum(), rel=0.05)
    assert found.episodes.cost == pytest.approx(visits @ [-1, 3], abs=3 * found.episodes.error)
    trace = found.to_pandas()
    assert trace.output.isna().sum() == found.episodes.count and "gone" not in set(trace.state)
    assert "episodes ended" in repr(found)


def test_the_long_run_controller_earns_the_optimum_of_an_episode():
    found = run(episodic(), {"run.steps": 20_000})
    assert found.episodes.cost == pytest.approx(found.optimum, abs=3 * found.episodes.error)
    assert found.optimum < -1


def test_a_belief_is_that_of_an_episode_that_goes_on():
    rules = {"ill": {"control": "leave", "states": "ill", "belief": 0.5}}
    scenario = episodic(controller={"rule": "ill"}, rules=rules)
    trace, belief = Simulation(scenario, episodes=True).trace_until(500), MODEL.initial
    for control, output in zip(trace.control, trace.output, strict=True):
        assert control == (belief[1] > 0.5 * belief.sum())
        ended = np.isnan(output)
        belief = MODEL.initial if ended else belief @ WAIT * SHOWS[:, int(output)] * [1, 1, 0]
    assert trace.control.any()


@pytest.mark.parametrize("controller", [{"temperature": 0.3}, {"horizon": 3, "window": 2}])
def test_a_restored_run_and_an_agent_make_the_same_choices(controller):
    scenario = episodic(controller=controller)
    whole, first, second = (Simulation(scenario, episodes=True) for _ in range(3))
    trace, agent = whole.trace_until(300), Agent(scenario)
    first.advance(101)
    second.restore(first.snapshot())
    assert np.array_equal(second.trace_until(300).control, trace.control[101:])
    assert second.episodes.snapshot() == whole.episodes.snapshot()
    for control, output in zip(trace.control, trace.output, strict=True):
        assert agent.act() == MODEL.controls[control]
        agent.end_episode() if np.isnan(output) else agent.step(int(output))


@pytest.mark.parametrize(
    "tables", [{"estimator": {"blur": 0.3, "method": "rml"}}, {"timing": {"output": {"delay": 1}}}]
)
def test_what_cannot_hear_of_an_end_is_refused(tables):
    with pytest.raises(InputError, match=r"model\.terminal"):
        run(episodic(**tables))


@pytest.mark.parametrize(
    ("horizon", "window", "named"),
    [(4, "full", ["horizon"]), ("inf", 2, ["window"]), (200, 40, [])],
)
def test_a_run_points_out_what_is_too_short(horizon, window, named):
    settings = {"horizon": horizon, "window": window, "temperature": 0}
    found = run(CASES / "slow-wear.POMDP", {f"controller.{k}": v for k, v in settings.items()})
    assert found.too_short == named and ("too short, and" in " ".join(repr(found).split())) == bool(
        named
    )


def test_a_diagnosis_says_that_its_long_run_comes_after_the_end():
    words = " ".join(str(diagnose(episodic())).split())
    assert "nothing is paid once an episode has ended in 'gone'" in words


@pytest.mark.parametrize("learning", [{}, {"estimator.blur": 0.3}])
def test_a_study_counts_no_step_after_an_end(learning):
    settings = {"run.steps": 300} | learning
    found = study(episodic(), settings, replicates=2, workers=1)
    row, alone = found.to_pandas("runs").iloc[1], run(episodic(), settings | {"run.replicate": 1})
    assert (row.average_cost, row.total_cost) == (alone.average_cost, alone.episodes.cost)
    assert found.objective == "total_cost" and alone.episodes.count > 20
    exact = study(episodic(), {"study.mode": "exact"}, workers=1)
    assert exact.cells[0]["average_cost"] is None and exact.cells[0]["total_cost"] < 0
    assert "total cost" in repr(exact) and exact.plots() is not None


@pytest.mark.parametrize("controller", [{}, {"horizon": 2, "window": 2, "temperature": 0}])
def test_an_mdp_shows_its_first_state(controller):
    """Each state has its own free control, and either control ends the episode."""
    names = {"states": ["a", "b", "end"], "controls": ["left", "right"]}
    ending = Model([[[0, 0, 1]] * 3] * 2, None, [0.7, 0.3, 0], terminal=["end"], **names)
    scenario = Scenario(ending, Costs.of([[1, 5, 0], [5, 2, 0]]), controller=controller)
    found = run(scenario, {"run.steps": 200})
    trace = found.to_pandas()
    assert set(zip(trace.state, trace.control, strict=True)) == {("a", "left"), ("b", "right")}
    assert found.optimum == pytest.approx(1.3) == solve(scenario).value()
    agent = Agent(scenario)
    assert [agent.start_in("b"), agent.end_episode(), agent.start_in("a")][::2] == ["right", "left"]
    lasting = Model([np.eye(3)] * 2, None, [0.7, 0.3, 0], **names)
    scenario = Scenario(lasting, scenario.costs, controller=controller, run={"steps": 3})
    runs = study(scenario, replicates=12, workers=1).to_pandas("runs")
    assert set(runs.average_cost) == {1, 2} and not runs.regret.any()
