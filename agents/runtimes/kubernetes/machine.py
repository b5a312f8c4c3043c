"""What one node's syncs say of its hardware."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from agents import clock
from agents.node import Findings
from agents.protocol import (
    OUT_OF_TOUCH,
    Fault,
    Inventory,
    NodeStatus,
    Others,
    SyncReply,
    Telemetry,
    kind_of_slot,
    node_name,
)
from agents.runtimes.kubernetes.api import Json
from agents.runtimes.kubernetes.cluster import Cluster
from agents.runtimes.kubernetes.inventory import Description, describe
from agents.runtimes.kubernetes.lease import Lease
from agents.runtimes.kubernetes.load import holds_room, loads_of

log = logging.getLogger(__name__)

STALE_AFTER_S = 45
_WITHDRAWN = "The device plug-in holds it back as unhealthy, or does not run. Look at its log on this node."


@dataclass(frozen=True)
class Readings:
    at: float = 0
    telemetry: Telemetry | None = None
    faults: list[Fault] = field(default_factory=list)


class Machine:
    def __init__(
        self,
        cluster: Cluster,
        lease: Lease,
        own_name: str,
        held: Callable[[], Mapping[int, list[str]]],
        more_faults: Callable[[], list[Fault]] = list,
    ) -> None:
        """`held` gives each member's slots."""
        self.own_name = own_name
        self.name = node_name(cluster.name, own_name)
        self.held = held
        self.readings = Readings()
        self.chosen = True  # by the agent's --node-selector
        self._cluster = cluster
        self._lease = lease
        self._more_faults = more_faults
        self._described: tuple[Json, Others] | None = None
        self.description = Description(Inventory(runtime="kubernetes", cpu_milli=0, memory_mib=0))

    def findings(self) -> Findings:
        in_touch = self._lease.held and self._cluster.pods.fresh and self._cluster.nodes.fresh
        node, pods = self._cluster.nodes.get("", self.own_name), self._cluster.pods.on_node(self.own_name)
        residents, others = loads_of(pods)
        if node and (node, residents) != self._described:
            self._describe(node, residents)
        found, readings = self.description, self.readings
        if not in_touch:
            closed = OUT_OF_TOUCH
        elif node is None:
            closed = "It was deleted from Kubernetes."
        elif not self.chosen:
            closed = "It no longer matches the agent's --node-selector, and leaves once its jobs have ended."
        elif not found.fault and sum(map(holds_room, pods)) >= found.max_pods:
            closed = found.closed or f"It runs as many pods as its kubelet allows, {found.max_pods}."
        else:
            closed = found.closed
        unreachable = in_touch and (node is None or found.unreachable)
        status = NodeStatus(holder=self._lease.holder, closed=closed, unreachable=unreachable, others=others)
        current = clock.now() - readings.at < STALE_AFTER_S and not unreachable
        faults = [*filter(None, [found.fault]), *readings.faults, *self._withdrawn(), *self._more_faults()]
        return Findings(found.inventory, readings.telemetry if current else None, faults, status=status)

    def heard(self, sent: Findings, reply: SyncReply) -> None:
        pass

    def _describe(self, node: Json, residents: Others) -> None:
        try:
            self.description = describe(self.name, node, residents, self._cluster.options)
        except Exception:
            log.exception("Cannot make sense of the node %s.", self.own_name)
            fault = Fault(code="odd_node", detail="The agent cannot make sense of it. Look at the agent's log.")
            self.description = Description(self.description.inventory, fault=fault)
        self._described = node, residents
        key, problems = f"odd_node:{self.own_name}", self._cluster.problems
        if oddities := dict.fromkeys(self.description.oddities):
            cause = f"The node {self.own_name} takes jobs, but {', and '.join(oddities)}."
            fix = "Run NVIDIA's GPU Feature Discovery there, or correct the label with kubectl."
            problems.report(key, cause, fix, warning=True, node=self.name)
        else:
            problems.clear(key)

    def _withdrawn(self) -> Iterator[Fault]:
        """Nothing says which ones, so they are the last that no member holds."""
        for kind, count in self.description.withdrawn.items():
            if count:
                held = {slot for slots in self.held().values() for slot in slots}
                slots = [gpu.uuid for gpu in self.description.inventory.gpus if kind_of_slot(gpu.uuid) == kind]
                last = sorted(slots, key=lambda slot: slot not in held)[-count:]
                yield Fault(code="withdrawn", detail=_WITHDRAWN, gpus=last)
