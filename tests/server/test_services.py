from datetime import timedelta

import pytest
from django.utils import timezone

from scheduler.control.memory import load_history
from scheduler.control.tick import tick
from scheduler.jobs.models import Attempt, Job, LogChunk
from scheduler.serving import tidying
from tests.support.replicas import Serving


@pytest.fixture
def serve(clock, api, host):
    return lambda hosts=(host,), **keys: Serving(api.owner, hosts, clock, **keys)


def actions(api):
    return [record["action"] for record in api.manager.read("/audit")["results"]]


def test_it_runs_once_a_replica_gets_requests_and_has_no_end_until_it_is_cancelled(serve, api, host):
    service = serve(service={"replicas": 2, "health": "/health"}).run(2)
    assert api.owner.job(service.id)["state"] == "running"
    assert host.launch_of(service.id)["health"]["path"] == "/health"
    assert service.run(step_s=30 * 86_400).replicas() == [(1, 1, "ready"), (2, 1, "ready")]
    assert api.owner.job(service.id)["time_limit_s"] is None

    assert api.owner.post(f"/jobs/{service.id}/cancel").json()["state"] == "stopping"
    assert service.run(2).shown()["state"] == "cancelled"
    assert not Attempt.objects.filter(ended_at=None).exists()
    assert service.update().status_code == 409
    assert load_history().run_times == {}


def test_an_update_keeps_every_replica_s_place_filled_and_lets_requests_finish(serve, api):
    service = serve(service={"replicas": 2, "drain": "10m"})
    service.settle()
    service.busy = {1, 2}
    assert service.update(command="serve better").json()["rollout"] == "rolling"
    service.run(6, step_s=6)
    assert service.replicas() == [(1, 1, "ready"), (2, 1, "draining"), (3, 2, "ready")]
    service.busy = set()
    service.settle()
    assert service.replicas() == [(3, 2, "ready"), (4, 2, "ready")]

    assert api.owner.post(f"{service.path}/rollback").json()["revision"] == 1
    service.settle()
    assert service.replicas() == [(5, 1, "ready"), (6, 1, "ready")]
    assert api.owner.job(service.id)["spec"]["command"] == "serve"
    assert service.fewest_routed == 2
    assert {"service.updated", "service.rolled_back"} <= set(actions(api))


@pytest.mark.parametrize(("command", "why"), [("crash", "exited with code 3"), ("hang", "GET /health answered 503")])
def test_a_bad_update_is_halted_and_the_old_revision_serves_and_restarts(serve, api, host, command, why):
    service = serve(service={"start_within": "10s"})
    service.settle()
    service.update(command=command, image="other:2")
    halted = service.run_until(lambda it: it["rollout"] == "halted" and len(it["replicas"]) == 1)
    assert why in halted["message"]
    assert (service.replicas(), service.fewest_routed) == ([(1, 1, "ready")], 1)
    assert why in api.owner.read("/notices")["results"][0]["body"]
    assert "service.update_halted" in actions(api)

    service.kill(1)
    service.run(3)
    assert service.replicas() == [(5, 1, "ready")]
    assert (host.launch_of(service.id)["command"], host.launch_of(service.id)["image"] == "other:2") == ("serve", False)
    assert api.owner.post(f"{service.path}/rollback").json()["rollout"] is None
    assert service.run(2).replicas() == [(5, 1, "ready")]


def test_with_no_spare_gpu_an_update_says_so_and_goes_on_when_allowed_to_make_room(serve, api):
    service = serve(gpus=4, service={"replicas": 2})
    service.settle()
    service.update(command="serve better")
    message = service.run(3, step_s=6).shown()["message"]
    assert "Replica 3 waits. Needs 4 GPUs" in message
    assert "set service.max_unavailable to 1" in message
    assert api.owner.change(service.path, max_unavailable=1)["revision"] == 2
    service.settle()
    assert ([revision for _, revision, _ in service.replicas()], service.fewest_routed) == ([2, 2], 1)


def test_one_that_never_comes_up_fails_with_the_cause(serve, api):
    service = serve(command="crash", service={"replicas": 3})
    ended = service.run_until(lambda it: it["state"] == "failed")
    assert ended["message"] == "No replica came up in 3 tries. The program exited with code 3."
    assert len(api.owner.job(service.id)["attempts"]) == 9


