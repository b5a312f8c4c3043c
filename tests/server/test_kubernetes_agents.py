"""One real agent that speaks for many nodes."""

from types import SimpleNamespace

import pytest
from django.test import Client
from django.utils import timezone

from portal.metrics.pool import pool_metrics
from portal.web.cluster.figures import sum_of, use_by_model
from portal.web.cluster.survey import survey
from portal.web.queue_plan import SPANS, plan_ahead
from portal.web.summaries import gpu_stock, gpu_totals
from projects.actor import SYSTEM, Actor
from scheduler.alerts.conditions import CONDITIONS, Question
from scheduler.control.tick import tick
from scheduler.inventory.models import Agent, Node
from scheduler.inventory.services import revoke_agent
from tests.support.pod_hosts import PlayedCluster, enrol

UNREACHABLE = {"code": "api_unreachable", "cause": "Cannot reach <10.0.0.9>.", "fix": "Check that it runs."}


@pytest.fixture
def east(api):
    return PlayedCluster(api)


def token_for(api, cluster):
    return api.operator.create(f"/clusters/{cluster}/enrolment-tokens")["token"]


def node_of(api, node):
    return api.owner.read(f"/nodes/{node.name}")


def job_of(api, job):
    return api.owner.read(f"/jobs/{job}")


def page(user, path):
    client = Client()
    client.force_login(user)
    return client.get(path).content.decode()


def test_a_token_of_the_default_cluster_makes_a_cluster_of_its_own(api, host):
    assert enrol(token_for(api, "default"), "default").status_code == 400
    assert enrol(token_for(api, "default"), "west").json()["name"] == "west"
    assert api.owner.read("/clusters/west")["kinds"] == ["kubernetes"]
    assert enrol(token_for(api, "default"), "west").json()["code"] == "name_taken"


def test_hosts_and_clusters_keep_out_of_each_others_names(api, east, add_host):
    host = add_host("west.gpu-1", gpus=1)
    node = east.add("n1")
    assert enrol(token_for(api, "default"), "west").json()["code"] == "name_taken"
    assert enrol(token_for(api, "default"), "east.n2", kubernetes=False).json()["code"] == "name_taken"
    assert enrol(token_for(api, "east"), "gpu-2", kubernetes=False).status_code == 403
    assert enrol(token_for(api, "default"), "eastern.n2", kubernetes=False).status_code == 200

    def sync(sender, name, inventory):
        request = {"node": name, "sequence": 99, "inventory": inventory, "status": {"holder": "first"}}
        return sender.http.post("/sync", request).status_code

    slot = {"uuid": "east.n2:gpu:0", "index": 0, "model": "H100"}
    assert sync(east, host.name, node.inventory | {"gpus": []}) == 403
    assert sync(east, "east.n2", node.inventory | {"gpus": host.inventory["gpus"]}) == 403
    assert sync(east, "east.n2", node.inventory | {"gpus": [], "runtime": "docker"}) == 403
    assert sync(host, host.name, host.inventory | {"gpus": [slot]}) == 403
    assert sync(host, host.name, host.inventory | {"runtime": "kubernetes"}) == 403
    assert sync(east, "east.n2", node.inventory | {"gpus": [slot]}) == 200


def test_the_token_is_good_again_only_until_the_agent_has_reached_its_cluster(east):
    east.report(leads=False, nodes=None)
    assert enrol(east.token, "gpu-9", kubernetes=False).status_code == 401
    again = enrol(east.token).json()
    assert east.http.post("/cluster", {"holder": "first"}).status_code == 401
    east.http.token = again["token"]
    east.report()
    assert enrol(east.token).status_code == 401


def test_a_process_that_was_replaced_can_change_nothing(api, east):
    node = east.add("n1")
    node.start(job := api.owner.submit(gpus=1))
    east.holder = "second"
    east.report()
    late = {"node": node.name, "sequence": 999, "members": [], "status": {"holder": "first"}}
    assert east.http.post("/sync", late).json()["code"] == "superseded"
    east.report(holder="first", leads=False, nodes=None, problems=[UNREACHABLE])
    assert api.operator.read("/clusters/east")["problems"] == []
    assert (node_of(api, node)["state"], job_of(api, job)["state"]) == ("ready", "running")


