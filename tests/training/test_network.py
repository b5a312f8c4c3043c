"""The network of a job on several hosts."""

import json
import socket
import subprocess

import pytest

from agents.protocol import TUNNEL_PORT
from tests.support.images import busybox_image
from tests.support.stack import BIN

pytestmark = pytest.mark.docker

SMALL = {"cpus": 0.1, "memory": "64MB"}
# Each rank serves its job's id, its name and a megabyte, and fetches those of all ranks.
EXCHANGE = """
echo "job $GPUYARD_JOB_ID $(hostname)" >who; head -c 1000000 /dev/zero >big; httpd -p $GPUYARD_PORT
for host in $(echo $GPUYARD_HOSTS | tr , ' '); do
  until wget -qO- http://$host:$GPUYARD_PORT/who 2>/dev/null; do sleep 0.2; done
  wget -qO- http://$host:$GPUYARD_PORT/big | wc -c
done
echo "done $GPUYARD_NODE_RANK $GPUYARD_ADDRESS $GPUYARD_PORT"; sleep 600
"""


def exchange(stack, nodes=3, **job):
    """Returns the id of a job whose ranks have all heard from each other, and each one's address and port."""
    job_id = stack.submit(command=EXCHANGE, resources=SMALL | {"nodes": nodes}, **job)
    places = []
    for rank in range(nodes):
        stack.wait_for_line(job_id, f"done {rank}")
        *heard, last = (line["text"] for line in stack.all(f"jobs/{job_id}/logs?rank={rank}"))
        assert heard == [text for peer in range(nodes) for text in (f"job {job_id} rank-{peer}", "1000000")]
        places.append(tuple(last.split()[2:]))
    return job_id, places


def add_project(stack, slug):
    image = busybox_image(stack.hosts["host-1"].engine)
    stack.api("POST", "projects", {"slug": slug, "default_image": image})


def test_a_gang_s_own_traffic_is_not_egress(cluster_stack):
    add_project(cluster_stack, "metered")
    cluster_stack.cancel(exchange(cluster_stack, nodes=2, project="metered")[0])
    assert 0 <= cluster_stack.api("GET", "usage?project=metered")["egress_gib"] * 2**30 < 100_000


def test_ranks_reach_each_other_by_name_and_another_project_reaches_none(cluster_stack):
    add_project(cluster_stack, "speech")
    job_id, places = exchange(cluster_stack)
    assert [address for address, _ in places] == ["198.18.0.1", "198.18.0.2", "198.18.0.3"]
    # The same addresses on the same hosts lead the other project only to its own ranks.
    assert exchange(cluster_stack, nodes=2, project="speech")[1] == places[:2]

    addresses = [places[2][0]]
    for host in cluster_stack.hosts_of(job_id):
        (network,) = host.containers(job_id)[0]["NetworkSettings"]["Networks"].values()
        addresses.append(network["IPAddress"])
    tries = "".join(f"timeout 3 wget -qO- http://{address}:{places[0][1]}/who 2>/dev/null & " for address in addresses)
    stranger = cluster_stack.submit(command=f"{tries}wait", resources=SMALL | {"nodes": 2}, project="speech")
    cluster_stack.wait_for_job(stranger, "succeeded")
    assert not [line for line in cluster_stack.job_log(stranger) if line.startswith(f"job {job_id} ")]


def test_no_job_can_send_to_the_port_of_the_tunnels(cluster_stack):
    """The server's address stands in for a host's, since a test can listen there."""
    with socket.socket(type=socket.SOCK_DGRAM) as guarded, socket.socket(type=socket.SOCK_DGRAM) as other:
        guarded.bind((cluster_stack.listen, TUNNEL_PORT))
        other.bind((cluster_stack.listen, TUNNEL_PORT + 1))
        asks = (f"timeout 2 tftp -g -r x {cluster_stack.listen} {port}" for port in (TUNNEL_PORT, TUNNEL_PORT + 1))
        cluster_stack.wait_for_job(cluster_stack.submit(command="; ".join(asks), resources=SMALL))
        assert other.recv(100, socket.MSG_DONTWAIT)
        with pytest.raises(BlockingIOError):
            guarded.recv(100, socket.MSG_DONTWAIT)


def test_an_agent_that_is_killed_while_it_connects_a_rank_leaves_that_to_the_next(cluster_stack):
    host = cluster_stack.hosts["host-2"]
    events = host.engine.api.events(filters={"event": "start", "type": "container"}, decode=True)
    job_id = cluster_stack.submit(command=EXCHANGE, resources=SMALL | {"nodes": 3})
    next(event for event in events if event["Actor"]["Attributes"].get("gpuyard.job") == str(job_id))
    host.agent.kill()
    events.close()
    host.agent.start()
    for rank in range(3):
        cluster_stack.wait_for_line(job_id, f"done {rank}")
    assert len(cluster_stack.cancel(job_id)["attempts"]) == 1


def test_a_project_with_the_grant_uses_its_hosts_addresses_and_its_jobs_ports_differ(cluster_stack):
    add_project(cluster_stack, "fast")
    cluster_stack.api("PATCH", "projects/fast", {"host_network": True})
    (job_id, first), (_, second) = exchange(cluster_stack, project="fast"), exchange(cluster_stack, project="fast")
    assert [address for address, _ in first] == [host.address for host in cluster_stack.hosts_of(job_id)]
    assert first[0][1] != second[0][1]


def test_a_drain_lets_a_job_save_and_moves_it_with_its_checkpoint(cluster_stack):
    command = """cd $GPUYARD_CHECKPOINT_DIR
        if [ -e saved ]; then echo "$GPUYARD_RESTART_REASON $(cat saved)"; exit; fi
        trap 'sleep 1; echo in time >saved; exit' TERM; echo ready; while :; do sleep 0.1; done"""
    job_id = cluster_stack.submit(command=command, resources=SMALL)
    cluster_stack.wait_for_line(job_id, "ready")
    (first,) = cluster_stack.hosts_of(job_id)
    cluster_stack.api("POST", f"nodes/{first.name}/drain", {"within_s": 0})
    try:
        cluster_stack.wait_for_job(job_id, "succeeded")
    finally:
        cluster_stack.api("POST", f"nodes/{first.name}/return")
    assert cluster_stack.job_log(job_id)[-1] == "drained in time"
    assert cluster_stack.hosts_of(job_id) != [first]


@pytest.mark.parametrize(("framework", "advice"), [("mpi", "Add OpenSSH"), ("ray", "needs the command ray")])
def test_an_image_that_lacks_the_launcher_fails_with_advice(cluster_stack, framework, advice):
    job_id = cluster_stack.submit(command="true", framework=framework, resources=SMALL | {"nodes": 2})
    (attempt,) = cluster_stack.wait_for_job(job_id, "failed")["attempts"]
    assert advice in attempt["failure"]["last_lines"][-1]


def test_a_host_offers_only_an_address_of_its_own(cluster_stack, tmp_path):
    def agent(*arguments):
        command = [BIN / "gpuyard-agent", *arguments]
        environment = cluster_stack.hosts["host-1"].agent.environment
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)

    uplink = json.loads(agent("probe", "--runtime", "process", "--address", cluster_stack.listen).stdout)["uplink"]
    assert uplink == {"address": cluster_stack.listen, "interface": "switch", "mtu": 1500}
    assert f"which has {cluster_stack.listen}" in agent("probe", "--address", "10.80.0.1").stderr
    advice = agent("doctor", "--server", cluster_stack.url, "--state", tmp_path).stdout
    assert f"UDP port {TUNNEL_PORT} of {cluster_stack.listen}" in advice
