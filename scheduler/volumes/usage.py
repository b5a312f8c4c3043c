"""What a volume holds, and what follows when that passes its quota. docs/volumes.md says how hard the limit is."""

from collections.abc import Iterable
from datetime import timedelta

from django.db import transaction
from django.db.models import Q, Value
from django.db.models.functions import Coalesce
from django.utils import timezone

from agents.protocol import VolumeFeature
from projects.actor import SYSTEM
from projects.audit import record
from projects.errors import NotFound
from projects.models import Volume
from projects.notices.audience import managers_of
from projects.notices.services import notify
from scheduler.jobs.moves import lock_jobs
from scheduler.jobs.states import Reason
from scheduler.jobs.stopping import stop_attempt
from scheduler.volumes.errors import VolumeFull
from scheduler.volumes.queries import attempts_mounting

NEARLY_FULL = 0.9
FIRST_VISIT = timedelta(seconds=3)


def in_words(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{round(size, 1):g} {unit}"
        size /= 1024
    return f"{round(size, 1):,g} TiB"


def ask_for_visit(volume_ids: Iterable[int]) -> None:
    """One that is already planned keeps its time, so that a busy volume is not measured without pause."""
    for volume_id in volume_ids:
        Volume.objects.filter(pk=volume_id).update(visit_at=Coalesce("visit_at", Value(timezone.now() + FIRST_VISIT)))


def locked(volume: Volume) -> Volume:
    if found := Volume.objects.filter(pk=volume.pk, deleted_at=None).select_for_update(no_key=True).first():
        return found
    raise NotFound(f"The volume {volume} has been deleted.")


def require_room(volume: Volume, size: int) -> None:
    used, quota = volume.used_bytes or 0, volume.quota_bytes
    if quota is not None and size > 0 and used + size > quota:
        raise VolumeFull(
            f"This takes {in_words(size)}, and {volume} holds {in_words(used)} of its {in_words(quota)}. "
            "Delete files, or ask for a larger quota."
        )


@transaction.atomic
def take_room(volume: Volume, size: int) -> None:
    """Counts bytes before they arrive, so that uploads at once cannot each take the same room."""
    volume = locked(volume)
    require_room(volume, size)
    _change_size(volume, size)


@transaction.atomic
def give_room_back(volume: Volume, size: int) -> None:
    if found := Volume.objects.filter(pk=volume.pk).select_for_update(no_key=True).first():
        _change_size(found, -size)


@transaction.atomic
def count_deletion(before: Volume, freed: int) -> None:
    """`before` was read before the deletion began. What a measurement has seen go since is not taken off again."""
    if found := Volume.objects.filter(pk=before.pk).select_for_update(no_key=True).first():
        if found.measured_at != before.measured_at:
            seen_to_go = (before.used_bytes or 0) - (found.used_bytes or 0)
            freed -= min(max(seen_to_go, 0), freed)
        _change_size(found, -freed)


def record_size(volume_id: int, size: int, before: int = 0) -> None:
    """`before` is its size when the measurement began, since files that it counted may have been deleted by now."""
    with transaction.atomic():
        volume = Volume.objects.filter(pk=volume_id, deleted_at=None).select_for_update(no_key=True).first()
        if volume is None:
            return
        grew = volume.used_bytes is not None and size > max(volume.used_bytes, before)
        volume.used_bytes, volume.measured_at = size, timezone.now()
        save_standing(volume)
    # A quota that was lowered stops nobody who only reads, or deletes.
    if grew and volume.over_quota:
        _stop_writers(volume)


def record_surveyed_size(volume_id: int, size: int) -> None:
    """A survey of a whole storage is slow, so it yields to visits for as long as those work."""
    volume = Volume.objects.filter(pk=volume_id).first()
    if volume and (volume.trouble or not (volume.visit_at or volume.quota_mib)):
        record_size(volume_id, size)
    elif volume and size != volume.used_bytes:
        ask_for_visit([volume_id])


def save_standing(volume: Volume) -> None:
    """For a locked volume whose size or quota has changed."""
    now = timezone.now()
    if volume.over_quota and not volume.over_since:
        record(SYSTEM, "volume.over_quota", target=volume, project=volume.project, used_bytes=volume.used_bytes)
    volume.over_since = (volume.over_since or now) if volume.over_quota else None
    volume.save()
    if volume.quota_bytes and (volume.used_bytes or 0) >= NEARLY_FULL * volume.quota_bytes:
        state = "over its quota" if volume.over_quota else "nearly full"
        notify(
            managers_of(volume.project),
            f"The volume {volume} of {volume.project} is {state}",
            f"{_standing(volume)} Past its quota it takes no upload, jobs that can write to it are stopped, "
            "and new jobs can only read it. Delete files, or raise the quota.",
            f"/projects/{volume.project.slug}/volumes/{volume.name}/",
            key=f"volume:{volume.pk}:{volume.quota_mib}:{volume.over_quota}:{now:%G-%V}",
        )


def _change_size(volume: Volume, change: int) -> None:
    if volume.used_bytes is not None:
        volume.used_bytes = max(0, volume.used_bytes + change)
    volume.visit_at = volume.visit_at or timezone.now() + FIRST_VISIT
    save_standing(volume)


def _standing(volume: Volume) -> str:
    return f"It holds {in_words(volume.used_bytes or 0)}, and its quota is {in_words(volume.quota_bytes or 0)}."


@transaction.atomic
def _stop_writers(volume: Volume) -> None:
    # Later attempts got it read-only, where their nodes can see to that.
    unguarded = ~Q(members__node__volume_features__contains=[VolumeFeature.READ_ONLY])
    writers = attempts_mounting(volume).filter(Q(started_at__lte=volume.over_since) | unguarded, ended_at=None)
    jobs = lock_jobs(writers.values_list("job", flat=True))
    message = f"The volume {volume} grew past its quota. {_standing(volume)} Delete files, or ask for a larger quota."
    for attempt in writers.filter(job__in=jobs).select_related("task"):
        stop_attempt(jobs[attempt.job_id], attempt, Reason.VOLUME_FULL, message)
