import secrets

from django.db import transaction

from projects.access import Right, require
from projects.actor import Actor
from projects.audit import record
from projects.crypto import encrypt
from projects.data_sets import data_sets_of
from projects.errors import Invalid, NameTaken, Refusal, quoted, suggest, validate
from projects.models import Project, Storage, Volume
from projects.services.records import save_named


class TooManyVolumes(Refusal):
    code = "too_many_volumes"


@transaction.atomic
def create_volume(
    *,
    actor: Actor,
    project: Project,
    name: str,
    storage: str = "",
    quota_mib: int | None = None,
    encrypted: bool = False,
) -> Volume:
    require(actor, Right.SUBMIT, project)
    place = pick_storage(storage)
    volume = Volume(project=project, name=name, storage=place, encrypted=encrypted, used_bytes=0)
    volume.quota_mib = volume.granted_mib = place.volume_quota_mib
    if quota_mib is not None:
        give_quota(actor, volume, quota_mib)
    if encrypted:
        volume.key_ciphertext = encrypt(secrets.token_urlsafe(32))
    _require_free_name(volume)
    save_named(volume, field="name")
    _require_few_enough(actor, volume)
    details = {"storage": place.name, "quota_mib": volume.quota_mib, "encrypted": encrypted}
    record(actor, "volume.created", target=volume, project=project, **details)
    return volume


def give_quota(actor: Actor, volume: Volume, quota_mib: int | None) -> None:
    """What an operator gives is also the most that the project can give itself."""
    if actor.is_operator:
        volume.granted_mib = quota_mib
    elif volume.granted_mib is not None and (quota_mib is None or quota_mib > volume.granted_mib):
        most = volume.granted_mib
        size = f"{most // 1024:,} GiB" if most % 1024 == 0 else f"{most:,} MiB"
        raise Invalid(f"Only an operator can give this volume more than {size}.", field="quota")
    volume.quota_mib = quota_mib


def _require_free_name(volume: Volume) -> None:
    validate(volume)
    if volume.project.volumes.filter(name=volume.name, deleted_at__isnull=False).exists():
        raise NameTaken(f"The files of the last volume {volume} are still being erased. Try again soon.", field="name")
    if data_sets_of([volume.project]).filter(name=volume.name).exists():
        raise NameTaken(f"{quoted(volume.name)} is the name of a data set. Choose another.", field="name")


def _require_few_enough(actor: Actor, volume: Volume) -> None:
    if (most := volume.storage.volumes_per_project) is None or actor.is_operator:
        return
    Project.objects.filter(pk=volume.project_id).select_for_update(no_key=True).get()
    if volume.project.volumes.filter(storage=volume.storage).count() > most:
        raise TooManyVolumes(f"A project has at most {most} on {volume.storage}. Delete one, or ask an operator.")


def pick_storage(name: str) -> Storage:
    declared = {storage.name: storage for storage in Storage.objects.all()}
    if name in declared:
        return declared[name]
    if not declared:
        raise Invalid("No storage is declared. An operator adds one in the admin.", field="storage")
    if name:
        raise Invalid(f"There is no storage {quoted(name)}. {suggest(name, declared)}", field="storage")
    if len(declared) > 1:
        raise Invalid(f"Name one of {', '.join(declared)}.", field="storage")
    return next(iter(declared.values()))
