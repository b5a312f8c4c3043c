from django.db import transaction
from django.utils import timezone

from projects.access import Right, require, require_operator
from projects.actor import Actor
from projects.audit import record
from projects.errors import InUse
from projects.models import Volume
from projects.services.volumes import give_quota
from projects.wording import first_few
from scheduler.volumes.queries import unfinished_jobs_with
from scheduler.volumes.usage import locked, save_standing


@transaction.atomic
def set_volume_quota(*, actor: Actor, volume: Volume, quota_mib: int | None) -> Volume:
    require(actor, Right.MANAGE, volume.project)
    volume = locked(volume)
    before = volume.quota_mib
    give_quota(actor, volume, quota_mib)
    volume.visit_at = timezone.now()
    record(actor, "volume.quota_set", target=volume, project=volume.project, quota_mib=quota_mib, before_mib=before)
    save_standing(volume)
    return volume


@transaction.atomic
def set_folder_made(*, actor: Actor, volume: Volume, made: bool) -> None:
    """With False, a folder that was lost is made anew when it is next needed."""
    require_operator(actor)
    Volume.objects.filter(pk=volume.pk).update(folder_made=made, visit_at=timezone.now())
    record(actor, "volume.changed", target=volume, project=volume.project, values={"folder_made": str(made)})


@transaction.atomic
def delete_volume(*, actor: Actor, volume: Volume) -> None:
    """It is gone for jobs and people at once, as is its key. A host then erases its files."""
    require(actor, Right.MANAGE, volume.project)
    volume = locked(volume)
    if jobs := unfinished_jobs_with(volume):
        listed = first_few(jobs, 10)
        raise InUse(f"Jobs that have not ended mount {volume}: {listed}. Cancel them, or wait.")
    volume.deleted_at = volume.visit_at = timezone.now()
    volume.key_ciphertext = volume.trouble = ""
    volume.save()
    record(actor, "volume.deleted", target=volume, project=volume.project, used_bytes=volume.used_bytes)
