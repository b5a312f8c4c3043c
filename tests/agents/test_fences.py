"""What a project's namespace is given, worked out without a cluster."""

import re
from ipaddress import IPv4Address, IPv4Network

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.protocol import Ceiling, Checkpoint, Destination, Gang, Launch, NetworkRules, Peer
from agents.runtimes.kubernetes.gangs import gang_files, give_rdma, join_gang
from agents.runtimes.kubernetes.labels import namespace_of
from agents.runtimes.kubernetes.policies import outward
from agents.runtimes.kubernetes.quotas import as_quantities, hard_limits, in_thousandths
from agents.runtimes.names import METADATA

NODES = [IPv4Network("10.0.0.1"), IPv4Network("10.0.0.2")]
RESOLVER = Destination(host="169.254.20.10", ports=(53, 53))
NAMES = {"mirror": ["10.0.1.7", "10.0.1.9"], "localhost": ["127.0.0.1"], "unknown": []}
HOSTS = ["0.0.0.0/0", "10.0.0.0/8", "10.0.1.0/24", "10.0.1.7", "10.0.0.1", "169.254.7.7", "192.0.2.1", *NAMES]
ADDRESSES = ["0.0.0.0", "10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.1.7", "10.0.1.8", "10.0.1.9", "10.9.9.9"]
ADDRESSES += ["169.254.7.7", "169.254.7.8", "169.254.20.10", "192.0.2.1", "192.0.2.2", "255.255.255.255"]
PORTS = [None, 1, 52, 53, 54, 443, 444, 5432, 6000, 6001, 65_535]  # None is neither TCP nor UDP.


def look_up(host):
    return [IPv4Network(address) for address in NAMES.get(host, [host])]


def policy_for(*, policy=None, nodes=NODES, **lists):
    rules = NetworkRules(policies={"vision": policy}, **lists)
    return outward(rules, "vision", nodes=nodes, resolvers=[RESOLVER], look_up=look_up)


def lets_out(spec, address, port):
    """Reads a policy as Kubernetes defines it."""

    def covers(block):
        networks = [block["cidr"], *block.get("except", ())]
        inside, *excepted = (IPv4Address(address) in IPv4Network(network) for network in networks)
        return inside and not any(excepted)

    def has_port(rule):
        return not rule.get("ports") or any(
            port and it["port"] <= port <= it.get("endPort", it["port"]) for it in rule["ports"]
        )

    return any(
        has_port(rule) and (not rule["to"] or any(covers(it["ipBlock"]) for it in rule["to"] if "ipBlock" in it))
        for rule in spec["egress"]
    )


def to(host, port=None):
    return Destination(host=host, ports=port and (port, port))


def test_by_default_a_pod_reaches_the_world_and_the_portal_but_no_node_database_or_metadata():
    spec = policy_for(sealed=[to("10.0.1.7", 5432)], api=[to("10.0.0.1", 443)])
    verdicts = {
        ("192.0.2.1", 443): True,
        ("192.0.2.1", None): True,
        ("10.0.0.1", 443): True,
        ("10.0.1.7", 443): True,
        ("169.254.20.10", 53): True,
        ("10.0.0.1", 22): False,
        ("10.0.0.2", 443): False,
        ("10.0.1.7", 5432): False,
        ("169.254.7.7", 80): False,
    }
    assert {place: lets_out(spec, *place) for place in verdicts} == verdicts


def test_with_no_egress_only_the_portal_and_name_servers_are_left():
    spec = policy_for(policy=[], api=[to("10.0.0.1", 443)])
    reached = {(address, port) for address in ADDRESSES for port in PORTS if lets_out(spec, address, port)}
    assert reached == {("10.0.0.1", 443), ("169.254.20.10", 53)}
    assert spec["egress"][0]["to"][0]["podSelector"] == {"matchLabels": {"k8s-app": "kube-dns"}}


