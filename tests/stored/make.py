"""`python tests/stored/make.py` keeps one example of everything that this release stores.

Run it once for each release, and commit the archive. `expected.json` in it says how that release
itself went on from each example.
"""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w

import adaptctl

BEFORE, AFTER = 700, 300  # an agent's steps before it is saved, and after
LOG = {"control": "action", "timing": "control-first"}
MACHINE = {
    "states": ["good", "worn"],
    "controls": ["run", "repair"],
    "transition": {"run": [[0.93, 0.07], [0.05, 0.95]], "repair": [[0.95, 0.05], [0.85, 0.15]]},
}
FAMILIES = {
    "categorical": {"outputs": ["fine", "flawed"], "emission": [[0.8, 0.2], [0.25, 0.75]]},
    "gaussian": {"levels": [0.0, 2.0], "variances": [1.0, 1.5]},
    "poisson": {"rates": [1.0, 4.0]},
}
METHODS = ("rml", "none", "frankpitt-baras", "online-em", "els", "rspe", "rpe")
CONTROLLERS = {
    "full-window": {"controller.window": "full", "controller.gamma": 4.0},
    "cooled": {"controller.cooling": True},
    "random": {"controller.method": "random"},
    "calendar": {"controller.method": "rule", "controller.rule": "calendar"},
    "belief-rule": {"controller.method": "rule", "controller.rule": "likely"},
}
UNFINISHED = {
    "compiled": ("machine-repair", {"run.engine": "compiled", "run.baseline": True}),
    "delayed": ("machine-repair", {"timing.output.delay": 2, "timing.log_messages": True}),
    "three-states": ("inspection", {"run.engine": "compiled", "controller.horizon": 3}),
}


def machine(family, settings):
    tables = {
        "model": MACHINE | FAMILIES[family],
        "cost": {"step": {"run": [0, 2], "repair": [3, 3]}},
        "controller": {"horizon": 4, "window": 3},
        "estimator": {"blur": 0.3},
        "rules": {
            "calendar": {"control": "repair", "every": 9},
            "likely": {"control": "repair", "states": "worn", "belief": 0.7},
        },
    }
    Path("machine.toml").write_text(tomli_w.dumps(tables))
    return adaptctl.load("machine.toml", settings)


def outputs_of(family):
    random = np.random.default_rng(1)
    worn = np.cumsum(random.random(BEFORE + AFTER) < 0.1) % 2
    if family == "categorical":
        flawed = random.random(worn.size) < 0.2 + 0.55 * worn
        return [("fine", "flawed")[int(y)] for y in flawed]
    drawn = random.normal(2.0 * worn) if family == "gaussian" else random.poisson(1 + 3 * worn)
    return drawn.round(6).tolist()


def agents():
    Path("agents").mkdir()
    cases = {f"{m}-{f}": (f, {"estimator.method": m}) for m in METHODS for f in FAMILIES}
    cases |= {name: ("gaussian", settings) for name, settings in CONTROLLERS.items()}
    expected = {}
    for name, (family, settings) in cases.items():
        with suppress(adaptctl.InputError):  # some estimators refuse some families
            agent, outputs = adaptctl.Agent(machine(family, settings)), outputs_of(family)
            agent.act()
            for output in outputs[:BEFORE]:
                agent.step(output)
            agent.save(f"agents/{name}.npz")
            expected[name] = {
                "outputs": outputs[BEFORE:],
                "controls": [agent.step(output) for output in outputs[BEFORE:]],
                "transition": agent.estimate.transition.tolist(),
                "emission": agent.estimate.emission.tolist(),
            }
    return expected


def exploring_agent():
    """Only what it knows is pinned, since a release may change its random searches."""
    controller = {"controller.horizon": np.inf, "controller.window": "full"}
    scenario = machine("categorical", controller | {"estimator.method": "bayesian"})
    agent = adaptctl.Agent(scenario)
    agent.act()
    for output in outputs_of("categorical")[:BEFORE]:
        agent.step(output)
    agent.save("agents/exploring.npz")
    tables = {name: getattr(agent.estimate, name).tolist() for name in ("transition", "emission")}
    return {"exploring": {"outputs": [], "controls": [], **tables}}


