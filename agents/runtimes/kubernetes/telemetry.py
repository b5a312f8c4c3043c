"""Reads every node's GPUs and every member's use, on threads of its own, so that a slow exporter holds up no sync."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from agents import clock
from agents.probes.members import MemberMeter
from agents.protocol import MemberReading, Telemetry
from agents.runtimes.kubernetes.api import ApiError, Json
from agents.runtimes.kubernetes.cluster import OWNER_LABEL, Cluster, member_of
from agents.runtimes.kubernetes.exporters import Exporters, NoAnswer, NoReadings
from agents.runtimes.kubernetes.gauges import Gauges, Pod, devices_in, read_gauges
from agents.runtimes.kubernetes.load import MIB, MOST, quantity
from agents.runtimes.kubernetes.machine import Machine, Readings

log = logging.getLogger(__name__)

LOOK_EVERY_S = 5
THREADS = 32
MISSES = 3  # before a node counts as having no exporter
RETRY_EVERY = 6  # looks, for an exporter that does not answer; waiting for many would make all readings stale
NO_METRICS_FOR_S = 120  # before a cluster without a metrics server is asked again
NAMED = 3


class Reader:
    def __init__(self, cluster: Cluster, machines: Callable[[], list[Machine]], wake: Callable[[str], None]) -> None:
        self._cluster = cluster
        self._machines = machines
        self._wake = wake
        self._exporters = Exporters(cluster.api, cluster.options)
        self._meter = MemberMeter(cluster.state)
        self._threads = ThreadPoolExecutor(THREADS, "exporter")
        self._misses: dict[str, int] = {}
        self._silent: dict[str, NoReadings] = {}
        self._ask_usage_at = 0.0

    def start(self) -> None:
        threading.Thread(target=self._watch, name="telemetry", daemon=True).start()

    def totals(self, member_id: int) -> MemberReading | None:
        counts = self._meter.gpu_totals(member_id)
        return MemberReading(id=member_id, **counts) if counts else None

    def look(self) -> None:
        if not (machines := self._machines()):
            return
        usage = self._usage()
        found = dict(zip(machines, self._threads.map(self._read, machines), strict=True))
        gauges = [it for it in found.values() if isinstance(it, Gauges)]
        devices = [device for it in gauges for device in it.devices]
        known = {member: own for it in gauges for member, own in it.held.items()}
        # A member keeps its sums through a look that misses its devices, and that look adds nothing to them.
        counted = {
            member: known.get(member) or [f"unknown-{member}"]
            for machine in machines
            for member in machine.held()
            if member in known or self._meter.gpu_totals(member)
        }
        whole = {device.reading.uuid for device in devices if not device.instance}
        self._meter.add(counted, whole, [device.reading for device in devices])
        for machine, its in found.items():
            self._publish(machine, its if isinstance(its, Gauges) else None, usage)
        self._tell({machine.own_name: its for machine, its in found.items() if isinstance(its, NoReadings)})

    def _watch(self) -> None:
        while True:
            began = clock.now()
            try:
                self.look()
            except Exception:
                log.exception("Cannot read the cluster's GPUs.")
            time.sleep(max(1.0, began + LOOK_EVERY_S - clock.now()))

    def _read(self, machine: Machine) -> Gauges | NoReadings | None:
        node = machine.description
        if not node.inventory.gpus or node.unreachable:
            return None
        last, misses = self._silent.get(machine.own_name), self._misses.get(machine.own_name, 0)
        if isinstance(last, NoAnswer) and misses >= MISSES and (misses + hash(machine.own_name)) % RETRY_EVERY:
            return last
        try:
            devices = devices_in(self._exporters.read(self._cluster.pods.on_node(machine.own_name)))
            if not devices:
                raise NoReadings("dcgm-exporter lists no GPU", "Look at its log, and check --exporter-port.")
            return read_gauges(devices, node, machine.held(), self._pods_on(machine))
        except NoReadings as error:
            return error
        except Exception:
            log.exception("Cannot read the GPUs of %s.", machine.own_name)
            return None

    def _pods_on(self, machine: Machine) -> dict[Pod, int]:
        return {
            (pod["metadata"]["namespace"], pod["metadata"]["name"]): member
            for pod in self._cluster.pods.on_node(machine.own_name)
            if (member := member_of(pod, self._cluster.owner)) is not None
        }

    def _publish(self, machine: Machine, gauges: Gauges | None, usage: dict[Pod, Json]) -> None:
        memory = {device.reading.uuid: device.reading.memory_used_mib for device in gauges.devices} if gauges else {}
        members = []
        for pod, member in self._pods_on(machine).items():
            sizes = [memory[uuid] for uuid in gauges.held.get(member, ())] if gauges else []
            gpu_memory = min(sum(filter(None, sizes)), MOST) if sizes and None not in sizes else None
            facts = usage.get(pod, {}) | self._meter.gpu_totals(member)
            members.append(MemberReading(id=member, gpu_memory_used_mib=gpu_memory, **facts))
        before = machine.readings.faults
        # An exporter often falls silent just because its GPU has failed. That of a member ends with the member.
        faults = gauges.faults if gauges else [fault for fault in before if not fault.gpus]
        machine.readings = Readings(
            clock.now(), Telemetry(gpus=gauges.slots if gauges else [], members=members), faults
        )
        if faults != before:
            self._wake(machine.name)

    def _usage(self) -> dict[Pod, Json]:
        """From the metrics server, if the cluster has one."""
        if clock.now() < self._ask_usage_at or not any(machine.held() for machine in self._machines()):
            return {}
        query = {"labelSelector": f"{OWNER_LABEL}={self._cluster.owner}"}
        try:
            listed = self._cluster.api.call(
                "GET", "/apis/metrics.k8s.io/v1beta1/pods", query=query, read_s=5, retry_for_s=0
            )
        except ApiError as error:
            self._ask_usage_at = clock.now() + (NO_METRICS_FOR_S if error.status else 0)
            return {}
        return {(it["metadata"]["namespace"], it["metadata"]["name"]): use_of(it) for it in listed.get("items") or ()}

    def _tell(self, silent: dict[str, NoReadings]) -> None:
        self._silent, self._misses = silent, {name: self._misses.get(name, 0) + 1 for name in silent}
        if not self._cluster.pods.fresh:
            return
        alike = defaultdict(list)
        for name, error in sorted(silent.items()):
            if self._misses[name] >= MISSES:
                alike[error.cause, error.fix].append(name)
        if not alike:
            self._cluster.problems.clear("no_exporter")
            return
        causes = " ".join(f"On {_some(names)}, {cause}." for (cause, _), names in alike.items())
        effect = "So GPU use and energy are unknown there, and idle jobs and failing GPUs go unnoticed."
        fixes = " ".join(dict.fromkeys(fix for _, fix in alike))
        self._cluster.problems.report("no_exporter", f"{causes} {effect}", fixes, warning=True)


def use_of(metrics: Json) -> dict[str, Any]:
    """As fields of a member's reading. Its helper's share is small, and counts against its claim too."""
    try:
        uses = [container["usage"] for container in metrics["containers"]]
        cpus, memory = (sum(quantity(use[name]) for use in uses) for name in ("cpu", "memory"))
    except (KeyError, TypeError, ValueError):
        return {}
    return {"cpus": round(float(cpus), 3), "memory_used_mib": min(int(memory // MIB), MOST)} if uses else {}


def _some(names: list[str]) -> str:
    more = len(names) - NAMED
    return ", ".join(names[:NAMED]) + (f" and {more:,} more" if more > 0 else "")
