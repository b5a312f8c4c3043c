"""What operators do to clusters."""

from collections.abc import Sequence
from typing import Any

from django.db import transaction

from billing.models import Rate
from projects.access import require_operator
from projects.actor import Actor
from projects.audit import record
from projects.errors import InUse, Invalid, NameTaken, quoted
from projects.models import Storage
from projects.services.records import delete_setting, save_setting
from scheduler import nudges
from scheduler.clusters.models import Move
from scheduler.inventory.models import Cluster
from scheduler.inventory.services import default_cluster
from scheduler.jobs.models import Attempt, Job
from scheduler.jobs.states import UNENDED


@transaction.atomic
def save_cluster(
    *, actor: Actor, cluster: Cluster, storages: Sequence[Storage] | None = None, **changes: Any
) -> Cluster:
    """Creates or changes a cluster."""
    require_operator(actor)
    for field, value in changes.items():
        setattr(cluster, field, value)
    if Cluster.objects.filter(name=cluster.name).exclude(pk=cluster.pk).exists():
        raise NameTaken(f"There is a cluster named {quoted(cluster.name)}. Choose another name.", field="name")
    old_name = Cluster.objects.filter(pk=cluster.pk).exclude(name=cluster.name).values_list("name", flat=True).first()
    save_setting(actor=actor, item=cluster, changed=list(changes))
    if old_name:
        _rename(old_name, cluster.name)
    if storages is not None and set(storages) != set(cluster.storages.all()):
        cluster.storages.set(storages)
        record(actor, "cluster.storages_set", target=cluster, storages=sorted(map(str, storages)))
    nudges.ask_for_tick()
    return cluster


@transaction.atomic
def delete_cluster(*, actor: Actor, cluster: Cluster) -> None:
    require_operator(actor)
    if agents := list(cluster.agents.filter(revoked_at=None).order_by("name").values_list("name", flat=True)[:4]):
        names = ", ".join(agents[:3]) + " and others" * (len(agents) > 3)
        raise InUse(f"{cluster} is not empty. In the admin, revoke its agents or give them another cluster: {names}.")
    if obstacle := _named_by_job(cluster.name):
        raise InUse(f"{obstacle} Cancel it first, or wait until it has ended.")
    if cluster.agents.exists():  # Revoked ones stay, for the history of their nodes.
        other = Cluster.objects.exclude(pk=cluster.pk).order_by("id").first() or default_cluster()
        cluster.agents.update(cluster=other)
    delete_setting(actor=actor, item=cluster)


def _rename(old: str, new: str) -> None:
    # Rates go by the name, so either name would change the price of time that is not posted yet.
    priced = Rate.objects.filter(cluster__in=(old, new)).values_list("cluster", flat=True).first()
    if obstacle := (f"Rates name the cluster {priced}." if priced else _named_by_job(old)):
        raise Invalid(f"{obstacle} Keep the name, or add a new cluster.", field="name")
    Attempt.objects.filter(cluster=old).update(cluster=new)
    Move.objects.filter(source=old).update(source=new)
    Move.objects.filter(target=old).update(target=new)


def _named_by_job(name: str) -> str:
    unfinished = Job.objects.filter(state__in=UNENDED)
    job = unfinished.filter(spec__placement__clusters__contains=[name]).values_list("id", flat=True).first()
    return f"Job {job} names the cluster {name}." if job else ""