def test_while_the_api_server_is_away_no_job_is_lost_or_placed(api, east, clock):
    node = east.add("n1")
    node.start(running := api.owner.submit(gpus=1))
    blind = SimpleNamespace(sync=lambda: east.report(holder="restarted", leads=False, nodes=None))
    clock.run_for(30, blind)
    waiting = api.owner.submit(gpus=1)
    clock.run_for(150, blind)
    assert [job_of(api, job)["state"] for job in (running, waiting)] == ["running", "queued"]
    assert "API server" in node_of(api, node)["reason"]
    east.report()
    node.sync()
    tick()
    assert job_of(api, waiting)["state"] == "starting"
    assert len(job_of(api, running)["attempts"]) == 1


def test_a_node_whose_kubelet_is_silent_is_lost_until_its_pods_are_gone(api, east, clock):
    node = east.add("n1")
    node.start(job := api.owner.submit(gpus=1))
    node.tell(unreachable=True)
    clock.run_for(150, node)
    assert (node_of(api, node)["state"], job_of(api, job)["state"]) == ("lost", "queued")
    node.tell()
    assert node_of(api, node)["state"] == "lost"
    node.members.clear()
    node.sync()
    assert node_of(api, node)["state"] == "ready"


def test_nodes_leave_when_the_report_leaves_them_out_and_may_come_back(api, east):
    kept, gone = east.add("n1"), east.add("n2")
    east.report(nodes=[kept.name])
    assert [node["name"] for node in api.owner.read("/nodes")["results"]] == [kept.name]
    gone.sync(inventory=gone.inventory | {"gpus": gone.inventory["gpus"][:2]})
    shown = node_of(api, gone)
    assert (shown["state"], len(shown["gpus"]), shown["missing_gpus"]) == ("ready", 2, [])


def test_a_revoked_agent_is_replaced_and_its_nodes_go_to_the_new_one(api, east):
    node = east.add("n1")
    revoke_agent(actor=SYSTEM, agent=Agent.objects.get())
    east.http.token = enrol(token_for(api, "east")).json()["token"]
    east.report()
    node.sync(inventory=node.inventory)
    assert node_of(api, node)["state"] == "ready"


def test_an_agent_takes_over_neither_the_token_nor_the_storages_of_an_earlier_one_of_its_name(api, east):
    east.add("n1")
    revoke_agent(actor=SYSTEM, agent=Agent.objects.get())
    assert enrol(second := token_for(api, "east")).status_code == 200
    assert (enrol(east.token).status_code, enrol(second).status_code) == (401, 200)
    revoke_agent(actor=SYSTEM, agent=Agent.objects.get())
    assert enrol(token_for(api, "east"), "east", kubernetes=False).status_code == 200
    assert Agent.objects.get().storage_paths is None


def test_no_command_that_would_be_refused_is_offered_for_a_cluster_that_has_its_agent(cast, east):
    shown = page(cast.operator, "/clusters/east/join/")
    assert ("join by themselves" in shown, "Make the command" in shown) == (True, False)
    revoke_agent(actor=SYSTEM, agent=Agent.objects.get())
    assert "Make the command for Kubernetes" in page(cast.operator, "/clusters/east/join/")


def test_all_pages_count_the_same_gpus_with_slices_a_closed_node_and_others_pods(api, cast, east):
    closed, cut = east.add("closed"), east.add("cut", gpus=14)
    closed.tell(closed="It is cordoned in Kubernetes.")
    cut.sync(inventory=cut.inventory | {"gpus": [gpu | {"mig_profile": "1g.10gb"} for gpu in cut.inventory["gpus"]]})
    cut.tell(others={"pods": 1, "gpus": {"gpu": 7}})
    actor = Actor.of(cast.owner)
    on_map, at_home = sum_of(list(use_by_model(survey(actor)).values())), gpu_totals(actor, gpu_stock(actor))
    assert (on_map.free, on_map.taken, on_map.closed, on_map.total) == (1, 1, 4, 6)
    assert (at_home["free"], at_home["total"]) == (1, 6)
    cluster = api.owner.read("/clusters/east")
    assert (cluster["gpus_free"], cluster["gpus"], cluster["others"]["gpus"]) == (1, 1, 1)
    [gauge] = (family for family in pool_metrics() if family.name == "gpuyard_gpus")
    counts = {sample.labels["state"]: round(sample.value, 3) for sample in gauge.samples}
    assert counts == {"allocated": 0, "free": 1, "unavailable": 5}
    assert plan_ahead(actor, [], next(iter(SPANS)))["capacity"] == 5  # Those of a closed node may still be working.


