"""Turns a node list into what simulated agents report."""

import re
import uuid
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from agents.protocol import NAME_PATTERN, GpuInfo, Inventory
from billing.gpu_names import matches
from portal.demo.fleet import cloud_fleet
from portal.local.errors import StackError
from scheduler.core.types import Node
from scheduler.sim.traces import TraceError, read_nodes

CLOUD_FOLDER = "fleet-cloud"
CUDA_VERSION = "13.0"
# Node lists give no GPU memory. These are the sizes on the box, the smaller usual one where there are two.
MODELS_BY_GIB = {
    16: ("P100", "T4", "V100"),
    24: ("A10", "A10G", "A30", "L4"),
    40: ("A100",),
    48: ("A40", "L40", "L40S"),
    80: ("H100",),
    141: ("H200",),
}


def by_agent(fleet: Mapping[str, Inventory], *, demo: bool) -> dict[str, dict[str, Inventory]]:
    """By the name of the agent's state folder."""
    cloud = cloud_fleet() if demo else {}
    parts = {"fleet": {name: node for name, node in fleet.items() if name not in cloud}, CLOUD_FOLDER: cloud}
    return {folder: nodes for folder, nodes in parts.items() if nodes}


def read_fleet(path: Path) -> dict[str, Inventory]:
    try:
        nodes = read_nodes(path)
    except TraceError as error:
        raise StackError(f"--fleet: {error}") from None
    fleet = {}
    for node in nodes:
        if not re.fullmatch(NAME_PATTERN, node.name):
            raise StackError(
                f"--fleet: {path}: {node.name[:60]!r} cannot name a node. "
                "Use up to 128 letters, digits, dots, hyphens and underscores."
            )
        try:
            fleet[node.name] = _inventory(node)
        except ValidationError as error:
            fault = error.errors()[0]
            raise StackError(f"--fleet: {path}: node {node.name}: {fault['loc'][-1]}: {fault['msg']}.") from None
    return fleet


def _inventory(node: Node) -> Inventory:
    gpus = [
        # Derived from the name, so that claims and history still match after a restart.
        GpuInfo(
            uuid=f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, gpu.uuid)}",
            index=index,
            model=gpu.model,
            memory_mib=_memory_mib(gpu.model),
        )
        for index, gpu in enumerate(node.gpus)
    ]
    return Inventory(
        runtime="simulated",
        cpu_milli=node.cpu_milli,
        memory_mib=node.memory_mib,
        gpus=gpus,
        cuda_version=CUDA_VERSION if gpus else "",
    )


def _memory_mib(model: str) -> int | None:
    if named := re.search(r"\b([1-9]\d{0,2}) ?Gi?B\b", model, re.IGNORECASE):
        return int(named[1]) * 1024
    known = (gib for gib, names in MODELS_BY_GIB.items() if any(matches(name, model) for name in names))
    return next((gib * 1024 for gib in known), None)
