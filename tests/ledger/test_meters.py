from decimal import Decimal

import pytest
from django.utils import timezone

from billing.models import Charge
from billing.pricing import share_of_gpu
from projects.actor import SYSTEM
from projects.models import Storage
from projects.services.volumes import create_volume
from scheduler.control.metering import meter_running_jobs
from scheduler.control.tick import tick
from scheduler.core.amounts import gpu_fraction
from scheduler.jobs.models import Attempt, Job
from tests.ledger.playing import GIB, KWH, checkpoint, chores, fail_gpu, finish, read, survey, total

pytestmark = pytest.mark.usefixtures("clock")
SMALL = {"cpus": 1, "memory": "1GB"}  # 0.023 an hour


def used(api, *keys, query=""):
    usage = api.owner.read(f"/usage?{query}")
    return tuple(usage[key] for key in keys)


def test_energy_and_egress_are_charged_to_the_last_reading_and_then_the_cost_is_final(api, host, clock):
    clock.advance(1)
    api.operator.create("/rates", meter="energy", per_hour="0.3")
    job_id = api.owner.submit(gpus=1, resources=SMALL)
    host.start(job_id)
    clock.advance(3600)
    read(host, job_id, gpu_energy_j=0.4 * KWH, egress_bytes=GIB)
    chores()
    assert used(api, "energy_kwh", "egress_gib") == (0.4, 1)
    member = host.member_of(job_id)
    finish(host, job_id, gpu_energy_j=0.5 * KWH, egress_bytes=3 * GIB)  # No more time has passed.
    clock.advance(60)
    host.sync(telemetry={"members": [{"id": member, "gpu_energy_j": 9 * KWH}]})
    chores()
    assert used(api, "energy_kwh", "egress_gib") == (0.5, 3)
    assert Decimal(api.owner.job(job_id)["cost"]) == total() == Decimal("2.523") + Decimal("0.15") + Decimal("0.03")


@pytest.mark.parametrize(("counts", "expected"), [({}, None), ({"gpu_energy_j": 1e30}, None), ({"gpu_energy_j": 0}, 0)])
def test_what_is_not_measured_is_null_and_not_zero(api, host, clock, counts, expected):
    job_id = api.owner.submit(gpus=1)
    host.start(job_id)
    clock.advance(60)
    finish(host, job_id, **counts)
    assert used(api, "energy_kwh", "egress_gib", "unknown_gpu_seconds") == (expected, None, 60)


@pytest.mark.parametrize(("nodes", "egress_gib"), [(1, 2), (2, None)])
def test_an_older_agent_s_traffic_is_egress_unless_it_may_be_a_gang_s_own(api, add_host, clock, nodes, egress_gib):
    hosts = [add_host(name, gpus=1) for name in "ab"[:nodes]]
    job_id = api.owner.submit(gpus=1, nodes=nodes)
    for host in hosts:
        host.start(job_id)
    clock.advance(60)
    for host in hosts:
        member = host.member_of(job_id)
        host.members[member] = {"id": member, "phase": "exited", "ending": "exit", "exit_code": 0}
        read(host, job_id, sent_bytes=2 * GIB, gpu_energy_j=KWH)
    assert used(api, "egress_gib", "energy_kwh") == (egress_gib, nodes)


def test_held_time_is_charged_whole_and_split_into_busy_idle_and_unknown(api, web, host, clock):
    job_id = api.owner.submit(gpus=2)
    host.start(job_id)
    clock.advance(100)
    read(host, job_id, gpu_busy_s=90, gpu_idle_s=15)  # The reading is a little ahead of the mark.
    chores()
    clock.advance(260)
    finish(host, job_id, gpu_busy_s=180, gpu_idle_s=90)
    assert used(api, "busy_gpu_seconds", "idle_gpu_seconds", "unknown_gpu_seconds") == (360, 180, 180)
    assert total(meter="gpu") == Decimal("0.5")
    assert "50% busy; 25% idle; 25% unknown." in web.viewer.get(f"/jobs/{job_id}/").text


