import logging
import shlex
from collections.abc import Collection
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from redis import RedisError

from agents.protocol import Credentials, Inventory
from projects.access import require_operator
from projects.actor import Actor
from projects.audit import record
from projects.authority import authority_pem, pin_options
from projects.crypto import digest, new_token
from projects.errors import Forbidden, NameTaken, Unauthenticated
from projects.models import Storage
from scheduler import nudges
from scheduler.errors import GpuElsewhere
from scheduler.inventory import broker, names, upkeep
from scheduler.inventory.models import Agent, Cluster, Device, EnrolmentToken, Node

log = logging.getLogger(__name__)

ENROLMENT_LASTS = timedelta(hours=24)


def default_cluster() -> Cluster:
    return Cluster.objects.get_or_create(name="default")[0]


@transaction.atomic
def create_enrolment_token(*, actor: Actor, cluster: Cluster | None = None) -> tuple[EnrolmentToken, str]:
    require_operator(actor)
    value = new_token("gye_")
    token = EnrolmentToken.objects.create(
        digest=digest(value), cluster=cluster or default_cluster(), expires_at=timezone.now() + ENROLMENT_LASTS
    )
    record(actor, "enrolment_token.created", target=token, cluster=token.cluster.name)
    return token, value


def join_command(server_url: str, token: str) -> str:
    return shlex.join(
        ["gpuyard-agent", "join", "--server", server_url.rstrip("/"), *pin_options(server_url), "--token", token]
    )


@transaction.atomic
def enrol_agent(
    *, token: str, name: str, server_url: str, address: str | None, kubernetes: bool = False
) -> Credentials:
    usable = EnrolmentToken.objects.filter(digest=digest(token), expires_at__gt=timezone.now())
    enrolment = usable.select_for_update().first()
    if enrolment is None or (enrolment.used_by and not (kubernetes and names.may_enrol_again(enrolment.used_by))):
        raise Unauthenticated("The enrolment token is wrong, used or expired. An operator makes one on the Nodes page.")
    if enrolment.used_by:
        cluster = enrolment.used_by.cluster
    elif kubernetes:
        cluster = names.cluster_for_kubernetes(enrolment.cluster, name)
    else:
        names.require_free_for_host(cluster := enrolment.cluster, name)
    name = cluster.name if kubernetes else name
    actor = Actor(name=f"agent:{name}", address=address)
    agent, credentials = _issue_credentials(actor, name, cluster, server_url, simulated=False, kubernetes=kubernetes)
    # One that is not in touch yet may use its token again, but nobody may use that of an earlier agent of its name.
    spent = EnrolmentToken.objects.filter(used_by=agent, expires_at__gt=timezone.now())
    spent.exclude(pk=enrolment.pk).update(expires_at=timezone.now())
    enrolment.used_by = agent
    enrolment.save(update_fields=["used_by"])
    return credentials


@transaction.atomic
def register_agent(*, actor: Actor, name: str, server_url: str, simulated: bool = False) -> Credentials:
    """Enrol without a token, or give an agent of this name new credentials. For agents that the server starts."""
    require_operator(actor)
    known = Agent.objects.filter(name=name).first()
    return _issue_credentials(actor, name, known.cluster if known else default_cluster(), server_url, simulated)[1]


@transaction.atomic
def revoke_agent(*, actor: Actor, agent: Agent) -> None:
    """Shut a host out. Its node leaves the pool, and its jobs are requeued once it counts as lost."""
    require_operator(actor)
    _lock_nodes_of(agent.name)
    Agent.objects.filter(pk=agent.pk).update(revoked_at=timezone.now())
    agent.nodes.update(retired=True)
    record(actor, "agent.revoked", target=agent)
    transaction.on_commit(_update_broker)


