"""Models that many tests use."""

import numpy as np

from adaptctl.model.costs import Costs
from adaptctl.model.families.categorical import Categorical
from adaptctl.model.families.gaussian import Gaussian
from adaptctl.model.model import Model
from adaptctl.scenario.scenario import Scenario


def _machine(run, repair, emission):
    outputs = Categorical(emission, ["fine", "flawed", "scrap"])
    return Model([run, repair], outputs, states=["good", "worn"], controls=["run", "repair"])


MACHINE = _machine(
    [[0.93, 0.07], [0.05, 0.95]], [[0.95, 0.05], [0.85, 0.15]], [[0.75, 0.2, 0.05], [0.1, 0.3, 0.6]]
)
MACHINE_GUESS = _machine(
    [[0.7, 0.3], [0.3, 0.7]], [[0.7, 0.3], [0.6, 0.4]], [[0.5, 0.3, 0.2], [0.2, 0.3, 0.5]]
)
MACHINE_COSTS = Costs.of([[0, 2], [3, 3]])


def random_rows(rng, shape, zeros=0.0):
    """Random probability rows with about that share of zeros."""
    rows = rng.dirichlet(np.ones(shape[-1]), shape[:-1])
    rows *= (rng.random(shape) >= zeros) | (rows == rows.max(axis=-1, keepdims=True))
    return rows / rows.sum(axis=-1, keepdims=True)


def random_model(rng, states, controls, outputs, zeros=0.0):
    return Model(
        random_rows(rng, (controls, states, states), zeros),
        random_rows(rng, (controls, states, outputs), zeros),
        random_rows(rng, (states,)),
    )


def random_costs(rng, states, controls, outputs, discount=1.0):
    """Costs that depend on the state, and by chance on the next state and the output."""
    shape = (controls, states, states, outputs)[: rng.integers(2, 5)]
    return Costs.of(rng.uniform(-1, 2, shape), rng.uniform(0, 1, states), discount)


def wearing_in_steps(states, dense, sensors=0):
    """Repairs move it back along a chain. With no `sensors`, it has one output of four names."""
    rng, place = np.random.default_rng(states), np.arange(states)
    transition, wear = np.zeros((3, states, states)), place / (states - 1)
    for matrix, moves in zip(transition, ([0, 1, 2], [-1, 0, 1], [-3, -2, 0]), strict=True):
        targets = (place[:, None] + moves).clip(0, states - 1)
        np.add.at(matrix, (place[:, None], targets), rng.dirichlet([4, 4, 4], states))
    if dense:
        transition = 0.8 * transition + 0.2 * rng.dirichlet(np.full(states, 0.3), (3, states))
    named = np.exp(-2 * (np.arange(4) - 3 * wear[:, None]) ** 2) + 0.03
    readings = {f"s{k}": Gaussian(wear + 0.1 * rng.random(states), 0.2) for k in range(sensors)}
    model = Model(transition, readings or named / named.sum(axis=1, keepdims=True))
    costs = Costs.of([4 * wear**2 + price for price in (0, 0.5, 1.2)])
    return Scenario(model, costs, rules={"calendar": {"every": 5, "control": "2"}})
