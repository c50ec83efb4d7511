import numpy as np
import pytest
from scipy import stats

import adaptctl
from adaptctl import InputError
from adaptctl.scenario.load import loads

MACHINE = """
[model]
states = ["good", "worn", "failed"]
terminal = ["failed"]
renewed = true
usual_control = "run"
stages = {good = 3, worn = 4}
initial = [1, 0, 0]
transition.run = [[0.95, 0.05, 0], [0, 0.9, 0.1], [1, 0, 0]]
transition.replace = [[1, 0, 0], [1, 0, 0], [1, 0, 0]]
outputs = ["quiet", "loud", "off"]
emission = [[1, 0, 0], [0, 1, 0], [0, 0, 1]]

[cost]
step.run = [0, 0.2, 0]
step.replace = 20
terminal = 40

[rules.late]
control = "replace"
states = ["worn"]
belief = 0.5
"""


def cycling(counts, means, rows, seed):
    """The states in turn, each for a negative binomial stay."""
    rng, states = np.random.default_rng(seed), np.tile(np.arange(len(counts)), rows)
    counts, means = np.array(counts)[states], np.array(means)[states]
    path = states.repeat(counts + rng.negative_binomial(counts, counts / means))[:rows]
    return path, path + rng.normal(0, 0.5, rows)


def test_a_stay_is_negative_binomial():
    found = adaptctl.forecast(loads(MACHINE), ["quiet"] * 5 + ["loud"], under="run", ahead=30)
    (unit,), stay = found.forecasts, stats.nbinom(4, 0.4, loc=4)
    assert found.states == ("good", "worn", "failed")
    assert unit.belief == pytest.approx([0, 1, 0])
    assert unit.failure_chances == pytest.approx(stay.cdf(np.arange(1, 31)))
    assert unit.remaining_life.mean == pytest.approx(10)


def test_the_policy_counts_the_steps_of_a_stay():
    """By renewal reward, the best rule replaces after some number of loud steps."""
    stay, steps = stats.nbinom(4, 0.4, loc=4), np.arange(60)

    def cost(n):
        ran, failed = stay.sf(steps[:n]).sum(), stay.cdf(n)
        return (0.2 * ran + 40 * failed + 20 * (1 - failed)) / (20 + ran + 1)

    best, scenario = min(steps, key=cost), loads(MACHINE)
    assert 3 <= best < 12
    assert adaptctl.solve(scenario, horizon=np.inf).value() == pytest.approx(cost(best), rel=2e-3)
    logs = [["quiet"] * 9 + ["loud"] * n for n in (best, best + 1)]
    advice = adaptctl.recommend(scenario, logs).sequences
    assert [row.control for row in advice] == ["run", "replace"]
    assert advice[0].belief == pytest.approx([0, 1, 0])
    assert advice[0].rules == {"late": "replace"}


def test_a_scenario_is_written_and_changed_by_state():
    scenario = loads(MACHINE)
    again = loads(scenario.to_toml())
    assert again.model.states == scenario.model.states
    assert again.model.transition == pytest.approx(scenario.model.transition)
    assert again.to_toml() == scenario.to_toml()
    assert len(scenario.with_settings({"model.stages": 2}).model.states) == 5
    for settings, words in (
        ({"model.stages": 11}, "'worn' lasts 10 steps on average, too few for 11"),
        ({"model.stages": 1.5}, "whole numbers"),
        ({"model.stages": {"wron": 2}}, "worn"),
        ({"estimator.blur": 0.2}, "cannot learn a model with stages"),
    ):
        with pytest.raises(InputError, match=words):
            scenario.with_settings(settings)


def test_the_check_suggests_stages_and_the_fit_recovers_them():
    path, readings = cycling([6, 1], [24, 10], 6000, seed=0)
    plain = adaptctl.fit(readings, states=2)
    assert "--stages auto" in str(plain)
    fit = adaptctl.fit(readings, states=2, stages="auto")
    assert fit.model_check.passed
    assert fit.stages["0"] in (5, 6, 7, 8) and fit.stages["1"] == 1
    leaving, errors = fit.transition[0, [0, 1], [1, 0]], fit.standard_errors.transition[0]
    assert leaving == pytest.approx([1 / 24, 1 / 10], rel=0.15)
    assert errors[0, 1] == pytest.approx(0.0019, rel=0.3)  # the scatter of fits to 40 such logs
    assert np.mean(fit.smoothed.argmax(axis=1) == path) > 0.96
    scenario = fit.scenario()
    assert adaptctl.log_likelihood(scenario, readings) == pytest.approx(fit.log_likelihood)
    drawn = [model.by_state.transition[0, 0, 1] for model in scenario.posterior.sample(200)]
    assert np.std(drawn) == pytest.approx(errors[0, 1], rel=0.2)


def test_geometric_stays_get_no_stages():
    fit = adaptctl.fit(cycling([1, 1], [20, 10], 3000, seed=1)[1], states=2, stages="auto")
    assert not fit.stages


def test_lifetimes_alone_give_the_negative_binomial_likelihood():
    lives = 5 + np.random.default_rng(2).negative_binomial(5, 0.2, 60)
    logs = [["on"] * n for n in lives]
    fit = adaptctl.fit(logs, states=1, stages=5, to_failure=True)
    best = stats.nbinom(5, 5 / lives.mean(), loc=5)
    assert fit.log_likelihood == pytest.approx(best.logpmf(lives).sum(), abs=1e-5)


def test_a_state_that_is_its_own_output_has_hidden_stages():
    fit = adaptctl.fit({"s": cycling([5, 1], [20, 9], 3000, seed=0)[0]}, state="s", stages="auto")
    assert fit.model_check.passed
    assert fit.stages["0"] in (4, 5, 6) and fit.stages["1"] == 1
