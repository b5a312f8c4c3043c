"""The server's half of an agent's sync: take its reports, and answer with what its node should hold."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import QuerySet, Subquery
from django.utils import timezone

from agents.protocol import (
    VERSION,
    Action,
    Door,
    Ending,
    Launch,
    MemberReport,
    Order,
    Phase,
    SyncReply,
    SyncRequest,
)
from projects.actor import Actor
from projects.audit import record
from projects.errors import Invalid, NotFound
from projects.sql.kept_rows import unchanged_rows_kept
from projects.sql.reads import first, prepared
from projects.sql.running import run
from projects.sql.writes import update
from scheduler import nudges
from scheduler.control.attempts import Change, apply_changes, is_news, lost
from scheduler.control.faults import record_faults
from scheduler.control.launch import launches_for
from scheduler.control.pacing import sync_every_s
from scheduler.control.pulls import record_pull
from scheduler.costs.counts import with_totals
from scheduler.errors import InventoryNeeded, StaleSync
from scheduler.gateway.endpoints import record_traffic
from scheduler.gateway.keys import door_keys
from scheduler.inventory.kubernetes import record_status, require_holder
from scheduler.inventory.mig import advance_recuts
from scheduler.inventory.models import Agent, Node
from scheduler.inventory.services import record_inventory
from scheduler.isolation.rules import network_rules
from scheduler.jobs.models import Member
from scheduler.jobs.states import State
from scheduler.serving.health import record_health


class _Held(NamedTuple):
    id: int
    phase: str
    attempt_id: int
    job_id: int
    task_state: str
    exited_at: datetime | None
    pulling: str
    deadline: datetime
    project_id: int


# It takes only a node with nothing else to settle. Its commit does not wait for the disk: a crash loses only a sign of
# life, and whatever is later billed on the strength of it takes it along.
_NOTE_ALIVE = """
    UPDATE scheduler_node SET last_seen_at = $3, sequence = $4, telemetry = $5
    WHERE agent_id = $1 AND name = $2 AND sequence < $4 AND NOT (lost OR retired OR recutting)
        AND reported_faults = '[]' AND door = coalesce(coalesce($6, uplink ->> 'address') || $7, '')
    RETURNING filters_traffic, CASE WHEN $8 THEN set_config('synchronous_commit', 'off', true) END
