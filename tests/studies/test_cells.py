"""The `[study]` table, and the checks that come before any run."""

import math

import numpy as np
import pytest

import adaptctl
from adaptctl.api.study import plan_of
from adaptctl.progress import silent
from adaptctl.scenario.bundled import bundled
from adaptctl.scenario.load import loads
from adaptctl.studies.cells import cell_values, key_columns
from adaptctl.studies.fingerprint import fingerprint

MACHINE = bundled()["machine-repair"].read_text()


def machine(table):
    return loads(f"{MACHINE}\n[study]\n{table}")


def cells(table):
    return cell_values(machine(table).study, seed=1)


def plan(scenario, settings=None, **vary):
    return plan_of(scenario, settings, vary, None, silent)


def test_a_grid_is_crossed_with_paired_lists():
    found = cells(
        "vary.controller.gamma = [1, inf]\n"
        'paired."controller.horizon" = [2, 4]\npaired."controller.window" = [1, "full"]'
    )
    assert [tuple(cell.values()) for cell in found] == [
        (1, 2, 1),
        (1, 4, "full"),
        (math.inf, 2, 1),
        (math.inf, 4, "full"),
    ]
    columns = key_columns(found)
    assert [column.dtype.kind for column in columns.values()] == ["f", "i", "O"]


@pytest.mark.parametrize("sampler", ["sobol", "latin-hypercube"])
def test_a_sample_has_one_point_in_each_stratum(sampler):
    found = key_columns(
        cells(
            f'sampler = "{sampler}"\nsamples = 16\nsample."model.missing" = [0, 0.5]\n'
            'sample."controller.gamma" = {low = 1, high = 65536, log = true}\n'
            'sample."controller.horizon" = {low = 1, high = 16, integer = true}'
        )
    )
    assert sorted(np.floor(found["model.missing"] * 32)) == list(range(16))
    assert sorted(np.floor(np.log2(found["controller.gamma"]))) == list(range(16))
    assert sorted(found["controller.horizon"]) == list(range(1, 17))


def test_a_longer_sobol_sample_begins_with_the_shorter():
    table = 'sample."controller.gamma" = [1, 9]\nsample."model.missing" = [0, 1]\nsamples = '
    assert cells(table + "21")[:5] == cells(table + "5")


def test_an_entry_rescales_the_rest_of_its_row():
    found = plan(machine('vary."model.emission.good.fine" = [0.5, 0.9]'))
    rows = [found.work.design(cell.job.recipe).model.emission[0, 0] for cell in found.cells]
    assert np.allclose(rows, [[0.5, 0.4, 0.1], [0.9, 0.08, 0.02]])


def test_a_varied_method_takes_only_the_settings_that_apply_to_it():
    scenario = machine(
        'vary."estimator.method" = ["rml", "frankpitt-baras"]\nvary."estimator.lag" = [2, 6]'
    ).with_settings({"estimator.method": "frankpitt-baras", "estimator.frequency_gain": 0.1})
    found = plan(scenario)
    settings = [found.work.design(cell.job.recipe).estimator for cell in found.cells]
    assert [(s.lag, s.frequency_gain) for s in settings] == [(None, None)] * 2 + [
        (2, 0.1),
        (6, 0.1),
    ]
    assert len(found.jobs) == 4  # rml once, two lags, and one baseline for all


def test_setting_a_varied_key_holds_it():
    scenario = machine('vary."controller.gamma" = [1, 2]\nvary."controller.window" = [1, 2]')
    found = plan(scenario, {"controller.gamma": 7})
    designs = [found.work.design(cell.job.recipe).controller for cell in found.cells]
    assert [(design.gamma, design.window) for design in designs] == [(7, 1), (7, 2)]


def test_a_written_study_has_the_same_cells():
    # The default temperature follows the costs, so it must not be written out as a number.
    scenario = machine(
        'vary."cost.step.run.worn" = [2, 9]\npaired."estimator.known" = [[], ["emission"]]\n'
        'sample."controller.gamma" = {low = 1, high = 9, log = true}\nsamples = 2'
    ).with_settings({"controller.temperature": None})
    again = loads(scenario.to_toml())
    assert again.study == scenario.study
    assert list(plan(again).jobs) == list(plan(scenario).jobs)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('vary."controller.gama" = [1]', "cell 0 .*Did you mean 'gamma'"),
        ('vary."controller.gamma" = [5, 0]', r"cell 1 \(controller.gamma = 0\).*cannot be 0"),
        ('vary."controller.gamma" = [5, 1e-4]', "cell 1 .*range of floating point"),
        ('vary."controller.gamma" = 5', "should be a list"),
        ('vary."controller.gamma" = []', "should be a list"),
        ('vary."model.emission.good.fine" = [1.5]', "between 0 and 1"),
        ('vary."run.replicate" = [1, 2]', "set study.replicates"),
        ('vary."study.block" = [1, 2]', "cannot be varied"),
        ('vary."run.seed" = [1]\npaired."run.seed" = [2]', "varied twice"),
        ('paired."run.seed" = [1]\npaired."run.steps" = [5, 6]', "one length"),
        ('sample."controller.gamma" = [1, 2, 3]', r"\[low, high\]"),
        ('sample."controller.gamma" = {low = 0, high = 1, log = true}', "positive"),
        ('vary."estimator.method" = ["rml"]\nvary."estimator.lag" = [1]', "does not apply"),
        ('vary."controller.component" = ["no_such_module:X"]', "cannot load"),
        ('replicates = 2000000\nvary."run.seed" = [1, 2]', "limits"),
        ("burn_in = 50000", "less than 50,000"),
        ("replicate = 3", "Did you mean 'replicates'"),
        ('mode = "exact"\nvary."controller.window" = [1, 40]', "cell 1 .*at most 8"),
        ('mode = "exact"\nvary."timing.output.delay" = [0, 1]', "cell 1 .*does not describe"),
    ],
)
def test_a_bad_cell_stops_the_study_before_anything_is_written(table, words, tmp_path):
    with pytest.raises(adaptctl.InputError, match=words):
        adaptctl.study(machine(table), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", [name for name in bundled() if name.startswith("study-")])
def test_every_cell_of_a_bundled_study_is_valid(name):
    found = plan(name)
    assert len({cell.job.key for cell in found.cells}) == len(found.cells) > 3


def test_a_saved_model_with_parameters_keeps_its_fingerprint():
    text = "[parameters]\np = 0.1\n[model]\ntransition = [['rest', 'p'], [0.2, 0.8]]\n"
    first = loads(text + "emission = [[0.9, 0.1], [0.2, 0.8]]\n[estimator]\nblur = 0.3")
    other = first.with_settings({"parameters.p": 0.2})
    assert fingerprint(loads(first.to_toml()), {}) == fingerprint(first, {})
    assert fingerprint(other, {}) != fingerprint(first, {})
