"""Each member's readings, from its processes' counters and its GPUs'."""

from collections import Counter
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from agents import clock
from agents.probes.activity import Activity, activity_of, seconds_between
from agents.probes.nvml import Card
from agents.probes.readings import Processes
from agents.probes.usage import Holding
from agents.protocol import GpuReading, MemberReading
from agents.state import Kept

SAVE_EVERY_S = 60


class _Counts(BaseModel):
    counters_j: dict[str, float]  # of its cards, when they were last read
    used_j: float | None = 0  # None once it has shared a card, whose energy cannot be divided
    busy_s: float = 0
    idle_s: float = 0


class _Members(BaseModel):
    members: dict[int, _Counts] = {}


class MemberMeter:
    def __init__(self, state: Path) -> None:
        self._cpu: dict[int, tuple[float, float]] = {}
        self._activity: dict[int, Activity] = {}
        self._kept = Kept(state / "energy.json", _Members)
        self._saved_at = clock.now()

    def read(
        self, holdings: dict[int, Holding], cards: list[Card], gpus: list[GpuReading], processes: Processes
    ) -> list[MemberReading]:
        self.count(holdings, cards, gpus)
        cpus = self._cpus(holdings)
        return [
            MemberReading(
                id=member_id,
                cpus=cpus.get(member_id),
                memory_used_mib=None if usage.memory_bytes is None else usage.memory_bytes // 2**20,
                gpu_memory_used_mib=_gpu_memory_mib(holding.gpus, usage.pids, processes),
                received_bytes=usage.received_bytes,
                sent_bytes=usage.sent_bytes,
                egress_bytes=usage.egress_bytes,
                **self.gpu_totals(member_id),
            )
            for member_id, holding in holdings.items()
            if (usage := holding.usage)
        ]

    def count(self, holdings: dict[int, Holding], cards: list[Card], gpus: list[GpuReading]) -> None:
        """Adds to the totals of those members whose GPUs were read. Readings must come in the order of their taking."""
        self.add({pk: holding.gpus for pk, holding in holdings.items()}, {card.uuid for card in cards}, gpus)

    def add(self, held: dict[int, list[str]], whole: set[str], gpus: list[GpuReading]) -> None:
        """`held` has each member's devices, and `whole` those that are no slice."""
        counters = {gpu.uuid: gpu.energy_j for gpu in gpus if gpu.uuid in whole and gpu.energy_j is not None}
        utilisation = {gpu.uuid: gpu.utilisation for gpu in gpus}
        holders = Counter(uuid for own in held.values() for uuid in own)
        before, now = self._kept.value.members, clock.now()
        members = {pk: before.get(pk) or _Counts(counters_j={}) for pk, own in held.items() if own}
        self._activity = {pk: activity for pk, activity in self._activity.items() if pk in members}
        for member_id, counts in members.items():
            own = held[member_id]
            _add_energy(counts, own, counters, holders)
            if utilisation.keys() >= set(own):
                activity = activity_of(now, {uuid: utilisation[uuid] for uuid in own}, holders)
                busy_s, idle_s = seconds_between(self._activity.get(member_id, activity), activity)
                counts.busy_s, counts.idle_s = counts.busy_s + busy_s, counts.idle_s + idle_s
                self._activity[member_id] = activity
        self._kept.value.members = members
        # The counters are saved with the sums, so a restart loses no energy of the time since.
        if members.keys() != before.keys() or (members and now - self._saved_at > SAVE_EVERY_S):
            self._kept.save()
            self._saved_at = now

    def gpu_totals(self, member_id: int) -> dict[str, Any]:
        """As fields of its reading."""
        if (counts := self._kept.value.members.get(member_id)) is None:
            return {}
        energy_j = round(counts.used_j, 3) if counts.counters_j and counts.used_j is not None else None
        return {"gpu_energy_j": energy_j, "gpu_busy_s": round(counts.busy_s, 3), "gpu_idle_s": round(counts.idle_s, 3)}

    def _cpus(self, holdings: dict[int, Holding]) -> dict[int, float]:
        now, before = clock.now(), self._cpu
        self._cpu = {
            member_id: (now, holding.usage.cpu_s)
            for member_id, holding in holdings.items()
            if holding.usage and holding.usage.cpu_s is not None
        }
        return {
            member_id: round((self._cpu[member_id][1] - cpu_s) / (now - then), 3)
            for member_id, (then, cpu_s) in before.items()
            if member_id in self._cpu and now > then and self._cpu[member_id][1] >= cpu_s
        }


def _add_energy(counts: _Counts, gpus: list[str], counters: dict[str, float], holders: Counter[str]) -> None:
    if any(holders[uuid] > 1 for uuid in gpus):
        counts.used_j = None
    if counts.used_j is not None and counters.keys() >= set(gpus):
        for uuid in gpus:
            last, counts.counters_j[uuid] = counts.counters_j.get(uuid, counters[uuid]), counters[uuid]
            # A counter that falls has begun again from zero.
            counts.used_j += counters[uuid] - last if counters[uuid] >= last else counters[uuid]


def _gpu_memory_mib(gpus: list[str], pids: frozenset[int], processes: Processes) -> int | None:
    if not gpus or not processes.keys() >= set(gpus):
        return None
    sizes = [size for uuid in gpus for pid, size in processes[uuid].items() if pid in pids]
    return None if None in sizes else sum(filter(None, sizes)) // 2**20
