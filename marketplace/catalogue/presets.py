"""A preset is written for any pool. These make it suit the one at hand, so that its form can be sent as it opens."""

import copy
from collections.abc import Iterator
from typing import Any

from django.db.models import Count, Q

from marketplace.catalogue.models import Preset, Scenario
from projects.wording import counted
from scheduler.inventory.models import Node
from scheduler.jobs.models import Queue
from scheduler.jobs.units import format_duration, parse_duration_s


def presets_on_offer(scenario: Scenario, *, simulated: bool) -> list[Preset]:
    """Those that simulate are offered only where the pool has simulated nodes."""
    return [preset for preset in scenario.presets.all() if simulated or "simulate" not in preset.document()]


def fitted_to_pool(document: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The job with no more GPUs, nodes and time than the pool has, and a sentence for each change."""
    fitted = copy.deepcopy(document)
    return fitted, [*_fit_size(fitted), *_fit_time(fitted)]


def _fit_size(document: dict[str, Any]) -> Iterator[str]:
    resources, simulated = document.get("resources", {}), "simulate" in document
    pool = _sizes() if resources else []
    if not (nodes := [node for node in pool if (node.runtime == "simulated") == simulated]):
        return
    gpus, most = resources.get("gpus", 0), max(node.whole for node in nodes)
    # A preset that says which GPUs it needs would not work without them.
    if gpus > most and (most or not resources.keys() & {"gpu_models", "gpu_memory", "cuda", "driver"}):
        gpus = resources["gpus"] = most
        kind = "whole " if any(node.gpus for node in nodes) else "real " if len(nodes) < len(pool) else ""
        yield f"No node has more GPUs than {most}." if most else f"The pool has no {kind}GPUs, so this is set to CPUs."
    unfit = "process" if "framework" in document else None
    able = max(1, sum(node.whole >= gpus and node.runtime != unfit for node in nodes))
    if resources.get("nodes", 1) > able:
        resources["nodes"] = able
        yield f"It is set to {counted(able, 'node')}, as no more could run it together."


def _sizes() -> list[Any]:
    """Each node's `runtime`, and how many `gpus` and `whole` GPUs it has. The pool itself is slow to load."""
    present = Q(devices__present=True)
    counts = {
        "gpus": Count("devices", filter=present),
        "whole": Count("devices", filter=present & Q(devices__mig_profile="")),
    }
    nodes = Node.objects.filter(retired=False).order_by().values("id").annotate(**counts)
    return list(nodes.values_list("runtime", *counts, named=True))


def _fit_time(document: dict[str, Any]) -> Iterator[str]:
    its_queue = {"name": document["queue"]} if "queue" in document else {"is_default": True}
    longest_s = Queue.objects.filter(**its_queue).values_list("max_time_limit_s", flat=True).first()
    if longest_s and parse_duration_s(document.get("time_limit", "0s")) > longest_s:
        document["time_limit"] = format_duration(longest_s)
        yield f"Its queue allows at most {document['time_limit']}."
