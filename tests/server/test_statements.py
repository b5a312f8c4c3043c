"""Prepared statements give what the ORM gives, and a job's way through the pool takes few of them."""

import gc
import tracemalloc
from datetime import timedelta
from decimal import Decimal

import psycopg
import pytest
from django.apps import apps
from django.db import DataError, connection, transaction
from django.db.models import Model, Q
from django.db.models.signals import post_init, pre_init
from django.db.transaction import TransactionManagementError
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from projects.models import Project
from projects.sql.reads import prepared
from projects.sql.running import run
from projects.sql.statistics import analyse_outgrown_tables
from projects.sql.writes import insert, unsaved, update, update_all
from scheduler.control.tick import tick
from scheduler.inventory.models import Node
from scheduler.jobs.models import Attempt, Job, JobEvent, Task
from scheduler.jobs.moves import lock_jobs

AWKWARD = "100% '$1' \"<<0>>\" \\ \n é 🙂"


def jobs_among(ids, name):
    wanted = Q(pk__in=ids) | Q(name=name) | Q(name__contains="100%")
    return Job.objects.filter(wanted).select_related("project", "budget").order_by("id")


def statements(act):
    """Those that it runs, and those among them that PostgreSQL must plan anew."""
    with CaptureQueriesContext(connection) as captured:
        act()
    texts = [query["sql"] for query in captured if "SAVEPOINT" not in query["sql"]]
    return texts, [text for text in texts if text not in connection.kept_cursors]


def test_a_prepared_query_gives_what_the_orm_gives(api, host):
    ids = [api.owner.submit(gpus=1) for _ in range(3)]
    Job.objects.filter(pk=ids[2]).update(name=AWKWARD)
    fetch = prepared(jobs_among)
    for arguments in [(ids[:1], ""), ([], AWKWARD), ([2**40, *ids], "x"), ([], "")]:
        expected, found = list(jobs_among(*arguments)), fetch(*arguments)
        assert found == expected != []
        for ours, theirs in zip(found, expected, strict=True):
            assert vars(ours) | {"_state": ours.project.slug} == vars(theirs) | {"_state": theirs.project.slug}
    assert prepared(lambda ids: Job.objects.exclude(pk__in=ids).values_list("id", flat=True))(ids[1:]) == ids[:1]


def test_a_prepared_query_may_not_hold_the_time(db):
    with pytest.raises(TypeError, match="Make it an argument"):
        prepared(lambda: Job.objects.filter(submitted_at__lt=timezone.now()))()


def test_written_rows_come_back_whole_and_lines_stay_encrypted(api, host):
    host.start(job_id := api.owner.submit(gpus=1))
    at = timezone.now() - timedelta(microseconds=1)
    events = [JobEvent(job_id=job_id, at=at, state="queued", reason=str(n), message=AWKWARD) for n in range(3)]
    insert(*events)
    assert [(it.reason, it.message, it.at) for it in (JobEvent.objects.get(pk=made.pk) for made in events)] == [
        (str(n), AWKWARD, at) for n in range(3)
    ]

    job, attempt = Job.objects.get(), Attempt.objects.get()
    job.cost, job.spec, job.start_by = Decimal("1234567890123456.0123456789"), {AWKWARD: [1.5, None]}, None
    attempt.failure = {"rank": 0, "last_lines": ["a private line"]}
    update(job)
    update(attempt, "failure")
    assert Job.objects.values_list("cost", "spec", "start_by").get() == (job.cost, job.spec, None)
    assert Attempt.objects.get().failure == attempt.failure
    [(stored,)] = run("SELECT failure::text FROM scheduler_attempt")
    assert "rank" in stored
    assert "private" not in stored

    job.name = "n" * 101
    with pytest.raises(DataError, match="too long"), transaction.atomic():
        update(job, "name")


def test_several_rows_are_stored_by_one_statement_and_no_others_with_them(api, host):
    for _ in range(3):
        api.owner.submit(gpus=1)
    jobs, task = list(Job.objects.order_by("id")), Task.objects.earliest("id")
    for number, job in enumerate(jobs):
        job.name, job.retries, job.message = f"{AWKWARD}{number}", number + 1, "not stored"
    update_all(jobs[1:], "name", "retries")
    task.message = AWKWARD
    update(jobs[0], "retries", also=task)
    assert list(Job.objects.order_by("id").values_list("retries", flat=True)) == [1, 2, 3]
    assert [job.name for job in Job.objects.filter(name__contains="%").order_by("id")] == [it.name for it in jobs[1:]]
    assert (Task.objects.get(message=AWKWARD), Job.objects.filter(message="not stored").count()) == (task, 0)


