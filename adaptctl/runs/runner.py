"""Takes a run from its first step to its last, with its log, its trace and its checkpoints."""

import math
import time
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from adaptctl._numba.cache import source_stamp
from adaptctl._numba.jit import seconds_at_work
from adaptctl.analysis.cost_curve import CostCurve
from adaptctl.analysis.logbook import Logbook
from adaptctl.analysis.regret.causes import Causes
from adaptctl.analysis.regret.referee import Referee
from adaptctl.errors import DamagedFile, InputError
from adaptctl.formats.checkpoint import read_checkpoint, write_checkpoint
from adaptctl.formats.spool import MAX_ROWS_IN_MEMORY, Spool
from adaptctl.loop.links import FATES, LINKS
from adaptctl.loop.plant import Trace
from adaptctl.loop.simulation import Simulation
from adaptctl.model.sensors.family import Sensors
from adaptctl.progress import Progress, announce
from adaptctl.scenario.scenario import Scenario
from adaptctl.state import restore, snapshot

TRACE_ROWS = 1_000_000
STRIDE_SECONDS = 0.1  # between looks at the clock, for progress and checkpoints


class Runner:
    """With a `workshop` folder, long tables stream to it and checkpoints are kept in it."""

    def __init__(self, scenario: Scenario, own: Mapping[str, Any], workshop: Path | None) -> None:
        self.scenario, self._workshop = scenario, workshop
        run, model = scenario.run, scenario.model
        self.trace_every = run.trace_every or math.ceil(run.steps / TRACE_ROWS)
        rows = max(run.steps // self.trace_every, 3 * run.steps * scenario.timing.log_messages)
        if workshop is None and rows > MAX_ROWS_IN_MEMORY:
            raise InputError(
                f"run: a table of {rows:,} rows passes the limit of {MAX_ROWS_IN_MEMORY:,} in "
                "memory. Give the run a folder (--out), to which it streams, or keep less"
            )
        # Each loop's parts need the user's plant as it was before any run.
        twin = {"plant": deepcopy(own.get("plant"))} if run.baseline else {}
        self.main = Simulation(scenario, own, episodes=True)
        self.loops = {"main": self.main}
        if run.baseline:
            self.loops["informed"] = Simulation(scenario.informed(), twin, episodes=True)
        self.curves = {name: CostCurve(run.steps) for name in self.loops}
        self.logbook = Logbook(self.main)
        self.referee = Referee(scenario, self.main.own)
        self.causes = Causes(self.main, self.referee)
        self.seconds = self.logging_seconds = 0.0

        labels = {"state": model.states, "control": model.controls}
        labels |= {"output": model.outputs} if model.outputs else {}
        self._sensors: list[str] = []  # their columns
        if isinstance(sensors := model.sensor, Sensors):
            self._sensors = [f"output.{name}" for name in sensors.names]
            labels |= {self._sensors[b.sensor]: b.outputs for b in sensors.kinds if b.outputs}
        self.spools = {"trace": Spool("trace", labels, workshop)}
        if scenario.timing.log_messages:
            self.spools["messages"] = Spool("messages", {"link": LINKS, "fate": FATES}, workshop)

    def finish(self, progress: Progress) -> None:
        run, main = self.scenario.run, self.main
        stride, saved_at = 1, time.monotonic()
        while main.step < run.steps:
            first, began = main.step, time.monotonic()
            stop = min(first + stride, self.logbook.next_step)
            self.seconds += seconds_at_work(main.advance, stop, self._keep)
            if "informed" in self.loops:
                self.loops["informed"].advance(stop, self.curves["informed"])
            pace = (stop - first) / max(time.monotonic() - began, 1e-6)
            stride = max(1, min(4 * stride, int(pace * STRIDE_SECONDS)))
            if stop == self.logbook.next_step:
                self.logging_seconds += seconds_at_work(self._write_row)
            if stop > 100 or stop == run.steps:  # the first steps go on compiling
                progress("Running", stop, run.steps)
            if stop < run.steps and time.monotonic() - saved_at >= run.checkpoint_seconds:
                self._save_checkpoint()
                saved_at = time.monotonic()

    def _write_row(self) -> None:
        self.logbook.write_row()
        self.logbook.rows[-1]["regret"] = self.referee.regret
        self.causes.sample()

    def _keep(self, first: int, block: Trace) -> None:
        self.curves["main"](first, block)
        self.referee(first, block)
        every = self.trace_every
        kept = slice(-first % every, None, every)
        columns = {name: getattr(block, name)[kept].copy() for name in Trace._fields[:-1]}
        if self._sensors:
            each = dict(zip(self._sensors, columns.pop("output").T.copy(), strict=True))
            columns = {"state": columns["state"], "control": columns["control"], **each, **columns}
        steps = np.arange(first + kept.start, first + block.cost.size, every)
        self.spools["trace"].add({"step": steps} | columns)
        if "messages" in self.spools and self.main.processes is not None:
            rows = np.array(self.main.processes.log, np.int64).reshape(-1, 4)
            self.main.processes.log.clear()
            self.spools["messages"].add(
                dict(zip(("link", "sent", "resolved", "fate"), rows.T, strict=True))
            )

    def _save_checkpoint(self) -> None:
        if self._workshop is None or not all(loop.can_be_saved for loop in self.loops.values()):
            return
        arrays = snapshot((self.referee.state, self.causes.state), "regret")
        for name, loop in self.loops.items():
            saved = loop.snapshot() | {"sums": self.curves[name].sums}
            arrays |= {f"{name}/{key}": array for key, array in saved.items()}
        for spool in self.spools.values():
            spool.flush()
        header = {
            "code": source_stamp("loop"),
            "seconds": [self.seconds, self.logging_seconds],
            "parts": {name: spool.parts for name, spool in self.spools.items()},
            "log": self.logbook.rows,
        }
        write_checkpoint(self._workshop / "state.npz", header, arrays)

    def resume(self) -> None:
        """From the last checkpoint, if any. After DamagedFile this runner is of no more use."""
        if self._workshop is None or not (file := self._workshop / "state.npz").is_file():
            return
        header, arrays = read_checkpoint(file)
        try:
            for name, loop in self.loops.items():
                saved = {k.partition("/")[2]: arrays[k] for k in arrays if k.startswith(f"{name}/")}
                loop.restore(saved)
                if "sums" in saved:
                    self.curves[name].sums = saved["sums"]
                else:
                    self.curves[name].resume_from_totals(
                        saved["totals"], loop.step, loop.total_cost
                    )
            if any(key.startswith("regret.") for key in arrays):
                restore((self.referee.state, self.causes.state), arrays, "regret")
            elif self.referee.replay:
                self.referee.give_up("another version of adaptctl began the run")
            parts = {name: header["parts"][name] for name in self.spools}
            self.seconds, self.logging_seconds = header["seconds"]
            self.logbook.rows = header["log"]
        except (KeyError, InputError) as error:
            raise DamagedFile(f"{file}: cannot be continued: {error}") from None
        for name, spool in self.spools.items():
            spool.resume(parts[name])
        if header.get("code") != source_stamp("loop"):
            announce(
                f"Another version of adaptctl ran the first {self.main.step:,} steps. The run goes "
                "on from there, and may differ from one made by this version alone."
            )