def test_a_share_of_a_gpu_pays_its_fraction(api, host, clock):
    api.operator.change("/policy", share_gpus=True)
    job_id = api.owner.submit(gpus=0.25)
    host.start(job_id)
    clock.advance(3600)
    host.finish(job_id)
    assert (total("quantity", meter="gpu"), total(meter="gpu")) == (900, Decimal("0.625"))


def test_a_booking_pays_for_the_time_that_is_neither_used_nor_lent(api, add_host, clock):
    host = add_host("gpu-1", gpus=4)
    booking = api.manager.create("/reservations", resources={"gpus": 4}, duration="4h")["id"]
    clock.advance(3600)
    own, lent = api.owner.submit(gpus=2), api.outsider.submit(gpus=1, preemptible=True)
    host.start(own)
    host.start(lent)
    clock.advance(2 * 3600)
    chores()  # The node has been silent, and it is not known yet when its jobs ended.
    host.members[host.member_of(lent)] |= {"phase": "exited", "ending": "exit", "exit_code": 0, "ended_ago_s": 5400}
    host.finish(own, ended_ago_s=3600)
    clock.advance(2 * 3600)
    chores()
    chores()
    unused = {"reference": f"reservation:{booking}", "project__slug": "vision"}
    assert total("quantity", **unused) == total("idle", **unused) == (16 - 2 - 0.5) * 3600
    assert total(**unused) == Decimal("33.75")
    assert total("quantity", reference=f"job:{own}", reservation=booking) == 2 * 3600
    assert not Charge.objects.filter(reference=f"job:{lent}").exclude(reservation=None)


def test_a_booking_pays_neither_after_it_is_cancelled_nor_for_a_gpu_that_is_out(api, add_host, clock):
    add_host("gpu-1", gpus=2)
    booking = api.manager.create("/reservations", resources={"gpus": 2}, duration="9h")["id"]
    never = api.manager.create("/reservations", resources={"gpus": 1}, starts_at="2030-01-02", duration="1h")["id"]
    api.operator.post("/nodes/gpu-1/gpus/GPU-gpu-1-0/cordon")
    clock.advance(3600)
    for each in (booking, never):
        assert api.manager.request("DELETE", f"/reservations/{each}").status_code == 204
    clock.advance(3 * 86_400)
    chores()
    assert used(api, "gpu_seconds") == (3600,)


def test_one_host_measures_a_storage_and_a_size_holds_until_the_next(api, cast, add_host, clock):
    Storage.objects.create(name="shared", path="/mnt")
    create_volume(actor=SYSTEM, project=cast.vision, name="data")
    first, second = add_host("a"), add_host("b")
    (order,) = survey(first, "/mnt", ("vision", "data", 100), ("vision", "", 10), ("vision", "stray", 7), ("x", "", 7))
    assert not survey(second, "/mnt")
    clock.advance(2 * 3600)
    again = {"ticket": order["ticket"], "folders": []}
    assert first.http.post("/sizes", again).status_code == 204
    assert survey(second, "/mnt", ("vision", "data", None))  # The checkpoints are gone, and the volume was not read.
    for hours, gib_hours in [(1, 320), (24, 620)]:  # Six hours after it was last measured, it is unknown.
        clock.advance(hours * 3600)
        chores()
        assert used(api, "storage_gib_hours") == (gib_hours,)
    survey(first, "/mnt", ("vision", "data", 100))
    clock.advance(3600)
    chores()
    assert total() == 720 * Decimal("0.00003")


def test_a_host_s_own_disk_counts_only_for_projects_that_ran_there(api, host, clock):
    job_id = api.owner.submit()
    host.start(job_id)
    host.put_output(job_id, "model.pt", b"x" * 2**20)
    host.finish(job_id)
    survey(host, None, ("vision", "", 3), ("speech", "", 3))
    chores()
    clock.advance(3600)
    chores()
    hours = {(it.project.slug, it.sku): it.quantity / 3600 for it in Charge.objects.filter(meter="storage")}
    assert hours == {("vision", "checkpoints"): 3, ("vision", "uploads, outputs and logs"): Decimal(1) / 1024}
    assert Decimal(api.owner.job(job_id)["cost"]) == 0


