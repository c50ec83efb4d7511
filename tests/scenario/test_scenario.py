import tomllib

import numpy as np
import pytest

from adaptctl import Costs, Gaussian, InputError, Model, Scenario, load
from adaptctl.scenario.bundled import bundled
from adaptctl.scenario.load import loads
from adaptctl.scenario.overrides import parse_assignments
from tests.models import MACHINE, MACHINE_COSTS, MACHINE_GUESS, random_costs, random_model

TEXT = bundled()["machine-repair"].read_text()
POMDP = """discount: 0.9
values: reward
states: left right
actions: stay swap
observations: left right
T: stay identity
T: swap uniform
O: * 0.8 0.2 0.2 0.8
R: * : * : right : * 1
"""


def test_the_bundled_scenario_is_the_machine():
    scenario = load("machine-repair")
    assert (scenario.model.transition == MACHINE.transition).all()
    assert (scenario.guess.emission == MACHINE_GUESS.emission).all()
    assert scenario.costs.span == 3 and scenario.estimator.method == "rml"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("horizon = 4", "horizn = 4", "controller.horizn: unknown key. Did you mean 'horizon'"),
        ("[cost]", "[costs]", "costs: unknown key. Did you mean 'cost'"),
        (
            "guess.emission",
            "guess.emision",
            "estimator.guess.emision: unknown key. Did you mean 'emission'",
        ),
        ("window = 3", "window = 0", "controller.window: should be greater than or equal to 1"),
        ("gamma = 5.0", "gamma = 0", "controller.gamma: cannot be 0"),
        ("gamma = 5.0", "gamma = nan", "controller.gamma: should be a number, not NaN"),
        ("steps = 50000", "steps = true", "run.steps: should be a number"),
        ("[0.93, 0.07]", "[0.93, 0.17]", "model.transition.run, row 'good': sums to 1.1"),
        ("[0.93, 0.07]", "[0.93, nan]", r"model.transition.run\[0\]\[1\]: is nan"),
        ("[0.93, 0.07]", '[0.93, "x"]', "model.transition.run: should hold only numbers"),
        ("[[0.95, 0.05], [0.85, 0.15]]", "[[0.95, 0.85], [0.05, 0.15]]", "looks transposed"),
        ("\ntransition.repair", "\ntransition.repiar", "is not a control. Did you mean 'repair'"),
        ("[0.6, 0.4]", "[0.6, 0.5]", "estimator.guess.transition.repair, row 'worn'"),
        ("guess.transition.run", "#", "estimator.guess.transition.run: is missing"),
        ("step.run = [0, 2]", "step.run = [0, 2, 1]", "cost.step.run: should be a list of 2"),
        ("step.run = [0, 2]", "", "cost.step.run: is missing"),
        ('"good", "worn"', '"good", "good"', "model.states: the name 'good' is used 2 times"),
        ("initial = [0.5, 0.5]", "levels = [0, 1]", "one family of outputs"),
        ("seed = 1", "seed = ", r"is not valid TOML: .*line \d+"),
        ("title =", "format_version = 2\ntitle =", "Upgrade adaptctl"),
        ("seed = 1", 'engine = "compiled"\n[timing]\noutput.delay = 1', "run.engine: timing needs"),
    ],
)
def test_faults_name_the_file_and_the_place(tmp_path, old, new, message):
    assert old in TEXT
    (tmp_path / "bad.toml").write_text(TEXT.replace(old, new, 1))
    with pytest.raises(InputError, match=f"bad.toml: .*{message}"):
        load(tmp_path / "bad.toml")


def test_an_unknown_name_suggests_a_bundled_one():
    with pytest.raises(InputError, match="Did you mean 'machine-repair'"):
        load("machine_repair")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "a.toml").write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load(tmp_path / "a.toml").to_toml() == load("machine-repair").to_toml()


@pytest.mark.parametrize("name", bundled())
def test_a_resolved_scenario_loads_back_to_itself(name):
    text = load(name).to_toml()
    assert loads(text).to_toml() == text


@pytest.mark.parametrize("seed", range(8))
def test_arrays_survive_the_file_exactly(seed):
    rng = np.random.default_rng(seed)
    model, costs = random_model(rng, 3, 2, 4, zeros=0.3), random_costs(rng, 3, 2, 4, 0.9)
    names = {"states": ['a "b"', "état\nusé", "=1+1"], "controls": ["x.y", "$5"]}
    model = Model(model.transition, model.emission, model.initial, **names)
    back = loads(Scenario(model, costs, guess=random_model(rng, 3, 2, 4)).to_toml())
    everywhere = np.indices((2, 3, 3, 4))
    assert (back.model.states, back.model.controls) == (model.states, model.controls)
    assert (back.model.transition == model.transition).all()
    assert (
        back.costs.at(*everywhere) == costs.at(*everywhere)
    ).all() and back.costs.discount == 0.9


