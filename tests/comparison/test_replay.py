import shutil

import numpy as np
import pandas as pd
import pytest

import adaptctl
from tests.comparison.fleets import (
    CHAIN,
    COLUMNS,
    COSTS,
    FAILURE,
    REPLACEMENT,
    cost_by_hand,
    first,
    lives,
    table,
)

UNITS, FOLDS = lives(30, seed=1), 3
FEW = {"compare.folds": FOLDS, "compare.episodes": 0, "compare.draws": 20}
QUICK = FEW | {"controller.thresholds": [0.3, 0.6]}
RULES = {"rules.alarm": {"above": 0.6, "control": "replace"}}


def fitted(units):
    return adaptctl.fit(table(units), "wear", 3, to_failure=True, restarts=1, **COLUMNS, **CHAIN)


@pytest.fixture(scope="module")
def fit():
    return fitted(UNITS)


@pytest.fixture(scope="module")
def result(fit):
    return adaptctl.compare(fit.scenario(COSTS | QUICK | RULES))


def recommended_ages(scenario, units):
    pasts = [unit[:k] for unit in units for k in range(1, len(unit) + 1)]
    advice = iter(adaptctl.recommend(scenario, table(pasts), "wear", **COLUMNS).sequences)
    return [first([next(advice).control == "replace" for _ in unit]) for unit in units]


def test_the_headline_is_a_replay_of_units_that_no_fit_saw(result):
    order, greedy, aged = [], [], []
    for fold in range(FOLDS):
        held, rest = UNITS[fold::FOLDS], [u for k, u in enumerate(UNITS) if k % FOLDS != fold]
        order += held
        greedy += recommended_ages(fitted(rest).scenario(COSTS | QUICK), held)
        aged += [min(range(1, 60), key=lambda a: cost_by_hand(rest, [a] * len(rest)))] * len(held)
    expected = {
        "greedy": cost_by_hand(order, greedy),
        "alarm": cost_by_hand(UNITS, [first(unit > 0.6) for unit in UNITS]),
        "best age": cost_by_hand(order, aged),
        "to the end": FAILURE / (np.mean(list(map(len, UNITS))) + 1),
    }
    assert {name: result.replay.policy(name).value for name in expected} == pytest.approx(expected)
    assert all(row.interval[0] < row.value < row.interval[1] for row in result.replay.policies)
    headline = result.summary["headline"]
    assert (headline["basis"], headline["against"]) == ("replay", "alarm")
    assert headline["saving"] == pytest.approx(expected["alarm"] - expected["greedy"])
    assert "Replayed on the 30 units" in result.findings().sections[0].sentences[0]


def test_a_moved_folder_replays_its_log_even_if_that_is_given_again(result, tmp_path, cli):
    log = tmp_path / "fleet.csv"
    table(UNITS).sample(frac=1, random_state=0).to_csv(log, index=False, sep=";", decimal=",")
    roles = ["--output", "wear", "--sequence", "unit", "--time", "day", "--to-failure"]
    chain = ["--states", 3, "--chain", "--reset", "replace", "--restarts", 1, "--no-report"]
    assert cli("fit", log, *roles, *chain, "--out", tmp_path / "old").status == 0
    folder, log = shutil.move(tmp_path / "old", tmp_path / "new"), log.rename(tmp_path / "a.csv")
    settings = [f"--set={key}={value}" for key, value in (COSTS | QUICK).items()]
    for given in ([], ["--log", log, *roles]):
        found = cli("compare", folder, *settings, *given, "--json").json()
        assert found["headline"]["cost"] == pytest.approx(result.headline.cost)
        assert (found["replay"]["refits"], found["replay"]["of_the_fit"]) == (FOLDS, not given)


def test_other_units_meet_the_scenarios_own_policy(fit):
    others, scenario = lives(12, seed=2), fit.scenario(COSTS | QUICK)
    found = adaptctl.compare(scenario, log=table(others), output="wear", to_failure=True, **COLUMNS)
    assert found.replay.refits == 0
    expected = cost_by_hand(others, recommended_ages(scenario, others))
    assert found.headline.cost == pytest.approx(expected)


def test_a_model_that_was_changed_is_not_replayed_and_its_saving_not_established(fit):
    changed = {"model.levels": [0.1, 0.4, 0.7, 0], "model.uncertainty": {}}
    rule = {"rules.late": {"every": 40, "control": "replace"}, "model.failed_checks": ["it is off"]}
    found = adaptctl.compare(fit.scenario(COSTS | QUICK | rule | changed))
    assert found.replay is None
    assert "no longer the one" in found.not_replayed
    assert found.headline.saving_interval[0] > 0
    assert not found.headline.established


