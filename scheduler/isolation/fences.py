"""The ceilings and network rules that a Kubernetes cluster's agent copies into the projects' namespaces."""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache

from django.db.models import CharField, Func, Value
from django.utils import timezone

from agents.protocol import Ceiling, FencesReply
from projects.errors import Forbidden
from projects.models import Project
from scheduler.core.amounts import counts_as
from scheduler.core.quotas import Account, Quotas
from scheduler.core.types import WHOLE
from scheduler.inventory.models import Agent, Device
from scheduler.isolation.rules import network_rules
from scheduler.jobs.models import Member
from scheduler.sharing.loading import load_accounts

PAST_KEPT_S = 600  # An agent asks every few seconds, and the answer may take a search through old jobs.
# The models under each kind of slot and MIG profile. With NVIDIA's single strategy, the kind `gpu` holds slices.
_Slots = dict[str, dict[str, set[str]]]


def fences_for(agent: Agent, slugs: Collection[str], server_url: str) -> FencesReply:
    if not agent.kubernetes:
        raise Forbidden("Only the agent of a Kubernetes cluster builds fences. A host gets its rules as it syncs.")
    now_s = timezone.now().timestamp()
    asked = dict(Project.objects.filter(slug__in=slugs).values_list("id", "slug"))
    live = set(Member.objects.filter(node__agent=agent, released=False).values_list("attempt__job__project", flat=True))
    period = int(now_s // PAST_KEPT_S)
    hosted = {pk: slug for pk, slug in asked.items() if pk in live or has_hosted(agent.pk, pk, period)}
    if not hosted:
        return FencesReply()
    slots = _slots_of(agent)
    models = frozenset(model for profiles in slots.values() for names in profiles.values() for model in names)
    quotas = Quotas(*load_accounts(models), now_s)
    return FencesReply(
        ceilings={slug: _ceiling(quotas.accounts(slug), slots) for slug in hosted.values()},
        network=network_rules(hosted, server_url),
    )


@lru_cache(maxsize=20_000)
def has_hosted(agent_id: int, project_id: int, period: int) -> bool:
    return Member.objects.filter(node__agent=agent_id, attempt__job__project=project_id).exists()


def _slots_of(agent: Agent) -> _Slots:
    devices = Device.objects.filter(node__agent=agent, node__retired=False, present=True).order_by()
    kind = Func("uuid", Value(":"), Value(2), function="split_part", output_field=CharField())  # as in `slot_name`
    slots: _Slots = {}
    for name, profile, model in devices.annotate(kind=kind).values_list("kind", "mig_profile", "model").distinct():
        slots.setdefault(name, {}).setdefault(profile, set()).add(model)
    slots.setdefault("gpu", {"": set()})  # A ceiling holds before the first GPU has come, too.
    return slots


def _ceiling(accounts: Sequence[Account], slots: _Slots) -> Ceiling:
    """A team's ceiling counts whole, as any one of its projects may take all of it."""

    def lowest(kind: str) -> int | None:
        return min((most for it in accounts for what, most in it.ceilings.items() if what.kind == kind), default=None)

    def most(profile: str, models: Collection[str]) -> float:
        return min((_most_gpus(account, profile, models) for account in accounts), default=math.inf)

    milli = {kind: sum(most(*entry) for entry in profiles.items()) for kind, profiles in slots.items()}
    devices = {kind: math.ceil(amount / WHOLE) for kind, amount in milli.items() if amount < math.inf}
    return Ceiling(devices=devices, cpu_milli=lowest("cpus"), memory_mib=lowest("memory"))


def _most_gpus(account: Account, profile: str, models: Collection[str]) -> float:
    """Kubernetes counts GPUs whatever their model, so ceilings on models add up, and only if they cover them all."""
    ceilings = {it: most for it, most in account.ceilings.items() if it.kind == "gpus" and it.mig_profile == profile}
    tightest = {
        min((it for it in ceilings if counts_as(it, model, profile)), key=ceilings.__getitem__, default=None)
        for model in models
    }
    by_model = sum(math.inf if it is None else ceilings[it] for it in tightest) if models else math.inf
    return min([by_model, *(most for it, most in ceilings.items() if it.models is None)])
