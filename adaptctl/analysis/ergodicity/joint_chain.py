"""The joint chain that a finite-state controller forms with a plant, and its long run."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.errors import InputError
from adaptctl.markov.chain import MAX_EDGES, Chain
from adaptctl.markov.closed_class import USUAL_EFFORT, Effort
from adaptctl.markov.krylov import Enclosure
from adaptctl.markov.long_run import LongRun, are_converged
from adaptctl.markov.matrix import MAX_STATES
from adaptctl.markov.reach import Reach
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model
from adaptctl.model.moves import Moves
from adaptctl.policies.contract import Policy
from adaptctl.policies.finite_state import FiniteStateController

MAX_WORK = 1_000_000_000  # operations in one step of the chain
MAX_POLICY = 50_000_000  # entries in the policy table


def joint_states(model: Model, window: int) -> int:
    return len(model.states) * (len(model.controls) * len(model.outputs)) ** window


def entries_by_control(model: Model) -> Ints:
    """How many (state, next state, output) each control allows."""
    return (model.moves.arrivals().astype(np.int64) * (model.emission > 0).sum(axis=2)).sum(axis=1)


def step_work(model: Model, window: int) -> int:
    """`Chain.work` of a window's joint chain, without building it."""
    controls, pairs = len(model.controls), len(model.controls) * len(model.outputs)
    entries = int(entries_by_control(model).sum())
    return joint_states(model, window) * (controls + 1) + pairs ** (window - 1) * entries


def fits(model: Model, window: int) -> bool:
    """Whether the joint chain of this window is within the limits."""
    pairs = len(model.controls) * len(model.outputs)
    if pairs > 1 and (window > 64 or joint_states(model, window) > MAX_STATES):
        return False
    return (
        pairs**window * len(model.controls) <= MAX_POLICY
        and step_work(model, window) <= MAX_WORK
        and step_work(model, 1) <= 2 * MAX_EDGES
    )


def chain_work(model: Model, policy: Policy) -> float:
    """`step_work` under any policy; inf where the chain is infinite or past the limits."""
    if policy.window is None:
        edges = policy.nodes * step_work(model, 1)
        return edges if edges <= MAX_EDGES else math.inf
    if policy.window == "full" or not fits(model, policy.window):
        return math.inf
    return step_work(model, policy.window)


def largest_window(model: Model) -> int | None:
    return next((window for window in range(64, 0, -1) if fits(model, window)), None)


def _plant_entries(model: Model, moves: Moves) -> tuple[Ints, ...]:
    """Every (u, x, j, y) with A[u][x, j] and B[u][j, y] positive, and which move it makes."""
    u, x, j = moves.indices()
    move, y = np.nonzero((model.emission > 0)[u, j])
    return u[move], x[move], j[move], y, move


def entry_origins(model: Model, controller: FiniteStateController) -> tuple[Ints, ...]:
    """(u, x, j, y) for each entry of `joint_chain`."""
    origins = _plant_entries(model, model.moves)[:4]
    if controller.successor is None:
        return origins
    chain = plant_chain(model, None, controller.policy)
    entry = chain.moves(np.arange(chain.size))[2]
    return tuple(index[entry] for index in origins)


def plant_chain(model: Model, costs: Costs | None, policy: Floats) -> Chain:
    """The joint chain of a policy over windows."""
    states, outputs = len(model.states), len(model.outputs)
    u, x, j, y, move = _plant_entries(model, moves := model.moves)
    rows = len(model.controls) * states
    return Chain(
        np.ascontiguousarray(policy, dtype=np.float64),
        len(model.controls) * outputs,
        np.searchsorted(u * states + x, np.arange(rows + 1)).astype(np.uint32),
        ((u * outputs + y) * states + j).astype(np.uint32),
        moves.probability[move] * model.emission[u, j, y],
        np.zeros(len(u)) if costs is None else costs.at(u, x, j, y),
        np.zeros(rows),
    )