def fleet_results():
    """Units with two sensors, each run to failure."""
    random, rows = np.random.default_rng(2), []
    for unit in range(12):
        worn = np.repeat([0, 1], random.integers(8, 20, 2))
        rows += [(unit, *random.normal([2.5 * w, -2.0 * w])) for w in worn]
    log = pd.DataFrame(rows, columns=["unit", "heat", "flow"])
    options = {"sequence": "unit", "chain": True, "to_failure": True, "reset": "replace"}
    fit = adaptctl.fit(log, ["heat", "flow"], 2, **options)
    fit.save("results/fit-fleet", report=False)
    costs = {"cost.step": {"run": 0, "replace": 10}, "cost.terminal": 60, "compare.draws": 20}
    fleet = adaptctl.load("results/fit-fleet", costs)
    return {
        "compare-fleet": adaptctl.compare(fleet),
        "forecast": adaptctl.forecast(fleet, log, sequence="unit", ahead=5),
    }


def unfinished_runs():
    def interrupt(stage, done, total):
        if done > 1200:
            raise KeyboardInterrupt

    expected = {}
    for name, (source, settings) in UNFINISHED.items():
        settings = settings | {"run.steps": 4000, "run.checkpoint_seconds": 1e-9}
        with suppress(KeyboardInterrupt):
            adaptctl.run(source, settings, out=f"unfinished/{name}", progress=interrupt)
        whole = adaptctl.run(source, settings)
        expected[name] = {
            "average_cost": whole.summary["average_cost"],
            "controls": whole.to_pandas()["control"].cat.codes.tolist(),
        }
    return expected


def results():
    adaptctl.new("maintenance.toml", like="maintenance")
    log = "maintenance-log.csv"
    fit = adaptctl.fit(log, "quality", guess="maintenance.toml", **LOG)
    fit.save("results/fit", report=False)
    short = {"run.steps": 2000, "run.baseline": True, "timing.log_messages": True}
    few = {"run.steps": 500}
    grid = {"controller.gamma": [2.0, 5.0]}
    made = {
        "run": adaptctl.run("machine-repair", short),
        "run-gaussian": adaptctl.run(machine("gaussian", {"run.steps": 1000})),
        "fit-gaussian": adaptctl.fit(np.array(outputs_of("gaussian")), states=2),
        "fit-poisson": adaptctl.fit(np.array(outputs_of("poisson")), states=2, emission="poisson"),
        "solve": adaptctl.solve("machine-repair"),
        "solve-discounted": adaptctl.solve(
            "inspection", {"cost.discount": 0.9, "controller.gamma": np.inf}, horizon=np.inf
        ),
        "diagnose": adaptctl.diagnose("machine-repair", learning=True, learning_steps=20_000),
        "chain": adaptctl.analyse_chain([[0.5, 0.5, 0], [0, 0, 1], [0, 1, 0]]),
        "compare": adaptctl.compare("results/fit"),
        "recommend": adaptctl.recommend("results/fit", log, "quality", **LOG),
        "study": adaptctl.study("machine-repair", few, vary=grid, replicates=3, workers=1),
        "study-exact": adaptctl.study(
            "machine-repair", {"study.mode": "exact"}, vary=grid, workers=1
        ),
    }
    for name, result in (made | fleet_results()).items():
        result.save(f"results/{name}", report=False)
    return {"fitted_value": adaptctl.solve("results/fit").value([0.3, 0.7])}


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(f"release-{adaptctl.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        expected = {"agents": agents() | exploring_agent(), "unfinished": unfinished_runs()}
        expected |= results()
        Path("expected.json").write_text(json.dumps(expected))
        Path("machine.toml").unlink()
        shutil.make_archive(str(archive), "zip")
