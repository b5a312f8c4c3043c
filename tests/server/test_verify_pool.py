"""`verify_pool` finds each kind of damage, and nothing in a pool that is merely busy."""

import gzip
import io
import json
import re
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.core.management import CommandError, call_command
from django.db import InternalError, connection
from django.utils import timezone

from billing.models import Charge
from portal.retention.sweep import sweep
from portal.verifying import hosts, rules, verdict
from scheduler.control.metering import meter_running_jobs
from scheduler.control.tick import tick
from scheduler.jobs.expiry import Part
from scheduler.jobs.logs import archive_logs
from scheduler.jobs.models import Job, LogChunk, Member, Task
from scheduler.jobs.remains import DeletedJob
from scheduler.jobs.sealed_lines import seal_rows
from scheduler.serving import tidying
from tests.support.replicas import Serving


def verify(*options):
    """The exit status, and what was printed."""
    printed = io.StringIO()
    try:
        call_command("verify_pool", "--patience=0", *options, stdout=printed)
    except CommandError as error:
        return error.returncode, printed.getvalue() or str(error)
    return 0, printed.getvalue()


def found(*options):
    status, printed = verify("--json", *options)
    report = json.loads(printed)
    assert (status, report["sound"]) == ((1, False) if report["findings"] else (0, True))
    return {(finding["code"], finding["subject"]) for finding in report["findings"]}


def meddle(statement, **values):
    """As somebody at the database's prompt could, with its triggers off."""
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL session_replication_role = replica")
        cursor.execute(statement, values)
        assert cursor.rowcount > 0


@pytest.fixture
def pool(clock, api, host):
    """`done` ended on its second attempt, with a log. `live` then took its GPUs, and is partly metered."""
    done = api.owner.submit(gpus=8, retries=1)
    for exit_code in (1, 0):
        host.start(done)
        host.print(done, "one", "two")
        host.print(done, "three", offset=2)
        clock.advance(60)
        host.finish(done, exit_code)
    live = api.owner.submit(gpus=8)
    host.start(live)
    clock.advance(60)
    host.sync()
    meter_running_jobs()
    clock.advance(7)
    assert found() == set()
    return SimpleNamespace(done=done, live=live)