destinations = st.lists(
    st.builds(
        Destination,
        host=st.sampled_from(HOSTS),
        ports=st.sampled_from([None, (53, 53), (443, 443), (5432, 5432), (444, 6000), (1, 65_535)]),
    ),
    max_size=3,
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(destinations, destinations, destinations, destinations, st.none() | destinations, st.none() | destinations)
def test_the_policy_gives_the_verdict_of_the_first_list_that_holds_a_destination(
    sealed, api, opened, closed, floor, policy
):
    spec = policy_for(sealed=sealed, api=api, opened=opened, closed=closed, floor=floor, policy=policy)

    def allowed(address, port):
        def holding(listed):
            on_port = [it for it in listed if not it.ports or (port and it.ports[0] <= port <= it.ports[1])]
            networks = [net for it in on_port for net in (NODES if it.host == "localhost" else look_up(it.host))]
            return [network for network in networks if address in network]

        if holding(sealed) or holding([*api, RESOLVER]):
            return not holding(sealed)
        if port != 53 and any(address in network for network in METADATA):
            if not any(network.prefixlen == 32 for network in holding(opened)):
                return False
        elif port != 53 and not holding(opened) and holding([*closed, to("localhost")]):
            return False
        return all(limit is None or holding(limit) for limit in (floor, policy))

    for address in ADDRESSES:
        for port in PORTS:
            expected = allowed(IPv4Address(address), port)
            if port is None:  # A policy cannot open these without opening every port too.
                expected = all(allowed(IPv4Address(address), it) for it in PORTS)
            assert lets_out(spec, address, port) == expected, (address, port)


def test_a_thousand_scattered_nodes_take_an_entry_each():
    nodes = [IPv4Network(f"10.{number // 250}.{number % 250}.7") for number in range(1000)]
    [block] = policy_for(nodes=nodes)["egress"][1]["to"]
    assert len(block["ipBlock"]["except"]) == len(nodes) + len(METADATA)


def test_every_slug_gets_a_valid_namespace_of_its_own():
    slugs = [
        "vision",
        "a",
        "a--b",
        "system",
        "x" * 40,
        "x" * 41,
        "x" * 42,
        "Vision",
        "vision_",
        "-a",
        "视觉",
        "语音",
        "",
    ]
    names = [namespace_of("gpuyard-12345678", slug) for slug in slugs]
    assert names[0] == "gpuyard-12345678-vision"
    assert len(set(names)) == len(slugs)
    assert all(re.fullmatch("[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name) for name in names)


@pytest.mark.parametrize(("own_gpus", "hard_gpus"), [([], "4"), ([1, 3], "4"), ([4, 2], "6")])
def test_the_quota_is_the_ceiling_unless_the_scheduler_s_own_pods_are_above_it(own_gpus, hard_gpus):
    ceiling = Ceiling(devices={"gpu": 4, "mig-1g.10gb": 0}, memory_mib=2048)
    pods = [in_thousandths({"nvidia.com/gpu": count, "cpu": "1"}) for count in own_gpus]
    assert as_quantities(hard_limits(ceiling, pods)) == {
        "requests.nvidia.com/gpu": hard_gpus,
        "requests.nvidia.com/mig-1g.10gb": "0",
        "requests.memory": "2048Mi",
    }


def member(rank, gang_id=7, **gang):
    peers = [Peer(name="rank-0"), Peer(name="rank-1")]
    gang = Gang(peers=peers, interface="eth0", port=29_500, id=gang_id, files={"hostfile": "x"}, **gang)
    return Launch.model_construct(rank=rank, gang=gang, checkpoint=Checkpoint(path="x"))


def pod_of(launch, address=None):
    pod = {"metadata": {}, "spec": {}, "status": {"podIP": address} if address else {}}
    join_gang(pod, launch, container={}, volume="scratch", control="control")
    return pod


def test_a_rank_waits_for_the_addresses_of_its_own_attempt():
    first, of_an_earlier_attempt = pod_of(member(0), "10.1.0.5"), pod_of(member(1, gang_id=6), "10.1.1.4")
    assert gang_files(member(0), [first, of_an_earlier_attempt]) is None
    assert gang_files(member(0), [first, pod_of(member(1))]) is None
    files = gang_files(member(0), [pod_of(member(1), "10.1.1.9"), first, of_an_earlier_attempt])
    assert "10.1.0.5 rank-0\n10.1.1.9 rank-1\n" in files["hosts"]
    assert files["gang/hostfile"] == "x"


@pytest.mark.parametrize(
    ("resource", "offered", "wants_rdma", "said", "given_one"),
    [
        ("", {}, False, "", False),
        ("", {"rdma/ib": "8"}, True, "This cluster gives jobs no RDMA, so the ranks talk over TCP.", False),
        ("rdma/ib", {"rdma/ib": "0"}, False, "This node offers no rdma/ib, so this rank has no RDMA.", False),
        ("rdma/ib", {"rdma/ib": "1k"}, False, "", True),
    ],
)
def test_a_rank_gets_rdma_from_a_device_plug_in_or_is_told_why_not(resource, offered, wants_rdma, said, given_one):
    container, node = {}, {"status": {"allocatable": offered}}
    assert give_rdma(container, member(0, wants_rdma=wants_rdma), resource, node) == said
    assert container == ({"resources": {"requests": {resource: "1"}, "limits": {resource: "1"}}} if given_one else {})
