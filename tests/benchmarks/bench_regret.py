"""Regret of the learner with no tuning, on nine known plants and on random ones.

Regret is the sum of Q*(sigma, u) - min Q*(sigma, .) under the true model. A share divides it by
what uniformly random controls would lose. Both learners have the same estimator and episodes.
ADAPTCTL_SEEDS sets the runs of each plant, and the longer or costlier measurements use a fraction
of them. Twenty take half an hour of CPU time, shared by ADAPTCTL_WORKERS processes.
"""

import os
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from statistics import geometric_mean

import numba
import numpy as np

from adaptctl import Costs, Model, Scenario, load
from adaptctl.loop.simulation import Simulation
from adaptctl.model.stakes import mean_costs
from adaptctl.planning import long_run
from adaptctl.planning.long_run.point_based import back_up
from adaptctl.planning.long_run.work import WorkCounter
from tests.benchmarks.harness import REFERENCE, Figure

STEPS, FIRST_SEED = 100_000, 2000  # no default was tuned on these seeds
SEEDS = int(os.environ.get("ADAPTCTL_SEEDS", 20))
WORKERS = int(os.environ.get("ADAPTCTL_WORKERS", min(os.cpu_count(), 8)))
FILES = {
    "machine-repair": "machine-repair.toml",
    **{n: f"pomdp/{n}.POMDP" for n in ("tiger.95", "paint.95", "network", "shuttle.95", "ejs1")},
    **{n: f"regret/{n}.toml" for n in ("river-swim", "gilbert-elliott", "restless-arms")},
}


@numba.njit
def summed_gaps(transition, emission, vectors, belief, controls, outputs):
    """The running regret. vectors[u] are the alpha vectors of plans that begin with control u."""
    regret, q, total = np.zeros(len(controls)), np.zeros(len(vectors)), 0.0
    for t, u in enumerate(controls):
        for v in range(len(vectors)):
            q[v] = (vectors[v] @ belief).min()
        regret[t] = total = total + q[u] - q.min()
        belief = (belief @ transition[u]) * emission[u, :, int(outputs[t])]
        belief /= belief.sum()
    return regret


class Plant:
    def __init__(self, model, costs):
        self.model, self.costs = model, replace(costs, discount=1.0)
        best = long_run.solve_long_run(model, self.costs)
        lazy = (model.transition.mean(axis=0) + np.eye(len(model.states))) / 2
        visited = model.initial @ np.linalg.matrix_power(lazy, 1 << 14)
        self.excess = visited @ mean_costs(model.parameters, costs).mean(axis=0) - best.value
        self.nodes, self.vectors = best.graph.nodes, vectors_by_control(best)

    def loop(self, seed, estimator, steps=STEPS, **controller):
        estimator = (
            estimator if "blur" in estimator else {"states": len(self.model.states)} | estimator
        )
        run = {"steps": steps, "seed": FIRST_SEED + seed, "engine": "compiled"}
        return Simulation(
            Scenario(self.model, self.costs, estimator=estimator, controller=controller, run=run)
        )

    def shares(self, seed, estimator, steps=STEPS, **controller):
        """In percent, after STEPS and after all steps; and the seconds that each took."""
        began, model = time.process_time(), self.model
        loop = self.loop(seed, estimator, steps, **controller)
        first, seconds = loop.trace_until(STEPS), time.process_time() - began
        rest, in_all = loop.trace_until(steps), time.process_time() - began
        tables = model.transition, np.array(model.emission), self.vectors, model.initial
        pairs = np.append(first.control, rest.control), np.append(first.output, rest.output)
        regret = 100 * summed_gaps(*tables, *pairs) / self.excess
        return regret[STEPS - 1] / STEPS, regret[-1] / steps, seconds, in_all

    def risk_gap(self, seed):
        """Of the last policy's exact rate from the bound, in percent of the span."""
        gamma = 2 * self.costs.span
        (loop := self.loop(seed, {}, gamma=gamma)).advance(STEPS)
        graph = loop.parts.controller.planned_graph()
        rate = long_run.evaluate_graph(self.model, self.costs, graph, gamma).value
        bound = long_run.solve_long_run(self.model, self.costs, gamma).bound
        return 100 * (rate - bound) / self.costs.span


def vectors_by_control(best):
    problem = best.problem
    points, vectors, control = long_run.replan(problem, best.plan, points=200, backups=300)
    backed_up = [
        back_up(problem, points, vectors, WorkCounter(), 0 * control + u).vectors
        for u in range(problem.controls)
    ]
    distinct = [np.unique(own, axis=0) for own in backed_up]
    return np.array([own[np.arange(max(map(len, distinct))) % len(own)] for own in distinct])


