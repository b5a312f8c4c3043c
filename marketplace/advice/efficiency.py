"""What a job asked for, what it used, and what a smaller request would have saved."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from django.db.models import F, Max, Sum
from django.utils import timezone

from billing.models import Charge, Kind, Meter
from billing.pricing import MONEY_STEP, Item, price_at
from billing.queries import load_prices
from marketplace.advice.pool import gpu_kinds
from marketplace.advice.use import MOST_MEMBERS, UNKNOWN, Held, Reading, held_by, reading_of
from marketplace.quoting.results import Change
from scheduler.jobs.models import Job
from scheduler.jobs.queries import resources_of
from scheduler.jobs.states import Reason, State
from scheduler.jobs.units import format_duration, format_size
from scheduler.sharing.queries import pool_policy

_HEADROOM = 1.25  # over the highest reading, since a spike can fall between two
_WORTH_ASKING = 0.75  # A request that is hardly smaller is no advice.
_LEAST_RUN_S = 300
_UNUSED, _LIGHTLY_USED = 0.05, 0.3
# After any other failure, the program may never have reached its real needs.
_STOPPED_AT_WORK = (Reason.TIME_LIMIT, Reason.MAX_COST, Reason.BUDGET, Reason.GPUS_IDLE)
_GPU_KEYS = ("gpus", "mig", "gpu_models", "gpu_memory", "cuda", "driver")


@dataclass(frozen=True, slots=True)
class Use:
    """For each node, and GPU memory for each GPU. None is unknown."""

    resource: str
    unit: str
    asked: float | None
    mean: float | None
    peak: float | None
    measured: float


@dataclass(frozen=True, slots=True)
class Advice:
    resource: str
    text: str
    change: Change
    saving: Decimal | None  # None where it saves waiting, not money


@dataclass(frozen=True, slots=True)
class Efficiency:
    final: bool
    cost: Decimal
    uses: list[Use]
    advice: list[Advice]
    notes: list[str]

    @property
    def saving(self) -> Decimal:
        return sum((advice.saving or Decimal(0) for advice in self.advice), Decimal(0))

    @property
    def change(self) -> Change:
        """All the advice at once. The GPUs' comes first, and the others overrule what it only holds steady."""
        change: dict[str, Any] = {}
        for advice in self.advice:
            for key, value in advice.change.items():
                change[key] = change.get(key, {}) | value if isinstance(value, dict) else value
        return change


def efficiency_of(job: Job) -> Efficiency:
    if not (held := held_by(job)):
        return Efficiency(job.has_ended, job.cost, [], [], ["It has not run, so there is nothing to measure."])
    report = _Report(job, held)
    obstacle = report.obstacle()
    notes = [obstacle] if obstacle else list(report.notes())
    if len(held) == MOST_MEMBERS:
        notes.append(f"This covers its latest {MOST_MEMBERS:,} containers.")
    return Efficiency(job.has_ended, job.cost, list(report.uses()), [] if obstacle else report.advice(), notes)


