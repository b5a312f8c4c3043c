"""Keeps each agent to its own names. That of the Kubernetes cluster `east` has every name that begins with `east.`"""

import re

from django.db import connection
from django.db.models import Q

from agents.protocol import Inventory
from projects.errors import Forbidden, Invalid, NameTaken
from scheduler.inventory.models import Agent, Cluster, Node

_CLUSTER_NAME = r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?"


def require_free_for_host(cluster: Cluster, name: str) -> None:
    _one_at_a_time()
    taken_by_fleet = Node.objects.filter(name=name, retired=False, agent__simulated=True).exists()
    enrolled = Agent.objects.filter(revoked_at=None)
    if taken_by_fleet or enrolled.filter(name=name).exists():
        raise NameTaken(f"A host named {name} is enrolled. Give another --name, or revoke that agent in the admin.")
    if enrolled.filter(kubernetes=True, name=(first := name.partition(".")[0])).exists():
        raise NameTaken(f"Names that begin with {first}. are the Kubernetes cluster {first}'s. Give another --name.")
    if enrolled.filter(kubernetes=True, cluster=cluster).exists():
        raise Forbidden(f"{cluster} is a Kubernetes cluster, which no host can join. Use a token for another cluster.")


def cluster_for_kubernetes(of_token: Cluster, name: str) -> Cluster:
    """Hosts join the default cluster, and no gang could span them and pods, so its tokens lead to the named one."""
    _one_at_a_time()
    cluster = of_token
    if of_token.name == "default":
        if name == "default" or not re.fullmatch(_CLUSTER_NAME, name):
            raise Invalid("Give the cluster a --name of up to 40 small letters, digits and hyphens, but not default.")
        cluster = Cluster.objects.get_or_create(name=name)[0]
    advice = "Give another --name." if cluster != of_token else "Use a token for a new cluster."
    enrolled = Agent.objects.filter(revoked_at=None)
    if other := enrolled.filter(cluster=cluster).first():
        if other.kubernetes:
            raise NameTaken(f"The cluster {cluster} has its agent. To replace that, revoke it in the admin. {advice}")
        raise NameTaken(f"The cluster {cluster} has hosts, and Kubernetes needs one of its own. {advice}")
    within = Q(name=cluster.name) | Q(name__startswith=f"{cluster.name}.")
    if holder := enrolled.filter(within).first() or Node.objects.filter(within, retired=False).first():
        raise NameTaken(f"The nodes of {cluster} would share their names with the host {holder}. {advice}")
    return cluster


def may_enrol_again(agent: Agent) -> bool:
    """An agent that has yet to reach its cluster has nowhere to keep its credentials, and loses them with its pod."""
    return agent.kubernetes and not agent.revoked_at and not agent.holder


def require_own(agent: Agent, name: str, inventory: Inventory) -> None:
    if not name.startswith(f"{agent.name}."):
        raise Forbidden(f"This agent speaks only for nodes whose names begin with {agent.name} and a dot.")
    if inventory.mig_cards or not all(gpu.uuid.startswith(f"{name}:") and not gpu.card for gpu in inventory.gpus):
        raise Forbidden(f"The devices of a Kubernetes node are numbered slots, such as {name}:gpu:0.")


def require_no_slot(inventory: Inventory) -> None:
    """A host that listed another cluster's slot as its GPU would keep that node out of the pool."""
    firsts = {gpu.uuid.partition(".")[0] for gpu in inventory.gpus}
    if owner := Agent.objects.filter(kubernetes=True, revoked_at=None, name__in=firsts).first():
        raise Forbidden(f"Devices whose names begin with {owner}. are those of the Kubernetes cluster {owner}.")


def _one_at_a_time() -> None:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended('gpuyard.enrolment', 0))")
