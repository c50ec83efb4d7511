import json

import networkx as nx
import numpy as np
import pytest
from pytest import approx
from scipy.spatial.distance import pdist
from scipy.stats import wasserstein_distance

import adaptctl
from adaptctl import Costs, Gaussian, InputError, Model, Poisson, Scenario, diagnose
from adaptctl.analysis.ergodicity import filter_stability as forgetting
from adaptctl.analysis.ergodicity.joint_chain import evaluate, joint_chain, start_law
from adaptctl.loop.simulation import Simulation
from adaptctl.markov.long_run import LongRun
from adaptctl.model.cells import discretised
from adaptctl.model.parameter_map import entry_names, flatten
from tests.models import MACHINE, MACHINE_COSTS, random_costs, random_model

SHORT = {"horizon": 2, "window": 2, "temperature": 0.5}


def test_machine_repair_has_its_reference_figures(cli, tmp_path):
    graph, out = tmp_path / "chain.graphml", tmp_path / "out"
    done = cli("diagnose", "machine-repair", "--json", "--graph", graph, "--out", out)
    found = done.json()
    assert [found[key] for key in ("joint_states", "primitive", "exponent")] == [432, True, 3]
    assert (found["periods"], found["exponent_bound"], found["converged"]) == ([1], 4, True)
    assert found["average_cost"] == approx(0.489727180126, abs=1e-11)
    assert found["asymptotic_variance"] == approx(1.450498579736, abs=1e-11)
    assert found["second_eigenvalue"] == approx(0.4453957134, abs=1e-10)
    assert found["risk_sensitive_rate"] == approx(0.669655122540, abs=1e-10)
    exported = nx.read_graphml(graph)
    assert nx.is_aperiodic(exported) and exported.size("probability") == approx(432)
    assert exported.nodes["11"]["label"] == "worn after run:fine, run:fine, repair:scrap"
    assert "horizon 4, gamma 5, temperature 0.2, window 3" in (out / "report.html").read_text()
    assert len(list((out / "figures").iterdir())) == 7
    assert "already exists" in cli("diagnose", "machine-repair", "--graph", graph).err


def test_a_graph_needs_a_folder_which_may_be_the_result_s(cli, tmp_path):
    graph = tmp_path / "out" / "chain.graphml"
    refused = cli("diagnose", "machine-repair", "--graph", graph)
    assert refused.status == 2 and "there is no folder" in refused.err and not refused.out
    done = cli("diagnose", "machine-repair", "--graph", graph, "--out", graph.parent, "--no-report")
    assert done.status == 0 and len(nx.read_graphml(graph)) == 432


def test_a_long_simulation_has_the_predicted_mean_variance_and_marginals():
    scenario = adaptctl.load("machine-repair", {"estimator.method": "none", "run.steps": 10**6})
    found = diagnose(scenario, at="guess")
    trace = Simulation(scenario, engine="compiled").trace_until(10**6)
    assert abs(trace.cost.mean() - found.summary["average_cost"]) < 4 * found.standard_error(10**6)
    batches = trace.cost.reshape(-1, 500).mean(axis=1)
    assert 500 * batches.var() == approx(found.summary["asymptotic_variance"], rel=0.12)
    laws = found.summary["classes"][0]["marginals"].values()
    for law, seen in zip(laws, (trace.state, trace.control, trace.output), strict=True):
        assert list(law.values()) == approx(np.bincount(seen.astype(int)) / 10**6, abs=0.006)


def test_at_a_run_plans_on_its_final_estimate(cli, tmp_path):
    settings = {"estimator.method": "none", "run.steps": 100}
    adaptctl.run("machine-repair", settings, out=tmp_path / "run", report=False)
    found = cli("diagnose", "machine-repair", "--at", tmp_path / "run", "--json").json()
    assert found["average_cost"] == diagnose("machine-repair", at="guess").summary["average_cost"]
    assert found["average_cost"] == approx(0.98, abs=0.01)
    with pytest.raises(InputError, match="the run's states are not the scenario's"):
        diagnose(Scenario(Model(MACHINE.transition, np.eye(2)), MACHINE_COSTS), at=tmp_path / "run")
    assert "is not 'true', 'guess' or" in cli("diagnose", "machine-repair", "--at", "ture").err


