"""A Kubernetes node as the server should see it. Whatever is odd about one is said of that one alone."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from ipaddress import IPv4Address

from agents.protocol import RELEASE, TAINTED, Fault, GpuInfo, Inventory, Others, Uplink, slot_name
from agents.runtimes.kubernetes.api import Json
from agents.runtimes.kubernetes.devices import Kind, is_kind, read_kind
from agents.runtimes.kubernetes.load import MIB, MOST, quantity
from agents.runtimes.kubernetes.options import ClusterOptions
from agents.runtimes.kubernetes.selectors import Selector
from agents.runtimes.kubernetes.slots import VENDOR

MAX_SLOTS = 256
POOL_LABEL = "gpuyard.io/pool"
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_CONDITIONS = {
    "MemoryPressure": "it is short of memory",
    "DiskPressure": "it is short of disk space",
    "PIDPressure": "it is short of process ids",
    "NetworkUnavailable": "its network is not set up",
}


@dataclass
class Description:
    inventory: Inventory
    kinds: dict[str, Kind] = field(default_factory=dict)
    withdrawn: dict[str, int] = field(default_factory=dict)  # how many of each kind the device plug-in holds back
    max_pods: int = 0
    fault: Fault | None = None
    closed: str = ""
    unreachable: bool = False
    oddities: list[str] = field(default_factory=list)  # that keep no job away


def trimmed(node: Json) -> Json:
    """Less what changes with each heartbeat or pull."""
    status = node.setdefault("status", {})
    status.pop("images", None)
    node["metadata"].pop("resourceVersion", None)
    for condition in status.get("conditions") or ():
        condition.pop("lastHeartbeatTime", None)
    return node


def belongs(node: Json, selector: Selector, options: ClusterOptions) -> bool:
    labels = node["metadata"].get("labels") or {}
    controls = any(taint.get("key") in _CONTROL_PLANE for taint in _barring(node, options))
    return selector.matches(labels) and labels.get("kubernetes.io/os", "linux") == "linux" and not controls


def describe(name: str, node: Json, residents: Others, options: ClusterOptions) -> Description:
    """`residents` are the pods that never leave it, such as DaemonSets'. It is as much smaller."""
    labels = node["metadata"].get("labels") or {}
    oddities: list[str] = []
    inventory = Inventory(
        runtime="kubernetes",
        cpu_milli=0,
        memory_mib=0,
        driver_version=_version(labels, "driver", ("major", "minor", "rev")),
        cuda_version=_cuda(labels, oddities.append),
        agent_version=RELEASE,
        filters_traffic=options.enforces_policies,
        uplink=_uplink(node),
        node_pool=labels.get(POOL_LABEL, ""),
        rack=labels.get(options.rack_label, ""),
        fabric=labels.get(options.fabric_label, ""),
    )
    found = Description(inventory, closed=_why_closed(node, options)[:200], oddities=oddities)
    found.fault, found.unreachable = _condition(node)
    try:
        _measure(found, name, node, residents)
    except ValueError as error:
        found.fault = found.fault or Fault(code="odd_node", detail=f"It cannot be used: {error}."[:200])
    return found


def _measure(found: Description, name: str, node: Json, residents: Others) -> None:
    status = node.get("status", {})
    capacity = status.get("capacity") or {}
    allocatable = status.get("allocatable") or capacity
    sizes = {
        "cpu_milli": max(0, _amount(allocatable, "cpu", Decimal("0.001")) - residents.cpu_milli),
        "memory_mib": max(0, _amount(allocatable, "memory", MIB) - residents.memory_mib),
    }
    found.inventory = found.inventory.model_copy(update=sizes)
    found.max_pods = _amount(allocatable, "pods")
    gpus: list[GpuInfo] = []
    for resource in sorted(filter(is_kind, {*capacity, *allocatable})):
        offered = _amount(allocatable, resource) if resource in allocatable else 0
        if not (count := max(offered, _amount(capacity, resource) if resource in capacity else 0)):
            continue
        if len(gpus) + count > MAX_SLOTS:
            raise ValueError(f"it has {count:,} of {resource}, and a node may have {MAX_SLOTS} devices")
        kind = resource.removeprefix(VENDOR)
        found.kinds[kind] = it = read_kind(kind, node["metadata"].get("labels") or {}, found.oddities.append)
        found.withdrawn[kind] = count - offered
        facts = {"model": it.model, "memory_mib": it.memory_mib, "mig_profile": it.mig_profile}
        gpus += [GpuInfo(uuid=slot_name(name, kind, n), index=len(gpus) + n, **facts) for n in range(count)]
    found.inventory = found.inventory.model_copy(update={"gpus": gpus})


def _amount(resources: Json, name: str, unit: Decimal | int = 1) -> int:
    if name not in resources:
        raise ValueError(f"it does not say how much it has of {name}")
    try:
        amount = int(quantity(resources[name]) / unit)
    except ValueError:
        amount = MOST + 1
    if amount > MOST:
        raise ValueError(f"it gives {str(resources[name])[:40]!r} for {name}, which is no likely quantity")
    return amount


def _condition(node: Json) -> tuple[Fault | None, bool]:
    conditions = {it.get("type"): it for it in node.get("status", {}).get("conditions") or ()}
    ready = conditions.get("Ready", {})
    if ready.get("status") == "False":
        why = str(ready.get("message") or ready.get("reason") or "it does not say why").rstrip(".")
        return Fault(code="not_ready", detail=f"Its kubelet is not ready: {why[:170]}."), False
    if ready.get("status") != "True":
        return Fault(code="not_ready", detail="Its kubelet does not report to Kubernetes."), True
    for condition, words in _CONDITIONS.items():
        if conditions.get(condition, {}).get("status") == "True":
            return Fault(code="pressure", detail=f"Kubernetes says that {words} ({condition})."), False
    return None, False


def _why_closed(node: Json, options: ClusterOptions) -> str:
    if node.get("spec", {}).get("unschedulable"):
        return "It is cordoned in Kubernetes, where kubectl uncordon returns it."
    for taint in _barring(node, options):
        written = "=".join(filter(None, [taint.get("key"), taint.get("value")]))
        # Kubernetes sets and lifts these by itself, after the conditions.
        own = written.startswith(("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"))
        advice = "" if own else " To use it, give the agent --tolerate."
        return f"{TAINTED} {written[:120]}:{taint['effect']}.{advice}"
    return ""


def _barring(node: Json, options: ClusterOptions) -> list[Json]:
    return [
        taint
        for taint in node.get("spec", {}).get("taints") or ()
        if taint.get("effect") in ("NoSchedule", "NoExecute")
        and not any(it.covers(taint) for it in options.tolerated())
    ]


def _version(labels: Mapping[str, str], of: str, parts: tuple[str, ...]) -> str:
    older = ".".join(filter(None, (labels.get(f"{VENDOR}cuda.{of}.{part}") for part in parts)))
    return labels.get(f"{VENDOR}cuda.{of}-version.full") or older


def _cuda(labels: Mapping[str, str], odd: Callable[[str], None]) -> str:
    version = _version(labels, "runtime", ("major", "minor"))
    if found := re.fullmatch(r"([0-9]{1,3}\.[0-9]{1,3})(\.[0-9]+)?", version):
        return found[1]
    if version:
        odd(f"its labels give {version!r} as the CUDA version")
    return ""


def _uplink(node: Json) -> Uplink | None:
    for entry in node.get("status", {}).get("addresses") or ():
        if entry.get("type") == "InternalIP":
            with suppress(ValueError):
                return Uplink(address=str(IPv4Address(entry.get("address"))), interface="", mtu=0)
    return None
