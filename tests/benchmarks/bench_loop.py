"""The closed loop.

Our rates are of whole calls of `adaptctl.run`, planning and logging included. The token ring is
three empty SimPy processes. pomdp-py only simulates Tiger, with exact belief updates and our
converged alpha vectors.
"""

import time

import numpy as np
import simpy

import adaptctl
from adaptctl.planning.exact.value_iteration import ExactPlanner
from adaptctl.planning.problem import new_problem
from tests.benchmarks.harness import Figure, cpu_seconds, worst

TIGER = adaptctl.Model(
    [np.eye(2), np.full((2, 2), 0.5), np.full((2, 2), 0.5)],
    [[[0.85, 0.15], [0.15, 0.85]], np.full((2, 2), 0.5), np.full((2, 2), 0.5)],
    controls=["listen", "open-left", "open-right"],
)
HORIZON = 400  # the policy has converged by then
TIGER_COSTS = adaptctl.Costs.of([[1, 1], [100, -10], [-10, 100]], discount=0.95)


def token_ring(steps):
    env = simpy.Environment()
    stores = [simpy.Store(env) for _ in range(3)]

    def relay(inbox, outbox):
        for _ in range(steps):
            token = yield inbox.get()
            outbox.put(token)

    for number in range(3):
        env.process(relay(stores[number], stores[(number + 1) % 3]))
    stores[0].put(0)
    env.run()


def peer_tiger_rate(steps=20_000):
    import pomdp_py
    from pomdp_py.problems.tiger import tiger_problem as tiger
    from pomdp_py.utils.interfaces.conversion import AlphaVectorPolicy

    planner = ExactPlanner(new_problem(TIGER, TIGER_COSTS, HORIZON, np.inf))
    planner.plan(HORIZON)
    actions = [tiger.TigerAction(name) for name in TIGER.controls]
    alphas = [
        (tuple(-vector), actions[u]) for vector, u in zip(*planner.stage(HORIZON), strict=True)
    ]
    policy = AlphaVectorPolicy(
        alphas, [tiger.TigerState(f"tiger-{side}") for side in ("left", "right")]
    )
    problem = tiger.make_tiger()
    agent, env = problem.agent, problem.env

    def simulate():
        for _ in range(steps):
            action = policy.plan(agent)
            env.state_transition(action, execute=True)
            seen = agent.observation_model.sample(env.state, action)
            models = (agent.observation_model, agent.transition_model)
            agent.set_belief(
                pomdp_py.update_histogram_belief(agent.cur_belief, action, seen, *models)
            )

    return steps / cpu_seconds(simulate)


def rate(scenario, settings):
    scenario = adaptctl.load(scenario, settings)
    return scenario.run.steps / cpu_seconds(lambda: adaptctl.run(scenario))


def ratio(name, own, peer, target):
    return Figure(name, own / peer, "x", (">=", target), f"{own:,.0f} against {peer:,.0f} steps/s")


def measure():
    ring = 50_000 / cpu_seconds(lambda: token_ring(50_000))
    yield ratio(
        "SimPy driver, machine-repair, over the ring",
        rate("machine-repair", {}),
        ring,
        0.5,
    )

    peer = peer_tiger_rate()
    greedy = {"horizon": HORIZON, "window": "full", "temperature": 0}
    long = {"run.steps": 5_000_000}
    yield ratio(
        "Compiled driver, Tiger, over pomdp-py",
        rate(adaptctl.Scenario(TIGER, TIGER_COSTS, controller=greedy), long),
        peer,
        100,
    )
    yield ratio("Compiled driver, machine-repair", rate("machine-repair", long), peer, 50)
    each_step = {
        "estimator.method": "frankpitt-baras",
        "estimator.report_every": 1,
        "run.steps": 300_000,
    }
    yield ratio(
        "With frankpitt-baras, replanning every step",
        rate("machine-repair", each_step),
        peer,
        4,
    )

    cases = [
        ("machine-repair", 50_000),
        ("machine-repair", 200_000),
        ("machine-repair", 5_000_000),
        ("inspection", 60_000),
    ]
    shares = {}
    for name, steps in cases:
        scenario = adaptctl.load(name, {"run.steps": steps})
        adaptctl.run(scenario)
        began = time.perf_counter()
        summary = adaptctl.run(scenario).summary
        share = summary["logging_seconds"] / (time.perf_counter() - began)
        shares[f"{name} at {steps:,}:"] = 100 * share
    yield worst("Logging's largest share", shares, "%", ("<=", 20))
