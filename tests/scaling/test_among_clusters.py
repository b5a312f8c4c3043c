"""Kubernetes node groups, and pools in a cluster for overflow."""

from scheduler.alerts import watching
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
