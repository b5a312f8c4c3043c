"""Who leads, who is cut off from the database, and what operators see of it. Each process is a thread here."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest
from django.db import OperationalError, connection, transaction
from django.db.models import F

from portal.roles import membership, presence, roster
from portal.roles.membership import Member
from portal.roles.models import Process
from portal.roles.presence import SILENCE, Presence
from portal.workers import tasks
from scheduler.control import health
from scheduler.control.lock import lock_named, only_one, only_tick
from scheduler.control.tick import tick
from tests.server.test_metrics import scrape, scraper  # noqa: F401 - a fixture.
from tests.support.stack import wait_until
from tests.web.conftest import web  # noqa: F401 - a fixture.

pytestmark = pytest.mark.django_db(transaction=True)


class Elsewhere:
    def __init__(self, role, **facts):
        self.member, self._thread = Member(Presence(role, **facts)), ThreadPoolExecutor(1)
        self.row = Process.objects.filter(pk=self.member.presence.id)
        self.connect()

    def do(self, work):
        return self._thread.submit(work).result()

    def connect(self):
        self.do(self.member.presence.disconnect)
        self.do(lambda: (connection.ensure_connection(), self.member.presence.mark(connection)))

    def turn(self):
        return self.do(self.member.take_turn)

    def end(self):
        self.do(lambda: connection.close())
        wait_until(lambda: self.member.presence.id not in presence.connected_ids(), "its connection to go")

    def shift(self, column, by=2 * SILENCE):
        self.row.update(**{column: F(column) - by})


@pytest.fixture
def start():
    started = []

    def one(role, **facts):
        started.append(process := Elsewhere(role, **facts))
        process.turn()
        return process

    yield one
    for process in started:
        process.end()


def states():
    return [(it.process.host, it.state) for it in roster.processes()]


def test_a_standby_takes_the_lead_when_the_leader_ends_and_not_before(start):
    leader, standby = start("beat", host="a"), start("beat", host="b")
    standby.turn()
    assert states() == [("a", "leads"), ("b", "standby")]
    leader.end()
    wait_until(lambda: standby.turn() or standby.member.has_led.is_set(), "the lead")
    assert states() == [("b", "leads"), ("a", "gone")]

    leader.connect()
    assert leader.turn() == "Another process has taken over."


def test_a_silent_process_loses_its_locks_but_only_to_one_that_has_been_listening(start):
    silent, other, bystander = start("scheduler"), start("web"), start("chores")
    ticking = only_tick()
    assert silent.do(ticking.__enter__)
    silent.shift("seen_at")
    other.shift("steady_since")
    other.shift("seen_at")  # As after an outage of the database.
    other.turn()
    assert not tick()

    wait_until(lambda: (other.shift("steady_since"), bystander.turn(), other.turn(), tick())[-1], "a tick")
    assert presence.connected_ids() == {it.member.presence.id for it in (other, bystander)}

    def wake_and_write():
        with suppress(OperationalError), transaction.atomic():
            health.note_working("woken")
        connection.close()
        health.note_working("woken")

    with pytest.raises(OperationalError, match="held the lock was lost"):
        silent.do(wake_and_write)
    silent.do(lambda: ticking.__exit__(None, None, None))
    assert not health.is_working("woken")


def test_a_leader_that_gets_nothing_done_makes_way_if_another_stands_by(start, monkeypatch):
    monkeypatch.setattr(membership, "FRUITLESS_S", 0)
    leader = start("scheduler")
    assert leader.turn() == ""
    start("scheduler")
    assert "another process stands by" in leader.turn()
    tick()
    assert leader.turn() == ""


def test_a_chore_is_not_begun_while_another_worker_is_at_it(start):
    other, metering = start("chores"), only_one(lock_named("chores.meter"))
    assert other.do(metering.__enter__)
    tasks.meter()
    assert not health.is_working(health.METERING)
    other.do(lambda: metering.__exit__(None, None, None))
    tasks.meter()
    assert health.is_working(health.METERING)


def test_each_role_is_ready_by_itself(start, client):
    def statuses():
        return [client.get(f"/readyz?role={role}").status_code for role in ("web", "chores", "beat", "tick")]

    assert statuses() == [200, 503, 503, 400]
    start("chores")
    start("beat").shift("seen_at")
    assert statuses() == [200, 200, 503, 400]


def test_operators_see_the_processes_a_wrong_clock_and_files_that_are_not_shared(start, web, scraper):  # noqa: F811
    start("scheduler", host="one")
    start("scheduler", host="two")
    start("web", host="one", store="a")
    start("web", host="<two>", store="b", clock_ahead_s=-42)
    start("chores", host="three", store="")
    page = web.operator.get("/alerts/control-plane/").text
    for shown in (
        *("Leads", "Stands by", "No beat process is running", "do not share one file storage"),
        *("The clock of &lt;two&gt; is 42 s behind", "File storage cannot be used on three"),
    ):
        assert shown in page
    find = scrape(scraper)
    assert (find("processes", role="scheduler"), find("processes", role="beat")) == ([1, 1], [0, 0])
    assert (find("leader_info", host="one"), find("files_up", host="three"), find("file_stores")) == ([1], [0], [2])


def test_a_process_measures_its_clock_against_the_database_s(start, clock):
    clock.set((connection.cursor().execute("SELECT now()").fetchone()[0] + timedelta(hours=1)).isoformat())
    assert 3000 < start("web").member.presence.clock_ahead_s <= 3600


def test_a_job_that_ends_by_a_slower_clock_than_it_began_has_no_negative_time(api, host, clock):
    job = api.owner.submit(gpus=1)
    host.start(job)
    clock.advance(-5)
    host.finish(job)
    ended = api.owner.job(job)
    assert (ended["state"], float(ended["cost"])) == ("succeeded", 0)
    assert ended["ended_at"] >= ended["started_at"]
