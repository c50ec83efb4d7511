import numpy as np
import pandas as pd
import pytest
from scipy import stats

import adaptctl
from adaptctl import InputError
from adaptctl.scenario.load import loads

LIVES = {"chain": True, "to_failure": True, "standard_errors": False}
COSTS = {"cost.step.run": 0, "cost.step.replace": 10, "cost.terminal": 100}


def fleet(spread, seed, units=40, sensors=1):
    """Four states in turn, 2 apart, under noise of 1 and each unit's own offsets."""
    rng = np.random.default_rng(seed)
    paths = [np.arange(4).repeat(rng.geometric(1 / 25, 4)) for _ in range(units)]
    offsets = rng.normal(0, spread, (units, sensors))
    readings = [
        2.0 * path[:, None] + own + rng.normal(size=(len(path), sensors))
        for path, own in zip(paths, offsets, strict=True)
    ]
    return [own.squeeze(1) if sensors == 1 else own for own in readings], paths, offsets


@pytest.fixture(scope="module")
def fit():
    return adaptctl.fit(fleet(3.0, seed=0)[0], states=4, reset=["replace"], **LIVES)


def test_one_state_is_the_random_effects_model():
    scenario = loads("[model]\ntransition = [[1]]\nlevels = [5]\nvariances = 4\noffsets = 3")
    readings = np.array([9.0, np.nan, 7.5, 10.0])
    joint = stats.multivariate_normal(np.full(3, 5), 4 * np.eye(3) + 9)
    assert adaptctl.log_likelihood(scenario, readings) == pytest.approx(joint.logpdf([9, 7.5, 10]))
    (unit,) = adaptctl.forecast(scenario, readings, ahead=1).forecasts
    assert unit.output_means["output"] == pytest.approx([5 + 11.5 / (3 + 4 / 9)])


def test_offsets_are_found_and_tell_the_states_of_new_units(fit):
    assert "offsets of its own" in str(fit)
    assert np.abs(fit.offsets[0, :4, 0]) == pytest.approx(fleet(3.0, 0)[2].std(), rel=0.2)
    readings, paths, _ = fleet(3.0, seed=1)
    beliefs = adaptctl.infer(fit.scenario(), readings).filtered
    assert np.mean(beliefs.argmax(axis=1) == np.concatenate(paths)) > 0.8
    earlier = adaptctl.infer(fit.scenario(), readings[0][:20]).filtered
    assert earlier == pytest.approx(beliefs[:20])


@pytest.mark.parametrize(("states", "sensors"), [(2, 1), (4, 1), (4, 3)])
def test_units_that_are_alike_get_none(states, sensors):
    for seed in (2, 4):
        readings = fleet(0.0, seed, sensors=sensors)[0]
        assert adaptctl.fit(readings, states=states, **LIVES).offsets is None


def test_an_agent_reads_as_recommend_does_and_is_saved_whole(fit, tmp_path):
    scenario = fit.scenario(COSTS | {"compare.start": [1, 0, 0, 0, 0]})
    rng = np.random.default_rng(3)
    new = 6 + rng.normal(size=40)  # as high as a usual unit's last state
    worn = np.append(new, 6 + np.repeat([2, 4, 6], 10) + rng.normal(size=30))
    advice = adaptctl.recommend(scenario, [new, worn]).sequences
    assert [row.control for row in advice] == ["run", "replace"]
    agent = adaptctl.Agent(scenario)
    assert [agent.step(y, "run") for y in new][-1] == "run"
    agent.save(tmp_path / "agent")
    agent = adaptctl.Agent.load(tmp_path / "agent")
    assert [agent.step(y, "run") for y in worn[40:]][-1] == "replace"
    # The next unit has an offset of its own.
    agent.step(-4.0, "replace")
    assert [agent.step(y, "run") for y in worn - 10][-1] == "replace"
    agent.end_episode()
    assert {agent.step(y, "run") for y in new} == {"run"}


def test_a_recent_log_need_not_begin_when_the_unit_was_new(fit):
    (unit,) = adaptctl.forecast(fit.scenario(), [9.0, 8.0, 9.5]).forecasts
    assert unit.belief.argmax() == 3


def test_offsets_stay_with_a_model_in_continuous_time():
    readings, paths, _ = fleet(3.0, seed=0, units=16)
    times = [np.cumsum(np.resize([0.7, 1.13, 1.31], len(path))) for path in paths]
    fit = adaptctl.fit(readings, states=4, time=times, restarts=1, **LIVES)
    assert fit.scenario().model.intensity is not None and fit.scenario().model.offsets is not None
    assert np.mean(fit.most_likely == np.concatenate(paths)) > 0.8


def test_what_cannot_have_offsets_is_refused():
    with pytest.raises(InputError, match="8 units or more"):
        adaptctl.fit(fleet(1.0, 0, units=3)[0], states=2, offsets=True)
    with pytest.raises(InputError, match="offsets: need Gaussian"):
        loads("[model]\ntransition = [[1]]\nrates = [5]\noffsets = 3")


def test_interleaved_units_need_their_column():
    rng = np.random.default_rng(0)
    levels = np.cumsum(rng.random((300, 3)) < 0.05, axis=0) % 2
    readings = (levels + rng.normal(0, 0.4, levels.shape)).ravel()
    table = pd.DataFrame({"pump": np.tile([7, 8, 9], 300), "y": readings})
    with pytest.raises(InputError, match="Give --sequence 'pump'"):
        adaptctl.fit(table, "y", 2)
    # One unit, whose readings also depend on a column that cycles.
    table["y"] = readings.reshape(-1, 3).T.ravel() + table["pump"]
    assert adaptctl.fit(table, "y", 2, restarts=1).sequences == 1