def joint_chain(model: Model, costs: Costs | None, controller: FiniteStateController) -> Chain:
    """The chain on `memory * N + x`, for a model with categorical outputs."""
    _check_match(model, controller)
    chain = plant_chain(model, costs, controller.policy)
    if controller.successor is None:
        return chain
    if chain.edges > MAX_EDGES:
        raise InputError(
            f"this controller and plant make a chain of {chain.edges:,} transitions; the limit is "
            f"{MAX_EDGES:,}. Give the controller fewer memory states"
        )
    source, memory, entry, weight = chain.moves(np.arange(chain.size))
    pair, after = np.divmod(chain.target[entry], chain.states)
    successor = controller.successor.clip(0).reshape(len(chain.policy), -1)
    target = successor[memory, pair] * chain.states + after
    first = np.searchsorted(source, np.arange(chain.size + 1))
    return Chain.stored(first, target, weight, chain.cost[entry])


def start_law(model: Model, controller: FiniteStateController, chain: Chain) -> Floats:
    """The distribution of the joint state at the start, or for a window once it is first full."""
    if not controller.opening or chain.pairs == 1:
        table = np.zeros((len(controller.policy), len(model.states)))
        table[controller.start] = model.initial
        return table.ravel()
    law = model.initial
    for policy in controller.opening:
        # A short window is a longer one whose oldest pair is 0, and is about to be dropped.
        padded = np.pad(policy, ((0, (chain.pairs - 1) * len(policy)), (0, 0)))
        law = replace(chain, policy=padded).forward(np.pad(law, (0, (chain.pairs - 1) * len(law))))
    return law


def long_run(
    model: Model, costs: Costs | None, controller: FiniteStateController, **options: Any
) -> LongRun:
    """From the start; `options` are those of `LongRun`."""
    chain = joint_chain(model, costs, controller)
    return LongRun(chain, start_law(model, controller, chain), **options)


def marginal_laws(
    model: Model, policy: Floats, members: Ints, law: Floats
) -> tuple[Floats, Floats, Floats]:
    """Of the state, the control and the output, from a distribution over some joint states."""
    full = np.zeros((len(policy), len(model.states)))
    full.ravel()[members] = law
    chosen, moves = policy.T @ full, model.moves
    arrivals = moves.arrivals(chosen.ravel()[moves.rows()] * moves.probability)
    return chosen.sum(axis=0), chosen.sum(axis=1), np.einsum("uj,ujy->y", arrivals, model.emission)


def _check_match(model: Model, controller: FiniteStateController) -> None:
    if not model.outputs:
        raise InputError(f"a joint chain needs categorical outputs; these are {model.family}")
    (memories, controls), outputs = controller.policy.shape, len(model.outputs)
    if controller.successor is not None:
        matches = controller.successor.shape == (memories, controls, outputs)
    else:
        windows = [len(controller.opening)] if controller.opening else range(1, 65)
        matches = any((controls * outputs) ** window == memories for window in windows)
    if controls != len(model.controls) or not matches:
        raise InputError(
            f"the controller does not fit {len(model.controls)} controls and {outputs} outputs"
        )


@dataclass(frozen=True)
class Evaluation:
    """A controller's long run on a plant, from the start. Errors are proven bounds."""

    average_cost: float
    asymptotic_variance: float | None  # within a closed class; None if not asked for
    risk_sensitive_rate: float
    cost_error: float
    rate_error: float
    converged: bool  # every bound is within a millionth of its figure's scale
    class_chances: tuple[float, ...]  # of each closed class that the start can reach
    periods: tuple[int, ...]
    deviation: float  # the mean distance of a step's cost from the average
    step_variance: float  # of one step's cost, within a closed class
    reach: Reach | None  # None if not asked for


def evaluate(
    model: Model,
    costs: Costs,
    controller: FiniteStateController,
    gamma: float = math.inf,
    *,
    variance: bool = True,
    steps: int | None = None,
    effort: Effort = USUAL_EFFORT,
) -> Evaluation:
    """Exact figures for a model with categorical outputs. At gamma = inf the rate is free.

    With `steps`, it also finds whether runs of that length reach the long run.
    """
    run = long_run(model, costs, controller, effort=effort, everywhere=False)
    cost, rate = run.average_cost, run.risk_sensitive_rate(gamma)
    spread = run.asymptotic_variance if variance else Enclosure(0.0)
    return Evaluation(
        cost.value,
        spread.value if variance else None,
        rate.value,
        cost.error,
        rate.error,
        all(are_converged(cost, spread, rate, run.deviation)),
        tuple(run.chances.values()),
        tuple(run.classes.period[run.ends].tolist()),
        run.deviation,
        sum(chance * run.closed_class(k).step_variance for k, chance in run.chances.items()),
        run.reach(steps) if steps else None,
    )
