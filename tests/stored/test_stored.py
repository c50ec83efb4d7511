"""What an earlier release stored opens whole, and carries on as it did there."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import adaptctl

ARCHIVES = {file.stem: file for file in sorted(Path(__file__).parent.glob("release-*.zip"))}
EXPECTED = {}
for release, file in ARCHIVES.items():
    with zipfile.ZipFile(file) as archive:
        summaries = [name for name in archive.namelist() if name.endswith("/summary.json")]
        results = sorted(name.split("/")[1] for name in summaries)
        EXPECTED[release] = json.loads(archive.read("expected.json")) | {"results": results}
LOG = {"control": "action", "timing": "control-first"}

each_release = pytest.mark.parametrize("release", ARCHIVES)


def each(kind):
    cases = [(release, name) for release in ARCHIVES for name in EXPECTED[release][kind]]
    return pytest.mark.parametrize(("release", "name"), cases)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    for release, file in ARCHIVES.items():
        shutil.unpack_archive(file, folder / release)
    return folder


@pytest.fixture
def stored(unpacked, release):
    return unpacked / release


def holds(whole, part):
    """Whether all that `part` has is in `whole`, which may have more keys."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], part[key]) for key in part)
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@each("results")
def test_a_result_folder_opens_whole(stored, name):
    folder = stored / "results" / name
    result = adaptctl.open_result(folder)
    summary = json.loads((folder / "summary.json").read_text())
    assert holds(result.summary, summary)
    assert len(str(result).splitlines()) > 3
    for file in folder.glob("*.parquet"):
        table, original = result.to_pandas(file.stem), pd.read_parquet(file)
        pd.testing.assert_frame_equal(table[original.columns], original, check_dtype=False)
    assert all(plot.caption for plot in result.plots().values())


@each("agents")
def test_a_saved_agent_carries_on(stored, release, name):
    agent = adaptctl.Agent.load(stored / f"agents/{name}.npz")
    expected = EXPECTED[release]["agents"][name]
    assert agent.steps == 700
    assert [agent.step(output) for output in expected["outputs"]] == expected["controls"]
    np.testing.assert_allclose(agent.estimate.transition, expected["transition"], atol=1e-7)
    np.testing.assert_allclose(agent.estimate.emission, expected["emission"], atol=1e-7)


@each("unfinished")
def test_an_unfinished_run_goes_on_from_its_checkpoint(stored, release, caplog, name):
    folder, expected, seen = stored / "unfinished" / name, EXPECTED[release]["unfinished"][name], []
    result = adaptctl.run(
        folder, out=folder, resume=True, report=False, progress=lambda _, at, __: seen.append(at)
    )
    assert seen[0] > 200
    assert "Another version" in caplog.text or release == f"release-{adaptctl.__version__}"
    assert result.to_pandas()["control"].cat.codes.tolist() == expected["controls"]
    assert result.summary["average_cost"] == pytest.approx(expected["average_cost"])
    assert result.to_pandas("diagnostics")["step"].is_monotonic_increasing and str(result)


@each_release
@pytest.mark.parametrize("name", ["run", "run-gaussian"])
def test_a_stored_scenario_repeats_its_run(stored, name):
    folder = stored / "results" / name
    assert adaptctl.run(folder).to_pandas().equals(adaptctl.open_result(folder).to_pandas())
    assert adaptctl.diagnose(folder, at=folder).summary["average_cost"] > 0.4


@each_release
def test_a_fitted_scenario_keeps_its_model_and_uncertainty(stored, release):
    fitted, log = stored / "results/fit", stored / "maintenance-log.csv"
    then = adaptctl.open_result(stored / "results/recommend").summary
    value = adaptctl.solve(fitted).value([0.3, 0.7])
    assert value == pytest.approx(EXPECTED[release]["fitted_value"])
    assert adaptctl.recommend(fitted, log, "quality", **LOG).summary["control"] == then["control"]
    assert "uncertainty" in adaptctl.load(fitted).to_toml()


@pytest.mark.parametrize("release", list(ARCHIVES)[1:])
def test_a_fitted_fleet_is_replayed_on_the_log_that_it_kept(stored):
    then = adaptctl.open_result(stored / "results/compare-fleet").replay
    costs = {"cost.step": {"run": 0, "replace": 10}, "cost.terminal": 60, "compare.draws": 20}
    now = adaptctl.compare(stored / "results/fit-fleet", costs).replay
    assert now.refits and now.units == then.units == 12
    assert now.policy("best age").value == pytest.approx(then.policy("best age").value)


@each_release
def test_a_study_can_be_added_to(stored, release, tmp_path):
    folder = shutil.copytree(stored / "results/study", tmp_path / "study")
    before = adaptctl.open_result(folder).to_pandas("runs")
    after = adaptctl.study(folder, replicates=4, out=folder, workers=1, report=False)
    runs = after.to_pandas("runs").query("replicate < 3")
    assert len(after.to_pandas("runs")) == 8
    np.testing.assert_allclose(runs["average_cost"], before["average_cost"])
    if (earlier := folder / "earlier-1").exists() or release != f"release-{adaptctl.__version__}":
        assert adaptctl.open_result(earlier).to_pandas("runs").equals(before)
