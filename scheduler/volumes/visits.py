"""Has a host measure each volume that is being written to, and erase each that was deleted."""

import time
from datetime import timedelta

from django.db import transaction
from django.db.models import Max
from django.utils import timezone

from projects.actor import SYSTEM
from projects.audit import record
from projects.models import Volume
from scheduler.jobs.models import Attempt
from scheduler.volumes.errors import StorageUnreachable
from scheduler.volumes.hosts import ask
from scheduler.volumes.queries import attempts_mounting
from scheduler.volumes.usage import record_size

RETRY = timedelta(seconds=30)
# The least pause, and the pause as a multiple of the time that measuring took, since it visits every file.
_WITH_QUOTA, _WITHOUT = (3, 4), (60, 100)
_LONGEST_PAUSE_S = 3_600


def volumes_due() -> list[tuple[int, int]]:
    """The id of each, and of its storage."""
    return list(Volume.objects.filter(visit_at__lte=timezone.now()).order_by("visit_at").values_list("id", "storage"))


def visit(volume_id: int) -> None:
    """It waits for the host, which may take long. `visit_at` stays due meanwhile, so a crash loses nothing."""
    due = Volume.objects.filter(pk=volume_id, visit_at__lte=timezone.now()).select_related("project", "storage")
    if not (volume := due.first()):
        return
    try:
        _erase(volume) if volume.deleted_at else _measure_and_plan(volume)
    except StorageUnreachable as trouble:
        Volume.objects.filter(pk=volume_id).update(trouble=str(trouble), visit_at=timezone.now() + RETRY)


def measure(volume: Volume) -> int:
    with ask(volume, "measure") as errand:
        record_size(volume.pk, errand.first.size, before=volume.used_bytes or 0)
    return errand.first.size


def _measure_and_plan(volume: Volume) -> None:
    began, attempts = time.monotonic(), attempts_mounting(volume)
    newest = Attempt.objects.aggregate(id=Max("id", default=0))["id"]
    was_mounted = attempts.filter(ended_at=None).exists()
    size = measure(volume)
    least_s, times = _WITH_QUOTA if volume.quota_mib else _WITHOUT
    pause_s = min(max(least_s, times * (time.monotonic() - began)), _LONGEST_PAUSE_S)
    with transaction.atomic():
        row = Volume.objects.filter(pk=volume.pk, deleted_at=None, quota_mib=volume.quota_mib)
        if row.select_for_update(no_key=True).exists():
            # It is left alone only after a measurement that nothing can have overtaken.
            restless = was_mounted or size != volume.used_bytes or attempts.filter(pk__gt=newest).exists()
            row.update(visit_at=timezone.now() + timedelta(seconds=pause_s) if restless else None, trouble="")


def _erase(volume: Volume) -> None:
    try:
        ask(volume, "erase").close()
    except StorageUnreachable:
        if volume.folder_made:
            raise
    with transaction.atomic():
        if Volume.objects.filter(pk=volume.pk).delete()[0]:
            record(SYSTEM, "volume.erased", target=volume, project=volume.project)