def test_others_gpus_are_neither_free_nor_faulty_and_a_job_waits_for_them(api, cast, east):
    node = east.add("n1")
    node.start(api.owner.submit(gpus=1))
    node.tell(others={"pods": 1, "gpus": {"gpu": 2}, "cpu_milli": 1500, "memory_mib": 1024})
    shown, cluster = node_of(api, node), api.owner.read("/clusters/east")
    assert [(gpu["claimed"], gpu["taken"]) for gpu in shown["gpus"]] == [(1, False), (0, False), (0, True), (0, True)]
    assert (shown["state"], shown["cpus_free"], {gpu["out_of_service"] for gpu in shown["gpus"]}) == (
        "ready",
        22.5,
        {""},
    )
    assert (cluster["gpus_free"], cluster["others"]) == (1, {"pods": 1, "gpus": 2, "cpus": 1.5, "memory_mib": 1024})
    assert not CONDITIONS["gpu_unhealthy"](Question(timezone.now(), 0, ()))
    assert "1 free, 2 held by other pods" in page(cast.owner, f"/nodes/{Node.objects.get().pk}/")
    assert "2 more held by other pods" in page(cast.owner, "/clusters/east/")

    job = api.owner.submit(gpus=3)
    tick()
    assert job_of(api, job)["state"] == "queued"
    node.tell()
    tick()
    assert job_of(api, job)["state"] == "starting"


@pytest.mark.parametrize("others", [{"gpus": {"gpu": 3}}, {"cpu_milli": 21_000}, {"memory_mib": 900_000}])
def test_a_job_that_fits_once_others_have_left_is_accepted_and_told_so(api, east, others):
    node = east.add("n1")
    node.tell(others={"pods": 1} | others)
    job = api.owner.submit(gpus=2)
    tick()
    assert "other pods in Kubernetes hold the room" in job_of(api, job)["message"]
    node.tell(others={"pods": 1, "cpu_milli": 8_000, "gpus": {"gpu": 1}})
    node.start(job)
    assert node.launch_of(job)["cpu_milli"] == 16_000


def test_part_of_a_gpu_runs_only_on_a_host(api, east, add_host):
    east.add("n1")
    api.operator.change("/policy", share_gpus=True)
    refusal = api.owner.post("/jobs", {"command": "true", "resources": {"gpus": 0.5}}).json()
    assert "Kubernetes gives a pod only whole ones" in refusal["detail"]
    host = add_host("gpu-1", gpus=1)
    host.start(api.owner.submit(gpus=1))
    job = api.owner.submit(gpus=0.5)
    tick()
    assert job_of(api, job)["state"] == "queued"


def test_a_slot_that_was_claimed_meanwhile_is_not_the_one_that_others_take(api, east):
    node = east.add("n1", gpus=2)
    first = api.owner.submit(gpus=1)
    node.start(first)
    node.start(api.owner.submit(gpus=1))
    node.finish(first)
    node.tell(others={"pods": 1, "gpus": {"gpu": 1}})
    assert [(gpu["claimed"], gpu["taken"]) for gpu in node_of(api, node)["gpus"]] == [(0, True), (1, False)]


def test_a_node_that_kubernetes_has_closed_says_why_and_no_operator_can_return_it(api, east):
    node = east.add("n1")
    node.tell(closed="It is cordoned in Kubernetes.")
    job = api.owner.submit(gpus=1)
    api.operator.change(f"/nodes/{node.name}", draining=False)
    tick()
    shown = node_of(api, node)
    assert (shown["state"], shown["reason"]) == ("cordoned", "It is cordoned in Kubernetes.")
    assert job_of(api, job)["state"] == "queued"


def test_a_problem_shows_without_any_node_and_clears(api, cast, east, clock):
    def alerts():
        return [found.detail for found in CONDITIONS["cluster_troubled"](Question(timezone.now(), 0, ())).values()]

    east.report(leads=False, nodes=None, problems=[UNREACHABLE])
    assert api.operator.read("/clusters/east")["problems"] == [UNREACHABLE | {"warning": False, "node": ""}]
    assert "Cannot reach &lt;10.0.0.9&gt;." in page(cast.operator, "/clusters/east/")
    assert alerts() == ["Cannot reach <10.0.0.9>. Check that it runs."]
    for seen in (page(cast.owner, "/clusters/east/"), str(api.owner.read("/clusters/east"))):
        assert "has a problem" in seen
        assert "10.0.0.9" not in seen

    east.report(problems=[UNREACHABLE | {"warning": True}])
    assert alerts() == []
    assert api.owner.read("/clusters/east")["problems"] == []
    east.report()
    assert api.operator.read("/clusters/east")["problems"] == []
    clock.advance(31)
    assert [problem["code"] for problem in api.operator.read("/clusters/east")["problems"]] == ["agent_silent"]
