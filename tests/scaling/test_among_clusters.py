"""Kubernetes node groups, and pools in a cluster for overflow."""

from functools import partial

from agents.protocol import TAINTED
from scheduler.alerts import watching
from tests.scaling.cloud import TERMS
from tests.support.pod_hosts import PlayedCluster


def labelled(cluster, name, pool="burst"):
    node = cluster.add(name, gpus=8)
    node.inventory["node_pool"] = pool
    node.sync(inventory=node.inventory)
    return node


def test_a_node_group_grows_by_size_and_shrinks_by_name(api, cloud):
    east = PlayedCluster(api)
    cloud.pool(cluster="east", joining="label")
    first, stranger = labelled(east, "n1"), labelled(east, "other", pool="another")
    jobs = [api.owner.submit(gpus=8) for _ in range(3)]
    cloud.round(1, first, stranger)
    assert [(ask.node, ask.size, ask.token) for ask in cloud.asked("add")] == [("", "2", "")]

    second = labelled(east, "n2")
    nodes = first, second, stranger
    cloud.round(1, *nodes)
    assert (cloud.state()["nodes_up"], cloud.state()["nodes_coming"]) == (2, 0)
    for job in jobs:
        (node,) = (it for it in nodes if it.name == api.owner.job(job)["attempts"][0]["members"][0]["node"])
        node.start(job)
        node.finish(job)
    first.tell(others={"pods": 1, "cpu_milli": 100, "memory_mib": 100})
    for wait_s in (1, 600, 61):
        cloud.round(wait_s, *nodes)
    assert [(ask.node, ask.size) for ask in cloud.asked("remove")] == [("n2", "1")]

    east.nodes.remove(second)
    cloud.round(10, first, stranger)
    watching.watch(watching.QUICK)
    assert api.operator.read("/alerts")["results"] == []
    assert [node["name"] for node in api.operator.read("/nodes")["results"]] == ["east.n1", "east.other"]
    assert (cloud.state()["nodes_up"], cloud.state()["nodes_going"]) == (1, 0)


def test_nodes_that_a_failing_provider_never_made_are_not_in_the_size(api, cloud):
    east = PlayedCluster(api)
    cloud.pool(cluster="east", joining="label", idle_s="1d")
    node = labelled(east, "n1")
    cloud.fail("add", "Unauthorized")
    cloud.fail("remove", "Unauthorized")
    api.owner.submit(gpus=8, nodes=2)
    for _ in range(6):
        cloud.round(1800, node)
    assert cloud.state()["nodes_going"] > 1
    assert [{ask.size for ask in cloud.asked(action)} for action in ("add", "remove")] == [{"2"}, {"1"}]


def test_a_tainted_node_is_released_if_it_never_served_or_is_unhealthy(api, cloud):
    east = PlayedCluster(api)
    cloud.pool(cluster="east", joining="label")
    api.owner.submit(gpus=8, nodes=4)
    nodes = held, sick, cordoned = [labelled(east, name) for name in ("held", "sick", "cordoned")]
    cloud.round(1, *nodes)
    nodes.append(new := labelled(east, "new"))
    for node in (held, sick, new):
        node.tell(closed=f"{TAINTED} dedicated:NoSchedule.")
    cordoned.tell(closed="It is cordoned in Kubernetes.")
    for node in (sick, cordoned):
        node.sync = partial(node.sync, faults=[{"code": "not_ready", "detail": "Its kubelet is not ready."}])
    for wait_s in (1, 901, 61):
        cloud.round(wait_s, *nodes)
    assert {ask.node for ask in cloud.asked("remove")} == {"sick", "new"}


def test_others_pods_on_one_node_are_not_expected_on_the_next(api, cloud):
    east = PlayedCluster(api)
    cloud.pool(cluster="east", joining="label")
    node = labelled(east, "n1")
    node.tell(others={"pods": 1, "cpu_milli": 30_000})
    cloud.round(1, node)
    api.owner.submit(gpus=8, resources={"cpus": 16})
    cloud.round(1, node)
    assert len(cloud.asked("add")) == 1


def test_a_pool_whose_nodes_could_not_join_its_cluster_is_refused(api, cloud, host):
    PlayedCluster(api)
    for cluster, joining, fault in [("east", "enrol", "No host can join"), ("default", "label", "has hosts")]:
        refused = api.operator.post("/node-pools", TERMS | {"name": "burst", "cluster": cluster, "joining": joining})
        assert (refused.status_code, fault in refused.json()["detail"]) == (400, True)
    assert cloud.pool(cluster="east")["joining"] == "label"


def test_a_node_group_is_left_alone_while_its_agent_is_silent(api, cloud):
    east = PlayedCluster(api)
    cloud.pool(cluster="east", joining="label", idle_s=100)
    node = labelled(east, "n1")
    cloud.round(1, node)
    api.owner.submit(gpus=8, nodes=2)
    cloud.round(200)
    assert (cloud.steps(), cloud.asked("add")) == (["arrive", "hold"], [])
    assert cloud.state()["status"].endswith("waits for its cluster's agent to work again.")
    cloud.round(1, node)
    assert len(cloud.asked("add")) == 1


def test_a_pool_for_overflow_grows_only_for_jobs_that_may_go_there(api, cloud, host):
    api.operator.create("/clusters", name="cloud", overflow=True)
    cloud.pool(cluster="cloud")
    host.start(api.owner.submit(gpus=8))
    waiting = [api.owner.submit(gpus=8) for _ in range(2)]
    cloud.round(1, host)
    assert (cloud.asked("add"), cloud.steps()) == ([], [])

    named = api.owner.submit(gpus=8, placement={"clusters": ["cloud"]})
    cloud.round(1, host)
    assert (len(cloud.asked("add")), api.owner.job(named)["reason"]) == (1, "node_coming")

    api.operator.change("/clusters/default", move_waiting_at=90, move_waiting_after_s=0)
    cloud.round(1, host)
    cloud.round(1, host)
    assert len(cloud.asked("add")) == 3
    new = [cloud.boot(number) for number in range(3)]
    cloud.round(1, host, *new)
    assert {api.owner.job(job)["state"] for job in (*waiting, named)} == {"starting"}
