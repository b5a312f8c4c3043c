"""Joins the members of a job on several nodes, on the pod network.

A pod's address is known only once it runs, so the server's variables and files name the ranks. Each rank gets a hosts
file with its peers' addresses before it is ready. That needs no DNS, and no name is ever looked up too early.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from agents.protocol import Launch
from agents.runtimes.kubernetes.labels import GANG, PEER
from agents.runtimes.names import hosts_file

HOSTS = "hosts"


def join_gang(pod: dict[str, Any], launch: Launch, *, container: dict[str, Any], volume: str, control: str) -> None:
    """Changes the manifest. `gang_files` must reach the folder `control` of the volume before the command starts."""
    if launch.gang is None:
        return
    name = launch.gang.peers[launch.rank].name
    pod["metadata"].setdefault("labels", {}).update({GANG: str(launch.gang.id), PEER: name})
    pod["spec"]["hostname"] = name
    own_address = {"name": "GPUYARD_ADDRESS", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
    container.setdefault("env", []).append(own_address)
    hosts = {"name": volume, "mountPath": "/etc/hosts", "subPath": f"{control}/{HOSTS}", "readOnly": True}
    container.setdefault("volumeMounts", []).append(hosts)


def give_rdma(container: dict[str, Any], launch: Launch, resource: str, node: Mapping[str, Any]) -> str:
    """Asks a device plug-in for the node's adapters, which takes no privilege. Returns a note for the job's log."""
    if launch.gang is None:
        return ""
    if not resource:
        return "This cluster gives jobs no RDMA, so the ranks talk over TCP." if launch.gang.wants_rdma else ""
    if node.get("status", {}).get("allocatable", {}).get(resource, "0") == "0":
        return f"This node offers no {resource}, so this rank has no RDMA."
    for kind in ("requests", "limits"):
        container.setdefault("resources", {}).setdefault(kind, {})[resource] = "1"
    return ""


def gang_files(launch: Launch, pods: Iterable[Mapping[str, Any]]) -> dict[str, str] | None:
    """By their paths in the control folder. None until each peer is among the namespace's `pods`, with an address."""
    if launch.gang is None:
        return {}
    known = {
        labels.get(PEER): pod.get("status", {}).get("podIP")
        for pod in pods
        if (labels := pod["metadata"].get("labels", {})).get(GANG) == str(launch.gang.id)
    }
    if not all(known.get(peer.name) for peer in launch.gang.peers):
        return None
    hosts = hosts_file({peer.name: known[peer.name] for peer in launch.gang.peers})
    return {HOSTS: hosts} | {f"gang/{name}": text for name, text in launch.gang.files.items()}