def test_dates_an_output_of_one_unit_and_new_names_do_not_stop_a_refit():
    log = table(UNITS)
    log["day"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(log.day, "D")
    log["wear"] = np.where(log.index == 2, "a smell", np.where(log.wear > 0.6, "loud", "quiet"))
    options = {"to_failure": True, "restarts": 1, "step": pd.Timedelta(days=1).to_pytimedelta()}
    fit = adaptctl.fit(log, "wear", 2, standard_errors=False, **options, **COLUMNS, **CHAIN)
    rule = {"rules.noise": {"outputs": "loud", "control": "replace"}}
    names = {"model.states": ["good", "worn", "failed"]}
    replay = adaptctl.compare(fit.scenario(COSTS | FEW | rule | names)).replay
    expected = cost_by_hand(UNITS, [first(unit > 0.6) for unit in UNITS])
    assert (replay.refits, replay.policy("noise").value) == (FOLDS, pytest.approx(expected))


def known_plant(**tables):
    """It shows its state. Its policy replaces a worn unit."""
    run = [[0.8, 0.2, 0], [0, 0.5, 0.5], [1, 0, 0]]
    model = adaptctl.Model(
        [run, [[1, 0, 0]] * 3],
        adaptctl.Categorical(np.eye(3), ["new", "worn", "dead"]),
        [1, 0, 0],
        states=["new", "worn", "dead"],
        controls=["run", "replace"],
        terminal=["dead"],
        renewed=True,
    )
    return adaptctl.Scenario(model, adaptctl.Costs.of(np.zeros((2, 3))), **tables)


def replay_on(histories, settings=None):
    """A history has a letter for each row. A capital follows a replacement."""
    names = {"n": "new", "w": "worn", "d": "dead"}
    rows = [
        (unit, "replace" if letter.isupper() else "run", names[letter.lower()])
        for unit, history in enumerate(histories)
        for letter in history
    ]
    log = pd.DataFrame(rows, columns=["unit", "did", "saw"])
    roles = {"output": "saw", "control": "did", "sequence": "unit", "timing": "control-first"}
    return adaptctl.compare(known_plant(), COSTS | FEW | (settings or {}), log=log, **roles)


def test_a_censored_unit_goes_on_like_those_still_in_view():
    replay = replay_on(["nwd"] * 4 + ["nnwd", "nnnwwd", "nnn", "nnw"]).replay
    greedy, to_the_end = replay.policy("greedy"), replay.policy("to the end")
    assert replay.policy("greedy graph").value == greedy.value
    assert (greedy.stopped, greedy.censored, to_the_end.censored) == (7, 1, 2)
    assert greedy.value == pytest.approx(8 * REPLACEMENT / (4 * 2 + 3 + 3 + 2 * 4))
    assert to_the_end.value == pytest.approx(8 * FAILURE / (4 * 3 + 2 * 4 + 2 * 6))


def test_units_that_were_renewed_may_have_been_about_to_fail():
    ended = ["nnnnwd"] * 10
    lost, renewed = replay_on(ended + ["nnn"] * 10), replay_on(["nnnNnnnwd"] * 10)
    assert (renewed.replay.units, renewed.replay.cut_short) == (20, 10)
    assert renewed.headline.cost == lost.headline.cost == pytest.approx(REPLACEMENT / 5)
    worst = (REPLACEMENT + FAILURE) / (5 + 4)
    assert lost.replay.policy("greedy").interval[1] < worst
    assert worst < renewed.replay.policy("greedy").interval[1]


def test_costs_by_state_and_a_discount_are_added_up_from_new():
    settings = {"cost.step.run": [1, 3, 0], "cost.discount": 0.9}
    replay = replay_on(["nnwwd"] * 5, settings).replay
    assert not replay.costs_are_inferred
    stopped = (1 + 0.9 + 0.9**2 * REPLACEMENT) / (1 - 0.9**3)
    failed = (1 + 0.9 + 0.9**2 * 3 + 0.9**3 * (3 + FAILURE)) / (1 - 0.9**5)
    assert replay.policy("greedy").value == pytest.approx(stopped)
    assert replay.policy("to the end").value == pytest.approx(failed)


@pytest.mark.parametrize(
    ("histories", "reason"),
    [(["nnw"] * 9 + ["nwd"], "1 of its units ran"), (["nd"] * 5 + ["nnnn"] * 9, "too many units")],
)
def test_a_log_that_says_too_little_is_not_replayed(histories, reason):
    found = replay_on(histories)
    assert found.replay is None
    assert reason in found.not_replayed


def test_episodes_of_a_fitted_chain_begin_with_a_new_unit(fit):
    """A new unit is three moves from failing, so two steps of running on cost nothing."""
    short = {"compare.folds": 0, "compare.episodes": 200, "compare.episode_steps": 2}
    scenario = fit.scenario(COSTS | QUICK | short)
    new = adaptctl.compare(scenario).episodes
    assert new.of_new_unit
    assert [row.mean for row in new.policies if row.name == "best at gamma inf"] == [0]
    worn = adaptctl.compare(scenario, {"compare.start": {scenario.model.states[2]: 1}}).episodes
    assert not worn.of_new_unit
    assert min(row.mean for row in worn.policies) > 0
