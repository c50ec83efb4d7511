"""Plants whose figures are known in closed form."""

import numpy as np

from adaptctl import Categorical, Costs, Model, Scenario

SHOWS = [[0.8, 0.2], [0.3, 0.7]]


def wearing(wear=0.05, repair=8.0, emission=None, **tables):
    """A good machine wears for good, and then costs 1 a step. A repair renews it."""
    model = Model(
        [[[1 - wear, wear], [0, 1]], [[1, 0], [1, 0]]],
        emission or Categorical(SHOWS, ["fine", "bad"]),
        [1, 0],
        states=["good", "worn"],
        controls=["run", "repair"],
    )
    tables["controller"] = {"horizon": 32, "window": 4} | tables.get("controller", {})
    return Scenario(model, Costs.of([[0, 1], [repair, repair]]), **tables)


def slowly_wearing():
    emission = Categorical([[0.95, 0.05], [0.2, 0.8]], ["fine", "bad"])
    return wearing(0.01, 20.0, emission, controller={"horizon": 4, "window": 6})


def renewal_cost(n, wear, repair):
    """Of a repair every n steps: of its n - 1 runs, run k is worn with chance 1 - (1 - wear)^k."""
    return (repair + sum(1 - (1 - wear) ** k for k in range(n - 1))) / n


def tiger():
    model = Model(
        [np.eye(2), np.full((2, 2), 0.5), np.full((2, 2), 0.5)],
        [[[0.85, 0.15], [0.15, 0.85]], np.full((2, 2), 0.5), np.full((2, 2), 0.5)],
        controls=["listen", "left", "right"],
    )
    return model, Costs.of([[1, 1], [100, -10], [-10, 100]], discount=0.95)


# Listen until one side leads by two: a cycle of 2 / 0.745 listens and one opening.
TIGER_BEST = (2 + 100 * 0.15**2 - 10 * 0.85**2) / (2 + 0.745)
