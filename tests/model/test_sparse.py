"""Sparse models, against the same models held densely."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import adaptctl
from adaptctl import Costs, InputError, Model, Scenario
from adaptctl.formats import pomdp_sparse
from adaptctl.formats.pomdp import parse_pomdp
from adaptctl.formats.pomdp_writing import pomdp_text
from tests.models import random_rows

LARGE = 10_002


def ring(states):
    """Stay, or step on; the output shows whether the state is even, and even states cost 1."""
    step = sparse.eye_array(states, k=1) + sparse.eye_array(states, k=1 - states)
    even = np.arange(states) % 2 == 0
    model = Model({"stay": sparse.eye_array(states), "step": step}, np.c_[even, ~even] * 1.0)
    return model, Costs.of([even * 1.0, even + 0.25], discount=0.9)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize(("horizon", "gamma"), [(3, np.inf), (3, 2.0), ("inf", np.inf)])
def test_a_sparse_model_is_solved_like_its_dense_twin(form, horizon, gamma):
    rng = np.random.default_rng(0)
    transition, emission = random_rows(rng, (2, 8, 8), zeros=0.6), random_rows(rng, (8, 2))
    costs = Costs.of(rng.random((2, 8, 8, 2)), discount=0.5)
    models = Model(transition, emission), Model([form(each) for each in transition], emission)
    one, other = (
        adaptctl.solve(Scenario(model, costs), horizon=horizon, gamma=gamma, effort=0.01)
        for model in models
    )
    assert other.bounds() == pytest.approx(one.bounds(), abs=1e-9)
    assert other.simulate(20) == pytest.approx(one.simulate(20))
    assert "parameters" not in vars(models[1])
    assert np.array_equal(models[1].transition, transition)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[0.5, 0.4], [0, 1]], "row '0': sums to 0.9"),
        ([[1, 0.5], [0, 0.5]], "looks transposed"),
        ([[1.5, -0.5], [0, 1]], "'1' is negative"),
        ([[np.nan, 1], [0, 1]], "give a finite number"),
        ([[1, 0, 0], [0, 1, 0]], "should be 2 x 2, not 2 x 3"),
        ([[1j, 0], [0, 1]], "only numbers"),
    ],
)
def test_a_bad_sparse_matrix_is_refused(matrix, message):
    with pytest.raises(InputError, match=f"transition.*{message}"):
        Model(sparse.csr_array(matrix), np.eye(2))


def test_sparse_matrices_are_matched_to_controls_by_name_and_left_alone():
    swap = sparse.csr_array([[0, 1.001], [1, 0]])
    model = Model({"b": swap, "a": np.eye(2)}, np.eye(2), controls=["a", "b"])
    assert model.transition.tolist() == [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]
    assert swap[0, 1] == 1.001


@pytest.mark.parametrize("horizon", [1, 4, "inf"])
def test_a_model_past_the_dense_limit_is_solved(horizon):
    solution = adaptctl.solve(Scenario(*ring(LARGE)), horizon=horizon, belief="0", effort=0.1)
    value = 1.0 if horizon == 1 else 1.25
    assert solution.bounds() == pytest.approx([value, value], abs=1e-4)
    assert solution.simulate(3) == pytest.approx([value] * 3)


def test_what_needs_dense_matrices_refuses_before_it_takes_memory():
    scenario = Scenario(*ring(LARGE))
    tracemalloc.start()
    try:
        for work in (adaptctl.compare, lambda each: each.model.transition):
            with pytest.raises(InputError, match=r"^this needs dense matrices"):
                work(scenario)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def random_file(rng, n=4):
    def index(size):
        return "*" if rng.random() < 0.35 else str(rng.integers(size))

    def numbers(values):
        return " ".join(map(str, np.ravel(values)))

    lines = [f"states: {n} actions: 2 observations: 2 start: 1 2 O: * uniform T: * identity"]
    for _ in range(rng.integers(8)):
        u, i, j = index(2), index(n), rng.integers(n)
        lines += rng.choice(
            [
                f"T: {u} {rng.choice(['identity', 'uniform', 'reset'])}",
                f"T: {u} {numbers(random_rows(rng, (n, n), zeros=0.5))}",
                f"T: {u} : {i} {rng.choice(['uniform', 'reset'])}",
                f"T: {u} : {i} {numbers(random_rows(rng, (n,), zeros=0.5))}",
                f"T: {u} : {i} : * {1 / n}",
                f"T: {u} : {i} : * 0\nT: {u} : {i} : {j} 0.3\nT: {u} : {i} : {j} 1",
                "\n".join(f"T: {u} : {i} : {k} {int(k == j)}" for k in range(n)),
            ]
        ).split("\n")
    for _ in range(rng.integers(1, 12)):
        sizes, named = (2, n, n, 2), rng.choice([2, 3, 4, 4, 4])
        words = " : ".join(map(index, sizes[:named]))
        lines.append(f"R: {words} {numbers(rng.integers(-2, 3, sizes[named:]))}")
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(60))
def test_the_sparse_reader_agrees_with_the_dense_one(seed, monkeypatch):
    text = random_file(np.random.default_rng(seed))
    model, costs = parse_pomdp(text)
    monkeypatch.setattr(pomdp_sparse, "SMALL", 0)
    monkeypatch.setattr(pomdp_sparse, "MAX_ENTRIES", 0)
    paid = [cells[:, None] for cells in model.transition.nonzero()]
    for other, its_costs in parse_pomdp(text), parse_pomdp(pomdp_text(*parse_pomdp(text))):
        assert "parameters" not in vars(other)
        assert other.transition == pytest.approx(model.transition, abs=1e-15)
        assert np.array_equal(its_costs.at(*paid, [0, 1]), costs.at(*paid, [0, 1]))


def test_a_large_file_with_costs_by_next_state_stays_sparse(tmp_path):
    moves = "".join(f"T: go : {i} : {(i + 1) % LARGE} 1\n" for i in range(LARGE))
    head = f"discount: 0.5 states: {LARGE} actions: go stay observations: 1 start: 0\n"
    text = f"{head}T: stay identity\nO: * uniform\n{moves}R: go : * : 3 : * 8\n"
    (path := tmp_path / "ring.POMDP").write_text(text)
    assert adaptctl.solve(path, horizon="inf").bounds() == pytest.approx([2, 2], abs=1e-4)
    with pytest.raises(InputError, match=r"line 10007: T for action 'go', row '7': sums to 1\.5"):
        parse_pomdp(f"{text}T: go : 7 : 0 0.5")
    with pytest.raises(InputError, match="line 10007: by here T passes the limit"):
        parse_pomdp(f"{text}T: go uniform")


@pytest.mark.parametrize("renewed", [False, True])
def test_terminal_states_mean_the_same_in_a_sparse_model(renewed):
    matrix = np.array([[0.5, 0.3, 0.2], [1, 0, 0], [0, 0, 0]])
    dense, held = (
        Model(given, np.ones((3, 1)), terminal=["1", "2"], renewed=renewed)
        for given in (matrix, sparse.csr_array(matrix))
    )
    assert np.array_equal(held.transition, dense.transition)


def test_an_agent_filters_and_follows_the_plan_past_the_dense_limit():
    agent = adaptctl.Agent(Scenario(*ring(LARGE)), {"compare.start": np.eye(1, LARGE)[0].tolist()})
    assert [agent.act(), agent.step("1"), agent.step(None)] == ["step", "stay", "stay"]
    assert agent.step("0", control="step") == "step"
    assert "parameters" not in vars(agent.estimate)


def test_the_chain_of_a_rule_is_diagnosed_past_the_dense_limit():
    """A renewal every third step cycles through ages 0, 1 and 2, whatever the other states."""
    ages = np.arange(LARGE)
    run, renew = (
        sparse.coo_array((np.ones(LARGE), (ages, after)), (LARGE, LARGE))
        for after in (np.minimum(ages + 1, LARGE - 1), 0 * ages)
    )
    model = Model({"run": run, "renew": renew}, np.ones((LARGE, 1)), 1.0 * (ages == 0))
    rules = {"thirds": {"control": "renew", "every": 3}}
    scenario = Scenario(
        model, Costs.of([ages, ages + 6]), rules=rules, controller={"rule": "thirds"}
    )
    found = adaptctl.diagnose(scenario)
    assert (found.average_cost, found.class_periods) == (pytest.approx(3.0), [3])


def test_the_graph_of_a_large_plan_is_diagnosed():
    found = adaptctl.diagnose(Scenario(*ring(LARGE)), {"run.steps": 1000})
    assert found.average_cost == pytest.approx(0.0, abs=1e-9)  # it steps to an odd state, and stays


def test_a_finite_horizon_agent_works_past_the_dense_limit():
    controller = {"horizon": 1, "window": 2, "temperature": 0}
    model, _ = ring(LARGE)
    even = np.arange(LARGE) % 2 == 0
    agent = adaptctl.Agent(
        Scenario(model, Costs.of([even * 1.0, 0.4 + 0 * even]), controller=controller)
    )
    assert [agent.act(), agent.step("1"), agent.step("0", control="step")] == [
        "step",
        "stay",
        "step",
    ]


def test_a_large_solution_is_saved_with_its_model(tmp_path):
    scenario = Scenario(*ring(LARGE))
    adaptctl.solve(scenario, horizon=1).save(tmp_path / "solved")
    again = adaptctl.load(tmp_path / "solved", {"cost.discount": 0.5})
    assert all(map(np.array_equal, again.model.moves, scenario.model.moves))
    assert np.array_equal(
        again.costs.table[again.costs.row], scenario.costs.table[scenario.costs.row]
    )
    assert (again.costs.rewards, again.costs.discount) == (False, 0.5)