class _Report:
    def __init__(self, job: Job, held: list[Held]) -> None:
        self._job, self._held, self._asked = job, held, resources_of(job)
        self._gpus = self._asked["gpus"] or int(bool(self._asked["mig"]))
        self._cpus, self._memory_mib = max(it.cpus for it in held), max(it.memory_mib for it in held)
        self._cpu = reading_of((it.run_s, it.cpu_use) for it in held)
        self._memory = reading_of((it.run_s, it.memory_use) for it in held)
        self._work, self._vram = self._of_gpus("utilisation"), self._of_gpus("memory_used_mib")
        self._vram_mib = min((gpu.memory_mib for it in held for gpu in it.gpus if gpu.memory_mib), default=None)
        longest = job.attempts.aggregate(longest=Max(F("ended_at") - F("started_at")))["longest"]
        self._longest_s = longest.total_seconds() if longest else None

    def uses(self) -> Iterator[Use]:
        def use(resource: str, unit: str, asked: float | None, reading: Reading, scale: float = 1) -> Use:
            mean, peak = (None if it is None else round(it * scale, 3) for it in (reading.mean, reading.peak))
            return Use(resource, unit, asked, mean, peak, round(reading.measured, 3))

        if self._gpus:
            yield use("gpu", "%", 100, self._work, 100)
            yield use("gpu_memory", "MiB", self._vram_mib and self._vram_mib * min(self._gpus, 1), self._vram)
        yield use("cpu", "CPUs", self._cpus, self._cpu)
        yield use("memory", "MiB", self._memory_mib, self._memory)
        if not self._job.is_service:
            yield Use("time", "s", self._job.time_limit_s, None, self._longest_s, 1)

    def obstacle(self) -> str:
        """Why no advice can be given."""
        if not self._job.has_ended:
            return "Advice follows when it has ended."
        if self._job.state == State.FAILED and self._job.reason not in _STOPPED_AT_WORK:
            return "It failed, perhaps before it reached its real needs, so no smaller request is advised."
        if sum(it.run_s for it in self._held) < _LEAST_RUN_S * self._asked["nodes"]:
            return "It ran for under five minutes, which is too short to advise on."
        return ""

    def notes(self) -> Iterator[str]:
        known = {
            "GPU": self._knows_gpus or not self._gpus,
            "CPU": self._cpu.is_reliable,
            "RAM": self._memory.is_reliable,
        }
        if unknown := [name for name, is_known in known.items() if not is_known]:
            yield f"Too little was measured to advise on: {', '.join(unknown)}."
        gpus_waited = self._knows_gpus and (self._work.mean or 0) < _LIGHTLY_USED and (self._work.peak or 0) >= _UNUSED
        if gpus_waited and self._cpu.is_reliable and (self._cpu.mean or 0) > 0.8 * self._cpus:
            yield "Its CPUs were full while its GPUs mostly waited. More CPUs may make it finish sooner."

    def advice(self) -> list[Advice]:
        found = [self._fewer_gpus() or self._smaller_gpu(), self._fewer_cpus(), self._less_memory(), self._less_time()]
        return [advice for advice in found if advice and (advice.saving is None or advice.saving >= 0)]

    @property
    def _knows_gpus(self) -> bool:
        return self._work.is_reliable and self._vram.is_reliable and self._vram_mib is not None

    def _of_gpus(self, quantity: str) -> Reading:
        count = math.ceil(self._gpus)
        return reading_of(
            (it.run_s, stat)
            for it in self._held
            for stat in [getattr(gpu, quantity) for gpu in it.gpus] + [UNKNOWN] * (count - len(it.gpus))
        )

    def _fewer_gpus(self) -> Advice | None:
        if not self._knows_gpus:
            return None
        # A GPU that holds data is in use, even if it was never seen to compute.
        used = max(
            sum(
                (gpu.utilisation.peak or 0) >= _UNUSED
                or (gpu.memory_used_mib.peak or 0) >= _UNUSED * (gpu.memory_mib or 0)
                for gpu in it.gpus
            )
            for it in self._held
        )
        if used >= self._gpus:
            return None
        saving = self._net(
            sum(it.paid.get(Meter.GPU, 0) for it in self._held) * (1 - Decimal(used) / Decimal(str(self._gpus)))
        )
        if not used:
            text = "It never used a GPU. Check that the program is meant to, or ask for none."
            return Advice("gpu", text, self._keeping_the_rest(dict.fromkeys(_GPU_KEYS)), saving)
        text = f"Ask for {used} GPU{'s' * (used > 1)}{self._each}, not {self._gpus}. The others did no work."
        return Advice("gpu", text, self._keeping_the_rest({"gpus": used}), saving)

    def _smaller_gpu(self) -> Advice | None:
        """How long it would take on other hardware is unknown, so this is only for GPUs that mostly waited."""
        if not self._knows_gpus or self._asked["gpus"] < 1 or (self._work.mean or 0) >= _LIGHTLY_USED:
            return None
        needed_mib, job = (self._vram.peak or 0) * _HEADROOM, self._job
        paid = sum((it.paid.get(Meter.GPU, Decimal(0)) for it in self._held), Decimal(0))
        hours, prices, now = sum(it.gpu_hours for it in self._held), load_prices(), timezone.now()
        cluster = job.attempts.values_list("cluster", flat=True).last() or ""
        options: list[tuple[Decimal, str, dict[str, Any]]] = []
        for kind in gpu_kinds(job, self._gpus):
            price = price_at(prices, Item(Meter.GPU, kind.model, job.queue.name, job.preemptible, cluster), now)
            if price and kind.memory_mib >= needed_mib:
                keys = {"gpu_models": [kind.model], "gpu_memory": None}
                options.append((price.per_hour * hours, kind.model, keys))
        part = max(needed_mib / (self._vram_mib or 1), (self._work.peak or 0) * _HEADROOM)
        if self._gpus == self._asked["nodes"] == 1 and part <= 0.5 and pool_policy().share_gpus:
            share, name = ("0.25", "a quarter of a GPU") if part <= 0.25 else ("0.5", "half a GPU")
            options.append((paid * Decimal(share), name, {"gpus": float(share)}))
        if not options or (best := min(options, key=lambda option: option[0]))[0] > paid * Decimal(_WORTH_ASKING):
            return None
        text = (
            f"Try {best[1]}. Its GPUs worked {self._work.mean or 0:.0%} of the time, and held at most "
            f"{(self._vram.peak or 0) / 1024:,.1f} GiB each. The saving holds if it then takes no longer."
        )
        return Advice("gpu", text, self._keeping_the_rest(best[2]), self._net(paid - best[0])) if paid else None

    def _fewer_cpus(self) -> Advice | None:
        enough = max(math.ceil((self._cpu.peak or 0) * _HEADROOM), 1)
        if not self._cpu.is_reliable or enough > self._cpus * _WORTH_ASKING:
            return None
        saved = sum(it.paid.get(Meter.CPU, 0) * Decimal(1 - enough / it.cpus) for it in self._held if it.cpus)
        text = f"Ask for {enough} CPU{'s' * (enough > 1)}{self._each}, not {self._cpus:g}."
        return Advice("cpu", text, {"resources": {"cpus": enough}}, self._net(saved))

    def _less_memory(self) -> Advice | None:
        enough = max(math.ceil((self._memory.peak or 0) * _HEADROOM / 1024), 1) * 1024
        if not self._memory.is_reliable or enough > self._memory_mib * _WORTH_ASKING:
            return None
        if self._job.attempts.filter(reason=Reason.OUT_OF_MEMORY).exists():  # The readings missed that peak.
            return None
        saved = sum(
            it.paid.get(Meter.RAM, 0) * Decimal(1 - enough / it.memory_mib) for it in self._held if it.memory_mib
        )
        text = f"Ask for {enough // 1024:,} GiB of RAM{self._each}, not {self._memory_mib / 1024:,.4g}."
        return Advice("memory", text, {"resources": {"memory": format_size(enough)}}, self._net(saved))

    def _less_time(self) -> Advice | None:
        job = self._job
        # A job that resumed from a checkpoint would need the time of all its attempts in one.
        if job.reason != Reason.COMPLETED or job.attempts.filter(number__gt=1).exists() or not self._longest_s:
            return None
        enough_s = math.ceil(1.5 * self._longest_s / 900) * 900
        if enough_s > job.time_limit_s / 2:
            return None
        enough, limit = format_duration(enough_s), format_duration(job.time_limit_s)
        text = f"Set a time limit of {enough}, not {limit}. It then fits more gaps in the queue, and can start sooner."
        return Advice("time", text, {"time_limit": enough}, None)

    @property
    def _each(self) -> str:
        return " on each node" if self._asked["nodes"] > 1 else ""

    def _keeping_the_rest(self, gpu_keys: dict[str, Any]) -> Change:
        """CPUs and memory that a job does not name follow its GPUs, and must not shrink unseen."""
        return {"resources": gpu_keys | {"cpus": self._cpus, "memory": format_size(self._memory_mib)}}

    def _net(self, saved: Decimal | int) -> Decimal:
        """What was credited was never paid, and so cannot be saved."""
        return (saved * self._paid_share).quantize(MONEY_STEP)

    @cached_property
    def _paid_share(self) -> Decimal:
        lines = Charge.objects.filter(reference=self._job.reference, kind=Kind.USAGE)
        usage = lines.aggregate(all=Sum("amount"))["all"]
        return min(self._job.cost / usage, Decimal(1)) if usage else Decimal(1)
