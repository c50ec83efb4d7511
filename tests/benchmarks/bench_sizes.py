"""Every command, by size

CPU seconds of the Python API at 3, 10, 50 and 200 states, with default settings. A plant wears
along a chain and has 3 controls; a banded one moves up to three states a step, a dense one
anywhere. One sensor has 4 names, and ten are Gaussian. Learning and `fit` start from a blur of 0.3,
the log has 2,000 rows under random controls, and the study is 4 runs of 2,000 steps.
"""

import math
import time
from itertools import product

import adaptctl
from adaptctl.loop.simulation import Simulation
from tests.benchmarks.harness import Figure, digits
from tests.models import wearing_in_steps

STATES, ROWS = (3, 10, 50, 200), 2000
LEARNING = {"estimator.blur": 0.3}


def commands(scenario):
    logging = scenario.with_settings({"controller.method": "random", "estimator.method": "none"})
    trace = Simulation(logging, engine="compiled").trace_until(ROWS)
    log = {"log": trace.output, "control": trace.control, "timing": "control-first"}
    short = LEARNING | {"run.steps": ROWS}
    return {
        "run": lambda: adaptctl.run(scenario, LEARNING),
        "solve": lambda: adaptctl.solve(scenario, horizon=math.inf),
        "fit": lambda: adaptctl.fit(**log, guess=scenario.model.blurred(0.3)),
        "diagnose": lambda: adaptctl.diagnose(scenario),
        "compare": lambda: adaptctl.compare(scenario),
        "recommend": lambda: adaptctl.recommend(scenario, **log),
        "forecast": lambda: adaptctl.forecast(scenario, **log),
        "study": lambda: adaptctl.study(scenario, short, replicates=4, workers=1),
    }