@transaction.atomic
def declare_storage(*, actor: Actor, name: str, path: str, agent_name: str) -> Storage:
    """Declare a folder that only the named agent's host reaches, or note that it has moved."""
    require_operator(actor)
    storage, created = Storage.objects.get_or_create(name=name, defaults={"path": path, "everywhere": False})
    if created or storage.path != path:
        storage.path = path
        storage.save(update_fields=["path"])
        record(actor, "storage.created" if created else "storage.changed", target=storage, path=path)
    Agent.objects.get(name=agent_name).storages.add(storage)
    return storage


@transaction.atomic
def retire_simulated_nodes(*, actor: Actor, keep: Collection[str] = ()) -> None:
    require_operator(actor)
    if count := Node.objects.filter(agent__simulated=True, retired=False).exclude(name__in=keep).update(retired=True):
        record(actor, "node.retired", target=f"{count} simulated nodes")


@transaction.atomic
def change_node(*, actor: Actor, node: Node, **changes: Any) -> None:
    """Sets `rack`, `fabric`, `degraded` or `draining`, and leaves alone what the agent is reporting meanwhile."""
    require_operator(actor)
    if "draining" in changes:
        (upkeep.drain_node if changes.pop("draining") else upkeep.return_node)(actor=actor, node=node)
    if changes:
        Node.objects.filter(pk=node.pk).update(**changes)
        record(actor, "node.changed", target=node, values=changes)
        nudges.ask_for_tick()


@transaction.atomic
def record_inventory(agent: Agent, name: str, inventory: Inventory) -> Node:
    """Create or refresh an agent's node, and return it locked. Live claims stay, even on GPUs that have gone."""
    _require_allowed(agent, name, inventory)
    facts = inventory.model_dump(
        exclude={"gpus", "storage_paths", *(name for name in ("rack", "fabric") if not getattr(inventory, name))}
    )
    node, created = Node.objects.select_for_update(no_key=True).get_or_create(
        name=name, defaults={"agent": agent, **facts}
    )
    if node.agent_id != agent.pk and not (node.retired and node.lost):
        raise NameTaken(f"Another agent has a node named {name}.")
    if (created or node.retired) and not Agent.objects.filter(pk=agent.pk, revoked_at=None).exists():
        raise Unauthenticated("This agent is revoked.")  # since its token was checked
    for field, value in facts.items():
        setattr(node, field, value)
    node.agent, node.retired = agent, False
    node.save()
    if agent.kubernetes and agent.storage_paths != (paths := inventory.storage_paths or []):
        agent.storage_paths = paths
        agent.save(update_fields=["storage_paths"])
    if _record_devices(node, inventory) or created:
        action = "node.joined" if created else "node.changed"
        record(Actor(name=f"agent:{agent.name}"), action, target=node, gpus=len(inventory.gpus))
    nudges.ask_for_tick()
    return node


def _lock_nodes_of(agent_name: str) -> None:
    """Before the agent's own row is changed, as a sync takes the two in that order."""
    nodes = Node.objects.filter(agent__name=agent_name).order_by("id")
    list(nodes.select_for_update(no_key=True, of=["self"]).values_list("id"))


def _require_allowed(agent: Agent, name: str, inventory: Inventory) -> None:
    if agent.simulated != (inventory.runtime == "simulated"):
        raise Forbidden("Simulated nodes come only from a simulated fleet, and real ones only from a host's agent.")
    if agent.kubernetes != (inventory.runtime == "kubernetes"):
        raise Forbidden("Kubernetes nodes come only from an agent that has enrolled with `gpuyard-agent kubernetes`.")
    if agent.kubernetes:
        names.require_own(agent, name, inventory)
    elif not agent.simulated and name != agent.name:
        raise Forbidden(f"This agent speaks only for the node {agent.name}.")
    elif any(":" in gpu.uuid for gpu in inventory.gpus):
        names.require_no_slot(inventory)
    if inventory.runtime not in ("docker", "kubernetes") and not settings.GPUYARD_TRIAL:
        raise Forbidden(f"The {inventory.runtime} runtime is for trials only. Install Docker on this host.")


