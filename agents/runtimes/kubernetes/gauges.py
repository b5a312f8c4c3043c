"""What a dcgm-exporter's metrics say of a node's slots. Kubernetes chose the devices, so only a row's pod ties one to
a member."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from agents.health.xids import HARDWARE_XIDS
from agents.probes.dcgm import XID, Samples, filled, rows_in
from agents.protocol import Fault, GpuInfo, GpuReading, kind_of_slot
from agents.runtimes.kubernetes.inventory import Description

Pod = tuple[str, str]  # its namespace and name
_OF_THE_CARD = ("temperature_c", "power_w", "energy_j")


@dataclass
class Device:
    """A card, or one of its slices."""

    card: str
    instance: str
    index: str
    profile: str
    reading: GpuReading
    pods: set[Pod] = field(default_factory=set)
    xid: int = 0


@dataclass
class Gauges:
    slots: list[GpuReading]
    devices: list[Device]
    held: dict[int, list[str]]  # each member's devices, as named in their readings, if all are known
    faults: list[Fault]


def devices_in(text: str) -> list[Device]:
    samples: Samples = {}
    devices: dict[tuple[str, str], Device] = {}
    for metric, labels, value in rows_in(text):
        key = card, instance = labels["UUID"][:100], labels.get("GPU_I_ID", "")[:10]
        samples[card, instance, metric] = value
        if key not in devices:
            unread = GpuReading(uuid="/".join(filter(None, key)))
            devices[key] = Device(*key, labels.get("gpu", "")[:10], labels.get("GPU_I_PROFILE", ""), unread)
        if pod := labels.get("pod") or labels.get("pod_name"):
            devices[key].pods.add((labels.get("namespace") or labels.get("pod_namespace", ""), pod))
    cut = {card for card, instance in devices if instance}
    listed = [device for device in devices.values() if device.instance or device.card not in cut]
    xids = {
        card: int(value) for (card, _, metric), value in samples.items() if metric == XID and value in HARDWARE_XIDS
    }
    for device in listed:
        device.reading, device.xid = (
            filled(device.reading, samples, device.card, device.instance),
            xids.get(device.card, 0),
        )
        whole = filled(device.reading, samples, device.card, "")
        device.reading = device.reading.model_copy(update={name: getattr(whole, name) for name in _OF_THE_CARD})
    return sorted(listed, key=lambda it: (it.index.zfill(10), it.card, it.instance.zfill(10)))


def read_gauges(
    devices: list[Device], node: Description, held: Mapping[int, list[str]], pods: Mapping[Pod, int]
) -> Gauges:
    """`held` has each member's slots, and `pods` the member of each of our pods."""
    shown: dict[str, Device] = {}
    for kind, facts in node.kinds.items():
        slots = [gpu for gpu in node.inventory.gpus if kind_of_slot(gpu.uuid) == kind]
        alike = [it for it in devices if it.profile.partition("+")[0] == facts.mig_profile.partition("+")[0]]
        shown |= _pair(slots, alike, held, pods, shared=facts.shared)
    # Slots change cards from job to job, so they have no energy counter. A card's power is divided among its slots.
    on_card = Counter(device.card for device in shown.values())
    readings = [
        it.reading.model_copy(
            update={
                "uuid": slot,
                "energy_j": None,
                "power_w": it.reading.power_w and it.reading.power_w / on_card[it.card],
            }
        )
        for slot, it in shown.items()
    ]
    shares = {kind for kind, facts in node.kinds.items() if facts.shared}
    known = {
        member: [shown[slot].reading.uuid for slot in slots]
        for member, slots in held.items()
        if slots and all(slot in shown and kind_of_slot(slot) not in shares for slot in slots)
    }
    return Gauges(readings, devices, known, _faults(devices, node, held, pods, shown))


def _pair(
    slots: list[GpuInfo], devices: list[Device], held: Mapping[int, list[str]], pods: Mapping[Pod, int], shared: bool
) -> dict[str, Device]:
    """Where it is in doubt a slot gets no reading, as another's idle GPU would make its job look idle."""
    names = [slot.uuid for slot in slots]
    shown: dict[str, Device] = {}
    in_doubt = False
    for member, own in held.items():
        own = [slot for slot in own if slot in names]
        its = [device for device in devices if member in map(pods.get, device.pods)]
        if not its and not shared and len(own) == len(names) == len(devices):
            its = devices  # It has them all, so the exporter need not say whose they are.
        if len(its) == len(own):
            shown |= dict(zip(own, its, strict=True))
        else:
            in_doubt = True
    # Others' come last, as the slots do that the server marks for them.
    rest = sorted(
        (it for it in devices if all(it is not other for other in shown.values())), key=lambda it: bool(it.pods)
    )
    free = [slot for slot in names if slot not in shown]
    return shown | dict(zip(free, rest, strict=True)) if not in_doubt and len(free) == len(rest) else shown


def _faults(
    devices: list[Device],
    node: Description,
    held: Mapping[int, list[str]],
    pods: Mapping[Pod, int],
    shown: Mapping[str, Device],
) -> list[Fault]:
    """They last while the exporter shows the XID."""
    faults, failed = [], [device for device in devices if device.xid]
    for device in failed:
        members = {pods[pod] for pod in device.pods if pod in pods}
        members |= {member for member, slots in held.items() if any(shown.get(slot) is device for slot in slots)}
        for slots in filter(None, map(held.get, sorted(members))):
            hit = [slot for slot in slots if shown.get(slot) is device] or slots
            faults.append(Fault(code="xid", detail=_xid_words("It", device), gpus=hit, fatal=True))
    # Until the device plug-in holds the card back, the kubelet may give it to any pod, whatever slot we avoid.
    replicas = max(1, len(node.inventory.gpus) // max(1, len(devices)))
    if len(failed) * replicas > sum(node.withdrawn.values()):
        faults.append(Fault(code="xid", detail=_xid_words(f"Its GPU {failed[0].index}".strip(), failed[0])))
    return faults


def _xid_words(subject: str, device: Device) -> str:
    what, fix = HARDWARE_XIDS[device.xid]
    return f"{subject} reported {what} (XID {device.xid}). {fix}, and then restart its dcgm-exporter."
