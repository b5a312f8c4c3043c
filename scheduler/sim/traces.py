"""The trace formats: node lists, job lists and schedules. docs/simulator.md describes them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from scheduler.core.types import DEFAULT_CPU_MILLI, DEFAULT_MEMORY_MIB, WHOLE, Gpu, Node, Placement, Request, Shape
from scheduler.sim.forecasts import Foreseen
from scheduler.sim.table import Row, TraceError, read_rows, write_rows

__all__ = [
    "Scheduled",
    "TraceError",
    "TraceJob",
    "read_jobs",
    "read_nodes",
    "write_forecasts",
    "write_jobs",
    "write_nodes",
    "write_schedule",
]

NODE_COLUMNS = ("name", "gpus", "gpu_model", "cpus", "memory_mib")
JOB_COLUMNS = (
    "id",
    "submit_s",
    "user",
    "project",
    "nodes",
    "gpus",
    "cpus",
    "memory_mib",
    "gpu_models",
    "limit_s",
    "run_s",
)
SCHEDULE_COLUMNS = ("id", "node", "gpu_indexes", "start_s", "end_s")
FORECAST_COLUMNS = ("id", "early_s", "likely_s", "late_s", "by_limits_s")
MAX_NODES = 20_000
MAX_JOBS = 2_000_000
MAX_GPUS_PER_NODE = 64
MAX_CPUS = 100_000
MAX_MEMORY_MIB = 2**30
MAX_SECONDS = 10**11
MAX_ASKED = 10**9  # a job may ask for more than any node has, and is then reported as one that never fits


@dataclass(frozen=True, slots=True)
class TraceJob:
    name: str  # its id in the file
    request: Request  # all that the scheduler is told
    run_s: float


@dataclass(frozen=True, slots=True)
class Scheduled:
    job: TraceJob
    placements: tuple[Placement, ...]
    start_s: float
    done_s: float = 0  # in other clusters, before it migrated

    @property
    def wait_s(self) -> float:
        return self.start_s - self.job.request.submitted_s - self.done_s

    @property
    def end_s(self) -> float:
        return self.start_s + self.job.run_s - self.done_s


def read_nodes(path: str | Path) -> tuple[Node, ...]:
    """A node list. The UUID of a node's GPU is `NAME/INDEX`."""
    nodes: dict[str, Node] = {}
    for row in read_rows(path, NODE_COLUMNS, MAX_NODES, optional=["cluster"]):
        name = row.text("name")
        if name in nodes:
            raise row.error(f"the node {name} is listed twice")
        gpu_count = row.count("gpus", most=MAX_GPUS_PER_NODE)
        nodes[name] = Node(
            name=name,
            cpu_milli=round(row.number("cpus", least=1 / WHOLE, most=MAX_CPUS) * WHOLE),
            memory_mib=row.count("memory_mib", least=1, most=MAX_MEMORY_MIB),
            gpus=tuple(Gpu(f"{name}/{index}", row.text("gpu_model")) for index in range(gpu_count)),
            cluster=row.text("cluster", optional=True) if "cluster" in row.cells else "",
        )
    if not nodes:
        raise TraceError(path, None, "lists no nodes")
    return tuple(nodes.values())


def read_jobs(path: str | Path) -> list[TraceJob]:
    """A job list, in any order. Requests are numbered by row, which decides between jobs of the same second."""
    jobs: dict[str, TraceJob] = {}
    shapes: dict[tuple[str, ...], Shape] = {}
    for row in read_rows(path, JOB_COLUMNS, MAX_JOBS):
        name = row.text("id")
        if name in jobs:
            raise row.error(f"the job {name} is listed twice")
        needs = tuple(row.cells[column] for column in ("nodes", "gpus", "cpus", "memory_mib", "gpu_models"))
        request = Request(
            id=len(jobs),
            project=row.text("project", optional=True),
            user=row.text("user", optional=True),
            shape=shapes.get(needs) or shapes.setdefault(needs, _shape(row)),
            submitted_s=row.number("submit_s", most=MAX_SECONDS),
            limit_s=row.number("limit_s", least=0.001, most=MAX_SECONDS),
        )
        jobs[name] = TraceJob(name, request, row.number("run_s", most=MAX_SECONDS))
    return list(jobs.values())