def test_a_replica_that_keeps_ending_is_restarted_ever_later_and_never_given_up(serve):
    service = serve()
    service.settle()
    for number, pause_s in enumerate([0, 5, 10, 20], start=1):
        service.kill(number, exit_code=0)
        if pause_s:
            assert service.run().run(step_s=pause_s - 1).replicas() == []
            assert f"a restart waits {pause_s} s. The program exited with code 0, but" in service.shown()["message"]
        assert service.run(step_s=1).run(2).replicas() == [(number + 1, 1, "ready")]
    service.run(step_s=3600).kill(5)
    assert service.run(3).replicas() == [(6, 1, "ready")]


def test_an_unhealthy_replica_gets_no_requests_and_is_replaced_unless_it_recovers(serve):
    service = serve(service={"replicas": 2})
    service.settle()
    service.sick = {1, 2}
    assert service.run().routed == set()
    service.sick = {1}
    assert service.run(step_s=20).routed == {2}
    assert service.run(step_s=10).run(3).replicas() == [(2, 1, "ready"), (3, 1, "ready")]
    assert "Replica 1 ended. It failed its health checks for 30 s. GET /health answered 503." in service.events()


def test_it_follows_its_load_between_its_bounds(serve, api):
    service = serve(service={"replicas": "1-3", "target_load": 2, "scale_down_after": "1m"})
    service.settle()
    service.load = 50
    assert service.run_until(lambda it: it["ready"] > 1)["ready"] == 3
    service.load = 0
    assert service.run(5, step_s=10).shown()["wanted"] == 3
    assert service.run(2, step_s=10).settle()["ready"] == 1
    assert api.owner.change(service.path, replicas=2)["wanted"] == 2
    assert "Scaled from 1 to 3, at 50.0 requests in flight." in service.events()


def test_a_replica_leaves_a_draining_node_after_its_successor_is_ready(serve, api, host, add_host):
    service = serve()
    service.settle()
    api.operator.post("/nodes/gpu-1/drain", {"within_s": "1h"})
    assert service.run(2, step_s=6).replicas() == [(1, 1, "ready"), (2, 1, "waiting")]
    service.hosts = [host, add_host("gpu-2", gpus=1)]
    assert [it["nodes"] for it in service.settle()["replicas"]] == [["gpu-2"]]
    assert service.fewest_routed == 1

    assert api.operator.post("/nodes/gpu-2/drain", {"within_s": "1s"}).status_code == 200
    assert service.run(step_s=2).replicas()[0] == (2, 1, "draining")
    assert service.run(3, step_s=6).shown()["state"] == "queued"


def test_far_off_maintenance_keeps_no_replica_from_starting_and_finds_it_gone(serve, api, clock):
    starts_at = timezone.now() + timedelta(days=30)
    api.operator.create("/maintenance", nodes=["gpu-1"], starts_at=starts_at.isoformat(), duration="1h")
    service = serve()
    service.settle()
    assert starts_at - timedelta(minutes=5) < Attempt.objects.get().deadline < starts_at
    clock.advance((Attempt.objects.get().deadline - timezone.now()).total_seconds() - 5)
    assert service.run(2).replicas() == [(1, 1, "draining"), (2, 1, "waiting")]
    assert "maintenance" in service.run(3, step_s=30).shown()["message"]
    assert service.run(step_s=3600).run(2).replicas() == [(2, 1, "ready")]


def test_a_time_limit_is_for_the_whole_service(serve, api):
    service = serve(time_limit="1h")
    service.settle()
    service.run(step_s=1800).kill(1)
    service.run(3)
    assert len({attempt.deadline for attempt in Attempt.objects.all()}) == 1
    ended = service.run(step_s=1800).run(2).shown()
    assert (ended["state"], ended["message"]) == ("succeeded", "It served for its time limit of 1h.")


def test_more_time_reaches_every_replica_on_a_clock_that_runs(api, add_host):
    host = add_host("gpu-1", gpus=8, extends_limits=True)
    service = Serving(api.owner, [host], time_limit="1h", service={"replicas": 2}).run(2)
    assert api.owner.post(f"/jobs/{service.id}/extend", {"by": "1h"}).status_code == 200
    ends = Job.objects.get(pk=service.id).started_at + timedelta(hours=2)
    assert list(Attempt.objects.values_list("deadline", flat=True)) == [ends, ends]


