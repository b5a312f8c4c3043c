"""Every node and GPU, with who holds it and how busy it is. It makes few objects, as a pool may have 10,000 GPUs."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db.models import F
from django.utils import timezone

from projects.access import allowed_projects, require_user
from projects.actor import Actor
from scheduler.core.types import WHOLE
from scheduler.idle.activity import BUSY_FROM
from scheduler.inventory.models import Device, Node, NodeState, state_of
from scheduler.inventory.slices import slice_weights
from scheduler.inventory.telemetry import FRESH_FOR
from scheduler.jobs.models import Claim, Member


class Owner(NamedTuple):
    id: int
    slug: str
    team: str | None


class Holder(NamedTuple):
    """A job's part of a node. Of a project that the reader may not see, it has no `owner` and no `job_id`."""

    owner: Owner | None
    job_id: int | None
    cpu_milli: int
    memory_mib: int


@dataclass(slots=True)
class Gpu:
    """A whole GPU, or a MIG slice. `weight` is its part of a card."""

    id: int
    index: int
    model: str
    mig_profile: str
    is_out: bool
    load: float | None
    temperature_c: float | None
    claims: list[tuple[int, Holder]]
    held: float
    weight: float = 1.0
    is_taken: bool = False  # by a pod that is not the pool's

    @property
    def is_free(self) -> bool:
        return not (self.held or self.is_out or self.is_taken)

    @property
    def is_idle(self) -> bool:
        return self.held > 0 and self.load is not None and self.load < BUSY_FROM


@dataclass(slots=True)
class Host:
    id: int
    name: str
    state: NodeState
    reason: str
    simulated: bool
    degraded: bool
    is_held_back: bool
    rack: str
    cluster: str
    cpu_milli_free: int
    memory_mib_free: int
    gpus: list[Gpu] = field(default_factory=list)
    holders: list[Holder] = field(default_factory=list)
    gpus_out: int = 0
    gpu_trouble: str = ""  # of one of those
    is_ready: bool = True
    has_slots: bool = False  # Kubernetes does not say which card a slice is of

    @property
    def needs_attention(self) -> bool:
        return not self.is_ready or self.degraded or self.gpus_out > 0

    @property
    def free_gpus(self) -> list[Gpu]:
        return [gpu for gpu in self.gpus if gpu.is_free] if self.is_ready else []

    @property
    def models(self) -> str:
        return ", ".join(sorted({gpu.model for gpu in self.gpus}))


def survey(actor: Actor, node_id: int | None = None) -> list[Host]:
    """The pool, or one node of it, by name."""
    require_user(actor)
    hosts, readings = _hosts(node_id)
    claims = _claims(actor, hosts, node_id)
    devices = Device.objects.filter(**_on("node", node_id)).exclude(present=False, missing=False)
    columns = "id", "node", "uuid", "index", "model", "mig_profile", "missing", "out_of_service", "fault", "recut"
    sliced = set()
    for pk, on, uuid, index, model, profile, missing, withdrawn, fault, recut, taken in devices.values_list(
        *columns, "taken"
    ):
        if (host := hosts.get(on)) is None:
            continue
        own = claims.get(pk, [])
        held = sum(milli for milli, _ in own) / WHOLE if own else 0
        load, temperature_c = readings.get((on, uuid), (None, None))
        is_out = bool(missing or withdrawn or fault or recut)
        host.gpus.append(
            Gpu(pk, index, model, profile, is_out, load, temperature_c, own, held, is_taken=taken and not own)
        )
        if is_out:
            host.gpus_out += 1
            host.gpu_trouble = Device(missing=missing, out_of_service=withdrawn, fault=fault, recut=recut).reason
        if profile:
            sliced.add(on)
    for on in sliced:
        _weigh_slices(hosts[on])
    return sorted(hosts.values(), key=lambda host: _in_natural_order(host.name))


def _hosts(node_id: int | None) -> tuple[dict[int, Host], dict[tuple[int, str], tuple[Any, Any]]]:
    nodes = Node.objects.filter(retired=False, **_on("id", node_id)).order_by()
    rows = nodes.values(
        *("id", "name", "runtime", "rack", "cpu_milli", "memory_mib", "last_seen_at"),
        *("lost", "fault", "draining", "cordoned", "note", "degraded", "closed", "others"),
        cluster=F("agent__cluster__name"),
        readings=F("telemetry__gpus"),
    )
    hosts, readings, fresh_since = {}, {}, timezone.now() - FRESH_FOR
    for row in rows:
        pk, state = (
            row["id"],
            state_of(row["lost"], row["fault"], row["draining"], bool(row["cordoned"] or row["closed"])),
        )
        hosts[pk] = Host(
            id=pk,
            name=row["name"],
            state=state,
            reason=" ".join(filter(None, [row["fault"], row["closed"], row["note"]])),
            simulated=row["runtime"] == "simulated",
            degraded=row["degraded"],
            is_held_back=row["draining"] or row["cordoned"],
            rack=row["rack"],
            cluster=row["cluster"],
            cpu_milli_free=row["cpu_milli"] - row["others"].get("cpu_milli", 0),
            memory_mib_free=row["memory_mib"] - row["others"].get("memory_mib", 0),
            is_ready=state == NodeState.READY,
            has_slots=row["runtime"] == "kubernetes",
        )
        if row["last_seen_at"] >= fresh_since:
            for gpu in row["readings"] or ():
                readings[pk, gpu["uuid"]] = gpu.get("utilisation"), gpu.get("temperature_c")
    return hosts, readings


def _claims(actor: Actor, hosts: dict[int, Host], node_id: int | None) -> dict[int, list[tuple[int, Holder]]]:
    """By device. This is where other projects' jobs lose their details, so no page can show them."""
    owners = {row[0]: Owner(*row) for row in allowed_projects(actor).values_list("id", "slug", "team__slug")}
    members = Member.objects.filter(released=False, **_on("node", node_id)).order_by()
    holders = {}
    for pk, on, job_id, project_id, cpu_milli, memory_mib in members.values_list(
        "id", "node", "attempt__job", "attempt__job__project", "cpu_milli", "memory_mib"
    ):
        if host := hosts.get(on):
            owner = owners.get(project_id)
            holders[pk] = Holder(owner, job_id if owner else None, cpu_milli, memory_mib)
            host.holders.append(holders[pk])
            host.cpu_milli_free -= cpu_milli
            host.memory_mib_free -= memory_mib
    claims = defaultdict(list)
    live = Claim.objects.filter(released_at=None, **_on("member__node", node_id)).order_by()
    for member_id, device_id, milli in live.values_list("member", "device", "milli"):
        if holder := holders.get(member_id):
            claims[device_id].append((milli, holder))
    return claims


def _on(path: str, node_id: int | None) -> dict[str, int]:
    return {} if node_id is None else {path: node_id}


def _weigh_slices(host: Host) -> None:
    slices = [gpu for gpu in host.gpus if gpu.mig_profile]
    weights = slice_weights([(None if host.has_slots else gpu.index, gpu.mig_profile) for gpu in slices])
    for gpu, weight in zip(slices, weights, strict=True):
        gpu.weight = weight


def _in_natural_order(name: str) -> str:
    """`gpu-2` comes before `gpu-10`."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name)