MEMBERS = "(SELECT m.id FROM scheduler_member m JOIN scheduler_attempt a ON a.id = attempt_id WHERE job_id = %(job)s)"
A_LINE = "id = (SELECT min(id) FROM billing_charge WHERE reference = 'job:' || %(job)s AND meter = '{}')"
DAMAGE = {
    "a second end": (
        "done",
        "job_ended_wrongly",
        "INSERT INTO scheduler_jobevent (job_id, at, state, reason, message) SELECT job_id, at, state, reason, message"
        " FROM scheduler_jobevent WHERE job_id = %(job)s AND state = 'succeeded'",
    ),
    "life after its end": (
        "done",
        "job_ended_wrongly",
        "INSERT INTO scheduler_jobevent (job_id, at, state, reason, message) VALUES (%(job)s, now(), 'queued', '', '')",
    ),
    "no end in its history": (
        "done",
        "job_ended_wrongly",
        "DELETE FROM scheduler_jobevent WHERE job_id = %(job)s AND state = 'succeeded'",
    ),
    "no time of its end": ("done", "job_ended_wrongly", "UPDATE scheduler_job SET ended_at = NULL WHERE id = %(job)s"),
    "a task left": ("done", "job_ended_wrongly", "UPDATE scheduler_task SET state = 'queued' WHERE job_id = %(job)s"),
    "a task gone": ("done", "job_ended_wrongly", "UPDATE scheduler_job SET task_count = 2 WHERE id = %(job)s"),
    "a job gone": ("done", "job_missing", "DELETE FROM scheduler_job WHERE id = %(job)s"),
    "a hold left": ("live", "job_stuck", "UPDATE scheduler_task SET state = 'failed' WHERE job_id = %(job)s"),
    "no attempt": ("live", "job_stuck", "UPDATE scheduler_attempt SET ended_at = now() WHERE job_id = %(job)s"),
    "run after success": (
        "done",
        "job_ran_twice",
        "UPDATE scheduler_attempt SET reason = 'completed' WHERE job_id = %(job)s",
    ),
    "two attempts at once": (
        "done",
        "job_ran_twice",
        "UPDATE scheduler_attempt SET ended_at = ended_at + '5 s' WHERE job_id = %(job)s AND number = 1",
    ),
    "freed early": (
        "live",
        "gpu_held_twice",
        f"UPDATE scheduler_claim SET released_at = now() WHERE member_id IN {MEMBERS}",
    ),
    "a claim left": (
        "done",
        "claim_left_over",
        f"UPDATE scheduler_claim SET released_at = NULL WHERE member_id IN {MEMBERS}",
    ),
    "a member left": ("done", "claim_left_over", f"UPDATE scheduler_member SET released = false WHERE id IN {MEMBERS}"),
    "an exit unheeded": (
        "live",
        "claim_left_over",
        f"UPDATE scheduler_member SET phase = 'exited' WHERE id IN {MEMBERS}",
    ),
    "held on a lost node": ("live", "claim_left_over", "UPDATE scheduler_node SET lost = true"),
    "a GPU line gone": ("done", "ledger_differs", f"DELETE FROM billing_charge WHERE {A_LINE.format('gpu')}"),
    "a live line gone": ("live", "ledger_differs", f"DELETE FROM billing_charge WHERE {A_LINE.format('ram')}"),
    "a millisecond more": (
        "done",
        "ledger_differs",
        f"UPDATE billing_charge SET quantity = quantity + 0.001 WHERE {A_LINE.format('cpu')}",
    ),
    "a line for no claim": ("done", "ledger_differs", f"DELETE FROM scheduler_claim WHERE member_id IN {MEMBERS}"),
    "a wrong price": ("done", "cost_differs", f"UPDATE billing_charge SET per_hour = 1 WHERE {A_LINE.format('gpu')}"),
    "a wrong cost": ("done", "cost_differs", "UPDATE scheduler_job SET cost = cost + 0.000001 WHERE id = %(job)s"),
    "first lines gone": ("done", "log_broken", "DELETE FROM scheduler_logchunk WHERE first_seq = 1"),
    "middle lines gone": ("done", "log_broken", "DELETE FROM scheduler_logchunk WHERE first_seq = 3"),
    "last lines gone": ("done", "log_broken", "DELETE FROM scheduler_logchunk WHERE last_seq = 7"),
    "a line twice": ("done", "log_broken", "UPDATE scheduler_logchunk SET first_seq = 2 WHERE first_seq = 3"),
    "a batch twice": ("done", "log_broken", f"UPDATE scheduler_member SET log_lines = 2 WHERE id IN {MEMBERS}"),
    "no log": ("done", "log_broken", "DELETE FROM scheduler_joblog WHERE job_id = %(job)s"),
}


def test_each_kind_of_damage_is_found_and_named(pool):
    for name, (victim, code, statement) in DAMAGE.items():
        job_id, before = getattr(pool, victim), connection.savepoint()
        meddle(statement, job=job_id)
        assert (code, f"job:{job_id}") in found("--quick"), name
        connection.savepoint_rollback(before)
    assert found() == set()


def test_a_gpu_that_was_held_twice_long_ago_is_found_with_its_jobs(pool):
    later = "UPDATE scheduler_claim SET released_at = released_at + %(by)s::interval WHERE id = (SELECT max(id) "
    meddle(f"{later} FROM scheduler_claim WHERE member_id IN {MEMBERS})", job=pool.done, by="0.5 s")
    assert ("gpu_held_twice", "gpu:GPU-gpu-1-7") not in found()  # The servers' clocks may differ by that.
    status, printed = verify("--clock-slack=0")
    assert status == 1
    assert f"200% of it was claimed, by the jobs {', '.join(sorted([str(pool.done), str(pool.live)]))}." in printed
    assert "What to do: If the control plane has several machines, compare their clocks." in printed


