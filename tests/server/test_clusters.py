"""Several clusters in one pool: keeping them, their prices, the choice among them, and moves."""

from decimal import Decimal
from importlib import import_module

import pytest
from django.db import connection
from django.db.models import Sum
from django.utils import timezone

from billing.models import Charge, Rate
from projects.actor import SYSTEM
from projects.models import AuditRecord, Storage
from scheduler.control.burn import burns
from scheduler.control.tick import tick
from scheduler.costs.unpriced import gaps_in_rates
from scheduler.inventory.models import Agent
from scheduler.inventory.services import enrol_agent, revoke_agent
from scheduler.jobs.models import Attempt, Task
from scheduler.sharing.models import Reservation
from tests.server.quoting import ask
from tests.support.callers import Caller

pytestmark = pytest.mark.usefixtures("clock")
SMALL = {"cpus": 1, "memory": "1GB"}
OWN, CLOUD = Decimal("20.023"), Decimal("48.103")  # an hour of 8 H100s, a CPU and a GiB


@pytest.fixture
def cloud(api, host, add_host):
    """`host` is in the cluster `default`. Both reach the storage `shared`."""
    Storage.objects.create(name="shared", path="/mnt/shared", everywhere=False)
    api.operator.create("/clusters", name="cloud", storages=["shared"])
    api.operator.change("/clusters/default", storages=["shared"])
    api.operator.create("/rates", meter="gpu", cluster="cloud", per_hour="6")
    api.operator.create("/rates", meter="cpu", cluster="cloud", per_hour="0.1")
    return add_host("cloud-1", gpus=8, cluster="cloud")


def submit(api, gpus=8, **keys):
    return api.owner.submit(gpus=gpus, resources=SMALL, **keys)


def clusters_of(api, job_id):
    return [attempt["cluster"] for attempt in api.owner.job(job_id)["attempts"]]


def save(host, job_id):
    token = host.launch_of(job_id)["secrets"]["GPUYARD_TOKEN"]
    assert Caller(token).post(f"/jobs/{job_id}/checkpoint").status_code == 204


def refusal(response):
    return response.status_code, response.json()["detail"]


def test_an_operator_creates_a_cluster_joins_a_host_and_deletes_it_when_it_is_empty(api, host):
    made = api.operator.create("/clusters", name="annex", description="Next door", cool_down_s="3h")
    assert (made["nodes"], made["load"], made["migrate_at"], made["cool_down_s"]) == (0, None, None, 10_800)
    enrolment = api.operator.create("/clusters/annex/enrolment-tokens")
    assert enrolment["kubernetes_command"].startswith("gpuyard-agent kubernetes --server http://testserver")
    enrol_agent(token=enrolment["command"].split()[-1], name="new", server_url="http://testserver", address=None)
    status, detail = refusal(api.operator.request("DELETE", "/clusters/annex"))
    assert (status, detail.endswith("another cluster: new.")) == (409, True)
    revoke_agent(actor=SYSTEM, agent=Agent.objects.get(name="new", cluster__name="annex"))
    assert api.operator.request("DELETE", "/clusters/annex").status_code == 204
    assert [it["name"] for it in api.owner.read("/clusters")["results"]] == ["default"]
    actions = AuditRecord.objects.filter(target="annex").order_by("id").values_list("action", flat=True)
    assert list(actions) == ["cluster.created", "cluster.deleted"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"name": "default"}, "There is a cluster named 'default'"),
        ({"name": "sky"}, "Rates name the cluster cloud"),
        ({"migrate_at": 101}, "less than or equal to 100"),
        ({"migrate_to_save": 0}, "greater than or equal to 1"),
        ({"storages": ["shard"]}, "Did you mean 'shared'?"),
    ],
)
def test_a_wrong_setting_is_refused_and_changes_nothing(api, cloud, change, words):
    before = api.owner.read("/clusters/cloud")
    assert words in refusal(api.operator.request("PATCH", "/clusters/cloud", change | {"description": "New"}))[1]
    assert api.owner.read("/clusters/cloud") == before


