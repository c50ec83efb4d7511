"""What late, lost and reordered messages mean."""

import numpy as np
import pytest

from adaptctl import load, run
from adaptctl.loop.simulation import Simulation
from tests.loop.parts import Alternator, Recorder

ROUGH = {
    "timing.output": {"delay": 1, "jitter": 4, "loss": 0.2, "burst": 3},
    "timing.estimate": {"jitter": 20, "loss": 0.3},
    "timing.control": {"delay": 1, "jitter": 2, "loss": 0.3},
    "timing.patience": 2,
    "timing.estimator_steps": 3,
    "timing.planner_steps": 5,
    "timing.log_messages": True,
}


def watched(settings, steps=400):
    """The trace, what a user's estimator and controller were given, and the message log."""
    estimator, controller = Recorder(), Alternator()
    scenario = load("machine-repair", settings | {"timing.log_messages": True})
    loop = Simulation(scenario, {"estimator": estimator, "controller": controller})
    return loop.trace_until(steps), estimator, controller, np.array(loop.processes.log)


def pairs_of(trace):
    return list(zip(trace.control.tolist(), trace.output.astype(int).tolist(), strict=True))


def test_without_timing_each_decision_has_the_last_output_and_estimate():
    trace, estimator, controller, _ = watched({})
    assert estimator.pairs == pairs_of(trace)
    assert controller.pairs_at_act == controller.models_at_act == list(range(400))


def test_a_delayed_control_is_applied_late_and_the_first_control_until_then():
    trace, estimator, *_ = watched({"timing.control.delay": 3, "timing.first_control": "repair"})
    assert trace.control[:7].tolist() == [1, 1, 1, 0, 1, 0, 1]
    assert estimator.pairs == pairs_of(trace)


def test_delays_of_outputs_and_estimates_add_up():
    *_, controller, _ = watched({"timing.output.delay": 2, "timing.estimate.delay": 3})
    assert controller.pairs_at_act[:9] == [0, 0, 0, 1, 2, 3, 4, 5, 6]
    assert controller.models_at_act[:9] == [0, 0, 0, 0, 0, 0, 1, 2, 3]


def test_the_plant_holds_the_newest_control_that_has_arrived():
    trace, _, _, log = watched({"timing.control": {"jitter": 3, "loss": 0.3}})
    _, sent, arrived, fate = log[(log[:, 0] == 2) & (log[:, 3] != 1)].T
    newest = [max(sent[arrived <= step], default=0) for step in range(400)]
    assert trace.control.tolist() == [step % 2 for step in newest]
    assert (fate == 2).any()


def test_reordered_outputs_are_put_back_in_order():
    trace, estimator, controller, log = watched({"timing.output.jitter": 5})
    assert (np.diff(log[log[:, 0] == 0, 1]) < 0).any()
    assert (
        len(estimator.pairs) >= 394 and estimator.pairs == pairs_of(trace)[: len(estimator.pairs)]
    )
    assert controller.pairs == estimator.pairs[: len(controller.pairs)]


def test_lost_and_overdue_outputs_are_missing_but_keep_their_applied_control():
    trace, estimator, _, log = watched(ROUGH)
    outputs = log[log[:, 0] == 0]
    delivered = set(outputs[outputs[:, 3] == 0, 1])
    assert {1, 2} <= set(outputs[:, 3]) and len(estimator.pairs) > 370
    expected = [
        (u, y if step in delivered else None) for step, (u, y) in enumerate(pairs_of(trace))
    ]
    assert estimator.pairs == expected[: len(estimator.pairs)]
    overdue = outputs[outputs[:, 3] == 2]
    assert (overdue[:, 2] - overdue[:, 1] > 1 + 2).all()


def test_a_slow_estimator_works_in_batches_and_drops_nothing():
    trace, estimator, controller, _ = watched({"timing.estimator_steps": 4}, steps=397)
    assert controller.models_at_act[:14] == [0] * 5 + [1] * 4 + [2] * 4 + [3]
    assert estimator.pairs == pairs_of(trace)


@pytest.mark.parametrize(("meanwhile", "acts"), [("stale", 400), ("hold", 100)])
def test_a_slow_planner_leaves_a_stale_plan_or_a_held_control(meanwhile, acts):
    *_, controller, _ = watched({"timing.planner_steps": 3, "timing.while_planning": meanwhile})
    assert len(controller.models_at_act) == acts and controller.models_at_act[-1] == 99


@pytest.mark.parametrize(("burst", "length"), [(None, 1.25), (6, 6)])
def test_outages_have_their_share_and_their_length(burst, length):
    settings = {
        "timing.control.loss": 0.2,
        "timing.control.burst": burst,
        "timing.log_messages": True,
    }
    loop = Simulation(load("machine-repair", settings))
    loop.advance(20_000)
    lost = np.array([row[3] for row in loop.processes.log if row[0] == 2])
    assert lost.mean() == pytest.approx(0.2, abs=0.025)
    assert lost.sum() / (np.diff(lost) == 1).sum() == pytest.approx(length, rel=0.12)


def test_messages_in_flight_survive_a_checkpoint():
    scenario = load("machine-repair", ROUGH | {"run.steps": 600})
    whole = Simulation(scenario)
    expected = whole.trace_until(600)
    saved, controls, log = None, [], []
    for stop in range(15, 601, 15):
        loop = Simulation(scenario)
        if saved:
            loop.restore(saved)
        controls += loop.trace_until(stop).control.tolist()
        saved, log = loop.snapshot(), log + loop.processes.log
    assert controls == expected.control.tolist() and log == whole.processes.log
    assert (loop.estimated_parameters().emission == whole.estimated_parameters().emission).all()


def test_the_result_counts_messages_and_says_that_the_chain_does_not_apply():
    result = run("machine-repair", ROUGH | {"run.steps": 1000})
    fates = result.to_pandas("messages").query("link == 'output'").fate.value_counts()
    assert fates.to_dict() == result.summary["messages"]["output"]
    assert "departs from the joint chain's assumptions" in repr(result)


@pytest.mark.parametrize("output", [{"loss": 0.9}, {"delay": 7, "jitter": 9}])
def test_a_calendar_keeps_its_time_whatever_happens_to_the_outputs(output):
    settings = {"rules.clock": {"control": "repair", "every": 15}, "controller.rule": "clock"}
    settings |= {"timing.output": output, "timing.planner_steps": 9}
    scenario = load("machine-repair", settings | {"timing.while_planning": "hold"})
    first, second = Simulation(scenario), Simulation(scenario)
    early = first.trace_until(105).control
    second.restore(first.snapshot())
    controls = np.append(early, second.trace_until(300).control)
    assert np.flatnonzero(controls).tolist() == list(range(14, 300, 15))
