"""Nodes and GPUs."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

from django.db.models import BooleanField, ExpressionWrapper
from prometheus_client.core import GaugeMetricFamily

from billing.pricing import share_of_gpu
from portal.metrics.families import Names, gauge
from scheduler.core.types import WHOLE
from scheduler.inventory.models import FAILED, USABLE, Device, Node, NodeState
from scheduler.inventory.telemetry import node_reading

_BY_MODEL = "model simulated"
_MIB = 2**20
_Sums = dict[tuple[str, bool], float]


def pool_metrics() -> Iterator[GaugeMetricFamily]:
    columns = "runtime", "lost", "fault", "draining", "cordoned", "closed", "telemetry", "last_seen_at"
    nodes = Node.objects.filter(retired=False).only(*columns).order_by().in_bulk()
    states = dict.fromkeys(product(NodeState.values, {node.simulated for node in nodes.values()}), 0)
    for node in nodes.values():
        states[node.state, node.simulated] += 1
    yield gauge("nodes", "Nodes in each state.", "state simulated", states)
    yield from _gpu_metrics(nodes)


def _gpu_metrics(nodes: dict[int, Node]) -> Iterator[GaugeMetricFamily]:
    listed = Device.objects.filter(node__retired=False).exclude(present=False, missing=False).order_by("id")
    usable, failed = (ExpressionWrapper(condition, BooleanField()) for condition in (USABLE, FAILED))
    columns = "node_id", "uuid", "card", "model", "mig_profile", "memory_mib", "claimed_milli", "usable", "failed"
    rows = listed.annotate(usable=usable, failed=failed).values_list(*columns, named=True)
    devices = [device for device in rows if device.node_id in nodes]
    sizes = {kind: float(share_of_gpu(*kind)) for kind in {(device.model, device.mig_profile) for device in devices}}
    ready = {pk for pk, node in nodes.items() if node.state == NodeState.READY}
    models = Names((device.model, device.model) for device in devices)
    readings = {(pk, gpu["uuid"]): gpu for pk, node in nodes.items() for gpu in node_reading(node).get("gpus", ())}
    counts: dict[tuple[str, bool, str], float] = defaultdict(float)
    sums: dict[str, _Sums] = defaultdict(lambda: defaultdict(float))
    cards: set[str] = set()
    for device in devices:
        node, reading = nodes[device.node_id], readings.get((device.node_id, device.uuid), {})
        key = models[device.model], node.simulated
        size = sizes[device.model, device.mig_profile]
        held = size * device.claimed_milli / WHOLE
        is_open = device.usable and device.node_id in ready
        counts[*key, "allocated"] += held
        counts[*key, "free"] += (size - held) * is_open
        counts[*key, "unavailable"] += (size - held) * (not is_open)
        sums["unhealthy"][key] += size * device.failed
        if (utilisation := reading.get("utilisation")) is not None:
            sums["measured"][key] += held
            sums["used"][key] += min(size * utilisation, held)  # A share can use more than it holds.
        if (used_mib := reading.get("memory_used_mib")) is not None and device.memory_mib:
            sums["memory_used"][key] += used_mib * _MIB
            sums["memory"][key] += device.memory_mib * _MIB
        if (celsius := reading.get("temperature_c")) is not None:
            sums["hottest"][key] = max(sums["hottest"][key], celsius)
        # Each slice reports the power of its whole card.
        if (watts := reading.get("power_w")) is not None and (card := device.card or device.uuid) not in cards:
            cards.add(card)
            sums["power"][key] += watts

    yield gauge("gpus", "GPUs that are allocated, free or unavailable.", f"{_BY_MODEL} state", counts)
    for name, source, meaning in (
        ("gpus_unhealthy", "unhealthy", "GPUs that have a fault or have vanished."),
        ("gpus_measured", "measured", "Allocated GPUs whose utilisation is known."),
        ("gpus_used", "used", "The sum of the allocated GPUs' utilisation, each from 0 to 1."),
        ("gpu_memory_used_bytes", "memory_used", "GPU memory in use."),
        ("gpu_memory_bytes", "memory", "The memory of the GPUs whose use of it is known."),
        ("gpu_hottest_celsius", "hottest", "The temperature of the hottest GPU."),
        ("gpu_power_watts", "power", "What the GPUs draw together."),
    ):
        yield gauge(name, meaning, _BY_MODEL, sums[source])