def write_nodes(file: TextIO, nodes: Iterable[Node]) -> None:
    """A row holds one model, so a node with several, or with MIG slices, becomes a row for each."""
    listed = list(nodes)
    if len({node.cluster for node in listed}) > 1:
        write_rows(file, (*NODE_COLUMNS, "cluster"), ((*row, it.cluster) for it in listed for row in _node_rows(it)))
    else:
        write_rows(file, NODE_COLUMNS, (row for node in listed for row in _node_rows(node)))


def write_jobs(file: TextIO, jobs: Iterable[TraceJob]) -> None:
    """Give each shape the CPUs and memory that the job had. Without them it gets those of a job with no GPU."""
    write_rows(file, JOB_COLUMNS, map(_job_row, jobs))


def write_schedule(file: TextIO, scheduled: Iterable[Scheduled]) -> None:
    """For nodes that came from `read_nodes`."""
    rows = (
        (it.job.name, placement.node, _gpu_indexes(placement), it.start_s, it.end_s)
        for it in scheduled
        for placement in it.placements
    )
    write_rows(file, SCHEDULE_COLUMNS, rows)


def write_forecasts(file: TextIO, jobs: Iterable[TraceJob], foreseen: Mapping[int, Foreseen]) -> None:
    rows = ((job.name, *it.start, it.by_limits_s) for job in jobs if (it := foreseen.get(job.request.id)))
    write_rows(file, FORECAST_COLUMNS, rows)


def _shape(row: Row) -> Shape:
    gpus = row.number("gpus", most=MAX_ASKED)
    if gpus > 1 and not gpus.is_integer():
        raise row.error(f"gpus is {gpus:g}; write a whole number, or less than 1 for a share of one GPU")
    if 0 < gpus < 1 / WHOLE:
        raise row.error(f"gpus is {gpus:g}; the smallest share is 0.001")
    models = frozenset(filter(None, map(str.strip, row.text("gpu_models", optional=True).split("|"))))
    if models and not gpus:
        raise row.error("gpu_models is set, but gpus is 0")
    return Shape(
        nodes=row.count("nodes", least=1, most=MAX_ASKED),
        gpu_milli=round(gpus * WHOLE),
        gpu_models=models or None,
        cpu_milli=round(row.number("cpus", most=MAX_ASKED) * WHOLE),
        memory_mib=row.count("memory_mib", most=MAX_MEMORY_MIB * 1024),
    )


def _node_rows(node: Node) -> Iterator[tuple[str | float, ...]]:
    counts = Counter(_slice_model(gpu.mig_profile) if gpu.mig_profile else gpu.model for gpu in node.gpus)
    if not counts:
        yield node.name, 0, "", node.cpu_milli / WHOLE, node.memory_mib
    for part, (model, count) in enumerate(sorted(counts.items()), 1):
        cpu_milli, memory_mib = (amount * count // len(node.gpus) for amount in (node.cpu_milli, node.memory_mib))
        yield node.name if len(counts) == 1 else f"{node.name}.part{part}", count, model, cpu_milli / WHOLE, memory_mib


def _job_row(job: TraceJob) -> tuple[str | float, ...]:
    request, shape = job.request, job.request.shape
    models = [_slice_model(shape.mig_profile)] if shape.mig_profile else sorted(shape.gpu_models or ())
    return (
        job.name,
        round(request.submitted_s, 3),
        request.user,
        request.project,
        shape.nodes,
        shape.gpu_milli / WHOLE,
        (DEFAULT_CPU_MILLI if shape.cpu_milli is None else shape.cpu_milli) / WHOLE,
        DEFAULT_MEMORY_MIB if shape.memory_mib is None else shape.memory_mib,
        "|".join(models) if shape.gpu_milli else "",
        round(request.limit_s, 3),
        round(job.run_s, 3),
    )


def _slice_model(mig_profile: str) -> str:
    return f"MIG {mig_profile}"


def _gpu_indexes(placement: Placement) -> str:
    return "|".join(uuid.rpartition("/")[2] for uuid in placement.gpus)