def moved(model, entry, step):
    """One parameter moved, with the rest of a row of probabilities rescaled."""
    is_transition, parameters = entry < model.transition.size, model.parameters.copy()
    table = parameters.transition if is_transition else parameters.emission
    row, column = divmod(entry - model.transition.size * (not is_transition), table.shape[2])
    rows = table.reshape(-1, table.shape[2])
    value = rows[row, column]
    if is_transition or model.outputs:
        rows[row] *= (1 - value - step) / (1 - value)
    shared = not is_transition and column == 1 and model.shared_variance
    rows[slice(None) if shared else row, column] = value + step
    return model.with_parameters(parameters)


def sensitive_scenarios():
    rng = np.random.default_rng(4)
    yield Scenario(random_model(rng, 3, 2, 2, 0.3), random_costs(rng, 3, 2, 2), controller=SHORT)
    yield adaptctl.load("machine-repair")
    yield adaptctl.load(
        "machine-repair",
        {"rules.r": {"control": "repair", "every": 9, "outputs": "scrap"}, "controller.rule": "r"},
    )
    for emission in (Gaussian([0, 2], 1.5), Gaussian([0, 2], [1, 2]), Poisson([1, 4])):
        yield Scenario(Model(MACHINE.transition, emission), MACHINE_COSTS, controller=SHORT)


@pytest.mark.parametrize("scenario", list(sensitive_scenarios()))
def test_sensitivities_match_finite_differences(scenario):
    found, model = diagnose(scenario), scenario.model
    controller = scenario.new_policy(model).finite_memory()
    names = entry_names(np.arange(flatten(model.parameters).size), model)

    def figures(name, step):
        seen = discretised(moved(model, names.index(name), step), scenario.thresholds)
        chain = joint_chain(seen, scenario.costs, controller)
        run = LongRun(chain, start_law(seen, controller, chain))
        law = np.zeros(chain.size)
        law[run.classes.members(run.ends[0])] = run.closed_class(run.ends[0]).law
        return np.append(law, run.average_cost.value)

    table = found.to_pandas("sensitivity")
    assert len(table) >= 10
    for row in table.itertuples():
        slopes = (figures(row.parameter, 1e-6) - figures(row.parameter, -1e-6)) / 2e-6
        assert row.cost == approx(slopes[-1], abs=1e-7)
        assert row.law == approx(np.abs(slopes[:-1]).sum() / 2, abs=1e-7)
        assert found.law_sensitivity(row.parameter) == approx(slopes[:-1], abs=1e-7)


def test_the_first_steps_decide_the_class_of_a_greedy_loop():
    # 'stay' is free in state 0, and 'leave' ends in state 1 for good; nothing is ever seen.
    moves, costs = [np.eye(2), [[0, 1], [0, 1]]], Costs.of([[0, 3], [1, 1]])
    settings = {"horizon": 1, "window": 3, "temperature": 0}
    scenario = Scenario(Model(moves, np.ones((2, 1)), [1, 0]), costs, controller=settings)
    controller = scenario.new_policy(scenario.model).finite_memory()
    assert [table[0].argmax() for table in (*controller.opening, controller.policy)] == [0, 0, 0, 1]
    assert evaluate(scenario.model, costs, controller).average_cost == 1
    found = diagnose(scenario)
    assert (found.summary["primitive"], found.summary["ergodic"]) == (False, True)
    assert "never chooses '0'" in repr(found) and "ergodic all the same" in repr(found)


def test_a_positive_temperature_is_primitive_even_where_probabilities_underflow():
    found = diagnose("machine-repair", {"controller.temperature": 1e-6}).summary
    greedy = diagnose("machine-repair", {"controller.temperature": 0}).summary
    assert (found["primitive"], found["exponent"], greedy["primitive"]) == (True, 3, False)
    assert found["underflow"] and not greedy["underflow"]
    assert found["average_cost"] == approx(greedy["average_cost"], abs=1e-12)


@pytest.mark.parametrize(
    ("settings", "primitive", "words"),
    [
        ({"window": 9}, True, "20,155,392 states"),
        ({"window": 10_000}, True, "about 10^7782"),
        ({"window": 12, "temperature": 0}, None, "only the whole graph"),
        ({"window": "full"}, None, "no finite joint chain"),
    ],
)
def test_past_the_limit_the_verdict_stands_and_a_window_is_named(settings, primitive, words):
    found = diagnose("machine-repair", {f"controller.{k}": v for k, v in settings.items()})
    text = " ".join(repr(found).split())
    assert json.loads(json.dumps(found.summary))["primitive"] is primitive
    assert found.summary["average_cost"] is None and found.plots() == {}
    assert words in text and "Window 8 would fit" in text
    with pytest.raises(InputError, match="Window 8"):
        found.graph()


