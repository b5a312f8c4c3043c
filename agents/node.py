"""One node's reconciliation: report what it holds, then make it hold what the server says."""

import logging
import random
import time
from dataclasses import dataclass, field
from typing import Protocol

from agents import clock, journal, member_ids
from agents.door.listener import Listener
from agents.protocol import (
    Fault,
    Inventory,
    MemberReport,
    NetworkRules,
    NodeStatus,
    Order,
    Phase,
    RecutReport,
    SyncReply,
    SyncRequest,
    Telemetry,
)
from agents.runtimes.base import Runtime, Wake
from agents.server import Server, ServerError

log = logging.getLogger(__name__)

SEQUENCE_LEAP = 1_000


@dataclass(frozen=True)
class Findings:
    inventory: Inventory
    telemetry: Telemetry | None = None
    faults: list[Fault] = field(default_factory=list)
    recuts: list[RecutReport] = field(default_factory=list)
    status: NodeStatus | None = None


class Hardware(Protocol):
    """No method may block."""

    def findings(self) -> Findings: ...

    def heard(self, sent: Findings, reply: SyncReply) -> None:
        """The server has taken these findings."""


class Firewall(Protocol):
    @property
    def rules(self) -> NetworkRules: ...

    def take(self, rules: NetworkRules) -> None:
        """Must not block."""


@dataclass(frozen=True)
class SimulatedHardware:
    inventory: Inventory

    def findings(self) -> Findings:
        return Findings(self.inventory)

    def heard(self, sent: Findings, reply: SyncReply) -> None:
        pass


class Node:
    def __init__(
        self,
        name: str,
        server: Server,
        runtime: Runtime,
        hardware: Hardware,
        wake: Wake,
        door: Listener | None = None,
        firewall: Firewall | None = None,
    ) -> None:
        self.name = name
        self._server = server
        self._runtime = runtime
        self._hardware = hardware
        self._wake = wake
        self._door = door
        self._firewall = firewall
        with journal.about(node=name):
            self._members = runtime.recover(wake)
        self._logged: dict[int, Phase] = {}
        # Starting from the time spares a restarted agent the round trip of `stale_sync`.
        self._sequence = time.time_ns() // 1_000
        self._accepted_inventory: Inventory | None = None
        self._pauses = clock.backoff()
        self._trouble = ""

    @property
    def holds_members(self) -> bool:
        return bool(self._members)

    def sync(self) -> float:
        """Syncs once, and returns the seconds until the next sync is due. Calls must not overlap."""
        # Members come first, so that the end of one that a GPU killed never arrives without the fault.
        members = [self._report(member_id) for member_id in self._members]
        findings = self._hardware.findings()
        request = self._request(findings, members)
        try:
            reply = self._server.sync(request)
        except ServerError as error:
            return self._recover_from(error)
        if self._trouble:
            log.info("%s is in touch with the server again.", self.name)
        self._trouble, self._pauses = "", clock.backoff()
        self._accepted_inventory = findings.inventory
        if self._door:
            self._door.stays.end(reply.lapsed_stays)
        if self._door and reply.door_keys:
            self._door.take_keys(reply.door_keys)
        if self._firewall and reply.network:  # Before the orders, as no job may start ahead of its rules.
            self._firewall.take(reply.network)
        self._apply(reply)
        self._hardware.heard(findings, reply)
        # The jitter spreads out the nodes of a fleet, which all start together.
        return max(0.05, reply.sync_every_s) * random.uniform(0.85, 1)

    def _request(self, findings: Findings, members: list[MemberReport]) -> SyncRequest:
        self._sequence += 1
        keeper = self._door.keeper if self._door else None
        by_cluster = findings.inventory.runtime == "kubernetes" and findings.inventory.filters_traffic
        filters = bool(self._firewall) or by_cluster
        abilities = {"extends_limits": True, "filters_traffic": filters}
        files = {"volume_features": keeper.features, "storage_paths": keeper.storage_paths} if keeper else {}
        inventory = findings.inventory.model_copy(update=abilities | files)
        door = self._door.report() if self._door else None
        if door and not members:  # Many nodes may share one door, and the server checks each stay that it is told of.
            door = door.model_copy(update={"stays": []})
        return SyncRequest(
            node=self.name,
            sequence=self._sequence,
            inventory=None if findings.inventory == self._accepted_inventory else inventory,
            telemetry=findings.telemetry,
            faults=findings.faults,
            recuts=findings.recuts,
            members=members,
            door=door,
            status=findings.status,
            network_id=self._firewall.rules.id if self._firewall else "",
        )

    def _report(self, member_id: int) -> MemberReport:
        try:
            report = self._members[member_id].report()
        except Exception:
            # Leaving it out would free its GPUs while it may still use them.
            log.exception("Cannot tell the state of member %s.", member_id, extra=member_ids.of_member(member_id))
            return MemberReport(id=member_id, phase=Phase.PREPARING)
        if self._logged.get(member_id, Phase.PREPARING) is not report.phase:
            self._logged[member_id] = report.phase
            fields = {**member_ids.of_member(member_id), "state": report.phase, "reason": report.ending}
            log.info("%s", report.detail or f"Member {member_id} is {report.phase}.", extra=fields)
        return report

    def _recover_from(self, error: ServerError) -> float:
        pause = next(self._pauses)
        if error.code == "stale_sync":
            self._sequence = max(self._sequence, int(error.problem.get("sequence", 0))) + SEQUENCE_LEAP
        elif error.code == "inventory_needed":
            self._accepted_inventory = None
        elif pause > 0.1 and str(error) != self._trouble:
            self._trouble = str(error)
            log.warning("%s cannot sync, and keeps trying. Its jobs keep running. %s", self.name, error)
        return pause

    def _apply(self, reply: SyncReply) -> None:
        orders = {order.id: order for order in reply.orders}
        for member_id in [*(self._members.keys() - orders.keys()), *orders]:
            try:
                if member_id in orders:
                    self._carry_out(orders[member_id])
                elif self._members[member_id].discard():
                    del self._members[member_id]
                    self._logged.pop(member_id, None)
                    log.info("Member %s is removed.", member_id, extra=member_ids.of_member(member_id))
                    member_ids.forget(member_id)
            except Exception:
                log.exception(
                    "Cannot reconcile member %s. The next sync tries again.",
                    member_id,
                    extra=member_ids.of_member(member_id),
                )

    def _carry_out(self, order: Order) -> None:
        if order.id in self._members:
            if order.time_left_s is not None:
                self._members[order.id].extend(clock.now() + order.time_left_s)
            self._members[order.id].obey(order.action)
        elif order.launch is not None:
            member_ids.remember(order.id, order.launch)
            log.info("Member %s is taken on.", order.id, extra=member_ids.of_member(order.id))
            self._members[order.id] = self._runtime.admit(order.id, order.launch, order.action, self._wake)