"""


def sync_node(agent: Agent, request: SyncRequest, *, server_url: str) -> SyncReply:
    return _sync_with_no_news(agent, request, server_url) or _sync(agent, request, server_url)


def _sync_with_no_news(agent: Agent, request: SyncRequest, server_url: str) -> SyncReply | None:
    """Nearly all syncs are such, and take two statements and no lock. For any other it changes nothing."""
    if agent.kubernetes or request.version != VERSION or request.inventory or request.faults or request.recuts:
        return None
    if any(it.phase != Phase.RUNNING or it.ending or it.pulling or it.traffic or it.health for it in request.members):
        return None
    held = _held_by(agent.pk, request.node)
    if {(it.id, it.phase) for it in held} != {(it.id, it.phase) for it in request.members}:
        return None
    door, telemetry = request.door, request.telemetry.model_dump_json(exclude_none=True) if request.telemetry else "{}"
    address, port = (None if door.address == "0.0.0.0" else door.address, f":{door.port}") if door else (None, None)
    alone = not transaction.get_connection().in_atomic_block
    noted = run(_NOTE_ALIVE, agent.pk, request.node, timezone.now(), request.sequence, telemetry, address, port, alone)
    return _reply(agent, request, server_url, held, filters_traffic=noted[0][0]) if noted else None


@transaction.atomic
@unchanged_rows_kept()
def _sync(agent: Agent, request: SyncRequest, server_url: str) -> SyncReply:
    now = timezone.now()
    node = _locked_node(agent, request)
    record_faults(node, request.faults, new_devices=request.inventory is not None)
    reports = {report.id: with_totals(report, request.telemetry) for report in request.members}
    held = _held_by(agent.pk, node.name)
    new = [member.id for member in held if member.task_state == State.STARTING and member.id not in reports]
    changes = [change for member in held if (change := _change(node, member, reports.get(member.id), now))]
    if new and _has_strays(request, held):
        new = []  # They may hold the same GPUs, as after a restore. This reply has them killed.
    launches, failures = launches_for(agent, new, server_url)
    if changes or failures:
        apply_changes(changes + failures)
        # Members placed meanwhile have no launch yet. Their own nudge brings the next sync.
        known = {member.id for member in held}
        held = [member for member in _held_by(agent.pk, node.name) if member.id in known]

    for member in held:
        if member.id in reports and (news := reports[member.id].pulling) not in ("", member.pulling):
            record_pull(member.job_id, member.id, node.name, news, now)

    traffic = {it.id: report.traffic for it in held if (report := reports.get(it.id)) and report.traffic}
    record_traffic(traffic, now)

    wanted = {member.id for member in held}
    if checked := {report.id: report.health for report in request.members if report.health and report.id in wanted}:
        record_health(checked, now)
    reachable = not (agent.kubernetes and request.status and request.status.unreachable)
    if node.lost and reachable and not _has_strays(request, held):
        node.lost = False
        record(Actor(name=f"agent:{agent.name}"), "node.found", target=node)
        nudges.ask_for_tick()
    if agent.kubernetes and request.status:
        record_status(node, request.status, new_devices=request.inventory is not None)
    node.last_seen_at, node.sequence = now if reachable else node.last_seen_at, request.sequence
    node.telemetry = request.telemetry.model_dump(exclude_none=True) if request.telemetry else {}
    node.door = _door(node, request.door)
    update(node, "last_seen_at", "sequence", "lost", "telemetry", "door")
    recuts = advance_recuts(node, request.recuts)
    reply = _reply(agent, request, server_url, held, launches, filters_traffic=node.filters_traffic)
    return reply.model_copy(update={"recuts": recuts, "sync_every_s": sync_every_s(has_traffic=bool(traffic))})


def _reply(
    agent: Agent,
    request: SyncRequest,
    server_url: str,
    held: list[_Held],
    launches: dict[int, Launch] | None = None,
    *,
    filters_traffic: bool,
) -> SyncReply:
    keys = door_keys(agent.pk) if request.door else None
    filters = held and filters_traffic and not agent.kubernetes
    network = network_rules({it.project_id for it in held}, server_url) if filters else None
    return SyncReply(
        orders=_orders(held, launches or {}),
        sync_every_s=sync_every_s(has_traffic=False),
        door_keys=keys if keys and request.door and keys.id != request.door.keys_id else None,
        network=network if network and network.id != request.network_id else None,
    )


def live_member(agent: Agent, member_id: int) -> Member:
    members = Member.objects.filter(pk=member_id, node__agent=agent, released=False).exclude(phase=Phase.EXITED)
    if member := members.select_related("attempt__task", "attempt__job").first():
        return member
    raise NotFound(f"This host has no live member {member_id}.")


def _locked_node(agent: Agent, request: SyncRequest) -> Node:
    if request.version != VERSION:
        raise Invalid(f"This server speaks version {VERSION} of the agent protocol. Install an agent that does.")
    if agent.kubernetes:
        require_holder(agent, request.status)
    node: Node | None
    if request.inventory:
        node = record_inventory(agent, request.node, request.inventory)
    else:
        node = first(_lock_node(agent.pk, request.node))
    if node is None:
        raise InventoryNeeded(f"The node {request.node} is not in the pool. Send its inventory.")
    if request.sequence <= node.sequence:
        raise StaleSync("A later sync of this node has already arrived.", sequence=node.sequence)
    return node


def _has_strays(request: SyncRequest, held: list[_Held]) -> bool:
    wanted = {member.id for member in held}
    return any(report.phase != Phase.EXITED and report.id not in wanted for report in request.members)


@prepared
def _lock_node(agent_id: int, name: str) -> QuerySet[Node]:
    node = Node.objects.filter(agent=agent_id, name=name, retired=False).order_by()
    return node.defer("telemetry", "links", "mig_cards", "rdma", "volume_features").select_for_update(no_key=True)


def _door(node: Node, door: Door | None) -> str:
    if door is None:
        return ""
    address = (node.uplink or {}).get("address") if door.address == "0.0.0.0" else door.address
    return f"{address}:{door.port}" if address else ""


def _held_by(agent_id: int, node_name: str) -> list[_Held]:
    return list(map(_Held._make, _held_rows(agent_id, node_name)))


@prepared
def _held_rows(agent_id: int, node_name: str) -> QuerySet[Member, Any]:
    # With a join, the planner may start from the attempts, of which one array has thousands.
    node = Node.objects.filter(agent=agent_id, name=node_name).order_by().values("id")
    members = Member.objects.filter(node=Subquery(node), released=False)
    members = members.exclude(phase=Phase.EXITED).order_by("id")
    return members.values_list(
        *("id", "phase", "attempt", "attempt__job", "attempt__task__state", "exited_at", "pulling"),
        *("attempt__deadline", "attempt__job__project"),
    )


def _change(node: Node, member: _Held, report: MemberReport | None, now: datetime) -> Change | None:
    if report is not None:
        at = now - timedelta(seconds=report.ended_ago_s)
        if report.ending == Ending.VANISHED:
            at = min(at, node.last_seen_at)  # Nobody knows that it ran any longer.
    elif member.phase == Phase.PREPARING and node.runtime == "kubernetes":
        # A pod's command waits until the server has heard that it is ready, so this one never began.
        detail = "The cluster's agent was restarted before its pod was ready."
        report, at = MemberReport(id=member.id, phase=Phase.EXITED, ending=Ending.TURNED_AWAY, detail=detail), now
    elif member.phase != Member.ASSIGNED:
        report, at = lost(member.id, f"The node {node} no longer has its container."), node.last_seen_at
    elif member.task_state == State.STOPPING:
        report, at = MemberReport(id=member.id, phase=Phase.EXITED, ending=Ending.STOPPED), now
    else:
        return None
    if is_news(member.phase, report) or (report.ending and not member.exited_at):
        return Change(member.job_id, member.attempt_id, report, at)
    return None


def _orders(held: list[_Held], launches: dict[int, Launch]) -> list[Order]:
    starting = [member for member in held if member.task_state == State.STARTING]
    unready: set[int] = set()
    if starting:
        phases = _phases_in([member.attempt_id for member in starting])
        unready = {attempt_id for attempt_id, _, phase in phases if phase in (Member.ASSIGNED, Phase.PREPARING)}
        unready &= {attempt_id for attempt_id, rank, _ in phases if rank > 0}  # A lone member waits for nobody.

    def action(member: _Held) -> Action:
        if member.task_state == State.STOPPING:
            return Action.STOP
        return Action.PREPARE if member.attempt_id in unready else Action.RUN

    now = timezone.now()
    return [
        Order(id=it.id, action=action(it), launch=launches.get(it.id), time_left_s=(it.deadline - now).total_seconds())
        for it in held
    ]


@prepared
def _phases_in(attempt_ids: list[int]) -> QuerySet[Member, tuple[int, int, str]]:
    return Member.objects.filter(attempt__in=attempt_ids).order_by().values_list("attempt", "rank", "phase")
