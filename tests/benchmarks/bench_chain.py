"""Joint chains of a machine that wears.

Each side finds the stationary distribution. QuantEcon gets the dense matrix, and ARPACK's time
includes building the sparse one. Ours includes proving an error bound. `diagnose` rows are whole
processes.
"""

import subprocess
import sys
import time

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import eigs

import adaptctl
from adaptctl.analysis.ergodicity.joint_chain import evaluate, joint_chain
from adaptctl.loop.simulation import Simulation
from adaptctl.markov.long_run import LongRun
from tests.benchmarks.harness import Figure, cpu_seconds
from tests.models import MACHINE, MACHINE_COSTS


def machine(states, outputs, window):
    """Wear grows by stages; a repair usually undoes it."""
    wear = 0.9 * np.eye(states) + 0.08 * np.eye(states, k=1) + 0.02 / states
    repair = np.tile(0.9 * np.eye(states)[0] + 0.1 / states, (states, 1))
    signs = np.exp(-3 * np.subtract.outer(*(np.linspace(0, 1, n) for n in (states, outputs))) ** 2)
    tables = (
        table / table.sum(axis=-1, keepdims=True) for table in (np.array([wear, repair]), signs)
    )
    costs = adaptctl.Costs.of([np.linspace(0, 2, states), np.full(states, 3)])
    settings = {"horizon": 4, "gamma": 5.0, "temperature": 0.2, "window": window}
    return adaptctl.Scenario(adaptctl.Model(*tables), costs, controller=settings)


def law_and_period(model, controller):
    chain = joint_chain(model, None, controller)
    closed = LongRun(chain, np.full(chain.size, 1 / chain.size)).closed_class(0)
    assert closed.law_error < 1e-10
    return closed.law, closed.period


def sparse_matrix(model, policy):
    """Straight into compressed rows, the quickest way."""
    (controls, states, outputs), windows = model.emission.shape, len(policy)
    step = np.einsum("uxj,ujy->xuyj", model.transition, model.emission)
    values = policy[:, None, :, None, None] * step
    width = controls * outputs * states
    kept = np.arange(windows, dtype=np.int32) % (windows * states // width)
    columns = np.repeat(kept, states)[:, None] * width + np.arange(width, dtype=np.int32)
    starts = np.arange(windows * states + 1, dtype=np.int32) * width
    return csr_array((values.ravel(), columns.ravel(), starts), shape=(windows * states,) * 2)


def timed(work):
    began = time.process_time()
    answer = work()
    return time.process_time() - began, answer


def beside_quantecon():
    from quantecon import MarkovChain

    scenario = machine(2, 2, 5)
    model, controller = scenario.model, scenario.new_policy(scenario.model).finite_memory()
    matrix = sparse_matrix(model, controller.policy).toarray()

    def peer(matrix):
        chain = MarkovChain(matrix)
        return chain.stationary_distributions[0], chain.period

    def ours(matrix):
        found = adaptctl.analyse_chain(matrix)
        return found.invariant_law(), found.periods[0]

    peer(np.full((2, 2), 0.5))
    theirs, (law, period) = timed(lambda: peer(matrix))
    for name, work in {
        "from the model": lambda: law_and_period(model, controller),
        "from the dense matrix": lambda: ours(matrix),
    }.items():
        assert np.abs(work()[0] - law).sum() < 1e-10 and work()[1] == period
        seconds = cpu_seconds(work)
        detail = f"{1e3 * seconds:.2f} ms against {theirs:.2f} s"
        title = f"2,048 states {name}, over QuantEcon"
        yield Figure(title, theirs / seconds, "x", (">=", 100), detail)


def beside_arpack():
    scenario = machine(4, 2, 9)
    model, controller = scenario.model, scenario.new_policy(scenario.model).finite_memory()

    def peer():
        vector = eigs(sparse_matrix(model, controller.policy).T, k=1, tol=1e-12)[1][:, 0].real
        return vector / vector.sum()

    theirs, law = timed(peer)
    assert np.abs(law_and_period(model, controller)[0] - law).sum() < 1e-8
    seconds = cpu_seconds(lambda: law_and_period(model, controller), repeats=2)
    detail = f"{seconds:.2f} s against {theirs:.2f} s"
    yield Figure("1,048,576 states, over ARPACK", theirs / seconds, "x", (">=", 5), detail)


def small_chains():
    scenario = adaptctl.load("machine-repair", {"estimator.method": "none", "run.steps": 10**7})
    exact = evaluate(MACHINE, MACHINE_COSTS, scenario.new_policy(scenario.guess).finite_memory())
    costs = Simulation(scenario, engine="compiled").trace_until(10**7).cost
    batches = costs.reshape(-1, 2000).mean(axis=1)
    variance = exact.asymptotic_variance
    for name, seen, predicted, error in (
        ("Mean", costs.mean(), exact.average_cost, np.sqrt(variance / len(costs))),
        ("Variance", 2000 * batches.var(), variance, variance * np.sqrt(2 / len(batches))),
    ):
        title = f"{name} of 10 million steps, off by"
        yield Figure(title, abs(seen - predicted) / error, "standard errors", ("<=", 3))


def in_a_new_process(scenario):
    """CPU seconds and peak gigabytes of a whole diagnosis."""
    program = (
        "import re, sys, time, adaptctl, pathlib; from adaptctl.scenario.load import loads\n"
        "assert adaptctl.diagnose(loads(sys.stdin.read())).summary['converged']\n"
        "status = pathlib.Path('/proc/self/status').read_text()\n"
        "print(time.process_time(), re.search(r'VmHWM:\\s*(\\d+)', status)[1])"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program], input=scenario.to_toml(), text=True
    )
    seconds, kilobytes = map(float, output.split())
    return seconds, kilobytes * 1024 / 1e9


def measure():
    adaptctl.diagnose("machine-repair")
    yield from beside_quantecon()
    yield from beside_arpack()
    yield from small_chains()
    seconds, memory = in_a_new_process(adaptctl.load("machine-repair", {"controller.window": 8}))
    name = "`diagnose`, 3,359,232 states"
    yield Figure(name, seconds, "s", ("<=", 30), f"{memory:.2f} GB")
    seconds, memory = in_a_new_process(machine(6, 3, 8))
    yield Figure("`diagnose`, 10,077,696 states", memory, "GB", ("<=", 2), f"{seconds:.0f} s")