@pytest.mark.parametrize(
    ("overlap", "second_share", "twice"),
    [("0 s", 1000, False), ("1 microsecond", 1000, True), ("1 s", 500, False), ("1 s", 501, True)],
)
def test_a_gpu_is_held_twice_when_shares_add_up_past_one(pool, overlap, second_share, twice):
    meddle(
        "UPDATE scheduler_claim SET milli = 500, released_at = %(overlap)s::interval + (SELECT max(claimed_at) "
        f"FROM scheduler_claim) WHERE member_id = (SELECT max(id) FROM {MEMBERS} AS own)",
        job=pool.done,
        overlap=overlap,
    )
    meddle(
        f"UPDATE scheduler_claim SET milli = %(part)s WHERE member_id IN {MEMBERS}", job=pool.live, part=second_share
    )
    assert (("gpu_held_twice", "gpu:GPU-gpu-1-7") in found("--clock-slack=0")) == twice


def test_the_manuals_repairs_release_what_is_left_over(pool, host):
    host.finish(pool.live)
    meddle(f"UPDATE scheduler_claim SET released_at = NULL WHERE member_id IN {MEMBERS}", job=pool.live)
    meddle(f"UPDATE scheduler_member SET released = false WHERE id IN {MEMBERS}", job=pool.live)
    meddle("UPDATE scheduler_device SET claimed_milli = 1000 - index")
    assert {code for code, _ in found()} == {"claim_left_over", "gpu_miscounted"}
    manual = (Path(__file__).parents[2] / "docs/faults.md").read_text()
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL session_replication_role = origin")
        cursor.execute(re.search("```sql(.*?)```", manual, re.DOTALL)[1])
    assert found() == set()


def test_a_gpu_whose_count_is_not_its_claims_is_found(pool):
    meddle("UPDATE scheduler_device SET claimed_milli = 0 WHERE index = 3")
    assert found() == {("gpu_miscounted", "gpu:GPU-gpu-1-3")}


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        ([[0, None, "stdout", "one"]], "log_broken"),
        ([[0, None, "stdout", "one"], [1, None, "stdout", "two"]], "log_broken"),
        ([[0, None, "stdout", "one"], [0, None, "system", "Some output is missing here: the node"]], "log_dropped"),
        (None, "log_unreadable"),
    ],
)
def test_what_is_stored_in_a_log_is_read(pool, lines, code):
    chunk = LogChunk.objects.get(first_seq=1)
    chunk.sealed = seal_rows(pool.done, 1, lines) if lines else bytes(chunk.sealed)[:-1]
    chunk.save()
    assert found() == {(code, f"job:{pool.done}")}
    assert found("--quick") == set()


def test_an_archived_log_is_read_from_its_file(pool, clock):
    clock.advance(3600)
    archive_logs()
    name = str(LogChunk.objects.get(job=pool.done).file)
    assert "7 log lines" in verify()[1]
    Path(default_storage.path(name)).unlink()
    assert f"Lines 1 to 7 are lost. The file {name} is missing." in verify()[1]
    default_storage.save(name, ContentFile(gzip.compress(b"[]")[:-3]))
    assert f"The file {name} is damaged." in verify()[1]


def test_a_container_counts_as_left_over_only_if_its_host_goes_on_listing_it(pool, host, monkeypatch):
    over, live = Member.objects.filter(attempt__job=pool.done).first().pk, host.member_of(pool.live)

    def lists(*members):
        host.sync(telemetry={"containers": members})

    host.sync()
    assert "No word on the containers of gpu-1." in verify()[1]
    lists(live)
    assert verify()[1].endswith("the containers of 1 nodes.\nThe pool is sound.\n")
    lists(live, over)
    assert found() == {("container_left_over", "node:gpu-1")}
    assert f"label=gpuyard.member={over}" in verify()[1]
    monkeypatch.setattr(hosts.time, "sleep", lambda _: lists(live))
    assert found("--patience=3600") == set()