def random_plants(count=20):
    """Those in which the choice of control matters."""
    rng, found = np.random.default_rng(31415), []
    while len(found) < count:
        states, controls, outputs = rng.integers(2, [7, 5, 6])
        transition = rng.dirichlet(np.full(states, 0.4), (controls, states))
        transition += rng.uniform(0, 2) * np.eye(states)
        emission = rng.dirichlet(np.full(outputs, 0.4), states)
        model = Model(transition / transition.sum(axis=2, keepdims=True), emission)
        plant = Plant(model, Costs.of(rng.random((controls, states))))
        if plant.excess > 0.05 and plant.nodes > 1:
            found.append(plant)
    return found


def figures_of(title, pool, plants, seeds, long_seeds, unknown, limits):
    def runs(method, names, seeds, *arguments, **keys):
        jobs = {
            name: [pool.submit(method, plants[name], seed, *arguments, **keys) for seed in seeds]
            for name in names
        }
        return {name: np.array([job.result() for job in own]) for name, own in jobs.items()}

    def means(names, seeds, estimator, **controller):
        found = runs(Plant.shares, names, range(seeds), estimator, **controller)
        return {name: own[:, 0].mean() for name, own in found.items()}

    def figure(name, values, target, unit="%", overall=max):
        detail = ", ".join(f"{plant} {value:.2f}" for plant, value in values.items())
        numbers = list(values.values())
        if len(numbers) > 9:
            over = sum(value > target for value in numbers)
            detail = f"median {np.median(numbers):.2f}; {over} of {len(numbers)} above {target}"
        return Figure(f"{title}: {name}", overall(numbers), unit, ("<=", target), detail)

    # A long run begins as the short one of its seed does, and so serves for both.
    long = runs(Plant.shares, plants, range(long_seeds), {}, 10 * STEPS)
    short = runs(Plant.shares, plants, range(long_seeds, seeds), {})
    flat = {name: np.vstack([long[name], *short[name]]).T for name in plants}
    yield figure(f"no guess, mean share of {seeds}", {n: s[0].mean() for n, s in flat.items()}, 2)
    yield figure("no guess, worst run", {n: s[0].max() for n, s in flat.items()}, 10)
    growth = {name: 10 * own[:, 1].mean() / own[:, 0].mean() for name, own in long.items()}
    yield figure(f"regret at 1e6 steps over that at 1e5, mean of {long_seeds}", growth, 4, "")
    yield figure("100,000 steps", {n: np.median(s[2]) for n, s in flat.items()}, 5, "s")
    if "machine-repair" in plants:
        times = [plants["machine-repair"].shares(seed, {}, 10 * STEPS)[3] for seed in range(3)]
        detail = "the median of three, with the workers idle"
        yield Figure("A million steps of machine-repair", np.median(times), "s", ("<=", 2), detail)

    half, quarter = max(seeds // 2, 1), max(seeds // 4, 1)
    sampled = means(plants, seeds, {}, exploration="posterior-sampling")
    ratios = {name: flat[name][0].mean() / share for name, share in sampled.items()}
    name = f"regret over posterior sampling's, {seeds} seeds, geometric mean"
    yield figure(name, ratios, 0.5, "", geometric_mean)
    for limit, names in limits.items():
        yield figure(f"blur 0.5, mean share of {half}", means(names, half, {"blur": 0.5}), limit)
    yield figure(f"unknown costs, mean of {half}", means(unknown, half, {"learns_costs": True}), 5)

    gaps = runs(Plant.risk_gap, plants, range(quarter))
    yield Figure(
        f"{title}: gamma twice the span, of {len(gaps) * quarter} runs within 0.5% of the bound",
        100 * np.mean([own <= 0.5 for own in gaps.values()]),
        "%",
        (">=", 90),
        "worst: " + figure("", {name: own.max() for name, own in gaps.items()}, 0.5).detail,
    )


def nine_plants():
    scenarios = {name: load(REFERENCE / file) for name, file in FILES.items()}
    return {name: Plant(scenario.model, scenario.costs) for name, scenario in scenarios.items()}


def measure():
    plants, few = dict(enumerate(random_plants())), max(SEEDS // 8, 1)
    plants[0].loop(0, {}).advance(300)  # so that the workers inherit the kernels
    with ProcessPoolExecutor(WORKERS, get_context("fork")) as pool:
        if REFERENCE.is_dir():
            nine, hard = nine_plants(), ("paint.95", "ejs1")
            limits = {3: [name for name in nine if name not in hard], 12: hard}
            unknown = ("machine-repair", "tiger.95", "restless-arms")
            yield from figures_of("Nine plants", pool, nine, SEEDS, 3 * few, unknown, limits)
        yield from figures_of("Random plants", pool, plants, few, 1, plants, {3: plants})
