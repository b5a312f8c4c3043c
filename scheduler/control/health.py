"""Whether the control plane is working, and whether nodes are."""

import logging
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from agents import journal
from projects.actor import SYSTEM
from projects.audit import record
from projects.sql.running import run
from scheduler.control.attempts import Change, apply_changes, lost
from scheduler.control.models import Heartbeat
from scheduler.inventory.models import Node
from scheduler.jobs.models import Member

log = logging.getLogger(__name__)

WEB, SCHEDULER, AGENTS, GATEWAY = "web", "scheduler", "agents", "gateway"
METERING, ACCOUNTING, ALERTS = "metering", "accounting", "alerts"
BREAK = timedelta(seconds=20)
_LONGEST_BLACKOUT = timedelta(hours=1)
_MANY_LATE, _SHARE_LATE = 10, 0.1
_BEAT = """
    INSERT INTO scheduler_heartbeat AS last (name, at, since) VALUES ($1, $2, $2)
    ON CONFLICT (name) DO UPDATE SET at = $2, since = CASE WHEN last.at < $3 THEN $2 ELSE last.since END
"""
# A node that has left the pool is not late, though it must still be lost if its jobs are to run again.
_HEARD = """
    SELECT count(*) FILTER (WHERE NOT retired AND last_seen_at >= least($1, $2)),
        count(*) FILTER (WHERE NOT retired AND last_seen_at > $2),
        coalesce(array_agg(id ORDER BY name) FILTER (WHERE NOT lost AND last_seen_at < $1), '{}')
    FROM scheduler_node
"""


def note_working(part: str) -> None:
    now = timezone.now()
    run(_BEAT, part, now, now - BREAK)


def is_working(part: str) -> bool:
    return Heartbeat.objects.filter(name=part, at__gt=timezone.now() - BREAK).exists()


def why_not_ready() -> str | None:
    now = timezone.now()
    if not is_working(SCHEDULER):
        return "The scheduler is not ticking."
    if not Node.objects.filter(lost=False, retired=False, last_seen_at__gt=now - BREAK).exists():
        return "No node is reporting."
    return None


def declare_silent_nodes_lost(now: datetime) -> None:
    cutoff = now - timedelta(seconds=settings.GPUYARD_NODE_LOST_AFTER_S)
    [(recent, lately, silent_ids)] = run(_HEARD, cutoff, now - BREAK)
    # When many nodes are late, we are probably too slow to hear them all, and some may not get through at all.
    if lately and recent - lately < max(_MANY_LATE, recent * _SHARE_LATE):
        note_working(AGENTS)
    if not silent_ids:
        return
    silent = Node.objects.filter(lost=False, last_seen_at__lt=cutoff)
    # After our own outage every node looks silent, so only the time that we were listening counts.
    unbroken = Heartbeat.objects.filter(at__gt=now - BREAK, since__lt=cutoff)
    if not unbroken.filter(name=WEB).exists():
        return
    # When several hosts all fall silent, the fault is more likely in our proxy or network, and there is nowhere to
    # run their jobs again anyway.
    hosts = Node.objects.filter(lost=False, retired=False).order_by().values("agent").distinct()
    if not unbroken.filter(name=AGENTS).exists() and hosts.count() > 1:
        silent = silent.filter(last_seen_at__lt=now - _LONGEST_BLACKOUT)
        silent_ids = list(silent.values_list("id", flat=True))
    for node_id in silent_ids:
        with transaction.atomic():
            if node := silent.filter(pk=node_id).select_for_update(no_key=True).first():
                with journal.about(node=node.name):
                    _declare_lost(node)


def _declare_lost(node: Node) -> None:
    node.lost = True
    node.save(update_fields=["lost"])
    log.warning("The node is declared lost. It was last heard at %s.", node.last_seen_at.isoformat())
    record(SYSTEM, "node.lost", target=node, last_seen_at=node.last_seen_at.isoformat())
    members = Member.objects.filter(node=node, released=False).values_list("id", "attempt", "attempt__job")
    changes = [
        Change(job_id, attempt_id, lost(member_id, f"The node {node} stopped reporting."), node.last_seen_at)
        for member_id, attempt_id, job_id in members
    ]
    apply_changes(changes)
