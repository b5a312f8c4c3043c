"""The demo's simulated servers."""

import uuid
from typing import NamedTuple

from agents.protocol import GpuInfo, Inventory


class Server(NamedTuple):
    word: str
    model: str
    quantity: int
    gpus: int
    gpu_memory_mib: int
    cpus: int
    memory_gib: int
    nvlink: str


SERVERS = (
    Server("A100", "NVIDIA A100-SXM4-80GB", 5, 8, 81_920, 64, 1024, "NV12"),
    Server("H100", "NVIDIA H100 80GB HBM3", 6, 8, 81_559, 96, 1536, "NV18"),
    Server("H200", "NVIDIA H200", 2, 8, 143_771, 96, 2048, "NV18"),
    Server("L40S", "NVIDIA L40S", 4, 4, 46_068, 48, 384, ""),
    Server("T4", "Tesla T4", 2, 4, 15_360, 32, 192, ""),
)
CLOUD = "cloud"


def demo_fleet() -> dict[str, Inventory]:
    fleet: dict[str, Inventory] = {}
    for server in SERVERS:
        for number in range(1, server.quantity + 1):
            name = f"{server.word.lower()}-{number:02}"
            fleet[name] = _inventory(name, server, rack=f"rack-{len(fleet) // 5 + 1}")
    return fleet


def cloud_fleet() -> dict[str, Inventory]:
    """A second cluster. It has an agent of its own, since a node is in its agent's cluster."""
    names = (f"{CLOUD}-h100-{number:02}" for number in (1, 2))
    return {name: _inventory(name, SERVERS[1], rack="") for name in names}


def _inventory(name: str, server: Server, rack: str) -> Inventory:
    sockets = [2 * index // server.gpus for index in range(server.gpus)]

    def link(one: int, other: int) -> str:
        return "X" if one == other else server.nvlink or ("NODE" if sockets[one] == sockets[other] else "SYS")

    gpus = [
        GpuInfo(
            uuid=f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{name}/{index}')}",
            index=index,
            model=server.model,
            memory_mib=server.gpu_memory_mib,
            numa=socket,
        )
        for index, socket in enumerate(sockets)
    ]
    return Inventory(
        runtime="simulated",
        cpu_milli=server.cpus * 1000,
        memory_mib=server.memory_gib * 1024,
        gpus=gpus,
        cuda_version="13.0",
        driver_version="580.95.05",
        links=[[link(one, other) for other in range(server.gpus)] for one in range(server.gpus)],
        rack=rack,
        fabric="infiniband" if server.nvlink else "",
    )