def test_a_cluster_cannot_take_the_name_and_so_the_rates_of_a_deleted_one(api, host):
    api.operator.create("/clusters", name="gone")
    api.operator.create("/rates", meter="gpu", cluster="gone", per_hour="60")
    assert api.operator.request("DELETE", "/clusters/gone").status_code == 204
    host.start(job := submit(api))
    assert (
        "Rates name the cluster gone"
        in refusal(api.operator.request("PATCH", "/clusters/default", {"name": "gone"}))[1]
    )
    api.operator.change("/clusters/default", name="lab")
    assert clusters_of(api, job) == ["lab"]


def test_a_meter_lacks_no_rate_once_each_cluster_has_its_own(api, host, cloud):
    Rate.objects.filter(meter="cpu", cluster="").delete()
    assert [it.partly for it in gaps_in_rates() if it.meter == "cpu"] == [True]
    api.operator.create("/rates", meter="cpu", cluster="default", per_hour="0.1")
    assert [it for it in gaps_in_rates() if it.meter == "cpu"] == []


def test_reservations_take_the_cheapest_cluster_that_has_room(api, host, cloud):
    for _ in range(2):
        api.operator.create("/reservations", project="vision", resources={"gpus": 8}, ends_at="2030-01-01T09:00:00Z")
    assert [it.placements[0]["node"] for it in Reservation.objects.order_by("id")] == ["gpu-1", "cloud-1"]


def test_a_cluster_shows_its_load_and_its_nodes(api, host, cloud):
    cloud.start(submit(api, 2, placement={"clusters": "Cloud"}))
    shown = api.owner.read("/clusters/cloud")
    assert [shown[key] for key in ("kinds", "gpus", "gpus_free", "running", "load")] == [["docker"], 8, 6, 1, 0.25]
    assert [(it["name"], it["cluster"]) for it in api.owner.read("/nodes?cluster=cloud")["results"]] == [
        ("cloud-1", "cloud")
    ]


def test_a_job_that_names_a_wrong_cluster_is_told_the_way_out(api, cloud, add_host):
    add_host("small", cluster="cpus")
    job = {"command": "true", "resources": {"gpus": 1}}
    assert "Did you mean 'cloud'?" in refusal(api.owner.post("/jobs", job | {"placement": {"clusters": ["clod"]}}))[1]
    answer = api.owner.post("/jobs", job | {"placement": {"clusters": ["cpus"]}}).json()
    assert "counting only cpus, the pool has no GPU" in answer["detail"]
    assert answer["nearest"]["change"] == {"placement": {"clusters": None}}


def test_each_cluster_is_quoted_and_charged_at_its_own_rates(api, host, cloud, clock):
    quote = ask(api.owner, 8, resources=SMALL, time_limit="1h")
    options = {it["key"]: it for it in quote["options"]}
    assert [Decimal(options[key]["cost"]["per_hour"]) for key in ("in-default", "in-cloud")] == [OWN, CLOUD]
    assert quote["as_written"]["summary"].startswith("Starts now on default, about 20.02")
    assert quote["as_written"]["cost"]["ceiling"] == options["in-cloud"]["cost"]["ceiling"]
    jobs = [submit(api, time_limit="1h") for _ in range(2)]
    host.start(jobs[0])
    cloud.start(jobs[1])
    assert [burns(jobs, timezone.now())[job].per_hour for job in jobs] == [OWN, CLOUD]
    clock.run_for(360, host, cloud)
    host.finish(jobs[0])
    cloud.finish(jobs[1])
    assert [Decimal(api.owner.job(job)["cost"]) for job in jobs] == [OWN / 10, CLOUD / 10]
    assert dict(Charge.objects.values_list("cluster").annotate(Sum("amount"))) == {
        "default": OWN / 10,
        "cloud": CLOUD / 10,
    }
    assert Decimal(api.owner.read("/usage?project=vision")["cost"]) == (OWN + CLOUD) / 10


