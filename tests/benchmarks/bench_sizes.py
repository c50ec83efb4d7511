"""Every command, by size

CPU seconds of the Python API at 3, 10, 50 and 200 states. A plant wears along a chain and has 3
controls; a banded one moves up to three states a step, a dense one anywhere. One sensor has 4
names, and ten are Gaussian. A run takes 2,000 steps, and a study is two runs of 250. They and `fit`
start from a blur of 0.3, and the log has 2,000 rows under random controls. `recommend` and
`forecast` find no stored plan. A case is stopped after 12 s, and larger ones are then not tried.
The figure is the largest size that finished.
"""

import math
import signal
import time
from itertools import product, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import adaptctl
from adaptctl.loop.simulation import Simulation
from adaptctl.scenario import stored_plans
from tests.benchmarks.harness import Figure
from tests.models import wearing_in_steps

STATES, ROWS, PATIENCE = (3, 10, 50, 200), 2000, 12.0
SHAPES = {"banded": False, "dense": True}
SENSORS = {"one sensor": 0, "ten sensors": 10}


def commands(scenario):
    logging = scenario.with_settings({"controller.method": "random", "estimator.method": "none"})
    trace = Simulation(logging, engine="compiled").trace_until(ROWS)
    log = {"log": trace.output, "control": trace.control, "timing": "control-first"}
    learning = scenario.with_settings({"estimator.blur": 0.3, "run.steps": ROWS})
    return {
        "run": lambda: adaptctl.run(learning),
        "solve": lambda: adaptctl.solve(scenario),
        "fit": lambda: adaptctl.fit(**log, guess=learning.guess),
        "diagnose": lambda: adaptctl.diagnose(scenario),
        "compare": lambda: adaptctl.compare(scenario),
        "recommend": lambda: adaptctl.recommend(scenario, **log),
        "forecast": lambda: adaptctl.forecast(scenario, **log),
        "study": lambda: adaptctl.study(learning, {"run.steps": 250}, replicates=2, workers=1),
    }


def interrupt(*_):
    raise KeyboardInterrupt  # which a study does not take for a failed run


def seconds(command, patience=PATIENCE):
    """inf if it is stopped."""
    with (
        TemporaryDirectory() as empty,
        patch.object(stored_plans, "cache_folder", lambda: Path(empty)),
    ):
        began = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, patience)
        try:
            command()
        except KeyboardInterrupt:
            if signal.getitimer(signal.ITIMER_PROF)[0] or not patience:
                raise
            return math.inf
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        return time.process_time() - began


def measure():
    signal.signal(signal.SIGPROF, interrupt)
    for sensors in SENSORS.values():  # to compile
        for command in commands(wearing_in_steps(4, False, sensors)).values():
            seconds(command, 0)
        adaptctl.compare(wearing_in_steps(20, True, sensors))
    for (shape, dense), (sensing, sensors) in product(SHAPES.items(), SENSORS.items()):
        sized = [commands(wearing_in_steps(states, dense, sensors)) for states in STATES]
        for name in sized[0]:
            timed = (seconds(each[name]) for each in sized)
            times = [f"{t:.2f}" for t in takewhile(math.isfinite, timed)]
            rest = [f"over {PATIENCE:g}", *["not tried"] * len(STATES)]
            detail, reached = " / ".join((times + rest)[: len(STATES)]), (0, *STATES)[len(times)]
            yield Figure(f"{name}, {shape}, {sensing}", reached, "states", None, detail)
    plan = adaptctl.solve(wearing_in_steps(200, False), effort=0.25).summary
    detail = f"the bound is {plan['lower_bound']:.3f}, and the best single control costs 1.2"
    yield Figure(
        "solve, 200 banded states: the plan's cost", plan["value"], "", ("<=", 0.5), detail
    )