def test_a_lost_node_that_is_back_with_a_stale_job_is_found(clock, api, host, add_host):
    other, job = add_host("cpu-1"), api.owner.submit(gpus=1)
    host.start(job)
    clock.run_for(200, other)
    host.sync()
    assert found() == {("container_left_over", "node:gpu-1")}
    host.finish(job, 137, "stopped")
    assert found() == set()


def test_what_ordinarily_happens_is_no_finding(clock, api, add_host, settings):
    slices = [{"uuid": "MIG-1", "index": 0, "model": "NVIDIA A100-SXM4-80GB", "mig_profile": "3g.40gb", "card": "c"}]
    one, two = add_host("a", gpus=2), add_host("b", gpus=2)
    cut = add_host("c")
    cut.sync(inventory=cut.inventory | {"gpus": slices, "cuda_version": "12.4"})
    gang, sliced = api.owner.submit(gpus=2, nodes=2), api.owner.submit(resources={"mig": "3g.40gb"})
    array = api.owner.submit(array="1-2", resources={"gpus": 2})

    def step(seconds, *reporting):
        clock.run_for(seconds, *reporting)
        meter_running_jobs()
        assert found() == set()

    step(10, one, two, cut)
    step(10, one, two, cut)
    for host, job in ((one, gang), (two, gang), (cut, sliced)):
        host.report(job, "running")
    settings.GPUYARD_MAX_LOG_LINES = 2
    assert cut.print(sliced, "a", "b", "c").json()["capped"]
    step(30, one, two, cut)
    cut.finish(sliced, 1)
    api.owner.post(f"/jobs/{array}/cancel")
    step(200, one, cut)  # The gang loses a node, and waits for its other rank to stop.
    one.finish(gang, 143, "stopped")
    assert api.owner.job(gang)["attempts"][0]["reason"] == "node_lost"
    Task.objects.filter(job=sliced).update(reason="gpus_idle")  # Only such a job can be resumed.
    assert api.owner.post(f"/jobs/{sliced}/resume").status_code == 201
    correction = {"project": "vision", "amount": "-1", "reason": "Goodwill", "job": sliced}
    assert api.finance.post("/corrections", correction).status_code == 201
    step(10, one, cut)


@pytest.mark.parametrize(("was", "becomes"), [("", "1g.10gb"), ("3g.40gb", ""), ("3g.40gb", "4g.40gb")])
def test_a_gpu_that_is_cut_another_way_under_its_old_name_is_no_finding(clock, api, add_host, was, becomes):
    """A Kubernetes node's slots keep their names under the single MIG strategy."""
    host = add_host("a", gpus=1)

    def cut(profile):
        host.sync(inventory=host.inventory | {"gpus": [host.inventory["gpus"][0] | {"mig_profile": profile}]})

    cut(was)
    job = api.owner.submit(resources={"mig": was} if was else {"gpus": 1})
    host.start(job)
    clock.advance(60)
    host.finish(job)
    cut(becomes)
    assert found() == set()
    meddle("UPDATE billing_charge SET quantity = quantity * 2, amount = amount * 2 WHERE meter = 'gpu'")
    assert ("ledger_differs", f"job:{job}") in found()


def test_a_card_that_was_held_together_with_its_slice_is_found(clock, api, add_host):
    host = add_host("a", gpus=1)
    card = host.inventory["gpus"][0]
    host.start(whole := api.owner.submit(gpus=1))
    clock.advance(60)
    host.finish(whole)
    piece = card | {"uuid": "MIG-1", "mig_profile": "1g.10gb", "card": card["uuid"]}
    host.sync(inventory=host.inventory | {"gpus": [piece]})
    host.start(part := api.owner.submit(resources={"mig": "1g.10gb"}))
    assert found("--clock-slack=0") == set()
    meddle(
        f"UPDATE scheduler_claim SET claimed_at = claimed_at - interval '9 s' WHERE member_id IN {MEMBERS}", job=part
    )
    assert f"Job {whole} held it whole while job {part} held its slice MIG-1." in verify()[1]


