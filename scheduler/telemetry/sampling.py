"""Copies the nodes' latest readings into the history, all at once, so that a sync pays nothing for it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from agents.protocol import Phase
from scheduler.core.types import WHOLE
from scheduler.inventory.models import Device, Node
from scheduler.inventory.telemetry import FRESH_FOR, Reading
from scheduler.jobs.models import Claim, Member
from scheduler.telemetry.layout import FINEST, GpuUse, Use, slot_of
from scheduler.telemetry.models import MemberSample, NodeSample
from scheduler.telemetry.storing import Row, copy_in, lock_marks, roll_up


class Held(NamedTuple):
    device: int
    uuid: str
    is_shared: bool
    is_slice: bool


def keep_history() -> None:
    now = timezone.now()
    _sample(now)
    roll_up(now)


def fresh_readings(now: datetime, *only: Q) -> dict[int, Reading]:
    """Of each node that has any, by its id."""
    heard = Node.objects.filter(*only, retired=False, last_seen_at__gte=now - FRESH_FOR).order_by()
    return {pk: reading for pk, reading in heard.values_list("id", "telemetry") if reading}


def gpu_uses(reading: Reading) -> dict[str, GpuUse]:
    return {gpu["uuid"]: GpuUse(*map(gpu.get, GpuUse._fields)) for gpu in reading.get("gpus", ())}


@transaction.atomic
def _sample(now: datetime) -> None:
    slot, mark = slot_of(now, FINEST.step_s), lock_marks(now, wait=False).get(FINEST.step_s)
    if mark is None or mark.until > slot:
        return
    readings = fresh_readings(now)
    gpus = {node_id: gpu_uses(reading) for node_id, reading in readings.items()}
    copy_in(NodeSample, list(_of_nodes(slot, readings, gpus)))
    copy_in(MemberSample, list(_of_members(slot, readings, gpus)))
    mark.until = slot + timedelta(seconds=FINEST.step_s)
    mark.save()


def _of_nodes(at: datetime, readings: Mapping[int, Reading], gpus: Mapping[int, dict[str, GpuUse]]) -> Iterator[Row]:
    devices: dict[int, dict[int, str]] = defaultdict(dict)
    present = Device.objects.filter(present=True, node__retired=False)
    for node_id, pk, uuid in present.order_by("id").values_list("node", "id", "uuid"):
        devices[node_id][pk] = uuid
    for node_id, reading in readings.items():
        uses = [gpus[node_id].get(uuid, GpuUse()) for uuid in devices[node_id].values()]
        use = Use(reading.get("cpu_load"), reading.get("memory_used_mib"), uses)
        yield Row(node_id, at, FINEST.step_s, list(devices[node_id]), use)


def _of_members(at: datetime, readings: Mapping[int, Reading], gpus: Mapping[int, dict[str, GpuUse]]) -> Iterator[Row]:
    # Members are read before and after their claims, so that none that starts or ends meanwhile lacks its GPUs.
    running = Member.objects.filter(released=False, phase=Phase.RUNNING, exited_at=None)
    members = list(running.order_by().values_list("id", "node"))
    claims = Claim.objects.filter(released_at=None).order_by("id")
    held: dict[int, list[Held]] = defaultdict(list)
    for member_id, device, uuid, milli, profile in claims.values_list(
        "member", "device", "device__uuid", "milli", "device__mig_profile"
    ):
        held[member_id].append(Held(device, uuid, milli < WHOLE, bool(profile)))
    still_running = set(running.order_by().values_list("id", flat=True))
    own = {(pk, it["id"]): it for pk, reading in readings.items() for it in reading.get("members", ())}
    for member_id, node_id in members:
        if node_id in readings and member_id in still_running:
            reading = own.get((node_id, member_id), {})
            uses = [_own_part(it, gpus[node_id].get(it.uuid, GpuUse()), reading) for it in held[member_id]]
            use = Use(reading.get("cpus"), reading.get("memory_used_mib"), uses)
            if any(value is not None for value in use.readings):
                yield Row(member_id, at, FINEST.step_s, [it.device for it in held[member_id]], use)


def _own_part(held: Held, gpu: GpuUse, member: Reading) -> GpuUse:
    """A shared GPU's load and power, and a slice's power, are also other jobs', which may be another project's."""
    if held.is_shared:
        return GpuUse(memory_used_mib=member.get("gpu_memory_used_mib"), temperature_c=gpu.temperature_c)
    return gpu._replace(power_w=None) if held.is_slice else gpu
