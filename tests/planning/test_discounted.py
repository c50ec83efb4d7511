"""The discounted search, against linear solves of its graphs and the exact DP."""

import json

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

from adaptctl import threads
from adaptctl.formats.pomdp import read_pomdp
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model
from adaptctl.planning.finite_horizon import solve_finite
from adaptctl.planning.infinite_horizon import endless_problem, solve_discounted
from adaptctl.planning.point_based import fast_informed_bound as informed
from adaptctl.planning.point_based.discounted import blocks, nodes, search
from adaptctl.planning.problem import new_problem
from tests.models import random_rows


def graph_cost(model, costs, graph, belief):
    """By a linear solve over (node, state)."""
    (_, states, outputs), count = model.emission.shape, len(graph.control)
    every = np.ix_(*map(range, (len(model.controls), states, states, outputs)))
    joint = model.transition[..., None] * model.emission[:, None]
    chain = sum(
        sparse.kron(
            sparse.csr_array((1.0 * (graph.control == u), (range(count), after)), (count, count)),
            sparse.csr_array(joint[u, :, :, y]),
        )
        for u in range(len(joint))
        for y, after in enumerate(graph.successor.T)
    )
    step = (joint * costs.at(*every)).sum(axis=(2, 3))[graph.control].ravel()
    values = spsolve((sparse.eye(count * states) - costs.discount * chain).tocsc(), step)
    return values.reshape(count, states)[graph.start] @ belief


def rooms(rng, count=3, size=2, discount=0.9):
    """The output tells the room, and a little about the state within it."""
    room = np.arange(count * size) // size
    transition = random_rows(rng, (2, count * size, count * size), zeros=0.4)
    emission = np.zeros((count * size, count, 2))
    emission[range(count * size), room] = random_rows(rng, (count * size, 2))
    start = random_rows(rng, (count * size,), zeros=0.3)
    model = Model(
        0.5 * transition + 0.5 * np.eye(room.size), emission.reshape(room.size, -1), start
    )
    return model, Costs.of(rng.uniform(-1, 2, transition.shape), discount=discount)


def foggy(rng, discount=0.95):
    transition = np.eye(7) * 0.8 + 0.2 * random_rows(rng, (3, 7, 7), zeros=0.5)
    costs = Costs.of(rng.uniform(0, 1, (3, 7)), discount=discount)
    return Model(transition, random_rows(rng, (7, 3))), costs


@pytest.fixture
def in_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "FEW_STATES", 0)


@pytest.mark.parametrize("seed", range(6))
def test_bounds_in_blocks_enclose_a_long_horizon_at_every_belief(seed, in_blocks):
    rng = np.random.default_rng(seed)
    model, costs = rooms(rng, discount=0.2)
    beliefs = np.vstack([model.initial, random_rows(rng, (6, 6), zeros=0.5), np.eye(6)])
    long = solve_finite(
        new_problem(model, costs, 14, np.inf), model.initial, 1e-9, budget=10**7, effort=0.002
    )
    for effort in (1e-9, 0.1):
        solved = solve_discounted(model, costs, model.initial, 1e-7, effort)
        assert (solved.lower_q(beliefs) < long.q(beliefs) + 1e-8).all()
        assert (solved.q(beliefs) > long.lower_q(beliefs) - 1e-8).all()
    assert len(solved.plan.whole_vectors()) < solved.vectors
    assert np.ptp(solved.bounds(model.initial)) <= 1e-7


@pytest.mark.parametrize("work", [1, 2000, 20_000])
def test_the_informed_bound_holds_however_soon_it_stops(work, monkeypatch):
    model, costs = foggy(np.random.default_rng(0))
    problem = endless_problem(model, costs)
    limit = informed.informed_limit(problem, model.moves, 1e-10)
    monkeypatch.setattr(informed, "MAX_WORK", work)
    assert (informed.informed_limit(problem, model.moves, 1e-10) <= limit + 1e-9).all()


@pytest.mark.parametrize("make", [rooms, foggy])
@pytest.mark.parametrize("seed", range(4))
def test_the_graph_costs_what_is_proven(seed, make, in_blocks):
    rng = np.random.default_rng(seed)
    model, costs = make(rng)
    solved = solve_discounted(model, costs, model.initial, 1e-9, effort=0.002)
    for belief in (model.initial, *random_rows(rng, (2, len(model.states)), zeros=0.6)):
        low, high = solved.bounds(belief)
        cost = graph_cost(model, costs, solved.graph(belief), belief)
        assert low - 1e-10 <= cost <= high + 1e-10
        assert high - cost <= 0.01 * (high - low) + 1e-4


@pytest.mark.parametrize("entries", [3000, nodes.ENTRIES])
def test_more_effort_only_tightens_the_bounds(entries, monkeypatch):
    """Also where memory is so short that nodes are collected again and again."""
    monkeypatch.setattr(nodes, "ENTRIES", entries)
    monkeypatch.setattr(search, "ALONE", 1e7)
    model, costs = foggy(np.random.default_rng(3))
    efforts = np.geomspace(1e-5, 0.02, 12)
    solutions = [solve_discounted(model, costs, model.initial, 1e-9, effort) for effort in efforts]
    low, high = np.array([solved.bounds(model.initial) for solved in solutions]).T
    assert (np.diff(low) >= -1e-12).all() and (np.diff(high) <= 1e-12).all()
    assert low[-1] > low[0] + 0.1 and high[-1] < high[0] - 0.01

    vectors, _ = solutions[-1].first_stage()
    beliefs = random_rows(np.random.default_rng(0), (500, 7), zeros=0.3)
    promised = (beliefs @ vectors.T).min(axis=1) + solutions[-1].problem.scale.shift
    assert (solutions[-1].q(beliefs).min(axis=1) <= promised + 1e-10).all()


def test_halves_side_by_side_prove_true_bounds_whatever_the_threads(monkeypatch):
    def bounds(cores, alone):
        monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: range(cores), raising=False)
        monkeypatch.setattr(search, "ALONE", alone)
        return solve_discounted(model, costs, model.initial, 1e-9, 0.02).bounds(model.initial)

    model, costs = foggy(np.random.default_rng(3))
    (low, high), (plain_low, plain_high) = bounds(2, 0), bounds(2, np.inf)
    assert bounds(1, 0) == (low, high) != (plain_low, plain_high)
    assert max(low, plain_low) <= min(high, plain_high)
    assert high - low < 1.2 * (plain_high - plain_low)


@pytest.mark.parametrize("name", ["RockSample_4_4", "mit", "rock_sample_5_6.v2"])
def test_public_models_pass_the_recorded_bounds_of_sarsop(name, reference):
    _, least, most = json.loads((reference / "large/sarsop.json").read_text())[name]["sarsop"][-1]
    model, costs = read_pomdp(reference / f"large/{name}.POMDP.gz")
    low, high = solve_discounted(model, costs, model.initial, 1e-5, 0.1).bounds(model.initial)
    assert least - 5e-5 <= -high <= -low <= most + 5e-5
