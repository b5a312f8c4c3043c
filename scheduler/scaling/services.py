"""An operator's changes to node pools."""

from collections.abc import Sequence
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from projects import changes
from projects.access import require_operator
from projects.actor import Actor
from projects.audit import record
from projects.crypto import encrypt
from projects.errors import InUse, Invalid, NotFound, quoted, suggest, validate
from projects.queries import storages_named
from projects.services.records import save_named
from projects.webhooks.destinations import allowed_addresses, parse_url
from projects.webhooks.signing import new_secret
from scheduler.inventory.models import Cluster, Node
from scheduler.inventory.services import default_cluster
from scheduler.scaling import machines
from scheduler.scaling.models import GOING, Joining, Mode, NodePool, Stage
from scheduler.scaling.providers import program_path
from scheduler.scaling.queries import usual_joining

MOST_POOLS = 100
FIXED = ("name", "cluster", "joining")
_DESCRIPTION = {"gpus", "gpu_model", "gpu_memory_gib", "cuda_version", "cpus", "memory_gib", "simulated"}


@transaction.atomic
def create_pool(*, actor: Actor, cluster: str = "", **values: Any) -> tuple[NodePool, str]:
    """Also gives the webhook's secret, if it has one, which is not shown again. Storages and hosts go by name."""
    require_operator(actor)
    if NodePool.objects.count() >= MOST_POOLS:
        raise Invalid(f"There are {MOST_POOLS} node pools, which is the most. Delete one.")
    clusters = {it.name: it for it in Cluster.objects.all()}
    if cluster and cluster not in clusters:
        raise Invalid(f"There is no cluster {quoted(cluster)}. {suggest(cluster, clusters)}", field="cluster")
    pool = NodePool(cluster=clusters[cluster] if cluster else default_cluster())
    _check_joining(pool.cluster, values.setdefault("joining", usual_joining(pool.cluster)))
    return pool, _save(actor, "created", pool, values)


@transaction.atomic
def change_pool(*, actor: Actor, pool: NodePool, **values: Any) -> tuple[NodePool, str]:
    """Also gives a secret, if the pool had no webhook before."""
    pool = _lock(actor, pool)
    for name in FIXED:
        if values.pop(name, None) not in (None, str(getattr(pool, name))):
            raise Invalid("It cannot be changed. Make another pool.", field=name)
    if values.get("program") or values.get("url"):  # The one takes the other's place.
        values = {"program": "", "url": ""} | values
    lists = {name: values.pop(name) for name in ("storages", "hosts") if name in values}
    values = {name: value for name, value in values.items() if getattr(pool, name) != value}
    if values.keys() & _DESCRIPTION:
        pool.sample = None
    if values.keys() & {"program", "url", *_DESCRIPTION}:
        _forgive(pool)
    if "mode" in values:
        pool.status, pool.verdict, pool.obstacle, pool.awaited_by, pool.scaled_at = "", "", "", [], None
    secret = _save(actor, "changed", pool, values | lists)
    pool.machines.filter(ended_at=None).update(hourly_cost=pool.hourly_cost)
    return pool, secret


@transaction.atomic
def replace_secret(*, actor: Actor, pool: NodePool) -> str:
    pool = _lock(actor, pool)
    if not pool.url:
        raise Invalid("This pool's provider is no webhook, so it has no secret.")
    pool.ciphertext = encrypt(secret := new_secret())
    pool.save(update_fields=["ciphertext"])
    record(actor, "node_pool.secret_replaced", target=pool)
    return secret


@transaction.atomic
def retry_provider(*, actor: Actor, pool: NodePool) -> None:
    pool = _lock(actor, pool)
    _forgive(pool)
    pool.save()
    record(actor, "node_pool.retried", target=pool)
    changes.announce(changes.POOL)


@transaction.atomic
def forget_machine(*, actor: Actor, pool: NodePool, machine_id: int) -> None:
    """For a node that has gone, though its provider cannot say so."""
    pool = _lock(actor, pool)
    if (machine := machines.live_machines(pool).filter(pk=machine_id).first()) is None:
        raise NotFound(f"The node pool {pool} has no node {machine_id}.")
    if machine.stage not in GOING:
        raise InUse(f"The node {machine} is not being released. Only one that is can be marked as gone.")
    machines.has_gone(machine)
    record(actor, "node_pool.node_forgotten", target=pool, node=machine.name)
    changes.announce(changes.POOL)


@transaction.atomic
def delete_pool(*, actor: Actor, pool: NodePool) -> None:
    """Known hosts and Kubernetes nodes stay as they are."""
    pool = _lock(actor, pool)
    live = machines.live_machines(pool)
    if (live if pool.joining == Joining.ENROL else live.exclude(stage=Stage.UP)).exists():
        raise InUse(
            f"The node pool {pool} still has nodes that nobody else would release. "
            "Make it automatic with a maximum of 0, and delete it once they have gone."
        )
    record(actor, "node_pool.deleted", target=pool)
    pool.delete()
    changes.announce(changes.POOL)


