"""The GPU time that stopping idle jobs has won back.

Nobody knows when an idle job would have ended. The count assumes that it would have held its GPUs to its time limit,
but for a day at most, and takes that time in only as it passes. It ends early when the job is resumed, and on a GPU
that is won back again, so that no hour counts twice. Beside it stands what is measured: the part that other jobs held.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils import timezone

from scheduler.idle.models import IdleWatch, Resumption
from scheduler.jobs.models import Claim

LONGEST_CREDIT = timedelta(days=1)


class _Held(NamedTuple):
    attempt: int
    device: int
    milli: int
    start: datetime
    end: datetime | None
    stopped_idle_at: datetime | None


_COLUMNS = (
    "member__attempt",
    "device",
    "milli",
    "claimed_at",
    "released_at",
    "member__attempt__idle_watch__stopped_at",
)


def count_savings() -> None:
    now = timezone.now()
    stops = IdleWatch.objects.filter(settled=False, stopped_at__isnull=False, attempt__ended_at__isnull=False)
    if not (watches := list(stops.select_related("attempt"))):
        return
    freed, later = defaultdict(list), defaultdict(list)
    for held in _claims(member__attempt__in=[watch.pk for watch in watches]):
        freed[held.attempt].append(held)
    devices = {held.device for claims in freed.values() for held in claims}
    for held in _claims(device__in=devices, claimed_at__gte=min(watch.stopped_at or now for watch in watches)):
        later[held.device].append(held)
    resumptions = Resumption.objects.filter(stopped__in=[watch.attempt.task_id for watch in watches])
    resumed = dict(resumptions.order_by("-pk").values_list("stopped", "task__job__submitted_at"))
    for watch in watches:
        attempt, own = watch.attempt, freed[watch.pk]
        start = attempt.ended_at or now
        end = min(attempt.deadline, start + LONGEST_CREDIT, resumed.get(attempt.task_id, attempt.deadline))
        parts = [_won_on(held, later[held.device], start, min(end, now)) for held in own]
        watch.won_gpu_seconds = watch.gpus * sum(won for won, _ in parts) / max(len(own), 1)
        watch.reused_gpu_seconds = watch.gpus * sum(reused for _, reused in parts) / max(len(own), 1)
        watch.settled = end <= now
    IdleWatch.objects.bulk_update(watches, ["won_gpu_seconds", "reused_gpu_seconds", "settled"], batch_size=200)


def _claims(**only: object) -> Iterable[_Held]:
    return map(_Held._make, Claim.objects.filter(**only).order_by().values_list(*_COLUMNS))


def _won_on(freed: _Held, others: list[_Held], start: datetime, end: datetime) -> tuple[float, float]:
    """For how many seconds a claim's part of its GPU was won back, and for how many other jobs held as much."""
    heirs = [held for held in others if held.start >= start and held.attempt != freed.attempt]
    end = min([end, *(held.end for held in heirs if held.stopped_idle_at and held.end)])
    won = max((end - start).total_seconds(), 0)
    held_s = (
        max((min(it.end or end, end) - it.start).total_seconds(), 0) * min(it.milli / freed.milli, 1) for it in heirs
    )
    return won, min(sum(held_s), won)
