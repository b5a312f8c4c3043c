"""Whether running attempts' GPUs are at work now, by their nodes' latest readings."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from django.db.models import QuerySet

from agents.protocol import Phase
from billing.pricing import share_of_gpu
from scheduler.core.types import WHOLE
from scheduler.costs.counts import BUSY
from scheduler.jobs.models import Attempt, Claim, Member
from scheduler.telemetry.sampling import fresh_readings, gpu_uses

BUSY_FROM = 0.05  # utilisation, as the agent counts it for the ledger


@dataclass(slots=True)
class Activity:
    """Of all the GPUs of all an attempt's members. It may be neither busy nor idle."""

    job_id: int = 0
    gpus: float = 0
    loads: list[float | None] = field(default_factory=list)
    counted_busy_s: dict[int, float] = field(default_factory=dict)  # by member, where its agent counts

    @property
    def is_busy(self) -> bool:
        """One busy GPU is enough. On a shared one the work may be a neighbour's, and the doubt favours the job."""
        return any(load is not None and load >= BUSY_FROM for load in self.loads)

    @property
    def is_idle(self) -> bool:
        return None not in self.loads and not self.is_busy

    @property
    def busy_s(self) -> float | None:
        return sum(self.counted_busy_s.values()) if self.counted_busy_s else None


def activities(attempts: QuerySet[Attempt], now: datetime) -> dict[int, Activity]:
    """By attempt, for those that hold a GPU."""
    claims = Claim.objects.filter(released_at=None, member__attempt__in=attempts).order_by()
    of_member = ("member__attempt", "member__attempt__job", "member", "member__node")
    rows = list(claims.values_list(*of_member, "device__uuid", "device__model", "device__mig_profile", "milli"))
    readings = fresh_readings(now) if rows else {}
    uses = {node_id: gpu_uses(reading) for node_id, reading in readings.items()}
    counts = {(pk, it["id"]): it.get(BUSY) for pk, reading in readings.items() for it in reading.get("members", ())}
    # A program that has ended uses no GPU while its outputs and log arrive, and is not idle for that.
    ended = Member.objects.filter(released=False, exited_at__isnull=False).exclude(phase=Phase.EXITED)
    delivering = set(ended.order_by().values_list("id", flat=True)) if rows else set()
    found: dict[int, Activity] = defaultdict(Activity)
    for attempt_id, job_id, member_id, node_id, uuid, model, profile, milli in rows:
        activity, use = found[attempt_id], uses.get(node_id, {}).get(uuid)
        activity.job_id = job_id
        activity.gpus += milli / WHOLE * (float(share_of_gpu(model, profile)) if profile else 1)
        activity.loads.append(use.utilisation if use and member_id not in delivering else None)
        if (busy_s := counts.get((node_id, member_id))) is not None:
            activity.counted_busy_s[member_id] = busy_s
    return dict(found)