@pytest.mark.parametrize(("has_checkpoint", "paid_hours"), [(True, 1), (False, 0)])
def test_work_lost_to_a_failed_gpu_is_credited_once(api, web, host, clock, has_checkpoint, paid_hours):
    job_id = api.owner.submit(gpus=1, resources=SMALL)
    host.start(job_id)
    clock.advance(3600)
    if has_checkpoint:
        checkpoint(host, job_id)
    clock.advance(1800)
    host.sync()
    chores()
    clock.advance(1800)
    report = {"id": host.member_of(job_id), "phase": "exited", "ending": "stopped", "exit_code": 143}
    fail_gpu(host, job_id)
    host.sync(members=[report])
    host.start(job_id)
    clock.advance(3600)
    host.finish(job_id)
    assert Decimal(api.owner.job(job_id)["cost"]) == total() == (paid_hours + 1) * Decimal("2.523")
    assert used(api, "gpu_seconds", "credits") == (3 * 3600, f"{(paid_hours - 2) * Decimal('2.523'):.10f}")
    assert used(api, "cost", query="from=2030-01-01T01:00Z&to=2030-01-01T02:00Z") == ("0.0000000000",)
    assert "was destroyed when a GPU failed" in web.viewer.get(f"/jobs/{job_id}/").text


@pytest.mark.parametrize(("resumes", "paid_hours"), [(True, 6), (False, 0)])
def test_a_long_job_that_resumes_from_an_unreported_checkpoint_pays_for_what_it_kept(
    api, host, clock, resumes, paid_hours
):
    Storage.objects.create(name="shared", path="/mnt", everywhere=True)
    job_id = api.owner.submit(gpus=1, resources=SMALL, time_limit="1d")
    host.start(job_id)
    clock.advance(10 * 3600)
    host.sync()
    host.finish(job_id, None, "vanished", has_checkpoint=resumes)
    assert Decimal(api.owner.job(job_id)["cost"]) == paid_hours * Decimal("2.523")


def test_a_lost_node_s_whole_gang_is_credited_and_a_job_s_own_failure_is_not(api, add_host, clock):
    first, second = add_host("a", gpus=1), add_host("b", gpus=1)
    job_id = api.owner.submit(gpus=1, nodes=2, rerun=False)
    first.start(job_id)
    second.start(job_id)
    clock.run_for(20, first, second)
    clock.run_for(110, first)
    assert first.action_for(job_id) == "stop"
    first.finish(job_id, 143, "stopped")
    assert (Decimal(api.owner.job(job_id)["cost"]), total("quantity", meter="gpu")) == (0, 150)

    job_id = api.owner.submit(gpus=1)
    tick()
    first.start(job_id)
    clock.advance(60)
    first.finish(job_id, 1)
    assert not Charge.objects.filter(reference=f"job:{job_id}", kind="credit")


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    ("lost", "saved_s", "cost"), [(1, 0, "5"), (2, 0, "2.523"), (3, 0, "0"), (2, 1800, "5"), (3, 1800, "3.7845")]
)
def test_what_an_array_was_let_off_counts_only_once_against_its_lost_tasks(
    api, host, clock, together, lost, saved_s, cost
):
    job_id = api.owner.submit(gpus=1, resources=SMALL, array="1-3", rerun=False)
    tick()
    host.sync()
    host.members = {member: {"id": member, "phase": "running"} for member in host.members}
    host.sync()
    Job.objects.update(ceiling=5)
    clock.advance(saved_s)
    if saved_s:
        Attempt.objects.update(checkpoint_at=timezone.now())
    clock.advance(3600 - saved_s)
    host.sync()
    meter_running_jobs()
    assert total() == 5
    for member in list(host.members)[:lost]:
        host.members[member] = {"id": member, "phase": "exited", "ending": "vanished"}
        if not together:
            host.sync()
    host.sync()
    assert Decimal(api.owner.job(job_id)["cost"]) == total() == Decimal(cost)


@pytest.mark.parametrize(("model", "profile", "share"), [("A100", "3g.40gb", 3 / 7), ("A30", "2g.12gb", 0.5)])
def test_fair_share_and_the_ledger_agree_on_a_slice(model, profile, share):
    assert float(share_of_gpu(model, profile)) == pytest.approx(share) == gpu_fraction(profile)
