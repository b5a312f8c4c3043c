"""What the agent of a Kubernetes cluster tells of it: its problems, its nodes, and other people's load on them."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from agents.protocol import OUT_OF_TOUCH, ClusterReply, ClusterReport, NodeStatus, Problem, kind_of_slot
from projects import changes
from projects.actor import Actor
from projects.audit import record
from projects.errors import Forbidden, Refusal
from scheduler import nudges
from scheduler.core.amounts import gpu_fraction
from scheduler.core.types import WHOLE
from scheduler.inventory.models import Agent, Device, Node

SILENT_AFTER = timedelta(seconds=30)


class Superseded(Refusal):
    code = "superseded"


@transaction.atomic
def record_report(agent: Agent, report: ClusterReport) -> ClusterReply:
    if not agent.kubernetes:
        raise Forbidden("Only the agent of a Kubernetes cluster reports on one.")
    agent, now = Agent.objects.select_for_update(no_key=True).get(pk=agent.pk), timezone.now()
    if agent.revoked_at:
        raise Forbidden("This agent is revoked.")
    reply = ClusterReply(report_every_s=min(5, settings.GPUYARD_NODE_LOST_AFTER_S / 5))
    if report.leads or report.holder == agent.holder:
        agent.holder, agent.holder_seen_at = report.holder, now
    elif agent.holder_seen_at and now - agent.holder_seen_at < timedelta(seconds=2.5 * reply.report_every_s):
        return reply  # A spare process, or one that was cut off and replaced, speaks only when the leader does not.
    problems = [problem.model_dump() for problem in report.problems]
    if problems != agent.problems or not agent.reported_at or now - agent.reported_at > SILENT_AFTER:
        changes.announce(changes.POOL)
    agent.problems, agent.reported_at = problems, now
    agent.kubernetes_version = report.version or agent.kubernetes_version
    agent.save(update_fields=["holder", "holder_seen_at", "problems", "reported_at", "kubernetes_version"])
    if report.leads and report.nodes is not None:
        _retire_all_but(agent, set(report.nodes))
    else:
        _hold_on(agent)
    return reply


def problems_of(agent: Agent) -> list[Problem]:
    """A silent agent's last word may be long out of date."""
    if not agent.kubernetes or agent.revoked_at:
        return []
    if timezone.now() - (agent.reported_at or agent.enrolled_at) > SILENT_AFTER:
        fix = "Check that it runs, and read its log to see whether it reaches this server."
        return [Problem(code="agent_silent", cause="The cluster's agent has stopped reporting.", fix=fix)]
    return [Problem(**problem) for problem in agent.problems]


def problems_for(actor: Actor, agent: Agent) -> list[Problem]:
    """Causes name addresses, files and namespaces, so other users learn only that jobs are held up."""
    problems = problems_of(agent)
    if actor.is_operator:
        return problems
    cause, fix = "This cluster has a problem, so new jobs may not start there.", "Operators see its cause here."
    return [Problem(code=problem.code, cause=cause, fix=fix) for problem in problems if not problem.warning][:1]


def amounts_of(others: Iterable[dict[str, Any]]) -> dict[str, float]:
    """The sum of some nodes' `others`."""
    loads = [load for load in others if load]
    return {
        "pods": sum(load.get("pods", 0) for load in loads),
        "gpus": round(sum(load.get("cards", 0) for load in loads), 3),
        "cpus": sum(load.get("cpu_milli", 0) for load in loads) / WHOLE,
        "memory_mib": sum(load.get("memory_mib", 0) for load in loads),
    }


def require_holder(agent: Agent, status: NodeStatus | None) -> None:
    if status is None or status.holder != agent.holder:
        raise Superseded("Another process of this agent holds the cluster's lease.")


def record_status(node: Node, status: NodeStatus, *, new_devices: bool) -> None:
    """The caller has locked the node. Without others' GPUs, a status that is no news costs no query."""
    others = status.others.model_dump(exclude_defaults=True)
    if new_devices or "gpus" in others or "gpus" in node.others:
        taken = _mark_taken(node, status.others.gpus)
        others |= {"cards": round(sum(gpu_fraction(device.mig_profile) for device in taken), 6)} if taken else {}
    if (status.closed, others) != (node.closed, node.others):
        node.closed, node.others = status.closed, others
        node.save(update_fields=["closed", "others"])
        nudges.ask_for_tick()


def _mark_taken(node: Node, counts: dict[str, int]) -> list[Device]:
    """Slots are alike, so others get the last of those that could have taken a job, and our claims stay ours."""
    by_kind: dict[str, list[Device]] = defaultdict(list)
    for device in (devices := list(node.devices.filter(present=True))):
        by_kind[kind_of_slot(device.uuid)].append(device)
    taken = set()
    for kind, alike in by_kind.items():
        alike.sort(key=lambda it: (bool(it.fault), it.claimed_milli > 0, bool(it.out_of_service), -it.index))
        taken |= {device.pk for device in alike[: counts.get(kind, 0)]}
    if changed := [device.pk for device in devices if device.taken != (device.pk in taken)]:
        for device in Device.objects.filter(pk__in=changed).order_by("id").select_for_update(no_key=True):
            device.taken = device.pk in taken
            device.save(update_fields=["taken"])
        nudges.ask_for_tick()
    return [device for device in devices if device.pk in taken]


def _retire_all_but(agent: Agent, names: set[str]) -> None:
    """Members that remain on such a node are queued again once it counts as lost."""
    present = agent.nodes.filter(retired=False)
    if gone := set(present.values_list("name", flat=True)) - names:
        for node in _unlocked(present.filter(name__in=gone)):
            node.retired = True
            node.save(update_fields=["retired"])
            record(Actor(name=f"agent:{agent.name}"), "node.retired", target=node)
        nudges.ask_for_tick()


def _hold_on(agent: Agent) -> None:
    """Pods run on while the API server is away, so to queue their jobs again would double them."""
    live = agent.nodes.filter(retired=False, lost=False)
    if live.filter(pk__in=_unlocked(live.exclude(closed=OUT_OF_TOUCH)).values("pk")).update(closed=OUT_OF_TOUCH):
        nudges.ask_for_tick()
    live.filter(pk__in=_unlocked(live).values("pk")).update(last_seen_at=timezone.now(), telemetry={})


def _unlocked(nodes: QuerySet[Node]) -> QuerySet[Node]:
    return nodes.select_for_update(skip_locked=True, no_key=True)