def _lock(actor: Actor, pool: NodePool) -> NodePool:
    require_operator(actor)
    if (locked := machines.lock_pool(pool.pk)) is None:
        raise NotFound(f"The node pool {pool} has been deleted.")
    return locked


def _forgive(pool: NodePool) -> None:
    pool.failures, pool.resting_until, pool.fault, pool.fix = 0, None, "", ""
    pool.machines.filter(ended_at=None).update(due_at=timezone.now(), tries=0)


def _save(actor: Actor, verb: str, pool: NodePool, values: dict[str, Any]) -> str:
    storages, hosts = values.pop("storages", None), values.pop("hosts", None)
    for name, value in values.items():
        setattr(pool, name, value)
    validate(pool)
    _check(pool)
    if values.get("program"):
        program_path(pool.program)
    if values.get("url"):
        allowed_addresses(parse_url(pool.url))
    secret = new_secret() if pool.url and not pool.ciphertext else ""
    pool.ciphertext = encrypt(secret) if secret else pool.ciphertext if pool.url else ""
    save_named(pool, field="name")
    if storages is not None:
        if storages and pool.joining == Joining.LABEL:
            raise Invalid("Kubernetes nodes reach what their cluster does. Give it the storage.", field="storages")
        pool.storages.set(storages_named(storages))
    if hosts is not None:
        pool.hosts.set(_hosts(pool, hosts))
    if pool.joining == Joining.POWER and not pool.hosts.exists():
        raise Invalid("Name the hosts that it may power on and off.", field="hosts")
    # A webhook's path may be a secret of its own.
    shown = {name: parse_url(value).host if name == "url" and value else str(value) for name, value in values.items()}
    lists = {name: list(names) for name, names in (("storages", storages), ("hosts", hosts)) if names is not None}
    record(actor, f"node_pool.{verb}", target=pool, cluster=pool.cluster.name, values=shown | lists)
    changes.announce(changes.POOL)
    return secret


def _check(pool: NodePool) -> None:
    acts = pool.mode == Mode.AUTOMATIC
    tests = [
        (pool.min_nodes > pool.max_nodes, "min_nodes", "The minimum is above the maximum."),
        (pool.gpus and not pool.gpu_model.strip(), "gpu_model", "Name the model, such as NVIDIA H100 80GB HBM3."),
        (pool.program and pool.url, "url", "Give a program or a webhook, not both."),
        (acts and not (pool.program or pool.url), "mode", "An automatic pool needs a program or a webhook."),
        (acts and pool.simulated, "mode", "A pool of simulated nodes can only recommend."),
        (
            acts and pool.joining == Joining.ENROL and not settings.GPUYARD_PUBLIC_URL,
            "mode",
            "Set GPUYARD_PUBLIC_URL on the server first, since new hosts are told to join there.",
        ),
        (
            pool.monthly_cap is not None and not pool.hourly_cost,
            "monthly_cap",
            "A cap needs the nodes' hourly cost, which is zero.",
        ),
    ]
    if faults := [(field, message) for is_wrong, field, message in tests if is_wrong]:
        raise Invalid.of(faults)


def _check_joining(cluster: Cluster, joining: str) -> None:
    """Its provider would be paid for nodes that can never join."""
    if joining != Joining.LABEL and usual_joining(cluster) == Joining.LABEL:
        raise Invalid(f"No host can join the Kubernetes cluster {cluster}. Its nodes join by a label.", field="joining")
    if joining == Joining.LABEL and cluster.agents.filter(kubernetes=False, revoked_at=None).exists():
        raise Invalid(f"The cluster {cluster} has hosts, and only Kubernetes nodes have labels.", field="joining")


def _hosts(pool: NodePool, names: Sequence[str]) -> list[Node]:
    if names and pool.joining != Joining.POWER:
        raise Invalid("Only a pool that powers on known hosts has a list of them.", field="hosts")
    nodes = Node.objects.filter(agent__cluster=pool.cluster_id, agent__revoked_at=None)
    known = {node.name: node for node in nodes.only("name")}
    others = NodePool.objects.exclude(pk=pool.pk)
    taken = dict(others.values_list("hosts__name", "name"))
    taken |= dict(others.filter(machines__ended_at=None).values_list("machines__node__name", "name"))
    for name in names:
        if name not in known:
            lacks = f"No host {quoted(name)} has joined the cluster {pool.cluster}."
            raise Invalid(f"{lacks} {suggest(name, known)}", field="hosts")
        if name in taken:
            raise Invalid(f"The host {name} belongs to the node pool {taken[name]}.", field="hosts")
    return [known[name] for name in names]
