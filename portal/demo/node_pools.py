"""A node pool that only recommends, so that the demo's backlog shows what autoscaling would do."""

from decimal import Decimal

from portal.demo.fleet import SERVERS
from projects.actor import SYSTEM
from scheduler.inventory.models import Node
from scheduler.scaling.services import create_pool


def add_node_pool() -> None:
    server = next(server for server in SERVERS if server.word == "H100")
    create_pool(
        actor=SYSTEM,
        name="rented-h100",
        cluster=Node.objects.get(name="h100-01").agent.cluster.name,
        simulated=True,
        gpus=server.gpus,
        gpu_model=server.model,
        gpu_memory_gib=80,
        cuda_version="13.0",
        cpus=server.cpus,
        memory_gib=server.memory_gib,
        hourly_cost=Decimal(24),
        max_nodes=4,
        monthly_cap=Decimal(15_000),
    )
