"""What `run` says it learned, how sure its average is, and long runs that are out of reach."""

from pathlib import Path

import numpy as np
import pytest

import adaptctl
from adaptctl import Categorical, Costs, Model, Scenario

CASES = Path(__file__).parents[1] / "cases"
QUICK = {"run.engine": "compiled", "run.steps": 20_000}


def words(result):
    return " ".join(repr(result).split())


@pytest.mark.parametrize("settings", [{}, {"run.baseline": False}, {"controller.window": "full"}])
def test_a_controller_that_never_repairs_has_not_learned(settings):
    result = adaptctl.run(CASES / "never-repairs.toml", QUICK | settings)
    plan = result.summary["last_plan"]
    assert plan["worse"] and plan["cost"] > 1.1 and plan["informed_cost"] < 0.5
    assert "It learned" not in words(result) and "has not learned" in words(result)


def test_thresholds_that_see_nothing_do_not_excuse_a_plan():
    result = adaptctl.run(CASES / "far-levels.toml", QUICK | {"controller.thresholds": [25]})
    assert result.summary["last_plan"]["informed_cost"] == pytest.approx(0.44, abs=0.01)
    assert "It learned" not in words(result) and "thresholds midway" in words(result)


def test_a_plan_that_was_not_judged_is_not_praised():
    result = adaptctl.run("machine-repair", QUICK | {"controller.window": "full"})
    assert "It learned" not in words(result) and "Its regret" in words(result)
    result = adaptctl.run("machine-repair", QUICK | {"run.diagnostics": "off"})
    assert "It learned" not in words(result) and "run.baseline" in words(result)
    assert "It learned:" in words(adaptctl.run("machine-repair", QUICK))


def switching(chance, noise=0.0, **run):
    """Costs 0 or 1 by its state, and `noise` more or less by a coin."""
    model = Model([[[1 - chance, chance], [chance, 1 - chance]]], Categorical([[0.5, 0.5]] * 2))
    step = np.arange(2.0)[None, :, None, None] + np.array([-noise, noise]) + np.zeros((1, 2, 2, 2))
    return Scenario(model, Costs.of(step), run={"steps": 20_000, "engine": "compiled"} | run)


@pytest.mark.parametrize("diagnostics", ["auto", "off"])
@pytest.mark.parametrize(("chance", "noise"), [(1e-7, 3), (1e-4, 0), (1e-3, 0), (0.1, 1)])
def test_an_interval_covers_or_is_withheld(chance, noise, diagnostics):
    given = missed = 0
    for seed in range(20):
        result = adaptctl.run(switching(chance, noise, seed=seed, diagnostics=diagnostics))
        if (error := result.summary["second_half_error"]) is None:
            assert "no interval" in words(result)
        else:
            given += 1
            missed += abs(result.summary["second_half_cost"] - 0.5) > 2.09 * error
    assert missed <= 3
    assert given == {1e-7: 0, 1e-4: 0, 0.1: 20}.get(chance, given)


class Switch:
    """A plant whose model `run` cannot know."""

    def __init__(self, chance, seed):
        flips = np.random.default_rng(seed).random(2001) < chance
        self.costs = iter(((np.cumsum(flips) + seed) % 2).tolist())

    def reset(self, model, costs, rng):
        pass

    def step(self, control):
        return 0, float(next(self.costs))


@pytest.mark.parametrize(("chance", "least", "most"), [(0, 0, 0), (1e-3, 0, 1), (0.2, 7, 8)])
def test_without_a_model_the_costs_decide_whether_there_is_an_interval(chance, least, most):
    runs = [
        adaptctl.run(switching(0.5, steps=2000, engine="auto"), plant=Switch(chance, seed))
        for seed in range(8)
    ]
    assert least <= sum(run.summary["second_half_error"] is not None for run in runs) <= most


def test_a_plant_of_ones_own_has_no_truth():
    settings = {"run.steps": 2000, "run.baseline": True}
    result = adaptctl.run("machine-repair", settings, plant=Switch(0.2, 0))
    assert "true model" not in words(result) and "truth" not in words(result)
    assert result.summary["truth"] is None and "truth" not in result.to_pandas("estimates")


def test_an_early_penalty_leaves_the_second_half_its_digits():
    model = Model([[[0, 1, 0], [0, 0.5, 0.5], [0, 0.5, 0.5]]], Categorical([[1.0]] * 3), [1, 0, 0])
    run = adaptctl.run(Scenario(model, Costs.of([[1e100, 0, 1]])), QUICK)
    assert run.summary["second_half_cost"] == run.to_pandas()["cost"][10_000:].mean()
    assert run.summary["second_half_error"] == pytest.approx(0.005, rel=0.3)


RETIRE = {"controller.temperature": 0.14}


def test_a_long_run_out_of_reach_says_so_everywhere():
    file = CASES / "retire.toml"
    run, diagnosis = adaptctl.run(file, RETIRE | QUICK), adaptctl.diagnose(file, RETIRE)
    comparison = adaptctl.compare(file, RETIRE | {"compare.episodes": 0, "compare.search": False})
    own, greedy = comparison.summary["policies"]
    for reach in (diagnosis.summary["reach"], own["reach"], run.summary["chain"]):
        assert reach["settling_steps"] == pytest.approx(3e16, rel=0.1)
        assert reach["run_cost"] == pytest.approx(run.summary["average_cost"], abs=0.03)
    assert all("out of reach" in words(result) for result in (run, diagnosis, comparison))
    assert own["average_cost"] == pytest.approx(4.35, abs=0.01)
    assert greedy["reach"] is None and 0 < greedy["saving"] < 0.03


def test_an_exact_study_ranks_by_what_runs_cost():
    cells = {"controller.temperature": [0.0, 0.14], "controller.window": [1, 3]}
    result = adaptctl.study(CASES / "retire.toml", {"study.mode": "exact", "study.paired": cells})
    poor, good = result.summary["cells"]
    assert good["reachable_cost"] < poor["average_cost"] < good["average_cost"]
    assert result.summary["best"] == 1 and "out of reach" in words(result)
