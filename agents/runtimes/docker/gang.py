"""Joins the members of a job on several hosts.

Each container gets a VXLAN interface of its own, made in the host's network and moved into the container's. So the host
has no address on it, no two jobs can clash, and it goes with the container. Its peers are fixed, not learnt.
"""

from ipaddress import IPv4Address
from pathlib import Path

from agents.protocol import TUNNEL_INTERFACE, TUNNEL_PORT, Gang, Launch, Peer
from agents.runtimes.docker.host_programs import HostPrograms
from agents.runtimes.names import hosts_file

UNCONNECTED = "unconnected"  # While this control file exists, init.sh holds the program back.

# An agent that was killed halfway has made the interface already.
_CREATE = f"""grep -q '^ *{TUNNEL_INTERFACE}:' /proc/$1/net/dev ||
    ip link add {TUNNEL_INTERFACE} netns $1 type vxlan id $2 dstport {TUNNEL_PORT} nolearning"""
_CONFIGURE = "ip -batch /control/ip.batch && bridge -batch /control/bridge.batch"
_FAILURE = "The node could not join the job's network. It needs iproute2 and a kernel with VXLAN"


def write_gang_files(launch: Launch, gang: Gang, control: Path) -> None:
    _write(control / "hosts", hosts_file({peer.name: peer.address for peer in gang.peers}))
    (control / "gang").mkdir(exist_ok=True)
    (control / "gang").chmod(0o755)
    for name, text in gang.files.items():
        _write(control / "gang" / name, text, mode=0o755)
    if gang.tunnel is None:
        return
    me, device = gang.peers[launch.rank], f"dev {TUNNEL_INTERFACE}"
    others = [peer for peer in gang.peers if peer is not me]
    ip = [
        f"link set {device} address {_mac(me)} mtu {gang.tunnel.mtu} up",
        f"address replace {me.address}/{gang.tunnel.prefix_length} {device}",
        *(f"neighbour replace {peer.address} lladdr {_mac(peer)} {device} nud permanent" for peer in others),
    ]
    bridge = [f"fdb replace {_mac(peer)} {device} dst {peer.host_address} self permanent" for peer in others]
    _write(control / "ip.batch", "\n".join([*ip, ""]))
    _write(control / "bridge.batch", "\n".join([*bridge, ""]))
    _write(control / UNCONNECTED, "")


def connect_member(programs: HostPrograms, gang: Gang, control: Path, *, container: str, pid: int) -> None:
    assert gang.tunnel is not None
    _on_the_host(programs, _CREATE, str(pid), str(gang.tunnel.id))
    programs.run(
        ["sh", "-c", _CONFIGURE],
        folders={"/control": control},
        failure=_FAILURE,
        network_mode=f"container:{container}",
        cap_add=["NET_ADMIN"],
    )
    (control / UNCONNECTED).unlink()


def _on_the_host(programs: HostPrograms, script: str, *arguments: str) -> None:
    programs.run(
        ["sh", "-c", script, "sh", *arguments],
        folders={},
        failure=_FAILURE,
        network_mode="host",
        pid_mode="host",
        cap_add=["NET_ADMIN"],
    )


def _mac(peer: Peer) -> str:
    return f"02:79:{IPv4Address(peer.address).packed.hex(':')}"


def _write(path: Path, text: str, mode: int = 0o644) -> None:
    path.write_text(text, encoding="utf-8")
    path.chmod(mode)
