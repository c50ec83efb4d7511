"""Comparing policies.

The bound is set beside the best policy that `compare` itself finds and solves exactly. For
coverage, the bundled press makes 150 logs of 2,000 steps under its calendar rule. Each is fitted
and compared with 100 drawn plants, and the true saving is that of the fitted policy on the true
plant. Times are CPU seconds, warm, with default settings.
"""

import time
from itertools import product

import numpy as np

import adaptctl
from adaptctl.analysis.closed_loop import greedy_form, rule_policy
from adaptctl.analysis.comparison.best_graph import BestGraph
from adaptctl.analysis.objective import Objective
from adaptctl.loop.simulation import Simulation
from adaptctl.scenario.bundled import bundled_folder
from adaptctl.scenario.takeover import ready_to_decide
from tests.benchmarks.harness import REFERENCE, Figure, cpu_seconds, worst
from tests.comparison.plants import slowly_wearing, tiger
from tests.models import random_costs, random_model, wearing_in_steps

COLUMNS = {"control": "action", "timing": "control-first"}


def coverage(truth, logs=150, steps=2000):
    """The share of 90% intervals that hold the true saving against the first rule."""
    name = next(iter(truth.rules))
    quick = {"compare.draws": 100, "compare.search": False, "compare.episodes": 0}
    quick |= {"controller.temperature": 0, "rules": {name: truth.rules[name].model_dump()}}
    in_use = rule_policy(truth, name).exact(truth.model).average_cost
    covered = []
    for seed in range(logs):
        logging = {
            "controller.rule": name,
            "estimator.method": "none",
            "run.seed": 100 + seed,
        }
        trace = Simulation(truth.with_settings(logging), engine="compiled").trace_until(steps)
        fit = adaptctl.fit(trace.output, control=trace.control, timing="control-first", guess=truth)
        fitted = fit.scenario(quick | {"run.seed": seed})
        low, high = adaptctl.compare(fitted).summary["savings"][0]["saving_interval"]
        saving = in_use - BestGraph(ready_to_decide(fitted)).loop().exact(truth.model).average_cost
        covered.append(low <= saving <= high)
    return 100 * np.mean(covered)


def least_margin(models=60):
    """Of a greedy policy over the bound, on random models with and without zeros."""
    margins = []
    for seed in range(models):
        rng = np.random.default_rng(seed)
        states = rng.integers(2, 5)
        model = random_model(rng, states, 2, 2, rng.choice([0, 0.5, 0.85]))
        costs = random_costs(rng, states, 2, 2)
        scenario = adaptctl.Scenario(model, costs, controller={"horizon": 8, "window": 8})
        cost = greedy_form(scenario).exact(model).average_cost
        margins.append(cost - BestGraph(scenario).bound(Objective()))
    return min(margins)


def measure():
    neutral = {"controller.gamma": float("inf"), "controller.temperature": 0}
    for name, source in (("tiger", adaptctl.Scenario(*tiger())), ("machine-repair",) * 2):
        summary = adaptctl.compare(source, neutral).summary
        bound, best = summary["lower_bound"], summary["best_found"]
        gap, detail = 100 * (best - bound) / abs(best), f"bound {bound:.5f}, best {best:.5f}"
        yield Figure(f"Bound below the best policy found, {name}", gap, "%", ("<=", 2), detail)
    yield Figure("Least margin over the bound, 60 random models", least_margin(), "", (">=", 0))

    losses = adaptctl.compare(slowly_wearing()).summary["losses"]
    advice = losses["advice"]
    detail = (
        f"horizon 4 costs {losses['value']:.3f}, horizon {advice['horizon']} {advice['value']:.3f}"
    )
    gap = 100 * (advice["value"] / losses["bound"] - 1)
    yield Figure("Advised policy above the bound, slowly wearing machine", gap, "%", None, detail)

    covered = coverage(adaptctl.load("maintenance"))
    for target in (">=", 85), ("<=", 97):
        yield Figure("Coverage of the saving's 90% interval", covered, "%", target)

    log = bundled_folder() / "maintenance-log.csv"
    fitted = adaptctl.fit(log, "quality", guess="maintenance", **COLUMNS).scenario()
    work = {
        "compare, machine-repair": lambda: adaptctl.compare("machine-repair"),
        "compare, fitted press, 400 plants": lambda: adaptctl.compare(fitted),
        "recommend, 2,000 rows": lambda: adaptctl.recommend(fitted, log, "quality", **COLUMNS),
    }
    if (bridge := REFERENCE / "pomdp" / "bridge-repair.POMDP").is_file():
        work["compare, bridge-repair"] = lambda: adaptctl.compare(bridge)
    for name, job in work.items():
        yield Figure(name, cpu_seconds(job, repeats=1), "s")

    def seconds(*plant):
        began = time.process_time()
        adaptctl.compare(wearing_in_steps(*plant))
        return time.process_time() - began

    seconds(20, True), seconds(20, True, 2)  # to load the kernels
    shapes = {"banded": False, "dense": True}
    for sensing, sensors in ("one sensor", 0), ("ten sensors", 10):
        sizes = product((10, 20, 50), shapes)
        cases = {f"{n} {name}": seconds(n, shapes[name], sensors) for n, name in sizes}
        yield worst(f"compare with {sensing}", cases, "s", ("<=", 3))
