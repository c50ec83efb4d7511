"""Learning runs on larger models

Runs take 50,000 steps on SimPy at horizon 10, window 3 and temperature 0.05, from a blur of 0.3,
with 3 controls and 4 outputs. A banded plant moves up to two states a step, a dense one anywhere.
Times are of the whole `run`, with finding the optimum for regret, over that of machine-repair.
Release 0.1.0's times were recorded in the same way, and its costs on the same seeds. Plans that
differ at all soon part two runs, whose costs then differ by a few percent, so costs are pooled.
The sparse runs have default settings.
"""

import time

import numpy as np
from scipy import sparse

import adaptctl
from adaptctl import Costs, Model, Scenario
from adaptctl.analysis.regret import referee
from adaptctl.formats.pomdp import read_pomdp
from tests.benchmarks.harness import REFERENCE, Figure, cpu_seconds

RELEASED_MACHINE = 0.37  # seconds
# By states and kind: release 0.1.0's seconds for the first seed, and its cost for each seed.
RELEASED = {
    (3, "banded"): (16.2, [1.2005]),
    (3, "dense"): (5.9, [0.9207]),
    (5, "banded"): (10.9, [0.8592]),
    (5, "dense"): (7.9, [1.0205]),
    (10, "banded"): (6.8, [0.7391, 0.6415, 0.7175]),
    (10, "dense"): (6.3, [1.4518]),
    (20, "banded"): (5.2, [0.9639, 0.9219, 1.2727, 1.2436, 0.9088, 1.0347]),
    (20, "dense"): (6.7, [1.3793]),
    (50, "banded"): (6.3, [1.9973]),
    (50, "dense"): (7.2, [1.4784]),
    (200, "banded"): (26.0, [4.2270]),
    (200, "dense"): (36.6, [1.4992]),
}
CHAIN = 100_000


def plant(states, kind, seed, outputs=4):
    rng, i = np.random.default_rng([states, seed]), np.arange(states)
    wear = i / (states - 1)
    if kind == "banded":
        transition = np.zeros((3, states, states))
        for u, lowest in enumerate((0, -1, -2)):
            moves = i[:, None], (i[:, None] + lowest + np.arange(3)).clip(0, states - 1)
            np.add.at(transition[u], moves, rng.dirichlet([4, 4, 4], states))
        step = [4 * wear**2 + effort for effort in (0, 0.5, 1.2)]
    else:
        transition = (rng.dirichlet(np.full(states, 0.3), (3, states)) + np.eye(states)) / 2
        step = rng.random((3, states)) + 2 * wear
    shown = np.exp(-2 * (np.arange(outputs) - wear[:, None] * (outputs - 1)) ** 2) + 0.03
    return Model(transition, shown / shown.sum(axis=1, keepdims=True)), Costs.of(step)


def timed(scenario):
    adaptctl.run(scenario, {"run.steps": 500})  # to compile
    referee._optimum.cache_clear()
    began = time.process_time()
    referee.Referee(scenario)
    solved = time.process_time()
    return adaptctl.run(scenario), time.process_time() - began, solved - began


def finite_horizon():
    machine, ratios = cpu_seconds(lambda: adaptctl.run("machine-repair")), []
    for (states, kind), (before, costs) in RELEASED.items():
        for seed, cost in enumerate(costs):
            run, seconds, optimum = timed(
                Scenario(
                    *plant(states, kind, seed),
                    controller={"horizon": 10, "window": 3, "temperature": 0.05},
                    estimator={"blur": 0.3},
                    run={"seed": seed},
                )
            )
            ratios += [run.average_cost / cost] * (states <= 20)
            faster = before / RELEASED_MACHINE * machine / seconds
            detail = f"{seconds:.2f} s, of which {optimum:.2f} for the optimum"
            if not seed and states <= 20:
                name = f"{states} states, {kind}: share of machine-repair's step rate"
                yield Figure(name, machine / seconds, "", (">=", 0.2), detail)
            elif not seed:
                name = f"{states} states, {kind}: faster than release 0.1.0"
                yield Figure(name, faster, "x", (">=", 5), detail)
    name, excess = "cost above release 0.1.0's, up to 20 states", 100 * (np.array(ratios) - 1)
    detail = f"{excess.size} runs, from {excess.min():.1f} to {excess.max():.1f}%"
    yield Figure(name, excess.mean(), "%", ("<=", 1), detail)


def learning(name, truth, costs, guess, steps):
    """Against the same controller on the same draws, with a guess that it never changes."""
    scenario = Scenario(truth, costs, guess=guess, run={"steps": steps})
    began = time.process_time()
    run, seconds = adaptctl.run(scenario), time.process_time() - began
    fixed = {"estimator.known": ["transition", "emission"], "run.steps": min(steps, 50_000)}
    stubborn, met = adaptctl.run(scenario, fixed), run.visited
    yield Figure(f"{name}: {steps:,} steps, with any compiling", seconds, "s")
    detail = f"{met.rows} rows; {run.parameter_rmse / run.first_rmse:.3f} x over the whole model"
    ratio = met.rmse / met.first_rmse
    yield Figure(
        f"{name}: error over the guess's, in rows met often", ratio, "x", ("<=", 1), detail
    )
    detail = f"± {run.second_half_error:.2g}; the guess's is the target"
    target = "<=", round(stubborn.second_half_cost, 3)
    yield Figure(f"{name}: cost in the second half", run.second_half_cost, "", target, detail)


def tag():
    """A new chase follows each catch, or there would be only one to learn from."""
    model, costs = read_pomdp(REFERENCE / "pomdp" / "tag_avoid.POMDP")
    transition = model.transition.copy()
    transition[:, 29::30] = model.initial
    wrong = np.divide(1, transition**2, out=np.zeros_like(transition), where=transition > 0)
    truth, guess = (
        Model(each / each.sum(axis=2, keepdims=True), model.emission, model.initial)
        for each in (transition, wrong)
    )
    yield from learning("tag_avoid, renewed", truth, costs, guess, 100_000)


def chain():
    """The guess takes the dear control to be the stronger way back to the cheap state."""
    i, middle = np.arange(CHAIN), CHAIN // 2
    moves = i.repeat(3), (i[:, None] + [-1, 0, 1]).clip(0, CHAIN - 1).ravel()
    shown = 0.03 + 0.76 * np.eye(8)[np.random.default_rng(0).integers(8, size=CHAIN)]
    truth, guess = (
        Model(
            [sparse.csr_array((np.tile(row, CHAIN), moves)) for row in rows],
            shown,
            (abs(i - middle) <= 10) / 21,
        )
        for rows in (
            [[0.7, 0.2, 0.1], [0.1, 0.2, 0.7], [0.3, 0.2, 0.5]],
            [[0.4, 0.3, 0.3], [0.3, 0.3, 0.4], [0.1, 0.1, 0.8]],
        )
    )
    distance = np.minimum(abs(i - middle), 1000) / 10
    costs = Costs.of([distance, distance, distance + 0.05], discount=0.95)
    yield from learning(f"a chain of {CHAIN:,} states", truth, costs, guess, 5000)


def measure():
    yield from finite_horizon()
    yield from chain()
    if REFERENCE.is_dir():
        yield from tag()