def _record_devices(node: Node, inventory: Inventory) -> bool:
    """Returns whether the set of devices changed."""
    listed = {gpu.uuid: gpu for gpu in inventory.gpus}
    for device in Device.objects.filter(uuid__in=listed).exclude(node=node).select_related("node"):
        if device.claimed_milli or (device.present and not (device.node.lost or device.node.retired)):
            raise GpuElsewhere(f"The GPU {device.uuid} belongs to the node {device.node}. Run one agent on each host.")
    before = set(node.devices.filter(present=True).values_list("uuid", flat=True))
    node.devices.exclude(uuid__in=listed).update(present=False, fault="")
    if not node.simulated and node.runtime != "kubernetes":  # whose slots are only a count
        cards = {gpu.card or gpu.uuid for gpu in inventory.gpus} | {card.uuid for card in inventory.mig_cards}
        _miss_vanished(node, before - listed.keys(), cards)
    Device.objects.bulk_create(
        [Device(node=node, **gpu.model_dump()) for gpu in listed.values()],
        update_conflicts=True,
        unique_fields=["uuid"],
        update_fields=["node", "index", "model", "memory_mib", "mig_profile", "numa", "card", "present", "missing"],
    )
    if new := listed.keys() - before:
        _pass_on_reasons(node, new)
    return before != listed.keys()


def _pass_on_reasons(node: Node, new: set[str]) -> None:
    """A card that is out of service stays out when it is cut another way."""
    for old in node.devices.filter(present=False).exclude(out_of_service=""):
        card = old.card or old.uuid
        heirs = node.devices.filter(Q(card=card) | Q(uuid=card), uuid__in=new)
        if heirs.update(out_of_service=old.out_of_service, cordoned=old.cordoned):
            old.out_of_service, old.cordoned = "", False
            old.save(update_fields=["out_of_service", "cordoned"])


def _miss_vanished(node: Node, gone: set[str], cards: set[str]) -> None:
    """A device whose card still answers has only been cut another way."""
    node.devices.filter(Q(card__in=cards) | Q(uuid__in=cards), missing=True).update(missing=False)
    for device in node.devices.filter(uuid__in=gone):
        if (device.card or device.uuid) not in cards:
            device.missing = True
            device.save(update_fields=["missing"])
            actor = Actor(name=f"agent:{node.name}")
            record(actor, "gpu.failed", target=device, node=node.name, code="vanished", reason=device.reason)


def _issue_credentials(
    actor: Actor, name: str, cluster: Cluster, server_url: str, simulated: bool, kubernetes: bool = False
) -> tuple[Agent, Credentials]:
    token, password = new_token("gya_"), new_token("")
    _lock_nodes_of(name)
    agent, _ = Agent.objects.update_or_create(
        name=name,
        defaults={
            "cluster": cluster,
            "simulated": simulated,
            "token_digest": digest(token),
            "broker_digest": digest(password),
            "enrolled_at": timezone.now(),
            "revoked_at": None,
            "kubernetes": kubernetes,
            "storage_paths": None,
            "holder": "",
            "problems": [],
            "reported_at": None,
        },
    )
    agent.nodes.update(sequence=0)
    record(actor, "agent.enrolled", target=agent, cluster=cluster.name)
    transaction.on_commit(_update_broker)
    return agent, Credentials(
        name=name,
        server=server_url.rstrip("/"),
        token=token,
        broker_url=broker.url_for(agent, password, server_url),
        authority=authority_pem() if server_url.startswith("https://") else "",
        broker_authority=broker.authority_pem(),
        key_prefix=broker.key_prefix(agent.pk),
        queue=broker.AGENT_QUEUE,
    )


def _update_broker() -> None:
    try:
        broker.restore_users()
    except RedisError as error:
        log.warning("Redis's users are not updated yet; a chore will try again: %s", error)
