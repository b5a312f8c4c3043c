"""How the members of an attempt on several nodes find each other."""

from collections.abc import Sequence
from ipaddress import IPv4Network

from agents.protocol import TUNNEL_INTERFACE, Gang, Peer, Tunnel, Uplink
from scheduler.jobs.models import Attempt

# Set aside for tests of network gear (RFC 2544), so no job needs to reach it. Every gang has it to itself.
_ADDRESSES = IPv4Network("198.18.0.0/16")
_VXLAN_BYTES = 50
_TUNNEL_IDS = 2**24 - 1
_PORT = 29_500
_POD_INTERFACE = "eth0"
PORTS_PER_GANG = 10
_HOST_PORTS = range(20_000, 29_000, PORTS_PER_GANG)


class Unreachable(Exception):
    """A node has told of no address at which the others reach it."""


def free_host_port(others: Sequence[Attempt]) -> int:
    """For a gang on its hosts' own network. `others` are being started with it, and are not saved yet."""
    live = Attempt.objects.filter(ended_at=None, host_port__isnull=False).values_list("host_port", flat=True)
    taken = {*live, *(other.host_port for other in others)}
    # Going round keeps a job's next attempt away from what is left of its last one, on a node that was cut off.
    latest = Attempt.objects.filter(host_port__isnull=False).order_by("-id").values_list("host_port", flat=True).first()
    return min(_HOST_PORTS, key=lambda port: (port in taken, port <= (latest or 0)))


def gang_of(attempt: Attempt, rank: int) -> Gang:
    nodes = list(attempt.members.values_list("node__name", "node__runtime", "node__uplink"))
    if all(runtime == "kubernetes" for _, runtime, _ in nodes):
        pods = [Peer(name=f"rank-{number}") for number in range(len(nodes))]
        return Gang(peers=pods, interface=_POD_INTERFACE, port=_PORT, id=attempt.pk, wants_rdma=bool(attempt.host_port))
    uplinks = []
    for node, runtime, uplink in nodes:
        if not uplink or runtime != "docker":
            raise Unreachable(f"The node {node} has no address for a job's network. Start its agent with --address.")
        uplinks.append(Uplink.model_validate(uplink))
    peers = [
        Peer(
            name=f"rank-{number}",
            address=uplink.address if attempt.host_port else str(_ADDRESSES[number + 1]),
            host_address=uplink.address,
        )
        for number, uplink in enumerate(uplinks)
    ]
    if attempt.host_port:
        return Gang(peers=peers, interface=uplinks[rank].interface, port=attempt.host_port)
    tunnel = Tunnel(
        id=attempt.pk % _TUNNEL_IDS + 1,
        mtu=min(uplink.mtu for uplink in uplinks) - _VXLAN_BYTES,
        prefix_length=_ADDRESSES.prefixlen,
    )
    return Gang(peers=peers, interface=TUNNEL_INTERFACE, port=_PORT, tunnel=tunnel)
