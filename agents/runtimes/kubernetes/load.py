"""Quantities, and what a pod asks of its node, counted as the kubelet does."""

import math
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from kubernetes.utils import parse_quantity

from agents.protocol import Others
from agents.runtimes.kubernetes.api import Json
from agents.runtimes.kubernetes.cluster import is_ours
from agents.runtimes.kubernetes.devices import is_kind
from agents.runtimes.kubernetes.slots import VENDOR

MOST = 2**31 - 1
MIB = 2**20


def quantity(text: Any) -> Decimal:
    """Raises ValueError."""
    try:
        value: Decimal = parse_quantity(text)
        if value.is_finite() and 0 <= value < 2**63:
            return value
    except (ArithmeticError, TypeError, IndexError, ValueError):
        pass
    raise ValueError(f"{str(text)[:40]!r} is not a quantity")


def requests_of(pod: Json) -> Counter[str]:
    """In thousandths. Init containers run one by one, each beside the sidecars that were started before it."""
    spec, status = pod.get("spec", {}), pod.get("status", {})
    states = {it["name"]: it for key in ("containerStatuses", "initContainerStatuses") for it in status.get(key, ())}

    def asked(container: Json) -> Counter[str]:
        # While a container is being resized, it holds the larger of its old and new size.
        state = states.get(container["name"], {})
        return _requests(container) | _requests(state) | _amounts(state.get("allocatedResources"))

    sidecars: Counter[str] = Counter()
    starting: Counter[str] = Counter()
    for container in spec.get("initContainers", ()):
        starting |= sidecars + asked(container)
        if container.get("restartPolicy") == "Always":
            sidecars += asked(container)
    total = sum(map(asked, spec.get("containers", ())), sidecars) | starting
    for name, amount in _requests(spec).items():  # What is asked for the pod as a whole replaces the sum.
        total[name] = amount
    return total + _amounts(spec.get("overhead"))


def _requests(holder: Json) -> Counter[str]:
    return _amounts((holder.get("resources") or {}).get("requests"))


def _amounts(resources: Json | None) -> Counter[str]:
    amounts: Counter[str] = Counter()
    for name, text in (resources or {}).items():
        if name in ("cpu", "memory") or is_kind(name):  # NVIDIA also names network cards, as nvidia.com/hostdev.
            try:
                amounts[name] = math.ceil(quantity(text) * 1000)
            except ValueError:
                amounts[name] = 2**63  # The API server has checked its form, so it is merely more than any node has.
    return amounts


def trimmed(pod: Json, owner: str) -> Json:
    """Of other people's pods little is kept, so that a large cluster fits in memory and most changes are no news."""
    if is_ours(pod, owner):
        return pod
    metadata, status = pod["metadata"], pod.get("status", {})
    return {
        "metadata": {key: metadata[key] for key in ("namespace", "name", "uid", "labels") if key in metadata},
        "spec": {"nodeName": pod.get("spec", {}).get("nodeName", "")},
        "status": {key: status[key] for key in ("phase", "podIP") if key in status},
        "requests": requests_of(pod),
        "resident": any(it.get("kind") in ("DaemonSet", "Node") for it in metadata.get("ownerReferences", ())),
    }


def holds_room(pod: Json) -> bool:
    """One that is being deleted still does."""
    return pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")


def loads_of(pods: Iterable[Json]) -> tuple[Others, Others]:
    """Of a node's trimmed pods: what those ask that never leave it, and what the other foreign ones do."""
    sums: tuple[Counter[str], Counter[str]] = Counter(), Counter()
    for pod in pods:
        if "requests" in pod and holds_room(pod):
            stays = pod["resident"] and not any(map(is_kind, pod["requests"]))
            sums[not stays].update(pod["requests"], pods=1)
    return _as_others(sums[0]), _as_others(sums[1])


def _as_others(amounts: Counter[str]) -> Others:
    def whole(name: str, per: int) -> int:
        return min(-(-amounts[name] // per), MOST)

    kinds = sorted(filter(is_kind, amounts))[:64]
    gpus = {name.removeprefix(VENDOR): whole(name, 1000) for name in kinds}
    return Others(pods=amounts["pods"], cpu_milli=whole("cpu", 1), memory_mib=whole("memory", 1000 * MIB), gpus=gpus)
