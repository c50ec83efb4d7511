"""`run`: simulate the adaptive closed loop."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from adaptctl.api.result import Result
from adaptctl.api.run_record import estimate_in, run_record
from adaptctl.api.runner import Runner
from adaptctl.errors import InputError, located
from adaptctl.formats import record as folders
from adaptctl.formats.record import Record
from adaptctl.formats.spool import Spool
from adaptctl.loop import protocols
from adaptctl.model.model import Model
from adaptctl.progress import Progress, silent
from adaptctl.scenario.load import load, naming
from adaptctl.scenario.scenario import Scenario

WORKSHOP = "checkpoint"  # the subfolder of an unfinished run


class RunResult(Result):
    """Its tables are `trace` (the main one), `diagnostics`, `costs`, `estimates` and `messages`."""

    def __init__(
        self,
        record: Record,
        scenario: Scenario,
        spools: dict[str, Spool],
        stored_in: Path | None = None,
    ) -> None:
        super().__init__(record, stored_in)
        self.scenario, self._spools = scenario, spools

    @property
    def estimate(self) -> Model:
        """The model that the estimator ended with."""
        return estimate_in(self.summary, self.scenario.guess)

    def _long_tables(self) -> dict[str, Any]:
        return self._spools or super()._long_tables()

    def _frame(self, table: Any) -> Any:
        return table.to_pandas() if isinstance(table, Spool) else super()._frame(table)

    def finish_folder(self, folder: Path, report: bool) -> Path:
        self._record.files = self.scenario.files()
        for spool in self._spools.values():
            spool.write(folder)
        return super().finish_folder(folder, report)


def run(
    scenario: Scenario | str | Path,
    settings: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    report: bool = True,
    plant: protocols.Plant | None = None,
    estimator: protocols.Estimator | None = None,
    controller: protocols.Controller | None = None,
    progress: Progress = silent,
) -> RunResult:
    """Run a scenario, with dotted `settings` that override it.

    With `out`, the run is saved in that new folder as it goes, and `resume` continues it there.
    `plant`, `estimator` and `controller` put your own objects in place of the built-in parts.
    """
    own = {"plant": plant, "estimator": estimator, "controller": controller}
    source, scenario = scenario, load(scenario, settings)
    if resume and out is None:
        raise InputError("there is no folder to resume; name it with --out")
    folder = None if out is None else Path(out)
    resuming = folder is not None and resume and (folder / folders.MANIFEST).exists()
    if folder is not None and resuming:
        _check_same_run(folder, scenario)
        if (folder / "summary.json").is_file():
            return _tidied(folder, scenario, report)
    elif folder is not None:
        _check_new(folder)

    with naming(source):
        runner = Runner(scenario, own, folder and folder / WORKSHOP)
    if folder is not None:
        if not resuming:
            folders.start_folder(folder, "run")
        for name, content in scenario.files().items():
            folders.write_file(folder / name, content)
        folders.make_folder(folder / WORKSHOP)
        runner.resume()
    runner.finish(progress)
    result = RunResult(run_record(runner), scenario, runner.spools)
    if folder is None:
        return result
    progress("Saving", 0, None)
    result.finish_folder(folder, report=False)
    return _tidied(folder, scenario, report)


def _check_new(folder: Path) -> None:
    if (folder / WORKSHOP).is_dir() and (folder / folders.MANIFEST).is_file():
        raise InputError(f"{folder}: holds an unfinished run. Add --resume, or choose a new folder")
    folders.check_unused(folder)


def _check_same_run(folder: Path, scenario: Scenario) -> None:
    folders.read_manifest(folder, "run")
    if (folder / "scenario.toml").is_file():
        with located("the run to resume"):
            stored = load(folder / "scenario.toml")
        if stored.files() != scenario.files():
            raise InputError(
                f"{folder}: holds a run of another scenario, or of other settings. Resume it with "
                f"`adaptctl run {folder} --resume`, or choose a new folder"
            )


def _tidied(folder: Path, scenario: Scenario, report: bool) -> RunResult:
    """The result of a finished folder, which is left with its report and no checkpoint."""
    shutil.rmtree(folder / WORKSHOP, ignore_errors=True)
    result = RunResult(folders.read_record(folder, "run"), scenario, {}, folder)
    if report and not (folder / "report.html").exists():
        from adaptctl.reports.page import write_report

        write_report(folder, result.record)
    return result
