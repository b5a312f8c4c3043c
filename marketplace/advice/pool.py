"""The hardware that advice may point to."""

from dataclasses import dataclass

from django.db.models import Count, Max, QuerySet

from scheduler.inventory.models import Device, Node
from scheduler.jobs.models import Job
from scheduler.jobs.queries import resources_of


@dataclass(frozen=True, slots=True)
class GpuKind:
    model: str
    memory_mib: int


def gpu_kinds(job: Job, gpus: float) -> list[GpuKind]:
    """The whole GPUs of which the pool has enough for the job, from the least memory."""
    nodes = resources_of(job)["nodes"]
    devices = Device.objects.filter(node__in=_nodes(job), present=True, mig_profile="", memory_mib__isnull=False)
    kinds = devices.values("model", "memory_mib").annotate(count=Count("id"), hosts=Count("node", distinct=True))
    return [
        GpuKind(kind["model"], kind["memory_mib"] or 0)
        for kind in kinds.order_by("memory_mib", "model")
        if kind["hosts"] >= nodes and kind["count"] >= gpus * kind["hosts"]
    ]


def most_memory_mib(job: Job, gpu_model: str) -> int:
    nodes = _nodes(job).filter(devices__model=gpu_model) if gpu_model else _nodes(job)
    return int(nodes.aggregate(most=Max("memory_mib", default=0))["most"])


def _nodes(job: Job) -> QuerySet[Node]:
    nodes = Node.objects.filter(retired=False)
    return nodes.filter(runtime="simulated") if job.simulated else nodes.exclude(runtime="simulated")
