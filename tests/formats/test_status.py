"""A maintenance log as a spreadsheet holds it: newest first, with failures in a status column."""

import numpy as np
import pandas as pd
import pytest

import adaptctl
from adaptctl.errors import InputError
from adaptctl.formats.log import read_log
from adaptctl.formats.timeline import Timeline
from adaptctl.inference.log import ALIVE

ROLES = {"sequence": "pump", "time": "week", "control": "did", "timing": "output-first"}
COSTS = {"cost.step": {"run": 0, "service": 4}, "cost.terminal": 50}


def pumps():
    """Pumps 0 to 8 fail, and the last three still run."""
    rng, rows = np.random.default_rng(0), []
    for pump in range(12):
        worn = np.repeat([0, 1], rng.integers(3, 9, 2))
        for week, w in enumerate(worn):
            shake, heat = rng.normal([2 + 2 * w, 60 + 9 * w], [0.3, 3])
            rows.append((pump, week, round(shake, 2), round(heat), "run", "ok"))
        rows += [(pump, len(worn), None, None, None, "Failed")] * (pump < 9)
    table = pd.DataFrame(rows, columns=["pump", "week", "shake", "heat", "did", "status"])
    return table.iloc[::-1].reset_index(drop=True)


def fitted(log, output="shake,heat"):
    shape = {"terminal": "failed", "chain": True, "reset": "service", "offsets": False}
    return adaptctl.fit(log, output, 2, **ROLES, **shape, restarts=1)


@pytest.mark.parametrize("output", ["shake,heat", "shake,heat,status"])
def test_a_status_column_marks_the_ends_for_the_fit_its_replay_and_the_advice(output):
    log = pumps()
    fit, failed = fitted(log, output), log.status == "Failed"
    in_place = log.assign(shake=log.shake.astype(object).mask(failed, "failed"))
    assert fit.log_likelihood == pytest.approx(
        fitted(in_place.drop(columns="status")).log_likelihood
    )
    assert "state failed" not in repr(fit)

    kept = fit.scenario().kept_log  # which a replay fits again
    again = adaptctl.fit(kept.columns, **kept.arguments)
    assert again.log_likelihood == pytest.approx(fit.log_likelihood)

    advice = adaptctl.recommend(fit.scenario(COSTS), log, **ROLES)
    assert [row.ended for row in advice.by_urgency] == [False] * 3 + [True] * 9
    assert advice.to_pandas().ended.sum() == 9
    assert "service for 3 sequences." in repr(advice)
    assert "last row already" not in repr(advice)


def test_a_column_of_events_may_hold_both_controls_and_ends():
    log = pumps()
    events = log.fillna({"did": "failed"}).drop(columns="status")
    fit = fitted(events)
    assert fit.log_likelihood == pytest.approx(fitted(log).log_likelihood)
    assert fit.model.controls == ("run", "service")
    assert adaptctl.recommend(fit.scenario(COSTS), events, **ROLES).to_pandas().ended.sum() == 9


def test_readings_on_the_row_of_an_end_do_not_count():
    log = pumps()
    filled = log.fillna({"shake": 4.4, "heat": 71})
    assert fitted(filled).log_likelihood == pytest.approx(fitted(log).log_likelihood)


def test_a_control_on_a_last_row_is_not_passed_over_in_silence():
    log = pumps()
    scenario = fitted(log).scenario(COSTS)
    log.loc[0, "did"] = "service"
    for command in (adaptctl.recommend, adaptctl.forecast):
        result = command(scenario, log, **ROLES)
        assert result.not_applied == {"11": "service"}
        assert "(service for '11')" in repr(result)


def test_a_word_in_the_middle_of_a_life_is_no_end():
    log = pumps().assign(test="passed")
    log.loc[[0, 3], "test"] = "failed"
    roles = {"sequence": "pump", "timeline": Timeline("week", terminal=["failed"])}
    named = read_log(log[["test", "pump", "week", "shake", "status"]], "shake", **roles)
    assert np.count_nonzero(named.log.ends != ALIVE) == 9
    with pytest.raises(InputError, match="on last rows alone"):
        read_log(log.drop(columns="status"), "shake", **roles)


def test_whole_numbers_far_from_zero_beside_readings_are_readings():
    rng = np.random.default_rng(0)
    log = {"a": rng.normal(size=200), "heat": rng.integers(380, 400, 200)}
    log |= {"count": rng.poisson(9, 200), "code": rng.integers(1, 16, 200) * 101}
    assert [s.family for s in read_log(log, "a,heat").sensors] == ["gaussian"] * 2
    for output in ("heat", "a,count", "a,code"):
        with pytest.raises(InputError, match="counts, readings or codes"):
            read_log(log, output)


def test_a_point_is_in_doubt_beside_a_column_with_decimal_commas(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("shake;speed\n2,64;1.466\n2,7;998\n")
    with pytest.raises(InputError, match=r"csv: line 2, column 'speed': the point in '1\.466'"):
        read_log(path, "shake,speed", family="gaussian")
    assert read_log(path, "shake").log.outputs.tolist() == [2.64, 2.7]
    path.write_text("shake;speed\n2,64;1.466\n2,7;0.998\n")
    assert read_log(path, "speed").log.outputs.tolist() == [1.466, 0.998]