def test_a_job_is_not_billed_past_its_ceiling_in_a_dearer_cluster_that_joined_later(api, host, add_host, clock):
    host.start(submit(api))
    job = submit(api, time_limit="3m")
    api.operator.create("/clusters", name="cloud")
    api.operator.create("/rates", meter="gpu", cluster="cloud", per_hour="60")
    (dear := add_host("cloud-1", gpus=8, cluster="cloud")).start(job)
    clock.run_for(60, host, dear)
    dear.finish(job)
    ended = api.owner.job(job)
    assert (ended["state"], ended["cost"]) == ("succeeded", ended["ceiling"])


def test_the_cheapest_job_waits_until_a_threshold_moves_it(api, host, cloud, clock):
    host.start(submit(api, time_limit="2h"))
    wish = {"placement": {"choose": "cheapest"}}
    quote = ask(api.owner, 8, resources=SMALL, **wish)
    assert quote["as_written"]["summary"].startswith("Starts on default in about 2 h")
    assert any(it["text"].startswith("In the cluster that is free first") for it in quote["suggestions"])
    job = submit(api, **wish)
    tick()
    assert api.owner.job(job)["message"].startswith("Needs 8 GPUs on one node in default;")
    api.operator.change("/clusters/default", move_waiting_at=90, move_waiting_after_s="1m")
    clock.run_for(50, host, cloud)
    assert clusters_of(api, job) == []
    clock.run_for(10, host, cloud)
    assert clusters_of(api, job) == ["cloud"]
    (move,) = api.owner.read(f"/moves?job={job}")["results"]
    assert [move[key] for key in ("source", "target", "state", "was_running")] == ["default", "cloud", "arrived", False]
    assert api.outsider.read("/moves")["results"] == []


@pytest.mark.parametrize(
    ("saved", "keys", "reach", "moves"),
    [
        (True, {}, ["shared"], True),
        (False, {}, ["shared"], False),
        (True, {"rerun": False}, ["shared"], False),
        (True, {}, [], False),
    ],
)
def test_a_job_with_a_checkpoint_in_reach_migrates_to_save(api, cast, host, cloud, clock, saved, keys, reach, moves):
    host.start(first := submit(api))
    cloud.start(job := submit(api, **keys))
    api.operator.change("/clusters/cloud", migrate_to_save=50, min_run_s="1m")
    api.operator.change("/clusters/default", storages=reach)
    if saved:
        save(cloud, job)
    host.finish(first)
    clock.run_for(50, host, cloud)
    assert cloud.action_for(job) == "run"
    clock.run_for(10, host, cloud)
    assert cloud.action_for(job) == ("stop" if moves else "run")
    if not moves:
        return
    rival = submit(api, placement={"clusters": ["default"]})
    tick()
    cloud.finish(job, 143, "stopped", has_checkpoint=True)
    host.start(job)
    assert (clusters_of(api, job), clusters_of(api, rival)) == (["cloud", "default"], [])
    launch, task = host.launch_of(job), Task.objects.get(job=job)
    assert (launch["checkpoint"]["root"], launch["env"]["GPUYARD_RESTART_REASON"]) == ("/mnt/shared", "moved")
    assert (task.failures, task.losses) == (0, 0)
    (move,) = api.owner.read("/moves?cluster=cloud")["results"]
    assert (move["state"], move["reason"]) == ("arrived", "It costs 58% less in default than in cloud.")
    assert cast.owner.notices.get().title.startswith(f"Job {job} moved to default")
    assert AuditRecord.objects.get(action="job.moved").details["cause"] == "cost"


