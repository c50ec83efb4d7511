import threading
import time

import numpy as np
import pytest

import adaptctl
from adaptctl import threads
from adaptctl.threads import one_thread, ordered_map, thread_count


@pytest.fixture
def three_cores(monkeypatch):
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: {0, 1, 2}, raising=False)


def test_pieces_run_together_and_come_back_in_order(three_cores):
    meeting = threading.Barrier(3, timeout=10)

    def work(k):
        meeting.wait()
        return k, thread_count()

    assert ordered_map(work, range(6)) == [(k, 1) for k in range(6)]
    assert (thread_count(), ordered_map(work, [])) == (3, [])


def test_a_confined_caller_does_the_work_itself(three_cores):
    with one_thread():
        assert set(ordered_map(lambda _: threading.get_ident(), range(5))) == {
            threading.get_ident()
        }


def test_the_first_error_in_order_is_raised_and_no_thread_stays(three_cores):
    before, later_failed = threading.active_count(), threading.Event()

    def work(k):
        if k == 0:
            later_failed.wait(10)
        later_failed.set()
        raise ValueError(k)

    with pytest.raises(ValueError, match=r"^0$"):
        ordered_map(work, range(50))
    assert threading.active_count() == before


def test_a_comparison_is_the_same_on_any_number_of_cores(three_cores):
    """Models of several sensors have working arrays, which threads must not share."""
    rng = np.random.default_rng(0)
    states = np.repeat([0, 1] * 20, 10)
    log = {name: rng.normal(states, 0.5) for name in "ab"}
    log["u"] = np.where(np.diff(states, prepend=0) < 0, "fix", "run")
    fit = adaptctl.fit(log, ["a", "b"], 2, control="u", timing="control-first", restarts=1)
    quick = {"compare.draws": 20, "compare.steps": 20_000, "compare.episodes": 0}
    scenario = fit.scenario(quick | {"cost.step": {"run": [0, 1], "fix": 2}})
    with one_thread():
        alone = adaptctl.compare(scenario).summary
    assert adaptctl.compare(scenario).summary == alone


def test_a_long_piece_gives_way_to_an_error(three_cores):
    begun, finished = threading.Event(), []

    def work(k):
        if k == 0:
            begun.wait(10)
            raise ValueError(k)
        begun.set()
        for _ in range(1000):
            threads.give_way()
            time.sleep(0.01)
        finished.append(k)

    with pytest.raises(ValueError, match=r"^0$"):
        ordered_map(work, range(2))
    assert not finished
    threads.give_way()
