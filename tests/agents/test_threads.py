"""Threads that are used again behave as new ones do."""

import threading

import pytest

from agents import journal, threads
from agents.threads import run_aside
from tests.support.stack import wait_until


@pytest.fixture(autouse=True)
def _no_idle_threads(monkeypatch):
    monkeypatch.setattr(threads, "_idle", [])


def test_a_thread_is_used_again_with_a_new_name_and_none_of_the_last_context():
    seen = []

    def work():
        seen.append((threading.get_ident(), threading.current_thread().name, dict(journal.ids.get())))
        journal.ids.set({"job_id": 1})

    for name in ("first", "second"):
        assert run_aside(name, work).wait(60)
    assert seen == [(seen[0][0], "first", {}), (seen[0][0], "second", {})]


def test_no_work_waits_for_other_work():
    together = threading.Barrier(51)
    done = [run_aside("one of many", together.wait) for _ in range(50)]
    together.wait(60)
    assert all(each.wait(60) for each in done)


def test_work_that_fails_is_reported_and_the_next_still_runs(monkeypatch):
    crashes = []
    monkeypatch.setattr(threading, "excepthook", lambda crash: crashes.append(crash.exc_type))
    assert run_aside("faulty", lambda: 1 / 0).wait(60)
    assert wait_until(lambda: crashes, "the report") == [ZeroDivisionError]
    assert run_aside("sound", lambda: None).wait(60)


def test_idle_threads_end_and_lose_no_work_as_they_do(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_FOR_S", 0.00001)
    used = []
    for _ in range(500):
        assert run_aside("brief", lambda: used.append(threading.current_thread())).wait(60)
    wait_until(lambda: not any(thread.is_alive() for thread in used), "the threads to end")
    assert (len(used), threads._idle) == (500, [])
