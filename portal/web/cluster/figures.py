"""Sums over a survey: allocated against really used, and how scattered the free GPUs are."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from portal.web.cluster.survey import Host
from portal.web.formats import percent
from scheduler.idle.activity import BUSY_FROM

JOB_SIZES = (1, 2, 4, 8)
# With less than this left on a node, no job is likely to reach its free GPUs.
_LEAST_CPU_MILLI, _LEAST_MEMORY_MIB = 1000, 2048


@dataclass(slots=True)
class Use:
    """In GPUs. `total` is `allocated`, `free` and `unavailable` together."""

    total: float = 0
    allocated: float = 0
    free: float = 0
    unavailable: float = 0
    measured: float = 0  # the allocated GPUs that have a reading
    used: float = 0  # the same, each counted by its load
    idle: float = 0
    taken: float = 0  # those of the unavailable that other people's pods hold

    @property
    def unmeasured(self) -> float:
        return round(self.allocated - self.measured, 3)

    @property
    def closed(self) -> float:
        return round(self.unavailable - self.taken, 3)

    @property
    def used_share(self) -> float | None:
        return self.used / self.measured if self.measured else None

    @property
    def widths(self) -> dict[str, str]:
        parts = {"used": self.used, "measured": self.measured, "allocated": self.allocated}
        parts["open"] = self.total - self.unavailable
        return {name: percent(part / (self.total or 1)) for name, part in parts.items()}


@dataclass(frozen=True, slots=True)
class Fragmentation:
    """Of whole GPUs on ready nodes."""

    free: int
    scattered: int  # beside a GPU that is held or out
    stranded: int  # on a node with no CPU or memory left
    leftovers: float  # what is free of shared GPUs
    room: list[tuple[int, int, str]]  # a job's size, how many such fit, and the part of `free` that they would take

    @property
    def share(self) -> float | None:
        return self.scattered / self.free if self.free else None


def use_by_model(hosts: Sequence[Host]) -> dict[tuple[bool, str], Use]:
    """By whether it is simulated, and by model."""
    found: dict[tuple[bool, str], Use] = defaultdict(Use)
    for host in hosts:
        for gpu in host.gpus:
            use, held = found[host.simulated, gpu.model], gpu.held * gpu.weight
            use.total += gpu.weight
            use.allocated += held
            use.taken += gpu.weight * gpu.is_taken
            if host.is_ready and not gpu.is_out and not gpu.is_taken:
                use.free += gpu.weight - held
            else:
                use.unavailable += gpu.weight - held
            if held and gpu.load is not None:
                use.measured += held
                use.used += min(gpu.load * gpu.weight, held)
                use.idle += held * (gpu.load < BUSY_FROM)
    return dict(sorted(found.items()))


def sum_of(uses: Sequence[Use]) -> Use:
    return Use(*(round(sum(column), 3) for column in zip(*map(astuple, uses), strict=True)))


def fragmentation(hosts: Sequence[Host]) -> Fragmentation:
    free = scattered = stranded = widest = 0
    leftovers = 0.0
    fitting: Counter[int] = Counter()
    for host in hosts:
        if not host.is_ready:
            continue
        whole = [gpu for gpu in host.gpus if not gpu.mig_profile]
        its_free = [gpu.model for gpu in whole if gpu.is_free]
        widest = max(widest, len(whole))
        leftovers += sum(1 - gpu.held for gpu in whole if 0 < gpu.held < 1 and not gpu.is_out)
        if not its_free:
            continue
        free += len(its_free)
        scattered += len(its_free) * (len(its_free) < len(whole))
        if host.cpu_milli_free < _LEAST_CPU_MILLI or host.memory_mib_free < _LEAST_MEMORY_MIB:
            stranded += len(its_free)
            continue
        for count in Counter(its_free).values():
            for size in JOB_SIZES:
                fitting[size] += count // size
    room = [(size, fitting[size], percent(fitting[size] * size / (free or 1))) for size in JOB_SIZES if size <= widest]
    return Fragmentation(free, scattered, stranded, round(leftovers, 3), room)
