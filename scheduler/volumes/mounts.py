"""What the names under a job's `volumes` stand for, what they ask of its nodes, and how they are mounted."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any

from django.db import transaction

from agents.protocol import Mount, VolumeFeature
from projects.actor import Actor
from projects.audit import record
from projects.crypto import decrypt
from projects.data_sets import data_sets_of, folder_of
from projects.errors import NotFound, quoted
from projects.models import DataSet, Project, Volume
from scheduler.inventory.reach import storages_of
from scheduler.jobs.models import Member
from scheduler.volumes.queries import volumes_of
from scheduler.volumes.usage import ask_for_visit

Source = Volume | DataSet


class CannotMount(Exception):
    pass


def sources_of(project: Project) -> dict[str, Source]:
    """A project's own volume hides a data set that is later published under its name."""
    sources: list[Source] = [*data_sets_of([project]), *volumes_of(project)]
    return {source.name: source for source in sources}


def features_for(sources: Iterable[Source]) -> set[str]:
    features: set[str] = set()
    for source in sources:
        if isinstance(source, DataSet):
            features.add(VolumeFeature.READ_ONLY.value)
        elif source.encrypted:
            features.add(VolumeFeature.ENCRYPTION.value)
    return features


def is_unfilled(source: Source) -> bool:
    return isinstance(source, DataSet) and not (source.path or source.folder_made)


def mount_of(source: Source, target: str = "") -> Mount:
    place: dict[str, Any] = {"name": source.name, "root": source.storage.path, "target": target}
    if isinstance(source, DataSet):
        return Mount(**place, path=folder_of(source), create=is_unfilled(source), read_only=True)
    # The id tells it from an earlier volume of its name, which a host may still have open.
    vault = f"volume-{source.pk}" if source.encrypted else None
    return Mount(**place, path=source.path, create=not source.folder_made, vault=vault, quota_bytes=source.quota_bytes)


def mounts_for(member: Member, targets: Mapping[str, str]) -> list[Mount]:
    """Raises CannotMount. Much may have changed since the job was placed, so what placement knew is checked again."""
    if not targets:
        return []
    job = member.attempt.job
    sources = sources_of(job.project)
    if missing := [name for name in targets if name not in sources]:
        raise CannotMount(f"The volume {missing[0]} has been deleted, or is no longer published to {job.project}.")
    if not job.simulated:
        reached = {storage.pk for storage in storages_of(member.node.agent)}
        for name in targets:
            _require_mountable(sources[name], member.node.volume_features, reached)
        volumes = [sources[name].pk for name in targets if isinstance(sources[name], Volume)]
        transaction.on_commit(partial(ask_for_visit, volumes), robust=True)
    return [_within_quota(sources[name], mount_of(sources[name], target)) for name, target in targets.items()]


def key_for(member: Member, name: str) -> str:
    """Only for a volume that this live member mounts."""
    job = member.attempt.job
    volume = None
    if not job.simulated and name in (member.attempt.task.revision or job).spec.get("volumes", ()):
        volume = job.project.volumes.filter(name=name, encrypted=True, deleted_at=None).first()
    if volume is None:
        raise NotFound(f"This member mounts no encrypted volume {quoted(name)}.")
    key = decrypt(volume.key_ciphertext)
    record(Actor(name=f"agent:{member.node.name}"), "volume.unlocked", target=volume, project=job.project, job=job.pk)
    return key


def _require_mountable(source: Source, features: Collection[str], reached: Collection[int]) -> None:
    if source.storage_id not in reached:
        raise CannotMount(f"Its node no longer reaches the storage of {source}.")
    if is_unfilled(source):
        raise CannotMount(f"The data set {source} has no files yet.")
    if not features_for([source]) <= set(features):
        how = "read-only" if isinstance(source, DataSet) else "with gocryptfs"
        raise CannotMount(f"Its node can no longer mount {source} {how}.")


def _within_quota(source: Source, mount: Mount) -> Mount:
    if isinstance(source, DataSet) or not source.over_quota:
        return mount
    note = f"The volume {source} is over its quota, so it is read-only. Delete files with `gpuyard volumes rm`."
    return mount.model_copy(update={"read_only": True, "note": note})