def test_departures_are_shown():
    assert "Some outputs are missing." in " ".join(
        repr(diagnose("machine-repair", {"model.missing": 0.1})).split()
    )


def test_a_plant_that_never_moves_has_a_class_for_each_state():
    model = Model(np.eye(2), [[0.6, 0.4], [0.4, 0.6]], [0.3, 0.7], states=["a", "b"])
    found = diagnose(Scenario(model, Costs.of([[1, 2]])))
    assert (found.summary["periods"], found.summary["average_cost"]) == ([1, 1], approx(1.7))
    assert "no control can leave: 'a'; 'b'" in repr(found) and "classes" in found.plots()
    assert found.summary["filter"]["birkhoff"] == {"0": 1.0}


def test_a_small_chain_is_drawn_with_its_classes_and_their_distributions():
    matrix = [[0.4, 0.3, 0, 0.3], [0, 0.9, 0.1, 0], [0, 0.5, 0.5, 0], [0, 0, 0, 1]]
    plots = adaptctl.analyse_chain(matrix, states=["new", "a", "b", "alone"]).plots()
    graph, key = plots["chain"].figure.axes
    assert next(iter(plots)) == "chain" and len(graph.patches) == np.count_nonzero(matrix)
    written = " ".join(text.get_text() for text in key.texts)
    assert written == "0 new transient 1 a 0.833 2 b 0.167 3 alone 1"
    assert len({line.get_markeredgecolor().tobytes() for line in graph.lines}) == 3


@pytest.mark.parametrize("matrix", [[[1]], np.eye(3), np.eye(60)[[*range(1, 60), 59]]])
def test_drawn_states_do_not_cover_each_other(matrix):
    graph = adaptctl.analyse_chain(matrix).plot("chain").figure.axes[0]
    points = np.vstack([line.get_xydata() for line in graph.lines])
    diameter = graph.lines[0].get_markersize() / 72
    assert len(points) == len(matrix) and (pdist(points) >= diameter).all()


def test_birkhoffs_coefficient_is_the_worst_contraction():
    matrix = MACHINE.transition[0]
    logits = np.linspace(-8, 8, 20_001)
    moved_beliefs = np.stack([np.exp(logits), np.ones_like(logits)], axis=1) @ matrix
    slopes = np.gradient(np.log(moved_beliefs[:, 0] / moved_beliefs[:, 1]), logits)
    assert forgetting.birkhoff_coefficient(matrix) == approx(slopes.max(), abs=1e-6)
    assert forgetting.birkhoff_coefficient(np.array([[1.0, 0], [1, 0]])) == 0


def test_distances_between_samples():
    first, second = np.random.default_rng(5).beta([[[1]], [[3]]], 2, (2, 300, 1))
    expected = wasserstein_distance(first[:, 0], second[:, 0])
    assert forgetting.wasserstein_distance(first, second) == approx(expected)

    def encloses(e):
        pairs = ((first, second), (second, first))
        return all(((a <= a.T).mean(0) <= (b <= a.T + e).mean(0) + e).all() for a, b in pairs)

    levy = forgetting.levy_distance(first, second)
    assert encloses(levy + 1e-9) and not encloses(levy - 1e-9)


def test_the_filter_forgets_and_its_mean_is_the_law_of_the_state():
    found = diagnose("machine-repair").summary
    assert found["filter"]["mean_belief"] == approx(
        found["classes"][0]["marginals"]["states"], abs=0.02
    )
    assert found["filter"]["rate"] < max(found["filter"]["birkhoff"].values())
    small, middle, large = found["filter"]["continuity"]["wasserstein"]
    assert 0 < 5 * small < middle < large / 5
    # With outputs that tell nothing, two filters close at the second eigenvalue's rate.
    blind = Scenario(Model([[0.9, 0.1], [0.2, 0.8]], np.full((2, 2), 0.5)))
    assert diagnose(blind).summary["filter"]["rate"] == approx(0.7)
