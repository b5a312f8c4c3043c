"""Clusters as users see them. Each function takes a fixed number of queries."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from django.db.models import BooleanField, Count, ExpressionWrapper, F, Q, QuerySet, Sum

from agents.protocol import Problem
from projects.access import allowed_projects, require_user
from projects.actor import Actor
from projects.errors import NotFound, quoted, suggest
from scheduler.clusters.models import Move
from scheduler.core.amounts import gpu_fraction
from scheduler.core.types import WHOLE
from scheduler.inventory.kubernetes import amounts_of, problems_for, problems_of
from scheduler.inventory.models import USABLE, Agent, Cluster, Device, Node, takes_jobs
from scheduler.jobs.models import Attempt, Member


@dataclass(slots=True)
class Held:
    """On the nodes that take jobs."""

    held: float = 0
    total: float = 0

    @property
    def share(self) -> float | None:
        return min(self.held / self.total, 1) if self.total else None

    @property
    def free(self) -> float:
        return round(max(self.total - self.held, 0), 3)


@dataclass(slots=True)
class Overview:
    cluster: Cluster
    runtimes: Counter[str] = field(default_factory=Counter)  # its nodes
    ready: int = 0
    running: int = 0  # tasks
    gpus: Held = field(default_factory=Held)  # A slice counts as one, as it does in the load.
    cpus: Held = field(default_factory=Held)
    memory_mib: Held = field(default_factory=Held)
    models: dict[tuple[str, str], Held] = field(default_factory=dict)  # by model and MIG profile
    agent: Agent | None = None  # if it is a Kubernetes cluster
    others: dict[str, float] = field(default_factory=lambda: amounts_of([]))  # what other people's pods hold there

    @property
    def is_troubled(self) -> bool:
        return bool(self.agent and any(not problem.warning for problem in problems_of(self.agent)))

    def problems(self, actor: Actor) -> list[Problem]:
        return problems_for(actor, self.agent) if self.agent else []

    @property
    def cards(self) -> Held:
        """A slice counts as its part of a whole card's compute."""
        parts = [(gpu_fraction(profile), it) for (_, profile), it in self.models.items()]
        held, total = sum(size * it.held for size, it in parts), sum(size * it.total for size, it in parts)
        return Held(round(held, 3), round(total, 3))

    @property
    def nodes(self) -> int:
        return self.runtimes.total()

    @property
    def kinds(self) -> list[str]:
        return sorted({*self.runtimes, *["kubernetes"] * bool(self.agent)})

    @property
    def load(self) -> float | None:
        """As the scheduler's thresholds take it."""
        shares = (self.gpus.share, self.cpus.share, self.memory_mib.share)
        return max((share for share in shares if share is not None), default=None)


def visible_clusters(actor: Actor) -> QuerySet[Cluster]:
    require_user(actor)
    return Cluster.objects.prefetch_related("storages").order_by("name")


def cluster_names() -> list[str]:
    return list(Cluster.objects.order_by("name").values_list("name", flat=True))


def get_cluster(actor: Actor, name: str, *, field: str = "") -> Cluster:
    clusters = visible_clusters(actor)
    if "\0" not in name and (found := clusters.filter(name=name.strip().lower()).first()):
        return found
    raise NotFound(f"There is no cluster {quoted(name)}. {suggest(name, cluster_names())}", field=field)


def visible_moves(actor: Actor, *, cluster: str = "") -> QuerySet[Move]:
    moves = Move.objects.filter(job__project__in=allowed_projects(actor)).select_related("job", "task")
    return (moves.filter(Q(source=cluster) | Q(target=cluster)) if cluster else moves).order_by("-id")


def overviews(clusters: Sequence[Cluster]) -> list[Overview]:
    found = {cluster.pk: Overview(cluster) for cluster in clusters}
    ready = takes_jobs()
    nodes = Node.objects.filter(retired=False, agent__cluster__in=found).order_by()
    rows = nodes.values_list("agent__cluster", "runtime").annotate(
        cpu=Sum("cpu_milli", filter=ready, default=0),
        memory=Sum("memory_mib", filter=ready, default=0),
        count=Count("id"),
        ready_count=Count("id", filter=ready),
    )
    for pk, runtime, cpu, memory, count, ready_count in rows:
        each = found[pk]
        each.runtimes[runtime] = count
        each.ready += ready_count
        each.cpus.total += cpu / WHOLE
        each.memory_mib.total += memory
    of_node = Q(node__agent__cluster__in=found)
    members = Member.objects.filter(of_node, takes_jobs("node__"), released=False).order_by()
    for pk, cpu, memory in members.values_list("node__agent__cluster").annotate(Sum("cpu_milli"), Sum("memory_mib")):
        found[pk].cpus.held, found[pk].memory_mib.held = cpu / WHOLE, memory
    usable = USABLE & takes_jobs("node__")
    devices = Device.objects.filter(of_node, present=True, node__retired=False).order_by("model", "mig_profile")
    for pk, model, profile, total, milli in devices.values_list(
        "node__agent__cluster", "model", "mig_profile"
    ).annotate(total=Count("id", filter=usable), milli=Sum("claimed_milli", filter=usable, default=0)):
        found[pk].models[model, profile] = Held(milli / WHOLE, total)
        found[pk].gpus.held += milli / WHOLE
        found[pk].gpus.total += total
    running = dict(Attempt.objects.filter(ended_at=None).order_by().values_list("cluster").annotate(Count("id")))
    for each in found.values():
        each.running = running.get(each.cluster.name, 0)
    _add_kubernetes(found)
    return list(found.values())


def _add_kubernetes(found: dict[int, Overview]) -> None:
    """What other people's pods hold is not the pool's to give, so it is in no total."""
    for agent in Agent.objects.filter(kubernetes=True, revoked_at=None, cluster__in=found):
        found[agent.cluster_id].agent = agent
    nodes = Node.objects.filter(retired=False, agent__cluster__in=found).exclude(others={}).order_by()
    loads = defaultdict(list)
    for node in nodes.only("cpu_milli", "memory_mib", "others").annotate(
        cluster_id=F("agent__cluster"), is_ready=ExpressionWrapper(takes_jobs(), BooleanField())
    ):
        loads[node.cluster_id].append(node.others)
        if node.is_ready:
            found[node.cluster_id].cpus.total -= (node.cpu_milli - node.cpu_milli_left) / WHOLE
            found[node.cluster_id].memory_mib.total -= node.memory_mib - node.memory_mib_left
    for pk, its in loads.items():
        found[pk].others = amounts_of(its)
