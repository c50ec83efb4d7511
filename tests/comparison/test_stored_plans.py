import pytest

import adaptctl
from adaptctl.scenario import stored_plans
from adaptctl.scenario.bundled import bundled_folder

LOG = bundled_folder() / "maintenance-log.csv"
COLUMNS = {"output": "quality", "control": "action", "timing": "control-first"}
CHANGES = [
    {"cost.discount": 0.9},
    {"cost.step.run": [0, 30]},
    {"model.transition.run": [[0.5, 0.5], [0, 1]]},
    {"controller.horizon": 2},
]


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """The designs that were planned."""
    designs = []
    monkeypatch.setattr(stored_plans, "cache_folder", lambda: tmp_path)
    for name in ("adviser", "BestGraph"):
        plan = getattr(stored_plans, name)
        monkeypatch.setattr(stored_plans, name, lambda d, plan=plan: designs.append(d) or plan(d))
    return designs


def answer(command, settings):
    press = adaptctl.load("maintenance")
    scenario = adaptctl.Scenario(press.model, press.costs)
    return command(scenario, LOG, settings=settings, **COLUMNS).summary


@pytest.mark.parametrize("command", [adaptctl.recommend, adaptctl.forecast])
def test_each_change_is_planned_once_and_gives_the_same_again(command, planned):
    for count, settings in enumerate([{}, *CHANGES], 1):
        assert answer(command, settings) == answer(command, settings)
        assert len(planned) == count


def test_a_damaged_plan_is_made_again_and_old_ones_go(planned, tmp_path, monkeypatch):
    before = answer(adaptctl.recommend, {})
    (file,) = tmp_path.glob("plans/*")
    content = file.read_bytes()
    file.write_bytes(content[:300] + bytes(500) + content[800:])
    assert (answer(adaptctl.recommend, {}), len(planned)) == (before, 2)
    monkeypatch.setattr(stored_plans, "MOST_PLANS", 1)
    answer(adaptctl.recommend, CHANGES[0])
    assert len(list(tmp_path.glob("plans/*"))) == 1