def test_a_pomdp_file_gets_defaults_and_can_be_overridden(tmp_path):
    (tmp_path / "two.pomdp").write_text(POMDP)
    scenario = load(tmp_path / "two.pomdp")
    controller = scenario.controller
    assert (controller.horizon, controller.window, controller.gamma) == (np.inf, "full", np.inf)
    assert controller.temperature == 0 and scenario.estimator.method == "none"
    changed = scenario.with_settings({"cost.discount": 1, "estimator.blur": 0.5})
    assert changed.costs.discount == 1 and changed.costs.rewards
    assert changed.guess.transition[0].tolist() == [[0.75, 0.25], [0.25, 0.75]]
    assert changed.files()["model.POMDP"] == POMDP.encode()
    assert tomllib.loads(changed.files()["scenario.toml"])["model"] == {"file": "model.POMDP"}


def test_only_known_parts_of_the_truth_reach_the_guess():
    guess = Scenario(MACHINE, MACHINE_COSTS, estimator={"blur": 1, "known": ["emission"]}).guess
    assert (guess.emission == MACHINE.emission).all() and guess.transition == pytest.approx(0.5)
    with pytest.raises(InputError, match="learning needs a first guess"):
        Scenario(MACHINE, MACHINE_COSTS, estimator={"method": "rml"})


def test_thresholds_come_from_the_guess_not_the_truth():
    truth, guess = (Model(MACHINE.transition, Gaussian(levels)) for levels in ([0, 2], [1, 5]))
    scenario = Scenario(truth, MACHINE_COSTS, guess=guess, controller={"window": 3})
    assert scenario.thresholds.tolist() == [3.0]


def test_costs_of_another_model_are_refused():
    with pytest.raises(InputError, match="do not fit"):
        Scenario(MACHINE, Costs.of(np.ones((2, 3))))


def test_naming_a_rule_uses_it_though_the_file_states_another_method():
    resolved = loads(load("template").to_toml())
    assert resolved.with_settings({"controller.rule": "every-10"}).controller.method == "rule"
    both = {"controller.control": "run", "controller.method": "random"}
    assert resolved.with_settings(both).controller.method == "random"


def test_assignments_are_toml_or_bare_words():
    given = ["a.b=inf", "a.c = full", 'v."x=y"=[1, 2]', "k=[emission, levels]"]
    assert parse_assignments(given) == {
        "a.b": np.inf,
        "a.c": "full",
        'v."x=y"': [1, 2],
        "k": ["emission", "levels"],
    }
    with pytest.raises(InputError, match=r"table\.key=value"):
        parse_assignments(["steps"])


def test_one_entry_rescales_the_rest_of_its_row():
    base = load("machine-repair")
    changed = base.with_settings(
        {
            "model.emission.good.fine": 0.5,
            "model.emission[1][0]": 0.2,
            "model.emission.worn.flawed": 0.1,
            "model.transition.repair.worn.worn": 0.4,
            "estimator.guess.transition.run.good.good": 0.9,
            "cost.step.run.worn": 7,
        }
    )
    assert changed.model.emission[0] == pytest.approx(np.array([[0.5, 0.4, 0.1], [0.2, 0.1, 0.7]]))
    assert changed.model.transition[:, 1] == pytest.approx(np.array([[0.05, 0.95], [0.6, 0.4]]))
    assert changed.guess.transition[0, 0] == pytest.approx([0.9, 0.1])
    assert changed.costs.span == 7 and base.costs.span == 3
    assert (base.model.emission == MACHINE.emission).all()


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("model.emission.god.fine", 0.5, "Did you mean 'good'"),
        ("model.emission.good", 0.5, "name one entry"),
        ("model.emission.good.fine", 1.5, "between 0 and 1"),
        ("model.levels.good", 1.5, "has no model.levels"),
    ],
)
def test_bad_entries_are_refused(key, value, message):
    with pytest.raises(InputError, match=message):
        load("machine-repair", {key: value})


def test_a_saved_terminal_cost_can_be_set_again():
    model = Model([[0.9, 0.1], [0, 1]], states=["up", "down"], terminal=["down"])
    first = Scenario(model, cost={"step": [1, 0], "terminal": 50})
    saved = loads(first.to_toml())
    assert saved.costs.at(0, 0, 1, 0) == 51 and saved.to_toml() == first.to_toml()
    assert saved.with_settings({"cost.terminal": 7}).costs.at(0, 0, 1, 0) == 8