def test_it_outranks_experiments_unless_its_queue_says_otherwise(serve, api, host, clock):
    experiment = api.teammate.submit(gpus=8, preemptible=True)
    host.start(experiment)
    clock.advance(600)
    api.operator.change("/queues/normal", service_priority=0)
    service = serve().run()
    assert api.owner.job(experiment)["state"] == "running"
    api.operator.change("/queues/normal", service_priority=100)
    service.run()
    assert api.owner.job(experiment)["reason"] == "preempted"


def test_a_job_that_only_a_service_s_end_would_let_start_takes_no_other_s_protection(serve, api, host, clock):
    serve().settle()
    host.start(api.owner.submit(gpus=4, time_limit="1h"))
    whole_node = api.owner.submit(gpus=8, time_limit="1m")
    clock.advance(60)
    large = api.owner.submit(gpus=7, time_limit="4h")
    tick()
    assert api.owner.job(whole_node)["start_by"] is None
    assert api.owner.job(large)["start_by"] is not None


def test_months_of_logs_and_restarts_take_bounded_room(serve, api, host, settings, monkeypatch):
    settings.GPUYARD_MAX_LOG_LINES = 10
    for name in ("KEPT_REPLICAS", "KEPT_EVENTS", "KEPT_REVISIONS"):
        monkeypatch.setattr(tidying, name, 1)
    service = serve()
    service.settle()
    for first in range(0, 30, 5):
        assert not host.print(service.id, *map(str, range(first, first + 5)), offset=first).json()["capped"]
    assert [line["seq"] for line in api.owner.read(f"/jobs/{service.id}/logs")["results"]] == list(range(21, 31))
    assert b"".join(api.owner.get(f"/jobs/{service.id}/logs/download")).startswith(b"[replica 1] 20\n")
    assert LogChunk.objects.count() == 2

    for _ in range(3):
        service.update()
        service.settle()
    cost = api.owner.job(service.run(step_s=7200).id)["cost"]
    tidying.tidy_services()
    job = Job.objects.get(pk=service.id)
    assert (job.tasks.count(), job.attempts.count(), job.events.count(), job.revisions.count()) == (2, 2, 1, 2)
    assert (api.owner.job(service.id)["cost"], service.shown()["previous_revision"]) == (cost, 3)


def test_a_simulated_one_is_a_plain_job(api, add_host):
    add_host("sim", gpus=1, runtime="simulated")
    job = api.owner.submit(scenario="inference", simulate="5s", service={"replicas": 3})
    assert api.owner.job(job)["time_limit_s"] == 4 * 3600
    assert api.owner.get(f"/jobs/{job}/service").json()["detail"] == f"Job {job} is not a service."


def test_bad_input_names_its_cause_and_changes_nothing(serve, api):
    service = serve(time_limit="2d")
    api.operator.create("/queues", name="short", max_time_limit_s=3600)
    before = api.owner.job(service.id)["spec"]

    def order(**keys):
        return api.owner.post("/jobs", {"command": "x", "scenario": "inference"} | keys)

    for reply, said in [
        (order(service={"replicas": "4-1"}), "service.replicas: The minimum is above the maximum"),
        (order(service={"replicas": 0}), "from 1 to 100 replicas"),
        (order(service={"replica": 2}), "service.replica: Unknown key. Did you mean 'replicas'?"),
        (order(service={"health": "http://host/health"}), "is not a path"),
        (order(replicas=2), "This goes under service"),
        (order(service={}, scenario="batch"), "A batch job is not a service"),
        (order(array="1-3"), "A service has replicas instead"),
        (order(queue="short"), "The queue short allows at most 1h"),
        (service.update(scenario="batch"), "is not a service's"),
        (service.update(time_limit="3d"), "time_limit: An update cannot change this"),
        (service.update(resources={"gpus": 9}), "No node could ever"),
        (api.owner.request("PATCH", service.path, {"replicas": "many"}), "is not a number of replicas"),
        (api.owner.request("PATCH", service.path, {"health": "/x"}), "cannot be set here"),
        (api.owner.request("PATCH", service.path, []), "Say what to change"),
        (api.owner.post(f"{service.path}/rollback"), "No other revision has served"),
        (api.owner.post(f"{service.path}/rollback", {"revision": 7}), "There is no revision 7"),
    ]:
        assert 400 <= reply.status_code < 500
        assert said in reply.json()["detail"]
    assert (api.owner.job(service.id)["spec"], service.shown()["revision"]) == (before, 1)
