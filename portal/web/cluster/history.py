"""A node's past: charts of its readings, and what has happened to it."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from statistics import fmean
from typing import Any, Literal

from django.db.models import Q
from django.utils import timezone

from portal.web.charts import Chart, Series
from projects.actor import Actor
from projects.models import AuditRecord
from scheduler.inventory.models import Node
from scheduler.telemetry.series import Values, node_series

SPANS = {"1h": timedelta(hours=1), "24h": timedelta(days=1), "7d": timedelta(days=7), "30d": timedelta(days=30)}
_POINTS = 62
_EVENTS_SHOWN = 8
_OF_GPUS = (
    ("GPU load", "utilisation", "%", 100),
    ("GPU memory", "memory_used_mib", "GiB", 1 / 1024),
    ("Temperature", "temperature_c", "°C", 1),
    ("Power", "power_w", "W", 1),
)
_NODE_EVENTS = {
    "node.joined": ("It joined the pool", "green"),
    "node.lost": ("It fell silent", "red"),
    "node.found": ("It reports again", "green"),
    "node.failed": ("It became unhealthy", "red"),
    "node.recovered": ("It recovered", "green"),
    "node.cordoned": ("It was cordoned", "amber"),
    "node.drained": ("A drain began", "amber"),
    "node.returned": ("It was returned to service", "green"),
}
_GPU_EVENTS = {
    "gpu.failed": ("{} failed", "red"),
    "gpu.recovered": ("{} recovered", "green"),
    "gpu.withdrawn": ("{} was taken out", "amber"),
    "gpu.returned": ("{} was returned", "green"),
}


def charts_of(node: Node, span: str, uuid: str = "") -> list[Chart]:
    """Of one GPU, or of the mean and the extremes of all. A quantity that was never measured has no chart."""
    history = node_series(node, timezone.now() - SPANS[span], points=_POINTS)
    [track] = history.tracks
    pattern = "%H:%M" if SPANS[span] <= timedelta(days=1) else "%-d %b %H:%M"
    labels = [timezone.localtime(at).strftime(pattern) for at in history.times]
    gpus = [gpu for gpu in track.gpus if uuid in ("", gpu.uuid)]
    charts = []
    for title, quantity, unit, scale in _OF_GPUS if gpus else ():
        columns = [getattr(gpu, quantity) for gpu in gpus]
        lines = [_line("Mean" if len(gpus) > 1 else f"GPU {gpus[0].index}", columns, scale)]
        if len(gpus) > 1:
            lines += [_line("Highest", columns, scale, max, "amber"), _line("Lowest", columns, scale, min, "grey")]
        charts.append(Chart(title, labels, lines, unit, "Time"))
    if not uuid:
        charts.append(Chart("CPU load", labels, [_line("Load", [track.cpu], 100)], "%", "Time"))
        charts.append(Chart("Memory", labels, [_line("Used", [track.memory_used_mib], 1 / 1024)], "GiB", "Time"))
    return [chart for chart in charts if any(value is not None for value in chart.series[0].values)]


def events_of(actor: Actor, node: Node) -> list[dict[str, Any]]:
    """From the audit trail. Who did it is for those who may read that."""
    about = Q(action__in=_NODE_EVENTS, target=node.name) | Q(action__in=_GPU_EVENTS, details__node=node.name)
    # Sorted here, or the database would walk the whole trail backwards in search of these few.
    ids = sorted(AuditRecord.objects.filter(about).values_list("id", flat=True))[-_EVENTS_SHOWN:]
    names = {str(device): f"GPU {device.index}" for device in node.devices.all()}
    events = []
    for record in AuditRecord.objects.filter(pk__in=ids).order_by("-id"):
        words, tone = (_NODE_EVENTS | _GPU_EVENTS)[record.action]
        events.append(
            {
                "at": record.at,
                "words": words.format(names.get(record.target, "A GPU")),
                "tone": tone,
                "reason": record.details.get("reason", ""),
                "by": record.actor if actor.audits and ":" not in record.actor else "",
            }
        )
    return events


def _line(
    name: str,
    columns: Sequence[Values],
    scale: float,
    pick: Callable[[list[float]], float] = fmean,
    tone: str = "blue",
) -> Series:
    known = ([value for value in moment if value is not None] for moment in zip(*columns, strict=True))
    kind: Literal["line", "dashes"] = "line" if pick is fmean else "dashes"
    return Series(name, [round(pick(values) * scale, 1) if values else None for values in known], kind, tone)