def test_shared_gpus_services_and_credits_are_no_finding(clock, api, host, monkeypatch):
    monkeypatch.setattr(tidying, "KEPT_REPLICAS", 0)
    monkeypatch.setattr(tidying, "_SETTLED_AFTER", timedelta(minutes=1))
    api.operator.change("/policy", share_gpus=True)
    api.owner.submit(gpus=0.3, array="1-3")
    Serving(api.owner, [host], clock)
    Job.objects.filter(is_service=False).update(ceiling="0.01")
    for ending in ("vanished", "exit", "vanished"):
        tick()
        host.sync()
        host.members = {member: {"id": member, "phase": "running"} for member in host.members}
        clock.run_for(60, host)
        meter_running_jobs()
        assert found() == set()
        clock.advance(7)
        over = {"phase": "exited", "ending": ending, "exit_code": 1}
        host.members = {member: {"id": member} | over for member in host.members}
        host.sync()
        tidying.tidy_services()
        assert found() == set()
        clock.run_for(60, host)
    assert {it.source.split(":")[0] for it in Charge.objects.all()} == {"member", "credit", "lost"}


def test_a_job_that_retention_has_deleted_is_not_missed(pool):
    job = Job.objects.get(pk=pool.done)
    DeletedJob.objects.create(id=job.pk, project=job.project, state=job.state, cost=job.cost, ended_at=job.ended_at)
    job.delete()
    assert found() == set()


def test_a_capped_log_that_has_expired_is_not_broken(clock, api, host, settings):
    settings.GPUYARD_MAX_LOG_LINES = 2
    job_id = api.owner.submit()
    host.start(job_id)
    assert host.print(job_id, *"abcde").json()["capped"]
    host.finish(job_id, 0)
    tick()
    clock.advance(2 * 86_400)
    list(sweep({Part.LOG: 1}, delete=True))
    assert Job.objects.get(pk=job_id).log_expired_at
    assert found() == set()


def test_since_leaves_out_only_jobs_that_ended_before_it(pool, monkeypatch):
    monkeypatch.setattr(verdict, "_JOBS_AT_ONCE", 1)
    meddle("UPDATE scheduler_job SET cost = 0")
    live, both = {("cost_differs", f"job:{pool.live}")}, found()
    assert len(both) == 2
    assert found("--since=2m") == found("--since=2030-01-01") == both
    assert found("--since=1m") == found(f"--since={timezone.now().isoformat()}") == live
    assert "neither an age" in verify("--since=yesterday")[1]
    assert "in the future" in verify("--since=2031-01-01")[1]


def test_idle_also_reports_jobs_that_have_not_ended(pool, api):
    waiting = api.owner.submit(gpus=8)
    tick()
    assert found("--idle") == {("job_unfinished", f"job:{job}") for job in (pool.live, waiting)}


def test_many_findings_are_counted_and_few_shown(pool, monkeypatch):
    monkeypatch.setattr(verdict, "MOST_OF_A_KIND", 3)
    meddle("UPDATE scheduler_device SET claimed_milli = 0")
    printed = verify()[1]
    assert (printed.count("gpu:GPU"), "gpu_miscounted (8)" in printed, "and 5 more" in printed) == (3, True, True)


def test_a_missing_key_is_no_verdict(pool, settings):
    settings.GPUYARD_ENCRYPTION_KEYS = ["A" * 43 + "="]
    status, printed = verify()
    assert (status, printed.startswith("The pool could not be checked.")) == (2, True)


@pytest.mark.django_db(transaction=True)
def test_a_snapshot_sees_one_instant_and_cannot_write():
    with rules.snapshot():
        assert rules.rows("SHOW transaction_isolation") == [("repeatable read",)]
    with pytest.raises(InternalError, match="read-only"), rules.snapshot():
        rules.rows("DELETE FROM scheduler_job RETURNING id")