def test_objects_that_are_made_quickly_are_as_django_makes_them(clock):
    ours = [model for model in apps.get_models() if not model.__module__.startswith(("django.", "guardian."))]
    assert [model for model in ours if model.__init__ is not Model.__init__] == []
    assert [model for model in ours if model.from_db.__func__ is not Model.from_db.__func__] == []
    assert not pre_init.receivers + post_init.receivers
    for _ in range(2):
        clock.advance(1)
        quick, usual = unsaved(JobEvent, job_id=1, state="queued"), JobEvent(job_id=1, state="queued")
        assert vars(quick) | {"_state": quick._state.adding} == vars(usual) | {"_state": True}
    with pytest.raises(TypeError, match="JobEvent has no column job"):
        unsaved(JobEvent, job=Job())


def test_a_statement_that_takes_a_list_is_planned_once(db):
    for number in range(10):
        with transaction.atomic():
            lock_jobs([number])
    [(custom, generic)] = run("SELECT sum(custom_plans), sum(generic_plans) FROM pg_prepared_statements")
    assert (custom, generic >= 10) == (0, True)


def test_a_table_that_has_outgrown_its_statistics_is_analysed_once(db):
    with connection.cursor() as cursor:
        cursor.execute("CREATE TABLE growing AS SELECT generate_series(1, 10) AS n; ANALYZE growing")
        assert "growing" not in analyse_outgrown_tables()
        cursor.execute("INSERT INTO growing SELECT generate_series(1, 10000)")
    assert "growing" in analyse_outgrown_tables()
    assert run("SELECT reltuples FROM pg_class WHERE relname = 'growing'") == [(10_010,)]
    assert "growing" not in analyse_outgrown_tables()


def test_analysing_does_not_wait_for_a_migration(transactional_db):
    with psycopg.connect(**connection.get_connection_params()) as other:
        other.execute("LOCK TABLE django_session")
        assert analyse_outgrown_tables() == []


def test_statements_outlast_a_rollback_a_hang_up_and_a_new_connection(transactional_db, database_url):
    slugs = prepared(lambda: Project.objects.values_list("slug", flat=True))
    with transaction.atomic():
        assert (lock_jobs([1]), slugs()) == ({}, [])
        transaction.set_rollback(True)
    with pytest.raises(TransactionManagementError):
        lock_jobs([1])
    assert slugs() == []

    assert connection.is_usable()
    with psycopg.connect(database_url) as other:
        other.execute("SELECT pg_terminate_backend(%s, 60000)", [connection.connection.info.backend_pid])
    assert not connection.is_usable()
    connection.close()
    assert slugs() == []


def test_a_connection_in_a_failed_transaction_is_not_trusted(cast):
    with transaction.atomic():
        assert connection.is_usable()
        with pytest.raises(DataError), connection.cursor() as cursor:
            cursor.execute("SELECT 1 / 0")
        assert not connection.is_usable()
        transaction.set_rollback(True)


def test_a_job_s_whole_way_takes_few_statements_and_nearly_all_are_prepared(api, host):
    for _ in range(3):  # The first rounds fill caches.
        ids = []
        submit = statements(lambda ids=ids: ids.append(api.owner.submit(gpus=1, project="vision")))
        place, launch = statements(tick), statements(host.sync)
        end = statements(lambda ids=ids: host.finish(ids[0]))
    counts = [len(texts) for texts, _ in (submit, place, launch, end)]
    assert all(0 < count <= most for count, most in zip(counts, (9, 50, 11, 24), strict=True)), counts
    assert [
        text for _, unprepared in (submit, place, launch, end) for text in unprepared if "advisory" not in text
    ] == []


def test_a_sync_with_no_news_takes_three_statements_and_still_does_its_work(api, host, clock):
    host.sync()
    host.start(job_id := api.owner.submit(gpus=1))
    clock.set("2030-01-01T00:00:07")
    texts, unprepared = statements(lambda: host.sync(telemetry={"cpu_load": 0.5}))
    assert (len(texts), unprepared) == (3, [])
    node = Node.objects.get()
    assert (node.last_seen_at, node.sequence, node.telemetry["cpu_load"]) == (timezone.now(), host.sequence, 0.5)

    again = {"node": host.name, "sequence": host.sequence, "members": list(host.members.values()), "door": host.door}
    assert host.http.post("/sync", again).json()["code"] == "stale_sync"
    host.door = {"address": "127.0.0.1", "port": 2}
    host.sync()
    assert Node.objects.get().door == "127.0.0.1:2"
    api.owner.post(f"/jobs/{job_id}/cancel")
    assert host.action_for(job_id) == "stop"


def test_a_connection_keeps_nothing_of_statements_that_are_not_prepared(db):
    run("SELECT 1")
    tracemalloc.start()
    try:
        for number in range(20):
            assert not Job.objects.filter(name=f"{number}" + "x" * 2**20).exists()
        gc.collect()
        kept_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert kept_bytes < 5 * 2**20