@pytest.mark.parametrize("starts_again", [True, False])
def test_a_job_that_cannot_start_where_it_migrated_goes_back_and_stays(api, host, cloud, clock, starts_again):
    host.start(first := submit(api))
    cloud.start(job := submit(api))
    api.operator.change("/clusters/cloud", migrate_to_save=50, min_run_s="1s", cool_down_s="1s")
    save(cloud, job)
    host.finish(first)
    clock.run_for(10, host, cloud)
    cloud.finish(job, 143, "stopped", has_checkpoint=True)
    tick()
    host.sync()
    host.finish(job, None, "image_unavailable")
    assert api.owner.job(job)["message"].endswith("It goes back to cloud.")
    if starts_again:
        cloud.start(job)
        clock.run_for(20, host, cloud)
    else:
        tick()
        cloud.sync()
        cloud.finish(job, None, "image_unavailable")
    assert api.owner.job(job)["state"] == ("running" if starts_again else "failed")
    assert clusters_of(api, job) == ["cloud", "default", "cloud"]
    assert [(it["target"], it["state"]) for it in api.owner.read("/moves")["results"]] == [
        ("cloud", "arrived"),
        ("default", "diverted"),
    ]


def test_a_move_arrives_though_the_cluster_that_it_left_has_gone(api, host, cloud):
    host.start(job := submit(api))
    api.operator.create(f"/jobs/{job}/move", cluster="cloud")
    host.finish(job, 143, "stopped")
    revoke_agent(actor=SYSTEM, agent=Agent.objects.get(name="gpu-1"))
    cloud.start(job)
    assert api.owner.read("/moves")["results"][0]["state"] == "arrived"


def test_an_operator_moves_a_running_job_and_a_cancel_frees_its_held_place(api, host, cloud):
    host.start(job := submit(api))
    move = api.operator.create(f"/jobs/{job}/move", cluster="cloud", reason="Rack work")
    assert (move["state"], move["reason"]) == ("moving", "operator moved it: Rack work")
    assert api.owner.job(job)["message"] == "It moves from default to cloud. operator moved it: Rack work"
    rival = submit(api)
    tick()
    assert clusters_of(api, rival) == []
    api.owner.post(f"/jobs/{job}/cancel")
    tick()
    host.finish(job, 143, "stopped")
    assert (clusters_of(api, rival), api.owner.read("/moves")["results"][0]["state"]) == (["cloud"], "ended")


def test_a_waiting_job_that_is_moved_by_hand_waits_for_that_cluster_alone(api, host, cloud):
    host.start(here := submit(api))
    cloud.start(there := submit(api))
    job = submit(api)
    api.operator.create(f"/jobs/{job}/move", cluster="cloud")
    host.finish(here)
    tick()
    assert "on one node in cloud" in api.owner.job(job)["message"]
    cloud.finish(there)
    tick()
    assert (clusters_of(api, job), api.owner.read("/moves")["results"][0]["state"]) == (["cloud"], "arrived")


@pytest.mark.parametrize(
    ("keys", "asked", "words"),
    [
        ({}, {"cluster": "default"}, "it is in default already"),
        ({}, {"cluster": "clod"}, "Did you mean 'cloud'?"),
        ({}, {"task": 3}, "has no task 3"),
        ({"array": "1-2%1"}, {}, "say which task"),
        ({"rerun": False}, {}, "rerun: false"),
        ({"max_cost": 90}, {}, "could cost more than its ceiling leaves"),
        ({"placement": {"clusters": ["default"]}}, {}, "its job file allows only default"),
    ],
)
def test_a_move_that_cannot_be_made_says_why_and_stops_nothing(api, host, cloud, keys, asked, words):
    host.start(job := submit(api, **keys))
    assert words in refusal(api.operator.post(f"/jobs/{job}/move", {"cluster": "cloud"} | asked))[1]
    assert host.action_for(job) == "run"


def test_attempts_from_before_the_upgrade_get_the_cluster_of_their_nodes(api, host, cloud):
    host.start(here := submit(api))
    cloud.start(there := submit(api))
    host.finish(here)
    Attempt.objects.update(cluster="")
    with connection.cursor() as cursor:
        cursor.execute(import_module("scheduler.migrations.0022_clusters_and_moves").Migration.operations[-1].sql)
    assert (clusters_of(api, here), clusters_of(api, there)) == (["default"], ["cloud"])
