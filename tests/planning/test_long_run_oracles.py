"""Graphs' values and bounds, against dense NumPy, enumeration and value iteration."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp

from adaptctl.model.costs import Costs
from adaptctl.model.model import Model
from adaptctl.planning.long_run import (
    LongRunCriterion,
    PolicyGraph,
    evaluate_graph,
    problem_of,
    solve_long_run,
)
from adaptctl.planning.long_run.candidate import Candidate, best_blind
from adaptctl.planning.long_run.growth import grown
from adaptctl.planning.long_run.work import WorkCounter
from tests.models import random_costs, random_model, random_rows, wearing_in_steps

CRITERIA = [(1, math.inf), (1, 2.0), (1, -1.5), (0.8, math.inf), (0.7, 1.5), (0.7, -2.0)]


def dense_value(model, costs, graph, gamma, total=False):
    """From the definition, on the whole chain of (node, state)."""
    _, states, outputs = model.emission.shape
    u = graph.control
    chance = model.transition[u][..., None] * model.emission[u][:, None]  # (node, i, j, y)
    cost = costs.at(u[:, None, None, None], *np.indices((states, states, outputs))[:, None])
    edge = np.eye(graph.nodes)[graph.successor[:, :outputs]]
    start = np.outer(np.eye(graph.nodes)[graph.start], model.initial).ravel()
    size, beta = len(start), costs.discount

    def matrix(weights):
        return np.einsum("nijy,nym->nimj", weights, edge).reshape(size, size)

    chain, step = matrix(chance), (chance * cost).sum(axis=(2, 3)).ravel()
    if beta < 1 and math.isinf(gamma):
        return start @ np.linalg.solve(np.eye(size) - beta * chain, step)
    if beta < 1:
        logs = np.zeros((graph.nodes, states))
        for k in reversed(range(math.ceil(-30 / math.log(beta)))):
            later = logs[graph.successor[:, :outputs]].transpose(0, 2, 1)[:, None]
            logs = logsumexp(beta**k * cost / gamma + later, axis=(2, 3), b=chance)
        return gamma * logsumexp(logs.ravel(), b=start)
    if math.isinf(gamma) and not total:
        limit = (chain + np.eye(size)) / 2
        for _ in range(60):
            limit = limit @ limit
            limit /= limit.sum(axis=1, keepdims=True)
        return start @ limit @ step
    reached = start @ np.linalg.matrix_power(chain + np.eye(size) > 0, size) > 0
    weights = matrix(chance * np.exp(cost / gamma))
    if not total:
        return gamma * np.log(np.abs(np.linalg.eigvals(weights[reached][:, reached])).max())
    going = reached & (np.arange(size) % states < states - 1)  # the last state is the end
    inner = weights[going][:, going]
    if math.isinf(gamma):
        return start[going] @ np.linalg.solve(np.eye(len(inner)) - inner, step[going])
    if np.abs(np.linalg.eigvals(inner)).max() >= 1:
        return math.copysign(math.inf, gamma)
    ends = np.linalg.solve(np.eye(len(inner)) - inner, weights[going][:, ~going].sum(axis=1))
    return gamma * np.log(start[going] @ ends + start[~going].sum())


def graph_of(control, successor):
    return PolicyGraph(np.array(control), np.column_stack([successor, np.arange(len(control))]))


def all_graphs(nodes, controls, outputs):
    for control in itertools.product(range(controls), repeat=nodes):
        for edges in itertools.product(range(nodes), repeat=nodes * outputs):
            yield graph_of(control, np.reshape(edges, (nodes, outputs)))


def random_case(seed, discount, outputs=2):
    """Often with several closed classes or a period."""
    rng = np.random.default_rng(seed)
    states = rng.integers(2, 5)
    model = random_model(rng, states, 2, outputs, zeros=rng.choice([0, 0.5, 0.8]))
    return model, random_costs(rng, states, 2, outputs, discount)


def ending_case(seed):
    rng = np.random.default_rng(seed)
    moves = random_rows(rng, (2, 4, 4), 0.4) * 0.8
    moves[:, :, 3] += 0.2
    moves[:, 3] = [0, 0, 0, 1]
    step = rng.uniform(-1, 2, (2, 4)) * [1, 1, 1, 0]
    return Model(moves, random_rows(rng, (2, 4, 2), 0.2), [0.5, 0.3, 0.1, 0.1]), Costs.of(step)


@pytest.mark.parametrize(("discount", "gamma"), CRITERIA)
def test_any_graph_is_evaluated_exactly(discount, gamma):
    for seed in range(20):
        model, costs = random_case(seed, discount, outputs=3)
        rng = np.random.default_rng(seed)
        graph = graph_of(rng.integers(2, size=4), rng.integers(4, size=(4, 3)))
        expected = dense_value(model, costs, graph, gamma)
        assert evaluate_graph(model, costs, graph, gamma) == (
            pytest.approx(expected, abs=1e-8),
            True,
        )


@pytest.mark.parametrize(("discount", "gamma"), CRITERIA)
def test_no_small_graph_beats_the_solution_or_its_bound(discount, gamma):
    for seed in range(4 if discount == 1 else 2):
        model, costs = random_case(seed, discount)
        solution = solve_long_run(model, costs, gamma, effort=0.05)
        least = min(evaluate_graph(model, costs, one, gamma).value for one in all_graphs(2, 2, 2))
        assert solution.bound <= min(least, solution.value)
        assert solution.value <= least + 1e-3 * solution.stake
        assert solution.gap <= 0.02 * solution.stake
        two = solution.with_at_most(2)
        assert two.graph.nodes <= 2
        assert two.value == pytest.approx(dense_value(model, costs, two.graph, gamma), abs=1e-8)
        assert two.value <= least + 0.01 * solution.stake


@pytest.mark.parametrize("gamma", [math.inf, 6.0, 0.7, -3.0, -0.3])
def test_the_total_where_every_policy_ends(gamma):
    for seed in range(4):
        model, costs = ending_case(seed)
        solution = solve_long_run(model, costs, gamma, effort=0.05)
        least = min(dense_value(model, costs, one, gamma, True) for one in all_graphs(2, 2, 2))
        assert solution.criterion == LongRunCriterion.TOTAL
        assert solution.value == pytest.approx(
            dense_value(model, costs, solution.graph, gamma, True)
        )
        assert solution.bound <= solution.value <= least + 1e-3 * solution.stake
        assert solution.gap <= 0.02 * solution.stake


def value_iteration(moves, step, start, discount, gamma):
    """With the state seen after the first control. Without a discount, the growth a step."""

    def equivalent(law, values, gamma):
        if math.isinf(gamma):
            return law @ values
        return gamma * np.log1p(law @ np.expm1((values - values.min()) / gamma)) + values.min()

    values = np.zeros(len(start))
    for k in reversed(range(150)):
        q = step + equivalent(moves, discount * values, gamma / discount**k)
        before, values = values, q.min(axis=0)
    return min(equivalent(start, row, gamma) for row in q) if discount < 1 else (values - before)[0]


@pytest.mark.parametrize(("discount", "gamma"), CRITERIA)
def test_a_seen_state_makes_a_markov_decision_process(discount, gamma):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        moves = 0.9 * random_rows(rng, (3, 7, 7), 0.6) + 0.1 / 7
        step, start = rng.uniform(0, 3, (3, 7)), random_rows(rng, (7,))
        model = Model(moves, np.eye(7)[rng.permutation(7)], start)
        solution = solve_long_run(model, Costs.of(step, discount=discount), gamma, tolerance=1e-8)
        expected = value_iteration(moves, step, start, discount, gamma)
        assert solution.value == pytest.approx(expected, abs=1e-7)
        assert expected - 1e-6 <= solution.bound <= expected + 1e-12


@pytest.mark.parametrize("gamma", [math.inf, 1.0, -1.0])
def test_a_chain_too_large_to_eliminate(gamma):
    """Nodes that differ only in name cost what the first two do."""
    rng = np.random.default_rng(0)
    model, costs = random_model(rng, 8, 2, 3), random_costs(rng, 8, 2, 3)
    small = graph_of([0, 1], [[0, 1, 1], [0, 0, 1]])
    copies = np.tile(small.successor[:, :3], (150, 1)) + 2 * rng.integers(150, size=(300, 3))
    found = evaluate_graph(model, costs, graph_of([0, 1] * 150, copies), gamma)
    assert found == (pytest.approx(dense_value(model, costs, small, gamma), abs=1e-9), True)


@pytest.mark.parametrize(("discount", "gamma"), CRITERIA[:4])
@pytest.mark.parametrize("by_output", [False, True])
def test_a_chain_that_is_never_stored_has_the_stored_ones_figures(discount, gamma, by_output):
    rng = np.random.default_rng(5)
    model = random_model(rng, 11, 3, 5, 0.3)
    costs = random_costs(rng, 11, 3, 5) if by_output else Costs.of(rng.random((3, 11)))
    costs, work = replace(costs, discount=discount), WorkCounter()
    graph = graph_of(rng.integers(3, size=37), rng.integers(37, size=(37, 5))).minimised()
    problem = problem_of(model, costs, gamma)
    swept = Candidate.of(problem, graph, work)
    assert swept.chain is not None
    assert swept.exact
    exact = dense_value(model, costs, graph, gamma)
    assert problem.absolute(swept.value) == pytest.approx(exact, abs=1e-9)
    stored = replace(swept, chain=None)
    assert swept.stake == pytest.approx(stored.stake, rel=1e-4)
    assert (swept.survey.reached == stored.survey.reached).all()
    assert swept.survey.vectors == pytest.approx(stored.survey.vectors, abs=1e-6)
    assert swept.survey.visits == pytest.approx(stored.survey.visits, abs=1e-5)
    beaten = Candidate.of(problem, graph, work, bar=swept.value - 0.1)
    assert swept.value <= beaten.value
    assert not beaten.exact


def test_a_large_graph_with_a_trap_is_given_an_upper_bound():
    """The trap never fires from the start here, so the bound must not pass for the value."""
    rng, work = np.random.default_rng(0), WorkCounter(sweeps_serve=True)
    model, costs = random_model(rng, 40, 2, 3), Costs.of([rng.random(40), 1 + rng.random(40)])
    successor = np.vstack([rng.integers(60, size=(60, 4)), np.full(4, 60)])
    successor[0, -1], control = 60, np.append(rng.integers(2, size=60), 1)
    graph, problem = PolicyGraph(control, successor), problem_of(model, costs)
    found = Candidate.of(problem, graph, work)
    assert not found.exact
    assert problem.absolute(found.value) > evaluate_graph(model, costs, graph).value


def test_a_blind_graph_grows_into_a_far_better_one():
    plant, work = wearing_in_steps(40, False), WorkCounter()
    problem = problem_of(plant.model, plant.costs)
    found = grown(best_blind(problem, work), 1e8, 1e-6)
    value = problem.absolute(found.value)
    assert value == pytest.approx(dense_value(plant.model, plant.costs, found.graph, math.inf))
    assert value < 0.6  # always repairing costs 1.2
