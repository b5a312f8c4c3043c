"""The queue, quotas and reservations, as pages. Time stands still at the start of 2030."""

from datetime import UTC, datetime

import pytest

from projects.actor import SYSTEM
from projects.models import Team
from projects.services.projects import change_project
from projects.services.roles import set_role
from scheduler.control.reservations import mend_reservations
from scheduler.control.tick import tick
from scheduler.inventory.models import Device
from scheduler.jobs.models import Job
from scheduler.sharing.models import Maintenance, Reservation, Share
from tests.server.conftest import clock  # noqa: F401
from tests.web.reading import Page, text_of

pytestmark = pytest.mark.usefixtures("clock")
NOON = {"starts_at": "2030-01-01T12:00", "ends_at": "2030-01-01T18:00"}


@pytest.fixture
def team(cast):
    team = Team.objects.create(slug="research")
    change_project(actor=SYSTEM, project=cast.vision, team=team)
    return team


def test_the_queue_says_when_my_job_starts_and_only_counts_other_projects(web, api, host, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    api.operator.create("/queues", name="private", projects=["speech"])
    api.operator.create(
        "/maintenance", nodes=["gpu-1"], note="New driver", starts_at="2030-02-01T03:00Z", duration="2h"
    )
    host.start(api.outsider.submit(gpus=6, time_limit="2h", name="hidden-run"))
    mine = api.owner.submit(gpus=8, name="my-run")
    tick()
    api.teammate.submit(gpus=8, name="their-run")
    api.outsider.submit(gpus=8, name="hidden-wait")

    text = text_of(web.owner.get("/queue/?whose=mine"))
    assert "the most free is 2" in text
    start_by = f"2030-01-01 11:{Job.objects.get(pk=mine).start_by:%M} JST"
    assert start_by in text
    assert "normal Default 0 4h 3 1" in text
    assert "2030-02-01 12:00 to 14:00 JST New driver gpu-1" in text
    assert not [word for word in ("hidden", "private", "their-run") if word in text]
    everyone = text_of(web.owner.get("/queue/?whose=all"))
    assert ("their-run" in everyone, "hidden" in everyone) == (True, False)
    assert f"by {start_by}" in text_of(web.owner.get("/jobs/"))
    assert "Starts by 11:" in text_of(web.owner.get(f"/jobs/{mine}/"))


def test_a_preempted_job_says_so_wherever_it_is_listed(web, api, host):
    api.operator.change("/policy", min_run_s=0)
    api.operator.create("/queues", name="urgent", priority=10)
    victim = api.owner.submit(gpus=8, preemptible=True)
    host.start(victim)
    assert "Preempted" not in text_of(web.owner.get(f"/jobs/{victim}/"))
    api.outsider.submit(gpus=8, queue="urgent")
    tick()
    host.finish(victim, ending="stopped")
    for url in ("/", "/jobs/", "/queue/", f"/jobs/{victim}/"):
        assert "Preempted once" in text_of(web.owner.get(url)), url


def test_quotas_show_use_against_guarantee_and_ceiling(web, api, host, team):
    api.operator.create("/quotas", project="vision", guarantee=2, ceiling=4, ends_at="2030-03-01")
    api.operator.create("/quotas", team="research", guarantee=6)
    api.operator.create("/quotas", project="speech", resource="cpus", ceiling=777)
    host.start(api.owner.submit(gpus=3))
    response = web.viewer.get("/quotas/")
    text = text_of(response)
    assert "3 GPUs 6 guaranteed, 3 idle" in text
    assert "3 of at most 4 GPUs 2 guaranteed, 1 borrowed A grant of 2, up to 4, ends 2030-03-01 00:00 UTC" in text
    assert "Entitled to 50%" in text
    widths = [Page(response).find("rect", **{"class": f"part-{part}"})[1]["width"] for part in ("used", "borrowed")]
    assert widths == ["50.00%", "75.00%"]
    assert not [word for word in ("777", "Set a weight") if word in text]
    assert "0 of at most 777 CPUs" in text_of(web.outsider.get("/quotas/"))


def test_a_grant_that_has_ended_is_shown_as_the_cause_of_a_ceiling_of_zero(web, api, host):
    grant = api.operator.create("/quotas", project="vision", ceiling=4)
    api.operator.change(f"/quotas/{grant['id']}", ends_at="2029-12-01")
    text = text_of(web.viewer.get("/quotas/"))
    assert "0 of at most 0 GPUs At its ceiling No guarantee A grant of up to 4 ended 2029-12-01 00:00 UTC" in text


@pytest.mark.parametrize(
    ("grants", "warning"),
    [
        ([("vision", "", 6), ("speech", "", 6)], None),
        ([("vision", "", 7), ("speech", "", 6)], "GPUs: 13 guaranteed, and 12 in the pool"),
        ([("research", "", 8), ("vision", "", 8)], None),
        ([("research", "", 2), ("vision", "", 8), ("speech", "", 5)], "GPUs: 13 guaranteed"),
        ([("vision", "", 8), ("vision", "H100", 8), ("speech", "A100", 4)], None),
        ([("vision", "A100", 3), ("speech", "a100-sxm4", 2)], "5 guaranteed, and 4 in the pool"),
        ([("vision", "H100", 8), ("vision", "A100", 4), ("speech", "", 1)], "GPUs: 13 guaranteed"),
    ],
)
def test_operators_are_warned_when_more_is_guaranteed_than_the_pool_has(
    web, api, host, add_host, team, grants, warning
):
    add_host("slow", gpus=4, model="NVIDIA A100-SXM4-80GB")
    api.operator.create("/quotas", project="vision", guarantee=50, starts_at="2031-01-01")
    for owner, model, amount in grants:
        whose = {"team" if owner == "research" else "project": owner}
        api.operator.create("/quotas", **whose, gpu_model=model, guarantee=amount)
    text = text_of(web.operator.get("/quotas/"))
    assert warning in text if warning else "More is guaranteed" not in text
    assert "More is guaranteed" not in text_of(web.manager.get("/quotas/"))


def test_each_weight_is_set_from_the_level_above(web, cast, team):
    def weigh(who, owner, **typed):
        return who.post("/quotas/", {"owner": owner, "weight": "3"} | typed)

    assert "manager of its team" in text_of(weigh(web.manager, "project:vision"), 400)
    for typed in ({"user": "nobody"}, {"weight": "0"}, {"weight": "1e30"}, {"weight": "NaN"}):
        assert Page(weigh(web.manager, "project:vision", **{"user": "owner"} | typed)).faulty_fields == set(typed)
    for owner in ("project:speech", "team:research", "nonsense"):
        assert Page(weigh(web.manager, owner)).faulty_fields == {"owner"}
    assert not Share.objects.exists()

    set_role(actor=SYSTEM, user=cast.teammate, scope=team, role="manager")
    weigh(web.manager, "project:vision", user="owner", weight="1.25")
    weigh(web.teammate, "project:vision", weight="20")
    weigh(web.operator, "team:research")
    text = text_of(web.viewer.get("/quotas/"))
    assert [words in text for words in ("team Weight 3", "Weight 20 owner: 1.25", "Entitled to 75%")] == [True] * 3


def test_a_booking_is_typed_and_drawn_in_the_pool_s_zone(web, api, host, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    assert "From (Asia/Tokyo)" in text_of(web.manager.get("/reservations/new/"))
    web.manager.post("/reservations/new/", {"project": "vision", "gpus": "8", "note": "<b>Paper"} | NOON)
    reservation = Reservation.objects.get()
    assert (reservation.starts_at, reservation.resources) == (datetime(2030, 1, 1, 3, tzinfo=UTC), {"gpus": 8})

    response = web.viewer.get("/reservations/")
    assert "<b>Paper 2030-01-01 12:00 to 18:00 JST" in text_of(response)
    assert Page(response).find("rect", x="25.00%", width="12.50%")
    assert Page(web.viewer.get("/reservations/?days=7")).find("rect", x="7.14%")
    assert "Cancel" not in text_of(response)
    assert "Paper" not in text_of(web.outsider.get("/reservations/?days=x"))

    api.operator.change("/nodes/gpu-1", draining=True)
    mend_reservations()
    assert "out of service, and it cannot move" in text_of(web.viewer.get("/reservations/"))
    cancelled = web.manager.post(f"/reservations/{reservation.pk}/cancel/", follow=True)
    assert "Nothing is booked" in text_of(cancelled)


def test_a_wrong_booking_names_its_field_or_its_cause(web, api, host, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    good = {"project": "vision", "gpus": "8"} | NOON
    for field, typed in [
        ("project", "speech"),
        ("gpus", "0.5"),
        ("nodes", "many"),
        ("gpu_models", "TPU"),
        ("note", "x" * 201),
        ("starts_at", "0001-01-01T00:00"),
        ("starts_at", "2030-03-31T02:30"),  # The clocks skip it.
        ("ends_at", "9999-12-31T23:59"),
        ("ends_at", "2030-02-01T00:00"),
        ("ends_at", ""),
    ]:
        page = Page(web.manager.post("/reservations/new/", good | {field: typed}))
        assert page.faulty_fields == {field}, page.text
    api.operator.create("/reservations", project="speech", resources={"gpus": 1}, duration="1d")
    assert "This cannot be booked" in text_of(web.manager.post("/reservations/new/", good), 400)
    assert Reservation.objects.count() == 1


def test_maintenance_shows_the_jobs_in_its_way_before_and_after_it_is_booked(web, api, host, add_host):
    long = api.owner.submit(gpus=1, time_limit="13h", name="long-run")
    host.start(long)
    host.start(api.owner.submit(gpus=1, time_limit="11h", name="short-run"))
    for name in ("gpu-2", "cpu-1"):
        add_host(name)
    url = "/reservations/maintenance/"
    for nodes, words in [("gpu-1 gpu-9", "no node 'gpu-9'"), ("tpu-*", "matches 'tpu-*'"), (",", "at least one")]:
        assert words in text_of(web.operator.post(url, NOON | {"nodes": nodes}), 400)
    checked = text_of(web.operator.post(url, NOON | {"nodes": "gpu-*", "check": ""}))
    assert ("long-run" in checked, "short-run" in checked, Maintenance.objects.exists()) == (True, False, False)

    booked = text_of(web.operator.post(url, NOON | {"nodes": "gpu-*,\r\ngpu-1"}, follow=True))
    assert f"in the way: #{long} 2030" in booked
    seen = text_of(web.outsider.get("/reservations/"))
    assert ("gpu-1, gpu-2" in seen, "in the way" in seen) == (True, False)


def test_the_submit_form_offers_what_the_project_and_the_pool_allow(web, api, cast, host, team):
    def offered(who, query=""):
        options = Page(who.get(f"/jobs/new/{query}")).find("option")
        return {it["value"] for it in options if "data-projects" in it and "disabled" not in it}

    api.operator.create("/queues", name="ours", teams=["research"])
    api.operator.create("/queues", name="theirs", projects=["speech"])
    assert offered(web.owner) == offered(web.operator, "?project=vision") == {"normal", "ours"}
    assert offered(web.operator, "?project=speech") == {"normal", "theirs"}
    plain = text_of(web.owner.get("/jobs/new/"))
    assert not [word for word in ("theirs", "MIG", "0.25") if word in plain]

    api.operator.change("/policy", share_gpus=True)
    Device.objects.filter(index=0).update(mig_profile="1g.10gb")
    assert "0.25 shares one" in text_of(web.owner.get("/jobs/new/"))
    typed = {"gpus": "1", "mig": "1g.10gb", "queue": "ours", "preemptible": "on", "within": "fabric", "spread": "on"}
    web.owner.post("/jobs/new/", {"command": "true"} | typed)
    job = Job.objects.get(queue__name="ours", preemptible=True)
    assert (job.spec["resources"], job.spec["placement"]) == ({"mig": "1g.10gb"}, {"within": "fabric", "spread": True})


def test_nodes_show_their_place_and_health_and_a_withdrawn_gpu_is_not_free(web, api, host):
    api.operator.change("/nodes/gpu-1", rack="r7", fabric="ib-2", degraded=True)
    Device.objects.filter(index=3).update(out_of_service="It runs hot.")
    text = text_of(web.viewer.get("/nodes/"))
    assert "Rack r7 Fabric ib-2 Ready Degraded" in text
    assert "GPU 3 is out: It runs hot." in text
    assert "7 of 8 free" in text_of(web.viewer.get("/"))
